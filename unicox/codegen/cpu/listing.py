"""The lists of calls that split weights give, and where a run finds their tiles.

`unicox.codegen.cpu.binning` makes them. All lists lie in a row, in three tensors: where each
starts, the weights of each call, and for each of its slots the offset of the partner's tile.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil, prod
from typing import Generic, NamedTuple, TypeVar

from hwdesc import tir
from hwdesc.detector import Dimension
from hwdesc.model import DTYPES, DType, Tensor
from hwdesc.tir import Buffer, Expr, Index, Stmt, nodes
from unicox.codegen.cpu.positions import Position
from unicox.schedule import splits
from unicox.schedule.candidates import Schedule, Tiling
from unicox.schedule.splits import CallLists

_I16, _I32, _I64 = DTYPES["i16"], DTYPES["i32"], DTYPES["i64"]

T = TypeVar("T")


class Parts(NamedTuple, Generic[T]):
    """`starts` ends with the number of all calls."""

    starts: T
    weights: T
    offsets: T


@dataclass(frozen=True, kw_only=True)
class _Gathered(tir.Tile):
    """A tile whose `rows` each lie in a place of their own."""

    rows: Sequence[tir.Tile]

    def load(self, position: Sequence[Index], lanes: int = 1) -> Expr:
        return self.rows[position[0]].load(position[1:], lanes)


class Call(NamedTuple):
    """One of a list, and for each of its slots a view of the partner."""

    number: Index
    views: Sequence[Buffer]


@dataclass(frozen=True)
class ListedCopy:
    """The lists of a schedule, by block and then by the steps of the loops that it keeps."""

    schedule: Schedule

    @property
    def tiling(self) -> Tiling:
        return self.schedule.tiling

    @cached_property
    def lists(self) -> CallLists:
        assert self.tiling.lists
        return self.tiling.lists

    @cached_property
    def counts(self) -> dict[Dimension, int]:
        """How many lists there are along each dimension."""
        return {d: self.tiling.blocks(d) for d in self.lists.tiles} | {d: d.tiles for d in self.lists.kept}

    @cached_property
    def slots(self) -> int:
        return splits.count_slots(self.schedule.instr, self.lists.split)

    @cached_property
    def stored(self) -> dict[str, int]:
        """The lanes of a tile that a list holds. Along the others it is a broadcast."""
        instr, operand = self.schedule.instr, self.lists.split.operand
        axes = zip(instr.accesses[operand].indices, self.tiling.layouts[operand].tile_strides, strict=True)
        return {
            lane: instr.does.extents[lane] for lane, step in axes if step or lane == self.lists.split.slot
        }

    @cached_property
    def call_size(self) -> int:
        """The weights of one step of a block."""
        return prod(self.lists.tiles.values()) * prod(self.stored.values())

    def find_offset(self, steps: Mapping[Dimension, Index], slot: Index) -> Index:
        """How far the partner's tile of a slot lies from that of a list's first step."""
        layout = self.tiling.layouts[self.lists.split.partner]
        tile = Position({}, {}).tile(layout, None, steps)
        return tile.at([slot] if self.lists.split.slot else []) - layout.offset

    @cached_property
    def offset_type(self) -> DType:
        """The narrowest that will do, since a single row's speed is that of reading its lists."""
        farthest = sum(abs(self.find_offset({d: d.tiles - 1}, 0)) for d in self.lists.pooled)
        farthest += abs(self.find_offset({}, self.slots - 1))
        return next(dtype for dtype in (_I16, _I32, _I64) if farthest <= dtype.values.high)

    @property
    def most_calls(self) -> int | None:
        """With more calls than this, the lists are left unfinished, and the fallback runs."""
        if not (fallback := self.schedule.fallback):
            return None
        return ceil(fallback.surplus * self.lists.steps * prod(self.counts.values()))

    @cached_property
    def tensors(self) -> Parts[Tensor]:
        """They have room for any weights."""
        lists, count = self.lists, prod(self.counts.values())
        rows = lists.steps // lists.sliding.tiles if lists.sliding else 0  # each may end in a unit more
        longest = (lists.steps * self.slots + rows) * lists.split.parts
        calls = (
            count * longest if self.most_calls is None else min(self.most_calls + longest, count * longest)
        )
        return self.size_tensors(calls)

    def size_tensors(self, calls: int) -> Parts[Tensor]:
        """The tensors for so many calls."""
        operand = self.lists.split.operand
        layout, calls = self.tiling.layouts[operand], max(calls, 1)
        name = f"{layout.tensor.name}.as.{operand}"
        return Parts(
            Tensor(f"{name}.starts", _I32, (prod(self.counts.values()) + 1,)),
            Tensor(f"{name}.listed", layout.dtype, (calls * self.call_size,)),
            Tensor(f"{name}.offsets", self.offset_type, (calls * self.slots,)),
        )

    @cached_property
    def names(self) -> Parts[str]:
        return Parts(*(tensor.name for tensor in self.tensors))

    def is_finished(self, buffers: Mapping[str, Buffer]) -> Expr | bool:
        total = read_index(buffers[self.names.starts], prod(self.counts.values()))
        return self.most_calls is None or nodes.at_most(total, self.most_calls)

    def each_call(
        self,
        buffers: Mapping[str, Buffer],
        at: Mapping[Dimension, Index],
        partner: tir.Tile,
        body: Callable[[Call], Stmt],
    ) -> Stmt:
        """`body` of each call in the list that is `at` these blocks and steps.

        Its views start at the `partner` tile, moved by each slot's offset. A block's tiles then lie at
        constant distances from one pointer, where LLVM would otherwise keep a register for each.
        """
        prelude: list[Stmt] = []
        starts, number = buffers[self.names.starts], nodes.let("list", _flatten(self.counts, at), prelude)
        first = nodes.let("first", read_index(starts, number), prelude)
        size = int(partner.buffer.shape[0])
        block = nodes.view(partner.buffer, partner.offset, size, prelude)

        def enter(call: Index) -> Stmt:
            own: list[Stmt] = []
            offsets = (
                read_index(buffers[self.names.offsets], call * self.slots + at) for at in range(self.slots)
            )
            views = [nodes.view(block, offset, size, own) for offset in offsets]
            return nodes.sequence([*own, body(Call(call, views))])

        calls = nodes.loop("call", read_index(starts, number + 1) - first, lambda call: enter(first + call))
        return nodes.sequence([*prelude, calls])

    def locate_weights(self, weights: Buffer, call: Index, tiles: Mapping[Dimension, Index]) -> tir.Tile:
        """The weights of a call, given their tile's number within the block."""
        steps = Dimension.weights(tuple(self.stored.items()))
        lanes = self.schedule.instr.accesses[self.lists.split.operand].indices
        at = call * self.call_size + _flatten(self.lists.tiles, tiles) * prod(self.stored.values())
        return tir.Tile(weights, at, tuple(steps.get(lane, 0) for lane in lanes))

    def locate_partner(self, call: Call, offset: Index) -> tir.Tile:
        """The partner's tile in a call, so far from the block's first."""
        strides = self.tiling.layouts[self.lists.split.partner].tile_strides
        if not self.lists.split.slot:
            return tir.Tile(call.views[0], offset, strides)
        rows = [tir.Tile(view, offset, strides[1:]) for view in call.views]
        return _Gathered(None, 0, strides, rows=rows)


def _flatten(counts: Mapping[T, int], at: Mapping[T, Index]) -> Index:
    return sum(at[key] * weight for key, weight in Dimension.weights(tuple(counts.items())).items())


def read_index(buffer: Buffer, at: Index = 0) -> Expr:
    return nodes.load(buffer, at).astype("int64")
