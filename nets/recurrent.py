"""HAFNet in the form that an unrolled model runs several times."""

import torch
from torch import Tensor, nn

from opkit.nets.attention import HWAF, Block
from opkit.nets.config import HAFNetConfig
from opkit.nets.unet import fold, unfold

MEMORY = 0.5  # the share of its features that a cascade hands on, at first


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        nn.init.kaiming_normal_(self.first.weight)
        nn.init.zeros_(self.first.get_parameter("bias"))

    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = self.second(self.first(x).relu_())
        return change.add_(x)


class Level(nn.Module):
    """One level of the U, with those below it."""

    def __init__(self, level: int, config: HAFNetConfig) -> None:
        super().__init__()
        width, *lower = (2 * width for width in config.widths[level:])
        self.encoder = Residual(width)
        attends = config.depths[level] and config.fusion == "attention"
        self.fusion = HWAF(level, config) if attends else None
        self.below = self.decoder = None
        if lower:
            self.below = nn.Sequential(
                nn.Conv2d(width, lower[0], 2, stride=2),
                Level(level + 1, config),
                nn.ConvTranspose2d(lower[0], width, 2, stride=2),
            )
            self.decoder = Residual(width)

    def forward(self, x: Tensor) -> Tensor:
        x = self.encoder(x)
        if self.fusion:
            x = torch.cat(self.fusion(x.chunk(2, dim=1)), dim=1)
        if self.below and self.decoder:
            x = self.decoder(x + self.below(x))
        return x


class RecurrentHAFNet(nn.Module):
    """(batch, contrast, inputs, h, w) -> (batch, contrast, outputs, h, w), and its memory.

    It has HAFNet's U and its attention, but residual convolutions that span both contrasts.
    Cascades share the U, and each has its own first and last convolution.
    """

    def __init__(
        self, config: HAFNetConfig, cascades: int, inputs: int, outputs: int, conditions: int
    ) -> None:
        super().__init__()
        self.patch, self.levels = config.patch, len(config.widths) - 1
        width, pixels = 2 * config.widths[0], 2 * config.patch**2
        self.stems, self.conditions, self.heads = (nn.ModuleList() for _ in range(3))
        for _ in range(cascades):
            self.stems.append(nn.Conv2d(inputs * pixels, width, 3, padding=1, bias=False))
            self.conditions.append(nn.Linear(2 * conditions, width))
            self.heads.append(nn.Conv2d(width, outputs * pixels, 3, padding=1))
        self.memory = nn.Parameter(torch.full((width,), MEMORY))
        self.unet = Level(0, config)
        silent = nn.ModuleList([self.conditions, self.heads])  # each starts by adding nothing
        for block in self.modules():
            if isinstance(block, Block):
                silent.extend([block.project, block.mlp[-1]])
        for parameter in silent.parameters():
            nn.init.zeros_(parameter)

    def forward(
        self, images: Tensor, conditions: Tensor, cascade: int, memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        """`conditions`, (batch, contrast, condition), describe the scan as a whole."""
        x = fold(images, self.patch, self.levels).flatten(1, 2)
        x = self.stems[cascade](x.contiguous(memory_format=torch.channels_last))
        x = x + self.conditions[cascade](conditions.flatten(1))[..., None, None]
        x = self.unet(x.addcmul(memory, self.memory[:, None, None]))
        output = self.heads[cascade](x).unflatten(1, (2, -1))
        return unfold(output.float(), self.patch, images.shape[-2:]), x
