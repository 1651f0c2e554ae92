"""Where a run's slices are solved: here, on new local workers, or on a running cluster."""

import itertools
import logging
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec

from opkit.checks import InputError, check_choice, check_count
from opkit.gpu import DEVICES, gpu_count, named_device
from opkit.io.problem import ProblemKey
from opkit.io.scan import Scan
from opkit.recipes.finished import FinishedSlices
from opkit.recipes.slices import Job, Solved

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Execution:
    """The options that do not change a result."""

    device: str
    workers: int | None
    scheduler: str | None
    resume: bool
    overwrite: bool

    def __post_init__(self) -> None:
        check_choice("the device", self.device, tuple(DEVICES))
        if self.scheduler is None:  # otherwise it is the workers that need the device
            named_device(self.device)
        elif self.workers is not None:
            raise InputError("got both --workers and --scheduler, expected one of them")
        elif not (isinstance(self.scheduler, str) and self.scheduler):
            raise InputError(f"scheduler is {self.scheduler!r}, expected an address")
        if self.workers is not None:
            check_count("workers", self.workers)
            if self.device == "cuda" and self.workers > (count := gpu_count()):
                raise InputError(f"workers is {self.workers}, expected at most {count}: one a GPU")
        if self.uses_dask and not find_spec("distributed"):
            raise InputError("--workers and --scheduler need Dask: pip install '.[cluster]'")

    @property
    def uses_dask(self) -> bool:
        return bool(self.workers or self.scheduler)

    def solve(self, scan: Scan, job: Job, finished: FinishedSlices | None) -> Iterator[Solved]:
        """All results, in the scan's order wherever and whenever they were solved."""
        if finished is None:
            yield from job.solve(scan, scan.problems)
            return
        slices = by_slice(scan)
        left = [keys for index, keys in slices.items() if index not in finished]
        if len(left) < len(slices):
            log.info("%d of %d slices were finished before.", len(slices) - len(left), len(slices))
        if self.uses_dask and left:
            self._distribute(scan, job, left, finished)
        for index, keys in slices.items():
            if index in finished:
                yield from finished.read(index)
            else:
                yield from finished.keeping(index, job.solve(scan, keys))

    def _distribute(
        self, scan: Scan, job: Job, slices: list[list[ProblemKey]], finished: FinishedSlices
    ) -> None:
        from opkit.recipes.cluster import connected

        workers = self.workers and min(self.workers, len(slices))
        with connected(workers, self.scheduler, self.device) as cluster:
            for done, results in enumerate(cluster.solve(scan.path, job, slices), 1):
                index = results[0].key.slice
                deque(finished.keeping(index, results), maxlen=0)
                log.info("Slice %d is finished, and %d are left.", index, len(slices) - done)


def by_slice(scan: Scan) -> dict[int, list[ProblemKey]]:
    groups = itertools.groupby(scan.problems, lambda key: key.slice)
    return {index: list(keys) for index, keys in groups}
