"""Checkpoints: one safetensors file, with a versioned description in its metadata."""

import json
import logging
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
import xxhash
from torch import Tensor

from opkit.checks import InputError
from opkit.io.staging import staged
from opkit.nets.config import Config
from opkit.nets.model import DualDomain, Model
from opkit.nets.unrolled import Unrolled

log = logging.getLogger(__name__)

MODEL_FORMAT = "opkit-dualdomain"
VERSION = 2  # it only adds settings to version 1
MODEL_NAME = "model.safetensors"
WEIGHTS = Path(__file__).parent / "weights"
BUNDLED = {name: WEIGHTS / f"{name}.safetensors" for name in ("demo", "demo-unrolled")}


def build(config: Config, coils: int = 1) -> Model:
    """An untrained model of the kind that `config` describes."""
    return (Unrolled if config.unrolled.cascades else DualDomain)(config, coils)


def save(model: Model, path: str | PathLike[str]) -> None:
    description = {
        "config": model.config.model_dump(),
        "coils": model.coils,
        "subjects": model.subjects,
        "finished": model.finished,
    }
    write_tensors(Path(path), MODEL_FORMAT, model.state_dict(), description)


def load(name_or_path: str | PathLike[str]) -> Model:
    """A trained model, on the CPU: one in `BUNDLED`, a checkpoint file or a training folder."""
    path = BUNDLED.get(name_or_path) if isinstance(name_or_path, str) else None
    path = path or Path(name_or_path)
    path = path / MODEL_NAME if path.is_dir() else path
    weights, description = read_tensors(path, MODEL_FORMAT)
    with torch.random.fork_rng(devices=[]):
        model = build(Config.parse(description["config"]), description["coils"])
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(f"{path} is damaged: its weights do not fit its settings") from error
    model.subjects, model.finished = description["subjects"], description["finished"]
    if not model.finished:
        log.warning("%s is from a training run that has not finished", path)
    return model.eval()


def write_tensors(path: Path, kind: str, tensors: Mapping[str, Tensor], description: Any) -> None:
    """The file is replaced whole, so a kill leaves the previous one."""
    stored = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    text = json.dumps(description)
    metadata = {"format": kind, "version": str(VERSION), "description": text}
    with staged(path.parent, [path.name], overwrite=True) as scratch:
        contents = safetensors.torch.save(stored, metadata | {"digest": _digest(stored, text)})
        (scratch / path.name).write_bytes(contents)


def read_tensors(path: Path, kind: str) -> tuple[dict[str, Tensor], Any]:
    if not path.is_file():
        raise InputError(f"there is no checkpoint {path}")
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata, names = file.metadata() or {}, file.keys()
            tensors = {name: file.get_tensor(name).clone() for name in names}
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged or is not a safetensors file: {error}") from error
    if metadata.get("format") != kind:
        raise InputError(f"{path} has format {metadata.get('format')}, expected {kind}")
    if metadata.get("version") not in [str(version + 1) for version in range(VERSION)]:
        raise InputError(
            f"{path} has format version {metadata.get('version')}, but this opkit reads "
            f"up to version {VERSION}: upgrade it"
        )
    if metadata.get("digest") != _digest(tensors, metadata.get("description", "")):
        raise InputError(f"{path} is damaged: its contents do not match their checksum")
    return tensors, json.loads(metadata["description"])


def _digest(tensors: Mapping[str, Tensor], text: str) -> str:
    digest = xxhash.xxh3_128(text.encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
