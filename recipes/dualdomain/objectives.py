"""What each training stage minimises. Earlier stages are frozen, and later ones unused."""

from typing import Literal

import torch
from torch import Tensor, nn

from opkit.nets import losses
from opkit.nets.kspace import input_scale, magnitude_image, nonzero
from opkit.nets.model import DualDomain, ZScore
from opkit.recipes.dualdomain.samples import Sample

StageName = Literal["stage1", "stage2", "hafnet"]
Metrics = dict[str, Tensor]  # `loss`, and whatever else is worth logging


def networks(model: DualDomain) -> dict[StageName, nn.Module | None]:
    """The part that each stage trains, in order. An ablation leaves some out."""
    return {"stage1": model.lhfp.stage1, "stage2": model.lhfp.stage2, "hafnet": model.hafnet}


class Objective(nn.Module):
    def __init__(self, model: DualDomain, stage: StageName) -> None:
        super().__init__()
        network = networks(model)[stage]
        assert network is not None
        self.model, self.stage, self.network = model, stage, network
        model.requires_grad_(False)
        network.requires_grad_(True)

    def train(self, mode: bool = True) -> "Objective":
        super().train(False)
        self.training = mode
        self.network.train(mode)
        return self

    def forward(self, batch: Sample) -> Metrics:
        scale = nonzero(input_scale(batch.measured))
        k0, kspace, image = (
            batch.measured / scale,
            batch.kspace / scale,
            batch.image / scale[:, :, 0],
        )
        if self.stage == "stage1":
            k1, _ = self.network(k0)
            loss = losses.kspace_loss(k1, kspace) + losses.image_loss(magnitude_image(k1), image)
            return {"loss": loss}
        return (
            self._stage2(k0, kspace, image) if self.stage == "stage2" else self._hafnet(k0, image)
        )

    def _stage2(self, k0: Tensor, kspace: Tensor, image: Tensor) -> Metrics:
        config = self.model.config.lhfp
        k2, k3, mask, boundary = self.model.lhfp.refine(k0)
        loss = losses.image_loss(magnitude_image(k3), image)
        if mask is None or boundary is None:
            return {"loss": loss + losses.kspace_loss(k2, kspace)}
        # Eq. 2 always falls as the mask grows, so by default only Eq. 6 trains the predictor.
        mask = mask.detach() if config.detach_mask else mask
        loss = loss + losses.high_frequency_loss(k2, kspace, mask, config.low_weight)
        names = [f"{name}_{c}" for c in ("t1", "t2") for name in ("alpha", "beta", "w")]
        return {"loss": loss, **dict(zip(names, boundary.mean(dim=0).flatten(), strict=True))}

    def _hafnet(self, k0: Tensor, image: Tensor) -> Metrics:
        config = self.model.config.training
        refined = zero_filled = magnitude_image(k0)
        if not (self.training and torch.rand(()) < config.lhfp_dropout):
            refined = magnitude_image(self.model.lhfp(k0))
        z = ZScore.of(zero_filled)
        images = torch.stack([z.apply(x) for x in (zero_filled, refined, image)], dim=2)
        if self.training and config.hafnet_crop:
            for axis in -2, -1:
                size = min(config.hafnet_crop, images.shape[axis])
                images = images.narrow(
                    axis, int(torch.randint(images.shape[axis] - size + 1, ())), size
                )
        loss = losses.image_loss if config.hafnet_loss == "l1" else losses.rmse_loss
        return {"loss": loss(self.network(images[:, :, :2]), images[:, :, 2])}
