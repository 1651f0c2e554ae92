"""`opkit demo`: simulate a scan, reconstruct it both ways, and compare with the truth."""

import logging
from importlib.util import find_spec
from os import PathLike
from pathlib import Path

import numpy as np

from opkit.io.nifti import image_names, read_series
from opkit.io.problem import ProblemKey
from opkit.io.staging import staged
from opkit.metrics import relative_error
from opkit.plots import compare_series
from opkit.recipes.reconstruction import lowrank, sense
from opkit.recipes.settings import Protocol, Settings
from opkit.recipes.simulation import simulate

log = logging.getLogger(__name__)

PROTOCOL = Protocol()
RANK = 9
SETTINGS = Settings(beta=100.0, iterations=40)  # near the best beta for either method
SCAN, FIGURE, NETWORK_FIGURE = "scan.h5", "demo.png", "dualdomain.png"
RECORDS = "lowrank.h5", "lowrank.html", "sense.h5", "sense.html"


def demo(output: str | PathLike[str], *, overwrite: bool = False) -> dict[str, float]:
    """Leave the scan, the images and the figures in `output`. Returns each method's error."""
    key = ProblemKey()
    labels = [key.label(rep) for rep in range(PROTOCOL.repetitions)]
    images = [name for label in (key.label(), *labels) for name in image_names(label)]
    names = [FIGURE, NETWORK_FIGURE, SCAN, *RECORDS, *images]
    with staged(Path(output), names, overwrite=overwrite) as scratch:
        log.info("Simulating %d repetitions of an elastography scan", PROTOCOL.repetitions)
        (truth,) = simulate(scratch / SCAN, PROTOCOL).truth
        log.info("Reconstructing them together at rank %d", RANK)
        lowrank(scratch / SCAN, scratch, SETTINGS, rank=RANK, progress=False)
        log.info("Reconstructing them one by one")
        sense(scratch / SCAN, scratch, SETTINGS, progress=False)
        estimates = {
            "Low rank": read_series(scratch, key.label()),
            "Per repetition": np.concatenate([read_series(scratch, label) for label in labels]),
        }
        estimates = {name: series[:, 0] for name, series in estimates.items()}
        compare_series(truth, estimates).savefig(scratch / FIGURE, dpi=100)
        if find_spec("torch") and find_spec("safetensors"):
            from opkit.recipes.dualdomain.demonstration import draw_demo

            log.info("Reconstructing a noisy T1 and T2 pair into %s", NETWORK_FIGURE)
            draw_demo(scratch / NETWORK_FIGURE)
        else:
            log.info("Install the nets extra to draw %s too", NETWORK_FIGURE)
    return {name: relative_error(series, truth) for name, series in estimates.items()}
