"""What the commands' options have in common."""

from pathlib import Path
from typing import Annotated, Any

import typer


def option(*flags: str, help: str) -> Any:
    return typer.Option(*flags, help=help, case_sensitive=False)


Output = Annotated[Path, option("-o", "--output", help="Output folder; it is created.")]
Overwrite = Annotated[bool, option("--overwrite", help="Replace earlier results.")]
