import numpy as np
import pytest

from benchmarks import runner
from benchmarks.contenders import CONTENDERS
from benchmarks.workloads import spiral_series
from tests.reference import error


@pytest.mark.parametrize("name", CONTENDERS)
def test_every_contender_computes_the_same_model(name):
    work = spiral_series(24, 4, 2, 2, 400, 0.005, np.arange(3) / 3)
    contender = CONTENDERS[name]
    A = contender.build(work, **contender.candidates[-1], segments=6)
    assert runner.forward_error(A, work, work.direct_sum(runner.STRIDE)) < runner.TARGET_ERROR
    assert error(A.N(work.U), work.operator(exact=True).N(work.U)) < runner.TARGET_ERROR
