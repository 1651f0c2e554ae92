import importlib
import json
import runpy
import sys
from dataclasses import replace

import numpy as np
import pytest
import sigpy as sp
import threadpoolctl

from benchmarks import reference, runner
from benchmarks.contenders import CONTENDERS, entrants
from benchmarks.measure import Job, Limits
from benchmarks.workloads import TINY, WORKLOADS, noise, spiral_series
from tests.reference import error, lowrank_matrix, sense_matrix

KINDS = {name: WORKLOADS[name][TINY]() for name in WORKLOADS if name not in ("golden", "fine")}
ENTRIES = [
    (kind, name)
    for kind, work in KINDS.items()
    for name in entrants(work)
    if CONTENDERS[name].choices(work) is not None
]
pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.:DeprecationWarning")  # torchkbnufft's


@pytest.fixture(autouse=True)
def restore_threads():
    """Peers set their thread counts for good, as each has a process to itself."""
    torch = pytest.importorskip("torch")
    before = torch.get_num_threads()
    with threadpoolctl.threadpool_limits():
        yield
    torch.set_num_threads(before)


def module_of(name):
    if not CONTENDERS[name].installed:
        pytest.skip(f"{name} is not installed")
    return importlib.import_module(CONTENDERS[name].module)


def dense(work):
    if work.coord is None:
        grid = np.moveaxis(np.indices(work.image), 0, -1) - np.array(work.image) // 2
        full = sense_matrix(work.maps, grid).reshape(len(work.maps), *work.image, -1)
        frames = [(full * lines[:, None, None]).reshape(-1, full.shape[-1]) for lines in work.lines]
    else:
        phases = [None] * len(work.coord) if work.shot_phase is None else work.shot_phase
        pairs = zip(work.coord, phases, strict=True)
        frames = [sense_matrix(work.maps, k, work.times, work.field_hz, p) for k, p in pairs]
    return lowrank_matrix(frames, work.mixing.conj())


@pytest.mark.parametrize("kind", KINDS)
def test_the_reference_is_the_signal_equation(kind):
    work, matrix = KINDS[kind], dense(KINDS[kind])
    exact = reference.direct_sum(work)
    y = matrix @ exact.x.ravel()
    product = (y.conj() @ matrix).conj().reshape(work.ishape)
    assert exact.forward_error(y) < 1e-12
    assert exact.normal_error(product) < 1e-12
    assert exact.forward_error(1.01 * y) == pytest.approx(0.01)
    assert exact.normal_error(1.01 * product) == pytest.approx(0.01)


def test_a_reference_is_stored_once_for_each_workload(tmp_path):
    for kind in "radial", "stack", "radial":
        work = WORKLOADS[kind][TINY]()
        assert all(
            map(np.array_equal, reference.cached(work, tmp_path), reference.direct_sum(work))
        )
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(("kind", "name"), ENTRIES)
def test_every_contender_computes_the_same_model(kind, name):
    work, contender = KINDS[kind], CONTENDERS[name]
    settings = contender.safe_settings(work)
    job = Job(work, work, reference.direct_sum(work), settings, -1, Limits(2))
    result = module_of(name).run(job)
    assert 0 < result.forward_error < 1e-3
    assert 0 < result.normal_error < 1e-3
    assert result.iterations_run == 2


@pytest.mark.parametrize(
    ("kind", "name", "settings"),
    [
        ("radial", "sigpy", {"toeplitz": True}),
        ("radial", "torchkbnufft", {"toeplitz": True}),
        ("radial", "mrpro", {"toeplitz": True, "pool": False}),
        ("fingerprinting", "mrpro", {"toeplitz": True}),
        ("oscillate-no-phase", "finufft", {"by_rank": False}),
        ("oscillate-no-phase", "finufft", {"batch": 3}),
        ("stack", "mri-nufft", {"batch": 1}),
        ("cartesian-low-rank", "sigpy", {"batch": 3}),
    ],
)
def test_every_route_takes_the_same_first_step(kind, name, settings):
    work, matrix = KINDS[kind], dense(KINDS[kind])
    (build,) = module_of(name).run.args
    model = build(work, sp.cpu_device, **{**CONTENDERS[name].safe_settings(work), **settings})
    x, y = noise(*work.ishape), work.data()
    assert error(model.normal(x).ravel(), (matrix @ x.ravel()) @ matrix.conj()) < 1e-3
    b = y.ravel() @ matrix.conj()
    step = (np.linalg.norm(b) / np.linalg.norm(matrix @ b)) ** 2
    assert error(next(model.solve(y, 1)).ravel(), step * b) < 1e-3


def test_the_cufinufft_loop_on_finufft_which_has_the_same_calls(monkeypatch):
    monkeypatch.setitem(sys.modules, "cufinufft", pytest.importorskip("finufft"))
    work, contender = KINDS["oscillate"], CONTENDERS["cufinufft"]
    job = Job(work, work, reference.direct_sum(work), contender.safe_settings(work), -1, Limits(2))
    assert 0 < runpy.run_module(contender.module)["run"](job).error < 1e-3


def test_opkit_is_measured_on_a_gpu(gpu):
    work = KINDS["oscillate"]
    job = Job(work, work, reference.direct_sum(work), {}, gpu.id, Limits(2))
    assert 0 < module_of("opkit").run(job).error < 1e-3


def test_the_peers_solver_converges():
    work = replace(spiral_series(8, 4, 4, 2, 1, 200, 0.002), shot_phase=None)
    model = module_of("sigpy").run.args[0](work, sp.cpu_device, oversamp=2, width=6)
    y = model.forward(noise(*work.ishape))
    *_, x = model.solve(y, 30)
    assert error(model.forward(x), y) < 0.01


def test_stored_settings_are_among_the_choices():
    for key, stored in json.loads(runner.SETTINGS.read_text()).items():
        workload, _, name, *_ = key.split()
        choices = CONTENDERS[name].choices(WORKLOADS[workload][TINY]())
        taken = [
            option for options in choices for option in options if option.items() <= stored.items()
        ]
        assert {key: value for option in taken for key, value in option.items()} == stored, key
