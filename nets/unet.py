"""Two U-Nets, one for each contrast, that exchange features on the way down."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from opkit.nets.config import UNetConfig

LEAK = 0.2
Pair = Sequence[Tensor]  # T1's and T2's features, each (batch, channel, h, w)
FusionFactory = Callable[[int], nn.Module]  # level -> a module from Pair to Pair


def conv_layer(inputs: int, outputs: int, config: UNetConfig) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=not config.norm)
    nn.init.kaiming_normal_(conv.weight, LEAK)
    return nn.Sequential(
        conv,
        nn.InstanceNorm2d(outputs) if config.norm else nn.Identity(),
        nn.Dropout2d(config.dropout),
        nn.LeakyReLU(LEAK) if config.activation else nn.Identity(),
    )


def conv_block(inputs: int, outputs: int, config: UNetConfig) -> nn.Sequential:
    return nn.Sequential(conv_layer(inputs, outputs, config), conv_layer(outputs, outputs, config))


class PerContrast(nn.ModuleList):
    """A separate module for each contrast."""

    def __init__(self, make: Callable[..., nn.Module], *arguments: object) -> None:
        super().__init__([make(*arguments), make(*arguments)])

    def forward(self, *pairs: Pair) -> Pair:
        return [module(*features) for module, *features in zip(self, *pairs, strict=True)]


class ConcatFusion(nn.Module):
    """Each contrast's next features come from the same, unfused pair."""

    def __init__(self, width: int, config: UNetConfig) -> None:
        super().__init__()
        self.blocks = PerContrast(conv_block, 2 * width, width, config)

    def forward(self, pair: Pair) -> Pair:
        fused: Pair = self.blocks([torch.cat(list(pair), dim=1)] * 2)
        return fused


class Decoder(nn.Module):
    def __init__(self, inputs: int, outputs: int, config: UNetConfig) -> None:
        super().__init__()
        self.up = nn.Sequential(
            nn.ConvTranspose2d(inputs, outputs, 2, stride=2, bias=not config.norm),
            nn.InstanceNorm2d(outputs) if config.norm else nn.Identity(),
            nn.LeakyReLU(LEAK),
        )
        self.block = conv_block(2 * outputs, outputs, config)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        decoded: Tensor = self.block(torch.cat([self.up(x), skip], dim=1))
        return decoded


class PairedUNet(nn.Module):
    """(batch, contrast, inputs, h, w) -> (batch, contrast, outputs, h, w), at any size.

    Fusion `before_pooling` also feeds the skip connections; fusion `after_pooling` does not.
    With `zero_head` the output starts at zero, as a residual should.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        config: UNetConfig,
        *,
        zero_head: bool,
        before_pooling: FusionFactory = nn.Identity,
        after_pooling: FusionFactory = nn.Identity,
    ) -> None:
        super().__init__()
        widths, levels = [*config.widths, config.bottleneck], range(len(config.widths))
        self.config, self.patch = config, config.patch
        self.pool = nn.MaxPool2d(2) if config.pooling == "max" else nn.AvgPool2d(2)
        *encoders, self.bottleneck = (
            PerContrast(conv_block, before, after, config)
            for before, after in zip([inputs * self.patch**2, *widths], widths, strict=False)
        )
        self.encoders = nn.ModuleList(encoders)
        self.before_pooling = nn.ModuleList(map(before_pooling, levels))
        self.after_pooling = nn.ModuleList(map(after_pooling, levels))
        self.decoders = nn.ModuleList(
            PerContrast(Decoder, widths[level + 1], widths[level], config) for level in levels[::-1]
        )
        self.heads = PerContrast(nn.Conv2d, widths[0], outputs * self.patch**2, 1)
        if zero_head:
            for parameter in self.heads.parameters():
                nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        folded = fold(x, self.patch, len(self.encoders)).unbind(1)
        pair: Pair = [part.contiguous(memory_format=torch.channels_last) for part in folded]
        skips = []
        levels = zip(self.encoders, self.before_pooling, self.after_pooling, strict=True)
        for encoder, before, after in levels:
            skips.append(before(encoder(pair)))
            pair = after([self.pool(features) for features in skips[-1]])
        pair = self.bottleneck(pair)
        for decoder in self.decoders:
            pair = decoder(pair, skips.pop())
        return unfold(torch.stack(self.heads(pair), dim=1).float(), self.patch, x.shape[-2:])


def fold(x: Tensor, patch: int, levels: int) -> Tensor:
    """Pad (..., channel, h, w) so that `levels` halvings fit, and move patches into channels.

    The centre stays at N // 2, and the last level keeps two pixels a side for its norm.
    """
    multiple, widths = patch * 2**levels, []
    for size in x.shape[-1], x.shape[-2]:
        padded = max(2, -(-size // multiple)) * multiple
        before = padded // 2 - size // 2
        widths += [before, padded - size - before]
    return F.pixel_unshuffle(F.pad(x, widths).contiguous(), patch)


def unfold(x: Tensor, patch: int, shape: Sequence[int]) -> Tensor:
    """The inverse of `fold`, for an image of `shape`."""
    x = F.pixel_shuffle(x.contiguous(), patch)
    for axis, size in zip((-2, -1), shape, strict=True):
        x = x.narrow(axis, x.shape[axis] // 2 - size // 2, size)
    return x
