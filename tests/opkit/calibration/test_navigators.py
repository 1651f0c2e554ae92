import numpy as np
import pytest
import sigpy as sp
from hypothesis import given
from hypothesis import strategies as st

import opkit
from opkit.calibration import shot_phases
from opkit.simulation import phantom, spiral
from tests.reference import error, noise, positions, sense_matrix


def navigate(image, maps, phase, low, sigma):
    kspace = sp.fft(maps * image * np.exp(1j * phase[:, None]), axes=(2, 3))
    centre = sp.resize(kspace, (*kspace.shape[:2], *low))
    centre += sigma * noise(np.random.default_rng(0), *centre.shape)
    return sp.ifft(centre, axes=(2, 3)).astype(np.complex64)


def phase_error(actual, expected):
    """In radians, less the phase that all shots share."""
    difference = np.exp(1j * (actual - expected))
    return np.angle(difference * difference.mean(axis=0).conj())


@given(
    sizes=st.lists(st.tuples(st.integers(4, 9), st.integers(1, 15)), min_size=1, max_size=3),
    scale=st.sampled_from([1e-9, 1, 1e9]),
)
def test_a_phase_ramp_is_interpolated_exactly(sizes, scale):
    low, shape = zip(*sizes, strict=True)

    def ramp(shape):
        return np.multiply.outer([0, 1], 2 * np.pi * positions(shape).sum(axis=1).reshape(shape))

    phase = shot_phases((scale * np.exp(1j * ramp(low)[:, None])).astype(np.complex64), shape)
    assert phase.dtype == np.float32
    assert np.abs(phase_error(phase, ramp(shape))).max() < 1e-4


@pytest.mark.parametrize(("sigma", "tolerance"), [(0, 0.03), (0.3, 0.08)])
def test_shots_that_cancel_in_the_mean_are_told_apart(rng, sigma, tolerance):
    head, truth = phantom.head(63), phantom.shot_phases(63, 2, rng)
    truth = np.concatenate([truth, truth + np.pi])
    phase = shot_phases(navigate(head, phantom.coil_maps(63, 4), truth, (16, 19), sigma), (63, 63))
    assert phase_error(phase, truth)[:, head > 0.1].std() < tolerance


def test_a_single_shot_has_no_phase(rng):
    assert np.array_equal(shot_phases(noise(rng, 1, 3, 5, 6)), np.zeros((1, 5, 6)))


def test_the_phases_correct_a_multishot_spiral(rng):
    head, maps, truth = phantom.head(32), phantom.coil_maps(32, 2), phantom.shot_phases(32, 3, rng)
    coord = spiral(32, 3, 600, np.arange(3) / 3)
    y = (sense_matrix(maps, coord, shot_phase=truth) @ head.ravel()).reshape(2, 3, -1)
    phase = shot_phases(navigate(head, maps, truth, (16, 16), 0.01), head.shape)

    def image_error(shot_phase):
        A = opkit.Sense(maps, coord=coord, shot_phase=shot_phase)
        return error(abs(opkit.SenseRecon(A, y, max_iter=15, show_pbar=False).run()), head)

    assert image_error(phase) < 0.2 * image_error(None)


@pytest.mark.parametrize(
    ("navigators", "shape", "message"),
    [
        (np.ones((2, 4)), None, r"expected \(shot, coil, \*low\)"),
        (np.ones((2, 4, 4)), (8, 8), "expected 1 axes"),
        (np.zeros((2, 1, 4, 4)), None, "all zero"),
    ],
)
def test_bad_input_is_refused(navigators, shape, message):
    with pytest.raises(opkit.InputError, match=message):
        shot_phases(navigators, shape)
