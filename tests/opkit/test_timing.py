import itertools

import numpy as np
import pytest
import sigpy as sp

import opkit
from opkit import timing


class Spy(opkit.Operator):
    """It moves a clock on: by 10 s in each method's first call, and by less after that."""

    route = "the scenic one"

    def __init__(self):
        super().__init__([2], [3])
        self.now, self.calls = 0.0, []

    def _spend(self, name, x, seconds, size):
        self.now += seconds if (name, x.dtype) in self.calls else 10
        self.calls.append((name, x.dtype))
        return np.zeros(size, x.dtype)

    def _apply(self, x):
        return self._spend("forward", x, 1, 2)

    def _apply_adjoint(self, y):
        return self._spend("adjoint", y, 2, 3)

    def _apply_normal(self, x):
        return self._spend("normal", x, 0.5, 3)


@pytest.mark.parametrize("dtype", [np.complex64, "complex128"])
def test_first_calls_are_set_up_and_the_rest_are_timed(monkeypatch, dtype):
    A = Spy()
    monkeypatch.setattr(timing, "clock", lambda device: A.now)
    result = opkit.benchmark(A, dtype=dtype, repeats=2)
    assert (result.forward, result.adjoint, result.normal) == ((10, 1), (10, 2), (10, 0.5))
    names = ["forward", "adjoint", "normal"]
    assert A.calls == [(name, dtype) for name, _ in itertools.product(names, range(3))]
    assert repr(result).splitlines()[1:4] == [
        "route: the scenic one",
        "                set-up     each call",
        "forward   10000.000 ms   1000.000 ms",
    ]


def test_a_sigpy_operator_has_no_route():
    result = opkit.benchmark(sp.linop.Resize([3, 4], [5, 2]), device=sp.cpu_device)
    assert result.route is None
    assert repr(result).splitlines()[0].endswith("Resize Linop>, complex64 on the CPU")
    assert "route" not in repr(result)


def test_the_name_stays_the_function_once_its_module_is_imported():
    assert opkit.benchmark is timing.benchmark


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("A", np.eye(2)),
        ("device", "cuda"),
        ("device", 99),
        ("dtype", np.float32),
        ("dtype", "nonsense"),
        ("repeats", 0),
    ],
)
def test_bad_arguments_are_named(name, value):
    with pytest.raises(opkit.InputError, match=f"^{name} "):
        opkit.benchmark(**{"A": Spy(), name: value})
