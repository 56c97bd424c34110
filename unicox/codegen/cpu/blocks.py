"""The loops of a `Schedule` around the instruction. `unicox.schedule.candidates` shows their order."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import gcd, prod

from hwdesc import tir
from hwdesc.detector import Dimension
from hwdesc.model import ceil_div, emit, identity
from hwdesc.tir import Buffer, Index, Stmt, nodes
from unicox.codegen.cpu import addressing, encoding, finiteness, loops, sums, write_back
from unicox.codegen.cpu.listing import Call, ListedCopy
from unicox.codegen.cpu.positions import Position, part, share
from unicox.runtime.program import LINE
from unicox.schedule.borders import Window
from unicox.schedule.candidates import MOST_LANES, Schedule, Tiling

_MOST_UNROLLABLE_STEPS = 32
_WORD = 4  # bytes; a load that is known to be so aligned may take a longer offset


def generate(schedule: Schedule, operands: Mapping[str, Buffer], buffers: Mapping[str, Buffer]) -> Stmt:
    """`operands` holds each input operand in its layout, and `buffers` the row-major tensors."""
    tiling = schedule.tiling
    written = tiling.match.instr.written

    def thread(number: Index) -> Stmt:
        body: list[Stmt] = []
        outer_share, inner_share = addressing.split(number, schedule.threads)
        first_outer, outers = share(schedule.blocks(schedule.outer), outer_share, schedule.threads[0], body)
        first_inner, inners = share(schedule.blocks(schedule.inner), inner_share, schedule.threads[1], body)
        driver, partial_sums = tir.Driver([tiling.match.instr], room=tiling.ring), None
        if schedule.chunks > 1:
            size = schedule.span * tiling.accumulators * written.size
            partial_sums = nodes.allocate("partial", tir.storage(written.dtype), size, body, aligned=True)

        def panel(at: list[Index]) -> Stmt:
            span, outer, chunk = at

            def block(inner: Index) -> Stmt:
                prelude: list[Stmt] = []
                along = first_outer + outer, first_inner + span * schedule.span + inner
                position = Position.locate(schedule, *along, prelude)
                here = _BlockWriter(schedule, driver, operands, buffers, position, chunk, inner, partial_sums)
                return nodes.sequence([*prelude, here.statement()])

            return nodes.loop("inner", part(inners, schedule.span, span), block)

        def whole_block(at: list[Index]) -> Stmt:
            prelude: list[Stmt] = []
            position = Position.locate(schedule, first_outer + at[0], first_inner + at[1], prelude)
            here = _BlockWriter(schedule, driver, operands, buffers, position, 0, 0, None)
            return nodes.sequence([*prelude, here.without_skipping()])

        def nested_block(at: list[Index]) -> Stmt:
            prelude: list[Stmt] = []
            position = Position.from_numbers(tiling, dict(zip(order, at, strict=True)), prelude)
            views = {
                name: _view_block(tiling, name, operands[name], position, prelude) for name in tiling.streamed
            }
            here = _BlockWriter(schedule, driver, {**operands, **views}, buffers, position, 0, 0, None, views)
            return nodes.sequence([*prelude, here.statement()])

        order = *schedule.outer, *schedule.inner
        if tiling.small and prod(schedule.threads) == 1 and schedule.span >= inners:  # this needs no division
            nest = nodes.nest([(str(d), tiling.blocks(d), nodes.SERIAL) for d in order], nested_block)
            return nodes.sequence([*body, driver.region(nest)])
        spans = (inners + schedule.span - 1) // schedule.span
        usual = [("span", spans), ("outer", outers), ("chunk", schedule.chunks)]
        fallback = [("outer", outers), ("inner", inners)]
        work = nodes.branch(
            nodes.both(finiteness.is_finite(factor, buffers) for factor in tiling.finite_factors),
            lambda: nodes.nest([(name, n, nodes.SERIAL) for name, n in usual], panel),
            lambda: nodes.nest([(name, n, nodes.SERIAL) for name, n in fallback], whole_block),
        )
        return nodes.sequence([*body, driver.region(work)])

    threads = nodes.loop("thread", prod(schedule.threads), thread, nodes.PARALLEL)
    return tir.with_wrappers(tiling.match.instr, threads)


def _view_block(
    tiling: Tiling, operand: str, whole: Buffer, position: Position, prelude: list[Stmt]
) -> Buffer:
    """What one block reads of an operand. See `unicox.codegen.cpu.small_cores` for what that gains."""
    layout = tiling.layouts[operand]
    start = position.tile(layout, whole, dict.fromkeys(tiling.block, 0)).offset - layout.offset
    steps = *layout.steps.values(), *(n or 0 for one in layout.tiled.values() for n in (one.tile, one.block))
    is_own = layout.packed or layout.tensor.name not in tiling.workload.tensors
    alignment = gcd(_WORD, *(step * layout.dtype.bytes for step in steps)) if is_own else 0
    return nodes.view(whole, start, int(whole.shape[0]), prelude, alignment)


@dataclass(frozen=True)
class _BlockWriter:
    """Writes the code of one block of accumulators for one chunk. `inner` is its place in its span.

    The buffers of the `viewed` operands start at the block. Split weights are those of the `listed` call.
    """

    schedule: Schedule
    driver: tir.Driver
    operands: Mapping[str, Buffer]
    buffers: Mapping[str, Buffer]
    position: Position
    chunk: Index
    inner: Index
    partial_sums: Buffer | None
    viewed: Collection[str] = ()
    listed: Call | None = None

    def statement(self) -> Stmt:
        body: list[Stmt] = []
        written = self.schedule.tiling.match.instr.written
        accumulators = self.allocate("accumulators", body)
        first, last = nodes.at_most(self.chunk, 0), nodes.at_most(self.schedule.chunks - 1, self.chunk)
        slot = self.inner * (self.schedule.tiling.accumulators * written.size)
        resume = partial(self.copy, self.partial_sums, slot, accumulators, 0)
        suspend = partial(self.copy, accumulators, 0, self.partial_sums, slot)
        body.append(nodes.branch(first, partial(self.clear, accumulators), resume))
        if written.name in self.schedule.prefetch:
            body.append(nodes.branch(last, self.prefetch_results))
        body.append(self.reduction(accumulators))
        body.append(nodes.branch(last, partial(self.epilogue, accumulators), suspend))
        return nodes.sequence(body)

    def allocate(self, name: str, prelude: list[Stmt]) -> Buffer:
        """Room for a block of results."""
        tiling = self.schedule.tiling
        written = tiling.match.instr.written
        size = tiling.accumulators * written.size
        return nodes.allocate_aligned(name, tir.storage(written.dtype), size, prelude, written.alignment)

    def clear(self, results: Buffer) -> Stmt:
        instr = self.schedule.tiling.match.instr
        start = identity(instr.does.combiner, instr.written.dtype)
        return self.each_vector(
            lambda at, lanes: nodes.store(results, at, tir.constant(start, instr.written.dtype, lanes))
        )

    def without_skipping(self) -> Stmt:
        """The whole block with its border's calls. Only non-finite weights need it, so it stays rolled."""
        tiling = self.schedule.tiling
        body: list[Stmt] = []
        results = self.allocate("results", body)
        counts = [*((dimension, dimension.tiles) for dimension in tiling.summed), *tiling.block.items()]

        def enter(tiles: dict[Dimension, Index]) -> Stmt:
            if len(tiles) == len(counts):
                return self.call(results, tiles)
            dimension, count = counts[len(tiles)]
            loop = loops.rolled if count > 1 else nodes.loop
            return loop(str(dimension), count, lambda tile: enter(tiles | {dimension: tile}))

        finish = write_back.write_block(tiling, results, self.position.origins, self.buffers, rolled=True)
        return nodes.sequence([*body, self.clear(results), enter({}), finish])

    def reduction(self, accumulators: Buffer) -> Stmt:
        tiling, steps = self.schedule.tiling, self.schedule.steps
        summed, instr = tiling.summed, tiling.match.instr
        extents = [part(summed[0].tiles, steps[0], self.chunk), *steps[1:]] if summed else []
        windows = {window.taps: window for window in tiling.skipped}
        runs = sums.plan_runs(instr.does.combiner, instr.written.dtype, steps, self.schedule.chunks)
        prelude: list[Stmt] = []
        earlier = self.allocate("earlier_runs", prelude) if runs else None

        def enter(tiles: dict[Dimension, Index]) -> Stmt:
            depth = len(tiles)
            if tiling.lists and depth == len(tiling.lists.kept):
                first = tiles | dict.fromkeys(tiling.lists.pooled, 0)
                return ListedCopy(self.schedule).each_call(
                    self.buffers,
                    {**self.position.numbers, **tiles},
                    self.tile(tiling.lists.split.partner, dict.fromkeys(tiling.block, 0) | first),
                    lambda call: replace(self, listed=call).step(accumulators, first),
                )
            if depth == len(summed):
                return self.step(accumulators, tiles)
            dimension, window = summed[depth], windows.get(summed[depth])

            def body(step: Index) -> Stmt:
                here = tiles | {dimension: step if depth else step + self.chunk * steps[0]}
                whole = [window] if window and not window.unrolled else []
                work = self.unless_idle(whole, here, lambda: enter(here))
                if runs is None or runs.depth != depth:
                    return work
                set_aside = nodes.sequence([self.add(accumulators, earlier), self.clear(accumulators)])
                return nodes.sequence([runs.at_start(step, set_aside), work])

            if (row := tiling.unrolled[depth]) > 1:
                rows = [(str(dimension), steps[depth] // row, nodes.SERIAL), ("step", row, nodes.UNROLLED)]
                return nodes.nest(rows, lambda at: body(at[0] * row + at[1]))
            if depth == 0 and steps[0] > 1 and prod(steps) <= _MOST_UNROLLABLE_STEPS:
                # Unrolled whole, a panel's loads would be hoisted out of the loop over blocks, and spilled.
                return loops.rolled(str(dimension), extents[0], body)
            kind = nodes.UNROLLED if window and window.unrolled else nodes.SERIAL
            return nodes.loop(str(dimension), extents[depth], body, kind)

        if runs is None:
            return enter({})
        return nodes.sequence([*prelude, self.clear(earlier), enter({}), self.add(earlier, accumulators)])

    def step(self, accumulators: Buffer, summed: Mapping[Dimension, Index]) -> Stmt:
        is_ahead = self.schedule.stationary in self.schedule.prefetch
        prefetch = [self.prefetch_panel(summed)] if is_ahead else []
        return nodes.sequence([*prefetch, self.calls(accumulators, summed)])

    def unless_idle(
        self, windows: Sequence[Window], tiles: Mapping[Dimension, Index], body: Callable[[], Stmt]
    ) -> Stmt:
        """Run `body` if these tiles lie inside each window. LLVM folds the test of an unrolled window."""
        inside = []
        for window in windows:
            position = self.position.origins[window.parallel] + tiles.get(window.parallel, 0)
            point = {window.parallel: position, window.taps: tiles[window.taps]}
            index = addressing.evaluate(window.subscript, addressing.axes(point))
            inside.append(addressing.between(index, index, window.size))
        return nodes.branch(nodes.both(inside), body)

    def calls(self, accumulators: Buffer, summed: Mapping[Dimension, Index]) -> Stmt:
        tiling = self.schedule.tiling
        instr = tiling.match.instr
        # The shorter side of the block goes inside, so that fewer operand tiles stay in registers.
        # Of two equal sides, it is the one with the smaller tiles.
        sizes = {d: sum(o.bytes for o in instr.inputs if tiling.match.spans(o.name, d)) for d in tiling.block}
        order = sorted(tiling.block, key=lambda dimension: (-tiling.block[dimension], -sizes[dimension]))
        unrolled = [window for window in tiling.skipped if window.unrolled]

        def call(at: list[Index]) -> Stmt:
            tiles = {**dict(zip(order, at, strict=True)), **summed}
            return self.unless_idle(unrolled, tiles, lambda: self.call(accumulators, tiles))

        return nodes.nest([(str(d), tiling.block[d], nodes.UNROLLED) for d in order], call)

    def call(self, results: Buffer, numbers: Mapping[Dimension, Index]) -> Stmt:
        """One call, on the tiles with these numbers within the block and along the reduction."""
        tiling = self.schedule.tiling
        instr = tiling.match.instr
        number: Index = 0
        for dimension, count in tiling.block.items():
            number = number * count + numbers[dimension]
        tiles = {operand: self.tile(operand, numbers) for operand in tiling.layouts}
        body: list[Stmt] = []
        tiles |= {operand: self.widen(operand, tiles[operand], body) for operand in sorted(tiling.narrow)}
        tiles[instr.written.name] = tir.Tile(results, number * instr.written.size, instr.written.strides)
        return nodes.sequence([*body, self.driver.call(instr, tiles)])

    def tile(self, operand: str, tiles: Mapping[Dimension, Index]) -> tir.Tile:
        tiling = self.schedule.tiling
        if tiling.lists and self.listed:
            copy = ListedCopy(self.schedule)
            if operand == tiling.lists.split.operand:
                return copy.locate_weights(self.operands[operand], self.listed.number, tiles)
            within = {dimension: tiles[dimension] for dimension in tiling.block}
            return copy.locate_partner(self.listed, self.position.measure(tiling.layouts[operand], within))
        first = dict.fromkeys(tiling.block, 0)
        position = Position(first, first) if operand in self.viewed else self.position
        return encoding.locate_tile(tiling, operand, self.operands[operand], position, tiles)

    def widen(self, operand: str, tile: tir.Tile, prelude: list[Stmt]) -> tir.Tile:
        """Copy a narrow tile into the operand's type. LLVM keeps the copy in a register for all its calls."""
        tiling = self.schedule.tiling
        dtype = tiling.match.instr.operand(operand).dtype
        size = tiling.step_size(operand) // tiling.tiles_read(operand)
        copy = nodes.allocate(operand, tir.storage(dtype), size, prelude)
        loaded = tile.load((), size)
        prelude.append(nodes.store(copy, 0, tir.convert(loaded, tiling.layouts[operand].dtype, dtype)))
        return tir.Tile(copy, 0, tile.strides)

    def prefetch_panel(self, summed: Mapping[Dimension, Index]) -> Stmt:
        """Each block of a span prefetches its share of the next panel, which lies right after this one."""
        schedule = self.schedule
        layout = schedule.tiling.layouts[schedule.stationary]
        per_step, line = (
            schedule.tiling.step_size(schedule.stationary),
            LINE // layout.dtype.bytes * layout.per_byte,
        )
        lines = ceil_div(per_step, line)
        each = ceil_div(lines, schedule.span)
        here = self.tile(schedule.stationary, dict.fromkeys(schedule.tiling.block, 0) | dict(summed))
        first = here.offset + per_step * prod(schedule.steps) + self.inner * each % lines * line
        fetch = partial(nodes.prefetch, here.buffer)
        return nodes.loop(
            "line", each, lambda i: fetch((first + i * line) // layout.per_byte), nodes.UNROLLED
        )

    def prefetch_results(self) -> Stmt:
        return write_back.prefetch_block(self.schedule.tiling, self.position.origins, self.buffers, LINE)

    def epilogue(self, accumulators: Buffer) -> Stmt:
        tiling = self.schedule.tiling
        body: list[Stmt] = []
        results = accumulators
        is_gathered = tiling.vector is not None and not tiling.vector.lanes
        if (is_gathered or not write_back.is_unrolled(tiling)) and not tiling.match.instr.addressed:
            # LLVM keeps an array in registers only if its indices are constants, and its parts alike.
            results = self.allocate("results", body)
            body.append(self.copy(accumulators, 0, results, 0))
        return nodes.sequence(
            [*body, write_back.write_block(tiling, results, self.position.origins, self.buffers)]
        )

    def copy(self, source: Buffer, read_at: Index, target: Buffer, write_at: Index) -> Stmt:
        return self.each_vector(
            lambda at, lanes: nodes.store(target, write_at + at, nodes.load(source, read_at + at, lanes))
        )

    def add(self, source: Buffer, target: Buffer) -> Stmt:
        dtype = self.schedule.tiling.match.instr.written.dtype
        return self.each_vector(partial(sums.add_vector, source, target, "+=", dtype))

    def each_vector(self, body: Callable[[Index, int], Stmt]) -> Stmt:
        """Run `body(offset, lanes)` over the accumulators, in the vectors that the `emit` takes them in."""
        instr = self.schedule.instr
        parts = (node for node in instr.nodes if isinstance(node, emit.Part))
        lanes = max((part.type.lanes for part in parts if part.operand == instr.written.name), default=1)
        size = lanes if lanes > 1 else instr.written.size
        count = self.schedule.tiling.accumulators * instr.written.size // size
        if size > MOST_LANES:
            return loops.in_vectors(count * size, MOST_LANES, body)
        return nodes.loop("tile", count, lambda tile: body(tile * size, size), nodes.UNROLLED)
