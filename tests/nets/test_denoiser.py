import numpy as np
import pytest
import torch
from torch import nn

import opkit
from opkit.nets import Denoiser
from tests.reference import error, noise


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_a_projection_gives_the_solution_of_its_quadratic_penalty(rng, channels, scale):
    def row_means(x):
        assert x.shape == (6 // channels, channels, 5, 7)
        return x.mean(dim=-1, keepdim=True).expand(x.shape)

    A, y = opkit.FFT((3, 5, 7)), scale * noise(rng, 3, 5, 7)
    prior = Denoiser(row_means, A.ishape, channels=channels, span=(0, 255))
    x = opkit.SenseRecon(A, y, 3.0, prior=prior, show_pbar=False).run()
    means = A.H(y).mean(axis=-1, keepdims=True)
    assert x.dtype == np.complex64
    assert error(x, means + (A.H(y) - means) / (1 + 3)) < 1e-3


def test_sigma_is_in_the_units_that_the_net_sees(rng):
    def soft_threshold(x, sigma):
        assert 0 <= x.min() < x.max() <= 1
        return 0.5 + nn.functional.softshrink(x - 0.5, sigma)

    x = 100 * rng.normal(size=(6, 9))
    shrunk = Denoiser(soft_threshold, x.shape, span=(0, 1), takes_sigma=True)(30.0**2, x)
    assert error(shrunk, np.sign(x) * np.maximum(abs(x) - 30, 0)) < 1e-12


def test_a_module_runs_in_evaluation_mode_and_in_its_own_precision(rng):
    torch.manual_seed(0)
    net, x = nn.Sequential(nn.Conv2d(1, 1, 1), nn.Dropout()), noise(rng, 4, 5, dtype=complex)
    prox = Denoiser(net, x.shape)
    assert np.array_equal(prox(1.0, x), prox(1.0, x))
    assert (prox(1.0, x).dtype, net.training) == (np.complex128, True)
    assert not prox(1.0, 0 * x).any()


def test_bad_arguments_are_named(rng):
    with pytest.raises(opkit.InputError, match="the output of net has shape"):
        Denoiser(nn.AvgPool2d(2), (4, 4))(1.0, noise(rng, 4, 4))
    with pytest.raises(opkit.InputError, match=r"expected \(low, high\)"):
        Denoiser(nn.Identity(), (4, 4), span=(1, 0))
    with pytest.raises(opkit.InputError, match=r"expected \(\.\.\., h, w\)"):
        Denoiser(nn.Identity(), (4,))
