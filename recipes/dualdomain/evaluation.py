"""`opkit dualdomain eval`: scores and figures on subjects that the model has not seen."""

import json
import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm.auto import tqdm

from opkit.arrays import Array
from opkit.checks import InputError, check_count, check_shape
from opkit.io.cohorts import PairedScan, find_scans
from opkit.io.staging import staged
from opkit.io.volumes import ImageVolume
from opkit.nets.acceleration import accelerated
from opkit.nets.checkpoint import load
from opkit.nets.config import DataConfig
from opkit.nets.inspection import inspect
from opkit.nets.model import Model
from opkit.recipes.dualdomain import figures, probes
from opkit.recipes.dualdomain.devices import memory_advice, torch_device
from opkit.recipes.dualdomain.methods import Method, domains, run
from opkit.recipes.dualdomain.samples import Sample, Slices
from opkit.recipes.dualdomain.scores import COLUMNS, RESIDUAL_COLUMNS, Scores, residuals, score
from opkit.recipes.dualdomain.splits import digest
from opkit.recipes.dualdomain.total_variation import TotalVariation
from opkit.simulation.low_field import crop_or_pad

log = logging.getLogger(__name__)

OUTPUTS = ("scores.json", "scores.md", "images.png", "masks.png", "attention.png")
TABLES = {"residual": RESIDUAL_COLUMNS, "region": COLUMNS, "lesion": probes.LESION_COLUMNS}
TUNING_SLICES = 6


@torch.no_grad()
@memory_advice("use a larger card, or the CPU")
def evaluate(
    checkpoint: str | PathLike[str],
    data: str | PathLike[str],
    output: str | PathLike[str],
    *,
    compare: Sequence[str | PathLike[str]] = (),
    tv: str | PathLike[str] | None = None,
    changes: Mapping[str, Any] | None = None,
    region: str | PathLike[str] | None = None,
    shift: int = 0,
    lesion: int = 0,
    all_subjects: bool = False,
    device: str = "cpu",
    overwrite: bool = False,
    progress: bool = True,
) -> Scores:
    """Score `checkpoint`, and those in `compare`, on the folder `data`.

    Slices are degraded as the checkpoint's `data` settings say, after `changes` to them.

    Args:
        tv: Score total variation too, with its weights tuned on this folder.
        region: A NIfTI mask to score inside too. `{}` in its path stands for each scan's name.
        shift: Move T1 against T2 by this many pixels, along the undersampled axis.
        lesion: Also insert a disc of this radius into each contrast alone, and report its fate.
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
    trial = Trial(Slices(scans, config), _regions(region, scans), shift, lesion)
    methods = domains(accelerated(model))
    methods |= {str(name): accelerated(other) for name, other in zip(compare, others, strict=True)}

    with staged(Path(output), OUTPUTS, overwrite=overwrite) as scratch:
        settings: dict[str, Any] = {"shift": shift, "lesion_radius": lesion}
        if tv is not None:
            methods["Total variation"] = baseline = tuned_total_variation(tv, config)
            settings["tv_weights"] = baseline.weights
        scores, scored = trial.score(partial(run, methods, device=where), progress)
        report = _report(trial.slices, scores, len(scored)) | settings
        (scratch / "scores.json").write_text(json.dumps(report, indent=1, allow_nan=False))
        (scratch / "scores.md").write_text(scores.table(), encoding="utf-8")
        _draw(scratch, model, methods, trial.sample(scored[len(scored) // 2]), where)
    log.info("Scored %d slices of %d scans", len(scored), len(scans))
    return scores


@dataclass(frozen=True)
class Trial:
    """The slices to score, and what is done to them. `regions` is by the scan's name."""

    slices: Slices
    regions: Mapping[str, ImageVolume]
    shift: int
    lesion: int

    def __post_init__(self) -> None:
        check_count("shift", self.shift, minimum=-self.slices.config.size)
        check_count("lesion", self.lesion, minimum=0)

    def sample(self, item: int) -> Sample:
        return probes.shifted(self.slices[item], self.shift, self.slices.config.axis)

    def score(
        self, run: Callable[[Sample], dict[str, Array]], progress: bool
    ) -> tuple[Scores, list[int]]:
        """The scores, and the items that they are of."""
        rows: dict[str, list[dict[str, list[float]]]] = defaultdict(list)
        scored = []
        for item in tqdm(range(len(self.slices)), "scoring", leave=False, disable=not progress):
            if _has_signal(sample := self.sample(item)):
                scored.append(item)
                for table, row in self._rows(run, item, sample).items():
                    rows[table].append(row)
        if not scored:
            raise InputError("every slice to be scored is empty")
        if self.regions and "region" not in rows:
            raise InputError("region is empty in every slice that was scored")
        if self.lesion and "lesion" not in rows:
            raise InputError(f"lesion is {self.lesion}, but no slice has room for that radius")
        tables = {
            table: {method: np.array([row[method] for row in found]) for method in found[0]}
            for table, found in rows.items()
        }
        more = {name: Scores(tables[name], TABLES[name]) for name in TABLES if name in tables}
        return Scores(tables["whole"], more=more), scored

    def _rows(
        self, run: Callable[[Sample], dict[str, Array]], item: int, sample: Sample
    ) -> dict[str, dict[str, list[float]]]:
        images, (scan, _, index) = run(sample), self.slices.items[item]
        with_reference = {"Reference": sample.image} | images
        rows = {
            "whole": {name: score(x, sample.image) for name, x in images.items()},
            "residual": {name: residuals(x, sample) for name, x in with_reference.items()},
        }
        if self.regions:
            inside = (
                crop_or_pad(self.regions[scan.name].read(index)[0], sample.image.shape[1:]) != 0
            )
            if inside.any():
                rows["region"] = {
                    name: score(x, sample.image, inside) for name, x in images.items()
                }
        if self.lesion:
            rng = np.random.default_rng([self.slices.config.seed, item])
            if (site := probes.lesion_site(sample.image, self.lesion, rng)) is not None:
                rows["lesion"] = probes.lesion_responses(run, sample, images, site)
        return rows


def tuned_total_variation(folder: str | PathLike[str], config: DataConfig) -> TotalVariation:
    """Tuned on a few slices, spread over `folder`."""
    slices = Slices(scans := find_scans(folder), config)
    items = np.unique((np.arange(TUNING_SLICES) * 2 + 1) * len(slices) // (2 * TUNING_SLICES))
    samples = [sample for item in items if _has_signal(sample := slices[item])]
    if not samples:
        raise InputError(f"the slices of {folder} that total variation is tuned on are empty")
    return TotalVariation(phase=config.phase or scans[0].t1[0].is_kspace).tuned(samples)


def _has_signal(sample: Sample) -> bool:
    """An empty slice has no peak to score against."""
    return bool(sample.image.any(axis=(1, 2)).all())


def _regions(path: str | PathLike[str] | None, scans: list[PairedScan]) -> dict[str, ImageVolume]:
    regions = {}
    for scan in scans if path is not None else ():
        regions[scan.name] = volume = ImageVolume(Path(str(path).replace("{}", scan.name)))
        (slices, _, *plane), (count, _, *expected) = volume.shape, scan.shape
        check_shape(str(volume.path), (*plane, slices), (*expected, count), f"that of {scan.name}")
    return regions


def _report(slices: Slices, scores: Scores, scored: int) -> dict[str, Any]:
    config, single = slices.config, any(scan.repetitions == 1 for scan, *_ in slices.items)
    return {
        "version": 1,
        "data": config.model_dump(),
        "achieved_acceleration": config.size / round(config.size / config.acceleration),
        "noise_added": config.snr_db is not None and single,
        "slices": scored,
        "empty_slices": len(slices) - scored,
        "methods": scores.summary(),
    } | {name: table.summary() for name, table in scores.more.items()}


def _unseen(scans: list[PairedScan], models: Sequence[Model]) -> list[PairedScan]:
    seen = {subject for model in models for subject in model.subjects}
    unseen = [scan for scan in scans if digest(scan.subject) not in seen]
    if not unseen:
        raise InputError("the model was trained on every subject here: pass --all-subjects anyway")
    if len(unseen) < len(scans):
        log.info("Leaving out %d scans used in training", len(scans) - len(unseen))
    return unseen


def _draw(
    folder: Path,
    model: Model,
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
