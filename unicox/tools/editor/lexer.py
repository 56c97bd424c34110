"""Highlights `.hw` text wherever Pygments does, as in Sphinx and MkDocs. An entry point registers it."""

import re
from collections.abc import Iterator
from typing import ClassVar

from pygments import token
from pygments.lexer import Lexer

from hwdesc.editing import VOCABULARY, Role, Word, read_document
from hwdesc.language import Text

_PIECES = re.compile(
    r'(?P<comment>#.*)|(?P<string>"[^"\n]*"?)|(?P<number>0x[0-9A-Fa-f]+|\d+(\.\d+)?([eE][-+]?\d+)?)'
    r"|(?P<operator>m(ax|in)=|[-+*/<>=!&|^@]+|\.\.)|(?P<name>\w+(\.\w+)*)|(?P<space>\s+)|(?P<punctuation>.)",
    re.ASCII,
)
_BY_PIECE = {
    "comment": token.Comment.Single,
    "string": token.String.Double,
    "number": token.Number,
    "operator": token.Operator,
    "name": token.Name,
    "space": token.Whitespace,
    "punctuation": token.Punctuation,
}
_BY_ROLE = {
    Role.INSTR: token.Name.Function,
    Role.FUNCTION: token.Name.Function,
    Role.CHIP: token.Name.Class,
    Role.MEMORY: token.Name.Namespace,
    Role.PARAM: token.Name.Constant,
    Role.ATTRIBUTE: token.Name.Attribute,
}
_OWN_BY_ROLE = {
    Role.KEYWORD: token.Keyword,
    Role.MARK: token.Keyword,
    Role.FUNCTION: token.Name.Builtin,
    Role.UNIT: token.Keyword.Pseudo,
    Role.CHOICE: token.Keyword.Constant,
}


class HwLexer(Lexer):
    """It reads words as the language server does, so an operand that is called `cost` is no keyword."""

    name = "unicox"
    aliases: ClassVar = ["hw", "unicox"]
    filenames: ClassVar = ["*.hw"]

    def get_tokens_unprocessed(self, text: str) -> Iterator[tuple[int, object, str]]:
        words = {word.start: word for word in read_document(Text(text, "highlighted.hw")).words}
        for piece in _PIECES.finditer(text):
            word = words.get(piece.start()) if piece["name"] else None
            yield piece.start(), _classify(word) if word else _BY_PIECE[piece.lastgroup or ""], piece[0]


def _classify(word: Word) -> object:
    if word.role in _OWN_BY_ROLE and word.text in VOCABULARY[word.role]:
        return _OWN_BY_ROLE[word.role]
    if word.text in VOCABULARY[Role.TYPE] and word.role in (Role.TYPE, Role.FUNCTION, Role.VALUE):
        return token.Keyword.Type
    return _BY_ROLE.get(word.role, token.Name)
