"""Trades files and DLPack tensors with Python: files.py build/tests/io/libfiles_probe.so

Then it measures how far each kind of load raises the resident peak, and fails above 1.2 times.
"""

import ctypes
import gzip
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import safetensors.torch
import scipy.sparse
import torch

NUMPY_DTYPES = "? u1 i1 i2 i4 i8 f2 f4 f8 c8 c16".split()
CAPSULE, USED_CAPSULE = b"dltensor", b"used_dltensor"
# A fresh process loads a small file, so that its code is resident, and then the large one.
MEASURE = """
import ctypes, sys
load = ctypes.CDLL(sys.argv[1]).probe_load
load(sys.argv[2].encode())
open("/proc/self/clear_refs", "w").write("5")
print(open("/proc/self/status").read())
load(sys.argv[3].encode())
print(open("/proc/self/status").read())
"""


def c_function(library: Any, name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, library))


POINTER, TEXT, OBJECT = ctypes.c_void_p, ctypes.c_char_p, ctypes.py_object
capsule_pointer = c_function(ctypes.pythonapi, "PyCapsule_GetPointer", POINTER, OBJECT, TEXT)
rename_capsule = c_function(ctypes.pythonapi, "PyCapsule_SetName", ctypes.c_int, OBJECT, TEXT)
new_capsule = c_function(ctypes.pythonapi, "PyCapsule_New", OBJECT, POINTER, TEXT, POINTER)
probe = ctypes.PyDLL(sys.argv[1])
spool_load = c_function(probe, "probe_load", POINTER, TEXT)
spool_save = c_function(probe, "probe_save", None, TEXT, POINTER)
spool_relay = c_function(probe, "probe_relay", POINTER, POINTER)


def exported(array: Any) -> Any:
    capsule = array.__dlpack__()
    pointer = capsule_pointer(capsule, CAPSULE)
    rename_capsule(capsule, USED_CAPSULE)
    return pointer


def imported(pointer: int) -> Any:
    return torch.from_dlpack(new_capsule(pointer, CAPSULE, None))


def same(actual: Any, expected: Any) -> bool:
    a, b = torch.as_tensor(actual), torch.as_tensor(expected)
    return a.dtype == b.dtype and bool(torch.equal(a, b))


def samples(dtype: str) -> list[Any]:
    real, imaginary = np.random.default_rng(0).uniform(0, 100, size=(2, 3, 4, 5))
    values = real + 1j * imaginary if "c" in dtype else real > 50 if dtype == "?" else real
    x = values.astype(dtype)
    return [x, np.asfortranarray(x), x[:, ::2, 1:], x[1, 1, 1, ...], x[0, 0], x[:, :0]]


def numpy_checks(folder: Path, x: Any) -> Iterator[tuple[str, bool]]:
    npy, npz = folder / "a.npy", folder / "a.npz"
    spool_save(bytes(npy), exported(x))
    yield "Spool's .npy", same(np.load(npy), x)
    spool_save(bytes(npz), exported(x))
    yield "Spool's .npz", same(np.load(npz)["x"], x)
    for array in [x, x.astype(x.dtype.newbyteorder(">"))]:
        for version in [1, 2, 3]:
            with npy.open("wb") as file:
                np.lib.format.write_array(file, array, (version, 0))
            yield f"NumPy's .npy {version}", same(imported(spool_load(bytes(npy))), x)
        for write in [np.savez, np.savez_compressed]:
            write(npz, other=np.arange(3), x=array)
            yield write.__name__, same(imported(spool_load(bytes(npz))), x)
    holders = sys.getrefcount(x)
    relayed = imported(spool_relay(exported(x)))
    shares = same(relayed, x) and (x.size == 0 or relayed.data_ptr() == x.ctypes.data)
    holds = sys.getrefcount(x) == holders + 1
    del relayed
    yield "DLPack holds, and then lets go", holds and sys.getrefcount(x) == holders
    yield "DLPack shares", shares


def torch_checks(folder: Path, x: Any) -> Iterator[tuple[str, bool]]:
    path = folder / "a.safetensors"
    spool_save(bytes(path), exported(x))
    yield "Spool's safetensors", same(safetensors.torch.load_file(path)["x"], x)
    tensors = {"a": torch.ones(3, dtype=torch.uint8), "x": x.contiguous()}
    safetensors.torch.save_file(tensors, path, metadata={"format": "pt"})
    yield "Python's safetensors", same(imported(spool_load(bytes(path))), x)


def widening_checks(folder: Path) -> Iterator[tuple[Any, tuple[str, bool]]]:
    npy, path = folder / "a.npy", folder / "a.safetensors"
    for dtype, wide in [("u2", "i4"), ("u4", "i8"), ("u8", "i8")]:
        top = min(np.iinfo(dtype).max, np.iinfo(wide).max)
        for x in [*samples(dtype), np.array([7, top], dtype)]:
            for order in "<>":
                np.save(npy, x.astype(order + dtype))
                yield x, (".npy widens", same(imported(spool_load(bytes(npy))), x.astype(wide)))
            safetensors.numpy.save_file({"x": x.copy()}, path)
            yield x, ("safetensors widens", same(imported(spool_load(bytes(path))), x.astype(wide)))
    for name in ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"]:
        codes = torch.arange(256, dtype=torch.uint8).view(getattr(torch, f"float8_{name}"))
        safetensors.torch.save_file({"x": codes}, path)
        values = imported(spool_load(bytes(path))).float()
        yield codes, (name, np.array_equal(values, codes.float(), equal_nan=True))


def member_checks(folder: Path) -> Iterator[tuple[Any, tuple[str, bool]]]:
    npz, x = folder / "a.npz", np.arange(3.0)
    scipy.sparse.save_npz(npz, scipy.sparse.csr_array(np.eye(3)))
    members = dict(np.load(npz), objects=np.array([{}]), dates=np.zeros(2, "M8[s]"), text="a")
    np.savez(npz, x=x, records=np.zeros(2, "f4,i2"), **members)
    with zipfile.ZipFile(npz, "a") as archive:
        archive.writestr("notes.json", "{}")
    yield x, ("numbers among other members", same(imported(spool_load(bytes(npz))), x))


def checks(folder: Path) -> Iterator[tuple[Any, tuple[str, bool]]]:
    yield from widening_checks(folder)
    yield from member_checks(folder)
    for dtype in NUMPY_DTYPES:
        for x in samples(dtype):
            yield from ((x, check) for check in numpy_checks(folder, x))
            tensors = [] if dtype == "c16" else [torch.from_numpy(x)]
            for tensor in tensors + ([tensors[0].bfloat16()] if dtype == "f4" else []):
                yield from ((tensor, check) for check in torch_checks(folder, tensor))


def memory_ratios(folder: Path) -> Iterator[tuple[str, float]]:
    def idx(path: Path, x: Any) -> None:
        header = b"\0\0\x0d\x02" + np.array(x.shape, ">u4").tobytes()
        path.write_bytes(gzip.compress(header + x.astype(">f4").tobytes(), 1))

    def pieces(x: Any) -> dict[str, Any]:
        return {"x" * (i + 1): piece for i, piece in enumerate(np.array_split(x, 47))}

    writers: dict[str, Callable[[Path, Any], None]] = {
        "one.safetensors": lambda path, x: safetensors.numpy.save_file({"x": x}, path),
        "many.safetensors": lambda path, x: safetensors.numpy.save_file(pieces(x), path),
        "plain.npy": np.save,
        "big-endian.npy": lambda path, x: np.save(path, x.astype(">f4")),
        "fortran.npy": lambda path, x: np.save(path, x.T),
        "stored.npz": lambda path, x: np.savez(path, **pieces(x)),
        "deflated-fortran.npz": lambda path, x: np.savez_compressed(path, x=x.T),
        "gzipped.idx": idx,
    }
    large = np.tile(np.arange(5000, dtype="f4"), (5000, 1))
    for name, write in writers.items():
        paths = [folder / f"small-{name}", folder / name]
        write(paths[0], large[:50, :50].copy())
        write(paths[1], large)
        command = [sys.executable, "-c", MEASURE, sys.argv[1], *map(str, paths)]
        status = subprocess.check_output(command, text=True)
        before, after = map(int, re.findall(r"VmHWM:\s+(\d+)", status))
        paths[1].unlink()
        yield name, (after - before) * 1024 / large.nbytes


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        results = list(checks(Path(folder)))
        failures = [f"{name}: {x.dtype} {x.shape}" for x, (name, passed) in results if not passed]
        print(f"{len(results) - len(failures)} of {len(results)} exchanges agree")
        for name, ratio in memory_ratios(Path(folder)):
            print(f"{name}: the resident peak rose by {ratio:.3f} times the tensors' size")
            failures += [f"{name} takes too much memory"] if ratio > 1.2 else []
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
