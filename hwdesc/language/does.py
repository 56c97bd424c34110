"""Checks an instruction's `does`: one statement, or a block of them with its `let`s."""

from collections.abc import Mapping
from typing import NamedTuple

from hwdesc.errors import Error, Location
from hwdesc.language import limits, syntax
from hwdesc.language.report import Report, listed, mistake
from hwdesc.language.scope import Scope
from hwdesc.language.statements import Equation, Place, require_distinct
from hwdesc.model.chip import Operand
from hwdesc.model.expr import Statement


class Does(NamedTuple):
    statements: tuple[Statement, ...]
    lets: tuple[Operand, ...]
    places: tuple[list[Place], ...]  # of each statement


def check_does(
    node: syntax.Does,
    instr: syntax.Instr,
    operands: Mapping[str, Operand | None],
    scope: Scope,
    report: Report,
) -> Does:
    lines = [line for line in node.lines if isinstance(line, syntax.Statement)]
    if not lines or len(lines) > limits.STATEMENTS:
        raise mistake(f"`does` has from 1 to {limits.STATEMENTS} statements, not {len(lines)}", node.location)
    failures = report.failures
    lets: dict[str, Operand] = {}
    equations = []
    for line in node.lines:
        if isinstance(line, syntax.Statement):
            equations.append(Equation(line, {**operands, **lets}, "operand", scope, report))
        elif (name := line.name.text) in (*operands, *lets, *scope.values):
            raise scope.refuse_name(line.name, operands)
        else:
            lets[name] = Operand(name, *scope.type(line.type, limits.OPERAND_ELEMENTS))
    written = _check_targets([equation.places[0] for equation in equations], lets)
    first: dict[str, Place] = {}
    for equation, line in zip(equations, lines, strict=True):
        target, *reads = equation.places
        for read in reads:
            with report.recovering():
                require_distinct(read)
                if read.access.tensor == written.access.tensor:
                    _check_old_value(read, target, line.combiner)
                elif read.access.tensor not in lets:
                    _check_same_read(read, first.setdefault(read.access.tensor, read))
                elif read.is_table:
                    raise mistake(
                        f"a table must be an operand, and `{read.access.tensor}` is a `let`", read.location
                    )
                elif read.access.tensor not in first:
                    raise mistake(f"`{read.access.tensor}` is read before it is written", read.location)
        first[target.access.tensor] = target
    if report.failures > failures:
        raise Error
    used = {place.access.tensor for equation in equations for place in equation.places[1:]}
    declared = [one.name for one in instr.operands] + [
        one.name for one in node.lines if isinstance(one, syntax.Local)
    ]
    for name, location in declared:
        if name not in (*used, written.access.tensor):
            noun = "`let`" if name in lets else "operand"
            report.add(mistake(f"`does` never uses {noun} `{name}`", location))
    shapes = {name: array.shape for name, array in {**operands, **lets}.items() if array}
    statements = [equation.statement(_infer_extents(equation.places, shapes)) for equation in equations]
    for statement, equation in zip(statements, equations, strict=True):
        for read in equation.places[1:]:
            _check_bounds(read, shapes[read.access.tensor], statement)
    return Does(tuple(statements), tuple(lets.values()), tuple(one.places for one in equations))


def _infer_extents(
    places: list[Place], shapes: Mapping[str, tuple[int, ...]]
) -> dict[str, tuple[int, Location]]:
    """An index that never stands alone runs as far as its subscripts stay inside their operands."""
    axes = [
        axis
        for access, _, locations, _ in places
        for axis in zip(access.subscripts, shapes[access.tensor], locations, strict=True)
    ]
    known = {subscript.plain: extent for subscript, extent, _ in reversed(axes) if subscript.plain}
    found: dict[str, tuple[int, Location]] = {}
    while waiting := [axis for axis in axes if not known.keys() >= set(axis[0].indices)]:
        for subscript, extent, location in waiting:
            (index, factor), *others = (term for term in subscript.terms if term[0] not in known)
            if not others:
                low, high = subscript.span({**known, index: 1})
                fits = max(1 + (extent - 1 - high if factor > 0 else low) // abs(factor), 1)
                found[index] = min(
                    found.get(index, (fits, location)), (fits, location), key=lambda one: one[0]
                )
        if known.keys() >= found.keys():
            subscript, _, location = waiting[0]
            unknown = listed((index for index in subscript.indices if index not in known), "and")
            hint = "one of them must be a whole subscript somewhere, as `r` is in `w[o, r]`"
            raise mistake(f"the extents of {unknown} are unknown", location, hint)
        known |= {index: extent for index, (extent, _) in found.items()}
    return found


def _check_bounds(read: Place, shape: tuple[int, ...], statement: Statement) -> None:
    for subscript, extent, location in zip(read.access.subscripts, shape, read.subscripts, strict=True):
        low, high = subscript.span(statement.extents)
        if low < 0 or high >= extent:
            reach = f"`{subscript}` runs from {low} to {high}"
            raise mistake(f"{reach}, outside `{read.access.tensor}`, whose extent here is {extent}", location)


def _check_targets(targets: list[Place], lets: Mapping[str, Operand]) -> Place:
    """Each statement writes a `let` of its own, but for the last, whose target this returns."""
    *earlier, last = targets
    if last.access.tensor in lets:
        message = f"the last statement must write an operand, and `{last.access.tensor}` is a `let`"
        raise mistake(message, last.location)
    seen: dict[str, Place] = {}
    for target in earlier:
        if (name := target.access.tensor) not in lets:
            hint = "keep an intermediate result in a `let`, as in `let acc: i32[8]`"
            raise mistake(
                f"`{name}` is an operand, and only the last statement may write one", target.location, hint
            )
        if seen.setdefault(name, target) is not target:
            related = ("first written here", seen[name].location)
            raise mistake(f"`{name}` is written twice", target.location, related=related)
    return last


def _check_old_value(read: Place, target: Place, combiner: str) -> None:
    if combiner != "=" or read.access != target.access:
        hint = f"only the statement that writes it may read it, and only as `{target.access}`"
        if combiner != "=":
            hint = "`+=`, `max=` and `min=` already read its old value, so leave it out on the right"
        raise mistake(f"`does` reads `{read.access.tensor}`, which it writes", read.location, hint)


def _check_same_read(read: Place, first: Place) -> None:
    if first.entry_axes != read.entry_axes:
        message = f"the table `{read.access.tensor}` is looked up along other axes than before"
        raise mistake(message, read.location, "declare a second operand; both may be one tensor")
    if first.access != read.access:
        message = f"`{read.access.tensor}` is read as `{read.access}` and as `{first.access}`"
        raise mistake(message, read.location, "declare a second operand; both may be one tensor")
