"""Torch's layers on NumPy images, (h, w, channel). No copy of a weight is kept."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from torch import Tensor, nn

from opkit import threads
from opkit.arrays import Array
from opkit.nets.cpu import loops
from opkit.nets.cpu.simd import LANES, PATCH, TILE

TILES = 100  # that a thread transforms at once
CHANNELS = 64  # whose filters it does, where they would crowd the tiles out of the cache
LINE = 64  # bytes


def values(tensor: Tensor) -> Array:
    return np.ascontiguousarray(tensor.detach().numpy())


def empty(*shape: int) -> Array:
    """It starts on a cache line, so no vector straddles two."""
    memory = np.empty(math.prod(shape) + LANES, np.float32)
    return memory[-memory.ctypes.data % LINE // 4 :][: math.prod(shape)].reshape(shape)


def zeros(*shape: int) -> Array:
    array = empty(*shape)
    array.fill(0)
    return array


def whole_lanes(size: int) -> int:
    return -(-size // LANES) * LANES


def panels_of(weights: Array, bias: Tensor | None = None) -> Array:
    """(output, input) as `loops.multiply` takes it."""
    panels = zeros(whole_lanes(len(weights)) // LANES, weights.shape[1] + 1, LANES)
    loops.pack(np.ascontiguousarray(weights), 0, panels)
    if bias is not None:
        panels[:, -1].flat[: len(bias)] = values(bias)
    return panels


def quantised(x: Array) -> Array:
    """Rows for `loops.multiply_quantised`, with a relative error of 1e-5 sqrt(their length).

    That is less than float16's, and AVX2 multiplies integers twice as fast as floats.
    """
    words = np.empty((len(x), x.shape[1] // 2 + 1), np.float32)
    loops.quantise(np.ascontiguousarray(x), words.view(np.int16), words)
    return words


def pointwise(weights: Array, image: Array, bias: Tensor | None = None) -> Array:
    """A 1 x 1 convolution."""
    panels, out = panels_of(weights, bias), empty(*image.shape[:2], whole_lanes(len(weights)))
    for source, target in zip(image, out, strict=True):
        loops.multiply(source, panels, target)
    return out[..., : len(weights)]


def convolve(weights: Array, images: Sequence[Array]) -> Array:
    """A padded 3 x 3 convolution of `images`, joined along their channels.

    Winograd's algorithm takes 64 multiplications for 6 x 6 pixels, in place of 324.
    """
    (h, w, _), (outputs, inputs, *_) = images[0].shape, weights.shape
    out, tiles = empty(h, w, outputs), math.ceil(h / TILE) * math.ceil(w / TILE)
    rows = weights.reshape(outputs, -1)

    def work(task: tuple[int, Array]) -> None:
        start, firsts = task
        count = min(TILES, tiles - start)
        # The spare lanes and the odd sizes keep the 64 planes out of each other's cache sets.
        spectra, first = empty(PATCH**2, count, whole_lanes(inputs) + LANES), 0
        for image in images:
            patch = zeros(PATCH, PATCH, whole_lanes(image.shape[2]))
            loops.transform_patches(image, start, patch, spectra, first)
            first += image.shape[2]
        block = math.gcd(inputs, CHANNELS) if count < CHANNELS else inputs
        panel, filters = empty(1, 9 * inputs + 1, LANES), empty(PATCH**2, block + 1, LANES)
        products, pixels = empty(PATCH**2, count | 1, LANES), empty(TILE, TILE, LANES)
        filters[:, -1] = 0
        for first in firsts:
            loops.pack(rows[first : first + LANES], 0, panel)
            loops.filter_tiles(spectra, panel, filters, products)
            loops.restore_tiles(products, start, start + count, pixels, out, first)

    starts, firsts = range(0, tiles, TILES), range(0, outputs, LANES)
    shares = min(math.ceil(threads.available() / len(starts)), len(firsts))
    tasks = itertools.product(starts, (firsts[share::shares] for share in range(shares)))
    list(threads.run(work, list(tasks), threaded=True))
    return out


def upsample(weights: Array, image: Array) -> Array:
    """A transposed 2 x 2 convolution of stride 2."""
    (h, w, inputs), outputs = image.shape, weights.shape[1]
    out = empty(h, 2, w, 2 * outputs)
    words = quantised(image.reshape(-1, inputs)).reshape(h, w, -1)
    for parity in range(2):
        panels = panels_of(quantised(weights[:, :, parity].T.reshape(-1, inputs)))
        for source, target in zip(words, out[:, parity], strict=True):
            loops.multiply_quantised(source, panels, target, False)
    return out.reshape(2 * h, 2 * w, outputs)


def conv_layer(layer: nn.Sequential, images: Sequence[Array]) -> Array:
    """A convolution, with whichever of instance norm and LeakyReLU follow it."""
    conv, norm, *_, activation = layer
    assert isinstance(conv, nn.Conv2d | nn.ConvTranspose2d)
    weights = values(conv.weight)
    out = convolve(weights, images) if isinstance(conv, nn.Conv2d) else upsample(weights, *images)
    h, w, channels = out.shape
    rows = out.reshape(h, -1)
    if isinstance(norm, nn.InstanceNorm2d):
        moments = zeros(2, w, channels)
        loops.add_moments(rows, *moments.reshape(2, -1))
        mean, power = moments.mean(axis=1, dtype=float) / h
        scale = (np.maximum(power - mean**2, 0) + norm.eps) ** -0.5
        shift = -mean * scale
    else:
        assert conv.bias is not None
        scale, shift = np.ones(channels), values(conv.bias)
    leak = activation.negative_slope if isinstance(activation, nn.LeakyReLU) else 1.0
    loops.activate(rows, *(np.tile(x.astype(np.float32), w) for x in (scale, shift)), leak)
    return out


def pool(module: nn.Module, image: Array) -> Array:
    """Over 2 x 2 pixels, by their maximum or their mean. An odd last line stands alone."""
    h, w, _ = image.shape
    if h % 2 or w % 2:
        image = np.pad(image, [(0, h % 2), (0, w % 2), (0, 0)], "edge")
    join = np.maximum if isinstance(module, nn.MaxPool2d) else np.add
    rows = join(image[::2], image[1::2])
    pooled = join(rows[:, ::2], rows[:, 1::2])
    return pooled if join is np.maximum else pooled / 4
