"""ONNX Runtime's operators on weights that are quantized in blocks, after its schemas and its CPU kernels.

Each becomes a dequantization and a standard operator. `unicox.network.blocked` keeps the weights narrow.
"""

from math import prod
from typing import Any

import numpy as np
import tvm
from tvm import te, tirx
from tvm.relax import op

import hwdesc
from hwdesc.model import ceil_div
from unicox.network.readers.onnx.converter import Attributes, Context, Converters, Value, dtype_of, shape_of
from unicox.network.reading import make_constant, view_constant

_BITS = 2, 4, 8
_LEAST_BLOCK = 16
_IN_BYTES = 4  # the `accuracy_level` that lets the other factor be quantized
_LARGEST_BYTE = 127.0


def _matmul(ctx: Context, attributes: Attributes, x: Value, *given: Value) -> Value:
    """ONNX Runtime computes in f32 at any `accuracy_level` where there is a `g_idx` or a float zero point."""
    *constants, bias = (*given, None, None, None)[:5]
    packed, scales, zeros, groups = map(_read_constant, constants, ("B", "scales", "zero_points", "g_idx"))
    if missing := {"K", "N", "block_size"} - attributes.keys():
        raise hwdesc.Error(f"it has no `{min(missing)}`")
    terms, columns, bits, block = attributes["K"], attributes["N"], *_read_format(attributes)
    if attributes.get("weight_prepacked"):
        raise hwdesc.Error("`weight_prepacked` is not supported")
    if shape_of(x)[-1:] != (terms,):
        raise hwdesc.Error(f"its `K` is {terms}, but `A` has the shape {shape_of(x)}")
    shape, dtype = (columns, ceil_div(terms, block)), dtype_of(x)
    codes = _unpack(_reshape(packed, "B", columns, shape[1] * block * bits // 8), bits)
    scales, x = _reshape(scales, "scales", *shape), ctx.cast(x, "float32")
    is_whole = zeros is None or zeros.dtype == np.uint8
    if zeros is None:
        zeros = np.uint8(1 << bits - 1)
    elif is_whole:
        zeros = _unpack(_reshape(zeros, "zero_points", columns, ceil_div(shape[1] * bits, 8)), bits)
        zeros = zeros[:, : shape[1]]
    else:
        zeros = _reshape(zeros, "zero_points", *shape)
    if groups is not None:
        order = _sort_groups(groups.ravel()[:terms], terms, block)
        x, codes = ctx.take(x, order, -1), codes[:, order]
    if attributes.get("accuracy_level") == _IN_BYTES and is_whole and groups is None:
        x = ctx.builder.emit_te(_round_to_bytes, x, block)
    weights = _dequantize(ctx, codes[:, : shape_of(x)[-1]], scales, zeros, 1, block)
    total = ctx.builder.emit(op.matmul(x, op.permute_dims(weights)))
    if bias is not None and shape_of(bias) != (columns,):
        raise hwdesc.Error(f"its `bias` has the shape {shape_of(bias)}, not ({columns},)")
    return ctx.cast(total if bias is None else op.add(total, ctx.cast(bias, "float32")), dtype)


def _gather(
    ctx: Context, attributes: Attributes, data: Value, indices: Value, scales: Value, zeros: Value = None
) -> Value:
    """Unsigned bytes hold several codes each. An index that is out of range gives zeros."""
    codes, table, points = map(_read_constant, (data, scales, zeros), ("data", "scales", "zero_points"))
    axes = attributes.get("gather_axis", 0), attributes.get("quantize_axis", 1)
    if not all(-codes.ndim <= axis < codes.ndim for axis in axes):
        raise hwdesc.Error(f"its axes {axes} don't fit a tensor of rank {codes.ndim}")
    gathered, along = (axis % codes.ndim for axis in axes)
    is_float = codes.dtype.kind == "f"
    is_one_block = is_float and attributes.get("block_size") == 0
    bits, block = (8, codes.shape[along]) if is_one_block else _read_format(attributes)
    if codes.dtype == np.uint8:
        if gathered != 0 or along != codes.ndim - 1:
            raise hwdesc.Error("bytes are gathered along their first axis, and quantized along their last")
        codes = _unpack(codes, bits)
        points = np.uint8(1 << bits - 1) if points is None else _unpack(points, bits)[..., : table.shape[-1]]
    shape = tuple(ceil_div(n, block) if axis == along else n for axis, n in enumerate(codes.shape))
    table = np.broadcast_to(table, shape) if is_float else table
    for name, own in ("scales", table), ("zero_points", points):
        if np.ndim(own) and own.shape != shape:
            raise hwdesc.Error(f"its `{name}` have the shape {own.shape}, not {shape}")
    real = _dequantize(ctx, codes, table, np.int8(0) if points is None else points, along, block)
    return ctx.cast(ctx.builder.emit_te(_take_or_zero, real, indices, gathered), dtype_of(scales))


def _read_format(attributes: Attributes) -> tuple[int, int]:
    bits, block = attributes.get("bits", 4), attributes.get("block_size", 128)
    if bits not in _BITS:
        raise hwdesc.Error(f"its `bits` must be 2, 4 or 8, not {bits}")
    if block < _LEAST_BLOCK or block & block - 1:
        raise hwdesc.Error(f"its `block_size` must be a power of 2 and at least {_LEAST_BLOCK}, not {block}")
    return bits, block


def _read_constant(value: Value | None, name: str) -> Any:
    if value is not None and not isinstance(value, tvm.ir.GenericConst):
        raise hwdesc.Error(f"its `{name}` must be constant")
    return None if value is None else view_constant(value)


def _reshape(array: np.ndarray | None, name: str, *shape: int) -> np.ndarray:
    """Older files store these tensors flat."""
    if array is None:
        raise hwdesc.Error(f"it has no `{name}`")
    if array.size != prod(shape):
        raise hwdesc.Error(f"its `{name}` must have {prod(shape)} elements, not {array.size}")
    return array.reshape(shape)


def _unpack(packed: np.ndarray, bits: int) -> np.ndarray:
    """A byte for each code along the last axis. The first code is in the lowest bits."""
    if packed.dtype != np.uint8:
        raise hwdesc.Error(f"its packed codes must be uint8, not {packed.dtype}")
    codes = np.stack([packed >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)], axis=-1)
    return codes.reshape(*packed.shape[:-1], -1)


def _sort_groups(groups: np.ndarray, terms: int, block: int) -> np.ndarray:
    """The order of the terms in which each group is a block."""
    order = np.argsort(groups, kind="stable")
    if not np.array_equal(groups[order], np.arange(terms) // block):
        raise hwdesc.Error("its `g_idx` must give each block `block_size` terms, and the last one the rest")
    return order


def _dequantize(ctx: Context, codes: np.ndarray, scales: Any, zeros: Any, axis: int, block: int) -> Value:
    def tensor(codes: Any, *tables: Any) -> Any:
        def element(*at: Any) -> Any:
            own = [index // block if number == axis else index for number, index in enumerate(at)]
            scale, zero = (table(*own[: table.ndim]).astype("float32") for table in tables)
            return (codes(*at).astype("float32") - zero) * scale

        return te.compute(codes.shape, element)

    return ctx.builder.emit_te(tensor, *(make_constant(np.asarray(one)) for one in (codes, scales, zeros)))


def _round_to_bytes(x: Any, block: int) -> Any:
    """Each block as multiples of a 127th of its largest magnitude. Zeros fill the last block up."""
    *rows, terms = map(int, x.shape)
    blocks, step = ceil_div(terms, block), te.reduce_axis((0, block), "step")
    zero, most = tirx.const(0, "float32"), tirx.const(_LARGEST_BYTE, "float32")

    def read(row: Any, number: Any, term: Any) -> Any:
        at = number * block + term
        return tirx.if_then_else(at < terms, x(*row, at), zero) if terms % block else x(*row, at)

    def round_one(*at: Any) -> Any:
        above = tirx.call_pure_extern("float32", "fmax", read(at[:-2], *at[-2:]) * inverse(*at[:-1]), -most)
        return tirx.nearbyint(tirx.Min(above, most)).astype("int32").astype("int8")

    def restore(*at: Any) -> Any:
        return codes(*at[:-1], at[-1] // block, at[-1] % block).astype("float32") * scale(
            *at[:-1], at[-1] // block
        )

    shape = [*rows, blocks]
    largest = te.compute(shape, lambda *at: te.max(tirx.abs(read(at[:-1], at[-1], step)), step), "largest")
    inverse = te.compute(shape, lambda *at: tirx.Div(most, largest(*at)), "inverse")
    scale = te.compute(shape, lambda *at: tirx.Div(largest(*at), most), "scale")
    codes = te.compute([*shape, block], round_one, "codes")
    return te.compute([*rows, blocks * block], restore)


def _take_or_zero(data: Any, indices: Any, axis: int) -> Any:
    extent, end = int(data.shape[axis]), axis + indices.ndim

    def element(*at: Any) -> Any:
        index = indices(*at[axis:end]).astype("int64")
        index = tirx.Select(index < 0, index + extent, index)
        inside = tirx.min(tirx.max(index, 0), extent - 1)
        return tirx.Select(index == inside, data(*at[:axis], inside, *at[end:]), tirx.const(0, "float32"))

    return te.compute([*data.shape[:axis], *indices.shape, *data.shape[axis + 1 :]], element)


CONVERTERS: Converters = {"MatMulNBits": _matmul, "GatherBlockQuantized": _gather}
