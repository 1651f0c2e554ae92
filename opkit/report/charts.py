"""Where a line chart's ticks and points fall. The template turns that into SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opkit.arrays import Array

MARGINS = 62, 14, 12, 42  # left, right, top and bottom, in pixels
MOST_TICKS = 6
MOST_DOTS = 64
SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


@dataclass(frozen=True)
class Line:
    name: str  # for the legend, which leaves out an empty one
    style: str  # a CSS class
    x: Array
    y: Array  # NaN leaves a gap


class Axis:
    """A range that covers `values`, laid from pixel `start` to pixel `stop`."""

    def __init__(self, label: str, values: Array, start: int, stop: int, scale: str) -> None:
        """`scale` is `count`, `linear`, `from zero` or `log`."""
        self.label, self.start, self.stop, self.log = label, start, stop, scale == "log"
        values = self._scaled(np.append(values, 0) if scale == "from zero" else values)
        values = values[np.isfinite(values)]
        low, high = (values.min(), values.max()) if values.size else (0, 1)
        if high - low <= 1e-4 * abs(high):
            high = low + (abs(low) if scale == "linear" and low else 1)
        step = _round_step((high - low) / MOST_TICKS)
        if scale in ("count", "log"):
            step = max(step, 1)
        if scale != "count":
            low, high = math.floor(low / step) * step, math.ceil(high / step) * step
        self.range = low, high
        ticks = step * np.arange(math.ceil(low / step - 1e-6), math.floor(high / step + 1e-6) + 1)
        self.ticks = [(self._pixel(tick), self._text(tick)) for tick in ticks]

    def place(self, values: Array) -> Array:
        """In pixels; NaN for what the axis cannot show."""
        return self._pixel(self._scaled(values))

    def _scaled(self, values: Array) -> Array:
        values = np.asarray(values, float)
        shown = np.isfinite(values) & (values > 0 if self.log else True)
        values = np.where(shown, values, np.nan)
        return np.log10(values) if self.log else values

    def _pixel(self, scaled: Array) -> Array:
        low, high = self.range
        return np.round(self.start + (scaled - low) / (high - low) * (self.stop - self.start), 1)

    def _text(self, tick: float) -> str:
        return "10" + str(round(tick)).translate(SUPERSCRIPTS) if self.log else f"{tick:.5g}"


class Chart:
    """Lines over a count, such as iterations. `rule` is a named vertical line."""

    def __init__(
        self,
        lines: Sequence[Line],
        x_label: str,
        y_label: str,
        scale: str,
        size: tuple[int, int] = (500, 280),
        rule: tuple[str, float] | None = None,
    ) -> None:
        self.lines, self.size, self.rule = lines, size, rule
        (width, height), (left, right, top, bottom) = size, MARGINS
        x = np.concatenate([*(line.x for line in lines), rule[1:] if rule else []])
        y = np.concatenate([line.y for line in lines])
        self.x = Axis(x_label, x, left, width - right, "count")
        self.y = Axis(y_label, y, height - bottom, top, scale)

    def path(self, line: Line) -> str:
        """SVG's path data for `line`."""
        steps, pen = [], "M"
        for x, y in self._points(line):
            if not math.isnan(y):
                steps.append(f"{pen}{x:g} {y:g}")
            pen = "M" if math.isnan(y) else "L"
        return "".join(steps)

    def dots(self, line: Line) -> str:
        """Strokes of no length, which round caps draw as dots. Crowded lines get none."""
        points = [f"M{x:g} {y:g}h0" for x, y in self._points(line) if not math.isnan(y)]
        return "".join(points) if len(points) <= MOST_DOTS else ""

    def _points(self, line: Line) -> list[list[float]]:
        return list(np.stack([self.x.place(line.x), self.y.place(line.y)], axis=1).tolist())


def _round_step(least: float) -> float:
    decade = 10.0 ** math.floor(math.log10(least))
    return next(factor * decade for factor in (1, 2, 5, 10) if factor * decade >= least)
