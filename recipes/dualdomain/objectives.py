"""What each training stage minimises. Earlier stages are frozen, and later ones unused."""

from typing import Literal, cast

import torch
from torch import Tensor, nn

from opkit.nets import losses
from opkit.nets.acceleration import accelerated
from opkit.nets.encoding import Encoding, combine
from opkit.nets.kspace import coil_images, input_scale, magnitude_image, nonzero
from opkit.nets.model import DualDomain, Model, hafnet_input
from opkit.nets.unrolled import Unrolled
from opkit.recipes.dualdomain.samples import Sample

StageName = Literal["stage1", "stage2", "hafnet", "unrolled"]
Metrics = dict[str, Tensor]  # `loss`, and whatever else is worth logging

IMAGE_LOSSES = {"l1": losses.image_loss, "rmse": losses.rmse_loss}
CASCADE_WEIGHT = 0.05  # of each cascade's complex error, beside the last one's magnitude error


def networks(model: Model) -> dict[StageName, nn.Module | None]:
    """The part that each stage trains, in order. An ablation leaves some out."""
    if isinstance(model, DualDomain):
        return {"stage1": model.lhfp.stage1, "stage2": model.lhfp.stage2, "hafnet": model.hafnet}
    return {"unrolled": model}


class Objective(nn.Module):
    """With `plain`, nothing is accelerated, as a benchmark's baseline needs.

    Attributes:
        progress: The share of the stage's epochs that is done.
    """

    def __init__(self, model: Model, stage: StageName, *, plain: bool = False) -> None:
        super().__init__()
        network = networks(model)[stage]
        assert network is not None
        self.model, self.stage, self.network = model, stage, network
        self.plain, self.progress = plain, 0.0
        model.requires_grad_(False)
        network.requires_grad_(True)

    def train(self, mode: bool = True) -> "Objective":
        super().train(False)
        self.training = mode
        self.network.train(mode)
        return self

    def forward(self, batch: Sample) -> Metrics:
        if isinstance(self.model, Unrolled):
            return self._unrolled(self.model, batch)
        model = self.model if self.plain else accelerated(self.model)
        assert isinstance(model, DualDomain)
        scale = nonzero(input_scale(batch.measured))
        k0, kspace, image = (
            batch.measured / scale,
            batch.kspace / scale,
            batch.image / scale[:, :, 0],
        )
        if self.stage == "stage1":
            k1, _ = cast(nn.Module, model.lhfp.stage1)(k0)
            loss = losses.kspace_loss(k1, kspace) + losses.image_loss(magnitude_image(k1), image)
            return {"loss": loss}
        if self.stage == "stage2":
            return self._stage2(model, k0, kspace, image)
        return self._hafnet(model, k0, image)

    def _stage2(self, model: DualDomain, k0: Tensor, kspace: Tensor, image: Tensor) -> Metrics:
        config = model.config.lhfp
        k2, k3, mask, boundary = model.lhfp.refine(k0)
        loss = losses.image_loss(magnitude_image(k3), image)
        if mask is None or boundary is None:
            return {"loss": loss + losses.kspace_loss(k2, kspace)}
        # Eq. 2 always falls as the mask grows, so by default only Eq. 6 trains the predictor.
        mask = mask.detach() if config.detach_mask else mask
        loss = loss + losses.high_frequency_loss(k2, kspace, mask, config.low_weight)
        names = [f"{name}_{c}" for c in ("t1", "t2") for name in ("alpha", "beta", "w")]
        return {"loss": loss, **dict(zip(names, boundary.mean(dim=0).flatten(), strict=True))}

    def _hafnet(self, model: DualDomain, k0: Tensor, image: Tensor) -> Metrics:
        config = model.config.training
        bypass = self.training and torch.rand(()) < config.lhfp_dropout
        images, z = hafnet_input(k0, k0 if bypass else model.lhfp(k0))
        image = z.apply(image)
        if self.training and config.hafnet_crop:
            for axis in -2, -1:
                size = min(config.hafnet_crop, image.shape[axis])
                start = int(torch.randint(image.shape[axis] - size + 1, ()))
                images, image = images.narrow(axis, start, size), image.narrow(axis, start, size)
        output = cast(nn.Module, model.hafnet)(images)
        return {"loss": IMAGE_LOSSES[config.hafnet_loss](output, image)}

    def _unrolled(self, model: Unrolled, batch: Sample) -> Metrics:
        scan, strips = Encoding.of(batch.measured), model.config.unrolled.strips
        image = batch.image / nonzero(scan.scale)
        target = combine(coil_images(batch.kspace), scan.maps) / nonzero(scan.scale)
        if self.training and strips:
            axis = -3 - model.config.data.axis  # the fully sampled one
            size = min(strips[int(self.progress * len(strips))], image.shape[axis])
            start = _busy_strip(image.movedim(axis, 0).flatten(1).mean(dim=1), size)
            scan = scan.strip(axis, start, size)
            image, target = image.narrow(axis, start, size), target.narrow(axis, start, size)
        loss = IMAGE_LOSSES[model.config.training.hafnet_loss]
        estimates = model.estimates(scan)
        cascades = sum(loss(estimate, target) for estimate in estimates)
        return {"loss": loss(estimates[-1].abs(), image) + CASCADE_WEIGHT * cascades}


def _busy_strip(brightness: Tensor, size: int) -> int:
    """Where a random strip starts. Empty lines teach little, so it is centred on a bright one."""
    centre = int(torch.multinomial(brightness.cpu() + 1e-3, 1))
    return min(max(centre - size // 2, 0), len(brightness) - size)
