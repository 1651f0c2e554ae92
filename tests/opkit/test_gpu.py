"""Everything gives on a GPU what it gives on the CPU. test_routes.py has the direct sums."""

import numpy as np
import pytest
import sigpy as sp

import opkit
from opkit import calibration
from opkit.kernels import cuda
from opkit.simulation import spiral
from tests import raw
from tests.gpu import On
from tests.reference import error, noise, random_model

SHAPE = (9, 14)
PRIORS = "roughness", "adaptive", "tv", "wavelet", "llr"


def operators(model, rng):
    maps, coord, times, field_hz, phase = model.values()
    decay = rng.uniform(0, 100, SHAPE)
    F, FFT = opkit.NUFFT(SHAPE, coord), opkit.FFT(SHAPE)
    frames = [opkit.Sense(**model), opkit.Sense(maps, mask=rng.random(SHAPE) < 0.5), F]
    return [
        *frames,
        *(opkit.Sense(**model, method=name, segments=6) for name in ("minmax", "histo", "hanning")),
        opkit.Sense(**model | {"field_hz": None}, r2star=decay),
        opkit.Sense(**model, r2star=decay, exact=True),
        opkit.FFT(SHAPE, [0]),
        opkit.Mask(SHAPE, decay > 50),
        opkit.CoilMaps(maps),
        opkit.ShotPhase(phase),
        opkit.Roughness(SHAPE),
        opkit.TemporalBasis(SHAPE, noise(rng, 3, 2)),
        opkit.TimeSegmentation(F, field_hz, times),
        opkit.Vstack([F, 2j * FFT * FFT]),
        opkit.LowRank(frames, noise(rng, 3, 2)),
    ]


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_operators_whose_arguments_are_on_the_gpu_too(gpu, rng, dtype):
    model = random_model(rng, SHAPE)
    there = {name: sp.to_device(array, gpu) for name, array in model.items()}
    pairs = (operators(arguments, np.random.default_rng(1)) for arguments in (model, there))
    for A, B in zip(*pairs, strict=True):
        for expected, found in (A, B), (A.H, B.H), (A.N, B.N):
            x = noise(rng, *expected.ishape, dtype=dtype)
            result = On(gpu, found)(x)
            assert result.dtype == dtype
            assert error(result, expected(x)) < 1e-4, found


@pytest.fixture
def series(rng):
    model = random_model(rng, SHAPE)
    frames = [opkit.Sense(**model | {"shot_phase": r * model["shot_phase"]}) for r in range(3)]
    M = opkit.LowRank(frames, noise(rng, 3, 2))
    return M, M(noise(rng, *M.ishape))


@pytest.mark.parametrize("prior", [*PRIORS, "prox"])
@pytest.mark.parametrize("app", [opkit.SenseRecon, opkit.LowRankRecon])
def test_apps_and_priors(gpu, rng, series, app, prior):
    A, y = series if app is opkit.LowRankRecon else (series[0].frames[0], series[1][0])
    options = {"x0": noise(rng, *A.ishape), "weights": rng.random(y.shape[-1]), "show_pbar": False}
    options["prior"] = sp.prox.L2Reg(A.ishape, 1.0) if prior == "prox" else prior

    def solve(y):
        return app(A, y, 0.1, 6, **options).run()

    result = On(gpu, solve)(y)
    assert result.dtype == np.complex64
    assert error(result, solve(y)) < 1e-3


def test_cg_stops_on_a_singular_system_and_refuses_nan(gpu, rng):
    A = opkit.Sense(np.ones((1, *SHAPE)), mask=rng.random(SHAPE) < 0.5)
    y = A(noise(rng, *SHAPE))
    solve = On(gpu, lambda y: opkit.SenseRecon(A, y, tol=0, show_pbar=False).run())
    assert error(solve(y), A.H(y)) < 1e-5
    app = opkit.SenseRecon(A, sp.to_device(y, gpu), show_pbar=False)
    app.alg.normal = lambda x: x * np.nan
    with pytest.raises(FloatingPointError, match="NaN"):
        app.run()


def calibrations(rng):
    head, maps = raw.head_and_maps(24, 24, 4)
    images = (head * maps).astype(np.complex64)
    coord, later = spiral(24, arms=2, samples=600, turns=[0, 0.5]), images * (0.8 - 0.3j)
    terms = np.linspace(0, 0.002, 600), 50 * abs(head), np.stack([0 * abs(head), abs(head)])
    physics = dict(zip(("times", "field_hz", "shot_phase"), terms, strict=True))

    def centre(kspace, coord, *terms):
        given = dict(zip(physics, terms, strict=False))
        return calibration.centre_kspace(kspace, coord, (24, 24), width=8, **given)

    def projector(series):  # a basis is defined only up to its columns' phases
        basis = calibration.temporal_basis(series).basis[:, :2]
        return basis @ basis.conj().T

    kspace = opkit.Sense(maps, coord=coord, **physics)(head).astype(np.complex64)
    return [
        (calibration.whitening_matrix, noise(rng, 4, 100)),
        (calibration.compression_matrix, images),
        (calibration.mix_coils, noise(rng, 2, 4), images),
        (calibration.espirit, raw.spectrum(images).astype(np.complex64)),
        (lambda coord: calibration.density_weights(coord, (24, 24), iterations=3), coord),
        (lambda *echoes: calibration.field_map(*echoes, 0.002), images, later),
        (lambda *echoes: calibration.decay_map(*echoes, 0.002), images, later),
        (calibration.shot_phases, np.stack([images + 0.1, later + 0.1])),
        (projector, noise(rng, 5, 40)),
        (centre, kspace, coord),
        (centre, kspace, coord, *terms),
    ]


def test_calibration(gpu, rng):
    for function, *arrays in calibrations(rng):
        expected, result = function(*arrays), function(*(sp.to_device(x, gpu) for x in arrays))
        assert (sp.get_device(result), result.dtype) == (gpu, expected.dtype), function
        assert error(result.get(), expected) < 1e-3, function


def test_the_stand_in_refuses_what_cupy_does(stand_in):
    x, host = sp.to_device(np.ones(3), 0), np.ones(3)
    for mix in lambda: x * host, lambda: host * x, lambda: np.asarray(x), lambda: host[x > 0]:
        with pytest.raises(TypeError):
            mix()
    with pytest.raises(TypeError):
        x[:] = host


@pytest.mark.parametrize("prior", PRIORS[:2])
def test_a_cg_iteration_makes_one_transfer(stand_in, series, rng, prior):
    M, y = series
    maps, coord, *_ = random_model(rng, SHAPE).values()
    others = opkit.Sense(maps, coord=coord), opkit.Sense(maps), M.frames[1]
    for A in M, *(opkit.LowRank([frame] * 3, noise(rng, 3, 2)) for frame in others):
        y, x0 = sp.to_device(noise(rng, *A.oshape), 0), noise(rng, *A.ishape)
        cg = opkit.LowRankRecon(A, y, 0.1, prior=prior, x0=x0, show_pbar=False).alg
        stand_in.events.clear()
        for _ in range(3):
            cg.update()
        assert (stand_in.events["download"], stand_in.events["upload"]) == (3, 0), A.route


def test_the_batch_shrinks_to_the_memory_that_is_left(stand_in, series):
    M, y = series
    expected = On(0, M.H)(y)
    launches, stand_in.largest = stand_in.events.pop("extract"), 40_000
    assert error(On(0, M.H)(y), expected) < 1e-5
    assert stand_in.events["extract"] > launches
    with pytest.raises(MemoryError, match="needs 2 MB"):
        cuda.batch_buffer(8, (2**17,), sp.to_device(y, 0))
