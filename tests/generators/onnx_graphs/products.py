"""Recipes for matrix products and attention."""

import math

import numpy as np
from generators.onnx_graphs.draft import recipe, summed
from generators.onnx_graphs.values import Range, coarseness, require

_EQUATIONS = (
    *("ij,jk->ik", "ij,kj->ik", "ij,jk", "bij,bjk->bik", "bhid,bhjd->bhij", "i,i", "i,j->ij", "ij,ij->i"),
    *("ij->ji", "ij->", "ij->j", "ba", "ii->i", "ii", "...ii->...i", "...ij,...jk->...ik", "...i,...i->..."),
    *("i...j,j->i...", "...ij,jk", "ij,jk,kl->il", "b i, b j -> b j i", "aB,Bc", "ijk,ikl->jl", ",i->i"),
)


def draw_columns(d):
    return d.pick(1, 2, 3, 5, 8, 16, 17, 32, 48)


def draw_right_shape(d, left):
    """The shape of a second operand of a matmul."""
    if d.chance(0.1):
        return left[-1:]
    batch = d.pick((), d.narrower([d.pick(1, 3) if n == 1 else n for n in left[:-2]]), (2, *left[:-2]))
    return (*batch, left[-1], draw_columns(d))


@recipe("MatMul", turns=3)
def matmul(d):
    a = d.main((1, 4), Range.TAME, shape=(d.between(1, 4), 2050) if d.chance(0.05) else None, empty=True)
    b = d.operand(draw_right_shape(d, a.shape), a.dtype, Range.TAME)
    return d.add([a, b], slack=summed(a.shape[-1]))


@recipe("Gemm", turns=3)
def gemm(d):
    a = d.main((2, 2) if d.opset < 29 else (1, 3), Range.TAME, empty=True)
    flags, columns = d.some(transA=d.pick(0, 1), transB=d.pick(0, 1)), draw_columns(d)
    *rows, depth = (a.value.swapaxes(-1, -2) if flags.get("transA") and a.rank > 1 else a.value).shape
    b = d.operand((columns, depth) if flags.get("transB") else (depth, columns), a.dtype, Range.TAME)
    shape = d.narrower((*rows, columns)) if d.opset >= 7 else d.pick((*rows, columns), (columns,))
    c = d.operand(shape, a.dtype, Range.FINITE) if d.opset < 11 or d.chance(0.7) else None
    factors = (1.0, 2.0, 0.5, 0.3) if "float" in a.dtype else (1.0, 2.0)
    flags |= d.some(alpha=d.pick(*factors), beta=d.pick(0.0, *factors))
    flags |= {"broadcast": int(len(shape) < 2)} if d.has("broadcast") else {}
    return d.add([a, b, c], flags, summed(depth + 2))


@recipe("Einsum", turns=2)
def einsum(d):
    equation = d.pick(*_EQUATIONS)
    first, *others = equation.replace(" ", "").partition("->")[0].replace("...", ".").split(",")
    extents = {letter: (d.pick(1, 2, 3, 4, 8),) for letter in sorted(set(first + "".join(others)))}
    extents["."] = tuple(d.between(1, 3) for _ in range(d.between(0, 2)))
    shape = sum((extents[letter] for letter in first), ())
    x = d.main((len(shape),) * 2, Range.FINITE, shape=shape)
    if x.shape != shape:
        require(len(set(first)) == len(first) and "." not in first)
        extents |= {letter: (n,) for letter, n in zip(first, x.shape, strict=True)}
    operands = [x]
    for term in others:
        shape = [
            1 if d.chance(0.3 if letter == "." else 0.05) else n for letter in term for n in extents[letter]
        ]
        operands.append(d.operand(shape, x.dtype, Range.FINITE))
    terms = math.prod(
        n for letter in extents if letter not in equation.partition("->")[2] for n in extents[letter]
    )
    return d.add(operands, {"equation": equation}, summed(terms + 2))


@recipe("Attention", turns=3)
def attention(d):
    require(d.last is None)
    dtype, is_flat = d.pick("float32", "float32", "float32", "float16", "float64"), d.chance(0.4)
    batch, heads, share, queries, keys = (
        d.between(1, 2),
        d.between(1, 2),
        d.pick(1, 1, 2),
        d.pick(1, 2, 3, 4, 5, 37),
        d.pick(1, 2, 3, 4, 5, 50),
    )
    width, value_width, past = d.pick(2, 4, 8, 32), d.pick(3, 4, 8), d.pick(None, None, 0, 3)

    def draw(heads, length, width, is_flat):
        shape = (batch, length, heads * width) if is_flat else (batch, heads, length, width)
        return d.given(d.rng.uniform(-1, 1, shape), dtype)

    operands = [draw(heads * share, queries, width, is_flat)]
    operands += [draw(heads, keys, n, is_flat) for n in (width, value_width)]
    shape = (*d.narrower((batch, heads * share)), queries, keys + (past or 0))
    allowed = d.rng.random(shape) < 0.7
    allowed[..., 0] = True
    mask = d.pick(None, allowed, np.where(allowed, d.rng.normal(size=shape), -np.inf).astype(dtype))
    operands.append(None if mask is None else d.given(mask))
    operands += [] if past is None else [draw(heads, past, n, False) for n in (width, value_width)]
    attributes = d.some(is_causal=d.pick(0, 1), scale=0.25, softcap=d.pick(0.0, 2.0))
    attributes |= {"q_num_heads": heads * share, "kv_num_heads": heads} if is_flat else {}
    steps = 8 * coarseness(dtype) + 32
    return d.add(operands, attributes, lambda *_: steps, count=1 if past is None else 3)


@recipe("RotaryEmbedding")
def rotary_embedding(d):
    batch, heads, length, width = d.between(1, 2), d.between(1, 3), d.between(1, 5), d.pick(2, 4, 8, 16)
    shape = d.pick((batch, heads, length, width), (batch, length, heads * width))
    require(d.last is None)
    x = d.main(values=Range.SMALL, shape=shape)
    attributes = d.some(interleaved=d.pick(0, 1), rotary_embedding_dim=d.pick(0, 2, width))
    attributes |= {"num_heads": heads} if x.rank == 3 else {}
    positions = d.given(d.rng.integers(0, 9, (batch, length))) if d.chance(0.5) else None
    half = (attributes.get("rotary_embedding_dim") or width) // 2
    angles = d.rng.uniform(0, 7, (9, half) if positions else (batch, length, half))
    tables = [d.given(turn(angles), x.dtype) for turn in (np.cos, np.sin)]
    steps = 4 * coarseness(x.dtype)
    return d.add([x, *tables, positions], attributes, lambda _, arrays, y: steps * np.abs(arrays[0]).max())
