import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import opkit
from opkit.calibration import decay_map, field_map
from opkit.simulation import phantom, spiral
from tests.reference import error, noise, sense_matrix

SPACING = 0.0025


def echoes(image, field_hz, decay=0, coils=8, sigma=0):
    rng = np.random.default_rng(0)
    first = phantom.coil_maps(len(image), coils) * image
    second = first * np.exp(-(decay + 2j * np.pi * field_hz) * SPACING)
    return [(x + sigma * noise(rng, *x.shape)).astype(np.complex64) for x in (first, second)]


@given(
    shape=st.lists(st.integers(1, 9), min_size=1, max_size=3),
    hz=st.floats(-195, 195),
    decay=st.floats(-50, 200),
    scale=st.sampled_from([1e-9, 1, 1e9]),
)
def test_a_uniform_field_and_decay_are_exact(shape, hz, decay, scale):
    first = scale * noise(np.random.default_rng(0), 3, *shape)
    second = first * np.complex64(np.exp(-(decay + 2j * np.pi * hz) * SPACING))
    for function, expected in (field_map, hz), (decay_map, max(decay, 0)):
        result = function(first, second, SPACING)
        assert (result.shape, result.dtype) == (tuple(shape), np.float32)
        assert np.allclose(result, expected, atol=0.01)


@pytest.mark.parametrize("coils", [1, 8, 32])
def test_noisy_air_gets_a_smooth_field_within_the_range_of_the_tissue(coils):
    head, truth = phantom.head(64), phantom.field_map(64)
    field = field_map(*echoes(head, truth, coils=coils, sigma=0.03), SPACING)
    tissue, air = head > 0.2, head < 1e-4
    assert np.sqrt(np.mean((field - truth)[tissue] ** 2)) < 3
    assert np.ptp(field) < 1.05 * np.ptp(truth[tissue])
    assert np.abs(np.diff(field)[air[:, 1:] & air[:, :-1]]).max() < 8


def test_noise_does_not_bias_the_decay():
    head = phantom.head(96)
    decay = decay_map(*echoes(head, 50, decay=100, sigma=0.1), SPACING)
    assert decay[head > 0.5].mean() == pytest.approx(100, rel=0.04)


def test_the_field_map_corrects_a_spiral():
    head, truth, maps = phantom.head(32), phantom.field_map(32), phantom.coil_maps(32, 2)
    coord, times = spiral(32, 2, 900, [0, 0.5]), np.linspace(0, 0.008, 900)
    y = (sense_matrix(maps, coord, times, truth) @ head.ravel()).reshape(2, 2, -1)
    field = field_map(*echoes(head, truth, sigma=0.01), SPACING)

    def image_error(field_hz):
        A = opkit.Sense(maps, coord=coord, times=times, field_hz=field_hz)
        return error(opkit.SenseRecon(A, y, max_iter=15, show_pbar=False).run(), head)

    assert image_error(field) < image_error(0 * field) / 3


@pytest.mark.parametrize("function", [field_map, decay_map])
@pytest.mark.parametrize(
    ("first", "second", "spacing", "message"),
    [
        (np.ones((2, 4, 4)), np.ones((2, 4, 5)), 0.002, "second has shape"),
        (np.ones(4), np.ones(4), 0.002, r"expected \(coil, \*image\)"),
        (np.ones((2, 4)), np.ones((2, 4)), 2.46, "spacing is 2.46"),
        (np.ones((2, 4)), np.ones((2, 4)), 0, "spacing is 0"),
        (np.zeros((2, 4)), np.ones((2, 4)), 0.002, "no signal"),
    ],
)
def test_bad_input_is_refused(function, first, second, spacing, message):
    with pytest.raises(opkit.InputError, match=message):
        function(first, second, spacing)
