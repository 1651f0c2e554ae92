"""What `eval` compares. A method maps k-space to magnitudes, as a model does."""

from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor

from opkit.arrays import Array
from opkit.nets.acceleration import mixed_precision
from opkit.nets.kspace import input_scale, magnitude_image, nonzero
from opkit.nets.model import DualDomain, Model
from opkit.recipes.dualdomain.samples import Sample
from opkit.recipes.dualdomain.scores import FULL_METHOD

Method = Callable[[Tensor], Tensor]


def domains(model: Model) -> dict[str, Method]:
    """Zero filling, the model without each thing that it can do without, and the whole."""
    methods: dict[str, Method] = {"Zero filling": zero_filling}
    if isinstance(model, DualDomain) and model.lhfp.stage1 and model.hafnet:
        methods["LHFP only"] = partial(model, hafnet=False)
        methods["HAFNet, LHFP bypassed"] = partial(model, lhfp=False)
    if model.config.augmentation.missing:
        methods["Each contrast alone"] = partial(each_alone, model)
    return methods | {FULL_METHOD: model}


def zero_filling(kspace: Tensor) -> Tensor:
    scale = nonzero(input_scale(kspace))
    return magnitude_image(kspace / scale) * scale[:, :, 0]


def each_alone(model: Model, kspace: Tensor) -> Tensor:
    """T1 with T2 missing, and T2 with T1 missing."""
    kept = torch.eye(2, device=kspace.device)[..., None, None, None]
    return torch.stack([model(kspace * kept[c])[:, c] for c in range(2)], dim=1)


@torch.no_grad()
def run(methods: Mapping[str, Method], sample: Sample, device: torch.device) -> dict[str, Array]:
    measured = torch.as_tensor(sample.measured[None], device=device)
    with mixed_precision(device):
        return {name: method(measured)[0].cpu().numpy() for name, method in methods.items()}
