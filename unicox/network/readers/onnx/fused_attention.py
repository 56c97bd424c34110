"""ONNX Runtime's attention operators as products, masks and a softmax, which later passes fuse in their way.

The meaning is that of its kernels in `onnxruntime/contrib_ops/cpu/bert`, and what those refuse is refused.
Heads are laid out as [batch, head, token, element] here.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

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
from unicox.network.readers.onnx.fused import multiply_bytes
from unicox.network.readers.onnx.signatures import (
    CONTRIBUTED,
    check_calls,
    refuse,
    require_rank,
    require_shape,
)

_FILTER = -10000.0  # what a mask adds to a score, by default


def _reshape(ctx: Context, x: Value, shape: Sequence[int]) -> Value:
    return ctx.builder.normalize(op.reshape(ctx.builder.normalize(x), shape))


def _split(ctx: Context, x: Value, widths: Sequence[int], axis: int = -1) -> list[Value]:
    if sum(widths) != shape_of(x)[axis]:
        raise hwdesc.Error(f"parts of {list(widths)} entries don't make up {shape_of(x)[axis]}")
    ends = pairwise(accumulate(widths, initial=0))
    return [ctx.builder.emit(op.strided_slice(x, [axis], [start], [stop])) for start, stop in ends]


def _split_heads(ctx: Context, x: Value, heads: int) -> Value:
    batch, length, width = shape_of(x := ctx.builder.normalize(x))
    if heads < 1 or width % heads:
        raise hwdesc.Error(f"{width} entries don't make up {heads} heads")
    return ctx.builder.emit(
        op.permute_dims(_reshape(ctx, x, [batch, length, heads, width // heads]), [0, 2, 1, 3])
    )


def _join_heads(ctx: Context, x: Value) -> Value:
    batch, heads, length, width = shape_of(x := ctx.builder.normalize(x))
    return _reshape(ctx, op.permute_dims(x, [0, 2, 1, 3]), [batch, length, heads * width])


def _score(ctx: Context, q: Value, k: Value, scale: float) -> Value:
    swapped = op.permute_dims(ctx.widen(k), [*range(len(shape_of(k)) - 2), -1, -2])
    factor = constant(scale or shape_of(q)[-1] ** -0.5, "float32")
    return ctx.builder.emit(op.matmul(ctx.widen(q), swapped) * factor)


def _count(*shape: int) -> Value:
    """The numbers from 0, in a shape of which one extent isn't 1."""
    return constant(np.arange(np.prod(shape)).reshape(shape), "int64")


def _read_mask(ctx: Context, mask: Value, batch: int, queries: int, keys: int) -> Value:
    """Whether each key counts. A vector has each sample's length, and then its start if it has no more."""
    require_shape("mask", mask, [batch], [2 * batch], [3 * batch + 2], [batch, keys], [batch, queries, keys])
    if len(shape_of(mask)) > 1:
        return _reshape(ctx, mask, [batch, 1, -1, keys]) > constant(0, dtype_of(mask))
    rest = shape_of(mask)[0] - batch
    ends, starts = _split(ctx, ctx.cast(_reshape(ctx, mask, [-1, 1, 1, 1]), "int64"), [batch, rest], 0)
    return (
        op.logical_and(_count(keys) < ends, _count(keys) >= starts) if rest == batch else _count(keys) < ends
    )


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
    k, v = (
        (ctx.convert("Concat", {"axis": 2}, *pair) for pair in zip(past, new, strict=True)) if past else new
    )
    keys, added = shape_of(k)[2], None
    if mask is not None and shape_of(mask) not in ((batch, 1), (1, 1)):  # which filter all keys alike
        counts = _read_mask(ctx, mask, batch, queries, keys)
        added = op.where(counts, constant(0, "float32"), constant(mask_filter_value, "float32"))
    if unidirectional and queries > 1:
        is_seen = _count(keys) <= _count(queries, 1) + constant(keys - queries, "int64")
        lowest = constant(np.finfo(np.float32).min, "float32")
        added = op.where(is_seen, constant(0, "float32") if added is None else added, lowest)
    if bias is not None:
        require_shape(
            "attention_bias", bias, *((b, n, queries, keys) for b in (batch, 1) for n in (count, 1))
        )
        added = ctx.widen(bias) if added is None else ctx.widen(bias) + added
    added = None if added is None else ctx.builder.emit(added)
    scores = _score(ctx, q, k, scale)
    weights = op.nn.softmax(scores if added is None else scores + added)
    return [ctx.cast(_join_heads(ctx, op.matmul(weights, ctx.widen(v))), dtype), k, v]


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
    refuse(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    width = require_rank("query", query, 3)[-1]
    is_split = len(require_rank("key", key, 3, 4)) == 4
    value_width = require_rank("value", value, 3 + is_split)[-1] * (num_heads if is_split else 1)
    heads = [query, key, value]
    biases = [None] * 3 if bias is None else _split(ctx, bias, [width, width, value_width])
    for at in range(1 if is_split else 3):
        heads[at] = _split_heads(ctx, heads[at] if bias is None else heads[at] + biases[at], num_heads)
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
    **settings: float,
) -> list[Value]:
    """Queries, keys and values lie side by side, and the past has the keys and the values on one axis."""
    widths = widths or [require_rank("input", joined, 3)[-1] // 3] * 3
    heads = [_split_heads(ctx, part, num_heads) for part in _split(ctx, joined, widths)]
    halves = (
        () if past is None else [ctx.builder.emit(op.squeeze(x, 0)) for x in _split(ctx, past, [1, 1], 0)]
    )
    result, k, v = _attend(ctx, heads, halves, mask, bias, **settings)  # type: ignore[arg-type]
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
        turned, kept = _split(ctx, ctx.widen(x), [2 * half, width - 2 * half])
        pairs = _reshape(ctx, turned, [*outer, half, 2] if interleaved else [*outer, 2, half])
        turned = pairs * cos + op.flip(pairs, side) * (sin * constant(signs, "float32"))
        yield ctx.cast(
            ctx.convert("Concat", {"axis": 3}, _reshape(ctx, turned, [*outer, -1]), kept), dtype_of(x)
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
    heads = x if len(shape) == 4 else _split_heads(ctx, x, num_heads or shape[-1] // turned)
    batch, _, length, width = shape_of(heads)
    require_shape("cos_cache", cos_cache, [shape_of(cos_cache)[0], (rotary_embedding_dim or width) // 2])
    require_shape("position_ids", position_ids, [], [1], [batch, length])
    positions = ctx.cast(position_ids, "int64")
    positions = positions if len(shape_of(positions)) == 2 else positions + _count(1, length)
    [result] = _turn(ctx, [heads], positions, [cos_cache, sin_cache], interleaved)
    return [result if len(shape) == 4 else _join_heads(ctx, result)]


def _store(ctx: Context, past: Value, new: Value, start: Value, total: int) -> Value:
    """The cache with the new rows from `start` on. It keeps its size if that holds the `total`."""
    batch, heads, _, width = shape_of(new)
    size = 0 if past is None else require_rank("past", past, 4)[2]
    require_shape("past", past, [batch, heads, size, width])
    if size < total:
        grown = ctx.builder.emit(op.zeros([batch, heads, total - size, width], dtype_of(new)))
        if size:
            is_kept = _count(size, 1) < _reshape(ctx, start, [batch, 1, 1, 1])
            grown = ctx.builder.emit(
                op.concat([op.where(is_kept, past, constant(0, dtype_of(new))), grown], 2)
            )
        past = grown
    return ctx.convert("TensorScatter", {}, past, new, _reshape(ctx, start, [batch]))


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
    length = ctx.builder.emit(_reshape(ctx, ctx.cast(seqlens_k, "int64"), [batch, 1]) + constant(1, "int64"))
    is_first = op.equal(count if past_key is None else ctx.cast(total_sequence_length, "int64"), count)
    start = op.where(length > constant(reach, "int64"), constant(-1, "int64"), length - count)  # an error
    start = ctx.builder.emit(op.where(op.logical_and(is_first, length > zero), zero, start))
    places = ctx.builder.emit(start + _count(queries))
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
    is_written = _count(reach, 1) < _reshape(ctx, length, [batch, 1, 1, 1, 1])
    values = op.where(is_written, op.expand_dims(ctx.widen(v), 2), constant(0, "float32"))
    result = _reshape(ctx, op.matmul(weights, values), shape_of(q))
    return [ctx.cast(_join_heads(ctx, result), dtype_of(query)), *caches]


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
        query, key, value = _split(ctx, query, [heads * width, groups * width, groups * width])
    for name, part in ("key", key), ("value", value):
        require_shape(name, part, [batch, length, shape_of(query)[-1] // heads * groups])
    return [_split_heads(ctx, *pair) for pair in ((query, heads), (key, groups), (value, groups))]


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
    ends = _reshape(ctx, ends, [batch, 1, 1, -1, 1])
    is_seen = _count(keys) < ends
    if window > 0:
        is_seen = op.logical_and(is_seen, _count(keys) >= ends - constant(window, "int64"))
    is_seen, outer = ctx.builder.emit(is_seen), [batch, groups, heads // groups, queries]
    scores = _score(ctx, _reshape(ctx, q, [*outer, width]), ctx.builder.emit(op.expand_dims(k, 2)), scale)
    if cap > 0:
        scores = op.tanh(scores / constant(cap, "float32")) * constant(cap, "float32")
    if bias is not None:
        samples, own, _, known = shape_of(bias)
        require_shape(
            "attention_bias", bias, *([b, n, queries, known] for b in (batch, 1) for n in (heads, 1))
        )
        bias = op.strided_slice(ctx.widen(bias), [3], [0], [keys])
        scores = scores + _reshape(ctx, bias, [samples, min(own, groups), -1, queries, keys])
    scores = op.where(is_seen, scores, constant(-np.inf, "float32"))
    if sinks is None:
        return op.nn.softmax(scores)
    sinks = op.broadcast_to(_reshape(ctx, ctx.widen(sinks), [groups, -1, 1, 1]), [*outer, 1])
    return op.strided_slice(op.nn.softmax(op.concat([scores, sinks], -1)), [4], [0], [keys])


CONVERTERS: Converters = {
    f"{CONTRIBUTED}.Attention": check_calls(_project_and_attend),
    f"{CONTRIBUTED}.GroupQueryAttention": check_calls(_attend_in_groups),
    f"{CONTRIBUTED}.MultiHeadAttention": check_calls(_attend_to_heads),
    f"{CONTRIBUTED}.QAttention": check_calls(_project_bytes_and_attend),
    f"{CONTRIBUTED}.RotaryEmbedding": check_calls(_rotate),
}
