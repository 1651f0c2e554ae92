"""`opkit dualdomain`. Nothing heavy is imported until a command runs."""

import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from opkit import nets
from opkit.checks import InputError
from opkit.recipes import dualdomain
from opkit.recipes.options import Output, Overwrite, option

app = typer.Typer(help="Reconstruct noisy T1 and undersampled T2 with LHFP and HAFNet.")

Data = Annotated[Path, option("-i", "--input", help="A BraTS, M4Raw or fastMRI folder.")]
Checkpoint = Annotated[
    str,
    option(
        "-c", "--checkpoint", help="A checkpoint, a training folder, `demo` or `demo-unrolled`."
    ),
]
Changes = Annotated[
    list[str] | None, option("--set", help="Change a setting, as in data.snr_db=20. Repeatable.")
]
Device = Annotated[Literal["cpu", "cuda"], option(help="Where the networks run.")]


@app.command()
def train(
    data: Data,
    output: Output,
    validation: Annotated[
        Path | None, option("--val", help="Validation folder. Default: hold subjects out.")
    ] = None,
    preset: Annotated[
        Literal["paper", "compact", "unrolled"], option(help="compact and unrolled suit a CPU.")
    ] = "paper",
    changes: Changes = None,
    device: Device = "cpu",
    precision: Annotated[
        Literal["float32", "bfloat16"], option(help="bfloat16 is mixed precision.")
    ] = "float32",
    workers: Annotated[int, option(help="Processes that read ahead.")] = 0,
    resume: Annotated[bool, option("--resume", help="Go on from the last epoch saved.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Train a model: the paper's three stages in order, or the unrolled one."""
    path = dualdomain.train(
        data,
        output,
        nets.preset(preset).updated(_parse(changes)),
        validation=validation,
        device=device,
        precision=precision,
        workers=workers,
        resume=resume,
        overwrite=overwrite,
        progress=sys.stderr.isatty(),
    )
    print(f"The best model is {path}")


@app.command("eval")
def evaluate(
    checkpoint: Checkpoint,
    data: Data,
    output: Output,
    compare: Annotated[
        list[str] | None, option(help="Another checkpoint to score, such as an ablation.")
    ] = None,
    tv: Annotated[
        Path | None, option(help="Score total variation too, tuned on this folder.")
    ] = None,
    changes: Changes = None,
    region: Annotated[
        Path | None, option(help="A NIfTI mask to score inside too; {} is the scan's name.")
    ] = None,
    shift: Annotated[int, option(help="Move T1 against T2 by this many pixels.")] = 0,
    lesion: Annotated[
        int, option(help="Insert a lesion of this radius into one contrast, and follow it.")
    ] = 0,
    all_subjects: Annotated[
        bool, option("--all-subjects", help="Score those that it was trained on too.")
    ] = False,
    device: Device = "cpu",
    overwrite: Overwrite = False,
) -> None:
    """Score a checkpoint beside zero filling and each single domain."""
    scores = dualdomain.evaluate(
        checkpoint,
        data,
        output,
        compare=compare or (),
        tv=tv,
        changes=_parse(changes),
        region=region,
        shift=shift,
        lesion=lesion,
        all_subjects=all_subjects,
        device=device,
        overwrite=overwrite,
        progress=sys.stderr.isatty(),
    )
    print(f"{scores.table()}\nScores and figures are in {output}")


@app.command()
def recon(
    checkpoint: Checkpoint,
    output: Output,
    t1: Annotated[Path | None, option(help="T1 k-space: .h5 or .npy.")] = None,
    t2: Annotated[Path | None, option(help="T2 k-space, zero where it was not sampled.")] = None,
    mask: Annotated[Path | None, option(help="Array file of the mask to apply to T2.")] = None,
    maps: Annotated[
        Path | None, option(help="Array file of coil maps, for an unrolled model.")
    ] = None,
    consistent: Annotated[
        bool, option("--consistent", help="Put the measured samples back, noise and all.")
    ] = False,
    device: Device = "cpu",
    overwrite: Overwrite = False,
) -> None:
    """Reconstruct k-space files into NIfTI images."""
    paths = dualdomain.reconstruct(
        checkpoint,
        t1,
        t2,
        output,
        mask=mask,
        maps=maps,
        consistent=consistent,
        device=device,
        overwrite=overwrite,
    )
    print("Wrote", *paths)


def _parse(changes: list[str] | None) -> dict[str, Any]:
    import yaml

    parsed = {}
    for change in changes or ():
        name, equals, value = change.partition("=")
        if not (equals and value.strip()):
            raise InputError(f"--set got {change!r}, expected section.name=value")
        try:
            parsed[name.strip()] = yaml.safe_load(value)
        except (yaml.YAMLError, ValueError) as error:
            raise InputError(f"--set cannot read the value in {change!r}") from error
    return parsed
