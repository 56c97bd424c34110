"""Proves an `assume` from ranges, or else leaves it to the const weights themselves.

A sum of products is linear in its weights. So a tile of them that breaks an `assume` can be split into parts
that keep it, with a call for each. That happens while they are packed, and only to the tiles that need it.
"""

from collections.abc import Collection, Mapping
from math import prod

from hwdesc.detector.match import Split
from hwdesc.model import ranges
from hwdesc.model.chip import Instr
from hwdesc.model.dtypes import Interval, ceil_div
from hwdesc.model.expr import Apply, Cast, Expr, walk
from hwdesc.model.tensors import Access

_MOST_PARTS = 8  # room is kept for so many copies of the weights


def bound_sums(instr: Instr, given: Mapping[str, Interval], without: str | None = None) -> Interval:
    """What the sums that an `assume` bounds can reach, given each input's values, and `without` an index."""
    assert instr.sums
    term = _bound(instr, instr.does.value, given).including(0)
    terms = prod(length for index, length in instr.sums.runs if index != without)
    return Interval(terms * term.low, terms * term.high)


def is_proven(instr: Instr, given: Mapping[str, Interval], without: str | None = None) -> bool:
    """Whether inputs with these values meet every `assume`."""
    if not all(operand.values.covers(given[operand.name]) for operand in instr.inputs):
        return False
    return not instr.sums or instr.sums.values.covers(bound_sums(instr, given, without))


def can_split(instr: Instr) -> bool:
    """Whether it adds up plain products of two tiles of whole bytes, as they lie in main memory."""
    does = instr.does
    if not instr.has_assume or does.combiner != "+=" or does.dtype.is_float or len(instr.inputs) != 2:
        return False
    if instr.sizes or instr.windowed or any(o.encoding or o.dtype.per_byte > 1 for o in instr.inputs):
        return False
    match _strip_casts(does.value):
        case Apply("*", factors):
            return all(isinstance(_strip_casts(factor), Access) for factor in factors)
    return False


def find_split(instr: Instr, given: Mapping[str, Interval], const: Collection[str]) -> Split | None:
    """How to split one of the `const` operands, so that the others' values meet every `assume`."""
    casts = (node for node in walk(instr.does.value) if isinstance(node, Cast))
    if not all(cast.dtype.whole.covers(_bound(instr, cast.value, given)) for cast in casts):
        return None  # the parts of a value that wraps don't add up to it
    for operand, partner in (instr.inputs, instr.inputs[::-1]):
        if operand.name not in const:
            continue
        values, slot = given[operand.name].including(0), _find_slot(instr, partner.name)
        for parts in range(1, _MOST_PARTS + 1):
            part = Interval(int(values.low) // parts, ceil_div(int(values.high), parts))
            if is_proven(instr, {**given, operand.name: part}, slot):
                return Split(operand.name, partner.name, given[partner.name], parts, slot)
    return None


def _bound(instr: Instr, value: Expr, given: Mapping[str, Interval]) -> Interval:
    return ranges.unwrapped(value, instr.does.dtype, lambda access: given[access.tensor])


def _find_slot(instr: Instr, partner: str) -> str | None:
    """The index of the partner's first axis, if a bounded sum runs along it.

    Each row must be loaded apart, and have weights of its own.
    """
    indices = instr.accesses[partner].indices
    is_apart = instr.emit and partner not in instr.addressed and instr.contiguous_from(partner) > 0
    if not (instr.sums and indices and is_apart):
        return None
    if not all(indices[0] in access.indices for access in instr.does.reads):
        return None
    return indices[0] if (indices[0], instr.does.extents[indices[0]]) in instr.sums.runs else None


def _strip_casts(value: Expr) -> Expr:
    return _strip_casts(value.value) if isinstance(value, Cast) else value
