"""From a scan's readouts to a problem that can be solved: whatever the file lacks is estimated."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from opkit import calibration
from opkit.arrays import Array, as_finite
from opkit.calibration.centre import FULL, centre_kspace, widest_block
from opkit.checks import InputError
from opkit.io.named_axes import read_maps
from opkit.io.problem import Problem, ProblemKey, Repetition
from opkit.io.scan import Scan
from opkit.linops.fourier import FFT
from opkit.recipes.calibration_data import WIDTH, calibration_kspace
from opkit.recipes.forge_model import solve_sense, usable_terms
from opkit.recipes.settings import Settings

DEFAULT_COILS = 16  # more virtual coils than this add time, and next to nothing else
MAX_ECHO_SPACING = 5e-3  # seconds; a wider one wraps at less than 100 Hz


class Preparation:
    """The calibration of one slice, which all its averages, echoes and phases share.

    Attributes:
        steps: What was done to the data, in sentences.
        estimates: The arrays that were estimated, by name.
    """

    def __init__(self, scan: Scan, keys: Sequence[ProblemKey], settings: Settings) -> None:
        self.scan, self.keys, self.settings = scan, keys, settings
        self.steps: list[str] = []
        self.estimates: dict[str, Array] = {}
        self._read = functools.lru_cache(1)(scan.read)
        self._is_raw = "maps" not in scan.holds
        self._first = next((key for key in keys if not self._read(key).is_blank), keys[0])
        first = self._read(self._first)
        self._mixing: Array = None  # (virtual, coil)
        self._whiten()
        self.field_hz = self._from_file("field_hz", scan.shape, first.field_hz, real=True)
        self.r2star = self._from_file("r2star", scan.shape, None, real=True)
        maps = self._from_file("maps", (scan.coils, *scan.shape), first.maps, real=False)
        self.maps = self._mixed(self._estimate_maps(first) if maps is None else maps)
        if first.is_blank:
            self.say(f"Slice {keys[0].slice} holds only zeros, and so do its images.")
            return
        self._compress(first)
        if self._is_raw and self.field_hz is None and settings.corrects_field:
            self.field_hz = self._estimate_field(first)

    def problem(self, key: ProblemKey) -> Problem:
        problem = replace(self._with_maps(key), field_hz=self.field_hz, r2star=self.r2star)
        count = self.settings.segments or 0
        if count > 1 and self.field_hz is None and self.r2star is None:
            raise InputError(f"-t {count} needs a FieldMap array, and the file has none")
        return usable_terms(problem, self.settings)

    def _with_maps(self, key: ProblemKey) -> Problem:
        repetitions = self._repetitions(self._read(key))
        if self._is_raw and "shot_phase" not in self.scan.holds:
            for rep, images in self._navigator_images(key, repetitions).items():
                if len(images) > 1:
                    phases = calibration.shot_phases(images, self.scan.shape)
                    repetitions[rep] = replace(repetitions[rep], shot_phase=phases)
                    self.say("Each shot's phase is from its navigator.")
        return Problem(self.maps, None, repetitions)

    def navigators(self, key: ProblemKey) -> dict[int, Repetition]:
        return self._repetitions(Problem(None, None, self.scan.navigators(key)))

    def say(self, step: str) -> None:
        if step not in self.steps:
            self.steps.append(step)

    def _from_file(self, name: str, shape: Sequence[int], default: Array, *, real: bool) -> Array:
        if (path := getattr(self.settings, name)) is None:
            return default
        stack = read_maps(Path(path), name, tuple(shape), self.scan.slices)
        return as_finite(f"{name} in {path}", np.array(stack[self.keys[0].slice]), real=real)

    def _whiten(self) -> None:
        """It keeps the noise's mean variance, so that -B keeps its scale."""
        noise = self.scan.noise() if self._is_raw and self.settings.whiten else None
        if noise is not None and noise.any() and noise.shape[1] >= 4 * len(noise) > 4:
            level = np.sqrt(np.mean(np.abs(noise.astype(complex)) ** 2))
            self._mixing = calibration.whitening_matrix(noise) * float(level)
            self.say(f"Coils were whitened by a noise scan of {noise.shape[1]} samples.")

    def _compress(self, problem: Problem) -> None:
        coils = self.scan.coils
        kept = self.settings.coils or (DEFAULT_COILS if self._is_raw else coils)
        if kept >= coils:
            return
        some = list(problem.repetitions.values())[:: 1 + len(problem.repetitions) // 8]
        samples = self._mixed(np.hstack([each.kspace.reshape(coils, -1) for each in some]))
        matrix = calibration.compression_matrix(samples, kept)
        self.maps = calibration.mix_coils(matrix, self.maps)
        self._mixing = matrix if self._mixing is None else matrix @ self._mixing
        self.say(f"{coils} coils were compressed to {kept}.")

    def _mixed(self, data: Array) -> Array:
        return data if self._mixing is None else calibration.mix_coils(self._mixing, data)

    def _repetitions(self, problem: Problem) -> dict[int, Repetition]:
        return {
            rep: replace(each, kspace=self._mixed(each.kspace))
            for rep, each in problem.repetitions.items()
        }

    def _estimate_maps(self, problem: Problem) -> Array:
        """Those of the real coils."""
        if self.scan.coils == 1 or problem.is_blank:
            return np.ones((self.scan.coils, *self.scan.shape), np.complex64)
        try:
            kspace, source = self._calibration_data(problem)
            maps = calibration.espirit(kspace, self.scan.shape)
        except InputError as error:
            raise InputError(
                f"cannot estimate coil maps, so pass them as --maps: {error}"
            ) from error
        if self._mixing is not None:
            # Normalised before whitening, they shade the image as they would without a noise scan.
            maps = calibration.mix_coils(np.linalg.pinv(self._mixing), maps)
            norm = np.linalg.norm(maps, axis=0)
            maps /= np.where(norm > 0, norm, 1)
        self.say(f"Coil maps are from ESPIRiT on {source}.")
        self.estimates["maps"] = maps
        return maps

    def _calibration_data(self, problem: Problem) -> tuple[Array, str]:
        key = self._first
        repetitions = {rep: x for rep, x in self._repetitions(problem).items() if x.kspace.any()}
        if (reference := self.scan.reference(key)) is not None:
            return self._mixed(reference), "the calibration lines"
        if "shot_phase" not in self.scan.holds:
            # Relative to one image, the navigators' phases make all repetitions consistent.
            navigated = self._navigator_images(key, dict(list(repetitions.items())[:8]))
            if navigated:
                images = np.concatenate(list(navigated.values()))
                phases = iter(calibration.shot_phases(images, self.scan.shape))
                repetitions = {
                    rep: replace(repetitions[rep], shot_phase=np.stack([next(phases) for _ in own]))
                    for rep, own in navigated.items()
                }
        problem = usable_terms(Problem(None, self.field_hz, repetitions), self.settings)
        return calibration_kspace(problem, self.scan.shape), "the centre of k-space"

    def _navigator_images(
        self, key: ProblemKey, repetitions: dict[int, Repetition]
    ) -> dict[int, Array]:
        """(shot, coil, *low), for the repetitions whose every shot has an imaging navigator."""
        images = {}
        for rep, navigator in ({} if self.scan.cartesian else self.navigators(key)).items():
            if navigator.coord is None or rep not in repetitions:
                continue
            coils, shots = repetitions[rep].kspace.shape[:2]
            if len(navigator.coord) % shots:
                continue
            coords = navigator.coord.reshape(shots, 1, -1, len(self.scan.shape))
            if block := widest_block(coords, self.scan.shape, WIDTH, FULL):
                kspaces = navigator.kspace.reshape(coils, shots, 1, -1).swapaxes(0, 1)
                grid = functools.partial(centre_kspace, shape=self.scan.shape, width=max(block))
                blocks = np.stack(list(map(grid, kspaces, coords)))
                images[rep] = FFT(blocks.shape, range(2, blocks.ndim)).H(blocks)
        return images

    def _estimate_field(self, first: Problem) -> Array | None:
        """From the first two echoes, if they are close and the readouts have times."""
        key, seconds = self._first, self.scan.echo_seconds
        second = key._replace(echo=key.echo + 1)
        rep, repetition = next(iter(first.repetitions.items()))
        if repetition.times is None or second not in self.keys or len(seconds) <= second.echo:
            return None
        spacing = seconds[second.echo] - seconds[key.echo]
        if not 0 < spacing <= MAX_ECHO_SPACING or rep not in self._read(second).repetitions:
            return None
        # Both echoes get the same few iterations, so that they are blurred alike.
        settings = Settings(beta=0, iterations=15, tol=1e-2)
        images = [
            solve_sense(self._with_maps(echo), rep, settings, progress=False).series
            for echo in (second, key)
        ]
        self.say(f"The field map is from two echoes, {1000 * spacing:g} ms apart.")
        self.estimates["field_hz"] = calibration.field_map(images[1], images[0], spacing)
        return self.estimates["field_hz"]
