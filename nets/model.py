"""What every model does with a user's k-space, and the paper's model."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from opkit.arrays import Array
from opkit.checks import InputError, check_count
from opkit.nets.acceleration import accelerated, batch_size, mixed_precision
from opkit.nets.bridge import to_array
from opkit.nets.config import Config
from opkit.nets.hafnet import HAFNet
from opkit.nets.inputs import coil_maps, measured_pair, undersampled_axes
from opkit.nets.kspace import (
    PLANE,
    input_scale,
    magnitude_image,
    nonzero,
    with_magnitude,
    with_samples,
)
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


class Model(nn.Module):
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
        self.subjects: list[str] = []
        self.finished = False

    def check_coils(self, coils: int) -> None:
        if self.config.lhfp.stages and coils != self.coils:
            raise InputError(f"the data have {coils} coils, but the model is for {self.coils}")

    def reconstruct(
        self,
        k_t1: Array,
        k_t2: Array,
        mask: Array = None,
        *,
        maps: Array = None,
        consistent: bool = False,
    ) -> tuple[Array, Array]:
        """T1 and T2 magnitudes (slice, h, w), in the data's own units and array type.

        Args:
            k_t1, k_t2: Centred k-space, (slice, coil, h, w). For a model trained with contrast
                dropout either may be None, and so is its image.
            mask: Where T2 was sampled: (w,), (h, 1) or (h, w). The default is where it is not zero.
            maps: For an unrolled model, (slice, coil, h, w) or (coil, h, w). The default is
                ESPIRiT's. Either way the image is the root sum of squares over coils.
            consistent: Afterwards put the measured samples back, with their noise. This is no part
                of the paper's method, and suits only clean data.
        """
        inputs = [kspace := measured_pair(k_t1, k_t2, mask)]
        if (k_t1 is None or k_t2 is None) and not self.config.augmentation.missing:
            raise InputError(
                f"{'T1' if k_t1 is None else 'T2'} is missing, but this model needs both: "
                "it was trained with augmentation.missing=0"
            )
        if maps is not None:
            if not self.config.unrolled.cascades:
                raise InputError("maps were given, but only an unrolled model takes them")
            inputs.append(coil_maps(maps, kspace))
        if self._needs_transposing(kspace):
            images = self._infer([x.mT for x in inputs], consistent).mT
        else:
            images = self._infer(inputs, consistent)
        t1, t2 = to_array(images.transpose(0, 1))
        return None if k_t1 is None else t1, None if k_t2 is None else t2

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
    def _infer(self, inputs: list[Tensor], consistent: bool) -> Tensor:
        kspace, device, was_training = inputs[0], next(self.parameters()).device, self.training
        try:
            model, images = accelerated(self.eval(), len(kspace)), []
            size = batch_size(model, kspace[0, 0].numel())
            for batch in zip(*(x.split(size) for x in inputs), strict=True):
                with mixed_precision(device):
                    image = model(*(x.to(device) for x in batch), consistent=consistent)
                images.append(image.to(kspace.device))
        finally:
            self.train(was_training)
        return torch.cat(images)


class DualDomain(Model):
    """The paper's method: LHFP, then HAFNet."""

    def __init__(self, config: Config, coils: int = 1) -> None:
        super().__init__(config, coils)
        if config.unrolled.cascades:
            raise InputError("config has unrolled.cascades, so its model is opkit.nets.Unrolled")
        self.lhfp = LHFP(config.lhfp, coils)
        self.hafnet = HAFNet(config.hafnet) if config.hafnet.enabled else None

    def forward(
        self, kspace: Tensor, *, lhfp: bool = True, hafnet: bool = True, consistent: bool = False
    ) -> Tensor:
        """Turning `lhfp` or `hafnet` off bypasses that domain."""
        self.check_coils(kspace.shape[2])
        scale = input_scale(kspace)
        k0 = kspace / nonzero(scale)
        k3 = self.lhfp(k0) if lhfp else k0
        if hafnet and self.hafnet:
            images, z = hafnet_input(k0, k3)
            image = z.undo(self.hafnet(images)).clamp(min=0)
        else:
            image = magnitude_image(k3)
        if consistent:
            image = with_samples(with_magnitude(k3, image), k0)
        return image * scale[:, :, 0]


def hafnet_input(k0: Tensor, k3: Tensor) -> tuple[Tensor, ZScore]:
    """The zero-filled image and LHFP's, (batch, contrast, 2, h, w), and what z-scored them."""
    zero_filled = magnitude_image(k0)
    z = ZScore.of(zero_filled)
    return torch.stack([z.apply(zero_filled), z.apply(magnitude_image(k3))], dim=2), z
