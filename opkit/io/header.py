"""The few fields of an ISMRMRD header that a reconstruction needs. No patient detail is read.

The schema is not enforced: real headers carry elements that it does not allow.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple
from xml.etree import ElementTree

import h5py
import numpy as np

from opkit.checks import InputError
from opkit.io.hdf5 import stored

LIMITS = {
    "kspace_encode_step_1": "kspace_encoding_step_1",
    "kspace_encode_step_2": "kspace_encoding_step_2",
    "average": "average",
    "slice": "slice",
    "contrast": "contrast",
    "phase": "phase",
    "repetition": "repetition",
}
"""Each counter of an acquisition, and the name of its encoding limit."""
NAMESPACE = "http://www.ismrm.org/ISMRMRD"
LARGEST = 2**16 - 1  # counters and sizes are unsigned shorts


class Space(NamedTuple):
    """Along the read, phase and slice directions. A field of view of 0 is unknown."""

    matrix: tuple[int, ...]
    fov_mm: tuple[float, ...]


class Limit(NamedTuple):
    minimum: int
    maximum: int
    centre: int


@dataclass(frozen=True)
class Header:
    encoded: Space
    recon: Space
    limits: dict[str, Limit]  # by counter, for those that are given
    trajectory: str  # cartesian, epi, spiral and so on; empty if not given
    same_fov: list[int]  # the encoding spaces whose field of view is that of the first
    echo_seconds: list[float]
    ramp_sampling: bool
    slice_spacing_mm: float | None  # M4Raw adds this
    readout_is_last: bool  # M4Raw says so; in fastMRI's arrays it is not


def parse_header(dataset: h5py.Dataset) -> Header:
    parts = np.ravel(stored(dataset)[()])
    if not all(isinstance(part, bytes) for part in parts):
        raise InputError(f"the ISMRMRD header holds {dataset.dtype}, expected text")
    try:
        root = _Node(ElementTree.fromstring(b"".join(parts).strip(b"\0 \t\r\n")))
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"the ISMRMRD header is not valid XML: {error}") from error
    encodings = root.all("encoding")
    if not encodings:
        raise InputError("the ISMRMRD header has no encoding")
    encoding = encodings[0]
    encoded = _space(encoding, "encodedSpace")
    fov = [f"encodedSpace/fieldOfView_mm/{axis}" for axis in "xy"]
    parameters = {
        parameter.text("name"): parameter.optional("value")
        for parameter in encoding.all("trajectoryDescription/userParameterLong")
    }
    return Header(
        encoded=encoded,
        recon=_space(encoding, "reconSpace") if encoding.all("reconSpace/*") else encoded,
        limits={
            counter: _limit(encoding, f"encodingLimits/{name}")
            for counter, name in LIMITS.items()
            if encoding.all(f"encodingLimits/{name}")
        },
        trajectory=encoding.text("trajectory").lower(),
        same_fov=[
            index
            for index, other in enumerate(encodings)
            if all(other.optional(path) == encoding.optional(path) for path in fov)
        ],
        echo_seconds=[te.optional(".") / 1000 for te in root.all("sequenceParameters/TE")],
        ramp_sampling=parameters.get("acqDelayTime", 0) < parameters.get("rampUpTime", 0),
        slice_spacing_mm=encoding.optional("spacingBetweenSlices") or None,
        readout_is_last=any(
            (dim.text("DimName"), dim.text("DimOrder")) == ("FE", "3")
            for dim in root.all("kspaceDimension/Dim")
        ),
    )


@dataclass(frozen=True)
class _Node:
    """An element whose descendants are found by path, in any namespace."""

    element: ElementTree.Element

    def all(self, path: str) -> list["_Node"]:
        steps = (step if step == "." else f"{{*}}{step}" for step in path.split("/"))
        return list(map(_Node, self.element.findall("/".join(steps))))

    def text(self, path: str) -> str:
        return next((node.element.text or "" for node in self.all(path)), "").strip()

    def optional(self, path: str) -> float:
        """0 for anything but a finite number."""
        value = self._value(path)
        return value if math.isfinite(value) else 0.0

    def number(self, path: str, minimum: int = 0) -> float:
        if not minimum <= self._value(path) <= LARGEST:
            raise InputError(
                f"the header's {path} is {self.text(path)!r}, "
                f"expected a number from {minimum} to {LARGEST}"
            )
        return self._value(path)

    def _value(self, path: str) -> float:
        try:
            return float(self.text(path))
        except ValueError:
            return math.nan


def _space(encoding: _Node, name: str) -> Space:
    # Writers leave a reconSpace's sizes at 0 when they have nothing to say.
    minimum = int(name == "encodedSpace")
    return Space(
        tuple(int(encoding.number(f"{name}/matrixSize/{axis}", minimum)) for axis in "xyz"),
        tuple(encoding.number(f"{name}/fieldOfView_mm/{axis}") for axis in "xyz"),
    )


def _limit(encoding: _Node, path: str) -> Limit:
    minimum, centre = (int(encoding.optional(f"{path}/{name}")) for name in ("minimum", "center"))
    return Limit(minimum, int(encoding.number(f"{path}/maximum")), centre)


def format_header(space: Space, counts: Mapping[str, int]) -> bytes:
    """A minimal header, for a spiral scan at 3 T, that the schema accepts."""

    def element(name: str, content: object) -> ElementTree.Element:
        node = ElementTree.Element(name)
        if isinstance(content, dict):
            node.extend([element(*child) for child in content.items()])
        else:
            node.text = str(content)
        return node

    sizes = {
        "matrixSize": dict(zip("xyz", space.matrix, strict=True)),
        "fieldOfView_mm": dict(zip("xyz", space.fov_mm, strict=True)),
    }
    limits = {
        limit: {"minimum": 0, "maximum": counts[counter] - 1, "center": 0}
        for counter, limit in LIMITS.items()
    }
    encoding = {"encodedSpace": sizes, "reconSpace": sizes, "encodingLimits": limits}
    root = element(
        "ismrmrdHeader",
        {
            "experimentalConditions": {"H1resonanceFrequency_Hz": 127_740_000},
            "encoding": {**encoding, "trajectory": "spiral"},
        },
    )
    root.set("xmlns", NAMESPACE)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))
