"""A file's words, each with the definitions that it can see, and its outline. Any text has them."""

import os
from bisect import bisect
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from hwdesc.editing.words import Context, LineReader, Role, Word
from hwdesc.errors import Location
from hwdesc.language.blocks import split_body
from hwdesc.language.keywords import BODIES
from hwdesc.language.outline import Line, outline
from hwdesc.language.report import Hopeless, Report
from hwdesc.language.text import Text

OWN = Role.OPERAND, Role.CONSTANT, Role.LOCAL  # what only its instruction sees
_OUTLINED = "param", "instr", "memory", "counter", "chip", "target", "cost"


class Span(NamedTuple):
    start: Location
    end: Location


class Entry(NamedTuple):
    """A part of the outline. `kind` is its keyword or "operand", and `whole` takes in all lines under it."""

    name: str
    kind: str
    span: Span
    whole: Span
    children: list["Entry"]


class Document:
    """`words` are in the order of the text. `key` is the file's real path."""

    def __init__(self, text: Text, key: str) -> None:
        self.text, self.path, self.key = text, Path(text.file), key
        self.words: list[Word] = []
        self._lets: ChainMap[str, Word] = ChainMap()  # of an `emit`, which its `wait` sees
        with suppress(Hopeless):
            self._add_block(outline(text, Report()), "file", ChainMap(), None)
        self.declarations: dict[tuple[Role, str], list[Word]] = {}
        for word in self.words:
            if word.is_definition and word.role not in OWN:
                self.declarations.setdefault((word.role, word.text), []).append(word)
        self.uses = [word for word in self.words if word.role is Role.FILE]

    def find_word(self, offset: int) -> Word | None:
        """The word that a cursor at this offset touches."""
        at = bisect(self.words, offset, key=lambda word: word.start)
        return self.words[at - 1] if at and offset <= self.words[at - 1].end else None

    def locate(self, word: Word) -> Span:
        return Span(self.text.locate(word.start), self.text.locate(word.end))

    def list_entries(self) -> list[Entry]:
        top: list[Entry] = []
        end = -1
        for word in self.words:
            context = word.context
            if word is context.subject and context.keyword in _OUTLINED:
                whole = Span(self.text.locate(context.line.start), self.text.locate(_find_end(context.line)))
                entry = Entry(word.text, context.keyword, self.locate(word), whole, [])
                (top[-1].children if word.start < end else top).append(entry)
                end = max(end, _find_end(context.line))
            elif word.role is Role.OPERAND and word.start < end:
                span = self.locate(word)
                top[-1].children.append(Entry(word.text, "operand", span, span, []))
        return top

    def _add_block(
        self, lines: Sequence[Line], parent: str, scope: ChainMap[str, Word], subject: Word | None
    ) -> None:
        for line in lines:
            keyword = line.keyword
            if parent in BODIES and not (keyword in BODIES[parent] and split_body(line).keyword):
                keyword = ""
            if keyword in BODIES:
                self._add_body(line, parent, scope, subject)
                continue
            inner = ChainMap() if parent == "file" else scope.new_child() if keyword == "for" else scope
            if parent == "file":
                self._lets = inner.new_child()
            context = Context(line, keyword, parent, inner, subject)
            self._add_words(LineReader(context).read())
            self._add_block(line.children, parent if parent in BODIES else keyword, inner, context.subject)

    def _add_body(self, line: Line, parent: str, scope: ChainMap[str, Word], subject: Word | None) -> None:
        keyword, rest = line.keyword, split_body(line)
        self._add_words(
            LineReader(Context(line._replace(code=keyword), keyword, parent, scope, subject)).read()
        )
        inner = self._lets if keyword in ("emit", "wait") else scope.new_child()
        self._add_block([rest] if rest.code else line.children, keyword, inner, subject)

    def _add_words(self, words: Iterator[Word]) -> None:
        for word in words:
            self.words.append(word)
            if word.role is Role.INDEX:
                word.context.scope.maps[-1].setdefault(name_index(word.text), word)
            elif word.is_definition and word.role in OWN:
                word.context.scope.setdefault(word.text, word)


def name_index(name: str) -> str:
    """An index's key in a scope, since an operand may have the same name."""
    return f"[{name}]"


def read_document(text: Text) -> Document:
    return _index(text, os.path.realpath(text.file))


_index = lru_cache(maxsize=256)(Document)


def _find_end(line: Line) -> int:
    return _find_end(line.children[-1]) if line.children else line.start + len(line.code)
