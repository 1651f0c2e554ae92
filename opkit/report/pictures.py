"""Images and their colour scales, as PNG in data URLs."""

import base64
import io
import math
from dataclasses import dataclass

import numpy as np
import sigpy as sp
from PIL import Image

from opkit.arrays import Array

LEVELS = 255  # the palette's last entry is for air
AIR_COLOUR = 0, 0, 0
AIR_FRACTION = 0.12  # of the bright level; below it, phase is mostly noise
BRIGHT_PERCENTILE = 99.5


def _palette(*stops: str) -> bytes:
    """A blend of evenly spaced colours."""
    channels = np.transpose([list(bytes.fromhex(stop)) for stop in stops])
    at = np.linspace(0, len(stops) - 1, LEVELS)
    colours = np.transpose([np.interp(at, range(len(stops)), channel) for channel in channels])
    return np.vstack([colours.round(), AIR_COLOUR]).astype(np.uint8).tobytes()


GREY = _palette("000000", "ffffff")
DIVERGING = _palette("1c4f9c", "7fb0dc", "f7f7f5", "eda079", "a82a1e")
# Its lightness changes fastest at 0, where small waves lie, and no part is as dark as air.
CYCLIC = _palette(
    "a8508c", "6b3f9e", "2c4a9a", "1f7fa8", "4db6a0", "b5dc8a", "f7e08a", "ec9468", "a8508c"
)


@dataclass(frozen=True)
class Scale:
    """Colours for the values from `low` to `high`."""

    palette: bytes
    low: float
    high: float
    unit: str = ""

    def draw(self, values: Array) -> str:
        """NaN is drawn as air."""
        fraction = np.clip((values - self.low) / (self.high - self.low), 0, 1)
        levels = np.nan_to_num(np.rint(fraction * (LEVELS - 1)), nan=LEVELS)
        image, png = Image.fromarray(levels.astype(np.uint8)), io.BytesIO()
        image.putpalette(self.palette)
        image.save(png, "PNG", compress_level=1)
        return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"

    def bar(self) -> str:
        return self.draw(np.linspace(self.low, self.high, LEVELS)[None])


PHASE = Scale(CYCLIC, -math.pi, math.pi, "rad")


@dataclass(frozen=True)
class Montage:
    title: str
    scale: Scale
    tiles: list[tuple[str, str]]  # a caption and a data URL


def montage(title: str, scale: Scale, captions: list[str], images: list[Array]) -> Montage:
    return Montage(title, scale, list(zip(captions, map(scale.draw, images), strict=True)))


def on_host(images: Array) -> Array:
    """A complex64 copy, with 0 for whatever is not finite."""
    images = np.asarray(sp.to_device(images), np.complex64)
    return np.where(np.isfinite(images), images, 0)


def shrink(image: Array, pixels: int) -> Array:
    """A real image, averaged down to at most `pixels` a side."""
    return np.asarray(Image.fromarray(image).reduce(_step(image, pixels)))


def subsample(image: Array, pixels: int) -> Array:
    """As `shrink`, for phase, whose wraps must not be averaged."""
    step = _step(image, pixels)
    return image[::step, ::step].copy()


def _step(image: Array, pixels: int) -> int:
    return math.ceil(int(max(image.shape)) / pixels)


def bright_level(images: list[Array]) -> float:
    """The top of a colour scale: positive, and not set by a few hot voxels."""
    values = np.abs(np.concatenate([image.ravel() for image in images]))
    values = values[values > 0]
    return float(np.percentile(values, BRIGHT_PERCENTILE)) if values.size else 1.0


def in_tissue(values: Array, magnitude: Array, bright: float) -> Array:
    return np.where(magnitude > AIR_FRACTION * bright, values, np.nan)
