"""Finds the C libraries and declares their functions. ctypes releases the GIL in each."""

import ctypes
import errno
import functools
import importlib.util
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from ctypes import POINTER, c_char_p, c_double, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

CORE, NCCL = "libdistspawn.so.0", "libdistspawn-nccl.so.0"

# In the order of distspawn.h's enumerations.
SCOPES = ("task", "node", "world")
TYPES = ("float32", "float64", "float16", "bfloat16", "int32", "int64", "int8", "uint8")
OPS = ("sum", "mean", "min", "max", "product", "and", "or", "xor")
ANY_RANK = -1

WORKER = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p)
ALLGATHER = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p, c_size_t)

_REDUCTION = [c_size_t, c_int, c_int]
_ARGUMENTS: dict[str, list[Any]] = {
    "init": [POINTER(c_void_p), c_char_p],
    "split": [c_void_p, c_int, c_int, POINTER(c_void_p)],
    "finalize": [c_void_p],
    "interrupt": [c_void_p],
    "rank": [c_void_p, c_int],
    "size": [c_void_p, c_int],
    "node_rank": [c_void_p],
    "node_count": [c_void_p],
    "gpu_count": [c_void_p],
    "gpu": [c_void_p, c_int],
    "check_binding": [c_void_p],
    "barrier": [c_void_p, c_int],
    "broadcast": [c_void_p, c_int, c_void_p, c_size_t, c_int],
    "allgather": [c_void_p, c_int, c_void_p, c_void_p, c_size_t],
    "allreduce": [c_void_p, c_int, c_void_p, c_void_p, *_REDUCTION],
    "reduce_scatter": [c_void_p, c_int, c_void_p, c_void_p, *_REDUCTION],
    "alltoall": [c_void_p, c_int, c_void_p, POINTER(c_size_t), c_void_p, POINTER(c_size_t)],
    "send": [c_void_p, c_void_p, c_size_t, c_int, c_int],
    "receive": [c_void_p, c_void_p, c_size_t, c_int, c_int],
    "allreduce_replicas": [c_void_p, c_int, POINTER(c_void_p), c_int, *_REDUCTION],
    "weighted_mean": [c_void_p, c_int, c_void_p, c_size_t, c_double],
    "spawn": [WORKER, c_void_p, c_int, c_char_p, POINTER(c_int)],
    "private_error": [c_int, c_char_p],
    "private_fail": [c_void_p, c_int],
    "private_join": [POINTER(c_void_p), c_int, c_int, c_int, c_double, ALLGATHER, c_void_p],
    "private_set_timeout": [c_void_p, c_double],
    "nccl_init": [POINTER(c_void_p), c_void_p, c_int, c_int],
    "nccl_finalize": [c_void_p],
    "nccl_allreduce": [c_void_p, POINTER(c_void_p), *_REDUCTION, POINTER(c_void_p), c_int],
}
_VOID = ("finalize", "interrupt", "private_set_timeout", "nccl_finalize")


class Error(OSError):
    """A failure in libdistspawn. errno is the code that distspawn.h gives for it."""

    __module__ = "distspawn"


def _candidates(name: str) -> Iterator[str]:
    if chosen := os.environ.get("DISTSPAWN_LIBRARY"):
        yield chosen if name == CORE else str(Path(chosen).with_name(name))
        return
    if (wheel := importlib.util.find_spec("_distspawn")) and wheel.origin:
        yield str(Path(wheel.origin).parent / "lib" / name)
    yield name
    prefixes = [Path(sys.prefix), Path("/usr/local")]
    if command := shutil.which("distspawn"):
        prefixes.insert(0, Path(command).resolve().parent.parent)
    for prefix in prefixes:
        yield from map(str, prefix.glob(f"lib*/{name}"))


@functools.cache
def _load(name: str) -> ctypes.CDLL:
    for path in _candidates(name):
        try:
            return ctypes.CDLL(path)
        except OSError as error:
            reason = error
    raise Error(
        errno.ENOENT,
        f"cannot load {name} ({reason}); install distspawn's C libraries and put their bin on "
        f"PATH, or set DISTSPAWN_LIBRARY to the path of {CORE}",
    )


@functools.cache
def function(name: str) -> Any:
    """The C function distspawn_NAME, wrapped so that a negative result raises Error."""
    try:
        found = _load(NCCL if name.startswith("nccl_") else CORE)[f"distspawn_{name}"]
    except AttributeError as error:
        raise Error(errno.ENOSYS, f"{error}; update distspawn's C libraries") from None
    last_error = _load(CORE)["distspawn_last_error"]
    last_error.restype = c_char_p

    def check(result: Any, *_: Any) -> Any:
        if result is not None and result < 0:
            raise Error(-result, last_error().decode(errors="replace"))
        return result

    found.argtypes = _ARGUMENTS[name]
    found.restype = None if name in _VOID else c_int
    found.errcheck = check
    return found


def size_array(sizes: Sequence[int]) -> "ctypes.Array[c_size_t]":
    return (c_size_t * len(sizes))(*sizes)


def choose(what: str, name: str, names: tuple[str, ...]) -> int:
    if name not in names:
        raise ValueError(f"{what} must be one of {', '.join(names)}, not {name!r}")
    return names.index(name)
