"""The outline of a file: comments dropped, lines joined inside brackets, and nested by indentation.

What a line says is left to `parser`. Taking lines apart first lets one syntax error spoil one line.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from hwdesc.errors import Error
from hwdesc.language import keywords, limits
from hwdesc.language.report import Hopeless, Report, mistake
from hwdesc.language.text import Text

_TAB = 4
_PAIRS = {"(": ")", "[": "]"}
_STRING_OR_COMMENT = re.compile(r'("[^"\n]*"?)|#.*')
_NEXT_LINE = re.compile(r"^[^\S\n]*(?=\S)", re.MULTILINE)
_LANDMARK = re.compile(r'"[^"\n]*"?|[()\[\]\n]')
# No bracket can hold a keyword and then another word, so there a bracket was left open.
_FRESH_START = re.compile(rf'[ \t]*({"|".join(keywords.STARTS)})[ \t]+[\w"]')


class Line(NamedTuple):
    """`code` begins at the offset `start` of the file. `flaw` is a mistake in its brackets or indentation."""

    code: str
    start: int
    flaw: Error | None
    children: list["Line"]

    @property
    def keyword(self) -> str:
        """Its first word, if it starts with one."""
        return re.split(r"\W", self.code, maxsplit=1)[0]

    @property
    def characters(self) -> int:
        return len(self.code) + sum(child.characters for child in self.children)


def outline(text: Text, report: Report) -> list[Line]:
    """The lines at the top of a file, each with those indented under it."""
    top: list[Line] = []
    lines = list(_lines(text))
    blocks = [(min((indent for indent, _ in lines), default=0), top)]
    for indent, line in lines:
        if top and indent > blocks[-1][0]:
            blocks.append((indent, blocks[-1][1][-1].children))
        while len(blocks) > 1 and indent <= blocks[-2][0]:
            blocks.pop()
        if len(blocks) > limits.NESTING:
            report.add(mistake(f"blocks nest more than {limits.NESTING} deep", text.locate(line.start)))
            raise Hopeless
        if indent != blocks[-1][0]:
            flaw = mistake("this line's indentation matches no block above it", text.locate(line.start))
            line = line._replace(flaw=flaw)
        blocks[-1][1].append(line)
    return top


def find_comments(text: Text) -> list[re.Match[str]]:
    return [found for found in _STRING_OR_COMMENT.finditer(text.content) if not found[1]]


def measure_width(characters: str) -> int:
    """The columns that the start of a line takes."""
    return len(characters.expandtabs(_TAB))


def _lines(text: Text) -> Iterator[tuple[int, Line]]:
    code = _STRING_OR_COMMENT.sub(lambda found: found[1] or " " * len(found[0]), text.content)
    end = 0
    while margin := _NEXT_LINE.search(code, end):
        start = margin.end()
        end, flaw = _end_of_line(code, start, text)
        yield measure_width(margin[0]), Line(code[start:end].rstrip(), start, flaw, [])


def _end_of_line(code: str, start: int, text: Text) -> tuple[int, Error | None]:
    """The first line break outside brackets. A bracket of the wrong kind is left for the parser to find."""
    opened: list[int] = []
    end = len(code)
    for landmark in _LANDMARK.finditer(code, start):
        if landmark[0] in _PAIRS:
            opened.append(landmark.start())
        elif landmark[0] in _PAIRS.values():
            del opened[-1:]
        elif landmark[0] == "\n" and (not opened or _FRESH_START.match(code, landmark.end())):
            end = landmark.start()
            break
    if not opened:
        return end, None
    bracket = code[opened[-1]]
    hint = f"a `{_PAIRS[bracket]}` is missing"
    return end, mistake(f"this `{bracket}` is never closed", text.locate(opened[-1]), hint)
