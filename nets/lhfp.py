"""Low-to-high frequency progressive learning: the k-space network.

K-space is complex, (batch, contrast, coil, h, w), and scaled to an image RMS of 1.
"""

import itertools
from typing import NamedTuple

import torch
from torch import Tensor, nn

from opkit.nets.config import LHFPConfig
from opkit.nets.kspace import PLANE, conjugate_mirror, nonzero
from opkit.nets.unet import ConcatFusion, PairedUNet, PerContrast, conv_layer

INITIAL_BOUNDARY = (0.1, 0.1, 0.5)  # alpha, beta, w
MAGNITUDE_FLOOR = 0.02  # far below the noise, so that an unsampled point stands out


class Refinement(NamedTuple):
    """What stage 2 gives."""

    k2: Tensor
    k3: Tensor
    mask: Tensor | None = None  # (batch, contrast, 1, h, w)
    boundary: Tensor | None = None  # (batch, contrast, 3): alpha, beta and w


def soft_mask(alpha: Tensor, beta: Tensor, shape: tuple[int, int], slope: float) -> Tensor:
    """Eqs. 3 and 4: (..., h, w), near 1 in the central `beta` of rows and `alpha` of columns."""

    def band(fraction: Tensor, size: int) -> Tensor:
        distance = (torch.arange(size, device=fraction.device) - size // 2).abs()
        return torch.sigmoid(slope * (fraction[..., None] * size / 2 - distance))

    return band(beta, shape[0])[..., :, None] * band(alpha, shape[1])[..., None, :]


def fuse(k1: Tensor, k2: Tensor, mask: Tensor, weight: Tensor) -> Tensor:
    """Eq. 5."""
    return weight * mask * k1 + (1 - weight * mask) * k2


class Stage(nn.Module):
    """One paired U-Net over `sources` k-spaces for each contrast, concatenated as coils.

    Its output is the new k-space (`direct`), a correction to the last source (`residual`), or
    gains for the sources and their conjugate mirrors that make up that correction (`filter`).
    A filter is blind to phase and to k-space's dynamic range, so it learns in far fewer steps.
    """

    def __init__(self, coils: int, sources: int, config: LHFPConfig) -> None:
        super().__init__()
        self.coils, self.output = coils, config.output
        filters = config.output == "filter"
        self.channels = coils * sources * (3 if filters else 2)
        self.unet = PairedUNet(
            self.channels,
            2 * coils * (sources if filters else 1),
            config,
            zero_head=config.output != "direct",
            after_pooling=lambda level: ConcatFusion(config.widths[level], config),
        )

    def forward(self, kspace: Tensor) -> tuple[Tensor, Tensor]:
        """The new k-space, and the real features that the U-Net saw."""
        last = kspace[:, :, -self.coils :]
        if self.output != "filter":
            features = torch.cat([kspace.real, kspace.imag], dim=2)
            predicted = torch.complex(*self.unet(features).chunk(2, dim=2))
            return (predicted if self.output == "direct" else last + predicted), features

        mirror, symmetry = _aligned_mirror(kspace)
        terms = torch.cat([kspace, mirror], dim=2)
        levels = (terms.abs() + MAGNITUDE_FLOOR).log() / 2
        features = torch.cat([levels, symmetry.expand(kspace.shape)], dim=2)
        correction = (self.unet(features) * terms).unflatten(2, (-1, self.coils)).sum(dim=2)
        return last + correction, features


def _aligned_mirror(kspace: Tensor) -> tuple[Tensor, Tensor]:
    """The conjugate mirror, turned by the image's mean phase, and how well the two agree."""
    mirror = conjugate_mirror(kspace)
    products = kspace * mirror.conj()
    total = products.sum(PLANE, keepdim=True)
    agreement = total.abs() / nonzero(products.abs().sum(PLANE, keepdim=True))
    return mirror * total.sgn(), agreement**16  # even a slight phase must show


class MaskPredictor(nn.Module):
    """(batch, channel, h, w) -> (batch, 3): the mask's width and height, and its weight."""

    def __init__(self, channels: int, config: LHFPConfig) -> None:
        super().__init__()
        # Straight after instance norm, a global mean would be zero whatever the input.
        layer_config = config.model_copy(update={"activation": True})
        widths = [channels, *config.predictor_widths]
        self.layers = nn.Sequential()
        for inputs, outputs in itertools.pairwise(widths):
            self.layers.append(conv_layer(inputs, outputs, layer_config))
            self.layers.append(nn.AvgPool2d(2, ceil_mode=True))
        self.linear = nn.Linear(widths[-1], 3)
        with torch.no_grad():
            self.linear.weight.mul_(0.1)
            self.linear.bias.copy_(torch.tensor(INITIAL_BOUNDARY).logit())

    def forward(self, features: Tensor) -> Tensor:
        pooled = self.layers(features.contiguous(memory_format=torch.channels_last)).mean(PLANE)
        return self.boundary(pooled)

    def boundary(self, pooled: Tensor) -> Tensor:
        return torch.sigmoid(self.linear(pooled).float())


class HighFrequencyStage(nn.Module):
    """Stage 2: a second U-Net, the mask predictors and the LF-HF fusion."""

    def __init__(self, coils: int, config: LHFPConfig) -> None:
        super().__init__()
        self.slope = config.mask_slope
        self.stage = Stage(coils, 2, config)
        self.predictors = None
        if config.high_frequency:
            self.predictors = PerContrast(MaskPredictor, self.stage.channels, config)

    def forward(self, k0: Tensor, k1: Tensor) -> Refinement:
        k2, features = self.stage(torch.cat([k0, k1], dim=2))
        if self.predictors is None:
            return Refinement(k2, k2)
        boundary = torch.stack(self.predictors(features.unbind(1)), dim=1)
        alpha, beta, weight = boundary.unbind(-1)
        mask = soft_mask(alpha, beta, (k0.shape[-2], k0.shape[-1]), self.slope)[:, :, None]
        return Refinement(k2, fuse(k1, k2, mask, weight[..., None, None, None]), mask, boundary)


class LHFP(nn.Module):
    """k0 -> k3, through as many stages as `config` has."""

    def __init__(self, config: LHFPConfig, coils: int = 1) -> None:
        super().__init__()
        self.stage1 = Stage(coils, 1, config) if config.stages > 0 else None
        self.stage2 = HighFrequencyStage(coils, config) if config.stages > 1 else None

    def forward(self, k0: Tensor) -> Tensor:
        return self.refine(k0).k3

    def refine(self, k0: Tensor) -> Refinement:
        k1 = self.stage1(k0)[0] if self.stage1 else k0
        refinement: Refinement = self.stage2(k0, k1) if self.stage2 else Refinement(k1, k1)
        return refinement
