"""A summary of a model's step that no instruction serves, as `codegen.cpu.rows` writes it or TVM does."""

from collections.abc import Collection
from math import ceil, prod

from hwdesc.model import Cast, Expr, Load, Tensor, expr, typed
from unicox.codegen.cpu.rows import find_summed_axis
from unicox.network.graph import Node, Opaque, Scatter
from unicox.network.grouping import Rows
from unicox.schedule.figures import Figures
from unicox.summary import Nest, Summary
from unicox.summary.candidates import sweep, weigh
from unicox.summary.records import FOREIGN_OPERATIONS

_FOLDED = 0.3  # of an operation with a number from an unrolled axis, since many of those are 0 or 1
_TO_GATHER = 4  # operations for each lane of a load whose lanes aren't neighbours
_TO_END_A_SUM = 40  # operations, in which the lanes of a row's sum are combined, one after another


def summarize(group: Rows | Opaque, figures: Figures, threads: int) -> Summary:
    if isinstance(group, Rows):
        return Summary(tuple(_sweep_node(node, group, figures, threads) for node in group.nodes))
    sources, result = group.sources, group.results[0]
    if isinstance(group, Scatter):  # it works in place, so only the updates count
        sources, result = sources[1:], sources[-1]
    points = max(tensor.size for tensor in (*sources, result))
    read, written = [*map(_as_array, sources)], _as_array(result)
    return Summary((sweep(read, written, points, 1, FOREIGN_OPERATIONS, 1),))


def _sweep_node(node: Node, group: Rows, figures: Figures, threads: int) -> Nest:
    """What isn't stored is held for one row, and so takes no room in a cache."""
    passing = {member.name for member in group.nodes} - group.stored

    def as_array(tensor: Tensor) -> tuple[int, int]:
        size = figures.width if tensor.name in passing else tensor.dtype.count_bytes(node.points)
        return min(size, tensor.bytes), tensor.dtype.bytes

    parts = _list_parts(node.value)
    widest = max(node.dtype.bytes, *(typed.type_of(part).bytes for part in parts), 1)
    summed = find_summed_axis(node)
    rolled = [axis for axis in node.parallel if axis not in group.unrolled]
    along = summed or (rolled[-1] if rolled else None)
    lanes = max(min(figures.width // widest, node.extents[along] if along else 1), 1)
    each = sum(_count_operations(part, node, group.unrolled, along, lanes) for part in parts)
    each += bool(node.reduction) + _TO_END_A_SUM * bool(summed) * lanes / node.terms
    arrays = [*map(as_array, node.sources)], as_array(node.tensor)
    return sweep(*arrays, node.points, lanes, ceil(each), threads if node.points > figures.width**2 else 1)


def _list_parts(value: Expr) -> set[Expr]:
    """The distinct loads, and the distinct values that depend on one."""
    if isinstance(value, Load):
        return {value}
    inner = set[Expr]().union(*map(_list_parts, expr.parts(value)))
    return inner | {value} if inner else inner


def _count_operations(
    part: Expr, node: Node, unrolled: Collection[str], along: str | None, lanes: int
) -> float:
    """What one part of a value adds to each vector. Steps of an unrolled axis share what they have alike."""
    used = typed.indices_in(part)
    share = 1 / prod(node.extents[axis] for axis in unrolled if axis in node.extents and axis not in used)
    if along not in used:
        return 0
    if isinstance(part, Load):
        last = part.subscripts[-1]
        is_gathered = along not in typed.indices_in(last) or bool(typed.loads_in(last))
        return share * lanes * _TO_GATHER * is_gathered
    sides = expr.parts(part)
    is_folded = any(not typed.loads_in(side) and typed.indices_in(side) & {*unrolled} for side in sides)
    return share * weigh(part) * (_FOLDED if is_folded and not isinstance(part, Cast) else 1)


def _as_array(tensor: Tensor) -> tuple[int, int]:
    return tensor.bytes, tensor.dtype.bytes
