"""Which of the detector's matches schedule primitives can carry out, and with what blocks of accumulators."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from math import prod

from hwdesc.detector import Dimension, Match, judge
from hwdesc.model import Chip, Form, Instr, ceil_div, forms
from hwdesc.tir import DescribedBlock
from unicox.schedule.figures import Figures

log = logging.getLogger("unicox.metaschedule")

_MATCHES_PER_INSTR = 2
_MOST_MATCHES = 3
_WORTH_TRYING = 0.6  # of the best match's estimated speed
_MOST_COLUMNS, _MOST_ROWS = 4, 14
_MOST_EMULATED = 4  # more copies of an emulation's loops only slow the build
_ROUND_COUNT = 4  # a count of tiles with no useful divisor is padded to a multiple of this


@dataclass(frozen=True)
class BlockPlan:
    """`dimensions` cover every axis with more than one value, the parallel ones first.

    The accumulators are `columns` tiles along the last parallel dimension, times one of `rows` along
    `across`. Each dimension is padded to `tiles` of its tile.
    """

    block: DescribedBlock
    match: Match
    form: Form
    dimensions: tuple[Dimension, ...]
    tiles: tuple[int, ...]
    columns: int
    across: int | None
    rows: tuple[int, ...]

    @property
    def parallel(self) -> int:
        return sum(not dimension.reduction for dimension in self.dimensions)


def plan_block(block: DescribedBlock, chip: Chip, instrs: Sequence[Instr]) -> list[BlockPlan]:
    """The most promising plans for a block, best first. If there are none, the log says why."""
    usable: list[Match] = []
    reasons = []
    for instr in instrs:
        verdict = judge(block.workload, instr, chip)
        matches = [_feed_idle_lanes(match, block) for match in verdict.matches]
        obstacles = [_obstacle(match, block) for match in matches]
        found = [match for match, obstacle in zip(matches, obstacles, strict=True) if not obstacle]
        usable += sorted(found, key=lambda match: -_speed(match, chip))[:_MATCHES_PER_INSTR]
        if verdict.applies and not found:
            reasons.append(f"`{instr.name}` {obstacles[0]}")
    if not usable and reasons:
        message = (
            "block `%s` is left to TVM's ordinary rules, though `unicox.tune` has an instruction for it: %s"
        )
        log.warning(message, block.stage.block, "; ".join(reasons))
    elif not usable:
        log.info("block `%s` is left to TVM's ordinary rules: no instruction applies", block.stage.block)
    usable.sort(key=lambda match: -_speed(match, chip))
    best = [m for m in usable[:_MOST_MATCHES] if _speed(m, chip) >= _WORTH_TRYING * _speed(usable[0], chip)]
    turns = zip_longest(*(_list_plans(block, match, chip) for match in best))
    return [plan for plan in chain.from_iterable(turns) if plan]


def _speed(match: Match, chip: Chip) -> float:
    extents = match.workload.operation.extents
    useful = prod(prod(extents[axis] for axis in d.names) / d.tiles for d in match.dimensions)
    return round(useful, 6) * (chip.cost(match.instr.name).rate or 1)


def _feed_idle_lanes(match: Match, block: DescribedBlock) -> Match:
    """Lanes need a loop, so give idle parallel lanes an axis of extent 1, as if it were padded."""
    units = [axis.name for axis in block.stage.parallel if axis.extent == 1 and axis.position is not None]

    def feed(dimension: Dimension) -> Dimension:
        if dimension.axes or dimension.reduction:
            return dimension
        lanes, operands = dict(dimension.lanes).keys(), match.binding.accesses.items()
        for axis in units:
            varying = [name for name, access in operands if axis in access.indices]
            if varying and all(lanes <= set(match.instr.accesses[name].indices) for name in varying):
                units.remove(axis)
                return replace(dimension, axes=((axis, dimension.tile),))
        return dimension

    return replace(match, dimensions=tuple(map(feed, match.dimensions)))


def _broadcast_lanes(match: Match) -> dict[str, tuple[str, ...]]:
    """For each operand that is broadcast, the lanes along which it is constant."""
    found = {}
    for operand in match.binding.accesses:
        unused = {lane for d in match.dimensions if not match.spans(operand, d) for lane, _ in d.lanes}
        found[operand] = tuple(lane for lane in match.instr.accesses[operand].indices if lane in unused)
    return {operand: lanes for operand, lanes in found.items() if lanes}


def _obstacle(match: Match, block: DescribedBlock) -> str | None:
    """What the match needs that no schedule primitive does, if anything."""
    operation, accesses = match.workload.operation, match.binding.accesses
    padded = [dimension for dimension in match.dimensions if dimension.reduction and dimension.is_padded]
    zeros = all(
        fill.value == 0 and all(dimension.used_by(accesses[operand]) for dimension in fill.dimensions)
        for operand, fill in match.fills.items()
    )
    if match.placement:
        return "needs `stage`, but no schedule primitive allocates a unit's memory"
    if match.binding.split:
        return "needs `split`, but no schedule primitive makes lists of calls"
    if match.instr.windowed:
        return "reads a window, which this search space doesn't support"
    if reason := forms.explain_omission(match.instr):
        return f"has no intrinsic: {reason}"
    if accesses.keys() != {operand.name for operand in match.instr.inputs}:
        return "has an operand that no tensor feeds"
    if any(match.binding.offsets.values()) or match.binding.correction:
        return "needs `shift`, but no schedule primitive corrects the sum for that"
    if not set(accesses.values()) <= set(operation.reads):
        return "needs a number for an operand, but no schedule primitive supplies one"
    if not all(dimension.axes for dimension in match.dimensions):
        return "has lanes that no loop feeds"
    if padded and not (zeros and operation.combiner == "+="):
        return "needs padding other than zeros"
    if not len(accesses) == len({a.tensor for a in accesses.values()}) == len(operation.reads):
        return "would read one tensor as two operands"
    if block.stage.reads != set(operation.tensors_read):
        return "would follow an `init` that reads a tensor, which `tensorize` takes for an operand"
    if len(_broadcast_lanes(match)) > 1:
        return "would have two operands broadcast"
    if {dimension.reduction for dimension in _dimensions(match)} != {False, operation.combiner != "="}:
        return "would have no parallel loop, or none to reduce over"
    return None


def _dimensions(match: Match) -> tuple[Dimension, ...]:
    """The parallel dimensions, then the reduction's. Of each kind, those that feed lanes come last."""
    operation, lanes = match.workload.operation, list(match.instr.does.extents)
    fed = {name for dimension in match.dimensions for name in dimension.names}
    loops = [
        Dimension(((axis, extent),), (), axis in operation.reduction)
        for axis, extent in operation.extents.items()
        if extent > 1 and axis not in fed
    ]
    tiled = sorted(match.dimensions, key=lambda dimension: lanes.index(dimension.lanes[0][0]))
    return tuple(sorted([*loops, *tiled], key=lambda dimension: dimension.reduction))


def _list_plans(block: DescribedBlock, match: Match, chip: Chip) -> Iterator[BlockPlan]:
    dimensions, most = _dimensions(match), _most_accumulators(match, chip)
    last = sum(not dimension.reduction for dimension in dimensions) - 1

    def readers(position: int) -> list[bool]:
        return [match.spans(operand, dimensions[position]) for operand in match.binding.accesses]

    # Rows share the columns' loads only if other operands vary along them.
    others = [position for position in range(last) if dimensions[position].tiles > 1]
    across = max(
        others, key=lambda at: (readers(at) != readers(last), dimensions[at].tiles > 3, at), default=None
    )
    tiles = [
        d.tiles if at not in (last, across) or most == 1 else _pad_count(d.tiles)
        for at, d in enumerate(dimensions)
    ]
    form = Form(match.instr, *next(iter(_broadcast_lanes(match).items()), (None, ())))
    plan = BlockPlan(block, match, form, dimensions, tuple(tiles), 1, across, (1,))
    widest = min(most, _MOST_ROWS if across is None else _MOST_COLUMNS)
    for columns in _divisors(tiles[last], widest)[:2]:
        rows = (1,) if across is None else _divisors(tiles[across], min(most // columns, _MOST_ROWS))[:3]
        yield replace(plan, columns=columns, rows=rows)


def _most_accumulators(match: Match, chip: Chip) -> int:
    """How many tiles of the result fit in the registers, with a quarter left for the inputs."""
    if match.instr.does.combiner == "=":
        return 1
    figures = Figures.from_chip(chip)
    fitting = max(figures.registers * 3 // 4 // figures.vectors(match.instr.written.bytes), 1)
    return fitting if match.instr.emit else min(fitting, _MOST_EMULATED)


def _pad_count(count: int) -> int:
    awkward = count > _MOST_ROWS and _divisors(count, 2 * _ROUND_COUNT)[0] < _ROUND_COUNT
    return ceil_div(count, _ROUND_COUNT) * _ROUND_COUNT if awkward else count


def _divisors(count: int, most: int) -> tuple[int, ...]:
    """The divisors up to `most`, largest first."""
    return tuple(divisor for divisor in range(most, 0, -1) if count % divisor == 0)
