import gc
import itertools
import weakref

import numpy as np
import pytest
import sigpy as sp
from hypothesis import given
from hypothesis import strategies as st

import opkit
from opkit.apps.wavelet import UndecimatedHaar
from opkit.simulation import phantom, spiral
from tests.reference import error, lowrank_matrix, noise, random_model, sense_matrix

QUIET = {"show_pbar": False}
NAMES = ["tv", "wavelet", "llr"]

# Each prior, written from its definition as terms (weight, rows). On a series X (voxel, frame), a
# term costs weight |rows @ X|, in the nuclear norm for llr and else in the Frobenius norm.


def tv_terms(shape, axes):
    voxels = np.eye(np.prod(shape)).reshape(*shape, -1)
    steps = [np.diff(voxels, axis=a, append=voxels.take([-1], a)) for a in axes]
    return [(1, rows) for rows in np.stack(steps, -2).reshape(-1, len(axes), np.prod(shape))]


def wavelet_terms(shape, axes):
    terms = []
    for width in 2, 4:
        widths = [min(width, 2 ** int(np.log2(n))) if a in axes else 1 for a, n in enumerate(shape)]
        for signs in itertools.product(*([1, -1] if w == width else [1] for w in widths)):
            for corner in np.ndindex(*(np.array(shape) - widths + 1)) if -1 in signs else ():
                atom = np.ones(())
                for n, start, w, sign in zip(shape, corner, widths, signs, strict=True):
                    line = np.zeros(n)
                    line[start : start + w] = np.where(np.arange(w) < w / 2, 1, sign) / w**0.5
                    atom = np.multiply.outer(atom, line)
                terms.append((1 / np.prod(widths), atom.reshape(1, -1)))
    return terms


def llr_terms(shape, axes):
    terms = []
    for shift in 0, 2, 4, 6:
        tiles = [
            (index + shift) // 8 * (shape[a] > 8) if a in axes else index
            for a, index in enumerate(np.indices(shape))
        ]
        labels = np.ravel_multi_index(tiles, shape).ravel()
        terms += [(1 / 4, np.eye(labels.size)[labels == label]) for label in np.unique(labels)]
    return terms


TERMS = {"tv": tv_terms, "wavelet": wavelet_terms, "llr": llr_terms}


def dual_solve(matrix, y, beta, prior, shape, axes, basis):
    """Accelerated projected ascent on the dual problem, until the duality gap closes."""
    terms = TERMS[prior](shape, axes)
    height = max(len(rows) for _, rows in terms)
    K = np.stack([np.pad(w * rows, [(0, height - len(rows)), (0, 0)]) for w, rows in terms])
    K, blocks = K.reshape(-1, K.shape[-1]).astype(complex), (len(K), height, len(basis))
    inverse, b = np.linalg.inv(matrix.conj().T @ matrix), matrix.conj().T @ y.ravel()
    root = np.kron(basis.conj(), np.linalg.cholesky(K.T @ K + 1e-9 * np.eye(K.shape[1])).T)
    step = 1 / np.linalg.norm(root @ inverse @ root.conj().T, 2)

    def primal(dual):
        U = inverse @ (b - (K.T @ dual.reshape(len(K), -1) @ basis).T.ravel())
        return U, (K @ U.reshape(basis.shape[1], -1).T @ basis.conj().T).reshape(blocks)

    def project(dual):
        if prior != "llr":
            return dual / np.maximum(np.linalg.norm(dual, axis=(1, 2), keepdims=True) / beta, 1)
        u, singular, vh = np.linalg.svd(dual, full_matrices=False)
        return u * np.minimum(singular, beta)[:, None] @ vh

    dual = ahead = np.zeros(blocks, complex)
    for k in range(400):
        previous, dual = dual, project(ahead + step * primal(ahead)[1])
        ahead = dual + k / (k + 5) * (dual - previous)
    U, images = primal(dual)
    cost = beta * np.linalg.norm(images, "nuc" if prior == "llr" else None, axis=(1, 2)).sum()
    assert cost - np.vdot(dual, images).real < 1e-4 * cost
    assert error(inverse @ b, U) > 0.1  # the prior matters
    return U


@pytest.mark.parametrize("prior", NAMES[:2])
@pytest.mark.parametrize(
    ("shape", "axes"), [((7, 10), (0, 1)), ((3, 6, 5), (0, 1, 2)), ((3, 6, 5), (1, 2))]
)
def test_sense_recon_matches_the_dual_solution(rng, prior, shape, axes):
    model = random_model(rng, shape)
    A = opkit.Sense(**model, tol=1e-5)
    y, weights = noise(rng, *A.oshape), rng.uniform(0.5, 2, 90)
    app = opkit.SenseRecon(A, y, 3, 300, prior=prior, weights=weights, penalty_axes=axes, **QUIET)
    x, root = app.run(), np.tile(weights, 8) ** 0.5
    matrix = root[:, None] * sense_matrix(**model)
    assert x.dtype == np.complex64
    expected = dual_solve(matrix, root * y.ravel(), 3, prior, shape, axes, np.eye(1))
    assert error(x.ravel(), expected) < 1e-3


@pytest.mark.parametrize("prior", NAMES)
@pytest.mark.parametrize(("shape", "axes"), [((9, 10), (0, 1)), ((2, 11, 3), (1, 2))])
def test_lowrank_recon_penalises_the_series_whatever_the_basis(rng, prior, shape, axes):
    models, basis = [random_model(rng, shape) for _ in range(3)], noise(rng, 3, 2) * [1, 3]
    M = opkit.LowRank([opkit.Sense(**model, tol=1e-5) for model in models], basis)
    y, beta = noise(rng, *M.oshape), 12 if prior == "llr" else 4
    U = opkit.LowRankRecon(M, y, beta, 200, prior=prior, penalty_axes=axes, **QUIET).run()
    matrix = lowrank_matrix([sense_matrix(**model) for model in models], basis)
    assert U.dtype == np.complex64
    assert error(U.ravel(), dual_solve(matrix, y, beta, prior, shape, axes, basis)) < 1e-3


def test_llr_takes_the_unpenalised_axes_as_frames(rng):
    models = [random_model(rng, (9, 10)) for _ in range(3)]
    A = opkit.BlockDiagonal([opkit.Sense(**model, tol=1e-5) for model in models])
    y = noise(rng, *A.oshape)
    matrix = lowrank_matrix([sense_matrix(**model) for model in models], np.eye(3))
    expected = dual_solve(matrix, y, 12, "llr", (9, 10), (0, 1), np.eye(3)).reshape(3, 9, 10)
    x = opkit.SenseRecon(A, y, 12, 200, prior="llr", penalty_axes=(1, 2), **QUIET).run()
    assert error(x, expected) < 1e-3
    last = A * sp.linop.Transpose((9, 10, 3), (2, 0, 1))
    x = opkit.SenseRecon(last, y, 12, 200, prior="llr", penalty_axes=(0, 1), **QUIET).run()
    assert error(x, expected.transpose(1, 2, 0)) < 1e-3


def test_llr_of_one_image_shrinks_each_blocks_own_singular_values(rng):
    y = noise(rng, 5, 7)
    u, singular, vh = np.linalg.svd(y.astype(complex), full_matrices=False)
    x = opkit.SenseRecon(opkit.Mask((5, 7), True), y, 2, prior="llr", **QUIET).run()
    assert error(x, u * np.maximum(singular - 2, 0) @ vh) < 1e-4


@pytest.mark.parametrize("scale", [1, 1e-9])
def test_a_prox_acts_on_the_coefficients_and_meets_its_optimality_condition(rng, scale):
    models, basis = [random_model(rng, (5, 6)) for _ in range(3)], noise(rng, 3, 2) * [1, 2]
    M = opkit.LowRank([opkit.Sense(**model, tol=1e-5) for model in models], basis)
    y, prior = noise(rng, *M.oshape) * scale, sp.prox.L1Reg(M.ishape, 4)
    U = opkit.LowRankRecon(M, y, 4 * scale, 300, prior=prior, **QUIET).run().ravel()
    matrix = lowrank_matrix([sense_matrix(**model) for model in models], basis)
    pull, active = matrix.conj().T @ (y.ravel() - matrix @ U) / (16 * scale), U != 0
    assert 5 < active.sum() < 55
    assert error(pull[active], U[active] / abs(U[active])) < 1e-3
    assert abs(pull[~active]).max() <= 1


def test_a_prox_that_is_no_norm_sees_the_callers_units(rng):
    y = 1e6 * noise(rng, 5, 6)
    A, ridge, ball = 300 * opkit.FFT((5, 6)), sp.prox.L2Reg((5, 6), 2), sp.prox.L2Proj((5, 6), 7)
    x = opkit.SenseRecon(A, y, 5e4, prior=ridge, **QUIET).run()
    assert error(x, A.H(y) / (300**2 + 1e5)) < 1e-4
    x = opkit.SenseRecon(A, y, prior=ball, **QUIET).run()
    assert error(x, 7 * A.H(y) / np.linalg.norm(A.H(y))) < 1e-3


def small_series(rng):
    frames = [opkit.Sense(**random_model(rng, (9, 10))) for _ in range(3)]
    M = opkit.LowRank(frames, noise(rng, 3, 2))
    return M, noise(rng, *M.oshape)


@pytest.mark.parametrize("prior", NAMES)
def test_is_repeatable_at_any_scale_and_precision(rng, prior):
    M, y = small_series(rng)

    def solve(y, beta):
        return opkit.LowRankRecon(M, y, beta, 12, prior=prior, **QUIET).run()

    before, U = y.copy(), solve(y, 4)
    assert np.array_equal(solve(y, 4), U)
    assert np.array_equal(y, before)
    for scale in 1e-25, 1e-9, 1e9:
        assert error(solve(y * scale, 4 * scale).astype(complex) / scale, U) < 1e-4
    double = solve(y.astype(complex), 4)
    assert double.dtype == np.complex128
    assert error(double, U) < 1e-4


@pytest.mark.parametrize("prior", NAMES)
def test_history_stopping_and_initial_guess(rng, prior):
    M, y = small_series(rng)

    def start(y=y, beta=4, max_iter=200, **options):
        return opkit.LowRankRecon(M, y, beta, max_iter, prior=prior, **options, **QUIET)

    app, cut_short = start(tol=1e-3), start(max_iter=2)
    U, rough = app.run(), cut_short.run()
    assert app.converged
    assert app.residuals[0] == 1
    assert app.residuals[-1] <= 1e-3 < app.residuals[-2]
    assert (len(cut_short.residuals), cut_short.converged) == (3, False)
    assert error(start(max_iter=0, x0=U).run(), U) < 1e-6
    assert error(start(max_iter=2, x0=U).run(), U) < error(rough, U)
    assert error(start(x0=noise(rng, *U.shape), tol=1e-3).run(), U) < 1e-2
    assert not start(y=0 * y, x0=U).run().any()
    assert np.array_equal(start(beta=0).run(), opkit.LowRankRecon(M, y, 0, 200, **QUIET).run())


@pytest.mark.parametrize("prior", NAMES[:2])
def test_extreme_weights_reach_their_limits_on_a_singular_system(rng, prior):
    mask = np.arange(10) % 2 == 1
    A = opkit.Sense(np.ones((1, 7, 10)), mask=mask)
    y = A(noise(rng, 7, 10) + 3)
    weak, strong = (
        opkit.SenseRecon(A, y, beta, 400, prior=prior, tol=0, **QUIET).run()
        for beta in (1e-9, 1e30)
    )
    assert error(weak, A.H(y)) < 0.3
    assert error(A(weak), y) < 1e-4
    assert error(strong, np.full((7, 10), A.H(y).mean())) < 1e-3


@pytest.mark.parametrize(
    ("prior", "reps", "ratio", "gain"),
    [("tv", 1, 0.2, 0.85), ("wavelet", 1, 0.5, 0.9), ("llr", 1, 1.5, 1), ("llr", 8, 2, 0.85)],
)
def test_beats_the_best_quadratic_penalty_on_an_undersampled_phantom(rng, prior, reps, ratio, gain):
    size, sigma = 40, 0.03
    truth = phantom.head(size) * np.exp(1j * phantom.wave_phase(size, 24)[:reps] * (reps > 1))
    arms = spiral(size, 6, 430, 0.382 * np.arange(reps)[:, None] + [0, 0.5])
    A = opkit.BlockDiagonal([opkit.Sense(phantom.coil_maps(size, 4), coord=k) for k in arms])
    y = A(truth.astype(np.complex64)) + noise(rng, *A.oshape) * (sigma / 2**0.5)

    def score(prior, beta):
        app = opkit.SenseRecon(A, y, beta, prior=prior, penalty_axes=(1, 2), **QUIET)
        return error(app.run(), truth)

    quadratic = [score("roughness", beta) for beta in (0.001, 0.003, 0.01, 0.03, 0.1)]
    assert min(quadratic) < min(quadratic[0], quadratic[-1])
    assert score(prior, sigma * ratio) < gain * min(quadratic)


@pytest.mark.parametrize("prior", NAMES[:2])
def test_the_default_iterations_suffice_for_a_dense_centre(rng, prior):
    spokes = np.arange(-20, 20, 0.5) * np.exp(1.9416j * np.arange(14))[:, None]
    A = opkit.Sense(phantom.coil_maps(40, 4), coord=np.stack([spokes.real, spokes.imag], -1))
    y = A(phantom.head(40).astype(np.complex64)) + 0.02 * noise(rng, *A.oshape)
    x, limit = (opkit.SenseRecon(A, y, 0.01, n, prior=prior, **QUIET).run() for n in (50, 400))
    assert error(x, limit) < 5e-3


def test_is_freed_without_the_garbage_collector(rng):
    gc.disable()
    try:
        app = opkit.SenseRecon(opkit.FFT((4, 6)), noise(rng, 4, 6), 1, prior="tv", **QUIET)
        app.run()
        solver = weakref.ref(app.alg)
        del app
        assert solver() is None
    finally:
        gc.enable()


@given(shape=st.lists(st.integers(1, 9), min_size=1, max_size=3), seed=st.integers(0, 2**16))
def test_the_wavelet_transform_is_a_tight_frame_at_any_shape(shape, seed):
    rng, W = np.random.default_rng(seed), UndecimatedHaar(shape, range(len(shape)))
    x, y = noise(rng, *W.ishape, dtype=complex), noise(rng, *W.oshape, dtype=complex)
    assert error(W.H(W(x)), x) < 1e-12
    assert np.vdot(W(x), y) == pytest.approx(np.vdot(x, W.H(y)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prior": "l1"}, "prior is 'l1', expected one of roughness, tv, wavelet, llr"),
        ({"prior": "adaptive"}, "needs a first reconstruction as x0"),
        ({"prior": abs}, "prior is <built-in"),
        ({"prior": "llr", "penalty_axes": [1]}, "'llr' for one line of voxels"),
        ({"prior": "tv", "beta": [1.0]}, r"beta is \[1.0\], expected a finite number"),
        ({"prior": sp.prox.NoOp((4, 6))}, r"prior has shape \(4, 6\), expected \(1, 4, 6\)"),
        ({"prior": sp.prox.L2Reg((1, 4, 6), 1, y=np.nan)}, "the output of prior holds NaN"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    M = opkit.LowRank([opkit.FFT((4, 6))], [[1]])
    with pytest.raises(opkit.InputError, match=message):
        opkit.LowRankRecon(M, np.ones((1, 4, 6)), **{"beta": 1, **arguments})
