"""Readouts that carry no trajectory, placed on a grid by their counters."""

import numpy as np

from opkit.arrays import Array, cis
from opkit.checks import InputError
from opkit.io.acquisitions import REVERSE, Acquisitions, flagged
from opkit.io.geometry import centred_fft
from opkit.io.header import Header

STEPS = {"kspace_encode_step_2": 2, "kspace_encode_step_1": 1}  # and their axis in the header


class CartesianLines:
    """Grids are centred, (coil, partition, line, sample), and zero where nothing was measured.

    Args:
        matrix: That of the encoding, as (read, phase, slice).
        samples: The readout's length without its oversampling.
    """

    def __init__(
        self, readouts: Acquisitions, header: Header, matrix: tuple[int, ...], samples: int
    ) -> None:
        self.readouts, self.matrix, self.samples = readouts, matrix, samples
        if header.ramp_sampling:
            raise InputError("the readouts were sampled on gradient ramps, but have no trajectory")
        heads = readouts.heads[readouts.rows["image"]]
        self._forward_centres = np.unique(heads["center_sample"][~flagged(heads, REVERSE)])
        self._centres = [
            centre_step(header, name, heads["idx"][name], matrix[axis])
            for name, axis in STEPS.items()
        ]

    def grid(self, rows: Array, corrections: Array) -> Array:
        """Lines measured twice are averaged. `corrections` are phase-correction readouts."""
        lines, measured = self._lines(rows)
        backward = flagged(self.readouts.heads[rows], REVERSE)
        if backward.any() and (shift := self._echo_shift(corrections)) is not None:
            profiles = centred_fft(lines[:, backward], [-1], inverse=True) * shift
            lines[:, backward] = centred_fft(profiles, [-1]) / len(shift) * measured[backward]
        lines, measured = crop_readout(lines, measured, self.samples)

        shape = [self.matrix[axis] for axis in STEPS.values()]
        # The transform is periodic, so a line past the edge of the grid belongs at the other edge.
        index = tuple(
            (self.readouts.counters[name][rows].astype(int) - centre + size // 2) % size
            for name, centre, size in zip(STEPS, self._centres, shape, strict=True)
        )
        total = np.zeros((len(lines), *shape, self.samples), np.complex64)
        count = np.zeros(total.shape[1:], np.float32)
        for line, place in enumerate(zip(*index, strict=True)):
            total[:, *place] += lines[:, line]
            count[place] += measured[line]
        total /= np.maximum(count, 1)
        return total

    def _lines(self, rows: Array) -> tuple[Array, Array]:
        """(coil, line, sample) over the encoded readout, left to right, and where each has data."""
        size, lengths = self.matrix[0], self.readouts.lengths(rows)
        if lengths.max() > size:
            raise InputError(
                f"a readout has {lengths.max()} samples, but the encoded matrix has {size} along x"
            )
        lines = np.zeros((self.readouts.coils, len(rows), size), np.complex64)
        measured = np.zeros(lines.shape[1:], bool)
        for length in np.unique(lengths):
            (chosen,) = np.nonzero(lengths == length)
            data = self.readouts.read(rows[chosen]).data
            columns = (self._frequencies(rows[chosen], length) + size // 2) % size
            lines[:, chosen[:, None], columns], measured[chosen[:, None], columns] = data, True
        return lines, measured

    def _frequencies(self, rows: Array, length: int) -> Array:
        """(line, sample): kx of each kept sample, in the order stored."""
        heads = self.readouts.heads[rows]
        count, centre = heads["number_of_samples"].astype(int), heads["center_sample"].astype(int)
        backward, stored = (
            flagged(heads, REVERSE),
            heads["discard_pre"][:, None] + np.arange(length),
        )
        # A reversed line's centre counts along the stored samples, unless it only repeats that of
        # the forward lines, as Siemens's does. Then the line is their mirror image.
        mirrored = (centre == count // 2) | np.isin(centre, self._forward_centres)
        last = np.where(mirrored, count - 1 - centre, centre)
        k = np.where(backward[:, None], last[:, None] - stored, stored - centre[:, None])
        symmetric = np.arange(length) - length // 2
        unset = np.where(backward[:, None], symmetric[::-1], symmetric)
        return np.where(centre[:, None] == 0, unset, k)

    def _echo_shift(self, rows: Array) -> Array | None:
        """The linear phase, along the readout, that takes reversed echoes onto forward ones."""
        backward = flagged(self.readouts.heads[rows], REVERSE)
        if backward.all() or not backward.any():
            return None
        profiles = centred_fft(self._lines(rows)[0].astype(complex), [-1], inverse=True)
        difference = (profiles[:, ~backward].mean(1) * profiles[:, backward].mean(1).conj()).sum(0)
        ramp = np.angle(np.vdot(difference[:-1], difference[1:])) * np.arange(len(difference))
        return cis(ramp + np.angle(np.vdot(cis(ramp), difference)))


def centre_step(header: Header, name: str, steps: Array, size: int) -> int:
    """The value of the counter `name` at the centre of k-space."""
    limit = header.limits.get(name)
    first, last = int(steps.min()), int(steps.max())
    if last - first >= size or (size > 1 and first == last):
        raise InputError(
            f"{name} runs from {first} to {last}, which does not suit a matrix size of {size}"
        )
    if limit and limit.centre:
        return limit.centre
    # No centre is given. Counters from 0 index the grid, and others lie around its middle.
    return size // 2 if first < size // 2 <= last < size else (first + last + 1) // 2


def crop_readout(kspace: Array, measured: Array, samples: int) -> tuple[Array, Array]:
    """Remove oversampling from the last axis of both. Unmeasured samples stay zero."""
    size = kspace.shape[-1]
    if samples == size:
        return kspace, measured
    first = size // 2 - samples // 2
    profiles = centred_fft(kspace, [-1], inverse=True)[..., first : first + samples]
    nearest = np.round((np.arange(samples) - samples // 2) * size / samples).astype(int)
    measured = measured[..., np.clip(nearest + size // 2, 0, size - 1)]
    return centred_fft(profiles, [-1]) / size * measured, measured
