"""Outputs that appear together, or not at all."""

import contextlib
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from opkit.checks import InputError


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
    with tempfile.TemporaryDirectory(prefix=".opkit-", dir=nearest) as scratch:
        yield Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for name in names:
            if Path(scratch, name).exists():
                Path(scratch, name).replace(folder / name)
            elif overwrite:  # an earlier run's file would pass for one of this run's
                (folder / name).unlink(missing_ok=True)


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
