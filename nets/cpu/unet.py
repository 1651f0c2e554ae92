"""`PairedUNet`'s forward pass on the compiled loops, with threads over slices, then contrasts."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from opkit import threads
from opkit.arrays import Array
from opkit.nets.attention import HWAF, Block
from opkit.nets.config import HAFNetConfig, LHFPConfig, UNetConfig
from opkit.nets.cpu import layers
from opkit.nets.cpu.attention import fuse
from opkit.nets.cpu.simd import LANES
from opkit.nets.unet import ConcatFusion, Pair, PairedUNet, PerContrast, fold, unfold

Images = Sequence[Array]  # each (h, w, channel)
LARGEST_RECYCLED = 31 * 2**20  # bytes


def fits(config: UNetConfig) -> bool:
    """Whether the layers and the attention heads fill whole vectors."""
    widths = [*config.widths, config.bottleneck]
    if isinstance(config, LHFPConfig):
        widths += config.predictor_widths
    if isinstance(config, HAFNetConfig):
        widths += [width // heads for width, heads in zip(config.widths, config.heads, strict=True)]
    return all(width % LANES == 0 for width in widths)


class CompiledUNet(nn.Module):
    """It gives what `unet` does in evaluation mode, to rounding error, and has no gradient."""

    def __init__(self, unet: PairedUNet) -> None:
        super().__init__()
        self.unet = unet
        # Once glibc has freed a block this large, it recycles smaller ones instead of unmapping
        # them. Faulting in fresh pages for every layer would take a tenth of the time.
        np.empty(LARGEST_RECYCLED, np.uint8)

    @torch.no_grad()
    def forward(self, x: Tensor) -> Tensor:
        unet = self.unet
        # Torch's threads spin for a while after any work, so all of it is done first or last.
        blocks = (module for module in unet.before_pooling.modules() if isinstance(module, Block))
        biases = {block: layers.values(block.bias().float()) for block in blocks}
        folded = layers.values(fold(x, unet.patch, len(unet.encoders)).movedim(2, -1))
        y = torch.from_numpy(np.array(_each(lambda pair: _forward(unet, pair, biases), folded)))
        return unfold(y.movedim(-1, 2), unet.patch, x.shape[-2:])


class CompiledPredictors(nn.Module):
    """LHFP's two mask predictors, likewise."""

    def __init__(self, predictors: PerContrast) -> None:
        super().__init__()
        self.predictors = predictors

    @torch.no_grad()
    def forward(self, pair: Pair) -> Pair:
        def pooled(predictor: Any, features: Tensor) -> Array:
            images: Any = np.ascontiguousarray(features.movedim(1, -1).numpy())
            for layer, pool in zip(predictor.layers[::2], predictor.layers[1::2], strict=True):
                images = [layers.pool(pool, layers.conv_layer(layer, [x])) for x in images]
            return np.mean(images, axis=(1, 2))

        predictors: Iterable[Any] = self.predictors
        means = map(torch.from_numpy, _each(pooled, predictors, pair))
        return [predictor.boundary(x) for predictor, x in zip(predictors, means, strict=True)]


def _forward(unet: Any, pair: Images, biases: dict[Any, Array]) -> Images:
    """The contrasts' threads meet only where their features do."""
    skips: list[Images] = []

    def encode(contrast: int) -> Array:
        """The level below the last skip."""
        level, x = len(skips), pair[contrast]
        if level and isinstance(fusion := unet.after_pooling[level - 1], ConcatFusion):
            x = _convolve(fusion.blocks[contrast], *(layers.pool(unet.pool, x) for x in pair))
        elif level:
            x = layers.pool(unet.pool, x)
        return _convolve([*unet.encoders, unet.bottleneck][level][contrast], x)

    def decode(contrast: int) -> Array:
        x, head = encode(contrast), unet.heads[contrast]
        for decoders, skip in zip(unet.decoders, reversed(skips), strict=True):
            up = layers.conv_layer(decoders[contrast].up, [x])
            x = _convolve(decoders[contrast].block, up, skip[contrast])
        return layers.pointwise(layers.values(head.weight)[..., 0, 0], x, head.bias)

    for fusion in unet.before_pooling:
        pair = _each(encode, range(2))
        if isinstance(fusion, HWAF) and fusion.blocks:
            fuse(fusion, pair, biases)
        elif isinstance(fusion, ConcatFusion):
            pair = _each(_convolve, fusion.blocks, *([x] * 2 for x in pair))
        skips.append(pair)
    return _each(decode, range(2))


def _convolve(block: Any, *images: Array) -> Array:
    first, second = block
    return layers.conv_layer(second, [layers.conv_layer(first, images)])


def _each(work: Callable[..., Any], *arguments: Any) -> list[Any]:
    tasks = list(zip(*arguments, strict=True))
    return list(threads.run(lambda task: work(*task), tasks, threaded=True))
