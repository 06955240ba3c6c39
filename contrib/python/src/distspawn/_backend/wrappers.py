"""Mends what PyTorch does only for its own backends. Other backends behave as before."""

import datetime
import functools
from typing import Any, Callable

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d

from . import NAME
from .group import Group

_c10d: Any = distributed_c10d
_kernels: Any = torch.library.Library("_c10d_functional", "IMPL")  # type: ignore[no-untyped-call]


def install() -> None:
    _wrap(_with_ours_last, "get_device_backend_map", _c10d.BackendConfig)
    _wrap(_batch_isend_irecv, "batch_isend_irecv", _c10d, dist)
    _wrap(_monitored_barrier, "monitored_barrier", _c10d, dist)
    _kernels.impl("all_gather_into_tensor_out", _all_gather_into_tensor_out, "CPU")


def _wrap(wrapper: Callable[..., Any], name: str, *owners: object) -> None:
    original = getattr(owners[0], name)

    @functools.wraps(original)
    def wrapped(*arguments: Any, **keywords: Any) -> Any:
        return wrapper(original, *arguments, **keywords)

    for owner in owners:
        setattr(owner, name, wrapped)


def _with_ours_last(original: Callable[..., Any], config: object) -> Any:
    """PyTorch makes the backends in this order, and stops at one that is written in Python."""
    backends = original(config)
    if NAME not in backends.values():
        return backends
    others = {device: name for device, name in backends.items() if device != "cpu"}
    if NAME in others.values():
        raise ValueError('distspawn serves only CPU tensors; use "cpu:distspawn,cuda:nccl"')
    if others.get("cuda") == "nccl" and not torch.cuda.is_available():
        del others["cuda"]  # so that the same program runs without GPUs
    return others | {"cpu": NAME}


def _batch_isend_irecv(original: Callable[..., Any], p2p_op_list: Any) -> Any:
    """NCCL may deadlock unless the batch is coalesced, which PyTorch omits for a Python group."""
    _c10d._check_p2p_op_list(p2p_op_list)
    group, device = p2p_op_list[0].group or dist.group.WORLD, p2p_op_list[0].tensor.device
    if not isinstance(group, Group) or not group._get_backend(device).supports_coalescing:
        return original(p2p_op_list)
    with _c10d._coalescing_manager(group, device, async_ops=True) as batch:
        original(p2p_op_list)
    return batch.works


def _monitored_barrier(
    original: Callable[..., Any],
    group: Any = None,
    timeout: Any = None,
    wait_all_ranks: bool = False,
) -> Any:
    """PyTorch refuses it for any backend that is not named gloo."""
    chosen = dist.group.WORLD if group is None else group
    if not isinstance(chosen, Group):
        return original(group, timeout, wait_all_ranks)
    if isinstance(timeout, (int, float)):
        timeout = datetime.timedelta(seconds=timeout)
    return chosen.monitored_barrier(timeout, wait_all_ranks)


def _all_gather_into_tensor_out(
    tensor: torch.Tensor, size: int, name: Any, *, out: torch.Tensor
) -> Any:
    """PyTorch's kernel, which compiled code calls, uses a method that Python cannot override."""
    group = _c10d._resolve_process_group(name) if isinstance(name, str) else name
    if not isinstance(group, Group):
        original = torch.ops._c10d_functional.all_gather_into_tensor_out.default
        key = torch._C.DispatchKey.CompositeExplicitAutograd
        return original._op_dk(key, tensor, size, name, out=out)
    group.all_gather_single(out, tensor).wait()
    return out
