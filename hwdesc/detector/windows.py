"""Which axes can feed the lanes of an instruction's window, such as `h` and `r` in `x[2 * h + r]`.

Lanes of one subscript share the elements along an axis. So either a workload's window of the same proportions
feeds them, or one lane is fed and the others idle. An idle or padded lane then reads a neighbour's element.
That spoils only an unused result, unless the lane is summed, where another operand must cancel it.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, combinations, islice, permutations, product

from hwdesc.detector.match import Binding, Dimension, Match
from hwdesc.model.chip import Instr
from hwdesc.model.expr import Statement
from hwdesc.model.tensors import Access, Affine

_MOST_SEEDS = 64
_MOST_TRIES = 4096

Seed = Mapping[str, str | None]  # the axis that feeds each of some lanes, or `None` where it idles


def list_seeds(operation: Statement, instr: Instr, binding: Binding) -> list[tuple[Dimension, ...]]:
    """Each way to settle the lanes that share a subscript, as their dimensions. Others stay open."""
    does = instr.does
    options = [
        list(_list_options(lanes, binding.accesses[operand], operation, does))
        for operand in instr.windowed
        for subscript in instr.accesses[operand].subscripts
        if len(lanes := {lane: n for lane, n in subscript.terms if does.extents[lane] > 1}) > 1
    ]

    def can_feed(axis: str, lane: str) -> bool:
        varying = (name for name, access in binding.accesses.items() if axis in access.indices)
        return all(lane in instr.accesses[name].indices for name in varying)

    found = []
    for chosen in islice(product(*options), _MOST_TRIES):
        pairs = dict.fromkeys(chain.from_iterable(seed.items() for seed in chosen))
        fed = {axis: lane for lane, axis in pairs if axis}
        is_one_to_one = len(dict(list(pairs))) == len(pairs) == len(fed) + sum(not axis for _, axis in pairs)
        if is_one_to_one and all(can_feed(axis, lane) for axis, lane in fed.items()):
            found.append(
                tuple(
                    Dimension(
                        ((axis, operation.extents[axis]),) if axis else (),
                        ((lane, does.extents[lane]),),
                        lane in does.reduction,
                    )
                    for lane, axis in pairs
                )
            )
    return list(dict.fromkeys(found))[:_MOST_SEEDS]


def _list_options(
    lanes: Mapping[str, int], access: Access, operation: Statement, does: Statement
) -> Iterator[Seed]:
    for subscript in access.subscripts:
        axes = [axis for axis in subscript.indices if operation.extents[axis] > 1]
        for count in range(min(len(lanes), len(axes)), 1, -1):
            for own, theirs in islice(
                product(combinations(lanes, count), permutations(axes, count)), _MOST_SEEDS
            ):
                fed = dict(zip(own, theirs, strict=True))
                is_alike = all((lane in does.parallel) == (fed[lane] in operation.parallel) for lane in fed)
                if is_alike and _is_proportional(fed, lanes, subscript):
                    yield dict.fromkeys(lanes) | fed
    for owner in lanes:
        yield {lane: None for lane in lanes if lane != owner}


def _is_proportional(fed: Mapping[str, str], factors: Mapping[str, int], subscript: Affine) -> bool:
    """Whether one step along the operand's axis is a whole number of steps along the tensor's."""
    theirs = dict(subscript.terms)
    [(ratio, rest), *others] = {divmod(theirs.get(axis, 0), factors[lane]) for lane, axis in fed.items()}
    return ratio > 0 and not rest and not others


def is_consistent(match: Match) -> bool:
    """Whether all lanes that share an element of a tile want the same one of the tensor."""
    owners = {lane: dimension for dimension in match.dimensions for lane, _ in dimension.lanes}
    laned = {axis for dimension in match.dimensions for axis in dimension.names}
    for operand in match.instr.windowed:
        access = match.binding.accesses[operand]
        for subscript in match.instr.accesses[operand].subscripts:
            fed = {lane: owners[lane] for lane in subscript.indices if lane in owners and owners[lane].axes}
            if len(fed) < 2 or not any(dimension.used_by(access) for dimension in fed.values()):
                continue
            axes = {lane: dimension.names[0] for lane, dimension in fed.items()}
            theirs = [one for one in access.subscripts if set(axes.values()) & set(one.indices)]
            if (
                any(len(dimension.axes) + len(dimension.lanes) > 2 for dimension in fed.values())
                or len(theirs) > 1
                or laned.intersection(theirs[0].indices) != set(axes.values())
                or not _is_proportional(axes, dict(subscript.terms), theirs[0])
            ):
                return False
    return True


def find_strays(
    instr: Instr, binding: Binding, dimensions: Sequence[Dimension]
) -> dict[str, list[Dimension]]:
    """By operand, the padded dimensions of the sum in whose padding it holds its neighbours' elements."""
    found: dict[str, list[Dimension]] = {}
    for operand in instr.windowed:
        used = {lane for one in dimensions if one.used_by(binding.accesses[operand]) for lane, _ in one.lanes}
        subscripts = [set(subscript.indices) for subscript in instr.accesses[operand].subscripts]
        strays = {lane for lanes in subscripts for lane in lanes if used & lanes - {lane}}
        found[operand] = [
            d for d in dimensions if d.reduction and d.is_padded and strays & dict(d.lanes).keys()
        ]
    return found


def is_exact(match: Match) -> bool:
    """Whether what idle and padded lanes read can do no harm."""
    for operand in match.instr.windowed:
        tensor = match.workload.tensors[match.binding.accesses[operand].tensor]
        margin = (tensor.pad or 0) + match.binding.offsets[operand]
        values = match.instr.operand(operand).assumed
        if values and not values.low <= margin <= values.high and not match.in_place(operand):
            return False
    if match.fills:
        return True
    does, repeats = match.instr.does, any(one.reduction and one.is_padded for one in match.dimensions)
    if match.instr.windowed and repeats and does.combiner == "+=" and does.dtype.is_float:
        return False  # taking repeated terms out of a float sum again would lose digits
    return not any(find_strays(match.instr, match.binding, match.dimensions).values())
