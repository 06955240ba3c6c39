"""The ProcessGroup that PyTorch gets.

PyTorch lets Python supply only a whole group, not the backend of one device. So this group also
holds the one that PyTorch had begun to build, with the backends of the other devices, and passes
it every call whose tensors are not on the CPU.
"""

import datetime
import errno
from ctypes import c_void_p
from typing import Any, Callable, Optional

import torch
from torch._C import _distributed_c10d as c10d

from .._library import ANY_RANK, function
from . import NAME
from .arguments import device_of, options_from, plain
from .collectives import Collectives
from .communicator import Communicator
from .profiling import is_profiling, recorded
from .rendezvous import attempts
from .tensors import refusal
from .work import Tensors

_CPU = torch.device("cpu")
_TYPES = c10d.ProcessGroup.BackendType


def _collective(name: str, title: str, options_type: type, count: int) -> Callable[..., Any]:
    """A method that takes so many arguments before its options. title names it to the user."""
    make_plan = getattr(Collectives, name)

    def method(self: "Group", *arguments: Any, **keywords: Any) -> Any:
        if len(arguments) != count + 1 or type(arguments[-1]) is not options_type:
            arguments = options_from(name, options_type, count, arguments, keywords)
        *data, options = arguments
        if device_of(data, options) != "cpu":
            return self._pass_on(_OLDER_NAMES.get(name, name), *arguments)
        data = plain(data, may_be_sparse=name == "allreduce")
        call, outputs = make_plan(self._collectives, *data, options)
        if (seconds := options.timeout.total_seconds()) > 0:
            call = self._communicator.with_timeout(call, seconds)
        is_async = getattr(options, "asyncOp", True)
        if is_profiling():
            # Tools expect a collective's event to be asynchronous, as it is with other backends.
            call, is_async = recorded(title, data[:2][-1:], call), True
        return self._communicator.collective(title, call, outputs, is_async)

    return method


# PyTorch 2.13 renamed these, and still has both names.
_OLDER_NAMES = {
    "all_gather_single": "_allgather_base",
    "all_gather_single_coalesced": "allgather_into_tensor_coalesced",
    "reduce_scatter_single": "_reduce_scatter_base",
    "reduce_scatter_single_coalesced": "reduce_scatter_tensor_coalesced",
    "all_to_all_single": "alltoall_base",
}
_ALLGATHER = getattr(c10d, "AllgatherOptions")  # noqa: B009 (it has no type stub)


class Group(c10d.ProcessGroup):
    def __init__(self, others: Any, communicator: Communicator, job_rank: int) -> None:
        super().__init__(others.rank(), others.size())  # type: ignore[call-arg]
        self._others, self._communicator, self._job_rank = others, communicator, job_rank
        self._collectives = Collectives(others.rank(), others.size())
        self._name = self._description = ""
        self._monitored_barriers = 0
        self.bound_device_id = others.bound_device_id
        self._register_backend(_CPU, _TYPES.CUSTOM, None)
        self._set_default_backend(_TYPES.CUSTOM)
        # PyTorch's C++ looks a device's backend up here, in calls that Python cannot serve.
        for device in others._device_types:
            backend = others._get_backend(device)
            kind = getattr(_TYPES, backend.name().upper(), _TYPES.UNDEFINED)
            self._register_backend(device, kind, backend)
            self._set_default_backend(kind)

    barrier = _collective("barrier", "barrier", c10d.BarrierOptions, 0)
    broadcast = _collective("broadcast", "broadcast", c10d.BroadcastOptions, 1)
    allreduce = _collective("allreduce", "all_reduce", c10d.AllreduceOptions, 1)
    allreduce_coalesced = _collective(
        "allreduce_coalesced", "all_reduce", c10d.AllreduceCoalescedOptions, 1
    )
    reduce = _collective("reduce", "reduce", c10d.ReduceOptions, 1)
    gather = _collective("gather", "gather", c10d.GatherOptions, 2)
    scatter = _collective("scatter", "scatter", c10d.ScatterOptions, 2)
    allgather = _collective("allgather", "all_gather", _ALLGATHER, 2)
    allgather_coalesced = _collective("allgather_coalesced", "all_gather", _ALLGATHER, 2)
    all_gather_single = _allgather_base = _collective(
        "all_gather_single", "all_gather", _ALLGATHER, 2
    )
    all_gather_single_coalesced = allgather_into_tensor_coalesced = _collective(
        "all_gather_single_coalesced", "all_gather", _ALLGATHER, 2
    )
    reduce_scatter = _collective("reduce_scatter", "reduce_scatter", c10d.ReduceScatterOptions, 2)
    reduce_scatter_single = _reduce_scatter_base = _collective(
        "reduce_scatter_single", "reduce_scatter", c10d.ReduceScatterOptions, 2
    )
    reduce_scatter_single_coalesced = reduce_scatter_tensor_coalesced = _collective(
        "reduce_scatter_single_coalesced", "reduce_scatter", c10d.ReduceScatterOptions, 2
    )
    alltoall = _collective("alltoall", "all_to_all", c10d.AllToAllOptions, 2)
    all_to_all_single = alltoall_base = _collective(
        "all_to_all_single", "all_to_all", c10d.AllToAllOptions, 4
    )

    def send(self, tensors: Tensors, dstRank: int, tag: int) -> Any:
        if device_of([tensors]) != "cpu":
            return self._pass_on("send", tensors, dstRank, tag)
        return self._message("send", tensors, self._collectives.checked_rank(dstRank), tag)

    def recv(self, tensors: Tensors, srcRank: int, tag: int) -> Any:
        if device_of([tensors]) != "cpu":
            return self._pass_on("recv", tensors, srcRank, tag)
        return self._message("recv", tensors, self._collectives.checked_rank(srcRank), tag)

    def recv_anysource(self, tensors: Tensors, tag: int) -> Any:
        if device_of([tensors]) != "cpu":
            return self._pass_on("recv_anysource", tensors, tag)
        return self._message("recv", tensors, ANY_RANK, tag)

    def _message(self, name: str, tensors: Tensors, peer: int, tag: int) -> Any:
        if not 0 <= tag < 2**31:
            raise refusal(f"a tag must be from 0 to {2**31 - 1}, not {tag}")
        call, outputs = getattr(self._collectives, name)(*plain([tensors]), peer, tag)
        if is_profiling():
            call = recorded("recvAnySource" if peer == ANY_RANK else name, tensors, call)
        queue = peer if name == "send" else (peer, tag)
        return self._communicator.message(name, call, outputs, queue)

    def _pass_on(self, name: str, *arguments: Any) -> Any:
        device = device_of(arguments, arguments[-1])
        if device != "meta" and torch.device(device) not in self._others._device_types:
            if name == "barrier":  # it was given device_ids, which Gloo ignores too
                arguments[0].device = _CPU
                return self.barrier(*arguments)
            raise refusal(
                f"this group serves no tensors on {device}; name a backend for them too, as in "
                '"cpu:distspawn,cuda:nccl"'
            )
        return getattr(self._others, name)(*arguments)

    def monitored_barrier(
        self, timeout: Optional[datetime.timedelta] = None, wait_all_ranks: bool = False
    ) -> None:
        """A barrier in which rank 0 names those that are late. That fails the group, as in Gloo."""
        self._monitored_barriers += 1
        store, number = self._communicator.store, self._monitored_barriers
        seconds = self._communicator.timeout if timeout is None else timeout.total_seconds()
        store.add(f"monitored/{self.rank()}", 1)
        late = list(range(1, self.size())) if self.rank() == 0 else []
        for _ in attempts(seconds):
            late = [rank for rank in late if store.add(f"monitored/{rank}", 0) < number]
            if not late:
                self.barrier().wait()
                return
        culprits = f"Ranks {', '.join(map(str, late))}" if wait_all_ranks else f"Rank {late[0]}"
        text = f"{culprits} failed to pass monitoredBarrier in {seconds:g} s"

        def fail(handle: c_void_p) -> None:
            function("private_error")(0, b"%s", text.encode())
            function("private_fail")(handle, -errno.ETIMEDOUT)

        self._communicator.collective("monitored_barrier", fail, [], False).wait()

    def split_group(  # type: ignore[override]
        self, ranks: list[int], timeout: Optional[datetime.timedelta] = None, **keywords: Any
    ) -> Optional["Group"]:
        """DeviceMesh makes its groups this way if init_process_group was given a device_id."""
        devices = keywords.pop("device_types", None) or [_CPU]
        others = self._others.split_group(ranks, timeout=timeout, **keywords)
        if others is None or _CPU not in devices:
            return others  # type: ignore[no-any-return]
        timeout = timeout or datetime.timedelta(seconds=self._communicator.timeout)
        store = c10d.PrefixStore("cpu/", others.get_group_store())
        place = others.rank(), others.size(), self._job_rank
        group = Group(others, Communicator(store, *place, timeout), self._job_rank)
        group.setGroupName(others.group_name)
        group.setGroupDesc(others.group_desc)
        return group

    def get_group_store(self) -> Any:
        return self._others.get_group_store()

    def set_timeout(self, timeout: datetime.timedelta) -> None:
        self._communicator.set_timeout(timeout.total_seconds())
        if self._others._device_types:
            self._others.set_timeout(timeout)

    def shutdown(self) -> None:
        self._communicator.close(self._communicator.timeout)
        self._others.shutdown()

    def abort(self) -> None:
        self._communicator.close(0)
        self._others.abort()

    def _get_backend(self, device: torch.device) -> Any:
        return self if device.type == "cpu" else self._others._get_backend(device)

    # Callers of _get_backend ask these of the result.
    supports_splitting = supports_coalescing = supports_time_estimate = False

    def _start_coalescing(self, device: torch.device) -> None:
        if device.type == "cpu":
            raise refusal("to coalesce calls on CPU tensors, name no device, as with Gloo")
        super()._start_coalescing(device)

    # C++ calls the rest by these names. Its own versions keep the values in a device's backend.

    def getBackendName(self) -> str:
        return NAME

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name
        self._others._set_group_name(name)

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description
        self._others._set_group_desc(description)
