"""Figures of training and of what the networks do."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from opkit.arrays import Array
from opkit.metrics import psnr

CONTRASTS = ("T1", "T2")
ERROR_RANGE = 0.2


def loss_curves(history: Sequence[Mapping[str, Any]]) -> Figure:
    stages = list(dict.fromkeys(epoch["stage"] for epoch in history))
    figure = Figure(figsize=(4 * len(stages), 3), layout="constrained")
    for ax, stage in zip(figure.subplots(1, len(stages), squeeze=False)[0], stages, strict=True):
        for part in "training", "validation":
            values = [epoch[part]["loss"] for epoch in history if epoch["stage"] == stage]
            ax.plot(range(1, len(values) + 1), values, ".-", label=part)
        ax.set(title=stage, xlabel="Epoch", ylabel="Loss")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.legend()
    return figure


def images(reference: Array, estimates: Mapping[str, Array]) -> Figure:
    """Each method's T1 and T2, (contrast, h, w), with their error maps."""
    figure, grid = _grid(4, 1 + len(estimates))
    for c, (contrast, truth) in enumerate(zip(CONTRASTS, reference, strict=True)):
        peak = truth.max()
        _show(grid[2 * c, 0], truth, f"{contrast} reference", cmap="gray", vmin=0, vmax=peak)
        for column, (name, pair) in enumerate(estimates.items(), start=1):
            title = f"{name}\n{psnr(pair[c], truth):.1f} dB"
            _show(grid[2 * c, column], pair[c], title, cmap="gray", vmin=0, vmax=peak)
            error = np.abs(pair[c] - truth) / peak
            shown = _show(
                grid[2 * c + 1, column], error, "", cmap="magma", vmin=0, vmax=ERROR_RANGE
            )
        bar = grid[2 * c + 1, 0].inset_axes((0.85, 0.05, 0.06, 0.9))
        figure.colorbar(shown, bar, location="left", label=f"{contrast} error / peak")
    return figure


def masks(measured: Array, predicted: Array, boundary: Array) -> Figure:
    """The measured k-space (contrast, coil, h, w) above stage 2's low-frequency masks."""
    figure, grid = _grid(2, 2, inches=3.2)
    for c, contrast in enumerate(CONTRASTS):
        magnitude = np.abs(measured[c]).max(axis=0)
        level = np.log10(magnitude / magnitude.max() + 1e-4)
        _show(grid[0, c], level, f"{contrast} k-space (log)", cmap="gray")
        title = "Mask: alpha {:.2f}, beta {:.2f}, w {:.2f}".format(*boundary[c])
        _show(grid[1, c], predicted[c], title, cmap="viridis", vmin=0, vmax=1)
    return figure


def attention(reference: Array, by_block: Mapping[str, Array]) -> Figure:
    """Where T2's central pixel looks, over each contrast. Shallow levels join the two."""
    figure, grid = _grid(2, len(by_block))
    h, w = reference.shape[1:]
    for axes, (name, weights) in zip(grid.T, by_block.items(), strict=True):
        maps = np.broadcast_to(weights, (2, *weights.shape[1:]))
        for ax, contrast, image, layer in zip(axes, CONTRASTS, reference, maps, strict=True):
            _show(ax, image, f"{name}\n{contrast}", cmap="gray", extent=(0, w, h, 0))
            colours = {"cmap": "autumn", "vmin": 0, "vmax": weights.max(), "extent": (0, w, h, 0)}
            ax.imshow(
                layer, alpha=np.sqrt(layer / weights.max()), interpolation="nearest", **colours
            )
    return figure


def _grid(rows: int, columns: int, inches: float = 2.2) -> tuple[Figure, Any]:
    figure = Figure(figsize=(inches * columns, (inches + 0.2) * rows), layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False)
    for ax in grid.flat:
        ax.set_axis_off()
    return figure, grid


def _show(ax: Any, image: Array, title: str, **options: Any) -> Any:
    ax.set_title(title, fontsize=10, parse_math=False)
    return ax.imshow(image, **options)
