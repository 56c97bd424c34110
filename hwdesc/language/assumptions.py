"""Checks an instruction's `assume`s: bounds on whole operands, and on the partial sums of its `does`."""

from collections.abc import Mapping
from dataclasses import replace
from math import inf, nextafter

from hwdesc.errors import Error, Location, suggest
from hwdesc.language import syntax
from hwdesc.language.does import Does
from hwdesc.language.report import Report, mistake
from hwdesc.language.scope import Scope
from hwdesc.language.sizes import limits_sizes
from hwdesc.model.chip import Operand, PartialSums
from hwdesc.model.dtypes import Interval
from hwdesc.model.expr import Statement

SUM = "sum"
_MIRRORED = {"<": ">", "<=": ">=", "==": "==", ">=": "<=", ">": "<"}


def check_assumptions(
    node: syntax.Instr, operands: dict[str, Operand | None], does: Does | None, scope: Scope, report: Report
) -> PartialSums | None:
    """Narrow the `operands` in place, and return what is assumed of the sums."""
    sums, written = None, does.statements[-1].target.tensor if does else None
    clauses = (clause for clause in node.clauses if isinstance(clause, syntax.Assume))
    comparisons = (one for clause in clauses for one in clause.comparisons if not limits_sizes(one, node))
    for left, comparator, right, location in comparisons:
        with report.recovering():
            if comparator == "!=":
                raise mistake("`assume` gives one interval, so it takes no `!=`", location)
            is_mirrored = _is_subject(right, operands) or isinstance(left, syntax.Number)
            if is_mirrored and not _is_subject(left, operands):
                left, comparator, right = right, _MIRRORED[comparator], left
            comparison = syntax.Comparison(left, comparator, right, location)
            if not _is_sum(left):
                operand = _narrow_operand(comparison, operands, written, scope)
                operands[operand.name] = operand
            elif does:
                sums = _narrow_sums(comparison, sums, _find_summing(node, does, left.location), scope)
    return sums


def _is_sum(node: syntax.Expr) -> bool:
    return isinstance(node, syntax.Call) and node.function == SUM


def _is_subject(node: syntax.Expr, operands: Mapping[str, Operand | None]) -> bool:
    return _is_sum(node) or (isinstance(node, syntax.Name) and node.text in operands)


def _narrow(values: Interval, comparator: str, bound: float, is_float: bool) -> tuple[float, float]:
    """The ends that one comparison leaves of an interval. They cross if nothing is left."""
    low, high = values.low, values.high
    below, above = (nextafter(bound, -inf), nextafter(bound, inf)) if is_float else (bound - 1, bound + 1)
    if comparator in ("<", "<=", "=="):
        high = min(high, below if comparator == "<" else bound)
    if comparator in (">", ">=", "=="):
        low = max(low, above if comparator == ">" else bound)
    return low, high


def _narrow_operand(
    node: syntax.Comparison, operands: Mapping[str, Operand | None], written: str | None, scope: Scope
) -> Operand:
    left, comparator, right, location = node
    if isinstance(left, syntax.Name) and left.text not in operands and left.text not in scope.values:
        raise mistake(f"unknown operand `{left.text}`", left.location, suggest(left.text, [*operands]))
    if not isinstance(left, syntax.Name) or left.text not in operands or _is_subject(right, operands):
        raise mistake(
            "`assume` compares a whole operand with a constant", location, "as in `assume a <= 127`"
        )
    if (operand := operands[left.text]) is None:
        raise Error
    if operand.name == written:
        raise mistake(f"`assume` is about inputs, and `{written}` is written", left.location)
    is_float = operand.dtype.is_float
    low, high = _narrow(operand.values, comparator, scope.number(right, whole=not is_float), is_float)
    if low > high:
        message = f"no value of `{operand.name}` meets this, since it already lies in {operand.values}"
        raise mistake(message, location)
    values = Interval(low, high)
    return replace(operand, assumed=None if values == operand.dtype.values else values)


def _find_summing(node: syntax.Instr, does: Does, location: Location) -> Statement:
    """The statement whose terms `sum` adds up."""
    statement, *others = does.statements
    if others or statement.combiner != "+=" or statement.dtype.is_float or statement.tables:
        raise mistake("`sum` needs a `does` that is one `+=` of integers, with no table", location)
    if any(isinstance(clause, syntax.Any) for clause in node.clauses):
        raise mistake("`sum` needs fixed sizes, and this instruction has an `any`", location)
    return statement


def _narrow_sums(
    node: syntax.Comparison, known: PartialSums | None, does: Statement, scope: Scope
) -> PartialSums:
    left, comparator, right, location = node
    assert isinstance(left, syntax.Call)
    runs: dict[str, int] = {}
    for argument in left.arguments:
        index, length = _read_run(argument, left, does, scope)
        if index in runs:
            raise mistake(f"`{index}` is listed twice", left.location)
        runs[index] = length
    if not runs:
        raise mistake("`sum` takes at least one index", left.location, "as in `sum(k)`")
    ordered = tuple((index, runs[index]) for index in does.reduction if index in runs)
    if known and known.runs != ordered:
        raise mistake("an instruction may bound only one `sum`, and this is a second", left.location)
    low, high = _narrow(known.values if known else does.dtype.values, comparator, scope.integer(right), False)
    if not low <= 0 <= high:
        raise mistake("a sum starts at 0, so its bounds must allow that", location)
    return PartialSums(ordered, Interval(low, high))


def _read_run(node: object, call: syntax.Call, does: Statement, scope: Scope) -> tuple[str, int]:
    """An index of the reduction, and how many of its steps are added up."""
    match node:
        case syntax.Name(index) if index in does.reduction:
            return index, does.extents[index]
        case syntax.Subscripted(index, (steps,)) if index in does.reduction:
            if (length := scope.integer(steps)) < 1 or does.extents[index] % length:
                message = (
                    f"the length of a group along `{index}` must divide its extent of {does.extents[index]}"
                )
                raise mistake(f"{message}, and {length} doesn't", steps.location)
            return index, length
    hint = "as in `sum(k)`, or `sum(k[2])` for each pair of terms"
    raise mistake("`sum` takes indices that `does` sums over", call.location, hint)
