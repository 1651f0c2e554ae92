"""From noisy, undersampled k-space alone: ESPIRiT maps, then three priors."""

import numpy as np

import opkit
from opkit.simulation import phantom, poisson_mask

size, noise = 128, 0.02
truth, mask = phantom.head(size), poisson_mask((size, size), 6, calibration=(20, 20))
kspace = opkit.Sense(phantom.coil_maps(size, 8))(truth)
kspace += np.random.default_rng(0).normal(0, noise / 2**0.5, (*kspace.shape, 2)) @ [1, 1j]
kspace = (kspace * mask).astype(np.complex64)

A = opkit.Sense(opkit.calibration.espirit(kspace), mask=mask)
weights = {"roughness": 0.01, "tv": 0.15 * noise, "wavelet": 0.3 * noise}
# Estimated maps give the image a smooth phase of their own, so magnitudes are compared.
estimates = {
    prior: abs(opkit.SenseRecon(A, kspace, beta, prior=prior).run())[None]
    for prior, beta in weights.items()
}
opkit.plots.compare_series(truth[None], estimates).savefig("compressed_sensing.png", dpi=70)
