"""A test as a list of calls, which both the `emit`s and the reference can carry out.

An instruction in main memory is tested by one call. A recipe takes many: its tiles get slots, and go piece by
piece through instructions of any size. Where there is room, two tiles of each kind are live at once, and the
later one is written first. So a call that ignores its slot, or writes past its tile, spoils another.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import count
from math import lcm
from typing import NamedTuple

from hwdesc.errors import Refusal
from hwdesc.model import Chip, DType, Form, Instr, Memory, Operand, ceil_div, placement, routes
from unicox.measure.verification.recipes import Carrier, Recipe, Use, list_uses

_MOST_CALLS = 1 << 13
_TIGHT, _ALIGNED, _DOUBLED = range(3)  # how generously a memory is used


class Role(NamedTuple):
    instr: Instr
    operand: Operand


@dataclass(frozen=True)
class Port:
    """An operand in main memory, with a tile for each of its instruction's `calls`.

    Its values suit the `role` that they play once they have been copied to where they are used.
    """

    name: str
    form: Form
    operand: Operand
    role: Role
    calls: int = 1

    @property
    def shape(self) -> tuple[int, ...]:
        return self.calls, *self.form.shape(self.operand.name)


@dataclass(frozen=True)
class Held:
    """A tile of `size` elements in one of the chip's memories. It takes `length` bytes."""

    memory: str
    slot: int
    dtype: DType
    size: int
    length: int

    @property
    def end(self) -> int:
        return self.slot + self.length


class Place(NamedTuple):
    """A port's name and which of its tiles, or a held tile and the first of its elements."""

    where: str | Held
    at: int


class Call(NamedTuple):
    instr: Instr
    places: Mapping[str, Place]
    is_subject: bool


@dataclass(frozen=True)
class Program:
    """The `calls` test the instruction of `form`. The last one writes the output."""

    form: Form
    ports: tuple[Port, ...]
    calls: tuple[Call, ...]

    @staticmethod
    def from_form(form: Form) -> "Program":
        instr = form.instr
        ports = tuple(Port(one.name, form, one, Role(instr, one)) for one in instr.operands)
        return Program(form, ports, (Call(instr, {port.name: Place(port.name, 0) for port in ports}, True),))

    @cached_property
    def instrs(self) -> tuple[Instr, ...]:
        """The subject, and then its helpers."""
        everyone = self.form.instr, *(call.instr for call in self.calls)
        return tuple({instr.name: instr for instr in everyone}.values())

    @cached_property
    def output(self) -> Port:
        last = self.calls[-1]
        return self.port(last.places[last.instr.written.name].where)

    @cached_property
    def points(self) -> int:
        return sum(statement.points for call in self.calls for statement in call.instr.statements)

    def port(self, name: str | Held) -> Port:
        return next(port for port in self.ports if port.name == name)


def lay_out(recipe: Recipe, chip: Chip) -> Program | Refusal:
    """The program that follows a recipe, in as much of each memory as there is."""
    uses = list_uses(recipe)
    instrs, subject = [use.instr for use in uses], next(use.instr for use in uses if use.is_subject)
    single = placement.find_slotless(instrs)
    manners = {m.name: _DOUBLED if m.size and m.name not in single else _ALIGNED for m in chip.memories}
    while True:
        writer = _Writer({memory.name: memory for memory in chip.memories}, manners, instrs)
        try:
            return writer.write(subject, recipe[-1])
        except _Full as full:
            if manners[full.memory] == _TIGHT:
                return Refusal("capacity", f"`{full.memory}` is too small for the tiles of a test")
            manners[full.memory] -= 1
        except _Unfit as unfit:
            return Refusal("capacity", str(unfit))


@dataclass
class _Full(Exception):
    memory: str


class _Unfit(Exception):
    pass


@dataclass
class _Writer:
    memories: Mapping[str, Memory]
    manners: Mapping[str, int]
    instrs: list[Instr]
    ports: dict[str, Port] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)
    live: list[Held] = field(default_factory=list)

    def write(self, subject: Instr, last: Use) -> Program:
        call = self._prepare(last, None)
        call(None)
        while self.live:
            call(None)
        return Program(Form(subject), tuple(self.ports.values()), tuple(self.calls))

    def _prepare(self, use: Use, role: Role | None) -> Callable[[Callable[[], Place] | None], None]:
        """A function that adds a call. It asks for a placed target only once the inputs are there."""
        instr, streams = use.instr, {}
        feeds = dict(use.feeds)
        for operand in instr.operands:
            own = role if role and routes.is_copy(instr) else Role(instr, operand)
            if operand.name in feeds:
                streams[operand.name] = self._stream_tiles(feeds[operand.name], operand, own)
            elif not operand.memory:
                streams[operand.name] = self._stream_ports(instr, operand, own)

        def call(find_target: Callable[[], Place] | None) -> None:
            places = {name: next(stream) for name, stream in streams.items()}
            target = {instr.written.name: find_target()} if find_target else {}
            self.calls.append(Call(instr, places | target, use.is_subject))
            if len(self.calls) > _MOST_CALLS:
                raise _Unfit(f"a test would take more than {_MOST_CALLS} calls")
            for where, at in (places | target).values():
                if isinstance(where, Held):
                    alignment = placement.find_alignment(Memory(where.memory), where.dtype, [instr])
                    if where.dtype.count_bytes(at) % alignment:
                        raise _Unfit(
                            f"a test would give `{instr.name}` a slot that is not aligned as its `emit` needs"
                        )
            for name, (where, at) in places.items():
                if isinstance(where, Held) and at + instr.operand(name).size == where.size:
                    self.live.remove(where)

        return call

    def _stream_ports(self, instr: Instr, operand: Operand, role: Role) -> Iterator[Place]:
        name = f"{len(self.ports)}.{operand.name}"
        port = Port(name, Form(instr), operand, role)
        for number in count():
            self.ports[name] = replace(port, calls=number + 1)
            yield Place(name, number)

    def _stream_tiles(self, recipe: Recipe, operand: Operand, role: Role) -> Iterator[Place]:
        """Each run of elements that the recipe makes for the operand."""
        roles = [*(Role(use.instr, use.instr.written) for use in recipe[1:]), role]
        callers = list(map(self._prepare, recipe, roles))
        size = lcm(operand.size, *(use.instr.written.size for use in recipe))
        copies = 1 + (self.manners[operand.memory or ""] == _DOUBLED)
        tiles: list[Held] = []

        def find_target(start: int) -> Place:
            tiles.extend(self._allocate(operand, size) for _ in range(copies - len(tiles)))
            return Place(tiles[start // size], start % size)

        while True:
            tiles.clear()
            for use, call in zip(recipe, callers, strict=True):
                for start in reversed(range(0, copies * size, use.instr.written.size)):
                    call(partial(find_target, start))
            yield from (Place(tile, start) for tile in tiles for start in range(0, size, operand.size))

    def _allocate(self, operand: Operand, size: int) -> Held:
        """The first slot that is free."""
        memory, length = self.memories[operand.memory or ""], operand.stored.bytes * size // operand.size
        alignment = placement.find_alignment(memory, operand.dtype, self.instrs)
        if operand.encoding:  # copies of any type may carry it
            alignment = lcm(
                alignment, *(one.copy.written.dtype.bytes for one in self.instrs if isinstance(one, Carrier))
            )
        if self.manners[memory.name] != _TIGHT:
            alignment = lcm(alignment, length & -length)
        others = [tile for tile in self.live if tile.memory == memory.name]
        starts = sorted(ceil_div(end, alignment) * alignment for end in (0, *(tile.end for tile in others)))
        slot = next(at for at in starts if all(at >= one.end or at + length <= one.slot for one in others))
        if memory.size is not None and slot + length > memory.size:
            raise _Full(memory.name)
        self.live.append(Held(memory.name, slot, operand.dtype, size, length))
        return self.live[-1]
