from functools import partial

import numpy as np
import pytest

import opkit
from tests.reference import error, noise, random_model

cp = pytest.importorskip("cupy", reason="CuPy is not installed")
pytestmark = pytest.mark.skipif(not cp.cuda.is_available(), reason="there is no GPU")


@pytest.mark.parametrize("shape", [(15, 22), (5, 12, 9)])
def test_operators_and_apps_match_the_cpu(rng, shape):
    model = random_model(rng, shape)
    frames = [
        opkit.Sense(**model),
        opkit.Sense(**model, r2star=rng.uniform(0, 100, shape), exact=True),
        opkit.Sense(model["maps"], mask=rng.random(shape) < 0.5),
        opkit.NUFFT(shape, model["coord"]),
    ]
    M = opkit.LowRank(frames, noise(rng, 4, 2))
    U = noise(rng, *M.ishape)
    y = M(U)

    def solve(y, beta=0.1, **options):
        return opkit.LowRankRecon(M, y, beta, 5, weights=2.0, show_pbar=False, **options).run()

    solvers = [solve, partial(solve, beta=[0.1, 10])]
    solvers += [partial(solve, prior=prior) for prior in ("tv", "wavelet", "llr")]
    for function, x in (M, U), (M.H, y), (M.N, U), *((solver, y) for solver in solvers):
        result = function(cp.asarray(x))
        assert result.dtype == np.complex64
        assert error(result.get(), function(x)) < 1e-4
