"""The paper's losses. Each is a mean over slices and pixels, summed over the contrasts (axis 1)."""

import torch
from torch import Tensor


def kspace_loss(kspace: Tensor, target: Tensor, weights: Tensor | float = 1.0) -> Tensor:
    """Eq. 1: L1, with the real and imaginary parts as two channels."""
    difference = kspace - target
    return _sum_contrasts(weights * (difference.real.abs() + difference.imag.abs()) / 2)


def high_frequency_loss(k2: Tensor, target: Tensor, mask: Tensor, low_weight: float) -> Tensor:
    """Eq. 2: that L1, weighted `low_weight` inside the low-frequency mask and 1 outside."""
    return kspace_loss(k2, target, low_weight * mask + (1 - mask))


def image_loss(image: Tensor, target: Tensor) -> Tensor:
    """Eq. 6."""
    return _sum_contrasts((image - target).abs())


def rmse_loss(image: Tensor, target: Tensor) -> Tensor:
    """Each slice's RMS error, which is what PSNR scores."""
    difference = (image - target).flatten(2)
    return _sum_contrasts(torch.linalg.vector_norm(difference, dim=2) / difference.shape[2] ** 0.5)


def _sum_contrasts(values: Tensor) -> Tensor:
    return values.mean() * values.shape[1]
