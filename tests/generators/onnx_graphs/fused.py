"""Recipes for the operators that ONNX Runtime's optimizers leave. Their floats are near 1."""

import numpy as np
from generators.onnx_graphs.draft import recipe
from generators.onnx_graphs.images import draw_filter, draw_image
from generators.onnx_graphs.products import draw_columns, draw_right_shape
from generators.onnx_graphs.values import Range, coarseness, require

_SINGLES, _FLOATS = ["float32"], ["float32", "float32", "float16"]
_SHARED_ACTIVATIONS = {"Relu": {}, "Sigmoid": {}, "Tanh": {}, "LeakyRelu": {"alpha": 0.25}}
_SHARED_ACTIVATIONS["HardSigmoid"] = {"alpha": 0.25, "beta": 0.375}
_CONV_ACTIVATIONS = _SHARED_ACTIVATIONS | {"Clip": {"min": -1.0, "max": 2.0}}
_GEMM_ACTIVATIONS = _SHARED_ACTIVATIONS | {"Softplus": {}, "Softsign": {}, "Elu": {"alpha": 0.5}}
_GEMM_ACTIVATIONS |= {"Selu": {"alpha": 0.5, "gamma": 2.0}, "ThresholdedRelu": {"alpha": 0.0}}


def _name(kinds):
    return " ".join(f"com.microsoft.{kind}" for kind in kinds.split())


def _some(d, **attributes):
    return {name: value for name, value in attributes.items() if d.chance(0.5)}


def _draw(d, shape, dtype="float32", chance=1):
    return d.given(d.rng.uniform(-1, 1, shape), dtype) if d.chance(chance) else None


def _draw_bytes(d, shape, dtype, chance=1):
    limits = np.iinfo(dtype)
    return d.given(d.rng.integers(limits.min, limits.max + 1, shape), dtype) if d.chance(chance) else None


def _draw_scale(d, shape=()):
    return d.given(d.rng.uniform(0.002, 0.004, shape), "float32")


def _within(epsilons, dtype="float32"):
    """A slack in proportion to the largest result."""
    steps = epsilons + 4 * coarseness(dtype)
    return lambda evaluate, arrays, result: steps * (1 + np.abs(result.astype(float)).max())


@recipe(_name("SkipLayerNormalization SkipSimplifiedLayerNormalization"))
def skip_norm(d):
    x = d.main((2, 3), Range.SMALL, _FLOATS)
    skip = _draw(d, d.pick(x.shape, x.shape[-2:], (1, *x.shape[1:]) if x.rank == 3 else x.shape), x.dtype)
    gamma, beta, bias = (_draw(d, x.shape[-1:], x.dtype, chance) for chance in (1, 0.6, 0.5))
    total = x.value.astype(float) + skip.value + (bias.value if bias else 0)
    require((total.std(-1) > np.abs(total).max(-1) / 8).all())  # ONNX Runtime's variance has one pass
    operands = [x, skip, gamma, *[beta] * ("Simplified" not in d.kind), bias]
    types = [x.dtype, "float32", "float32", x.dtype]
    return d.add(operands, _some(d, epsilon=0.125), _within(256, x.dtype), count=d.pick(1, 4), types=types)


@recipe("SimplifiedLayerNormalization")
def simplified_norm(d):
    x = d.main((1, 4), Range.SMALL, _FLOATS)
    attributes = _some(d, axis=d.axis(x.rank), epsilon=0.125, stash_type=1)
    scale = _draw(d, x.shape[attributes.get("axis", -1) :], x.dtype)
    return d.add(
        [x, scale], attributes, _within(256, x.dtype), count=d.pick(1, 2), types=[x.dtype, "float32"]
    )


@recipe(_name("EmbedLayerNormalization QEmbedLayerNormalization"))
def embedding(d):
    require(d.last is None)
    shape, width, has_segments = (d.between(1, 2), d.between(1, 5)), d.pick(8, 17), d.chance(0.6)
    ids, segments, mask = (d.given(d.rng.integers(0, end, shape), "int32") for end in (9, 2, 2))
    shapes = (9, width), (6, width), has_segments and (2, width), (width,), (width,)
    first, last = [ids, segments if has_segments else None], [d.pick(mask, None)]
    if ".Q" in d.kind:
        dtype = d.pick("uint8", "int8")
        tables = [_draw_bytes(d, own, dtype) if own else None for own in shapes]
        scales, zeros = [t and _draw_scale(d) for t in tables], [t and d.given(9, dtype) for t in tables]
        return d.add(first + tables + last + scales + zeros, _some(d, epsilon=0.125), _within(256), count=2)
    last.append(
        d.given(d.rng.integers(0, 6, (d.pick(1, shape[0]), shape[1])), "int32") if d.chance(0.4) else None
    )
    tables = [_draw(d, own) if own else None for own in shapes]
    return d.add(first + tables + last, _some(d, epsilon=0.125), _within(256), count=d.pick(2, 3))


@recipe(_name("QuickGelu"))
def quick_gelu(d):
    x = d.main((1, 4), Range.SMALL, _FLOATS)
    return d.add([x], _some(d, alpha=1.0), _within(32, x.dtype))


@recipe(_name("FusedMatMul TransposeMatMul"))
def fused_matmul(d):
    a, flags = d.main((1, 4), Range.SMALL, _SINGLES), _some(d, transA=1, transB=1)
    flags |= _some(d, transBatchA=1, transBatchB=1) if a.rank > 2 and "Fused" in d.kind else {}
    left = np.moveaxis(a.value, 0, -2) if "transBatchA" in flags else a.value
    left = left.swapaxes(-1, -2) if "transA" in flags and a.rank > 1 else left
    right = np.empty(draw_right_shape(d, left.shape))
    require(right.ndim == a.rank or not any("Batch" in flag for flag in flags))
    right = right.swapaxes(-1, -2) if "transB" in flags and right.ndim > 1 else right
    right = np.moveaxis(right, -2, 0) if "transBatchB" in flags else right
    return d.add([a, _draw(d, right.shape)], flags | _some(d, alpha=0.125), _within(32 * left.shape[-1]))


@recipe(_name("FusedGemm"))
def fused_gemm(d):
    a, columns = d.main((2, 2), Range.SMALL, _SINGLES), draw_columns(d)
    attributes = _some(d, transA=1, transB=1, alpha=0.5, beta=2.0) | {
        "activation": d.pick(*_GEMM_ACTIVATIONS)
    }
    attributes |= {f"activation_{name}": n for name, n in _GEMM_ACTIVATIONS[attributes["activation"]].items()}
    depth = a.shape["transA" not in attributes]
    b = _draw(d, (columns, depth) if "transB" in attributes else (depth, columns))
    return d.add([a, b, _draw(d, columns, chance=0.7)], attributes, _within(32 * depth))


@recipe(_name("FusedConv"))
def fused_convolution(d):
    outer, d.kind = d.kind, "Conv"
    x = draw_image(d, Range.SMALL, _SINGLES)
    (attributes, shape), d.kind = draw_filter(d, x), outer
    operands, slack = [x, _draw(d, shape), _draw(d, shape[:1], chance=0.6)], _within(32 * np.prod(shape[1:]))
    if d.chance(0.4):
        operands.append(_draw(d, d.add(operands, attributes, slack)[0].shape))
    attributes["activation"] = activation = d.pick(*_CONV_ACTIVATIONS)
    attributes |= {"activation_params": [*own.values()]} if (own := _CONV_ACTIVATIONS[activation]) else {}
    return d.add(operands, attributes, slack)


@recipe(_name("DynamicQuantizeMatMul MatMulIntegerToFloat"))
def scaled_matmul(d):
    is_dynamic = "Dynamic" in d.kind
    a = d.main(
        (2, 3), Range.SMALL if is_dynamic else Range.ANY, ["float32" if is_dynamic else "uint8"], exact=True
    )
    require(a.value.any())
    columns, dtype = draw_columns(d), d.pick("int8", "uint8")
    b, each = _draw_bytes(d, (a.shape[-1], columns), dtype), d.pick((), (columns,))
    scale, zero, bias = _draw_scale(d, each), _draw_bytes(d, each, dtype, 0.7), _draw(d, columns, chance=0.5)
    if is_dynamic:
        return d.add([a, b, scale, zero, bias], slack=_within(8))
    return d.add(
        [a, b, _draw_scale(d), scale, _draw_bytes(d, (), "uint8", 0.7), zero, bias], slack=_within(8)
    )


def _draw_masking(d, batch, heads, queries, keys, has_starts):
    """A mask, a bias and attributes. The filter is mild, or else leaves each query a key."""
    masks = [None, d.rng.integers(1, keys + 1, batch)]
    masks += [
        d.rng.integers(0, 2, shape) | (np.arange(keys) == 0)
        for shape in ((batch, keys), (batch, queries, keys))
    ]
    attributes = {"num_heads": heads} | _some(d, scale=0.25, mask_filter_value=-2.0)
    if has_starts and "mask_filter_value" in attributes:
        masks.append(d.rng.integers(0, keys + 1, 2 * batch))
    mask, shape = d.pick(*masks), (d.pick(batch, 1), d.pick(heads, 1), queries, keys)
    return None if mask is None else d.given(mask, "int32"), _draw(d, shape, chance=0.4), attributes


@recipe(_name("Attention QAttention"), turns=2)
def projecting_attention(d):
    is_quantized, heads, width, past = ".Q" in d.kind, d.between(1, 3), d.pick(2, 8), d.pick(None, None, 0, 3)
    require(d.last is None)
    batch, length, depth = shape = d.between(1, 2), d.between(1, 5), d.pick(4, 16)
    mask, added, attributes = _draw_masking(d, batch, heads, length, length + (past or 0), True)
    attributes |= _some(d, unidirectional=1)
    widths, count = [heads * width] * 3, d.pick(1, 2) if past is None else 2
    if count == 1 and not is_quantized and d.chance(0.4):
        attributes["qkv_hidden_sizes"] = widths = [*widths[:2], heads * 3]
    bias, past = _draw(d, sum(widths)), None if past is None else _draw(d, (2, batch, heads, past, width))
    if is_quantized:
        dtype, each = d.pick("int8", "uint8"), d.pick((), (sum(widths),))
        operands = [_draw_bytes(d, shape, "uint8"), _draw_bytes(d, (depth, sum(widths)), dtype), bias]
        operands += [_draw_scale(d), _draw_scale(d, each), mask, d.given(120, "uint8")]
        operands += [_draw_bytes(d, each, dtype, 0.7), past]
    else:
        operands = [
            _draw(d, shape),
            _draw(d, (depth, sum(widths))),
            bias,
            mask,
            past,
            None if past else added,
        ]
    return d.add(operands, attributes, _within(256), count=count)


@recipe(_name("MultiHeadAttention"), turns=2)
def multi_head_attention(d):
    require(d.last is None)
    batch, heads, queries, past = d.between(1, 2), d.between(1, 3), d.between(1, 5), d.pick(None, None, 0, 3)
    keys, widths = d.pick(queries, d.between(1, 6)), (8, 8 if past is not None else d.pick(8, 3))
    is_split = past is None and widths[1] == 8 and d.chance(0.5)
    mask, added, attributes = _draw_masking(d, batch, heads, queries, keys + (past or 0), False)
    attributes |= _some(d, unidirectional=1) if keys == queries else {}
    operands = [_draw(d, (batch, queries, heads * 8))]
    operands += [_draw(d, (batch, heads, keys, n) if is_split else (batch, keys, heads * n)) for n in widths]
    operands += [_draw(d, heads * (8 + sum(widths)), chance=0.5), mask, added]
    operands += [] if past is None else [_draw(d, (batch, heads, past, n)) for n in widths]
    return d.add(operands, attributes, _within(256), count=d.pick(1, 3) if past is None else 3)


def _draw_tables(d, half, dtype):
    angles = d.rng.uniform(0, 7, (12, half))
    return [d.given(turn(angles), dtype) for turn in (np.cos, np.sin)]


@recipe(_name("RotaryEmbedding"))
def rotation(d):
    require(d.last is None)
    batch, heads, length, width = d.between(1, 2), d.between(1, 3), d.between(1, 5), d.pick(4, 16)
    x = _draw(d, d.pick((batch, heads, length, width), (batch, length, heads * width)), d.pick(*_FLOATS))
    attributes, turned = _some(d, interleaved=1), d.pick(width, width // 2)
    attributes |= (
        {"num_heads": heads, "rotary_embedding_dim": turned} if turned < width or d.chance(0.3) else {}
    )
    positions = d.given(d.rng.integers(0, 7, d.pick(1, (batch, length))))
    return d.add([x, positions, *_draw_tables(d, turned // 2, x.dtype)], attributes, _within(4, x.dtype))


@recipe(_name("GroupQueryAttention"), turns=4)
def grouped_attention(d):
    """A first prompt may be padded, and later tokens come into a cache that has room for them or grows."""
    require(d.last is None)
    groups, queries, width, dtype = d.between(1, 2), d.pick(1, 1, 2, 5), d.pick(16, 32), d.pick(*_FLOATS)
    heads, known = groups * d.between(1, 3), d.pick(0, 1, 4)
    batch, total = 1 if known and queries > 1 else d.between(1, 2), known + queries
    lengths = d.rng.integers(queries if known else 1, total + 1, batch)
    size = d.pick(known, total, 12) if known else d.pick(None, 0, 12)
    parts = [(batch, queries, count * width) for count in (heads, groups, groups)]
    if d.chance(0.3):
        operands = [_draw(d, (batch, queries, (heads + 2 * groups) * width), dtype), None, None]
    else:
        operands = [_draw(d, shape, dtype) for shape in parts]
    is_written = np.arange(size or 0)[:, None] < (lengths - queries).reshape(-1, 1, 1, 1)
    pasts = (d.rng.uniform(-1, 1, (batch, groups, size or 0, width)) * is_written for _ in range(2))
    operands += [None if size is None else d.given(past, dtype) for past in pasts]
    operands += [
        d.given(lengths - 1, "int32"),
        (d.constant if (size or total) < total or size == 0 or d.chance(0.5) else d.given)(total, "int32"),
    ]
    attributes = _some(d, scale=0.25, softcap=0.5, do_rotary=1, rotary_interleaved=1)
    attributes |= d.pick({}, {}, {"local_window_size": 2}, {"causal": 0}) | d.pick(
        {}, {}, {"smooth_softmax": 1}
    )
    tables = _draw_tables(d, d.pick(8, width // 2), dtype) if "do_rotary" in attributes else [None, None]
    positions = d.given(d.rng.integers(0, 7, (batch, queries))) if tables[0] and d.chance(0.3) else None
    bias = _draw(d, (d.pick(batch, 1), d.pick(heads, 1), queries, total), dtype, 0.3)
    operands += [*tables, positions, bias, _draw(d, heads, dtype, 0.2)]
    attributes |= {"num_heads": heads, "kv_num_heads": groups}
    return d.add(operands, attributes, _within(256, dtype), count=3)
