"""Raw scans that are valid but awkward, against their truth."""

import numpy as np
import pytest

import opkit
from opkit.calibration.strength import noise_level
from opkit.io import Repetition
from opkit.metrics import relative_error
from tests import raw

SIZE, COILS = 32, 6
SQUARE = SIZE, SIZE, 1, 160, 160, 5
HEAD, MAPS = raw.head_and_maps(SIZE, SIZE, COILS)
X = np.linspace(-0.5, 0.5, SIZE)


def noisy(rng, data):
    return data + 0.03 * (rng.normal(size=data.shape) + 1j * rng.normal(size=data.shape))


def write_series(rng, path, series, step):
    """Repetitions take every `step`-th line in turn."""
    lines = [
        raw.readout(kspace[:, line], line=line, repetition=rep, center_sample=SIZE // 2)
        for rep, image in enumerate(series)
        for kspace in [noisy(rng, raw.spectrum(MAPS * image))]
        for line in range(rep % step, SIZE, step)
    ]
    return raw.write_raw(path / "scan.h5", lines, SQUARE, centres=[SIZE // 2])


def lowrank_error(scan, series):
    opkit.recipes.lowrank(scan, scan.parent, progress=False)
    found = opkit.io.read_series(scan.parent, "Slice0_Avg0_Echo0_Phase0")[:, 0]
    return relative_error(abs(found), abs(np.array(series)))


def test_maps_come_from_the_steady_part_of_an_inversion_recovery(rng, tmp_path):
    series = [HEAD * (1 - 2 * np.exp(-(rep + 0.3) / (4 + 2 * np.tanh(8 * X)))) for rep in range(16)]
    assert lowrank_error(write_series(rng, tmp_path, series, 2), series) < 0.05


def test_interleaved_lines_of_unrelated_phase_are_not_pooled(rng, tmp_path):
    series = [HEAD * np.exp(2.4j * rep) for rep in range(12)]
    with pytest.raises(opkit.InputError, match="differ too much to be pooled"):
        lowrank_error(write_series(rng, tmp_path, series, 2), series)


def test_a_series_of_full_rank_keeps_it(rng, tmp_path):
    series = [HEAD * np.exp(8j * rep * X) for rep in range(3)]
    assert lowrank_error(write_series(rng, tmp_path, series, 1), series) < 0.02


def test_a_dead_coil_does_not_hide_the_noise(rng):
    kspace = noisy(rng, raw.spectrum(MAPS * HEAD))
    levels = [
        noise_level([Repetition(data)], HEAD.shape)
        for data in (kspace, np.vstack([kspace, 0 * kspace[:2]]))
    ]
    assert levels[1] == pytest.approx(levels[0])
    assert levels[0] > 0


@pytest.mark.parametrize("command", ["sense", "lowrank --compare"])
def test_an_empty_slice_among_good_ones(run, command):
    np.save("k.npy", raw.spectrum(MAPS * HEAD) * np.reshape([0, 1], (2, 1, 1, 1)))
    assert run(f"{command} -i k.npy -o out --axes slice,coil,x,y --coils 5")[0] == 0
    rep = "_Rep0" * (command == "sense")
    empty, good = (opkit.io.read_series("out", f"Slice{s}{rep}_Avg0_Echo0_Phase0") for s in (0, 1))
    assert not empty.any()
    assert relative_error(abs(good[0, 0]), abs(HEAD)) < 0.03


def spokes(count):
    angles, radii = 1.9416 * np.arange(count), np.arange(-SIZE, SIZE) / 2
    return radii[:, None] * np.stack([np.cos(angles), np.sin(angles)], -1)[:, None]


def on_spoke(images, spoke):
    x, y = (np.exp(-2j * np.pi * np.outer(k, np.arange(SIZE) / SIZE - 0.5)) for k in spoke.T)
    return np.einsum("cxs,sx->cs", images @ y.T, x)


@pytest.mark.parametrize("lines", [SIZE, 55])
@pytest.mark.parametrize(("units", "scale"), [("cycles/fov", 1), ("normalised", 1 / SIZE)])
def test_a_radial_header_that_counts_samples_and_spokes(run, lines, units, scale):
    image = np.exp(-(((X[:, None] - 0.1) / 0.2) ** 2 + (X / 0.1) ** 2))
    readouts = [
        raw.readout(on_spoke(image[None], k), traj=k * scale, line=line)
        for line, k in enumerate(spokes(55))
    ]
    raw.write_raw("scan.h5", readouts, (2 * SIZE, lines, 1, 320, 160, 5), SQUARE, kind="radial")
    assert run(f"sense -i scan.h5 -o out --units {units}")[0] == 0
    found = opkit.io.read_series("out", "Slice0_Rep0_Avg0_Echo0_Phase0")[0, 0]
    assert relative_error(found, image) < 0.05


@pytest.mark.parametrize("third_column", [np.zeros((64, 0)), np.zeros((64, 1)), np.ones((64, 1))])
def test_a_stacks_kz_can_come_from_its_counter(tmp_path, third_column):
    readouts = [
        raw.readout(np.ones((1, 64)), traj=np.hstack([k, third_column]), line=line, partition=z)
        for line, k in enumerate(spokes(2))
        for z in range(5)
    ]
    space = SIZE, SIZE, 5, 160, 160, 25
    path = raw.write_raw(tmp_path / "scan.h5", readouts, space, centres=(0, 2), kind="radial")
    with opkit.io.open_scan(path) as scan:
        coord = scan.read(scan.problems[0]).repetitions[0].coord
    assert (np.repeat([-2, -1, 0, 1, 2], 2) == coord[..., 0].T).all()
