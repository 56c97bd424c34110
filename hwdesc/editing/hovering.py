"""What was inferred about the name under the cursor, as Markdown. A file's own text stays inside code."""

import os
from collections.abc import Iterator
from itertools import islice

from hwdesc.editing.documents import Document, Span
from hwdesc.editing.navigation import Definition, resolve
from hwdesc.editing.vocabulary import explain_word
from hwdesc.editing.words import Role, Word
from hwdesc.editing.workspace import Workspace
from hwdesc.language.report import counted, listed
from hwdesc.model import forms, routes
from hwdesc.model.chip import ChipDeclaration, Description, Instr
from hwdesc.model.expr import Statement
from hwdesc.model.operations import count_operations

_MEMBERS_SHOWN = 4  # of a family
_CHIPS_SHOWN = 4  # that use a file of instructions


def describe(workspace: Workspace, document: Document, offset: int) -> tuple[Span, str] | None:
    if not (word := document.find_word(offset)):
        return None
    is_instr = word.role is Role.KEYWORD and word.text == "instr"
    meant = (is_instr and word.context.subject) or word
    definitions = resolve(workspace, document, meant)
    text = _Hover(workspace, document).describe(meant, definitions[0]) if definitions else None
    text = text or explain_word(meant.role, meant.text)
    return (document.locate(word), text) if text else None


class _Hover:
    def __init__(self, workspace: Workspace, document: Document) -> None:
        self._workspace, self._document = workspace, document
        self._description = workspace.survey(document)[0]

    def describe(self, word: Word, definition: Definition) -> str:
        name, role, subject = definition.word.text, definition.word.role, definition.word.context.subject
        if role is Role.INSTR:
            return "\n\n".join(self._describe_block(word))
        if role in (Role.OPERAND, Role.INDEX) and subject and (instrs := self._find_instrs(subject)):
            describe_own = _describe_operand if role is Role.OPERAND else _describe_index
            found = dict.fromkeys(text for instr in instrs for text in describe_own(instr, name))
            return "\n\n".join(islice(found, _MEMBERS_SHOWN))
        value = self._description.params.get(name) if role is Role.PARAM else None
        fact = (
            ""
            if value is None
            else f"\n\nHere `{name}` is {value}" + f" ({value:#x})" * (value > 0xFFFF) + "."
        )
        return _fence(" ".join(definition.word.context.line.code.split())) + fact

    def _find_instrs(self, word: Word) -> list[Instr]:
        """Those that a name stands for: one instruction, or the members of a family."""
        definitions = resolve(self._workspace, self._document, word)
        rows = {(home.key, home.locate(name).start.line) for home, name in definitions}
        return [
            instr
            for name, instr in self._description.instrs.items()
            if f"{name}_".startswith(f"{word.text}_")
            and (os.path.realpath(instr.location.file), instr.location.line) in rows
        ]

    def _describe_block(self, word: Word) -> Iterator[str]:
        instrs = self._find_instrs(word)
        if not instrs:
            yield f"Nothing can be inferred about `{word.text}` until the mistakes in it are mended."
        chips = list(islice(self._list_chips(word), _CHIPS_SHOWN))
        for instr in instrs[:_MEMBERS_SHOWN]:
            operands = ", ".join(f"{operand.name}: {operand}" for operand in instr.operands)
            yield _fence(f"instr {instr.name}({operands})")
            peaks = [peak for one in chips if (peak := _describe_peak(one, instr.name))]
            unknown = "Peak: unknown, since no chip gives it a `cost` with a `rate`."
            yield "\n".join(f"- {fact}" for fact in (*_list_facts(instr), *(peaks or [unknown])))
        if others := instrs[_MEMBERS_SHOWN:]:
            yield f"The family also has {listed((instr.name for instr in others), 'and')}."

    def _list_chips(self, word: Word) -> Iterator[Description]:
        """The file's own chip, or else those that use the file and seem to give the instruction a cost."""
        if self._description.chip:
            yield self._description
            return
        for user in self._workspace.list_users(self._document):
            costs = (one for one in user.words if one.role is Role.INSTR and not one.is_definition)
            if any(f"{cost.text}_".startswith(f"{word.text}_") for cost in costs):
                yield self._workspace.survey(user)[0]


def _list_facts(instr: Instr) -> Iterator[str]:
    if instr.sizes:
        yield f"At its largest: {', '.join(f'`{size.name} = {size.value}`' for size in instr.sizes)}."
    for statement in instr.statements:
        yield f"`{statement}` is computed in `{statement.dtype}`. Extents: {_list_extents(statement)}."
    _, *others = forms.instr_forms(instr)
    yield "Forms: as written" + "".join(f"; `{form.name}`, which does `{form.does}`" for form in others) + "."
    if reason := forms.explain_omission(instr):
        yield f"It is not registered with TVM, since {reason}."
    if instr.needs:
        yield f"A chip has it only with {listed(instr.needs, 'and')}."
    if instr.emit is None:
        yield "It has no `emit`, so plain loops emulate it."


def _list_extents(statement: Statement) -> str:
    kinds = (("parallel", statement.parallel), ("reduction", statement.reduction))
    extents = (f"`{index} < {statement.extents[index]}` {kind}" for kind, own in kinds for index in own)
    return ", ".join(extents) or "none"


def _describe_peak(description: Description, name: str) -> str | None:
    """It counts operations as the features do, and bytes for a transfer."""
    chip, instr = description.chip, description.instrs.get(name)
    cost = chip and chip.costs.get(name)
    if not (chip and instr and cost and cost.rate):
        return None
    operations = 0 if routes.is_transfer(instr) else count_operations(instr).total()
    peak, unit = (operations or instr.written.bytes) * cost.rate, "operations" if operations else "bytes"
    return f"Peak on `{chip.name}`: {peak:g} {unit} a cycle on a core{_describe_speed(chip, peak, unit)}."


def _describe_speed(chip: ChipDeclaration, peak: float, unit: str) -> str:
    if not chip.clock:
        return ""
    cores, symbol = chip.cores or 1, "GB/s" if unit == "bytes" else "GOP/s"
    return f", and {peak * cores * chip.clock / 1e9:,.6g} {symbol} on {counted(cores, 'core')}"


def _describe_operand(instr: Instr, name: str) -> Iterator[str]:
    operand = instr.operand(name)
    role = "Read" if operand != instr.written else "Read and written" if instr.reads_written else "Written"
    assumed = f", with values in {operand.assumed}" if operand.assumed else ""
    size = counted(operand.stored.bytes, "byte")
    yield f"{_fence(f'{name}: {operand}')}\n\n{role} as `{instr.accesses[name]}`{assumed}. It takes {size}."


def _describe_index(instr: Instr, name: str) -> Iterator[str]:
    for statement in (statement for statement in instr.statements if name in statement.extents):
        kind = "parallel" if name in statement.parallel else "reduction"
        yield f"`{name}` is a {kind} index of extent {statement.extents[name]}."


def _fence(code: str) -> str:
    """One row that starts with a name, so nothing in it can close the fence."""
    return f"```hw\n{code}\n```"
