"""Outputs that appear together, or not at all."""

import contextlib
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from opkit.checks import InputError


@contextlib.contextmanager
def staged(
    folder: Path, names: Iterable[str], *, overwrite: bool, source: Path | None = None
) -> Iterator[Path]:
    """A scratch folder whose files move into `folder` if the block succeeds.

    `names` are the files that may be written. They are checked first, so that no work is lost to
    a clash: with earlier results unless `overwrite`, and always with the input, `source`.
    """
    for target in (folder / name for name in names):
        if target.is_dir():
            raise InputError(f"the output {target} is a folder")
        if target.exists() and source and target.samefile(source):
            raise InputError(f"the output {target} is the input: choose another folder")
        if target.exists() and not overwrite:
            raise InputError(f"{target} exists: choose another output, or pass --overwrite")

    # Working in the nearest folder that exists leaves nothing behind after a failure.
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"cannot write into {folder}: {nearest} is not a folder")
    with tempfile.TemporaryDirectory(prefix=".opkit-", dir=nearest) as scratch:
        yield Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for file in sorted(Path(scratch).iterdir()):
            file.replace(folder / file.name)
