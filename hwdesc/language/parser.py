"""Parses one line with Lark, into the syntax tree. `blocks` puts lines together."""

import hashlib
import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from importlib.util import cache_from_source
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import lark
from lark import Lark, Token, Tree, UnexpectedInput, UnexpectedToken

from hwdesc.errors import Error, Location
from hwdesc.language import limits, syntax
from hwdesc.language.report import mistake

Locate = Callable[[int], Location]

_RULES = (
    "use param instr memory chip each any needs assume local let loop step target has cost counter "
    "tool threads tensor statement"
)
_TERMINALS = {
    "NAME": "a name",
    "NUMBER": "a number",
    "STRING": "a string in double quotes",
    "COMBINER": "`+=`, `max=`, `min=`",
    "COMPARATOR": "a comparison such as `<=`",
    "ALIGNED": "`aligned`",
    "ENCODED": "`encoded`",
    "_IN": "`in`",
    "_FOR": "`for`",
    "_WITH": "`with`",
    "$END": "the end of the line",
}
_BITWISE = "SHIFT", "AMPERSAND", "CIRCUMFLEX", "VBAR"
HINTS = {
    "/": "comments start with `#`",
    "@": "`@` follows the type of an operand, as in `a: i8[16, 16] @ spad`",
    '"': "a string ends on the line where it begins",
}
_WORD = re.compile(r'"[^"\n]*"|[A-Za-z0-9_]+|[-+*<>=!]=|<<|>>|.')


def parse(rule: str, code: str, locate: Locate) -> Any:
    """The node for a rule of the grammar. `locate` places an offset in `code`."""
    _limit_text(code, locate)
    try:
        tree = _tree(rule, code)
    except UnexpectedInput as error:
        raise _explained(error, code, locate) from None
    _limit_depth(tree, locate)
    return _Nodes(locate).build(tree)


@lru_cache(maxsize=1024)
def list_tokens(rule: str, code: str) -> tuple[Token, ...]:
    """The tokens of a line that parses, punctuation included."""
    return tuple(_lark().parse_interactive(code, start=rule).exhaust_lexer())


@lru_cache(maxsize=1024)
def _tree(rule: str, code: str) -> Tree:
    """Lines recur: instructions share a `does`, and chips an instruction set."""
    return _lark().parse(code, start=rule)


@cache
def _lark() -> Lark:
    """Building the tables takes a sixth of `unicox check`'s time, so they are kept with Python's bytecode."""
    grammar = Path(__file__).with_name("grammar.lark").read_text(encoding="utf-8")
    digest = hashlib.sha256(repr((grammar, _RULES, lark.__version__)).encode()).hexdigest()[:16]
    kept = Path(cache_from_source(__file__)).with_suffix(f".{digest}.lark")
    with suppress(OSError, EOFError, UnpicklingError), kept.open("rb") as file:
        return Lark.load(file)
    parser = Lark(grammar, parser="lalr", start=_RULES.split())
    draft = kept.with_suffix(f".{os.getpid()}")  # Lark's own `cache` lets two processes write one file
    with suppress(OSError):
        with draft.open("wb") as file:
            parser.save(file)
        draft.replace(kept)
    return parser


def _limit_text(code: str, locate: Locate) -> None:
    if len(code) > limits.LINE_CHARACTERS:
        raise mistake(f"this statement is longer than {limits.LINE_CHARACTERS:,} characters", locate(0))
    depth = 0
    for found in re.finditer(r'"[^"\n]*"|([(\[])|([)\]])', code):
        depth += bool(found[1]) - bool(found[2])
        if depth > limits.NESTING:
            raise mistake(f"brackets nest more than {limits.NESTING} deep", locate(found.start()))


def _limit_depth(tree: Tree, locate: Locate) -> None:
    level = [tree]
    for _ in range(limits.EXPRESSION_DEPTH):
        level = [child for parent in level for child in parent.children if isinstance(child, Tree)]
        if not level:
            return
    hint = "each operator in a chain counts as one level; brackets can split the chain"
    raise mistake(f"this expression is more than {limits.EXPRESSION_DEPTH} levels deep", locate(0), hint)


def _explained(error: UnexpectedInput, code: str, locate: Locate) -> Error:
    at_end = isinstance(error, UnexpectedToken) and error.token.type == "$END"
    offset = len(code) if at_end else error.pos_in_stream or 0
    word = found[0] if (found := _WORD.match(code, offset)) else ""
    if not word:
        shown = _TERMINALS["$END"]
    elif word.isprintable() and (word.isascii() or len(word) > 1):
        shown = f"`{word}`"
    else:
        shown = f"the character U+{ord(word[0]):04X}" if len(word) == 1 else "a string"
    expected = _expected(error.interactive_parser.accepts())
    return mistake(f"expected {expected}, found {shown}", locate(offset), HINTS.get(word))


def _expected(terminals: set[str]) -> str:
    """What could have come, with all that starts or continues an expression under one word."""
    words = []
    if "NUMBER" in terminals:
        terminals -= {"NUMBER", "NAME", "DOTTED", "ASM", "CONST", "MINUS", "LPAR", "LSQB"}
        words.append("an expression")
    elif "STAR" in terminals:
        terminals -= {"STAR", "SLASH", "PLUS", "MINUS", "LPAR", "LSQB", *_BITWISE}
        words.append("an operator")
    terminals -= set(_BITWISE)  # the loosest operator is all that is left once the others have been ruled out
    words += sorted(
        (_TERMINALS.get(name) or f"`{_lark().get_terminal(name).pattern.value}`" for name in terminals),
        key=lambda word: (word == _TERMINALS["$END"], word),
    )
    return " or ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


class _Nodes:
    """One method for each rule of the grammar."""

    def __init__(self, locate: Locate) -> None:
        self._locate = locate

    def build(self, tree: Tree) -> Any:
        children = [self.build(child) if isinstance(child, Tree) else child for child in tree.children]
        return getattr(self, tree.data)(*children)

    def _at(self, token: Token) -> Location:
        return self._locate(token.start_pos or 0)

    param = syntax.Param
    memory = syntax.Memory
    chip = syntax.Chip
    let = syntax.Let
    local = syntax.Local
    loop = syntax.Loop
    target = syntax.Target
    cost = syntax.Cost
    counter = syntax.Counter
    threads = syntax.Threads

    def use(self, file: syntax.String, body: syntax.Name | None, *overrides: syntax.Attribute) -> syntax.Use:
        return syntax.Use(file, body, overrides)

    def instr(self, name: syntax.Name, *operands: syntax.Operand) -> syntax.Instr:
        return syntax.Instr(name, operands)

    def operand(
        self, name: syntax.Name, type: syntax.Expr, *marks: tuple[str, Any, Location]
    ) -> syntax.Operand:
        given: dict[str, Any] = {}
        for kind, value, location in marks:
            if kind in given:
                raise mistake(f"`{name.text}` has a second `{kind.replace('memory', '@')}`", location)
            given[kind] = value
        return syntax.Operand(name, type, **given)

    def placed(self, memory: syntax.Name) -> tuple[str, syntax.Name, Location]:
        return "memory", memory, memory.location

    def aligned(self, word: Token, size: syntax.Expr, unit: syntax.Name | None) -> tuple[str, Any, Location]:
        return "aligned", syntax.Attribute(self.name(word), size, unit), self._at(word)

    def encoded(
        self, word: Token, function: syntax.Name, size: syntax.Expr, unit: syntax.Name | None
    ) -> tuple[str, syntax.Encoded, Location]:
        return (
            "encoded",
            syntax.Encoded(function, syntax.Attribute(self.name(word), size, unit)),
            self._at(word),
        )

    def each(self, name: syntax.Name, *values: syntax.Expr) -> syntax.Each:
        return syntax.Each(name, values)

    def needs(self, *names: syntax.String) -> syntax.Features:
        return syntax.Features(names)

    has = needs

    def tool(self, keyword: Token, *arguments: syntax.String) -> syntax.Tool:
        return syntax.Tool(str(keyword), arguments, self._at(keyword))

    def assume(self, *chains: list[syntax.Comparison]) -> syntax.Assume:
        return syntax.Assume(tuple(comparison for chain in chains for comparison in chain))

    def any(self, *chains: list[syntax.Comparison]) -> syntax.Any:
        return syntax.Any(tuple(map(tuple, chains)))

    def tensor(self, const: Token | None, type: syntax.Expr) -> syntax.Tensor:
        return syntax.Tensor(const is not None, type)

    def attributes(self, *attributes: syntax.Attribute) -> tuple[syntax.Attribute, ...]:
        return attributes

    def attribute(self, name: syntax.Name, value: Any, unit: syntax.Name | None = None) -> syntax.Attribute:
        return syntax.Attribute(name, value, unit)

    def unit(self, *words: Token) -> syntax.Name:
        return syntax.Name(" / ".join(filter(None, words)), self._at(words[0]))

    def strings(self, *strings: syntax.String) -> list[syntax.String]:
        return list(strings)

    def comparison(self, *chain: Any) -> list[syntax.Comparison]:
        links = zip(chain[::2], chain[1::2], chain[2::2], strict=False)
        return [syntax.Comparison(left, str(sign), right, self._at(sign)) for left, sign, right in links]

    def statement(self, target: syntax.Expr, combiner: Token, value: syntax.Expr) -> syntax.Statement:
        return syntax.Statement(target, str(combiner), value, self._at(combiner))

    def binary(self, left: syntax.Expr, operator: Token, right: syntax.Expr) -> syntax.Binary:
        return syntax.Binary(str(operator), left, right, self._at(operator))

    def negation(self, minus: Token, value: syntax.Expr) -> syntax.Expr:
        if isinstance(value, syntax.Number):
            return syntax.Number(-value.value, self._at(minus))
        return syntax.Negation(value, self._at(minus))

    def subscripted(self, name: syntax.Name, *subscripts: syntax.Expr) -> syntax.Subscripted:
        return syntax.Subscripted(name.text, subscripts, name.location)

    def call(self, name: syntax.Name, *arguments: syntax.Expr) -> syntax.Call:
        return syntax.Call(name.text, arguments, name.location)

    def name(self, token: Token) -> syntax.Name:
        return syntax.Name(str(token), self._at(token))

    def string(self, token: Token) -> syntax.String:
        return syntax.String(token[1:-1], self._at(token))

    def number(self, token: Token) -> syntax.Number:
        return syntax.Number(number(token, self._at(token)), self._at(token))


def number(digits: str, location: Location) -> int | float:
    """The value of a `NUMBER`, with or without a sign."""
    bare = digits.lstrip("+-")
    if bare.startswith("0x") or bare.isdigit():
        # Python refuses to convert very long runs of digits.
        if len(bare) < 100 and abs(whole := int(digits, 10 if bare.isdigit() else 16)) <= limits.MAGNITUDE:
            return whole
        raise mistake("this number is beyond the limit of 2^63", location)
    if abs(value := float(digits)) == float("inf"):
        raise mistake("this number is too large for `f64`", location)
    return value
