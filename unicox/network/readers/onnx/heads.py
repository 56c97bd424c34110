"""What ONNX Runtime's attention operators share. Heads are laid out as [batch, head, token, element]."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
from tvm.relax import op

import hwdesc
from unicox.network.readers.onnx.converter import (
    Context,
    Value,
    constant,
    shape_of,
)


def reshape(ctx: Context, x: Value, shape: Sequence[int]) -> Value:
    return ctx.builder.normalize(op.reshape(ctx.builder.normalize(x), shape))


def split(ctx: Context, x: Value, widths: Sequence[int], axis: int = -1) -> list[Value]:
    if sum(widths) != shape_of(x)[axis]:
        raise hwdesc.Error(f"parts of {list(widths)} entries don't make up {shape_of(x)[axis]}")
    ends = pairwise(accumulate(widths, initial=0))
    return [ctx.builder.emit(op.strided_slice(x, [axis], [start], [stop])) for start, stop in ends]


def split_heads(ctx: Context, x: Value, heads: int) -> Value:
    batch, length, width = shape_of(x := ctx.builder.normalize(x))
    if heads < 1 or width % heads:
        raise hwdesc.Error(f"{width} entries don't make up {heads} heads")
    return ctx.builder.emit(
        op.permute_dims(reshape(ctx, x, [batch, length, heads, width // heads]), [0, 2, 1, 3])
    )


def join_heads(ctx: Context, x: Value) -> Value:
    batch, heads, length, width = shape_of(x := ctx.builder.normalize(x))
    return reshape(ctx, op.permute_dims(x, [0, 2, 1, 3]), [batch, length, heads * width])


def score(ctx: Context, q: Value, k: Value, scale: float) -> Value:
    swapped = op.permute_dims(ctx.widen(k), [*range(len(shape_of(k)) - 2), -1, -2])
    factor = constant(scale or shape_of(q)[-1] ** -0.5, "float32")
    return ctx.builder.emit(op.matmul(ctx.widen(q), swapped) * factor)


def count_up(*shape: int) -> Value:
    """The numbers from 0, in a shape of which one extent isn't 1."""
    return constant(np.arange(np.prod(shape)).reshape(shape), "int64")
