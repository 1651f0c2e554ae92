"""Explicit SIMD for Numba: a `Pack` is one complex value for each of several coils.

Numba's own vectoriser cannot keep a short sum over coils in registers. These operations emit
generic LLVM vectors, which LLVM maps onto whatever the processor has.

The lane count must be known when a loop compiles, so it travels as the length of a tuple.
Arrays are C-ordered and complex, and are indexed as if flat.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

from opkit.kernels.small_dft import small_dft

intrinsic: Callable[[Callable[..., Any]], Any] = extending.intrinsic
INT32 = ir.IntType(32)


class Pack(types.Type):  # type: ignore[misc]
    """`lanes` complex numbers, with real and imaginary parts interleaved."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype = dtype
        self.real = dtype.underlying_float
        self.lanes = lanes
        super().__init__(f"Pack({dtype}, {lanes})")


@register_model(Pack)
class _PackModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, pack: Pack) -> None:
        part = manager.lookup(pack.real).get_value_type()
        # LLVM would take any other length apart at each turn of a loop. The spare parts are dead.
        super().__init__(manager, pack, ir.VectorType(part, 2 << (pack.lanes - 1).bit_length()))


@intrinsic
def zeros(_: Any, array: Any, lanes: Any) -> Any:
    """A pack of zeros in the precision of `array`."""
    pack = Pack(array.dtype, len(lanes))
    return pack(array, lanes), lambda context, *_: context.get_value_type(pack)(None)


@intrinsic
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """The pack that starts at element `index` of `array`."""
    pack = Pack(array.dtype, len(lanes))

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address = _address(context, builder, array, pack, *args[:2])
        vector = builder.load(address, align=pack.real.bitwidth // 8)
        return _resized(builder, vector, context.get_value_type(pack).count)

    return pack(array, types.intp, lanes), emit


@intrinsic
def store(_: Any, array: Any, index: Any, pack: Any) -> Any:
    """Overwrite the pack that starts at element `index` of `array`."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        address = _address(context, builder, array, pack, *args[:2])
        builder.store(
            _resized(builder, args[2], 2 * pack.lanes), address, align=pack.real.bitwidth // 8
        )

    return types.void(array, types.intp, pack), emit


@intrinsic
def multiply_add(_: Any, factor: Any, pack: Any, addend: Any) -> Any:
    """factor * pack + addend, for a real or complex scalar `factor`."""
    is_complex = isinstance(factor, types.Complex)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        scalar, vector, total = args
        if is_complex:
            parts = context.make_complex(builder, pack.dtype, scalar)
            total = _fma(builder, parts.imag, _times_i(builder, vector), total)
            scalar = parts.real
        return _fma(builder, scalar, vector, total)

    return pack(pack.dtype if is_complex else pack.real, pack, addend), emit


@intrinsic
def vdot(_: Any, left: Any, right: Any) -> Any:
    """sum(conj(left) * right) over the lanes."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        # Whole registers are summed first, as sums within one are slow.
        size = math.gcd(2 * left.lanes, 8)
        pieces = [
            [_shuffle(builder, vector, list(range(first, first + size))) for vector in args]
            for first in range(0, 2 * left.lanes, size)
        ]
        straight = (_Term(builder, a).times(b) for a, b in pieces)
        crossed = (_Term(builder, a).times(_swap_parts(builder, b)) for a, b in pieces)
        real, imaginary = (functools.reduce(operator.add, terms) for terms in (straight, crossed))
        signed = imaginary.times(imaginary.vector.type([1.0, -1.0] * (size // 2)))
        result = context.make_complex(builder, left.dtype)
        result.real, result.imag = _sum(builder, real.vector), _sum(builder, signed.vector)
        return result._getvalue()

    return left.dtype(left, right), emit


@intrinsic
def butterfly(
    _: Any, array: Any, index: Any, stride: Any, twiddles: Any, inverse: Any, radix: Any, lanes: Any
) -> Any:
    """Replace len(radix) packs, `stride` apart, by their DFT times `twiddles`, or undo that.

    `inverse` is a literal, and `twiddles` a tuple for all packs but the first, or empty.
    """
    if not isinstance(inverse, types.Literal):
        return None
    pack, count = Pack(array.dtype, len(lanes)), len(radix)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        value, first, stride, factors = args[:4]
        align = pack.real.bitwidth // 8
        indices = [builder.add(first, builder.mul(stride, stride.type(j))) for j in range(count)]
        addresses = [_address(context, builder, array, pack, value, index) for index in indices]
        parts = cgutils.unpack_tuple(builder, factors, len(twiddles))
        turns = [context.make_complex(builder, pack.dtype, part) for part in parts]

        def turned(terms: list[_Term], sign: float) -> list[_Term]:
            others = [term.turned(turn, sign) for term, turn in zip(terms[1:], turns, strict=False)]
            return [terms[0], *others] if turns else terms

        terms = [_Term(builder, builder.load(address, align=align)) for address in addresses]
        if inverse.literal_value:
            terms = small_dft(turned(terms, -1.0))
            terms[1:] = terms[:0:-1]
        else:
            terms = turned(small_dft(terms), 1.0)
        for term, address in zip(terms, addresses, strict=True):
            builder.store(term.vector, address, align)

    return types.void(array, types.intp, types.intp, twiddles, inverse, radix, lanes), emit


@intrinsic
def read_tuple(_: Any, pointer: Any, index: Any, length: Any) -> Any:
    """len(length) values from `pointer[index]` on."""
    result = types.UniTuple(pointer.dtype, len(length))

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        first = builder.gep(args[0], [args[1]])
        values = [builder.load(builder.gep(first, [INT32(j)])) for j in range(len(length))]
        return context.make_tuple(builder, result, values)

    return result(pointer, types.intp, length), emit


@intrinsic
def call(_: Any, address: Any, arguments: Any) -> Any:
    """Call the `numba.cfunc` at `address` with a tuple of integers, some of them addresses."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        values = cgutils.unpack_tuple(builder, args[1])
        signature = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(builder.inttoptr(args[0], signature.as_pointer()), values)

    return types.void(types.intp, types.UniTuple(types.intp, len(arguments))), emit


class _Term:
    """A pack whose arithmetic writes instructions."""

    def __init__(self, builder: Any, vector: Any) -> None:
        self.builder, self.vector = builder, vector

    def __add__(self, other: "_Term") -> "_Term":
        return self._emit(self.builder.fadd, self.vector, other.vector)

    def __sub__(self, other: "_Term") -> "_Term":
        return self._emit(self.builder.fsub, self.vector, other.vector)

    def __mul__(self, factor: complex) -> "_Term":
        vector, pairs = self.vector, self.vector.type.count // 2
        real = self._emit(self.builder.fmul, vector, vector.type([float(factor.real)] * 2 * pairs))
        if not factor.imag:
            return real
        signed = vector.type([-factor.imag, factor.imag] * pairs)
        imaginary = self._emit(self.builder.fmul, _swap_parts(self.builder, vector), signed)
        return real + imaginary if factor.real else imaginary

    def times(self, vector: Any) -> "_Term":
        """Part by part."""
        return self._emit(self.builder.fmul, self.vector, vector)

    def turned(self, factor: Any, sign: float) -> "_Term":
        """Times a complex variable, or its conjugate if `sign` is -1."""
        builder, vector = self.builder, self.vector
        signs = vector.type([-sign, sign] * (vector.type.count // 2))
        imaginary = builder.fmul(_repeated(builder, factor.imag, vector.type), signs)
        crossed = builder.fmul(_swap_parts(builder, vector), imaginary)
        return _Term(builder, _fma(builder, factor.real, vector, crossed))

    def _emit(self, instruction: Any, left: Any, right: Any) -> "_Term":
        return _Term(self.builder, instruction(left, right, flags=["contract"]))


def _address(context: Any, builder: Any, array: Any, pack: Pack, value: Any, index: Any) -> Any:
    data = context.make_array(array)(context, builder, value).data
    stored = ir.VectorType(context.get_value_type(pack.real), 2 * pack.lanes)
    return builder.bitcast(builder.gep(data, [index]), stored.as_pointer())


def _resized(builder: Any, vector: Any, count: int) -> Any:
    """Cut, or lengthened by zeros."""
    order = [min(part, vector.type.count) for part in range(count)]
    return builder.shuffle_vector(vector, vector.type(None), ir.VectorType(INT32, count)(order))


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(INT32, len(order))(order))


def _swap_parts(builder: Any, vector: Any) -> Any:
    return _shuffle(builder, vector, [part ^ 1 for part in range(vector.type.count)])


def _times_i(builder: Any, vector: Any) -> Any:
    return (_Term(builder, vector) * 1j).vector


def _repeated(builder: Any, scalar: Any, kind: Any) -> Any:
    return _shuffle(builder, builder.insert_element(kind(None), scalar, INT32(0)), [0] * kind.count)


def _fma(builder: Any, scalar: Any, vector: Any, addend: Any) -> Any:
    product = builder.fmul(_repeated(builder, scalar, vector.type), vector, flags=["contract"])
    return builder.fadd(product, addend, flags=["contract"])


def _sum(builder: Any, vector: Any) -> Any:
    part = vector.type.element
    name = f"llvm.vector.reduce.fadd.v{vector.type.count}{part.intrinsic_name}"
    signature = ir.FunctionType(part, [part, vector.type])
    reduce = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(reduce, [part(-0.0), vector], fastmath=["reassoc"])
