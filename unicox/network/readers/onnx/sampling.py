"""`GridSample` as one gather of every tap, whose indices lie inside the image whatever the grid holds."""

from functools import reduce
from math import prod
from typing import Any

import numpy as np
from tvm import tirx
from tvm.relax import op

import hwdesc
from unicox.network.readers.onnx.converter import (
    Attributes,
    Context,
    Converters,
    Value,
    align_array,
    constant,
    dtype_of,
    shape_of,
)

_OFFSETS = {"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}
_FARTHEST = 2.0**30  # of a coordinate, so that its cast to an integer is defined
_CUBIC = -0.75


def _sample(ctx: Context, attributes: Attributes, x: Value, grid: Value) -> Value:
    """Tensors of taps have the axes: batch, channel, a tap for each axis of the image, and point."""
    mode = attributes.get("mode", "linear").removeprefix("bi")
    padding, corners = attributes.get("padding_mode", "zeros"), attributes.get("align_corners", 0)
    if mode not in _OFFSETS or padding not in ("zeros", "border", "reflection"):
        raise hwdesc.Error(f"`{mode}` with `{padding}` is not a supported sampling mode")
    (batch, channels, *extents), points, rank = shape_of(x), shape_of(grid)[1:-1], shape_of(grid)[-1]
    real = dtype_of(x) if "float" in dtype_of(x) else "float32"
    places, weights, insides = [], [], []
    for axis, extent in enumerate(extents):
        coordinates = op.take(grid, constant(rank - 1 - axis, "int64"), -1)
        given = op.reshape(coordinates, [batch, 1, *[1] * rank, prod(points)])
        at = ctx.elementwise(lambda one, n=extent: _denormalize(one, n, corners), given)
        offsets = align_array(np.array(_OFFSETS[mode]), rank + 3, axis + 2)
        first = op.round(at) if mode == "nearest" else op.floor(at)
        tap = ctx.builder.emit(ctx.elementwise(_to_index, first) + constant(offsets, "int64"))
        inside = ctx.elementwise(lambda i, n=extent: _pad(i, n, padding, corners), tap)
        distance = op.abs(at - first - constant(offsets, dtype_of(grid)))
        places.append(inside * constant(prod(extents[axis + 1 :]), "int64"))
        weight = ctx.elementwise(_cubic if mode == "cubic" else lambda d: 1 - d, distance)
        weights.append(ctx.cast(weight, real))
        insides.append(op.equal(tap, inside))
    taps = [batch, channels, *[len(_OFFSETS[mode])] * rank, prod(points)]
    flat = op.reshape(op.broadcast_to(reduce(op.add, places), taps), [batch, channels, prod(taps[2:])])
    found = op.reshape(op.gather_elements(op.reshape(x, [batch, channels, -1]), flat, 2), taps)
    if padding == "zeros":
        found = op.where(reduce(op.logical_and, insides), found, constant(0, dtype_of(x)))
    if mode != "nearest":
        total = op.sum(reduce(op.multiply, weights, ctx.cast(found, real)), list(range(2, 2 + rank)))
        found = ctx.cast(total, dtype_of(x))
    return op.reshape(found, [batch, channels, *points])


def _denormalize(coordinate: Any, extent: int, corners: int) -> Any:
    if corners:
        return tirx.Mul((coordinate + 1) / 2, tirx.const(extent - 1, coordinate.ty.dtype))
    return ((coordinate + 1) * extent - 1) / 2


def _to_index(whole: Any) -> Any:
    far = tirx.const(_FARTHEST, whole.ty.dtype)
    return tirx.Select(whole > -far, tirx.Min(whole, far), -far).astype("int64")


def _pad(index: Any, extent: int, padding: str, corners: int) -> Any:
    """Map an index outside the image to the entry that stands for it."""
    if padding != "reflection" or extent == 1:
        return tirx.min(tirx.max(index, 0), extent - 1)
    period = 2 * extent - 2 * corners
    return tirx.min(index % period, period - 1 + corners - index % period)


def _cubic(distance: Any) -> Any:
    near = ((_CUBIC + 2) * distance - (_CUBIC + 3)) * distance * distance + 1
    return tirx.Select(distance <= 1, near, _CUBIC * (distance - 1) * (distance - 2) * (distance - 2))


CONVERTERS: Converters = {"GridSample": _sample}
