"""How noisy the data are, and how strong a roughness penalty that calls for."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from opkit import threads
from opkit.arrays import Array
from opkit.checks import Shape
from opkit.io.problem import Repetition

WINDOW_VALUES = 32  # coils times consecutive samples
WINDOWS_PER_VALUE = 16
MAX_WINDOWS = 2**14
MAX_REPETITIONS = 8
NOISE_QUANTILE = 0.1
MIN_PEAK = 8  # noise levels
SHELLS = 24
DEAD_AMPLITUDE = 1e-6  # of the strongest coil's


def noise_level(repetitions: Sequence[Repetition], shape: Shape) -> float:
    """The deviation of one sample's complex noise, from the data alone. 0 if they cannot tell.

    In the outer half of k-space the signal is weak, and it fills only a few of the dimensions that
    the coils and some neighbouring samples span. The weakest dimensions hold noise alone.
    """
    parts = [(data, measured, radius) for data, measured, radius, _ in _samples(repetitions, shape)]
    edge = max(radius[measured].max(initial=0) for _, measured, radius in parts)
    coils, peak = len(parts[0][0]), max(np.abs(data).max() for data, *_ in parts)
    for length in range(math.ceil(WINDOW_VALUES / coils), 0, -1):
        chosen = [_windows(data, on & (radius >= edge / 2), length) for data, on, radius in parts]
        windows = np.concatenate(chosen, axis=1).astype(complex)
        values, count = windows.shape
        if count >= WINDOWS_PER_VALUE * values:
            with threads.serial_blas():
                variances = np.linalg.eigvalsh(windows @ windows.conj().T / count)
            # Sample eigenvalues spread around the true one, by Marchenko and Pastur's law.
            spread = 1 - 1.3 * math.sqrt((values - 1) / count)
            level = math.sqrt(max(0, np.quantile(variances, NOISE_QUANTILE)) / spread)
            # Without a bright centre, nothing tells the signal from the noise.
            return level if peak > MIN_PEAK * level else 0.0
    return 0.0


def roughness(repetitions: Sequence[Repetition], shape: Shape, noise: float) -> float:
    """|C x|^2 per voxel, for the mean repetition, from the power in each shell of k-space.

    It is in the units of `noise`, squared. Shells that hardly rise above the noise are left out.
    """
    power, weight, count = np.zeros((3, SHELLS))
    for data, measured, radius, gain in _samples(repetitions, shape):
        shell = _shell(radius[measured])
        excess = (np.abs(data[:, measured]).astype(float) ** 2).sum(axis=0) - len(data) * noise**2
        power += np.bincount(shell, excess, SHELLS)
        weight += np.bincount(shell, excess * gain[measured], SHELLS)
        count += np.bincount(shell, minlength=SHELLS)
    share = np.bincount(_shell(_polar(_grid(shape), shape)[0]).ravel(), minlength=SHELLS)
    clear = power > count * len(data) * noise**2 / 2
    return float((share[clear] * weight[clear] / count[clear]).sum()) / math.prod(shape)


def _samples(repetitions: Sequence[Repetition], shape: Shape) -> Iterator[tuple[Array, ...]]:
    """For a few repetitions: the data, where they were measured, and `_polar` of each sample."""
    some = repetitions[:: math.ceil(len(repetitions) / MAX_REPETITIONS)]
    peaks = np.max([np.abs(each.kspace).reshape(len(each.kspace), -1).max(1) for each in some], 0)
    live = peaks >= DEAD_AMPLITUDE * peaks.max()  # a dead coil would pass for one without noise
    for each in some:
        coord = _grid(shape) if each.coord is None else list(np.moveaxis(each.coord, -1, 0))
        yield each.kspace[live], each.kspace.any(axis=0), *_polar(coord, shape)


def _grid(shape: Shape) -> Sequence[Array]:
    return np.ix_(*(np.arange(size, dtype=np.float32) - size // 2 for size in shape))


def _polar(coord: Sequence[Array], shape: Shape) -> tuple[Array, Array]:
    """The distance from the centre in cycles per voxel, and the gain of C^H C there."""
    cycles = [k / size for k, size in zip(coord, shape, strict=True)]
    return np.sqrt(sum(k**2 for k in cycles)), sum(4 * np.sin(np.pi * k) ** 2 for k in cycles)


def _shell(radius: Array) -> Array:
    return np.minimum(2 * SHELLS * radius, SHELLS - 1).astype(int)


def _windows(data: Array, usable: Array, length: int) -> Array:
    """(coil * length, window): runs of consecutive usable samples."""
    if usable.shape[-1] < length:
        return np.zeros((len(data) * length, 0))
    starts = np.nonzero(sliding_window_view(usable, length, -1).all(axis=-1))
    *lines, first = (axis[:: 1 + len(axis) // MAX_WINDOWS] for axis in starts)
    return np.concatenate([data[:, *lines, first + offset] for offset in range(length)])
