"""ONNX Runtime's attention operators as products, masks and a softmax, which later passes fuse in their way.

The meaning is that of its kernels in `onnxruntime/contrib_ops/cpu/bert`, and what those refuse is refused.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from tvm.relax import op

import hwdesc
from unicox.network.readers.onnx.converter import (
    Context,
    Converters,
    Value,
    constant,
    dtype_of,
    shape_of,
)
from unicox.network.readers.onnx.fused import multiply_bytes
from unicox.network.readers.onnx.heads import count_up, join_heads, reshape, score, split, split_heads
from unicox.network.readers.onnx.signatures import (
    CONTRIBUTED,
    check_calls,
    refuse,
    require_rank,
    require_shape,
)

_FILTER = -10000.0  # what a mask adds to a score, by default


def _read_mask(ctx: Context, mask: Value, batch: int, queries: int, keys: int) -> Value:
    """Whether each key counts. A vector has each sample's length, and then its start if it has no more."""
    require_shape("mask", mask, [batch], [2 * batch], [3 * batch + 2], [batch, keys], [batch, queries, keys])
    if len(shape_of(mask)) > 1:
        return reshape(ctx, mask, [batch, 1, -1, keys]) > constant(0, dtype_of(mask))
    rest = shape_of(mask)[0] - batch
    ends, starts = split(ctx, ctx.cast(reshape(ctx, mask, [-1, 1, 1, 1]), "int64"), [batch, rest], 0)
    is_before = count_up(keys) < ends
    return op.logical_and(is_before, count_up(keys) >= starts) if rest == batch else is_before


def _attend(
    ctx: Context,
    heads: Sequence[Value],
    past: Sequence[Value],
    mask: Value,
    bias: Value,
    *,
    scale: float,
    mask_filter_value: float,
    unidirectional: int,
) -> list[Value]:
    """The result, and the keys and the values with their `past` before them."""
    q, *new = heads
    (batch, count, queries, _), dtype = shape_of(q), dtype_of(q)
    if unidirectional and 1 != queries != shape_of(new[0])[2]:
        raise hwdesc.Error("`unidirectional` needs as many new keys as queries")
    k, v = new
    if past:
        k, v = (ctx.convert("Concat", {"axis": 2}, *pair) for pair in zip(past, new, strict=True))
    keys, added = shape_of(k)[2], None
    if mask is not None and shape_of(mask) not in ((batch, 1), (1, 1)):  # which filter all keys alike
        counts = _read_mask(ctx, mask, batch, queries, keys)
        added = op.where(counts, constant(0, "float32"), constant(mask_filter_value, "float32"))
    if unidirectional and queries > 1:
        is_seen = count_up(keys) <= count_up(queries, 1) + constant(keys - queries, "int64")
        lowest = constant(np.finfo(np.float32).min, "float32")
        added = op.where(is_seen, constant(0, "float32") if added is None else added, lowest)
    if bias is not None:
        require_shape(
            "attention_bias", bias, *((b, n, queries, keys) for b in (batch, 1) for n in (count, 1))
        )
        added = ctx.widen(bias) if added is None else ctx.widen(bias) + added
    added = None if added is None else ctx.builder.emit(added)
    scores = score(ctx, q, k, scale)
    weights = op.nn.softmax(scores if added is None else scores + added)
    return [ctx.cast(join_heads(ctx, op.matmul(weights, ctx.widen(v))), dtype), k, v]


def _attend_to_heads(
    ctx: Context,
    query: Value,
    key: Value,
    value: Value,
    bias: Value = None,
    key_padding_mask: Value = None,
    attention_bias: Value = None,
    past_key: Value = None,
    past_value: Value = None,
    past_sequence_length: Value = None,
    cache_indirection: Value = None,
    *,
    num_heads: int,
    scale: float = 0,
    mask_filter_value: float = _FILTER,
    unidirectional: int = 0,
) -> list[Value]:
    """Keys and values that come in heads already have their bias."""
    refuse(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection, qk=ctx.outputs > 3)
    width = require_rank("query", query, 3)[-1]
    is_split = len(require_rank("key", key, 3, 4)) == 4
    value_width = require_rank("value", value, 3 + is_split)[-1] * (num_heads if is_split else 1)
    heads = [query, key, value]
    biases = [None] * 3 if bias is None else split(ctx, bias, [width, width, value_width])
    for at in range(1 if is_split else 3):
        heads[at] = split_heads(ctx, heads[at] if bias is None else heads[at] + biases[at], num_heads)
    if (past_key is None) != (past_value is None):
        raise hwdesc.Error("it needs both `past_key` and `past_value`, or neither")
    return _attend(
        ctx,
        heads,
        () if past_key is None else (past_key, past_value),
        key_padding_mask,
        attention_bias,
        scale=scale,
        mask_filter_value=mask_filter_value,
        unidirectional=unidirectional,
    )


def _attend_to_self(
    ctx: Context,
    joined: Value,
    mask: Value,
    past: Value,
    bias: Value,
    num_heads: int,
    widths: Sequence[int],
    **settings: Any,
) -> list[Value]:
    """Queries, keys and values lie side by side, and the past has the keys and the values on one axis."""
    widths = widths or [require_rank("input", joined, 3)[-1] // 3] * 3
    heads = [split_heads(ctx, part, num_heads) for part in split(ctx, joined, widths)]
    halves = () if past is None else [ctx.builder.emit(op.squeeze(x, 0)) for x in split(ctx, past, [1, 1], 0)]
    result, k, v = _attend(ctx, heads, halves, mask, bias, **settings)
    return [result, op.concat([op.expand_dims(one, 0) for one in (k, v)], 0)] if ctx.outputs > 1 else [result]


def _project_and_attend(
    ctx: Context,
    x: Value,
    weights: Value,
    bias: Value = None,
    mask_index: Value = None,
    past: Value = None,
    attention_bias: Value = None,
    past_sequence_length: Value = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    scale: float = 0,
    mask_filter_value: float = _FILTER,
    unidirectional: int = 0,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
) -> list[Value]:
    refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    joined = ctx.convert("MatMul", {}, x, weights)
    joined = joined if bias is None else ctx.builder.emit(joined + bias)
    settings = {"scale": scale, "mask_filter_value": mask_filter_value, "unidirectional": unidirectional}
    return _attend_to_self(
        ctx, joined, mask_index, past, attention_bias, num_heads, qkv_hidden_sizes, **settings
    )


def _project_bytes_and_attend(
    ctx: Context,
    x: Value,
    weight: Value,
    bias: Value,
    input_scale: Value,
    weight_scale: Value,
    mask_index: Value = None,
    input_zero: Value = None,
    weight_zero: Value = None,
    past: Value = None,
    *,
    num_heads: int,
    scale: float = 0,
    mask_filter_value: float = _FILTER,
    unidirectional: int = 0,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
) -> list[Value]:
    refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    [joined] = multiply_bytes(ctx, x, weight, input_scale, weight_scale, input_zero, weight_zero, bias)
    settings = {"scale": scale, "mask_filter_value": mask_filter_value, "unidirectional": unidirectional}
    return _attend_to_self(ctx, joined, mask_index, past, None, num_heads, (), **settings)


CONVERTERS: Converters = {
    f"{CONTRIBUTED}.Attention": check_calls(_project_and_attend),
    f"{CONTRIBUTED}.MultiHeadAttention": check_calls(_attend_to_heads),
    f"{CONTRIBUTED}.QAttention": check_calls(_project_bytes_and_attend),
}
