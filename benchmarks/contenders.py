"""Who competes, on which workloads, and the settings that each may choose from."""

import importlib.util
import shutil
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

from benchmarks.measure import Settings
from benchmarks.workloads import Workload

Choices = list[list[Settings]]  # one is taken from each list; the first ones are accurate enough


class Contender(NamedTuple):
    label: str
    module: str  # it has `run(job)`
    needs: str  # a package or a program
    choices: Callable[[Workload], Choices | None]  # None for a workload that it cannot express
    peer: bool = True

    @property
    def installed(self) -> bool:
        return bool(importlib.util.find_spec(self.needs) or shutil.which(self.needs))

    def safe_settings(self, work: Workload) -> Settings:
        return {key: value for first, *_ in self.choices(work) for key, value in first.items()}


def _grid(**values: tuple[object, ...]) -> list[Settings]:
    return [dict(zip(values, choice, strict=True)) for choice in product(*values.values())]


FINUFFT = [
    _grid(eps=(3e-4, 1e-3, 2e-3), upsampfac=(2.0, 1.5, 1.33, 1.25)),
    _grid(fftw=("estimate", "measure")),
]
KAISER_BESSEL = [
    {"oversamp": oversamp, "width": width}
    for oversamp, width in (
        (2.0, 5),
        (2.0, 4),
        (1.75, 4),
        (1.5, 5),
        (1.33, 5),
        (1.25, 5),
        (1.25, 6),
    )
]
TOEPLITZ = _grid(toeplitz=(False, True))


def _with_help(work: Workload, kernel: Choices) -> Choices:
    """A library's own choices, and those of `peers.models.build` that matter to `work`."""
    choices = [_grid(pool=(True, False)), _grid(batch=(16, 4, 2, 1))]
    if work.coord is None:
        return choices
    if work.basis is not None and work.shot_phase is None:
        choices.append(_grid(by_rank=(True, False)))
    if work.field_hz is not None:
        choices.append(_grid(segment_error=(3e-4, 7e-4, 1.2e-3)))
    return [*kernel, *choices]


def _plain(work: Workload) -> bool:
    return work.field_hz is None and work.shot_phase is None


def _tolerances(work: Workload) -> Choices:
    tolerances = _grid(tol=(1e-3, 2e-3, 3e-3, 4e-3, 5e-3, 7e-3, 1e-2))
    return [tolerances, *[_grid(segments=(None, 8, 7, 6, 5))] * (work.field_hz is not None)]


def _finufft(work: Workload) -> Choices | None:
    if work.bare:
        return [*FINUFFT, _grid(serial=(False, True))]
    return None if work.coord is None else _with_help(work, FINUFFT)


def _cufinufft(work: Workload) -> Choices | None:
    kernel = [_grid(eps=(3e-4, 1e-3, 2e-3), upsampfac=(2.0, 1.25))]
    return None if work.coord is None or work.bare else _with_help(work, kernel)


def _mrinufft(work: Workload) -> Choices:
    return _with_help(work, FINUFFT)


def _mrpro(work: Workload) -> Choices:
    return _with_help(work, [_grid(oversampling=(2.0, 1.25)), *[TOEPLITZ] * _plain(work)])


def _sigpy(work: Workload) -> Choices:
    return _with_help(work, [*[TOEPLITZ] * (_plain(work) and work.basis is None), KAISER_BESSEL])


def _torchkbnufft(work: Workload) -> Choices | None:
    return None if work.coord is None else _sigpy(work)


def _bart(work: Workload) -> Choices | None:
    lowmem = [_grid(lowmem=(False, True))] * (work.coord is not None)
    return [_grid(serial=(False, True)), *lowmem] if _plain(work) else None


# The peers that tend to win come first, so that the others can be cut off early.
CONTENDERS = {
    "opkit": Contender("opkit, defaults", "benchmarks.ours", "opkit", lambda _: [], peer=False),
    "opkit-tuned": Contender("opkit, tuned", "benchmarks.ours", "opkit", _tolerances, peer=False),
    "finufft": Contender("FINUFFT loop", "benchmarks.peers.finufft", "finufft", _finufft),
    "cufinufft": Contender("cuFINUFFT loop", "benchmarks.peers.cufinufft", "cufinufft", _cufinufft),
    "bart": Contender("BART", "benchmarks.peers.bart", "bart", _bart),
    "mrpro": Contender("MRpro", "benchmarks.peers.mrpro", "mrpro", _mrpro),
    "mri-nufft": Contender("mri-nufft", "benchmarks.peers.mrinufft", "mrinufft", _mrinufft),
    "torchkbnufft": Contender(
        "torchkbnufft", "benchmarks.peers.torchkbnufft", "torchkbnufft", _torchkbnufft
    ),
    "sigpy": Contender("SigPy", "benchmarks.peers.sigpy", "sigpy", _sigpy),
}


def entrants(work: Workload, gpu: bool = False) -> list[str]:
    """The bare transform is compared with FINUFFT alone."""
    names = ["opkit", "opkit-tuned", "finufft"] if work.bare else CONTENDERS
    return [name for name in names if name != ("finufft" if gpu else "cufinufft")]
