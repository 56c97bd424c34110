"""Highlights `.hw` text wherever Pygments does, as in Sphinx and MkDocs. An entry point registers it."""

from collections.abc import Iterator
from typing import ClassVar

from pygments import token
from pygments.lexer import Lexer

from hwdesc import editing
from hwdesc.language import Text

_TOKENS = {
    "attribute": token.Name.Attribute,
    "built-in": token.Name.Builtin,
    "choice": token.Keyword.Constant,
    "comment": token.Comment.Single,
    "function": token.Name.Function,
    "hardware": token.Name.Class,
    "keyword": token.Keyword,
    "number": token.Number,
    "operator": token.Operator,
    "param": token.Name.Constant,
    "punctuation": token.Punctuation,
    "space": token.Whitespace,
    "string": token.String.Double,
    "type": token.Keyword.Type,
    "unit": token.Keyword.Pseudo,
}


class HwLexer(Lexer):
    name = "unicox"
    aliases: ClassVar = ["hw", "unicox"]
    filenames: ClassVar = ["*.hw"]

    def get_tokens_unprocessed(self, text: str) -> Iterator[tuple[int, object, str]]:
        for start, piece, kind in editing.list_pieces(editing.read_document(Text(text, "highlighted.hw"))):
            yield start, _TOKENS.get(kind, token.Name), piece
