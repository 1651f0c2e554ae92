"""The quickest way to run a model's U-Nets on the hardware that holds them."""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, TypeVar, cast

import torch
from torch import nn

from opkit import threads
from opkit.nets.cpu.unet import CompiledPredictors, CompiledUNet, fits
from opkit.nets.lhfp import HighFrequencyStage
from opkit.nets.unet import PairedUNet

Network = TypeVar("Network", bound=nn.Module)

WIDE = 256  # channels in the bottleneck. A narrower U-Net is done before the loops have loaded.
MANY_SLICES = 2048  # enough to repay `torch.compile`
BATCH = 16 * 240**2  # pixels times coils, at most


def accelerated(model: Network, slices: int = 1) -> Network:
    """A twin of `model`, on the same weights, that runs faster.

    Make it anew after changing the model's mode or device, or that of autograd.
    """
    if isinstance(model, PairedUNet):
        return cast(Network, _quickest(model, slices))
    twin = _with_children(model, partial(accelerated, slices=slices))
    if isinstance(twin, HighFrequencyStage) and isinstance(twin.stage.unet, CompiledUNet):
        twin._modules["predictors"] = twin.predictors and CompiledPredictors(twin.predictors)
    return twin


def batch_size(twin: nn.Module, samples: int) -> int:
    """For slices of that many samples. On a CPU, torch is quickest on one at a time."""
    most = max(1, BATCH // samples)
    if next(twin.parameters()).is_cuda:
        return most
    compiled = any(isinstance(module, CompiledUNet) for module in twin.modules())
    return min(most, threads.available()) if compiled else 1


def mixed_precision(device: torch.device) -> AbstractContextManager[Any]:
    """bfloat16 on a GPU that has it. K-space and FFTs stay in float32."""
    native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.autocast(device.type, torch.bfloat16) if native else nullcontext()


def _quickest(unet: PairedUNet, slices: int) -> Any:
    weight = next(unet.parameters())
    if not weight.is_cpu:
        return torch.compile(unet) if slices >= MANY_SLICES else unet
    learns = torch.is_grad_enabled() and any(w.requires_grad for w in unet.parameters())
    suits = weight.dtype == torch.float32 and unet.config.bottleneck >= WIDE and fits(unet.config)
    if suits and not (unet.training or learns):
        return CompiledUNet(unet)
    return _with_group_norm(unet) if unet.config.norm and learns else unet


def _with_group_norm(module: nn.Module) -> nn.Module:
    """It is the same as instance norm here, but keeps channels last and so saves two copies."""
    if isinstance(module, nn.InstanceNorm2d):
        return nn.GroupNorm(module.num_features, module.num_features, module.eps, affine=False)
    return _with_children(module, _with_group_norm)


def _with_children(module: Network, replace: Callable[[nn.Module], nn.Module]) -> Network:
    twin = copy.copy(module)
    twin._modules = {name: replace(child) for name, child in module.named_children()}
    return twin
