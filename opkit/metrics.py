"""How far a result is from a reference."""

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
