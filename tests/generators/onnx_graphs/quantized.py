"""Recipes for quantized operators, and for float operators between dequantizing and quantizing."""

import math

import numpy as np
from generators.onnx_graphs.draft import code_of, recipe, rounded
from generators.onnx_graphs.images import draw_filter, draw_image, draw_window
from generators.onnx_graphs.products import draw_columns, draw_right_shape
from generators.onnx_graphs.values import Range, is_within, require

_BYTES = "uint8", "int8"
_IN_QDQ_FORM = (
    *("Conv", "MatMul", "Gemm") * 4,
    *("Add", "Mul", "AveragePool", "MaxPool", "GlobalAveragePool", "Concat", "ConvTranspose", "Softmax"),
    *("Sigmoid", "Transpose", "Reshape", "Pad", "Resize", "ReduceMean", "LeakyRelu"),
)


def _draw_scale(d, shape=(), dtype="float32", around=0.03):
    """A power of two makes ties."""
    scale = around * d.rng.uniform(0.5, 2, shape)
    return d.given(2 ** np.round(np.log2(scale)) if d.chance(0.3) else scale, dtype)


def _draw_zero(d, dtype, shape=()):
    limits = np.iinfo(dtype)
    anywhere = d.rng.integers(limits.min, limits.max + 1, shape)
    usual = np.full(shape, d.pick(0, (limits.min + limits.max + 1) // 2, limits.min))
    return d.given(d.pick(anywhere, usual), dtype)


def _draw_granularity(d, x):
    """The attributes and the shape of scales for a whole tensor, for each channel or for blocks."""
    if not x.rank or not d.has("axis") or d.chance(0.4):
        return {}, ()
    axis, shape = d.axis(x.rank), list(x.shape)
    if not d.has("block_size") or x.rank < 2 or d.chance(0.5):
        return {"axis": axis} if axis != 1 else {}, (shape[axis],)
    block = d.pick(2, 4, 16)
    shape[axis] = math.ceil(shape[axis] / block)
    return {"axis": axis, "block_size": block}, tuple(shape)


def _allow_a_step(d, results):
    """The specification doesn't fix the type or the order in which scales are applied."""
    d.tensors.remove(results[0])
    return [d.record(results[0].name, results[0].value, 1.0)]


@recipe("QuantizeLinear", turns=3)
def quantize(d):
    x = d.main(types=["float32"] + ["float16"] * (d.opset >= 19), empty=True)
    require(not np.isnan(x.value).any())  # no integer stands for a NaN
    attributes, shape = _draw_granularity(d, x)
    dtype = d.pick(*_BYTES, *("int16", "uint16") * (d.opset >= 21))
    zero = _draw_zero(d, dtype, shape) if d.chance(0.8) else None
    attributes |= {} if zero else d.some(output_dtype=code_of(dtype))
    return d.add([x, _draw_scale(d, shape, x.dtype, d.pick(0.03, 1)), zero], attributes)


@recipe("DequantizeLinear", turns=3)
def dequantize(d):
    x = d.main(empty=True)
    attributes, shape = _draw_granularity(d, x)
    zero = _draw_zero(d, x.dtype, shape) if x.dtype != "int32" and d.chance(0.8) else None
    if d.last is None and d.opset >= 21 and d.chance(0.3):
        dtype = d.pick("int4", "uint4", *("int2", "uint2") * (d.opset >= 25))
        x, zero = (d.constant(d.rng.integers(0, 16, own).astype(dtype), dtype) for own in (x.shape, shape))
    scale = _draw_scale(d, shape, d.pick("float32", "float32", "float16") if d.opset >= 19 else "float32")
    return d.add([x, scale, zero], attributes, lambda _, arrays, y: 2 * np.abs(y.astype(float)))


@recipe("DynamicQuantizeLinear")
def quantize_dynamically(d):
    x = d.main(values=Range.FINITE, exact=True)
    require(x.value.any())  # the formula divides by the range
    return d.add([x], count=3)


@recipe("MatMulInteger", turns=2)
def integer_matmul(d):
    a = d.main((1, 4), exact=True)
    b = d.operand(draw_right_shape(d, a.shape), d.pick(*_BYTES))
    a_zero = _draw_zero(d, a.dtype, d.pick((), (), a.shape[:1] if a.rank == b.rank == 2 else ()))
    b_zero = _draw_zero(d, b.dtype, d.pick((), b.shape[1:] if b.rank == 2 else ()))
    return d.add([a, b, d.pick(a_zero, a_zero, None), d.pick(b_zero, b_zero, None)])


@recipe("com.microsoft.MatMulInteger16")
def wide_integer_matmul(d):
    a = d.main((2, 3), types=["int16"], exact=True)
    return d.add([a, d.operand((a.shape[-1], draw_columns(d)), "int16", Range.FINITE)])


@recipe("ConvInteger", turns=2)
def integer_convolution(d):
    x = draw_image(d, Range.ANY)
    require(x.is_exact)
    attributes, shape = draw_filter(d, x)
    w = d.operand(shape, d.pick(*_BYTES))
    zeros = _draw_zero(d, x.dtype), _draw_zero(d, w.dtype, d.pick((), shape[:1]))
    return d.add([x, w, *(zero if d.chance(0.7) else None for zero in zeros)], attributes)


def _with_parameters(d, x, shape=()):
    require(x.is_exact)
    return [x, _draw_scale(d, shape), _draw_zero(d, x.dtype, shape)]


def _draw_result_parameters(d, dtype, terms):
    return [_draw_scale(d, around=0.1 * math.sqrt(terms)), _draw_zero(d, dtype)]


@recipe("QLinearMatMul", turns=2)
def linear_matmul(d):
    a = d.main((2, 4))
    b = d.operand(draw_right_shape(d, a.shape), d.pick(*_BYTES))
    right = _with_parameters(d, b, d.pick((), b.shape[1:] if b.rank == 2 else ()))
    operands = _with_parameters(d, a) + right + _draw_result_parameters(d, a.dtype, a.shape[-1])
    return _allow_a_step(d, d.add(operands))


@recipe("QLinearConv", turns=2)
def linear_convolution(d):
    x = draw_image(d, Range.ANY)
    attributes, shape = draw_filter(d, x)
    w = d.operand(shape, d.pick(*_BYTES))
    operands = _with_parameters(d, x) + _with_parameters(d, w, d.pick((), shape[:1]))
    operands += _draw_result_parameters(d, x.dtype, math.prod(shape[1:]))
    bias = d.given(d.rng.integers(-5000, 5000, shape[:1]), "int32") if d.chance(0.6) else None
    return _allow_a_step(d, d.add([*operands, bias], attributes))


def _draw_blocks(d, rows, terms, block, bits):
    """Packed codes with a row of blocks for each of so many rows, their scales, and maybe zero points."""
    blocks = math.ceil(terms / block)
    codes = d.constant(d.rng.integers(0, 256, (rows, blocks, block * bits // 8)), "uint8")
    zeros = d.rng.integers(0, 256, (rows, math.ceil(blocks * bits / 8)))
    scales = d.constant(d.rng.normal(0, 2.0**-bits, (rows, blocks)), "float32")
    return codes, scales, d.constant(zeros, "uint8") if d.chance(0.5) else None


@recipe("com.microsoft.MatMulNBits")
def multiply_blocks(d):
    x, columns = d.main((1, 3), Range.TAME, ["float32"]), draw_columns(d)
    form = {"K": x.shape[-1], "N": columns, "block_size": d.pick(16, 32), "bits": d.pick(4, 4, 8)}
    codes, scales, zeros = _draw_blocks(d, columns, form["K"], form["block_size"], form["bits"])
    most = 2 ** form["bits"] * np.abs(scales.value).max()
    return d.add(
        [x, codes, scales, zeros],
        form,
        lambda _, arrays, y: 8 * most * np.abs(arrays[0]).sum(-1, keepdims=True),
    )


@recipe("com.microsoft.GatherBlockQuantized")
def gather_blocks(d):
    require(d.last is None)
    rows, form = d.between(1, 9), {"block_size": 16, "bits": d.pick(2, 4, 8)}
    _, scales, zeros = _draw_blocks(d, rows, terms := 16 * d.between(1, 3), 16, form["bits"])
    codes = d.constant(d.rng.integers(0, 256, (rows, terms * form["bits"] // 8)), "uint8")
    indices = d.given(d.rng.integers(-rows, rows, d.shape(0, 2)), d.pick("int32", "int64"))
    return d.add([codes, indices, scales, zeros], form)


@recipe("com.microsoft.QGemm")
def linear_gemm(d):
    a, columns = d.main((2, 2), types=_BYTES), draw_columns(d)
    flags = {"transA": d.pick(0, 0, 1), "transB": d.pick(0, 1), "alpha": d.pick(1.0, 0.5)}
    depth = a.shape[1 - flags["transA"]]
    b = d.operand((columns, depth) if flags["transB"] else (depth, columns), d.pick("int8", a.dtype))
    operands = _with_parameters(d, a) + _with_parameters(d, b, d.pick((), (columns,)))
    operands.append(d.given(d.rng.integers(-5000, 5000, columns), "int32") if d.chance(0.6) else None)
    if d.chance(0.3):
        return d.add(operands, flags, lambda _, arrays, y: 4 * np.abs(y))
    return _allow_a_step(d, d.add(operands + _draw_result_parameters(d, a.dtype, depth), flags))


@recipe(" ".join(f"com.microsoft.QLinear{name}" for name in ("Add", "Concat", "Mul", "Where")))
def linear_pair(d):
    x, name = d.main((1, 4), types=_BYTES), d.kind.removeprefix("com.microsoft.QLinear")
    y = d.operand(x.shape if name == "Concat" else d.narrower(x.shape), x.dtype)
    pair, result = _with_parameters(d, x) + _with_parameters(d, y), _draw_result_parameters(d, x.dtype, 1)
    if name == "Concat":
        return _allow_a_step(d, d.add(result + pair, {"axis": d.axis(x.rank)}))
    condition = [d.operand(x.shape, "bool")] if name == "Where" else []
    return _allow_a_step(d, d.add(condition + pair + result))


@recipe(" ".join(f"com.microsoft.QLinear{name}" for name in ("AveragePool", "GlobalAveragePool")))
@recipe(" ".join(f"com.microsoft.QLinear{name}" for name in ("LeakyRelu", "Sigmoid", "Softmax")))
def linear_function(d):
    x, attributes = draw_image(d, Range.ANY, _BYTES), {}
    result = [_draw_scale(d), _draw_zero(d, x.dtype)]
    match d.kind.removeprefix("com.microsoft.QLinear"):
        case "AveragePool":
            attributes = draw_window(d, x, has=lambda name: False) | {"count_include_pad": d.pick(0, 1)}
        case "LeakyRelu":
            attributes = {"alpha": d.pick(0.01, 0.3)}
        case "Softmax":
            attributes = {"axis": d.axis(x.rank), "opset": d.pick(11, 13)}
            result = [d.given(1 / 256, "float32"), d.given(np.iinfo(x.dtype).min, x.dtype)]
    return _allow_a_step(d, d.add(_with_parameters(d, x) + result, attributes))


@recipe("com.microsoft.DequantizeLinear com.microsoft.QuantizeLinear")
def contributed_conversion(d):
    dtype = d.pick(*_BYTES, "int16", "uint16")
    if "Dequantize" in d.kind:
        return d.add(_with_parameters(d, d.main(types=[dtype])), slack=rounded)
    return d.add([d.main(values=Range.FINITE, types=["float32"]), _draw_scale(d), _draw_zero(d, dtype)])


@recipe("QDQ", turns=16)
def qdq(d):
    """One or two float operators on dequantized operands, each quantized after, as a quantizer writes."""
    scales = []

    def dequantized(shape, values, is_main):
        if (
            len(shape) == 1 and len(scales) == 2 and not scales[0].shape and scales[1].shape in ((), shape)
        ):  # a bias
            operands = [d.given(d.rng.integers(-5000, 5000, shape), "int32"), d.given(scales[0] * scales[1])]
            return d.add(operands, {"axis": 0}, rounded, kind="DequantizeLinear")[0]
        x = d.operand(shape, d.pick(*_BYTES), is_main=is_main)
        axis = d.pick(0, len(shape) - 1) if shape and d.chance(0.05 if is_main else 0.6) else None
        operands = _with_parameters(d, x, () if axis is None else (shape[axis],))
        scales.append(operands[1].value)
        [real] = d.add(operands, {} if axis is None else {"axis": axis}, rounded, kind="DequantizeLinear")
        return real

    def requantize(x):
        require(x.dtype == "float32" and x.value.size and is_within(x.value, Range.FINITE))
        require(np.isfinite(x.bound).all())
        scale = _draw_scale(d, around=max(np.abs(x.value).max(), 0.01) / 100)
        parameters = [scale, _draw_zero(d, d.pick(*_BYTES))]
        return d.add([x, *parameters], kind="QuantizeLinear") + parameters

    require(d.make_float is None)
    quantized = d.last and requantize(d.last)
    for _ in range(d.pick(1, 1, 2)):
        scales.clear()
        if quantized:
            [d.last] = d.add(quantized, slack=rounded, kind="DequantizeLinear")
            scales.append(quantized[1].value)
        d.make_float = dequantized
        try:
            require(d.attempt(d.pick(*_IN_QDQ_FORM)))
        finally:
            d.make_float = None
        if d.chance(0.3):
            d.attempt(d.pick("Relu", "Clip"))
        quantized = requantize(d.last)
    return quantized[:1] if d.chance(0.6) else d.add(quantized, slack=rounded, kind="DequantizeLinear")
