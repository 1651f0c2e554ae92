"""Simulated scans, with their truth."""

from opkit.simulation.elastography import Simulation, simulate_elastography
from opkit.simulation.trajectory import spiral

__all__ = ["Simulation", "simulate_elastography", "spiral"]
