"""The second check: which of the operation's axes can feed which of the instruction's.

An axis can feed a lane of its own kind when every operand that varies along the axis has that lane.
Operands that have the lane and don't vary are broadcast.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import islice, product
from math import prod

from hwdesc.detector import tables, windows
from hwdesc.detector.match import Binding, Dimension, Match
from hwdesc.detector.padding import neutral_fills
from hwdesc.detector.trees import Assignment
from hwdesc.errors import Refusal
from hwdesc.model.chip import Instr
from hwdesc.model.expr import Statement
from hwdesc.model.workload import Workload

_BEST_PER_KIND = 6  # mappings kept among those that broadcast the same operands
_BEST_PER_SEED = 4  # matches kept for each way to feed an instruction's windows
_MOST_MAPPINGS = 24
_MOST_STEPS = 2000  # of the searches for one kind of lane, over all bindings; beyond that the beam narrows
_MOST_MATCHES = 600  # roughly, of one instruction

Axes = tuple[tuple[str, int], ...]
AxisMap = tuple[Dimension, ...]


class Feeding(IntEnum):
    """How many lanes can be fed. `SOME` means a parallel lane, which even an axis of extent 1 may feed."""

    ALL = 0
    SOME = 1
    NONE = 2


class Lanes:
    """Tells quickly, and before all operands are bound, which of an instruction's lanes could be fed."""

    def __init__(self, operation: Statement, instr: Instr) -> None:
        does = instr.does
        self._lanes = {lane for lane, extent in does.extents.items() if extent > 1}
        self._lacked = {read.tensor: self._lanes - set(read.indices) for read in does.reads}
        self._parallel, self._parallel_axes = self._lanes & set(does.parallel), set(operation.parallel)
        self._long_axes = {axis for axis, extent in operation.extents.items() if extent > 1}

    def feeding(self, accesses: Assignment) -> Feeding:
        barred: dict[str, set[str]] = {lane: set() for lane in self._lanes}
        for operand, access in accesses.items():
            for lane in self._lacked[operand]:
                barred[lane].update(access.indices)
        parallel, summed = self._long_axes & self._parallel_axes, self._long_axes - self._parallel_axes
        wanted = {lane: parallel if lane in self._parallel else summed for lane in self._lanes}
        if all(axes - barred[lane] for lane, axes in wanted.items() if axes):
            return Feeding.ALL
        fed = any(self._parallel_axes - barred[lane] for lane in self._parallel)
        return Feeding.SOME if fed or not parallel or not self._parallel else Feeding.NONE


def find_matches(workload: Workload, instr: Instr, bindings: Sequence[Binding]) -> list[Match] | Refusal:
    """The legal mappings that waste least, each with its padding values."""
    lanes = Lanes(workload.operation, instr)
    feeding = [binding for binding in bindings if lanes.feeding(binding.accesses) < Feeding.NONE]
    if not feeding:
        return _refuse_access(workload, instr, bindings[0])
    if instr.windowed:
        matches = [match for binding in feeding for match in _match_windows(workload, instr, binding)]
        return matches or refuse_windows(instr)
    found = []
    for binding in feeding:
        parallel = _search_mappings(workload, instr, binding, False, _MOST_STEPS // len(feeding))
        entries = tables.seed_entries(instr, binding)
        sums = _search_mappings(workload, instr, binding, True, _MOST_STEPS // len(feeding), entries)
        for summed in sums[: 1 + _MOST_MATCHES // (len(feeding) * len(parallel))]:
            fills = neutral_fills(workload, instr, binding, summed)
            found += [Match(workload, instr, binding, (*own, *summed), fills) for own in parallel]
    return found


def _match_windows(workload: Workload, instr: Instr, binding: Binding) -> Iterator[Match]:
    """The best few of each seed. An `any` size may yet make one exact, by leaving no padding."""
    entries = tables.seed_entries(instr, binding)
    seeds = [(*seed, *entries) for seed in windows.list_seeds(workload.operation, instr, binding)]
    for seed in seeds:
        parallel, sums = (
            sorted(
                _search_mappings(workload, instr, binding, reduction, _MOST_STEPS // len(seeds), seed),
                key=lambda mapping: -round(prod(d.utilization for d in mapping), 9),
            )[:_BEST_PER_KIND]
            for reduction in (False, True)
        )
        pairs = sorted(product(range(len(parallel)), range(len(sums))), key=sum)
        mappings = ((*parallel[i], *sums[j]) for i, j in pairs)
        matches = (
            Match(workload, instr, binding, one, neutral_fills(workload, instr, binding, one))
            for one in mappings
        )
        usable = (m for m in matches if windows.is_consistent(m) and (instr.sizes or windows.is_exact(m)))
        yield from islice(usable, _BEST_PER_SEED)


def refuse_windows(instr: Instr) -> Refusal:
    window = instr.accesses[instr.windowed[0]]
    return Refusal(
        "access",
        f"the workload doesn't fill the window `{window}`, and the unused positions would change the result",
        "an instruction with the workload's window, or with `any` sizes for it, could apply",
    )


def _operands_along(binding: Binding, axis: str) -> frozenset[str]:
    return frozenset(operand for operand, access in binding.accesses.items() if axis in access.indices)


def _operands_with(instr: Instr, lane: str) -> frozenset[str]:
    return frozenset(access.tensor for access in instr.does.reads if lane in access.indices)


def _group_axes(workload: Workload, binding: Binding, reduction: bool) -> dict[frozenset[str], Axes]:
    """The operation's axes in memory order, grouped by the operands that vary along them."""
    operation, tensors = workload.operation, workload.tensors
    axes = operation.parallel
    if reduction:
        reads = sorted(operation.reads, key=lambda access: tensors[access.tensor].const)
        steps = [tensors[access.tensor].steps(access) for access in reads]
        axes = tuple(sorted(operation.reduction, key=lambda axis: [-abs(s.get(axis, 0)) for s in steps]))
    classes: dict[frozenset[str], Axes] = defaultdict(tuple)
    for axis in axes:
        if operation.extents[axis] > 1:
            classes[_operands_along(binding, axis)] += ((axis, operation.extents[axis]),)
    return classes


def _runs(axes: Axes) -> Iterator[Axes]:
    """Yield every run of neighbouring axes, the short and the innermost first."""
    for length in range(1, len(axes) + 1):
        for start in reversed(range(len(axes) - length + 1)):
            yield axes[start : start + length]


def _search_mappings(
    workload: Workload, instr: Instr, binding: Binding, reduction: bool, steps: int, seed: AxisMap = ()
) -> list[AxisMap]:
    """A beam search that feeds the instruction's lanes of one kind, one after another.

    The lanes and the axes of the `seed` are settled.
    """
    classes, taken = _group_axes(workload, binding, reduction), {axis for one in seed for axis in one.axes}
    beam: list[AxisMap] = [tuple(one for one in seed if one.reduction == reduction)]
    names = instr.does.reduction if reduction else instr.does.parallel
    for name in names:
        lane = name, instr.does.extents[name]
        if lane[1] == 1 or any(lane in one.lanes for one in seed):
            continue
        runs = [
            run
            for varying in classes
            if varying <= _operands_with(instr, name)
            for run in _runs(classes[varying])
            if taken.isdisjoint(run)
        ]
        width = max(1, steps // (len(names) * (len(runs) + 1)))
        pairs = product(beam[:width], [*runs, ()])
        grown = (_add_lane(mapping, lane, run, reduction) for mapping, run in pairs)
        beam = _prune([mapping for mapping in grown if mapping is not None], binding)
    return beam


def _add_lane(mapping: AxisMap, lane: tuple[str, int], run: Axes, reduction: bool) -> AxisMap | None:
    """Extend a mapping by a lane. Lanes that the same axes feed share a dimension; overlaps give `None`."""
    for position, dimension in enumerate(mapping):
        if run and dimension.axes == run:
            shared = Dimension(run, (*dimension.lanes, lane), reduction)
            return (*mapping[:position], shared, *mapping[position + 1 :])
        if set(dimension.axes) & set(run):
            return None
    return (*mapping, Dimension(run, (lane,), reduction))


def _prune(mappings: list[AxisMap], binding: Binding) -> list[AxisMap]:
    """Keep the best few mappings of each kind, where a kind broadcasts the same operands."""
    kinds: dict[tuple, list[AxisMap]] = defaultdict(list)
    for mapping in sorted(mappings, key=lambda mapping: -round(prod(d.utilization for d in mapping), 9)):
        kind = tuple((d.lanes, d.axes and _operands_along(binding, d.names[0])) for d in mapping)
        kinds[kind].append(mapping)
    ranks = range(_BEST_PER_KIND)
    return [own[rank] for rank in ranks for own in kinds.values() if rank < len(own)][:_MOST_MAPPINGS]


def _refuse_access(workload: Workload, instr: Instr, binding: Binding) -> Refusal:
    """Padding can fill some lanes, but an instruction that could never give two results is refused."""
    operation = workload.operation
    lanes = [lane for lane in instr.does.parallel if instr.does.extents[lane] > 1]
    axes = [axis for axis in operation.parallel if operation.extents[axis] > 1]
    operand = min(_operands_along(binding, axes[-1]) - _operands_with(instr, lanes[-1]))
    return Refusal(
        "access",
        f"operand `{operand}` is the same for every `{lanes[-1]}` of the instruction, but the workload's "
        f"`{binding.accesses[operand]}` varies along `{axes[-1]}`, and no other pair of axes fits",
    )
