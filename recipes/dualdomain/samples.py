"""From a paired scan to what the networks see. Every draw follows from a seed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch.utils.data import Dataset

from opkit.arrays import Array
from opkit.checks import InputError
from opkit.io.cohorts import PairedScan
from opkit.io.volumes import Volume
from opkit.linops.fourier import FFT
from opkit.nets.config import Augmentation, DataConfig
from opkit.nets.kspace import PLANE
from opkit.simulation import low_field
from opkit.simulation.masks import PATTERNS, line_mask

SNR_RANGE_DB = (-5, 20)


class Sample(NamedTuple):
    measured: Array  # (contrast, coil, h, w): noisy, and T2 undersampled
    kspace: Array  # (contrast, coil, h, w): the target in k-space
    image: Array  # (contrast, h, w): the target magnitudes


class Slices(Dataset[Sample]):
    """Each slice of each repetition of `scans`. `draw` tells one epoch's seeds from another's."""

    def __init__(
        self,
        scans: Sequence[PairedScan],
        config: DataConfig,
        augmentation: Augmentation = Augmentation(),
        draw: tuple[int, ...] = (),
        passes: int = 1,
    ) -> None:
        self.config, self.augmentation, self.draw = config, augmentation, draw
        self.items = [
            (scan, rep, index)
            for scan in scans
            for rep in range(scan.repetitions)
            for index in _central(scan.shape[0], config.central_slices)
        ] * passes

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, item: int) -> Sample:
        scan, rep, index = self.items[item]
        rng = np.random.default_rng([self.config.seed, item, len(self.draw), *self.draw])
        repeated = len(scan.t1) + len(scan.t2) > 2
        contrasts = [self._contrast(part, rep, index, repeated) for part in (scan.t1, scan.t2)]
        coils, image = map(np.stack, zip(*contrasts, strict=True))
        add_phase = self.config.phase and not scan.t1[0].is_kspace
        coils, image = self._augment(coils, image, add_phase, rng)
        spectra = FFT(coils.shape, PLANE)(coils)
        measured, kspace = spectra[:, 0].copy(), spectra[:, -1]
        snr_db = self.config.snr_db
        if snr_db is not None and scan.repetitions == 1:
            if rng.random() < self.augmentation.noise:
                snr_db += rng.uniform(*SNR_RANGE_DB)
            measured = low_field.add_noise(measured, snr_db, rng)
        measured[1] *= self._mask(rng)
        sample = Sample(measured, kspace, np.ascontiguousarray(image))
        if rng.random() < self.augmentation.missing:
            missing = rng.integers(2)
            for array in sample:
                array[missing] = 0
        return sample

    def _contrast(
        self, volumes: list[Volume], rep: int, index: int, repeated: bool
    ) -> tuple[Array, Array]:
        """The input's coil images, then the target's if they differ; and the target magnitude."""
        repeats = np.stack([volume.read(index) for volume in volumes]).astype(np.complex64)
        if volumes[0].is_kspace:
            repeats = FFT(repeats.shape, PLANE).H(repeats)
        repeats = low_field.crop_or_pad(repeats, (self.config.size, self.config.size))
        source = repeats[rep]
        if self.config.leave_one_out and len(repeats) > 1:
            repeats = np.delete(repeats, rep, axis=0)
        magnitude = np.hypot.reduce(np.abs(repeats), axis=1).mean(axis=0)
        if not repeated:
            return repeats, magnitude
        # Phase drifts between repetitions, and would cancel signal in a plain complex average.
        drift = np.angle((repeats * source.conj().astype(complex)).sum((1, 2, 3), keepdims=True))
        target = (repeats * np.exp(-1j * drift).astype(np.complex64)).mean(axis=0)
        return np.stack([source, target]), magnitude

    def _augment(
        self, coils: Array, image: Array, add_phase: bool, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        chance = self.augmentation
        if rng.random() < chance.geometry:
            coils, image = low_field.reorient([coils, image], rng)
        if rng.random() < chance.contrast:
            gain = low_field.contrast_gain(image, rng)
            coils, image = coils * gain[:, None, None], image * gain
        if rng.random() < chance.phase or add_phase:
            phase = np.stack([low_field.smooth_phase(plane.shape, rng) for plane in image])
            coils = coils * phase[:, None, None]
        return coils, image

    def _mask(self, rng: np.random.Generator) -> Array:
        config = self.config
        if rng.random() < self.augmentation.mask:
            rate = np.clip(config.acceleration * 2 ** rng.uniform(-1, 1), 1, config.size)
            centre = min(config.centre * config.acceleration, 1) / rate * rng.uniform(0.7, 1)
            lines = line_mask(config.size, rate, centre, rng.choice(PATTERNS), rng)
        else:
            seed = config.seed if config.fixed_mask else rng
            lines = line_mask(config.size, config.acceleration, config.centre, config.mask, seed)
        return lines if config.axis == -1 else lines[:, None]


def common_coils(scans: Sequence[PairedScan]) -> int:
    first = scans[0]
    for scan in scans:
        if scan.shape[1] != first.shape[1]:
            raise InputError(
                f"{first.t1[0].path} has {first.shape[1]} coils and {scan.t1[0].path} has "
                f"{scan.shape[1]}, but a model is for one coil count"
            )
    return first.shape[1]


def _central(slices: int, count: int | None) -> range:
    count = min(slices, count or slices)
    return range((slices - count) // 2, (slices + count) // 2)
