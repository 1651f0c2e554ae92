"""Which kernels an array gets, and keeping them for the next array like it."""

from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

from opkit.arrays import Array, on_cpu, placement
from opkit.kernels.batched_encoder import BatchedEncoder
from opkit.kernels.convolution import Convolution, Convolver, LibraryConvolver, SimdConvolver
from opkit.kernels.encoding import Encoder, Encoding
from opkit.kernels.prime_factor import radices
from opkit.kernels.simd_encoder import SimdEncoder
from opkit.kernels.single_encoder import SingleEncoder, suits_one_channel

Plan = TypeVar("Plan")
Kernel = TypeVar("Kernel")


def encoder(encoding: Encoding, like: Array) -> Encoder:
    if not on_cpu(like):
        return BatchedEncoder(encoding, like)
    return (SingleEncoder if suits_one_channel(encoding) else SimdEncoder)(encoding, like)


def convolver(convolution: Convolution, like: Array) -> Convolver:
    compiled = on_cpu(like) and all(radices(n) is not None for n in convolution.grid)
    return (SimdConvolver if compiled and convolution.maps.shape[0] > 1 else LibraryConvolver)(
        convolution, like
    )


class PerDevice(Generic[Plan, Kernel]):
    """`build(plan, like)`, once for each device and precision. Only the plan is pickled."""

    def __init__(self, build: Callable[[Plan, Array], Kernel], plan: Plan) -> None:
        self.build, self.plan = build, plan
        self._built: dict[Hashable, Kernel] = {}

    def like(self, x: Array) -> Kernel:
        key = placement(x)
        if key not in self._built:
            self._built[key] = self.build(self.plan, x)
        return self._built[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.build, self.plan)
