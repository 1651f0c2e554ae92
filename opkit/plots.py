"""Figures. They need no display and leave pyplot's state alone."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from opkit.arrays import Array
from opkit.metrics import relative_error


def compare_series(truth: Array, estimates: Mapping[str, Array], rep: int = 0) -> Figure:
    """Magnitude, phase (if any) and error of one repetition. Every series is (rep, x, y).

    Titles give each estimate's error over its whole series.
    """
    titles = [f"{name}: {relative_error(x, truth):.1%} error" for name, x in estimates.items()]
    reference = truth[rep]
    images = [reference, *(series[rep] for series in estimates.values())]
    peak = np.abs(reference).max()
    tissue = np.abs(reference) > 0.2 * peak
    turn = np.abs(np.angle(reference[tissue])).max()
    errors = [np.abs(image - reference) for image in images]
    rows = {
        "Magnitude": (map(np.abs, images), "gray", 0, peak),
        "Phase, rad": ((np.where(tissue, np.angle(x), 0) for x in images), "RdBu_r", -turn, turn),
        "Error": (errors, "magma", 0, peak / 3),
    }
    if turn < 1e-6:
        del rows["Phase, rad"]

    figure = Figure(figsize=(2.7 * len(images) + 0.8, 2.67 * len(rows)), layout="constrained")
    grid = figure.subplots(len(rows), len(images), squeeze=False)
    for axes, (label, (panels, colours, low, high)) in zip(grid, rows.items(), strict=True):
        for ax, panel in zip(axes, panels, strict=True):
            shown = ax.imshow(panel, cmap=colours, vmin=low, vmax=high)
            ax.set(xticks=[], yticks=[])
        figure.colorbar(shown, ax=axes, shrink=0.85, label=label)
    for ax, title in zip(grid[0], ["Truth", *titles], strict=True):
        ax.set_title(title, fontsize=11, parse_math=False)
    return figure
