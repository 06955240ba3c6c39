"""The memory of NumPy arrays and torch tensors, found without importing either library."""

import operator
import sys
from collections.abc import Sequence
from typing import Any, Optional

from ._library import TYPES


def is_tensor(data: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(data, torch.Tensor)


def is_array(data: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(data, numpy.ndarray)


def empty_stack(data: Any, count: int) -> Any:
    return _empty(data, (count, *data.shape))


def empty_rows(data: Any, count: int) -> Any:
    return _empty(data, (count, *data.shape[1:]))


def _empty(data: Any, shape: tuple[int, ...]) -> Any:
    if is_tensor(data):
        return data.new_empty(shape)
    return sys.modules["numpy"].empty(shape, data.dtype)


def row_counts(
    shape: Sequence[int], ranks: int, counts: Optional[Sequence[int]] = None
) -> list[int]:
    """How many rows of the first axis are each rank's: as many as counts says, or else equally."""
    if not shape:
        raise ValueError("the data has no axis to divide among the ranks; reshape it")
    if counts is None:
        if shape[0] % ranks:
            raise ValueError(f"{shape[0]} rows cannot be divided equally among {ranks} ranks")
        return [shape[0] // ranks] * ranks
    counts = list(map(operator.index, counts))
    if len(counts) != ranks or min(counts) < 0 or sum(counts) != shape[0]:
        raise ValueError(f"expected {ranks} counts that add up to {shape[0]} rows, not {counts}")
    return counts


class Buffer:
    """The address, shape, element count, byte size and dtype of a contiguous array or tensor."""

    address: int
    count: int
    size: int
    dtype: str

    def __init__(self, data: Any, *, written: bool = True, device: str = "cpu") -> None:
        if is_tensor(data):
            self._from_tensor(data, device)
        elif is_array(data):
            self._from_array(data, written)
        else:
            raise TypeError(f"expected a NumPy array or a torch tensor, not {type(data).__name__}")
        self.shape: Sequence[int] = data.shape
        self.item_size: int = data.element_size() if is_tensor(data) else data.itemsize

    def _from_tensor(self, tensor: Any, device: str) -> None:
        if tensor.device.type != device:
            raise ValueError(f"the tensor is on {tensor.device}; pass tensor.{device}()")
        if str(tensor.layout) != "torch.strided":
            raise ValueError("the tensor is sparse; pass tensor.to_dense()")
        if not tensor.is_contiguous():
            raise ValueError("the tensor is strided; pass tensor.contiguous()")
        self.address, self.count = tensor.data_ptr(), tensor.numel()
        self.size = self.count * tensor.element_size()
        self.dtype = str(tensor.dtype).removeprefix("torch.")

    def _from_array(self, array: Any, written: bool) -> None:
        if array.dtype.hasobject:
            raise TypeError("the array holds Python objects, which cannot leave their process")
        if not array.flags.c_contiguous:
            raise ValueError("the array is strided; pass numpy.ascontiguousarray(array)")
        if written and not array.flags.writeable:
            raise ValueError("the array is read-only; pass array.copy()")
        self.address, self.count, self.size = array.ctypes.data, array.size, array.nbytes
        self.dtype = array.dtype.name if array.dtype.isnative else array.dtype.str

    @property
    def type(self) -> int:
        if self.dtype not in TYPES:
            raise TypeError(f"cannot reduce {self.dtype}; the dtypes are {', '.join(TYPES)}")
        return TYPES.index(self.dtype)

    def expect(self, count: int, dtype: str) -> None:
        if (self.count, self.dtype) != (count, dtype):
            raise ValueError(f"expected {count} of {dtype}, not {self.count} of {self.dtype}")
