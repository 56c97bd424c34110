"""Chooses the numbers of a unit's finish, so that it climbs as a given staircase does.

The shifts and factors are set for the gain, the terms for the offset, and the clamps for the ends. All that
is a guess, which counts only after it has been held against every step.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from math import prod
from typing import NamedTuple

import numpy as np

from hwdesc.detector import ROLES, Finish, pipelines
from hwdesc.model import Expr, Load, Operand, expr, typed
from unicox.network.staircases import Sample, Scaling, Staircase, is_understood, rounds, to_line

_TINY = 2.0**-100  # stands for a gain of 0
_WIDE = 2**15  # a factor that needs no second one
_HALF_RANGE = 128  # steps by which a gain's relative error is multiplied
_BRACKET = 4  # steps that the roundings of a finish can add up to
_UNDER_HALF = 0.49  # what a factor loses when it is rounded
_SPARE = 1.01  # for a factor that is rounded up
_CLOSE = 0.05  # the share of misplaced steps under which another gain may place them all


class Fit(NamedTuple):
    """`share` is that of `Staircase.measure_share`, and no value is more than one step off."""

    scaling: Scaling
    share: float


def fix_term_shifts(finish: Finish, staircase: Staircase, zero: int) -> Finish:
    """Give a term such as `bias << by` the least count under which it holds every channel's offset."""
    size = (np.abs(staircase.scaling.find_line()[1] - zero) / staircase.gain.clip(_TINY)).max()
    loads = [load for step in finish.steps for load in typed.loads_in(step)]
    unscaled = takewhile(lambda step: ROLES.get(typed.operator_of(step)) in (None, "term"), finish.steps)
    counts: dict[Expr, Expr] = {}
    for shift in (one for one in expr.walk(*unscaled) if typed.operator_of(one) == "<<"):
        match list(map(typed.strip_widening, expr.parts(shift))):
            case [Load() as term, Load() as by] if loads.count(by) == 1 and not pipelines.has_hole(shift):
                allowed, most = (finish.operands[one.tensor.name].values for one in (by, term))
                count = np.ceil(np.log2(max(_SPARE * size / max(most.high, 1), 1)))
                counts[by] = typed.make_number(min(max(count, allowed.low), allowed.high), by.tensor.dtype)
    steps = (typed.replace_loads(step, lambda load: counts.get(load, load)) for step in finish.steps)
    return finish._replace(steps=tuple(steps))


def fit(finish: Finish, staircase: Staircase, zero: int, uniform: Collection[str]) -> Fit | None:
    """`zero` is the staircase's zero point. The `uniform` operands get one number for all channels."""
    if not all(map(is_understood, finish.steps)):
        return None
    best, least, whole = None, np.full((staircase.channels, 1), np.inf), staircase.sample(1)
    for gain, sample in _list_attempts(staircase, whole):
        scaling = _Fitter(finish, staircase, uniform).solve(gain, zero, sample)
        errors = whole.compare(scaling)
        if not scaling.is_rising(staircase.ends) or np.abs(errors).max() > 1:
            break
        wrong = np.count_nonzero(errors, 1, keepdims=True)
        if best is None or any(scaling.numbers[name].item() != best.numbers[name].item() for name in uniform):
            best, least = (scaling, wrong) if wrong.sum() < least.sum() else (best, least)
        else:
            numbers = {
                name: own if name in uniform else np.where(wrong < least, own, best.numbers[name])
                for name, own in scaling.numbers.items()
            }
            best, least = Scaling(finish.steps, numbers), np.minimum(wrong, least)
        if not 0 < least.sum() < _CLOSE * errors.size:
            break
    return None if best is None else Fit(best, staircase.measure_share(best) if least.any() else 0.0)


def _list_attempts(staircase: Staircase, whole: Sample) -> Iterator[tuple[np.ndarray, Sample]]:
    """A few steps are enough to come near. Only a unit that comes very near can be exact."""
    yield staircase.gain, staircase.sample(8)
    yield staircase.gain, whole
    yield staircase.fit_gain(), whole


class _Knob(NamedTuple):
    """The operand that sets a step's side, as `slope * operand + intercept`, from `low` to `high`."""

    name: str
    slope: float
    intercept: float
    low: float
    high: float


@dataclass
class _Fitter:
    """`held` tells, for a term and each channel, whether the factors after it leave room for the offset."""

    finish: Finish
    staircase: Staircase
    uniform: Collection[str]
    numbers: dict[str, np.ndarray] = field(default_factory=dict)
    held: dict[int, np.ndarray] = field(default_factory=dict)

    @property
    def scaling(self) -> Scaling:
        return Scaling(self.finish.steps, self.numbers)

    @cached_property
    def knobs(self) -> dict[int, _Knob]:
        """By their steps' positions. A shift's count may stand in a term too, so shifts choose first."""
        found: dict[int, _Knob] = {}
        for at in sorted(range(len(self.finish.steps)), key=lambda at: self._role(at) != "count"):
            side = pipelines.find_side(self.finish.steps[at])
            names = [load.tensor.name for load in typed.loads_in(side)] if side else []
            free = (name for name in names if all(knob.name != name for knob in found.values()))
            if knob := next(filter(None, (self._as_knob(at, name) for name in free)), None):
                found[at] = knob
        return dict(sorted(found.items()))

    def solve(self, gain: np.ndarray, zero: int, sample: Sample) -> Scaling:
        """Terms before the last rounding place the steps. The first one after it is the zero point."""
        self.numbers = {name: _to_number(np.zeros((1, 1)), o) for name, o in self.finish.operands.items()}
        steps, levels, rise = self.finish.steps, self.staircase.levels, gain * self.staircase.reach + 1
        offset = self.staircase.scaling.find_line()[1].clip(levels[0] - rise, levels[-1] + rise)
        scaling = [at for at in range(len(steps)) if self._role(at) in ("factor", "count")]
        last = max([-1, *scaling, *(at for at, step in enumerate(steps) if rounds(step))])
        inner = [at for at in self._list("term") if at < last]
        outer = [at for at in self._list("term") if at > last]
        least = np.zeros(())
        if (
            inner and not outer and inner[-1] < min(scaling, default=0)
        ):  # the factor must carry the offset too
            least = _SPARE * (np.abs(offset) + 1) / self._limit(inner[0])
        self._set_gain(np.maximum(gain, least), np.abs(offset - zero * bool(inner and outer)), inner)
        for at in outer[:1] if inner else ():
            self._set(at, np.array(zero))
        offset = (
            offset + (gain - self.scaling.find_line()[0]) * self.staircase.middle
        )  # the lines cross there
        for at in inner or outer:
            self._set(at, self._find_term(at, offset))
        for at in (*self._list("low"), *self._list("high")):
            is_low = self._role(at) == "low"
            bound = (levels[0] if is_low else levels[-1]) - self.scaling.find_line(at + 1)[1]
            self._set(at, bound if at > max(scaling, default=-1) else np.array(-np.inf if is_low else np.inf))
        for at in (at for at in inner if at - 1 not in inner):
            self._align(at, sample)
        return self.scaling

    def _set_gain(self, gain: np.ndarray, offset: np.ndarray, terms: Sequence[int]) -> None:
        """Goes through the steps with the gain that is still `needed`, and a bound on the value's `size`."""
        needed, size = gain.clip(_TINY), self.staircase.reach
        for at, step in enumerate(self.finish.steps):
            if at in terms and at - 1 not in terms:
                limit = self._limit(at)
                is_held = offset / needed <= limit
                size = size + np.minimum(_BRACKET / needed, limit / 4) + is_held * offset / needed
                offset, self.held[at] = offset * ~is_held, is_held
            elif at in self._list("count"):
                self._set(at, self._choose_count(at, needed, size))
            elif at in self._list("factor")[:-1]:
                self._set(at, self._choose_first_factor(at, needed, size))
            elif at in self._list("factor"):
                later = self._choose_later_gain(at, needed, size, offset, [one for one in terms if one > at])
                wanted = needed / later / to_line(step, np.ones(()))[0]
                self._set(at, 1 / wanted if typed.operator_of(step) == "/" else wanted)
                needed, size = later, size * needed / later
                continue
            factor = to_line(step, self.scaling.find_side(step))[0].clip(_TINY)
            needed, size = needed / factor, size * factor

    def _choose_count(self, at: int, needed: np.ndarray, size: np.ndarray) -> np.ndarray:
        knob, factors = self.knobs[at], [one for one in self._list("factor") if one > at]
        if typed.operator_of(self.finish.steps[at]) == "<<":
            return np.ceil(np.log2(np.maximum(needed / self._find_most(at + 1), 1)))
        if not factors:
            return np.round(np.log2(self._find_most(at + 1) / needed))
        # Bits that go now are lost, but leave room for a larger factor, and so a more precise one.
        counts = np.arange(knob.low, min(knob.high, 63) + 1)
        factor = self._find_largest(factors[0], size / 2**counts)
        errors = needed * (2**counts - 1) + _HALF_RANGE / np.maximum(factor, 1e-9) * self._is_used(factors[0])
        return counts[errors.argmin(1), None].max(0 if knob.name in self.uniform else (), keepdims=True)

    def _choose_first_factor(self, at: int, needed: np.ndarray, size: np.ndarray) -> np.ndarray:
        """The one that leaves the last factor, in the upper half of its range, nearest to a whole number."""
        if not self._is_used(at):
            return 1 / to_line(self.finish.steps[at], np.ones(()))[0]
        most = self.knobs[self._list("factor")[-1]].high
        choices = np.maximum(np.floor(self._find_largest(at, size + 0 * needed)) - np.arange(64), 1)
        last = np.frexp(needed / choices)[0] * 2 ** np.floor(np.log2(most + 1))
        errors = np.abs(last - last.round().clip(max=most)) / last
        return np.take_along_axis(choices, errors.argmin(1, keepdims=True), 1)

    def _choose_later_gain(
        self, at: int, needed: np.ndarray, size: np.ndarray, offset: np.ndarray, terms: Sequence[int]
    ) -> np.ndarray:
        """The least that the last factor can make up for, and under which a term can still add `offset`."""
        step, most = self.finish.steps[at], self._find_most(at + 1)
        counts = [self.knobs[one] for one in self._list("count") if one > at]
        if typed.type_of(step).is_float:
            return most
        largest = np.floor(self._find_largest(at, size)) + _UNDER_HALF
        room = largest * to_line(step, np.ones(()))[0] * most / needed
        for one in terms[:1]:
            total = typed.type_of(self.finish.steps[one]).largest / (
                _SPARE * size * needed + offset + _BRACKET
            )
            room = np.minimum(
                room, np.minimum(total, self._limit(one) / (offset + _BRACKET)) * self._find_most(one + 1)
            )
        shift = np.floor(np.log2(room)).clip(0, sum(count.high - count.low for count in counts))
        return most / 2 ** (shift.min() if all(count.name in self.uniform for count in counts) else shift)

    def _limit(self, at: int) -> float:
        """The largest term that leaves room for the value: for the sums, or else half of its type."""
        largest = typed.type_of(self.finish.steps[at]).largest
        is_scaled = any(self._role(one) in ("factor", "count") for one in range(at))
        room = largest / 2 if is_scaled else max(largest - 2 * self.staircase.reach.max(), largest / 2)
        return min(max(self.knobs[at].high, -self.knobs[at].low), room)

    def _is_used(self, at: int) -> bool:
        last = self._list("factor")[-1]
        return at == last or self.knobs[last].high < _WIDE

    def _find_largest(self, at: int, size: np.ndarray) -> np.ndarray:
        """The largest factor whose product fits its type."""
        step = self.finish.steps[at]
        limit = typed.type_of(step).largest if typed.operator_of(step) == "*" else np.inf
        return np.minimum(self.knobs[at].high, limit / size)

    def _find_most(self, start: int) -> np.ndarray:
        """The most gain that the steps from `start` can have."""

        def find_factor(at: int, step: Expr) -> np.ndarray:
            knob = self.knobs.get(at)
            sides = [np.array(knob.low), np.array(knob.high)] if knob else [self.scaling.find_side(step)]
            return np.max([to_line(step, side)[0] for side in sides], 0)

        steps = list(enumerate(self.finish.steps))[start:]
        return prod((find_factor(at, step) for at, step in steps), start=np.ones(()))

    def _find_term(self, at: int, offset: np.ndarray) -> np.ndarray:
        """What brings the finish's offset to this one. If that is too large, it is left to the next term."""
        step, gain = self.finish.steps[at], self.scaling.find_line(at + 1)[0].clip(_TINY)
        side, sign = self.scaling.find_side(step), to_line(step, np.ones(()))[1]
        wanted = side + sign * (offset - self.scaling.find_line()[1]) / gain
        return np.where((np.abs(wanted) <= self._limit(at)) & self._has_room(at), wanted, side)

    def _has_room(self, at: int) -> np.ndarray:
        """Terms in a row count as one."""
        return self.held.get(at, self.held.get(at - 1, np.array(True)))

    def _align(self, at: int, sample: Sample) -> None:
        """Bisect a term, until as many steps come too early as too late."""
        step, gain = self.finish.steps[at], self.scaling.find_line(at + 1)[0].clip(_TINY)
        axis = None if self.knobs[at].name in self.uniform else 1
        sign, best = to_line(step, np.ones(()))[1], self.scaling.find_side(step)
        bracket = np.minimum(_BRACKET / gain, self._limit(at) / 4).max(axis, keepdims=True)
        here, least = best, np.array(np.inf)
        for width in self._halve(bracket, typed.type_of(step).is_float):
            self._set(at, here)
            errors = sample.compare(self.scaling)
            wrong, balance = np.abs(errors).sum(axis, keepdims=True), errors.sum(axis, keepdims=True)
            cost = np.abs(balance) + wrong / (wrong + 1)
            best, least = np.where(cost < least, here, best), np.minimum(cost, least)
            if not balance.any():
                break
            here = here - sign * np.sign(balance) * width
        self._set(at, best)

    @staticmethod
    def _halve(width: np.ndarray, is_float: bool) -> Iterator[np.ndarray]:
        for _ in range(24 if is_float else min(int(width.max()).bit_length() + 2, 24)):
            width = width / 2 if is_float else np.ceil(width / 2)
            yield width

    def _set(self, at: int, side: np.ndarray) -> None:
        knob = self.knobs[at]
        value = (np.atleast_2d(side).clip(knob.low, knob.high) - knob.intercept) / knob.slope
        value = np.median(value, keepdims=True) if knob.name in self.uniform else value
        self.numbers[knob.name] = _to_number(value, self.finish.operands[knob.name])

    def _role(self, at: int) -> str | None:
        return ROLES.get(typed.operator_of(self.finish.steps[at]))

    def _list(self, role: str) -> list[int]:
        return [at for at in self.knobs if self._role(at) == role]

    def _as_knob(self, at: int, name: str) -> _Knob | None:
        """The side must be a line in the operand, where all others are as near to 0 as they can be."""
        operand = self.finish.operands[name]
        low, high = (
            max(operand.values.low, -operand.dtype.largest),
            min(operand.values.high, operand.dtype.largest),
        )
        # Three values probe the side. Those of a float lie closer where its range is short, such as 0 to 1.
        gap = 2.0 ** np.floor(np.log2(np.clip((high - low) / 4, _TINY, 1))) if operand.dtype.is_float else 1
        least = np.ceil(low / gap) * gap
        start = float(np.clip(0, least, max(np.floor(high / gap - 2) * gap, least)))
        numbers = {own: _to_number(np.zeros(3), one) for own, one in self.finish.operands.items()}
        numbers[name] = _to_number(start + gap * np.arange(3), operand)
        first, second, third = Scaling((), numbers).find_side(self.finish.steps[at])
        if second == first or third - second != second - first:
            return None
        slope = (second - first) / gap
        intercept = first - slope * start
        return _Knob(name, slope, intercept, *sorted(slope * end + intercept for end in (low, high)))


def _to_number(value: np.ndarray, operand: Operand) -> np.ndarray:
    """The nearest that an operand can hold. The ends of an i64 are no floats, so those stay out."""
    low, high = operand.values.low, operand.values.high
    if not operand.dtype.is_float:
        value, low, high = value.round(), max(low, -(2**62)), min(high, 2**62)
    return value.clip(low, high).astype(operand.dtype.numpy)
