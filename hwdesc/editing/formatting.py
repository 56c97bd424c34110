"""Writes a file in the one style of `spec/language.md`. Only white space and spare commas change.

`layout` gives the rows of code. Here the comments return to their rows, and the blank rows are settled.
"""

from bisect import bisect
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from hwdesc.editing.layout import Margins, Row, lay_out
from hwdesc.errors import Location
from hwdesc.language import blocks, limits
from hwdesc.language.outline import find_comments, measure_width
from hwdesc.language.report import mistake
from hwdesc.language.text import Text, read_text

_TOP: Margins = ((0, 0),)
_WIDEST_ALIGNED = 60  # columns of code; a wider row doesn't push its neighbours' comments along


def format_file(path: Path, unsaved: bytes | None = None) -> str:
    """The file's text in the one style. Raises `hwdesc.Error` with its syntax errors; no others matter."""
    text = read_text(path, unsaved)
    paragraphs = _split_paragraphs(_add_comments(lay_out(text), text))
    formatted = "\n".join("".join(_format_rows(rows)) for rows in paragraphs)
    if formatted != text.content:
        _require_same(text, Text(formatted, text.file))
    return formatted


def _add_comments(code: dict[int, Row], text: Text) -> dict[int, Row]:
    rows, numbers = dict(code), sorted(code)
    columns: dict[int, int] = {}  # of the comments that stand beside code, or continue one that does
    for comment in find_comments(text):
        place = text.locate(comment.start())
        number, column = place.line, measure_width(place.text[: place.column - 1])
        if number in code:
            columns[number] = column
        elif columns.get(number - 1) == column:
            rows[number], columns[number] = Row("", rows[number - 1].margins, continues_comment=True), column
        else:
            at = bisect(numbers, number)
            above, below = (code[numbers[n]] if 0 <= n < len(numbers) else None for n in (at - 1, at))
            rows[number] = _indent_comment(column, above, below)
        rows[number].comment = comment[0].rstrip()
    return rows


def _indent_comment(column: int, above: Row | None, below: Row | None) -> Row:
    """A comment stands like the code below it, unless it is indented as a block that ends there."""
    margins = below.margins if below else _TOP
    around = above.margins if above else ()
    for depth in range(len(around), len(margins), -1):
        if around[depth - 1][0] <= column:
            return Row("", around[:depth], column=around[depth - 1][1])
    return Row("", margins, column=len(below.code) - len(below.code.lstrip()) if below else 0)


def _split_paragraphs(rows: dict[int, Row]) -> list[list[Row]]:
    """Blank rows stay, but for those that start a block. One surrounds each block at the top of the file."""
    paragraphs: list[list[Row]] = [[]]
    for number, row in sorted(rows.items()):
        last = paragraphs[-1]
        is_top = len(row.margins) == 1
        if (last and number - 1 not in rows and not last[-1].opens_block) or (
            last and is_top and len(last[-1].margins) > 1
        ):
            paragraphs.append([])
        elif is_top and row.opens_block and row.code[0].isalpha():
            taken = [at for at, one in enumerate(last, 1) if one.code or one.continues_comment]
            end = max(taken, default=0)
            paragraphs[-1:] = last[:end], last[end:]  # the comments just above a block belong to it
        paragraphs[-1].append(row)
    return [paragraph for paragraph in paragraphs if paragraph]


def _format_rows(paragraph: list[Row]) -> Iterator[str]:
    """The comments beside neighbours in one block start in one column."""
    column = 0
    for _, group in groupby(paragraph, lambda row: len(row.margins)):
        rows = list(group)
        widest = max((len(row.code) for row in rows if len(row.code) <= _WIDEST_ALIGNED), default=0)
        for row in rows:
            if row.code:
                column = max(widest, len(row.code)) + 2
            elif not row.continues_comment:
                column = row.column
            yield f"{row.code.ljust(column)}{row.comment}\n" if row.comment else f"{row.code}\n"


def _require_same(old: Text, new: Text) -> None:
    """Added spaces can take a text past a limit. Nothing else should ever be caught here."""
    if len(new.content.encode()) > limits.FILE_BYTES or _list_contents(old) != _list_contents(new):
        hint = "a statement or the file may be close to its greatest length; shorten it"
        raise mistake("this file would not read the same once formatted", Location(old.file), hint)


def _list_contents(text: Text) -> tuple[object, list[str]]:
    return _strip_places(blocks.declarations(text)), [comment[0].rstrip() for comment in find_comments(text)]


def _strip_places(node: object) -> object:
    """A syntax tree without what depends on its layout."""
    if isinstance(node, tuple | list):
        fields = getattr(node, "_fields", [None] * len(node))
        parts = zip(fields, node, strict=True)
        return type(node), [
            _strip_places(part) for field, part in parts if field not in ("location", "characters")
        ]
    return node
