import json

import nibabel
import numpy as np
import pytest
import scipy.stats
import sigpy as sp

import opkit
from opkit.io.volumes import KSpaceVolume
from opkit.recipes.dualdomain.scores import Scores, score
from opkit.simulation import line_mask
from tests.cohorts import TINY_FLAGS, TINY_UNROLLED, tiny, write_brats, write_kspace, write_m4raw
from tests.reference import error, noise


def test_m4raw_through_train_eval_and_recon(run, assert_refused, reference_data, tmp_path):
    header = (reference_data / "m4raw" / "2022061003_T201_header.xml").read_bytes()
    write_m4raw(tmp_path / "m4raw", ["2022061001", "2022061002", "2022061003"], header, 256, 1)
    flags = f"{TINY_FLAGS} --set data.size=240 --set data.axis=-2"
    assert run(f"dualdomain train -i m4raw -o run {flags}")[0] == 0
    assert (tmp_path / "run" / "losses.png").is_file()

    status, out, _ = run(
        "dualdomain eval -c run -i m4raw -o scores --compare run/model.safetensors"
    )
    report = json.loads((tmp_path / "scores" / "scores.json").read_text())
    assert (status, report["slices"]) == (0, 3)  # the one subject that training left out
    methods = [
        "Zero filling",
        "LHFP only",
        "HAFNet, LHFP bypassed",
        "Dual domain",
        "run/model.safetensors",
    ]
    assert list(report["methods"]) == methods
    assert f"| Dual domain | {report['methods']['Dual domain']['T1 PSNR']['mean']:.2f} +/-" in out
    assert {path.stem for path in tmp_path.glob("scores/*.png")} == {"images", "masks", "attention"}

    t1, t2 = (f"m4raw/2022061003_{contrast}01.h5" for contrast in ("T1", "T2"))
    mask = line_mask(256, 4, 0.1)[:, None]
    np.save("mask.npy", mask)
    assert run(f"dualdomain recon -c run --t1 {t1} --t2 {t2} --mask mask.npy -o images")[0] == 0
    kspace = (KSpaceVolume(tmp_path / name).read(0)[None] for name in (t1, t2))
    expected = opkit.nets.load("run").reconstruct(*kspace, mask)[1]
    image = nibabel.load("images/t2.nii.gz")
    assert error(image.get_fdata()[..., 0], expected[0]) < 1e-6
    assert image.header.get_zooms() == (0.9375, 0.9375, 6)
    assert_refused("dualdomain eval -c demo -i m4raw -o other", "4 coils, but the model is for 1")


def test_the_bundled_model_meets_its_targets(reference_data, tmp_path):
    folder = reference_data / "brains" / "test"
    scores = opkit.recipes.dualdomain.evaluate("demo", folder, tmp_path, progress=False).summary()
    assert scores["Zero filling"]["T1 PSNR"]["mean"] == pytest.approx(23.1, abs=0.15)
    assert scores["Zero filling"]["T2 PSNR"]["mean"] == pytest.approx(26.1, abs=0.15)
    assert scores["Dual domain"]["T1 PSNR"]["mean"] >= 34.6
    assert scores["Dual domain"]["T2 PSNR"]["mean"] >= 30.4


def test_the_bundled_unrolled_model_meets_its_targets(reference_data, tmp_path):
    folder, few = reference_data / "brains" / "test", {"data.central_slices": 3}
    scores = opkit.recipes.dualdomain.evaluate(
        "demo-unrolled", folder, tmp_path, compare=["demo"], changes=few, progress=False
    )
    t1, t2 = ({name: s[:, c].mean() for name, s in scores.by_method.items()} for c in (0, 2))
    assert t1["Dual domain"] >= t1["demo"]
    assert t2["Dual domain"] >= t2["demo"] + 1
    assert t2["Each contrast alone"] >= t2["Zero filling"] + 3


def test_recon_finds_the_mask_in_the_file_or_in_the_zeros(run, rng, tmp_path):
    k_t1, k_t2 = noise(rng, 2, 2, 20, 16)
    k_t1[0], k_t2[0], mask = 0, 0, line_mask(16, 2, 0.2)
    np.save("t1.npy", k_t1)
    np.save("t2.npy", k_t2 * mask)
    write_kspace(tmp_path / "t2.h5", k_t2, mask=mask.astype(np.float32))
    expected = opkit.nets.load("demo").reconstruct(k_t1[:, None], k_t2[:, None], mask)[1]
    for name in "t2.npy", "t2.h5":
        assert run(f"dualdomain recon -c demo --t1 t1.npy --t2 {name} -o out --overwrite")[0] == 0
        assert error(nibabel.load("out/t2.nii.gz").get_fdata(), np.moveaxis(expected, 0, -1)) < 1e-6


def test_eval_counts_empty_slices_and_leaves_them_out(run, tmp_path):
    write_brats(tmp_path / "data", "ab")
    assert (
        run("dualdomain eval -c demo -i data -o out --set data.size=32 --set data.snr_db=null")[0]
        == 0
    )
    report = json.loads((tmp_path / "out" / "scores.json").read_text())
    assert (report["slices"], report["empty_slices"]) == (4, 2)
    assert report["methods"]["Zero filling"]["T1 PSNR"]["mean"] > 100


def test_scores(rng):
    reference = np.stack([np.full((7, 7), 2.0), sp.shepp_logan((7, 7)).real])
    luminance = (2 * 2 * 2.2 + 0.02**2) / (2**2 + 2.2**2 + 0.02**2)
    assert score(reference + 0.2, reference)[:2] == pytest.approx([20, luminance])

    ours, theirs = rng.normal(30, 1, (2, 9, 4))
    scores = Scores({"a|b": theirs, "Dual domain": ours})
    cell, difference = scores.summary()["a|b"]["T2 PSNR"], (theirs - ours)[:, 2]
    t = difference.mean() / difference.std(ddof=1) * 3
    assert cell["p"] == pytest.approx(2 * scipy.stats.t.sf(abs(t), 8))
    assert cell["deviation"] == pytest.approx(theirs[:, 2].std(ddof=1))
    assert r"| a\|b |" in scores.table()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train -i empty -o out", "holds no T1 or T2 files"),
        ("train -i absent -o out", "is not a folder"),
        ("train -i data -o out", "too few to hold some out"),
        ("train -i data --val data -o out", "in the training folder too"),
        ("train -i many -o out --set data.centre=0.5", "allows only 60 of 240"),
        ("train -i many -o out --set data.sise=2", "there is no setting data.sise"),
        ("train -i many -o out --set data.size=big", "bad setting data.size"),
        ("train -i many -o out --set hafnet.depths=[1]", "one entry for each level"),
        ("train -i many -o out --set data.size", "expected section.name=value"),
        ("eval -c absent -i data -o out", "there is no checkpoint absent"),
        ("eval -c t1.npy -i data -o out", "not a safetensors file"),
        ("eval -c demo -i data -o out --set hafnet.window=3", "fixed by the checkpoint"),
        ("recon -c demo --t1 t1.npy --t2 wide.npy -o out", "differ in shape"),
        ("recon -c demo --t1 t1.npy --t2 real.npy -o out", "expected complex k-space"),
        ("recon -c demo --t1 t1.npy --t2 nan.npy -o out", "nan.npy holds NaN"),
        ("recon -c demo --t1 t1.npy --t2 t1.npy --mask real.npy -o out", "mask has shape"),
        ("recon -c coils --t1 t1.npy --t2 t1.npy -o out", "1 coils, but the model is for 4"),
    ],
)
def test_bad_commands(assert_refused, tmp_path, command, message):
    (tmp_path / "empty").mkdir()
    write_brats(tmp_path / "data", "a")
    write_brats(tmp_path / "many", "abcd")
    kspace = np.ones((1, 8, 9), complex)
    arrays = {"t1": kspace, "wide": kspace.mT, "real": kspace.real, "nan": kspace * np.nan}
    for name, array in arrays.items():
        np.save(name, array)
    opkit.nets.save(opkit.nets.DualDomain(tiny(), 4), "coils/model.safetensors")
    assert_refused(f"dualdomain {command}", message)


def test_an_unrolled_model_trains_on_four_coils_and_reconstructs_one_contrast_of_two(
    run, assert_refused, rng, tmp_path
):
    write_m4raw(tmp_path / "m4raw", "abc", slices=1)
    changes = TINY_UNROLLED | {"training.epochs": [1], "training.passes": 1}
    changes |= {"data.acceleration": 2, "data.centre": 0.5}  # enough to calibrate T2 alone
    flags = " ".join(f"--set {name}={value}".replace(", ", ",") for name, value in changes.items())
    assert run(f"dualdomain train -i m4raw -o run --preset unrolled {flags}")[0] == 0
    status, out, _ = run("dualdomain eval -c run -i m4raw -o scores")
    assert (status, "| Each contrast alone |" in out) == (0, True)

    kspace, maps = noise(rng, 2, 17, 2, 10, 12)
    mask = line_mask(12, 2, 0.2)
    np.save("t2.npy", kspace), np.save("maps.npy", maps), np.savez("mask.npz", mask)
    assert run("dualdomain recon -c run --t2 t2.npy --mask mask.npz --maps maps.npy -o out")[0] == 0
    expected = opkit.nets.load("run").reconstruct(None, kspace, mask, maps=maps)[1]
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["t2.nii.gz"]
    assert error(nibabel.load("out/t2.nii.gz").get_fdata(), np.moveaxis(expected, 0, -1)) < 1e-6
    np.save("single.npy", kspace[:, 0])
    assert_refused("dualdomain recon -c demo --t2 single.npy -o other", "T1 is missing")
    assert_refused("dualdomain recon -c run -o other", "neither T1 nor T2")
    assert_refused("dualdomain recon -c run --t2 t2.npy --maps mask.npz -o other", "maps has shape")
