"""The loops that sort packed weights into lists of calls, by the rules in `unicox.schedule.splits`."""

from collections.abc import Callable, Mapping
from functools import partial
from math import prod
from typing import NamedTuple, TypeVar

from tvm import tirx

from hwdesc.detector import Dimension
from hwdesc.model import ceil_div
from hwdesc.tir import Buffer, Expr, Index, Stmt, nodes
from unicox.codegen.cpu import addressing, loops
from unicox.codegen.cpu.listing import ListedCopy, Parts, read_index
from unicox.codegen.cpu.positions import Position
from unicox.schedule import splits
from unicox.schedule.splits import BATCH

T = TypeVar("T")


def generate(copy: ListedCopy, packed: str, buffers: Mapping[str, Buffer]) -> Stmt:
    return _Binner(copy, buffers[packed], Parts(*(buffers[name] for name in copy.names))).write()


def _unflatten(counts: Mapping[T, int], position: Index) -> dict[T, Index]:
    return dict(zip(counts, addressing.split(position, list(counts.values())), strict=True))


def _write(buffer: Buffer, at: Index, value: Index) -> Stmt:
    return nodes.store(buffer, at, nodes.index(value).astype(str(buffer.dtype)))


def _add(buffer: Buffer, at: Index, value: Expr) -> Stmt:
    return _write(buffer, at, read_index(buffer, at) + value)


def _fill(buffer: Buffer, first: Index, count: int, value: Index) -> Stmt:
    return nodes.loop("fill", count, lambda at: _write(buffer, first + at, value))


def _divide(weight: Expr, parts: Index, number: Index) -> Expr:
    """One of so many nearly equal parts that add up to a weight. The last lies furthest from 0."""
    if isinstance(parts, int) and parts == 1:
        return weight
    return tirx.Div(*nodes.alike(tirx.Select(weight < 0, weight - number, weight + number), parts))


class _Unit(NamedTuple):
    """One slot of one step of a list, which its `number` tells, or a piece of that row if units slide.

    Such a one begins at `start`, and has the weights from `cursor` to `end`.
    """

    block: Position
    kept: Mapping[Dimension, Index]
    number: Index
    start: Index = 0
    cursor: Index = 0
    end: Index = 0


class _Waiting(NamedTuple):
    """For each part of a batch, what its `_Unit` says, which of how many `parts` it is, and its `burden`.

    That is by how much it exceeds a slot's even share of the bounds, or -1 once it has a call.
    """

    number: Buffer
    start: Buffer
    cursor: Buffer
    end: Buffer
    parts: Buffer
    part: Buffer
    burden: Buffer


class _Binner:
    """Writes the loops that fill a `ListedCopy`.

    For each of the `count` parts that wait, `reach` is how far it can move each bounded sum: first upwards,
    then downwards. For each call of the batch, `room` is what is left of that, and `used` its taken slots.
    """

    def __init__(self, copy: ListedCopy, packed: Buffer, targets: Parts[Buffer]) -> None:
        self.copy, self.packed, self.targets = copy, packed, targets
        self.split, self.instr, self.sliding = copy.lists.split, copy.schedule.instr, copy.lists.sliding
        self.pooled = {d: d.tiles for d in copy.lists.pooled if d != self.sliding}
        self.runs = splits.list_runs(self.instr, self.split)
        self.lanes = splits.list_lanes(copy.tiling.match, self.split)
        extents = self.instr.does.extents
        self.groups = {index: extents[index] // length for index, length in self.runs.items()}
        self.sums = prod((*copy.lists.tiles.values(), *self.lanes.values(), *self.groups.values()))
        self.prelude: list[Stmt] = []
        allocate, most = (
            partial(nodes.allocate, dtype="int64", prelude=self.prelude),
            BATCH + self.split.parts,
        )
        self.total, self.count, self.cursor, self.parts, self.excess, self.chosen = (
            allocate(name, size=1) for name in ("total", "count", "cursor", "parts", "excess", "chosen")
        )
        self.waiting = _Waiting(*(allocate(name, size=most) for name in _Waiting._fields))
        self.reach, self.room = (allocate(name, size=most * 2 * self.sums) for name in ("reach", "room"))
        self.used = allocate("used", size=most)

    def write(self) -> Stmt:
        count, total = prod(self.copy.counts.values()), read_index(self.total)
        lists = loops.rolled("list", count, self.write_list)
        clear = _write(self.total, 0, 0), _write(self.count, 0, 0)
        return nodes.sequence([*self.prelude, *clear, lists, _write(self.targets.starts, count, total)])

    def write_list(self, number: Index) -> Stmt:
        copy, body = self.copy, [_write(self.targets.starts, number, read_index(self.total))]
        at = dict.fromkeys(copy.tiling.block, 0) | _unflatten(copy.counts, number)
        block = Position.from_numbers(copy.tiling, {d: at[d] for d in copy.tiling.block}, body)
        first = _Unit(block, {d: at[d] for d in copy.lists.kept}, 0)
        length, width = self.measure_row()
        in_a_row = ceil_div(length, width - 1) if self.sliding else copy.slots  # or fewer, if they slide
        turns = prod(self.pooled.values()) * in_a_row

        def take_turn(turn: Index) -> Stmt:
            if self.sliding:
                row, within = addressing.split(turn, [turns // in_a_row, in_a_row])
                restart = nodes.branch(nodes.at_most(within, 0), lambda: _write(self.cursor, 0, 0))
                unit = first._replace(number=row, cursor=read_index(self.cursor))
                is_left = nodes.at_most(unit.cursor, length - 1)
                added = [restart, nodes.branch(is_left, lambda: self.add_unit(unit))]
            else:
                added = [self.add_unit(first._replace(number=turn))]
            is_due = tirx.Or(read_index(self.count) >= BATCH, nodes.index(turn) >= turns - 1)
            return nodes.sequence([*added, nodes.branch(is_due, lambda: self.place_batch(first))])

        has_room = copy.most_calls is None or nodes.at_most(read_index(self.total), copy.most_calls)
        return nodes.sequence([*body, nodes.branch(has_room, lambda: loops.rolled("turn", turns, take_turn))])

    def measure_row(self) -> tuple[int, int]:
        """The positions along the sliding dimension, and those of one unit."""
        return (self.sliding.tiles * self.sliding.tile, self.sliding.lanes[-1][1]) if self.sliding else (0, 0)

    def locate(self, unit: _Unit) -> tuple[dict[Dimension, Index], Index]:
        """A unit's steps within its list and its slot, but for its place along a sliding dimension."""
        slots = 1 if self.sliding else self.copy.slots
        step, slot = addressing.split(unit.number, [prod(self.pooled.values()), slots])
        return _unflatten(self.pooled, step), slot

    def add_unit(self, unit: _Unit) -> Stmt:
        """Find the first way to cut a unit that meets the `assume`s, and let its parts wait for calls."""
        slides = 2 if self.sliding else 0

        def try_another(number: Index) -> Stmt:
            """The first tries of a unit that slides take one weight fewer, and the rest split it."""
            parts, short = tirx.Max(number + 2 - slides, nodes.index(1)), (number < slides).astype("int64")
            is_open = nodes.at_most(read_index(self.parts), 0)
            return nodes.branch(is_open, lambda: self.try_cut(unit, number * short, short, parts))

        tries = slides + self.split.parts - 1
        more = [loops.rolled("try", tries, try_another)] if tries else []
        return nodes.sequence([self.try_cut(unit, 0, 0, 1), *more])

    def try_cut(self, unit: _Unit, lead: Index, short: Index, parts: Index) -> Stmt:
        """Start `lead` places early, take so many weights fewer, and make so many parts, if those will do."""
        allowed, ends = self.instr.operand(self.split.operand).assumed, self.split.values.including(0)
        body, (length, width) = list[Stmt](), self.measure_row()
        count = nodes.let("count", read_index(self.count), body)
        if self.sliding:
            cursor = nodes.let("cursor", unit.cursor, body)
            start = tirx.Max(nodes.least(cursor - lead, length - width), nodes.index(0))
            unit = unit._replace(start=start, cursor=cursor, end=nodes.least(cursor + width - short, length))

        def measure(number: Index, _tiles: object, _lanes: object, weight: Expr) -> Stmt:
            own: list[Stmt] = []
            part = nodes.let("part", nodes.hide(_divide(weight, parts, parts - 1)), own)
            if allowed:
                own.append(self.raise_excess(tirx.Max(part - int(allowed.high), int(allowed.low) - part)))
            if self.instr.sums:
                terms, up = (part * int(ends.low), part * int(ends.high)), self.row(count) + number
                own.append(_add(self.reach, up, tirx.Max(*terms)))
                own.append(_add(self.reach, up + self.sums, -tirx.Min(*terms)))
            return nodes.sequence(own)

        def accept() -> Stmt:
            waits = nodes.loop("part", parts, lambda part: self.let_wait(unit, count, parts, part))
            moves = (self.parts, parts), (self.count, count + parts), (self.cursor, unit.end)
            return nodes.sequence([waits, *(_write(buffer, 0, value) for buffer, value in moves)])

        body += [
            _write(self.excess, 0, 0),
            _write(self.parts, 0, 0),
            _fill(self.reach, self.row(count), 2 * self.sums, 0),
            self.each_weight(unit, measure),
            self.each_bound(lambda at, limit: self.raise_excess(self.read_reach(count, at) - limit)),
        ]
        return nodes.sequence([*body, nodes.branch(nodes.at_most(read_index(self.excess), 0), accept)])

    def let_wait(self, unit: _Unit, first: Index, parts: Index, part: Index) -> Stmt:
        """Note one of a unit's parts. The reach of the largest stands in the row of the `first`."""
        place, values = first + part, (unit.number, unit.start, unit.cursor, unit.end, parts, part, 0)

        def weigh(at: Index, limit: int) -> Stmt:
            reach = self.read_reach(first, at)
            over = _add(
                self.waiting.burden, place, tirx.Max(reach - limit // self.copy.slots, nodes.index(0))
            )
            return nodes.sequence([_write(self.reach, self.row(place) + at, reach), over])

        notes = (_write(buffer, place, value) for buffer, value in zip(self.waiting, values, strict=True))
        return nodes.sequence([*notes, self.each_bound(weigh)])

    def place_batch(self, first: _Unit) -> Stmt:
        """Give each waiting part a call, the greatest burden first."""
        body, burdens, chosen = list[Stmt](), self.waiting.burden, read_index(self.chosen)
        base, count = (nodes.let("batch", read_index(one), body) for one in (self.total, self.count))

        def compare(other: Index) -> Stmt:
            is_heavier = read_index(burdens, chosen) < read_index(burdens, other)
            return nodes.branch(is_heavier, lambda: _write(self.chosen, 0, other))

        def place_next(_: Index) -> Stmt:
            own = [_write(self.chosen, 0, 0), nodes.loop("other", count, compare)]
            place = nodes.let("place", chosen, own)
            *where, parts, part, _ = (nodes.let("noted", read_index(one, place), own) for one in self.waiting)
            fill = partial(self.fill_slot, _Unit(first.block, first.kept, *where), place, base)
            either = nodes.branch(nodes.at_most(parts, 1), lambda: fill(1, 0), lambda: fill(parts, part))
            return nodes.sequence([*own, _write(burdens, place, -1), self.choose_call(place, base), either])

        return nodes.sequence([*body, nodes.loop("next", count, place_next), _write(self.count, 0, 0)])

    def choose_call(self, place: Index, base: Index) -> Stmt:
        """Set `chosen` to the batch's first call with room for a part, or else to a new one."""
        body, chosen = list[Stmt](), read_index(self.chosen)
        calls = nodes.let("calls", nodes.hide(read_index(self.total) - base), body)

        def consider(call: Index) -> Stmt:
            def lack(at: Index, _: int) -> Stmt:
                return self.raise_excess(
                    self.read_reach(place, at) - read_index(self.room, self.row(call) + at)
                )

            take = nodes.branch(
                nodes.at_most(read_index(self.excess), 0), lambda: _write(self.chosen, 0, call)
            )
            is_free = nodes.both(
                [read_index(self.used, call) < self.copy.slots, nodes.at_most(calls, chosen)]
            )
            compare = nodes.sequence([_write(self.excess, 0, 0), self.each_bound(lack), take])
            return nodes.branch(is_free, lambda: compare)

        def start_call() -> Stmt:
            """A slot that stays empty multiplies zeros with the list's first tile."""
            size, slots, call = self.copy.call_size, self.copy.slots, base + calls
            return nodes.sequence(
                [
                    _fill(self.targets.weights, call * size, size, 0),
                    _fill(self.targets.offsets, call * slots, slots, 0),
                    self.each_bound(lambda at, limit: _write(self.room, self.row(calls) + at, limit)),
                    _write(self.used, calls, 0),
                    _write(self.total, 0, call + 1),
                ]
            )

        body += [_write(self.chosen, 0, calls), nodes.loop("call", calls, consider)]
        return nodes.sequence([*body, nodes.branch(nodes.at_most(calls, chosen), start_call)])

    def fill_slot(self, unit: _Unit, place: Index, base: Index, parts: Index, part: Index) -> Stmt:
        """Put one part of a unit into the next slot of the `chosen` call."""
        copy, body = self.copy, list[Stmt]()
        chosen = nodes.let("chosen", read_index(self.chosen), body)
        call, slot = base + chosen, nodes.let("slot", read_index(self.used, chosen), body)

        def put(_: Index, tiles: Mapping[Dimension, Index], lanes: Mapping[str, Index], weight: Expr) -> Stmt:
            at = copy.locate_weights(self.targets.weights, call, tiles).at(self.subscript(lanes, slot))
            return _write(self.targets.weights, at, _divide(weight, parts, part))

        offset = copy.find_offset(*self.locate(unit))
        if self.sliding:
            offset += unit.start * (copy.find_offset({self.sliding: 1}, 0) // self.sliding.tile)
        body += [
            _write(self.targets.offsets, call * copy.slots + slot, offset),
            _write(self.used, chosen, slot + 1),
            self.each_bound(
                lambda at, _: _add(self.room, self.row(chosen) + at, -self.read_reach(place, at))
            ),
        ]
        return nodes.sequence([*body, self.each_weight(unit, put)])

    def each_weight(
        self,
        unit: _Unit,
        body: Callable[[Index, Mapping[Dimension, Index], Mapping[str, Index], Expr], Stmt],
    ) -> Stmt:
        """`body` of each weight's bounded sum, its tile within the block, its lanes and its value."""
        counts = self.copy.lists.tiles
        columns, groups = prod(self.lanes.values()), prod(self.groups.values())

        def visit(column: Index, at: list[Index]) -> Stmt:
            (tile, lane), (group, term) = addressing.split(column, [prod(counts.values()), columns]), at
            tiles, starts = _unflatten(counts, tile), _unflatten(self.groups, group)
            lanes = _unflatten(self.lanes, lane) | {
                index: starts[index] * self.runs[index] + step
                for index, step in _unflatten(self.runs, term).items()
            }
            return body(column * groups + group, tiles, lanes, self.read_weight(unit, tiles, lanes))

        inner = [("sum", groups, nodes.SERIAL), ("term", prod(self.runs.values()), nodes.SERIAL)]
        return loops.rolled("column", self.sums // groups, lambda at: nodes.nest(inner, partial(visit, at)))

    def read_weight(self, unit: _Unit, tiles: Mapping[Dimension, Index], lanes: Mapping[str, Index]) -> Expr:
        """One weight of a unit. Where a unit that slides overlaps its neighbours, it holds 0."""
        (pooled, slot), is_own = self.locate(unit), True
        steps = {**tiles, **unit.kept, **pooled}
        if sliding := self.sliding:
            lane, width = sliding.lanes[-1]
            at = unit.start + lanes[lane]
            steps[sliding], slot, within = addressing.split(at, [sliding.tiles, self.copy.slots, width])
            lanes = {**lanes, lane: within}
            is_own = nodes.both([nodes.at_most(unit.cursor, at), at < unit.end])
        source = unit.block.tile(self.copy.tiling.layouts[self.split.operand], self.packed, steps)
        weight = source.load(self.subscript(lanes, slot)).astype("int64")
        return weight if is_own is True else tirx.Select(is_own, weight, nodes.index(0))

    def each_bound(self, body: Callable[[Index, int], Stmt]) -> Stmt:
        """`body` of each place in a row of `reach`, and how far its sum may move that way."""
        if not self.instr.sums:
            return nodes.sequence([])
        bounds = self.instr.sums.values
        upwards = nodes.loop("up", self.sums, lambda at: body(at, int(bounds.high)))
        downwards = nodes.loop("down", self.sums, lambda at: body(self.sums + at, -int(bounds.low)))
        return nodes.sequence([upwards, downwards])

    def subscript(self, lanes: Mapping[str, Index], slot: Index) -> list[Index]:
        indices = self.instr.accesses[self.split.operand].indices
        return [slot if index == self.split.slot else lanes.get(index, 0) for index in indices]

    def row(self, number: Index) -> Index:
        return number * (2 * self.sums)

    def read_reach(self, place: Index, at: Index) -> Expr:
        return read_index(self.reach, self.row(place) + at)

    def raise_excess(self, value: Expr) -> Stmt:
        return _write(self.excess, 0, tirx.Max(read_index(self.excess), value))
