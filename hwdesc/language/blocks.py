"""Builds a file's syntax tree from its outline: which lines may stand under which.

A line that can't be parsed is reported and becomes `Broken`, so later stages know what they lack.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

from hwdesc.errors import Diagnostic, Error, Location, suggest
from hwdesc.language import syntax
from hwdesc.language.keywords import LINES
from hwdesc.language.outline import Line, outline
from hwdesc.language.parser import HINTS, parse
from hwdesc.language.report import Hopeless, Report, listed, mistake, reporting
from hwdesc.language.text import Text

_CLAUSES = {syntax.Instr: LINES["instr"], syntax.Chip: LINES["chip"]}
_WITH_OPERANDS = {"emit": syntax.Emit, "config": syntax.Config, "wait": syntax.Wait}
_FIRST_WORDS = re.compile(r"(\w*)\s*(\w*)")


@lru_cache(maxsize=64)  # many chips use one instruction set
def declarations(text: Text) -> tuple[tuple[syntax.Declaration, ...], tuple[Diagnostic, ...]]:
    """A file's syntax tree and its syntax errors."""
    report = Report()
    nodes: tuple[syntax.Declaration, ...] = (syntax.Broken(None, None),)
    with suppress(Hopeless):
        nodes = _Blocks(text, report).block(outline(text, report), "file")
    return nodes, tuple(report.diagnostics)


def find_rules(text: Text) -> dict[int, str]:
    """The grammar's rule for each line, by the offset at which it applies. Raises any syntax errors."""
    with reporting() as report:
        blocks = _Blocks(text, report)
        blocks.block(outline(text, report), "file")
    return blocks.rules


def split_body(line: Line) -> Line:
    """What follows the line's keyword, as a line of its own."""
    rest = line.code.removeprefix(line.keyword).lstrip()
    return line._replace(code=rest, start=line.start + len(line.code) - len(rest))


class _Blocks:
    def __init__(self, text: Text, report: Report) -> None:
        self.text = text
        self.report = report
        self.rules: dict[int, str] = {}

    def block(self, lines: list[Line], parent: str) -> tuple[Any, ...]:
        nodes: list[Any] = []
        for line in lines:
            keyword, name = _first_words(line)
            try:
                nodes.append(self.clause(line, keyword, parent))
            except Error as error:
                self.report.add(error)
                broken = syntax.Broken(keyword if keyword in LINES[parent] else None, name)
                if broken.keyword is None and nodes and keyword in _CLAUSES.get(type(nodes[-1]), ()):
                    # Only its indentation is missing, so the block above doesn't lack the clause.
                    nodes[-1] = nodes[-1]._replace(clauses=(*nodes[-1].clauses, broken))
                else:
                    nodes.append(broken)
        return tuple(nodes)

    def clause(self, line: Line, keyword: str, parent: str) -> Any:
        if keyword and keyword not in LINES[parent]:
            raise _misplaced(keyword, parent, self.text.locate(line.start))
        if not keyword:
            first = line.code[0]
            found = f"`{first}`" if first.isascii() and first.isprintable() else f"U+{ord(first):04X}"
            hint = HINTS.get(first)
            message = f"expected {listed(LINES[parent])}, found {found}"
            raise mistake(message, self.text.locate(line.start), hint)
        if keyword == "does":
            return syntax.Does(self.body(line, keyword, self.statement), self.text.locate(line.start))
        if keyword in _WITH_OPERANDS:
            return _WITH_OPERANDS[keyword](self.body(line, keyword, self.step), self.text.locate(line.start))
        if keyword in ("enter", "leave"):
            return syntax.Around(keyword, self.body(line, keyword, self.step))
        if keyword in ("compiler", "runner"):
            return self.parsed("tool", line)
        node = self.parsed(keyword, line, has_block=keyword in LINES)
        if keyword == "instr":
            return node._replace(clauses=self.block(line.children, keyword), characters=line.characters)
        if keyword == "chip":
            return node._replace(clauses=self.block(line.children, keyword))
        return node

    def body(self, line: Line, keyword: str, read: Callable[[Line], Any]) -> tuple[Any, ...]:
        if line.flaw:
            raise line.flaw
        if (inline := split_body(line)).code:
            return self.lines([inline], read)
        if not line.children:
            noun = "statement" if keyword == "does" else "step"
            hint = f"write one {noun} after it, or several indented under it"
            raise mistake(f"`{keyword}` has no {noun}s", self.text.locate(line.start), hint)
        return self.lines(line.children, read)

    def lines(self, lines: list[Line], read: Callable[[Line], Any]) -> tuple[Any, ...]:
        steps = []
        for line in lines:
            with self.report.recovering():
                steps.append(read(line))
        if len(steps) < len(lines):
            raise Error
        return tuple(steps)

    def statement(self, line: Line) -> syntax.Local | syntax.Statement:
        keyword, name = _first_words(line)
        return self.parsed("local" if keyword == "let" and name else "statement", line)

    def step(self, line: Line) -> syntax.Step:
        keyword, name = _first_words(line)
        if keyword == "for" and name:
            loop = self.parsed("loop", line, has_block=True)
            if not line.children:
                raise mistake("`for` has no steps indented under it", self.text.locate(line.start))
            return loop._replace(body=self.lines(line.children, self.step), characters=line.characters)
        return self.parsed("let" if keyword == "let" and name else "step", line)

    def parsed(self, rule: str, line: Line, has_block: bool = False) -> Any:
        if line.flaw:
            raise line.flaw
        self.rules[line.start] = rule
        node = parse(rule, line.code, lambda offset: self.text.locate(line.start + offset))
        if line.children and not has_block:
            message = "this line is indented, but the line above opens no block"
            hint = "a line may break only inside brackets"
            raise mistake(message, self.text.locate(line.children[0].start), hint)
        return node


def _first_words(line: Line) -> tuple[str, str]:
    found = _FIRST_WORDS.match(line.code)
    assert found
    return found[1], found[2]


def _misplaced(word: str, parent: str, location: Location) -> Error:
    for home, keywords in LINES.items():
        if word in keywords:
            place = "at the top of a file, not indented" if home == "file" else f"indented under `{home}`"
            return mistake(f"`{word}` belongs {place}", location)
    hint = suggest(word[:40], LINES[parent]) or f"expected {listed(LINES[parent])}"
    return mistake(f"unknown {'declaration' if parent == 'file' else 'clause'} `{word[:40]}`", location, hint)
