"""What converters leave open about a trajectory: the grid that it is for, and a stack's kz."""

import numpy as np

from opkit.arrays import Array
from opkit.io.acquisitions import Acquisitions
from opkit.io.cartesian import centre_step
from opkit.io.header import Header, Space

SAMPLED_READOUTS = 16
ROUND_TRAJECTORIES = ("radial", "goldenangle", "spiral")
FIT = 0.1  # how far a trajectory's diameter may be from a matrix size that it fits


def some_trajectories(readouts: Acquisitions) -> list[Array]:
    """(sample, column) of a few image readouts, from the first to the last."""
    rows = readouts.rows["image"]
    some = np.unique(np.linspace(0, len(rows) - 1, SAMPLED_READOUTS).astype(int))
    with readouts.table():
        return [readouts.read(row[None]).trajectory[0] for row in rows[some]]


def trajectory_space(readouts: Acquisitions, header: Header) -> Space:
    """`encodedSpace`, unless that counts samples or shots as if they were Cartesian."""
    encoded, recon = header.encoded, header.recon
    (x, y, z), (fov_x, fov_y, fov_z) = encoded
    if header.trajectory not in ROUND_TRAJECTORIES or (x, y) == recon.matrix[:2]:
        return encoded
    reach = max(
        np.linalg.norm(k[:, :2].astype(float), axis=1).max() for k in some_trajectories(readouts)
    )
    fits_encoded, fits_recon = (
        np.allclose(2 * reach, space.matrix[:2], rtol=FIT) for space in (encoded, recon)
    )
    if fits_recon and not fits_encoded and 2 * reach < max(x, y):
        return Space((*recon.matrix[:2], z), (*recon.fov_mm[:2], fov_z))
    shots = len(np.unique(readouts.counters["kspace_encode_step_1"][readouts.rows["image"]]))
    if shots == y != recon.matrix[1] and fov_x and fov_y:
        return Space((x, max(1, round(x * fov_y / fov_x)), z), encoded.fov_mm)  # square voxels
    return encoded


def implied_kz_centre(readouts: Acquisitions, header: Header, partitions: int) -> int | None:
    """The central partition of a stack whose kz only its counter tells. None for other scans."""
    name, rows = "kspace_encode_step_2", readouts.rows["image"]
    steps = readouts.counters[name][rows]
    if partitions == 1 or not np.ptp(steps):
        return None
    # An absent, zero or weighting third column is the same at both ends, and is never negative.
    first, last = (
        readouts.read(rows[[end]]).trajectory[0, :, 2:3] for end in (steps.argmin(), steps.argmax())
    )
    if not np.array_equal(first, last) or any(
        (k[:, 2:3] < 0).any() for k in some_trajectories(readouts)
    ):
        return None
    return centre_step(header, name, steps, partitions)
