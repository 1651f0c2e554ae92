import numpy as np
import pytest
import sigpy as sp
import torch

import opkit
from opkit.nets import DataConsistency
from opkit.nets.consistency import noise_variance
from opkit.simulation import line_mask, phantom
from tests.reference import error, noise

SHAPE = (5, 4)


def operators(rng):
    mask, maps = rng.random(SHAPE) < 0.6, noise(rng, 2, *SHAPE, dtype=complex)
    physics = {"times": np.linspace(0, 0.01, 15), "field_hz": rng.uniform(-60, 60, SHAPE)}
    return {
        "one coil": opkit.Sense(3 * np.exp(1j * maps[:1].real), mask=mask),
        "sigpy": sp.linop.Multiply(SHAPE, mask.astype(float)) * sp.linop.FFT(SHAPE),
        "two coils": opkit.Sense(maps, mask=mask),
        "segmented": opkit.Sense(maps, coord=rng.uniform(-2, 2, (1, 15, 2)), **physics),
    }


def problem(rng, A, *batch):
    z, y = (noise(rng, *batch, *shape, dtype=complex) for shape in (A.ishape, A.oshape))
    return torch.tensor(z), torch.tensor(y)


@pytest.mark.parametrize("name", ["one coil", "sigpy", "two coils", "segmented"])
@torch.no_grad()
def test_it_solves_the_normal_equations_of_each_scan(rng, name):
    A = operators(rng)[name]
    layer, (z, y) = DataConsistency(A, 0.1, tol=1e-10).double(), problem(rng, A, 2)
    z[1], y[1] = 1e-9 * z[1], 1e-9 * y[1]
    matrix = np.stack([A(e.reshape(SHAPE)).ravel() for e in np.eye(20, dtype=complex)], axis=1)
    assert (layer.gain is not None) == (name in ("one coil", "sigpy"))
    for x, guess, data in zip(layer(z, y), z.numpy(), y.flatten(1), strict=True):
        b = matrix.conj().T @ data.numpy()
        power = np.linalg.norm(data.numpy()) ** 4 / np.linalg.norm(b) ** 2 / 20
        damping = 0.1 * float(noise_variance(data)) / power
        system = matrix.conj().T @ matrix + damping * np.eye(20)
        assert error(x.numpy().ravel(), np.linalg.solve(system, b + damping * guess.ravel())) < 1e-6


@pytest.mark.parametrize("name", ["one coil", "two coils", "segmented"])
def test_gradcheck(rng, name):
    A = operators(rng)[name]
    layer = DataConsistency(A, 3.0, tol=1e-12)
    assert name != "segmented" or A.segmentation.count > 1

    def solve(z, y, log_weight):
        return torch.func.functional_call(layer, {"log_weight": log_weight}, (z, y))

    inputs = [x.requires_grad_() for x in (*problem(rng, A), torch.tensor(-1.0).double())]
    assert torch.autograd.gradcheck(solve, inputs, fast_mode=True)
    assert name == "segmented" or torch.autograd.gradgradcheck(solve, inputs, fast_mode=True)


def test_what_the_backward_pass_keeps_does_not_grow_with_the_iterations(rng):
    A, kept = operators(rng)["segmented"], {2: [], 40: []}
    z, y = problem(rng, A)
    for iterations, sizes in kept.items():
        with torch.autograd.graph.saved_tensors_hooks(lambda x, s=sizes: s.append(x.numel()), id):
            DataConsistency(A, max_iter=iterations)(z.requires_grad_(), y)
    assert kept[2] == kept[40] != []


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_single_precision_at_any_scale_and_an_empty_scan(rng, scale):
    A = operators(rng)["two coils"]
    layer, (z, y) = DataConsistency(A), (x.to(torch.complex64) for x in problem(rng, A, 2))
    z[1], y[1] = 0, 0
    x = layer(z * scale, y * scale).detach()
    assert x.dtype == torch.complex64
    assert error(x.numpy() / scale, layer(z, y).detach().numpy()) < 1e-4
    assert not x[1].any()


@pytest.mark.parametrize("mask", [1, line_mask(128, 4, 0.1), line_mask(128, 4, 0.1)[:, None]])
def test_the_noise_is_found_beside_a_strong_signal(rng, mask):
    kspace = sp.fft(phantom.t1_and_t2(128)[1].astype(complex))
    added = 0.3 * kspace.std() * noise(rng, 128, 128, dtype=complex)
    found = noise_variance(torch.tensor((kspace + added) * mask).flatten())
    assert float(found) == pytest.approx(added.var(), rel=0.25)


def test_bad_arguments_are_named(rng):
    A = operators(rng)["two coils"]
    z, y = problem(rng, A, 2)
    with pytest.raises(opkit.InputError, match="z has shape"):
        DataConsistency(A)(z[0], y)
    with pytest.raises(opkit.InputError, match="the end of y has shape"):
        DataConsistency(A)(z, y.mT)
    with pytest.raises(opkit.InputError, match="weight is 0"):
        DataConsistency(A, 0)
