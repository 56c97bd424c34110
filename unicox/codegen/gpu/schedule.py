"""One way to cut a product into blocks of threads, and what that takes of shared memory and registers.

Plain data, with no TVM. `space` lists them.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import compress
from math import prod
from typing import Any

from hwdesc.detector import Dimension
from hwdesc.model import Instr, Operand, Route, Workload, ceil_div
from unicox.codegen.gpu.machine import MOST_REGISTERS, VECTOR, WORD
from unicox.codegen.gpu.panels import ALIGNMENT, PERIOD, Panel
from unicox.codegen.gpu.products import Product
from unicox.schedule.candidates import Parameters, Traits
from unicox.schedule.figures import Figures

_SPARE_REGISTERS = 28  # for counters, addresses and the results on their way out
_PIPELINE_REGISTERS = 8  # for the stages and the copies under way, beside each layer's swizzled addresses

_panel = lru_cache(maxsize=1024)(Panel)  # thousands of schedules share a few dozen


@dataclass(frozen=True)
class Schedule:
    """Pairs are along the rows and the columns. A block has `groups` of threads, and each holds `tiles`.

    A block takes `step` of the depth at a time, and `splits` blocks share the whole of it. A `packed` factor
    is first copied to a plain matrix. With more than two `stages` of shared memory, asynchronous copies
    bring the factors that need no change on their way.
    """

    product: Product
    groups: tuple[int, int]
    tiles: tuple[int, int]
    step: int
    packed: tuple[bool, bool]
    splits: int = 1
    stages: int = 2

    busy = 1.0

    @property
    def workload(self) -> Workload:
        return self.product.match.workload

    @property
    def instr(self) -> Instr:
        return self.product.instr

    @property
    def parameters(self) -> Parameters:
        return {
            **self.product.parameters,
            "groups": "{}x{}".format(*self.groups),
            "tiles": "{}x{}".format(*self.tiles),
            "step": self.step,
            "packed": " ".join(f.operand.name for f in compress(self.product.factors, self.packed)),
            "splits": self.splits,
            **({"stages": self.stages} if self.stages > 2 else {}),
        }

    @property
    def innermost(self) -> Hashable:
        return *self.product.parameters.values(), self.tiles

    @property
    def traits(self) -> Traits:
        major = (
            ("match", *self.product.parameters.values(), self.packed),
            ("block", self.instr.name, self.tiles),
        )
        minor = (
            *(("groups", self.groups), ("step", self.step)),
            *(("splits", self.splits.bit_length()), ("stages", self.stages)),
        )
        return dict.fromkeys(major, 1.0) | dict.fromkeys(minor, 0.5)

    @cached_property
    def threads(self) -> int:
        return prod(self.groups) * self.product.group

    @cached_property
    def block(self) -> tuple[int, ...]:
        """The rows and columns of the results that one block computes."""
        sides = zip(self.product.factors, self.groups, self.tiles, strict=True)
        return tuple(factor.rows.tile * groups * tiles for factor, groups, tiles in sides)

    @cached_property
    def grid(self) -> tuple[int, ...]:
        sides = zip(self.product.factors, self.block, strict=True)
        return tuple(ceil_div(factor.rows.extent, block) for factor, block in sides)

    @property
    def blocks(self) -> int:
        return self.product.batch.extent * prod(self.grid) * self.splits

    @cached_property
    def steps(self) -> int:
        return ceil_div(self.product.depth.extent, self.step * self.splits)

    @property
    def calls(self) -> int:
        """How many calls a block makes in a step, for each tile that a group holds."""
        return prod(self.groups) * self.layers

    @property
    def layers(self) -> int:
        """The tiles along the depth in a step."""
        return self.step // self.product.depth.tile

    @property
    def depth(self) -> int:
        """The depth with its padding."""
        return self.steps * self.step * self.splits

    def packed_size(self, side: int) -> int:
        """The elements of a factor's packed copy, or 0 if it has none."""
        rows = self.product.batch.extent * self.product.factors[side].rows.extent
        return self.packed[side] * rows * self.depth

    @property
    def partial_sums(self) -> int:
        """How many sums a split leaves for a second launch to add."""
        return (self.splits > 1) * self.splits * self.product.results

    def is_turned(self, side: int) -> bool:
        """Whether a factor's panel has a row for each position along the depth."""
        return self.product.factors[side].is_turned and not self.packed[side]

    def has_even_rows(self, side: int) -> bool:
        """Whether all of a block's rows of a factor exist, and lie equally far apart."""
        factor = self.product.factors[side]
        is_whole = factor.rows.extent % self.block[side] == 0 and self.lanes(side) > 1
        return is_whole and (self.packed[side] or factor.is_even)

    @cached_property
    def copies(self) -> tuple[Instr | None, ...]:
        """The asynchronous copy of each factor. One without goes through registers."""

        def find(side: int) -> Instr | None:
            factor, lanes = self.product.factors[side], self.lanes(side)
            is_unchanged = self.packed[side] or (lanes > 1 and not factor.offset)
            return self.product.copies.get(lanes * factor.operand.dtype.bytes) if is_unchanged else None

        return (find(0), find(1)) if self.stages > 2 else (None, None)

    @property
    def lag(self) -> int:
        """For how many steps the calls may still read their stage, since they only start their work."""
        return int(bool(self.instr.wait) and self.stages > 2)

    @property
    def ahead(self) -> int:
        """By how many steps the copies lead the calls."""
        return min(self.stages - 1 - self.lag, self.steps) if any(self.copies) else 1

    @cached_property
    def loads(self) -> tuple[Route | None, ...]:
        """For each factor that is placed, the widest load that its tiles fill."""

        def find(side: int) -> Route | None:
            factor = self.product.factors[side]
            routes = factor.turned_loads if self.is_turned(side) else factor.loads
            size = self.tiles[side] * factor.operand.size
            return next((route for route in routes if size % route.operand.size == 0), None)

        return find(0), find(1)

    @cached_property
    def spans(self) -> tuple[int, ...]:
        """How many tiles of each factor one load fills."""
        pairs = zip(self.product.factors, self.loads, strict=True)
        return tuple(load.operand.size // factor.operand.size if load else 1 for factor, load in pairs)

    @cached_property
    def is_doubled(self) -> bool:
        """Whether a group holds two layers' input tiles, and loads one while it calls on the other."""
        return self.product.can_double and self.layers % 2 == 0

    @cached_property
    def panels(self) -> tuple[Panel, ...]:
        return self._make_panel(0), self._make_panel(1)

    def _make_panel(self, side: int) -> Panel:
        """Where tiles side by side wouldn't all be aligned, each has a slab of its own."""
        factor, load = self.product.factors[side], self.loads[side]
        operand, tile, size = factor.operand, self.product.depth.tile, factor.operand.dtype.bytes
        rows, columns, height = self.block[side], self.step, factor.rows.tile
        if self.is_turned(side):
            rows, columns, height = columns, rows, tile
        if load and height % PERIOD == 0 and columns.bit_count() == 1 and factor.can_swizzle:
            return _panel(operand, rows, columns, columns, "swizzled")
        if factor.dense_width:
            return _panel(operand, rows, columns, factor.dense_width, "dense")
        is_aligned = self.is_turned(side) or not self._is_addressed(operand) or tile * size % ALIGNMENT == 0
        return _panel(operand, rows, columns, columns if is_aligned else tile)

    @cached_property
    def band(self) -> Panel:
        """One load's rows of tiles from every group, on their way out. It takes the place of the panels."""
        rows = self.block[0] // self.bands
        return _panel(self.product.instr.written, rows, self.block[1], self.block[1])

    @property
    def bands(self) -> int:
        return self.tiles[0] // self.spans[0]

    @cached_property
    def shared(self) -> int:
        return max(min(self.stages, self.steps) * sum(panel.bytes for panel in self.panels), self.band.bytes)

    def start(self, side: int, stage: Any, lanes: int = 1) -> Any:
        """Where a factor's panel of a stage lies in shared memory, in vectors of so many elements."""
        sizes = [panel.bytes // (lanes * self.panels[side].operand.dtype.bytes) for panel in self.panels]
        return stage * sum(sizes) + sum(sizes[:side])

    def lanes(self, side: int) -> int:
        """How many elements of a factor a thread fetches at once."""
        factor = self.product.factors[side]
        return VECTOR // factor.operand.dtype.bytes if self.packed[side] else factor.lanes

    def turns(self, side: int) -> int:
        """How many fetches of a factor each thread makes in a step."""
        return ceil_div(self.block[side] * self.step, self.lanes(side) * self.threads)

    @cached_property
    def registers(self) -> int:
        """An estimate for one thread. Inputs are held twice, so that their loads overlap the calls."""
        product = self.product
        held = prod(self.tiles) * max(product.instr.written.bytes / product.group, WORD)
        for side, factor in enumerate(product.factors):
            is_read_in_place = factor.operand.name in product.instr.addressed and product.instr.threads
            share = 0 if is_read_in_place else factor.operand.bytes / product.group
            held += self.tiles[side] * 2 * max(share, WORD)
            fetched = 0 if self.copies[side] else max(self.lanes(side) * factor.operand.dtype.bytes, WORD)
            words: float = 1 if self.packed[side] else 2  # for its address and its bounds
            if self.copies[side]:
                bounds = 0 if self.packed[side] or not factor.has_borders else 1 if factor.taps else 2
                words = (0 if self.has_even_rows(side) else 1.5) + bounds
            held += self.turns(side) * (fetched + words * WORD)
        addresses = 2 * self.layers + _PIPELINE_REGISTERS if self.is_doubled else 0
        return int(held / WORD) + addresses + _SPARE_REGISTERS

    def strides(self, panel: Panel) -> tuple[int, ...]:
        """The strides of an operand's tile in its panel. Those of a dense one step from slab to slab."""
        down, across = self.dimensions(panel)
        strides = self.product.strides(panel.operand, {down: panel.pitch, across: 1})
        if panel.kind != "dense" or len(strides) == 2:
            return strides
        return panel.slab, *strides[1:]

    def dimensions(self, panel: Panel) -> tuple[Dimension, Dimension]:
        """What its rows and its columns count."""
        first, second = self.product.factors
        if panel.operand == self.product.instr.written:
            return first.rows, second.rows
        side = int(panel.operand != first.operand)
        rows, depth = self.product.factors[side].rows, self.product.depth
        return (depth, rows) if self.is_turned(side) else (rows, depth)

    def fits(self, figures: Figures) -> bool:
        """Whether a block stays within every capacity."""
        placement = self.product.match.placement
        operands = (panel.operand for panel in (*self.panels, self.band))
        held = {operand.name: n for operand, n in zip(operands, (*self.tiles, prod(self.tiles)), strict=True)}
        return (
            all(
                load or not f.operand.memory for f, load in zip(self.product.factors, self.loads, strict=True)
            )
            and self.registers <= min(MOST_REGISTERS, figures.registers // self.threads)
            and self.shared <= figures.levels[0].size
            and (placement is None or placement.holds(held))
        )

    def suits_instruction(self) -> bool:
        """Whether every `emit` can take its tiles as they lie in shared memory, which depends on `step`."""
        return all(map(self._is_legible, (*self.panels, self.band)))

    def _is_addressed(self, operand: Operand) -> bool:
        return operand.memory is not None or operand.name in self.product.instr.addressed

    def _is_legible(self, panel: Panel) -> bool:
        instr, placement, operand = self.product.instr, self.product.match.placement, panel.operand
        down, across = self.dimensions(panel)
        strides, size = self.strides(panel), operand.dtype.bytes
        if operand == instr.written and not operand.memory:
            return True  # it is copied element by element
        if self._is_addressed(operand):
            has_slabs = operand != instr.written and panel.width <= across.tile
            along = across.tile // panel.width * panel.slab if has_slabs else across.tile
            starts = [down.tile * panel.pitch, along] if panel.kind != "swizzled" else []
            if any(start * size % ALIGNMENT for start in starts) or panel.width * size % VECTOR:
                return False
        if placement and operand.memory:
            route = placement.outward if panel is self.band else self.loads[self.panels.index(panel)]
            return route is not None and route.view(strides) is not None
        first = instr.contiguous_from(operand.name)
        axes = [*zip(operand.shape, operand.strides, strides, strict=True)][first:]
        share = operand.size // self.product.group
        return all(found == wanted for extent, wanted, found in axes if extent > 1 and wanted < share)

    def __str__(self) -> str:
        shape = " x ".join(map(str, (*self.block, self.step)))
        split = f", the sum split {self.splits} ways" * (self.splits > 1)
        split += f", in {self.stages} stages" * (self.stages > 2)
        return f"{self.product.instr.name} in blocks of {shape} with {self.threads} threads{split}"
