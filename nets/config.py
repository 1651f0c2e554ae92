"""Every setting of the dual-domain method. The defaults are the paper's."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from opkit.checks import InputError

Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Positive = Annotated[float, Field(gt=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Widths = Annotated[tuple[Count, ...], Field(min_length=1)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class UNetConfig(Section):
    widths: Widths = (32, 64, 128, 256)
    bottleneck: Count = 512
    patch: Count = 1  # fold patch x patch pixels into channels first
    norm: bool = True  # instance norm
    activation: bool = True  # LeakyReLU in the convolution blocks
    pooling: Literal["max", "average"] = "max"
    dropout: Fraction = 0.0


class LHFPConfig(UNetConfig):
    stages: Literal[0, 1, 2] = 2
    output: Literal["direct", "residual", "filter"] = "residual"
    high_frequency: bool = True  # False makes stage 2 a plain second stage, with no predictor
    low_weight: Fraction = 0.01  # lambda of Eq. 2
    detach_mask: bool = True  # False lets Eq. 2 train the predictor, as it is printed
    mask_slope: Positive = 2.0
    predictor_widths: Widths = (32, 64, 128)


class HAFNetConfig(UNetConfig):
    enabled: bool = True
    pooling: Literal["max", "average"] = "average"
    fusion: Literal["attention", "concatenation"] = "attention"
    depths: tuple[Natural, ...] = (2, 4, 4, 6)
    heads: Widths = (1, 2, 4, 8)
    shallow_levels: Natural = 2  # the other levels use deep HWAF
    dilated: bool = True
    window: Count = 10
    mlp_ratio: Count = 4
    residual: bool = False  # predict a correction to LHFP's image

    @model_validator(mode="after")
    def _check_levels(self) -> Self:
        if not len(self.widths) == len(self.depths) == len(self.heads):
            raise ValueError("widths, depths and heads need one entry for each level")
        if any(width % heads for width, heads in zip(self.widths, self.heads, strict=True)):
            raise ValueError("each level's width must be a multiple of its heads")
        return self


class UnrolledConfig(Section):
    """With any cascades, the model is the unrolled one and not the paper's."""

    cascades: Natural = 0
    filter_width: Count = 16  # of the MLP behind the k-space filters
    cg_iterations: Count = 30  # at most, for several coils
    strips: Widths | None = None  # their heights in training, each for an equal share of the epochs


class DataConfig(Section):
    """How a fully sampled pair becomes a noisy T1 and a noisy, undersampled T2."""

    size: Annotated[int, Field(ge=8)] = 240
    central_slices: Count | None = 48
    phase: bool = True  # give real images a smooth phase, as a scanner would
    snr_db: Annotated[float, Field(ge=-20, le=100)] | None = 10.0  # unless a scan has repetitions
    mask: Literal["gaussian", "uniform", "regular"] = "gaussian"
    acceleration: Annotated[float, Field(ge=1)] = 4.0
    centre: Fraction = 0.1
    axis: Literal[-2, -1] = -1
    fixed_mask: bool = True  # False draws one for each slice
    leave_one_out: bool = False  # keep the input's repetition out of its target
    seed: Seed = 0


class Augmentation(Section):
    """The chance of each change to a training slice."""

    geometry: Fraction = 0.0  # flips, transposition and a shift
    contrast: Fraction = 0.0
    phase: Fraction = 0.0
    noise: Fraction = 0.0  # an SNR from 5 dB below to 20 dB above
    mask: Fraction = 0.0  # any pattern, at half to twice the acceleration
    missing: Fraction = 0.0  # contrast dropout: T1 or T2 is left out


class TrainingConfig(Section):
    epochs: Widths = (100, 100, 100)  # stage 1, stage 2 and HAFNet; one number if unrolled
    passes: Count = 1  # over the data in an epoch
    optimizer: Literal["adamw", "soap"] = "adamw"
    batch_size: Count = 4
    learning_rate: Positive = 2e-4
    schedule: Literal["halving", "cosine"] = "halving"
    halving_epochs: Count = 20
    betas: tuple[Annotated[float, Field(ge=0, lt=1)], Annotated[float, Field(ge=0, lt=1)]] = (
        0.5,
        0.999,
    )
    weight_decay: Annotated[float, Field(ge=0)] = 1e-4
    gradient_clip: Positive | None = None
    hafnet_loss: Literal["l1", "rmse"] = "l1"
    hafnet_crop: Count | None = None
    lhfp_dropout: Fraction = 0.0  # the chance that HAFNet sees zero filling in place of LHFP
    test_fraction: Fraction = 0.25
    validation_fraction: Fraction = 0.2
    seed: Seed = 0


class Config(Section):
    lhfp: LHFPConfig = LHFPConfig()
    hafnet: HAFNetConfig = HAFNetConfig()
    unrolled: UnrolledConfig = UnrolledConfig()
    data: DataConfig = DataConfig()
    augmentation: Augmentation = Augmentation()
    training: TrainingConfig = TrainingConfig()

    @model_validator(mode="after")
    def _check_a_network_is_left(self) -> Self:
        if not (self.lhfp.stages or self.hafnet.enabled):
            raise ValueError("lhfp.stages is 0 and hafnet is not enabled, so no network is left")
        return self

    @model_validator(mode="after")
    def _check_stages(self) -> Self:
        unrolled = self.unrolled.cascades > 0
        if unrolled and self.lhfp.stages:
            raise ValueError("an unrolled model has its own k-space filters: set lhfp.stages=0")
        if len(self.training.epochs) != (stages := 1 if unrolled else 3):
            raise ValueError(
                f"training.epochs needs one entry for each stage, and there are {stages}"
            )
        return self

    @classmethod
    def parse(cls, values: object) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            raise InputError(f"bad setting {place}: {first['msg']}") from error

    def flattened(self) -> dict[str, Any]:
        """Every setting, by the name that `updated` takes."""
        sections = self.model_dump().items()
        return {
            f"{section}.{name}": v for section, values in sections for name, v in values.items()
        }

    def updated(self, changes: Mapping[str, Any]) -> Self:
        """A copy with changes such as `{"hafnet.dilated": False}`."""
        values = self.model_dump()
        for name, value in changes.items():
            section, _, field = name.partition(".")
            if field not in values.get(section, ()):
                known = values.get(section, values)
                raise InputError(f"there is no setting {name}; there are {', '.join(known)}")
            values[section][field] = value
        return self.parse(values)
