"""The compiled CPU route, against torch in double precision."""

import copy

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import opkit
from opkit.metrics import psnr
from opkit.nets import DualDomain
from opkit.nets.acceleration import accelerated
from opkit.nets.cpu import layers, loops
from opkit.nets.cpu.unet import CompiledUNet
from opkit.simulation import line_mask, phantom
from opkit.simulation.low_field import add_noise
from tests.cohorts import perturbed
from tests.reference import error, noise

NARROW = {
    "lhfp.widths": [16, 32],
    "lhfp.bottleneck": 256,
    "lhfp.predictor_widths": [16, 16],
    "hafnet.widths": [16, 32],
    "hafnet.bottleneck": 256,
    "hafnet.depths": [3, 4],
    "hafnet.heads": [1, 2],
    "hafnet.shallow_levels": 1,
    "hafnet.window": 7,
}


def narrow(changes=()):
    torch.manual_seed(0)
    return perturbed(
        DualDomain(opkit.nets.preset("paper").updated(NARROW | dict(changes)), 2), 0.02
    )


def compiled_parts(model):
    return [name for name, part in model.named_modules() if isinstance(part, CompiledUNet)]


@pytest.mark.parametrize(
    ("shape", "channels"), [((1, 2), [3]), ((23, 31), [16, 32]), ((97, 85), [5]), ((7, 9), [128])]
)
def test_winograd_is_a_convolution(rng, monkeypatch, shape, channels):
    monkeypatch.setattr("opkit.threads.available", lambda: 3)
    images = [rng.standard_normal((*shape, n), np.float32) for n in channels]
    weights = rng.standard_normal((48, sum(channels), 3, 3), np.float32)
    joined = torch.tensor(np.concatenate(images, axis=-1)).double().permute(2, 0, 1)
    expected = F.conv2d(joined, torch.tensor(weights).double(), padding=1).permute(1, 2, 0)
    assert error(layers.convolve(weights, images), expected.numpy()) < 2e-5


@pytest.mark.parametrize("inputs", [16, 1024])
def test_integer_products_never_overflow_and_are_as_exact_as_stated(rng, inputs):
    x = rng.standard_normal((16, inputs), np.float32)
    x[0], x[1], x[2], x[3] = 1e6, np.eye(inputs)[3], 0, 1e-6 * x[3]
    out, lengths = np.empty((16, 16), np.float32), np.linalg.norm(x.astype(float), axis=1)
    words = layers.quantised(x)
    loops.multiply_quantised(words, layers.panels_of(words), out, False)
    bound = 2e-5 * inputs**0.5 * np.outer(lengths, lengths)
    assert (abs(out - x.astype(float) @ x.T) <= bound).all()


def test_gelu_and_softmax_hold_at_extremes(rng):
    x = np.concatenate([np.linspace(-9, 9, 999), [-1e20, 1e20]]).astype(np.float32)
    expected = F.gelu(torch.tensor(x).double())
    loops.gelu(x)
    np.testing.assert_allclose(x, expected, atol=1e-5)

    scores, bias = rng.standard_normal((2, 37, 37), np.float32)
    scores *= np.geomspace(0.1, 1e3, 37, dtype=np.float32)[:, None]
    labels = rng.integers(3, size=37, dtype=np.int32)
    logits = np.where(labels[:, None] == labels, scores.astype(float) / 2 + bias, -np.inf)
    loops.softmax(scores, 0.5, bias, labels)
    np.testing.assert_allclose(scores, torch.tensor(logits).softmax(1), atol=5e-5)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"lhfp.activation": False, "lhfp.pooling": "average", "hafnet.fusion": "concatenation"},
        {"lhfp.high_frequency": False, "lhfp.output": "filter", "hafnet.norm": False},
        {"lhfp.stages": 1, "lhfp.dropout": 0.5, "hafnet.patch": 2, "hafnet.depths": [0, 1]},
    ],
    ids=str,
)
@torch.no_grad()
def test_the_compiled_model_is_the_plain_one(rng, changes):
    model, kspace = narrow(changes), torch.tensor(noise(rng, 2, 2, 2, 21, 30))
    twin = accelerated(model)
    assert len(compiled_parts(twin)) == 1 + model.config.lhfp.stages
    assert not compiled_parts(model)
    assert error(twin(kspace).numpy(), model(kspace).numpy()) < 5e-4


def test_the_paper_preset_reconstructs_within_a_hundredth_of_a_decibel(rng):
    torch.manual_seed(0)
    model, truth = perturbed(DualDomain(opkit.nets.preset("paper")), 0.01), phantom.t1_and_t2(80)
    kspace = add_noise(opkit.FFT(truth.shape, (1, 2))(truth.astype(np.float32))[:, None], 10, rng)
    kspace[1] *= line_mask(80, 4, 0.1)
    with torch.no_grad():
        plain = model(torch.tensor(kspace[None]))[0].numpy()
    for fast, slow in zip(model.reconstruct(kspace[:1], kspace[1:]), plain, strict=True):
        # An error 26 dB below that of a 40 dB image moves its PSNR by 0.01 dB.
        assert 40 + 26 < psnr(fast[0], slow) < 200


def test_what_learns_or_does_not_fit_stays_in_torch():
    model = narrow()
    model.lhfp.requires_grad_(False)
    assert compiled_parts(accelerated(model)) == ["lhfp.stage1.unet", "lhfp.stage2.stage.unet"]
    with torch.no_grad():
        assert not compiled_parts(accelerated(copy.deepcopy(model).double()))
        assert not compiled_parts(accelerated(model.train()))
        assert not compiled_parts(accelerated(opkit.nets.load("demo")))
        assert "hafnet.unet" not in compiled_parts(accelerated(narrow({"hafnet.heads": [2, 2]})))


def test_the_twin_has_the_models_gradients(rng):
    model, kspace = narrow({"lhfp.stages": 0}), torch.tensor(noise(rng, 1, 2, 2, 21, 30))
    twin = accelerated(model.train())
    assert any(isinstance(part, torch.nn.GroupNorm) for part in twin.modules())
    weights = list(model.parameters())
    ours, plain = (
        torch.cat([g.flatten() for g in torch.autograd.grad(m(kspace).square().sum(), weights)])
        for m in (twin, model)
    )
    assert error(ours.numpy(), plain.numpy()) < 1e-3
