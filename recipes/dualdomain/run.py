"""A training run's folder: its best model, its history, and the state to resume from."""

import json
from pathlib import Path
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from opkit.checks import InputError
from opkit.io.staging import check_free, staged
from opkit.nets import checkpoint
from opkit.nets.config import Config
from opkit.nets.model import Model
from opkit.recipes.dualdomain.figures import loss_curves

STATE_FORMAT = "opkit-dualdomain-state"
STATE, HISTORY, CURVES = "state.safetensors", "history.json", "losses.png"


class Run:
    """Everything is saved after each epoch, and an epoch follows from that and its seed alone.

    Attributes:
        history: For each finished epoch, its stage and its mean training and validation metrics.
        best: The weights with the lowest validation loss in the current stage.
    """

    def __init__(
        self,
        folder: Path,
        model: Model,
        identity: dict[str, Any],
        resume: bool,
        overwrite: bool,
    ) -> None:
        self.folder, self.model = folder, model
        self.identity = json.loads(json.dumps(identity))
        self.history: list[dict[str, Any]] = []
        self.best: dict[str, Tensor] = {}
        self.moments: dict[str, Tensor] = {}
        if resume and (folder / STATE).exists():
            self._restore()
        else:
            advice = "pass --resume to go on, or --overwrite to start again"
            check_free(
                folder, [STATE, checkpoint.MODEL_NAME, HISTORY, CURVES], overwrite, advice=advice
            )
            folder.mkdir(parents=True, exist_ok=True)

    def validation_losses(self, stage: str) -> list[float]:
        return [epoch["validation"]["loss"] for epoch in self.history if epoch["stage"] == stage]

    def restore_optimizer(self, optimizer: Optimizer) -> None:
        state: dict[int, dict[str, Tensor]] = {}
        for name, tensor in self.moments.items():
            index, key = name.split(".")
            state.setdefault(int(index), {})[key] = tensor
        optimizer.load_state_dict({**optimizer.state_dict(), "state": state})

    def record(self, epoch: dict[str, Any], optimizer: Optimizer) -> None:
        earlier = self.validation_losses(epoch["stage"])
        if not earlier or epoch["validation"]["loss"] < min(earlier):
            self.best = {name: tensor.clone() for name, tensor in self.model.state_dict().items()}
        self.history.append(epoch)
        self.moments = {
            f"{index}.{key}": tensor
            for index, state in optimizer.state_dict()["state"].items()
            for key, tensor in state.items()
        }

    def save(self) -> None:
        parts = {"current": self.model.state_dict(), "best": self.best, "moments": self.moments}
        tensors = {
            f"{part}/{name}": t for part, named in parts.items() for name, t in named.items()
        }
        description = {"identity": self.identity, "history": self.history}
        checkpoint.write_tensors(self.folder / STATE, STATE_FORMAT, tensors, description)
        self.publish()

    def publish(self) -> None:
        """Write what users read. All of it follows from the state."""
        # Stages that training has not reached are left out, so the model is usable at any time.
        trained = {epoch["stage"] for epoch in self.history}
        parts = {"lhfp.stages": len(trained - {"hafnet"}), "hafnet.enabled": "hafnet" in trained}
        config = self.model.config
        config = config if config.unrolled.cascades else config.updated(parts)
        model = checkpoint.build(config, self.model.coils)
        model.load_state_dict(self.best, strict=False)
        model.subjects, model.finished = self.model.subjects, self.model.finished
        checkpoint.save(model, self.folder / checkpoint.MODEL_NAME)
        with staged(self.folder, [HISTORY, CURVES], overwrite=True) as scratch:
            (scratch / HISTORY).write_text(
                json.dumps({"version": 1, "epochs": self.history}, indent=1)
            )
            loss_curves(self.history).savefig(scratch / CURVES)

    def _restore(self) -> None:
        tensors, description = checkpoint.read_tensors(self.folder / STATE, STATE_FORMAT)
        # A setting that is newer than the run was at its default.
        stored = json.loads(json.dumps(Config().flattened())) | description["identity"]
        for name, value in self.identity.items():
            if stored.get(name) != value:
                raise InputError(f"cannot resume {self.folder}: {name} has changed")
        parts: dict[str, dict[str, Tensor]] = {"current": {}, "best": {}, "moments": {}}
        for name, tensor in tensors.items():
            part, _, key = name.partition("/")
            parts[part][key] = tensor
        self.model.load_state_dict(parts["current"])
        self.best, self.moments, self.history = (
            parts["best"],
            parts["moments"],
            description["history"],
        )
