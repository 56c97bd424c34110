"""The attention of ONNX Runtime's decoders, with its caches and its rotary embedding, as plain operators.

The meaning is that of its kernels in `onnxruntime/contrib_ops/cpu/bert`.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import tvm
from tvm.relax import op

import hwdesc
from unicox.network.readers.onnx.converter import (
    Context,
    Converters,
    Value,
    constant,
    dtype_of,
    entries,
    shape_of,
)
from unicox.network.readers.onnx.heads import count_up, join_heads, reshape, score, split, split_heads
from unicox.network.readers.onnx.signatures import (
    CONTRIBUTED,
    check_calls,
    refuse,
    require_rank,
    require_shape,
)


def _turn(
    ctx: Context, tensors: Sequence[Value], positions: Value, tables: Sequence[Value], interleaved: int
) -> Iterator[Value]:
    """Rotate the first pairs of each head by the angles of its token's position, one in each column."""
    half = require_rank("cos_cache", tables[0], 2)[1]
    require_shape("sin_cache", tables[1], shape_of(tables[0]))
    side, signs = (4, [-1, 1]) if interleaved else (3, [[-1], [1]])
    cos, sin = (ctx.widen(op.expand_dims(op.take(table, positions, 0), [1, side])) for table in tables)
    for x in tensors:
        *outer, width = shape_of(x)
        if 2 * half > width:
            raise hwdesc.Error(f"its `cos_cache` has {half} angles, too many for heads of {width} entries")
        turned, kept = split(ctx, ctx.widen(x), [2 * half, width - 2 * half])
        pairs = reshape(ctx, turned, [*outer, half, 2] if interleaved else [*outer, 2, half])
        turned = pairs * cos + op.flip(pairs, side) * (sin * constant(signs, "float32"))
        yield ctx.cast(
            ctx.convert("Concat", {"axis": 3}, reshape(ctx, turned, [*outer, -1]), kept), dtype_of(x)
        )


def _rotate(
    ctx: Context,
    x: Value,
    position_ids: Value,
    cos_cache: Value,
    sin_cache: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1,
) -> list[Value]:
    """One position is that of the first token. No kernel of ONNX Runtime's uses the `scale`."""
    refuse(is_packed_batching=is_packed_batching)
    shape, turned = require_rank("input", x, 3, 4), 2 * require_rank("cos_cache", cos_cache, 2)[1]
    heads = x if len(shape) == 4 else split_heads(ctx, x, num_heads or shape[-1] // turned)
    batch, _, length, width = shape_of(heads)
    require_shape("cos_cache", cos_cache, [shape_of(cos_cache)[0], (rotary_embedding_dim or width) // 2])
    require_shape("position_ids", position_ids, [], [1], [batch, length])
    positions = ctx.cast(position_ids, "int64")
    positions = positions if len(shape_of(positions)) == 2 else positions + count_up(1, length)
    [result] = _turn(ctx, [heads], positions, [cos_cache, sin_cache], interleaved)
    return [result if len(shape) == 4 else join_heads(ctx, result)]


def _store(ctx: Context, past: Value, new: Value, start: Value, total: int) -> Value:
    """The cache with the new rows from `start` on. It keeps its size if that holds the `total`."""
    batch, heads, _, width = shape_of(new)
    size = 0 if past is None else require_rank("past", past, 4)[2]
    require_shape("past", past, [batch, heads, size, width])
    if size < total:
        grown = ctx.builder.emit(op.zeros([batch, heads, total - size, width], dtype_of(new)))
        if size:
            is_kept = count_up(size, 1) < reshape(ctx, start, [batch, 1, 1, 1])
            grown = ctx.builder.emit(
                op.concat([op.where(is_kept, past, constant(0, dtype_of(new))), grown], 2)
            )
        past = grown
    return ctx.convert("TensorScatter", {}, past, new, reshape(ctx, start, [batch]))


def _attend_in_groups(
    ctx: Context,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    seqlens_k: Value,
    total_sequence_length: Value,
    cos_cache: Value = None,
    sin_cache: Value = None,
    position_ids: Value = None,
    attention_bias: Value = None,
    head_sink: Value = None,
    k_scale: Value = None,
    v_scale: Value = None,
    q_norm_weight: Value = None,
    k_norm_weight: Value = None,
    query_seqlens: Value = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0,
    softcap: float = 0,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    qk_norm_epsilon: float = 0,
) -> list[Value]:
    """A first prompt is all there is, and starts at 0. Other tokens end at their sample's `seqlens_k`.

    Where the total is known, as from the shape of a mask, only so many rows of the caches are read.
    """
    refuse(k_scale=k_scale, v_scale=v_scale, q_norm_weight=q_norm_weight, k_norm_weight=k_norm_weight)
    refuse(query_seqlens=query_seqlens, qk_output=qk_output, sliding_window_cache=sliding_window_cache)
    refuse(k_quant_type=k_quant_type != "NONE", v_quant_type=v_quant_type != "NONE")
    refuse(local_window_size=local_window_size == 0 or (local_window_size > 0 and not causal))
    batch, queries, _ = require_rank("query", query, 3)
    require_shape("seqlens_k", seqlens_k, [batch], [batch, 1])
    require_shape("total_sequence_length", total_sequence_length, [], [1])
    q, k, v = _split_groups(ctx, query, key, value, num_heads, kv_num_heads)
    if (past_key is None) != (past_value is None):
        raise hwdesc.Error("it needs both `past_key` and `past_value`, or neither")

    size = max(queries, 0 if past_key is None else require_rank("past_key", past_key, 4)[2])
    is_known = isinstance(total_sequence_length, tvm.ir.GenericConst)
    total = max(entries(total_sequence_length, "total")[0], queries) if is_known else size
    reach = (
        total if attention_bias is None else min(total, require_rank("attention_bias", attention_bias, 4)[3])
    )
    zero, count = constant(0, "int64"), constant(queries, "int64")
    length = ctx.builder.emit(reshape(ctx, ctx.cast(seqlens_k, "int64"), [batch, 1]) + constant(1, "int64"))
    is_first = op.equal(count if past_key is None else ctx.cast(total_sequence_length, "int64"), count)
    start = op.where(length > constant(reach, "int64"), constant(-1, "int64"), length - count)  # an error
    start = ctx.builder.emit(op.where(op.logical_and(is_first, length > zero), zero, start))
    places = ctx.builder.emit(start + count_up(queries))
    if do_rotary:
        if cos_cache is None or sin_cache is None:
            raise hwdesc.Error("with `do_rotary` it needs `cos_cache` and `sin_cache`")
        positions = places
        if position_ids is not None:
            given = ctx.cast(op.strided_slice(position_ids, [1], [0], [queries]), "int64")
            positions = op.where(is_first, op.strided_slice(given, [0, 1], [0, 0], [1, 1]) + places, given)
        q, k = _turn(ctx, [q, k], ctx.builder.emit(positions), [cos_cache, sin_cache], rotary_interleaved)
    caches = [_store(ctx, past, new, start, total) for past, new in ((past_key, k), (past_value, v))]
    k, v = (ctx.builder.emit(op.strided_slice(cache, [2], [0], [reach])) for cache in caches)

    length = ctx.builder.emit(op.minimum(length, start + count))
    ends = op.minimum(places + constant(1, "int64"), length) if causal else length
    sinks = (
        constant(np.zeros(num_heads), "float32") if smooth_softmax == 1 and head_sink is None else head_sink
    )
    weights = _weigh_groups(ctx, q, k, ends, attention_bias, sinks, scale, softcap, local_window_size)
    # The other rows may hold anything, and a weight of 0 doesn't undo a NaN.
    is_written = count_up(reach, 1) < reshape(ctx, length, [batch, 1, 1, 1, 1])
    values = op.where(is_written, op.expand_dims(ctx.widen(v), 2), constant(0, "float32"))
    result = reshape(ctx, op.matmul(weights, values), shape_of(q))
    return [ctx.cast(join_heads(ctx, result), dtype_of(query)), *caches]


def _split_groups(
    ctx: Context, query: Value, key: Value, value: Value, heads: int, groups: int
) -> list[Value]:
    """Without keys and values, those follow the queries."""
    if groups < 1 or heads % groups:
        raise hwdesc.Error(f"{heads} heads don't make up {groups} groups")
    if (key is None) != (value is None):
        raise hwdesc.Error("it needs both `key` and `value`, or neither")
    batch, length, width = shape_of(query)
    if key is None:
        width //= heads + 2 * groups
        query, key, value = split(ctx, query, [heads * width, groups * width, groups * width])
    for name, part in ("key", key), ("value", value):
        require_shape(name, part, [batch, length, shape_of(query)[-1] // heads * groups])
    return [split_heads(ctx, *pair) for pair in ((query, heads), (key, groups), (value, groups))]


def _weigh_groups(
    ctx: Context,
    q: Value,
    k: Value,
    ends: Value,
    bias: Value,
    sinks: Value,
    scale: float,
    cap: float,
    window: int,
) -> Value:
    """The weights of the keys before each query's end, as [batch, group, head, query, key]."""
    (batch, heads, queries, width), (_, groups, keys, _) = shape_of(q), shape_of(k)
    ends = reshape(ctx, ends, [batch, 1, 1, -1, 1])
    is_seen = count_up(keys) < ends
    if window > 0:
        is_seen = op.logical_and(is_seen, count_up(keys) >= ends - constant(window, "int64"))
    is_seen, outer = ctx.builder.emit(is_seen), [batch, groups, heads // groups, queries]
    scores = score(ctx, reshape(ctx, q, [*outer, width]), ctx.builder.emit(op.expand_dims(k, 2)), scale)
    if cap > 0:
        scores = op.tanh(scores / constant(cap, "float32")) * constant(cap, "float32")
    if bias is not None:
        samples, own, _, known = shape_of(bias)
        require_shape(
            "attention_bias", bias, *([b, n, queries, known] for b in (batch, 1) for n in (heads, 1))
        )
        bias = op.strided_slice(ctx.widen(bias), [3], [0], [keys])
        scores = scores + reshape(ctx, bias, [samples, min(own, groups), -1, queries, keys])
    scores = op.where(is_seen, scores, constant(-np.inf, "float32"))
    if sinks is None:
        return op.nn.softmax(scores)
    sinks = op.broadcast_to(reshape(ctx, ctx.widen(sinks), [groups, -1, 1, 1]), [*outer, 1])
    return op.strided_slice(op.nn.softmax(op.concat([scores, sinks], -1)), [4], [0], [keys])


CONVERTERS: Converters = {
    f"{CONTRIBUTED}.GroupQueryAttention": check_calls(_attend_in_groups),
    f"{CONTRIBUTED}.RotaryEmbedding": check_calls(_rotate),
}
