"""Operators that only move elements, or that make a shape."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

import hwdesc
from unicox.network.readers.tflite.operation import Converters, Operation, find_axis
from unicox.network.readers.tflite.scalars import I8, I32, I64, U8
from unicox.network.readers.tflite.values import Value, apply

RESHAPES = "EXPAND_DIMS", "RESHAPE", "SQUEEZE"  # whose result has its declared shape, whatever else they read


def _transpose(operation: Operation) -> Value:
    x = operation.take()
    order = [find_axis(axis, len(x.shape)) for axis in operation.take_numbers(1, len(x.shape))]
    if len(set(order)) < len(order):
        raise hwdesc.Error(f"{order} is not a permutation of the axes")
    return x.transpose(order)


def _take_ends(operation: Operation, position: int, axes: int) -> list[tuple[int, int]]:
    """For each axis, a count at its start and one at its end."""
    counts = operation.take_numbers(position, 2 * axes)
    if min(counts, default=0) < 0:
        raise hwdesc.Error(f"`{operation.source(position).name}` has a negative count")
    return list(zip(counts[::2], counts[1::2], strict=True))


def _pad_by(x: Value, ends: Sequence[tuple[int, int]], fill: Value | float) -> Value:
    shape = tuple(extent + sum(own) for extent, own in zip(x.shape, ends, strict=True))
    return x.pad([before for before, _ in ends], shape, fill)


def _find_zero(operation: Operation) -> int:
    result = operation.result
    return result.zero if result.dtype in (I8, U8) and result.zeros.size else 0


def _pad(operation: Operation) -> Value:
    x = operation.take()
    fill = operation.take(2, x.dtype).reshape() if operation.has(2) else _find_zero(operation)
    return _pad_by(x, _take_ends(operation, 1, len(x.shape)), fill)


def _mirror_pad(operation: Operation) -> Value:
    x, repeats_edge = operation.take(), bool(operation.option("Mode"))
    for axis, ends in enumerate(_take_ends(operation, 1, len(x.shape))):
        if max(ends) >= x.shape[axis] + repeats_edge:
            raise hwdesc.Error(f"it can't mirror {max(ends)} of {x.shape[axis]} elements")
        x = x.take(np.pad(np.arange(x.shape[axis]), ends, "symmetric" if repeats_edge else "reflect"), axis)
    return x


def _join(parts: Sequence[Value], axis: int) -> Value:
    """By halves, so that an element is found with few tests."""
    if len(parts) == 1:
        return parts[0]
    first, second = _join(parts[: len(parts) // 2], axis), _join(parts[len(parts) // 2 :], axis)
    if (
        len(first.shape) != len(second.shape)
        or (np.delete(first.shape, axis) != np.delete(second.shape, axis)).any()
    ):
        raise hwdesc.Error(
            f"the shapes {list(first.shape)} and {list(second.shape)} don't join along axis {axis}"
        )
    middle = first.shape[axis]
    at = first.writer.grid(*first.shape[:axis], middle + second.shape[axis], *first.shape[axis + 1 :])
    return apply(
        "guard", at[axis] < middle, first[at], second[*at[:axis], at[axis] - middle, *at[axis + 1 :]]
    )


def _take_all(operation: Operation) -> list[Value]:
    """Empty inputs add nothing."""
    positions = [at for at in range(len(operation.operator.inputs)) if 0 not in operation.source(at).shape]
    return [operation.take(at, operation.result.dtype) for at in positions or [0]]


def _concatenate(operation: Operation) -> Value:
    parts = _take_all(operation)
    for position in range(len(operation.operator.inputs)):
        operation.check_scale_is_kept(position)
    if operation.option("FusedActivationFunction"):
        raise hwdesc.Error("a fused activation is not supported")
    return _join(parts, find_axis(operation.option("Axis"), len(parts[0].shape)))


def _pack(operation: Operation) -> Value:
    parts = _take_all(operation)
    axis = find_axis(operation.option("Axis"), len(parts[0].shape) + 1)
    return _join([part.reshape(*part.shape[:axis], 1, *part.shape[axis:]) for part in parts], axis)


def _cut(x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    if min(sizes) < 1 or sum(sizes) != x.shape[axis]:
        raise hwdesc.Error(f"{x.shape[axis]} elements don't split into {list(sizes)}")
    return [x.take(range(start, end), axis) for start, end in pairwise(accumulate(sizes, initial=0))]


def _split(operation: Operation) -> list[Value]:
    x, count = operation.take(1), len(operation.operator.outputs)
    axis = find_axis(operation.take_numbers(0, 1)[0], len(x.shape))
    return _cut(x, axis, [x.shape[axis] // count] * count)


def _split_unevenly(operation: Operation) -> list[Value]:
    """One size may be -1, for the rest."""
    x, sizes = operation.take(), operation.take_numbers(1, len(operation.operator.outputs))
    axis = find_axis(operation.take_numbers(2, 1)[0], len(x.shape))
    rest = x.shape[axis] - sum(sizes) - 1
    return _cut(x, axis, [rest if size == -1 else size for size in sizes])


def _unpack(operation: Operation) -> list[Value]:
    x = operation.take()
    return _cut(x, find_axis(operation.option("Axis"), len(x.shape)), [1] * len(operation.operator.outputs))


def _slice(operation: Operation) -> Value:
    x = operation.take()
    starts, sizes = (operation.take_numbers(position, len(x.shape)) for position in (1, 2))
    for axis, (start, size, extent) in enumerate(zip(starts, sizes, x.shape, strict=True)):
        end = extent if size == -1 else start + size
        if not 0 <= start < end <= extent:
            raise hwdesc.Error(f"it takes the elements from {start} to {end} of {extent}")
        x = x.take(range(start, end), axis)
    return x


def _strided_slice(operation: Operation) -> Value:
    """It follows Python's slices. Axes of one element, new or shrunk, are left to the declared shape."""
    x, starts = operation.take(), operation.take_numbers(1)
    ends, strides = (operation.take_numbers(position, len(starts)) for position in (2, 3))

    def has(mask: str, entry: int) -> bool:
        return bool(operation.option(f"{mask}Mask") >> entry & 1)

    entries = [at for at in range(len(starts)) if has("Ellipsis", at) or not has("NewAxis", at)]
    ellipses = [at for at in entries if has("Ellipsis", at)]
    if (
        0 in strides
        or operation.option("Offset")
        or len(ellipses) > 1
        or len(entries) - len(ellipses) > len(x.shape)
    ):
        raise hwdesc.Error(
            "a stride of 0, `offset`, two ellipses and more slices than axes are not supported"
        )
    for number, at in enumerate(entries):
        if at not in ellipses:
            axis = number + (len(x.shape) - len(entries) if ellipses and at > ellipses[0] else 0)
            start, end = None if has("Begin", at) else starts[at], None if has("End", at) else ends[at]
            is_shrunk, every = has("ShrinkAxis", at), range(x.shape[axis])
            x = x.take(
                every[start :: strides[at]][:1] if is_shrunk else every[start : end : strides[at]], axis
            )
    return x


def _reverse(operation: Operation) -> Value:
    x = operation.take()
    for axis in {find_axis(axis, len(x.shape)) for axis in operation.take_numbers(1)}:
        x = x.take(range(x.shape[axis])[::-1], axis)
    return x


def _gather(operation: Operation) -> Value:
    """It reads inside its tensor whatever the indices are, and a check tells if one lay outside."""
    x, indices = operation.take(), operation.take(1, I32, I64)
    axis, batch = find_axis(operation.option("Axis"), len(x.shape)), operation.option("BatchDims")
    batch += len(indices.shape) * (batch < 0)
    if not 0 <= batch <= axis or x.shape[:batch] != indices.shape[:batch]:
        raise hwdesc.Error(f"{list(x.shape)} and {list(indices.shape)} don't share {batch} axes")
    inside = indices.clamp(0, x.shape[axis] - 1)
    was_moved = apply("!=", indices, inside).cast(I32).reduce("max=", range(len(indices.shape)))
    complaint = f"an index of GATHER `{operation.result.name}` is out of range for {x.shape[axis]} entries"
    if was_moved.array is None:
        operation.writer.graph.checks[was_moved.to_tensor()] = complaint
    elif was_moved.array.any():
        raise hwdesc.Error(complaint)
    at = operation.writer.grid(*x.shape[:axis], *indices.shape[batch:], *x.shape[axis + 1 :])
    end = axis + len(indices.shape) - batch
    return x[*at[:axis], inside[*at[:batch], *at[axis:end]], *at[end:]]


def _move_blocks(to_depth: bool, operation: Operation) -> Value:
    x, block = operation.take(rank=4), operation.count("BlockSize")
    n, h, w, c = x.shape
    split = (
        (n, h // block, block, w // block, block, c) if to_depth else (n, h, w, block, block, c // block**2)
    )
    shape = (
        (n, h // block, w // block, c * block**2) if to_depth else (n, h * block, w * block, c // block**2)
    )
    return x.reshape(*split).transpose((0, 1, 3, 2, 4, 5)).reshape(*shape)


def _take_blocks(operation: Operation) -> tuple[Value, list[int], list[tuple[int, int]]]:
    """An image, its block's height and width, and each axis's ends. One of three axes gets a width of 1."""
    x = operation.take()
    if len(x.shape) not in (3, 4) or min(blocks := operation.take_numbers(1, len(x.shape) - 2)) < 1:
        raise hwdesc.Error("it needs an input of 3 or 4 axes, and blocks of 1 or more")
    ends = [(0, 0), *_take_ends(operation, 2, len(blocks)), (0, 0), (0, 0)]
    return x.reshape(*(*x.shape[:-1], 1)[:3], x.shape[-1]), [*blocks, 1][:2], ends[:4]


def _space_to_batch(operation: Operation) -> Value:
    x, (rows, columns), ends = _take_blocks(operation)
    padded = _pad_by(x, ends, _find_zero(operation))
    n, h, w, c = padded.shape
    if h % rows or w % columns:
        raise hwdesc.Error(f"blocks of {rows} by {columns} don't fill {h} by {w}")
    r, s, b, i, j, k = operation.writer.grid(rows, columns, n, h // rows, w // columns, c)
    return padded[b, i * rows + r, j * columns + s, k].reshape(rows * columns * n, h // rows, w // columns, c)


def _batch_to_space(operation: Operation) -> Value:
    x, (rows, columns), ends = _take_blocks(operation)
    n, h, w, c = x.shape
    whole = x.reshape(rows, columns, n // (rows * columns), h, w, c).transpose((2, 3, 0, 4, 1, 5))
    x = whole.reshape(whole.shape[0], h * rows, w * columns, c)
    for axis, (before, after) in enumerate(ends):
        x = x.take(range(before, x.shape[axis] - after), axis)
    return x


CONVERTERS: Converters = {
    **dict.fromkeys(RESHAPES, lambda operation: operation.take().reshape(*operation.result.shape)),
    "BATCH_TO_SPACE_ND": _batch_to_space,
    "BROADCAST_TO": lambda operation: operation.take().broadcast(tuple(operation.take_numbers(1))),
    "CONCATENATION": _concatenate,
    "DEPTH_TO_SPACE": partial(_move_blocks, False),
    "FILL": lambda operation: operation.take(1).reshape().broadcast(tuple(operation.take_numbers(0))),
    "GATHER": _gather,
    "MIRROR_PAD": _mirror_pad,
    "PACK": _pack,
    "PAD": _pad,
    "PADV2": _pad,
    "REVERSE_V2": _reverse,
    "SHAPE": lambda operation: operation.writer.constant(operation.source().shape, operation.result.dtype),
    "SLICE": _slice,
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "SPACE_TO_DEPTH": partial(_move_blocks, True),
    "SPLIT": _split,
    "SPLIT_V": _split_unevenly,
    "STRIDED_SLICE": _strided_slice,
    "TRANSPOSE": _transpose,
    "UNPACK": _unpack,
}
