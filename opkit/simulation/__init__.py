"""Simulated scans, with their truth."""

from opkit.simulation import phantom
from opkit.simulation.elastography import Simulation, simulate_elastography
from opkit.simulation.masks import line_mask
from opkit.simulation.trajectory import spiral

__all__ = ["Simulation", "line_mask", "phantom", "simulate_elastography", "spiral"]
