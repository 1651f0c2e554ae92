"""The hybrid attention fusion network: the image-domain half of the method."""

from torch import Tensor, nn

from opkit.nets.attention import HWAF
from opkit.nets.config import HAFNetConfig
from opkit.nets.unet import ConcatFusion, PairedUNet


class HAFNet(nn.Module):
    """(batch, contrast, 2, h, w) -> (batch, contrast, h, w), on z-scored magnitudes.

    Each contrast's two channels are its zero-filled image and LHFP's.
    """

    def __init__(self, config: HAFNetConfig) -> None:
        super().__init__()

        def fusion(level: int) -> nn.Module:
            if config.fusion == "attention":
                return HWAF(level, config)
            return ConcatFusion(config.widths[level], config)

        self.residual = config.residual
        self.unet = PairedUNet(2, 1, config, zero_head=config.residual, before_pooling=fusion)

    def forward(self, images: Tensor) -> Tensor:
        output: Tensor = self.unet(images)[:, :, 0]
        return output + images[:, :, 1] if self.residual else output
