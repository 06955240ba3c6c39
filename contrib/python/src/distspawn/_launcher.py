"""The interpreter that calls distspawn_spawn, and the workers that it forks."""

import atexit
import contextlib
import ctypes
import multiprocessing.spawn
import os
import pickle
import random
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from typing import IO, Any, Callable, NamedTuple, Optional

from ._library import WORKER, Error, function

_PR_SET_PDEATHSIG = 1

importing_main = False


class Request(NamedTuple):
    nprocs: int
    options: str

    def run(self, worker: Callable[[], int]) -> tuple[Optional[tuple[int, str]], int]:
        """Gives the errno and message of any failure, and the rank that failed."""

        def call(*_: object) -> int:
            refresh_environment()
            return worker()

        rank = ctypes.c_int(-1)
        try:
            function("spawn")(WORKER(call), None, self.nprocs, os.fsencode(self.options), rank)
        except Error as error:
            return error.args, rank.value
        return None, -1


class Verdict(NamedTuple):
    inline: bool
    error: Optional[tuple[int, str]]
    rank: int


class Failure(NamedTuple):
    rank: int
    exception: bytes
    traceback: str


def read_records(file: IO[bytes]) -> Iterator[object]:
    with contextlib.suppress(EOFError, pickle.UnpicklingError):
        while True:
            yield pickle.load(file)


def refresh_environment() -> None:
    """os.environ is a copy, which misses what C code sets."""
    entries = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.CDLL(None), "environ")
    current: dict[bytes, bytes] = {}
    index = 0
    while (entry := entries[index]) is not None:
        name, _, value = entry.partition(b"=")
        current[name] = value
        index += 1
    for name in os.environb.keys() - current.keys():
        del os.environb[name]
    os.environb.update(item for item in current.items() - os.environb.items() if item[0])


def _work(preparation: dict[str, Any], work: bytes) -> None:
    global importing_main
    importing_main = True
    multiprocessing.spawn.prepare(preparation)
    try:
        target, arguments = pickle.loads(work)
    except AttributeError as error:
        hint = "define it at the top level of a file, not in a notebook or under `if __name__`"
        raise TypeError(f"a worker cannot import what it was given ({error}); {hint}") from None
    importing_main = False
    target(*arguments)


def _report(reports: int, rank: int, error: BaseException) -> None:
    try:
        pickled = pickle.dumps(error)
    except Exception:
        pickled = b""
    os.write(reports, pickle.dumps(Failure(rank, pickled, traceback.format_exc().rstrip())))
    # A rank that only lost a peer lets that peer, who is still unwinding, be the first to fail.
    if any(sign in str(error) for sign in ("by peer", "[Errno 104]")):
        time.sleep(1)


def _be_worker(preparation: dict[str, Any], work: bytes, reports: int) -> int:
    rank = int(os.environ["RANK"])
    random.seed()  # or all would draw the launcher's numbers
    try:
        _work(preparation, work)
    except BaseException as error:
        if not (isinstance(error, SystemExit) and not error.code):
            _report(reports, rank, error)
            return 1
    else:
        atexit._run_exitfuncs()  # the worker ends in _exit
    finally:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
    return 0


def main(parent: int, orders: int, reports: int) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:
        return
    with open(orders, "rb") as file:
        request, preparation, work = pickle.load(file)
    os.set_inheritable(reports, False)
    launcher, inline = os.getpid(), False

    def worker() -> int:
        nonlocal inline
        inline = os.getpid() == launcher  # a world of one, which is for our caller to run
        return 0 if inline else _be_worker(preparation, work, reports)

    with contextlib.suppress(KeyboardInterrupt):  # which our caller gets too
        error, rank = request.run(worker)
        os.write(reports, pickle.dumps(Verdict(inline, error, rank)))
