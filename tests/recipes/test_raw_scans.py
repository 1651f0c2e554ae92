"""Scans that hold nothing but their readouts."""

import subprocess

import h5py
import nibabel
import numpy as np
import pytest

import opkit
from opkit.io import ProblemKey, load_result, read_series
from opkit.recipes import Settings
from opkit.simulation import phantom, spiral
from tests import raw
from tests.raw import readout, spectrum, write_raw
from tests.reference import error, noise

FIRST = ProblemKey().label(0)


def magnitude(path, folder, label=FIRST, **settings):
    opkit.recipes.sense(path, folder, Settings(**settings), progress=False)
    return np.abs(read_series(folder, label))[0, 0]


@pytest.fixture
def shepp_logan(program, tmp_path):
    generator = program("ismrmrd_generate_cartesian_shepp_logan")

    def generate(name, options):
        command = [generator, "-o", tmp_path / name, "-m", "128", *options.split()]
        subprocess.run(command, check=True, capture_output=True)
        return tmp_path / name

    return generate


@pytest.mark.parametrize("options", ["-a 2 -w 24 -C", "-a 2 -w 16 -k -d other", "-a 2 -c 20"])
def test_ismrmrds_own_generator(shepp_logan, run, options):
    path = shepp_logan("raw.h5", f"-n 0.001 {options}")
    with h5py.File(path) as file:
        (group,) = file.values()
        coil_images = group["coil_images"][0].view(np.complex64)
    margin = (coil_images.shape[-1] - 128) // 2
    full = np.linalg.norm(coil_images, axis=0)[:, margin : margin + 128]
    full /= np.sqrt(coil_images[0].size)  # the generator's transform is unitary
    assert run("sense -i raw.h5 -o out")[0] == 0
    for rep in 0, 1:
        nifti = nibabel.load(f"out/img_{ProblemKey().label(rep)}_mag.nii")
        assert error(nifti.get_fdata()[:, :, 0, 0].T, full) < 0.03


def test_another_tools_spiral(reference_data, run):
    path = reference_data / "spiral_mrd" / "signals_spiralout_clean_slc30.h5"
    assert run(f"sense -i {path} -o out")[0] == 0
    image = read_series("out", FIRST)[0, 0]
    with opkit.io.open_scan(path) as scan:
        shots = scan.read(ProblemKey()).repetitions[0]
    assert error(220 * opkit.NUFFT(image.shape, shots.coord)(image), shots.kspace[0]) < 0.01
    assert np.abs(image[5:17, 90:130]).mean() < 0.02 * np.percentile(np.abs(image), 99)


def test_info(shepp_logan, run):
    shepp_logan("raw.h5", "-a 2 -w 24 -C")
    status, out, _ = run("info raw.h5")
    facts = {line[:22].strip(): line[22:] for line in out.splitlines()}
    assert status == 0
    assert (
        facts.items()
        >= {
            "Sampling": "2-D, Cartesian",
            "Matrix written": "128 x 128 x 1",
            "Voxel, mm": "2.344 x 2.344 x 6",
            "Coils": "8",
            "Repetitions": "2",
            "Readouts": "128 image, 1 noise, 48 calibration",
        }.items()
    )


def test_whitening_lowers_the_noise_and_keeps_the_shading(rng, tmp_path):
    head, maps = raw.head_and_maps(40, 48, 6)
    mixing = np.eye(6) + 0.3 * noise(rng, 6, 6)
    mixing[0] *= 8  # one noisy coil
    k = spectrum(maps * head) + 0.15 * np.tensordot(mixing, noise(rng, 6, 40, 48), 1)
    records = [readout(k[:, i], line=i) for i in range(40)]
    records += [
        readout(mixing @ noise(rng, 6, 512), raw.NOISE),
        readout(np.ones((2, 9)), raw.NOISE),
    ]
    path = write_raw(tmp_path / "raw.h5", records, (48, 40, 1, 48, 40, 1))
    whitened = error(magnitude(path, tmp_path / "a"), head)
    assert whitened < 0.02
    assert whitened < 0.6 * error(magnitude(path, tmp_path / "b", whiten=False), head)
    assert error(magnitude(path, tmp_path / "c", coils=5), head) < 0.03
    assert load_result(tmp_path / "c" / "sense.h5").estimates[0]["maps"].shape == (6, 40, 48)


def spiral_readouts(image, maps, coord, *flags, times=None, field_hz=None, phase=None, **fields):
    model = opkit.Sense(
        maps, coord=coord, times=times, field_hz=field_hz, shot_phase=phase, tol=1e-4
    )
    kspace = model(image.astype(np.complex64)) * len(image)
    return [
        readout(kspace[:, s], *flags, traj=coord[s], line=s, **fields) for s in range(len(coord))
    ]


SQUARE = (48, 48, 1, 240, 240, 5)


@pytest.mark.parametrize(
    ("units", "scale"), [("normalised", 1 / 48), ("radians", np.pi / 24), ("1/m", 1 / 0.24)]
)
def test_a_trajectory_in_other_units(run, assert_refused, tmp_path, units, scale):
    head, maps = raw.head_and_maps(48, 48, 4)
    records = spiral_readouts(head, maps, spiral(48, 4, 900, np.arange(4) / 4))
    for record in records:
        record["traj"][0] *= scale
    write_raw(tmp_path / "raw.h5", records, SQUARE, kind="spiral")
    assert_refused("sense -i raw.h5 -o out", f"--units {units}")
    assert run(f"sense -i raw.h5 -o out --units {units}")[0] == 0
    assert error(np.abs(read_series("out", FIRST)[0, 0]), head) < 0.04


def test_a_field_map_from_two_echoes(tmp_path):
    (head, maps), field_hz = raw.head_and_maps(48, 48, 4), phantom.field_map(48) / 2
    coord, records = spiral(48, 2, 1800, [0, 0.5]), []
    for echo, delay in enumerate([0, 0.002]):
        physics = {"times": delay + 1e-5 * np.arange(1800), "field_hz": field_hz}
        records += spiral_readouts(head, maps, coord, **physics, contrast=echo, sample_time_us=10)
    root = "<sequenceParameters><TE>3</TE><TE>5</TE></sequenceParameters>"
    path = write_raw(tmp_path / "raw.h5", records, SQUARE, kind="spiral", root=root)
    corrected = error(magnitude(path, tmp_path / "a"), head)
    assert corrected < 0.4 * error(magnitude(path, tmp_path / "b", segments=0), head)
    estimate = load_result(tmp_path / "a" / "sense.h5").estimates[0]["field_hz"]
    assert np.abs(estimate - field_hz)[head > 0.3].mean() < 3


def navigated_scan(rng, path, series, navigators):
    _, maps = raw.head_and_maps(48, 48, 6)
    navigator, records = spiral(24, 1, 900, [0, 0]), []
    for rep, image in enumerate(series):
        phase = phantom.shot_phases(48, 1, rng) * [[[0.5]], [[-0.5]]]
        coord = spiral(48, 2, 1800, 0.38 * rep + np.array([0, 0.5]))
        records += spiral_readouts(image, maps, coord, phase=phase, repetition=rep)
        if navigators:
            records += spiral_readouts(
                image, maps, navigator, raw.NAVIGATOR, phase=phase, repetition=rep
            )
    return write_raw(path, records, SQUARE, kind="spiral")


def test_shot_phases_and_the_basis_from_navigators(run, tmp_path, caplog):
    head = phantom.head(48)
    series = head + np.linspace(-0.5, 0.5, 6)[:, None, None] * (head - phantom.t1_and_t2(48)[0]) / 2
    errors = []
    for navigators in False, True:
        navigated_scan(np.random.default_rng(1), tmp_path / "raw.h5", series, navigators)
        assert run("lowrank -i raw.h5 -o out -n 30 --overwrite")[0] == 0
        errors.append(error(np.abs(read_series("out", ProblemKey().label())[:, 0]), series))
    assert errors[1] < 0.04 < errors[0] / 2
    assert "The basis is from the navigators' images." in caplog.text


@pytest.mark.parametrize(
    ("centre", "navigator", "source"),
    [
        (8, False, "samples that all repetitions share"),
        (0, True, "from the navigators."),
        (0, False, "low-resolution images"),
    ],
)
def test_a_cartesian_series_finds_its_rank(rng, tmp_path, caplog, centre, navigator, source):
    (head, maps), t1 = raw.head_and_maps(40, 40, 8), phantom.t1_and_t2(40)[0]
    series = head + np.sin(np.arange(12))[:, None, None] * t1 / 3
    records = []
    for rep, k in enumerate(spectrum(maps * series[:, None]) + 0.1 * noise(rng, 12, 8, 40, 40)):
        lines = [i for i in range(40) if i % 2 == rep % 2 or abs(i - 19.5) < centre / 2]
        records += [readout(k[:, i], line=i, repetition=rep + 1) for i in lines]
        records += [readout(k[:, 20], raw.NAVIGATOR, repetition=rep + 1)] * navigator
    path = write_raw(tmp_path / "raw.h5", records, (40, 40, 1, 40, 40, 1), centres=[20])
    caplog.set_level("INFO", "opkit")
    result = load_result(opkit.recipes.lowrank(path, tmp_path, compare=True, progress=False))
    (solve,) = result.solves.values()
    images = read_series(tmp_path, ProblemKey().label())[:, 0]
    assert solve.basis.shape[1] in ((2,) if centre or navigator else (2, 3))  # unfolding errs too
    assert source in caplog.text
    assert error(np.abs(images), np.abs(series)) < (0.01 if centre else 0.02)
    assert error(np.tensordot(solve.basis.conj(), solve.U, 1), images) < 1e-5
    assert "Per repetition" in (tmp_path / "lowrank.html").read_text(encoding="utf-8")


def test_sets_get_their_own_images_and_no_output_names_the_patient(rng, tmp_path):
    k = noise(rng, 2, 1, 8, 8)
    records = [readout(k[s, :, i], line=i, set=s) for s, i in np.ndindex(2, 8)]
    root = "<subjectInformation><patientName>Doe^J</patientName></subjectInformation>"
    path = write_raw(tmp_path / "Doe^J.h5", records, (8, 8, 1, 8, 8, 1), root=root)
    opkit.recipes.sense(path, tmp_path / "out", progress=False)
    for label, expected in zip((FIRST, f"{FIRST}_Set1"), k, strict=True):
        assert error(spectrum(read_series(tmp_path / "out", label)[0]), expected) < 1e-4
    assert not any(b"Doe^J" in file.read_bytes() for file in (tmp_path / "out").iterdir())
    assert "Doe" not in str(opkit.recipes.info(path))


def test_a_scan_with_no_sampled_centre_is_refused(rng, assert_refused, tmp_path):
    k = noise(rng, 4, 32, 32)
    records = [readout(k[:, i], line=i) for i in range(0, 32, 2)]
    write_raw(tmp_path / "raw.h5", records, (32, 32, 1, 1, 1, 1))
    assert_refused("sense -i raw.h5 -o out", "pass them as --maps")


@pytest.mark.parametrize("command", ["sense", "lowrank"])
@pytest.mark.parametrize("prior", ["tv", "wavelet", "llr", "adaptive"])
def test_every_prior_finds_its_own_weight(rng, run, command, prior):
    head, maps = raw.head_and_maps(32, 32, 4)
    masks = [opkit.simulation.line_mask(32, 2, 0.2, seed=rep)[:, None] for rep in range(3)]
    kspace = spectrum(maps * head) + 1.5 * noise(rng, 3, 4, 32, 32)
    np.save("k.npy", 1e-6 * kspace * np.array(masks)[:, None])
    np.save("maps.npy", maps)
    label, errors = FIRST if command == "sense" else ProblemKey().label(), []
    for flags in "-B 0", f"--prior {prior}":
        given = "-i k.npy --axes rep,coil,x,y --maps maps.npy -o out --overwrite"
        assert run(f"{command} {given} {flags}")[0] == 0
        errors.append(error(read_series("out", label)[0, 0], 1e-6 * head))
    assert errors[1] < min(0.6 * errors[0], 0.2)


def test_decay_from_a_file(run, tmp_path):
    head, maps = raw.head_and_maps(48, 48, 4)
    coord, r2star = spiral(48, 2, 1800, [0, 0.5]), 40 + 60 * head
    model = opkit.Sense(maps, coord=coord, times=1e-5 * np.arange(1800), r2star=r2star)
    shots = zip(48 * model(head).swapaxes(0, 1), coord, strict=True)
    records = [readout(y, traj=k, line=s, sample_time_us=10) for s, (y, k) in enumerate(shots)]
    write_raw(tmp_path / "raw.h5", records, SQUARE, kind="spiral")
    np.save("maps.npy", maps)
    np.save("r2star.npy", r2star)
    assert run("sense -i raw.h5 -o out --maps maps.npy --r2star r2star.npy")[0] == 0
    assert error(read_series("out", FIRST)[0, 0], head) < 0.03


def test_elastography_with_neither_maps_nor_basis(run):
    assert run("simulate -o raw.h5 --raw --shots 2")[0] == 0
    assert run("lowrank -i raw.h5 -o out")[0] == 0
    with h5py.File("raw.h5") as file:
        assert not {"SENSEMap", "v"} & set(file["dataset"])
        truth = file["dataset/truth"][0, 0, :, 0].view(complex)
    maps = load_result("out/lowrank.h5").estimates[0]["maps"]
    truth = truth * np.sign(np.vecdot(maps, phantom.coil_maps(96, 8), axis=0) + 1e-30)
    joint = error(read_series("out", ProblemKey().label())[:, 0], truth)

    with opkit.io.open_scan("raw.h5") as scan:
        problem = scan.read(ProblemKey())
    separate = []
    for rep in 0, 9:
        shots = problem.repetitions[rep]
        physics = {"times": shots.times, "shot_phase": shots.shot_phase}
        A = opkit.Sense(maps, coord=shots.coord, field_hz=problem.field_hz, **physics)
        apps = (opkit.SenseRecon(A, shots.kspace / 96, beta, 25) for beta in (0.01, 0.03, 0.09))
        separate.append([error(app.run(), truth[rep]) for app in apps])
    assert np.mean(separate, axis=0).argmin() == 1
    assert joint < 0.5 * np.mean(separate, axis=0)[1]


@pytest.mark.parametrize("reps", [1, 3])
def test_a_short_series_that_changes_much_and_never_fills_the_centre(run, tmp_path, reps):
    head, maps = raw.head_and_maps(48, 48, 8)
    records = []
    for rep, phase in enumerate(phantom.wave_phase(48, 24)[:reps] / phantom.WAVE_RADIANS):
        coord = spiral(48, 4, 900, 0.382 * rep + np.array([0, 0.5]))
        records += spiral_readouts(head * np.exp(1j * phase), maps, coord, repetition=rep)
    write_raw(tmp_path / "raw.h5", records, SQUARE, kind="spiral")
    assert run("sense -i raw.h5 -o out")[0] == 0
    assert error(np.abs(read_series("out", FIRST)[0, 0]), head) < 0.06
