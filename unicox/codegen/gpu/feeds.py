"""Moves a factor from main memory to its panel, perhaps by way of a packed copy.

Borders, padding, widening and shifts are all applied on the way, so a panel is a plain matrix. Here it goes
through registers, and `copies` has the other way.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np
from tvm import tirx

from hwdesc import tir
from hwdesc.detector import Dimension, Match
from hwdesc.model import DTYPES, Tensor, ceil_div
from hwdesc.tir import Buffer, Expr, Index, Stmt, nodes
from unicox.codegen.cpu import addressing
from unicox.codegen.gpu import launches, products
from unicox.codegen.gpu.launches import THREADS, Launch, Thread
from unicox.codegen.gpu.machine import WORD
from unicox.codegen.gpu.panels import PERIOD
from unicox.codegen.gpu.products import Factor
from unicox.codegen.gpu.schedule import Schedule
from unicox.schedule.layout import first_offset


class Origin(NamedTuple):
    """Where a block starts: its batch, the first row of each factor, and its first step."""

    batch: Index
    rows: Sequence[Index]
    step: Index


class Turn(NamedTuple):
    """A thread's vector of a panel. It lies so many `skipped` lines after the thread's `first`."""

    number: Index
    first: Index
    skipped: Index
    vector: Index

    @property
    def line(self) -> Index:
        return self.first + self.skipped


class Source(NamedTuple):
    """A vector lies at `offset` if all `guards` hold. Else it is the number of the first that fails."""

    offset: Index
    guards: list[tuple[Expr | bool, float]]


@dataclass(frozen=True)
class Feed:
    """The loads of one `side` of the product. The one dimension of `match` is the padded depth."""

    schedule: Schedule
    match: Match
    side: int

    @property
    def factor(self) -> Factor:
        return self.schedule.product.factors[self.side]

    @property
    def lanes(self) -> int:
        return self.schedule.lanes(self.side)

    @cached_property
    def source(self) -> Tensor:
        """The array that the blocks read."""
        factor, batch = self.factor, self.schedule.product.batch
        if not self.schedule.packed[self.side]:
            return factor.tensor
        shape = batch.extent if batch.used_by(factor.access) else 1, factor.rows.extent, self.schedule.depth
        return Tensor(f"{factor.tensor.name}.as.{factor.operand.name}", factor.operand.dtype, shape)

    @property
    def piece(self) -> str:
        """The type of one fetch."""
        dtype = self.factor.operand.dtype
        words = self.lanes * dtype.bytes // WORD
        return tir.storage(dtype) if self.lanes == 1 else nodes.vector_type("uint32", words)

    def packing(self) -> Launch:
        """The launch that makes the packed copy. Each thread writes one vector, and reads are coalesced."""
        factor, lanes, (batches, rows, depth) = self.factor, self.lanes, self.source.shape
        is_transposed = self.schedule.product.is_scattered(factor)
        extents = [batches, depth // lanes, rows] if is_transposed else [batches, rows, depth // lanes]

        def body(thread: Thread) -> Stmt:
            steps: list[Stmt] = []
            number = thread.block * THREADS + thread.number
            batch, *rest = (nodes.let("at", at, steps) for at in addressing.split(number, extents))
            row, vector = reversed(rest) if is_transposed else rest
            held = launches.allocate("held", tir.storage(factor.operand.dtype), lanes, steps)

            def take(lane: Index) -> Stmt:
                value = self._element(thread.arrays[factor.tensor.name], batch, row, vector * lanes + lane)
                return launches.store(held, lane, value)

            steps.append(launches.loop("lane", lanes, take, unrolled=True))
            words = launches.load(launches.view(held, self.piece, steps), 0)
            target = launches.view(thread.arrays[self.source.name], self.piece, steps)
            steps.append(launches.store(target, (batch * rows + row) * (depth // lanes) + vector, words))
            return launches.when(nodes.at_most(number, prod(extents) - 1), nodes.sequence(steps))

        blocks = ceil_div(prod(extents), THREADS)
        return Launch("pack", (factor.tensor.name,), (self.source.name,), blocks, THREADS, 0, body)

    def fetch(self, thread: Thread, held: Buffer, origin: Origin, step: Index) -> Stmt:
        """Load a thread's share of one step into registers."""
        prelude: list[Stmt] = []
        source = thread.arrays[self.source.name]
        array = launches.view(source, self.piece, prelude) if self.lanes > 1 else None

        def take(turn: Turn) -> Stmt:
            steps: list[Stmt] = []
            row, position = self.find_point(origin, step, turn, steps)
            if array is None:
                value = self._element(source, origin.batch, row, position)
            else:
                offset, guards = self.find_source(origin.batch, row, position)
                value = self.guard(launches.load(array, offset), guards)
            return nodes.sequence([*steps, launches.store(held, turn.number, value)])

        return nodes.sequence([*prelude, self.each_turn(thread, take)])

    def commit(self, thread: Thread, held: Buffer, stage: Index) -> Stmt:
        """Store what `fetch` loaded into the panel of one pipeline stage."""
        prelude: list[Stmt] = []
        target = launches.view(thread.shared, self.piece, prelude)

        def put(turn: Turn) -> Stmt:
            return launches.store(
                target, sum(self.find_place(stage, turn)), self._apply_shift(held, turn.number)
            )

        return nodes.sequence([*prelude, self.each_turn(thread, put)])

    def each_turn(
        self, thread: Thread, body: Callable[[Turn], Stmt], part: Index = 0, parts: int = 1
    ) -> Stmt:
        """Run `body` over a panel. Neighbouring threads take neighbouring vectors."""
        panel, threads = self.schedule.panels[self.side], self.schedule.threads
        across, turns = panel.columns // self.lanes, self.schedule.turns(self.side)
        each = ceil_div(turns, parts)

        def run(number: Index) -> Stmt:
            number += part * each
            if threads % across:
                line, vector = addressing.split(
                    number * threads + thread.number, [each * parts * threads, across]
                )
                turn = Turn(number, line, 0, vector)
            else:  # a thread keeps its column, so all its turns share their index arithmetic
                line, vector = launches.split_threads(thread.number, [threads // across, across])
                turn = Turn(number, line, number * (threads // across), vector)
            is_due = launches.below(number, turns, each * parts)
            is_inside = launches.below(turn.line, panel.rows, ceil_div(turns * threads, across))
            return launches.when(nodes.both([is_due, is_inside]), body(turn))

        return launches.loop("turn", each, run, unrolled=True)

    def find_place(self, stage: Index, turn: Turn) -> tuple[Index, Index]:
        """Where a vector of the panel lies in shared memory, as a sum whose second term is a constant."""
        schedule, panel, lanes = self.schedule, self.schedule.panels[self.side], self.lanes
        slab, within = addressing.split(turn.vector, [panel.columns // panel.width, panel.width // lanes])
        repeats = schedule.threads % (PERIOD * panel.columns // lanes) == 0
        within = panel.twist(turn.first if repeats else turn.line, within, lanes)
        at = slab * (panel.slab // lanes) + turn.first * (panel.pitch // lanes) + within
        return schedule.start(self.side, stage, lanes) + at, turn.skipped * (panel.pitch // lanes)

    def find_point(self, origin: Origin, step: Index, turn: Turn, prelude: list[Stmt]) -> tuple[Index, Index]:
        """The row and the depth's position, one of them in vectors. Rows past the end repeat the last."""
        schedule, first, rows = self.schedule, origin.rows[self.side], self.factor.rows.extent
        overhangs = rows % schedule.block[self.side] != 0
        if schedule.is_turned(self.side):
            row = addressing.split(first, [rows, self.lanes])[0] + turn.vector
            rows, position = rows // self.lanes, (origin.step + step) * schedule.step + turn.line
        else:
            row = first + turn.line
            position = (origin.step + step) * (schedule.step // self.lanes) + turn.vector
        row = nodes.least(row, rows - 1) if overhangs else row
        return nodes.let("row", row, prelude), nodes.let("vector", position, prelude)

    def _element(self, array: Buffer, batch: Index, row: Index, position: Index) -> Expr:
        """One value of the operand. Padding without a fill repeats the last value."""
        factor, product = self.factor, self.schedule.product
        dtype, depth = factor.operand.dtype, product.depth
        inside = launches.below(position, depth.extent, self.schedule.depth)
        if self._fill is None and inside is not True:
            position = nodes.least(position, depth.extent - 1)
        point = make_point((product.batch, batch), (factor.rows, row), (depth, position))
        extents = self.match.workload.operation.extents
        value = addressing.read(array, factor.tensor, factor.access, point, extents)
        if factor.offset:
            wide = DTYPES["i64"]
            value = tir.convert(value, factor.tensor.dtype, wide) + tir.constant(factor.offset, wide)
        value = tir.convert(value, DTYPES["i64"] if factor.offset else factor.tensor.dtype, dtype)
        if self._fill is None:
            return value
        return addressing.either(inside, value, tir.constant(self._fill, dtype))

    def find_source(self, batch: Index, row: Index, position: Index) -> Source:
        """A vector as it lies in its array. `commit` applies its shift, once the load has arrived."""
        factor, product, lanes = self.factor, self.schedule.product, self.lanes
        if self.schedule.packed[self.side]:
            batches, count, length = self.source.shape
            return Source(((batches > 1) * count * batch + row) * (length // lanes) + position, [])
        tensor, access, extents = factor.tensor, factor.access, self.match.workload.operation.extents
        along = factor.rows if factor.is_turned else product.depth
        outer = len(along.axes) - products.count_contiguous(tensor, access, along, extents)
        last, length = along.names[-1], prod(extent for _, extent in along.axes[outer:])
        vectors = replace(along, axes=(*along.axes[:outer], (last, length // lanes)))
        rows, depth = (vectors, product.depth) if factor.is_turned else (factor.rows, vectors)
        steps = {axis: step // lanes for axis, step in tensor.steps(access).items()} | {last: 1}
        point = make_point((product.batch, batch), (rows, row), (depth, position))
        guards: list[tuple[Expr | bool, float]] = []
        if self.schedule.depth != product.depth.extent:
            assert self._fill is not None
            guards.append((nodes.at_most(position, depth.extent - 1), self._fill - factor.offset))
        if tensor.overrun(access, extents):
            assert tensor.pad is not None
            guards.append((addressing.is_inside(tensor, access, point, extents), tensor.pad))
        return Source(addressing.offset(point, steps) + first_offset(tensor, access) // lanes, guards)

    def guard(self, value: Expr, guards: Sequence[tuple[Expr | bool, float]]) -> Expr:
        for holds, number in reversed(guards):
            value = addressing.either(holds, value, self.splat(number))
        return value

    def _apply_shift(self, held: Buffer, turn: Index) -> Expr:
        """A shift by half of a type's range flips the top bit of each element."""
        value = launches.load(held, turn)
        is_raw = self.lanes > 1 and not self.schedule.packed[self.side]
        return value ^ self.splat(self.factor.offset) if is_raw and self.factor.offset else value

    def splat(self, number: float) -> Expr:
        """A fetch in which every element is this number."""
        dtype = self.factor.operand.dtype
        element = np.array(number if dtype.is_float else dtype.wrap(int(number)), dtype.numpy)
        words = np.full(self.lanes, element).view(np.uint32)
        return nodes.broadcast(tirx.const(int(words[0]), "uint32"), len(words))

    @property
    def _fill(self) -> float | None:
        fill = self.match.fills.get(self.factor.operand.name)
        return fill.value if fill else None


def make_point(*positions: tuple[Dimension, Index]) -> dict[Dimension, Index]:
    return {dimension: position for dimension, position in positions if dimension.axes}
