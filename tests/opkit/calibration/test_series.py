import numpy as np
import pytest

import opkit
from opkit.calibration import centre_kspace, espirit, temporal_basis
from opkit.calibration.strength import noise_level, roughness
from opkit.io import Repetition
from opkit.simulation import phantom, spiral
from tests import raw
from tests.reference import error, noise


@pytest.mark.parametrize(
    ("reps", "rank", "rows"), [(24, 3, 400), (24, 17, 900), (200, 5, 300), (6, 1, 99)]
)
@pytest.mark.parametrize("level", [0, 0.3])
def test_the_rank_is_where_the_signal_meets_the_noise(rng, reps, rank, rows, level):
    series = noise(rng, reps, rank) @ noise(rng, rank, rows) * 1e-9
    spectrum = temporal_basis(series + level * 1e-9 * noise(rng, reps, rows))
    assert spectrum.rank == rank
    projection = opkit.TemporalBasis((rows,), spectrum.basis[:, :rank])
    assert error(projection(projection.H(series)), series) <= 1e-5 + level / 4


def test_a_series_with_no_noise_floor_keeps_every_column():
    assert temporal_basis(np.diag([1, 0.1, 0.01]).repeat(50, axis=1)).rank == 3


def test_maps_from_spirals_with_shot_phases_and_a_field(rng):
    head, maps = raw.head_and_maps(48, 48, 6)
    physics = {
        "times": np.linspace(0, 0.02, 900),
        "field_hz": phantom.field_map(48),
        "shot_phase": phantom.shot_phases(48, 4, rng),
    }
    coord = spiral(48, 4, 900, np.arange(4) / 4)
    kspace = opkit.Sense(maps, coord=coord, **physics)(head)
    estimate = espirit(centre_kspace(kspace, coord, (48, 48), **physics), (48, 48))
    assert np.abs(np.vecdot(estimate, maps, axis=0))[head > 0.1].min() > 0.995
    with pytest.raises(opkit.InputError, match="does not fully sample"):
        centre_kspace(kspace[:, :1], coord[:1], (48, 48))


@pytest.mark.parametrize("coils", [1, 4, 32])
@pytest.mark.parametrize("cartesian", [True, False])
def test_noise_and_roughness_from_the_data_alone(rng, coils, cartesian):
    head, maps = raw.head_and_maps(96, 96, coils)
    coord = None if cartesian else spiral(96, 4, 3600, np.arange(2) / 2)
    clean = opkit.Sense(maps, coord=coord)(head)
    noisy = Repetition(clean + 0.02 * noise(rng, *clean.shape) / 2**0.5, coord)
    assert noise_level([noisy], head.shape) == pytest.approx(0.02, rel=0.15)
    assert noise_level([Repetition(clean, coord)], head.shape) < 1e-3
    expected = np.linalg.norm(opkit.Roughness(head.shape)(head)) ** 2 / head.size
    assert roughness([noisy], head.shape, 0.02) == pytest.approx(expected, rel=0.5)
