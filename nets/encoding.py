"""A batch of Cartesian scans as the unrolled model sees them: scaled, and turned nearly real."""

from typing import NamedTuple

import torch
from torch import Tensor

from opkit.calibration.espirit import espirit
from opkit.nets.consistency import Equations, noise_variance
from opkit.nets.kspace import PLANE, coil_images, input_scale, nonzero

PHASE_BLUR = 5.0  # pixels
MIN_NOISE = 1e-3  # 30 dB. Below it the estimate is mostly signal.


class Encoding(NamedTuple):
    """y / scale = mask * FFT(maps * x) + noise, for complex images x (batch, contrast, h, w).

    The maps include each image's smooth phase, which leaves x nearly real. A network then need
    not learn every phase, and can draw on conjugate symmetry.
    """

    maps: Tensor  # (batch, contrast, coil, h, w), with a root sum of squares of 1 or 0
    mask: Tensor  # (batch, contrast, h, w), with the origin at index 0
    adjoint: Tensor  # A^H y
    noise: Tensor  # (batch, contrast, 1, 1): its variance
    scale: Tensor  # (batch, contrast, 1, 1). It is 0 for a missing contrast.

    @classmethod
    def of(cls, kspace: Tensor, maps: Tensor | None = None) -> "Encoding":
        """From (batch, contrast, coil, h, w). `maps`, (batch, coil, h, w), default to ESPIRiT's."""
        scale = input_scale(kspace)
        kspace = kspace / nonzero(scale)
        maps = _unit_maps(kspace, maps)[:, None]
        adjoint = combine(coil_images(kspace), maps)
        phase = _smooth_phase(adjoint)
        mask = torch.fft.ifftshift((kspace != 0).any(dim=2), PLANE).float()
        noise = noise_variance(kspace.flatten(2)).clamp(min=MIN_NOISE)[..., None, None]
        return cls(maps * phase[:, :, None], mask, adjoint * phase.conj(), noise, scale[:, :, 0])

    @property
    def equations(self) -> Equations:
        gain = 1.0 if self.maps.shape[2] == 1 else None
        return Equations(self.normal, self.adjoint, self.noise, gain)

    def normal(self, x: Tensor) -> Tensor:
        # Between the maps lies a circular convolution, so the centring shifts cancel.
        spectra = torch.fft.fft2(self.maps * x[:, :, None]) * self.mask[:, :, None]
        return combine(torch.fft.ifft2(spectra), self.maps)

    def strip(self, axis: int, start: int, size: int) -> "Encoding":
        """Part of the image along a fully sampled `axis`. Its aliasing and noise stay exact."""
        maps, adjoint = (x.narrow(axis, start, size) for x in (self.maps, self.adjoint))
        mask = self.mask.amax(axis, keepdim=True).expand(adjoint.shape)
        return self._replace(maps=maps, mask=mask, adjoint=adjoint)


def combine(images: Tensor, maps: Tensor) -> Tensor:
    return (images * maps.conj()).sum(dim=-3)


def frequencies(image: Tensor) -> tuple[Tensor, Tensor]:
    """|f| in cycles a pixel along each axis, as (h, w) with the origin at index 0."""
    rows, columns = (torch.fft.fftfreq(n, device=image.device).abs() for n in image.shape[-2:])
    rows, columns = torch.meshgrid(rows, columns, indexing="ij")
    return rows, columns


def blur(image: Tensor, pixels: float) -> Tensor:
    """By a Poisson kernel, whose long tails carry an object's phase out into the background."""
    window = torch.exp(-2 * torch.pi * pixels * torch.hypot(*frequencies(image)))
    blurred: Tensor = torch.fft.ifft2(torch.fft.fft2(image) * window)
    return blurred


def _smooth_phase(image: Tensor) -> Tensor:
    weighted = image * image.abs()
    phase = blur(weighted, PHASE_BLUR).sgn()
    # The blur pulls a sloping phase toward the object's middle. A second pass takes that back.
    phase = phase * blur(weighted * phase.conj(), PHASE_BLUR).sgn()
    return phase.where(phase != 0, 1)


def _unit_maps(kspace: Tensor, maps: Tensor | None) -> Tensor:
    if kspace.shape[2] == 1:
        return torch.ones_like(kspace[:, 0])
    if maps is None:
        return torch.stack([_calibrate(pair) for pair in kspace])
    maps = maps / nonzero(maps.abs().amax(dim=(1, 2, 3), keepdim=True))
    unit: Tensor = maps / nonzero(torch.linalg.vector_norm(maps, dim=1, keepdim=True))
    return unit


def _calibrate(pair: Tensor) -> Tensor:
    """From T1, which is fully sampled, or else from T2."""
    for kspace in pair:
        if kspace.any():
            return torch.as_tensor(espirit(kspace.numpy(force=True)), device=pair.device)
    return torch.zeros_like(pair[0])
