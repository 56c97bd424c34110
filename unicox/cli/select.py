"""`unicox select`: code variants for a chip, from their timings on other chips."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hwdesc.errors import Diagnostic
from unicox.cli import arguments, output

if TYPE_CHECKING:
    from unicox.learn.selection.sheet import Sheet, Value

Row = Mapping[str, "Value"]


def select(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="TABLE", help="A CSV file with the columns `chip`, `time` and one for each parameter."
        ),
    ],
    chip: Annotated[str, typer.Option("--for", metavar="CHIP", help="The chip to choose for.")] = "host",
    top: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="List the N unmeasured variants that are most worth measuring."
        ),
    ] = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option(
            "--input",
            metavar="COLUMN[=VALUE]",
            help="Choose separately for each value of this column, or for one value. May be repeated.",
        ),
    ] = None,
    strategy: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="Which hardware features decide how alike two chips are: blend, all, distinct, correlated, "
            "forward or none.",
        ),
    ] = "blend",
    seed: arguments.Seed = 0,
    as_json: arguments.Json = False,
) -> None:
    """Choose among code variants for a chip, from their timings on other chips."""
    from unicox.learn.selection import advice, sheet, strategies

    with output.report_errors(as_json, rows=[]):
        arguments.require(strategy, strategies.STRATEGIES, "`select` has no strategy")
        if not os.path.exists(file) or os.path.isdir(file):
            raise output.BadCall(f"`{file}` is not a file")
        target, timings = arguments.load_chip(chip), sheet.read(file)
        found = advice.advise(timings, target, _parse_inputs(inputs or (), timings), top, strategy, seed)

    rows = found.proposed if top else found.best
    if as_json:
        output.print_json(
            rows=rows,
            best=found.best,
            measured=found.measured,
            weights=found.weights,
            features=found.features,
        )
    elif found.best:
        _print_rows(rows or found.best)
    sources = ", ".join(f"{name} {weight:.0%}" for name, weight in found.weights.items())
    output.say(f"{target.name}: {output.format_count(found.measured, 'measurement')}; learnt from {sources}")
    if found.features:
        output.say(f"weighed by {', '.join(found.features)}")
    for key in found.hopeless:
        place = " for " + ", ".join(f"{name} = {value}" for name, value in key.items()) if key else ""
        output.say(f"warning: every variant failed{place}")
    if found.disjoint:
        output.say("warning: no two chips share a variant; is a column a note or a row number?")
    if top and not rows:
        output.say("nothing is left to measure" + ", so this is the best" * bool(found.best and not as_json))


def _parse_inputs(given: Sequence[str], timings: "Sheet") -> "dict[str, list[Value]]":
    """The columns that describe the input, each with the values asked for."""
    from unicox.learn.selection import sheet

    inputs: dict[str, list[Value]] = {}
    for written in given:
        name, has_value, cell = (written, "", "") if written in timings.columns else written.partition("=")
        if name not in timings.columns:
            hint = f"it has {', '.join(map(sheet.quote, timings.columns))}"
            raise output.BadCall(Diagnostic(f"the table has no parameter {sheet.quote(name)}", hint=hint))
        values, column = inputs.setdefault(name, []), timings.columns[name]
        if not has_value:
            continue
        if cell and any(isinstance(value, str) for value in column):
            if cell not in column:
                raise output.BadCall(f"no row has {sheet.quote(cell)} as its {sheet.quote(name)}")
            values.append(cell)
        elif (number := sheet.parse_number(cell)) is not None:
            values.append(number)
        else:
            raise output.BadCall(f"can't use {sheet.quote(cell)} as a value of {sheet.quote(name)}")
    if len(inputs) == len(timings.columns):
        hint = "leave at least one column out of --input"
        raise output.BadCall(Diagnostic("no column is left to tell the variants apart", hint=hint))
    return inputs


def _print_rows(rows: Sequence[Row]) -> None:
    numbers = [name for name in rows[0] if not any(isinstance(row[name], str) for row in rows)]
    cells = [["" if value is None else str(value) for value in row.values()] for row in rows]
    output.print_table(list(rows[0]), cells, numbers=numbers)
