"""How the rank trades bias against noise, on a simulated elastography scan."""

import numpy as np

import opkit
from opkit.recipes import Protocol

scan = opkit.recipes.simulate("scan.h5", Protocol(size=48, noise=0.05), overwrite=True)
(problem,), (truth,) = scan.slices, scan.truth
frames, y = [], []
for rep in problem.repetitions.values():
    physics = {"times": rep.times, "field_hz": problem.field_hz, "shot_phase": rep.shot_phase}
    frames.append(opkit.Sense(problem.maps, coord=rep.coord, **physics))
    y.append((rep.kspace / np.sqrt(truth[0].size)).astype(np.complex64))  # FORGE's scale to ours

estimates = {}
for rank in 2, 6, 20:
    M = opkit.LowRank(frames, scan.basis[:, :rank])
    estimates[f"Rank {rank}"] = M.expand(opkit.LowRankRecon(M, y, beta=0.01, max_iter=40).run())
opkit.plots.compare_series(truth, estimates).savefig("rank_and_error.png")
