"""What one group of threads does in its block: it loads tiles from the panels, calls, and stores its sums."""

from collections.abc import Sequence
from dataclasses import dataclass

from hwdesc import tir
from hwdesc.tir import Index, Stmt, Tile, nodes
from unicox.codegen.cpu import addressing
from unicox.codegen.gpu import emitting, launches
from unicox.codegen.gpu.launches import Thread, loop
from unicox.codegen.gpu.panels import Panel
from unicox.codegen.gpu.schedule import Schedule
from unicox.codegen.gpu.tiles import Tiles


@dataclass(frozen=True)
class Group:
    """The groups take turns along a block's rows and columns, with the tiles of one load each.

    `at` is this one's place.
    """

    schedule: Schedule
    thread: Thread
    tiles: Tiles
    at: Sequence[Index]

    def multiply(self, stage: Index) -> Stmt:
        """All the layers of a step, as one batch."""
        instr = self.schedule.instr

        def layer(at: Index) -> Stmt:
            return nodes.sequence([self.load(stage, at), self.call(stage, at)])

        body = [*emitting.run(instr, instr.enter), loop("layer", self.schedule.layers, layer, unrolled=True)]
        return nodes.sequence([*body, *emitting.run(instr, instr.leave)])

    def load(self, stage: Index, layer: Index) -> Stmt:
        body: list[Stmt] = []
        schedule = self.schedule
        for side, route in enumerate(schedule.loads):

            def load(number: Index, side: int = side) -> Stmt:
                prelude: list[Stmt] = []
                first, route = number * schedule.spans[side], schedule.loads[side]
                assert route
                source = self._locate(side, stage, first, layer, prelude)
                moved = self.tiles.load(route, self._number(side, first, layer), source)
                return nodes.sequence([*prelude, moved])

            body += [loop("tile", schedule.tiles[side] // schedule.spans[side], load, True)] if route else []
        return nodes.sequence(body)

    def call(self, stage: Index, layer: Index) -> Stmt:
        schedule, factors = self.schedule, self.schedule.product.factors

        def call(*pair: Index) -> Stmt:
            prelude: list[Stmt] = []
            numbers, sources = {schedule.instr.written.name: pair[0] * schedule.tiles[1] + pair[1]}, {}
            for side, (factor, number) in enumerate(zip(factors, pair, strict=True)):
                if factor.operand.memory:
                    numbers[factor.operand.name] = self._number(side, number, layer)
                else:
                    sources[factor.operand.name] = self._locate(side, stage, number, layer, prelude)
            return nodes.sequence([*prelude, self.tiles.call(numbers, sources)])

        def row(i: Index) -> Stmt:
            return loop("j", schedule.tiles[1], lambda j: call(i, j), unrolled=True)

        return loop("i", schedule.tiles[0], row, unrolled=True)

    def store_band(self, number: Index) -> Stmt:
        prelude: list[Stmt] = []
        schedule, band = self.schedule, self.schedule.band
        view = launches.view(self.thread.shared, tir.storage(band.operand.dtype), prelude)
        counts = [schedule.spans[0], schedule.tiles[1]]

        def store(tile: Index) -> Stmt:
            row, column = addressing.split(tile, counts)
            offset = self._find_start(0, row) * band.pitch + self._find_start(1, column)
            target = Tile(view, offset, schedule.strides(band))
            return self.tiles.store(number * counts[0] * counts[1] + tile, target)

        return nodes.sequence([*prelude, loop("j", counts[0] * counts[1], store, unrolled=True)])

    def _number(self, side: int, number: Index, layer: Index) -> Index:
        """Doubled tiles take turns from layer to layer."""
        return number + (layer & 1) * self.schedule.tiles[side] if self.schedule.is_doubled else number

    def _locate(self, side: int, stage: Index, number: Index, layer: Index, prelude: list[Stmt]) -> Tile:
        """One of this group's tiles in a panel."""
        schedule, panel = self.schedule, self.schedule.panels[side]
        view = launches.view(self.thread.shared, tir.storage(panel.operand.dtype), prelude)
        depth = schedule.product.depth.tile
        row = self._find_start(side, number)
        if panel.kind == "swizzled" and not schedule.is_turned(side):
            # With this constant in the pointer, nvcc computes one address for all the tiles.
            view = launches.view_from(view, self._find_start(side, number, 0) * panel.pitch, prelude)
            row = self._find_start(side, 0)
        column = layer * (depth if panel.width == panel.columns else depth // panel.width * panel.slab)
        row, column = (column, row) if schedule.is_turned(side) else (row, column)
        offset, strides = schedule.start(side, stage) + row * panel.pitch, schedule.strides(panel)
        if panel.kind == "swizzled":
            return _Swizzled(view, offset, strides, panel=panel, column=column)
        return Tile(view, offset + column, strides)

    def _find_start(self, side: int, number: Index, group: Index | None = None) -> Index:
        """Where a tile of this group, or of another, starts along the block's rows or columns."""
        schedule, span = self.schedule, self.schedule.spans[side]
        run, within = addressing.split(number, [schedule.tiles[side], span])
        tile = schedule.product.factors[side].rows.tile
        group = self.at[side] if group is None else group
        return ((run * schedule.groups[side] + group) * span + within) * tile


@dataclass(frozen=True, kw_only=True)
class _Swizzled(Tile):
    """Its `offset` is that of its first row, at which the swizzle starts anew."""

    panel: Panel
    column: Index

    def at(self, position: Sequence[Index]) -> Index:
        pitch, steps = self.panel.pitch, list(zip(position, self.strides, strict=False))
        row = sum(index * (stride // pitch) for index, stride in steps if stride >= pitch)
        column = sum((index * stride for index, stride in steps if stride < pitch), self.column)
        return self.offset + row * pitch + self.panel.twist(row, column)
