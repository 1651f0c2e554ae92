import gc
import weakref

import numpy as np
import pytest
import sigpy as sp

import opkit
from tests.reference import (
    assert_matches,
    error,
    lowrank_matrix,
    noise,
    random_model,
    sense_matrix,
)


@pytest.mark.parametrize("tol", [1e-3, 1e-5])
@pytest.mark.parametrize("shape", [(15, 22), (5, 12, 9)])
@pytest.mark.parametrize("shots", [(2, 2, 2), (1, 3, 2)])
def test_is_within_tol_of_the_direct_sum(rng, shape, shots, tol):
    models = [random_model(rng, shape, shots=count) for count in shots]
    for rep, model in enumerate(models):
        model["times"] *= 1 + 0.2 * rep
    basis = noise(rng, 3, 2, dtype=complex)
    M = opkit.LowRank([opkit.Sense(**model, tol=tol) for model in models], basis)
    assert M.oshape == ([3, 4, 2, 90] if len(set(shots)) == 1 else [4 * 6 * 90])
    assert_matches(M, lowrank_matrix([sense_matrix(**model) for model in models], basis), tol)


def test_takes_any_linops_as_frames(rng):
    matrices = [noise(rng, rows, 6, dtype=complex) for rows in (3, 8)]
    basis, U = noise(rng, 2, 2), noise(rng, 2, 6, 1)
    M = opkit.LowRank([sp.linop.MatMul((6, 1), matrix) for matrix in matrices], basis)
    assert_matches(M, lowrank_matrix(matrices, basis), 1e-6)
    parts = M.split(M(U))
    assert error(parts[1], matrices[1] @ M.expand(U)[1]) < 1e-6
    assert np.array_equal(M.join(parts), M(U))


def test_frames_share_what_they_have_in_common(rng):
    model = random_model(rng, (15, 22))
    first, second = (opkit.Sense(**{k: v.copy() for k, v in model.items()}) for _ in range(2))
    assert first.segmentation is second.segmentation
    assert first.signal.maps is second.signal.maps
    assert first.signal.coord is second.signal.coord
    assert first.model.gridding.plan is second.model.gridding.plan


def test_is_freed_without_the_garbage_collector(rng):
    frame = opkit.Sense(**random_model(rng, (15, 22)))
    M = opkit.LowRank([frame] * 2, np.eye(2))
    y = M(noise(rng, *M.ishape))
    maps = weakref.ref(frame.signal.maps)
    opkit.LowRankRecon(M, y, max_iter=1, show_pbar=False).run()  # compiling leaves cycles
    gc.collect()
    gc.disable()
    try:
        opkit.LowRankRecon(M, y, beta=1, max_iter=2, show_pbar=False).run()
        del frame, M
        assert maps() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("frames", "basis", "message"),
    [
        ([], np.ones((1, 1)), "at least one Linop"),
        ([np.ones(4)], np.ones((1, 1)), r"frames\[0\] has type ndarray"),
        ([opkit.FFT((4,)), opkit.FFT((5,))], np.eye(2), r"input of frames\[1\]"),
        ([opkit.FFT((4,))] * 3, np.eye(2), "each of the 3 frames"),
        ([opkit.FFT((4,))] * 2, np.ones((2, 3)), "rank at most rep"),
        ([opkit.FFT((4,))] * 2, np.full((2, 1), np.nan), "basis holds NaN"),
    ],
)
def test_bad_arguments_are_named(frames, basis, message):
    with pytest.raises(opkit.InputError, match=message):
        opkit.LowRank(frames, basis)
