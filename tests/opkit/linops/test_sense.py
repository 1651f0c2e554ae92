import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sigpy as sp
from hypothesis import example, given
from hypothesis import strategies as st

import opkit
from opkit import threads
from opkit.kernels import transform
from tests.reference import (
    assert_matches,
    error,
    fourier_matrix,
    noise,
    positions,
    random_model,
    sense_matrix,
)

SHAPES = [(16, 16), (15, 22), (5, 12, 9), (4, 4, 4)]


@pytest.mark.parametrize("tol", [1e-3, 1e-5])
@pytest.mark.parametrize("shape", SHAPES)
def test_is_within_tol_of_the_direct_sum(rng, shape, tol):
    model = random_model(rng, shape)
    assert_matches(opkit.Sense(**model, tol=tol), sense_matrix(**model), tol)


@pytest.mark.parametrize("shape", SHAPES[1:3])
def test_double_precision_reaches_the_smallest_tol(rng, shape):
    model = random_model(rng, shape)
    assert_matches(opkit.Sense(**model, tol=1e-8), sense_matrix(**model), 1e-8, np.complex128)


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("times_per_shot", [False, True])
@pytest.mark.parametrize("without", [(), ("field_hz",), ("shot_phase",), ("field_hz", "times")])
def test_each_term_is_optional(rng, without, times_per_shot, exact):
    model = random_model(rng, (15, 22))
    if times_per_shot:
        model["times"] = model["times"] + np.array([[0], [0.003]])
    model = {name: value for name, value in model.items() if name not in without}
    A = opkit.Sense(**model, exact=exact)
    assert_matches(A, sense_matrix(**model), 1e-6 if exact else 1e-3)


@pytest.mark.parametrize("coils", [1, 3, 6, 21])
def test_any_coil_count(rng, coils):
    model = random_model(rng, (15, 22), coils=coils)
    assert_matches(opkit.Sense(**model), sense_matrix(**model), 1e-3)


@given(
    shape=st.lists(st.integers(1, 11), min_size=1, max_size=3).map(tuple),
    offset_hz=st.floats(-500, 500),
    seed=st.integers(0, 2**16),
)
@example(shape=(2,), offset_hz=0.0, seed=156)
def test_any_shape_and_field_offset(shape, offset_hz, seed):
    rng = np.random.default_rng(seed)
    model = random_model(rng, shape, samples=30, offset_hz=offset_hz)
    A = opkit.Sense(**model)
    assert_matches(A, sense_matrix(**model), 1e-3)
    x, y = noise(rng, *A.ishape), noise(rng, *A.oshape)
    bound = 1e-5 * np.linalg.norm(A(x)) * np.linalg.norm(y)
    assert abs(np.vdot(A(x), y) - np.vdot(x, A.H(y))) <= bound


@pytest.mark.parametrize("tol", [1e-3, 1e-5])
def test_tol_holds_for_a_point_in_the_corner_at_the_extreme_field(rng, tol):
    model = random_model(rng, (40, 33), shots=1, samples=400)
    model["field_hz"] = rng.normal(0, 10, (40, 33))
    model["field_hz"][0, 0] = 250
    x = np.zeros((40, 33), np.complex64)
    x[0, 0] = 1
    assert error(opkit.Sense(**model, tol=tol)(x).ravel(), sense_matrix(**model)[:, 0]) <= tol


@pytest.mark.parametrize("depth", [6, 7, 11])
def test_stack_with_missing_partitions(rng, depth):
    model = random_model(rng, (depth, 8, 9), shots=3)
    model["coord"][..., 0] = np.array([[-3], [-1], [1]])
    assert_matches(opkit.Sense(**model), sense_matrix(**model), 1e-3)


@pytest.mark.parametrize("tol", [0.1, 1e-3])
def test_the_normal_of_a_singular_model_has_no_negative_eigenvalue(rng, tol):
    A = opkit.Sense(**random_model(rng, (7, 10), coils=1, samples=20), tol=tol)
    matrix = np.stack([A.N(x).ravel() for x in np.eye(70, dtype=np.complex64).reshape(-1, 7, 10)])
    eigenvalues = np.linalg.eigvalsh(matrix)
    assert error(matrix.conj().T, matrix) < 1e-5
    assert abs(eigenvalues[0]) < 1e-6 * eigenvalues[-1]


def test_off_resonance_sign():
    A = opkit.Sense(np.ones((1, 1, 1)), coord=[[[0, 0]]], times=[2.5e-3], field_hz=[[100]])
    assert A(np.ones((1, 1))).item() == pytest.approx(-1j)


def test_epi_shift_and_its_removal(rng):
    size, spacing = 16, 0.5e-3
    coord = (positions((size, size)) * size).round()[None]
    times = coord[..., 0] * spacing
    field_hz = np.full((size, size), 3 / (size * spacing))
    maps, x = np.ones((1, size, size)), noise(rng, size, size)
    A = opkit.Sense(maps, coord=coord, times=times, field_hz=field_hz)
    assert error(opkit.Sense(maps, coord=coord).H(A(x)), np.roll(x, 3, axis=0)) < 1e-5
    assert error(A.N(x), x) < 1e-5


def test_field_outside_the_coil_maps_costs_no_segments(rng):
    model = random_model(rng, (15, 22))
    model["maps"][:, 0] = 0
    clean = opkit.Sense(**model).segmentation.count
    model["field_hz"][0] = 5000
    A = opkit.Sense(**model)
    assert A.segmentation.count == clean
    assert_matches(A, sense_matrix(**model), 1e-3)


def test_equals_the_model_composed_by_hand(rng):
    model = random_model(rng, (15, 22))
    P = opkit.ShotPhase(model["shot_phase"])
    S = opkit.CoilMaps(model["maps"], P.oshape)
    F = opkit.NUFFT(S.oshape, model["coord"], per_shot=True)
    by_hand = opkit.TimeSegmentation(F, model["field_hz"], model["times"]) * S * P
    x = noise(rng, 15, 22)
    assert error(by_hand(x), opkit.Sense(**model)(x)) < 1e-5
    assert_matches(by_hand, sense_matrix(**model), 1e-3)


@pytest.mark.parametrize("mask_shape", [(), (9,), (6, 1), (6, 9)])
def test_cartesian(rng, mask_shape):
    maps = noise(rng, 3, 6, 9, dtype=complex)
    mask = rng.random(mask_shape) < 0.6 if mask_shape else None
    sampled = np.broadcast_to(True if mask is None else mask, (6, 9)).reshape(-1, 1)
    fourier = sampled * fourier_matrix((6, 9), positions((6, 9)) * (6, 9))
    matrix = np.vstack([fourier * coil.ravel() for coil in maps])
    assert_matches(opkit.Sense(maps, mask=mask), matrix, 1e-6)


@pytest.mark.parametrize(("workers", "grid_values"), [(1, 2**25), (5, 2**25), (2, 1)])
def test_threads_and_memory_limit_do_not_change_the_result(rng, monkeypatch, workers, grid_values):
    model, x = random_model(rng, (15, 22), coils=8), noise(rng, 15, 22)
    model["r2star"] = rng.uniform(0, 100, (15, 22))
    model["times"] = model["times"] + np.array([[0], [0.003]])
    expected = opkit.Sense(**model).N(x)
    monkeypatch.setattr(threads, "available", lambda: workers)
    monkeypatch.setattr(transform, "MAX_GRID_VALUES", grid_values)
    assert error(opkit.Sense(**model).N(x), expected) < 1e-5


def test_later_changes_to_the_arguments_reach_only_later_operators(rng):
    model, x = random_model(rng, (15, 22)), noise(rng, 15, 22)
    first, expected = opkit.Sense(**model), sense_matrix(**model) @ x.ravel()
    for array in model.values():
        array *= 0.9
    second = opkit.Sense(**model)
    assert error(first(x).ravel(), expected) < 1e-3
    assert error(second(x).ravel(), sense_matrix(**model) @ x.ravel()) < 1e-3


def test_takes_real_strided_and_byte_swapped_arrays(rng):
    model = random_model(rng, (15, 22))
    x = rng.normal(size=(22, 30)).astype(">f4").T[::2]
    odd = {k: np.asfortranarray(v.astype(v.dtype.newbyteorder(">"))) for k, v in model.items()}
    y = opkit.Sense(**odd)(x)
    assert y.dtype == np.complex64
    assert error(y.ravel(), sense_matrix(**model) @ x.ravel()) < 1e-3


def test_pickles_and_is_shared_by_threads(rng):
    A, x = opkit.Sense(**random_model(rng, (15, 22))), noise(rng, 15, 22)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(A.N, [x] * 8))
    expected = pickle.loads(pickle.dumps(A)).N(x)
    assert all(np.array_equal(result, expected) for result in results)


def test_runs_in_a_sigpy_app(rng):
    A, x = opkit.Sense(**random_model(rng, (6, 7))), noise(rng, 6, 7)
    assert error(sp.app.LinearLeastSquares(A, A(x), max_iter=30, show_pbar=False).run(), x) < 1e-3


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("maps", lambda maps: maps * np.nan, "maps holds NaN"),
        ("maps", lambda maps: maps[0, 0], r"maps has shape \(32,\)"),
        ("coord", lambda coord: coord * np.nan, "coord holds NaN"),
        ("coord", lambda coord: coord[0], r"expected \(shot, sample, 2\)"),
        ("coord", lambda coord: coord.transpose(0, 2, 1), r"coord has shape \(2, 2, 90\)"),
        ("coord", lambda coord: coord[..., ::-1], "image-axis order"),
        ("coord", lambda coord: coord / 0.24, "cycles/FOV"),
        ("coord", lambda coord: coord / (12, 32), "cycles/FOV"),
        ("coord", lambda coord: coord / (12, 32) * 2 * np.pi, "cycles/FOV"),
        ("coord", lambda coord: coord + 0j, "expected real numbers"),
        ("coord", lambda coord: None, "need coord"),
        ("times", lambda times: times * 1000, "expected seconds"),
        ("times", lambda times: times[1:], r"times has shape \(89,\)"),
        ("times", lambda times: None, "field_hz needs times"),
        ("field_hz", lambda field: field[::2, ::2], r"\(6, 16\), expected \(12, 32\)"),
        ("field_hz", lambda field: field * 1000, "check the units"),
        ("shot_phase", lambda phase: phase[:1], r"expected \(2, 12, 32\)"),
        ("shot_phase", lambda phase: np.exp(1j * phase), "expected real numbers"),
        ("mask", lambda _: np.ones(32), "both mask and coord"),
        ("tol", lambda _: 0, "tol is 0"),
        ("segments", lambda _: 0, "segments is 0"),
        ("method", lambda _: "linear", "method is 'linear'"),
    ],
)
def test_bad_arguments_are_named(rng, name, change, message):
    model = random_model(rng, (12, 32))
    with pytest.raises(opkit.InputError, match=message):
        opkit.Sense(**{**model, name: change(model.get(name))})
