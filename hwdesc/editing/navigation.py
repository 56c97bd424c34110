"""From a name to its definitions, and from those to every place that means them, across `use`."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from hwdesc.editing.documents import Document, Span, name_index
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
    places = {_identify(span) for span in wanted}
    found = [
        one.locate(other)
        for one in _list_searched(workspace, document, definitions)
        for other in one.words
        if name in other.text
        and not places.isdisjoint(map(_identify, _locate_definitions(workspace, one, other)))
    ]
    return [*wanted * with_definitions, *(span for span in found if _identify(span) not in places)]


def resolve(workspace: Workspace, document: Document, word: Word) -> list[Definition]:
    """The definitions that `.hw` files have for a word."""
    if word.is_definition:
        return [Definition(document, word)]
    if word.role in _IN_EXPRESSIONS:
        return _resolve_value(workspace, document, word)
    if word.role is Role.INSTR:
        return _find_instr(workspace, document, word.text)
    found = _find_declared(workspace, document, word.role, word.text)
    if found or word.role is not Role.MEMORY:
        return found
    # An instruction set may leave a memory to the chips that use it.
    others = (
        _find_declared(workspace, user, word.role, word.text) for user in workspace.list_users(document)
    )
    return list(dict.fromkeys(one for some in others for one in some))


def list_declared(workspace: Workspace, document: Document, role: Role) -> Iterator[Definition]:
    """What a file can see of one kind. The memories of a used file's chip stay with that file."""
    for one in workspace.list_used(document):
        for word in one.declarations:
            if word.role is role and (one is document or word.context.parent == "file"):
                yield Definition(one, word)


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
    params = _find_declared(workspace, document, Role.PARAM, word.text)
    return [own[name_index(word.text)]] if word.role is Role.INDEX and not params else params


def _find_instr(workspace: Workspace, document: Document, name: str) -> list[Definition]:
    """The blocks of that name, or else those of the family whose member it is."""
    instrs = list(list_declared(workspace, document, Role.INSTR))
    fitting = [
        one
        for one in instrs
        if one.word.text == name or (name.startswith(f"{one.word.text}_") and _is_family(one.word))
    ]
    longest = max((one.word.text for one in fitting), key=len, default="")
    return [one for one in fitting if one.word.text == longest]


def _is_family(instr: Word) -> bool:
    return any(clause.keyword == "each" for clause in instr.context.line.children)


def _find_declared(workspace: Workspace, document: Document, role: Role, name: str) -> list[Definition]:
    return [one for one in list_declared(workspace, document, role) if one.word.text == name]


def _locate_definitions(workspace: Workspace, document: Document, word: Word) -> list[Span]:
    if word.role is Role.FILE:
        path = workspace.find_file(document, word)
        return [Span(Location(str(path)), Location(str(path)))] if path else []
    found = [home.locate(definition) for home, definition in resolve(workspace, document, word)]
    if found or word.role is not Role.FUNCTION:
        return found
    return [span for name, span in workspace.list_functions(document) if name == word.text]


def _list_searched(workspace: Workspace, document: Document, definitions: list[Definition]) -> list[Document]:
    """The files that may name it: those that use its own, and all that these use."""
    if definitions and definitions[0].word not in definitions[0].document.declarations:
        homes = [definitions[0].document]
        if definitions[0].word.context.keyword != "any":
            return homes
    else:
        homes = [home for home, _ in definitions] or workspace.list_used(document)
    users = [document, *homes, *(user for home in homes for user in workspace.list_users(home))]
    return list({used.key: used for user in users for used in workspace.list_used(user)}.values())


def _identify(span: Span) -> tuple[str, int, int]:
    return os.path.realpath(span.start.file), span.start.line, span.start.column
