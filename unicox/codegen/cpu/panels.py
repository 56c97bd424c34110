"""The loops of a product whose weights stay narrow. `unicox.schedule.panels` has their layout.

One row reads the words as a single stream, which a prefetch in software only slowed down on a Zen 4:

    parallel for each thread's share of the panels
        for each span of rows
            for each panel of the share
                for each pass
                    unpack its weights, unless the registers take them one tile at a time
                    for each block of rows in the span
                        sum the pass with the instruction, scale that, and add it to the totals
                store the totals
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import tvm
from tvm import tirx

from hwdesc import tir
from hwdesc.model import DTYPES, DType, ceil_div
from hwdesc.tir import Buffer, Expr, Index, Stmt, nodes
from unicox.codegen.cpu import addressing, loops
from unicox.codegen.cpu.positions import part, share
from unicox.schedule.panels import Panels

_I32, _F32 = DTYPES["i32"], DTYPES["f32"]
_HALF = 16  # bits of a word that are placed in a float's fraction at a time

Use = Callable[[Index, Sequence[Expr]], Stmt]  # of a step, and its tiles of weights across the panel


class Buffers(NamedTuple):
    """Floats have no `x_scales`, and there are no `zeros` where all blocks have the same."""

    x: Buffer
    x_scales: Buffer | None
    words: Buffer
    scales: Buffer
    zeros: Buffer | None
    result: Buffer


def generate(panels: Panels, buffers: Buffers, threads: int) -> Stmt:
    body: list[Stmt] = []
    sums = None if panels.product.x.is_float else _sum_passes(panels, buffers.x, body)
    if panels.height > 1 or panels.x.dtype != panels.product.x:
        buffers = buffers._replace(x=_copy_tiles(panels, buffers.x, body))
    threads = panels.count_threads(threads)

    def thread(number: Index) -> Stmt:
        prelude: list[Stmt] = []
        first, count = share(panels.count, number, threads, prelude)
        driver = tir.Driver([panels.instr])
        spans = ceil_div(panels.row_blocks, panels.span)
        work = nodes.nest(
            [("span", spans, nodes.SERIAL), ("panel", count, nodes.SERIAL)],
            lambda at: _PanelWriter(panels, buffers, sums, driver, at[0], first + at[1]).statement(),
        )
        return nodes.sequence([*prelude, driver.region(work)])

    body.append(nodes.loop("thread", threads, thread, nodes.PARALLEL))
    whole = tir.with_wrappers(panels.instr, nodes.sequence(body))
    return tirx.AttrStmt(0, "pragma_import_llvm", tvm.ir.StringImm(nodes.FROM_POINTER), whole)


def _sum_passes(panels: Panels, x: Buffer, prelude: list[Stmt]) -> Buffer:
    """The sum of each row's bytes in each pass, which the weights' zero point multiplies."""
    count = panels.product.rows * panels.passes
    sums = nodes.allocate("sums", tir.storage(_I32), count, prelude)

    def add_up(number: Index) -> Stmt:
        terms = tir.convert(nodes.load(x, number * panels.depth, panels.depth), panels.product.x, _I32)
        body: list[Stmt] = []
        while (lanes := nodes.lanes_of(terms)) % 2 == 0:
            whole = nodes.let("terms", nodes.hide(terms), body)
            terms = _pick([whole], range(lanes // 2)) + _pick([whole], range(lanes // 2, lanes))
        rest = [_pick([terms], [lane]) for lane in range(lanes)]
        return nodes.sequence([*body, nodes.store(sums, number, sum(rest[1:], rest[0]))])

    prelude.append(loops.shared_out([count], 1, count, lambda at: add_up(*at)))
    return sums


def _copy_tiles(panels: Panels, x: Buffer, prelude: list[Stmt]) -> Buffer:
    """The other factor tile by tile, in its operand's type. The last row fills the last tiles up."""
    product, height, terms = panels.product, panels.height, panels.passes * panels.depth
    run = panels.step if height > 1 else panels.depth
    copy = nodes.allocate("tiles", tir.storage(panels.x.dtype), panels.row_tiles * height * terms, prelude)

    def move(at: list[Index]) -> Stmt:
        tile, number, row = at
        loaded = nodes.load(x, nodes.least(tile * height + row, product.rows - 1) * terms + number * run, run)
        place = tile * height * terms + (number * height + row) * run
        return nodes.store(copy, place, tir.convert(loaded, product.x, panels.x.dtype))

    prelude.append(loops.shared_out([panels.row_tiles, terms // run, height], 1, terms, move))
    return copy


@dataclass(frozen=True)
class _PanelWriter:
    """Writes the code of one panel for one span of rows."""

    panels: Panels
    buffers: Buffers
    sums: Buffer | None
    driver: tir.Driver
    span: Index
    panel: Index

    @property
    def size(self) -> int:
        """That of a tile of results."""
        return self.panels.instr.written.size

    def statement(self) -> Stmt:
        panels, body = self.panels, list[Stmt]()
        tiles = panels.span * panels.rows * panels.columns
        totals = self.allocate("totals", _F32, tiles * self.size, body)
        zero = tir.constant(0, _F32, self.size)
        body.append(nodes.loop("tile", tiles, lambda tile: nodes.store(totals, tile * self.size, zero)))
        body.append(_repeat("pass", panels.passes, lambda number: self.add_pass(number, totals)))
        return nodes.sequence([*body, self.each_block(lambda *block: self.store(totals, *block))])

    def allocate(self, name: str, dtype: DType, size: int, prelude: list[Stmt]) -> Buffer:
        """Room in memory, where no load of a register straddles two lines."""
        alignment = None if self.panels.figures.small else self.panels.figures.width
        return nodes.allocate_aligned(name, tir.storage(dtype), size, prelude, alignment)

    def each_block(self, body: Callable[[Index, Index], Stmt]) -> Stmt:
        """`body` of a block's first tile among the totals, and of its first among the rows' tiles."""
        panels = self.panels

        def block(number: Index) -> Stmt:
            prelude: list[Stmt] = []
            first = (self.span * panels.span + number) * panels.rows
            first = nodes.let("first", nodes.least(first, panels.row_tiles - panels.rows), prelude)
            return nodes.sequence([*prelude, body(number * panels.rows * panels.columns, first)])

        return _repeat("block", part(panels.row_blocks, panels.span, self.span), block)

    def each_tile(self, body: Callable[[Index, Index, Index], Stmt]) -> Stmt:
        """`body` of a tile's number in a block of accumulators, its row and its column."""
        rows, columns = self.panels.rows, self.panels.columns
        unrolled = [("row", rows, nodes.UNROLLED), ("column", columns, nodes.UNROLLED)]
        return nodes.nest(unrolled, lambda at: body(at[0] * columns + at[1], *at))

    def add_pass(self, number: Index, totals: Buffer) -> Stmt:
        panels, body = self.panels, list[Stmt]()
        feed: Callable[[Use], Stmt] = partial(self.unpack, number)
        if not panels.unpacks_in_registers:
            each = panels.columns * panels.weights.size
            tiles = self.allocate("unpacked", panels.weights.dtype, panels.steps * each, body)
            body.append(feed(lambda step, values: _store_all(tiles, step * each, values)))
            feed = partial(self.read_unpacked, tiles)
        return nodes.sequence([*body, self.each_block(partial(self.add_block, number, totals, feed))])

    def add_block(
        self, number: Index, totals: Buffer, feed: Callable[[Use], Stmt], place: Index, first: Index
    ) -> Stmt:
        """One pass for one block of rows."""
        panels, written, body = self.panels, self.panels.instr.written, list[Stmt]()
        size = panels.rows * panels.columns * self.size
        sums = nodes.allocate_aligned("sums", tir.storage(written.dtype), size, body, written.alignment)

        def begin(tile: Index, row: Index, column: Index) -> Stmt:
            return nodes.store(sums, tile * self.size, self.correct(number, first, row, column))

        def finish(tile: Index, row: Index, column: Index) -> Stmt:
            at = place * self.size + tile * self.size
            real = tir.convert(nodes.load(sums, tile * self.size, self.size), written.dtype, _F32)
            scaled = real * self.scale(number, first, row, column)
            return nodes.store(totals, at, nodes.load(totals, at, self.size) + scaled)

        work = feed(partial(self.calls, sums, (first * panels.passes + number) * panels.steps))
        return nodes.sequence([*body, self.each_tile(begin), work, self.each_tile(finish)])

    def calls(self, sums: Buffer, start: Index, step: Index, values: Sequence[Expr]) -> Stmt:
        """One step of a block, whose first row begins the pass at the tile of `x` with the number `start`."""
        panels, written, weights = self.panels, self.panels.instr.written, self.panels.weights
        body: list[Stmt] = []
        held = nodes.allocate("weights", tir.storage(weights.dtype), len(values) * weights.size, body)
        size = panels.height * panels.step

        def call(tile: Index, row: Index, column: Index) -> Stmt:
            at = (start + step) * size + row * (panels.passes * panels.steps * size)
            operands = {
                written.name: tir.Tile(sums, tile * self.size, written.strides),
                panels.x.name: tir.Tile(self.buffers.x, at, panels.x_strides),
                weights.name: tir.Tile(held, column * weights.size, weights.strides),
            }
            return self.driver.call(panels.instr, operands)

        return nodes.sequence([*body, _store_all(held, 0, values), self.each_tile(call)])

    def unpack(self, number: Index, use: Use) -> Stmt:
        """`use` of each step of a pass."""
        panels, size = self.panels, self.panels.weights.size

        def word(at: Index, planes: int) -> Stmt:
            body: list[Stmt] = []
            start = ((self.panel * panels.passes + number) * panels.words + at) * panels.columns
            loads = (nodes.load(self.buffers.words, (start + i) * size, size) for i in range(panels.columns))
            words = [nodes.let("word", nodes.hide(load), body) for load in loads]
            for plane in range(planes):
                values = [self.decode(one, plane, number, column) for column, one in enumerate(words)]
                body.append(use(at * panels.planes + plane, values))
            return nodes.sequence(body)

        whole, rest = divmod(panels.steps, panels.planes)
        last = [word(whole, rest)] if rest else []
        return nodes.sequence([nodes.loop("word", whole, lambda at: word(at, panels.planes)), *last])

    def read_unpacked(self, tiles: Buffer, use: Use) -> Stmt:
        """As `unpack`, from the tiles that it gave earlier."""
        columns, size = self.panels.columns, self.panels.weights.size

        def load(step: Index) -> list[Expr]:
            return [nodes.load(tiles, step * columns * size + at * size, size) for at in range(columns)]

        return nodes.loop("step", self.panels.steps, lambda step: use(step, load(step)))

    def decode(self, word: Expr, plane: int, number: Index, column: int) -> Expr:
        """A tile of codes as its operand takes them. Floats lose their zero point here, exactly.

        A float's exponent is set so that the code's bits count whole numbers where they lie in its fraction.
        """
        panels, lanes = self.panels, self.panels.weights.size
        place, mask = plane * panels.product.bits, (1 << panels.product.bits) - 1

        def bits(value: int) -> Expr:
            return tir.constant(value, panels.word, lanes)

        held = tir.storage(panels.weights.dtype, lanes)
        if not panels.product.x.is_float:
            return tirx.reinterpret(held, word >> bits(place) & bits(mask))
        fraction, bias = _F32.format.fraction, _F32.format.bias
        half, power = word >> bits(place - place % _HALF) | bits(-1 << _HALF), fraction - place % _HALF
        raised = tirx.reinterpret(held, half & bits(bias + power << fraction | mask << place % _HALF))
        lift = tir.constant(2**power, _F32, lanes)
        zero = self.read_zero(number, column, _F32, panels.weight_columns)
        return raised - lift - zero if panels.product.zero == _F32 else raised - (lift + zero)

    def correct(self, number: Index, first: Index, row: Index, column: Index) -> Expr:
        """What a tile's sums start from. For bytes, that takes the weights' zero point out."""
        if self.sums is None:
            return tir.constant(0, _F32, self.size)
        panels = self.panels
        zero = self.read_zero(number, column, _I32, panels.result_columns)
        factor = tir.constant(-panels.offset, _I32, self.size) - zero
        return self.read_rows(self.sums, first, row, panels.passes, number) * factor

    def scale(self, number: Index, first: Index, row: Index, column: Index) -> Expr:
        panels, x_scales = self.panels, self.buffers.x_scales
        own = self.read_columns(self.buffers.scales, panels.product.scale, _F32, number, column)
        own = _pick([own], panels.result_columns)
        if x_scales is None:
            return own
        return own * self.read_rows(x_scales, first, row, panels.product.blocks, self.find_block(number))

    def read_zero(self, number: Index, column: Index, dtype: DType, columns: Sequence[int]) -> Expr:
        zero = self.panels.product.zero
        if not isinstance(zero, DType):
            return tir.constant(zero, dtype, len(columns))
        return _pick([self.read_columns(self.buffers.zeros, zero, dtype, number, column)], columns)

    def read_columns(self, table: Buffer, stored: DType, dtype: DType, number: Index, column: Index) -> Expr:
        return tir.convert(nodes.load(table, self.locate(number, column), self.panels.width), stored, dtype)

    def read_rows(self, table: Buffer, first: Index, row: Index, length: int, at: Index) -> Expr:
        """A column of a table with a row of this length for each of `x`, spread over a tile of results."""
        height, rows = self.panels.height, self.panels.product.rows
        start = first * (height * length) + at + row * (height * length)
        places = [start + within * length for within in range(height)]
        if rows % height:
            places = [nodes.least(place, (rows - 1) * length + at) for place in places]
        return _pick([nodes.load(table, place) for place in places], self.panels.result_rows)

    def locate(self, number: Index, column: Index) -> Index:
        """Where a tile's entries for a pass start in the table of scales or zero points."""
        panels = self.panels
        block = self.panel * panels.product.blocks + self.find_block(number)
        return (block * panels.columns + column) * panels.width

    def find_block(self, number: Index) -> Index:
        return number // (self.panels.product.block // self.panels.depth)

    def store(self, totals: Buffer, place: Index, first: Index) -> Stmt:
        """Write a block's totals to the result, without the rows and the columns that only fill tiles."""
        panels, product, across = self.panels, self.panels.product, self.panels.columns * self.panels.width
        pairs = [*zip(panels.result_rows, panels.result_columns, strict=True)]
        down, along = (pairs.index(pair) if pair in pairs else 0 for pair in ((1, 0), (0, 1)))

        def row(count: int, number: Index) -> Stmt:
            tile, within = addressing.split(number, [panels.rows, panels.height])
            source = (place + tile * panels.columns) * self.size + within * down
            target = (first * panels.height + number) * product.columns + self.panel * across

            def move(column: int, lane: Index) -> Stmt:
                total = nodes.load(totals, source + column * self.size + lane * along)
                return nodes.store(self.buffers.result, target + column * panels.width + lane, total)

            lengths = (min(panels.width, count - start) for start in range(0, count, panels.width))
            return nodes.sequence(
                nodes.loop("lane", length, partial(move, column), nodes.VECTORIZED)
                for column, length in enumerate(lengths)
            )

        def rows(count: int) -> Stmt:
            most = panels.rows * panels.height
            left = nodes.least(most, product.rows - first * panels.height) if panels.height > 1 else most
            return nodes.loop("row", left, lambda number: row(count, number))

        rest = product.columns % across
        is_whole = not rest or nodes.at_most(self.panel, panels.count - 2)
        return nodes.branch(is_whole, lambda: rows(across), lambda: rows(rest))


def _repeat(name: str, extent: Index, body: Callable[[Index], Stmt]) -> Stmt:
    """A loop that stays rolled, or no loop for a single turn."""
    return body(0) if isinstance(extent, int) and extent == 1 else loops.rolled(name, extent, body)


def _store_all(target: Buffer, start: Index, tiles: Sequence[Expr]) -> Stmt:
    return nodes.sequence(
        nodes.store(target, start + number * nodes.lanes_of(tile), tile) for number, tile in enumerate(tiles)
    )


def _pick(parts: Sequence[Expr], picks: Sequence[int]) -> Expr:
    """These lanes of the joined parts. TVM's shuffle gives no more lanes than it takes, so they repeat."""
    lanes = sum(map(nodes.lanes_of, parts))
    if lanes == 1:
        return nodes.broadcast(parts[0], len(picks))
    if len(parts) == 1 and list(picks) == list(range(lanes)):
        return parts[0]
    return tirx.Shuffle([*parts] * ceil_div(len(picks), lanes), list(picks))
