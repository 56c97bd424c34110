"""ONNX's quantized operators in Relax, with the arithmetic of ONNX's reference, rounding for rounding.

Products are written as products of centred integers. `unicox.network.integers` moves the zero points out.
`CONTRIBUTED` has those that ONNX Runtime's quantizer writes in its own domain.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
from tvm import relax, te, tirx
from tvm.relax import op

import hwdesc
from hwdesc.model import BY_LONG_NAME
from unicox.network.legalizers import reduce_past_nan
from unicox.network.readers.onnx import blocked
from unicox.network.readers.onnx.converter import Attributes, Context, Converters, Value, dtype_of, shape_of

OF_CODES = "DequantizeLinear", "GatherBlockQuantized"  # they take narrow constants, and are never folded
_QUANTIZED = "int8", "uint8", "int16", "uint16"


def _map(ctx: Context, compute: Callable[..., Any], main: Value, *parameters: Value) -> Value:
    """An elementwise block on `main`, whose scales and zero points must broadcast to its shape."""
    main, *rest = map(ctx.builder.normalize, (main, *parameters))
    rest = [op.reshape(one, []) if set(shape_of(one)) == {1} else one for one in rest]
    for shape in (shape_of(ctx.builder.normalize(one)) for one in rest):
        if np.broadcast_shapes(shape_of(main), shape) != shape_of(main):
            raise hwdesc.Error(f"a scale or zero point of shape {shape} doesn't fit {shape_of(main)}")
    return ctx.elementwise(compute, main, *rest)


def _spread(ctx: Context, parameter: Value, data: Value, attributes: Attributes) -> Value:
    shape, axis, block = shape_of(data), attributes.get("axis", 1), attributes.get("block_size", 0)
    if not block or np.prod(shape_of(parameter)) == 1:
        return ctx.align(parameter, len(shape), axis)
    return op.strided_slice(op.repeat(parameter, block, axis), [axis], [0], [shape[axis]])


def _centre(ctx: Context, data: Value, zero: Value | None, axis: int) -> Value:
    if zero is None:
        return ctx.elementwise(lambda x: x.astype("int32"), data)
    zero = ctx.align(zero, len(shape_of(data)), axis)
    return _map(ctx, lambda x, z: x.astype("int32") - z.astype("int32"), data, zero)


def _zero(given: Value | None, dtype: str) -> Value:
    return relax.const(0, dtype) if given is None else given


def _saturate(real: Any, zero: Any, dtype: str) -> Any:
    """Rounds with ties to even, adds the zero point and saturates. As in ONNX Runtime, NaN saturates low."""
    limits, zero = np.iinfo(dtype), zero.astype("int32")
    low, high = ((end - zero).astype(real.ty.dtype) for end in (int(limits.min), int(limits.max)))
    above = tirx.call_pure_extern(real.ty, "fmax", real, low)
    return (tirx.nearbyint(tirx.Min(above, high)).astype("int32") + zero).astype(dtype)


def widen_constant(given: Any) -> Any:
    """A constant of narrow integers as signed bytes, and one of narrow floats as f32. No value changes."""
    dtype = BY_LONG_NAME.get(given.dtype.name) if isinstance(given, np.ndarray) else None
    return given.astype(np.float32 if dtype.is_float else np.int8) if dtype and dtype.is_narrow else given


def _quantize(
    ctx: Context, attributes: Attributes, x: Value, scale: Value, zero: Value | None = None
) -> Value:
    declared = onnx.helper.tensor_dtype_to_np_dtype(attributes.get("output_dtype") or onnx.TensorProto.UINT8)
    zero = _zero(zero, "uint8" if zero is not None or declared.name not in _QUANTIZED else declared.name)
    if (dtype := dtype_of(zero) if declared.name in _QUANTIZED else declared.name) not in _QUANTIZED:
        raise hwdesc.Error(f"the type {dtype} is not supported")
    precision = attributes.get("precision")
    usual = np.result_type(dtype_of(x), dtype_of(scale))
    real = (onnx.helper.tensor_dtype_to_np_dtype(precision) if precision else usual).name
    wide = "float32" if real == "float16" else real

    def element(x: Any, scale: Any, zero: Any) -> Any:
        return _saturate(tirx.Div(x.astype(real), scale.astype(real)).astype(wide), zero, dtype)

    return _map(ctx, element, x, _spread(ctx, scale, x, attributes), _spread(ctx, zero, x, attributes))


def _dequantize(
    ctx: Context, attributes: Attributes, x: Value, scale: Value, zero: Value | None = None
) -> Value:
    declared = attributes.get("output_dtype")
    dtype = onnx.helper.tensor_dtype_to_np_dtype(declared).name if declared else dtype_of(scale)
    exact = "float32" if dtype_of(x) == "float32" else "int32"

    def element(x: Any, scale: Any, zero: Any) -> Any:
        centred = x.astype(exact) - zero.astype(exact)
        return (centred.astype("float32") * scale.astype("float32")).astype(dtype)

    parameters = (_spread(ctx, one, x, attributes) for one in (scale, _zero(zero, dtype_of(x))))
    return _map(ctx, element, x, *parameters)


def _quantize_dynamically(ctx: Context, attributes: Attributes, x: Value) -> Value:
    """A NaN makes the maximum NaN, and so the scale."""

    def step(low: Any, high: Any) -> Any:
        span = tirx.max(high, 0.0) - tirx.min(low, 0.0)
        one, steps = tirx.FloatImm("float32", 1), tirx.FloatImm("float32", 255)
        return tirx.Select(span <= 0.0, one, tirx.Div(span, steps))

    def zero_point(low: Any, scale: Any) -> Any:
        return _saturate(tirx.Div(-tirx.min(low, 0.0), scale), tirx.IntImm("int32", 0), "uint8")

    least = ctx.builder.emit_te(lambda own: reduce_past_nan(te.min, own, range(own.ndim)), x)
    low = ctx.builder.emit(op.reshape(least, []))
    scale = _map(ctx, step, low, op.max(x))
    zero = _map(ctx, zero_point, low, scale)
    return relax.Tuple([_quantize(ctx, {}, x, scale, zero), scale, zero])


def _matmul(
    ctx: Context, attributes: Attributes, a: Value, b: Value, a_zero: Value = None, b_zero: Value = None
) -> Value:
    return ctx.builder.emit(op.matmul(_centre(ctx, a, a_zero, -2), _centre(ctx, b, b_zero, -1)))


def _conv(
    ctx: Context,
    attributes: Attributes,
    x: Value,
    w: Value,
    x_zero: Value = None,
    w_zero: Value = None,
    bias: Value = None,
) -> Value:
    return ctx.convert("Conv", attributes, _centre(ctx, x, x_zero, 1), _centre(ctx, w, w_zero, 0), bias)


def _multiplier(ctx: Context, a_scale: Value, b_scale: Value, y_scale: Value) -> Value:
    return ctx.builder.emit(op.divide(op.multiply(a_scale, b_scale), y_scale))


def _linear_matmul(ctx: Context, attributes: Attributes, *given: Value) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = given

    def element(total: Any, multiplier: Any, zero: Any) -> Any:
        return _saturate(total.astype("float64") * multiplier.astype("float64"), zero, dtype_of(y_zero))

    total = _matmul(ctx, attributes, a, b, a_zero, b_zero)
    multiplier = _multiplier(ctx, ctx.align(a_scale, 2, 0), b_scale, y_scale)
    return _map(ctx, element, total, multiplier, y_zero)


def _linear_conv(ctx: Context, attributes: Attributes, *given: Value) -> Value:
    """The reference adds the zero point before it rounds here, which moves a tie if that is odd."""
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *bias = given

    def element(total: Any, multiplier: Any, zero: Any) -> Any:
        real = total.astype("float64") * multiplier.astype("float64") + zero.astype("float64")
        return _saturate(real, tirx.IntImm("int32", 0), dtype_of(y_zero))

    multiplier = _multiplier(ctx, x_scale, ctx.align(w_scale, len(shape_of(x)), 1), y_scale)
    return _map(ctx, element, _conv(ctx, attributes, x, w, x_zero, w_zero, *bias), multiplier, y_zero)


def _gemm(ctx: Context, attributes: Attributes, *given: Value) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, bias, y_scale, y_zero = (*given, None, None, None)[:9]
    a, b = (
        ctx.builder.emit(op.permute_dims(m)) if attributes.get(flag) else m
        for m, flag in ((a, "transA"), (b, "transB"))
    )
    total = _matmul(ctx, attributes, a, b, a_zero, b_zero)
    scale = op.multiply(op.multiply(a_scale, b_scale), relax.const(attributes.get("alpha", 1.0), "float32"))
    total = total if bias is None else op.add(total, bias)
    real = _map(ctx, lambda t, s: t.astype("float32") * s, total, scale)
    return real if y_scale is None else _quantize(ctx, {}, real, y_scale, y_zero)


def _in_floats(kind: str, ctx: Context, attributes: Attributes, *given: Value) -> Value:
    """A standard operator between quantizations. Each tensor comes with its scale and zero point."""
    if attributes.get("channels_last"):
        raise hwdesc.Error("`channels_last` is not supported")
    given = (*given, None) if len(given) % 3 == 1 else given
    result, triples = (given[:2], given[2:]) if kind == "Concat" else (given[-2:], given[:-2])
    reals = [_dequantize(ctx, {}, *triples[at : at + 3]) for at in range(0, len(triples), 3)]
    real = ctx.convert(kind, attributes, *reals)
    return _quantize(ctx, {}, real, result[0], _zero(result[1], dtype_of(triples[0])))


def _softmax(
    ctx: Context, attributes: Attributes, x: Value, scale: Value, zero: Value, y_scale: Value, y_zero: Value
) -> Value:
    real, axis = _dequantize(ctx, {}, x, scale, zero), attributes.get("axis", -1) % len(shape_of(x))
    if attributes.get("opset", 13) < 13:
        real = op.reshape(real, [*shape_of(x)[:axis], -1])
    real = ctx.builder.emit(op.reshape(op.nn.softmax(real, axis), shape_of(x)))
    return _quantize(ctx, {}, real, y_scale, y_zero)


def _where(ctx: Context, attributes: Attributes, condition: Value, *given: Value) -> Value:
    sides = (_dequantize(ctx, {}, *given[at : at + 3]) for at in (0, 3))
    return _quantize(ctx, {}, ctx.builder.emit(op.where(condition, *sides)), *given[6:])


STANDARD: Converters = {
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": _quantize_dynamically,
    "MatMulInteger": _matmul,
    "ConvInteger": _conv,
    "QLinearMatMul": _linear_matmul,
    "QLinearConv": _linear_conv,
}
CONTRIBUTED: Converters = {
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    **blocked.CONVERTERS,
    "QGemm": _gemm,
    "QLinearSoftmax": _softmax,
    "QLinearWhere": _where,
    **{
        f"QLinear{kind}": partial(_in_floats, kind)
        for kind in ("Add", "AveragePool", "Concat", "GlobalAveragePool", "LeakyRelu", "Mul", "Sigmoid")
    },
}
