"""`opkit dualdomain eval`: scores and figures on subjects that the model has not seen."""

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from opkit.arrays import Array
from opkit.checks import InputError
from opkit.io.cohorts import PairedScan, find_scans
from opkit.io.staging import staged
from opkit.nets.checkpoint import load
from opkit.nets.inspection import inspect
from opkit.nets.model import DualDomain
from opkit.recipes.dualdomain import figures
from opkit.recipes.dualdomain.devices import torch_device
from opkit.recipes.dualdomain.samples import Sample, Slices
from opkit.recipes.dualdomain.scores import FULL_METHOD, Scores, score
from opkit.recipes.dualdomain.splits import digest

log = logging.getLogger(__name__)

Method = Callable[[Tensor], Tensor]
OUTPUTS = ("scores.json", "scores.md", "images.png", "masks.png", "attention.png")


@torch.no_grad()
def evaluate(
    checkpoint: str | PathLike[str],
    data: str | PathLike[str],
    output: str | PathLike[str],
    *,
    compare: Sequence[str | PathLike[str]] = (),
    changes: Mapping[str, Any] | None = None,
    all_subjects: bool = False,
    device: str = "cpu",
    overwrite: bool = False,
    progress: bool = True,
) -> Scores:
    """Score `checkpoint`, and those in `compare`, on the folder `data`.

    Slices are degraded as the checkpoint's `data` settings say, after `changes` to them.
    """
    if wrong := [name for name in changes or () if not name.startswith("data.")]:
        raise InputError(f"{wrong[0]} is fixed by the checkpoint: only data settings can change")
    where = torch_device(device)
    model, *others = models = [load(name).to(where) for name in (checkpoint, *compare)]
    config = model.config.updated(changes or {}).data
    scans = find_scans(data) if all_subjects else _unseen(find_scans(data), models)
    for scan in scans:
        for each in models:
            each.check_coils(scan.shape[1])
    methods = domains(model) | dict(zip(map(str, compare), others, strict=True))

    with staged(Path(output), OUTPUTS, overwrite=overwrite) as scratch:
        slices, scored, rows = Slices(scans, config), [], []
        for item in tqdm(range(len(slices)), "scoring", leave=False, disable=not progress):
            sample = slices[item]
            if sample.image.any(axis=(1, 2)).all():  # an empty slice has no peak to score against
                scored.append(item)
                rows.append([score(x, sample.image) for x in run(methods, sample, where).values()])
        if not rows:
            raise InputError(f"every slice in {data} is empty")
        scores = Scores(dict(zip(methods, np.swapaxes(rows, 0, 1), strict=True)))
        report = {
            "version": 1,
            "data": config.model_dump(),
            "achieved_acceleration": config.size / round(config.size / config.acceleration),
            "noise_added": config.snr_db is not None and any(s.repetitions == 1 for s in scans),
            "slices": len(rows),
            "empty_slices": len(slices) - len(rows),
            "methods": scores.summary(),
        }
        (scratch / "scores.json").write_text(json.dumps(report, indent=1, allow_nan=False))
        (scratch / "scores.md").write_text(scores.table(), encoding="utf-8")
        _draw(scratch, model, methods, slices[scored[len(scored) // 2]], where)
    log.info("Scored %d slices of %d scans", len(rows), len(scans))
    return scores


def domains(model: DualDomain) -> dict[str, Method]:
    """Zero filling, each of the model's domains with the other bypassed, and the whole."""
    methods: dict[str, Method] = {"Zero filling": partial(model, lhfp=False, hafnet=False)}
    if model.lhfp.stage1 and model.hafnet:
        methods["LHFP only"] = partial(model, hafnet=False)
        methods["HAFNet, LHFP bypassed"] = partial(model, lhfp=False)
    return methods | {FULL_METHOD: model}


@torch.no_grad()
def run(methods: Mapping[str, Method], sample: Sample, device: torch.device) -> dict[str, Array]:
    measured = torch.as_tensor(sample.measured[None], device=device)
    return {name: method(measured)[0].cpu().numpy() for name, method in methods.items()}


def _unseen(scans: list[PairedScan], models: Sequence[DualDomain]) -> list[PairedScan]:
    seen = {subject for model in models for subject in model.subjects}
    unseen = [scan for scan in scans if digest(scan.subject) not in seen]
    if not unseen:
        raise InputError("the model was trained on every subject here: pass --all-subjects anyway")
    if len(unseen) < len(scans):
        log.info("Leaving out %d scans used in training", len(scans) - len(unseen))
    return unseen


def _draw(
    folder: Path,
    model: DualDomain,
    methods: Mapping[str, Method],
    sample: Sample,
    device: torch.device,
) -> None:
    figures.images(sample.image, run(methods, sample, device)).savefig(folder / "images.png")
    insight = inspect(model, torch.as_tensor(sample.measured[None], device=device))
    if insight.masks is not None:
        figures.masks(sample.measured, insight.masks, insight.boundary).savefig(
            folder / "masks.png"
        )
    if insight.attention:
        figures.attention(sample.image, insight.attention).savefig(folder / "attention.png")
