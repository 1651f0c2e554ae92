"""A spiral scan with and without its field map."""

import numpy as np

import opkit
from opkit.simulation import phantom, spiral

size, samples = 96, 4000
truth, maps = phantom.head(size).astype(np.complex64), phantom.coil_maps(size, 8)
coord = spiral(size, arms=4, samples=samples, turns=np.arange(4) / 4)
physics = {"times": np.linspace(0, 0.02, samples), "field_hz": phantom.field_map(size)}

corrected = opkit.Sense(maps, coord=coord, **physics)
print(corrected.route)
y = corrected(truth)

models = {"Uncorrected": opkit.Sense(maps, coord=coord), "Corrected": corrected}
estimates = {name: opkit.SenseRecon(A, y, max_iter=20).run()[None] for name, A in models.items()}
opkit.plots.compare_series(truth[None], estimates).savefig("off_resonance.png", dpi=70)
