import os
import shutil
import subprocess

import numpy as np
import pytest
import scipy.ndimage
import sigpy as sp
from hypothesis import given
from hypothesis import strategies as st

import opkit
from opkit.calibration import espirit
from opkit.calibration.region import calibration_region
from tests.reference import error, noise, positions


def scene(shape, coils=8):
    """A textured ellipsoid, or a slab of one, and loops around it in two rings."""
    p = positions(shape).T.reshape(-1, *shape)
    x, y, z = (*p, 0)[:3]
    depth = 0.4 if min(shape) > 8 else 2
    image = ((x / 0.4) ** 2 + (y / 0.33) ** 2 + (z / depth) ** 2 < 1) * (1 + np.sin(20 * x + y) / 3)
    loop = np.arange(coils).reshape(-1, *[1] * len(shape))
    offset = x + 1j * y - 0.8 * np.exp(2j * np.pi * loop / coils)
    maps = offset / (abs(offset) ** 2 + (z - 0.3 * (-1) ** loop) ** 2) ** 1.5
    return image, maps / np.linalg.norm(maps, axis=0)


def scan(image, maps, sigma=0.003):
    kspace = sp.fft(maps * image, axes=range(1, maps.ndim))
    return (kspace + sigma * noise(np.random.default_rng(0), *maps.shape)).astype(np.complex64)


def map_error(actual, expected, image):
    """In the object, with each voxel's phase left free. A cropped voxel counts in full."""
    actual, expected = actual[:, image > 0], expected[:, image > 0]
    assert np.allclose(np.linalg.norm(actual, axis=0), 1, atol=1e-5)
    return error(actual * np.sign(np.sum(actual.conj() * expected, axis=0)), expected)


@pytest.mark.parametrize(
    ("shape", "coils"),
    [
        ((64, 64), 2),
        ((45, 71), 8),
        ((50, 33), 32),
        *[((33, 40, z), 4) for z in (1, 2, 3, 6)],
        ((20, 25, 14), 4),
    ],
)
def test_maps_are_the_true_ones_in_the_object_and_zero_far_from_it(shape, coils):
    image, truth = scene(shape, coils)
    kspace = scan(image, truth)
    before = kspace.copy()
    maps = espirit(kspace)
    assert (maps.shape, maps.dtype) == (truth.shape, np.complex64)
    assert map_error(maps, truth, image) < 0.025
    assert not maps[:, 0, 0].any()
    assert np.array_equal(kspace, before)


def test_maps_are_the_eigenvectors_of_the_dense_problem():
    image, truth = scene((57, 62), 4)
    kspace = scan(image, truth).astype(complex)
    block = kspace[:, *calibration_region(kspace, 24)]
    patches = [block[:, i : i + 6, j : j + 6].ravel() for i, j in np.ndindex(19, 19)]
    left, singular, _ = np.linalg.svd(np.transpose(patches))
    kernels = left[:, singular**2 >= 0.001 * singular[0] ** 2].reshape(4, 36, -1)
    waves = np.exp(2j * np.pi * positions(image.shape) @ np.indices((6, 6)).reshape(2, -1)) / 6
    vectors, roots, _ = np.linalg.svd(np.einsum("vt,ctk->vck", waves, kernels), full_matrices=False)

    maps = espirit(kspace)
    assert maps.dtype == np.complex128
    assert map_error(maps, vectors[..., 0].T.reshape(truth.shape), image) < 1e-3
    assert np.mean(maps.any(axis=0).ravel() != (roots[:, 0] ** 2 >= 0.8)) < 0.002


@pytest.mark.parametrize(("width", "tolerance"), [(6, 0.1), (8, 0.05), (13, 0.03), (24, 0.02)])
def test_a_small_block_gives_maps_of_any_size(width, tolerance):
    image, truth = scene((63, 50))
    kspace = scan(image, truth)
    block = sp.resize(kspace, (8, width, width))
    assert map_error(espirit(block, image.shape), truth, image) < tolerance
    assert map_error(espirit(kspace, width=width), truth, image) < tolerance


@pytest.mark.parametrize("shift", [(8, 0), (-8, 11)])
def test_an_echo_off_the_matrix_centre_gives_the_same_maps(shift):
    kspace = scan(*scene((64, 56)))
    kspace[..., 1:20:2] = kspace[..., 37::2] = 0
    assert error(espirit(np.roll(kspace, shift, (1, 2))), espirit(kspace)) < 1e-5


@given(
    corner=st.tuples(st.integers(0, 20), st.integers(0, 15)),
    sides=st.tuples(st.integers(8, 20), st.integers(8, 20)),
    seed=st.integers(0, 99),
)
def test_the_region_is_the_fully_sampled_block_that_holds_the_peak(corner, sides, seed):
    rng = np.random.default_rng(seed)
    block = tuple(slice(start, start + side) for start, side in zip(corner, sides, strict=True))
    kspace = 1.0 * (rng.random((41, 36)) < 0.15)
    kspace[block] = 1
    kspace[tuple(rng.integers(part.start, part.stop) for part in block)] = 50
    assert calibration_region(kspace[None], 24) == block


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_the_scale_of_the_data_does_not_matter(scale):
    kspace = scan(*scene((40, 40)))
    assert error(espirit(kspace * scale), espirit(kspace)) < 1e-3


@pytest.mark.parametrize("coils", [2, 8, 32])
@pytest.mark.parametrize("sigma", [0.05, 0.3, 1.0])
def test_noise_never_crops_tissue(coils, sigma):
    image, truth = scene((64, 64), coils)
    tolerance = 0.02 + 0.15 * sigma * coils**0.5  # in proportion to the noise of all coils
    assert map_error(espirit(scan(image, truth, sigma)), truth, image) < tolerance


def test_dim_tissue_beside_a_bright_spot_is_kept():
    image, truth = scene((64, 64))
    image[38:52, 25:39] *= 30
    assert map_error(espirit(scan(image, truth, sigma=1e-4)), truth, image) < 0.05


def test_the_phase_is_smooth_where_a_coil_is_blind():
    image, truth = scene((64, 64))
    x, y = positions(image.shape).T.reshape(2, 64, 64)
    truth[0] *= 2 * (x + 1j * y - 0.1)
    truth[1] = 0
    maps = espirit(scan(image, truth))
    for step in (1, 0), (0, 1):
        turn = np.sum(maps * np.roll(maps, step, (1, 2)).conj(), axis=0)
        assert np.abs(np.angle(turn[image > 0])).max() < 0.2


def test_one_coil_has_a_flat_map(rng):
    assert np.array_equal(espirit(noise(rng, 1, 9, 8), (5, 7)), np.ones((1, 5, 7)))


def test_an_empty_slice_of_a_slab_has_no_maps():
    image, truth = scene((32, 32), 4)
    maps = espirit(np.stack([scan(image, truth)] * 2, axis=-1))
    assert not maps[..., 0].any()
    assert map_error(maps[..., 1], truth, image) < 0.025


def test_brain_agrees_with_bart(reference_data, tmp_path):
    if not shutil.which("bart") and not os.environ.get("CI"):
        pytest.skip("BART is not installed")
    kspace = np.load(reference_data / "brain8" / "cartesian_ksp.npy")
    opkit.io.write_cfl(tmp_path / "kspace.cfl", np.moveaxis(kspace, 0, -1)[:, :, None])
    for command in "ecalib -m1 kspace maps", "pics -S -l2 -r0.01 -i100 kspace maps image":
        subprocess.run(["bart", *command.split()], cwd=tmp_path, check=True, capture_output=True)
    their_maps = np.moveaxis(opkit.io.read_array(tmp_path / "maps.cfl").squeeze(), -1, 0)
    theirs = opkit.io.read_array(tmp_path / "image.cfl").squeeze()
    head = scipy.ndimage.binary_fill_holes(abs(theirs) > 0.1 * np.percentile(abs(theirs), 99))

    maps = espirit(kspace)
    maps *= np.sign(np.vdot(maps[:, head], their_maps[:, head]))  # one phase for all voxels
    assert error(maps[:, head], their_maps[:, head]) < 0.03

    # BART's penalty is r/2 |x|^2, which is one more block of the model here.
    A = opkit.Sense(maps, mask=kspace.any(axis=0))
    ridge = opkit.Vstack([A, 0.1 * opkit.Mask(A.ishape, True)])
    y = np.concatenate([kspace.ravel(), np.zeros(head.size, kspace.dtype)])
    image = opkit.SenseRecon(ridge, y, max_iter=100, show_pbar=False).run()
    assert error(-image[head], theirs[head]) < 0.03  # BART's FFT has the other sign at this size


@pytest.mark.parametrize(
    ("kspace", "options", "message"),
    [
        (np.ones((4, 32, 32)) * (np.arange(32) % 2), {}, r"no fully sampled centre.*\(24, 1\)"),
        (np.zeros((4, 32, 32)), {}, "all zero"),
        (np.full((4, 32, 32), np.nan), {}, "NaN"),
        (np.ones((32, 32)), {}, "2-D or 3-D"),
        (np.ones((4, 32, 32)), {"shape": (8, 8, 8)}, "expected 2 axes"),
        (np.ones((4, 32, 32)), {"width": 3}, "width is 3"),
        (np.ones((4, 32, 32)), {"kernel": 1}, "kernel is 1"),
        (np.ones((4, 32, 32)), {"threshold": 0}, "threshold is 0"),
        (np.ones((4, 32, 32)), {"crop": 2}, "crop is 2"),
    ],
)
def test_bad_input_is_refused(kspace, options, message):
    with pytest.raises(opkit.InputError, match=message):
        espirit(kspace, **options)
