"""init and Job: joining a job, its ranks, and the collectives, as wrappers of the C library."""

import atexit
import contextlib
import errno
import math
import numbers
import operator
import os
from collections.abc import Sequence
from concurrent.futures import Future
from ctypes import addressof, byref, c_double, c_int64, c_size_t, c_void_p, sizeof
from typing import Any, Callable, Literal, Optional, TypeVar, cast

from . import _objects
from ._buffer import Buffer, empty_rows, empty_stack, is_tensor, row_counts
from ._library import ANY_RANK, OPS, SCOPES, TYPES, Error, choose, function, size_array
from ._thread import CallThread

Scope = Literal["task", "node", "world"]
Op = Literal["sum", "mean", "min", "max", "product", "and", "or", "xor"]
Data = TypeVar("Data")

_VIA_HOST = 2

open_jobs: list["Job"] = []  # those of init, without their groups


def _as_c_int(what: str, value: int, least: int = -(2**31)) -> int:
    """ctypes would silently drop the high bits."""
    if not least <= operator.index(value) < 2**31:
        raise ValueError(f"{what} must be from {least} to {2**31 - 1}, not {value}")
    return operator.index(value)


class Job:
    """From init or split. Every rank of a scope must make the same calls in the same order."""

    __module__ = "distspawn"

    def __init__(self, handle: c_void_p, thread: CallThread) -> None:
        self._handle, self._thread, self._pid = handle, thread, os.getpid()
        self._staging = c_void_p()
        node, world = SCOPES.index("node"), SCOPES.index("world")
        self.rank: int = function("rank")(handle, world)
        self.size: int = function("size")(handle, world)
        self.local_rank: int = function("rank")(handle, node)
        self.local_size: int = function("size")(handle, node)
        self.node_rank: int = function("node_rank")(handle)
        self.node_count: int = function("node_count")(handle)
        self.is_main, self.is_local_main = self.rank == 0, self.local_rank == 0
        self.gpus: list[int] = [
            function("gpu")(handle, index) for index in range(function("gpu_count")(handle))
        ]
        self._is_open = True
        atexit.register(self.close)

    def __repr__(self) -> str:
        return f"<distspawn.Job: rank {self.rank} of {self.size}, GPUs {self.gpus}>"

    def __enter__(self) -> "Job":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Leaves the job, interrupting any reduction that is still queued."""
        if not self._is_open or self._pid != os.getpid():
            return
        self._is_open = False
        if self in open_jobs:
            open_jobs.remove(self)
        atexit.unregister(self.close)
        if self._thread.busy:
            function("interrupt")(self._handle)
        if self._staging:
            self._thread.submit(function("nccl_finalize"), self._staging)
        finalized = self._thread.submit(function("finalize"), self._handle)
        self._thread.stop()
        finalized.result()

    def check_binding(self) -> None:
        """Raises Error unless this thread still has the CPUs and memory that it was given."""
        self._check_open()
        function("check_binding")(self._handle)

    def split(self, color: Optional[int], key: int = 0) -> Optional["Job"]:
        """A collective: ranks of one color get a Job of their own, ordered by key and then rank.

        A color that is None or negative gives None. A group is closed by itself.
        """
        choice = _as_c_int("color", -1 if color is None else color), _as_c_int("key", key)
        handle = c_void_p()
        try:
            self._run("split", handle, *choice, byref(handle))
        except BaseException:
            if self._is_open:  # in case the split still succeeds after a Ctrl-C
                self._thread.submit(function("finalize"), handle)
            raise
        return Job(handle, CallThread()) if handle else None

    def barrier(self, *, scope: Scope = "world") -> None:
        self._call("barrier", scope, None)

    def broadcast(self, data: Data, root: int = 0, *, scope: Scope = "world") -> Data:
        """Overwrites data with that of the scope's rank root, and returns it."""
        self._check_rank("root", root, scope)
        buffer = Buffer(data)
        self._call("broadcast", scope, data, buffer.address, buffer.size, root)
        return data

    def allgather(self, data: Data, *, out: Optional[Data] = None, scope: Scope = "world") -> Data:
        """Returns every rank's data, stacked along a new first axis, or laid in order in out."""
        source, ranks = Buffer(data, written=False), self._size_of(scope)
        result: Data = empty_stack(data, ranks) if out is None else out
        target = Buffer(result)
        target.expect(source.count * ranks, source.dtype)
        self._call("allgather", scope, (data, result), source.address, target.address, source.size)
        return result

    def allreduce(
        self, data: Data, op: Op = "sum", *, out: Optional[Data] = None, scope: Scope = "world"
    ) -> Data:
        """Reduces in place, or into out, and returns the result. A number gives a number."""
        if isinstance(data, numbers.Real) and out is None:
            return cast(Data, self._allreduce_number(data, op, scope))
        result = data if out is None else out
        source, target = Buffer(data, written=False), Buffer(result)
        target.expect(source.count, source.dtype)
        reduction = source.count, source.type, choose("op", op, OPS)
        self._call("allreduce", scope, (data, result), source.address, target.address, *reduction)
        return result

    def reduce_scatter(
        self, data: Data, op: Op = "sum", *, out: Optional[Data] = None, scope: Scope = "world"
    ) -> Data:
        """Divides the first axis among the ranks, and returns the reduction of this rank's part."""
        source, ranks = Buffer(data, written=False), self._size_of(scope)
        rows = row_counts(source.shape, ranks)[0]
        result: Data = empty_rows(data, rows) if out is None else out
        target = Buffer(result)
        target.expect(source.count // ranks, source.dtype)
        reduction = target.count, source.type, choose("op", op, OPS)
        addresses = source.address, target.address
        self._call("reduce_scatter", scope, (data, result), *addresses, *reduction)
        return result

    def alltoall(
        self,
        data: Data,
        counts: Optional[Sequence[int]] = None,
        *,
        out: Optional[Data] = None,
        scope: Scope = "world",
    ) -> Data:
        """Sends each rank its part of the first axis, and returns the parts received, in order.

        counts gives the number of rows for each rank, on all ranks or none. By default they are
        equal.
        """
        source, ranks = Buffer(data, written=False), self._size_of(scope)
        sent = received = row_counts(source.shape, ranks, counts)
        if counts is not None:
            theirs, each = size_array([0] * ranks), size_array([sizeof(c_size_t)] * ranks)
            self._call("alltoall", scope, None, size_array(sent), each, theirs, each)
            received = list(theirs)
        result: Data = empty_rows(data, sum(received)) if out is None else out
        target, row = Buffer(result), math.prod(source.shape[1:])
        target.expect(sum(received) * row, source.dtype)
        sizes = [size_array([n * row * source.item_size for n in c]) for c in (sent, received)]
        arguments = source.address, sizes[0], target.address, sizes[1]
        self._call("alltoall", scope, (data, result), *arguments)
        return result

    def send(self, data: Any, to: int, tag: int = 0) -> None:
        """Returns once data may be changed. A large message may wait for the other rank."""
        self._check_rank("rank", to, "world")
        buffer = Buffer(data, written=False)
        self._run("send", data, buffer.address, buffer.size, to, _as_c_int("tag", tag, 0))

    def receive(self, data: Any, source: Optional[int] = None, tag: int = 0) -> int:
        """Overwrites data with the oldest such message, and returns its sender. None means any."""
        if source is not None:
            self._check_rank("rank", source, "world")
        buffer = Buffer(data)
        envelope = ANY_RANK if source is None else source, _as_c_int("tag", tag, 0)
        return self._run("receive", data, buffer.address, buffer.size, *envelope)

    def broadcast_object(self, value: Data, root: int = 0, *, scope: Scope = "world") -> Data:
        """Returns a copy of the root's value, which must be picklable. The others' are ignored."""
        self._check_rank("root", root, scope)
        is_root = root == (0, self.local_rank, self.rank)[SCOPES.index(scope)]
        return cast(Data, _objects.broadcast(self._caller(scope), value, root, is_root))

    def allgather_object(self, value: Data, *, scope: Scope = "world") -> list[Data]:
        """Returns a copy of every rank's value, which must be picklable."""
        return _objects.allgather(self._caller(scope), value, self._size_of(scope))

    def allreduce_replicas(
        self, replicas: Sequence[Any], op: Op = "sum", *, scope: Scope = "world"
    ) -> None:
        """DDP2: reduces in place over all the scope's replicas, however many each task has."""
        replicas = list(replicas)
        buffers = [Buffer(replica) for replica in replicas]
        if not buffers:
            raise ValueError("there must be at least one replica")
        for buffer in buffers:
            buffer.expect(buffers[0].count, buffers[0].dtype)
        addresses = (c_void_p * len(buffers))(*(buffer.address for buffer in buffers))
        reduction = buffers[0].count, buffers[0].type, choose("op", op, OPS)
        self._call("allreduce_replicas", scope, replicas, addresses, len(buffers), *reduction)

    def weighted_mean(self, values: Any, weight: float, *, scope: Scope = "world") -> Any:
        """The mean of values over the ranks, each with its own weight, such as its batch size.

        A number, or a tensor of no dimensions, gives a float. An array is overwritten and returned.
        """
        if isinstance(values, (int, float)) or getattr(values, "ndim", None) == 0:
            number = c_double(values.item() if is_tensor(values) else float(values))
            self._call("weighted_mean", scope, number, addressof(number), 1, float(weight))
            return number.value
        buffer = Buffer(values)
        if buffer.dtype == "float64":
            self._call("weighted_mean", scope, values, buffer.address, buffer.count, float(weight))
        elif buffer.dtype in ("float32", "float16", "bfloat16"):
            narrow = values.detach() if is_tensor(values) else values
            wide = narrow.double() if is_tensor(values) else narrow.astype("float64")
            narrow[...] = self.weighted_mean(wide, weight, scope=scope)
        else:
            raise TypeError(f"cannot take the mean of {buffer.dtype}; convert it to float64")
        return values

    def _allreduce_number(self, value: Any, op: Op, scope: Scope) -> float:
        def reduce(number: Any, dtype: str, code: int) -> Any:
            reduction = 1, TYPES.index(dtype), code
            self._call("allreduce", scope, None, byref(number), byref(number), *reduction)
            return number.value

        code, is_integer = choose("op", op, OPS), isinstance(value, numbers.Integral)
        if is_integer and not -(2**63) <= int(value) < 2**63:
            raise ValueError(f"{value} does not fit 64 bits; pass it as a float")
        # A sum that began as 0 is still an int on a rank that had nothing to add to it.
        if op != "mean" and reduce(c_int64(is_integer), "int64", OPS.index("min")):
            return int(reduce(c_int64(int(value)), "int64", code))
        return float(reduce(c_double(float(value)), "float64", code))

    def _check_rank(self, what: str, rank: int, scope: Scope) -> None:
        if not 0 <= operator.index(rank) < self._size_of(scope):
            raise ValueError(f"{what} {rank} is not one of the {self._size_of(scope)} ranks")

    def _size_of(self, scope: Scope) -> int:
        return (1, self.local_size, self.size)[choose("scope", scope, SCOPES)]

    def _check_open(self) -> None:
        if self._pid != os.getpid():
            raise Error(errno.EBADF, "a job cannot be used in a forked child")
        if not self._is_open:
            raise Error(errno.EBADF, "the job is closed")

    def _submit(self, call: Callable[[], Any]) -> "Future[Any]":
        self._check_open()
        return self._thread.submit(call)

    def _call(self, name: str, scope: Scope, owners: object, *arguments: Any) -> None:
        self._run(name, owners, choose("scope", scope, SCOPES), *arguments)

    def _caller(self, scope: Scope) -> _objects.Call:
        return lambda name, *arguments: self._call(name, scope, None, *arguments)

    def _run(self, name: str, owners: object, *arguments: Any) -> int:
        arguments = (self._handle, *arguments)
        # A second Ctrl-C may leave the call running, so the lambda keeps the buffers alive.
        future = self._submit(lambda _=owners: function(name)(*arguments))  # type: ignore[misc]
        try:
            return int(future.result())
        except BaseException:
            if not future.done():
                function("interrupt")(self._handle)
                with contextlib.suppress(Error):
                    future.result()
            raise

    def _mean_on_host(self, buffer: Buffer) -> None:
        """Like _mean_on_gpu, this must be called from a function that was passed to _submit."""
        arguments = self._handle, SCOPES.index("world"), buffer.address, buffer.address
        function("allreduce")(*arguments, buffer.count, buffer.type, OPS.index("mean"))

    def _mean_on_gpu(self, buffer: Buffer, stream: int) -> None:
        if not self._staging:
            world = SCOPES.index("world")
            function("nccl_init")(byref(self._staging), self._handle, world, _VIA_HOST)
        reduction = buffer.count, buffer.type, OPS.index("mean")
        address, queue = c_void_p(buffer.address), c_void_p(stream)
        function("nccl_allreduce")(self._staging, address, *reduction, queue, _VIA_HOST)


def init(*, timeout: Optional[int] = None, rendezvous: Optional[str] = None) -> Job:
    """Joins the job, whose ranks must all call it. With no launcher it is rank 0 of 1.

    timeout is how many seconds any wait may last without progress (default 1800). rendezvous is
    "pmix", "tcp://HOST:PORT" or "file://PATH" (default: what the launcher offers).
    """
    words = {"timeout": timeout, "rendezvous": rendezvous}
    options = ",".join(f"{name}={value}" for name, value in words.items() if value is not None)
    join, handle, thread = function("init"), c_void_p(), CallThread()
    try:
        thread.submit(join, byref(handle), os.fsencode(options)).result()
    except BaseException:
        thread.submit(function("finalize"), handle)  # in case init still succeeds after a Ctrl-C
        thread.stop()
        raise
    open_jobs.append(Job(handle, thread))
    return open_jobs[-1]
