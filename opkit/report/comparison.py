"""A joint reconstruction beside one of each repetition alone, to show what the model left out."""

from dataclasses import dataclass

import numpy as np
import sigpy as sp
from scipy.ndimage import minimum_filter, uniform_filter

from opkit.arrays import Array
from opkit.checks import check_shape
from opkit.report import pictures
from opkit.report.charts import Chart, Line
from opkit.report.gallery import COLUMNS, TILE_PIXELS
from opkit.report.pictures import DIVERGING, GREY, PHASE, Montage, Scale, montage, shrink, subsample
from opkit.report.selection import spread

JOINT, SEPARATE = "Low rank", "Per repetition"
SEARCHED_PARTITIONS = 8
WORST_REPETITIONS = 2
NEIGHBOURHOOD = 3  # voxels a side; noise averages out over it, and bias does not
TISSUE_FRACTION = 0.25  # of the bright level
COURSE_SIZE = 390, 190


@dataclass(frozen=True, eq=False)
class Comparison:
    """The same data, reconstructed one repetition at a time.

    Residuals are (rep,), each |A x - y| / |y|. A repetition with no data is NaN throughout.
    """

    separate: Array  # shaped like the series
    joint_residuals: Array
    separate_residuals: Array
    noise_residuals: Array | None = None  # what noise alone would leave

    def check_matches(self, series: Array) -> None:
        check_shape("separate", np.shape(self.separate), series.shape)
        for name in "joint_residuals", "separate_residuals", "noise_residuals":
            if (residuals := getattr(self, name)) is not None:
                check_shape(name, np.shape(residuals), series.shape[:1], "(rep,)")

    def over_noise(self) -> float | None:
        """The joint residual over the noise's, each as a root mean square over repetitions."""
        if self.noise_residuals is None:
            return None
        both = np.array([self.joint_residuals, self.noise_residuals], float)
        joint, noise = np.linalg.norm(both[:, np.isfinite(both).all(axis=0)], axis=1)
        return float(joint / noise) if noise else None


@dataclass(frozen=True)
class Voxel:
    reason: str
    position: tuple[int, int]
    magnitude: Chart
    phase: Chart


@dataclass(frozen=True)
class Panel:
    """One problem's comparison, ready for the page."""

    label: str
    partition: int | None  # the one shown, in 3-D
    over_noise: float | None
    residuals: Chart
    montages: list[Montage]
    anatomy: str  # a data URL
    shape: tuple[int, int]
    voxels: list[Voxel]


def draw_panel(label: str, series: Array, comparison: Comparison) -> Panel:
    """`series` is (rep, z, x, y). The partition shown is where the methods disagree most."""
    volumes = comparison.separate.reshape(series.shape)
    measured = ~np.isnan(sp.to_device(volumes[:, 0, 0, 0]))
    partitions = spread(range(series.shape[1]), SEARCHED_PARTITIONS)
    means = {z: np.abs(pictures.on_host(series[:, z])).mean(axis=0) for z in partitions}
    bright = pictures.bright_level(list(means.values()))
    tissue = {z: _tissue(mean, bright) for z, mean in means.items()}
    candidates = (
        (z, _disagreement(series[:, z], volumes[:, z], measured, bright) * tissue[z])
        for z in partitions
    )
    z, disagreement = max(candidates, key=lambda candidate: candidate[1].sum(axis=0).max())
    joint, separate = pictures.on_host(series[:, z]), pictures.on_host(volumes[:, z])
    reps = _choose_repetitions(disagreement.sum(axis=(1, 2)), measured)
    voxels = _choose_voxels(disagreement.sum(axis=0), tissue[z])
    return Panel(
        label=label,
        partition=z if series.shape[1] > 1 else None,
        over_noise=comparison.over_noise(),
        residuals=_residual_chart(comparison),
        montages=_montages(joint[reps], separate[reps], reps, bright) if reps else [],
        anatomy=Scale(GREY, 0, bright).draw(shrink(means[z], TILE_PIXELS)),
        shape=means[z].shape,
        voxels=[
            Voxel(reason, (x, y), *_courses(joint[:, x, y], separate[:, x, y], measured))
            for (x, y), reason in voxels.items()
        ],
    )


def _tissue(mean: Array, bright: float) -> Array:
    """Without its edges if possible, where the methods differ in sharpness alone."""
    tissue = mean > TISSUE_FRACTION * bright
    inner = minimum_filter(tissue, NEIGHBOURHOOD)
    return inner if inner.any() else tissue


def _disagreement(joint: Array, separate: Array, measured: Array, bright: float) -> Array:
    """(rep, x, y): the energy of the part of the difference that neighbouring voxels share."""
    energy = np.zeros(joint.shape, np.float32)
    for rep in np.flatnonzero(measured):
        difference = (pictures.on_host(separate[rep]) - pictures.on_host(joint[rep])) / bright
        energy[rep] = np.abs(uniform_filter(difference, NEIGHBOURHOOD)) ** 2
    return energy


def _choose_repetitions(disagreement: Array, measured: Array) -> list[int]:
    """Bias may lie in a few repetitions only, so the worst are always among those shown."""
    reps = np.flatnonzero(measured).tolist()
    worst = sorted(reps, key=lambda rep: -disagreement[rep])[:WORST_REPETITIONS]
    return sorted(worst + spread([rep for rep in reps if rep not in worst], COLUMNS - len(worst)))


def _choose_voxels(disagreement: Array, tissue: Array) -> dict[tuple[int, int], str]:
    ranked = np.argwhere(tissue)[np.argsort(-disagreement[tissue], kind="stable")]
    chosen = {}
    for reason, rank in ("most at odds", 0), ("next most at odds", 0), ("typical", 0.5):
        if len(ranked):
            x, y = ranked[int(rank * len(ranked))].tolist()
            chosen[x, y] = reason
            ranked = ranked[np.hypot(*(ranked - (x, y)).T) > max(tissue.shape) / 8]
    return chosen


def _courses(joint: Array, separate: Array, measured: Array) -> tuple[Chart, Chart]:
    # Each phase is taken on the branch nearest its reference, so a wrap is not seen as a gap.
    mean = np.angle(joint.sum())
    joint_phase = mean + _wrap(np.angle(joint) - mean)
    separate_phase = joint_phase + _wrap(np.angle(separate) - joint_phase)

    def chart(label: str, scale: str, first: Array, second: Array) -> Chart:
        lines = _pair(first, np.where(measured, second, np.nan))
        return Chart(lines, "Repetition", label, scale, COURSE_SIZE)

    return (
        chart("Magnitude", "from zero", np.abs(joint), np.abs(separate)),
        chart("Phase (rad)", "linear", joint_phase, separate_phase),
    )


def _residual_chart(comparison: Comparison) -> Chart:
    lines = _pair(np.array(comparison.joint_residuals), np.array(comparison.separate_residuals))
    if comparison.noise_residuals is not None:
        lines.append(Line("Noise alone", "limit", lines[0].x, np.array(comparison.noise_residuals)))
    return Chart(lines, "Repetition", "Data residual |Ax - y| / |y|", "from zero")


def _pair(joint: Array, separate: Array) -> list[Line]:
    reps = np.arange(len(joint))
    return [Line(SEPARATE, "second", reps, separate), Line(JOINT, "first", reps, joint)]


def _montages(joint: Array, separate: Array, reps: list[int], bright: float) -> list[Montage]:
    def magnitudes(values: Array) -> list[Array]:
        return [shrink(image, TILE_PIXELS) for image in values]

    def phases(values: Array) -> list[Array]:
        masked = pictures.in_tissue(values, np.abs(joint), bright)
        return [subsample(image, TILE_PIXELS) for image in masked]

    def signed(images: list[Array], unit: str = "") -> tuple[Scale, list[Array]]:
        limit = pictures.bright_level(images)
        return Scale(DIVERGING, -limit, limit, unit), images

    grey = Scale(GREY, 0, bright)
    rows = {
        f"{JOINT}: magnitude": (grey, magnitudes(np.abs(joint))),
        f"{SEPARATE}: magnitude": (grey, magnitudes(np.abs(separate))),
        "Difference in magnitude": signed(magnitudes(np.abs(separate) - np.abs(joint))),
        f"{JOINT}: phase": (PHASE, phases(np.angle(joint))),
        f"{SEPARATE}: phase": (PHASE, phases(np.angle(separate))),
        "Difference in phase": signed(phases(_wrap(np.angle(separate) - np.angle(joint))), "rad"),
    }
    captions = [f"rep {rep}" for rep in reps]
    return [montage(title, scale, captions, images) for title, (scale, images) in rows.items()]


def _wrap(angle: Array) -> Array:
    return (angle + np.pi) % (2 * np.pi) - np.pi
