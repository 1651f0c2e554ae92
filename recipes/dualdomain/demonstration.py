"""The dual-domain half of `opkit demo`: the bundled model on a generated phantom."""

from pathlib import Path

import numpy as np
import torch

from opkit.linops.fourier import FFT
from opkit.nets.checkpoint import load
from opkit.recipes.dualdomain import figures
from opkit.recipes.dualdomain.methods import domains, run
from opkit.recipes.dualdomain.samples import Sample
from opkit.simulation.low_field import add_noise
from opkit.simulation.masks import line_mask
from opkit.simulation.phantom import t1_and_t2

SIZE, SNR_DB, ACCELERATION, CENTRE = 240, 10, 4, 0.1


def draw_demo(path: Path) -> None:
    truth = t1_and_t2(SIZE).astype(np.float32)
    kspace = FFT((2, 1, SIZE, SIZE), axes=(-2, -1))(truth[:, None])
    measured = add_noise(kspace, SNR_DB, np.random.default_rng(0))
    measured[1] *= line_mask(SIZE, ACCELERATION, CENTRE)
    estimates = run(domains(load("demo")), Sample(measured, kspace, truth), torch.device("cpu"))
    figures.images(truth, estimates).savefig(path)
