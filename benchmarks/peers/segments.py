"""The time segments with the least RMS error, which every peer is given."""

import numpy as np

from opkit.arrays import Array, cis

BINS, KNOTS = 256, 32


def svd_segments(field_hz: Array, times: Array, error: float) -> tuple[Array, Array]:
    """The fewest spatial (segment, *image) and temporal (segment, sample) factors for `error`."""
    voxels, edges = np.histogram(field_hz, BINS)
    step = np.ptp(times) / KNOTS
    knots = times.min() + step * (np.arange(KNOTS) + 0.5)
    centres = (edges[1:] + edges[:-1]) / 2
    weighted = np.sqrt(voxels)[:, None] * _precession(centres, knots)
    u, singular, vh = np.linalg.svd(weighted, full_matrices=False)
    left_out = np.sqrt(np.cumsum(singular[::-1] ** 2)[::-1] / np.sum(singular**2))
    count = np.count_nonzero(left_out > error)
    spatial = vh[:count].conj().astype(np.complex64) @ _precession(knots, field_hz.ravel())
    projection = u[:, :count].conj().T * np.sqrt(voxels) / singular[:count, None]
    temporal = projection.astype(np.complex64) @ _precession(centres, times)
    return spatial.reshape(count, *field_hz.shape), temporal


def _precession(rows: Array, columns: Array) -> Array:
    return cis(np.outer((-2 * np.pi * rows).astype(np.float32), columns.astype(np.float32)))
