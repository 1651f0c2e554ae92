"""HWAF, a few windows at a time, so that a block's intermediate values stay in the cache."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import nn

from opkit import threads
from opkit.arrays import Array
from opkit.nets.attention import HWAF, Block
from opkit.nets.cpu import loops
from opkit.nets.cpu.layers import empty, panels_of, quantised, values, whole_lanes, zeros
from opkit.nets.cpu.simd import LANES
from opkit.nets.windows import Windows

VALUES = 25600  # tokens times their width, that a thread takes at once


def fuse(fusion: HWAF, pair: Sequence[Array], biases: dict[nn.Module, Array]) -> None:
    """In place. `biases` holds each block's position bias."""
    (h, w, width), contrasts = pair[0].shape, 2 if fusion.deep else 1
    x = empty(contrasts, h, w, 2 * width // contrasts)
    halves = list(x) if fusion.deep else np.split(x[0], 2, axis=-1)
    for half, image in zip(halves, pair, strict=True):
        half[:] = image
    blocks = [block for block in fusion.blocks if isinstance(block, Block)]
    for block, panels in zip(
        blocks, list(threads.run(_panels, blocks, threaded=True)), strict=True
    ):
        _transform(block, panels, biases[block], x)
    for half, image in zip(halves, pair, strict=True):
        image[:] = half


def _transform(block: Block, panels: list[Array], bias: Array, x: Array) -> None:
    """In place, on (contrast, h, w, dim)."""
    contrasts, h, w, dim = x.shape
    pixels, labels = _layout(Windows(block.kind, block.side, h, w), contrasts)
    flat, tokens = x.reshape(-1, dim), pixels.shape[1]
    first_norm, second_norm = _normaliser(block.norm), _normaliser(block.mlp[0])
    qkv, project, widen, narrow = panels
    count = max(1, VALUES // (tokens * dim))
    starts = iter(range(0, len(pixels), count))  # each thread takes the next

    def work(_: int) -> None:
        keys = zeros(whole_lanes(tokens) // LANES, dim // block.heads + 1, LANES)
        scratch = keys, zeros(tokens + 1, LANES), empty(tokens, whole_lanes(tokens))
        buffers = [empty(count * tokens, n) for n in (dim, dim, 3 * dim, len(widen) * LANES)]
        for start in starts:
            chosen, regions = pixels[start : start + count].ravel(), labels[start : start + count]
            rows, inner, projected, hidden = (buffer[: len(chosen)] for buffer in buffers)
            flat.take(chosen, axis=0, out=rows, mode="clip")
            loops.multiply_quantised(first_norm(rows, inner), qkv, projected, False)
            loops.attend(projected, bias, regions, *scratch, inner)
            loops.multiply_quantised(quantised(inner), project, rows, True)
            loops.multiply_quantised(second_norm(rows, inner), widen, hidden, False)
            loops.gelu(hidden.ravel())
            loops.multiply_quantised(quantised(hidden), narrow, rows, True)
            flat[chosen[chosen >= 0]] = rows if regions.all() else rows[chosen >= 0]

    list(threads.run(work, range(min(threads.available(), len(pixels))), threaded=True))


def _panels(block: Block) -> list[Array]:
    linears = (m for m in (block.qkv, block.project, *block.mlp) if isinstance(m, nn.Linear))
    return [panels_of(quantised(values(linear.weight)), linear.bias) for linear in linears]


def _normaliser(norm: nn.Module) -> Callable[[Array, Array], Array]:
    """From rows, and room for as many, to their quantised layer norm."""
    assert isinstance(norm, nn.LayerNorm)
    settings = values(norm.weight), values(norm.bias), norm.eps

    def normalise(rows: Array, scratch: Array) -> Array:
        loops.layer_norm(rows, *settings, scratch)
        return quantised(scratch)

    return normalise


@functools.lru_cache(64)
def _layout(windows: Windows, contrasts: int) -> tuple[Array, Array]:
    """(window, token): each token's pixel, or -1 for padding, and its label."""
    numbers = 1 + torch.arange(contrasts * windows.h * windows.w)
    pixels = windows.split(numbers.reshape(1, contrasts, windows.h, windows.w, 1))[..., 0] - 1
    return values(pixels), values(windows.labels(contrasts, numbers.device).int())
