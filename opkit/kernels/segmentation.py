"""Time segmentation: exp(-2 pi i f t) ~ sum_l spatial[l](f) * temporal[l](t).

Frequencies and times are centred before fitting and their offsets restored exactly, so only
the spread of the field map costs segments. A complex frequency, f - i r / (2 pi), also decays
at the rate r.
"""

import bisect
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.interpolate import make_interp_spline

from opkit import threads
from opkit.arrays import Array, Constant, cis, namespace, shared
from opkit.checks import InputError, check_choice, check_count

MAX_CYCLES = 100
MAX_SEGMENTS = 1024
MINMAX_BINS = 2048
NODES_PER_BIN = 6
BLOCK_ENTRIES = 2**18  # of the exact factor at a time

Factor = Callable[[Array], Array]  # (n,) centred frequencies or times -> (n, segment)
Fit = Callable[[int], tuple[Factor, Factor]]  # segment count -> spatial and temporal factor


@dataclass(frozen=True, eq=False)
class Segmentation:
    """The two factors, and how well their product matches the exact phase."""

    spatial: Constant  # (segment, *field.shape)
    temporal: Constant  # (segment, *times.shape)
    error: float
    """The larger of the worst voxel's RMS error over time and the worst time's over voxels.

    With decay, each voxel's error is relative to its own RMS signal.
    """

    @property
    def count(self) -> int:
        return self.spatial.shape[0]


class Histogram(NamedTuple):
    """A few values that stand for many."""

    nodes: Array
    weights: Array  # they sum to 1


def segment(
    field_hz: Constant, times: Constant, method: str, count: int | None, tol: float
) -> Segmentation:
    """Fit `count` segments or, if it is None, the fewest that reach `tol`."""
    check_choice("method", method, METHODS)
    if count is not None:
        check_count("segments", count)
        if count > MAX_SEGMENTS:
            raise InputError(f"segments is {count}, expected at most {MAX_SEGMENTS}")
    with threads.serial_blas():
        return _segment(field_hz, times, method, count, tol)


@shared
def _segment(
    field_hz: Constant, times: Constant, method: str, count: int | None, tol: float
) -> Segmentation:
    f, f_centre = _centred(field_hz.host)
    t, t_centre = _centred(times.host)
    phase = _Phase(f, t)
    fit = METHODS[method](phase)
    count = count or _fewest(phase, fit, method, tol)
    spatial, temporal = fit(count)
    voxels = spatial(f) * precession(f + f_centre, t_centre)[:, None]
    samples = temporal(t) * precession(t, f_centre)[:, None]
    return Segmentation(
        Constant(np.ascontiguousarray(voxels.T).reshape(-1, *field_hz.shape)),
        Constant(np.ascontiguousarray(samples.T).reshape(-1, *times.shape)),
        phase.error(spatial, temporal),
    )


class _Phase:
    """The exact factor exp(-2 pi i f t), on histograms of the centred `f` and `t`."""

    def __init__(self, f: Array, t: Array) -> None:
        self.f, self.t = f, t
        self.cycles = float(np.ptp(f.real) * np.ptp(t))
        if self.cycles > MAX_CYCLES:
            raise InputError(
                f"a field map spanning {np.ptp(f.real):.4g} Hz dephases by {self.cycles:.0f} "
                f"cycles in {np.ptp(t):.4g} s, expected at most {MAX_CYCLES}: "
                "check the units of both"
            )
        bins = math.ceil(4 * self.cycles) + 4
        self.voxels = _histogram(f.real, bins)
        self.decay = float(-2 * np.pi * f.imag.min() * np.ptp(t))  # the most, in e-foldings
        self.samples = _histogram(t, bins + math.ceil(self.decay))
        self.decays = np.iscomplexobj(f)
        if self.decays:
            binned = len(np.unique(f.real)) > bins * NODES_PER_BIN
            self.voxels = _with_decay(self.voxels, f.imag, self.decay, binned)
        self.exact = precession(self.voxels.nodes, self.samples.nodes)
        power = np.abs(self.exact) ** 2 @ self.samples.weights if self.decays else np.ones(1)
        self.signal = np.sqrt(power)  # each voxel's RMS

    def error(self, spatial: Factor, temporal: Factor) -> float:
        model = spatial(self.voxels.nodes) @ temporal(self.samples.nodes).T
        squared = (np.abs(model - self.exact) / self.signal[:, None]) ** 2
        by_voxel, by_time = squared @ self.samples.weights, self.voxels.weights @ squared
        return math.sqrt(max(by_voxel.max(), by_time.max()))

    def tabulate(self, values: Array, others: Array) -> tuple[Array, Callable[[Array], Factor]]:
        """The precession of `others` on a grid over `values`, and a way to interpolate from it."""
        reach = values.max() or 1e-9
        grid = np.linspace(-reach, reach, math.ceil(24 * self.cycles + 6 * self.decay) + 16)
        return precession(grid, others), functools.partial(make_interp_spline, grid, k=7)

    def knots(self, count: int) -> Array:
        return np.linspace(self.t.min(), self.t.max(), count) if count > 1 else np.zeros(1)


def _svd(phase: _Phase) -> Fit:
    rows, columns = _emphasis(phase.voxels) / phase.signal, _emphasis(phase.samples)
    u, singular, vh = np.linalg.svd(rows[:, None] * phase.exact * columns, full_matrices=False)
    rank = int((singular > 1e-13 * singular[0]).sum())
    by_t, temporal = phase.tabulate(phase.t, phase.voxels.nodes)
    by_t = by_t * rows @ u[:, :rank].conj() / singular[:rank]
    if phase.decays:  # no table of one variable holds the spatial factor
        by_f = (columns * vh[:rank].conj()).T
        spatial: Callable[[Array], Factor] = functools.partial(_projection, phase.samples.nodes)
    else:
        by_f, spatial = phase.tabulate(phase.f, phase.samples.nodes)
        by_f = by_f * columns @ vh[:rank].conj().T
    return lambda count: (spatial(by_f[:, :count]), temporal(by_t[:, :count]))


def _projection(t: Array, vectors: Array) -> Factor:
    def spatial(f: Array) -> Array:
        blocks = np.array_split(f, math.ceil(f.size * t.size / BLOCK_ENTRIES))
        return np.concatenate([precession(block, t) @ vectors for block in blocks])

    return spatial


def _emphasis(histogram: Histogram) -> Array:
    """The histogram plus a Chebyshev density, which evens the error out.

    A plain SVD errs most at the ends of both ranges: at the start of a spiral, where the signal
    is strongest, and in the few voxels furthest off resonance.
    """
    position = histogram.nodes.real / (np.abs(histogram.nodes.real).max() or 1)
    density = 1 / np.sqrt(1.01 - position**2)
    return np.sqrt(histogram.weights + density / density.sum())


def _least_squares(phase: _Phase, bins: int | None = None) -> Fit:
    voxels = _histogram(phase.f, bins) if bins and not phase.decays else phase.voxels
    root = np.sqrt(voxels.weights) / phase.signal
    exact, temporal = phase.tabulate(phase.t, voxels.nodes)

    def fit(count: int) -> tuple[Factor, Factor]:
        spatial = functools.partial(precession, b=phase.knots(count))
        design = root[:, None] * spatial(voxels.nodes)
        return spatial, temporal(np.linalg.lstsq(design, (exact * root).T, rcond=1e-11)[0].T)

    return fit


def _hanning(phase: _Phase) -> Fit:
    def fit(count: int) -> tuple[Factor, Factor]:
        knots = phase.knots(count if np.ptp(phase.t) else 1)

        def temporal(t: Array) -> Array:
            indices = np.arange(len(knots))
            steps = np.subtract.outer(np.interp(t, knots, indices), indices)
            return (1 + np.cos(np.pi * steps.clip(-1, 1))) / 2

        return functools.partial(precession, b=knots), temporal

    return fit


METHODS: dict[str, Callable[[_Phase], Fit]] = {
    "svd": _svd,
    "minmax": functools.partial(_least_squares, bins=MINMAX_BINS),
    "histo": _least_squares,
    "hanning": _hanning,
}


def _fewest(phase: _Phase, fit: Fit, method: str, tol: float) -> int:
    def enough(count: int) -> bool:
        return phase.error(*fit(count)) <= tol

    upper = 1
    while not enough(upper):
        upper *= 2
        if upper > MAX_SEGMENTS:
            raise InputError(
                f"{method} needs over {MAX_SEGMENTS} time segments to reach tol: "
                "give the segment count, raise tol or use svd"
            )
    return bisect.bisect_left(range(upper), True, lo=upper // 2 + 1, key=enough)


def _histogram(values: Array, bins: int) -> Histogram:
    """Each occupied bin becomes nodes spread from its least value to its greatest."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= bins * NODES_PER_BIN:
        return Histogram(distinct, counts / values.size)
    edges = np.linspace(distinct[0], distinct[-1], bins, endpoint=False)
    starts = np.unique(np.searchsorted(distinct, edges))
    ends = np.append(starts[1:], len(distinct)) - 1
    nodes = np.linspace(distinct[starts], distinct[ends], NODES_PER_BIN, axis=1)
    weights = np.add.reduceat(counts, starts) / (values.size * NODES_PER_BIN)
    return Histogram(nodes.ravel(), weights.repeat(NODES_PER_BIN))


def _with_decay(real: Histogram, imaginary: Array, decay: float, binned: bool) -> Histogram:
    """Each frequency at each decay rate, so that the nodes fill a rectangle around the voxels.

    The rates crowd at both ends and where decay is slow, which is where the signal changes most.
    """
    stretch = math.log1p(decay) or 1
    spread = (1 - np.cos(np.linspace(0, np.pi, 10 + math.ceil(6 * stretch)))) / 2
    depths = np.expm1(stretch * spread) / math.expm1(stretch)
    rates = np.unique(imaginary.max() - np.ptp(imaginary) * depths)
    kept = np.ones((len(real.nodes), len(rates)), bool)
    if binned:  # inside the rectangle, a bin's nodes take turns at the rates
        kept[1:-1, 1:-1] = np.indices(kept.shape).sum(axis=0)[1:-1, 1:-1] % NODES_PER_BIN == 0
    weights = real.weights[:, None] * kept / kept.sum(axis=1, keepdims=True)
    return Histogram(np.add.outer(real.nodes, 1j * rates)[kept], weights[kept])


def _centred(values: Array) -> tuple[Array, float]:
    values = values.ravel().astype(np.result_type(values, np.float64))
    centre = (values.real.min() + values.real.max()) / 2
    return values - centre, centre


def precession(a: Array, b: Array) -> Array:
    """exp(-2 pi i a b) for every pair."""
    xp = namespace(a)
    angle = -2 * np.pi * xp.multiply.outer(a, b)
    return cis(angle.real) * xp.exp(-angle.imag) if xp.iscomplexobj(angle) else cis(angle)
