"""The third check: how much of the epilogue a unit can do on each tile, and by which way the results leave.

A tile may start from a bias, be finished by the instruction itself, and pass through elementwise
instructions, computing stores among them. The ending that leaves least to the processor wins, and of those
the shortest. Where the only way out keeps low bits, the sums can still leave whole, a digit at a time.
"""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, product
from math import prod
from typing import NamedTuple, cast

from hwdesc.detector import cores, pipelines, stages
from hwdesc.detector.cores import Steps
from hwdesc.detector.equations import FREE, Operands
from hwdesc.detector.match import Match
from hwdesc.detector.pipelines import Pipeline
from hwdesc.errors import Refusal
from hwdesc.model import ranges, routes, typed
from hwdesc.model.chip import Chip, Instr, Operand
from hwdesc.model.dtypes import Interval, ceil_div
from hwdesc.model.ending import FINISHED, LONGEST_RUN, Digits, Ending, Hop, Side
from hwdesc.model.expr import Expr, Foreign, Load, Statement, accesses, identity, walk
from hwdesc.model.placement import Placement, plan_placement, select_usable, usable_transfers
from hwdesc.model.sizes import computes_alike, fit_to_tile
from hwdesc.model.tensors import Access, Affine, Tensor

_LEAST_SHARE = 0.75  # of the best utilization, which a mapping must keep to win by its ending
_LEAST_NARROWING_SHARE = 0.4  # requantizing costs a processor more than idle lanes cost a unit
_MOST_HOPS = 12
_MOST_STATES = 64  # that one round of the search keeps
_LARGEST_EPILOGUE = 400  # parts of its value, with every name written out


class _Way(NamedTuple):
    """An ending so far, where the tile is after it, and what is left to do."""

    ending: Ending
    tile: Operand
    left: Pipeline


class _Shared(NamedTuple):
    """What the searches of one epilogue share. `followed` has what a unit's steps leave, and its operands."""

    pipeline: Pipeline
    target: Access
    replaced: int
    followed: dict[tuple, list[tuple[Pipeline, dict[str, Expr]]]]
    unwanted: dict[tuple[Expr, ...], int]  # of a unit's steps, the first that can't be followed


class _Helper(NamedTuple):
    """An elementwise instruction, and its steps on the operand `source`."""

    instr: Instr
    source: Operand
    own: Steps


class Found(NamedTuple):
    """A match with its placement, and how many steps of the epilogue are `left` to the processor."""

    match: Match
    left: int


@dataclass(frozen=True)
class Finder:
    """Places the matches of one instruction's instances. Many of them have the same endings."""

    chip: Chip
    _plain: dict[tuple, tuple[Placement | Refusal, list[Instr]]] = field(default_factory=dict)
    _best: dict[tuple, tuple[int, Placement] | Refusal] = field(default_factory=dict)
    _shared: dict[tuple, _Shared] = field(default_factory=dict)

    def place(self, match: Match, instr: Instr) -> Found | Refusal:
        """`instr` is the whole instruction of the match's core."""
        if instr.sizes not in self._plain:
            others = [one for one in self.chip.instrs.values() if cores.is_elementwise(one)]
            others = [one for one in others if match.source or one.name != instr.name]
            self._plain[instr.sizes] = plan_placement(instr, self.chip), select_usable(instr, others)
        plain, helpers = self._plain[instr.sizes]
        search = _Search(match, instr, helpers, self.chip, self._shared)
        if not (search.finish.steps or match.source) and all(map(routes.is_transfer, helpers)):
            return plain if isinstance(plain, Refusal) else Found(replace(match, placement=plain), 0)
        if (key := (instr.sizes, *search.key)) not in self._best:
            self._best[key] = search.run(plain)
        best = self._best[key]
        return best if isinstance(best, Refusal) else Found(replace(match, placement=best[1]), best[0])

    def shrink(self, placement: Placement, match: Match, instr: Instr) -> Placement | None:
        """The same ending in the same slots, for the match of a smaller instance."""
        ending = _Search(match, instr, [], self.chip, self._shared).shrink(placement.ending)
        tail = ending and computes_alike(instr, placement.instr) and plan_placement(instr, self.chip, ending)
        return tail if isinstance(tail, Placement) and placement.can_host(tail) else None


def select_best(results: Sequence[Found | Refusal]) -> list[Match] | Refusal:
    """The matches that finish most."""
    placed = [one for one in results if isinstance(one, Found)]
    if not placed:
        return max((one for one in results if isinstance(one, Refusal)), key=lambda one: one.code == "route")
    best = max(match.utilization for match, _ in placed)
    least = min(
        left
        for match, left in placed
        if match.utilization >= best * (_LEAST_NARROWING_SHARE if match.narrows else _LEAST_SHARE)
    )
    return [match for match, left in placed if left == least]


@dataclass(frozen=True)
class _Search:
    match: Match
    instr: Instr
    helpers: list[Instr]
    chip: Chip
    shared: dict[tuple, _Shared]

    @cached_property
    def finish(self) -> Steps:
        split = cores.split_core(self.instr, self.match.source)
        assert not isinstance(split, Refusal)
        return split[1]

    @cached_property
    def around(self) -> stages.Stages:
        return stages.around(self.match)

    @property
    def key(self) -> tuple:
        """Equal for matches that have the same endings."""
        return (
            tuple(self._read.intersection(axes) for axes in self._lane_axes),
            self._is_one_call,
            *(fused.statement for fused in self.around.fused[:1]),
            self.around.before,
        )

    def run(self, plain: Placement | Refusal) -> tuple[int, Placement] | Refusal:
        """The best placement, and how many steps it leaves."""
        pipeline, target, replaced, *_ = self._shared
        ways = self._list_ways(pipeline)
        refusal = plain if isinstance(plain, Refusal) and not self.match.source else None
        dtype, operation = self.around.tensors[target.tensor].dtype, self.match.workload.operation
        ranked = sorted(
            ways,
            key=lambda way: (len(way.left.steps), way.tile.dtype.bits > dtype.bits, len(way.ending.all_hops)),
        )
        for ending, tile, left in chain(self._drop_stranded(ranked), self._list_by_digits(ways)):
            computes = self.finish.steps or not all(routes.is_transfer(hop.instr) for hop in ending.all_hops)
            if not (computes or self.match.source) and isinstance(plain, Placement):
                return len(pipeline.steps), plain
            result: Expr = Load(Tensor(FINISHED, tile.dtype, ()), ())
            if self._adds_outside:  # in the tile's type, so the sum has yet to wrap as the unit's does
                result = typed.cast(result, self.match.instr.written.dtype)
            value = typed.cast(left.finish(result), dtype)
            extents = {axis: operation.extents[axis] for axis in operation.parallel}
            rest = Statement(target, "=", _use_accesses(value), dtype, extents)
            placement = plan_placement(self.instr, self.chip, replace(ending, rest=rest, replaced=replaced))
            if isinstance(placement, Placement):
                return len(left.steps), placement
            refusal = placement if placement.code == "capacity" else refusal or placement
        return self._refuse(refusal, ways, pipeline)

    def _drop_stranded(self, ways: Sequence[_Way]) -> Iterator[_Way]:
        """Of the ways that end in one memory and type without a route out, the first tells all."""
        can_leave: dict[tuple, bool] = {}
        for way in ways:
            if can_leave.get(place := (way.tile.memory, way.tile.dtype), True):
                yield way
            if way.tile.memory and place not in can_leave:
                can_leave[place] = (
                    routes.find_outward(way.tile, usable_transfers(self.instr, self.chip)) is not None
                )

    def shrink(self, ending: Ending) -> Ending | None:
        """A larger instance's ending for this one's tile, if its hops and its sides suit that."""
        shape, hops = self.instr.written.shape, []
        for hop in ending.all_hops:
            is_piece = hop.calls > 1 and hop.instr.written.divides(prod(shape))
            helper = hop.instr if is_piece else fit_to_tile(hop.instr, hop.instr.written, shape)
            sides = self._shrink_sides(hop.sides, helper, cores.find_steps(helper, hop.source, []))
            if sides is None or prod(shape) % helper.written.size or not computes_alike(helper, hop.instr):
                return None
            ends = (one for one in helper.placed if one.name in (hop.source, helper.written.name))
            if not all(end.divides(prod(shape)) for end in ends):
                return None
            hops.append(Hop(helper, hop.source, sides, replace(hop.result, shape=shape)))
        start = hops.pop(0) if ending.start else None
        digits = replace(ending.digits, shift=hops.pop()) if ending.digits else None
        if (sides := self._shrink_sides(ending.sides, self.instr, self.finish)) is None:
            return None
        return replace(ending, start=start, sides=sides, hops=tuple(hops), digits=digits)

    def _shrink_sides(
        self, sides: Mapping[str, Side], instr: Instr, own: Steps | None
    ) -> dict[str, Side] | None:
        assert own
        found = {}
        for name, side in sides.items():
            barred = self._find_barred(instr.written, own.axes[name])
            if any(barred.intersection(access.indices) for access in accesses(side.value)):
                return None
            found[name] = side._replace(strides=tuple(instr.written.strides[axis] for axis in own.axes[name]))
        return found

    @cached_property
    def _fitted(self) -> list[Instr]:
        """The instances that cover the tile. One row's may do what they can't, with numbers of its own."""
        shape, (*outer, _) = self.instr.written.shape, self._lane_axes or [()]
        rows = set(chain.from_iterable(outer))
        read = (
            typed.indices_in(load) for step in self._shared.pipeline.steps for load in typed.loads_in(step)
        )
        shapes = [shape, shape[-1:]] if any(axes and axes <= rows for axes in read) else [shape]
        fitted = (fit_to_tile(one, one.written, own) for own in shapes for one in self.helpers)
        return list({(one.name, one.sizes): one for one in fitted}.values())

    @cached_property
    def _passes(self) -> list[_Helper]:
        found = []
        for helper in self._fitted:
            for source in [helper.written] if helper.reads_written else helper.inputs:
                reads: list[Access] = []
                steps = cores.find_steps(helper, source.name, reads)
                target = helper.statements[-1].target
                if steps is not None and all(read.subscripts == target.subscripts for read in reads):
                    found.append(_Helper(helper, source, steps))
        return found

    def _list_ways(self, pipeline: Pipeline) -> list[_Way]:
        """Breadth first, so the shortest way to each state is the one that stays."""
        written, adds_outside = self.instr.written, self._adds_outside
        ways = [
            _Way(Ending(start, sides, is_preloaded=self.match.source == written.name), written, left)
            for start, begun in self._list_starts(pipeline)
            for left, sides in self._follow(begun, self.instr, self.finish)
            if not adds_outside or left == pipeline
            if not (self.match.source and sides and left == pipeline)  # a chain starts with real work
        ]
        seen, newest = {(way.tile.memory, way.tile.dtype, way.left) for way in ways}, ways
        for _ in range(0 if adds_outside else _MOST_HOPS):
            grown = []
            for way in (new for old in newest for new in self._list_hops(old)):
                if (state := (way.tile.memory, way.tile.dtype, way.left)) not in seen:
                    seen.add(state)
                    grown.append(way)
            newest = sorted(grown, key=lambda way: len(way.left.steps))[:_MOST_STATES]
            ways = ways + newest
        return ways

    def _list_by_digits(self, ways: Sequence[_Way]) -> Iterator[_Way]:
        """The ways out for integer sums that a store cuts to their low bits, and a shift moves down."""
        written = self.instr.written
        if self.match.source or not written.memory or written.dtype.kind != "signed" or self.finish.steps:
            return
        hole = pipelines.make_hole(written.dtype)
        digits = {one.instr.written.dtype for one in self._passes if self._fits(one.source, written)}
        narrow = (one for one in digits if not one.is_float and 8 <= one.bits < written.dtype.bits)
        starts = (way for way in ways if not way.ending.hops)
        for way, digit in product(starts, sorted(narrow, key=lambda one: (-one.bits, one.name))):
            store = self._find_hop(way, typed.cast(hole, digit))
            shift = self._find_hop(way, typed.apply(">>", hole, digit.bits))
            if store and shift and store.result.dtype.bits == digit.bits and shift.result == written:
                reach = way.left.reach
                count = max(ceil_div(int(max(reach.high, -1 - reach.low)).bit_length() + 1, digit.bits), 2)
                yield way._replace(ending=replace(way.ending, hops=(store,), digits=Digits(count, shift)))

    def _find_hop(self, way: _Way, step: Expr) -> Hop | None:
        """One that takes this step on any value."""
        anything = replace(way.left, steps=(step,), reach=way.tile.dtype.values)
        done = (one for one in self._list_hops(way._replace(left=anything)) if not one.left.steps)
        return next((one.ending.hops[-1] for one in done), None)

    def _list_starts(self, pipeline: Pipeline) -> Iterator[tuple[Hop | None, Pipeline]]:
        written, combiner = self.instr.written, self.match.instr.does.combiner
        if self.match.source or not (written.memory and self.instr.reads_written):
            yield None, pipeline
            return
        if routes.find_start(
            written, identity(combiner, written.dtype), usable_transfers(self.instr, self.chip)
        ):
            yield None, pipeline
        if self._is_long_float_sum:
            return
        for helper in (
            one for one in self._fitted if self._fits(one.written, written) and not one.reads_written
        ):
            if fill := cores.find_steps(helper, None, []):
                step = typed.apply(
                    combiner.removesuffix("="), pipelines.make_hole(written.dtype), fill.steps[0]
                )
                for left, sides in self._follow(pipeline, helper, replace(fill, steps=(step,))):
                    yield Hop(helper, None, sides, written), left

    def _list_hops(self, way: _Way) -> Iterator[_Way]:
        if self._is_long_float_sum:
            return
        used = {hop.instr.name for hop in way.ending.hops if hop.instr.tables}  # each has room for one table
        for helper, source, steps in (one for one in self._passes if one.instr.name not in used):
            if not self._fits(source, way.tile) or not source.values.covers(way.left.reach):
                continue
            written, name = helper.written, f"{self.instr.written.name}.{len(way.ending.hops)}"
            if written.memory and not written.divides(way.tile.size):
                continue
            moved = Operand(name, written.dtype, way.tile.shape, memory=written.memory)
            tile = way.tile if source == written else moved
            for left, sides in self._follow(way.left, helper, steps):
                hops = *way.ending.hops, Hop(helper, source.name, sides, tile)
                yield _Way(replace(way.ending, hops=hops), tile, left)

    def _follow(
        self, pipeline: Pipeline, instr: Instr, own: Steps
    ) -> Iterator[tuple[Pipeline, dict[str, Side]]]:
        """Each state that an instruction's steps can lead to, with its operands."""
        operands = self._list_operands(instr, own)
        key = pipeline, own.steps, *operands.declared.values(), *operands.barred.values()
        if (found := self._shared.followed.get(key)) is None:
            solved = ((left, operands.solve(wanted)) for left, wanted in pipeline.follow(own.steps, operands))
            found = self._shared.followed[key] = [
                (left, values) for left, values in solved if values is not None
            ]
        for left, values in found:
            yield left, {name: _make_side(instr, name, values[FREE + name], own) for name in own.axes}

    def _list_operands(self, instr: Instr, own: Steps) -> Operands:
        written = instr.written
        declared = {FREE + name: instr.operand(name) for name in own.axes}
        barred = {
            FREE + name: self._find_barred(written, axes) & self._read for name, axes in own.axes.items()
        }
        return Operands(declared, barred, self._values)

    @cached_property
    def _shared(self) -> _Shared:
        key = *(fused.statement for fused in self.around.fused[:1]), self.around.before
        return self.shared.get(key) or self.shared.setdefault(key, _Shared(*self._read_epilogue(), {}, {}))

    @cached_property
    def _read(self) -> frozenset[str]:
        """The axes along which the epilogue reads anything."""
        return frozenset(typed.indices_in(*self._shared.pipeline.steps))

    def _find_barred(self, written: Operand, axes: Collection[int]) -> frozenset[str]:
        """The operation's axes that change along those axes of a run of the tile that an operand lacks."""
        tile, barred = self.instr.written, set[str]()
        for axis in (axis for axis, extent in enumerate(written.shape) if extent > 1 and axis not in axes):
            low, high = written.strides[axis], written.strides[axis] * written.shape[axis]
            for stride, extent, names in zip(tile.strides, tile.shape, self._lane_axes, strict=True):
                if stride % high and low % (stride * extent):
                    barred.update(names)
        return frozenset(barred)

    @staticmethod
    def _fits(operand: Operand, tile: Operand) -> bool:
        return (
            (operand.memory, operand.dtype) == (tile.memory, tile.dtype)
            and operand.divides(tile.size)
            and not operand.encoding
        )

    @cached_property
    def _lane_axes(self) -> tuple[tuple[str, ...], ...]:
        """The operation's axes that feed each axis of the tile."""
        feeding = {lane: one.names for one in self.match.dimensions for lane, _ in one.lanes}
        return tuple(feeding.get(lane, ()) for lane in self.match.instr.does.parallel)

    @cached_property
    def _is_one_call(self) -> bool:
        """Whether one call takes a result's whole reduction."""
        operation, summed = self.match.workload.operation, [d for d in self.match.dimensions if d.reduction]
        terms = prod(operation.extents[axis] for axis in operation.reduction)
        return prod(one.extent for one in summed) == terms and all(one.tiles == 1 for one in summed)

    @property
    def _adds_outside(self) -> bool:
        return not self.instr.reads_written and not self._is_one_call

    @property
    def _is_long_float_sum(self) -> bool:
        """Such a sum leaves the unit in runs, which are added outside."""
        operation = self.match.workload.operation
        terms = prod(operation.extents[axis] for axis in operation.reduction)
        return self.instr.written.dtype.is_float and operation.combiner == "+=" and terms > LONGEST_RUN

    @cached_property
    def _ranges(self) -> Mapping[str, Interval]:
        workload = self.match.workload
        sums = [statement for statement in self.around.before if statement not in workload.statements]
        return ranges.bound_tensors(
            replace(workload, statements=(*workload.statements, *sums), tensors=self.around.tensors)
        )

    def _values(self, load: Load) -> Interval:
        return self._ranges[load.tensor.name]

    def _read_epilogue(self) -> tuple[Pipeline, Access, int]:
        """The longest start of it after which one value is live, that value's element, and its statements."""
        around, accumulator = self.around, self.match.instr.written.dtype
        result = around.tensors[around.result]
        values = {result.name: typed.cast(pipelines.make_hole(accumulator), result.dtype)}
        best = result.name, 0
        for count, fused in enumerate(around.fused, 1):
            if isinstance(fused.statement.value, Foreign) or fused.statement.loads != fused.statement.tables:
                break
            values[name := fused.statement.target.tensor] = self._inline(fused, values)
            if sum(1 for _ in walk(values[name])) > _LARGEST_EPILOGUE:
                break
            read = {one for later in around.fused[count:] for one in later.statement.tensors_read}
            best = (name, count) if values.keys() & {*read, *around.stored} == {name} else best
        reach = self._ranges[result.name]
        reach = accumulator.values if reach == result.dtype.values else ranges.within(reach, accumulator)
        reach = reach.including(0) if self.match.instr.does.combiner == "+=" else reach  # for partial sums
        steps = tuple(pipelines.split_steps(values[best[0]]) or ())
        target = Access(best[0], self.match.workload.operation.target.subscripts)
        return Pipeline(steps, reach, not accumulator.is_float, self._values).prune(), target, best[1]

    def _inline(self, fused: stages.Fused, values: Mapping[str, Expr]) -> Expr:
        """A statement's typed value, in terms of the operation's axes."""
        tensors, statement = self.around.tensors, fused.statement
        places = dict.fromkeys(statement.extents, Affine()) | {
            own: Affine.from_index(axis) for axis, own in fused.axes.items()
        }

        def read(access: Access) -> Expr:
            load = Load(tensors[access.tensor], access.subscripts)
            return values.get(access.tensor) or typed.replace_indices(load, places)

        moved = replace(statement, value=typed.replace_indices(statement.value, places))
        return typed.from_statement(moved, read, tensors[statement.target.tensor].dtype)

    def _refuse(self, refusal: Refusal | None, ways: list[_Way], pipeline: Pipeline) -> Refusal:
        name, written = self.instr.name, self.instr.written
        if refusal and not ways and not self.finish.steps:
            return refusal
        if self.match.source and (refusal or not ways):
            found = self.around.fused[0].statement.value if self.around.fused else ""
            does = "; ".join(map(str, self.instr.statements))
            return refusal or Refusal(
                "expression", f"`{does}` is not the first step of `{found}`".replace(".tile[", "[")
            )
        if not ways and not self._is_one_call:
            reason = (
                f"`{name}` writes no partial sums, so one call must do a whole reduction, "
                "and the workload's is too long for that"
            )
            return Refusal(
                "capacity",
                reason,
                "it would apply if its own reduction were longer, or if it could write its raw sums",
            )
        nearest = min((way.left for way in ways), key=lambda left: len(left.steps), default=pipeline)
        left = nearest.finish(Load(Tensor("...", written.dtype, ()), ()))
        wanted = (
            f"the workload then computes `{left}`" if nearest.steps else "the workload needs the raw results"
        )
        if refusal and ways:
            hint = "it would apply with such a copy, or with instructions that compute the rest and store it"
            return Refusal(
                refusal.code,
                f"{refusal.reason}; nor can other instructions finish the results: {wanted}",
                hint,
            )
        step = None if ways else self._find_unwanted(pipeline)
        does = f"always computes `{step}`" if step else f"ends with `{self.instr.statements[-1]}`"
        hint = "it would apply to a workload that ends in the same way"
        return Refusal("expression", f"`{name}` {does}, but {wanted}", hint)

    def _find_unwanted(self, pipeline: Pipeline) -> str | None:
        """The instruction's first step that the epilogue lacks, and that no operand can make harmless."""
        steps, unwanted = self.finish.steps, self._shared.unwanted
        if steps not in unwanted:
            operands = self._list_operands(self.instr, self.finish)
            operands = replace(operands, barred=dict.fromkeys(operands.barred, ()))
            unwanted[steps] = bisect_left(
                range(len(steps)), True, key=lambda at: not any(pipeline.follow(steps[: at + 1], operands))
            )
        if (step := next(iter(steps[unwanted[steps] :]), None)) is None:
            return None
        value = Load(Tensor("...", pipelines.find_hole(step).tensor.dtype, ()), ())
        return str(pipelines.join_steps([step], value)).replace(FREE, "")


def _make_side(instr: Instr, name: str, value: Expr, own: Steps) -> Side:
    if name not in instr.tables:
        return Side(_use_accesses(value), tuple(instr.written.strides[axis] for axis in own.axes[name]))
    operand, target = instr.operand(name), Access(f"{instr.name}.{name}.table", (pipelines.ENTRY,))
    extents = {str(pipelines.ENTRY): operand.size}
    return Side(target, (), Statement(target, "=", _use_accesses(value), operand.dtype, extents))


def _use_accesses(value: Expr) -> Expr:
    """Its affine loads came from accesses, and only an access or a table sees its tensor's `pad`."""

    def to_access(load: Load) -> Expr:
        is_affine = not load.values
        return Access(load.tensor.name, cast(tuple[Affine, ...], load.subscripts)) if is_affine else load

    return typed.replace_loads(value, to_access)
