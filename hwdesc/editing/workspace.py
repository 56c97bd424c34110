"""The files around an editor, saved or not, and which of them uses which."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path

from hwdesc.editing.documents import Document, Span, read_document
from hwdesc.editing.words import Word
from hwdesc.errors import Diagnostic, Error
from hwdesc.language import limits
from hwdesc.language.files import SHELVES, find_file
from hwdesc.language.reading import survey
from hwdesc.language.text import Text, read_text
from hwdesc.model.chip import Description

_FOLDERS_SEARCHED = 2000  # under each of the editor's, so that a huge one can't stall an answer
_C_FUNCTION = re.compile(r"^(?!static\b)(?=\w)[\w \t*]*?\b(\w+)\s*\([^;{}()]*\)\s*\{", re.MULTILINE)


class Workspace:
    """The files at one moment: it reads each once, so make a new one for each question.

    `unsaved` holds the editor's contents by real path, and `folders` are those that the editor has open.
    """

    def __init__(self, unsaved: Mapping[str, bytes], folders: Sequence[Path] = ()) -> None:
        self.unsaved, self._folders = unsaved, folders
        self._texts: dict[Path, Text] = {}
        self._used: dict[str, list[Document]] = {}
        self._functions: dict[str, dict[str, list[Span]]] = {}

    def open(self, path: Path) -> Document:
        return read_document(self._read(path))

    def survey(self, document: Document) -> tuple[Description, tuple[Diagnostic, ...]]:
        return survey(document.path, self.unsaved)

    def find_file(self, document: Document, use: Word) -> Path | None:
        is_valid = use.text.isprintable() and use.text.endswith((".hw", ".c"))
        return find_file(use.text, document.path.parent, self.unsaved) if is_valid else None

    def list_used(self, document: Document) -> list[Document]:
        """The document, then the `.hw` files that it uses, directly or through others."""
        if document.key not in self._used:
            found, keys = [document], {document.key}
            for user in islice(found, limits.FILES):
                for used in map(self.open, self._list_files(user, ".hw")):
                    if used.key not in keys:
                        found.append(used)
                        keys.add(used.key)
            self._used[document.key] = found[1:]
        return [document, *self._used[document.key]]

    def list_users(self, document: Document) -> Iterator[Document]:
        """The files that use it: open ones, and those beside it, in the editor's folders or the library."""
        candidates = dict.fromkeys(
            [*self._known_files, *list_folder(document.path.parent, ".hw"), *self._shelved]
        )
        found, keys = [document], {document.key}
        for used in found:
            for path in (path for path in candidates if used.path.name in self._read(path).content):
                user = self.open(path)
                if user.key not in keys and used.key in map(os.path.realpath, self._list_files(user, ".hw")):
                    found.append(user)
                    keys.add(user.key)
                    yield user

    def find_functions(self, document: Document) -> dict[str, list[Span]]:
        """Those that its C files seem to define. They are only searched as text."""
        if document.key not in self._functions:
            functions = self._functions[document.key] = {}
            paths = (path for one in self.list_used(document) for path in self._list_files(one, ".c"))
            for text in map(self._read, dict.fromkeys(paths)):
                for found in _C_FUNCTION.finditer(text.content):
                    functions.setdefault(found[1], []).append(Span(*map(text.locate, found.span(1))))
        return self._functions[document.key]

    def _list_files(self, document: Document, suffix: str) -> list[Path]:
        paths = (self.find_file(document, use) for use in document.uses if use.text.endswith(suffix))
        return [path for path in paths if path]

    def _read(self, path: Path) -> Text:
        """A file that can't be read counts as empty; `survey` tells why."""
        if path not in self._texts:
            try:
                self._texts[path] = read_text(path, self.unsaved.get(os.path.realpath(path)))
            except Error:
                self._texts[path] = Text("", str(path))
        return self._texts[path]

    @cached_property
    def _known_files(self) -> list[Path]:
        return [*map(Path, self.unsaved), *(path for folder in self._folders for path in _walk(folder))]

    @cached_property
    def _shelved(self) -> list[Path]:
        return [path for shelf in SHELVES for path in list_folder(shelf, ".hw")]


def list_folder(folder: Path, *suffixes: str) -> list[Path]:
    """Its regular files with these suffixes; none if it can't be read."""
    _, _, names = next(os.walk(folder), (folder, [], []))
    return _keep_files(folder, names, suffixes)


def _walk(root: Path) -> Iterator[Path]:
    for folder, inner, names in islice(os.walk(root), _FOLDERS_SEARCHED):
        inner[:] = sorted(name for name in inner if not name.startswith("."))
        yield from _keep_files(Path(folder), names, (".hw",))


def _keep_files(folder: Path, names: list[str], suffixes: tuple[str, ...]) -> list[Path]:
    return [
        folder / name for name in sorted(names) if name.endswith(suffixes) and os.path.isfile(folder / name)
    ]
