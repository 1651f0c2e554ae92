"""The quickest way to run a model's U-Nets on the hardware that holds them."""

import copy
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar, cast

import torch
from torch import nn

from opkit.nets.cpu.unet import CompiledPredictors, CompiledUNet, fits
from opkit.nets.lhfp import HighFrequencyStage
from opkit.nets.unet import PairedUNet

Network = TypeVar("Network", bound=nn.Module)

WIDE = 256  # channels in the bottleneck. A narrower U-Net is done before the loops have loaded.
MANY_SLICES = 2048  # enough to repay `torch.compile`


def accelerated(model: Network, slices: int = 1) -> Network:
    """A twin of `model`, on the same weights, in which the U-Nets that need no gradient are faster.

    Make it anew after changing the model's mode or device, or that of autograd.
    """
    twin: Any
    if isinstance(model, PairedUNet):
        if slices >= MANY_SLICES and next(model.parameters()).is_cuda:
            twin = torch.compile(model)
        else:
            twin = CompiledUNet(model) if _suits_the_loops(model) else model
    else:
        twin = copy.copy(model)
        twin._modules = {name: accelerated(child, slices) for name, child in model.named_children()}
    if isinstance(twin, HighFrequencyStage) and isinstance(twin.stage.unet, CompiledUNet):
        twin._modules["predictors"] = twin.predictors and CompiledPredictors(twin.predictors)
    return cast(Network, twin)


def mixed_precision(device: torch.device) -> AbstractContextManager[Any]:
    """bfloat16 on a GPU that has it. K-space and FFTs stay in float32."""
    native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.autocast(device.type, torch.bfloat16) if native else nullcontext()


def _suits_the_loops(unet: PairedUNet) -> bool:
    weight = next(unet.parameters())
    learns = torch.is_grad_enabled() and any(w.requires_grad for w in unet.parameters())
    if unet.training or learns or not weight.is_cpu or weight.dtype != torch.float32:
        return False
    return unet.config.bottleneck >= WIDE and fits(unet.config)
