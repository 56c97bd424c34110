"""The values that an instruction is tried on, and how far a float result may lie from the reference.

Every value is one that `assume` allows. A batch has an array for each port, with a leading axis of cases.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, reduce
from itertools import cycle, islice, product

import ml_dtypes
import numpy as np

from hwdesc import reference
from hwdesc.model import Affine, DType, Instr, Interval, IntervalOrNan, Operand, Statement, expr, typed
from unicox.measure.verification.programs import Port, Program

Batch = Mapping[str, np.ndarray]

_WORK = 1 << 21  # points in one batch, where the fewest cases allow
_FEWEST_MIXED, _MOST_MIXED, _MOST_CORNERS = 14, 400, 256
_FEWEST_HUGE = 2
_MOST_NONFINITE = 8  # cases for each operand and value
_MANNERS, _SMALL_WHOLE_NUMBERS = 7, 3
_LARGEST_WHOLE, _LARGEST_CONVERTED = 8, 1 << 10
_LARGEST_NARROWED = 1 << 17  # beyond every signed narrow float
_LARGEST_TRUNCATED = 2.0**31
_SCALES = 30  # the smallest is 2 to minus this
_USUAL_CALLS = 64


def count_cases(program: Program) -> int:
    """A huge instance of an `any` gets few, since the smaller ones try the same arithmetic."""
    if program.form.instr.sizes and program.points > _WORK:
        return max(_FEWEST_MIXED * _WORK // program.points, _FEWEST_HUGE)
    return min(max(_WORK // program.points, _FEWEST_MIXED), _MOST_MIXED)


def draw(program: Program, random: np.random.Generator) -> Batch:
    """Each port at either end of its range in every combination, and then mixtures."""
    mixed, ports = count_cases(program), len(program.ports)
    most = min(_MOST_CORNERS, max(mixed, min(mixed + 2, 16)))
    ends = (
        np.array([*product((0, -1), repeat=ports)])
        if 1 << ports <= most
        else -random.integers(2, size=(most, ports))
    )
    manners = random.integers(_MANNERS, size=(mixed, ports))
    manners[: mixed // 2] = np.arange(mixed // 2)[:, None] % _MANNERS  # every port in the same manner
    batch = {}
    for place, port in enumerate(program.ports):
        corners = _corners(*port.role)
        uniform = [np.full(port.shape, corners[end]) for end in ends[:, place]]
        mixtures = np.empty((mixed, *port.shape), corners.dtype)
        for manner in range(_MANNERS):
            chosen = np.flatnonzero(manners[:, place] == manner)
            mixtures[chosen] = _mixtures(*port.role, corners, manner, (len(chosen), *port.shape), random)
        batch[port.name] = np.concatenate([uniform, mixtures]).astype(port.operand.dtype.numpy)
    return batch


def draw_scaled(port: Port, cases: int, random: np.random.Generator) -> np.ndarray:
    """Values of one magnitude in each case, and of every magnitude in some. A scalar suits all its calls."""
    instr, operand = port.role
    allowed = _representable(operand.values, operand.dtype)
    each_case = (cases, *[1] * len(port.shape))
    shape = each_case if port.operand.size == 1 else (cases, *port.shape)
    if not operand.dtype.is_float:
        low, high = int(allowed.low), int(allowed.high)
        lengths = random.integers(max(-low, high, 1).bit_length() + 1, size=each_case)
        nearest = min(max(0, low), high)
        drawn = random.integers(low, high, shape, endpoint=True)
        drawn = nearest + ((drawn - nearest) >> np.maximum(lengths - 1, 0))
    else:
        reach = min(_SCALES, int(math.log2(operand.dtype.largest)) // 2)
        powers = np.exp2(random.integers(-reach, reach // 3, each_case, endpoint=True))
        digits = random.integers(-16, 16, shape, endpoint=True) if port.operand.size > 1 else np.ones(shape)
        if not _is_rounding_open(instr):
            digits = np.where(random.random(each_case) < 0.5, digits, digits * random.uniform(1, 2, shape))
        signs = random.choice([-1, 1, 1, 1], each_case)
        drawn = np.clip(signs * digits * powers, allowed.low, allowed.high)
    return np.broadcast_to(drawn, (cases, *port.shape)).astype(operand.dtype.numpy)


def draw_nonfinite(program: Program, random: np.random.Generator) -> Batch | None:
    """Returns small whole numbers with one NaN or infinity in each case, if any operand allows those."""
    nonfinite = IntervalOrNan(0, 0), Interval(math.inf, math.inf), Interval(-math.inf, -math.inf)
    oddities = [
        (port.name, math.nan if values.has_nan else values.low)
        for port in program.ports
        for values in nonfinite
        if port.role.operand.values.covers(values)
    ]
    if not oddities:
        return None
    count = len(oddities) * min(max(_WORK // program.points // len(oddities), 1), _MOST_NONFINITE)
    batch = {}
    for port in program.ports:
        small = _mixtures(
            *port.role, _corners(*port.role), _SMALL_WHOLE_NUMBERS, (count, *port.shape), random
        )
        batch[port.name] = small.astype(port.operand.dtype.numpy)
    for case, (name, value) in enumerate(islice(cycle(oddities), count)):
        tiles = batch[name].reshape(count, -1)
        tiles[case, random.integers(tiles.shape[1])] = value
    return batch


def effort(program: Program) -> float:
    """The work of a program's batches, as a multiple of the usual."""
    return max(1, program.points * _FEWEST_MIXED / _WORK, len(program.calls) / _USUAL_CALLS)


def is_defined(instr: Instr, operands: Batch) -> np.ndarray:
    """For each case, whether it meets the `assume`s, and turns no float into an integer that overflows."""
    flat = {name: tiles.reshape(len(tiles), -1) for name, tiles in operands.items()}
    fair = np.ones(len(flat[instr.written.name]), bool)
    for operand in (*instr.inputs, *[instr.written] * instr.reads_written):
        if values := operand.assumed:
            tiles = flat[operand.name].astype(np.float64) if operand.dtype.is_float else flat[operand.name]
            fair &= (
                ((values.low <= tiles) & (tiles <= values.high)) | (np.isnan(tiles) & values.has_nan)
            ).all(1)
    if instr.sums:
        fair &= _keeps_sums(instr, operands)
    if _converts_to_integer(instr):
        bounds = _bound_statements(instr, _measure(operands))
        for statement, (value, _) in zip(instr.statements, bounds, strict=True):
            fair &= (value < _LARGEST_TRUNCATED) | (not _truncates(statement, instr))
    return fair


def _keeps_sums(instr: Instr, operands: Batch) -> np.ndarray:
    """For each case, whether every partial sum that an `assume` bounds stays within those bounds."""
    assert instr.sums
    does, runs, bounds = instr.does, dict(instr.sums.runs), instr.sums.values
    each = replace(does.target, subscripts=tuple(map(Affine.from_index, does.extents)))
    written = Operand(each.tensor, does.dtype, tuple(does.extents.values()))
    apart = replace(instr, operands=(written, *instr.inputs), does=replace(does, target=each, combiner="="))
    terms = reference.apply(apart, {operand.name: operands[operand.name] for operand in instr.inputs})
    halves = ((extent // runs.get(index, 1), runs.get(index, 1)) for index, extent in does.extents.items())
    terms = terms.astype(np.float64).reshape(len(terms), *(size for pair in halves for size in pair))
    up, down = (part.sum(tuple(range(2, terms.ndim, 2))) for part in (terms.clip(0), terms.clip(None, 0)))
    return ((bounds.low <= down) & (up <= bounds.high)).reshape(len(terms), -1).all(1)


def plainest(operand: Operand) -> np.generic:
    """The allowed value nearest to zero."""
    allowed = _representable(operand.values, operand.dtype)
    return operand.dtype.numpy.type(min(max(0, allowed.low), allowed.high))


def tolerance(instr: Instr, operands: Batch, result: np.ndarray) -> np.ndarray:
    """For each case, `(4 + terms) * epsilon * the largest value that could arise`.

    It is 0 where all values are whole numbers that every type involved holds, since then nothing rounds.
    """
    read = {
        name: tiles for name, tiles in operands.items() if name != instr.written.name or instr.reads_written
    }
    reach = np.maximum(_reach(instr, _measure(read)), _measure({"": result})[""])
    nodes = list(expr.walk(*(statement.value for statement in instr.statements)))
    whole = np.all([(_magnitudes(tiles) % 1 == 0).all(1) for tiles in read.values()], 0)
    whole &= all(node.value % 1 == 0 for node in nodes if isinstance(node, expr.Number))
    whole &= "/" not in _operators(instr)
    limits = [ml_dtypes.finfo(dtype.numpy) for dtype in _floats(instr)]
    epsilon, flushed = max(float(limit.eps) for limit in limits), max(float(limit.tiny) for limit in limits)
    rounding = (4 + sum(map(_count_terms, instr.statements))) * (epsilon * reach + flushed)
    return np.where(whole & (reach * epsilon <= 2), 0, rounding)


def _magnitudes(tiles: np.ndarray) -> np.ndarray:
    """A row for each case, with 0 for what isn't finite."""
    return np.nan_to_num(np.abs(tiles.reshape(len(tiles), -1).astype(np.float64)), posinf=0)


def _measure(operands: Batch) -> Batch:
    return {name: _magnitudes(tiles).max(1) for name, tiles in operands.items()}


@cache
def _corners(instr: Instr, operand: Operand) -> np.ndarray:
    """The ends of an operand's range, and between them the values at which signs and widths change."""
    allowed = _allowed_values(instr, operand)
    powers = (1 << bits for bits in (0, 7, 8, 15, 16, 31, 32) if bits == 0 or not operand.dtype.is_float)
    near = [sign * power + step for power in powers for sign in (-1, 1) for step in (-1, 0)]
    inside = (
        value for value in (*near, allowed.low + 1, allowed.high - 1) if allowed.low < value < allowed.high
    )
    return np.array([allowed.low, *sorted(set(inside)), allowed.high])


def _mixtures(
    instr: Instr,
    operand: Operand,
    corners: np.ndarray,
    manner: int,
    shape: tuple[int, ...],
    random: np.random.Generator,
) -> np.ndarray:
    """Values in one of the manners, for as many cases as `shape` begins with."""
    low, high = corners[0], corners[-1]
    each_case = shape[:1] + (1,) * len(shape[1:])
    match manner, operand.dtype.is_float:
        case 0, _:
            drawn = random.choice([low, high], shape)
        case 1, _:
            drawn = random.choice(corners, shape)
        case 2, _:
            drawn = random.choice(corners, each_case)
        case 3, _:
            drawn = random.integers(-(limit := _whole_limit(instr)), limit, shape, endpoint=True)
        case 4, False:  # of every length
            bits = random.integers(operand.dtype.bits, size=each_case)
            drawn = random.integers(low, high, shape, endpoint=True) >> bits
        case _, False:
            drawn = random.integers(low, high, shape, endpoint=True)
        case 5, True if operand.dtype.is_narrow and not _is_rounding_open(instr):  # any of its codes
            codes = random.integers(1 << operand.dtype.bits, size=shape, dtype=np.uint8)
            drawn = np.nan_to_num(codes.view(operand.dtype.numpy).astype(np.float64))
        case 4 | 5, True if not _is_rounding_open(instr):
            drawn = random.uniform(max(low, min(high, 1) - 2), min(high, max(low, -1) + 2), shape)
        case _:
            drawn = random.integers(-16, 16, shape, endpoint=True) / 4
    return np.clip(drawn, low, high)


def _allowed_values(instr: Instr, operand: Operand) -> Interval:
    """An operand's range, short of what overflows a float or makes a conversion from one undefined in C."""
    limit, signed = math.inf, True
    if integers := _converts_to_integer(instr):
        if operand.dtype.is_float or operand != instr.written:
            signed = "max" in _operators(instr) or all(dtype.kind == "signed" for dtype in integers)
            limit = _LARGEST_CONVERTED
    elif operand.dtype.is_float and _is_quantizing(instr):
        limit = _LARGEST_CONVERTED if _is_rounding_open(instr) else _LARGEST_NARROWED
    elif operand.dtype.is_float:
        own = operand.dtype.computed if operand.dtype.is_narrow else operand.dtype
        ceiling = min(dtype.largest for dtype in (*_floats(instr), own)) / 2
        limit = next(
            (2.0**power for power in range(126, 0, -1) if _reach_at(instr, 2.0**power) <= ceiling), 1
        )
    values = operand.values
    low, high = (min(max(end, values.low), values.high) for end in (-limit if signed else 0, limit))
    return _representable(Interval(low, high), operand.dtype)


def _representable(values: Interval, dtype: DType) -> Interval:
    """The widest interval inside `values` whose ends the type holds."""
    if not dtype.is_float:
        return Interval(math.ceil(values.low), math.floor(values.high))
    with np.errstate(over="ignore"):
        low, high = np.array([values.low, values.high]).astype(dtype.numpy)
    low = np.nextafter(low, dtype.numpy.type(math.inf)) if float(low) < values.low else low
    high = np.nextafter(high, dtype.numpy.type(-math.inf)) if float(high) > values.high else high
    return Interval(float(low), float(high))


@cache
def _whole_limit(instr: Instr) -> int:
    """The largest small number at which no float sum rounds."""
    exact = min((dtype.whole.high for dtype in _floats(instr)), default=math.inf)
    return next(
        (limit for limit in range(_LARGEST_WHOLE, 1, -1) if _reach_at(instr, limit, limit) <= exact), 1
    )


def _reach_at(instr: Instr, floats: float, integers: float = math.inf) -> float:
    def size(operand: Operand) -> float:
        return min(
            max(-operand.values.low, operand.values.high), floats if operand.dtype.is_float else integers
        )

    return float(_reach(instr, {operand.name: np.array(float(size(operand))) for operand in instr.operands}))


def _reach(instr: Instr, sizes: Batch) -> np.ndarray:
    """A bound on every value that the instruction computes, from one on each operand."""
    return reduce(np.maximum, (largest for _, largest in _bound_statements(instr, sizes)))


def _bound_statements(instr: Instr, sizes: Batch) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each statement, a bound on its value, and one on all that it computes."""
    known, bounds = dict(sizes), []

    def bound(node: expr.Expr) -> np.ndarray:
        match node:
            case expr.Access(tensor):
                return known[tensor]
            case expr.Load(tensor):
                return known[tensor.name]
            case expr.Apply("*", (left, right)):
                return bound(left) * bound(right)
            case expr.Apply(_, arguments):
                return reduce(np.add, map(bound, arguments))
            case expr.Cast(_, value):
                return bound(value)
        return np.array(abs(float(node.value)) if isinstance(node, expr.Number) else 0.0)

    with np.errstate(all="ignore"):
        for statement in instr.statements:
            name, value = statement.target.tensor, bound(statement.value)
            total = value * _count_terms(statement) + (0 if statement.combiner == "=" else known.get(name, 0))
            bounds.append((value, reduce(np.maximum, map(bound, expr.walk(statement.value)), total)))
            known[name] = total
    return bounds


def _count_terms(statement: Statement) -> int:
    return math.prod(statement.extents[index] for index in statement.reduction if statement.combiner == "+=")


def _operators(instr: Instr) -> set[str]:
    return {operator for statement in instr.statements for operator in typed.operators_in(statement.value)}


def _types(statement: Statement, instr: Instr) -> list[DType]:
    """The types that a statement computes in or converts to."""
    casts = (node.dtype for node in expr.walk(statement.value) if isinstance(node, expr.Cast))
    return [statement.dtype, instr.operand(statement.target.tensor).dtype, *casts]


def _floats(instr: Instr) -> list[DType]:
    """The float types whose rounding is open. That of a narrow one is not, unless it holds a sum."""
    sums = {instr.operand(one.target.tensor).dtype for one in instr.statements if one.combiner == "+="}
    floats = (dtype for one in instr.statements for dtype in _types(one, instr) if dtype.is_float)
    return [dtype.computed if dtype.is_narrow and dtype not in sums else dtype for dtype in floats]


def _is_quantizing(instr: Instr) -> bool:
    """Whether it converts floats to integers or narrow floats, and sums in none of those."""
    has_narrow_sum = any(dtype.is_narrow for dtype in _floats(instr))
    return not has_narrow_sum and any(_truncates(statement, instr) for statement in instr.statements)


def _truncates(statement: Statement, instr: Instr) -> bool:
    return statement.truncates(instr.operand(statement.target.tensor).dtype)


def _converts_to_integer(instr: Instr) -> list[DType]:
    """The integer types that the instruction converts floats to."""
    truncating = (statement for statement in instr.statements if _truncates(statement, instr))
    return [dtype for statement in truncating for dtype in _types(statement, instr) if not dtype.is_float]


@cache
def _is_rounding_open(instr: Instr) -> bool:
    """Whether a fused product or another order of a sum could change a whole number that it computes."""
    floating = [statement for statement in instr.statements if statement.dtype.is_float]
    sums = (
        node for one in floating for node in expr.walk(one.value) if typed.operator_of(node) in ("+", "-")
    )
    fuses = any(typed.operator_of(part) == "*" for node in sums for part in expr.parts(node))
    return _is_quantizing(instr) and (fuses or any(one.combiner == "+=" for one in floating))
