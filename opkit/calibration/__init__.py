"""What a reconstruction needs to know of the scanner, estimated from the scan itself."""

from opkit.calibration.coils import compression_matrix, mix_coils, whitening_matrix
from opkit.calibration.density import density_weights
from opkit.calibration.espirit import espirit
from opkit.calibration.field import decay_map, field_map
from opkit.calibration.navigators import shot_phases

__all__ = [
    "compression_matrix",
    "decay_map",
    "density_weights",
    "espirit",
    "field_map",
    "mix_coils",
    "shot_phases",
    "whitening_matrix",
]
