import nibabel
import numpy as np
import pytest

import opkit
from opkit.io import ProblemKey, open_scan
from tests import raw
from tests.raw import oversampled, readout, spectrum, write_raw
from tests.reference import error, noise

SHAPES = [(9, 12), (10, 7)]  # (phase, read)


def space(rows, columns, depth=1):
    return columns, rows, depth, 2 * columns, 3 * rows, 4 * depth


def grid_of(path):
    with open_scan(path) as scan:
        return scan.read(scan.problems[0]).repetitions[0].kspace


def plain(k):
    return [readout(row, line=i, center_sample=k.shape[2] // 2) for i, row in enumerate(rows(k))]


def rows(k):
    return k.swapaxes(0, 1)


def unset_centre(k):
    return [readout(row, line=i) for i, row in enumerate(rows(k))]


def counters_from_five(k):
    counters = {"slice": 1, "repetition": 3, "contrast": 1, "average": 2, "partition": 4}
    return [readout(row, line=i + 5, **counters) for i, row in enumerate(rows(k))]


def discarded(k):
    fields = {"discard_pre": 2, "discard_post": 1, "center_sample": k.shape[2] // 2 + 2}
    padded = np.pad(k, [(0, 0), (0, 0), (2, 1)], constant_values=np.nan)
    return [readout(row, line=i, **fields) for i, row in enumerate(rows(padded))]


def reversed_lines(centre):
    def make(k):
        records = plain(k)
        for i in range(1, len(records), 2):
            fields = {"line": i, "center_sample": centre(k.shape[2])}
            records[i] = readout(k[:, i, ::-1], raw.REVERSE, **fields)
        return records

    return make


def among_other_readouts(k):
    junk = np.full((len(k), 5), 1e3)
    kinds = raw.NOISE, raw.DUMMY, raw.NAVIGATOR, raw.PHASE_CORRECTION, raw.CALIBRATION, 26, 28, 29
    others = [readout(junk, kind, line=2) for kind in kinds]
    return [*others, readout(junk, encoding_space_ref=1), *plain(k)[::-1]]


def with_a_normalised_trajectory(k):
    kx = np.linspace(-0.5, 0.5, k.shape[2])
    return [
        readout(row, line=i, traj=np.stack([kx, 0 * kx + i / 20], 1))
        for i, row in enumerate(rows(k))
    ]


def twice_in_segments(k):
    return [
        readout(row * (1 + d), line=i, segment=s)
        for s, d in enumerate([0.1, -0.1])
        for i, row in enumerate(rows(k))
    ]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "make",
    [
        plain,
        unset_centre,
        counters_from_five,
        discarded,
        reversed_lines(lambda n: n // 2),
        reversed_lines(lambda n: n - 1 - n // 2),
        reversed_lines(lambda n: 0),
        among_other_readouts,
        with_a_normalised_trajectory,
        twice_in_segments,
    ],
)
def test_every_way_to_store_a_grid(rng, tmp_path, shape, make):
    k = noise(rng, 3, *shape)
    path = write_raw(tmp_path / "raw.h5", make(k), space(*shape))
    with open_scan(path) as scan:
        assert (scan.problems, scan.repetitions) == ([ProblemKey()], 1)
    assert error(grid_of(path), k) < 1e-6


@pytest.mark.parametrize("shape", SHAPES)
def test_readout_oversampling_is_removed(rng, tmp_path, shape):
    images = noise(rng, 3, *shape)
    wide = oversampled(images) + 50 * (oversampled(np.ones(shape)) == 0)  # signal outside
    path = write_raw(
        tmp_path / "raw.h5", plain(spectrum(wide)), space(*wide.shape[1:]), space(*shape)
    )
    assert error(grid_of(path), spectrum(images)) < 1e-4


def test_partial_and_off_centre_encoding_with_missing_lines(rng, tmp_path):
    k, kept = noise(rng, 2, 5, 12, 14), np.zeros((5, 12, 14), bool)
    records = []
    for z, line in np.ndindex(4, 9):  # counters start at the first line that is measured
        if line != 6:
            kept[z + 1, line + 3, 4:] = True
            records.append(
                readout(k[:, z + 1, line + 3, 4:], partition=z, line=line, center_sample=3)
            )
    path = write_raw(tmp_path / "raw.h5", records, space(12, 14, 5), centres=(3, 1))
    assert np.array_equal(grid_of(path), k * kept)


def test_phase_correction_lines_remove_the_ghost(tmp_path):
    head, maps = raw.head_and_maps(20, 24, 2)
    k = spectrum(maps * head)
    delayed = spectrum(maps * head * np.exp(0.4j + 0.15j * np.arange(24)))[..., ::-1]
    records = plain(k)
    records[1::2] = [readout(delayed[:, i], raw.REVERSE, line=i) for i in range(1, 20, 2)]
    assert (
        error(grid_of(write_raw(tmp_path / "ghost.h5", records, space(20, 24), kind="epi")), k)
        > 0.3
    )
    records.append(readout(k[:, 10], raw.PHASE_CORRECTION))
    records.append(readout(delayed[:, 10], raw.PHASE_CORRECTION, raw.REVERSE))
    assert (
        error(grid_of(write_raw(tmp_path / "raw.h5", records, space(20, 24), kind="epi")), k) < 1e-4
    )


def test_calibration_lines_of_another_contrast_stay_apart(rng, tmp_path):
    k, other = noise(rng, 2, 2, 16, 10)
    lines = [readout(other[:, i], raw.CALIBRATION, line=i) for i in range(5, 11)]
    path = write_raw(tmp_path / "raw.h5", plain(k)[::2] + lines, space(16, 10))
    with open_scan(path) as scan:
        reference = scan.reference(ProblemKey())
    assert np.array_equal(reference, other * np.isin(np.arange(16), range(5, 11))[:, None])
    assert np.array_equal(grid_of(path), k * (np.arange(16) % 2 == 0)[:, None])


def test_the_readout_is_niftis_first_axis_and_the_affine_finds_a_marker(tmp_path):
    # Phase oversampling, half the phase resolution, and an oblique slab.
    image = np.zeros((1, 5, 10, 24))
    image[0, 3, 7, 9] = 1  # from the centre: 1 partition, 2 lines and -3 samples
    read, phase, normal = directions = np.array([[0, 0.6, 0.8], [1, 0, 0], [0, 0.8, -0.6]])
    place = dict(zip(("read_dir", "phase_dir", "slice_dir"), directions, strict=True))
    k = spectrum(image, 3)
    records = [
        readout(k[:, z, y], partition=z, line=y, position=[5, 6, 7], **place)
        for z, y in np.ndindex(5, 10)
    ]
    encoded, recon = (24, 10, 5, 48, 40, 15), (12, 16, 3, 24, 32, 9)
    opkit.recipes.sense(
        write_raw(tmp_path / "raw.h5", records, encoded, recon), tmp_path, progress=False
    )
    nifti = nibabel.load(tmp_path / "img_Slice0_Rep0_Avg0_Echo0_Phase0_mag.nii")
    values = nifti.get_fdata()[..., 0]
    assert (values.shape, nifti.header.get_zooms()[:3]) == ((12, 16, 3), (2, 2, 3))
    assert values.max() == pytest.approx(1, abs=1e-4)
    peak = np.unravel_index(values.argmax(), values.shape)
    lps = np.array([5, 6, 7]) - 3 * 2 * read + 2 * 4 * phase + 3 * normal
    assert np.allclose((nifti.affine @ [*peak, 1])[:3], lps * [-1, -1, 1], atol=1e-4)


RAMPS = (
    "<trajectoryDescription><userParameterLong><name>rampUpTime</name><value>90</value>"
    "</userParameterLong></trajectoryDescription>"
)


@pytest.mark.parametrize(
    ("encoded", "options", "message"),
    [
        (space(8, 6), {}, "a readout has 10 samples, but the encoded matrix has 6"),
        (space(6, 10), {}, "runs from 0 to 7, which does not suit a matrix size of 6"),
        (space(8, 10, 4), {}, "kspace_encode_step_2 runs from 0 to 0"),
        (space(8, 10), {"kind": "radial"}, "says 'radial', but the readouts have no trajectory"),
        (space(8, 10), {"kind": "epi", "encoding": RAMPS}, "sampled on gradient ramps"),
        ((60000, 60000, 1, 1, 1, 1), {}, "expected at most 134217728 voxels"),
    ],
)
def test_what_does_not_fit_is_named(rng, tmp_path, encoded, options, message):
    path = write_raw(tmp_path / "raw.h5", plain(noise(rng, 2, 8, 10)), encoded, **options)
    with pytest.raises(opkit.InputError, match=message):
        grid_of(path)
