import numpy as np
import pytest

import opkit
from tests.reference import random_model


def broken(**methods):
    working = {"_apply": lambda _, x: 2j * x, "_apply_adjoint": lambda _, y: -2j * y}
    return type("Broken", (opkit.Operator,), working | methods)((30, 41), (30, 41))


def test_working_operators_pass(rng):
    for A in broken(), opkit.Sense(**random_model(rng, (7, 10))), opkit.Roughness((5, 4)):
        assert max(opkit.check(A).values()) < 1e-5


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"_apply_adjoint": lambda _, y: 2j * y}, "adjoint test"),
        ({"_apply_adjoint": lambda _, y: -2.002j * y}, "adjoint test"),
        ({"_apply": lambda _, x: 2j * x.conj()}, "linearity test"),
        ({"_apply_normal": lambda _, x: x.copy()}, "normal test"),
        ({"_apply": lambda _, x: np.multiply(x, 2j, out=x)}, "A changes its input"),
        ({"_apply": lambda _, x: x.T.copy()}, r"A gives shape \(41, 30\)"),
        ({"_apply": lambda _, x: 0 * x}, "only zeros"),
    ],
)
def test_each_fault_is_named(methods, message):
    with pytest.raises(AssertionError, match=message):
        opkit.check(broken(**methods))
