"""Plug and play: a torch denoiser as a SigPy prox."""

import copy
import math
from collections.abc import Callable, Sequence

import torch
from sigpy.prox import Prox
from torch import Tensor, nn

from opkit.arrays import Array, as_complex, as_finite
from opkit.checks import InputError, as_shape, check_choice, check_number, check_shape
from opkit.nets.bridge import on_cupy_stream, to_array, to_tensor


class Denoiser(Prox):  # type: ignore[misc]
    """`net` as the `prior` of `SenseRecon` or `LowRankRecon`, on arrays of `shape`.

    The last two axes are an image, and the others a batch. `net` maps real (batch, channel, h, w)
    to the same. A module is copied, and runs in evaluation mode on its own device.

    Args:
        channels: With 1, real and imaginary parts are separate images. With 2, they are channels.
        span: The range of values that `net` expects. Minus and plus the peak of x map to it.
        takes_sigma: Call `net(x, sigma)`, with the deviation sqrt(alpha) in those units, so that
            `beta` is about the noise's variance. Otherwise x moves alpha / (1 + alpha) of the way
            to `net(x)`, as for the penalty 1/2 |x - net(x)|^2.
    """

    def __init__(
        self,
        net: Callable[..., Tensor],
        shape: Sequence[int],
        *,
        channels: int = 1,
        span: tuple[float, float] = (-1, 1),
        takes_sigma: bool = False,
    ) -> None:
        super().__init__(as_shape("shape", shape))
        if not callable(net):
            raise InputError(f"net is a {type(net).__name__}, expected a torch module or function")
        if len(shape) < 2:
            raise InputError(f"shape is {tuple(shape)}, expected (..., h, w)")
        check_choice("channels", channels, (1, 2))
        bounds = as_finite("span", span, real=True)
        if bounds.shape != (2,) or bounds[0] >= bounds[1]:
            raise InputError(f"span is {span!r}, expected (low, high)")
        self.middle, self.reach = (span[1] + span[0]) / 2, (span[1] - span[0]) / 2
        self.net, self.channels, self.takes_sigma = net, channels, takes_sigma
        self.weight: Tensor | None = None  # it has the dtype and device that the net needs
        if isinstance(net, nn.Module):
            self.net, self.weight = copy.deepcopy(net).eval(), next(net.parameters(), None)

    @torch.no_grad()
    def __call__(self, alpha: float, x: Array) -> Array:
        # Not `_prox`, whose errors SigPy turns into a bare RuntimeError.
        check_number("alpha", alpha)
        check_shape("x", x.shape, self.shape)
        with on_cupy_stream(x):
            return to_array(self._step(alpha, to_tensor(as_complex(x))))

    def _step(self, alpha: float, image: Tensor) -> Tensor:
        unit = float(image.abs().max()) / self.reach
        if not (unit and alpha):
            return image.clone()
        parts = torch.view_as_real(image).movedim(-1, -3) / unit
        sigma = [math.sqrt(alpha) / unit] if self.takes_sigma else []
        denoised = self._denoise(parts + self.middle, *sigma) - self.middle
        parts = denoised if sigma else parts.lerp(denoised, alpha / (1 + alpha))
        return torch.complex(*parts.unbind(-3)) * unit

    def _denoise(self, parts: Tensor, *sigma: float) -> Tensor:
        batch = parts.reshape(-1, self.channels, *parts.shape[-2:])
        denoised = self.net(batch if self.weight is None else batch.to(self.weight), *sigma)
        check_shape("the output of net", denoised.shape, batch.shape)
        return denoised.to(parts).reshape(parts.shape)
