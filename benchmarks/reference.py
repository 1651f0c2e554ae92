"""The signal equation, summed directly in double precision and without any of opkit.

The whole sum would take minutes. Its input is therefore white noise on a few random voxels, and
the normal operator's output is taken on those and on as many others.
"""

import math
import pickle
from collections.abc import Iterator
from dataclasses import astuple
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from benchmarks.workloads import Workload, distinct, noise
from opkit.arrays import Array

VOXELS = 200
STRIDE = 19  # every 19th value of the forward model is kept


class Reference(NamedTuple):
    x: Array  # the input
    forward: Array
    voxels: Array  # where `normal` is known
    weights: Array  # the root of how many voxels each of those stands for
    normal: Array  # (rank, voxel)

    def forward_error(self, y: Array, *, any_scale: bool = False) -> float:
        return _error(y.ravel()[::STRIDE], self.forward, any_scale)

    def normal_error(self, x: Array, *, any_scale: bool = False) -> float:
        known = x.reshape(len(x), -1)[:, self.voxels]
        return _error(known * self.weights, self.normal * self.weights, any_scale)


def cached(work: Workload, folder: Path) -> Reference:
    """`direct_sum(work)`, stored under a digest of the workload and of this file."""
    digest = xxhash.xxh3_128_hexdigest(pickle.dumps(astuple(work)) + Path(__file__).read_bytes())
    path = folder / f"{digest}.npz"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial.npz")
        np.savez(partial, **direct_sum(work)._asdict())
        partial.replace(path)
    with np.load(path) as stored:
        return Reference(**stored)


def direct_sum(work: Workload) -> Reference:
    rank, size = work.ishape[0], math.prod(work.image)
    count = min(VOXELS, size // 2)
    voxels = np.random.default_rng(0).choice(size, 2 * count, replace=False)
    x = np.zeros((rank, size), np.complex64)
    x[:, voxels[:count]] = noise(rank, count)

    maps, mixing = _at(work.maps, work, voxels).astype(complex), work.mixing.astype(complex)
    series = mixing @ x[:, voxels]
    y, back = np.zeros(work.oshape, complex), np.zeros_like(series)
    for frame, shot, matrix in _shots(work, voxels):
        weights = maps
        if work.shot_phase is not None:
            weights = maps * np.exp(1j * _at(work.shot_phase[frame, shot], work, voxels))
        y[frame, :, shot] = (weights * series[frame]) @ matrix
        back[frame] += (weights * (y[frame, :, shot].conj() @ matrix.T)).sum(axis=0).conj()

    shares = np.repeat([1, (size - count) / count], count)
    forward = y.ravel()[::STRIDE].copy()
    return Reference(x.reshape(work.ishape), forward, voxels, shares**0.5, mixing.conj().T @ back)


def _shots(work: Workload, voxels: Array) -> Iterator[tuple[int, int, Array]]:
    """Each frame's shots, with their (voxel, sample) matrix. On a grid, a line is a shot."""
    image = np.array(work.image)
    if work.coord is None:
        arms = np.moveaxis(np.indices(image), 0, -1) - image // 2
        arm_of = np.where(work.lines, np.arange(len(arms)), -1)
    else:
        arms, arm_of = distinct(work.coord.reshape(-1, *work.coord.shape[2:]))
        arm_of = arm_of.reshape(work.coord.shape[:2])
    positions = (np.transpose(np.unravel_index(voxels, work.image)) - image // 2) / image
    for index, arm in enumerate(arms):
        cycles = positions @ arm.T
        if work.field_hz is not None:
            cycles += np.outer(_at(work.field_hz, work, voxels), work.times)
        matrix = np.exp(-2j * np.pi * cycles) / image.prod() ** 0.5
        for frame, shot in np.argwhere(arm_of == index):
            yield frame, shot, matrix


def _at(images: Array, work: Workload, voxels: Array) -> Array:
    return images[..., *np.unravel_index(voxels, work.image)]


def _error(actual: Array, expected: Array, any_scale: bool) -> float:
    actual = actual.astype(complex)
    if any_scale:
        actual *= np.vdot(actual, expected).real / np.vdot(actual, actual).real
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
