"""What a reconstruction needs to know of the scanner, estimated from the scan itself."""

from opkit.calibration.centre import centre_kspace
from opkit.calibration.coils import compression_matrix, mix_coils, whitening_matrix
from opkit.calibration.density import density_weights
from opkit.calibration.espirit import espirit
from opkit.calibration.field import decay_map, field_map
from opkit.calibration.navigators import shot_phases
from opkit.calibration.temporal import Spectrum, temporal_basis

__all__ = [
    "Spectrum",
    "centre_kspace",
    "compression_matrix",
    "decay_map",
    "density_weights",
    "espirit",
    "field_map",
    "mix_coils",
    "shot_phases",
    "temporal_basis",
    "whitening_matrix",
]
