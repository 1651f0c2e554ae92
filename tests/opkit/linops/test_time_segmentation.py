import numpy as np
import pytest

import opkit
from tests.reference import assert_matches, error, random_model, sense_matrix

FITTED = ["svd", "minmax", "histo"]


def phase_model(field_hz, times, **options):
    """The approximation to exp(-2 pi i f t) as (voxel, time), and its segmentation."""
    transform = opkit.DFT(field_hz.shape, np.zeros((len(times), 1)))
    fit = opkit.TimeSegmentation(transform, field_hz, times, **options).segmentation
    return fit.spatial.host.T @ fit.temporal.host, fit


@pytest.mark.parametrize(
    ("method", "tol"), [*((m, tol) for m in FITTED for tol in (1e-3, 1e-5)), ("hanning", 1e-2)]
)
@pytest.mark.parametrize("shape", [(15, 22), (4, 4, 4)])
def test_every_method_reaches_tol(rng, shape, method, tol):
    model = random_model(rng, shape)
    A = opkit.Sense(**model, tol=tol, method=method)
    assert A.segmentation.error <= tol
    assert_matches(A, sense_matrix(**model), tol)


@pytest.mark.parametrize("method", [*FITTED, "hanning"])
def test_the_reported_error_is_the_true_one(rng, method):
    field_hz, times = rng.normal(300, 30, 2000), np.linspace(0.004, 0.02, 900)
    model, fit = phase_model(field_hz, times, segments=5, method=method)
    squared = np.abs(model - np.exp(-2j * np.pi * np.outer(field_hz, times))) ** 2
    assert fit.count == 5
    worst = np.sqrt(max(squared.mean(axis=0).max(), squared.mean(axis=1).max()))
    assert fit.error == pytest.approx(worst, rel=0.2)


@pytest.mark.parametrize("method", FITTED)
def test_clustered_frequencies_and_times_with_gaps(rng, method):
    field_hz = np.concatenate([rng.normal(0, 3, 3000), rng.normal(-440, 2, 20)])
    times = np.concatenate([np.linspace(0, 0.004, 300), np.linspace(0.02, 0.024, 300)])
    model, _ = phase_model(field_hz, times, tol=1e-5, method=method)
    residual = np.abs(model - np.exp(-2j * np.pi * np.outer(field_hz, times)))
    assert np.sqrt((residual**2).mean(axis=1)).max() <= 1e-5


def test_the_count_is_the_fewest_and_ignores_an_offset(rng):
    field_hz, times = rng.uniform(-60, 140, 500), np.linspace(0, 0.02, 400)
    _, fit = phase_model(field_hz, times)
    assert phase_model(field_hz + 300, times + 0.05)[1].count == fit.count
    assert phase_model(field_hz, times, segments=fit.count - 1)[1].error > 1e-3


@pytest.mark.parametrize("method", [*FITTED, "hanning"])
@pytest.mark.parametrize("segments", [None, 8])
@pytest.mark.parametrize("constant", ["field", "times"])
def test_a_constant_field_or_time_is_exact(method, segments, constant):
    field_hz = np.full(9, 200.0) if constant == "field" else np.linspace(0, 99, 9)
    times = np.full(50, 0.01) if constant == "times" else np.linspace(0, 0.02, 50)
    model, fit = phase_model(field_hz, times, method=method, segments=segments)
    assert error(model, np.exp(-2j * np.pi * np.outer(field_hz, times))) < 1e-9
    assert segments or fit.count == 1


def test_minmax_is_least_squares_over_the_voxels_on_knots_that_span_the_readout(rng):
    field_hz, times = rng.normal(0, 40, 700), np.linspace(0.001, 0.015, 60)
    design = np.exp(-2j * np.pi * np.outer(field_hz, np.linspace(0.001, 0.015, 4)))
    exact = np.exp(-2j * np.pi * np.outer(field_hz, times))
    model, _ = phase_model(field_hz, times, segments=4, method="minmax")
    assert error(model, design @ np.linalg.lstsq(design, exact)[0]) < 1e-7


def test_hanning_blends_neighbouring_knots_with_a_raised_cosine():
    field_hz, times = np.array([-40.0, 40.0]), np.linspace(0, 0.008, 9)
    model, _ = phase_model(field_hz, times, segments=3, method="hanning")
    knots = np.exp(-2j * np.pi * np.outer(field_hz, [0, 0.004, 0.008]))
    near = (1 + np.cos(np.pi / 4)) / 2
    assert error(model[:, ::4], knots) < 1e-12
    assert error(model[:, 5], knots @ [0, near, 1 - near]) < 1e-12


def test_hanning_refuses_a_tol_out_of_its_reach(rng):
    with pytest.raises(opkit.InputError, match="hanning needs over 1024"):
        opkit.Sense(**random_model(rng, (8, 8)), method="hanning", tol=1e-5)
