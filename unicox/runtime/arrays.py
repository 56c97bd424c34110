"""Users' arrays, made safe for compiled code: checked, and copied only where they must be."""

import ctypes
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import tvm_ffi

import hwdesc
from hwdesc.model import DTYPES, Tensor
from unicox.runtime.program import LINE, Allocation

_MAIN_MEMORY = 1, 3, 11  # DLPack's codes: ordinary, pinned by CUDA, and pinned by ROCm
_NOT_NUMPYS = 2  # `dtype.isbuiltin` of a type that another package defines


def empty(tensor: Tensor) -> np.ndarray:
    """A new array that starts on a cache line."""
    return _align(tensor, np.empty(tensor.bytes + LINE, np.uint8))


def zeros(tensor: Tensor) -> np.ndarray:
    """The same with zeros, whose pages take no memory until they are written."""
    return _align(tensor, np.zeros(tensor.bytes + LINE, np.uint8))


def _align(tensor: Tensor, raw: np.ndarray) -> np.ndarray:
    return np.ndarray(tensor.array_shape, tensor.dtype.numpy, raw, -_address(raw) % LINE)


def allocate(size: int) -> np.ndarray:
    """So many zeroed bytes, which start on a cache line."""
    memory = empty(Tensor("memory", DTYPES["u8"], (size,)))
    memory.fill(0)
    return memory


def split(memory: np.ndarray, block: Allocation, tensors: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    """A view of each tensor in the memory of a block."""
    return {
        name: np.ndarray(tensors[name].array_shape, tensors[name].dtype.numpy, memory, offset)
        for name, offset in block.offsets.items()
    }


def as_bytes(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)


def locate(array: np.ndarray) -> int:
    """The address of a writable array that is contiguous and not empty."""
    return _address(as_bytes(array) if array.dtype.isbuiltin == _NOT_NUMPYS else array)


def borrow(address: int, size: int) -> np.ndarray:
    """Bytes of memory that others must keep alive."""
    return _wrap_memory(None, address, np.dtype(np.uint8), (size,), (1,))


def copy(tensor: Tensor, array: np.ndarray) -> np.ndarray:
    made = empty(tensor)
    made[...] = array
    return made


def view(name: str, given: Any) -> np.ndarray:
    """A NumPy view of a NumPy or DLPack array."""
    if isinstance(given, np.ndarray):
        return np.asarray(given)
    if isinstance(given, np.generic):
        return np.broadcast_to(given, ())  # read-only, since a result couldn't reach the caller through it
    if hasattr(given, "__dlpack__"):
        return _view_foreign(name, given)
    raise hwdesc.Error(f"`{name}` must be a NumPy or DLPack array, not a {type(given).__name__}")


def check(tensor: Tensor, given: Any) -> np.ndarray:
    """The view of an array that has the tensor's type and shape."""
    array = view(tensor.name, given)
    if array.dtype.type is not tensor.dtype.numpy.type and array.dtype.name != tensor.dtype.long_name:
        raise hwdesc.Error(
            f"`{tensor.name}` must have type {tensor.dtype.long_name} ({tensor.dtype}), not {array.dtype}"
        )
    if array.shape != tensor.array_shape:
        raise hwdesc.Error(f"`{tensor.name}` must have shape {tensor.array_shape}, not {array.shape}")
    return array


def check_writable(tensor: Tensor, given: Any) -> np.ndarray:
    array = check(tensor, given)
    if not array.flags.writeable:
        raise hwdesc.Error(f"`{tensor.name}` is read-only")
    return array


def is_same(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether two arrays of one shape are views of the same elements, in the same order."""
    if one is other:
        return True
    return one.ctypes.data == other.ctypes.data and one.strides == other.strides and one.dtype == other.dtype


def is_plain(array: np.ndarray) -> bool:
    """Whether compiled code can use the array as it is. Alignment to one element is enough."""
    return array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative


def make_readable(tensor: Tensor, given: Any) -> np.ndarray:
    array = check(tensor, given)
    return array if is_plain(array) else copy(tensor, array)


def goes_as_bits(tensor: Tensor) -> bool:
    """NumPy can't hand over the types of `ml_dtypes`, so compiled code takes them as unsigned integers."""
    return tensor.dtype.numpy.isbuiltin == _NOT_NUMPYS


def bits(array: np.ndarray) -> np.ndarray:
    """The array as compiled code takes it. NumPy hands over nothing read-only, so an input is disguised."""
    if not array.flags.writeable:
        array = _wrap_memory(array, array.ctypes.data, array.dtype, array.shape, array.strides)
    return array.view(f"u{array.itemsize}") if array.dtype.isbuiltin == _NOT_NUMPYS else array


def check_range(tensor: Tensor, array: np.ndarray) -> None:
    if tensor.range is None:
        return
    with np.errstate(invalid="ignore"):  # a NaN lies in no range
        low, high = array.min().item(), array.max().item()
    allowed = tensor.range
    if (
        tensor.dtype.is_float and not tensor.dtype.is_narrow
    ):  # an end such as 0.1 stands for its nearest float
        for end in np.array([allowed.low, allowed.high]).astype(array.dtype):
            allowed = allowed.including(float(end))
    if not allowed.low <= low <= high <= allowed.high:
        raise hwdesc.Error(
            f"`{tensor.name}` holds values from {low} to {high}, outside its `range` {tensor.range}, "
            "on which the kernel relies"
        )


def _view_foreign(name: str, given: Any) -> np.ndarray:
    if given.__dlpack_device__()[0] not in _MAIN_MEMORY:
        raise hwdesc.Error(f"`{name}` must be in the processor's memory")
    try:
        return _import(given)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise hwdesc.Error(f"`{name}` can't be read through DLPack: {error}") from None


def _import(given: Any) -> np.ndarray:
    """TVM refuses read-only arrays. NumPy refuses bf16, and makes older producers' arrays read-only."""
    try:
        foreign = tvm_ffi.from_dlpack(given)
    except BufferError:
        return np.from_dlpack(given)
    if foreign.dtype.bits < 8:
        raise TypeError(f"its {foreign.dtype} elements may share bytes; pass an array of `ml_dtypes`")
    dtype = np.dtype(str(foreign.dtype))
    if 0 in foreign.shape:  # its address may be null, which NumPy takes for no address
        return np.empty(tuple(foreign.shape), dtype)
    strides = tuple(stride * dtype.itemsize for stride in foreign.strides)
    return _wrap_memory(foreign, foreign.data_ptr(), dtype, tuple(foreign.shape), strides)


def _wrap_memory(owner: Any, address: int, dtype: np.dtype, shape: tuple, strides: tuple) -> np.ndarray:
    """A writable array over memory that `owner` keeps alive."""
    layout = {"data": (address, False), "shape": shape, "strides": strides, "typestr": f"|V{dtype.itemsize}"}
    return np.asarray(SimpleNamespace(__array_interface__=layout | {"version": 3}, owner=owner)).view(dtype)


def _address(raw: np.ndarray) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(raw.data))  # several times quicker than `raw.ctypes`
