"""Tells what each name in a line is there for.

It goes by a name's neighbours and not by the grammar, so it also reads a line that is half typed.
"""

import re
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum, auto

from hwdesc.language.assumptions import SUM
from hwdesc.language.attributes import Choice
from hwdesc.language.chips import ATTRIBUTES
from hwdesc.language.keywords import MARKS
from hwdesc.language.outline import Line

STRING = r'"[^"\n]*"?'  # whose end may still be missing
NUMBER = r"0x[0-9A-Fa-f]+|\d+(?:\.\d+)?(?:[eE][-+]?\d+)?"
NAME = r"\w+(?:\.\w+)*"
TOKEN = re.compile(rf"{STRING}|{NUMBER}|(?P<name>{NAME})|[-+<>=!]=|<<|>>|\S", re.ASCII)


class Role(StrEnum):
    KEYWORD = auto()
    MARK = auto()  # a word of the language inside a line, such as `aligned`
    FILE = auto()
    PARAM = auto()
    INSTR = auto()
    MEMORY = auto()
    CHIP = auto()
    TARGET = auto()
    OPERAND = auto()
    CONSTANT = auto()  # of `each` or `any`
    LOCAL = auto()  # of `let` or `for`
    INDEX = auto()  # or a constant, in a subscript of `does`
    VALUE = auto()  # any of the above that an expression may hold
    TYPE = auto()
    FUNCTION = auto()
    ATTRIBUTE = auto()
    UNIT = auto()
    CHOICE = auto()  # one of the few words that an attribute takes


_DEFINED = {
    "param": Role.PARAM,
    "instr": Role.INSTR,
    "memory": Role.MEMORY,
    "chip": Role.CHIP,
    "each": Role.CONSTANT,
    "let": Role.LOCAL,
    "for": Role.LOCAL,
}
_NAMED = _DEFINED | {"use": Role.FILE, "cost": Role.INSTR, "counter": Role.FUNCTION, "target": Role.TARGET}
_LISTING = {"instr": Role.OPERAND, **dict.fromkeys((*ATTRIBUTES, "target"), Role.ATTRIBUTE)}  # in brackets
_BOUNDS = "<", "<="


@dataclass(eq=False)
class Context:
    """What the words of a line share. A statement has no `keyword`, and its `parent` is its clause's.

    `scope` holds the definitions inside the instruction. `subject` is the name after the keyword, or else
    that of the instruction around the line.
    """

    line: Line
    keyword: str
    parent: str
    scope: ChainMap[str, "Word"]
    subject: "Word | None"


@dataclass(frozen=True, eq=False)
class Word:
    """A name, or a file's name without its quotes. It is part of the value of `attribute`, if of any."""

    text: str
    start: int
    role: Role
    is_definition: bool
    before: str  # the token
    attribute: str
    context: Context

    @property
    def end(self) -> int:
        return self.start + len(self.text)


class LineReader:
    """Goes through a line's tokens, and keeps track of its brackets and its attributes."""

    def __init__(self, context: Context) -> None:
        self._context, self._keyword = context, context.keyword
        self._brackets: list[str] = []
        self._attribute = self._before = ""
        self._called = ""  # the token before the outermost bracket
        self._has_operand = False  # whether the last token ended one

    def read(self) -> Iterator[Word]:
        tokens = list(TOKEN.finditer(self._context.line.code))
        for index, token in enumerate(tokens):
            role, text = None, token[0]
            if token["name"] or (self._keyword == "use" and index == 1 and text[0] == '"'):
                role = self._find_role(index, text, tokens[index + 1][0] if index + 1 < len(tokens) else "")
                yield self._make_word(index, token, role)
            self._advance(text, role)

    def _make_word(self, index: int, token: re.Match[str], role: Role) -> Word:
        is_subject = index == 1 and self._keyword in _NAMED
        is_definition = self._keyword in _DEFINED if is_subject else role in (Role.OPERAND, Role.CONSTANT)
        start = self._context.line.start + token.start() + (not token["name"])
        word = Word(
            token[0].strip('"'), start, role, is_definition, self._before, self._attribute, self._context
        )
        if is_subject and role not in (Role.CONSTANT, Role.LOCAL):
            self._context.subject = word
        return word

    def _advance(self, text: str, role: Role | None) -> None:
        if text in ("(", "["):
            self._called = self._called if self._brackets else self._before
            self._brackets.append(text)
        elif text in (")", "]"):
            del self._brackets[-1:]
        if role in (Role.ATTRIBUTE, Role.MARK):
            self._attribute = text
        elif text == "," and len(self._brackets) == 1:
            self._attribute = ""
        is_literal = text[0] in ')]"' or text[0].isdigit()
        self._has_operand = role not in (Role.KEYWORD, Role.MARK) if role else is_literal
        self._before = text

    def _find_role(self, index: int, text: str, after: str) -> Role:
        keyword, before = self._keyword, self._before
        if keyword and index == 0:
            return Role.KEYWORD
        if index == 1 and keyword in _NAMED:
            return _NAMED[keyword]
        if self._has_operand:
            is_amount = keyword in ATTRIBUTES or (keyword == "instr" and self._attribute)
            return Role.UNIT if is_amount and text not in MARKS.get(keyword, ()) else Role.MARK
        if before in ("@", ":"):
            return Role.MEMORY if before == "@" else Role.TYPE
        if keyword in _LISTING and before in ("(", ",") and self._brackets == ["("]:
            return _LISTING[keyword]
        if keyword == "use" and before in ("for", "with", ",") and not self._brackets:
            return Role.CHOICE if before == "for" else Role.PARAM
        if keyword == "assume" and self._brackets == ["("] and self._called == SUM:
            return Role.INDEX
        if keyword == "any" and before in _BOUNDS and after in _BOUNDS:
            return Role.CONSTANT
        return self._find_value_role(text, after)

    def _find_value_role(self, text: str, after: str) -> Role:
        before, reader = self._before, ATTRIBUTES.get(self._keyword, {}).get(self._attribute)
        if before == "=" and self._attribute == "from":
            return Role.MEMORY
        if isinstance(reader, Choice):
            return Role.CHOICE
        if before == "/" and any(unit.endswith(f"/ {text}") for unit in getattr(reader, "units", ())):
            return Role.UNIT
        if after == "=" and self._brackets:
            return Role.ATTRIBUTE  # the `model` of an `asm`
        if after == "(" or (self._attribute, before) in (("model", "="), ("encoded", "(")):
            return Role.FUNCTION
        is_subscript = self._context.parent == "does" and not self._keyword and "[" in self._brackets
        return Role.INDEX if is_subscript and after != "[" else Role.VALUE
