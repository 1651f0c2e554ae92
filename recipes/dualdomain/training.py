"""`opkit dualdomain train`: a model's stages in order, on Accelerate."""

import hashlib
import logging
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xxhash
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from tqdm.auto import tqdm

from opkit.checks import InputError, check_choice, check_count
from opkit.io.cohorts import PairedScan
from opkit.nets.checkpoint import MODEL_NAME, build
from opkit.nets.config import Config, TrainingConfig
from opkit.recipes.dualdomain.batches import Batches
from opkit.recipes.dualdomain.devices import memory_advice, torch_device
from opkit.recipes.dualdomain.objectives import Metrics, Objective, StageName, networks
from opkit.recipes.dualdomain.run import Run
from opkit.recipes.dualdomain.samples import Slices, common_coils
from opkit.recipes.dualdomain.soap import Soap
from opkit.recipes.dualdomain.splits import digest, split

log = logging.getLogger(__name__)

PRECISIONS = {"float32": "no", "bfloat16": "bf16"}
OPTIMIZERS: dict[str, Any] = {"adamw": partial(torch.optim.AdamW, fused=True), "soap": Soap}
WARM_UP = 0.03  # of a cosine schedule
DIVERGED = 10  # times the best validation loss of a stage, or the one it starts from


@memory_advice("lower training.batch_size, or use --precision bfloat16")
def train(
    data: str | PathLike[str],
    output: str | PathLike[str],
    config: Config = Config(),
    *,
    validation: str | PathLike[str] | None = None,
    device: str = "cpu",
    precision: str = "float32",
    workers: int = 0,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = True,
) -> Path:
    """Train on the folder `data`, and return the path of the best checkpoint in `output`.

    Without a `validation` folder, subjects are held out of `data` for validation and for scoring.
    `precision="bfloat16"` is mixed precision, and `workers` processes read ahead.
    Under `torchrun`, the processes share each batch.
    """
    check_choice("precision", precision, PRECISIONS)
    check_count("workers", workers, minimum=0)
    on_cpu = torch_device(device).type == "cpu"
    scans, held_out = split(data, validation, config.training)
    Slices(scans, config.data)[0]  # a bad mask or file should fail before anything is written
    torch.manual_seed(config.training.seed)
    model = build(config, common_coils(scans + held_out))
    model.subjects = sorted({digest(scan.subject) for scan in scans + held_out})
    run = Run(Path(output), model, _identity(config, precision, scans, held_out), resume, overwrite)

    # Accelerate would otherwise keep the device and precision of this process's first run.
    AcceleratorState._reset_state(reset_partial_state=True)
    accelerator = Accelerator(cpu=on_cpu, mixed_precision=PRECISIONS[precision])
    leads = accelerator.is_main_process
    if leads:
        log.info("Training on %d scans, validating on %d", len(scans), len(held_out))
    trainer = Trainer(accelerator, run, scans, held_out, workers, progress and leads)
    for number, (stage, network) in enumerate(networks(model).items()):
        if network is not None:
            trainer.fit(stage, number)
    model.finished = True
    if leads:
        run.publish()
    accelerator.wait_for_everyone()
    return run.folder / MODEL_NAME


def _identity(config: Config, precision: str, *parts: list[PairedScan]) -> dict[str, Any]:
    """What must not change on resuming. The learning rate may, to get past a divergence."""
    identity = config.flattened()
    del identity["training.learning_rate"]
    files = [[volume.path for scan in part for volume in scan.t1 + scan.t2] for part in parts]
    return identity | {"precision": precision, "data": [list(map(_checksum, f)) for f in files]}


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def learning_rate(config: TrainingConfig, epoch: float, epochs: int) -> float:
    """At `epoch`, which counts from 0 and includes the fraction done."""
    if config.schedule == "halving":
        return config.learning_rate * 0.5 ** int(epoch // config.halving_epochs)
    done = epoch / epochs
    return config.learning_rate * min(1, done / WARM_UP) * (1 + math.cos(math.pi * done)) / 2


@dataclass
class Trainer:
    accelerator: Any
    run: Run
    scans: list[PairedScan]
    held_out: list[PairedScan]
    workers: int
    progress: bool

    @property
    def config(self) -> Config:
        return self.run.model.config

    def fit(self, stage: StageName, number: int) -> None:
        run, config = self.run, self.config.training
        done, epochs = len(run.validation_losses(stage)), config.epochs[number]
        if done == epochs:
            return
        if not done and run.best:
            run.model.load_state_dict(run.best)  # go on from the previous stage's best
        objective = Objective(run.model, stage)
        optimizer = OPTIMIZERS[config.optimizer](
            objective.network.parameters(), betas=config.betas, weight_decay=config.weight_decay
        )
        objective, optimizer = self.accelerator.prepare(objective, optimizer)
        if done:
            run.restore_optimizer(optimizer)
        start = [] if done else [self._validate(objective, stage)["loss"]]

        for epoch in range(done, epochs):
            label, draw = f"{stage} {epoch + 1}/{epochs}", (config.seed, number, epoch)
            torch.manual_seed(int(np.random.SeedSequence(draw).generate_state(1)[0]))
            slices = Slices(
                self.scans, self.config.data, self.config.augmentation, draw, config.passes
            )
            self.accelerator.unwrap_model(objective).progress = epoch / epochs
            steps = self._steps(
                objective, optimizer, self._batches(slices, label, True), epoch, epochs
            )
            training, validation = self._mean(steps, label), self._validate(objective, label)
            self._check(validation["loss"], label, run.validation_losses(stage) or start)
            run.record({"stage": stage, "training": training, "validation": validation}, optimizer)
            if self.accelerator.is_main_process:
                run.save()
                losses = training["loss"], validation["loss"]
                log.info("%s: loss %.4f, validation %.4f", label, *losses)
        self.accelerator.free_memory()

    def _steps(
        self, objective: Objective, optimizer: Any, batches: Any, epoch: int, epochs: int
    ) -> Iterator[tuple[int, Metrics]]:
        config = self.config.training
        objective.train()
        for step, (part, counted, whole) in enumerate(batches):
            for group in optimizer.param_groups:
                group["lr"] = learning_rate(config, epoch + (step + 0.5) / len(batches), epochs)
            metrics = objective(part)
            optimizer.zero_grad()
            # The processes' gradients are averaged, but their parts may differ in size.
            weight = counted * self.accelerator.num_processes / whole
            self.accelerator.backward(metrics["loss"] * weight)
            if config.gradient_clip:
                self.accelerator.clip_grad_norm_(objective.parameters(), config.gradient_clip)
            optimizer.step()
            yield whole, self._of_batch(metrics, counted / whole)

    @torch.no_grad()
    def _validate(self, objective: Objective, label: str) -> dict[str, float]:
        objective.eval()
        batches = self._batches(Slices(self.held_out, self.config.data), "validating", False)
        steps = (
            (whole, self._of_batch(objective(part), counted / whole))
            for part, counted, whole in batches
        )
        return self._mean(steps, label)

    def _batches(self, slices: Slices, label: str, shuffle: bool) -> Any:
        size = self.config.training.batch_size
        batches = Batches(slices, size, shuffle, self.workers, self.accelerator)
        return tqdm(batches, label, leave=False, disable=not self.progress)

    def _of_batch(self, metrics: Metrics, share: float) -> Metrics:
        """Over all processes, so that they all log, choose and stop alike."""
        shares = {name: value.detach() * share for name, value in metrics.items()}
        total: Metrics = self.accelerator.reduce(shares, "sum")
        return total

    def _mean(self, steps: Iterable[tuple[int, Metrics]], label: str) -> dict[str, float]:
        sizes, rows = [], []
        try:
            for size, metrics in steps:
                sizes.append(size)
                rows.append({name: value.item() for name, value in metrics.items()})
                self._check(rows[-1]["loss"], label)
        except InputError as error:  # a worker process puts its traceback before the message
            raise InputError(str(error).rpartition("InputError: ")[2].strip()) from error
        return {
            name: float(np.average([row[name] for row in rows], weights=sizes)) for name in rows[0]
        }

    def _check(self, loss: float, label: str, earlier: Iterable[float] = ()) -> None:
        if not math.isfinite(loss) or loss > DIVERGED * min(earlier, default=math.inf):
            kept = f"{self.run.folder / MODEL_NAME} is the last good checkpoint"
            raise FloatingPointError(
                f"training diverged in {label} (loss {loss:.3g}): "
                "resume with a lower training.learning_rate; "
                + (kept if self.run.history else "no epoch had finished")
            )
