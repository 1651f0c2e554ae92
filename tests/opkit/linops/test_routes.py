"""Every route passes the same tests, with the CPU's kernels and with the GPU's."""

import pickle
import tracemalloc

import numpy as np
import pytest
import sigpy as sp

import opkit
from opkit.kernels import cuda
from opkit.simulation import radial
from tests.gpu import On
from tests.reference import (
    assert_matches,
    error,
    fourier_matrix,
    lowrank_matrix,
    noise,
    positions,
    random_model,
    sense_matrix,
)


@pytest.fixture(params=["cpu", "gpu", "gpu, short of memory"])
def device(request, monkeypatch):
    if "memory" in request.param:
        monkeypatch.setattr(cuda, "BATCH_BYTES", 50_000)
        monkeypatch.setattr("opkit.kernels.convolution.BATCH_VALUES", 1)
    return sp.cpu_device if request.param == "cpu" else request.getfixturevalue("gpu")


def frames_of(rng, shape, count, trajectories, *, without=(), own_phase=False, stack=None, **sizes):
    """Arguments for `count` frames, which take turns at some trajectories."""
    shared = random_model(rng, shape, **sizes)
    shared["times"] = shared["times"] + 0.001 * np.arange(len(shared["coord"]))[:, None]
    others = [random_model(rng, shape, **sizes) for _ in range(count)]
    models = []
    for index, other in enumerate(others):
        model = shared | {"coord": others[index % trajectories]["coord"]}
        if own_phase:
            model["shot_phase"] = other["shot_phase"]
        if stack is not None:
            model["coord"][..., stack] = 0.7 * np.arange(len(model["coord"]))[:, None] - 1
        models.append({name: value for name, value in model.items() if name not in without})
    return models


PLAIN = "field_hz", "times", "shot_phase"
SERIES = {
    "own phases": ("each frame", (7, 10), 3, 3, {"own_phase": True}),
    "many coils": ("each frame", (7, 10), 2, 2, {"coils": 19, "without": ["shot_phase"]}),
    "shared phases": ("rank's images along 2", (7, 10), 7, 2, {}),
    "no phases": ("rank's images along 2", (7, 10), 7, 2, {"without": ["shot_phase"]}),
    "stack": ("axis 0 summed first", (5, 7, 6), 2, 2, {"own_phase": True, "stack": 0}),
    "stack by rank": ("axis 2 summed first", (7, 6, 5), 7, 1, {"stack": 2, "without": PLAIN}),
    "toeplitz": ("Toeplitz", (7, 10), 6, 5, {"without": PLAIN}),
    "toeplitz in 3-D": ("Toeplitz", (3, 5, 4), 4, 4, {"without": PLAIN}),
}


@pytest.mark.parametrize("name", SERIES)
def test_a_series_is_within_tol_of_the_direct_sum(rng, device, name):
    route, shape, count, trajectories, options = SERIES[name]
    models, basis = frames_of(rng, shape, count, trajectories, **options), noise(rng, count, 2)
    M = opkit.LowRank([opkit.Sense(**model) for model in models], basis)
    assert route in M.route
    M = On(device, M)
    assert_matches(M, lowrank_matrix([sense_matrix(**model) for model in models], basis), 1e-3)
    x = noise(rng, *M.ishape)
    assert error(M.N(x), M.H(M(x))) < 1e-5
    assert np.array_equal(pickle.loads(pickle.dumps(M)).N(x), M.N(x))


@pytest.mark.parametrize("per_shot", [False, True])
@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_a_batch_of_plain_transforms(rng, device, per_shot, dtype):
    coord = rng.uniform(-0.5, 0.5, (2, 50, 2)) * (7, 10)
    shots = fourier_matrix((7, 10), coord)
    one = (
        np.block([[shots[0], 0 * shots[0]], [0 * shots[1], shots[1]]])
        if per_shot
        else np.vstack(shots)
    )
    F = opkit.NUFFT((3, *[2] * per_shot, 7, 10), coord, per_shot=per_shot)
    assert_matches(On(device, F), np.kron(np.eye(3), one), 1e-3, dtype)


@pytest.mark.parametrize(
    ("shape", "mask_shape", "axes"),
    [
        ((9, 16), (9, 1), [0]),
        ((9, 16), (16,), [1]),
        ((9, 16), (9, 16), [0, 1]),
        ((29, 4), (29, 1), [0]),  # a prime that only the library transforms
        ((3, 5, 4), (3, 5, 1), [0, 1]),
        ((6,), (), [0]),
    ],
)
def test_a_cartesian_series(rng, device, shape, mask_shape, axes):
    maps, basis = noise(rng, 3, *shape), noise(rng, 4, 2)
    masks = [rng.integers(0, 3, mask_shape) / 2 + np.zeros(shape) for _ in basis]
    fourier = fourier_matrix(shape, positions(shape) * shape)
    frames = [
        np.vstack([m.reshape(-1, 1) * fourier * coil.ravel() for coil in maps]) for m in masks
    ]
    M = opkit.LowRank([opkit.Sense(maps, mask=mask) for mask in masks], basis)
    assert M.route.endswith(f"axes {axes}")
    assert_matches(On(device, M), lowrank_matrix(frames, basis), 1e-6)


def test_a_crowded_centre(rng, device):
    models = frames_of(rng, (7, 10), 2, 2, own_phase=True, samples=400)
    for model, crowd in zip(models, (350, 200), strict=True):
        model["coord"][:, :crowd] *= 0.05
    M = opkit.LowRank([opkit.Sense(**model) for model in models], np.eye(2) + 1)
    matrix = lowrank_matrix([sense_matrix(**model) for model in models], np.eye(2) + 1)
    assert_matches(On(device, M), matrix, 1e-3)


@pytest.mark.parametrize("shape", [(33, 40), (9, 12, 11)])
@pytest.mark.parametrize("without", [PLAIN, ()])
@pytest.mark.parametrize("tol", [1e-3, 1e-2])
def test_one_coil_holds_tol_at_the_worst_voxel(rng, shape, without, tol):
    (model,) = frames_of(rng, shape, 1, 1, without=without, coils=1, samples=2000)
    model["maps"] /= abs(model["maps"])
    A, matrix = opkit.Sense(**model, tol=tol), sense_matrix(**model)
    assert_matches(A, matrix, tol)
    corner = np.zeros(shape, np.complex64)
    corner.flat[0] = 1
    assert error(A(corner).ravel(), matrix[:, 0]) < tol
    y = noise(rng, *A.oshape)
    assert np.vdot(A(corner), y) == pytest.approx(A.H(y).flat[0], rel=1e-4)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("weighted", [False, True])
def test_cg_is_safe_on_a_singular_toeplitz_system(rng, dtype, weighted):
    coord = (
        np.concatenate([radial((32, 32), golden=True, repetition=r) for r in range(8)]) * 0.6
    )  # a dense centre, and nothing further out
    A = opkit.Sense(np.ones((2, 32, 32)), coord=coord)
    truth = opkit.simulation.phantom.head(32).astype(dtype)
    assert "Toeplitz" in A.route
    density = np.linalg.norm(coord, axis=-1)
    assert (opkit.Mask(A.oshape, density) * A)._folded is not None
    weights = density if weighted else None
    x = opkit.SenseRecon(A, A(truth), max_iter=300, tol=0, weights=weights, show_pbar=False).run()
    assert error(x, truth) < 0.12
    assert error(A(x), A(truth)) < 1e-3


def test_frames_that_share_too_little_go_their_own_way(rng):
    frames = [opkit.Sense(**random_model(rng, (7, 10))) for _ in range(2)]
    assert opkit.LowRank(frames, np.eye(2)).route == "each frame by its own operator"


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float16])
@pytest.mark.parametrize("without", [None, ["shot_phase"], PLAIN])
def test_products_of_a_narrow_basis_do_not_overflow(rng, dtype, without):
    basis = (100 * (np.arange(7)[:, None] % 2 == np.arange(2)) * [1, 1.27]).astype(dtype)
    models = frames_of(rng, (7, 10), 7, 1, without=without or (), samples=400)
    frames = [opkit.Sense(**model) if without else opkit.Sense(model["maps"]) for model in models]
    M = opkit.LowRank(frames, basis)
    x = noise(rng, *M.ishape)
    assert error(M.N(x), M.H(M(x))) < 1e-5


@pytest.mark.parametrize("reach", [1.55, 12.9])  # doubled, about pi and too far out
def test_a_toeplitz_kernel_takes_any_trajectory_that_sense_does(rng, reach):
    maps, coord = noise(rng, 4, 16, 16), rng.uniform(-reach, reach, (2, 1000, 2))
    A = opkit.Sense(maps, coord=coord)
    assert "Toeplitz" in A.route
    assert_matches(A, sense_matrix(maps, coord), 1e-5)


@pytest.mark.parametrize("shape", [(1, 9), (9, 1), (2, 3), (11, 6), (1, 5, 4), (3, 2, 7)])
@pytest.mark.parametrize("coils", [1, 3])
def test_a_toeplitz_kernel_at_any_shape(rng, shape, coils):
    maps, coord = noise(rng, coils, *shape), rng.uniform(-0.5, 0.5, (2, 900, len(shape))) * shape
    A = opkit.Sense(maps, coord=coord)
    assert "Toeplitz" in A.route
    assert_matches(A, sense_matrix(maps, coord), 1e-5)


def test_a_toeplitz_kernel_of_many_pairs_beside_gridding_by_frame(rng):
    models, basis = frames_of(rng, (7, 10), 8, 8, without=PLAIN, samples=200), noise(rng, 8, 6)
    M = opkit.LowRank([opkit.Sense(**model) for model in models], basis)
    assert "Toeplitz" in M.route
    assert "each frame" in M.model.gridded.route
    assert_matches(M, lowrank_matrix([sense_matrix(**model) for model in models], basis), 1e-5)


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
@pytest.mark.parametrize("varies", ["", "n", "sn", "r", "rsn", "c", "rcsn"])
def test_weights_fold_into_a_toeplitz_kernel(rng, device, varies, scale):
    models, basis = frames_of(rng, (7, 10), 6, 5, without=PLAIN), noise(rng, 6, 2)
    M = opkit.LowRank([opkit.Sense(**model) for model in models], basis)
    shape = [size if axis in varies else 1 for axis, size in zip("rcsn", M.oshape, strict=True)]
    root = scale * rng.uniform(-1, 1, shape)
    weighted = opkit.Mask(M.oshape, root) * M
    dense = lowrank_matrix([sense_matrix(**model) for model in models], basis)
    dense *= np.broadcast_to(root, M.oshape).reshape(-1, 1)
    x = noise(rng, *M.ishape)
    expected = dense.conj().T @ dense @ x.ravel()
    assert error(On(device, weighted).N(x).ravel() / scale**2, expected / scale**2) < 1e-5
    assert (weighted._folded is None) == ("c" in varies)
    assert np.array_equal(pickle.loads(pickle.dumps(weighted)).N(x), weighted.N(x))


def traced_bytes(work):
    """The most that `work` holds at a time."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_high_rank_on_a_grid_needs_no_matrix_for_each_point(rng):
    maps = noise(rng, 1, 64, 64)
    frames = [opkit.Sense(maps, mask=rng.random((64, 64)) < 0.3) for _ in range(70)]
    M = opkit.LowRank(frames, noise(rng, 70, 70))
    x = noise(rng, *M.ishape)
    assert traced_bytes(lambda: M.N(x)) < 10 * x.nbytes
    assert error(M.N(x), M.H(M(x))) < 1e-5


def test_a_route_that_loses_takes_little_memory(rng):
    maps, basis = noise(rng, 4, 16, 16), noise(rng, 60, 50)
    frames = [opkit.Sense(maps, coord=rng.uniform(-8, 8, (100, 8, 2))) for _ in basis]
    assert traced_bytes(lambda: opkit.LowRank(frames, basis)) < 5e6


@pytest.mark.parametrize("on_grid", [False, True])
def test_separate_frames_hold_one_copy_of_their_maps_and_segments(rng, on_grid):
    models = frames_of(rng, (64, 64), 21, 21, without=["shot_phase"], samples=20)
    first, *others = (opkit.Sense(x["maps"]) if on_grid else opkit.Sense(**x) for x in models)
    x = noise(rng, 64, 64)
    first.N(x)
    held = traced_bytes(lambda: sum(A.N(x) for A in others))
    assert held < 0.6 * len(others) * models[0]["maps"].nbytes
