"""From a name to its definitions, and from those to every place that means them, across `use`."""

import os
from typing import NamedTuple

from hwdesc.editing.documents import OWN, Document, Span, name_index
from hwdesc.editing.words import Role, Word
from hwdesc.editing.workspace import Workspace
from hwdesc.errors import Location

_IN_EXPRESSIONS = Role.VALUE, Role.INDEX, Role.TYPE, Role.FUNCTION


class Definition(NamedTuple):
    document: Document
    word: Word


def find_definitions(workspace: Workspace, document: Document, offset: int) -> list[Span]:
    """A C function may have two, for the model and the device, and a memory one in each chip."""
    word = document.find_word(offset)
    return _locate_definitions(workspace, document, word) if word else []


def find_references(
    workspace: Workspace, document: Document, offset: int, with_definitions: bool
) -> list[Span]:
    if not (word := document.find_word(offset)):
        return []
    definitions, wanted = resolve(workspace, document, word), _locate_definitions(workspace, document, word)
    name = definitions[0].word.text if definitions else word.text.rpartition("/")[2]
    places, words = {_identify(span) for span in wanted}, {(home.key, own.start) for home, own in definitions}

    def is_reference(one: Document, other: Word) -> bool:
        if definitions:
            meant = {(home.key, own.start) for home, own in resolve(workspace, one, other)}
            return (one.key, other.start) not in words and not words.isdisjoint(meant)
        return not places.isdisjoint(map(_identify, _locate_definitions(workspace, one, other)))

    searched = (
        (one, other) for one in _list_searched(workspace, document, definitions) for other in one.words
    )
    found = [one.locate(other) for one, other in searched if name in other.text and is_reference(one, other)]
    return wanted + found if with_definitions else found


def resolve(workspace: Workspace, document: Document, word: Word) -> list[Definition]:
    """The definitions that `.hw` files have for a word."""
    if word.is_definition:
        return [Definition(document, word)]
    if word.role in _IN_EXPRESSIONS:
        return _resolve_value(workspace, document, word)
    if word.role is Role.INSTR:
        return _find_instr(workspace, document, word.text)
    found = list_declared(workspace, document, word.role, word.text)
    if found or word.role is not Role.MEMORY:
        return found
    # An instruction set may leave a memory to the chips that use it.
    others = (list_declared(workspace, user, word.role, word.text) for user in workspace.list_users(document))
    return list(dict.fromkeys(one for some in others for one in some))


def list_declared(
    workspace: Workspace, document: Document, role: Role, name: str | None = None
) -> list[Definition]:
    """What a file can see of one kind, or of that name too. A used file keeps its chip's memories."""
    return [
        Definition(one, word)
        for one in workspace.list_used(document)
        for key in (one.declarations if name is None else [(role, name)])
        for word in one.declarations.get(key, ())
        if word.role is role and (one is document or word.context.parent == "file")
    ]


def list_own(workspace: Workspace, document: Document, word: Word) -> dict[str, Definition]:
    """The definitions inside the instruction that a word stands in. A `cost` sees its instruction's sizes."""
    context = word.context
    if context.keyword != "cost" or not context.subject:
        return {name: Definition(document, own) for name, own in context.scope.items()}
    return {
        name: Definition(home, own)
        for home, instr in _find_instr(workspace, document, context.subject.text)
        for name, own in instr.context.scope.items()
        if own.context.keyword == "any"
    }


def _resolve_value(workspace: Workspace, document: Document, word: Word) -> list[Definition]:
    own = list_own(workspace, document, word)
    found = own.get(word.text)
    if found and (word.role is Role.VALUE or found.word.role is Role.CONSTANT):
        return [found]
    if word.role in (Role.TYPE, Role.FUNCTION):
        return []
    params = list_declared(workspace, document, Role.PARAM, word.text)
    return [own[name_index(word.text)]] if word.role is Role.INDEX and not params else params


def _find_instr(workspace: Workspace, document: Document, name: str) -> list[Definition]:
    """The blocks of that name, or else those of the family whose member it is."""
    found = list_declared(workspace, document, Role.INSTR, name)
    while not found and (name := name.rpartition("_")[0]):
        found = [one for one in list_declared(workspace, document, Role.INSTR, name) if _is_family(one.word)]
    return found


def _is_family(instr: Word) -> bool:
    return any(clause.keyword == "each" for clause in instr.context.line.children)


def _locate_definitions(workspace: Workspace, document: Document, word: Word) -> list[Span]:
    if word.role is Role.FILE:
        path = workspace.find_file(document, word)
        return [Span(Location(str(path)), Location(str(path)))] if path else []
    found = [home.locate(definition) for home, definition in resolve(workspace, document, word)]
    if found or word.role is not Role.FUNCTION:
        return found
    return workspace.find_functions(document).get(word.text, [])


def _list_searched(workspace: Workspace, document: Document, definitions: list[Definition]) -> list[Document]:
    """The files that may name it: those that use its own, and all that these use."""
    homes = [home for home, _ in definitions] or workspace.list_used(document)
    if any(word.role in (*OWN, Role.INDEX) and word.context.keyword != "any" for _, word in definitions):
        return homes
    users = [document, *homes, *(user for home in homes for user in workspace.list_users(home))]
    return list({used.key: used for user in users for used in workspace.list_used(user)}.values())


def _identify(span: Span) -> tuple[str, int, int]:
    return os.path.realpath(span.start.file), span.start.line, span.start.column
