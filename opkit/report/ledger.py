"""How each problem's solve went, in bounded memory."""

import math
from dataclasses import dataclass

import numpy as np

from opkit.arrays import Array
from opkit.report.charts import Chart, Line
from opkit.report.selection import Thinned

ROWS = 32
CURVE_POINTS = 200
WORST_BY = ("residual", "segmentation_error", "over_noise")


@dataclass(frozen=True, eq=False)
class Row:
    number: int
    label: str
    note: str
    history: Array  # of the solver's relative residual
    segments: int
    segmentation_error: float
    over_noise: float | None  # the data residual, as a multiple of what noise would leave

    @property
    def iterations(self) -> int:
        return max(len(self.history) - 1, 0)

    @property
    def residual(self) -> float | None:
        return float(self.history[-1]) if len(self.history) else None

    def curve(self, name: str, style: str) -> Line:
        points = min(len(self.history), CURVE_POINTS)
        iterations = np.linspace(0, self.iterations, points).round().astype(int)
        return Line(name, style, iterations, self.history[iterations])


class Ledger:
    """An even spread of the rows, and the worst by each measure."""

    def __init__(self) -> None:
        self.worst: dict[str, Row] = {}
        self.ranges: dict[str, tuple[int, int]] = {}
        self._spread: Thinned[Row] = Thinned(ROWS)

    @property
    def count(self) -> int:
        return self._spread.seen

    def add(self, row: Row) -> None:
        self._spread.offer(lambda: row)
        for measure in WORST_BY:
            if getattr(row, measure) is not None:
                rivals = self.worst.get(measure, row), row
                self.worst[measure] = max(rivals, key=lambda it: _badness(getattr(it, measure)))
        for name, value in ("iterations", row.iterations), ("segments", row.segments):
            low, high = self.ranges.get(name, (value, value))
            self.ranges[name] = min(low, value), max(high, value)

    def rows(self) -> list[Row]:
        return sorted({*self._spread.items, *self.worst.values()}, key=lambda row: row.number)

    def convergence(self) -> Chart | None:
        worst = self.worst.get("residual")
        if worst is None:
            return None
        others = [row for row in self.rows() if row is not worst]
        lines = [row.curve("Others" * (row is others[0]), "faint") for row in others]
        lines.append(worst.curve(f"Ends highest: {worst.label}" if others else "", "first"))
        return Chart(lines, "Iteration", "Relative residual", "log")


def _badness(value: float) -> float:
    return math.inf if math.isnan(value) else value
