"""The whole method: scaling, LHFP, then HAFNet."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from opkit.arrays import Array
from opkit.checks import InputError, check_count
from opkit.nets.bridge import to_array
from opkit.nets.config import Config
from opkit.nets.hafnet import HAFNet
from opkit.nets.inputs import measured_pair, undersampled_axes
from opkit.nets.kspace import PLANE, input_scale, magnitude_image, nonzero, with_magnitude
from opkit.nets.lhfp import LHFP


class ZScore(NamedTuple):
    """The statistics of a zero-filled image. No target ever enters them."""

    mean: Tensor
    deviation: Tensor

    @classmethod
    def of(cls, zero_filled: Tensor) -> "ZScore":
        deviation, mean = torch.std_mean(zero_filled, PLANE, keepdim=True)
        return cls(mean, deviation.clamp(min=1e-3))

    def apply(self, image: Tensor) -> Tensor:
        return (image - self.mean) / self.deviation

    def undo(self, image: Tensor) -> Tensor:
        return image * self.deviation + self.mean


class DualDomain(nn.Module):
    """K-space (batch, contrast, coil, h, w) -> magnitudes (batch, contrast, h, w), in its units.

    The contrasts are T1, then T2, which is zero where it was not sampled.

    Attributes:
        subjects: Digests of those it was trained and validated on, which scoring leaves out.
        finished: False for a checkpoint from partway through training.
    """

    def __init__(self, config: Config, coils: int = 1) -> None:
        super().__init__()
        check_count("coils", coils)
        self.config, self.coils = config, coils
        self.lhfp = LHFP(config.lhfp, coils)
        self.hafnet = HAFNet(config.hafnet) if config.hafnet.enabled else None
        self.subjects: list[str] = []
        self.finished = False

    def forward(self, kspace: Tensor, *, lhfp: bool = True, hafnet: bool = True) -> Tensor:
        """Turning `lhfp` or `hafnet` off bypasses that domain."""
        self.check_coils(kspace.shape[2])
        scale = input_scale(kspace)
        k0 = kspace / nonzero(scale)
        image = zero_filled = magnitude_image(k0)
        if lhfp:
            image = magnitude_image(self.lhfp(k0))
        if hafnet and self.hafnet:
            z = ZScore.of(zero_filled)
            image = z.undo(self.hafnet(torch.stack([z.apply(zero_filled), z.apply(image)], dim=2)))
        return image.clamp(min=0) * scale[:, :, 0]

    def check_coils(self, coils: int) -> None:
        if self.config.lhfp.stages and coils != self.coils:
            raise InputError(f"the data have {coils} coils, but the model is for {self.coils}")

    def reconstruct(
        self, k_t1: Array, k_t2: Array, mask: Array = None, *, consistent: bool = False
    ) -> tuple[Array, Array]:
        """T1 and T2 magnitudes (slice, h, w), in the data's own units and array type.

        Args:
            k_t1, k_t2: Centred k-space, (slice, coil, h, w).
            mask: Where T2 was sampled: (w,), (h, 1) or (h, w). The default is where it is not zero.
            consistent: Afterwards put the measured samples back, with their noise. This is no part
                of the paper's method, and suits only clean data.
        """
        kspace = measured_pair(k_t1, k_t2, mask)
        transpose = self._needs_transposing(kspace)
        device, was_training = next(self.parameters()).device, self.training
        self.eval()
        try:
            slices = (kspace.mT if transpose else kspace).split(1)
            images = torch.cat([self._slice(k.to(device), consistent).to(k.device) for k in slices])
        finally:
            self.train(was_training)
        t1, t2 = to_array((images.mT if transpose else images).transpose(0, 1))
        return t1, t2

    def _needs_transposing(self, kspace: Tensor) -> bool:
        """A model has seen aliasing along one axis only."""
        trained, skipped = self.config.data.axis, undersampled_axes(kspace)
        if trained in skipped or not skipped:
            return False
        if self.coils > 1 and self.config.lhfp.stages and not self.config.augmentation.geometry:
            raise InputError(
                f"T2 skips lines along axis {skipped[0]}, but this multi-coil model was trained "
                f"with data.axis={trained}"
            )
        return True

    @torch.no_grad()
    def _slice(self, kspace: Tensor, consistent: bool) -> Tensor:
        image: Tensor = self(kspace)
        if not consistent:
            return image
        scale = nonzero(input_scale(kspace))
        k0 = kspace / scale
        estimate = with_magnitude(self.lhfp(k0), image / scale[:, :, 0])
        return magnitude_image(torch.where(k0 != 0, k0, estimate)) * scale[:, :, 0]
