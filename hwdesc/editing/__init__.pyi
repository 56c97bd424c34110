from .colouring import list_pieces
from .completion import complete
from .documents import Document, Entry, Span, read_document
from .formatting import format_file
from .hovering import describe
from .mistakes import Mistake, find_mistakes
from .navigation import find_definitions, find_references
from .vocabulary import VOCABULARY
from .words import Role
from .workspace import Workspace

__all__ = [
    "VOCABULARY",
    "Document",
    "Entry",
    "Mistake",
    "Role",
    "Span",
    "Workspace",
    "complete",
    "describe",
    "find_definitions",
    "find_mistakes",
    "find_references",
    "format_file",
    "list_pieces",
    "read_document",
]
