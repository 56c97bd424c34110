"""The calls of a kernel whose weights are split to meet an `assume`, and how many there are likely to be.

Each block of weights has a list of calls, which `unicox.codegen.cpu.binning` makes while it packs them. A
*unit* is what one slot of a call holds for the whole block. One that breaks the `assume` by itself first
tries to *slide*, if the partner's elements lie in a row: it leaves its last weight to the next unit, and may
also start one place early, so that other neighbours are summed together. Failing that, it is split into equal
parts. Batch by batch, each unit or part then joins the first call that it fits, or starts another. Those
that exceed an even share of the bounds most go first.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from math import prod

import numpy as np

from hwdesc import reference
from hwdesc.detector import Dimension, Match, Split
from hwdesc.model import Instr, Interval, Tensor, Workload, ranges
from unicox.schedule.layout import Layout

BATCH = 200  # parts that are sorted into calls together
LEAST_SHARE = 0.75  # of the peak without splitting, from which splitting may still win

_SPREADS_IN_A_RANGE = 8  # trained weights, scaled to fill their range, reach about 4 deviations either way
_LEAST_SLIDING = 3  # weights along a unit; with two, half of it is as good as a shorter one
_SAMPLED_UNITS = 384


@dataclass(frozen=True)
class CallLists:
    """A list covers the `pooled` dimensions of the reduction. The `kept` ones stay loops, around it."""

    match: Match
    split: Split
    block: Mapping[Dimension, int]
    kept: Sequence[Dimension]
    pooled: Sequence[Dimension]
    partner: Layout

    @cached_property
    def sliding(self) -> Dimension | None:
        """The dimension along which units can slide, since the partner steps evenly through its tiles."""
        dimension = _find_row(self.match, self.split)
        if dimension is None or dimension not in self.pooled or dimension not in self.partner.tiled:
            return None
        indices = self.match.instr.accesses[self.split.partner].indices
        steps = dict(zip(indices, self.partner.tile_strides, strict=True))
        step, rest = divmod(self.partner.tiled[dimension].tile, dimension.tile)
        weights = Dimension.weights(dimension.lanes)
        return None if rest or any(steps.get(lane) != step * n for lane, n in weights.items()) else dimension

    @cached_property
    def tiles(self) -> dict[Dimension, int]:
        """The tiles of weights in one step of a block."""
        return {d: count for d, count in self.block.items() if self.match.spans(self.split.operand, d)}

    @property
    def steps(self) -> int:
        """The calls of a list, if its tiles could stay as they are."""
        return prod(dimension.tiles for dimension in self.pooled)

    @cached_property
    def surplus(self) -> float:
        """The expected length of a list over its `steps`."""
        return _estimate(self.match, self.split, prod(self.tiles.values()), self.steps, self.sliding)


def count_slots(instr: Instr, split: Split) -> int:
    return instr.does.extents[split.slot] if split.slot else 1


def list_runs(instr: Instr, split: Split) -> dict[str, int]:
    """Along each index of a unit's reduction, how many steps one bounded sum takes."""
    runs = dict(instr.sums.runs if instr.sums else ())
    return {index: runs.get(index, 1) for index in instr.does.reduction if index != split.slot}


def list_lanes(match: Match, split: Split) -> dict[str, int]:
    """The parallel lanes along which the weights vary."""
    spanned = (d for d in match.operand_dimensions(split.operand) if not d.reduction)
    return {lane: extent for dimension in spanned for lane, extent in dimension.lanes}


def _find_row(match: Match, split: Split) -> Dimension | None:
    """The dimension that feeds a call's slots and its units' only lane, if shorter units can save a split."""
    extents = match.instr.does.extents
    lanes = [lane for lane in list_runs(match.instr, split) if extents[lane] > 1]
    if len(lanes) != 1 or extents[lanes[0]] < _LEAST_SLIDING or split.parts == 1 or not match.instr.sums:
        return None
    wanted = tuple((lane, extents[lane]) for lane in (split.slot, *lanes) if lane and extents[lane] > 1)
    return next((dimension for dimension in match.dimensions if dimension.lanes == wanted), None)


def expect_bell(workload: Workload, match: Match) -> Workload:
    """The workload with a `spread` for the weights that a match splits."""
    if not (split := match.binding.split):
        return workload
    weights = workload.tensors.get(match.binding.accesses[split.operand].tensor)
    if weights is None or weights.spread:
        return workload
    expected = replace(weights, spread=guess_spread(weights))
    return replace(workload, tensors={**workload.tensors, weights.name: expected})


def guess_spread(weights: Tensor) -> float:
    return weights.spread or (weights.values.high - weights.values.low + 1) / _SPREADS_IN_A_RANGE


def estimate_surplus(match: Match, tiles: int) -> float:
    """The calls for each step of a long reduction, in a block with so many tiles of bell-shaped weights."""
    if not (split := match.binding.split):
        return 1.0
    is_broadcast = all(d.reduction for d in match.operand_dimensions(split.partner))
    return _estimate(match, split, tiles, BATCH, _find_row(match, split) if is_broadcast else None)


def _estimate(match: Match, split: Split, tiles: int, steps: int, sliding: Dimension | None) -> float:
    instr, name = match.instr, match.binding.accesses[split.operand].tensor
    values, runs = ranges.bound_tensors(match.workload)[name], list_runs(instr, split)
    most = max(_SAMPLED_UNITS // 2 // count_slots(instr, split), 1)  # steps, which are about a batch
    sample = _Sample(
        values.shifted(match.binding.offsets[split.operand]),
        guess_spread(replace(match.workload.tensors[name], range=values)),
        split,
        instr.operand(split.operand).values,
        instr.sums.values if instr.sums else Interval(-np.inf, np.inf),
        columns=tiles * prod(list_lanes(match, split).values()),
        width=prod(instr.does.extents[index] for index in runs),
        run=prod(runs.values()),
        slots=count_slots(instr, split),
        steps=min(steps, most),
        row=min(sliding.tiles, most) if sliding else 0,
    )
    return _measure_surplus(sample)


@dataclass(frozen=True)
class _Sample:
    """A few lists of so many `steps`, made from drawn weights as the generated code would make them.

    A unit has `width` weights in each of its `columns`, and each `run` of them is one bounded sum. Units
    slide along each `row` of so many steps, unless that is 0.
    """

    values: Interval
    spread: float
    split: Split
    allowed: Interval
    bounds: Interval
    columns: int
    width: int
    run: int
    slots: int
    steps: int
    row: int

    @cached_property
    def limits(self) -> np.ndarray:
        """How far each bounded sum may move upwards, and then downwards."""
        return np.repeat([self.bounds.high, -self.bounds.low], self.columns * self.width // self.run)

    def list_parts(self, row: np.ndarray) -> Iterator[np.ndarray]:
        """For each part of a row's units, how far it can move each bounded sum."""
        length, cursor, ends = len(row), 0, self.split.values.including(0)
        slides = [(0, 1, 1), (1, 1, 1)] if self.row else []
        tries = [(0, 0, 1), *slides, *((0, 0, count) for count in range(2, self.split.parts + 1))]
        while cursor < length:
            for lead, short, count in tries:
                start = max(min(cursor - lead, length - self.width), 0)
                end, part = min(cursor + self.width - short, length), np.zeros((self.width, self.columns))
                part[cursor - start : end - start] = row[cursor:end]
                part = np.sign(part) * np.ceil(np.abs(part) / count) if count > 1 else part
                low, high = part * ends.low, part * ends.high
                moves = np.stack([np.maximum(low, high), -np.minimum(low, high)])
                reach = moves.reshape(-1, self.run, self.columns).sum(1).ravel()
                if (reach <= self.limits).all() and self.allowed.covers(Interval(part.min(), part.max())):
                    yield from [reach] * count
                    break
            cursor = end

    def count_calls(self, parts: Sequence[np.ndarray]) -> int:
        if self.slots == 1:
            return len(parts)
        room, free, calls = np.tile(self.limits, (len(parts), 1)), np.full(len(parts), self.slots), 0
        for part in sorted(parts, key=lambda part: -(part - self.limits // self.slots).clip(0).sum()):
            call = int(((room[: calls + 1] >= part).all(1) & (free[: calls + 1] > 0)).argmax())
            room[call], free[call], calls = room[call] - part, free[call] - 1, max(calls, call + 1)
        return calls


@lru_cache(maxsize=256)
def _measure_surplus(sample: _Sample) -> float:
    row = min(sample.row or sample.steps, sample.steps)
    rows, lists = sample.steps // row, max(_SAMPLED_UNITS // (sample.steps * sample.slots), 1)
    shape = lists, rows, row * sample.slots * sample.width, sample.columns
    drawn = reference.draw_bell(sample.values, sample.spread, prod(shape), np.random.default_rng(0))
    parts = ([part for one in own for part in sample.list_parts(one)] for own in drawn.reshape(shape))
    return sum(map(sample.count_calls, parts)) / (lists * rows * row)
