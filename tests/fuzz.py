"""Seeded damage to every kind of input file. Run it as `python -m tests.fuzz [COUNT [FIRST]]`.

File number n is always damaged in the same way. A second process reconstructs it, so that a crash
or a hang inside a C library is counted like any other outcome.
"""

import collections
import logging
import multiprocessing
import re
import resource
import shutil
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import h5py
import numpy as np

import opkit
from opkit.recipes import Protocol, Settings
from tests import raw

SIZE, COILS = 16, 3
SECONDS, BYTES = 15, 2**32  # for one file
CLEAN = {"result", "refused"}
INTEGERS = [0, 1, 2, 3, 7, 17, 255, 4000, 65535]
FLOATS = [0, -1, 1e-38, 1e-20, 1e3, 1e20, 3e38, np.inf, np.nan]
TEXTS = [*map(str, INTEGERS + FLOATS), "", "x", "2.5", "99999999999", "spiral", "<"]
SOURCES = "cartesian.h5", "forge.h5", "fastmri.h5", "bart.cfl", "array.npy", "lowrank.h5"


def write_sources(folder):
    head, maps = raw.head_and_maps(SIZE, SIZE, COILS)
    kspace = raw.spectrum(raw.oversampled(head * maps)).astype(np.complex64)
    noise = np.random.default_rng(0).normal(size=(COILS, 64))
    readouts = [raw.readout(noise, raw.NOISE)] + [
        raw.readout(kspace[:, line], *[raw.BOTH] * (4 <= line < 12), line=line, center_sample=SIZE)
        for line in range(SIZE)
    ]
    spaces = (2 * SIZE, SIZE, 1, 400, 200, 5), (SIZE, SIZE, 1, 200, 200, 5)
    raw.write_raw(folder / "cartesian.h5", readouts, *spaces, centres=[SIZE // 2])
    with h5py.File(folder / "cartesian.h5") as scan, h5py.File(folder / "fastmri.h5", "w") as file:
        file["kspace"] = kspace.swapaxes(1, 2)[None]
        file["ismrmrd_header"] = scan["dataset/xml"][0]
    opkit.io.write_cfl(folder / "bart.cfl", kspace.T[:, :, None])
    np.save(folder / "array.npy", kspace)
    protocol = Protocol(size=SIZE, coils=COILS, repetitions=3, shots=2)
    opkit.recipes.simulate(folder / "forge.h5", protocol)
    opkit.recipes.lowrank(folder / "forge.h5", folder, rank=2, progress=False)


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def damage_bytes(rng, path):
    """Half of the flips are near the start, where the structure is."""
    data = bytearray(path.read_bytes())
    if rng.random() < 0.1:
        del data[rng.integers(len(data)) :]
    else:
        for _ in range(rng.integers(1, 9)):
            data[rng.integers(min(len(data), pick(rng, [4096, len(data)])))] ^= rng.integers(1, 256)
    path.write_bytes(data)


def damaged_text(rng, text):
    value = pick(rng, list(re.finditer(rb"(?<=[>( \n])[\w.]+(?=[<,) \n])", text)))
    return text[: value.start()] + pick(rng, TEXTS).encode() + text[value.end() :]


def damage_values(rng, array):
    """In place: one value, or all of them."""
    if array.dtype.names:
        damage_values(rng, array[pick(rng, array.dtype.names)])
    elif array.size:
        place = pick(rng, [..., tuple(map(rng.integers, array.shape))])
        if array.dtype == object:
            for row in np.ravel(array) if place is ... else [array[place]]:
                damage_values(rng, row)
        else:
            array[place] = np.array(pick(rng, FLOATS if array.dtype.kind in "fc" else INTEGERS))


def damaged_array(rng, array):
    array = np.array(array, ndmin=1)
    if rng.random() < 0.6:
        damage_values(rng, array)
        return array
    others = [array[:0], array[..., 1:], array[..., :1], array.T, array[None], array.ravel()]
    return pick(rng, [*others, np.ones(array.shape, "i2"), np.array(b"text"), np.array(1.0)])


def damage_hdf5(rng, file):
    items = [file]
    file.visititems(lambda _, item: items.append(item))
    if rng.random() < 0.5 and file.attrs:
        attrs = pick(rng, [item.attrs for item in items if item.attrs])
        name = pick(rng, list(attrs))
        del attrs[name]
        if rng.random() < 0.8:
            attrs[name] = pick(rng, [pick(rng, TEXTS), pick(rng, FLOATS), [1, 2]])
        return
    dataset = pick(rng, [item for item in items if isinstance(item, h5py.Dataset)])
    if "dataset/data" in file and rng.random() < 0.4:
        dataset = file["dataset/data"]
    name, dtype, values = dataset.name, dataset.dtype, dataset[()]
    del file[name]
    if (choice := rng.random()) < 0.05:
        return
    if choice < 0.1:
        file.create_group(name)
    elif choice < 0.15:
        file.create_dataset(name, (2**12,) * max(3, np.ndim(values)), dtype, chunks=True)
    elif h5py.check_string_dtype(dtype):
        file[name] = damaged_text(rng, np.ravel(values)[0])
    elif name == "/dataset/data" and choice < 0.7:
        damage_values(rng, pick(rng, [values["head"], values["head"]["idx"]]))
        file[name] = values
    else:
        file[name] = damaged_array(rng, values)


def damaged_copy(number, sources, folder):
    rng, name = np.random.default_rng(number), SOURCES[number % len(SOURCES)]
    for source in sources.glob(f"{Path(name).stem}.*"):
        shutil.copy(source, folder)
    path = folder / name
    header = path.with_suffix(".hdr") if path.suffix == ".cfl" else path
    if rng.random() < 0.4:
        damage_bytes(rng, pick(rng, [path, header]))
    elif path.suffix == ".h5":
        with h5py.File(path, "r+") as file:
            damage_hdf5(rng, file)
    elif rng.random() < 0.3:
        contents = header.read_bytes()
        header.write_bytes(damaged_text(rng, contents[:128]) + contents[128:])
    elif path.suffix == ".npy":
        np.save(path, damaged_array(rng, np.load(path)))
    else:
        damaged_array(rng, np.fromfile(path, "c8")).tofile(path)
    return path


def outcome(path):
    """Its kind, and any detail. A warning counts as a traceback."""
    output, settings = path.parent / "out", Settings(iterations=3)
    try:
        if path.name == "lowrank.h5":
            opkit.io.load_result(path)
        elif path.name == "forge.h5":
            opkit.recipes.lowrank(path, output, settings, rank=2, progress=False)
        else:
            opkit.recipes.sense(path, output, settings, progress=False)
    except (opkit.InputError, FloatingPointError) as error:  # the commands print these as a line
        return "refused" if "\n" not in str(error) and not output.exists() else "untidy", str(error)
    except Exception:
        return "traceback", traceback.format_exc(-3)
    finite = all(np.isfinite(opkit.io.read_array(image)).all() for image in output.glob("*.nii"))
    return "result" if finite else "NaN image", ""


def serve(pipe):
    opkit.recipes.sense  # noqa: B018  (imported before the clock starts)
    logging.disable()
    warnings.simplefilter("error")
    resource.setrlimit(resource.RLIMIT_DATA, (BYTES, BYTES))
    pipe.send("ready")
    while True:
        pipe.send(outcome(pipe.recv()))


class Worker:
    def __init__(self):
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=[theirs], daemon=True)
        self.process.start()
        theirs.close()
        self.pipe.recv()

    def outcome(self, path):
        self.pipe.send(path)
        try:
            return self.pipe.recv() if self.pipe.poll(SECONDS) else ("hang", "")
        except EOFError:
            return "crash", ""

    def stop(self):
        self.process.kill()
        self.process.join()


def fuzz(numbers):
    """Yields each file's number, source, kind of outcome and detail."""
    with tempfile.TemporaryDirectory() as sources:
        write_sources(Path(sources))
        worker = Worker()
        for number in numbers:
            with tempfile.TemporaryDirectory() as folder:
                path = damaged_copy(number, Path(sources), Path(folder))
                kind, detail = worker.outcome(path)
                if kind in ("hang", "crash"):
                    worker.stop()
                    worker = Worker()
            yield number, path.name, kind, detail
        worker.stop()


def main(count=2000, first=0):
    counts = collections.defaultdict(collections.Counter)
    for number, name, kind, detail in fuzz(range(first, first + count)):
        counts[name][kind] += 1
        if kind not in CLEAN:
            print(number, name, kind, detail, flush=True)
    for name, kinds in counts.items():
        print(name, dict(kinds))
    return any(kinds.keys() - CLEAN for kinds in counts.values())


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
