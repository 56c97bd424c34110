"""Splits an instruction into the one statement that is matched, and the steps that finish its results."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

from hwdesc.detector import pipelines, scales, tables
from hwdesc.detector.equations import FREE
from hwdesc.errors import Refusal
from hwdesc.model import ranges, typed
from hwdesc.model.chip import Instr, Operand
from hwdesc.model.dtypes import DType, Interval, holds
from hwdesc.model.expr import (
    ARITHMETIC,
    COMPARISONS,
    FIXED_POINT,
    Apply,
    Cast,
    Expr,
    Load,
    Number,
    Statement,
    rewrite_in,
    substitute,
    walk,
)
from hwdesc.model.tensors import Access, Affine, Tensor

_LOW_BIT_OPERATORS = "+", "-", "*", "neg", "&", "|", "^", "~"  # whose bits don't depend on a type's sign


class _Inexact(Exception):
    """No one type gives the values of all of an instruction's steps."""


@dataclass(frozen=True)
class Steps:
    """What an instruction does to each element of a tile.

    `axes` gives, for each axis of each free operand, the axis of the written tile that it runs along.
    """

    steps: tuple[Expr, ...]
    axes: Mapping[str, tuple[int, ...]]


def is_elementwise(instr: Instr) -> bool:
    return not (instr.threads or instr.windowed or any(one.reduction for one in instr.statements))


@lru_cache(maxsize=256)
def split_core(instr: Instr, source: str | None = None) -> tuple[Instr, Steps] | Refusal:
    """The core is an instruction of one statement, whose accumulator has the written operand's name.

    With a `source`, the core only copies that operand, and all that the instruction computes are steps.
    """
    if source:
        return _split_copy(instr, instr.operand(source))
    if flat := scales.distribute(instr):
        return flat, Steps((), {})
    reducing = [statement for statement in instr.statements if statement.reduction]
    main = reducing[0] if reducing else instr.statements[-1]
    if len(reducing) > 1:
        return Refusal("expression", f"`{instr.name}` has several reductions, and only one can be matched")
    written, total = instr.written, instr.operand(main.target.tensor)
    try:
        value = _inline_lets(main, instr, dtype := _find_widest_type(main, instr))
    except _Inexact:
        return Refusal(
            "type",
            f"`{instr.name}` computes `{total.name}` in steps of different types, "
            "and no one type gives the same values",
        )
    spelled = tables.spell_out(replace(main, value=value, dtype=dtype))
    read = spelled.reads
    if len({one.tensor for one in read}) < len(read) or any(
        len(one.indices) < sum(len(s.terms) for s in one.subscripts) for one in read
    ):
        return Refusal(
            "expression",
            f"with its `let`s inlined, `{instr.name}` reads an operand with conflicting subscripts",
        )
    if total == written:
        return replace(instr, does=spelled, block=(), lets=()), Steps((), {})
    last, reads = instr.statements[-1], list[Access]()
    finish = find_steps(instr, total.name, reads, with_old=False)
    positions = {read.indices for read in reads}
    names = dict(zip(next(iter(positions)), main.parallel, strict=False))
    is_whole = len(names) == len(main.parallel)
    if finish is None or not is_whole or len(positions) > 1 or names.keys() != set(last.parallel):
        return Refusal(
            "expression", f"each result of `{instr.name}` must come from one element of `{total.name}`"
        )
    target = Access(written.name, tuple(Affine.from_index(names[index]) for index in last.parallel))
    extents = {index: spelled.extents[index] for index in (*target.indices, *spelled.reduction)}
    does = replace(spelled, target=target, extents=extents)
    if shared := finish.axes.keys() & set(does.tensors_read):
        return Refusal(
            "expression",
            f"`{instr.name}` reads `{min(shared)}` in its reduction and after it, which can't be matched",
        )
    if instr.reads_written and (finish.steps or last.combiner != main.combiner):
        return Refusal(
            "expression",
            f"`{instr.name}` changes `{total.name}` before it accumulates that into `{written.name}`",
        )
    operands = replace(written, dtype=total.dtype), *map(instr.operand, does.tensors_read)
    return replace(instr, operands=operands, does=does, block=(), lets=()), finish


def _split_copy(instr: Instr, source: Operand) -> tuple[Instr, Steps] | Refusal:
    written, last, reads = instr.written, instr.statements[-1], list[Access]()
    finish = find_steps(instr, source.name, reads)
    if finish is None or len(set(reads)) != 1 or not all(one.plain for one in reads[0].subscripts):
        return Refusal(
            "expression", f"each result of `{instr.name}` must come from one element of `{source.name}`"
        )
    if source == written:
        source = Operand(f"{written.name}.old", written.dtype, written.shape, written.assumed)
    does = Statement(last.target, "=", Access(source.name, reads[0].subscripts), source.dtype, last.extents)
    operands = replace(written, dtype=source.dtype, assumed=None), source
    return replace(instr, operands=operands, does=does, block=(), lets=()), finish


def find_steps(instr: Instr, source: str | None, reads: list[Access], with_old: bool = True) -> Steps | None:
    """The steps from `source`, an operand or a `let`, to the written operand. Its accesses join `reads`.

    Without a source, the one step is the value that the instruction writes.
    """
    last = instr.statements[-1]
    writers = {statement.target.tensor: statement for statement in instr.statements[:-1]}
    axes: dict[str, tuple[int, ...]] = {}

    def read(access: Access, places: Mapping[str, Affine]) -> Expr:
        operand = instr.operand(access.tensor)
        at = tuple(places.get(one.plain or "", Affine()) for one in access.subscripts)
        if operand.name == source:
            reads.append(Access(source, at))
            return pipelines.make_hole(operand.dtype)
        if (writer := writers.get(operand.name)) and not writer.reduction:
            return write(writer, dict(zip(writer.parallel, at, strict=True)))
        axes[operand.name] = tuple(last.parallel.index(one.plain) if one.plain else -1 for one in at)
        return Load(Tensor(FREE + operand.name, operand.dtype, ()), ())

    def write(statement: Statement, places: Mapping[str, Affine]) -> Expr:
        dtype = instr.operand(statement.target.tensor).dtype
        return typed.from_statement(statement, lambda access: read(access, places), dtype)

    value = write(last, {index: Affine.from_index(index) for index in last.parallel})
    if with_old and last.combiner != "=":
        value = typed.apply(
            last.combiner.removesuffix("="),
            read(last.target, dict(zip(last.parallel, last.target.subscripts, strict=True))),
            value,
        )
    if (freed := _free_tables(value, instr.tables)) is None:
        return None
    axes |= {
        name: () for name in instr.tables if FREE + name in {one.tensor.name for one in typed.loads_in(freed)}
    }
    steps = pipelines.split_steps(freed) if source else [freed]
    is_plain = not last.reduction and all(name not in writers and -1 not in own for name, own in axes.items())
    return Steps(tuple(steps), axes) if is_plain and steps is not None else None


def _free_tables(value: Expr, names: Collection[str]) -> Expr | None:
    """The value with its tables as free operands, if each has one axis and is read at the hole."""
    reads = (load for load in typed.loads_in(value) if load.tensor.name in names)
    if not all(len(load.subscripts) == 1 and pipelines.has_hole(load) for load in reads):
        return None

    def rename(load: Load) -> Load:
        name = FREE * (load.tensor.name in names) + load.tensor.name
        return replace(load, tensor=replace(load.tensor, name=name))

    return typed.replace_loads(value, rename)


def _inline_lets(main: Statement, instr: Instr, dtype: DType) -> Expr:
    """The value with the `let`s that it reads written out, which `dtype` must compute exactly."""
    writers = {statement.target.tensor: statement for statement in instr.statements if statement is not main}

    def expand(node: Expr, within: DType) -> Expr:
        if not isinstance(node, Access) or (writer := writers.get(node.tensor)) is None:
            return node
        if writer.reduction:
            raise _Inexact
        places = dict(zip(writer.parallel, node.subscripts, strict=True))
        moved = substitute(
            typed.replace_indices(_inline_lets(writer, instr, within), places),
            lambda one: Access(one.tensor, tuple(s.substitute(places) for s in one.subscripts)),
        )
        is_whole = within.is_float and not writer.dtype.is_float
        return moved if is_whole else Cast(instr.operand(node.tensor).dtype, moved)

    if (retyped := _compute_in(dtype, main, instr)) is None:
        raise _Inexact
    return rewrite_in(dtype, retyped, expand)


def _find_widest_type(main: Statement, instr: Instr) -> DType:
    """That of a statement, or of a wider one before it."""
    earlier = [one for one in instr.statements if one is not main and one.target.tensor in main.tensors_read]
    types = main.dtype, *(_find_widest_type(one, instr) for one in earlier)
    return max(types, key=lambda dtype: dtype.computed.width)


def _compute_in(dtype: DType, statement: Statement, instr: Instr) -> Expr | None:
    """A statement's value for a type at least as wide as its own, with a cast wherever its own can wrap."""
    own, usual = statement.dtype.computed, dtype.computed
    if own == usual:
        return statement.value

    def reach(value: Expr) -> Interval:
        return ranges.unwrapped(value, own, lambda access: instr.operand(access.tensor).values)

    def is_exact(node: Expr) -> bool:
        operator = typed.operator_of(node)
        if usual.is_float:
            is_held = own.values.covers(reach(node)) and usual.whole.covers(reach(node))
            return is_held and (operator in ARITHMETIC or isinstance(node, Access | Number))
        if holds(usual, own) and operator == "popcount":
            return reach(node).high < own.bits or own.kind == "unsigned"
        return operator not in FIXED_POINT if holds(usual, own) else operator in (None, *_LOW_BIT_OPERATORS)

    def wrap(node: Expr, within: DType) -> Expr:
        is_wrapped = isinstance(node, Access | Apply | Load) and typed.operator_of(node) not in COMPARISONS
        return Cast(own, node) if is_wrapped and within == own and not usual.is_float else node

    is_possible = not own.is_float and all(map(is_exact, walk(statement.value)))
    return rewrite_in(own, statement.value, wrap) if is_possible else None
