"""Gives numbers to the operands that no tensor feeds: one of the workload's, or one that changes nothing.

The instruction with those numbers written in is matched like any other. Each number then becomes a constant
tensor of the workload, so nothing later needs to know about it.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import combinations, islice, product
from typing import NamedTuple

from hwdesc.detector import arithmetic
from hwdesc.detector.access import Feeding, Lanes
from hwdesc.detector.algebra import NEUTRAL
from hwdesc.detector.match import Binding
from hwdesc.errors import Refusal
from hwdesc.model import ranges, typed
from hwdesc.model.chip import Instr, Operand
from hwdesc.model.dtypes import DType, Interval
from hwdesc.model.expr import COMMUTATIVE, Apply, Cast, Expr, Number, Statement, rewrite_in, walk
from hwdesc.model.tensors import Access, Tensor
from hwdesc.model.workload import Workload

_MOST_CHOICES = 400  # of numbers, whose trees are compared
_MOST_EXACT = 12  # choices that match, of which the best is kept

Numbers = Mapping[str, float]


class Bound(NamedTuple):
    """The workload has a tensor for each of the `numbers`, and the instruction assumes their values."""

    workload: Workload
    instr: Instr
    bindings: list[Binding]
    numbers: Numbers


def bind_operands(workload: Workload, instr: Instr, known: Collection[str] = ()) -> Bound | Refusal:
    """The exact bindings. Operands take numbers only if there are none without.

    The `known` tensors may be split to meet an `assume`.
    """
    refusal = arithmetic.find_bindings(workload, instr, known)
    if not isinstance(refusal, Refusal):
        return Bound(workload, instr, refusal, {})
    lanes = Lanes(workload.operation, instr)
    found: list[tuple[tuple[Feeding, int], Bound]] = []
    for numbers in islice(_list_choices(workload, instr), _MOST_CHOICES):
        bound = _bind_numbers(workload, instr, numbers)
        if isinstance(bound, Refusal):
            refusal = bound if refusal.code == "expression" != bound.code else refusal
            continue
        cost = min((lanes.feeding(binding.accesses), len(binding.correction)) for binding in bound.bindings)
        found.append((cost, bound))
        if cost == (Feeding.ALL, 0) or len(found) == _MOST_EXACT:
            break
    return min(found, key=lambda one: one[0])[1] if found else refusal


def _bind_numbers(workload: Workload, instr: Instr, numbers: Numbers) -> Bound | Refusal:
    special = replace(instr, does=replace(instr.does, value=_write_in(numbers, instr)))
    if len(special.inputs) + len(numbers) < len(instr.inputs):
        return Refusal("expression", "these numbers leave another operand unread")
    if isinstance(bindings := arithmetic.find_bindings(workload, special), Refusal):
        return bindings
    return _check_numbers(numbers, instr) or _add_tensors(Bound(workload, instr, bindings, numbers))


def _list_choices(workload: Workload, instr: Instr) -> Iterator[Numbers]:
    """The fewest and the smallest operands first. A copy is left to plain code."""
    operation = workload.operation
    is_trivial = operation.combiner == "=" and (operation.points == 1 or isinstance(operation.value, Access))
    if is_trivial or operation.combiner != instr.does.combiner or not operation.is_in_language:
        return
    spare = sorted(_list_spare(instr), key=lambda operand: operand.size)
    values = {operand.name: _list_values(operand, instr, operation) for operand in spare}
    read = sum(bool(access.indices) for access in operation.reads)
    for count in range(1, len(instr.inputs) - max(read, 1) + 1):
        for names in combinations(values, count):
            for chosen in product(*(values[name] for name in names)):
                yield dict(zip(names, chosen, strict=True))


def _list_spare(instr: Instr) -> list[Operand]:
    """The two factors of a dot product are not spare, so a plain sum isn't made a product with ones."""
    summed = set(instr.does.reduction)
    main = [one for one in instr.inputs if one.size > 1 and summed <= set(instr.accesses[one.name].indices)]
    return [one for one in instr.inputs if instr.does.combiner == "=" or len(main) != 2 or one not in main]


def _list_values(operand: Operand, instr: Instr, operation: Statement) -> list[float]:
    """The workload's numbers under the same operators, then the neutral ones, then those moved by a shift."""
    values: list[float] = []
    for operator in _find_operators(instr.does.value, instr.accesses[operand.name]):
        alike = {"+", "-"} if operator in ("+", "-") else {operator}
        theirs = dict.fromkeys(node for node in walk(operation.value) if isinstance(node, Number))
        own = [one.value for one in theirs if alike.intersection(_find_operators(operation.value, one))]
        if operator in ("min", "max"):
            own.append(operand.values.high if operator == "min" else operand.values.low)
        elif operator == "+" and operand.dtype.is_float:
            own.append(-0.0)  # adding 0.0 would turn -0.0 into 0.0
        elif operator in NEUTRAL:
            own.append(NEUTRAL[operator] if operator != "&" else operand.dtype.wrap(-1))
        own += [-value for value in own] if operator in ("+", "-", "*") else []
        if operator in ("+", "-") and operation.reduction and not instr.does.dtype.is_float:
            halves = {
                1 << one.dtype.bits - 1 for one in instr.inputs if one.dtype.bits < instr.does.dtype.bits
            }
            own += [value + sign * half for half in sorted(halves) for value in own for sign in (1, -1)]
        values += own + [0] * (operator == "*")
    return list(dict.fromkeys(values))


def _find_operators(value: Expr, leaf: Expr) -> list[str]:
    """Those that take a leaf as an argument, whatever its casts and its sign."""

    def is_leaf(part: Expr) -> bool:
        match part:
            case Cast(_, inner) | Apply("neg", (inner,)):
                return is_leaf(inner)
        return part == leaf

    nodes = (node for node in walk(value) if isinstance(node, Apply) and node.operator != "neg")
    return list(dict.fromkeys(node.operator for node in nodes if any(map(is_leaf, node.arguments))))


def _write_in(numbers: Numbers, instr: Instr) -> Expr:
    """The instruction's value with these numbers, and without the operators that then do nothing."""

    def reach(value: Expr, dtype: DType) -> Interval:
        return ranges.held(value, dtype, lambda access: instr.operand(access.tensor).values)

    def is_idle(operator: str, value: Expr, side: Expr, dtype: DType) -> bool:
        if not isinstance(side, Number):
            return False
        if operator in ("min", "max"):
            values = reach(value, dtype)
            return side.value >= values.high if operator == "min" else side.value <= values.low
        return side.value == (dtype.wrap(-1) if operator == "&" else NEUTRAL.get(operator))

    def simplify(node: Expr, dtype: DType) -> Expr:
        if isinstance(node, Access) and node.tensor in numbers:
            return Number(numbers[node.tensor])
        if not dtype.is_float and (values := reach(node, dtype)).low == values.high:
            return Number(values.low)
        match node:
            case Apply(operator, (left, right)) if is_idle(operator, left, right, dtype):
                return left
            case Apply(operator, (left, right)) if operator in COMMUTATIVE and is_idle(
                operator, right, left, dtype
            ):
                return right
        return node

    return rewrite_in(instr.does.dtype.computed, instr.does.value, simplify)


def _check_numbers(numbers: Numbers, instr: Instr) -> Refusal | None:
    computed = instr.does.dtype.computed
    for name, value in numbers.items():
        operand, point = instr.operand(name), Interval(value, value)
        is_held = all(
            dtype.is_float or (value % 1 == 0 and dtype.values.covers(point))
            for dtype in (operand.dtype, computed)
        )
        if (
            not is_held
            or typed.make_number(value, operand.dtype).value != typed.make_number(value, computed).value
        ):
            return Refusal(
                "type", f"operand `{name}` would have to be {value}, which {operand.dtype} can't hold"
            )
        if not operand.values.covers(point):
            return Refusal(
                "assume", f"operand `{name}` would have to be {value}, but is assumed within {operand.values}"
            )
    return None


def _add_tensors(bound: Bound) -> Bound:
    workload, instr, bindings, numbers = bound
    values = {name: typed.make_number(value, instr.operand(name).dtype) for name, value in numbers.items()}
    reads = {name: Access(f"{number.dtype}({number})", ()) for name, number in values.items()}
    statements = {
        read.tensor: Statement(read, "=", Number(values[name].value), instr.operand(name).dtype, {})
        for name, read in reads.items()
    }
    tensors = {**workload.tensors, **{name: Tensor(name, one.dtype, ()) for name, one in statements.items()}}
    points = {name: Interval(number.value, number.value) for name, number in values.items()}
    operands = tuple(replace(one, assumed=points.get(one.name, one.assumed)) for one in instr.operands)
    return Bound(
        replace(workload, statements=(*statements.values(), *workload.statements), tensors=tensors),
        replace(instr, operands=operands),
        [
            replace(
                one, accesses={**one.accesses, **reads}, offsets={**one.offsets, **dict.fromkeys(reads, 0)}
            )
            for one in bindings
        ],
        numbers,
    )
