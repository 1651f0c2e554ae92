"""The temporal basis of a series, and the rank at which its singular values meet the noise."""

from dataclasses import dataclass

import numpy as np
import sigpy as sp

from opkit import threads
from opkit.arrays import Array, as_finite
from opkit.checks import InputError

ROUNDING = 1e-5  # of the largest singular value: below this, single-precision data say nothing


@dataclass(frozen=True)
class Spectrum:
    """A temporal basis, and how strong each of its columns is."""

    basis: Array  # (rep, column), orthonormal, strongest first
    singular_values: Array  # (column,)
    noise_threshold: float

    @property
    def rank(self) -> int:
        """How many singular values stand above the noise; at least 1."""
        return max(1, int((self.singular_values > self.noise_threshold).sum()))


def temporal_basis(series: Array) -> Spectrum:
    """The SVD of the Casorati matrix of `series` (rep, ...), as `LowRank` takes it.

    `series` is anything that every repetition measures alike: navigators, the fully sampled centre
    of k-space, or low-resolution images.

    >>> rng = np.random.default_rng(0)
    >>> series = rng.normal(size=(24, 3)) @ rng.normal(size=(3, 500))
    >>> temporal_basis(series + rng.normal(0, 0.1, series.shape)).rank
    3
    """
    device, series = sp.get_device(series), sp.to_device(as_finite("series", series))
    if series.ndim < 2:
        raise InputError(f"series has shape {series.shape}, expected (rep, *samples)")
    casorati = series.reshape(len(series), -1).T
    casorati = casorati[casorati.any(axis=1)].astype(complex)
    if not casorati.size:
        raise InputError("series is all zero")
    with threads.serial_blas():
        _, values, rows = np.linalg.svd(np.linalg.qr(casorati, "r"), full_matrices=False)
    threshold = max(_noise_threshold(values, max(casorati.shape)), ROUNDING * values[0])
    basis, values = (sp.to_device(x, device) for x in (rows.conj().T, values))
    return Spectrum(basis, values, float(threshold))


def _noise_threshold(values: Array, long_side: int) -> float:
    """Gavish and Donoho's threshold (IEEE Trans Inf Theory 60:5040, 2014), on the tail alone.

    They take the noise from the median of all singular values, which fails once half are signal.
    So whatever passes is set aside, and the rest is judged again.
    """
    rank = 0
    while len(tail := values[rank:]) > 1:
        aspect = len(tail) / (long_side - rank)
        threshold = float(np.polyval([0.56, -0.95, 1.82, 1.43], aspect) * np.median(tail))
        if not (passed := int((tail > threshold).sum())):
            return threshold
        rank += passed
    return 0.0  # no two values are alike, so none can be called noise
