"""The tiles that a group of threads holds in registers, and the calls that fill, combine and store them.

Placed operands move by the transfers of their routes. An accumulator that isn't placed is an array in each
thread, and such an input is read from shared memory by the call itself.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from hwdesc import tir
from hwdesc.model import Instr, Operand, Placement, Route, identity
from hwdesc.tir import Buffer, Index, Stmt, Tile
from unicox.codegen.cpu import addressing
from unicox.codegen.gpu import emitting, launches, moves


@dataclass(frozen=True)
class Tiles:
    """`member` is this thread's number in its group. Tiles are known by their operand and a number."""

    instr: Instr
    placement: Placement | None
    member: Index
    arrays: Mapping[str, Buffer]

    @staticmethod
    def allocate(
        instr: Instr,
        placement: Placement | None,
        member: Index,
        counts: Mapping[str, int],
        prelude: list[Stmt],
    ) -> "Tiles":
        arrays: dict[str, Buffer] = {}
        for operand in (o for o in instr.operands if o.memory or o == instr.written):
            if placement and operand.memory and not moves.is_dealt(placement.memories[operand.memory]):
                size, scope = operand.size, placement.memories[operand.memory].scope or "local"
            else:
                size, scope = operand.size // (instr.threads or 1), "local"
            name, dtype = f"tiles{len(arrays)}", tir.storage(operand.dtype)
            arrays[operand.name] = launches.allocate(name, dtype, counts[operand.name] * size, prelude, scope)
        return Tiles(instr, placement, member, arrays)

    def clear(self, number: Index) -> Stmt:
        written = self.instr.written
        if self.placement and written.memory:
            return self._transfer(self.placement.inward[written.name], number, None)
        start = tir.constant(identity(self.instr.does.combiner, written.dtype), written.dtype)
        array, share = self.arrays[written.name], self._share(written)
        return launches.loop("lane", share, lambda i: launches.store(array, number * share + i, start), True)

    def load(self, route: Route, number: Index, source: Tile) -> Stmt:
        """A wide route fills the next tiles too."""
        return self._transfer(route, number, source)

    def call(self, numbers: Mapping[str, Index], sources: Mapping[str, Tile]) -> Stmt:
        """`sources` are the tiles of the inputs that aren't placed."""
        held = {name: self._locate(self.instr.operand(name), numbers[name]) for name in self.arrays}
        return emitting.call(self.instr, {**sources, **held}, self.member)

    def store(self, number: Index, target: Tile) -> Stmt:
        written = self.instr.written
        if self.placement and self.placement.outward:
            return self._transfer(self.placement.outward, number, target)
        array, share = self.arrays[written.name], self._share(written)

        def element(lane: Index) -> Stmt:
            at = target.at(addressing.split(self.member * share + lane, written.shape))
            return launches.store(target.buffer, at, launches.load(array, number * share + lane))

        return launches.loop("lane", share, element, unrolled=True)

    def _share(self, operand: Operand) -> int:
        return operand.size // (self.instr.threads or 1)

    def _locate(self, operand: Operand, number: Index) -> Tile:
        """Strides of 0 lead every thread to the start of its own share."""
        array = self.arrays[operand.name]
        if array.scope() != "local":
            return Tile(array, number * operand.size, operand.strides, slot=number * operand.bytes)
        strides = (0,) * len(operand.shape) if self.instr.threads else operand.strides
        return Tile(array, number * self._share(operand), strides, slot=number * operand.bytes)

    def _transfer(self, route: Route, number: Index, other: Tile | None) -> Stmt:
        [hop] = route.hops
        tiles = {}
        for operand in hop.operands:
            if operand.memory:
                held = self._locate(self.instr.operand(route.operand.name), number)
                strides = operand.strides if any(held.strides) else (0,) * len(operand.shape)
                tiles[operand.name] = replace(held, strides=strides)
            else:
                assert other is not None
                tiles[operand.name] = replace(other, strides=route.view(other.strides) or ())
        return emitting.call(hop, tiles, self.member)
