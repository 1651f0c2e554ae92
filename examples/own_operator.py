"""Write an operator, compose it with Sense, check it, solve, train through it and time it."""

import numpy as np
import torch

import opkit
from opkit.simulation import phantom


class Shift(opkit.Operator):
    """The head moved by five voxels after the coil maps were measured."""

    def _apply(self, x):
        return np.roll(x, 5, axis=0)

    def _apply_adjoint(self, y):
        return np.roll(y, -5, axis=0)


sense = opkit.Sense(phantom.coil_maps(64, 8), mask=np.arange(64) % 2)
A = sense * Shift(sense.ishape, sense.ishape)
print(opkit.check(A), opkit.benchmark(A), sep="\n")

truth = phantom.head(64).astype(np.complex64)
y = A(truth)
solved = opkit.SenseRecon(A, y).run()

layer, x = opkit.nets.to_module(A), torch.zeros(64, 64, requires_grad=True)
optimizer = torch.optim.Adam([x], lr=0.05)
for _ in range(200):
    optimizer.zero_grad()
    (layer(x) - torch.from_numpy(y)).abs().square().sum().backward()
    optimizer.step()

estimates = {"CG": solved[None], "Adam": x.detach().numpy()[None]}
opkit.plots.compare_series(truth[None], estimates).savefig("own_operator.png", dpi=70)
