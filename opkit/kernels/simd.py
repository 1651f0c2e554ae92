"""Explicit SIMD for Numba: a `Pack` is one complex value for each of several coils.

Numba's own vectoriser cannot keep a short sum over coils in registers. These operations emit
generic LLVM vectors, which LLVM maps onto whatever the processor has.

The lane count must be known when a loop compiles, so it travels as the length of a tuple.
Arrays are C-ordered and complex, and are indexed as if flat.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

from opkit.kernels.prime_factor import small_dft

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
        super().__init__(manager, pack, ir.VectorType(part, 2 * pack.lanes))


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
        return builder.load(address, align=pack.real.bitwidth // 8)

    return pack(array, types.intp, lanes), emit


@intrinsic
def store(_: Any, array: Any, index: Any, pack: Any) -> Any:
    """Overwrite the pack that starts at element `index` of `array`."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        address = _address(context, builder, array, pack, *args[:2])
        builder.store(args[2], address, align=pack.real.bitwidth // 8)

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
        result = context.make_complex(builder, left.dtype)
        result.real = _sum(builder, builder.fmul(args[0], args[1]))
        result.imag = _sum(builder, builder.fmul(_times_i(builder, args[0]), args[1]))
        return result._getvalue()

    return left.dtype(left, right), emit


@intrinsic
def butterfly(
    _: Any, array: Any, index: Any, stride: Any, sign: Any, radix: Any, lanes: Any
) -> Any:
    """Replace len(radix) packs, `stride` apart, by their DFT. `sign` is that of the exponent."""
    pack, count = Pack(array.dtype, len(lanes)), len(radix)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        value, first, stride, sign = args[:4]
        align = pack.real.bitwidth // 8
        indices = [builder.add(first, builder.mul(stride, stride.type(j))) for j in range(count)]
        addresses = [_address(context, builder, array, pack, value, index) for index in indices]
        spectrum = small_dft([_Term(builder, builder.load(a, align=align)) for a in addresses])
        inverse = builder.icmp_signed(">", sign, sign.type(0))
        for k, term in enumerate(spectrum):
            builder.store(term.vector, builder.select(inverse, addresses[-k], addresses[k]), align)

    return types.void(array, types.intp, types.intp, types.intp, radix, lanes), emit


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

    def _emit(self, instruction: Any, left: Any, right: Any) -> "_Term":
        return _Term(self.builder, instruction(left, right, flags=["contract"]))


def _address(context: Any, builder: Any, array: Any, pack: Pack, value: Any, index: Any) -> Any:
    data = context.make_array(array)(context, builder, value).data
    return builder.bitcast(builder.gep(data, [index]), context.get_value_type(pack).as_pointer())


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(INT32, len(order))(order))


def _swap_parts(builder: Any, vector: Any) -> Any:
    return _shuffle(builder, vector, [part ^ 1 for part in range(vector.type.count)])


def _times_i(builder: Any, vector: Any) -> Any:
    return (_Term(builder, vector) * 1j).vector


def _fma(builder: Any, scalar: Any, vector: Any, addend: Any) -> Any:
    first = builder.insert_element(vector.type(None), scalar, INT32(0))
    repeated = _shuffle(builder, first, [0] * vector.type.count)
    product = builder.fmul(repeated, vector, flags=["contract"])
    return builder.fadd(product, addend, flags=["contract"])


def _sum(builder: Any, vector: Any) -> Any:
    part = vector.type.element
    name = f"llvm.vector.reduce.fadd.v{vector.type.count}{part.intrinsic_name}"
    signature = ir.FunctionType(part, [part, vector.type])
    reduce = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(reduce, [part(-0.0), vector], fastmath=["reassoc"])
