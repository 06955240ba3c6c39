"""Tensors as the C library needs them: contiguous memory, with a type and an operation."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C._distributed_c10d import ReduceOp

from .._library import OPS, TYPES

_TYPES = {getattr(torch, name): code for code, name in enumerate(TYPES)}
_TYPES[torch.bool] = _TYPES[torch.uint8]
_OPS = {
    ReduceOp.SUM: "sum",
    ReduceOp.AVG: "mean",
    ReduceOp.MIN: "min",
    ReduceOp.MAX: "max",
    ReduceOp.PRODUCT: "product",
    ReduceOp.BAND: "and",
    ReduceOp.BOR: "or",
    ReduceOp.BXOR: "xor",
}
_BOOL_OPS = {"sum": "max", "product": "min"}
_CONTIGUOUS = torch.contiguous_format


def refusal(reason: str) -> RuntimeError:
    """Gloo refuses arguments with a RuntimeError too."""
    return RuntimeError(f"distspawn: {reason}")


def reduction(tensor: Tensor, op: Any) -> tuple[int, int, int]:
    """How many of the library's elements make one of the tensor's, their type, and the op."""
    dtype, name, width = tensor.dtype, _OPS.get(op.op), 1
    if name is None:
        raise refusal(f"{op.op.name} is not served on CPUs; scale the tensor, and use SUM")
    if dtype.is_complex:
        if name not in ("sum", "mean"):
            raise refusal(f"complex tensors have no {op.op.name}; use SUM or AVG")
        dtype, width = dtype.to_real(), 2
    elif dtype is torch.bool:
        name = _BOOL_OPS.get(name, name)
    if dtype not in _TYPES:
        raise refusal(f"cannot reduce {dtype}; convert it to one of {', '.join(TYPES)}")
    if name in (("and", "or", "xor") if dtype.is_floating_point else ("mean",)):
        raise refusal(f"cannot use ReduceOp.{op.op.name} with {dtype}; convert the tensor")
    return width, _TYPES[dtype], OPS.index(name)


def check_like(tensors: Sequence[Tensor], model: Tensor) -> None:
    for tensor in tensors:
        if tensor.dtype != model.dtype:
            raise refusal(f"invalid tensor type: expected {model.dtype}, not {tensor.dtype}")


def check_count(what: str, tensor: Tensor, count: int) -> None:
    if tensor.numel() != count:
        raise refusal(
            f"invalid tensor size: {what} must have {count} elements, not {tensor.numel()}"
        )


def _is_packed(tensor: Tensor) -> bool:
    return tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()


def packed(tensor: Tensor) -> Tensor:
    """The tensor itself, or a copy whose memory holds its elements in order."""
    return tensor if _is_packed(tensor) else tensor.detach().clone(memory_format=_CONTIGUOUS)


def room_for(tensor: Tensor) -> Tensor:
    """Like packed, for a tensor that is only written."""
    return tensor if _is_packed(tensor) else torch.empty_like(tensor, memory_format=_CONTIGUOUS)


def concatenated(tensors: Sequence[Tensor]) -> Tensor:
    """Always a copy."""
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])


def write_back(tensor: Tensor, values: Tensor) -> None:
    if values is not tensor:
        # Only in this mode may any thread write to a parameter, and to an inference tensor.
        with torch.inference_mode():
            tensor.copy_(values.view(tensor.shape))


def write_parts(tensors: Sequence[Tensor], values: Tensor) -> None:
    for tensor, part in zip(
        tensors, values.split_with_sizes([tensor.numel() for tensor in tensors])
    ):
        write_back(tensor, part)


def apart_from(target: Tensor, source: Tensor, unless_at: int = -1) -> Tensor:
    """The packed source, copied if it overlaps the packed target and starts not at that address."""
    start, other = source.data_ptr(), target.data_ptr()
    overlaps = start < other + target.nbytes and other < start + source.nbytes
    return source.detach().clone() if overlaps and start != unless_at else source
