import numpy as np
import pytest
import sigpy as sp
import torch

import opkit
from opkit.nets import from_module, to_module
from tests.reference import error, noise, random_model


def operators(rng):
    frames = [opkit.Sense(**random_model(rng, (3, 4), samples=3, shots=s)) for s in (1, 2)]
    return {"Sense": frames[1], "LowRank": opkit.LowRank(frames, noise(rng, 2, 2))}


@pytest.mark.parametrize("name", ["Sense", "LowRank"])
@pytest.mark.parametrize("dtype", [torch.complex128, torch.float64])
def test_first_and_second_derivatives(rng, name, dtype):
    A = operators(rng)[name]
    torch.manual_seed(0)
    x, layer = torch.randn(A.ishape, dtype=dtype, requires_grad=True), to_module(A)
    assert torch.autograd.gradcheck(layer, x)
    assert torch.autograd.gradgradcheck(lambda x: layer(x).abs() ** 2, x, fast_mode=True)
    assert torch.autograd.gradgradcheck(layer, x)


def test_batches_and_the_adjoint_as_backward(rng):
    A = operators(rng)["Sense"]
    x, g = noise(rng, 2, 3, *A.ishape), noise(rng, 2, 3, *A.oshape)
    tensor = torch.tensor(x, requires_grad=True)
    y = to_module(A)(tensor)
    y.backward(torch.tensor(g))
    assert y.dtype == torch.complex64
    assert np.array_equal(y[1, 2].detach(), A(x[1, 2]))
    assert np.array_equal(tensor.grad[1, 0], A.H(g[1, 0]))
    assert to_module(A)(tensor[:0]).shape == (0, 3, *A.oshape)


def test_memory_is_shared_in_both_directions():
    seen = {}

    class Spy(opkit.Operator):
        def _apply(self, x):
            seen.update(input=x, output=2 * x)
            return seen["output"]

    x = torch.ones(4, dtype=torch.complex64)
    y = to_module(Spy([4], [4]))(x)
    assert x.data_ptr() == seen["input"].ctypes.data
    assert y.data_ptr() == seen["output"].ctypes.data
    array = np.ones(4, np.float32)
    assert np.shares_memory(from_module(torch.nn.Identity())(array), array)


def test_lazy_conjugates_and_negations_are_carried_out(rng):
    x = torch.tensor(noise(rng, 5))
    layer = to_module(sp.linop.Identity([5]))
    assert torch.equal(layer(x.conj()), x.conj_physical())
    assert torch.equal(layer(x.conj().imag).real, -x.imag)
    assert np.array_equal(from_module(lambda t: t.conj().imag)(x.numpy()), -x.imag)
    assert layer(x).data_ptr() != x.data_ptr()


def test_sigpy_operators_that_flip_or_promote(rng):
    x, A = noise(rng, 5), sp.linop.Flip([5]) * sp.linop.Multiply([5], np.arange(5.0))
    y = to_module(A)(torch.tensor(x))
    assert y.dtype == torch.complex64
    assert error(y.numpy(), A(x)) < 1e-6


def test_from_module_takes_awkward_arrays():
    net, x = torch.nn.Linear(3, 2), np.arange(3, dtype=np.float32)
    expected = net(torch.tensor(x)).detach().numpy()
    for array in x[::-1].copy()[::-1], x.astype(">f4"), np.broadcast_to(x, 3):
        assert np.array_equal(from_module(net)(array), expected)


def test_a_wrong_shape_is_named():
    with pytest.raises(opkit.InputError, match=r"has shape \(5, 3\), expected \(3, 5\)"):
        to_module(opkit.FFT((3, 5)))(torch.ones(2, 5, 3))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_on_a_side_stream(rng):
    pytest.importorskip("cupy")
    A = operators(rng)["Sense"]
    x = noise(rng, 8, *A.ishape)
    with torch.cuda.stream(torch.cuda.Stream()):
        y = to_module(A)(torch.tensor(x).cuda() * 2).cpu()
    assert error(y[7].numpy(), 2 * A(x[7])) < 1e-4


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_cupy_on_a_side_stream_and_in_torchs_memory():
    cupy = pytest.importorskip("cupy")
    allocator, before = cupy.cuda.get_allocator(), torch.cuda.memory_allocated()
    try:
        opkit.nets.share_gpu_memory()
        with cupy.cuda.Stream(non_blocking=True):
            x = cupy.ones(2**24, cupy.float32)
            assert torch.cuda.memory_allocated() >= before + x.nbytes
            assert float(from_module(torch.neg)(2 * x).max()) == -2
    finally:
        cupy.cuda.set_allocator(allocator)


def test_sharing_memory_without_a_gpu_is_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(opkit.InputError, match="needs a GPU"):
        opkit.nets.share_gpu_memory()
