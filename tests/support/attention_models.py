"""Attention in the forms that exporters write, each with the unfused graph's results as its judge."""

import warnings
from dataclasses import dataclass

import numpy as np
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnx_models import Builder

import unicox

f32, i64 = np.float32, np.int64

CHOICES = {
    "layout": ("heads first", "tokens first", "packed", "merged", "einsum"),
    "sharing": ("expanded", "broadcast"),
    "scale": (None, "queries", "both", "scores", "capped"),
    "mask": (None, "padding", "bias", "boolean", "causal", "positions", "sink"),
    "softmax": ("operator", "guarded", "written out", "flattened"),
    "cache": (None, "joined", "fixed"),
    "ending": (None, "joined", "residual"),
}
_STEP = 1 / 32  # of a quantized input and of the result


@dataclass(frozen=True)
class Form:
    """Each of the `heads` of keys serves `share` heads of queries. `spoilt` inputs hold NaN and infinity."""

    batch: int = 1
    heads: int = 2
    share: int = 1
    queries: int = 53
    keys: int = 45
    width: int = 16
    value_width: int = 16
    layout: str = "heads first"
    sharing: str = "expanded"
    scale: str | None = "scores"
    mask: str | None = None
    softmax: str = "operator"
    cache: str | None = None
    ending: str | None = None
    dtype: str = "float32"
    spoilt: bool = False

    @property
    def is_quantized(self):
        return "int" in self.dtype

    @property
    def real(self):
        return f32 if self.is_quantized else np.dtype(self.dtype).type


def write(form, seed=0):
    """A model and its inputs."""
    net = Builder(seed)
    q, k, v = _write_operands(net, form)
    rows = form.batch, form.heads * form.share, form.queries
    factor = form.real(form.width**-0.5)
    if form.scale in ("queries", "both"):
        q = _quantize(net, form, net.Mul(q, np.sqrt(factor) if form.scale == "both" else factor), _STEP)
    k, v = (_share(net, form, x, width) for x, width in ((k, form.width), (v, form.value_width)))
    k = _quantize(net, form, net.Mul(k, np.sqrt(factor)), _STEP) if form.scale == "both" else k
    scores = _quantize(net, form, _multiply(net, form, q, k, form.width, form.keys, transposed=True), 1 / 4)
    scores = net.Div(scores, 1 / factor) if form.scale == "scores" else scores
    scores = net.Mul(net.Tanh(net.Mul(scores, factor)), form.real(3)) if form.scale == "capped" else scores
    weights = _write_softmax(net, form, _write_mask(net, form, scores, rows), rows)
    if form.mask == "sink":
        weights = net.Slice(weights, i64([0]), i64([-1]), i64([3]))
    weights = _quantize(net, form, weights, 1 / 256, lowest=True)
    result = _quantize(net, form, _multiply(net, form, weights, v, form.keys, form.value_width), _STEP)
    if form.ending == "joined":
        result = net.Reshape(net.Transpose(result, perm=[0, 2, 1, 3]), i64([form.batch, form.queries, -1]))
    if form.ending == "residual":
        result = net.Add(result, _draw(net, form, *rows, form.value_width))
    return net.model(result), net.feeds


def check(form, chip="host", seed=0, **options):
    """Compiles it, holds it against ONNX's reference, and gives the network."""
    model, feeds = write(form, seed)
    network = unicox.compile(model, chip, **{"trials": 0} | options)
    with warnings.catch_warnings(action="ignore"):
        [expected] = ReferenceEvaluator(model).run(None, feeds)
    found = network(**feeds)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if form.is_quantized:  # a weight at a tie may round either way
        assert np.abs(found - expected).max() <= 1.01 * _STEP and np.mean(found != expected) <= 0.02
    else:
        np.testing.assert_allclose(found, expected, rtol=0, atol=max(50 * np.finfo(found.dtype).eps, 1e-6))
    return network


def list_fused(network):
    return [row for row in network.operators if row.products]


def _draw(net, form, *shape):
    array = net.drawn(form.real, *shape)
    if form.spoilt and net.random.random() < 0.6:
        array.flat[net.random.integers(array.size)] = net.random.choice([np.nan, np.inf, -np.inf])
    return _quantize(net, form, net.input(array), _STEP)


def _quantize(net, form, x, scale, lowest=False):
    if not form.is_quantized:
        return x
    least = np.iinfo(form.dtype).min
    return net.requantized(x, scale, np.dtype(form.dtype).type(least + (0 if lowest else 125)))


def _write_operands(net, form):
    """Queries, keys and values, each by batch, head, token and channel."""
    past = form.keys // 2 if form.cache == "joined" else 0
    sizes = [(form.heads * form.share, form.queries, form.width)]
    sizes += [(form.heads, form.keys - past, width) for width in (form.width, form.value_width)]
    if form.layout in ("heads first", "einsum"):
        found = [_draw(net, form, form.batch, *size) for size in sizes]
    else:
        channels = [heads * width for heads, _, width in sizes]
        if form.layout == "packed" and form.queries == form.keys - past:
            whole = _draw(net, form, form.batch, form.queries, sum(channels))
            flat = net.Split(whole, i64(channels), axis=2, outputs=3)
        else:
            flat = [_draw(net, form, form.batch, own[1], n) for own, n in zip(sizes, channels, strict=True)]
        split = (net.Reshape(x, i64([0, 0, own[0], own[2]])) for x, own in zip(flat, sizes, strict=True))
        found = [net.Transpose(x, perm=[0, 2, 1, 3]) for x in split]
    for at in (1, 2) if past else ():
        found[at] = net.Concat(
            _draw(net, form, form.batch, form.heads, past, sizes[at][2]), found[at], axis=2
        )
    if form.cache == "fixed":
        is_filled = net.Less(np.arange(form.keys)[:, None], net.input(i64(form.keys * 2 // 3 + 1)))
        found[2] = net.Where(is_filled, found[2], form.real(0))
    return found


def _share(net, form, x, width):
    if form.share == 1 or form.sharing == "broadcast":
        return x
    spread = net.Expand(net.Unsqueeze(x, i64([2])), i64([1, 1, form.share, 1, 1]))
    return net.Reshape(spread, i64([form.batch, -1, form.keys, width]))


def _multiply(net, form, left, right, terms, columns, transposed=False):
    rows = form.batch, form.heads * form.share, form.queries
    is_broadcast = form.share > 1 and form.sharing == "broadcast"
    if form.layout == "einsum" and not is_broadcast:
        return net.Einsum(left, right, equation="bhqd,bhkd->bhqk" if transposed else "bhqk,bhkd->bhqd")
    right = net.Transpose(right, perm=[0, 1, 3, 2]) if transposed else right
    if is_broadcast:
        left = net.Reshape(left, i64([form.batch, form.heads, form.share, form.queries, terms]))
        right = net.Unsqueeze(right, i64([2]))
    elif form.layout == "merged":
        left = net.Reshape(left, i64([-1, form.queries, terms]))
        right = net.Reshape(right, i64([-1, terms, columns]))
    return net.Reshape(net.MatMul(left, right), i64([*rows, columns]))


def _write_mask(net, form, scores, rows):
    """Under "bias" and "boolean", one row is masked whole if the inputs are `spoilt`."""
    allowed = net.random.random((*rows, form.keys)) < 0.7
    allowed[..., 0] = True
    allowed[0, 0, 0] &= not form.spoilt
    never, keys = form.real(-np.inf), np.arange(form.keys)
    match form.mask:
        case "padding":
            given = net.Cast(
                net.input(i64(allowed[:, -1:, -1:])), to=helper.np_dtype_to_tensor_dtype(never.dtype)
            )
            return net.Add(scores, net.Mul(net.Sub(form.real(1), given), np.finfo(form.real).min / 2))
        case "bias":
            return net.Add(
                scores, net.input(np.where(allowed, net.drawn(form.real, *allowed.shape), never)[:1])
            )
        case "boolean":
            return net.Where(net.input(allowed[:, :1]), scores, never)
        case "causal":
            return net.Add(scores, np.where(keys <= np.arange(form.queries)[:, None], form.real(0), never))
        case "positions":
            last = net.Add(np.arange(form.queries)[:, None] // 2, net.input(i64(form.keys // 3)))
            return net.Where(net.LessOrEqual(keys, last), scores, never)
        case "sink":
            sinks = net.Expand(net.drawn(form.real, rows[1], 1, 1), i64([*rows, 1]))
            return net.Concat(scores, sinks, axis=3)
    return scores


def _write_softmax(net, form, scores, rows):
    if form.softmax == "written out":
        powers = net.Exp(net.Sub(scores, net.ReduceMax(scores, i64([3]))))
        return net.Div(powers, net.ReduceSum(powers, i64([3])))
    if form.softmax == "flattened":
        return net.Reshape(net.Softmax(net.Flatten(scores, axis=3)), i64([*rows, -1]))
    weights = net.Softmax(scores)
    return net.Where(net.IsNaN(weights), form.real(0), weights) if form.softmax == "guarded" else weights
