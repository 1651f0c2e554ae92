"""Checks on the k-space that users hand to a trained model."""

import torch
from torch import Tensor

from opkit.arrays import Array, as_finite
from opkit.checks import InputError, check_broadcasts, check_shape
from opkit.nets.bridge import to_tensor

MIN_SIZE = 8


def measured_pair(k_t1: Array, k_t2: Array, mask: Array) -> Tensor:
    """(slice, contrast, coil, h, w), with T2 masked. A contrast that is None is all zero."""
    given = {
        name: _kspace(name, k) for name, k in (("k_t1", k_t1), ("k_t2", k_t2)) if k is not None
    }
    if not given:
        raise InputError("k_t1 and k_t2 are both None, expected at least one contrast")
    missing = torch.zeros_like(next(iter(given.values())))
    guide, target = given.get("k_t1", missing), given.get("k_t2", missing)
    check_shape("k_t2", target.shape, guide.shape, "that of k_t1")
    kspace = torch.stack([guide, target], dim=1)
    t1, t2 = _occupied(kspace)
    if 0 < t1.sum() < 0.6 * t2.sum():
        raise InputError("T1 has far fewer samples than T2, but must be the fully sampled one")
    if k_t2 is None and t1.sum() < 0.6 * _extent(t1).sum():
        raise InputError("T1 lacks many samples, but must be fully sampled")
    if mask is None:
        return kspace

    weights = to_tensor(as_finite("mask", mask, real=True)).to(kspace.device)
    check_broadcasts("mask", weights.shape, t2.shape)
    sampled = (weights == 1).expand(t2.shape)
    if not sampled.any() or not (sampled | (weights == 0)).all():
        raise InputError("mask must hold only 0 and 1, and sample something")
    if (t2 & ~sampled).any() and (sampled & t1 & ~t2).sum() > 0.1 * sampled.sum():
        raise InputError(
            "mask disagrees with the zeros in T2: a 1-D mask selects columns, and (h, 1) rows"
        )
    kspace[:, 1] *= sampled
    return kspace


def coil_maps(maps: Array, kspace: Tensor) -> Tensor:
    """(slice, coil, h, w), for the pair `kspace`."""
    tensor, shape = to_tensor(as_finite("maps", maps)), kspace[:, 0].shape
    if tensor.shape != shape[1:]:
        check_shape("maps", tensor.shape, shape, "that of the k-space, or of one slice")
    if not tensor.any():
        raise InputError("maps are all zero")
    return tensor.to(kspace).expand(shape)


def undersampled_axes(kspace: Tensor) -> list[int]:
    """The axes along which T2 lacks whole lines. Those that T1 lacks too are only padding."""
    t1, t2 = _occupied(kspace)
    pairs = ((-2, -1), (-1, -2))
    return [axis for axis, along in pairs if (t1.any(along) & ~t2.any(along)).any()]


def _occupied(kspace: Tensor) -> Tensor:
    """Where T1 and T2 have samples, each (h, w). A missing T1 counts as fully sampled."""
    t1, t2 = (kspace != 0).any(dim=(0, 2))
    return torch.stack([t1 if t1.any() else _extent(t2), t2])


def _extent(occupied: Tensor) -> Tensor:
    """The smallest rectangle around the samples."""
    rows, columns = (
        lines.cummax(0).values & lines.flip(0).cummax(0).values.flip(0)
        for lines in (occupied.any(1), occupied.any(0))
    )
    return rows[:, None] & columns


def _kspace(name: str, value: Array) -> Tensor:
    kspace = to_tensor(as_finite(name, value))
    if kspace.ndim != 4 or min(kspace.shape[-2:]) < MIN_SIZE:
        raise InputError(
            f"{name} has shape {tuple(kspace.shape)}, expected (slice, coil, h, w), "
            f"at least {MIN_SIZE} a side"
        )
    if not kspace.is_complex():
        raise InputError(f"{name} has dtype {kspace.dtype}, expected complex k-space")
    return kspace.to(torch.complex64)
