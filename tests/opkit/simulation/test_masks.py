import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import opkit
from opkit.simulation import line_mask
from opkit.simulation.low_field import add_noise, crop_or_pad
from opkit.simulation.masks import PATTERNS


@given(st.integers(20, 512), st.floats(1, 8), st.sampled_from(PATTERNS), st.integers(0, 99))
def test_a_mask_has_the_asked_rate_and_centre(lines, acceleration, pattern, seed):
    mask = line_mask(lines, acceleration, 0.1, pattern, seed)
    central = round(lines * 0.1)
    assert mask.sum() == round(lines / acceleration)
    assert mask[lines // 2 - central // 2 :][:central].all()
    assert np.array_equal(mask, line_mask(lines, acceleration, 0.1, pattern, seed))


def test_the_patterns_differ_as_named():
    def spread(pattern):
        masks = [line_mask(240, 4, 0.1, pattern, seed) for seed in range(20)]
        return np.abs(np.nonzero(masks)[1] - 120).mean()

    assert spread("gaussian") < 0.9 * spread("uniform")
    assert np.ptp(np.diff(np.flatnonzero(line_mask(240, 8, 0.04, "regular")[:110]))) <= 1


def test_a_centre_over_the_budget_is_refused():
    with pytest.raises(opkit.InputError, match="allows only 25 of 100"):
        line_mask(100, 4, 0.37)


def test_noise_follows_each_contrasts_own_power(rng):
    kspace = np.ones((2, 1, 200, 200), np.complex64) * np.reshape([1, 30], (2, 1, 1, 1))
    added = add_noise(kspace, 10, rng) - kspace
    for part in added.real, added.imag:
        assert part.var(axis=(1, 2, 3)) == pytest.approx([0.05, 45], rel=0.03)


@pytest.mark.parametrize("shape", [(4, 9), (5, 8)])
def test_crop_or_pad_keeps_the_centre(shape):
    image = np.zeros((7, 6))
    image[3, 3] = 1
    assert crop_or_pad(image, shape)[shape[0] // 2, shape[1] // 2] == 1
