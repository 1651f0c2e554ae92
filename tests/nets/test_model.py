import numpy as np
import pytest
import safetensors.torch
import sigpy as sp
import torch

import opkit
from opkit.nets import DualDomain, checkpoint
from opkit.nets.kspace import input_scale
from opkit.simulation import line_mask, phantom
from opkit.simulation.low_field import add_noise, smooth_phase
from tests.cohorts import tiny
from tests.reference import error, noise


@pytest.fixture
def model():
    torch.manual_seed(0)
    model = DualDomain(tiny(lhfp__norm=True, hafnet__norm=True), coils=2)
    for parameter in model.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    model.finished = True
    return model


def test_an_untrained_residual_model_is_zero_filling(rng):
    k_t1, k_t2 = noise(rng, 2, 3, 2, 13, 18, dtype=complex)
    mask = line_mask(18, 2, 0.2)
    t1, t2 = DualDomain(tiny(), coils=2).reconstruct(k_t1, k_t2, mask)
    assert error(t1, np.linalg.norm(sp.ifft(k_t1, axes=(-2, -1)), axis=1)) < 1e-5
    assert error(t2, np.linalg.norm(sp.ifft(k_t2 * mask, axes=(-2, -1)), axis=1)) < 1e-5


@pytest.mark.parametrize("shape", [(8, 8), (9, 31), (33, 20)])
def test_any_size_and_any_scale(rng, model, shape):
    k_t1, k_t2 = noise(rng, 2, 2, 2, *shape)
    mask = rng.random(shape) < 0.5
    t1, t2 = model.reconstruct(k_t1, k_t2, mask)
    small, large = model.reconstruct(k_t1 * 1e-25, k_t2 * 1e25, mask)
    assert t1.shape == (2, *shape)
    assert error(small, t1.astype(float) * 1e-25) < 1e-4
    assert error(large, t2.astype(float) * 1e25) < 1e-4


def test_a_row_mask_is_the_transpose_of_a_column_mask(rng, model):
    k_t1, k_t2 = noise(rng, 2, 1, 2, 12, 16)
    mask = line_mask(16, 2, 0.2)
    by_rows = model.reconstruct(k_t1.mT, k_t2.mT, np.tile(mask, (12, 1)).T)[1]
    assert error(by_rows.mT, model.reconstruct(k_t1, k_t2, mask)[1]) < 1e-5


def test_padding_does_not_hide_the_undersampled_axis(rng, model):
    k_t1, k_t2 = noise(rng, 2, 1, 2, 12, 16) * (np.arange(12) > 1)[:, None]
    k_t2 = k_t2 * line_mask(16, 2, 0.2)
    assert error(model.reconstruct(k_t1.mT, k_t2.mT)[1].mT, model.reconstruct(k_t1, k_t2)[1]) < 1e-5


def test_sampling_that_would_give_a_wrong_image_is_refused(rng, model):
    full, mask = noise(rng, 1, 2, 16, 16), line_mask(16, 3, 0.2)
    with pytest.raises(opkit.InputError, match="mask disagrees"):
        model.reconstruct(full, full * mask[:, None], mask)
    with pytest.raises(opkit.InputError, match="T1 has far fewer samples"):
        model.reconstruct(full * mask, full)
    with pytest.raises(opkit.InputError, match="skips lines along axis -2"):
        DualDomain(tiny(augmentation__geometry=0), 2).reconstruct(full, full, mask[:, None])


def test_consistency_puts_the_measured_samples_back(rng, model):
    k_t1, k_t2 = noise(rng, 2, 1, 2, 13, 16)
    mask = line_mask(16, 2, 0.2)
    t1, t2 = model.reconstruct(k_t1, k_t2, mask, consistent=True)
    assert error(t1, np.linalg.norm(sp.ifft(k_t1, axes=(-2, -1)), axis=1)) < 1e-5

    k0 = torch.tensor(np.stack([k_t1, k_t2 * mask], axis=1))
    coils = sp.ifft(model.eval().lhfp(k0 / input_scale(k0)).detach().numpy()[:, 1], axes=(-2, -1))
    coils *= model.reconstruct(k_t1, k_t2, mask)[1] / np.linalg.norm(coils, axis=1)
    restored = np.where(mask, k_t2, sp.fft(coils, axes=(-2, -1)))
    assert error(t2, np.linalg.norm(sp.ifft(restored, axes=(-2, -1)), axis=1)) < 1e-4


def test_empty_slices_stay_empty(rng, model):
    k_t1, k_t2 = noise(rng, 2, 2, 2, 12, 16)
    k_t1[:], k_t2[0] = 0, 0
    t1, t2 = model.reconstruct(k_t1, k_t2, np.ones(16))
    assert not t1.any()
    assert not t2[0].any()
    assert np.isfinite(t2[1]).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"k_t1": np.ones((1, 3, 8, 9), complex), "k_t2": np.ones((1, 3, 8, 9), complex)},
            "3 coils",
        ),
        ({"k_t2": np.ones((1, 2, 9, 8), complex)}, "that of k_t1"),
        ({"k_t1": np.ones((2, 8, 9), complex)}, r"expected \(slice, coil, h, w\)"),
        ({"k_t1": np.ones((1, 2, 8, 9))}, "expected complex k-space"),
        ({"k_t2": np.full((1, 2, 8, 9), np.nan * 1j)}, "k_t2 holds NaN"),
        ({"mask": np.ones(8)}, r"mask has shape \(8,\)"),
        ({"mask": np.full(9, 255)}, "only 0 and 1"),
    ],
)
def test_bad_arrays_are_named(model, change, message):
    kspace = np.ones((1, 2, 8, 9), complex)
    with pytest.raises(opkit.InputError, match=message):
        model.reconstruct(**{"k_t1": kspace, "k_t2": kspace, "mask": np.ones(9), **change})


def test_a_checkpoint_round_trips(rng, model, tmp_path):
    opkit.nets.save(model, tmp_path / "model.safetensors")
    loaded, arrays = opkit.nets.load(tmp_path), (*noise(rng, 2, 1, 2, 12, 16), np.ones(16))
    assert (loaded.config, loaded.coils) == (model.config, 2)
    assert np.array_equal(loaded.reconstruct(*arrays), model.reconstruct(*arrays))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda raw: raw[:-100], "damaged or is not a safetensors"),
        (lambda raw: raw[:-1] + bytes([raw[-1] ^ 1]), "checksum"),
        (lambda raw: raw.replace(b'coils\\": 2', b'coils\\": 3'), "checksum"),
        (lambda raw: raw.replace(b'"version":"2"', b'"version":"9"'), "format version 9"),
        (lambda raw: safetensors.torch.save({"x": torch.ones(1)}), "expected opkit-dualdomain"),
    ],
)
def test_a_damaged_checkpoint_is_named(model, tmp_path, damage, message):
    path = tmp_path / "model.safetensors"
    opkit.nets.save(model, path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(opkit.InputError, match=message):
        opkit.nets.load(path)


def test_a_pickle_is_never_loaded(model, tmp_path):
    torch.save(model.state_dict(), tmp_path / "model.pt")
    with pytest.raises(opkit.InputError, match="not a safetensors file"):
        opkit.nets.load(tmp_path / "model.pt")


@pytest.mark.parametrize(("shape", "phase"), [((240, 240), False), ((199, 222), True)])
def test_the_bundled_model_beats_zero_filling_on_a_phantom(rng, shape, phase):
    assert checkpoint.BUNDLED["demo"].stat().st_size < 10e6
    truth = sp.resize(phantom.t1_and_t2(240), (2, *shape))
    images = truth * (smooth_phase(shape, rng) if phase else 1 + 0j)
    kspace = add_noise(sp.fft(images[:, None], axes=(-2, -1)), 10, rng)
    mask = line_mask(shape[1], 4, 0.1)
    kspace[1] *= mask
    results = opkit.nets.load("demo").reconstruct(kspace[:1], kspace[1:], mask)
    for result, k, reference in zip(results, kspace, truth, strict=True):
        assert error(result[0], reference) < 0.7 * error(np.abs(sp.ifft(k[0])), reference)


def test_the_bundled_version_1_checkpoint_gives_what_it_did_when_released():
    kspace = opkit.FFT((2, 1, 1, 45, 45), (-2, -1))(phantom.t1_and_t2(45)[:, None, None])
    released = {
        False: [[0.5744, 0.50384, 0.49481, 0.55858], [0.70753, 0.75693, 0.78917, 0.78418]],
        True: [[0.54433, 0.49974, 0.49974, 0.54433], [0.7213, 0.79635, 0.81759, 0.76955]],
    }
    assert b'"version":"1"' in checkpoint.BUNDLED["demo"].read_bytes()
    model, mask = opkit.nets.load("demo"), line_mask(45, 3, 0.15, "regular")
    for consistent, expected in released.items():
        images = np.array(model.reconstruct(*kspace, mask, consistent=consistent))
        np.testing.assert_allclose(images[:, 0, 22, 10:40:8], expected, atol=5e-5)
