import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import opkit
from tests.reference import assert_matches, error, noise, random_model, sense_matrix

FITTED = ["svd", "minmax", "histo"]


def decaying_model(rng, shape, fastest=150, **options):
    return {**random_model(rng, shape, **options), "r2star": rng.uniform(0, fastest, shape)}


@pytest.mark.parametrize(
    ("method", "tol"), [*((m, tol) for m in FITTED for tol in (1e-3, 1e-5)), ("hanning", 1e-2)]
)
@pytest.mark.parametrize("shape", [(15, 22), (4, 5, 3)])
@pytest.mark.parametrize("with_field", [False, True])
def test_every_method_is_within_tol_of_the_direct_sum(rng, with_field, shape, method, tol):
    model = decaying_model(rng, shape)
    if not with_field:
        del model["field_hz"]
    A = opkit.Sense(**model, tol=tol, method=method)
    assert A.segmentation.error <= tol
    assert_matches(A, sense_matrix(**model), tol)


@pytest.mark.parametrize(("options", "tol"), [({"exact": True}, 1e-12), ({"tol": 1e-8}, 1e-8)])
def test_double_precision_with_times_for_each_shot(rng, options, tol):
    model = decaying_model(rng, (15, 22))
    model["times"] = model["times"] + np.array([[0], [-0.005]])
    assert_matches(opkit.Sense(**model, **options), sense_matrix(**model), tol, np.complex128)


@given(
    shape=st.lists(st.integers(1, 11), min_size=1, max_size=3).map(tuple),
    slowest=st.floats(0, 1000),
    spread=st.floats(0, 1000),
    method=st.sampled_from(FITTED),
    seed=st.integers(0, 2**16),
)
def test_any_shape_and_rates(shape, slowest, spread, method, seed):
    model = decaying_model(np.random.default_rng(seed), shape, spread, samples=30)
    model["r2star"] += slowest
    assert_matches(opkit.Sense(**model, method=method), sense_matrix(**model), 1e-3)


@pytest.mark.parametrize("method", FITTED)
@pytest.mark.parametrize("tol", [1e-3, 1e-5])
def test_tol_holds_for_every_voxel_of_clustered_maps_with_outliers(rng, tol, method):
    field_hz = np.concatenate([rng.normal(0, 10, 3000), rng.normal(-440, 2, 20)])
    r2star, times = rng.lognormal(3, 1.2, 3020).clip(0, 2000), np.linspace(0.004, 0.024, 600)
    transform = opkit.DFT((3020,), np.zeros((600, 1)))
    T = opkit.TimeSegmentation(transform, field_hz, times, tol, r2star=r2star, method=method)
    exact = np.exp(-np.outer(r2star + 2j * np.pi * field_hz, times))
    residual = T.segmentation.spatial.host.T @ T.segmentation.temporal.host - exact
    assert (np.linalg.norm(residual, axis=1) <= tol * np.linalg.norm(exact, axis=1)).all()


def test_one_time_constant_leaves_one_over_e():
    decay = {"r2star": [[50]], "times": [0.02]}
    for A in (
        opkit.Sense(np.ones((1, 1, 1)), coord=[[[0, 0]]], **decay),
        opkit.DFT((1, 1), [[0, 0]], **decay),
        opkit.TimeSegmentation(opkit.FFT((1, 1)), **decay),
    ):
        assert A(np.ones((1, 1))).item() == pytest.approx(1 / np.e)


def test_equal_rates_and_rates_outside_the_coil_maps_cost_no_segments(rng):
    model = random_model(rng, (15, 22))
    model["maps"][:, 0] = 0
    r2star, x = np.zeros((15, 22)), noise(rng, 15, 22)
    plain = opkit.Sense(**model)
    assert np.array_equal(opkit.Sense(**model, r2star=r2star)(x), plain(x))
    r2star[0], r2star[1:] = 3000, 30
    A = opkit.Sense(**model, r2star=r2star)
    assert A.segmentation.count == plain.segmentation.count
    assert error(A(x), plain(x) * np.exp(-30 * model["times"])) < 1e-3


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"r2star": np.full((6, 8), -1)}, "r2star goes down to -1"),
        ({"r2star": np.full((6, 8), np.inf)}, "r2star holds NaN or infinite"),
        ({"r2star": np.full((6, 8), 1j)}, "r2star has dtype complex128"),
        ({"r2star": np.ones((3, 4))}, r"r2star has shape \(3, 4\), expected \(6, 8\)"),
        ({"r2star": np.full((6, 8), 3e4)}, "expected 1/s"),
        ({"field_hz": None, "times": None}, "r2star needs times"),
        (dict.fromkeys(["coord", "times", "field_hz", "shot_phase"]), "need coord"),
    ],
)
def test_bad_arguments_are_named(rng, changes, message, exact):
    with pytest.raises(opkit.InputError, match=message):
        opkit.Sense(**decaying_model(rng, (6, 8)) | changes, exact=exact)


def test_time_segmentation_needs_something_to_segment():
    with pytest.raises(opkit.InputError, match="neither field_hz nor r2star"):
        opkit.TimeSegmentation(opkit.FFT((4,)), times=np.zeros(4))
