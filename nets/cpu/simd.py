"""The vector routines that Numba would not keep in registers, on C-ordered float32 arrays.

They emit generic LLVM vectors, which LLVM maps onto whatever the processor has.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from opkit.arrays import Array
from opkit.kernels.simd import intrinsic

LANES = 16
ROWS = 5  # with LANES, ten of AVX2's sixteen registers
VECTOR = ir.VectorType(ir.FloatType(), LANES)
SUMS, INDEX = ir.VectorType(ir.IntType(32), LANES), cgutils.intp_t

# Winograd's F(6 x 6, 3 x 3) evaluates polynomials at these points and at infinity.
POINTS = np.array([0, 1, -1, 2, -2, 0.5, -0.5])
TILE, PATCH = 6, 8


def _product(quantised: bool) -> Any:
    """A routine that sets ROWS rows of c[:, column:], from `row` on, to a[:, first:] @ panel.

    `panel` has LANES columns, and its last row is a bias. With `add`, `c` is added too.
    If `quantised`, a word of either factor is two 16-bit integers, and the last word their scale.
    """

    @intrinsic
    def routine(
        _: Any, a: Any, first: Any, panel: Any, c: Any, column: Any, row: Any, add: Any
    ) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            _, first, _, _, column, row, add = args
            left, right, out = (
                context.make_array(signature.args[i])(context, builder, args[i]) for i in (0, 2, 3)
            )
            # Past the last row, that row is computed again.
            last = builder.sub(builder.extract_value(left.shape, 0), INDEX(1))
            rows = [builder.add(row, INDEX(r)) for r in range(ROWS)]
            rows = [builder.select(builder.icmp_signed("<", r, last), r, last) for r in rows]
            sources = [_row(builder, left, r, first) for r in rows]
            end = builder.sub(builder.extract_value(right.shape, 0), INDEX(1))
            depth = builder.sub(end, INDEX(int(quantised)))

            def factors(k: Any) -> list[tuple[Any, Any]]:
                weights = _load(builder, right.data, builder.mul(k, INDEX(LANES)))
                words = (builder.load(builder.gep(source, [k])) for source in sources)
                return [(_repeat(builder, word), weights) for word in words]

            zero, accumulate = (SUMS(None), _add_pairs) if quantised else (VECTOR(None), _fma)
            sums = [cgutils.alloca_once_value(builder, zero) for _ in rows]
            with cgutils.for_range(builder, depth) as k:
                for total, pair in zip(sums, factors(k.index), strict=True):
                    builder.store(accumulate(builder, *pair, builder.load(total)), total)
            results = [builder.load(total) for total in sums]
            if quantised:
                results = [
                    builder.fmul(builder.sitofp(total, VECTOR), builder.fmul(*scales))
                    for total, scales in zip(results, factors(depth), strict=True)
                ]
            bias = _load(builder, right.data, builder.mul(end, INDEX(LANES)))
            targets = [_row(builder, out, r, column) for r in rows]
            _finish(builder, [builder.fadd(result, bias) for result in results], targets, add)

        return types.void(a, types.intp, panel, c, types.intp, types.intp, types.boolean), emit

    return routine


def _row(builder: Any, matrix: Any, row: Any, column: Any) -> Any:
    start = builder.mul(row, builder.extract_value(matrix.shape, 1))
    return builder.gep(matrix.data, [builder.add(start, column)])


def _finish(builder: Any, results: list[Any], targets: list[Any], add: Any) -> None:
    """Targets may repeat, so all are read before any is written."""
    with builder.if_else(add) as (adding, replacing):
        with adding:
            earlier = [_load(builder, target, INDEX(0)) for target in targets]
            for result, old, target in zip(results, earlier, targets, strict=True):
                _store(builder, builder.fadd(result, old), target, INDEX(0))
        with replacing:
            for result, target in zip(results, targets, strict=True):
                _store(builder, result, target, INDEX(0))


def _sandwich(matrix: Array) -> Any:
    """A routine for matrix @ X @ matrix.T, where each entry of X is LANES values.

    It takes the source and the target, each as an array and a place in it: the flat index of the
    first entry, and the steps to the next row and to the next column.
    """
    outputs, inputs = matrix.shape
    place = types.UniTuple(types.intp, 3)

    @intrinsic
    def routine(_: Any, x: Any, x_place: Any, y: Any, y_place: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            source, target = (
                _Grid(
                    context.make_array(signature.args[i])(context, builder, args[i]).data,
                    *cgutils.unpack_tuple(builder, args[i + 1]),
                )
                for i in (0, 2)
            )
            scratch = cgutils.alloca_once(builder, VECTOR, outputs * inputs)
            scratch = builder.bitcast(scratch, VECTOR.element.as_pointer())
            half = _Grid(scratch, *map(INDEX, (0, outputs * LANES, LANES)))
            _transposed_product(builder, matrix, inputs, source, half)
            _transposed_product(builder, matrix, outputs, half, target)

        return types.void(x, place, y, place), emit

    return routine


class _Grid(NamedTuple):
    data: Any
    first: Any
    down: Any
    across: Any

    def at(self, builder: Any, row: Any, column: Any) -> Any:
        offset = builder.add(builder.mul(row, self.down), builder.mul(column, self.across))
        return builder.add(self.first, offset)


def _transposed_product(builder: Any, matrix: Array, columns: int, x: _Grid, y: _Grid) -> None:
    """y = (matrix @ x).T, with no work for the zeros of `matrix`."""
    with cgutils.for_range(builder, INDEX(columns)) as column:
        places = (x.at(builder, INDEX(i), column.index) for i in range(matrix.shape[1]))
        entries = [_load(builder, x.data, place) for place in places]
        for i, factors in enumerate(matrix.tolist()):
            total = VECTOR([-0.0] * LANES)
            for factor, entry in zip(factors, entries, strict=True):
                if factor:
                    total = _fma(builder, VECTOR([factor] * LANES), entry, total)
            _store(builder, total, y.data, y.at(builder, column.index, INDEX(i)))


def _winograd() -> tuple[Array, Array, Array]:
    """B^T, G and A^T, for which a correlation of d with g is A^T (G g * B^T d)."""
    others = [np.delete(POINTS, j) for j in range(len(POINTS))]
    B = np.array([[*np.poly(roots)[::-1], 0] for roots in others] + [np.poly(POINTS)[::-1]])
    G, A = (np.vstack([np.vander(POINTS, n, True), np.eye(n)[-1]]) for n in (3, TILE))
    G[:-1] /= np.prod(POINTS[:, None] - np.array(others), axis=1, keepdims=True)
    return B, G, A.T


product, quantised_product = _product(False), _product(True)
transform_patch, transform_filter, restore_tile = map(_sandwich, _winograd())


def _load(builder: Any, data: Any, index: Any) -> Any:
    return builder.load(builder.bitcast(builder.gep(data, [index]), VECTOR.as_pointer()), align=4)


def _store(builder: Any, vector: Any, data: Any, index: Any) -> None:
    builder.store(vector, builder.bitcast(builder.gep(data, [index]), VECTOR.as_pointer()), 4)


def _repeat(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(VECTOR(None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, SUMS(None))


def _add_pairs(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    """The sum of each word's two products. x86 has this as one instruction, `pmaddwd`."""
    narrow, wide = (ir.VectorType(ir.IntType(bits), 2 * LANES) for bits in (16, 32))
    products = builder.mul(*(builder.sext(builder.bitcast(x, narrow), wide) for x in (left, right)))
    even, odd = (
        builder.shuffle_vector(products, products, SUMS(list(range(start, 2 * LANES, 2))))
        for start in range(2)
    )
    return builder.add(builder.add(even, odd), addend)


def _fma(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    return builder.fadd(builder.fmul(left, right, flags=["contract"]), addend, flags=["contract"])
