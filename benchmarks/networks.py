"""The `paper` networks with random weights: as opkit runs them, and in plain eager float32."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

import opkit
from benchmarks.measure import Limits, Result, follow
from opkit.metrics import relative_error
from opkit.nets import DualDomain
from opkit.recipes.dualdomain.objectives import Objective
from opkit.recipes.dualdomain.samples import Sample
from opkit.simulation import line_mask, phantom

SIDES = {"tiny": 32, "small": 96, "large": 240}
PRESET, ACCELERATION = "paper", 4


def inference(model: DualDomain, batch: Sample, eager: bool) -> Iterator[torch.Tensor]:
    """The images of one slice, over and over."""
    model.eval()
    k_t1, k_t2 = batch.measured.cpu().numpy().swapaxes(0, 1)
    while True:
        if eager:
            with torch.no_grad():
                images = model(batch.measured).cpu()
        else:
            images = torch.from_numpy(np.stack(model.reconstruct(k_t1, k_t2), axis=1))
        yield images


def training(model: DualDomain, batch: Sample, eager: bool) -> Iterator[float]:
    """Steps of the last stage, which runs LHFP and trains HAFNet. The recipe's AdamW is fused."""
    objective = Objective(model, "hafnet", plain=eager).train()
    optimizer = torch.optim.AdamW(objective.network.parameters(), fused=not eager)
    while True:
        optimizer.zero_grad()
        loss = objective(batch)["loss"]
        loss.backward()
        optimizer.step()
        yield loss.item()


def run(workload: str, size: str, eager: bool, device: int, limits: Limits) -> Result:
    steps = {"inference": inference, "training": training}[workload]
    place = torch.device("cpu" if device < 0 else f"cuda:{device}")
    next(steps(_model(place), _batch(SIDES["tiny"], place), eager))
    model, batch = _model(place), _batch(SIDES[size], place)
    # Each step ends by bringing its result to the host, so the clock has no GPU to wait for.
    counted = zip(range(limits.iterations), steps(model, batch, eager), strict=False)
    result = follow(counted, -1, Limits(limits.iterations)).result(limits)
    if eager or steps is training:
        return result
    ours, plain = (next(inference(model, batch, mode)).numpy() for mode in (False, True))
    return replace(result, forward_error=relative_error(ours, plain))


def _model(place: torch.device) -> DualDomain:
    torch.manual_seed(0)
    model = DualDomain(opkit.nets.preset(PRESET))
    for name, weight in model.lhfp.named_parameters():
        if "heads" in name:  # they start at zero, which would hide LHFP from the error
            torch.nn.init.normal_(weight, std=0.01)
    return model.to(place)


def _batch(side: int, place: torch.device) -> Sample:
    image = phantom.t1_and_t2(side).astype(np.float32)
    kspace = opkit.FFT(image.shape, axes=(1, 2))(image)[:, None]
    measured = kspace.copy()
    measured[1] *= line_mask(side, ACCELERATION, 0.08)
    return Sample(*(torch.from_numpy(a)[None].to(place) for a in (measured, kspace, image)))
