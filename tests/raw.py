"""Raw ISMRMRD files, as a converter writes them: no maps and no basis."""

import h5py
import ismrmrd.hdf5
import numpy as np

from opkit.simulation import phantom

NOISE, CALIBRATION, BOTH, REVERSE, NAVIGATOR, PHASE_CORRECTION, DUMMY = 19, 20, 21, 22, 23, 24, 27
COUNTERS = {"line": "kspace_encode_step_1", "partition": "kspace_encode_step_2"}
SPACE = """<{0}><matrixSize><x>{1}</x><y>{2}</y><z>{3}</z></matrixSize>
<fieldOfView_mm><x>{4}</x><y>{5}</y><z>{6}</z></fieldOfView_mm></{0}>"""


def readout(data, *flags, traj=None, **fields):
    """`fields` are counters or members of the acquisition's header."""
    record = np.zeros(1, ismrmrd.hdf5.acquisition_dtype)
    head = record["head"]
    traj = np.zeros((data.shape[1], 0)) if traj is None else traj
    head["active_channels"], head["number_of_samples"] = data.shape
    head["trajectory_dimensions"], head["flags"] = traj.shape[1], sum(1 << f - 1 for f in flags)
    for name, value in fields.items():
        (head if name in head.dtype.names else head["idx"])[COUNTERS.get(name, name)] = value
    record["data"][0] = data.astype(np.complex64).ravel().view(np.float32)
    record["traj"][0] = traj.astype(np.float32).ravel()
    return record


def write_raw(path, readouts, encoded, recon=None, centres=(), kind="cartesian", **xml):
    """A space is its matrix and then its field of view. `centres` are those of steps 1 and 2."""
    limits = "".join(
        f"<kspace_encoding_step_{i}><maximum>999</maximum><center>{centre}</center>"
        f"</kspace_encoding_step_{i}>"
        for i, centre in enumerate(centres, 1)
    )
    header = (
        f'<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD">{xml.get("root", "")}<encoding>'
        f"{SPACE.format('encodedSpace', *encoded)}{SPACE.format('reconSpace', *recon or encoded)}"
        f"<encodingLimits>{limits}</encodingLimits><trajectory>{kind}</trajectory>"
        f"{xml.get('encoding', '')}</encoding></ismrmrdHeader>"
    )
    with h5py.File(path, "w") as file:
        file.create_dataset("dataset/xml", data=[header], dtype=h5py.string_dtype())
        file["dataset/data"] = np.concatenate(readouts)
    return path


def spectrum(images, ndim=2):
    """Centred, at FORGE's scale."""
    axes = tuple(range(-ndim, 0))
    return np.fft.fftshift(np.fft.fftn(np.fft.ifftshift(images, axes), axes=axes), axes)


def head_and_maps(rows, columns, coils):
    """A head that is off centre and has no symmetry."""
    size = max(rows, columns)
    pick = np.ix_(*(np.linspace(0, size - 1, n).round().astype(int) for n in (rows, columns)))
    x, y = np.meshgrid(*(np.linspace(-0.5, 0.5, n) for n in (rows, columns)), indexing="ij")
    offsets = x + 1j * y - 0.75 * np.exp(2j * np.pi * np.arange(coils) / coils)[:, None, None]
    maps = offsets / np.abs(offsets) ** 3
    return phantom.head(size)[pick], maps / np.linalg.norm(maps, axis=0)


def oversampled(images):
    """Twice the field of view along the last axis, with the origin kept."""
    size = images.shape[-1]
    return np.pad(images, [(0, 0)] * (images.ndim - 1) + [(size - size // 2, size // 2)])
