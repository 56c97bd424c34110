"""How commands answer: results on standard output, mistakes on standard error, and the exit status."""

import json
import math
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import typer

from hwdesc.errors import Diagnostic, Error

FINDING, BAD_CALL, INTERRUPTED = 1, 2, 130
SIMULATED_TOTAL = "The simulated total leaves out the processor's work, unless the `counter` counts that."
_LONGEST_RULE = 120  # in a pipe or a file, where one long reason would stretch every rule


class BadCall(Error):
    """A mistake on the command line itself, rather than in a file that it names."""


@contextmanager
def report_errors(as_json: bool, **empty: Any) -> Iterator[None]:
    """End the program on a user's mistake. `empty` is the command's JSON object without any results."""
    try:
        yield
    except Error as error:
        print_mistakes(error.diagnostics)
        if as_json:
            print_json(**empty, errors=[as_row(diagnostic) for diagnostic in error.diagnostics])
        raise typer.Exit(BAD_CALL if isinstance(error, BadCall) else FINDING) from None


@contextmanager
def blame_call(unless: bool = False) -> Iterator[None]:
    """Treat an error as a mistake on the command line."""
    try:
        yield
    except Error as error:
        if unless:
            raise
        raise BadCall(*error.diagnostics) from None


def as_row(diagnostic: Diagnostic) -> dict[str, str | int | None]:
    place = {key: getattr(diagnostic.location, key, None) for key in ("file", "line", "column")}
    return {**place, "message": diagnostic.message, "hint": diagnostic.hint}


def print_mistakes(diagnostics: Iterable[Diagnostic]) -> None:
    for diagnostic in diagnostics:
        print(diagnostic, file=sys.stderr)


def print_json(**fields: Any) -> None:
    print(json.dumps(_with_nulls(fields)))


def _with_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_nulls(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_nulls(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def escape(text: str) -> str:
    """Escape control characters, so that a terminal shows them and obeys none."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def say(message: str) -> None:
    print(escape(message), file=sys.stderr)


def format_count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def duration(seconds: float | None = None, cycles: int | None = None) -> str:
    if cycles:
        return f"{cycles:,} simulated cycles"
    if not seconds:
        return "-"
    for unit, size in ("s", 1), ("ms", 1e-3):
        if seconds >= size:
            return f"{seconds / size:.4g} {unit}"
    return f"{seconds * 1e6:.4g} us"


def format_forecast(
    cycles: int | None, unit_cycles: int | None, seconds: float | None, joules: float | None
) -> dict[str, str]:
    """The cells of those figures that are known, by their column."""
    cells = {
        "time": seconds and duration(seconds),
        "cycles": cycles and f"{cycles:,}",
        "unit cycles": None if unit_cycles is None else f"{unit_cycles:,}",
        "energy": None if joules is None else f"{joules * 1e6:,.4g} uJ",
    }
    return {column: cell for column, cell in cells.items() if isinstance(cell, str)}


def print_table(
    header: Sequence[str], *sections: Iterable[Sequence[str]], numbers: Collection[str] = ()
) -> None:
    """Print cells as plain text, never as markup. The columns named in `numbers` align to the right."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.HORIZONTALS, show_edge=False, pad_edge=False, collapse_padding=True)
    for title in header:
        justify: Literal["left", "right"] = "right" if title in numbers else "left"
        table.add_column(Text(escape(title)), justify=justify, overflow="fold")
    for section in sections:
        for row in section:
            table.add_row(*(Text(escape(cell)) for cell in row))
        table.add_section()
    # In a pipe or a file, a row stays on one line.
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    with console.capture() as captured:
        console.print(table)
    lines = (line.rstrip() for line in captured.get().splitlines())
    longest = None if sys.stdout.isatty() else _LONGEST_RULE
    print("\n".join(line[:longest] if len(set(line)) == 1 else line for line in lines))
