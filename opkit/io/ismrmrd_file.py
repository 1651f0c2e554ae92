"""An ISMRMRD file as a scanner's converter writes it, read one problem at a time."""

import contextlib
from os import PathLike
from pathlib import Path

import h5py
import numpy as np

from opkit.arrays import Array
from opkit.checks import InputError
from opkit.io.acquisitions import Acquisitions, holds_readouts
from opkit.io.cartesian import CartesianLines
from opkit.io.damage import reading
from opkit.io.geometry import Geometry
from opkit.io.hdf5 import opened
from opkit.io.header import Space, parse_header
from opkit.io.non_cartesian import implied_kz_centre, some_trajectories, trajectory_space
from opkit.io.problem import Problem, ProblemKey, Repetition
from opkit.io.scan import (
    MAX_GAPS,
    Matrix,
    Scan,
    check_grid_size,
    check_reach,
    check_undersampling,
    cycles_per_unit,
    in_cycles,
    overridden,
)

KEY_COUNTERS = ["slice", "average", "contrast", "phase", "set"]
SHOT_COUNTERS = ["kspace_encode_step_2", "kspace_encode_step_1"]
COORD_COLUMNS = {2: [0, 1], 3: [2, 0, 1]}  # the file has kx, ky, kz; images are (z, x, y)
TIME_COLUMN = 3
GRID_TRAJECTORIES = ("", "cartesian", "epi", "other")


class IsmrmrdFile(Scan):
    """Counters are shifted to start at 0.

    Args:
        matrix: Sizes along x, y and z that override the header's. None keeps one.
        shots: If given, a file with another number of shots in a partition is refused.
        units: Those of the trajectory: `cycles/fov`, `normalised`, `radians` or `1/m`.
    """

    format = "ISMRMRD"

    def __init__(
        self,
        path: str | PathLike[str],
        matrix: Matrix = (None, None, None),
        shots: int | None = None,
        units: str = "cycles/fov",
    ) -> None:
        self.path = Path(path)
        with reading(self.path), contextlib.ExitStack() as stack:
            self._file = stack.enter_context(opened(self.path, "an ISMRMRD file"))
            self._group = self._find_group()
            self._header = parse_header(self._group["xml"])
            self._readouts = Acquisitions(self._group)
            self._index(matrix)
            self._cycles = cycles_per_unit(units, self.geometry)
            if shots not in (None, found := self._count("kspace_encode_step_1")):
                raise InputError(f"the shot count given is {shots}, but the file has {found}")
            stack.pop_all()

    def close(self) -> None:
        self._file.close()

    def read(self, key: ProblemKey) -> Problem:
        by_repetition = self._by_repetition(self._rows[key])
        with self._readouts.table():
            if self.cartesian:
                grids = {rep: Repetition(self._grid(rows)) for rep, rows in by_repetition.items()}
                return Problem(None, None, grids)
            shots = {rep: self._shots(rows) for rep, rows in by_repetition.items()}
        repetitions = in_cycles(shots, self._cycles)
        for rep, rows in by_repetition.items() if self._centre_partition is not None else ():
            partitions = self._readouts.counters["kspace_encode_step_2"][rows].astype(int)
            repetitions[rep].coord[..., 0] = partitions[:, None] - self._centre_partition
        check_reach(repetitions, self.shape)
        return Problem(None, None, repetitions)

    def noise(self) -> Array | None:
        rows = self._with_our_coils("noise")
        with self._readouts.table():
            parts = [self._readouts.read(row[None]).data[:, 0] for row in rows]
        return np.concatenate(parts, axis=1) if parts else None

    def reference(self, key: ProblemKey) -> Array | None:
        if not self.cartesian:
            return None
        readouts, counters = self._readouts, self._readouts.counters
        slice_ = counters["slice"][self._rows[key][0]]
        rows = readouts.select(self._with_our_coils("calibration"), slice=slice_)
        rows = rows[np.isin(readouts.heads["encoding_space_ref"][rows], self._header.same_fov)]
        if not rows.size:
            return None
        # Only the first set of lines is used: phase drift would spoil an average.
        first = {name: counters[name][rows[0]] for name in (*KEY_COUNTERS, "repetition")}
        rows, images = (readouts.select(some, **first) for some in (rows, readouts.rows["image"]))
        # Some writers leave the image lines among the calibration lines unflagged.
        for name in SHOT_COUNTERS:
            steps, span = counters[name][images], counters[name][rows]
            images = images[(span.min() <= steps) & (steps <= span.max())]
        lines = counters[SHOT_COUNTERS]
        return self._grid(np.concatenate([rows, images[~np.isin(lines[images], lines[rows])]]))

    def navigators(self, key: ProblemKey) -> dict[int, Repetition]:
        counters, images = self._readouts.counters, self._by_repetition(self._rows[key])
        own = {name: counters[name][self._rows[key][0]] for name in KEY_COUNTERS}
        found = self._by_repetition(self._readouts.select(self._with_our_coils("navigator"), **own))
        lines, navigators = counters[SHOT_COUNTERS], {}
        with self._readouts.table():
            for rep in images.keys() & found.keys():
                rows = found[rep]
                if np.isin(lines[images[rep]], lines[rows]).all():  # one for each shot there
                    rows = rows[np.isin(lines[rows], lines[images[rep]])]
                if self._readouts.heads["trajectory_dimensions"][rows].min() < len(self.shape):
                    navigators[rep] = Repetition(self._readouts.read(rows).data)
                else:
                    navigators[rep] = self._shots(rows)
        return in_cycles(dict(sorted(navigators.items())), self._cycles)

    def affine(self, key: ProblemKey) -> Array:
        head = self._readouts.heads[self._rows[key][0]]
        directions = np.stack([head["read_dir"], head["phase_dir"], head["slice_dir"]])
        return self.geometry.affine(directions, head["position"])

    def details(self) -> dict[str, str]:
        readouts = self._readouts
        lengths = np.unique(readouts.lengths(readouts.rows["image"]))
        counts = [f"{len(rows)} {kind}" for kind, rows in readouts.rows.items() if len(rows)]
        return {
            "Header's trajectory": repr(self._header.trajectory[:20]),
            "Trajectory columns": str(readouts.columns),
            "Readouts": ", ".join(counts),
            "Samples in a readout": " to ".join(map(str, np.unique(lengths[[0, -1]]))),
        }

    def _find_group(self) -> h5py.Group:
        def is_scan(group: object) -> bool:
            if not isinstance(group, h5py.Group):
                return False
            xml = group.get("xml")
            return isinstance(xml, h5py.Dataset) and bool(xml.size) and holds_readouts(group)

        names = [name for name in self._file if is_scan(self._file.get(name))]
        if not names:
            raise InputError(
                f"{self.path} is not an ISMRMRD file: it lacks /dataset/xml or /dataset/data"
            )
        if len(names) > 1 and "dataset" not in names:
            raise InputError(f"{self.path} holds several scans, and none is /dataset: {names}")
        return self._file["dataset" if "dataset" in names else names[0]]

    def _index(self, matrix: Matrix) -> None:
        readouts, header = self._readouts, self._header
        self.coils, self.echo_seconds = readouts.coils, header.echo_seconds
        rows = readouts.rows["image"]
        keys, starts = np.unique(readouts.counters[rows][KEY_COUNTERS], return_index=True)
        shifted = np.array(keys.tolist()) - [self._origin(name) for name in KEY_COUNTERS]
        self.problems = [ProblemKey(*key) for key in shifted.tolist()]
        self._rows = dict(zip(self.problems, np.split(rows, starts[1:]), strict=True))
        self.repetitions = self._count("repetition")
        if self.repetitions > MAX_GAPS * (measured := len(self._by_repetition(rows))):
            raise InputError(f"of {self.repetitions} repetitions, only {measured} have readouts")

        self.cartesian = self._is_cartesian()
        encoded = Space(overridden(header.encoded.matrix, matrix), header.encoded.fov_mm)
        recon = self._output_space() if encoded == header.encoded else encoded
        if not (self.cartesian or self.holds - {"basis"} or any(matrix)):
            encoded = trajectory_space(readouts, header)
        self.geometry = Geometry.between(encoded, recon, readout_is_last=self.cartesian)
        if self.cartesian:
            self.geometry = self.geometry.without_oversampling()
            self._lines = CartesianLines(readouts, header, encoded.matrix, self.shape[-1])
            check_grid_size(self.repetitions, self.coils, self.shape)
            images = len(np.unique(readouts.counters[rows][[*KEY_COUNTERS, "repetition"]]))
            check_undersampling(encoded.matrix, readouts.lengths(rows).clip(1).sum() / images)
            return
        self._centre_partition = implied_kz_centre(readouts, header, encoded.matrix[2])
        needed = len(self.shape) if self._centre_partition is None else 2
        if not needed <= readouts.columns <= 4:
            raise InputError(
                f"the trajectory has {readouts.columns} columns, expected kx, ky, kz, t"
            )

    def _is_cartesian(self) -> bool:
        readouts, kind = self._readouts, self._header.trajectory
        if not readouts.columns:
            if kind not in GRID_TRAJECTORIES:
                raise InputError(f"the header says {kind!r}, but the readouts have no trajectory")
            return True
        # A stored trajectory is ignored only if it agrees that the readouts are lines along kx.
        return kind == "cartesian" and not any(
            np.ptp(k[:, 1:TIME_COLUMN], axis=0).any() for k in some_trajectories(readouts)
        )

    def _output_space(self) -> Space:
        return self._header.recon

    def _origin(self, counter: str) -> int:
        return int(self._readouts.counters[counter][self._readouts.rows["image"]].min())

    def _count(self, counter: str) -> int:
        highest = self._readouts.counters[counter][self._readouts.rows["image"]].max()
        return int(highest) + 1 - self._origin(counter)

    def _with_our_coils(self, kind: str) -> Array:
        """Without the readouts of an adjustment scan that used the body coil."""
        rows = self._readouts.rows[kind]
        return rows[self._readouts.heads["active_channels"][rows] == self.coils]

    def _by_repetition(self, rows: Array) -> dict[int, Array]:
        reps = self._readouts.counters["repetition"][rows].astype(int) - self._origin("repetition")
        return {int(rep): rows[reps == rep] for rep in np.unique(reps)}

    def _grid(self, rows: Array) -> Array:
        # The phase correction of the same image if there is one, else the nearest of its slice.
        counters = self._readouts.counters[rows[0]]
        own = self._with_our_coils("phase correction")
        corrections = self._readouts.select(own, slice=counters["slice"])
        for name in "repetition", *KEY_COUNTERS[1:]:
            nearer = self._readouts.select(corrections, **{name: counters[name]})
            corrections = nearer if nearer.size else corrections
        return self._lines.grid(rows, corrections).reshape(-1, *self.shape)

    def _shots(self, rows: Array) -> Repetition:
        kspace, trajectory = self._readouts.read(rows)
        times = self._times(rows, trajectory)
        if times is not None and (times == times[0]).all():
            times = times[0]
        trajectory = np.pad(trajectory, [(0, 0), (0, 0), (0, 1)])  # a stack may leave kz out
        return Repetition(kspace, trajectory[..., COORD_COLUMNS[len(self.shape)]], times)

    def _times(self, rows: Array, trajectory: Array) -> Array | None:
        """From the fourth column, unless that holds density weights; else from the dwell time."""
        stored = trajectory[..., TIME_COLUMN:]
        steps = np.diff(stored, axis=1)
        if stored.any() and ((steps >= 0).all(axis=1) | (steps <= 0).all(axis=1)).all():
            return stored[..., 0]
        heads = self._readouts.heads[rows][:, None]
        dwell = heads["sample_time_us"] * 1e-6
        # The readouts of an echo train do not say how far apart they are.
        if self._header.trajectory == "epi" or heads["idx"]["segment"].any() or not dwell.all():
            return None
        samples = np.arange(trajectory.shape[1]) + heads["discard_pre"]
        return (samples - heads["center_sample"]) * dwell
