"""What may stand at the cursor. A letter is put there, and the role of the word that it joins tells."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, get_args

from hwdesc.editing.documents import Document, Span
from hwdesc.editing.navigation import list_declared, list_own
from hwdesc.editing.vocabulary import TARGETS, explain_word
from hwdesc.editing.words import Role, Word
from hwdesc.editing.workspace import Workspace, list_folder
from hwdesc.language.assumptions import SUM
from hwdesc.language.attributes import ALIGNMENT
from hwdesc.language.chips import ATTRIBUTES
from hwdesc.language.files import SHELVES
from hwdesc.language.keywords import BODIES, LINES, MARKS
from hwdesc.language.statements import STATEMENT_FUNCTIONS
from hwdesc.language.text import Text
from hwdesc.language.values import STEP_FUNCTIONS
from hwdesc.model.chip import Body
from hwdesc.model.dtypes import DTYPES

_WITHOUT_OPERANDS = "enter", "leave"
_GIVEN = {"emit": ("thread", "inside"), "wait": ("pending",)}  # the numbers that the compiler gives a clause


class Suggestion(NamedTuple):
    """`text` replaces the word at the cursor."""

    label: str
    role: Role
    detail: str | None
    text: str


def complete(workspace: Workspace, document: Document, offset: int) -> tuple[Span, list[Suggestion]]:
    """The word at the cursor, and all that may take its place. The editor filters by what has been typed."""
    text = document.text
    probed = Document(Text(f"{text.content[:offset]}_{text.content[offset:]}", text.file), document.key)
    word = probed.find_word(offset)
    is_in_number = word and word.start == offset and text.content[offset - 1 : offset].isdigit()
    if not word or word.end <= offset or is_in_number:
        return Span(text.locate(offset), text.locate(offset)), []
    found: dict[str, Suggestion] = {}
    for suggestion in _Suggester(workspace, probed, word, offset - word.start).suggest():
        found.setdefault(suggestion.label, suggestion)
    return Span(text.locate(word.start), text.locate(word.end - 1)), list(found.values())


class _Suggester:
    """`word` holds the added letter, after the `typed` characters that stood before the cursor."""

    def __init__(self, workspace: Workspace, document: Document, word: Word, typed: int) -> None:
        self._workspace, self._document = workspace, document
        self._word, self._typed = word, word.text[:typed]
        self._context, self._keyword = word.context, word.context.keyword
        self._attributes = ATTRIBUTES.get(self._keyword, {})
        reader = ALIGNMENT if self._keyword == "instr" else self._attributes.get(word.attribute)
        self._units: Iterable[str] = getattr(reader, "units", ())
        self._choices: Iterable[str] = getattr(reader, "meanings", get_args(Body))

    def suggest(self) -> Iterable[Suggestion]:
        word, marks = self._word, self._offer(Role.MARK, MARKS.get(self._keyword, ()))
        if word.is_definition or ("." in word.text and word.role is not Role.FILE):
            return []
        match word.role:
            case Role.KEYWORD:
                return self._offer(Role.KEYWORD, LINES.get(self._context.parent, ()))
            case Role.MARK:
                return marks
            case Role.UNIT if word.before == "/":
                return self._offer_divisors()
            case Role.UNIT:
                return [*self._offer(Role.UNIT, self._units), *marks]
            case Role.FILE:
                return self._offer_files()
            case Role.TARGET:
                return self._offer(Role.TARGET, TARGETS)
            case Role.ATTRIBUTE:
                return self._offer_attributes()
            case Role.CHOICE:
                return self._offer(Role.CHOICE, self._choices)
            case Role.TYPE:
                own = (one for one in self._offer_own(Role.CONSTANT) if (one.detail or "").startswith("each"))
                return [*own, *self._offer(Role.TYPE, DTYPES)]
            case Role.INSTR:
                instrs = self._workspace.survey(self._document)[0].instrs
                return [*self._offer_declared(Role.INSTR), *self._offer(Role.INSTR, instrs)]
            case Role.MEMORY:
                return self._offer_declared(Role.MEMORY)
            case Role.PARAM:
                return self._offer_overrides()
            case Role.FUNCTION if word.attribute in ("model", "encoded") or self._keyword == "counter":
                return self._offer_c_functions()
        return self._offer_values()

    def _offer_values(self) -> Iterator[Suggestion]:
        parent, word = self._context.parent, self._word
        if parent in BODIES and word.start == self._context.line.start:
            yield from self._offer(Role.KEYWORD, BODIES[parent])
        if word.before == "/":
            yield from self._offer_divisors()
        yield from self._offer_own(Role.INDEX) if word.role is Role.INDEX else ()
        if self._keyword == "assume" or (parent in BODIES and parent not in _WITHOUT_OPERANDS):
            yield from self._offer_own(Role.OPERAND)
        yield from self._offer_own(Role.LOCAL)
        yield from self._offer_own(Role.CONSTANT)
        yield from self._offer_declared(Role.PARAM)
        if self._keyword == "assume":
            yield from self._offer(Role.FUNCTION, [SUM])
        elif parent == "does":
            yield from self._offer(Role.FUNCTION, STATEMENT_FUNCTIONS)
        elif parent in BODIES:
            yield from (*self._offer_c_functions(), *self._offer(Role.FUNCTION, STEP_FUNCTIONS))
        yield from self._offer(Role.VALUE, _GIVEN.get(parent, ()))
        if parent in BODIES or self._keyword == "each":
            yield from self._offer(Role.TYPE, DTYPES)

    def _offer(self, role: Role, names: Iterable[str]) -> list[Suggestion]:
        return [Suggestion(name, role, explain_word(role, name), name) for name in names]

    def _offer_divisors(self) -> list[Suggestion]:
        return self._offer(Role.UNIT, (unit.partition("/ ")[2] for unit in self._units if "/" in unit))

    def _offer_attributes(self) -> list[Suggestion]:
        subject, words = self._context.subject, self._document.words
        names = TARGETS.get(subject.text, ()) if subject and self._keyword == "target" else self._attributes
        given = {word.text for word in words if word.context is self._context and word.role is Role.ATTRIBUTE}
        return self._offer(Role.ATTRIBUTE, (name for name in names if name not in given))

    def _offer_own(self, role: Role) -> list[Suggestion]:
        words = (word for _, word in list_own(self._workspace, self._document, self._word).values())
        seen = (
            word for word in words if word.role is not Role.LOCAL or word.start < self._context.line.start
        )
        return _offer_words(word for word in seen if word.role is role and word is not self._word)

    def _offer_declared(self, role: Role) -> list[Suggestion]:
        words = (word for _, word in list_declared(self._workspace, self._document, role))
        return _offer_words(word for word in words if word is not self._context.subject)

    def _offer_overrides(self) -> list[Suggestion]:
        use = self._context.subject
        path = use and self._workspace.find_file(self._document, use)
        words = self._workspace.open(path).words if path else []
        return _offer_words(word for word in words if word.role is Role.PARAM and word.is_definition)

    def _offer_c_functions(self) -> list[Suggestion]:
        functions = self._workspace.find_functions(self._document).items()
        return [Suggestion(name, Role.FUNCTION, Path(at[0].start.file).name, name) for name, at in functions]

    def _offer_files(self) -> Iterator[Suggestion]:
        """Those beside the file or in the folder that has been typed, then the library's, in quotes."""
        content, word, own = self._document.text.content, self._word, self._document.path
        opening, closing = ('"' * (content[at : at + 1] != '"') for at in (word.start - 1, word.end))
        folder = "".join(self._typed.rpartition("/")[:2])
        beside = list_folder(own.parent / folder, ".hw", ".c") if folder.isprintable() else []
        shelved = [path for shelf in SHELVES if not folder for path in list_folder(shelf, ".hw")]
        for path in (path for path in (*beside, *shelved) if path != own and '"' not in path.name):
            name, detail = folder + path.name, "in the library" if path in shelved else None
            yield Suggestion(name, Role.FILE, detail, f"{opening}{name}{closing}")


def _offer_words(words: Iterable[Word]) -> list[Suggestion]:
    return [Suggestion(word.text, word.role, _quote(word), word.text) for word in words]


def _quote(word: Word) -> str | None:
    """The line that defines it, on one row."""
    return None if word.role in (Role.INDEX, Role.OPERAND) else " ".join(word.context.line.code.split())
