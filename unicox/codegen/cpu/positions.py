"""Where a block lies: among a thread's blocks, along each dimension, and in each operand's layout."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from hwdesc import tir
from hwdesc.detector import Dimension
from hwdesc.tir import Buffer, Index, Stmt, nodes
from unicox.codegen.cpu import addressing
from unicox.schedule.candidates import Schedule, Tiling
from unicox.schedule.layout import Layout


@dataclass(frozen=True)
class Position:
    """A block's number and its first element along each parallel dimension."""

    numbers: Mapping[Dimension, Index]
    origins: Mapping[Dimension, Index]

    @staticmethod
    def locate(schedule: Schedule, outer: Index, inner: Index, prelude: list[Stmt]) -> "Position":
        """The block with these numbers among the outer blocks and among the inner ones."""
        numbers: dict[Dimension, Index] = {}
        for dimensions, position in (schedule.outer, outer), (schedule.inner, inner):
            along = addressing.split(position, [schedule.tiling.blocks(d) for d in dimensions])
            numbers |= {
                d: nodes.let(f"{d}.block", n, prelude) for d, n in zip(dimensions, along, strict=True)
            }
        return Position.from_numbers(schedule.tiling, numbers, prelude)

    @staticmethod
    def from_numbers(tiling: Tiling, numbers: Mapping[Dimension, Index], prelude: list[Stmt]) -> "Position":
        origins = {d: nodes.let("origin", _origin(tiling, d, numbers[d]), prelude) for d in numbers}
        return Position(numbers, origins)

    def by_tail(
        self, tiling: Tiling, at: Mapping[Dimension, Index], body: Callable[[frozenset[str]], Stmt]
    ) -> Stmt:
        """`body` of the lanes that are short in a tile, and nothing for a tile past a tail."""
        ragged = [dimension for dimension in at if dimension.has_tail]

        def choose(depth: int, short: frozenset[str]) -> Stmt:
            if depth == len(ragged):
                return body(short)
            dimension, count = ragged[depth], tiling.block.get(ragged[depth], 1)
            number = self.numbers.get(dimension, 0) * count + at[dimension]
            is_there = dimension.tiles % count == 0 or nodes.at_most(number, dimension.tiles - 1)
            return nodes.branch(
                nodes.at_most(number, dimension.tiles - 2),
                lambda: choose(depth + 1, short),
                lambda: nodes.branch(is_there, lambda: choose(depth + 1, short | {dimension.lanes[0][0]})),
            )

        return choose(0, frozenset())

    def tile(self, layout: Layout, buffer: Buffer, tiles: Mapping[Dimension, Index]) -> tir.Tile:
        """An operand's tile, given its number within the block or the reduction along each dimension."""
        at: Index = layout.offset
        for dimension, number in tiles.items():
            origin = self.origins.get(dimension, 0)
            if not dimension.lanes and dimension not in layout.tiled:
                at += addressing.offset({dimension: origin + number}, layout.steps)
            elif tiled := layout.tiled.get(dimension):
                if tiled.block is None:
                    start = origin * (tiled.tile // dimension.tile)
                else:
                    start = self.numbers[dimension] * tiled.block
                at += start + number * tiled.tile
        return tir.Tile(buffer, at, layout.tile_strides, per_byte=layout.per_byte)

    def measure(self, layout: Layout, tiles: Mapping[Dimension, Index]) -> Index:
        """How far a tile lies from the block's first. Along even steps, that is the same in every block."""
        first = dict.fromkeys(tiles, 0)
        uneven = (d for d in tiles if not d.lanes and d.stride(layout.steps) is None)
        here = Position(first, first | {dimension: self.origins[dimension] for dimension in uneven})
        return here.tile(layout, None, tiles).offset - here.tile(layout, None, first).offset


def share(count: int, number: Index, shares: int, prelude: list[Stmt]) -> tuple[Index, Index]:
    """The start and the length of one of several nearly equal shares."""
    start = nodes.let("start", number * count // shares, prelude)
    if count % shares == 0:
        return start, count // shares
    return start, nodes.let("count", (number + 1) * count // shares - start, prelude)


def part(total: Index, length: int, number: Index) -> Index:
    """The length of part `number`, when `total` is cut into parts of `length`. The last may be short."""
    if isinstance(total, int) and total % length == 0:
        return length
    return nodes.least(length, total - number * length)


def _origin(tiling: Tiling, dimension: Dimension, number: Index) -> Index:
    """A block's first element. The last block ends at the edge and repeats results, unless it has a tail."""
    length = tiling.block[dimension] * dimension.tile
    if dimension.extent % length == 0 or dimension.has_tail:
        return number * length
    return nodes.least(number * length, max(dimension.extent - length, 0))
