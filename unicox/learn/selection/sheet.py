"""Reads a CSV file of timings as spreadsheets and scripts save it. `table` gives the cells their meaning."""

import csv
import gzip
import io
import math
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hwdesc.errors import Diagnostic, Error, Location

Value = int | float | str | None

MOST_BYTES = 64 << 20
MOST_LINES = 500_000
MOST_COLUMNS = 128

_REQUIRED = ("chip", "time")
_TITLE_LINES = 50
_NO_TIME = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "inf", "infinity"})
_TIME = re.compile(r"\+?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d+)?([eE][-+]?\d\d?)?", re.ASCII)
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,]\d{3})+", re.ASCII)
_THOUSANDS = {  # by whether the decimal mark is a comma
    False: re.compile(r"[1-9]\d{0,2}([,'\xa0\u202f]\d{3})+", re.ASCII),
    True: re.compile(r"[1-9]\d{0,2}([.'\xa0\u202f]\d{3})+", re.ASCII),
}


@dataclass(frozen=True)
class Sheet:
    """One entry for each row in `lines`, `chips`, `times` and every column. A failure's time is infinite."""

    path: Path
    lines: Sequence[int]
    chips: Sequence[str]
    times: Sequence[float]
    columns: dict[str, list[Value]]


def mistake(path: Path, line: int, message: str, hint: str | None = None) -> Diagnostic:
    return Diagnostic(message, Location(str(path), line), hint)


def quote(cell: str) -> str:
    """A cell for a message, shortened and with its control characters escaped."""
    return f"`{repr(cell[:60])[1:-1]}{'...' * (len(cell) > 60)}`"


def parse_number(cell: str) -> int | float | None:
    """The value of a plainly written number. `007` and `1_000` are names, and `16.0` is 16."""
    if not _NUMBER.fullmatch(cell):
        return None
    if cell.lstrip("-").isdigit():
        return int(cell)
    value = float(cell)
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


def read(path: Path) -> Sheet:
    lines = io.StringIO(_read_text(path), newline=None).readlines()
    start, delimiter = _find_header(path, lines)
    numbers, (header, *rows) = _parse_rows(path, lines, start, delimiter)
    if not rows:
        raise Error(mistake(path, start + 1, "the table has no rows under its header"))
    columns = _split_columns(path, numbers, header, rows)
    chips, times = columns.pop("chip"), columns.pop("time")
    if not columns:
        raise Error(mistake(path, start + 1, "no column beside `chip` and `time` tells the variants apart"))
    has_commas = _has_decimal_commas(path, numbers[1:], times, delimiter)
    return Sheet(
        path,
        numbers[1:],
        chips,
        [_parse_time(path, line, cell, has_commas) for line, cell in zip(numbers[1:], times, strict=True)],
        {name: _parse_values(cells, has_commas) for name, cells in columns.items()},
    )


def _read_text(path: Path) -> str:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            data = file.read(MOST_BYTES + 1)
        if len(data) > MOST_BYTES or max(data.count(b"\n"), data.count(b"\r")) > MOST_LINES:
            raise Error(f"`{path}` has more than {MOST_BYTES >> 20} MiB or {MOST_LINES:,} lines")
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        hint = "save it as CSV in UTF-8; a gzipped file's name must end in .gz"
        raise Error(Diagnostic(f"`{path}` is not UTF-8 text", hint=hint)) from None
    except (OSError, EOFError, zlib.error) as error:
        raise Error(f"can't read `{path}`: {getattr(error, 'strerror', None) or error}") from None


def _find_header(path: Path, lines: Sequence[str]) -> tuple[int, str]:
    """The first line that names the required columns, and the delimiter with which it does."""
    hint = "the header needs both, and a column for each parameter, as in `chip,tile,unroll,time`"
    for index, line in enumerate(lines[:_TITLE_LINES]):
        for delimiter in ",;\t|":
            names = {cell.strip().strip('"').strip().lower() for cell in line.split(delimiter)}
            if names.issuperset(_REQUIRED):
                return index, delimiter
    if any("\0" in line for line in lines[:1]):
        hint = "save it as CSV in UTF-8"
    raise Error(mistake(path, 1, "found no header with the columns `chip` and `time`", hint))


def _parse_rows(
    path: Path, lines: Sequence[str], start: int, delimiter: str
) -> tuple[list[int], list[list[str]]]:
    """The header and the rows, with their lines. Blank rows, comments and repeated headers are dropped."""
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    numbers: list[int] = []
    rows: list[list[str]] = []
    line = start + 1
    try:
        for cells in reader:
            row = [cell.strip() for cell in cells]
            is_comment = bool(row) and row[0].startswith("#") and not any(row[1:])
            if any(row) and not is_comment and [row] != rows[:1]:
                numbers.append(line)
                rows.append(row)
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise Error(mistake(path, line, f"can't read this row: {error}", "check its quotes")) from None
    return numbers, rows


def _split_columns(
    path: Path, lines: Sequence[int], header: Sequence[str], rows: Sequence[Sequence[str]]
) -> dict[str, list[str]]:
    """A first column without a name is a script's row numbers, and is dropped."""
    places: dict[str, int] = {}
    for place, written in enumerate(header):
        name = written.lower() if written.lower() in _REQUIRED else written
        if name and places.setdefault(name, place) != place:
            raise Error(mistake(path, lines[0], f"two columns are named {quote(name)}"))
    if len(places) > MOST_COLUMNS:
        raise Error(mistake(path, lines[0], f"the table has more than {MOST_COLUMNS} columns"))
    width = max(places.values(), default=0) + 1
    if not places.keys() >= set(_REQUIRED):
        raise Error(mistake(path, lines[0], "`chip` or `time` is inside a quoted cell of the header"))
    for line, row in zip(lines[1:], rows, strict=True):
        if len(row) < width or any(row[width:]):
            hint = "quote a cell that holds the delimiter, and leave a failed variant's time empty"
            raise Error(mistake(path, line, f"this row has {len(row)} cells, for {width} columns", hint))
    for place in range(1, width):
        if not header[place] and any(row[place] for row in rows):
            raise Error(mistake(path, lines[0], f"column {place + 1} has values but no name"))
    return {name: [row[place] for row in rows] for name, place in places.items()}


def _has_decimal_commas(path: Path, lines: Sequence[int], times: Sequence[str], delimiter: str) -> bool:
    """Whether the times' decimal mark is a comma. A mark that could also group thousands is refused."""
    commas, points = ([cell for cell in times if mark in cell] for mark in ",.")
    usual, other = (commas, points) if delimiter == ";" else (points, commas)
    marked = commas + points
    # Were all grouped alike, either reading would rank them the same.
    may_group = all(map(_GROUPED.fullmatch, other)) and any(map(str.isdigit, times))
    if other and (usual or may_group):
        cell = min(commas, points, key=len)[0] if usual else marked[0]
        hint = "save the times with one decimal mark, and no thousands separator"
        message = f"can't tell what the comma or point in the time {quote(cell)} means"
        raise Error(mistake(path, lines[times.index(cell)], message, hint))
    return bool(commas)


def _parse_time(path: Path, line: int, cell: str, has_commas: bool) -> float:
    if cell.lower() in _NO_TIME:
        return math.inf
    plain = cell.replace(",", ".") if has_commas else cell
    if not _TIME.fullmatch(plain) or not 1e-30 < float(plain) < 1e30:
        hint = "give a plain number above 0, with no unit, or leave it empty for a variant that failed"
        raise Error(mistake(path, line, f"can't use the time {quote(cell)}", hint))
    return float(plain)


def _parse_values(cells: Sequence[str], has_commas: bool) -> list[Value]:
    """Numbers if every cell of the column is one, and else the text as written. Empty is `None`."""
    plain = {cell: cell.replace(",", ".") if has_commas else cell for cell in set(cells) if cell}
    grouped = {cell: re.sub(r"\D", "", cell) for cell in plain if _THOUSANDS[has_commas].fullmatch(cell)}
    # `128,256` may be a pair, unless it stands beside the likes of `512` or `1,024`.
    if has_commas or len(grouped) < len(plain) or any(re.search(r"\D0", cell) for cell in grouped):
        plain |= grouped
    numbers = {cell: parse_number(text) for cell, text in plain.items()}
    if None in numbers.values():
        return [cell or None for cell in cells]
    return [numbers.get(cell) for cell in cells]
