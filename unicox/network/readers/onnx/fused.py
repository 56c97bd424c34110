"""The norms, activations and products that ONNX Runtime's optimizers fuse, as the operators that they were.

The meaning is that of its kernels for processors, in `onnxruntime/contrib_ops/cpu`. Like those, these compute
floats of 16 bits in f32.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from tvm import relax
from tvm.relax import op

import hwdesc
from unicox.network.readers.onnx.converter import (
    Attributes,
    Context,
    Converters,
    Value,
    constant,
    dtype_of,
    shape_of,
    sum_dtype,
)
from unicox.network.readers.onnx.signatures import CONTRIBUTED, check_calls, require_rank, require_shape

_EPSILON = 1e-12
_PARAMETERS = {  # of each activation, in the order of `activation_params`
    **dict.fromkeys(["HardSwish", "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"], ()),
    **dict.fromkeys(["Elu", "LeakyRelu", "ThresholdedRelu"], ("alpha",)),
    "Clip": ("min", "max"),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}


def _add(ctx: Context, *terms: Value) -> Value:
    """The sum of those that are given."""
    return ctx.builder.normalize(reduce(op.add, (ctx.widen(term) for term in terms if term is not None)))


def _unpack(result: Value) -> list[Value]:
    return [result[at] for at in range(len(result.ty.fields))]


def _normalize(ctx: Context, x: Value, gamma: Value, beta: Value, epsilon: float) -> list[Value]:
    """The result, the mean and the inverse deviation."""
    for name, vector in ("gamma", gamma), ("beta", beta):
        require_shape(name, vector, shape_of(x)[-1:])
    beta = None if beta is None else ctx.widen(beta)
    return _unpack(ctx.convert("LayerNormalization", {"epsilon": epsilon}, x, ctx.widen(gamma), beta))


def _normalize_by_squares(
    ctx: Context, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Value]:
    wide, rank = ctx.widen(x), len(shape_of(x))
    squares = op.mean(wide * wide, list(range(range(rank)[axis], rank)), keepdims=True)
    inverse = ctx.builder.emit(op.rsqrt(squares + constant(epsilon, dtype_of(wide))))
    result = wide * inverse * ctx.cast(scale, dtype_of(wide))
    return [
        ctx.cast(result, dtype_of(scale)),
        ctx.cast(inverse, "float64" if stash_type == 11 else "float32"),
    ]


def _skip_norm(
    ctx: Context,
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value = None,
    bias: Value = None,
    *,
    epsilon: float = _EPSILON,
) -> list[Value]:
    total = _add_skip(ctx, x, skip, bias)
    result, *moments = _normalize(ctx, total, gamma, beta, epsilon)
    moments = [ctx.cast(moment, "float32") for moment in moments]
    return [ctx.cast(result, dtype_of(x)), *moments, ctx.cast(total, dtype_of(x))]


def _skip_norm_by_squares(
    ctx: Context, x: Value, skip: Value, gamma: Value, bias: Value = None, *, epsilon: float = _EPSILON
) -> list[Value]:
    require_shape("gamma", gamma, shape_of(x)[-1:])
    total = _add_skip(ctx, x, skip, bias)
    result, inverse = _normalize_by_squares(ctx, total, gamma, epsilon=epsilon)
    return [result, op.zeros(shape_of(inverse), "float32"), inverse, ctx.cast(total, dtype_of(x))]


def _add_skip(ctx: Context, x: Value, skip: Value, bias: Value) -> Value:
    shape = require_rank("input", x, 2, 3)
    require_shape("skip", skip, shape, shape[-2:], (1, *shape[-2:]))
    require_shape("bias", bias, shape[-1:])
    return ctx.builder.emit(op.reshape(_add(ctx, x, skip, bias), shape))


def _embed(
    ctx: Context,
    input_ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value = None,
    position_ids: Value = None,
    *,
    epsilon: float = _EPSILON,
    mask_index_type: int = 1,
) -> list[Value]:
    rows = _look_up(ctx, input_ids, position_ids, segment_ids, [words, positions, segments])
    total, dtype = ctx.builder.emit(_add(ctx, *rows)), dtype_of(words)
    result = _normalize(ctx, total, gamma, beta, epsilon)[0]
    return [ctx.cast(result, dtype), _count_tokens(input_ids, mask), ctx.cast(total, dtype)]


def _embed_bytes(ctx: Context, attributes: Attributes, *given: Value) -> Value:
    """Three tables, gamma and beta come as bytes, and after the mask come their scales and zero points."""
    if len(given) != 18 or attributes.keys() - {"epsilon"}:
        raise hwdesc.Error("it takes 18 inputs, and no attribute but `epsilon`")
    (input_ids, segment_ids), mask = given[:2], given[7]
    integers = *_look_up(ctx, input_ids, None, segment_ids, given[2:5]), *given[5:7]
    *rows, gamma, beta = (
        None if own is None else ctx.convert("DequantizeLinear", {}, own, scale, zero)
        for own, scale, zero in zip(integers, given[8:13], given[13:], strict=True)
    )
    total = ctx.builder.emit(_add(ctx, *rows))
    result = _normalize(ctx, total, gamma, beta, attributes.get("epsilon", _EPSILON))[0]
    return relax.Tuple([result, _count_tokens(input_ids, mask)])


def _look_up(
    ctx: Context, words: Value, positions: Value, segments: Value, tables: Sequence[Value]
) -> list[Value]:
    """Each token's row of each table. A negative number is out of range."""
    batch, length = require_rank("input_ids", words, 2)
    require_shape("position_ids", positions, (batch, length), (1, length))
    require_shape("segment_ids", segments, (batch, length))
    if (segments is None) != (tables[2] is None):
        raise hwdesc.Error("it needs both `segment_ids` and their table, or neither")
    positions = constant(np.arange(length), "int32") if positions is None else positions
    pairs = zip(tables, (words, positions, segments), strict=True)
    return [None if table is None else ctx.builder.emit(op.take(table, ids, 0)) for table, ids in pairs]


def _count_tokens(input_ids: Value, mask: Value) -> Value:
    require_shape("mask", mask, shape_of(input_ids))
    if mask is None:
        return op.zeros(shape_of(input_ids)[:1], "int32")
    return op.sum(op.astype(op.equal(mask, constant(1, dtype_of(mask))), "int32"), 1)


def _gelu(function: Callable[[Value], Value], ctx: Context, x: Value, bias: Value = None) -> list[Value]:
    require_shape("bias", bias, shape_of(x)[-1:])
    return [ctx.cast(function(_add(ctx, x, bias)), dtype_of(x))]


def _quick_gelu(ctx: Context, x: Value, *, alpha: float = 1.702) -> list[Value]:
    wide = ctx.widen(x)
    return [ctx.cast(wide * op.sigmoid(wide * constant(alpha, dtype_of(wide))), dtype_of(x))]


def _matmul(
    ctx: Context,
    a: Value,
    b: Value,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> list[Value]:
    def turn(matrix: Value, is_transposed: int, has_rows_first: int) -> Value:
        order = list(range(len(shape_of(matrix))))
        order = [*order[1:-1], 0, order[-1]] if has_rows_first else order
        order[-2:] = order[-2:][:: -1 if is_transposed else 1]
        return matrix if order == sorted(order) else op.permute_dims(matrix, order)

    if (transBatchA or transBatchB) and not len(shape_of(a)) == len(shape_of(b)) > 2:
        raise hwdesc.Error("to transpose a batch, both factors need the same number of axes, and at least 3")
    wide = sum_dtype(dtype_of(a))
    total = op.matmul(turn(a, transA, transBatchA), turn(b, transB, transBatchB), wide)
    return [ctx.cast(total * constant(alpha, wide), dtype_of(a))]


def _gemm(
    ctx: Context,
    a: Value,
    b: Value,
    c: Value = None,
    *,
    activation: str,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> list[Value]:
    total = ctx.convert("Gemm", {"alpha": alpha, "beta": beta, "transA": transA, "transB": transB}, a, b, c)
    numbers = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    return [
        _activate(ctx, total, activation, [numbers.get(name) for name in _PARAMETERS.get(activation, ())])
    ]


def _conv(
    ctx: Context, attributes: Attributes, x: Value, w: Value, bias: Value = None, z: Value = None
) -> Value:
    own = dict(attributes)
    activation, numbers = own.pop("activation", None), own.pop("activation_params", ())
    if unknown := sorted(own.keys() - {"auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"}):
        raise hwdesc.Error(f"its attribute `{unknown[0]}` is not supported")
    total = ctx.convert("Conv", own, x, w, bias)
    require_shape("Z", z, shape_of(total))
    total = total if z is None else ctx.builder.emit(total + z)
    return total if activation is None else _activate(ctx, total, activation, numbers)


def _activate(ctx: Context, x: Value, kind: str, numbers: Sequence[Any]) -> Value:
    if kind not in _PARAMETERS:
        raise hwdesc.Error(f"its activation `{kind}` is not supported")
    names, wide = _PARAMETERS[kind], ctx.widen(x)
    if names and (len(numbers) != len(names) or None in numbers):
        raise hwdesc.Error(f"its activation `{kind}` needs {' and '.join(f'`{name}`' for name in names)}")
    if kind == "ThresholdedRelu":
        return op.where(x > constant(numbers[0], dtype_of(x)), x, constant(0, dtype_of(x)))
    return ctx.cast(ctx.convert(kind, dict(zip(names, numbers, strict=False)), wide), dtype_of(x))


def multiply_bytes(
    ctx: Context,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value = None,
    b_zero: Value = None,
    bias: Value = None,
) -> list[Value]:
    require_shape("a_zero_point", a_zero, (), (1,))
    sums = ctx.convert("MatMulInteger", {}, a, b, a_zero, b_zero)
    real = ctx.cast(sums, "float32") * (ctx.widen(a_scale) * ctx.widen(b_scale))
    return [ctx.cast(_add(ctx, real, bias), dtype_of(a_scale))]


def _quantize_and_multiply(
    ctx: Context, a: Value, b: Value, b_scale: Value, b_zero: Value = None, bias: Value = None
) -> list[Value]:
    a, a_scale, a_zero = map(ctx.builder.normalize, _unpack(ctx.convert("DynamicQuantizeLinear", {}, a)))
    return multiply_bytes(ctx, a, b, a_scale, b_scale, a_zero, b_zero, bias)


_CONTRIBUTED: dict[str, Callable[..., list[Value]]] = {
    "BiasGelu": partial(_gelu, op.nn.gelu),
    "DynamicQuantizeMatMul": _quantize_and_multiply,
    "EmbedLayerNormalization": _embed,
    "FastGelu": partial(_gelu, op.nn.gelu_tanh),
    "FusedGemm": _gemm,
    "FusedMatMul": _matmul,
    "Gelu": partial(_gelu, op.nn.gelu),
    "MatMulIntegerToFloat": multiply_bytes,
    "QuickGelu": _quick_gelu,
    "SkipLayerNormalization": _skip_norm,
    "SkipSimplifiedLayerNormalization": _skip_norm_by_squares,
    "TransposeMatMul": _matmul,
}
CONVERTERS: Converters = {
    **{f"{CONTRIBUTED}.{kind}": check_calls(function) for kind, function in _CONTRIBUTED.items()},
    f"{CONTRIBUTED}.FusedConv": _conv,
    f"{CONTRIBUTED}.QEmbedLayerNormalization": _embed_bytes,
    "SimplifiedLayerNormalization": check_calls(_normalize_by_squares),  # which it puts in ONNX's own domain
}
