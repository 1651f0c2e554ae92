"""The unrolled model: k-space refinement, HAFNet and data consistency, in turn."""

from collections.abc import Iterable
from typing import cast

import torch
from torch import Tensor, nn

from opkit.checks import InputError
from opkit.nets.config import Config
from opkit.nets.consistency import Consistency
from opkit.nets.encoding import Encoding, blur, frequencies
from opkit.nets.kspace import coil_spectra, mirrored, nonzero, with_samples
from opkit.nets.model import Model
from opkit.nets.recurrent import RecurrentHAFNet

FIRST_BLUR = 1.0  # pixels
WEIGHT, LAST_WEIGHT = 10.0, 300.0  # the last layer must not put the noise back
CG_TOL = 1e-4
CORRECTION_GAINS, EVIDENCE_GAINS = (0.5, 0.2), (4.0, 2.0)  # at first, for real and imaginary parts
OUTPUT_SCALE = 0.2  # about the size of the error that is left to correct


class KSpaceFilters(nn.Module):
    """Gains for the conjugate-symmetric and antisymmetric parts of what the data add to an image.

    A small MLP gives them from the frequency, the noise and whether the mirror sample was measured
    too. If it was not, the symmetric part holds only half of what a real image lacks there.
    """

    initial: Tensor

    def __init__(self, cascades: int, width: int) -> None:
        super().__init__()
        last = nn.Linear(width, cascades * 4)
        for parameter in last.parameters():
            nn.init.zeros_(parameter)
        self.mlp = nn.Sequential(nn.Linear(6, width), nn.SiLU(), last)
        initial = torch.tensor([CORRECTION_GAINS, EVIDENCE_GAINS])[..., None, None]
        self.register_buffer("initial", initial, persistent=False)

    def forward(self, scan: Encoding) -> Tensor:
        """(cascade, batch, contrast, filter, part, h, w // 2 + 1)"""
        rows, columns = frequencies(scan.mask)
        paired = scan.mask * mirrored(scan.mask)
        radius = (torch.hypot(rows, columns) + 0.01).log() + 2
        contrast = torch.arange(2.0, device=paired.device)[:, None, None]
        features = torch.broadcast_tensors(
            4 * rows, 4 * columns, radius, paired, contrast, _level(scan.noise)
        )
        half = paired.shape[-1] // 2 + 1
        logs = self.mlp(torch.stack([f[..., :half] for f in features], dim=-1)).float()
        logs = logs.unflatten(-1, (-1, 2, 2)).permute(4, 0, 1, 5, 6, 2, 3).contiguous()
        parts = torch.stack([2 - paired, torch.ones_like(paired)], dim=2)[..., :half]
        gains: Tensor = logs.exp() * (self.initial * parts[:, :, None])
        return gains


class Unrolled(Model):
    """Each cascade filters the last data consistency step in k-space, into a correction and into
    evidence for HAFNet, refines the complex image with HAFNet, and takes the next step.

    It takes any number of coils.
    """

    def __init__(self, config: Config, coils: int = 1) -> None:
        super().__init__(config, coils)
        cascades, iterations = config.unrolled.cascades, config.unrolled.cg_iterations
        if not cascades:
            raise InputError("unrolled.cascades is 0, expected at least 1 in an Unrolled model")
        self.filters = KSpaceFilters(cascades, config.unrolled.filter_width)
        self.hafnet = RecurrentHAFNet(config.hafnet, cascades, inputs=4, outputs=2, conditions=2)
        self.layers = nn.ModuleList(
            Consistency(weight, iterations, CG_TOL)
            for weight in [*[WEIGHT] * cascades, LAST_WEIGHT]
        )

    def forward(
        self, kspace: Tensor, maps: Tensor | None = None, *, consistent: bool = False
    ) -> Tensor:
        """`maps` are (batch, coil, h, w). Without them, several coils are calibrated by ESPIRiT."""
        scan = Encoding.of(kspace, maps)
        image = self.estimates(scan)[-1]
        if consistent:
            estimate = coil_spectra(scan.maps * image[:, :, None])
            image = with_samples(estimate, kspace / nonzero(scan.scale)[:, :, None])
        magnitude: Tensor = image.abs() * scan.scale
        return magnitude

    def estimates(self, scan: Encoding) -> list[Tensor]:
        """The complex image after each cascade, in the units and phase of `scan`."""
        equations, present = scan.equations, (scan.scale > 0).float()
        conditions = torch.cat([_level(scan.noise), scan.mask.mean((2, 3), True)], dim=2)[..., 0]
        first, *layers = cast(Iterable[Consistency], self.layers)
        image, memory, images = blur(scan.adjoint, FIRST_BLUR), present.new_zeros(()), []
        step = first.step(image, equations)
        for cascade, (gains, layer) in enumerate(zip(self.filters(scan), layers, strict=True)):
            spectra = torch.fft.rfft2(_parts(step))[:, :, None] * gains
            correction, evidence = torch.fft.irfft2(spectra, step.shape[-2:]).unbind(2)
            parts = _parts(image) + correction
            features = torch.cat([parts, evidence], dim=2)
            change, memory = self.hafnet(features, conditions, cascade, memory)
            image = torch.complex(*(parts + OUTPUT_SCALE * change).unbind(2)) * present
            step = layer.step(image, equations)
            images.append(image)
        return [*images[:-1], image + step]


def _parts(image: Tensor) -> Tensor:
    """(batch, contrast, 2, h, w)"""
    return torch.view_as_real(image).movedim(-1, 2)


def _level(noise: Tensor) -> Tensor:
    """0 at 10 dB, and -1 at 20 dB."""
    return noise.log10() + 1
