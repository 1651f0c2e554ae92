"""Collecting a run's results, and writing the page."""

import functools
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from os import PathLike
from pathlib import Path

import jinja2
import numpy as np

from opkit.arrays import Array, as_finite
from opkit.checks import InputError, check_count, check_number
from opkit.report.charts import Chart, Line
from opkit.report.comparison import Comparison, Panel, draw_panel
from opkit.report.gallery import COLUMNS, Gallery
from opkit.report.ledger import Ledger, Row
from opkit.report.selection import Thinned

PANELS = 3


class Report:
    """Add each problem as it is solved, then `write`. Memory and page size stay bounded.

    Args:
        title: The page's heading.
        settings: The run's options, by name.
        steps: Sentences on what was done to the data. Like `settings`, it is read by `write`.
    """

    def __init__(
        self, title: str, settings: Mapping[str, object], steps: Sequence[str] = ()
    ) -> None:
        self.title, self.settings, self.steps = title, settings, steps
        self._gallery, self._ledger = Gallery(), Ledger()
        self._spectrum: Chart | None = None
        self._panels: Thinned[Panel] = Thinned(PANELS)
        self._worst_panel: Panel | None = None

    def spectrum(
        self, singular_values: Array, rank: int, noise_threshold: float | None = None
    ) -> None:
        """Show the temporal basis's singular values, largest first, and where they were cut."""
        values = as_finite("singular_values", singular_values, real=True).flatten()
        check_count("rank", rank)
        number = np.arange(1, len(values) + 1)
        lines = [Line("Kept", "first", number[:rank], values[:rank])]
        if rank < len(values):
            lines.append(Line("Left out", "dropped", number[rank:], values[rank:]))
        if noise_threshold is not None:
            check_number("noise_threshold", noise_threshold)
            ends = [1, max(len(values), rank + 0.5)]
            lines.append(Line("Noise threshold", "limit", ends, [noise_threshold] * 2))
        rule = f"rank {rank}", rank + 0.5
        self._spectrum = Chart(lines, "Component", "Singular value", "log", rule=rule)

    def add(
        self,
        label: str,
        series: Array,
        residuals: Array,
        segments: int,
        segmentation_error: float,
        *,
        comparison: Comparison | None = None,
        note: str = "",
    ) -> None:
        """Record one solved problem. No reference to its arrays is kept.

        Args:
            series: (rep, x, y) or (rep, z, x, y).
            residuals: The solver's, relative, at the start and after each iteration.
            segments, segmentation_error: Of the time segmentation; 0 if there was none.
            note: A few words for the table.
        """
        if series.ndim not in (3, 4) or not series.size:
            raise InputError(
                f"series has shape {series.shape}, expected (rep, x, y) or (rep, z, x, y)"
            )
        if comparison:
            comparison.check_matches(series)
        volumes = series[:, None] if series.ndim == 3 else series
        history = np.array(residuals, float)
        over_noise = comparison.over_noise() if comparison else None
        row = Row(
            self._ledger.count, label, note, history, segments, segmentation_error, over_noise
        )
        self._ledger.add(row)
        self._gallery.add(label, volumes)
        if comparison:
            panel = functools.cache(lambda: draw_panel(label, volumes, comparison))
            self._panels.offer(panel)
            if self._ledger.worst.get("over_noise") is row:
                self._worst_panel = panel()

    def write(self, path: str | PathLike[str]) -> None:
        worst = [self._worst_panel] if self._worst_panel else []
        page = _template().render(
            report=self,
            version=version("mri-opkit"),
            ledger=self._ledger,
            gallery=self._gallery,
            columns=COLUMNS,
            spectrum=self._spectrum,
            panels=worst + [it for it in self._panels.items if it is not self._worst_panel],
            compared=self._panels.seen,
            worst_first=bool(worst),
        )
        # A file's name may hold bytes that are not text.
        Path(path).write_text(page, "utf-8", errors="replace")


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("opkit.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html")
