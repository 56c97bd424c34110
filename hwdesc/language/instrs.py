"""Checks an `instr` block: expands its family, then checks the operands and clauses of each member."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from itertools import product
from math import prod
from typing import NamedTuple, TypeVar

from hwdesc.errors import Error
from hwdesc.language import attributes, limits, syntax
from hwdesc.language.assumptions import check_assumptions
from hwdesc.language.does import check_does
from hwdesc.language.report import Hopeless, Report, defined_twice, mistake
from hwdesc.language.scope import Scope, type_hint
from hwdesc.language.sizes import Template, bind_sizes, check_sizes, find_excess, list_values
from hwdesc.language.steps import Clauses, check_around, check_emit
from hwdesc.language.tables import check_tables
from hwdesc.language.values import Values
from hwdesc.model import ranges, routes
from hwdesc.model.chip import Encoding, Instr, Operand, Source
from hwdesc.model.dtypes import DType

_Clause = TypeVar("_Clause", syntax.Does, syntax.Emit, syntax.Wait, syntax.Threads)


class Member(NamedTuple):
    """An instruction, with the values that its family's `each` clauses have for it."""

    instr: Instr
    chosen: dict[str, int | DType]


def check_family(
    node: syntax.Instr, sources: tuple[Source, ...], scope: Scope, report: Report
) -> list[Member]:
    """The instructions of one block. It stops at the first with a mistake, which the rest would repeat."""
    sound = _sound_family(node, tuple((s.path, s) for s in sources), tuple(scope.values.items()))
    if sound is None:
        return _family(node, sources, scope, report)
    report.expand(sound.expanded, node.name.location)
    return list(sound.members)


class _Sound(NamedTuple):
    members: tuple[Member, ...]
    expanded: int


@lru_cache(maxsize=1024)  # many chips use one instruction set
def _sound_family(
    node: syntax.Instr,
    sources: tuple[tuple[str, Source], ...],
    params: tuple[tuple[str, int | DType | None], ...],
) -> _Sound | None:
    """Sources come with their paths, since two with the same content are equal."""
    report = Report()
    with suppress(Error, Hopeless):
        family = _family(node, tuple(source for _, source in sources), Scope(dict(params)), report)
        return None if report.failures else _Sound(tuple(family), report.expanded)
    return None


def _family(node: syntax.Instr, sources: tuple[Source, ...], scope: Scope, report: Report) -> list[Member]:
    if any(isinstance(c, syntax.Broken) and c.keyword in ("each", "any", None) for c in node.clauses):
        raise Error
    members = []
    for chosen in _choose(node, scope, report):
        name = "_".join(map(str, (node.name.text, *chosen.values())))
        members.append(Member(_member(node, name, sources, scope.binding(chosen), report), chosen))
    return members


def _member(
    node: syntax.Instr, name: str, sources: tuple[Source, ...], scope: Scope, report: Report
) -> Instr:
    """With `any`, the largest instance, which can make the others."""
    sizes = check_sizes(node, scope)
    template = Template(partial(_instr, node, name, sources, scope), scope)
    largest = template.check(bind_sizes(scope, sizes), report)
    if not sizes:
        return largest
    template.check_ends(sizes, report)
    return replace(largest, sizes=sizes, template=template)


def feature_names(clauses: Sequence[object], report: Report) -> tuple[str, ...]:
    """What the `needs` or `has` clauses among these name."""
    names = [name for clause in clauses if isinstance(clause, syntax.Features) for name in clause.names]
    for text, location in names:
        if not (text[:1].isalnum() and all(c.isalnum() or c in "._-" for c in text) and text.isascii()):
            hint = 'name each feature by itself and with no sign, as in `"avx2", "fma"`'
            report.add(mistake(f"{text!r} is not the name of a feature", location, hint))
    return tuple(dict.fromkeys(name.text for name in names))


def _choose(node: syntax.Instr, scope: Scope, report: Report) -> Iterator[dict[str, int | DType]]:
    choices: dict[str, list[int | DType]] = {}
    for name, values in (clause for clause in node.clauses if isinstance(clause, syntax.Each)):
        if name.text in choices or name.text in scope.values or scope.is_reserved(name.text):
            raise scope.refuse_name(name)
        choices[name.text] = _choices(values, scope)
        if prod(map(len, choices.values())) > limits.FAMILY:
            raise mistake(f"this family has more than {limits.FAMILY} instructions", name.location)
    report.expand((prod(map(len, choices.values())) - 1) * node.characters, node.name.location)
    return (dict(zip(choices, chosen, strict=True)) for chosen in product(*choices.values()))


def _choices(nodes: tuple[syntax.Expr, ...], scope: Scope) -> list[int | DType]:
    values: dict[int | DType, None] = {}
    for node in nodes:
        value: int | DType
        if isinstance(node, syntax.Name) and node.text not in scope.values and type_hint(node.text):
            value = scope.dtype(node.text, node.location)
        elif (value := scope.integer(node)) < 0:
            raise mistake(
                f"`each` can't take {value}, since its values join the instruction's name", node.location
            )
        if value in values:
            raise mistake(f"`{value}` is listed twice", node.location)
        values[value] = None
    return list(values)


def _instr(
    node: syntax.Instr, name: str, sources: tuple[Source, ...], sizeless: Scope, scope: Scope, report: Report
) -> Instr:
    """`sizeless` is the scope of what lasts for many calls."""
    if excess := find_excess(node, scope):
        raise excess
    failures = report.failures
    operands = _operands(node, bool(sources), scope, report)
    needs = feature_names(node.clauses, report)
    does_node, emit_node = (
        _only(node, syntax.Does, "does", report),
        _only(node, syntax.Emit, "emit", report),
    )
    does, body, written = None, Clauses(), None
    with report.recovering():
        if does_node:
            does = check_does(does_node, node, operands, scope, report)
            written = does.statements[-1].target.tensor
        elif any(isinstance(clause, syntax.Broken) for clause in node.clauses):
            raise Error
        else:
            hint = "say what it computes, as in `does c[n] += a[n, k] * b[n, k]`"
            raise mistake(f"`{node.name.text}` has no `does`", node.name.location, hint)
    sums = check_assumptions(node, operands, does, scope, report)
    enter, leave = (check_around(node, word, bool(sources), sizeless, report) for word in ("enter", "leave"))
    threads = _threads(node, sizeless, report)
    if emit_node:
        values = Values(operands, {}, scope, bool(sources), threads=threads)
        configs = [clause for clause in node.clauses if isinstance(clause, syntax.Config)]
        body = check_emit(
            emit_node, configs, _only(node, syntax.Wait, "wait", report), written, values, report
        )
    _check_marks(node, report)
    if does is None or report.failures > failures:
        raise Error
    checked = tuple(filter(None, operands.values()))
    main, block = (
        max(does.statements, key=lambda one: one.points),
        does.statements * (len(does.statements) > 1),
    )
    instr = Instr(
        name,
        checked,
        main,
        needs,
        body.steps,
        (),
        node.name.location,
        enter,
        leave,
        threads,
        block,
        does.lets,
    )
    instr = replace(instr, config=body.config, wait=body.wait, sums=sums)
    for statement, places in zip(does.statements, does.places, strict=True) if instr.tables else ():
        hint = "bound it with `assume`, or as the unit does, such as with `& 15` or `min`"
        check_tables(statement, places, ranges.bound_operands(instr), hint, report)
    if report.failures > failures:
        raise Error
    if (encoding := instr.written.encoding) and not (instr.written.memory and routes.is_copy(instr)):
        hint = "only a copy into one of the unit's memories may write an encoded tile"
        raise mistake(f"`{written}` is a result, so it can't be `encoded`", encoding.location, hint)
    has_c = instr.symbols or any(call.c_function for call in instr.calls)
    return replace(instr, sources=sources) if has_c else instr


def _check_marks(node: syntax.Instr, report: Report) -> None:
    """Report each `config`, `wait`, `aligned` and `encoded` that can't have its effect here."""
    kinds = set(map(type, node.clauses))
    marks = [syntax.Name("config", c.location) for c in node.clauses if isinstance(c, syntax.Config)]
    marks += [syntax.Name("wait", c.location) for c in node.clauses if isinstance(c, syntax.Wait)]
    marks += [one.encoded.size.name for one in node.operands if one.encoded]
    if kinds.isdisjoint([syntax.Emit, syntax.Broken]):
        for word, location in marks:
            report.add(mistake(f"`{word}` needs an `emit`, and `{node.name.text}` has none", location))
    elif syntax.Threads in kinds:
        marks = [mark for mark in marks if mark.text != "wait"]
        for word, location in *marks, *(one.aligned.name for one in node.operands if one.aligned):
            report.add(mistake(f"a GPU's instruction, which has `threads`, takes no `{word}`", location))


def _only(node: syntax.Instr, kind: type[_Clause], keyword: str, report: Report) -> _Clause | None:
    clauses = [clause for clause in node.clauses if isinstance(clause, kind)]
    for extra in clauses[1:]:
        related = ("the first is here", clauses[0].location)
        report.add(mistake(f"an instruction has only one `{keyword}`", extra.location, related=related))
    return clauses[0] if clauses else None


def _threads(node: syntax.Instr, scope: Scope, report: Report) -> int | None:
    clause = _only(node, syntax.Threads, "threads", report)
    if clause is None:
        return None
    if not 2 <= (count := scope.integer(clause.value)) <= limits.THREADS:
        hint = "leave it out where each thread issues the instruction by itself"
        raise mistake(f"`threads` must be from 2 to {limits.THREADS:,}, not {count}", clause.location, hint)
    return count


def _operands(node: syntax.Instr, has_c: bool, scope: Scope, report: Report) -> dict[str, Operand | None]:
    operands: dict[str, Operand | None] = {}
    has_sizes = any(isinstance(clause, syntax.Any) for clause in node.clauses)
    advice = "bound the sizes together, as in `assume H * W * C <= 4096`" if has_sizes else None
    for name, type, memory, aligned, encoded in node.operands:
        repeated = name.text in operands
        operands[name.text] = None
        with report.recovering():
            if repeated:
                first = next(other.name for other in node.operands if other.name.text == name.text)
                raise defined_twice(f"operand `{name.text}`", name.location, first.location)
            if name.text in scope.values:
                raise scope.refuse_name(name)
            dtype, shape = scope.type(type, limits.OPERAND_ELEMENTS, advice)
            if memory and prod(shape) % dtype.per_byte:
                hint = f"give it a multiple of {dtype.per_byte} elements"
                raise mistake(
                    f"an operand with `@` must fill whole bytes, and `{name.text}` doesn't",
                    type.location,
                    hint,
                )
            operands[name.text] = Operand(
                name.text,
                dtype,
                shape,
                memory=memory.text if memory else None,
                alignment=_alignment(aligned, scope) if aligned else None,
                encoding=_encoding(encoded, list_values(node, type, scope), has_c, scope)
                if encoded
                else None,
            )
    return operands


def _alignment(node: syntax.Attribute, scope: Scope) -> int:
    size = int(attributes.ALIGNMENT(node, scope))
    if size.bit_count() > 1 or size > limits.ALIGNMENT:
        message = f"an alignment is a power of two, up to {limits.ALIGNMENT:,} B, and not {size:,} B"
        raise mistake(message, node.name.location)
    return size


def _encoding(node: syntax.Encoded, sizes: tuple[int, ...], has_c: bool, scope: Scope) -> Encoding:
    if not has_c:
        raise scope.unknown("function", node.function, (), 'no C file is used; name one, as in `use "npu.c"`')
    if (size := int(attributes.ENCODED(node.size, scope))) > limits.ENCODED_BYTES:
        message = f"an encoded tile has at most {limits.ENCODED_BYTES:,} B, and this has {size:,} B"
        raise mistake(message, node.size.name.location)
    return Encoding(node.function.text, size, sizes, node.function.location)
