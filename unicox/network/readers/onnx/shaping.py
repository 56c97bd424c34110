"""The operators that only move entries, where TVM's converter is wrong or refuses in some case."""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import tvm
from tvm import relax, tirx
from tvm.relax import op

import hwdesc
from hwdesc.model import ceil_div
from unicox.network.readers.onnx.converter import (
    Attributes,
    Context,
    Converters,
    Value,
    align_array,
    constant,
    entries,
    read_axes,
    shape_of,
)


def _concat(ctx: Context, attributes: Attributes, *given: Value) -> Value:
    parts = [part for part in given if 0 not in shape_of(part)] or given
    return op.concat(parts, attributes.get("axis", 1)) if len(parts) > 1 else parts[0]


def _one_hot(ctx: Context, attributes: Attributes, indices: Value, depth: Value, values: Value) -> Value:
    [count], axis = map(int, entries(depth, "depth")), attributes.get("axis", -1)
    at = op.expand_dims(ctx.cast(indices, "int64"), axis)
    classes = align_array(np.arange(count), len(shape_of(indices)) + 1, axis)
    is_on = op.logical_or(*(op.equal(at, constant(own, "int64")) for own in (classes, classes - count)))
    return op.where(is_on, *(op.take(values, constant(n, "int64"), 0) for n in (1, 0)))


def _reshape(ctx: Context, attributes: Attributes, x: Value, shape: Value = None) -> Value:
    """Before opset 5, the shape is an attribute."""
    return op.reshape(x, list(attributes["shape"] if shape is None else entries(shape, "shape")))


def _squeeze(ctx: Context, attributes: Attributes, x: Value, axes: Value = None) -> Value:
    return op.squeeze(x, read_axes(attributes, axes) or None)


def _unsqueeze(ctx: Context, attributes: Attributes, x: Value, axes: Value = None) -> Value:
    """In old opsets, ONNX's inference of this shape, and of a squeezed one, takes the axes to be sorted."""
    return op.expand_dims(x, read_axes(attributes, axes))


def _slice(ctx: Context, attributes: Attributes, x: Value, *given: Value) -> Value:
    names = "starts", "ends", "axes", "steps"
    inputs = dict(zip(names, given, strict=False))
    starts, ends, axes, steps = (attributes.get(name) or entries(inputs.get(name), name) for name in names)
    for n, axis in enumerate(axes or range(len(starts))):
        extent, step = shape_of(x)[axis], steps[n] if steps else 1
        kept = range(extent)[max(starts[n], -extent) : ends[n] : step]
        kept = range(kept.start, kept.start + len(kept)) if len(kept) < 2 else kept
        stop = kept.stop if kept.stop >= 0 else -extent - 1
        x = ctx.builder.emit(op.strided_slice(x, [axis], [kept.start], [stop], [kept.step]))
    return x


def _gather_nd(ctx: Context, attributes: Attributes, x: Value, at: Value) -> Value:
    return ctx.by_tvm("GatherND", attributes, x, ctx.cast(at, "int64"))


def _scatter_nd(ctx: Context, attributes: Attributes, x: Value, at: Value, updates: Value) -> Value:
    """PyTorch writes back a slice that is the whole tensor as a scatter to each index in turn."""
    reduction = _read_reduction(attributes)
    if isinstance(at, tvm.ir.GenericConst) and reduction == "update" and shape_of(updates) == shape_of(x):
        places = np.moveaxis(np.indices(shape_of(at)[:-1]), 0, -1)
        if np.array_equal(at.value.numpy(), places):
            return updates
    return x if 0 in shape_of(updates) else op.scatter_nd(x, at, updates, reduction)


def _scatter_elements(ctx: Context, attributes: Attributes, x: Value, at: Value, updates: Value) -> Value:
    axis, reduction = attributes.get("axis", 0), _read_reduction(attributes)
    return x if 0 in shape_of(updates) else op.scatter_elements(x, at, updates, axis, reduction)


def _read_reduction(attributes: Attributes) -> str:
    return attributes.get("reduction", "none").replace("none", "update")


def _scatter_rows(
    ctx: Context, attributes: Attributes, cache: Value, rows: Value, start: Value = None
) -> Value:
    """Each sample's rows go into its cache from its own start on. A negative one is out of range."""
    shape, mode = shape_of(cache), attributes.get("mode", "linear")
    axis = range(len(shape))[attributes.get("axis", -2)]
    batch, count, extent = shape[0], shape_of(rows)[axis], shape[axis]
    if mode not in ("linear", "circular"):
        raise hwdesc.Error(f"`{mode}` is no `mode`")
    if not axis or count > extent or (start is not None and shape_of(start) != (batch,)):
        raise hwdesc.Error(
            "it needs an axis after the first, room for the update, and an index for each sample"
        )
    if 0 in shape_of(rows):
        return cache

    def place(start: Any, row: Any, sample: Any, is_row: Any) -> Any:
        if mode == "circular":
            return tirx.Select(is_row, (start % extent + row) % extent, sample)
        is_inside = tirx.all(start >= 0, start < extent)
        return tirx.Select(is_row, tirx.Select(is_inside, start + row, tirx.IntImm("int64", extent)), sample)

    start = op.reshape(constant(np.zeros(batch), "int64") if start is None else start, [batch, 1, 1])
    grid = constant(np.arange(count)[:, None], "int64"), constant(np.arange(batch)[:, None, None], "int64")
    at = ctx.elementwise(place, start, *grid, constant([False, True], "bool"))
    order = [0, axis, *(other for other in range(1, len(shape)) if other != axis)]
    cache, rows = (ctx.builder.emit(op.permute_dims(one, order)) for one in (cache, rows))
    return op.permute_dims(op.scatter_nd(cache, at, rows), np.argsort(order).tolist())


def _split(ctx: Context, attributes: Attributes, x: Value, split: Value = None) -> Value:
    """Without lengths, the parts are equal but for the last."""
    axis = attributes.get("axis", 0)
    extent = shape_of(x)[axis]
    equal = np.diff(np.minimum(np.arange(ctx.outputs + 1) * ceil_div(extent, ctx.outputs), extent)).tolist()
    lengths = attributes.get("split") or entries(split, "split") or equal
    if sum(lengths) != extent or min(lengths) < 0:
        raise hwdesc.Error(f"parts of {list(lengths)} entries don't make up {extent}")
    ends = pairwise(accumulate(lengths, initial=0))
    return relax.Tuple([op.strided_slice(x, [axis], [start], [stop]) for start, stop in ends])


CONVERTERS: Converters = {
    "Concat": _concat,
    "OneHot": _one_hot,
    "Reshape": _reshape,
    "Slice": _slice,
    "Split": _split,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "GatherND": _gather_nd,
    "Scatter": _scatter_elements,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_nd,
    "TensorScatter": _scatter_rows,
}
