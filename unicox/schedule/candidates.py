"""The parameters of a kernel, as plain data.

A `Tiling` fixes the innermost loops and the layouts, and a `Schedule` adds the loops around them:

    parallel for each thread's share of the blocks
        for each span of inner blocks
            for each outer block                 # a new panel of the stationary operand
                for each chunk of the reduction
                    for each inner block of the span
                        for each step of the chunk
                            unrolled for each accumulator of the block: call the instruction

An extent that a block doesn't divide needs no mask: the last block moves back to end at the edge, and
computes some results twice. A reduction is padded with a neutral value instead.
"""

import json
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import inf, prod
from typing import NamedTuple, Protocol

from hwdesc.detector import Dimension, Match, tables
from hwdesc.detector.stages import Stages
from hwdesc.model import Instr, Tensor, Workload, ceil_div
from unicox.schedule import borders, keys, layout, splits
from unicox.schedule.bands import Bands
from unicox.schedule.figures import SmallCore

MOST_LANES = 64  # in one vector of generated code

_LEAST_LANES = 8  # narrower rows of neighbouring tiles are joined, so that they fill registers and stores
_MOST_UNROLLED_CALLS = 36  # in the innermost loop of a small core
_MOST_UNROLLED_TERMS = 18  # of plain code there, whose products LLVM makes all before it adds any
_MOST_KEPT_TILES = 4
_MOST_BUSY = 0.96  # share of calls, from which skipping the others saves less than shorter lists lose

Parameters = Mapping[str, str | int]
Traits = Mapping[tuple, float]


class AnyCandidate(Protocol):
    """What the tuner knows of a kernel, on any target. Its `parameters` are stored, as its key."""

    @property
    def workload(self) -> Workload: ...

    @property
    def instr(self) -> Instr | None: ...

    @property
    def parameters(self) -> Parameters: ...

    @property
    def innermost(self) -> Hashable:
        """Equal for candidates with the same innermost loops, which a compiler builds or fails on alike."""

    @property
    def traits(self) -> Traits:
        """The choices that it shares with other candidates, each weighted by how much it may matter."""

    @property
    def busy(self) -> float:
        """The share of the operation's points that it doesn't skip."""


@dataclass(frozen=True, eq=False)
class Tiling:
    """`block` is the number of accumulators along each parallel dimension, outermost first.

    `summed` are the dimensions of the reduction, outermost first. The operands in `packed` are copied
    into a layout of their own, and the others are read in place. Those in `narrow` are packed in their
    tensor's type, and widened as they are loaded. Those in `framed` only gain their border.

    With `bands`, the match is one band's. `small` is the core that it is for, if that is a small one. The
    copies of tiles that a unit is still reading may take a `ring` of so many bytes for each operand.
    """

    match: Match
    stages: Stages
    block: Mapping[Dimension, int]
    summed: tuple[Dimension, ...]
    packed: frozenset[str]
    narrow: frozenset[str] = frozenset()
    framed: frozenset[str] = frozenset()
    bands: Bands | None = None
    small: SmallCore | None = None
    ring: float = inf

    @cached_property
    def workload(self) -> Workload:
        whole = tables.restore_operation(self.bands.whole if self.bands else self.match.workload)
        return splits.expect_bell(whole, self.match)

    @cached_property
    def layouts(self) -> dict[str, layout.Layout]:
        return {
            operand: (layout.frame(self.match, operand) if operand in self.framed else None)
            or layout.lay_out(
                self.match,
                operand,
                self.block,
                self.summed,
                operand in self.packed,
                operand in self.narrow,
                interleaved=self.is_compact
                and self.match.binding.accesses[operand].tensor in self.stages.const,
            )
            for operand in self.match.binding.accesses
        }

    @property
    def is_compact(self) -> bool:
        """Whether a small core holds the block itself."""
        return self.small is not None and not self.match.placement

    @property
    def scratch(self) -> int:
        """The bytes of the copies that a run makes, beside any frames."""
        copies = (self.layouts[operand] for operand in self.packed)
        return sum(copy.bytes for copy in copies if copy.tensor.name not in self.stages.const)

    @cached_property
    def unrolled(self) -> tuple[int, ...]:
        """How many steps along each dimension of the reduction are written out in a row."""
        is_in_line = self.is_compact and not (self.match.instr.addressed or self.lists)
        calls = _MOST_UNROLLED_CALLS if self.match.instr.emit else _MOST_UNROLLED_TERMS
        room, found = calls // self.accumulators if is_in_line else 1, []
        for dimension in reversed(self.summed):
            found.append(max(n for n in range(1, max(room, 1) + 1) if dimension.tiles % n == 0))
            room = room // dimension.tiles
        return tuple(reversed(found))

    @cached_property
    def streamed(self) -> list[str]:
        """The operands that each block of a small core loads anew, since registers can't keep them."""
        steps, instr = prod(dimension.tiles for dimension in self.summed), self.match.instr
        return [
            operand
            for operand, one in self.layouts.items()
            if self.is_compact and not (instr.addressed or instr.windowed or one.per_byte > 1 or self.lists)
            if not one.tensor.const or steps * self.tiles_read(operand) > _MOST_KEPT_TILES
        ]

    @cached_property
    def skipped(self) -> tuple[borders.Window, ...]:
        if self.match.placement or self.small:
            return ()
        found = borders.find_idle_windows(self.match, self.block, self.summed)
        return tuple(window for window in found if not self.match.binding.split or window.busy < _MOST_BUSY)

    @cached_property
    def lists(self) -> splits.CallLists | None:
        """Where weights are split, lists of calls replace the loops inside those of the skipped taps."""
        if not (split := self.match.binding.split):
            return None
        kept = max((self.summed.index(window.taps) + 1 for window in self.skipped), default=0)
        partner = self.layouts[split.partner]
        return splits.CallLists(
            self.match, split, self.block, self.summed[:kept], self.summed[kept:], partner
        )

    @cached_property
    def finite_factors(self) -> list[Tensor]:
        """The kernel skips its border only where it finds these to be finite."""
        return borders.finite_factors(self.match) if self.skipped else []

    @property
    def accumulators(self) -> int:
        return prod(self.block.values())

    def blocks(self, dimension: Dimension) -> int:
        """How many blocks cover a parallel dimension. The last overlaps its neighbour, not the edge."""
        return ceil_div(dimension.tiles, self.block[dimension])

    def tiles_read(self, operand: str) -> int:
        """How many distinct tiles of an operand one step reads."""
        return prod(count for d, count in self.block.items() if self.match.spans(operand, d))

    @cached_property
    def vector(self) -> Dimension | None:
        """The dimension along which results are contiguous, in a tile and in every stored tensor."""
        does = self.match.instr.does
        lanes = tuple((lane, does.extents[lane]) for lane in does.parallel if does.extents[lane] > 1)
        last = next((d for d in self.block if d.lanes and d.lanes == lanes[-len(d.lanes) :]), None)
        if not lanes and self.small and self.is_compact and self.small.width > self.match.instr.written.bytes:
            last = next((d for d in [*self.block][-1:] if self.block[d] > 1), None)  # scalars are gathered
        if last is None or last.tile > MOST_LANES:
            return None
        writers = [(self.stages.tensors[name], *self.stages.writers[name]) for name in self.stages.stored]
        strides = [last.rename(axes).stride(tensor.steps(access)) for tensor, access, axes in writers]
        return last if all(stride == 1 for stride in strides) else None

    @property
    def lanes(self) -> int:
        """How many results along the `vector` the write-back takes at once, where the block has so many."""
        if self.small:
            return max(self.small.width // max(self.match.result_type.bytes, 4), 1)
        return max(_LEAST_LANES // self.vector.tile, 1) * self.vector.tile if self.vector else 1

    def step_size(self, operand: str) -> int:
        """How many distinct elements of an operand one step reads."""
        spanned = self.match.operand_dimensions(operand)
        return self.tiles_read(operand) * prod(dimension.tile for dimension in spanned)

    @cached_property
    def parameters(self) -> dict[str, str]:
        return {
            "match": keys.encode_match(self.match),
            "block": keys.encode_block(self.block),
            "packed": " ".join(name + ":framed" * (name in self.framed) for name in sorted(self.packed)),
            "narrow": " ".join(sorted(self.narrow)),
            **({"band": keys.encode_band(self.bands.lengths)} if self.bands else {}),
        }


class Fallback(NamedTuple):
    """The kernel for weights whose lists would have more than `surplus` calls for each step."""

    candidate: "Candidate"
    surplus: float


@dataclass(frozen=True, eq=False)
class Schedule:
    """The outer dimensions are those that the `stationary` operand varies along, and the inner the rest.

    `span` counts inner blocks, and `chunks` splits the outermost dimension of the reduction. `threads`
    is how many share the outer blocks and how many the inner. `prefetch` names the operands, the
    stationary or the written one, that are fetched ahead of their use. A `fallback` is no part of its key.
    """

    tiling: Tiling
    stationary: str
    span: int
    chunks: int
    threads: tuple[int, int]
    prefetch: frozenset[str]
    fallback: Fallback | None = None

    @property
    def workload(self) -> Workload:
        return self.tiling.workload

    @property
    def instr(self) -> Instr:
        return self.tiling.match.instr

    @property
    def innermost(self) -> Hashable:
        return self.tiling

    @property
    def busy(self) -> float:
        return prod(window.busy for window in self.tiling.skipped)

    @cached_property
    def outer(self) -> tuple[Dimension, ...]:
        return outer_dimensions(self.tiling, self.stationary)

    @cached_property
    def inner(self) -> tuple[Dimension, ...]:
        return tuple(dimension for dimension in self.tiling.block if dimension not in self.outer)

    def blocks(self, dimensions: tuple[Dimension, ...]) -> int:
        return prod(map(self.tiling.blocks, dimensions))

    @property
    def steps(self) -> list[int]:
        """The tiles along each dimension of the reduction in one chunk."""
        tiles = [dimension.tiles for dimension in self.tiling.summed]
        return [ceil_div(count, self.chunks) for count in tiles[:1]] + tiles[1:]

    @cached_property
    def parameters(self) -> Parameters:
        return {
            **self.tiling.parameters,
            "stationary": self.stationary,
            "span": self.span,
            "chunks": self.chunks,
            "threads": "{}x{}".format(*self.threads),
            "prefetch": " ".join(sorted(self.prefetch)),
        }

    @property
    def traits(self) -> Traits:
        parameters, order = self.parameters, self.tiling.layouts[self.stationary].tensor.name
        whole = self.span * self.threads[1] >= self.blocks(self.inner)
        return {
            ("match", parameters["match"], parameters["packed"], parameters["narrow"]): 1,
            ("block", self.instr.name, parameters["block"]): 1,
            **{(order, name, parameters[name]): 0.5 for name in ("chunks", "threads", "prefetch")},
            (order, "span", whole or self.span.bit_length()): 0.5,
        }


@dataclass(frozen=True, eq=False)
class Loops:
    """The kernel that runs every statement as its own loops, for workloads with nothing to block."""

    workload: Workload
    threads: int
    small: SmallCore | None = None

    instr, innermost, busy = None, "loops", 1.0

    @property
    def parameters(self) -> Parameters:
        return {"match": "loops"}

    @property
    def traits(self) -> Traits:
        return {}


Candidate = Schedule | Loops


def outer_dimensions(tiling: Tiling, stationary: str) -> tuple[Dimension, ...]:
    return tuple(dimension for dimension in tiling.block if tiling.match.spans(stationary, dimension))


def key(candidate: AnyCandidate) -> str:
    """Names a candidate within its space, in a store and between processes."""
    return json.dumps(candidate.parameters)
