"""The mistakes of a description, each placed in the file at hand."""

import os
from dataclasses import replace
from typing import NamedTuple

from hwdesc.editing.documents import Document, Span
from hwdesc.editing.words import TOKEN
from hwdesc.editing.workspace import Workspace
from hwdesc.errors import Diagnostic, Location


class Mistake(NamedTuple):
    span: Span
    message: str
    related: list[tuple[str, Span]]


def find_mistakes(workspace: Workspace, document: Document) -> list[Mistake]:
    """Those of `unicox check`. One that lies in another file is shown at the `use` that leads there."""
    return [_place(workspace, document, diagnostic) for diagnostic in workspace.survey(document)[1]]


def _place(workspace: Workspace, document: Document, diagnostic: Diagnostic) -> Mistake:
    location = diagnostic.location or document.text.locate(0)
    message = "\n".join(filter(None, [diagnostic.message, diagnostic.hint]))
    related = [(diagnostic.related[0], _widen(diagnostic.related[1]))] if diagnostic.related else []
    key = os.path.realpath(location.file)
    if key == document.key:
        return Mistake(_widen(location), message, related)
    message = f"{os.path.basename(location.file)}:{location.line}: {message}"
    return Mistake(
        _find_use(workspace, document, key), message, [(diagnostic.message, _widen(location)), *related]
    )


def _find_use(workspace: Workspace, document: Document, key: str) -> Span:
    for use in document.uses:
        path = workspace.find_file(document, use)
        if path and any(used.key == key for used in workspace.list_used(workspace.open(path))):
            return document.locate(use)
    return _widen(document.text.locate(0))


def _widen(location: Location) -> Span:
    """The token that starts there."""
    token = TOKEN.match(location.text, location.column - 1)
    return Span(location, replace(location, column=token.end() + 1) if token else location)
