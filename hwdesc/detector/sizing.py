"""Chooses an instruction's `any` sizes for a match, and the smaller ones for the last call along a dimension.

The most exact choice that the chip's transfers and memories allow wins. Where they allow none, lanes are
padded as a fixed instruction's are.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, combinations, islice, product
from math import prod
from typing import NamedTuple

from hwdesc.detector import cores, endings, windows
from hwdesc.detector.endings import Found
from hwdesc.detector.match import Dimension, Match
from hwdesc.detector.padding import neutral_fills
from hwdesc.errors import Refusal
from hwdesc.model.chip import Instr, Size
from hwdesc.model.dtypes import ceil_div
from hwdesc.model.expr import Statement
from hwdesc.model.sizes import Stretch, computes_alike, find_largest, find_stretches
from hwdesc.model.workload import Workload

_MOST_VARIANTS = 16
_MOST_MATCHES = 8  # that are kept, since each takes a search for its ending
_MOST_TRIES = 24
_MOST_SLOWDOWN = 2  # in calls, against the match with the fewest


class _Rank(NamedTuple):
    adds_outside: bool
    calls: int


def size_matches(
    matches: list[Match], instr: Instr, finder: endings.Finder, with_slow: bool
) -> list[Found | Refusal]:
    """The best instance for each of the matches with the fewest calls, which are given for the largest."""
    lanes = _find_lanes(instr, matches[0].source)
    results: list[Found | Refusal] = []
    calls: list[int] = []  # of those found
    for sizing in sorted(
        (_Sizing(match, instr, lanes, finder) for match in matches), key=lambda one: one.rank
    ):
        if calls and not with_slow and sizing.rank.calls > _MOST_SLOWDOWN * min(calls):
            continue
        if result := sizing.find_best():
            results.append(result)
            calls += [sizing.rank.calls] * isinstance(result, Found)
        if len(calls) == _MOST_MATCHES or len(results) == _MOST_TRIES:
            break
    return results


def list_variants(instr: Instr, workload: Workload) -> list[Instr]:
    """The instances worth matching. They differ in sizes that no one lane can choose, such as a stride."""
    if not instr.sizes or isinstance(cores.split_core(instr), Refusal):
        return [instr]
    free = {stretch.size.name for stretch in _find_lanes(instr, None).values()}
    operation = workload.operation
    factors = set(_list_factors(operation))

    def list_values(size: Size) -> Collection[int]:
        """A stride or a dilation can only suit one of the workload's."""
        is_step = _is_step(instr, size)
        numbers = sorted(factors if is_step else {*operation.extents.values(), *factors}, reverse=True)
        allowed = [n for n in numbers if size.least <= n <= size.most]
        return dict.fromkeys([*[size.most] * (not is_step), *allowed, size.least])

    choices = {size.name: list_values(size) for size in instr.sizes if size.name not in free}
    chosen = (dict(zip(choices, one, strict=True)) for one in product(*choices.values()))
    instances = (find_largest(instr, values, free) for values in chosen)
    return list(filter(None, islice(instances, _MOST_VARIANTS)))


def _is_step(instr: Instr, size: Size) -> bool:
    """Whether the size is itself a factor in a subscript, and sets no extent of an index."""
    low, high = (
        _find_core(one or instr, None).does for one in (instr.with_sizes({size.name: size.least}), instr)
    )
    pairs = zip(_list_factors(low), _list_factors(high), strict=False)
    return low.extents == high.extents and size.least < size.value and (size.least, size.value) in pairs


def _list_factors(statement: Statement) -> list[int]:
    return [abs(n) for read in statement.reads for subscript in read.subscripts for _, n in subscript.terms]


def _find_lanes(instr: Instr, source: str | None) -> dict[str, Stretch]:
    """The lanes that a size sets, and nothing else of the core."""

    def find_core_at(size: Size, value: int) -> Instr:
        return _find_core(instr.with_sizes({size.name: value}) or instr, source)

    return {
        lane: Stretch(size, extents)
        for lane, (size, extents) in find_stretches(
            instr, lambda one: _find_core(one, source).does.extents
        ).items()
        if computes_alike(find_core_at(size, size.least), find_core_at(size, size.most))
    }


def _find_core(instr: Instr, source: str | None) -> Instr:
    split = cores.split_core(instr, source)
    assert not isinstance(split, Refusal), "sizes change no statement's form"
    return split[0]


@dataclass(frozen=True)
class _Sizing:
    match: Match
    instr: Instr
    stretches: Mapping[str, Stretch]
    finder: endings.Finder

    @cached_property
    def rank(self) -> _Rank:
        operation = self.match.workload.operation
        dimensions = [_fit_dimension(dimension, self.stretches) for dimension in self.match.dimensions]

        def count_calls(axes: Collection[str], reduction: bool) -> int:
            own = [one for one in dimensions if one.reduction == reduction]
            loops = prod(operation.extents[axis] for axis in axes) // prod(one.extent for one in own)
            return loops * prod(one.tiles for one in own)

        steps = count_calls(operation.reduction, True)
        return _Rank(
            steps > 1 and not self.instr.reads_written, steps * count_calls(operation.parallel, False)
        )

    def find_best(self) -> Found | Refusal | None:
        """No choice may leave more of the epilogue to the processor than the largest instance does."""
        refusal = None
        for found in self._list_choices():
            if isinstance(found, Found):
                if not found.left or not isinstance(self._largest, Found) or found.left <= self._largest.left:
                    return found
            elif not self.instr.placed or found.code == "expression":
                return found  # which other sizes wouldn't mend
            else:
                refusal = refusal or found
        return self._largest or refusal

    @cached_property
    def _largest(self) -> Found | Refusal | None:
        return self.finder.place(self.match, self.instr) if windows.is_exact(self.match) else None

    def _list_choices(self) -> Iterator[Found | Refusal]:
        for free in _list_subsets(self.stretches):
            stretches = self._limit({lane: self.stretches[lane] for lane in free})
            while found := self._place(stretches):
                yield found
                if not self.instr.placed or not isinstance(found, Refusal) or found.code != "capacity":
                    break
                longest = max(stretches, key=lambda lane: len(stretches[lane].extents))
                size, extents = stretches[longest]
                if len(extents) == 1:
                    break
                stretches[longest] = Stretch(size, extents[: len(extents) // 2])

    def _limit(self, stretches: dict[str, Stretch]) -> dict[str, Stretch]:
        """Shorten the stretches if an `assume` bounds the sizes together. A reduction gives way last."""
        wanted = self._find_values([_fit_dimension(one, stretches) for one in self.match.dimensions])
        if self.instr.with_sizes(wanted):
            return stretches
        summed = self.match.instr.does.reduction
        names = {lane: stretches[lane].size.name for lane in sorted(stretches, key=summed.__contains__)}
        parallel = [name for lane, name in names.items() if lane not in summed]
        found = find_largest(self.instr, wanted, parallel) or find_largest(self.instr, wanted, names.values())
        if found is None:
            return stretches
        for name in reversed(names.values()):  # each takes back the room that the others have left
            found = find_largest(found, {name: wanted[name]}, [name]) or found
        counts = {size.name: size.value - size.least + 1 for size in found.sizes}
        return {
            lane: Stretch(size, extents[: counts[size.name]]) for lane, (size, extents) in stretches.items()
        }

    def _find_values(self, dimensions: Sequence[Dimension]) -> dict[str, int]:
        lanes = dict(lane for dimension in dimensions for lane in dimension.lanes)
        return {one.size.name: one.find_value(lanes.get(lane, 1)) for lane, one in self.stretches.items()}

    def _place(self, stretches: Mapping[str, Stretch]) -> Found | Refusal | None:
        """The match with these lanes chosen, and with an instance for each corner of its last tiles."""
        dimensions = tuple(_fit_dimension(dimension, stretches) for dimension in self.match.dimensions)
        if (sized := self._resize(dimensions)) is None:
            return None
        found = self.finder.place(*sized)
        if isinstance(found, Refusal):
            return found
        placement, tails = found.match.placement, {}
        assert placement
        for corner in _list_subsets([dimension for dimension in dimensions if dimension.has_tail]):
            short = self._resize(tuple(d.tail if d in corner else d for d in dimensions))
            tail = short and self.finder.shrink(placement, *short)
            if tail is None:
                return None
            tails[frozenset(dimension.lanes[0][0] for dimension in corner)] = tail
        return found._replace(match=replace(found.match, placement=replace(placement, tails=tails)))

    def _resize(self, dimensions: tuple[Dimension, ...]) -> tuple[Match, Instr] | None:
        lanes = dict(lane for dimension in dimensions for lane in dimension.lanes)
        instance = self.instr.with_sizes(self._find_values(dimensions))
        if (
            instance is None
            or not lanes.items() <= (core := _find_core(instance, self.match.source)).does.extents.items()
        ):
            return None
        if not computes_alike(core, _find_core(self.instr, self.match.source)):
            return None
        match = self.match
        operands = (replace(one, assumed=match.instr.operand(one.name).assumed) for one in core.operands)
        core = replace(core, operands=tuple(operands))
        fills = neutral_fills(match.workload, core, match.binding, dimensions)
        sized = replace(match, instr=core, dimensions=dimensions, fills=fills)
        return (sized, instance) if windows.is_exact(sized) else None


def _fit_dimension(dimension: Dimension, stretches: Mapping[str, Stretch]) -> Dimension:
    """Inner lanes divide the extent. The outermost takes the rest in the fewest calls, alike if it can."""
    lanes = dict(dimension.lanes)
    first, *inner = [lane for lane in lanes if lane in stretches] or [""]
    if not first:
        return dimension
    for lane in reversed(inner):
        others = prod(
            extent for one, extent in lanes.items() if one not in (first, *inner[: inner.index(lane) + 1])
        )
        lanes[lane] = stretches[lane].find_divisor(ceil_div(dimension.extent, others)) or lanes[lane]
    stretch, others = stretches[first], prod(lanes.values()) // lanes[first]
    wanted = ceil_div(dimension.extent, others)
    calls = ceil_div(wanted, stretch.extents[-1])
    even = stretch.find_cover(ceil_div(wanted, calls))
    if wanted % even and dimension.extent % others == 0 and first == dimension.lanes[0][0]:
        for extent in reversed(range(even, stretch.extents.stop, stretch.extents.step)):
            if calls > 1 and wanted - (calls - 1) * extent in stretch.extents:
                return replace(dimension, lanes=tuple((lanes | {first: extent}).items()), has_tail=True)
    return replace(dimension, lanes=tuple((lanes | {first: even}).items()))


def _list_subsets(items: Collection) -> Iterator[tuple]:
    """All but the empty one, the largest first."""
    return chain.from_iterable(combinations(items, count) for count in range(len(items), 0, -1))
