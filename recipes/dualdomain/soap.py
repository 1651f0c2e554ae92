"""SOAP (Vyas et al., 2024): AdamW in the eigenbasis of each weight's gradients."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

FIRST_REFRESH, REFRESH = 10, 40  # steps
EPSILON = 1e-12


class Soap(torch.optim.Optimizer):
    """A weight is a matrix (output, the rest). Vectors and scalars get plain AdamW.

    The moments are kept in the bases `left` and `right`: the eigenvectors of the running means
    of G G^T and G^T G, for the gradient G.
    """

    def __init__(
        self, parameters: Iterable[Tensor], betas: tuple[float, float], weight_decay: float
    ) -> None:
        super().__init__(parameters, {"lr": 0.0, "betas": betas, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                state = self.state[weight]
                if weight.ndim < 2:
                    direction = _adam(weight.grad, state, *group["betas"])
                else:
                    direction = _rotated_adam(weight.grad.flatten(1), state, *group["betas"])
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(direction.view(weight.shape), alpha=group["lr"])


def _adam(gradient: Tensor, state: dict[str, Tensor], beta1: float, beta2: float) -> Tensor:
    if "step" not in state:
        zeros = torch.zeros_like(gradient)
        state.update(step=torch.zeros(()), mean=zeros, square=zeros.clone())
    step = int(state["step"].add_(1))
    mean = state["mean"].lerp_(gradient, 1 - beta1)
    square = state["square"].lerp_(gradient.square(), 1 - beta2)
    unbiased: float = (1 - beta2**step) ** 0.5 / (1 - beta1**step)
    return (mean / square.sqrt().add_(EPSILON)).mul_(unbiased)


def _rotated_adam(gradient: Tensor, state: dict[str, Tensor], beta1: float, beta2: float) -> Tensor:
    for side, matrix in ("left", gradient), ("right", gradient.T):
        if side not in state:
            state[side] = torch.eye(len(matrix), device=gradient.device)
            state[f"{side}_gram"] = torch.zeros_like(state[side])
        state[f"{side}_gram"].addmm_(matrix, matrix.T, beta=beta2, alpha=1 - beta2)
    left, right = state["left"], state["right"]
    direction = left @ _adam(left.T @ gradient @ right, state, beta1, beta2) @ right.T
    if int(state["step"]) % REFRESH == FIRST_REFRESH:
        _refresh(state)
    return direction


def _refresh(state: dict[str, Tensor]) -> None:
    """Find the bases anew, and carry the moments over to them."""
    turns = []
    for side in "left", "right":
        gram = state[f"{side}_gram"].double().nan_to_num(0, 0, 0)  # the loss reports a divergence
        basis = torch.linalg.eigh(gram).eigenvectors.float().contiguous()
        turns.append(state[side].T @ basis)
        state[side] = basis
    left, right = turns
    state["mean"] = left.T @ state["mean"] @ right
    state["square"] = left.square().T @ state["square"] @ right.square()
