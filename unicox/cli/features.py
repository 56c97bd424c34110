"""`unicox features`: each instruction's vector, as a table, JSON or CSV."""

import csv
import math
import shutil
import sys
from collections.abc import Mapping, Sequence
from typing import Annotated

import typer

import hwdesc
from unicox.cli import arguments, output

Rows = Mapping[str, Sequence[float]]


def features(
    chips: arguments.Chips,
    as_json: arguments.Json = False,
    as_csv: Annotated[
        bool, typer.Option("--csv", help="Print CSV, with a line for each instruction.")
    ] = False,
    schema: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Print an earlier version of the vector.")
    ] = None,
) -> None:
    """Print each instruction's hardware features, for cost models."""
    with output.report_errors(as_json, rows={}):
        if as_json and as_csv:
            raise output.BadCall("give either --json or --csv")
        loaded = _load_distinct(chips)
        with output.blame_call():
            tables = [hwdesc.features(chip, schema) for chip in loaded]
    names, schema = list(tables[0].names), tables[0].schema
    rows = {
        f"{chip.name}/{instr}": [float(value) for value in vector]
        for chip, table in zip(loaded, tables, strict=True)
        for instr, vector in table.rows.items()
    }
    if as_json:
        output.print_json(schema=schema, names=names, rows=rows)
    elif as_csv:
        _print_csv(schema, names, rows)
    else:
        _print_tables(names, rows)
        print(f"Schema {schema}, {output.format_count(len(rows), 'instruction')}; ? is unknown.")


def _load_distinct(given: Sequence[str]) -> "list[hwdesc.Chip]":
    chips: dict[str, hwdesc.Chip] = {}
    for chip in map(arguments.load_chip, given):
        if chips.setdefault(chip.name, chip) != chip:
            raise output.BadCall(f"two different chips are named `{chip.name}`; rename one")
    return list(chips.values())


def _print_csv(schema: int, names: Sequence[str], rows: Rows) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["chip", "instr", "schema", *names])
    for key, vector in rows.items():
        chip, _, instr = key.rpartition("/")
        values = ("" if math.isnan(value) else value for value in vector)
        writer.writerow([_as_text(chip), _as_text(instr), schema, *values])


def _as_text(name: str) -> str:
    """A spreadsheet takes a cell for a formula by its first character; an apostrophe keeps it text."""
    name = output.escape(name)
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name


def _print_tables(names: Sequence[str], rows: Rows) -> None:
    """Features run down the page, and instructions across it, as many at a time as fit."""
    room = shutil.get_terminal_size().columns - max(map(len, names))
    across = max(room // (max([12, *map(len, rows)]) + 3), 1)
    for start in range(0, len(rows), across):
        keys = list(rows)[start : start + across]
        lines = [[name, *(_format_number(rows[key][i]) for key in keys)] for i, name in enumerate(names)]
        output.print_table(["feature", *keys], lines, numbers=keys)
        print()


def _format_number(value: float) -> str:
    return "?" if math.isnan(value) else f"{value:.0f}" if value.is_integer() else f"{value:.4g}"
