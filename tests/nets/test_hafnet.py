"""Eqs. 7 to 9, against token indices and attention written out in full."""

import itertools

import numpy as np
import pytest
import torch

from opkit.nets import HAFNet
from opkit.nets.attention import HWAF, Block
from opkit.nets.config import HAFNetConfig
from opkit.nets.windows import Windows


def tokens(kind, side, h, w):
    pixels = torch.arange(h * w).reshape(1, 1, h, w, 1)
    return Windows(kind, side, h, w).split(pixels)[..., 0].tolist()


def test_eq7_which_pixels_each_window_holds():
    assert tokens("dense", 2, 4, 6)[1] == [2, 3, 8, 9]
    assert tokens("shifted", 2, 4, 6)[1] == [9, 10, 15, 16]
    assert tokens("dilated", 2, 4, 6)[1] == [1, 4, 13, 16]


@pytest.mark.parametrize(("size", "interval"), [(240, 24), (120, 12), (60, 6), (30, 3)])
def test_the_papers_intervals(size, interval):
    windows = tokens("dilated", 10, size, size)
    assert (len(windows), len(windows[0])) == (interval**2, 100)
    assert (windows[0][1], windows[0][10]) == (interval, interval * size)


def written_out(block, x):
    """The block's output and attention weights, from all pairs of tokens of one slice."""
    _, h, w, dim = x.shape
    side, shift = block.side, block.side // 2 * (block.kind == "shifted")
    steps = np.ceil(np.array([h, w]) / side).astype(int)
    index = np.array(list(itertools.product(*map(range, x.shape[:3]))))
    contrast, pixel = index[:, 0], index[:, 1:]
    if block.kind == "dilated":
        window, place = pixel % steps, pixel // steps
    else:
        window, place = (pixel - shift) // side, pixel
    together = torch.tensor((window[:, None] == window).all(axis=-1))
    contrasts = np.stack(np.meshgrid(contrast, contrast, indexing="ij"), axis=-1)
    pairs = np.concatenate([place[:, None] - place, contrasts], axis=-1)
    bias = block.bias.mlp(torch.tensor(pairs).float()).permute(2, 0, 1)

    flat = x.reshape(-1, dim)
    q, k, v = block.qkv(block.norm(flat)).reshape(len(flat), 3, block.heads, -1).permute(1, 2, 0, 3)
    logits = q @ k.mT / (dim / block.heads) ** 0.5 + bias
    weights = logits.masked_fill(~together, -torch.inf).softmax(dim=-1)
    flat = flat + block.project((weights @ v).transpose(0, 1).reshape(-1, dim))
    return (flat + block.mlp(flat)).reshape(x.shape), weights.mean(dim=0)


@pytest.mark.parametrize("kind", ["dense", "shifted", "dilated"])
@pytest.mark.parametrize("shape", [(8, 12), (7, 10), (3, 2)])
@pytest.mark.parametrize("contrasts", [1, 2])
@torch.no_grad()
def test_a_block_equals_attention_written_out(kind, shape, contrasts):
    torch.manual_seed(0)
    block = Block(kind, 8, 2, contrasts, HAFNetConfig(window=4))
    x = torch.randn(2, contrasts, *shape, 8)
    for result, one in zip(block(x), x, strict=True):
        expected, weights = written_out(block, one)
        assert torch.allclose(result, expected, atol=1e-5)
    of_pixel = weights.reshape(contrasts, *shape, contrasts, *shape)[-1, 2, 1]
    assert torch.allclose(block.attention_of(x[1:], 2, 1), of_pixel, atol=1e-6)


@pytest.mark.parametrize(("level", "joined"), [(1, (1, 5, 6, 128)), (2, (2, 5, 6, 128))])
def test_eq8_joins_channels_and_eq9_joins_tokens(level, joined):
    fusion, seen = HWAF(level, HAFNetConfig()), []
    fusion.blocks = torch.nn.Identity()
    fusion.blocks.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
    t1, t2 = torch.randn(2, 1, 32 * 2**level, 5, 6)
    first, second = fusion([t1, t2])
    assert seen[0].shape[1:] == joined
    assert torch.equal(seen[0][0, :, 2, 3].flatten(), torch.cat([t1[0, :, 2, 3], t2[0, :, 2, 3]]))
    assert torch.equal(first, t1)
    assert torch.equal(second, t2)


def test_the_order_of_windows_and_its_ablations():
    def kinds(**settings):
        return [block.kind for block in HWAF(1, HAFNetConfig(**settings)).blocks]

    assert kinds() == ["dense", "dilated", "shifted", "dilated"]
    assert kinds(dilated=False) == ["dense", "shifted"] * 2
    assert not HWAF(3, HAFNetConfig(shallow_levels=4)).deep


def test_the_papers_parameter_count():
    count = sum(p.numel() for p in HAFNet(HAFNetConfig()).parameters())
    assert count / 2**20 == pytest.approx(20.9, rel=0.02)
