"""Moves a factor to its panel by the chip's asynchronous copies, where no value changes on the way.

What lies in a border or in the padding is zeros from the copy itself, if it can give those, and else stored.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from tvm import tirx

from hwdesc.tir import Buffer, Expr, Index, Stmt, Tile, nodes
from unicox.codegen.cpu import addressing
from unicox.codegen.gpu import emitting, launches, moves
from unicox.codegen.gpu.feeds import Feed, Origin, Source, Turn, make_point
from unicox.codegen.gpu.launches import Thread


@dataclass(frozen=True)
class Copies:
    """One thread's. `masks` has a word for each turn, whose bits tell which taps of that row lie inside."""

    feed: Feed
    thread: Thread
    origin: Origin
    masks: Buffer | None

    @staticmethod
    def prepare(feed: Feed, thread: Thread, origin: Origin, prelude: list[Stmt]) -> "Copies":
        """Find the borders before the first step, so that a copy only tests a bit."""
        factor, schedule, taps = feed.factor, feed.schedule, feed.factor.taps
        if not taps or schedule.packed[feed.side]:
            return Copies(feed, thread, origin, None)
        masks = launches.allocate("masks", "uint32", schedule.turns(feed.side), prelude)
        extents = schedule.workload.operation.extents

        def find(turn: Turn) -> Stmt:
            steps = [launches.store(masks, turn.number, _to_word(0))]
            row, _ = feed.find_point(origin, 0, turn, steps)

            def mark(tap: Index) -> Stmt:
                point = make_point((schedule.product.batch, origin.batch), (factor.rows, row), (taps, tap))
                bit = _to_word(addressing.is_inside(factor.tensor, factor.access, point, extents))
                return launches.store(
                    masks, turn.number, launches.load(masks, turn.number) | bit << _to_word(tap)
                )

            return nodes.sequence([*steps, launches.loop("tap", taps.extent, mark, unrolled=True)])

        prelude.append(feed.each_turn(thread, find))
        return Copies(feed, thread, origin, masks)

    def start(self, step: Index, stage: Index, part: Index, parts: int) -> Stmt:
        """Start one of so many parts of a step's copies.

        Where the turns lie at constant distances from one pointer, nvcc computes only that pointer.
        """
        prelude: list[Stmt] = []
        feed, thread = self.feed, self.thread
        array = launches.view(thread.arrays[feed.source.name], feed.piece, prelude)
        shared = launches.view(thread.shared, feed.piece, prelude)

        def start(turn: Turn) -> Stmt:
            steps: list[Stmt] = []
            (offset, guards), source = self._locate(step, turn, steps), array
            if feed.schedule.has_even_rows(feed.side):
                source = launches.view_from(
                    array, self._locate(step, turn._replace(skipped=0), steps).offset, steps
                )
                pitch = feed.find_source(0, 1, 0).offset - feed.find_source(0, 0, 0).offset
                offset = turn.skipped * pitch
            first, place = feed.find_place(stage, turn)
            target = _Piece(launches.view_from(shared, first, steps), place, (1,))
            return nodes.sequence([*steps, self._copy(target, _Piece(source, offset, (1,)), guards)])

        return nodes.sequence([*prelude, feed.each_turn(thread, start, part, parts)])

    def _locate(self, step: Index, turn: Turn, prelude: list[Stmt]) -> Source:
        """With masks, a bit takes the place of the last guard, which is that of the borders."""
        feed, taps = self.feed, self.feed.factor.taps
        row, position = feed.find_point(self.origin, step, turn, prelude)
        offset, guards = feed.find_source(self.origin.batch, row, position)
        if self.masks is not None and taps:
            vectors = feed.schedule.product.depth.extent // taps.extent // feed.lanes
            tap = addressing.split(position, [feed.schedule.depth, vectors])[0]
            bit = launches.load(self.masks, turn.number) >> _to_word(tap) & 1
            guards[-1] = tirx.NE(bit, _to_word(0)), guards[-1][1]
        return Source(offset, guards)

    def _copy(self, target: Tile, source: Tile, guards: Sequence[tuple[Expr | bool, float]]) -> Stmt:
        feed, instr = self.feed, self.feed.schedule.copies[self.feed.side]
        assert instr
        tiles = {instr.written.name: target, instr.inputs[0].name: source}
        inside = nodes.both(holds for holds, _ in guards)
        are_zeros = all(number == 0 and not np.signbit(number) for _, number in guards)
        if guards and are_zeros and moves.can_fill_zeros(instr):
            return emitting.call(instr, tiles, inside=_to_word(inside).astype("int32"))

        def fill() -> Stmt:
            return launches.store(
                target.buffer, target.offset, feed.guard(feed.splat(guards[-1][1]), guards[:-1])
            )

        return nodes.branch(inside, lambda: emitting.call(instr, tiles), fill)


class _Piece(Tile):
    """One vector of a buffer of vectors, for a copy that takes only its address."""

    def address(self, position: Sequence[Index]) -> Expr:
        return tirx.address_of(launches.load(self.buffer, self.offset))


def _to_word(value: Index | bool) -> Expr:
    return tirx.const(int(value), "uint32") if isinstance(value, int) else value.astype("uint32")
