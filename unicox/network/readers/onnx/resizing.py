"""`Resize` and `Pad`, axis by axis, through tables of the entries that each output reads.

Coordinates are f32, rounded step by step as in ONNX Runtime's `upsamplebase.h`. Models are trained with such
coordinates, and exact ones would pick another nearest pixel at a scale like 0.2.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce

import numpy as np
from tvm import topi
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
    entries,
    shape_of,
)

_TIE = 1e-6  # how far from a half a coordinate still counts as one
_ROUNDINGS: Mapping[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5 - _TIE),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}
_REACHES = {"linear": 1, "cubic": 2}
_CROP = "tf_crop_and_resize"


def _resize(
    ctx: Context,
    attributes: Attributes,
    x: Value,
    roi: Value = None,
    scales: Value = None,
    sizes: Value = None,
) -> Value:
    if ctx.opset < 11:
        return _upsample(ctx, attributes, x, roi)
    constants = entries(roi, "roi"), entries(scales, "scales"), entries(sizes, "sizes")
    return _resize_axes(ctx, attributes, x, *constants)


def _upsample(ctx: Context, attributes: Attributes, x: Value, scales: Value = None) -> Value:
    """Before opset 7, only the height and the width have a scale."""
    mode = attributes.get("mode", "nearest").replace("bilinear", "linear")
    old = {"coordinate_transformation_mode": "asymmetric", "mode": mode}
    sides = [1, 1, attributes.get("height_scale", 1), attributes.get("width_scale", 1)]
    return _resize_axes(ctx, old, x, [], attributes.get("scales") or entries(scales, "scales") or sides, [])


def _resize_axes(
    ctx: Context,
    attributes: Attributes,
    x: Value,
    roi: Sequence[float],
    scales: Sequence[float],
    sizes: Sequence[int],
) -> Value:
    shape, dtype = shape_of(x), dtype_of(x)
    axes = [axis % len(shape) for axis in attributes.get("axes", range(len(shape)))]
    extents = [shape[axis] for axis in axes]
    if not sizes:
        ratios = list(map(np.float32, scales))
        sizes = [int(ratio * extent) for ratio, extent in zip(ratios, extents, strict=True)]
    else:
        ratios = [np.float32(size) / np.float32(extent) for size, extent in zip(sizes, extents, strict=True)]
        if (policy := attributes.get("keep_aspect_ratio_policy", "stretch")) != "stretch":
            ratios = [{"not_larger": min, "not_smaller": max}[policy](ratios)] * len(axes)
            sizes = [int(float(ratios[0] * extent) + 0.5) for extent in extents]
    how = attributes.get("coordinate_transformation_mode", "half_pixel")
    crops = np.reshape(roi, (2, -1)).T.tolist() if how == _CROP and roi else [[0, 1]] * len(axes)
    is_nearest, inside = attributes.get("mode", "nearest") == "nearest", np.True_
    x = x if is_nearest or "float" in dtype else ctx.cast(x, "float32")
    for axis, extent, size, ratio, crop in zip(axes, extents, sizes, ratios, crops, strict=True):
        if size == extent and ratio == 1 and crop == [0, 1]:
            continue
        at = _coordinates(how, extent, size, ratio, crop).astype(np.float32).astype(float)
        if how == _CROP:
            inside = inside & align_array((at >= 0) & (at <= extent - 1), len(shape), axis)
        if is_nearest:
            usual = "round_prefer_floor" if ctx.opset >= 11 else "ceil" if ratio < 1 else "floor"
            nearest = _ROUNDINGS[attributes.get("nearest_mode", usual)](at)
            x = ctx.take(x, nearest.clip(0, extent - 1), axis)
        else:
            terms = (
                ctx.take(x, indices, axis) * constant(align_array(weights, len(shape), axis), dtype_of(x))
                for indices, weights in zip(*_taps(attributes, at, extent, ratio), strict=True)
                if weights.any()
            )
            x = ctx.builder.emit(reduce(operator.add, terms))
    if dtype_of(x) != dtype:
        x = ctx.cast(op.clip(op.round(x), float(np.iinfo(dtype).min), float(np.iinfo(dtype).max)), dtype)
    outside = constant(attributes.get("extrapolation_value", 0), dtype)
    return x if inside.all() else op.where(constant(inside, "bool"), x, outside)


def _coordinates(how: str, extent: int, size: int, ratio: np.float32, crop: Sequence[float]) -> np.ndarray:
    """Where each output lies in the input."""
    at, (low, high) = np.arange(size, dtype=np.float32), np.array(crop, np.float32)
    centres = (at + 0.5) / ratio
    if how in ("align_corners", _CROP) and abs(ratio * extent - size) > 1e-6 * size:
        raise hwdesc.Error(
            f"`{how}` needs a whole number as the new length, and {extent} becomes {ratio * extent:g}"
        )
    match how:
        case "pytorch_half_pixel" | "align_corners" if size == 1:
            return at
        case "half_pixel" | "pytorch_half_pixel":
            return centres - 0.5
        case "half_pixel_symmetric":
            return extent / 2 * (1 - size / (ratio * extent)) + (at.astype(float) + 0.5) / ratio - 0.5
        case "tf_half_pixel_for_nn":
            return centres
        case "asymmetric":
            return at / ratio
        case "tf_crop_and_resize" if size == 1:
            return at + (low + high) / 2 * (extent - 1)
        case "align_corners" | "tf_crop_and_resize":
            return low * (extent - 1) + at * (high - low) * (extent - 1) / (size - 1)
    raise hwdesc.Error(f"`{how}` is no `coordinate_transformation_mode`")


def _taps(attributes: Attributes, at: np.ndarray, extent: int, ratio: np.float32) -> tuple[np.ndarray, ...]:
    """Indices and weights, with a row for each tap and a column for each output."""
    stretch = min(float(ratio), 1) if attributes.get("antialias") else 1
    reach, a = int(np.ceil(_REACHES[attributes["mode"]] / stretch)), attributes.get("cubic_coeff_a", -0.75)
    indices = np.add.outer(np.arange(1 - reach, reach + 1), np.floor(at))
    d = np.abs(indices - at) * stretch
    if attributes["mode"] == "linear":
        weights = np.maximum(1 - d, 0)
    else:
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) ** 2
        weights = np.select([d <= 1, d < 2], [near, far])
    if attributes.get("exclude_outside"):
        weights *= (indices >= 0) & (indices < extent)
    totals = weights.sum(axis=0)
    return indices.clip(0, extent - 1), weights / np.where(totals == 0, 1, totals)


def _pad(
    ctx: Context,
    attributes: Attributes,
    x: Value,
    pads: Value = None,
    fill: Value = None,
    axes: Value = None,
) -> Value:
    """A negative amount crops, and what is cropped isn't repeated."""
    rank, mode = len(shape_of(x)), attributes.get("mode", "constant")
    ends, every = np.zeros((2, rank), int), list(range(rank))
    amounts = attributes.get("pads" if ctx.opset > 1 else "paddings") or entries(pads, "pads")
    ends[:, entries(axes, "axes") or every] = np.reshape(amounts, (2, -1))
    (begin, cut), (before, after) = np.maximum(-ends, 0), np.maximum(ends, 0).tolist()
    if mode == "constant" and any(before + after):
        fill = constant(attributes.get("value", 0), dtype_of(x)) if fill is None else fill
        fill = ctx.builder.emit(op.reshape(fill, []))
        if 0 in shape_of(x):
            return op.broadcast_to(fill, (shape_of(x) + ends.sum(axis=0)).tolist())
        x = ctx.builder.emit_te(lambda x, fill: topi.nn.pad(x, before, after, fill()), x, fill)
    if (ends < 0).any():
        x = ctx.builder.emit(op.strided_slice(x, every, begin.tolist(), (shape_of(x) - cut).tolist()))
    for axis, extent in enumerate(() if mode == "constant" else shape_of(x)):
        x = ctx.take(x, np.pad(np.arange(extent), (before[axis], after[axis]), mode), axis)
    return x


CONVERTERS: Converters = {"Pad": _pad, "Resize": _resize, "Upsample": _upsample}
