"""The lists of calls that split weights give: how `prepare` makes them, and where a run finds their tiles.

`unicox.schedule.splits` says what goes into a list. All lists lie in a row, in three tensors: where each
starts, the weights of each call, and for each of its slots the offset of the partner's tile.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from math import ceil, prod
from typing import Generic, NamedTuple, TypeVar

from tvm import tirx

from hwdesc import tir
from hwdesc.detector import Dimension
from hwdesc.model import DTYPES, Tensor
from hwdesc.tir import Buffer, Expr, Index, Stmt, nodes
from unicox.codegen.cpu import addressing, loops
from unicox.codegen.cpu.positions import Position
from unicox.schedule import splits
from unicox.schedule.candidates import Schedule, Tiling
from unicox.schedule.splits import RECENT_CALLS, CallLists

_I32, _I64 = DTYPES["i32"], DTYPES["i64"]

T = TypeVar("T")


class Parts(NamedTuple, Generic[T]):
    """`starts` ends with the number of all calls."""

    starts: T
    weights: T
    offsets: T


@dataclass(frozen=True, kw_only=True)
class _Gathered(tir.Tile):
    """A tile whose `rows` each lie in a place of their own."""

    rows: Sequence[tir.Tile]

    def load(self, position: Sequence[Index], lanes: int = 1) -> Expr:
        return self.rows[position[0]].load(position[1:], lanes)


class Call(NamedTuple):
    """One of a list, and for each of its slots a view of the partner."""

    number: Index
    views: Sequence[Buffer]


@dataclass(frozen=True)
class ListedCopy:
    """The lists of a schedule, by block and then by the steps of the loops that it keeps."""

    schedule: Schedule

    @property
    def tiling(self) -> Tiling:
        return self.schedule.tiling

    @cached_property
    def lists(self) -> CallLists:
        assert self.tiling.lists
        return self.tiling.lists

    @cached_property
    def counts(self) -> dict[Dimension, int]:
        """How many lists there are along each dimension."""
        return {d: self.tiling.blocks(d) for d in self.lists.tiles} | {d: d.tiles for d in self.lists.kept}

    @cached_property
    def slots(self) -> int:
        return splits.count_slots(self.schedule.instr, self.lists.split)

    @cached_property
    def stored(self) -> dict[str, int]:
        """The lanes of a tile that a list holds. Along the others it is a broadcast."""
        instr, operand = self.schedule.instr, self.lists.split.operand
        axes = zip(instr.accesses[operand].indices, self.tiling.layouts[operand].tile_strides, strict=True)
        return {
            lane: instr.does.extents[lane] for lane, step in axes if step or lane == self.lists.split.slot
        }

    @cached_property
    def call_size(self) -> int:
        """The weights of one step of a block."""
        return prod(self.lists.tiles.values()) * prod(self.stored.values())

    @property
    def most_calls(self) -> int | None:
        """With more calls than this, the lists are left unfinished, and the fallback runs."""
        if not (fallback := self.schedule.fallback):
            return None
        return ceil(fallback.surplus * self.lists.steps * prod(self.counts.values()))

    @cached_property
    def tensors(self) -> Parts[Tensor]:
        """They have room for any weights."""
        longest, count = self.lists.steps * self.slots * self.lists.split.parts, prod(self.counts.values())
        calls = (
            count * longest if self.most_calls is None else min(self.most_calls + longest, count * longest)
        )
        return self.size_tensors(calls)

    def size_tensors(self, calls: int) -> Parts[Tensor]:
        """The tensors for so many calls."""
        operand = self.lists.split.operand
        layout, calls = self.tiling.layouts[operand], max(calls, 1)
        name = f"{layout.tensor.name}.as.{operand}"
        return Parts(
            Tensor(f"{name}.starts", _I32, (prod(self.counts.values()) + 1,)),
            Tensor(f"{name}.listed", layout.dtype, (calls * self.call_size,)),
            Tensor(f"{name}.offsets", _I32, (calls * self.slots,)),
        )

    @cached_property
    def names(self) -> Parts[str]:
        return Parts(*(tensor.name for tensor in self.tensors))

    def generate(self, packed: str, buffers: Mapping[str, Buffer]) -> Stmt:
        """The loops that make the lists from the `packed` copy."""
        return _Lister(self, buffers[packed], Parts(*(buffers[name] for name in self.names))).write()

    def is_finished(self, buffers: Mapping[str, Buffer]) -> Expr | bool:
        total = _read(buffers[self.names.starts], prod(self.counts.values()))
        return self.most_calls is None or nodes.at_most(total, self.most_calls)

    def each_call(
        self,
        buffers: Mapping[str, Buffer],
        at: Mapping[Dimension, Index],
        partner: tir.Tile,
        body: Callable[[Call], Stmt],
    ) -> Stmt:
        """`body` of each call in the list that is `at` these blocks and steps.

        Its views start at the `partner` tile, moved by each slot's offset. A block's tiles then lie at
        constant distances from one pointer, where LLVM would otherwise keep a register for each.
        """
        prelude: list[Stmt] = []
        starts, number = buffers[self.names.starts], nodes.let("list", _flatten(self.counts, at), prelude)
        first = nodes.let("first", _read(starts, number), prelude)
        size = int(partner.buffer.shape[0])
        block = nodes.view(partner.buffer, partner.offset, size, prelude)

        def enter(call: Index) -> Stmt:
            own: list[Stmt] = []
            offsets = (_read(buffers[self.names.offsets], call * self.slots + at) for at in range(self.slots))
            views = [nodes.view(block, offset, size, own) for offset in offsets]
            return nodes.sequence([*own, body(Call(call, views))])

        calls = nodes.loop("call", _read(starts, number + 1) - first, lambda call: enter(first + call))
        return nodes.sequence([*prelude, calls])

    def locate_weights(self, weights: Buffer, call: Index, tiles: Mapping[Dimension, Index]) -> tir.Tile:
        """The weights of a call, given their tile's number within the block."""
        steps = Dimension.weights(tuple(self.stored.items()))
        lanes = self.schedule.instr.accesses[self.lists.split.operand].indices
        at = call * self.call_size + _flatten(self.lists.tiles, tiles) * prod(self.stored.values())
        return tir.Tile(weights, at, tuple(steps.get(lane, 0) for lane in lanes))

    def locate_partner(self, call: Call, offset: Index) -> tir.Tile:
        """The partner's tile in a call, so far from the block's first."""
        strides = self.tiling.layouts[self.lists.split.partner].tile_strides
        if not self.lists.split.slot:
            return tir.Tile(call.views[0], offset, strides)
        rows = [tir.Tile(view, offset, strides[1:]) for view in call.views]
        return _Gathered(None, 0, strides, rows=rows)


def _flatten(counts: Mapping[T, int], at: Mapping[T, Index]) -> Index:
    return sum(at[key] * weight for key, weight in Dimension.weights(tuple(counts.items())).items())


def _unflatten(counts: Mapping[T, int], position: Index) -> dict[T, Index]:
    return dict(zip(counts, addressing.split(position, list(counts.values())), strict=True))


def _read(buffer: Buffer, at: Index = 0) -> Expr:
    return nodes.load(buffer, at).astype("int64")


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
    """One slot of one step of a block's reduction."""

    block: Position
    steps: Mapping[Dimension, Index]
    slot: Index


class _Lister:
    """Writes the loops that fill a `ListedCopy`.

    `reach` is how far one part of the unit at hand can move each bounded sum: first upwards, then downwards.
    For each of the recent calls, `room` is what is left of that, and `used` how many slots are taken.
    """

    def __init__(self, copy: ListedCopy, packed: Buffer, targets: Parts[Buffer]) -> None:
        self.copy, self.packed, self.targets = copy, packed, targets
        self.split, self.instr = copy.lists.split, copy.schedule.instr
        self.runs = splits.list_runs(self.instr, self.split)
        self.lanes = splits.list_lanes(copy.tiling.match, self.split)
        extents = self.instr.does.extents
        self.groups = {index: extents[index] // length for index, length in self.runs.items()}
        self.sums = prod((*copy.lists.tiles.values(), *self.lanes.values(), *self.groups.values()))
        self.prelude: list[Stmt] = []
        allocate = partial(nodes.allocate, dtype=tir.storage(_I64), prelude=self.prelude)
        self.total, self.parts, self.excess, self.chosen = (
            allocate(name, size=1) for name in ("total", "parts", "excess", "chosen")
        )
        self.reach = allocate("reach", size=2 * self.sums)
        self.room = allocate("room", size=RECENT_CALLS * 2 * self.sums)
        self.used = allocate("used", size=RECENT_CALLS)

    def write(self) -> Stmt:
        copy, count = self.copy, prod(self.copy.counts.values())
        pooled = {dimension: dimension.tiles for dimension in copy.lists.pooled}

        def write_list(number: Index) -> Stmt:
            body: list[Stmt] = [_write(self.targets.starts, number, _read(self.total))]
            at = dict.fromkeys(copy.tiling.block, 0) | _unflatten(copy.counts, number)
            block = Position.from_numbers(copy.tiling, {d: at[d] for d in copy.tiling.block}, body)

            def add(position: Index) -> Stmt:
                step, slot = addressing.split(position, [copy.lists.steps, copy.slots])
                steps = {d: at[d] for d in copy.lists.kept} | _unflatten(pooled, step)
                return self.add_unit(_Unit(block, steps, slot), _read(self.targets.starts, number))

            has_room = copy.most_calls is None or nodes.at_most(_read(self.total), copy.most_calls)
            units = partial(loops.rolled, "unit", copy.lists.steps * copy.slots, add)
            return nodes.sequence([*body, nodes.branch(has_room, units)])

        lists, end = (
            loops.rolled("list", count, write_list),
            _write(self.targets.starts, count, _read(self.total)),
        )
        return nodes.sequence([*self.prelude, _write(self.total, 0, 0), lists, end])

    def add_unit(self, unit: _Unit, first: Index) -> Stmt:
        """Find into how few parts a unit can go, and place each in the list that starts at call `first`."""
        parts = _read(self.parts)

        def try_more(number: Index) -> Stmt:
            return nodes.branch(nodes.at_most(parts, 0), lambda: self.try_parts(unit, number + 2))

        def place(number: Index) -> Stmt:
            fill = nodes.branch(
                nodes.at_most(parts, 1),
                lambda: self.fill_slot(unit, 1, 0),
                lambda: self.fill_slot(unit, parts, number),
            )
            return nodes.sequence([self.choose_call(first), fill])

        more = [loops.rolled("count", self.split.parts - 1, try_more)] if self.split.parts > 1 else []
        return nodes.sequence([self.try_parts(unit, 1), *more, nodes.loop("part", parts, place)])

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
                body.append(_write(self.reach, number, _read(self.reach, number) + tirx.Max(*terms)))
                body.append(_write(self.reach, down, _read(self.reach, down) - tirx.Min(*terms)))
            return nodes.sequence(body)

        fits = nodes.at_most(_read(self.excess), 0)
        return nodes.sequence(
            [
                _write(self.excess, 0, 0),
                _fill(self.reach, 0, 2 * self.sums, 0),
                self.each_weight(unit, measure),
                self.each_bound(lambda at, limit: self.raise_excess(_read(self.reach, at) - limit)),
                _write(self.parts, 0, tirx.Select(fits, nodes.index(count), nodes.index(0))),
            ]
        )

    def choose_call(self, first: Index) -> Stmt:
        """Set `chosen` to the first recent call with room for the part at hand, or else to a new one."""
        total, chosen, body = _read(self.total), _read(self.chosen), list[Stmt]()
        body.append(_write(self.chosen, 0, total))
        oldest = nodes.let("oldest", nodes.hide(tirx.Max(first, total - RECENT_CALLS)), body)

        def consider(call: Index) -> Stmt:
            def compare() -> Stmt:
                lack = self.each_bound(
                    lambda at, _: self.raise_excess(
                        _read(self.reach, at) - _read(self.room, self.row(call) + at)
                    )
                )
                take = nodes.branch(
                    nodes.at_most(_read(self.excess), 0), lambda: _write(self.chosen, 0, call)
                )
                return nodes.sequence([_write(self.excess, 0, 0), lack, take])

            is_free = nodes.at_most(_read(self.used, call % RECENT_CALLS), self.copy.slots - 1)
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
        call = nodes.let("call", _read(self.chosen), body)
        slot = nodes.let("slot", _read(self.used, call % RECENT_CALLS), body)

        def put(_: Index, tiles: Mapping[Dimension, Index], lanes: Mapping[str, Index], weight: Expr) -> Stmt:
            at = copy.locate_weights(self.targets.weights, call, tiles).at(self.subscript(lanes, slot))
            return _write(self.targets.weights, at, _divide(weight, parts, number))

        def take_room(at: Index, _: int) -> Stmt:
            left = _read(self.room, self.row(call) + at) - _read(self.reach, at)
            return _write(self.room, self.row(call) + at, left)

        layout, pooled = (
            copy.tiling.layouts[self.split.partner],
            {d: unit.steps[d] for d in copy.lists.pooled},
        )
        partner = Position({}, {}).tile(layout, None, pooled).at([unit.slot] if self.split.slot else [])
        body.append(_write(self.targets.offsets, call * copy.slots + slot, partner - layout.offset))
        body.append(_write(self.used, call % RECENT_CALLS, slot + 1))
        return nodes.sequence([*body, self.each_bound(take_room), self.each_weight(unit, put)])

    def each_weight(
        self,
        unit: _Unit,
        body: Callable[[Index, Mapping[Dimension, Index], Mapping[str, Index], Expr], Stmt],
    ) -> Stmt:
        """`body` of each weight's bounded sum, its tile within the block, its lanes and its value."""
        tiling, counts = self.copy.tiling, self.copy.lists.tiles
        columns, groups = prod(self.lanes.values()), prod(self.groups.values())

        def visit(column: Index, at: list[Index]) -> Stmt:
            (tile, lane), (group, term) = addressing.split(column, [prod(counts.values()), columns]), at
            tiles, starts = _unflatten(counts, tile), _unflatten(self.groups, group)
            lanes = _unflatten(self.lanes, lane) | {
                index: starts[index] * self.runs[index] + step
                for index, step in _unflatten(self.runs, term).items()
            }
            source = unit.block.tile(tiling.layouts[self.split.operand], self.packed, {**tiles, **unit.steps})
            weight = source.load(self.subscript(lanes, unit.slot)).astype("int64")
            return body(column * groups + group, tiles, lanes, weight)

        inner = [("sum", groups, nodes.SERIAL), ("term", prod(self.runs.values()), nodes.SERIAL)]
        return loops.rolled("column", self.sums // groups, lambda at: nodes.nest(inner, partial(visit, at)))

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
        return _write(self.excess, 0, tirx.Max(_read(self.excess), value))
