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
from unicox.schedule.splits import RECENT_CALLS

T = TypeVar("T")


def generate(copy: ListedCopy, packed: str, buffers: Mapping[str, Buffer]) -> Stmt:
    return _Binner(copy, buffers[packed], Parts(*(buffers[name] for name in copy.names))).write()


def _unflatten(counts: Mapping[T, int], position: Index) -> dict[T, Index]:
    return dict(zip(counts, addressing.split(position, list(counts.values())), strict=True))


def _write(buffer: Buffer, at: Index, value: Index) -> Stmt:
    return nodes.store(buffer, at, nodes.index(value).astype(str(buffer.dtype)))


def _fill(buffer: Buffer, first: Index, count: int, value: Index) -> Stmt:
    return nodes.loop("fill", count, lambda at: _write(buffer, first + at, value))


def _divide(weight: Expr, parts: Index, number: Index) -> Expr:
    """One of so many nearly equal parts that add up to a weight. The last lies furthest from 0."""
    if isinstance(parts, int) and parts == 1:
        return weight
    return tirx.Div(*nodes.alike(tirx.Select(weight < 0, weight - number, weight + number), parts))


class _Unit(NamedTuple):
    """One slot of one step of a block's reduction. Along a sliding dimension, the `_Binner` says where."""

    block: Position
    steps: Mapping[Dimension, Index]
    slot: Index


class _Binner:
    """Writes the loops that fill a `ListedCopy`.

    `reach` is how far one part of the unit at hand can move each bounded sum: first upwards, then downwards.
    For each of the recent calls, `room` is what is left of that, and `used` how many slots are taken.
    Along a sliding dimension, the unit begins at `start`, and has the weights from `cursor` to `end`.
    """

    def __init__(self, copy: ListedCopy, packed: Buffer, targets: Parts[Buffer]) -> None:
        self.copy, self.packed, self.targets = copy, packed, targets
        self.split, self.instr = copy.lists.split, copy.schedule.instr
        self.sliding = copy.lists.sliding
        self.runs = splits.list_runs(self.instr, self.split)
        self.lanes = splits.list_lanes(copy.tiling.match, self.split)
        extents = self.instr.does.extents
        self.groups = {index: extents[index] // length for index, length in self.runs.items()}
        self.sums = prod((*copy.lists.tiles.values(), *self.lanes.values(), *self.groups.values()))
        self.prelude: list[Stmt] = []
        allocate = partial(nodes.allocate, dtype="int64", prelude=self.prelude)
        self.total, self.parts, self.excess, self.chosen = (
            allocate(name, size=1) for name in ("total", "parts", "excess", "chosen")
        )
        self.start, self.cursor, self.end = (allocate(name, size=1) for name in ("start", "cursor", "end"))
        self.reach = allocate("reach", size=2 * self.sums)
        self.room = allocate("room", size=RECENT_CALLS * 2 * self.sums)
        self.used = allocate("used", size=RECENT_CALLS)

    def write(self) -> Stmt:
        copy, count = self.copy, prod(self.copy.counts.values())
        pooled = {dimension: dimension.tiles for dimension in copy.lists.pooled if dimension != self.sliding}
        slots = 1 if self.sliding else copy.slots

        def write_list(number: Index) -> Stmt:
            body: list[Stmt] = [_write(self.targets.starts, number, read_index(self.total))]
            at = dict.fromkeys(copy.tiling.block, 0) | _unflatten(copy.counts, number)
            block = Position.from_numbers(copy.tiling, {d: at[d] for d in copy.tiling.block}, body)

            def add(position: Index) -> Stmt:
                step, slot = addressing.split(position, [prod(pooled.values()), slots])
                steps = {d: at[d] for d in copy.lists.kept} | _unflatten(pooled, step)
                return (self.add_row if self.sliding else self.add_unit)(
                    _Unit(block, steps, slot), read_index(self.targets.starts, number)
                )

            has_room = copy.most_calls is None or nodes.at_most(read_index(self.total), copy.most_calls)
            units = partial(loops.rolled, "unit", prod(pooled.values()) * slots, add)
            return nodes.sequence([*body, nodes.branch(has_room, units)])

        lists, end = (
            loops.rolled("list", count, write_list),
            _write(self.targets.starts, count, read_index(self.total)),
        )
        return nodes.sequence([*self.prelude, _write(self.total, 0, 0), lists, end])

    def add_row(self, unit: _Unit, first: Index) -> Stmt:
        """Add the units along the sliding dimension, each of which takes up where the last one ended."""
        length, width = self.measure_row()

        def add_next() -> Stmt:
            return nodes.sequence([self.add_unit(unit, first), _write(self.cursor, 0, read_index(self.end))])

        is_left = nodes.at_most(read_index(self.cursor), length - 1)
        units = loops.rolled("next", ceil_div(length, width - 1), lambda _: nodes.branch(is_left, add_next))
        return nodes.sequence([_write(self.cursor, 0, 0), units])

    def measure_row(self) -> tuple[int, int]:
        """The positions along the sliding dimension, and those of one unit."""
        assert self.sliding
        return self.sliding.tiles * self.sliding.tile, self.sliding.lanes[-1][1]

    def cut_unit(self, lead: Index, short: Index) -> list[Stmt]:
        """Let a unit that slides start `lead` places early, and take so many weights fewer."""
        if not self.sliding:
            return []
        (length, width), cursor = self.measure_row(), read_index(self.cursor)
        start = tirx.Max(nodes.least(cursor - lead, length - width), nodes.index(0))
        return [
            _write(self.start, 0, start),
            _write(self.end, 0, nodes.least(cursor + width - short, length)),
        ]

    def add_unit(self, unit: _Unit, first: Index) -> Stmt:
        """Find into how few parts a unit can go, and place each in the list that starts at call `first`."""
        parts, slides = read_index(self.parts), 2 if self.sliding else 0

        def try_more(number: Index) -> Stmt:
            """The first tries of a unit that slides take one weight fewer, and the rest split it."""
            count, is_short = tirx.Max(number + 2 - slides, nodes.index(1)), (number < slides).astype("int64")
            attempt = nodes.sequence(
                [*self.cut_unit(number * is_short, is_short), self.try_parts(unit, count)]
            )
            return nodes.branch(nodes.at_most(parts, 0), lambda: attempt)

        def place(number: Index) -> Stmt:
            fill = nodes.branch(
                nodes.at_most(parts, 1),
                lambda: self.fill_slot(unit, 1, 0),
                lambda: self.fill_slot(unit, parts, number),
            )
            return nodes.sequence([self.choose_call(first), fill])

        more = [loops.rolled("try", slides + self.split.parts - 1, try_more)] if self.split.parts > 1 else []
        return nodes.sequence(
            [*self.cut_unit(0, 0), self.try_parts(unit, 1), *more, nodes.loop("part", parts, place)]
        )

    def try_parts(self, unit: _Unit, count: Index) -> Stmt:
        """Set `parts` to this count if the largest such part meets the `assume`s, and else to 0."""
        allowed, ends = self.instr.operand(self.split.operand).assumed, self.split.values.including(0)

        def measure(number: Index, _tiles: object, _lanes: object, weight: Expr) -> Stmt:
            body: list[Stmt] = []
            part = nodes.let("part", nodes.hide(_divide(weight, count, count - 1)), body)
            if allowed:
                body.append(self.raise_excess(tirx.Max(part - int(allowed.high), int(allowed.low) - part)))
            if self.instr.sums:
                terms, down = (part * int(ends.low), part * int(ends.high)), self.sums + number
                body.append(_write(self.reach, number, read_index(self.reach, number) + tirx.Max(*terms)))
                body.append(_write(self.reach, down, read_index(self.reach, down) - tirx.Min(*terms)))
            return nodes.sequence(body)

        fits = nodes.at_most(read_index(self.excess), 0)
        return nodes.sequence(
            [
                _write(self.excess, 0, 0),
                _fill(self.reach, 0, 2 * self.sums, 0),
                self.each_weight(unit, measure),
                self.each_bound(lambda at, limit: self.raise_excess(read_index(self.reach, at) - limit)),
                _write(self.parts, 0, tirx.Select(fits, nodes.index(count), nodes.index(0))),
            ]
        )

    def choose_call(self, first: Index) -> Stmt:
        """Set `chosen` to the first recent call with room for the part at hand, or else to a new one."""
        total, chosen, body = read_index(self.total), read_index(self.chosen), list[Stmt]()
        body.append(_write(self.chosen, 0, total))
        oldest = nodes.let("oldest", nodes.hide(tirx.Max(first, total - RECENT_CALLS)), body)

        def consider(call: Index) -> Stmt:
            def compare() -> Stmt:
                lack = self.each_bound(
                    lambda at, _: self.raise_excess(
                        read_index(self.reach, at) - read_index(self.room, self.row(call) + at)
                    )
                )
                take = nodes.branch(
                    nodes.at_most(read_index(self.excess), 0), lambda: _write(self.chosen, 0, call)
                )
                return nodes.sequence([_write(self.excess, 0, 0), lack, take])

            is_free = nodes.at_most(read_index(self.used, call % RECENT_CALLS), self.copy.slots - 1)
            return nodes.branch(nodes.both([is_free, nodes.at_most(total, chosen)]), compare)

        def start_call() -> Stmt:
            """A slot that stays empty multiplies zeros with the list's first tile."""
            size, slots = self.copy.call_size, self.copy.slots
            return nodes.sequence(
                [
                    _fill(self.targets.weights, chosen * size, size, 0),
                    _fill(self.targets.offsets, chosen * slots, slots, 0),
                    self.each_bound(lambda at, limit: _write(self.room, self.row(chosen) + at, limit)),
                    _write(self.used, chosen % RECENT_CALLS, 0),
                    _write(self.total, 0, total + 1),
                ]
            )

        if self.copy.slots > 1:
            body.append(nodes.loop("recent", total - oldest, lambda age: consider(oldest + age)))
        return nodes.sequence([*body, nodes.branch(nodes.at_most(total, chosen), start_call)])

    def fill_slot(self, unit: _Unit, parts: Index, number: Index) -> Stmt:
        """Put one part of a unit into the next slot of the `chosen` call."""
        copy, body = self.copy, list[Stmt]()
        call = nodes.let("call", read_index(self.chosen), body)
        slot = nodes.let("slot", read_index(self.used, call % RECENT_CALLS), body)

        def put(_: Index, tiles: Mapping[Dimension, Index], lanes: Mapping[str, Index], weight: Expr) -> Stmt:
            at = copy.locate_weights(self.targets.weights, call, tiles).at(self.subscript(lanes, slot))
            return _write(self.targets.weights, at, _divide(weight, parts, number))

        def take_room(at: Index, _: int) -> Stmt:
            left = read_index(self.room, self.row(call) + at) - read_index(self.reach, at)
            return _write(self.room, self.row(call) + at, left)

        offset = copy.find_offset({d: unit.steps[d] for d in copy.lists.pooled if d in unit.steps}, unit.slot)
        if self.sliding:
            offset += read_index(self.start) * (copy.find_offset({self.sliding: 1}, 0) // self.sliding.tile)
        body.append(_write(self.targets.offsets, call * copy.slots + slot, offset))
        body.append(_write(self.used, call % RECENT_CALLS, slot + 1))
        return nodes.sequence([*body, self.each_bound(take_room), self.each_weight(unit, put)])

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
        steps, slot, is_own = {**tiles, **unit.steps}, unit.slot, True
        if sliding := self.sliding:
            lane, width = sliding.lanes[-1]
            at = read_index(self.start) + lanes[lane]
            steps[sliding], slot, within = addressing.split(at, [sliding.tiles, self.copy.slots, width])
            lanes = {**lanes, lane: within}
            is_own = nodes.both([nodes.at_most(read_index(self.cursor), at), at < read_index(self.end)])
        source = unit.block.tile(self.copy.tiling.layouts[self.split.operand], self.packed, steps)
        weight = source.load(self.subscript(lanes, slot)).astype("int64")
        return weight if is_own is True else tirx.Select(is_own, weight, nodes.index(0))

    def each_bound(self, body: Callable[[Index, int], Stmt]) -> Stmt:
        """`body` of each place in `reach`, and how far its sum may move that way."""
        if not self.instr.sums:
            return nodes.sequence([])
        bounds = self.instr.sums.values
        upwards = nodes.loop("up", self.sums, lambda at: body(at, int(bounds.high)))
        downwards = nodes.loop("down", self.sums, lambda at: body(self.sums + at, -int(bounds.low)))
        return nodes.sequence([upwards, downwards])

    def subscript(self, lanes: Mapping[str, Index], slot: Index) -> list[Index]:
        indices = self.instr.accesses[self.split.operand].indices
        return [slot if index == self.split.slot else lanes.get(index, 0) for index in indices]

    def row(self, call: Index) -> Index:
        return call % RECENT_CALLS * (2 * self.sums)

    def raise_excess(self, value: Expr) -> Stmt:
        return _write(self.excess, 0, tirx.Max(read_index(self.excess), value))
