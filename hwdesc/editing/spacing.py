"""Spaces the tokens of one line. It breaks where its author broke it, and nowhere else."""

from collections.abc import Sequence

from lark import Token

INDENT = 4
_OPENERS, _CLOSERS = ("(", "["), (")", "]")
_CALLED = "NAME", "DOTTED", "ASM", "ENCODED"  # the terminals that a bracket clings to
_OPERAND_ENDS = "NAME", "NUMBER", "RPAR", "RSQB"


def space_tokens(tokens: Sequence[Token], lead: str, hang: int) -> dict[int, str]:
    """The text of each row, by its number from 1 in the line as it was. The first starts with `lead`.

    A later row starts under the first item of the open bracket. Where that bracket ends its own row, the next
    is indented by `hang`.
    """
    rows: dict[int, str] = {}
    margins: list[tuple[int, int]] = []  # for each open bracket, those of its items and of its closer
    for index, token in enumerate(tokens):
        number, following = token.line or 1, tokens[index + 1 : index + 2]
        ends_row = not following or following[0].line != number
        if number not in rows:
            rows[number] = " " * margins[-1][token in _CLOSERS] if margins else lead
        elif token == "," and not ends_row and following[0] in _CLOSERS:
            continue
        elif _is_spaced(tokens, index):
            rows[number] += " "
        rows[number] += token
        if token in _OPENERS:
            width, indent = len(rows[number]), len(rows[number]) - len(rows[number].lstrip())
            margins.append((indent + hang, indent) if ends_row else (width, width - 1))
        elif token in _CLOSERS:
            margins.pop()
    return rows


def _is_spaced(tokens: Sequence[Token], index: int) -> bool:
    """Whether a space parts a token from the one before it."""
    before, token = tokens[index - 1], tokens[index]
    if token in (*_CLOSERS, ",", ":", "..") or before in (*_OPENERS, ".."):
        return False
    if before == "-":
        return index > 1 and tokens[index - 2].type in _OPERAND_ENDS  # a sign clings to its value
    return not (token in _OPENERS and before.type in _CALLED)
