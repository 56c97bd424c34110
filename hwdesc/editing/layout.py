"""Lays out a file's code: indents its blocks and lines up its clauses. `formatting` adds the comments."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from hwdesc.editing.spacing import INDENT, space_tokens
from hwdesc.language.blocks import find_rules, split_body
from hwdesc.language.outline import Line, measure_width, outline
from hwdesc.language.parser import list_tokens
from hwdesc.language.report import Report
from hwdesc.language.text import Text

_TOOLS = "compiler", "runner", "counter"  # the only clauses of a chip that line up

Margins = tuple[tuple[int, int], ...]


@dataclass
class Row:
    """A row of the new text. `margins` are the old and the new indentation of each block around it."""

    code: str
    margins: Margins
    opens_block: bool = False
    comment: str = ""
    column: int = 0  # of the comment
    continues_comment: bool = False


def lay_out(text: Text) -> dict[int, Row]:
    """The rows that hold code, by their numbers in the text. Raises its syntax errors."""
    layout = _Layout(text)
    layout.add_block(outline(text, Report()), "file", (), 0)
    return layout.rows


class _Layout:
    def __init__(self, text: Text) -> None:
        self._text, self._rules = text, find_rules(text)
        self._widths_above: set[int] = set()
        self.rows: dict[int, Row] = {}

    def add_block(self, lines: Sequence[Line], parent: str, outer: Margins, indent: int) -> None:
        widths = set()
        for is_aligned, group in groupby(lines, lambda line: _lines_up(line, parent)):
            run = list(group)
            width = self._choose_width(run) if is_aligned else 0
            widths.add(width)
            for line in run:
                start = self._text.locate(line.start)
                self._add_line(line, (*outer, (measure_width(start.text[: start.column - 1]), indent)), width)
        if parent == "instr":
            self._widths_above = widths

    def _choose_width(self, run: Sequence[Line]) -> int:
        """The room for a keyword. Clauses that already line up with the instruction above stay so."""
        least = max(len(line.keyword) for line in run) + 1
        written = {split_body(line).start - line.start for line in run}
        return max(least, *written) if len(written) == 1 and written <= self._widths_above else least

    def _add_line(self, line: Line, margins: Margins, width: int) -> None:
        indent, first = margins[-1][1], self._text.locate(line.start).line
        is_body = line.start not in self._rules
        parsed = split_body(line) if is_body else line
        lead = " " * indent + (line.keyword.ljust(width) if is_body else "")
        rows = {1: lead.rstrip()}
        if parsed.code:
            tokens = list_tokens(self._rules[parsed.start], parsed.code)
            if width and not is_body:
                lead, tokens = lead + line.keyword.ljust(width), tokens[1:]
            rows = space_tokens(tokens, lead, INDENT * (1 + bool(line.children)))
        for number, code in rows.items():
            self.rows[first + number - 1] = Row(code, margins, bool(line.children))
        levels = 2 if is_body and parsed.code else 1  # a `for` right after `emit` is a level of its own
        self.add_block(line.children, line.keyword, margins, indent + INDENT * levels)


def _lines_up(line: Line, parent: str) -> bool:
    return bool(split_body(line).code) if parent == "instr" else parent == "chip" and line.keyword in _TOOLS
