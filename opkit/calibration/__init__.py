"""What a reconstruction needs to know of the scanner, estimated from the scan itself."""

from opkit.calibration.coils import compression_matrix, mix_coils, whitening_matrix
from opkit.calibration.espirit import espirit

__all__ = ["compression_matrix", "espirit", "mix_coils", "whitening_matrix"]
