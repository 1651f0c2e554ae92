import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import opkit
from opkit.simulation import lattice_mask, line_mask, poisson_mask
from opkit.simulation.low_field import add_noise, crop_or_pad
from opkit.simulation.masks import PATTERNS, RADIUS_DECAY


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
    with pytest.raises(opkit.InputError, match=r"takes 3700 points, but .* only 2500 of 10000"):
        poisson_mask((100, 100), 4, (100, 37))
    with pytest.raises(opkit.InputError, match="two sizes within"):
        poisson_mask((100, 10), 4, (12, 12))


@pytest.mark.parametrize("acceleration", [4, 6])
def test_a_narrow_matrix_gets_its_acceleration(acceleration):
    masks = [line_mask(80, acceleration, 0.08, pattern) for pattern in PATTERNS]
    for mask in *masks, lattice_mask(80, acceleration):
        assert abs(mask.sum() - 80 / acceleration) <= 0.5
    assert poisson_mask((512, 80), acceleration, (24, 24)).sum() == round(512 * 80 / acceleration)


def test_a_lattice_has_its_count_spacing_and_centre():
    for lines in range(8, 70):
        for acceleration in 1, 1.1, 1.5, 2, 2.7, 3, 4, 8:
            mask = lattice_mask(lines, acceleration)
            assert mask.sum() == round(lines / acceleration)
            assert mask[lines // 2]
            gaps = np.diff(np.flatnonzero(mask))
            if acceleration % 1:
                assert np.ptp(gaps) <= 1
            else:
                assert (gaps[1:-1] == acceleration).all()  # an outermost line may have wrapped
    assert (sum(lattice_mask(12, 3, repetition=rep) for rep in range(3)) == 1).all()


def test_the_poisson_disc_that_sigpy_never_finishes():
    mask = poisson_mask((64, 64), 8, (12, 12), seed=7)
    assert mask.sum() == 512
    assert mask[26:38, 26:38].all()
    assert mask[16:48, 16:48].sum() - 144 > 2 * mask[:8].sum() * (32**2 - 144) / (8 * 64)
    assert np.array_equal(mask, poisson_mask((64, 64), 8, (12, 12), seed=7))
    assert not np.array_equal(mask, poisson_mask((64, 64), 8, (12, 12), seed=8))


@given(st.integers(1, 40), st.integers(1, 40), st.floats(0, 1), st.floats(0, 100))
def test_a_poisson_disc_has_the_exact_count(rows, columns, share, falloff):
    acceleration = (rows * columns) ** share
    mask = poisson_mask((rows, columns), acceleration, falloff=falloff)
    assert mask.sum() == round(rows * columns / acceleration)
    assert mask[rows // 2, columns // 2]


@given(st.floats(3, 30), st.floats(0, 5), st.integers(0, 99))
def test_a_poisson_disc_has_neither_close_pairs_nor_holes(acceleration, falloff, seed):
    mask = poisson_mask((51, 36), acceleration, (0, 0), falloff=falloff, seed=seed)
    taken, free = np.argwhere(mask), np.argwhere(~mask)

    def radius(points):
        return 1 + falloff * np.hypot(*((points - [25, 18]) / [25.5, 18]).T)

    spacing = cdist(taken, taken) / np.minimum.outer(radius(taken), radius(taken))
    closest = spacing[np.triu_indices(len(taken), 1)].min()
    widest_hole = (cdist(free, taken).min(axis=1) / radius(free)).max()
    assert closest >= RADIUS_DECAY * widest_hole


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
