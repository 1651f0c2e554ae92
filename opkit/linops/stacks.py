"""Stacks of operators that keep the fast normal of each part."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence

import sigpy as sp
from sigpy.linop import Linop

from opkit import threads
from opkit.arrays import Array, namespace, on_cpu
from opkit.checks import InputError, as_axes, check_shape
from opkit.linops.algebra import Composite, Operator, all_thread_safe, check_linop, normal


class Vstack(Composite):
    """`sigpy.linop.Vstack`, with the sum of its parts' normals as its normal.

    >>> import opkit
    >>> Vstack([opkit.FFT((4, 6)), opkit.FFT((4, 6))], axis=0)
    <[8, 6]x[4, 6]> Vstack Linop>
    """

    def __init__(self, linops: Iterable[Linop], axis: int | None = None) -> None:
        parts = _checked("linops", linops)
        if axis is not None:
            shape = parts[0].oshape
            (axis,) = as_axes(axis, len(shape))
            for i, part in enumerate(parts):
                expected = [*shape[:axis], *part.oshape[axis : axis + 1], *shape[axis + 1 :]]
                check_shape(f"the output of linops[{i}]", part.oshape, expected)
        super().__init__(sp.linop.Vstack(parts, axis))


class BlockDiagonal(Operator):
    """y[r] = frames[r](x[r]), with the frames spread over threads.

    (frame, *ishape) -> (frame, *oshape). If the frames' outputs differ in shape, the output is
    one vector of them all: `split` and `join` convert between it and a list.

    >>> import opkit
    >>> BlockDiagonal([opkit.FFT((4, 6)), opkit.Roughness((4, 6))])
    <[72]x[2, 4, 6]> BlockDiagonal Linop>
    """

    def __init__(self, frames: Iterable[Linop]) -> None:
        self.frames = _checked("frames", frames)
        shapes = [frame.oshape for frame in self.frames]
        self._edges = [0, *itertools.accumulate(map(math.prod, shapes))]
        uniform = all(shape == shapes[0] for shape in shapes)
        oshape = [len(shapes), *shapes[0]] if uniform else [self._edges[-1]]
        super().__init__(oshape, [len(shapes), *self.frames[0].ishape])
        self.thread_safe = all_thread_safe(self.frames)

    def split(self, y: Array) -> list[Array]:
        """Each frame's part of an output."""
        check_shape("y", y.shape, self.oshape)
        flat, bounds = y.reshape(-1), itertools.pairwise(self._edges)
        return [
            flat[start:stop].reshape(frame.oshape)
            for frame, (start, stop) in zip(self.frames, bounds, strict=True)
        ]

    def join(self, parts: Sequence[Array]) -> Array:
        """One output from an array for each frame."""
        if len(parts) != len(self.frames):
            raise InputError(f"got {len(parts)} arrays, expected {len(self.frames)}: one a frame")
        for r, (part, frame) in enumerate(zip(parts, self.frames, strict=True)):
            check_shape(f"the array for frame {r}", part.shape, frame.oshape)
        with sp.get_device(parts[0]):
            flat = namespace(parts[0]).concatenate([part.ravel() for part in parts])
        return flat.reshape(self.oshape)

    def _apply(self, x: Array) -> Array:
        y = namespace(x).empty(self.oshape, x.dtype)
        self._each(lambda frame: frame, x, self.split(y))
        return y

    def _apply_adjoint(self, y: Array) -> Array:
        x = namespace(y).empty(self.ishape, y.dtype)
        self._each(lambda frame: frame.H, self.split(y), x)
        return x

    def _apply_normal(self, x: Array) -> Array:
        result = namespace(x).empty_like(x)
        self._each(normal, x, result)
        return result

    def _each(self, form: Callable[[Linop], Linop], inputs: Array, outputs: Array) -> None:
        def work(r: int) -> None:
            outputs[r][...] = form(self.frames[r])(inputs[r])

        threaded = self.thread_safe and on_cpu(inputs[0])
        threads.run(work, range(len(self.frames)), threaded=threaded)


def _checked(name: str, linops: Iterable[Linop]) -> list[Linop]:
    parts = list(linops) if isinstance(linops, Iterable) else []
    if not parts:
        raise InputError(f"{name} is {linops!r}, expected a list of at least one Linop")
    for i, part in enumerate(parts):
        check_linop(f"{name}[{i}]", part)
        check_shape(f"the input of {name}[{i}]", part.ishape, parts[0].ishape)
    return parts
