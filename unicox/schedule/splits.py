"""The calls of a kernel whose weights are split to meet an `assume`, and how many there are likely to be.

Each block of weights has a list of calls, which `unicox.codegen.cpu.listing` makes while it packs them. A
*unit* is what one slot of a call holds for the whole block. A unit that breaks the `assume` by itself is
split into equal parts. Each part then joins the first recent call that it fits, or starts another.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from math import prod

import numpy as np

from hwdesc import reference
from hwdesc.detector import Dimension, Match, Split
from hwdesc.model import Instr, Interval, Tensor, Workload, ranges

RECENT_CALLS = 48  # that a part may join
LEAST_SHARE = 0.75  # of the peak without splitting, from which splitting may still win

_SPREADS_IN_A_RANGE = 8  # trained weights, scaled to fill their range, reach about 4 deviations either way
_SAMPLED_UNITS = 192


@dataclass(frozen=True)
class CallLists:
    """A list covers the `pooled` dimensions of the reduction. The `kept` ones stay loops, around it."""

    match: Match
    split: Split
    block: Mapping[Dimension, int]
    kept: Sequence[Dimension]
    pooled: Sequence[Dimension]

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
        return estimate_surplus(self.match, prod(self.tiles.values()), self.steps)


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


def estimate_surplus(match: Match, tiles: int, steps: int = RECENT_CALLS) -> float:
    """The calls for each step of a reduction, in a block with so many tiles of bell-shaped weights."""
    if not (split := match.binding.split):
        return 1.0
    instr, name = match.instr, match.binding.accesses[split.operand].tensor
    values = ranges.bound_tensors(match.workload)[name]
    spread = guess_spread(replace(match.workload.tensors[name], range=values))
    runs = list_runs(instr, split)
    sums = tiles * prod(list_lanes(match, split).values())
    sums *= prod(instr.does.extents[index] // length for index, length in runs.items())
    return _simulate(
        values.shifted(match.binding.offsets[split.operand]),
        spread,
        split,
        instr.operand(split.operand).values,
        instr.sums.values if instr.sums else Interval(-np.inf, np.inf),
        (min(steps, RECENT_CALLS), count_slots(instr, split), sums, prod(runs.values())),
    )


@lru_cache(maxsize=256)
def _simulate(
    values: Interval,
    spread: float,
    split: Split,
    allowed: Interval,
    bounds: Interval,
    shape: tuple[int, int, int, int],
) -> float:
    """Make a few lists from drawn weights, whose `shape` is steps, slots, bounded sums and their terms."""
    steps, slots, *unit = shape
    size = max(_SAMPLED_UNITS // (steps * slots), 1), steps * slots, *unit
    weights = reference.draw_bell(values, spread, prod(size), np.random.default_rng(0)).reshape(size)
    ends, limits = split.values.including(0), np.repeat([bounds.high, -bounds.low], unit[0])
    parts, reach = np.zeros(size[:2], int), np.zeros((*size[:2], len(limits)))
    for count in range(1, split.parts + 1):
        left = parts == 0
        part = np.sign(weights[left]) * np.ceil(np.abs(weights[left]) / count)
        terms = part * ends.low, part * ends.high
        reach[left] = np.concatenate([np.maximum(*terms).sum(-1), -np.minimum(*terms).sum(-1)], -1)
        is_allowed = ((allowed.low <= part) & (part <= allowed.high)).all((-2, -1))
        parts[left] = count * (is_allowed & (reach[left] <= limits).all(-1))
    if slots == 1:
        return float(parts.mean())
    lists = (np.repeat(own, counts, 0) for own, counts in zip(reach, parts, strict=True))
    return sum(_count_calls(one, limits, slots) for one in lists) / (size[0] * steps)


def _count_calls(parts: np.ndarray, limits: np.ndarray, slots: int) -> int:
    """Each of the `parts` has how far it can move each bounded sum, upwards and then downwards."""
    room, free, calls = np.tile(limits, (len(parts), 1)), np.full(len(parts), slots), 0
    for part in parts:
        call = int(((room[: calls + 1] >= part).all(1) & (free[: calls + 1] > 0)).argmax())
        room[call], free[call], calls = room[call] - part, free[call] - 1, max(calls, call + 1)
    return calls
