"""How far a result is from a reference."""

import math

from opkit.arrays import Array, namespace
from opkit.checks import check_shape


def relative_error(x: Array, reference: Array) -> float:
    """|x - reference| / |reference|, in the l2 norm.

    >>> import numpy as np
    >>> relative_error(np.array([3.0, 5.0]), np.array([3.0, 4.0]))
    0.2
    """
    check_shape("x", x.shape, reference.shape, "that of the reference")
    norm, reference = namespace(x).linalg.norm, reference.astype(complex).ravel()
    return float(norm(x.ravel() - reference) / norm(reference))


def psnr(x: Array, reference: Array) -> float:
    """In dB, with the reference's largest magnitude as the peak. It is at most 300.

    >>> import numpy as np
    >>> round(psnr(np.array([0.1, 0.9]), np.array([0.0, 1.0])), 6)
    20.0
    """
    check_shape("x", x.shape, reference.shape, "that of the reference")
    error = abs(x - reference.astype(complex)) / abs(reference).max()
    return -10 * math.log10(max(float((error**2).mean()), 1e-30))
