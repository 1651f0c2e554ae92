"""Files that hold one array: NumPy's, BART's, NIfTI and MATLAB's."""

import gzip
import io
import math
from collections.abc import Callable, Collection
from os import PathLike
from pathlib import Path

import h5py
import numpy as np
from nibabel.nifti1 import Nifti1Image
from nibabel.nifti2 import Nifti2Header, Nifti2Image

from opkit.arrays import Array, as_finite
from opkit.checks import InputError
from opkit.io.damage import DEFLATE_RATIO, reading

CFL_DTYPE = np.dtype("<c8")
CFL_AXES = 16
MATLAB_DTYPES = {"double": "float64", "single": "float32", "logical": "bool"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


def read_array(path: str | PathLike[str]) -> Array:
    """The array in a `.npy`, `.npz`, `.cfl`, `.nii`, `.nii.gz` or `.mat` file.

    Axes are in the order of NumPy, BART, nibabel or MATLAB, and BART's trailing singletons are
    dropped. BART's pair of files may be named as NAME.cfl, NAME.hdr or NAME. The result has native
    byte order, and is a read-only memory map where the file allows it.
    """
    path = Path(path)
    suffix = next(filter(path.name.lower().endswith, READERS), None)
    if suffix is None:
        path, suffix = _bare_cfl(path), ".cfl"
    if not path.is_file():
        raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}")
    with reading(f"{path} as {suffix}"):
        array = READERS[suffix](path)
    if array.dtype.kind not in "biufc" or not array.size:
        raise InputError(f"{path} holds {array.dtype} of shape {array.shape}, expected numbers")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def is_array_file(path: Path) -> bool:
    """By its name, which for BART's pair of files may be bare."""
    named = path.name.lower().endswith(tuple(READERS))
    return named or (not path.exists() and _cfl_pair(f"{path}.cfl")[0].exists())


def stored_in(path: Path) -> list[Path]:
    """The files that `path` stands for, of those that exist. BART's arrays have two."""
    member = path if path.exists() else Path(f"{path}.cfl")
    files = _cfl_pair(member) if member.suffix.lower() in (".cfl", ".hdr") else [path]
    return list(filter(Path.is_file, files))


def write_cfl(path: str | PathLike[str], array: Array) -> None:
    """Write NAME.cfl and NAME.hdr, with the axes of `array` as BART's dimensions."""
    array = np.atleast_1d(as_finite("array", array))
    if array.ndim > CFL_AXES:
        raise InputError(f"array has {array.ndim} axes, expected at most {CFL_AXES}")
    path = Path(path)
    data, header = _cfl_pair(path if path.suffix.lower() in (".cfl", ".hdr") else f"{path}.cfl")
    # Copied before the file is opened, as `array` may be a map of that very file.
    np.array(array.T, CFL_DTYPE, order="C").tofile(data)
    header.write_text(f"# Dimensions\n{' '.join(map(str, array.shape))}\n")


def _bare_cfl(name: Path) -> Path:
    data, _ = _cfl_pair(f"{name}.cfl")
    if data.exists():
        return data
    if not name.exists():
        raise InputError(f"{name} does not exist")
    raise InputError(f"{name} is not an array file: expected one of {', '.join(READERS)}")


def _cfl_pair(member: str | Path) -> tuple[Path, Path]:
    """The data and the header, given one of them. Each keeps the spelling that it has on disk."""
    member = Path(member)

    def spelled(suffix: str) -> Path:
        candidates = map(member.with_suffix, (member.suffix, suffix, suffix.upper()))
        found = (path for path in candidates if path.suffix.lower() == suffix and path.exists())
        return next(found, member.with_suffix(suffix))

    return spelled(".cfl"), spelled(".hdr")


def _read_cfl(path: Path) -> Array:
    data, header = _cfl_pair(path)
    if not (data.is_file() and header.is_file()):
        raise InputError(f"{path} is half of BART's pair: expected {data.name} and {header.name}")
    _, _, rest = header.read_text(errors="replace").partition("# Dimensions")
    sizes = rest.partition("#")[0].split()
    if not sizes or not all(size.isdecimal() and int(size) for size in sizes):
        raise InputError(f"{header} is not BART's header: expected positive '# Dimensions'")
    shape = list(map(int, sizes))
    while len(shape) > 1 and shape[-1] == 1:
        shape.pop()
    if data.stat().st_size != math.prod(shape) * CFL_DTYPE.itemsize:
        raise _wrong_size(data, shape, CFL_DTYPE, data.stat().st_size)
    return np.memmap(data, CFL_DTYPE, "r", shape=tuple(shape), order="F")


def _read_npy(path: Path) -> Array:
    with np.errstate(over="raise"):  # in the product of an absurd shape
        return np.lib.format.open_memmap(path, "r")


def _read_npz(path: Path) -> Array:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        return np.asarray(archive[_only(path, archive.files)])


def _read_nifti(path: Path) -> Array:
    # nibabel stops before gzip's checksum, and allocates whatever the header asks for.
    zipped = path.suffix.lower() == ".gz"
    with io.BytesIO(gzip.decompress(path.read_bytes())) if zipped else path.open("rb") as file:
        second = Nifti2Header.may_contain_header(file.read(Nifti2Header.sizeof_hdr))
        kind = Nifti2Image if second else Nifti1Image
        voxels: Array = kind.from_file_map(kind.make_file_map({"image": file}), mmap="r").dataobj
        stored = max(file.seek(0, io.SEEK_END) - voxels.offset, 0)
        if stored < math.prod(voxels.shape) * voxels.dtype.itemsize:
            raise _wrong_size(path, voxels.shape, voxels.dtype, stored)
        return np.asanyarray(voxels)


def _read_mat(path: Path) -> Array:
    array, matlab_class = (_read_mat73 if h5py.is_hdf5(path) else _read_mat5)(path)
    # MATLAB stores whole numbers in the smallest type that holds them.
    dtype = np.dtype(MATLAB_DTYPES[matlab_class])
    complex_dtype = np.result_type(dtype, np.complex64)
    return array.astype(complex_dtype if np.iscomplexobj(array) else dtype, copy=False)


def _read_mat5(path: Path) -> tuple[Array, str]:
    from scipy.io import loadmat, whosmat  # slow to import, and seldom needed

    classes = {name: kind for name, _, kind in whosmat(path) if kind in MATLAB_DTYPES}
    name = _only(path, classes)
    return np.asarray(loadmat(path, variable_names=[name])[name]), classes[name]


def _read_mat73(path: Path) -> tuple[Array, str]:
    with h5py.File(path) as file:
        classes = {
            name: kind
            for name, item in file.items()
            if isinstance(item, h5py.Dataset) and "MATLAB_empty" not in item.attrs
            if (kind := np.bytes_(item.attrs.get("MATLAB_class", "")).decode()) in MATLAB_DTYPES
        }
        name = _only(path, classes)
        dataset, stored = file[name], file[name].id.get_storage_size()
        if dataset.nbytes > stored * DEFLATE_RATIO:
            raise _wrong_size(path, dataset.shape[::-1], dataset.dtype, stored)
        array = dataset[()].T
    return array["real"] + 1j * array["imag"] if array.dtype.names else array, classes[name]


def _only(path: Path, names: Collection[str]) -> str:
    if len(names) != 1:
        raise InputError(f"{path} holds {len(names)} numeric arrays {sorted(names)}, expected one")
    return next(iter(names))


def _wrong_size(path: Path, shape: Collection[int], dtype: Array, stored: int) -> InputError:
    return InputError(
        f"{path} holds {stored} bytes of data, expected {math.prod(shape) * dtype.itemsize} "
        f"for the shape {tuple(shape)} in its header"
    )


READERS: dict[str, Callable[[Path], Array]] = {
    ".npy": _read_npy,
    ".npz": _read_npz,
    ".cfl": _read_cfl,
    ".hdr": _read_cfl,
    ".nii": _read_nifti,
    ".nii.gz": _read_nifti,
    ".mat": _read_mat,
}
