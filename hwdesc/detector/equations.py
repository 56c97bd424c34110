"""Finds the values of a unit's free operands, such as a bias or a shift, that make its steps a workload's."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce

from hwdesc.detector.algebra import NEUTRAL
from hwdesc.model import ranges, typed
from hwdesc.model.chip import Operand
from hwdesc.model.dtypes import Interval, holds
from hwdesc.model.expr import Apply, Cast, Expr, Load, Number, parts

FREE = "?"  # starts the name of a free operand's load, which no tensor's can

Equation = tuple[Expr, Expr]  # an expression of the unit's, and the workload's value for it


@dataclass(frozen=True)
class Operands:
    """The free operands by the names of their loads, and the operation's axes that each can't vary along."""

    declared: Mapping[str, Operand]
    barred: Mapping[str, Collection[str]]
    values: Callable[[Load], Interval]

    def find_free(self, value: Expr) -> list[str]:
        return [load.tensor.name for load in typed.loads_in(value) if load.tensor.name in self.declared]

    def find_values(self, side: Expr) -> Interval:
        """What a side can be, whatever its operands are."""
        return ranges.bound_typed(side, lambda load: self.declared[load.tensor.name].values)

    def can_absorb(self, side: Expr, term: Expr) -> bool:
        """Whether an adder with this side can take a term of the workload's."""
        bare = [name for one in split_terms(side) if (name := self._name(_strip_negation(one)))]
        axes = typed.indices_in(term)
        return not axes or any(axes.isdisjoint(self.barred[name]) for name in bare or self.find_free(side))

    def solve(self, equations: Sequence[Equation]) -> dict[str, Expr] | None:
        """A value of its own type for each operand, or `None` if there is none."""
        found: dict[str, Expr] = {}
        waiting, idle, stuck = list(equations), 0, set[Expr]()
        while waiting:
            unit, wanted = waiting.pop(0)
            unit = typed.replace_loads(unit, lambda load: found.get(load.tensor.name, load))
            if not self.find_free(unit):
                if self._fold(unit) != self._fold(wanted):
                    return None
            elif name := self._name(unit):
                if (value := self._fit(wanted, name)) is None:
                    return None
                found[name] = value
            elif idle > len(waiting) and unit in stuck:  # again, so a spare term of 0 hasn't helped
                return None
            elif simpler := self._simplify(unit, wanted, is_stuck=idle > len(waiting)):
                stuck.update([unit] * (idle > len(waiting)))
                waiting += simpler
            elif idle > len(waiting):
                return None
            else:
                waiting, idle = [*waiting, (unit, wanted)], idle + 1
                continue
            idle = 0
        return found if found.keys() == self.declared.keys() else None

    def _name(self, value: Expr) -> str | None:
        """The free operand that a value is."""
        bare = typed.strip_widening(value)
        return bare.tensor.name if isinstance(bare, Load) and bare.tensor.name in self.declared else None

    def _simplify(self, unit: Expr, wanted: Expr, is_stuck: bool) -> list[Equation]:
        dtype, wanted = typed.type_of(unit), typed.strip_widening(wanted)
        if typed.operator_of(unit) == "+" and not dtype.is_float:
            free = [term for term in split_terms(unit) if self.find_free(term)]
            known = [term for term in split_terms(unit) if not self.find_free(term)]
            if len(free) == 1:
                return [(free[0], reduce(_subtract, known, typed.cast(wanted, dtype)))]
            axes = typed.indices_in(wanted)
            spare = sorted(free, key=lambda term: self.can_absorb(term, wanted) and bool(axes))[0]
            return [(spare, Number(0, dtype)), (unit, wanted)] if is_stuck else []
        if typed.operator_of(unit) == "neg" and not dtype.is_float:
            return [(parts(unit)[0], _negate(typed.cast(wanted, dtype)))]
        if isinstance(unit, Cast) and isinstance(wanted, Cast) and unit.dtype == wanted.dtype:
            return [(unit.value, wanted.value)]
        if isinstance(unit, Cast) and dtype.whole.covers(ranges.bound_typed(wanted, self.values)):
            return [(unit.value, wanted)]
        if (
            isinstance(unit, Apply)
            and isinstance(wanted, Apply)
            and (unit.operator, dtype) == (wanted.operator, wanted.dtype)
        ):
            return list(zip(unit.arguments, wanted.arguments, strict=True))
        return self._bypass(unit, wanted) if is_stuck and not dtype.is_float else []

    def _bypass(self, unit: Expr, wanted: Expr) -> list[Equation]:
        """Make an operator give its first argument, as `bias << by` does with a count of 0."""
        operator, dtype = typed.operator_of(unit), typed.type_of(unit)
        if operator in NEUTRAL:
            value, side = parts(unit)
            return [(side, typed.make_number(NEUTRAL[operator], dtype)), (value, wanted)]
        if operator in ("min", "max") and (bound := typed.number_of(parts(unit)[1])) is not None:
            reach = ranges.bound_typed(wanted, self.values)
            if reach.high <= bound if operator == "min" else reach.low >= bound:
                return [(parts(unit)[0], wanted)]
        return []

    def _fit(self, wanted: Expr, name: str) -> Expr | None:
        operand, reach = self.declared[name], ranges.bound_typed(wanted, self.values)
        value = self._fold(wanted)
        if not operand.values.covers(reach) or not typed.indices_in(value).isdisjoint(self.barred[name]):
            return None
        if isinstance(value, Number):
            number = typed.make_number(value.value, operand.dtype)
            return number if number.value == value.value else None
        dtype = typed.type_of(value)
        is_exact = holds(operand.dtype, dtype) or (not dtype.is_float and operand.dtype.whole.covers(reach))
        return typed.cast(value, operand.dtype) if is_exact else None

    def _fold(self, value: Expr) -> Expr:
        """A number without its type where the value can only be that, and else the value without widening."""
        reach = ranges.bound_typed(value, self.values)
        return (
            Number(reach.low)
            if reach.low == reach.high and not reach.has_nan
            else typed.strip_widening(value)
        )


def split_terms(value: Expr) -> list[Expr]:
    """Of a sum of integers."""
    if typed.operator_of(value) not in ("+", "-"):
        return [value]
    left, right = map(split_terms, parts(value))
    return left + (right if typed.operator_of(value) == "+" else list(map(_negate, right)))


def _subtract(total: Expr, term: Expr) -> Expr:
    """A term that the total has is left out of it, so that equal values stay equal expressions."""
    terms = split_terms(total)
    if len(terms) == 1 or term not in terms:
        return typed.apply("-", total, term)
    terms.remove(term)
    return reduce(partial(typed.apply, "+"), terms)


def _negate(value: Expr) -> Expr:
    return parts(value)[0] if typed.operator_of(value) == "neg" else typed.apply("neg", value)


def _strip_negation(value: Expr) -> Expr:
    return parts(value)[0] if typed.operator_of(value) == "neg" else value
