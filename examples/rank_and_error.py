"""Error against rank on a raw elastography scan: too low a rank is bias, and too high is noise."""

import numpy as np
from matplotlib.figure import Figure

import opkit
from opkit.metrics import relative_error
from opkit.recipes import Protocol, Settings

protocol = Protocol(size=48, shots=2, noise=0.03)
scan = opkit.recipes.simulate("raw.h5", protocol, raw=True, overwrite=True)
label = opkit.io.ProblemKey().label()

# One automatic run estimates the maps, and the whole basis if all its columns are asked for.
path = opkit.recipes.lowrank(
    "raw.h5", "out", Settings(beta=0, iterations=1), rank=24, overwrite=True
)
result = opkit.io.load_result(path)
maps = result.estimates[0]["maps"]
np.save("maps.npy", maps)
np.save("basis.npy", result.solves[label].basis)
# Estimated maps have their own smooth phase, and the images the opposite one.
truth = scan.truth[0] * np.exp(1j * np.angle(np.vecdot(maps, scan.slices[0].maps, axis=0)))


def error_at(rank, prior):
    settings = Settings(maps="maps.npy", basis="basis.npy", prior=prior, tol=5e-3)
    opkit.recipes.lowrank("raw.h5", "out", settings, rank=rank, overwrite=True, progress=False)
    return 100 * relative_error(opkit.io.read_series("out", label)[:, 0], truth)


ranks = [5, 7, 9, 14, 24]
figure = Figure(figsize=(5.5, 3.5), layout="constrained")
ax = figure.subplots()
for prior in "roughness", "adaptive":
    ax.plot(ranks, [error_at(rank, prior) for rank in ranks], "o-", label=f"--prior {prior}")
ax.set(xlabel="Rank", ylabel="Error against the truth, %", ylim=(0, 8), xticks=ranks)
ax.legend()
figure.savefig("rank_and_error.png")
