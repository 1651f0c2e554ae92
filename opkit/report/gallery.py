"""The montages of a whole run, from a bounded choice of its images."""

from dataclasses import dataclass

import numpy as np

from opkit.arrays import Array
from opkit.report import pictures
from opkit.report.pictures import GREY, PHASE, Montage, Scale, montage, shrink, subsample
from opkit.report.selection import Thinned, spread

TILES = 24
COLUMNS = 6
TILE_PIXELS = 256
LARGE_TILES, LARGE_TILE_PIXELS = 3, 512  # so few are shown larger


@dataclass(frozen=True)
class Tile:
    label: str
    place: str  # within its problem
    magnitude: Array
    phase: Array  # NaN in air


class Gallery:
    """Problems share the tiles equally. Each spends its own on repetitions and partitions."""

    def __init__(self) -> None:
        self.images = 0
        self._problems: Thinned[list[Tile]] = Thinned(TILES)

    def add(self, label: str, series: Array) -> None:
        """`series` is (rep, z, x, y)."""
        self.images += series.shape[0] * series.shape[1]
        # Thinning may halve the number of problems, and so double this one's share.
        share = min(TILES, 2 * TILES // (len(self._problems.items) + 1) + 1)
        self._problems.offer(lambda: _tiles(label, series, share, _pixels(self.images)))

    def montages(self) -> list[Montage]:
        problems = self._problems.items
        tiles = [tile for own in problems for tile in spread(own, TILES // len(problems))]
        if not tiles:
            return []
        captions = [
            f"{tile.label} {tile.place}" if len(problems) > 1 else tile.place or tile.label
            for tile in tiles
        ]
        magnitudes = [shrink(tile.magnitude, _pixels(len(tiles))) for tile in tiles]
        phases = [subsample(tile.phase, _pixels(len(tiles))) for tile in tiles]
        grey = Scale(GREY, 0, pictures.bright_level(magnitudes))
        return [
            montage("Magnitude", grey, captions, magnitudes),
            montage("Phase", PHASE, captions, phases),
        ]


def _pixels(tiles: int) -> int:
    return LARGE_TILE_PIXELS if tiles <= LARGE_TILES else TILE_PIXELS


def _tiles(label: str, series: Array, count: int, pixels: int) -> list[Tile]:
    reps, depth = series.shape[:2]
    partitions = spread(range(depth), min(count, max(COLUMNS, count // reps)))
    places, magnitudes, phases = [], [], []
    for rep in spread(range(reps), count // len(partitions)):
        for z in partitions:
            image = pictures.on_host(series[rep, z])
            places.append(", ".join([f"rep {rep}"] * (reps > 1) + [f"z {z}"] * (depth > 1)))
            magnitudes.append(shrink(np.abs(image), pixels))
            phases.append(np.angle(subsample(image, pixels)))
    bright = pictures.bright_level(magnitudes)
    return [
        Tile(label, place, magnitude, pictures.in_tissue(phase, magnitude, bright))
        for place, magnitude, phase in zip(places, magnitudes, phases, strict=True)
    ]
