"""Who competes, and the settings that each may choose from."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from benchmarks import peers
from benchmarks.workloads import Workload

Settings = dict[str, Any]


class Contender(NamedTuple):
    build: Callable[..., Any]  # (workload, **settings) -> an operator that has N
    candidates: list[Settings]
    tunes_segments: bool = True


def _grid(**values: tuple[float, ...]) -> list[Settings]:
    return [dict(zip(values, choice, strict=True)) for choice in product(*values.values())]


REFERENCE = "FINUFFT loop"
FINUFFT_SETTINGS = _grid(eps=(3e-3, 1e-3, 3e-4), upsampfac=(1.25, 4 / 3, 1.5, 2.0))

CONTENDERS = {
    "opkit, defaults": Contender(Workload.operator, [{}], tunes_segments=False),
    "opkit, tuned": Contender(Workload.operator, _grid(tol=(1e-2, 5e-3, 3e-3, 1e-3))),
    REFERENCE: Contender(partial(peers.PeerLowRank, peers.finufft_frame), FINUFFT_SETTINGS),
    "mri-nufft": Contender(partial(peers.PeerLowRank, peers.mrinufft_frame), FINUFFT_SETTINGS),
    "SigPy": Contender(
        partial(peers.PeerLowRank, peers.sigpy_frame),
        _grid(oversamp=(1.25, 4 / 3, 1.5, 2.0), width=(4, 5, 6)),
    ),
}
