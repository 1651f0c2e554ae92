"""A small torch denoiser, trained in seconds, as the prior of a spiral low-rank model."""

import numpy as np
import torch
from torch import nn

import opkit
from opkit.metrics import relative_error
from opkit.simulation import phantom
from opkit.simulation.low_field import add_noise

torch.manual_seed(0)
layers = nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 16, 3, padding=1), nn.ReLU()
find_noise = nn.Sequential(*layers, nn.Conv2d(16, 1, 3, padding=1))
optimizer = torch.optim.Adam(find_noise.parameters())
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-2, total_steps=300)
for _ in range(schedule.total_steps):  # on random flat patches
    fields = nn.functional.interpolate(torch.randn(8, 1, 3, 3), 16, mode="bicubic")
    clean, noise = fields.round() * torch.rand(8, 1, 1, 1) / 2, 0.1 * torch.randn_like(fields)
    optimizer.zero_grad()
    nn.functional.mse_loss(find_noise(clean + noise), noise).backward()
    optimizer.step()
    schedule.step()

# Eight repetitions, each one arm of a four-arm spiral, of a series of rank 2.
size, maps = 64, phantom.coil_maps(64, 4)
arms = opkit.simulation.spiral(size, arms=4, samples=1500, turns=np.arange(8) / 8)
physics = {
    "times": np.linspace(0, 0.01, 1500),
    "field_hz": np.tile(np.linspace(-40, 40, size), (size, 1)),
}
frames = [opkit.Sense(maps, coord=arm[None], **physics) for arm in arms]
M = opkit.LowRank(frames, basis=np.stack([np.ones(8), np.tile([1, 1, -1, -1], 2)], axis=1) / 8**0.5)
U = phantom.t1_and_t2(size).astype(np.complex64)
y = add_noise(M(U), 20, np.random.default_rng(0))

denoiser = opkit.nets.Denoiser(lambda x: x - find_noise(x), M.ishape)
priors = {"Roughness": ("roughness", 0.07), "Denoiser": (denoiser, 1.5)}
truth, estimates = M.expand(U), {}
for name, (prior, beta) in priors.items():
    estimates[name] = M.expand(opkit.LowRankRecon(M, y, beta, max_iter=15, prior=prior).run())
errors = {name: relative_error(series, truth) for name, series in estimates.items()}
print(errors)
assert errors["Denoiser"] < 0.9 * errors["Roughness"]
opkit.plots.compare_series(truth, estimates).savefig("plug_and_play.png")
