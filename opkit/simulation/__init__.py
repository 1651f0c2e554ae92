"""Simulated scans, with their truth."""

from opkit.simulation import phantom
from opkit.simulation.elastography import Simulation, simulate_elastography
from opkit.simulation.masks import lattice_mask, line_mask, poisson_mask
from opkit.simulation.trajectory import epi, radial, spiral, spiral_interleaves, stack

__all__ = [
    "Simulation",
    "epi",
    "lattice_mask",
    "line_mask",
    "phantom",
    "poisson_mask",
    "radial",
    "simulate_elastography",
    "spiral",
    "spiral_interleaves",
    "stack",
]
