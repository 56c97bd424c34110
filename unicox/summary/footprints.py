"""What a tiling's block moves of each array, and how much of each a run of blocks touches.

A run of blocks is taken for the box around it. That counts too much where it ends in the middle of a row, and
where the last block overlaps its neighbour.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from math import prod
from typing import Literal, NamedTuple

from hwdesc.detector import Dimension
from hwdesc.model import Affine, Tensor, ceil_div, expr
from unicox.schedule.candidates import Schedule, Tiling
from unicox.schedule.layout import Layout
from unicox.summary.records import Access

Kind = Literal["load", "store"]
Covered = Mapping[Dimension, int]  # how many positions along each dimension


class Footprint(NamedTuple):
    """An input operand in one step, or a tensor in one write-back. `touched` counts bytes."""

    name: str
    kind: Kind
    tiles: int
    tile_bytes: int
    element_bytes: int
    contiguous: int
    stride: int
    widened: bool
    touched: Callable[[Covered], int]

    def access(self, depth: int, share: float, touched: tuple[float, ...], prefetched: bool) -> Access:
        shape = self.element_bytes, self.contiguous, self.stride
        return Access(
            self.kind, depth, self.tile_bytes, self.tiles * share, *shape, touched, self.widened, prefetched
        )


@dataclass(frozen=True)
class Footprints:
    """`results` are what the fused statements load, and then what is stored."""

    inputs: tuple[Footprint, ...]
    results: tuple[Footprint, ...]
    _touched: dict[tuple, list[int]] = field(default_factory=dict, repr=False)

    def touched(self, schedule: Schedule, outers: int, inners: int, summed: tuple[int, ...]) -> list[int]:
        """The bytes of each array under so many outer and inner blocks, and these tiles of the reduction."""
        key, tiling = (schedule.stationary, outers, inners, summed), schedule.tiling
        if key not in self._touched:
            covered = _cover(tiling, schedule.outer, outers) | _cover(tiling, schedule.inner, inners)
            covered |= {d: count * d.tile for d, count in zip(tiling.summed, summed, strict=True)}
            self._touched[key] = [array.touched(covered) for array in (*self.inputs, *self.results)]
        return self._touched[key]


@lru_cache(maxsize=8)
def find_arrays(tiling: Tiling) -> Footprints:
    """The result is cached, since the schedules of one tiling are ranked one after another."""
    stages = tiling.stages
    at_hand = {stages.result, *stages.writers}
    loaded = {
        access.tensor: (access, fused.axes)
        for fused in stages.fused
        for access in fused.statement.reads
        if access.tensor not in at_hand
    }
    results = [
        *(_result(tiling, "load", stages.tensors[name], *use) for name, use in loaded.items()),
        *(_result(tiling, "store", stages.tensors[name], *stages.writers[name]) for name in stages.stored),
    ]
    return Footprints(tuple(_input(tiling, operand) for operand in tiling.layouts), tuple(results))


def _input(tiling: Tiling, operand: str) -> Footprint:
    layout, tiles = tiling.layouts[operand], tiling.tiles_read(operand)
    runs, panel = list[tuple[int, int]](), 1
    for dimension, count in (*tiling.block.items(), *((d, 1) for d in tiling.summed)):
        if not dimension.lanes and dimension not in layout.tiled:
            runs += [(layout.steps.get(axis, 0), n) for axis, n in _along_axes(dimension, count)]
        elif (tiled := layout.tiled.get(dimension)) and layout.packed and not layout.framed:
            panel *= count * dimension.tile
        elif tiled:
            runs.append((tiled.tile // dimension.tile, count * dimension.tile))
    stride = 0
    if last := next((d for d in reversed(tiling.summed) if d.tiles > 1), None):
        tiled = layout.tiled.get(last)
        stride = tiled.tile if tiled else 0 if last.lanes else layout.steps.get(last.names[0], 0)
    element = layout.dtype.bytes
    sizes = tiling.step_size(operand) // tiles, _contiguous([(1, panel), *runs]), abs(stride)
    tile, contiguous, stride = (ceil_div(size * element, layout.per_byte) for size in sizes)
    is_widened, touched = operand in tiling.narrow, partial(_count_touched_bytes, layout)
    if (lists := tiling.lists) and operand == lists.split.operand:
        touched = partial(_count_touched_bytes, layout, surplus=lists.surplus)
    return Footprint(operand, "load", tiles, tile, element, contiguous, stride, is_widened, touched)


def _result(
    tiling: Tiling, kind: Kind, tensor: Tensor, access: expr.Access, names: Mapping[str, str]
) -> Footprint:
    """`names` are the access's own for the operation's axes."""
    own, vector, element = tensor.steps(access), tiling.vector, tensor.dtype.bytes
    steps = {axis: abs(own.get(name, 0)) for axis, name in names.items()}
    counts = {d: min(count * d.tile, d.extent) for d, count in tiling.block.items()}
    tiles, lanes = prod(counts.values()), 1
    if vector:
        (whole, rest), joined = divmod(counts[vector], vector.tile), max(tiling.lanes // vector.tile, 1)
        tiles = tiles // counts[vector] * (whole // joined + (whole % joined).bit_count() + (rest > 0))
        if any(steps[axis] for axis in vector.names):
            lanes = min(joined, 1 << whole.bit_length() - 1) * vector.tile if whole else rest
    runs = [(steps[axis], n) for d, count in counts.items() for axis, n in _along_axes(d, count)]
    used = [(d, all(steps[axis] for axis in d.names)) for d in counts if any(steps[axis] for axis in d.names)]

    def touched(covered: Covered) -> int:
        return element * prod(
            covered[d] if is_whole else prod(n for a, n in _along_axes(d, covered[d]) if steps[a])
            for d, is_whole in used
        )

    return Footprint(
        tensor.name, kind, tiles, lanes * element, element, _contiguous(runs) * element, 0, False, touched
    )


def _contiguous(runs: Iterable[tuple[int, int]]) -> int:
    """The elements before the first gap, given the stride and the count along each axis."""
    length = 1
    for stride, count in sorted((abs(stride), count) for stride, count in runs):
        if stride <= length:
            length += stride * (count - 1)
    return length


def _along_axes(dimension: Dimension, positions: int) -> Iterator[tuple[str, int]]:
    for axis, extent in reversed(dimension.axes):
        yield axis, min(positions, extent)
        positions = ceil_div(positions, extent)


def _cover(tiling: Tiling, dimensions: Sequence[Dimension], blocks: int) -> dict[Dimension, int]:
    """The positions along each dimension that a run of consecutive blocks covers."""
    covered = {}
    for dimension in reversed(dimensions):
        along = min(blocks, tiling.blocks(dimension))
        covered[dimension] = along * tiling.block[dimension] * dimension.tile
        blocks = ceil_div(blocks, along)
    return covered


def _count_touched_bytes(layout: Layout, covered: Covered, surplus: float = 1) -> int:
    size, counts = layout.dtype.bytes, dict[str, int]()
    for dimension, positions in covered.items():
        if dimension.lanes or dimension in layout.tiled:
            is_sliding = any(set(dimension.names) & set(window.indices) for window in layout.windows)
            counts.update(_along_axes(dimension, positions) if is_sliding else ())
            size *= positions if dimension in layout.tiled and not is_sliding else 1
        else:
            counts.update(_along_axes(dimension, positions))
    for subscript in (piece.over for piece in layout.pieces if isinstance(piece.over, Affine)):
        reach = 1 + sum(abs(factor) * (counts.get(axis, 1) - 1) for axis, factor in subscript.terms)
        size *= min(reach, prod(counts.get(axis, 1) for axis, _ in subscript.terms))
    return ceil_div(round(size * surplus), layout.per_byte)
