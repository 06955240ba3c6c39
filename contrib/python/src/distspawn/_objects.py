"""Collectives of pickled objects: first their sizes, and then their bytes.

A rank that cannot pickle its value still takes part, with a negative size, so that every rank
raises and none is left waiting.
"""

import ctypes
import pickle
from typing import Any, Callable, Optional

Call = Callable[..., None]  # makes the collective of that name, with a handle and scope of its own


def _pickled(value: object) -> tuple[bytes, int, Optional[Exception]]:
    try:
        data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        return b"", -1, error
    return data, len(data), None


def _refusal(rank: int) -> TypeError:
    return TypeError(f"rank {rank} passed an object that cannot be pickled; pass plain data")


def broadcast(call: Call, value: object, root: int, is_root: bool) -> Any:
    data, length, error = _pickled(value) if is_root else (b"", 0, None)
    size = ctypes.c_int64(length)
    call("broadcast", ctypes.byref(size), ctypes.sizeof(size), root)
    if size.value < 0:
        raise _refusal(root) from error
    buffer = ctypes.create_string_buffer(data, size.value)
    call("broadcast", buffer, size.value, root)
    return pickle.loads(buffer)


def allgather(call: Call, value: object, ranks: int) -> list[Any]:
    data, length, error = _pickled(value)
    size, sizes = ctypes.c_int64(length), (ctypes.c_int64 * ranks)()
    call("allgather", ctypes.byref(size), sizes, ctypes.sizeof(size))
    if min(sizes) < 0:
        raise _refusal(list(sizes).index(-1)) from error
    slot = max(sizes)
    everyones = ctypes.create_string_buffer(slot * ranks)
    call("allgather", data.ljust(slot, b"\0"), everyones, slot)
    view = memoryview(everyones)
    return [pickle.loads(view[rank * slot :][: sizes[rank]]) for rank in range(ranks)]
