"""The first check: under which bindings an instruction computes the operation's value.

It gives the `expression`, `type` and `assume` refusals. Axes are the second check's business, and here
only decide which bindings are tried first.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from enum import IntEnum
from functools import cache, partial
from itertools import islice, product
from math import inf

from hwdesc.detector import splitting, trees
from hwdesc.detector.access import Feeding, Lanes
from hwdesc.detector.algebra import NormalForm, Normalizer, add, from_factor
from hwdesc.detector.match import Binding
from hwdesc.detector.trees import Assignment, Tree
from hwdesc.errors import Refusal
from hwdesc.model import ranges
from hwdesc.model.chip import Instr, Operand
from hwdesc.model.dtypes import DType, Interval
from hwdesc.model.dtypes import holds as holds_all
from hwdesc.model.expr import walk
from hwdesc.model.tensors import Access
from hwdesc.model.workload import Workload

_MOST_BINDINGS = 6
_MOST_WORK = 200  # assignments whose arithmetic is compared, times the square of the reads in `does`
_MOST_OFFSETS = 4  # combinations tried for one assignment, besides the one that shifts every operand


class _Holds(IntEnum):
    """How well an operand holds a tensor's values."""

    AS_THEY_ARE = 0
    SHIFTED = 1
    UNPROVEN = 2
    NOT_AT_ALL = 3


# Each search admits more than the one before. The last three only find the reason for a refusal.
_SEARCHES = (
    (_Holds.AS_THEY_ARE, Feeding.ALL),
    (_Holds.SHIFTED, Feeding.ALL),
    (_Holds.AS_THEY_ARE, Feeding.SOME),
    (_Holds.SHIFTED, Feeding.SOME),
    (_Holds.SHIFTED, Feeding.NONE),
    (_Holds.UNPROVEN, Feeding.NONE),
    (_Holds.NOT_AT_ALL, Feeding.NONE),
)


def find_bindings(workload: Workload, instr: Instr, known: Collection[str] = ()) -> list[Binding] | Refusal:
    """The exact bindings, or else the refusal of the binding that came furthest.

    A binding that shifts more operands than another is kept only if it feeds the lanes better. The
    `known` tensors may be split to meet an `assume`, unless a binding without that feeds the lanes as well.
    """
    operation, does = workload.operation, instr.does
    if operation.combiner != does.combiner:
        return Refusal(
            "expression",
            f"operand `{does.target.tensor}` is written with `{does.combiner}`, "
            f"but tensor `{operation.target.tensor}` with `{operation.combiner}`",
        )
    pattern, subject = trees.from_expr(does.value), trees.from_expr(operation.value)
    found = _search(workload, instr, (pattern, subject), False, known)
    if not isinstance(found, Refusal) or not operation.reduction or operation.dtype.is_float:
        return found
    bare = trees.drop_zero_points(pattern, scalars=False), trees.drop_zero_points(subject, scalars=True)
    corrected = found if bare == (pattern, subject) else _search(workload, instr, bare, True, known)
    return found if isinstance(corrected, Refusal) and found.code != "expression" else corrected


def _search(
    workload: Workload, instr: Instr, pair: tuple[Tree, Tree], has_zero_points: bool, known: Collection[str]
) -> list[Binding] | Refusal:
    does = instr.does
    if not trees.is_alike(*pair):
        return _refuse_expression(workload, instr)
    values, lanes = ranges.bound_tensors(workload), Lanes(workload.operation, instr)
    found: list[Binding] = []
    refusals: list[Refusal] = []
    uses = sum(isinstance(node, Access) for node in walk(does.value))
    most = 1 + _MOST_WORK // (uses or 1) ** 2
    for assignment in islice(_find_assignments(workload, instr, pair, values, lanes), most):
        result = _bind(workload, instr, assignment, values, has_zero_points, known)
        if isinstance(result, Refusal):
            refusals.append(result)
        else:
            found.append(result)
        if len(found) == _MOST_BINDINGS:
            break
    if found:
        costs = [
            (inf if binding.split else binding.shifts, lanes.feeding(binding.accesses)) for binding in found
        ]
        return [
            binding
            for binding, (shifts, feeding) in zip(found, costs, strict=True)
            if not any(other[0] < shifts and other[1] <= feeding for other in costs)
        ]
    return max(
        refusals, key=lambda refusal: refusal.code == "assume", default=_refuse_expression(workload, instr)
    )


def _find_assignments(
    workload: Workload, instr: Instr, pair: tuple[Tree, Tree], values: Mapping[str, Interval], lanes: Lanes
) -> Iterator[Assignment]:
    """Yield the assignments under which the trees are equal, the most promising first."""

    @cache
    def holds(name: str, tensor: str) -> _Holds:
        operand, dtype = instr.operand(name), workload.tensors[tensor].dtype
        offsets = _possible_offsets(operand, dtype, values[tensor], instr.does.dtype)
        if proven := [offset for offset in offsets if operand.values.covers(values[tensor].shifted(offset))]:
            return _Holds.AS_THEY_ARE if 0 in proven else _Holds.SHIFTED
        return _Holds.UNPROVEN if offsets else _Holds.NOT_AT_ALL

    def admits(holding: _Holds, feeding: Feeding, chosen: Assignment) -> bool:
        newest, access = next(reversed(list(chosen.items())))
        return holds(newest, access.tensor) <= holding and lanes.feeding(chosen) <= feeding

    seen: list[Assignment] = []
    for search in _SEARCHES:
        for assignment in trees.assignments(*pair, partial(admits, *search)):
            if assignment not in seen:
                seen.append(assignment)
                yield {operand.name: assignment[operand.name] for operand in instr.inputs}


def _refuse_expression(workload: Workload, instr: Instr) -> Refusal:
    expected, found = instr.does.value, workload.operation.value
    reason = f"the instruction computes `{expected}`, but the workload `{found}`"
    uses = Counter(node.tensor for node in walk(expected) if isinstance(node, Access))
    repeated = [name for name, count in uses.items() if count > 1]
    same_size = uses.total() == sum(isinstance(node, Access) for node in walk(found))
    if repeated and same_size and len(uses) < len(workload.operation.reads):
        reason += f": operand `{repeated[0]}` would have to be two different elements at once"
    return Refusal("expression", reason)


def _bind(
    workload: Workload,
    instr: Instr,
    assignment: Assignment,
    values: Mapping[str, Interval],
    has_zero_points: bool,
    known: Collection[str],
) -> Binding | Refusal:
    """Find offsets under which an assignment is exact in the operands' types."""
    if refusal := _check_written_type(workload, instr):
        return refusal
    choices, unproven = {}, None
    for operand in instr.inputs:
        tensor = workload.tensors[assignment[operand.name].tensor]
        given = values[tensor.name]
        offsets = _possible_offsets(operand, tensor.dtype, given, instr.does.dtype)
        if not offsets:
            return Refusal(
                "type",
                f"operand `{operand.name}` expects {operand.dtype}, "
                f"which can't hold the {tensor.dtype} values of `{tensor.name}`",
                None
                if tensor.dtype.is_float or operand.dtype.is_float
                else f"it would apply if a `range` kept `{tensor.name}` within {operand.values}",
            )
        proven = [offset for offset in offsets if operand.values.covers(given.shifted(offset))]
        choices[operand.name] = proven or offsets
        if not proven:
            unproven = unproven or _refuse_assumption(operand, tensor.name, given, offsets[0])
    furthest = tuple(offsets[-1] for offsets in choices.values())
    for chosen in dict.fromkeys([*islice(product(*choices.values()), _MOST_OFFSETS), furthest]):
        shifts = dict(zip(choices, chosen, strict=True))
        correction = _correction(workload, instr, assignment, shifts, values)
        if correction is not None and (not correction or has_zero_points or any(chosen)):
            reach = {name: values[assignment[name].tensor].shifted(shifts[name]) for name in shifts}
            if splitting.is_proven(instr, reach):
                return Binding(assignment, shifts, correction)
            # A shift upwards would move weights away from 0, so that every tile had to be split.
            const = [name for name in shifts if assignment[name].tensor in known and shifts[name] <= 0]
            if const and (split := splitting.find_split(instr, reach, const)):
                return Binding(assignment, shifts, correction, split)
            return unproven or _refuse_sums(instr, reach)
    return (
        _refuse_expression(workload, instr) if has_zero_points else _refuse_types(workload, instr, assignment)
    )


def _check_written_type(workload: Workload, instr: Instr) -> Refusal | None:
    operation, expected = workload.operation, instr.written.dtype
    target = workload.tensors[operation.target.tensor]
    if operation.dtype.is_float or instr.does.dtype.is_float:
        same_arithmetic = operation.dtype.computed == instr.does.dtype.computed
        stalls = expected.is_narrow and operation.combiner == "+=" and operation.reduction  # 16 + 1 is 16
        fits = same_arithmetic and expected in (target.dtype, target.dtype.computed) and not stalls
    else:
        fits = operation.combiner != "+=" or expected.bits >= target.dtype.bits
    if fits:
        return None
    return Refusal(
        "type",
        f"operand `{instr.written.name}` is {expected}, computed in {instr.does.dtype}, "
        f"but `{target.name}` is {target.dtype}, computed in {operation.dtype}",
    )


def _possible_offsets(operand: Operand, dtype: DType, values: Interval, computed: DType) -> list[int]:
    """What can be added to values of `dtype` so that the operand's type holds them exactly."""
    if dtype.is_float:
        return [0] if holds_all(operand.dtype, dtype) else []
    if operand.dtype.is_float:
        return [0] if operand.dtype == computed.computed or operand.dtype.whole.covers(values) else []
    half = 1 << operand.dtype.bits - 1
    offsets = [0] if computed.is_float else [0, half if operand.dtype.kind == "unsigned" else -half]
    return [offset for offset in offsets if operand.dtype.values.covers(values.shifted(offset))]


def _correction(
    workload: Workload,
    instr: Instr,
    assignment: Assignment,
    offsets: Mapping[str, int],
    values: Mapping[str, Interval],
) -> NormalForm | None:
    """The operation's value less the instruction's, or `None` if a kernel can't add that afterwards."""
    operation, does = workload.operation, instr.does
    written, accumulator = workload.tensors[operation.target.tensor].dtype, instr.written.dtype
    whole = not operation.dtype.is_float
    low_bits_suffice = whole and operation.combiner in ("=", "+=") and accumulator.bits >= written.bits
    bits = written.bits if low_bits_suffice else None

    def leaf(access: Access) -> NormalForm:
        return add(from_factor(assignment[access.tensor]), {(): offsets[access.tensor]})

    def operand_range(access: Access) -> Interval:
        return values[assignment[access.tensor].tensor].shifted(offsets[access.tensor])

    ours = Normalizer(operation.dtype.computed, from_factor, lambda access: values[access.tensor])
    theirs = Normalizer(does.dtype.computed, leaf, operand_range)
    wanted = ours.convert(operation.value, written.computed, bits)
    difference = add(wanted, theirs.convert(does.value, accumulator.computed, bits), -1)
    if not difference:
        return difference
    polynomial = all(isinstance(factor, Access) for factors in difference for factor in factors)
    commutes = low_bits_suffice or list(difference) == [()]  # only a constant passes through a maximum
    return difference if polynomial and commutes else None


def _refuse_assumption(operand: Operand, tensor: str, values: Interval, offset: int) -> Refusal:
    given = f"{values.shifted(offset)} once shifted by {offset}" if offset else values
    reason = f"operand `{operand.name}` is assumed within {operand.values}, but `{tensor}` spans {given}"
    return Refusal(
        "assume", f"{reason}; a narrower `range` would prove it", f"give `{tensor}` one, or clamp it first"
    )


def _refuse_sums(instr: Instr, reach: Mapping[str, Interval]) -> Refusal:
    assert instr.sums
    found = splitting.bound_sums(instr, reach)
    reason = f"the partial sums are assumed within {instr.sums.values}, but here they span {found}"
    return Refusal(
        "assume", f"{reason}; a narrower `range` would prove it", "give its inputs narrower ranges"
    )


def _refuse_types(workload: Workload, instr: Instr, assignment: Assignment) -> Refusal:
    tensors = workload.tensors
    pairs = [(operand, tensors[assignment[operand.name].tensor]) for operand in instr.inputs]
    pairs.append((instr.written, tensors[workload.operation.target.tensor]))
    differences = [
        f"operand `{operand.name}` is {operand.dtype} where `{tensor.name}` is {tensor.dtype}"
        for operand, tensor in pairs
        if operand.dtype != tensor.dtype
    ]
    rounding = f"`{instr.does.value}` can round or wrap differently from `{workload.operation.value}`"
    return Refusal("type", "; ".join([*differences, rounding]))
