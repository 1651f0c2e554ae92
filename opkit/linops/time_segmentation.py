"""Off-resonance and decay around any Fourier operator."""

from sigpy.linop import Linop

from opkit.arrays import Array, as_finite
from opkit.checks import InputError, check_tol
from opkit.kernels.segmentation import segment
from opkit.linops.algebra import Operator, all_thread_safe, check_linop
from opkit.linops.sampling import as_off_resonance, error_share


class TimeSegmentation(Operator):
    """`transform` with exp(-(r2star[j] + 2 pi i field_hz[j]) times[m]) in its sum, as

    y = sum_l temporal[l] * transform(spatial[l] * x)

    Args:
        transform: Any Linop from (*batch, *image) to samples, such as `NUFFT` or `FFT`.
        field_hz: (*image), in Hz. It may be None if `r2star` is given.
        times: In seconds. They broadcast to the output of `transform`.
        tol: The relative error allowed.
        r2star: (*image), the decay rate in 1/s.
        segments: How many to use. The default is the fewest that reach `tol`.
        method: `svd` needs the fewest segments. `minmax` and `histo` fit weights for evenly
            spaced knots, over the voxels or over a coarse histogram of them. `hanning` blends
            neighbouring knots, and its error falls only as 1 / segments.

    Attributes:
        segmentation: Its `count` and `error` say what was reached.

    >>> import numpy as np, opkit
    >>> field_hz, times = np.linspace(-50, 50, 64), np.linspace(0, 0.01, 64)
    >>> T = TimeSegmentation(opkit.FFT((64,)), field_hz, times)
    >>> T.segmentation.count, T.segmentation.error < 1e-3
    (5, True)
    """

    def __init__(
        self,
        transform: Linop,
        field_hz: Array = None,
        times: Array = None,
        tol: float = 1e-3,
        *,
        r2star: Array = None,
        segments: int | None = None,
        method: str = "svd",
    ) -> None:
        check_linop("transform", transform)
        check_tol(tol)
        super().__init__(transform.oshape, transform.ishape)
        if field_hz is None and r2star is None:
            raise InputError("got neither field_hz nor r2star, expected at least one")
        given = ("r2star", r2star) if field_hz is None else ("field_hz", field_hz)
        image = transform.ishape[-as_finite(*given).ndim :]
        off_resonance = as_off_resonance(field_hz, r2star, times, image, transform.oshape)
        self.segmentation = segment(*off_resonance, method, segments, error_share(tol, image))
        self.transform = transform
        self.thread_safe = all_thread_safe([transform])

    def _apply(self, x: Array) -> Array:
        return sum(temporal * self.transform(spatial * x) for spatial, temporal in self._terms(x))

    def _apply_adjoint(self, y: Array) -> Array:
        adjoint, terms = self.transform.H, self._terms(y)
        return sum(spatial.conj() * adjoint(temporal.conj() * y) for spatial, temporal in terms)

    def _terms(self, like: Array) -> list[tuple[Array, Array]]:
        spatial, temporal = self.segmentation.spatial, self.segmentation.temporal
        return list(zip(spatial.like(like), temporal.like(like), strict=True))
