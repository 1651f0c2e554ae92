"""The classical baseline: total variation on a real-valued image, with tuned weights."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.optimize
import torch
from torch import Tensor

from opkit.apps.recon import SenseRecon
from opkit.arrays import Array
from opkit.linops.sense import Sense
from opkit.linops.stacks import Vstack
from opkit.metrics import psnr
from opkit.nets.encoding import Encoding
from opkit.nets.kspace import conjugate_mirror, nonzero
from opkit.recipes.dualdomain.samples import Sample

ITERATIONS = 30
WEIGHT_RANGE = (0.03, 3.0)
WEIGHT_TOL = 0.1  # in its logarithm


@dataclass(frozen=True)
class TotalVariation:
    """Attributes:
    phase: Whether the images have one, which is then estimated and taken out.
    weights: For T1 and T2, in units of the noise's deviation.
    """

    phase: bool
    weights: tuple[float, ...] = (1.0, 1.0)

    def __call__(self, kspace: Tensor) -> Tensor:
        images = [
            [self._solve(pair, c, weight) for c, weight in enumerate(self.weights)]
            for pair in kspace.cpu()
        ]
        return torch.as_tensor(np.array(images))

    def tuned(self, samples: Sequence[Sample]) -> "TotalVariation":
        """With the weights that give `samples` the highest mean PSNR."""

        def loss(log_weight: float, c: int) -> float:
            images = (self._solve(torch.tensor(s.measured), c, np.exp(log_weight)) for s in samples)
            return -sum(psnr(x, s.image[c]) for x, s in zip(images, samples, strict=True))

        search = {"bounds": np.log(WEIGHT_RANGE), "options": {"xatol": WEIGHT_TOL}}
        best = (scipy.optimize.minimize_scalar(loss, args=(c,), **search).x for c in range(2))
        return TotalVariation(self.phase, tuple(float(np.exp(x)) for x in best))

    def _solve(self, pair: Tensor, contrast: int, weight: float) -> Array:
        scan = Encoding.of(pair[None])
        maps, scale = scan.maps[0, contrast], scan.scale[0, contrast]
        maps = maps if self.phase else maps.abs()
        # A real image also explains the conjugate mirror of its k-space, through conjugate maps.
        kspace = pair[contrast] / nonzero(scale)
        sides = (maps, kspace), (maps.conj(), conjugate_mirror(kspace))
        A = Vstack([Sense(m.numpy(force=True), mask=(k != 0).any(0).numpy()) for m, k in sides], 0)
        y = torch.cat([k for _, k in sides]).numpy()
        beta = 2 * weight * float(scan.noise[0, contrast].sqrt())
        x = SenseRecon(A, y, beta, ITERATIONS, prior="tv", show_pbar=False).run()
        return x.real.clip(min=0) * float(scale)
