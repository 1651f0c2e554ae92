"""The compiled loops. Arrays are float32 and C-ordered, with channels last.

A matrix product's right side is a stack of panels, (outputs / LANES, inputs + 1, LANES), whose
last row is the bias. No loop allocates, which keeps the time to compile them short.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from opkit.arrays import Array
from opkit.nets.cpu.simd import (
    LANES,
    PATCH,
    ROWS,
    TILE,
    product,
    quantised_product,
    restore_tile,
    transform_filter,
    transform_patch,
)

compiled: Callable[[Callable[..., Any]], Any] = numba.njit(
    nogil=True, cache=True, error_model="numpy", fastmath=True, no_cfunc_wrapper=True
)
f32, index = (
    np.float32,
    np.uintp,
)  # an unsigned index needs no test for wrapping, so loops vectorise

# Abramowitz and Stegun's 7.1.28: erfc(x) is this polynomial to the power -16, within 3e-7.
ERFC = (4.30638e-5, 2.765672e-4, 1.520143e-4, 9.2705272e-3, 4.22820123e-2, 7.05230784e-2, 1)
ERFC_TERMS = tuple(map(f32, ERFC))
EXP_TERMS = tuple(map(f32, (1 / 24, 1 / 6, 1 / 2, 1, 1)))
NORM = f32(32000)  # of a quantised row: no entry overflows 16 bits, and no inner product 32
FAR = f32(2**24)
NEGLIGIBLE = f32(-30)  # a logit this far below the largest


@compiled
def pack(weights: Array, first: int, panels: Array) -> None:
    """Fill `panels` from the columns of `weights`, (output, input), that start at `first`."""
    for p in range(len(panels)):
        for block in range(0, panels.shape[1] - 1, 4 * LANES):
            for lane in range(min(LANES, len(weights) - p * LANES)):
                for k in range(index(block), index(min(block + 4 * LANES, panels.shape[1] - 1))):
                    panels[p, k, lane] = weights[index(p * LANES + lane), index(first) + k]


@compiled
def multiply(x: Array, panels: Array, out: Array) -> None:
    for p in range(len(panels)):
        panel = panels[p]
        for row in range(0, len(x), ROWS):
            product(x, 0, panel, out, p * LANES, row, False)


@compiled
def quantise(x: Array, integers: Array, words: Array) -> None:
    """Each row as 16-bit `integers`, then their scale. `words` is the same memory as float32."""
    for i in range(len(x)):
        squares = f32(1e-30)
        for j in range(x.shape[1]):
            squares += x[i, j] * x[i, j]
        gain = NORM / np.sqrt(squares)
        for j in range(x.shape[1]):
            integers[i, j] = np.int32(np.rint(x[i, j] * gain))
        words[i, x.shape[1] // 2] = f32(1) / gain


@compiled
def multiply_quantised(words: Array, panels: Array, out: Array, add: bool) -> None:
    for p in range(len(panels)):
        panel = panels[p]
        for row in range(0, len(words), ROWS):
            quantised_product(words, 0, panel, out, p * LANES, row, add)


@compiled
def transform_patches(image: Array, start: int, patch: Array, spectra: Array, first: int) -> None:
    """Put the tiles from `start` on into spectra[:, tile, first:], (PATCH^2, tile, channel)."""
    h, w, channels = image.shape
    across, plane, padded = -(-w // TILE), spectra[0].size, patch.shape[2]
    for tile in range(spectra.shape[1]):
        top, left = (start + tile) // across * TILE - 1, (start + tile) % across * TILE - 1
        inside = channels == padded and 0 <= top <= h - PATCH and 0 <= left <= w - PATCH
        if not inside:
            for i in range(PATCH):
                for j in range(PATCH):
                    seen = 0 <= top + i < h and 0 <= left + j < w
                    for c in range(channels):
                        patch[i, j, c] = image[index(top + i), index(left + j), c] if seen else 0
        for c in range(0, channels, LANES):
            target = tile * spectra.shape[2] + first + c, PATCH * plane, plane
            if inside:
                source = (top * w + left) * channels + c, w * channels, channels
                transform_patch(image, source, spectra, target)
            else:
                transform_patch(patch, (c, PATCH * padded, padded), spectra, target)


@compiled
def filter_tiles(spectra: Array, panel: Array, filters: Array, products: Array) -> None:
    """Multiply `spectra` by one panel of 3 x 3 filters, (1, channel * 9 + 1, LANES)."""
    plane, block = filters[0].size, filters.shape[1] - 1
    for first in range(0, panel.shape[1] // 9, block):
        for c in range(block):
            source = (first + c) * 9 * LANES, 3 * LANES, LANES
            transform_filter(panel, source, filters, (c * LANES, PATCH * plane, plane))
        for point in range(PATCH * PATCH):
            left, right, out = spectra[point], filters[point], products[point]
            for row in range(0, len(left), ROWS):
                product(left, first, right, out, 0, row, first > 0)


@compiled
def restore_tiles(
    products: Array, start: int, stop: int, pixels: Array, out: Array, first: int
) -> None:
    """Write the tiles from `start` to `stop` into out[..., first : first + LANES]."""
    h, w, channels = out.shape
    across, plane = -(-w // TILE), products[0].size
    for tile in range(start, stop):
        top, left = tile // across * TILE, tile % across * TILE
        source = (tile - start) * LANES, PATCH * plane, plane
        if top + TILE <= h and left + TILE <= w:
            target = (top * w + left) * channels + first, w * channels, channels
            restore_tile(products, source, out, target)
            continue
        restore_tile(products, source, pixels, (0, TILE * LANES, LANES))
        for i in range(min(TILE, h - top)):
            for j in range(min(TILE, w - left)):
                for c in range(LANES):
                    out[index(top + i), index(left + j), index(first + c)] = pixels[i, j, c]


@compiled
def add_moments(x: Array, sums: Array, squares: Array) -> None:
    """Of each column."""
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            sums[j] += x[i, j]
            squares[j] += x[i, j] * x[i, j]


@compiled
def activate(x: Array, scale: Array, shift: Array, leak: float) -> None:
    """LeakyReLU of x * scale + shift, in place."""
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            value = x[i, j] * scale[j] + shift[j]
            x[i, j] = value if value > 0 else value * f32(leak)


@compiled
def layer_norm(x: Array, scale: Array, shift: Array, eps: float, out: Array) -> None:
    width = x.shape[1]
    for i in range(len(x)):
        mean = squares = f32(0)
        for j in range(width):
            mean += x[i, j]
        mean /= f32(width)
        for j in range(width):
            squares += (x[i, j] - mean) * (x[i, j] - mean)
        gain = f32(1) / np.sqrt(squares / f32(width) + f32(eps))
        for j in range(width):
            out[i, j] = (x[i, j] - mean) * gain * scale[j] + shift[j]


@compiled
def gelu(x: Array) -> None:
    """In place, on a vector."""
    for i in range(len(x)):
        size, power = min(abs(x[i]), f32(8)), f32(0)
        for term in ERFC_TERMS:
            power = power * (size * f32(0.5**0.5)) + term
        for _ in range(4):
            power *= power
        x[i] = max(x[i], f32(0)) - f32(0.5) * size / power


@compiled
def softmax(scores: Array, scale: float, bias: Array, labels: Array) -> None:
    """Of scores * scale + bias, in place, over the keys whose label is the query's."""
    tokens = len(labels)
    for i in range(tokens):
        top, total, label = np.int32(-(2**31)), f32(0), labels[i]
        for j in range(tokens):
            logit = scores[i, j] * f32(scale) + bias[i, j]
            scores[i, j] = logit = logit if labels[j] == label else -FAR
            top = max(top, np.int32(min(max(logit, -FAR), FAR)))  # only integers' max vectorises
        largest = f32(top)
        for j in range(tokens):
            # The library's exp is not vectorised. This is its series at x / 32, to the power 32.
            x, power = max(scores[i, j] - largest, NEGLIGIBLE) * f32(1 / 32), f32(0)
            for term in EXP_TERMS:
                power = power * x + term
            for _ in range(5):
                power *= power
            scores[i, j] = power
            total += power
        for j in range(tokens):
            scores[i, j] *= f32(1) / total


@compiled
def attend(
    qkv: Array, bias: Array, labels: Array, keys: Array, values: Array, scores: Array, out: Array
) -> None:
    """Attention within each window of `qkv`, (window * token, 3 * dim), into `out`."""
    heads, tokens, dim = len(bias), labels.shape[1], out.shape[1]
    width = dim // heads
    for window in range(len(labels)):
        start, stop = window * tokens, (window + 1) * tokens
        source, target = qkv[start:stop], out[start:stop]
        for head in range(heads):
            pack(source, dim + head * width, keys)
            for p in range(len(keys)):
                panel = keys[p]
                for row in range(0, tokens, ROWS):
                    product(source, head * width, panel, scores, p * LANES, row, False)
            softmax(scores, width**-0.5, bias[head], labels[window])
            for first in range(head * width, (head + 1) * width, LANES):
                for token in range(tokens):
                    for c in range(LANES):
                        values[token, c] = source[token, index(2 * dim + first + c)]
                for row in range(0, tokens, ROWS):
                    product(scores, 0, values, target, first, row, False)
