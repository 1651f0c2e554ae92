"""Eqs. 1 to 6, against values worked out by hand or in NumPy."""

import numpy as np
import pytest
import sigpy as sp
import torch

from opkit.nets import LHFP, losses
from opkit.nets.config import LHFPConfig
from opkit.nets.kspace import conjugate_mirror, magnitude_image
from opkit.nets.lhfp import MaskPredictor, fuse, soft_mask
from opkit.nets.unet import ConcatFusion
from tests.reference import error, noise

SMALL = {"widths": (4, 8), "bottleneck": 8, "predictor_widths": (4, 4, 4)}
# One slice, two contrasts, one coil, 1 x 2 points.
K = torch.tensor([[1 + 2j, -3 + 0j], [4j, 2 - 2j]]).reshape(1, 2, 1, 1, 2)


def test_eq1_kspace_loss():
    assert losses.kspace_loss(K + 1j, torch.full_like(K, 1j)) == (1 + 2 + 3) / 4 + (4 + 2 + 2) / 4


def test_eq2_high_frequency_loss():
    mask = torch.tensor([[1.0, 0.0], [0.5, 1.0]]).reshape(K.shape)
    expected = (0.01 * 3 + 3) / 4 + (0.505 * 4 + 0.01 * 4) / 4
    assert losses.high_frequency_loss(K, 0 * K, mask, 0.01).item() == pytest.approx(expected)


def test_eqs3_and_4_alpha_is_the_width_and_beta_the_height():
    alpha, beta = torch.tensor(7 / 20), torch.tensor(3 / 9)
    hard = np.zeros((9, 20))
    hard[3:6, 7:14] = 1
    assert np.allclose(soft_mask(alpha, beta, (9, 20), slope=100), hard, atol=1e-6)
    value = 1 / (1 + np.exp(-2 * (1.5 - 2))) / (1 + np.exp(-2 * (3.5 - 1)))
    assert soft_mask(alpha, beta, (9, 20), slope=2)[6, 9].item() == pytest.approx(value)


def test_eq5_fusion():
    fused = fuse(
        torch.tensor(10j), torch.tensor(2 + 0j), torch.tensor([1, 0.5, 0]), torch.tensor(0.8)
    )
    assert np.allclose(fused, [0.4 + 8j, 1.2 + 4j, 2])


@pytest.mark.parametrize("shape", [(6, 8), (7, 5)])
def test_eq6_images_and_their_loss(rng, shape):
    kspace, target = noise(rng, 3, 2, 4, *shape), rng.random((3, 2, *shape))
    expected = np.linalg.norm(sp.ifft(kspace, axes=(-2, -1)), axis=2)
    image = magnitude_image(torch.tensor(kspace))
    assert error(image.numpy(), expected) < 1e-6
    l1 = sum(np.abs(expected - target)[:, c].mean() for c in (0, 1))
    rmse = np.sqrt(((expected - target) ** 2).mean(axis=(2, 3))).mean(axis=0).sum()
    assert losses.image_loss(image, torch.tensor(target)).item() == pytest.approx(l1)
    assert losses.rmse_loss(image, torch.tensor(target)).item() == pytest.approx(rmse)


def test_an_empty_image_has_a_finite_gradient():
    kspace = torch.zeros(2, 4, 4, dtype=torch.complex64, requires_grad=True)
    magnitude_image(kspace).sum().backward()
    assert kspace.grad.isfinite().all()


@pytest.mark.parametrize("shape", [(6, 8), (7, 5)])
def test_the_mirror_is_the_conjugate_image(rng, shape):
    x = noise(rng, *shape)
    mirror = conjugate_mirror(torch.tensor(sp.fft(x))).resolve_conj().numpy()
    assert error(mirror, sp.fft(x.conj())) < 1e-6


def test_the_papers_stage_2_has_its_parameter_count():
    with torch.device("meta"):
        stage2 = LHFP(LHFPConfig()).stage2
    assert sum(p.numel() for p in stage2.parameters()) == 20_401_546


@pytest.mark.parametrize("output", ["direct", "residual", "filter"])
@pytest.mark.parametrize("coils", [1, 3])
def test_the_stages_are_wired_as_in_the_paper(rng, output, coils):
    torch.manual_seed(0)
    net, k0 = (
        LHFP(LHFPConfig(**SMALL, output=output), coils),
        torch.tensor(noise(rng, 2, 2, coils, 9, 14)),
    )
    assert torch.allclose(net(k0), k0, atol=1e-6) == (output != "direct")
    for parameter in net.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)

    k1, _ = net.stage1(k0)
    k2, k3, mask, boundary = net.refine(k0)
    assert torch.equal(k2, net.stage2.stage(torch.cat([k0, k1], dim=2))[0])
    alpha, beta, w = boundary[1, 1]
    assert torch.allclose(mask[1, 1, 0], soft_mask(alpha, beta, (9, 14), 2))
    assert torch.allclose(k3[1, 1], k2[1, 1] + w * mask[1, 1] * (k1 - k2)[1, 1], atol=1e-4)
    other_t1 = k0 * torch.tensor([0, 1]).reshape(2, 1, 1, 1)
    assert not torch.allclose(net(other_t1)[:, 1], k3[:, 1])


def test_the_predictor_starts_small_and_depends_on_its_input():
    torch.manual_seed(0)
    inputs = torch.randn(2, 4, 16, 16)
    inputs[1, :, 8, 8] = 100
    first, second = MaskPredictor(4, LHFPConfig(activation=False))(inputs)
    assert first[:2].max() < 0.15
    assert (first - second).abs().max() > 1e-4


def test_both_branches_fuse_the_same_unfused_pair():
    fusion, pair = ConcatFusion(2, LHFPConfig()), [torch.randn(1, 2, 4, 4), torch.randn(1, 2, 4, 4)]
    assert torch.equal(fusion(pair)[1], fusion.blocks[1](torch.cat(pair, dim=1)))
