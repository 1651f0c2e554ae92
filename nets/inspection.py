"""A look inside a model: the masks that it predicts, and where it attends."""

from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from opkit.arrays import Array
from opkit.nets.attention import HWAF, Block
from opkit.nets.model import DualDomain, Model


class Insight(NamedTuple):
    masks: Array | None  # (contrast, h, w)
    boundary: Array | None  # (contrast, 3): alpha, beta and w
    attention: dict[str, Array]  # for the central pixel, by block: (1 or contrast, h', w')


@torch.no_grad()
def inspect(model: Model, kspace: Tensor) -> Insight:
    """For the first slice of `kspace`. Attention is that of each level's first two blocks,
    in an unrolled model's last cascade.
    """
    found: dict[str, Any] = {"masks": None, "boundary": None, "attention": {}}

    def keep_masks(_module: Any, _inputs: Any, refinement: Any) -> None:
        if refinement.mask is not None:
            found["masks"] = refinement.mask[0, :, 0].cpu().numpy()
            found["boundary"] = refinement.boundary[0].cpu().numpy()

    def keep_attention(level: int, block: Block, inputs: tuple[Tensor]) -> None:
        (x,) = inputs
        weights = block.attention_of(x, x.shape[2] // 2, x.shape[3] // 2)
        found["attention"][f"Level {level}, {block.kind}"] = weights.cpu().numpy()

    with ExitStack() as hooks:
        if isinstance(model, DualDomain) and model.lhfp.stage2:
            hooks.enter_context(model.lhfp.stage2.register_forward_hook(keep_masks))
        for fusion in (module for module in model.modules() if isinstance(module, HWAF)):
            level = fusion.level + 1
            for block in list(fusion.blocks)[:2]:
                hooks.enter_context(block.register_forward_pre_hook(partial(keep_attention, level)))
        model(kspace[:1])
    return Insight(**found)
