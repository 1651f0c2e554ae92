"""Named configurations."""

from opkit.checks import check_choice
from opkit.nets.config import (
    Augmentation,
    Config,
    DataConfig,
    HAFNetConfig,
    LHFPConfig,
    TrainingConfig,
    UnrolledConfig,
)

COMPACT = Config(
    lhfp=LHFPConfig(
        widths=(16,),
        bottleneck=16,
        patch=2,
        norm=False,
        output="filter",
        predictor_widths=(4, 8, 8),
    ),
    hafnet=HAFNetConfig(
        widths=(32, 48, 64),
        bottleneck=96,
        patch=2,
        norm=False,
        depths=(1, 2, 3),
        heads=(1, 1, 2),
        shallow_levels=2,
        mlp_ratio=2,
        residual=True,
    ),
    data=DataConfig(central_slices=None, phase=False, fixed_mask=False),
    augmentation=Augmentation(geometry=1, contrast=0.5, phase=0.25, noise=0.25, mask=0.2),
    training=TrainingConfig(
        epochs=(6, 4, 60),
        batch_size=1,
        learning_rate=1e-3,
        schedule="cosine",
        betas=(0.9, 0.99),
        weight_decay=0.01,
        gradient_clip=1.0,
        hafnet_loss="rmse",
        hafnet_crop=160,
        lhfp_dropout=0.1,
    ),
)
UNROLLED = Config(
    lhfp=LHFPConfig(stages=0),
    hafnet=HAFNetConfig(
        widths=(16, 24, 32),
        patch=2,
        depths=(0, 0, 2),
        heads=(1, 1, 1),
        window=6,
        mlp_ratio=2,
        dilated=False,
    ),
    unrolled=UnrolledConfig(cascades=4, strips=(48, 48, 48, 48, 96)),
    data=COMPACT.data,
    augmentation=Augmentation(
        geometry=1, contrast=0.5, phase=0.2, noise=0.15, mask=0.2, missing=0.06
    ),
    training=TrainingConfig(
        epochs=(20,),
        passes=3,
        optimizer="soap",
        batch_size=1,
        learning_rate=3e-3,
        schedule="cosine",
        betas=(0.95, 0.99),
        weight_decay=0.02,
        gradient_clip=1.0,
        hafnet_loss="rmse",
    ),
)
PRESETS = {"paper": Config(), "compact": COMPACT, "unrolled": UNROLLED}


def preset(name: str) -> Config:
    """`paper`; `compact`, which trains on a CPU; or `unrolled`, which has data consistency too."""
    check_choice("the preset", name, PRESETS)
    return PRESETS[name]
