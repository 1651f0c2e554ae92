"""Outputs that appear together, or not at all."""

import contextlib
import functools
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import ParamSpec

from opkit.checks import InputError

P = ParamSpec("P")

SCRATCH_PREFIX = "opkit-unfinished-"  # not hidden, as a killed run leaves it for the user to delete


@contextlib.contextmanager
def staged(
    folder: Path, names: Iterable[str], *, overwrite: bool, sources: Iterable[Path] = ()
) -> Iterator[Path]:
    """A scratch folder whose files move into `folder` if the block succeeds.

    `names` are the files that may be written. They are checked first, so that no work is lost to
    a clash: with earlier results unless `overwrite`, and always with the inputs, `sources`.
    """
    names = list(names)
    check_free(folder, names, overwrite, sources)
    # Working in the nearest folder that exists leaves nothing behind after a failure.
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"cannot write into {folder}: {nearest} is not a folder")
    try:
        scratch = tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=nearest)
    except OSError as error:
        raise InputError(f"cannot write into {folder}: {error.strerror}") from error
    with scratch:
        yield Path(scratch.name)
        _move(Path(scratch.name), folder, names, overwrite)


def uninterrupted(function: Callable[P, None]) -> Callable[P, None]:
    """Ctrl-C reaches the main thread only, which then waits for `function` to end in another."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> None:
        with ThreadPoolExecutor(1) as thread:
            thread.submit(function, *args, **kwargs).result()

    return wrapper


@uninterrupted
def _move(scratch: Path, folder: Path, names: list[str], overwrite: bool) -> None:
    """Even if killed, this leaves one run's files only, and its last file only with all others."""
    folder.mkdir(parents=True, exist_ok=True)
    written = [name for name in names if (scratch / name).exists()]
    for name in reversed(names) if overwrite else ():
        if name not in written[:1]:  # that one is replaced in a single step
            (folder / name).unlink(missing_ok=True)
    for name in written:
        (scratch / name).replace(folder / name)


def check_free(
    folder: Path,
    names: Iterable[str],
    overwrite: bool,
    sources: Iterable[Path] = (),
    advice: str = "choose another output, or pass --overwrite",
) -> None:
    inputs = [source for source in sources if source.exists()]
    for target in filter(Path.exists, (folder / name for name in names)):
        if target.is_dir():
            raise InputError(f"the output {target} is a folder")
        if any(map(target.samefile, inputs)):
            raise InputError(f"the output {target} is the input: choose another folder")
        if not overwrite:
            raise InputError(f"{target} exists: {advice}")
