"""Cuts a text into pieces and tells the kind of each, for whoever colours it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from hwdesc.editing.documents import Document
from hwdesc.editing.vocabulary import VOCABULARY
from hwdesc.editing.words import NAME, NUMBER, STRING, Role, Word

_PIECE = re.compile(
    rf"(?P<comment>#.*)|(?P<string>{STRING})|(?P<number>{NUMBER})|(?P<operator>m(ax|in)=|[-+*/<>=!&|^@]+|\.\.)"
    rf"|(?P<name>{NAME})|(?P<space>\s+)|(?P<punctuation>.)",
    re.ASCII,
)
_KINDS = {
    **dict.fromkeys((Role.INSTR, Role.FUNCTION), "function"),
    **dict.fromkeys((Role.CHIP, Role.MEMORY, Role.TARGET), "hardware"),
    Role.PARAM: "param",
    Role.OPERAND: "operand",
    Role.ATTRIBUTE: "attribute",
}
_OWN_KINDS = {  # of the language's own words
    **dict.fromkeys((Role.KEYWORD, Role.MARK), "keyword"),
    Role.FUNCTION: "built-in",
    Role.UNIT: "unit",
    Role.CHOICE: "choice",
}


class Piece(NamedTuple):
    start: int
    text: str
    kind: str


def list_pieces(document: Document) -> Iterator[Piece]:
    """Together they are the whole text. An operand that is called `cost` is no keyword."""
    words = {word.start: word for word in document.words}
    for found in _PIECE.finditer(document.text.content):
        word = words.get(found.start()) if found["name"] else None
        yield Piece(found.start(), found[0], _classify(word) if word else found.lastgroup or "")


def _classify(word: Word) -> str:
    if word.role in _OWN_KINDS and word.text in VOCABULARY[word.role]:
        return _OWN_KINDS[word.role]
    if word.role in (Role.TYPE, Role.FUNCTION, Role.VALUE) and word.text in VOCABULARY[Role.TYPE]:
        return "type"
    return _KINDS.get(word.role, "name")
