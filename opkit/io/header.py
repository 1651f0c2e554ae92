"""The few fields of an ISMRMRD header that a reconstruction needs.

The schema is not enforced: real headers carry elements that it does not allow.
"""

import math
from dataclasses import dataclass
from xml.etree import ElementTree

import h5py
import numpy as np

from opkit.checks import InputError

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
SPACING = "spacingBetweenSlices"
NAMESPACE = "http://www.ismrm.org/ISMRMRD"


@dataclass(frozen=True)
class Header:
    matrix: tuple[int, ...]  # x, y, z
    fov_mm: tuple[float, ...]  # x, y, z
    counts: dict[str, int]  # by counter, for the limits that are given
    slice_spacing_mm: float | None = None  # M4Raw adds this


def parse_header(dataset: h5py.Dataset, space: str = "encodedSpace") -> Header:
    xml = b"".join(np.ravel(dataset[()]))
    try:
        encoding = ElementTree.fromstring(xml.strip(b"\0 \t\r\n")).find("{*}encoding")
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"the ISMRMRD header is not valid XML: {error}") from error
    if encoding is None:
        raise InputError("the ISMRMRD header has no encoding")

    def text(*path: str) -> str | None:
        return encoding.findtext("/".join(f"{{*}}{name}" for name in path))

    def number(*path: str, minimum: int) -> float:
        try:
            value = float(text(*path) or "")
        except ValueError:
            value = math.nan
        if not minimum <= value < math.inf:
            raise InputError(
                f"the header's {'/'.join(path)} is {text(*path)!r}, "
                f"expected a number of at least {minimum}"
            )
        return value

    return Header(
        matrix=tuple(int(number(space, "matrixSize", axis, minimum=1)) for axis in "xyz"),
        fov_mm=tuple(number(space, "fieldOfView_mm", axis, minimum=0) for axis in "xyz"),
        counts={
            counter: 1 + int(number("encodingLimits", limit, "maximum", minimum=0))
            for counter, limit in LIMITS.items()
            if text("encodingLimits", limit) is not None
        },
        slice_spacing_mm=number(SPACING, minimum=0) if text(SPACING) else None,
    )


def format_header(header: Header) -> bytes:
    """A minimal header, for a spiral scan at 3 T, that the schema accepts."""

    def element(name: str, content: object) -> ElementTree.Element:
        node = ElementTree.Element(name)
        if isinstance(content, dict):
            node.extend([element(*child) for child in content.items()])
        else:
            node.text = str(content)
        return node

    space = {
        "matrixSize": dict(zip("xyz", header.matrix, strict=True)),
        "fieldOfView_mm": dict(zip("xyz", header.fov_mm, strict=True)),
    }
    limits = {
        limit: {"minimum": 0, "maximum": header.counts[counter] - 1, "center": 0}
        for counter, limit in LIMITS.items()
    }
    encoding = {"encodedSpace": space, "reconSpace": space, "encodingLimits": limits}
    root = element(
        "ismrmrdHeader",
        {
            "experimentalConditions": {"H1resonanceFrequency_Hz": 127_740_000},
            "encoding": {**encoding, "trajectory": "spiral"},
        },
    )
    root.set("xmlns", NAMESPACE)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))
