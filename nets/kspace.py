"""Centred k-space in torch. Its last three axes are (coil, h, w)."""

import torch
from torch import Tensor

PLANE = (-2, -1)


def coil_images(kspace: Tensor) -> Tensor:
    """The centred, unitary inverse FFT."""
    images: Tensor = torch.fft.ifft2(torch.fft.ifftshift(kspace, PLANE), norm="ortho")
    return images.roll([size // 2 for size in images.shape[-2:]], PLANE)


def coil_spectra(images: Tensor) -> Tensor:
    """The centred, unitary FFT."""
    spectra: Tensor = torch.fft.fft2(torch.fft.ifftshift(images, PLANE), norm="ortho")
    return spectra.roll([size // 2 for size in spectra.shape[-2:]], PLANE)


def magnitude_image(kspace: Tensor) -> Tensor:
    """The root sum of squares over coils of the centred, unitary inverse FFT."""
    _, combined = _uncentred_images(kspace)
    centred: Tensor = torch.fft.fftshift(combined, PLANE)
    return centred


def _uncentred_images(kspace: Tensor) -> tuple[Tensor, Tensor]:
    """The coil images and their root sum of squares, with the origin at index 0."""
    images = torch.fft.ifft2(torch.fft.ifftshift(kspace, PLANE), norm="ortho")
    # Unlike a square root, the norm has a finite gradient at zero.
    return images, torch.linalg.vector_norm(images, dim=-3)


def input_scale(kspace: Tensor) -> Tensor:
    """The RMS of the zero-filled image, as (..., 1, 1, 1). It is 0 for an empty slice."""
    power = torch.view_as_real(kspace).double().square().sum(dim=-1)
    return power.sum(dim=-3, keepdim=True).mean(dim=PLANE, keepdim=True).sqrt().float()


def nonzero(scale: Tensor) -> Tensor:
    return torch.where(scale > 0, scale, 1)


def conjugate_mirror(kspace: Tensor) -> Tensor:
    """conj(k(-f)), the k-space of the conjugate image. It equals k for a real image."""
    shifts = [1 - size % 2 for size in kspace.shape[-2:]]
    return kspace.flip(PLANE).roll(shifts, PLANE).conj()


def mirrored(spectrum: Tensor) -> Tensor:
    """s(-f), with the origin at index 0."""
    return spectrum.flip(PLANE).roll((1, 1), PLANE)


def with_samples(estimate: Tensor, measured: Tensor) -> Tensor:
    """The magnitude image of the k-space `estimate`, once the measured samples are put back."""
    return magnitude_image(torch.where(measured != 0, measured, estimate))


def with_magnitude(kspace: Tensor, magnitude: Tensor) -> Tensor:
    """The k-space of coil images with the phases of `kspace`, which combine to `magnitude`."""
    images, combined = _uncentred_images(kspace)
    gain = (torch.fft.ifftshift(magnitude, PLANE) / nonzero(combined)).unsqueeze(-3)
    result: Tensor = torch.fft.fftshift(torch.fft.fft2(images * gain, norm="ortho"), PLANE)
    return result
