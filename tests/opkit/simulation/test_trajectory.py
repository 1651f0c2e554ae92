import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import opkit
from opkit.simulation import epi, lattice_mask, phantom, radial, spiral_interleaves, stack

FULL = {
    "spiral": lambda shape, **options: spiral_interleaves(shape, 3, **options),
    "radial": radial,
    "golden": lambda shape, **options: radial(shape, golden=True, **options),
    "epi": lambda shape, **options: epi(shape, 3, **options)[0],
}


def head(shape):
    """Smooth enough to have nothing in the corners of k-space."""
    x, y = ((np.arange(size) - size // 2) / size for size in shape)
    return np.exp(-((np.hypot(x[:, None] / 0.36, y / 0.3)) ** 4) + 6j * y) * (1 + x[:, None])


def direct_sum(image, coord):
    positions = [(np.arange(size) - size // 2) / size for size in image.shape]
    waves = [np.exp(-2j * np.pi * coord[..., [axis]] * p) for axis, p in enumerate(positions)]
    axes = "zxy"[-image.ndim :]
    terms = ",".join(f"sm{axis}" for axis in axes)
    return np.einsum(f"{axes},{terms}->sm", image, *waves, optimize=True) / np.sqrt(image.size)


def recovery_error(image, coord):
    A = opkit.Sense(np.ones((1, *image.shape), np.complex64), coord=coord)
    y = direct_sum(image, coord)[None].astype(np.complex64)
    x = opkit.SenseRecon(A, y, max_iter=60, show_pbar=False).run()
    return np.linalg.norm(x - image) / np.linalg.norm(image)


@pytest.mark.parametrize("name", FULL)
@pytest.mark.parametrize("image", [phantom.head(36), head((25, 18)), head((16, 27))])
def test_one_coil_recovers_a_phantom_only_at_full_sampling(name, image):
    full = recovery_error(image, FULL[name](image.shape))
    assert full < 0.03
    assert recovery_error(image, FULL[name](image.shape, acceleration=3)) > 2 * full


@pytest.mark.parametrize(("name", "turn"), [("spiral", 0.38), ("golden", 0.1), ("epi", 0)])
def test_a_full_stack_recovers_a_volume(name, turn):
    image = np.multiply.outer([1, 0.2j, -0.5], head((20, 15)))
    assert recovery_error(image, stack(FULL[name]((20, 15)), image.shape, turn=turn)) < 0.03


@given(st.integers(1, 8), st.floats(1, 4), st.integers(0, 50), st.integers(0, 9))
def test_spiral_windings_lie_the_acceleration_apart(shots, acceleration, repetition, seed):
    k = spiral_interleaves((96, 96), shots, acceleration, repetition=repetition, seed=seed)
    k = k @ [1, 1j]
    crosses = (k.imag[:, :-1] < 0) & (k.imag[:, 1:] >= 0)
    assert np.diff(np.sort(np.abs(k[:, 1:][crosses]))).mean() == pytest.approx(acceleration, 0.02)
    assert np.abs(np.diff(k)).max() < 0.505
    assert np.abs(k).max() == pytest.approx(48)


def test_spokes_have_their_count_and_angles():
    def steps(coord):
        ends = coord[:, 0] @ [1, 1j]
        return np.angle(ends[1:] / ends[:-1], deg=True)

    assert steps(radial((64, 64), 4)) == pytest.approx([180 / 25] * 24)
    golden = [radial((64, 64), 4, golden=True, repetition=rep, seed=3) for rep in range(3)]
    assert steps(np.concatenate(golden)) == pytest.approx([111.246] * 74, abs=1e-3)
    assert not golden[0][:, 64].any()


@pytest.mark.parametrize("name", FULL)
def test_repetitions_fill_each_others_gaps(name):
    image = head((24, 18))
    coords = [FULL[name](image.shape, acceleration=3, repetition=rep) for rep in range(5)]
    assert recovery_error(image, np.concatenate(coords)) < 0.03


@pytest.mark.parametrize("name", ["spiral", "radial", "golden"])
def test_the_seed_decides_the_angle(name):
    first, again, other = (FULL[name]((16, 16), seed=seed) for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.allclose(first, other)


def test_epi_runs_back_and_forth_with_even_times():
    coord, times = epi((3, 8), shots=2, acceleration=2, echo_spacing=6e-4)
    assert coord[..., 0].tolist() == [[-1, 0, 1, 1, 0, -1]] * 2
    assert coord[:, ::3, 1].tolist() == [[-4, 0], [-2, 2]]
    assert times * 1e4 == pytest.approx(np.array([[0, 2, 4, 6, 8, 10], [3, 5, 7, 9, 11, 13]]))


def test_a_stack_skips_and_turns_partitions():
    coord = stack([[[4, 0]]], (6, 8, 4), lattice_mask(6, 2), turn=0.25)
    assert coord[:, 0] == pytest.approx(np.array([[-2, 4, 0], [0, 0, 2], [2, -4, 0]]))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: radial((8, 8, 8)), r"expected \(x, y\)"),
        (lambda: radial((8, 8), 0.5), "acceleration is 0.5"),
        (lambda: spiral_interleaves((8, 8), 0), "shots is 0"),
        (lambda: epi((8, 30), 4), "divisor of the 30 lines"),
        (lambda: stack(np.ones((5, 2)), (4, 8, 8)), "coord has shape"),
        (lambda: stack(radial((8, 8)), (4, 8, 8), [1, 0]), "mask has shape"),
        (lambda: stack(radial((8, 8)), (2, 8, 8), [0, 0]), "at least one partition"),
    ],
)
def test_bad_arguments_are_refused(call, words):
    with pytest.raises(opkit.InputError, match=words):
        call()
