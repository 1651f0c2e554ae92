"""Gridding as tables to gather through. That needs no atomics, so a GPU's result is repeatable."""

from typing import NamedTuple

import numpy as np
import scipy.sparse

from opkit.arrays import Array
from opkit.kernels.plan import Plan

LONG_SPAN = 64  # entries that one thread may sum, or twice the mean if that is more


class Spreading(NamedTuple):
    """A span is the start and stop of the entries that one thread sums.

    A point at a crowded centre would hold up all others, so its later entries go to extra spans.
    """

    samples: Array  # (entry,)
    taps: Array  # (entry,)
    spans: Array  # (arm, point, 2)
    extra_spans: Array  # (arm, extra, 2)
    owners: Array  # (arm, extra): the point of each, in order, then -1 for any that are unused


def interpolation_table(plan: Plan, arms: Array, dtype: np.dtype) -> tuple[Array, Array]:
    """The grid points and their weights, both (arm, sample, tap)."""
    coord = arms.reshape(-1, arms.shape[-1])
    points, taps = np.zeros((len(coord), 1), np.int32), np.ones((len(coord), 1), dtype)
    for length, (first, weights) in zip(plan.grid, plan.taps(coord, dtype), strict=True):
        along = ((first[:, None] + np.arange(weights.shape[1])) % length).astype(np.int32)
        points = (points[:, :, None] * length + along[:, None]).reshape(len(coord), -1)
        taps = (taps[:, :, None] * weights[:, None]).reshape(len(coord), -1)
    return points.reshape(*arms.shape[:2], -1), taps.reshape(*arms.shape[:2], -1)


def spreading_table(points: Array, taps: Array, grid_points: int) -> Spreading:
    """The transpose of an interpolation table."""
    arms, length, width = points.shape
    rows, shape = np.arange(length + 1) * width, (length, grid_points)
    matrices = [
        scipy.sparse.csr_array((values.ravel(), columns.ravel(), rows), shape).tocsc()
        for values, columns in zip(taps, points, strict=True)
    ]
    edges = np.stack([x.indptr for x in matrices]) + length * width * np.arange(arms)[:, None]
    starts, stops = edges[:, :-1], edges[:, 1:]
    longest = max(LONG_SPAN, 2 * length * width // grid_points)
    return Spreading(
        np.concatenate([matrix.indices for matrix in matrices]),
        np.concatenate([matrix.data for matrix in matrices]),
        np.stack([starts, np.minimum(starts + longest, stops)], axis=-1),
        *_extra_spans(starts, stops, longest),
    )


def _extra_spans(starts: Array, stops: Array, longest: int) -> tuple[Array, Array]:
    counts = np.maximum(stops - starts - 1, 0) // longest
    owners = np.full((len(counts), counts.sum(axis=1).max()), -1)
    spans = np.zeros((*owners.shape, 2), np.int64)
    for arm, count in enumerate(counts):
        owner = np.repeat(np.arange(len(count)), count)
        earlier = np.arange(len(owner)) - np.searchsorted(owner, owner)
        first = starts[arm, owner] + longest * (1 + earlier)
        owners[arm, : len(owner)] = owner
        spans[arm, : len(owner)] = np.c_[first, np.minimum(first + longest, stops[arm, owner])]
    return spans, owners
