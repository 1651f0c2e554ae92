"""`opkit info`: what a file holds. It never shows who was scanned."""

from collections.abc import Iterable
from os import PathLike

from opkit.io.formats import open_scan

COUNTS = {
    "slice": "Slices",
    "average": "Averages",
    "echo": "Echoes",
    "phase": "Phases",
    "set": "Sets",
}


def info(
    path: str | PathLike[str],
    *,
    axes: str | None = None,
    trajectory: str | PathLike[str] | None = None,
) -> dict[str, str]:
    """Facts about a scan, by name. Sizes are in the order of NIfTI's axes."""
    with open_scan(path, axes=axes, trajectory=trajectory) as scan:
        geometry = scan.geometry

        def sizes(values: Iterable[float]) -> str:
            read, phase, depth = values
            ordered = (read, phase, depth) if geometry.readout_is_last else (phase, read, depth)
            return " x ".join(f"{size:.4g}" for size in ordered)

        counts = {
            name: len({getattr(key, axis) for key in scan.problems})
            for axis, name in COUNTS.items()
        }
        facts = {
            "Format": scan.format,
            "Sampling": f"{len(scan.shape)}-D, {'' if scan.cartesian else 'non-'}Cartesian",
            "Matrix solved": sizes(geometry.solved.matrix),
            "Matrix written": sizes(geometry.written),
            "Voxel, mm": sizes(geometry.voxel_mm) if all(geometry.solved.fov_mm) else "not given",
            "Coils": scan.coils,
            "Repetitions": scan.repetitions,
            **{name: count for name, count in counts.items() if count > 1 or name == "Slices"},
        }
        if scan.echo_seconds:
            facts["Echo times, ms"] = ", ".join(f"{1000 * te:g}" for te in scan.echo_seconds)
        return {name: str(value) for name, value in facts.items()} | scan.details()
