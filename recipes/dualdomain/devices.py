"""Where the networks run."""

import torch

from opkit.checks import InputError, check_choice


def torch_device(name: str) -> torch.device:
    check_choice("the device", name, ("cpu", "cuda"))
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("the device is cuda, but torch finds no GPU")
    return torch.device(name)
