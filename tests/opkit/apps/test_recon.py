import numpy as np
import pytest

import opkit
from tests.reference import (
    difference_matrix,
    error,
    lowrank_matrix,
    noise,
    random_model,
    sense_matrix,
)

QUIET = {"show_pbar": False}


def dense_solve(matrix, y, penalty, beta, weights=1.0):
    adjoint = matrix.conj().T * weights
    return np.linalg.solve(
        adjoint @ matrix + beta * penalty.conj().T @ penalty, adjoint @ y.ravel()
    )


@pytest.mark.parametrize(
    ("shape", "axes"), [((7, 10), None), ((3, 6, 5), None), ((3, 6, 5), (1, 2))]
)
@pytest.mark.parametrize("weighted", [False, True])
def test_sense_recon_matches_a_dense_solve(rng, shape, axes, weighted):
    model = random_model(rng, shape)
    A = opkit.Sense(**model, tol=1e-5)
    y, weights = noise(rng, *A.oshape), rng.uniform(0, 2, 90) if weighted else None
    x = opkit.SenseRecon(A, y, 3.0, 200, weights=weights, penalty_axes=axes, **QUIET).run()
    flat = np.tile(weights, 8) if weighted else 1.0
    expected = dense_solve(sense_matrix(**model), y, difference_matrix(shape, axes), 3.0, flat)
    assert x.dtype == np.complex64
    assert error(x.ravel(), expected) < 1e-4


@pytest.mark.parametrize("shape", [(7, 10), (3, 6, 5)])
def test_lowrank_recon_matches_a_dense_solve_with_a_skewed_basis_and_unequal_frames(rng, shape):
    models = [random_model(rng, shape, shots=shots) for shots in (1, 2, 1)]
    basis = noise(rng, 3, 2) * [1, 3]
    M = opkit.LowRank([opkit.Sense(**model, tol=1e-5) for model in models], basis)
    y, weights = [noise(rng, *frame.oshape) for frame in M.frames], [0.5, 1.0, np.full(90, 2.0)]
    U = opkit.LowRankRecon(M, y, 3.0, 400, tol=0, weights=weights, **QUIET).run()
    expected = dense_solve(
        lowrank_matrix([sense_matrix(**model) for model in models], basis),
        M.join(y),
        lowrank_matrix([difference_matrix(shape)] * 3, basis),
        3.0,
        np.repeat([0.5, 1, 2], [part.size for part in y]),
    )
    assert error(U.ravel(), expected) < 1e-4


@pytest.mark.parametrize("skew", [np.diag([1, 0.03, 0.001]), np.ones((3, 3)) + 0.01j * np.eye(3)])
def test_a_skewed_basis_converges_like_an_orthonormal_one(rng, skew):
    frames = [opkit.Sense(**random_model(rng, (7, 10))) for _ in range(4)]
    basis, series = np.linalg.qr(noise(rng, 4, 3)).Q, []
    y = noise(rng, 4, *frames[0].oshape)
    for M in opkit.LowRank(frames, basis), opkit.LowRank(frames, basis @ skew):
        U = opkit.LowRankRecon(M, y, 0.5, 5, **QUIET).run()
        series.append(M.expand(opkit.LowRankRecon(M, y, 0.5, 5, x0=U, **QUIET).run()))
    assert error(*series) < 1e-3


def test_dependent_columns_share_their_image(rng):
    M, U = opkit.LowRank([opkit.FFT((4,))] * 2, [[1, 1], [2, 2]]), np.ones((2, 4))
    assert error(opkit.LowRankRecon(M, M(U), **QUIET).run(), U) < 1e-9


def test_beta_means_the_same_in_both_apps(rng):
    frames = [opkit.Sense(**random_model(rng, (7, 10))) for _ in range(2)]
    M = opkit.LowRank(frames, [[2, 1j], [0, 1]])
    y = noise(rng, *M.oshape)
    series = M.expand(opkit.LowRankRecon(M, y, 5.0, 200, **QUIET).run())
    for image, A, data in zip(series, frames, y, strict=True):
        assert error(image, opkit.SenseRecon(A, data, 5.0, 200, **QUIET).run()) < 1e-3


@pytest.mark.parametrize(
    ("data", "maps"),
    [
        (1e-25, 1),
        (1e-8, 1),
        (1e9, 1e9),
        (1e25, 1),
        (1, 1e-9),
        (1, 1e-25),
        (1e-25, 1e-25),
        (1, 1e25),
    ],
)
def test_any_scale(rng, data, maps):
    model, x = random_model(rng, (7, 10)), noise(rng, 7, 10)
    y = opkit.Sense(**model)(x) * data
    A = opkit.Sense(**{**model, "maps": model["maps"] * maps})
    assert error(opkit.SenseRecon(A, y, **QUIET).run(), x.astype(complex) * data / maps) < 1e-4


@pytest.mark.parametrize(
    ("data", "maps", "beta"),
    [(1, 1e-36, 0), (1e-30, 1e-50, 0), (1e20, 1e-25, 0), (1e-25, 1e25, 0), (1e-25, 1e-25, 1)],
)
def test_a_scale_out_of_range_is_an_error_and_not_a_zero_image(data, maps, beta):
    A = opkit.Sense(np.full((1, 4, 4), maps))
    with pytest.raises(FloatingPointError, match="check its scale"):
        opkit.SenseRecon(A, np.full((1, 4, 4), data, np.complex64), beta, **QUIET).run()


@pytest.mark.parametrize("guess", [None, 1e3])
def test_stops_before_diverging_on_one_flat_coil(rng, guess):
    A = opkit.Sense(np.ones((1, 64, 60)), mask=rng.random(60) < 0.3)
    y, x0 = noise(rng, *A.oshape), guess and guess * A.N(noise(rng, 64, 60))
    x = opkit.SenseRecon(A, y, max_iter=500, tol=0, x0=x0, **QUIET).run()
    assert error(x, A.H(y)) < (1e-2 if guess else 1e-5)


def test_stops_before_diverging_on_too_few_samples(rng):
    model = random_model(rng, (15, 22), coils=1, shots=1)
    A = opkit.Sense(**model, tol=1e-5)
    y = noise(rng, *A.oshape)
    x = opkit.SenseRecon(A, y, max_iter=2000, tol=0, **QUIET).run()
    assert error(x.ravel(), np.linalg.pinv(sense_matrix(**model)) @ y.ravel()) < 1e-3


def test_history_stopping_and_initial_guess(rng):
    A = opkit.Sense(**random_model(rng, (7, 10)))
    y = noise(rng, *A.oshape)
    app = opkit.SenseRecon(A, y, tol=1e-3, **QUIET)
    x = app.run()
    assert app.converged
    assert app.residuals[0] == 1
    assert app.residuals[-1] <= 1e-3 < app.residuals[-2]
    assert app.residuals[-1] == pytest.approx(error(A.N(x), A.H(y)), rel=1e-2)

    cut_short = opkit.SenseRecon(A, y, max_iter=2, **QUIET)
    cut_short.run()
    assert (len(cut_short.residuals), cut_short.converged) == (3, False)

    guess = x.copy()
    warm = opkit.SenseRecon(A, y, x0=guess, **QUIET)
    warm.run()
    assert warm.residuals[0] == pytest.approx(app.residuals[-1], rel=1e-2)
    assert np.array_equal(guess, x)


def test_no_signal_gives_a_zero_image():
    A = opkit.Sense(np.ones((1, 4, 4)))
    assert not opkit.SenseRecon(A, np.zeros((1, 4, 4)), **QUIET).run().any()


def test_draws_a_progress_bar(rng, capsys):
    opkit.SenseRecon(opkit.FFT((4,)), noise(rng, 4)).run()
    assert "residual=" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": np.full((1, 4, 6), np.nan)}, "y holds NaN"),
        ({"y": np.ones((4, 6))}, r"y has shape \(4, 6\), expected \(1, 4, 6\)"),
        ({"beta": -1}, "beta is -1"),
        ({"max_iter": 2.5}, "max_iter is 2.5"),
        ({"weights": -np.ones(6)}, "none below 0"),
        ({"weights": np.ones(4)}, r"weights has shape \(4,\)"),
        ({"x0": np.ones(6)}, r"x0 has shape \(6,\)"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(opkit.InputError, match=message):
        opkit.SenseRecon(opkit.Sense(np.ones((1, 4, 6))), **{"y": np.ones((1, 4, 6)), **arguments})


def test_lowrank_recon_needs_a_lowrank():
    with pytest.raises(opkit.InputError, match="expected a LowRank"):
        opkit.LowRankRecon(opkit.FFT((4,)), np.ones(4))
