import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opkit import InputError
from opkit.calibration import density_weights
from opkit.simulation import spiral
from tests.reference import error, fourier_matrix, positions


def radial(shape, spokes, samples):
    """Spokes in random directions, which no formula has the weights of."""
    directions = np.random.default_rng(0).normal(size=(spokes, 1, len(shape)))
    directions /= np.linalg.norm(directions, axis=-1, keepdims=True)
    return directions * np.linspace(-0.5, 0.5, samples)[:, None] * shape


@pytest.mark.parametrize(
    ("shape", "coord"),
    [
        ((32, 32), spiral(32, arms=4, samples=900, turns=np.arange(4) / 4)),
        ((21, 28), radial((21, 28), 150, 57)),
        ((21, 28, 1), np.pad(radial((21, 28), 150, 57), [(0, 0), (0, 0), (0, 1)])),
        ((9, 10, 11), radial((9, 10, 11), 400, 23)),
    ],
)
def test_the_weighted_adjoint_returns_the_image_at_its_own_scale(shape, coord):
    radius = np.linalg.norm(positions(shape), axis=1)
    image = np.cos(np.pi * radius) ** 2 * (radius < 0.5)
    weights = density_weights(coord.astype(np.float32), shape)
    assert (weights.shape, weights.dtype) == (coord.shape[:-1], np.float32)
    assert weights.min() > 0
    A = fourier_matrix(shape, coord).reshape(weights.size, -1)
    assert error((weights.ravel() * (A @ image)).conj() @ A * (radius < 0.5), image) < 0.04


@given(shape=st.lists(st.integers(4, 9), min_size=1, max_size=3), averages=st.integers(1, 3))
def test_the_averages_of_a_grid_share_a_weight_of_one(shape, averages):
    coord = np.stack([positions(shape) * shape] * averages)
    assert np.allclose(density_weights(coord, shape, iterations=3), 1 / averages, rtol=0.01)


def test_gaps_are_not_filled_by_large_weights():
    assert density_weights(radial((64, 64), 4, 64), (64, 64)).max() < 2


@pytest.mark.parametrize(
    ("coord", "message"),
    [
        (np.zeros((2, 50)), r"expected \(\*samples, 2\)"),
        (radial((32, 32), 9, 9) / 32, "coord"),
        (radial((32, 32), 9, 9) * 4, "coord"),
    ],
)
def test_bad_input_is_refused(coord, message):
    with pytest.raises(InputError, match=message):
        density_weights(coord, (32, 32))
