"""The finished slices of a run that has not ended, kept so that `--resume` can skip them."""

import contextlib
import hashlib
import json
import logging
import os
import pickle
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import xxhash

from opkit.checks import InputError
from opkit.io.array_files import stored_in
from opkit.recipes.slices import Solved

log = logging.getLogger(__name__)

MANIFEST = "run.json"
STORED_TYPES = {
    "numpy": ("dtype", "ndarray"),
    "numpy._core.multiarray": ("_reconstruct", "scalar"),
    "opkit.calibration.temporal": ("Spectrum",),
    "opkit.io.problem": ("ProblemKey",),
    "opkit.io.result": ("Solve",),
    "opkit.recipes.slices": ("Solved",),
    "opkit.report.comparison": ("Comparison",),
}


class FinishedSlices:
    """A folder with a file for each slice, which outlives any block that does not succeed.

    A block that refuses its input takes back what it began, since no run on that input can end.
    """

    def __init__(
        self, folder: Path, settings: dict[str, Any], sources: Iterable[Path], resume: bool
    ) -> None:
        self.folder = folder
        run = {"opkit's version": version("mri-opkit"), "the input": list(map(_digest, sources))}
        self._manifest = json.dumps(settings | run, default=lambda scalar: scalar.item())
        # In the files' names, this keeps two runs apart even if both are writing.
        self._run = xxhash.xxh3_64_hexdigest(self._manifest.encode())
        self._new_folders = [
            path for path in (folder, *folder.absolute().parents) if not path.exists()
        ]
        earlier = (folder / MANIFEST).exists()
        self._resumed = self._started = resume and earlier
        if self._resumed:
            self._check_unchanged()
        elif earlier:
            log.warning("Starting again; --resume would use the slices in %s", folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        refused = isinstance(error, InputError) and self._started and not self._resumed
        if error is None or refused:
            shutil.rmtree(self.folder, ignore_errors=True)
        elif self._started:
            log.warning("The finished slices are in %s; --resume goes on from them", self.folder)
        with contextlib.suppress(OSError):
            for partial in self.folder.glob(f"*-{self._run}.partial"):
                partial.unlink()
        for folder in self._new_folders:
            with contextlib.suppress(OSError):  # unless it holds something
                folder.rmdir()

    def __contains__(self, index: int) -> bool:
        return self._started and self._path(index).exists()

    def keeping(self, index: int, results: Iterable[Solved]) -> Iterator[Solved]:
        """Pass on a slice's `results`. It counts as finished once all have been taken."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with _whole(self._path(index)) as file:
            for solved in results:
                # All of a slice's results have the same estimates, which may be large.
                pickle.dump(replace(solved, estimates={}) if file.tell() else solved, file, 4)
                yield solved
            pickle.dump(None, file)
        if not self._started:  # only now are an earlier run's slices given up
            for earlier in set(self.folder.glob("*.slice")) - {self._path(index)}:
                earlier.unlink()
            with _whole(self.folder / MANIFEST) as file:
                file.write(self._manifest.encode())
            self._started = True

    def read(self, index: int) -> Iterator[Solved]:
        path = self._path(index)
        with path.open("rb") as file:
            try:
                while solved := _ResultsOnly(file).load():
                    yield solved
            except (pickle.UnpicklingError, EOFError, ValueError) as error:
                raise InputError(f"{path} is damaged: delete it, and resume again") from error

    def _path(self, index: int) -> Path:
        return self.folder / f"{index}-{self._run}.slice"

    def _check_unchanged(self) -> None:
        advice = "leave out --resume to start again"
        try:
            before = dict(json.loads((self.folder / MANIFEST).read_text()))
        except (ValueError, TypeError) as error:
            raise InputError(f"{self.folder / MANIFEST} is damaged: {advice}") from error
        now = json.loads(self._manifest)
        if changed := [name for name in now if now[name] != before.get(name)]:
            raise InputError(
                f"cannot resume from {self.folder}, as {' and '.join(changed)} changed: {advice}"
            )


class _ResultsOnly(pickle.Unpickler):
    """Others may write to an output folder, so its files must not be able to run code."""

    def find_class(self, module: str, name: str) -> Any:
        if name not in STORED_TYPES.get(module, ()):
            raise pickle.UnpicklingError(f"{module}.{name} is no part of a result")
        return super().find_class(module, name)


@contextlib.contextmanager
def _whole(path: Path) -> Iterator[Any]:
    """A file that has its name only once it is all on the disk."""
    partial = path.with_suffix(".partial")
    with partial.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def _digest(path: Path) -> str:
    """Of the contents, so that a copy of the input serves."""
    hasher = xxhash.xxh3_128()
    for part in stored_in(path):
        with part.open("rb") as file:
            hashlib.file_digest(file, lambda: hasher)
    return hasher.hexdigest()
