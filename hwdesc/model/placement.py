"""What it takes to run an instruction with placed operands: a route for each, and a slot for each tile.

Plain data, with no TVM. It gives the `capacity` and `route` refusals. How many tiles are worth holding is
left to the caller, and `hwdesc.tir.transfers` makes the calls.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import lcm
from typing import NamedTuple

from hwdesc.errors import Refusal
from hwdesc.model import emit, routes
from hwdesc.model.chip import Chip, Instr, Memory, Operand
from hwdesc.model.dtypes import DType, ceil_div
from hwdesc.model.ending import Ending
from hwdesc.model.expr import identity
from hwdesc.model.routes import Route

_LARGEST_SLOT = 2**31 - 1  # a slot is passed as an `int`


@dataclass(frozen=True)
class Area:
    """`count` slots in a row, each `pitch` bytes after the last."""

    memory: str
    start: int
    pitch: int
    count: int

    @property
    def end(self) -> int:
        return self.start + self.count * self.pitch


class _Need(NamedTuple):
    """An area to be laid out. It is the home of `operand`, or without one a stop on some routes."""

    operand: str | None
    memory: str
    pitch: int
    alignment: int


@dataclass(frozen=True)
class Slots:
    """Disjoint areas: a home for each operand, and a stop in each memory that routes pass through."""

    homes: Mapping[str, Area]
    stops: Mapping[str, Area]

    def bytes_used(self, memory: str) -> int:
        areas = (*self.homes.values(), *self.stops.values())
        return max((area.end for area in areas if area.memory == memory), default=0)


class TileCalls(NamedTuple):
    """An instruction is called so many `times` for each tile of an operand, after its use or before."""

    instr: Instr
    operand: str
    times: int
    is_after: bool


@dataclass(frozen=True, eq=False)
class Placement:
    """The routes of an instruction's placed operands, and the memories that hold them.

    `inward` has a route for each placed input, and one that clears a placed accumulator. The transfers of an
    emulated instruction are emulated too, since it can't see the device's memories.

    The `tails` take the same slots for calls with smaller `any` sizes, by the lanes that are short in them.
    """

    instr: Instr
    inward: Mapping[str, Route]
    outward: Route | None
    memories: Mapping[str, Memory]
    ending: Ending = field(default_factory=Ending)
    tails: "Mapping[frozenset[str], Placement]" = field(default_factory=dict)

    @property
    def leaving(self) -> Operand:
        """The tile after the ending's hops."""
        return self.ending.hops[-1].result if self.ending.hops else self.instr.written

    @property
    def result(self) -> Operand:
        """The tile that the processor gets: the one that leaves, or the one that its digits make up."""
        return self.instr.written if self.ending.digits else self.leaving

    @cached_property
    def homes(self) -> Mapping[str, Operand]:
        """The tiles that have slots: the instruction's placed operands, and those of its ending."""
        hops = self.ending.all_hops
        tiles = *self.instr.placed, *(one for hop in hops for one in (hop.result, *hop.placed_sides.values()))
        return {tile.name: tile for tile in tiles if tile.memory}

    @cached_property
    def stored(self) -> Mapping[str, Operand]:
        """The same tiles as they lie in their slots, in the type of the copies that bring them."""
        opaque = {route.operand.name: route.operand for route in self.routes if route.opaque}
        return {name: opaque.get(name, tile.stored) for name, tile in self.homes.items()}

    @cached_property
    def alignment(self) -> int:
        """The most that any operand of its instructions asks for."""
        return max(operand.alignment or 1 for instr in self.instrs for operand in instr.operands)

    def list_calls(self) -> Iterator[TileCalls]:
        """All but the instruction's own."""
        ending, written = self.ending, self.instr.written.name
        sides = dict.fromkeys(ending.sides, 1)
        for hop in ending.all_hops:
            passes = 1 if hop is ending.start else ending.passes - (hop not in ending.hops)
            yield TileCalls(hop.instr, written, hop.calls * passes, hop is not ending.start)
            sides |= {side.name: hop.calls * passes for side in hop.placed_sides.values()}
        for route in self.routes:
            name, is_outward = route.operand.name, route is self.outward
            owner = written if is_outward or name in sides else name
            times = ending.passes if is_outward else sides.get(name, 1)
            for transfer in route.hops:
                yield TileCalls(transfer, owner, route.calls(transfer) * times, is_outward)

    @cached_property
    def routes(self) -> tuple[Route, ...]:
        return (*self.inward.values(), *filter(None, [self.outward]))

    @cached_property
    def instrs(self) -> tuple[Instr, ...]:
        """The instruction, then those of its ending and its transfers."""
        hops = (calls.instr for calls in self.list_calls())
        shorter = (instr for tail in self.tails.values() for instr in tail.instrs)
        found: dict[str, Instr] = {}
        for instr in (self.instr, *hops, *shorter):
            found.setdefault(instr.name, instr)
        return tuple(found.values())

    @cached_property
    def instances(self) -> tuple[Instr, ...]:
        """As `instrs`, with each size at which one is called."""
        own = (self.instr, *(calls.instr for calls in self.list_calls()))
        return tuple(dict.fromkeys([*own, *(one for tail in self.tails.values() for one in tail.instances)]))

    def can_host(self, tail: "Placement") -> bool:
        """Whether each of another placement's areas fits into this one's, and its tiles are encoded alike."""
        own = {need[:2]: need for need in self.needs}
        is_alike = all(
            bool(route.encoded) == bool(tail.find_encoded(name))
            for name, route in self.inward.items()
            if name in tail.inward
        )
        return is_alike and all(
            (host := own.get(need[:2])) and host.pitch >= need.pitch and host.alignment % need.alignment == 0
            for need in tail.needs
        )

    @cached_property
    def used_memories(self) -> tuple[Memory, ...]:
        names = (operand.memory for instr in self.instrs for operand in instr.operands)
        return tuple(self.memories[name] for name in dict.fromkeys(names) if name)

    @property
    def is_exclusive(self) -> bool:
        """Whether all cores share one of the memories, so that only one thread may use the instruction."""
        return not all(memory.per_core and memory.base is None for memory in self.used_memories)

    @cached_property
    def has_constant_slots(self) -> bool:
        """Whether a slot reaches an intrinsic, where it may name a register and so must be a constant."""
        intrinsics = (call for instr in self.instrs for call in instr.calls if call.may_take_immediates)
        return any(isinstance(node, emit.Slot) for call in intrinsics for node in emit.walk(call))

    def main_route(self, operand: str) -> Route | None:
        """How a placed operand's tile reaches its place in main memory, or leaves it."""
        return self.outward if operand == self.instr.written.name else self.inward.get(operand)

    def loads_ahead(self, operand: str) -> bool:
        """Whether an input's loads only start their work, so that starting them early hides it."""
        return self.inward[operand].hops[-1].can_defer

    def find_encoded(self, operand: str) -> Operand | None:
        """What each run of an input's tile is encoded as in main memory, if it is."""
        if route := self.inward.get(operand):
            return route.encoded
        declared = self.instr.operand(operand)
        return declared if declared.encoding else None

    def contiguous_from(self, operand: str) -> int:
        """As `Instr.contiguous_from`, for the tile in main memory. Other strides cost an extra copy."""
        if self.find_encoded(operand):
            return 0
        route = self.main_route(operand)
        return route.contiguous_from if route else self.instr.contiguous_from(operand)

    def slots(self, tiles: Mapping[str, int] | None = None) -> Slots:
        """Lay out this many tiles of each placed operand, one by default. `holds` says whether they fit.

        Sizes with the most factors of two come first, and then the largest. So aligning wastes no byte, and
        each tile lies at a multiple of its size wherever sizes nest.
        """
        ends = dict.fromkeys(self.memories, 0)
        homes: dict[str, Area] = {}
        stops: dict[str, Area] = {}
        for operand, memory, pitch, alignment in self.needs:
            count = (tiles or {}).get(operand, 1) if operand else 1
            area = Area(memory, _round_up(ends[memory], alignment), pitch, count)
            (homes if operand else stops)[operand or memory] = area
            ends[memory] = area.end
        return Slots(homes, stops)

    def holds(self, tiles: Mapping[str, int]) -> bool:
        """Whether this many tiles fit. A memory of unknown size holds one tile of each operand."""
        slots = self.slots(tiles)
        return all(slots.bytes_used(name) <= room for name, room in self._capacities.items())

    @cached_property
    def _capacities(self) -> dict[str, int]:
        """Usable bytes by memory. An `emit` that never mentions an operand can use only its first slot."""
        ignored = find_slotless(self.instrs)
        least = self.slots()
        return {
            m.name: min(m.size, _LARGEST_SLOT)
            if m.size and m.name not in ignored
            else least.bytes_used(m.name)
            for m in self.used_memories
        }

    @cached_property
    def needs(self) -> list[_Need]:
        """The areas, in the order that they are laid out."""
        needs: list[_Need] = []

        def add(name: str | None, memory: str, size: int, users: Iterable[Operand], units: list[int]) -> None:
            alignment = lcm(self.memories[memory].width or 1, *(o.stored.dtype.bytes for o in users), *units)
            needs.append(_Need(name, memory, _round_up(size, alignment), alignment))

        finishing = [(hop.instr, one) for hop in self.ending.all_hops for one in hop.instr.placed]
        for operand in self.homes.values():
            assert operand.memory
            own = [route for route in self.routes if route.operand.name == operand.name]
            units = [*_slot_units(self.instr, operand), *_slot_units_in(operand.memory, own)]
            units += [
                unit
                for user, one in finishing
                if one.memory == operand.memory
                for unit in _slot_units(user, one)
            ]
            add(operand.name, operand.memory, operand.stored.bytes, [self.stored[operand.name]], units)
        for memory in dict.fromkeys(stop for route in self.routes for stop in route.stops):
            passing = [route for route in self.routes if memory in route.stops]
            size = max(route.operand.stored.bytes * route.piece // route.operand.size for route in passing)
            add(None, memory, size, (route.operand for route in passing), [*_slot_units_in(memory, passing)])
        return sorted(needs, key=lambda need: (need.pitch & -need.pitch, need.pitch), reverse=True)


def plan_placement(instr: Instr, chip: Chip, ending: Ending | None = None) -> Placement | Refusal:
    """Find the routes of an instruction's placed operands and of its ending's, or the reason for none."""
    unrouted = Placement(
        instr, {}, None, {memory.name: memory for memory in chip.memories}, ending or Ending()
    )
    if refusal := _check_capacity(unrouted):
        return refusal
    transfers, written, result = usable_transfers(instr, chip), instr.written, unrouted.leaving
    sides = (side for hop in unrouted.ending.all_hops for side in hop.placed_sides.values())
    inward = {o.name: routes.find_inward(o, transfers) for o in (*instr.inputs, *sides) if o.memory}
    if written.memory and unrouted.ending.is_preloaded:
        inward[written.name] = routes.find_inward(written, transfers)
    elif written.memory and (combiner := instr.statements[-1].combiner) != "=" and not unrouted.ending.start:
        inward[written.name] = routes.find_start(written, identity(combiner, written.dtype), transfers)
    for name, route in inward.items():
        if route is None:
            ways = (
                "fills or copies" if name == written.name and not unrouted.ending.is_preloaded else "copies"
            )
            return _refuse_route(instr, unrouted.homes[name], chip, f"no {ways} lead there from main memory")
    outward = routes.find_outward(result, transfers) if result.memory else None
    if result.memory and outward is None:
        return _refuse_route(instr, result, chip, "no copies lead from there to main memory")
    placement = replace(
        unrouted, inward={name: route for name, route in inward.items() if route}, outward=outward
    )
    return _check_capacity(placement) or placement


def usable_transfers(instr: Instr, chip: Chip) -> list[Instr]:
    return select_usable(instr, [other for other in chip.instrs.values() if routes.is_transfer(other)])


def select_usable(instr: Instr, others: list[Instr]) -> list[Instr]:
    """Those that can work on an instruction's tiles.

    An emulated one is plain loops, which can't reach a memory that an `emit` addresses only by slots.
    """
    if instr.emit is None:
        return [other.emulated for other in others]
    held = {o.memory for other in (instr, *others) for o in other.placed if not needs_buffer(other, o)}
    return [one for one in others if one.emit or held.isdisjoint(operand.memory for operand in one.placed)]


def needs_buffer(instr: Instr, operand: Operand) -> bool:
    """Whether generated code must supply the bytes of a placed tile, and not its slot alone."""
    return instr.emit is None or not all(isinstance(node, emit.Slot) for node in _mentions(instr, operand))


def find_slotless(instrs: Iterable[Instr]) -> set[str | None]:
    """The memories of the operands that an `emit` never mentions."""
    return {one.memory for instr in instrs if instr.emit for one in instr.placed if not _mentions(instr, one)}


def find_alignment(memory: Memory, dtype: DType, instrs: Iterable[Instr]) -> int:
    """What a slot must be a multiple of, for any of the instructions to take a tile of this type."""
    users = ((i, one) for i in instrs for one in i.placed if (one.memory, one.dtype) == (memory.name, dtype))
    return lcm(memory.width or 1, dtype.bytes, *(unit for user in users for unit in _slot_units(*user)))


def _mentions(instr: Instr, operand: Operand) -> list[object]:
    """The nodes of an `emit` that reach an operand's tile."""
    return [
        n
        for n in instr.nodes
        if getattr(n, "operand", None) == operand.name and not isinstance(n, emit.Stride)
    ]


def _slot_units(instr: Instr, operand: Operand) -> Iterator[int]:
    """What an operand's slot must be a multiple of."""
    yield operand.alignment or 1
    yield from (node.unit for node in _mentions(instr, operand) if isinstance(node, emit.Slot))


def _slot_units_in(memory: str, used: Iterable[Route]) -> Iterator[int]:
    ends = ((hop, o) for route in used for hop in route.hops for o in hop.placed if o.memory == memory)
    return (unit for hop, operand in ends for unit in _slot_units(hop, operand))


def _round_up(size: int, alignment: int) -> int:
    return ceil_div(size, alignment) * alignment


def _check_capacity(placement: Placement) -> Refusal | None:
    slots = placement.slots()
    for memory in placement.used_memories:
        if memory.size is not None and slots.bytes_used(memory.name) > memory.size:
            homes = ((name, area) for name, area in slots.homes.items() if area.memory == memory.name)
            parts = [f"`{name}` takes {area.pitch} B" for name, area in homes]
            if passing := slots.stops.get(memory.name):
                parts.append(f"a tile on its way to another memory takes {passing.pitch} B")
            return Refusal(
                "capacity",
                f"`{placement.instr.name}` needs {slots.bytes_used(memory.name)} B of `{memory.name}`, "
                f"which holds {memory.size} B: {', '.join(parts)}",
            )
    return None


def _refuse_route(instr: Instr, operand: Operand, chip: Chip, what: str) -> Refusal:
    reason = (
        f"operand `{operand.name}` lives in `{operand.memory}`, and {what} "
        f"with {operand.dtype} tiles that divide its {operand.size} elements"
    )
    if operand.encoding:
        reason = (
            f"operand `{operand.name}` lives in `{operand.memory}`, and {what} "
            f"with tiles that are encoded alike, or plain ones that divide its {operand.encoding.bytes} B"
        )
    usable = {transfer.name for transfer in usable_transfers(instr, chip)}
    unusable = [f"`{i.name}`" for i in chip.instrs.values() if routes.is_transfer(i) and i.name not in usable]
    if unusable:
        reason += f"; without an `emit`, {', '.join(unusable)} can't reach the device"
    return Refusal("route", reason)
