import numpy as np
import pytest
import sigpy as sp
import torch

import opkit
from opkit.nets import DualDomain, Unrolled, checkpoint
from opkit.nets.encoding import Encoding
from opkit.simulation import line_mask, phantom
from opkit.simulation.low_field import add_noise, smooth_phase
from tests.cohorts import perturbed, tiny, tiny_unrolled
from tests.reference import error, noise

PLANE = (-2, -1)


@pytest.fixture
def model():
    torch.manual_seed(0)
    return perturbed(Unrolled(tiny_unrolled()))


@pytest.mark.parametrize("coils", [1, 3])
def test_the_encoding_is_sense_and_a_strip_of_it_is_exact(rng, coils):
    maps, mask, x = noise(rng, 1, coils, 9, 14), line_mask(14, 2, 0.2), noise(rng, 1, 2, 9, 14)
    kspace = noise(rng, 1, 2, coils, 9, 14) * mask
    scan = Encoding.of(torch.tensor(kspace), torch.tensor(maps))
    A, normal = opkit.Sense(scan.maps[0, 1].numpy(), mask=mask), scan.normal(torch.tensor(x))
    assert error(normal[0, 1].numpy(), A.H(A(x[0, 1]))) < 1e-5
    assert error((scan.adjoint * scan.scale)[0, 1].numpy(), A.H(kspace[0, 1])) < 1e-5
    strip = scan.strip(-2, 2, 5).normal(torch.tensor(x[:, :, 2:7]))
    assert error(strip.numpy(), normal[:, :, 2:7].numpy()) < 1e-5


def test_a_smooth_phase_is_taken_out(rng):
    truth = phantom.t1_and_t2(128)
    kspace = sp.fft((truth * smooth_phase((128, 128), rng)).astype(np.complex64), axes=PLANE)
    scan = Encoding.of(torch.tensor(kspace[None, :, None]))
    assert error((scan.adjoint * scan.scale)[0].numpy(), truth) < 0.1


@pytest.mark.parametrize(("coils", "shape"), [(1, (8, 8)), (1, (9, 31)), (3, (33, 20))])
def test_any_size_scale_phase_and_batch(rng, model, coils, shape):
    k_t1, k_t2, maps = noise(rng, 3, 2, coils, *shape)
    mask = line_mask(shape[1], 2, 0.2)
    t1, t2 = model.reconstruct(k_t1, k_t2, mask, maps=maps)
    small, large = model.reconstruct(k_t1 * 1e-25j, k_t2 * 1e25, mask, maps=maps * 1e-20)
    assert error(small, t1.astype(float) * 1e-25) < 1e-3
    assert error(large, t2.astype(float) * 1e25) < 1e-3
    together = model(torch.tensor(np.stack([k_t1, k_t2 * mask], axis=1)), torch.tensor(maps))
    assert error(together[:, 1].detach().numpy(), t2) < 1e-3
    by_rows = model.reconstruct(k_t1.mT, k_t2.mT, mask[:, None], maps=maps.mT)[1]
    assert error(by_rows.mT, t2) < 1e-5


def test_consistency_puts_the_measured_samples_back(rng, model):
    k_t1, k_t2, maps = noise(rng, 3, 1, 2, 13, 16)
    t1, _ = model.reconstruct(k_t1, k_t2, line_mask(16, 2, 0.2), maps=maps, consistent=True)
    assert error(t1, np.linalg.norm(sp.ifft(k_t1, axes=PLANE), axis=1)) < 1e-5


def test_either_contrast_may_be_missing_but_only_after_contrast_dropout(rng, model):
    full, mask = noise(rng, 2, 1, 12, 16), line_mask(16, 3, 0.2)
    full[0] = 0
    absent, t2 = model.reconstruct(None, full, mask)
    assert absent is None
    assert (t2[0].any(), t2[1].all()) == (False, True)
    assert error(model.reconstruct(None, (full * mask).mT)[1].mT, t2) < 1e-5
    assert model.reconstruct(full, None)[1] is None
    assert DualDomain(tiny(augmentation__missing=0.1)).reconstruct(None, full, mask)[0] is None
    for refuser in opkit.nets.load("demo"), Unrolled(tiny_unrolled(augmentation__missing=0)):
        with pytest.raises(opkit.InputError, match="T1 is missing, but this model needs both"):
            refuser.reconstruct(None, full, mask)
    with pytest.raises(opkit.InputError, match="must be fully sampled"):
        model.reconstruct(full * line_mask(16, 4, 0.1, "regular"), None)
    with pytest.raises(opkit.InputError, match="both None"):
        model.reconstruct(None, None)


def test_bad_maps_and_settings_are_named(rng, model):
    kspace = noise(rng, 2, 3, 8, 9)
    with pytest.raises(opkit.InputError, match=r"maps has shape \(2, 8, 9\)"):
        model.reconstruct(kspace, kspace, maps=kspace[:, 0])
    with pytest.raises(opkit.InputError, match="only an unrolled model"):
        DualDomain(tiny(), 3).reconstruct(kspace, kspace, maps=kspace)
    with pytest.raises(opkit.InputError, match=r"its model is opkit\.nets\.Unrolled"):
        DualDomain(tiny_unrolled())
    with pytest.raises(opkit.InputError, match="one entry for each stage"):
        tiny_unrolled(training__epochs=[1, 1, 1])


@pytest.mark.parametrize(("coils", "given"), [(1, False), (3, True), (6, False)])
def test_the_bundled_model_takes_any_coils_with_phase(rng, coils, given):
    assert checkpoint.BUNDLED["demo-unrolled"].stat().st_size < 10e6
    truth = sp.resize(phantom.t1_and_t2(160), (2, 151, 166))
    maps, mask = phantom.coil_maps(166, coils)[:, :151], line_mask(166, 4, 0.1)
    maps = maps / np.linalg.norm(maps, axis=0)
    images = truth[:, None] * maps * smooth_phase(truth.shape[1:], rng)
    kspace = add_noise(sp.fft(images, axes=PLANE), 10, rng)
    kspace[1] *= mask
    model = opkit.nets.load("demo-unrolled")
    results = model.reconstruct(kspace[:1], kspace[1:], maps=maps if given else None)
    zero_filled = np.linalg.norm(sp.ifft(kspace, axes=PLANE), axis=1)
    for result, plain, reference in zip(results, zero_filled, truth, strict=True):
        assert error(result[0], reference) < 0.6 * error(plain, reference)
