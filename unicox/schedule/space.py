"""The schedule space, derived from the matches and the chip's figures.

It has three levels, so that a search can prune at each: matches, their tilings, and their schedules.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, combinations, islice, product
from math import ceil, inf, prod
from typing import Any

import hwdesc
from hwdesc.detector import Dimension, Match, Split, judge, stages
from hwdesc.errors import suggest
from hwdesc.model import Chip, Instr, Operand, Workload, ceil_div, hierarchy
from unicox.schedule import accumulators, bands, buffering, keys, plain, splits
from unicox.schedule import layout as layouts
from unicox.schedule.accumulators import Block, balance_size
from unicox.schedule.bands import Bands
from unicox.schedule.candidates import AnyCandidate, Candidate, Loops, Schedule, Tiling, key, outer_dimensions
from unicox.schedule.figures import Figures

VERSION = 1  # of what a key means; raise it when the same key would give another kernel

_MOST_PARTIAL_BYTES = 1 << 20
_LEAST_STEPS_PER_CHUNK = 16
_MOST_SLOWDOWN = 4.5  # in calls, that a match could still make up for in copies
_LEAST_FINISHING_SHARE = 0.5  # of another's peak, at which a unit's mode wins by doing the whole epilogue
_SHARE_OF_RESULTS, _LEAST_FOR_RESULTS = 0.25, 512  # of the room for a run's copies, and in bytes
_SHARE_OF_A_RING = 0.125
_MOST_FITS = 3
_MOST_UNEVEN_ROWS = 6
_MOST_OPTIONAL_COPIES = 2
_CYCLES_TO_PACK_A_BYTE = 1
_MOST_CYCLES_ON_ONE_THREAD = 20_000


@dataclass(frozen=True)
class BaseSpace(ABC):
    """All kernels for a workload on a chip. With `instr`, those that use that instruction.

    The `barred` instructions are taken not to apply. A run's copies should fit so many bytes of `scratch`.
    """

    workload: Workload
    chip: Chip
    threads: int
    instr: str | None = None
    barred: frozenset[str] = frozenset()
    scratch: float | None = None
    with_slow: bool = field(default=False, kw_only=True)  # as for `detect`

    @cached_property
    def figures(self) -> Figures:
        return Figures.from_chip(self.chip)

    @property
    def limits(self) -> dict[str, Any]:
        """What else decides which kernels it has, and so belongs in the key of their trials."""
        return {} if self.scratch is None else {"scratch": self.scratch}

    @property
    def matched(self) -> Workload:
        """What the matches are of."""
        return self.workload

    @cached_property
    def matches(self) -> tuple[Match, ...]:
        judged = hwdesc.detect(self.matched, self.chip, with_slow=self.with_slow)
        verdicts = {verdict.instr: verdict for verdict in judged}
        if self.instr is not None:
            return self._match_named(self.instr, verdicts)
        found = tuple(m for name, v in verdicts.items() if name not in self.barred for m in v.matches)
        return found or self._plain_matches()

    @cached_property
    def instrs(self) -> dict[str, Instr]:
        return {match.instr.name: match.instr for match in self.matches}

    @abstractmethod
    def candidate(self, wanted: str) -> AnyCandidate | None:
        """The candidate with this key, if the space has one."""

    @abstractmethod
    def cores(self, match: Match, available: int) -> int:
        """How many cores a match's kernels can keep busy, on a machine with so many."""

    def explain(self) -> str | None:
        """Why no instruction serves the workload, if none does."""
        return hwdesc.explain(self.matched, self.chip)

    def _plain_matches(self) -> tuple[Match, ...]:
        return ()

    def _match_named(self, name: str, verdicts: Mapping[str, hwdesc.Verdict]) -> tuple[Match, ...]:
        if name not in verdicts:
            hint = suggest(name, list(verdicts)) or f"it has {', '.join(self.chip.instrs) or 'none'}"
            raise hwdesc.Error(f"chip `{self.chip.name}` has no instruction `{name}`; {hint}")
        verdict = verdicts[name]
        if not verdict.applies:
            raise hwdesc.Error(
                f"`{name}` doesn't apply to `{self.workload.name}` ({verdict.code}): {verdict.reason}"
            )
        return verdict.matches


@dataclass(frozen=True)
class Space(BaseSpace):
    """A processor's kernels."""

    _blocks: dict[tuple, list[Block]] = field(default_factory=dict, compare=False, repr=False)

    def _plain_matches(self) -> tuple[Match, ...]:
        emulated = plain.instruction(self.matched, self.figures.width, 1 if self.figures.small else 2)
        return judge(self.matched, emulated, self.chip).matches if emulated else ()

    @property
    def may_fall_back(self) -> bool:
        """Whether a kernel that splits its weights gets a second one, for weights that are no bell."""
        return self.instr is None and not self.figures.small

    @property
    def matched(self) -> Workload:
        return self.bands.workload if self.bands else self.workload

    @cached_property
    def room(self) -> float:
        """The bytes for a run's copies."""
        if self.scratch is not None:
            return self.scratch
        varying = (one for one in (*self.workload.inputs, self.workload.output) if not one.const)
        own = sum(tensor.bytes for tensor in varying)
        left = max(hierarchy.arena_limit(self.chip) - own, 0)
        return min(bands.allow_scratch(own), left) if self.figures.small else left

    @cached_property
    def bands(self) -> Bands | None:
        """None where all copies fit. A small core always takes its borders from a frame, in less code."""
        if self.room == inf or not (single := Bands(self.workload, {})).is_valid:
            return None
        probe = self._probe(single)
        room = self.room - self._room_for_results * any(map(_holds_results, probe.contenders()))
        packed = probe.count_likely_scratch()
        for _ in range(_MOST_FITS):  # a band packs more than its share, since its windows reach past it
            found = bands.fit(self.workload, packed, room)
            if not (packed and found and found.lengths):
                break
            own = self._probe(found).count_likely_scratch()
            if found.frame_bytes + own <= room or own <= packed * found.share:
                break
            packed = ceil(own / found.share)
        return found if found and (found.lengths or (found.frames and self.figures.small)) else None

    def _probe(self, cut: Bands) -> "Space":
        return Space(cut.workload, self.chip, 1, self.instr, self.barred, inf)

    def count_likely_scratch(self) -> int:
        """That of the tiling whose calls and copies take least time together."""
        best = inf, 0
        for match in self.contenders():
            if (calls := self.matched.operation.points / self.figures.peak(match)) >= best[0]:
                break
            sizes = (
                one.scratch for block in self.blocks(match, 1) for one in self._list_tilings(match, block)
            )
            best = min([best, *((calls + size * _CYCLES_TO_PACK_A_BYTE, size) for size in sizes)])
        return best[1]

    @cached_property
    def _most_packed(self) -> float:
        if self.room == inf:
            return inf
        room = self.room - self._room_for_results * any(map(_holds_results, self.matches))
        return max(room - (self.bands.frame_bytes if self.bands else 0), self.count_likely_scratch())

    def cores(self, match: Match, available: int) -> int:
        usable = min(available, self.threads, self.chip.cores or available)
        return buffering.most_threads(match.placement, self.chip, usable)

    @property
    def loops(self) -> list[Candidate]:
        """The kernel without blocks, where no instruction applies."""
        is_served = self.instrs.keys() & self.chip.instrs
        return [] if is_served else [Loops(self.workload, self.threads, self.figures.small)]

    def contenders(self) -> list[Match]:
        """The matches whose calls alone don't rule them out, and the least wasteful of each instruction."""
        distinct: dict[tuple, Match] = {}
        for match in self._drop_unfinished(self._drop_slow_splits(self.matches)):
            distinct.setdefault(_up_to_symmetry(match), match)
        ranked = sorted(distinct.values(), key=self.figures.peak, reverse=True)
        speeds = list(map(self.figures.peak, ranked))
        if self.figures.small:  # it pays for each byte of a copy in full
            return ranked
        firsts = {match.instr.name: match for match in reversed(ranked)}
        return [
            match
            for match, speed in zip(ranked, speeds, strict=True)
            if speed * _MOST_SLOWDOWN >= speeds[0] or firsts[match.instr.name] is match
        ]

    def _drop_slow_splits(self, matches: Sequence[Match]) -> list[Match]:
        """Drop the matches that split weights, where one that takes any weights is far faster.

        Broadcast weights are seldom split, but then inputs and results are transposed, at a greater cost. So
        such a match stays only if those with weights in their lanes leave many idle.
        """
        splitting = [(match, split) for match in matches if (split := match.binding.split)]
        best = max((self.figures.peak(match) for match in matches if not match.binding.split), default=0)
        filled = max((m.utilization for m, split in splitting if splits.list_lanes(m, split)), default=0)

        def is_slow(match: Match, split: Split) -> bool:
            if not splits.list_lanes(match, split) and filled >= splits.LEAST_SHARE * match.utilization:
                return True
            peak, least = self.figures.peak(match), splits.LEAST_SHARE * best
            return peak < least or peak < least * splits.estimate_surplus(match, 1)  # which takes a while

        return [m for m in matches if not (m.binding.split and is_slow(m, m.binding.split))]

    def _drop_unfinished(self, matches: Sequence[Match]) -> list[Match]:
        """Drop the modes that leave the epilogue to the processor, if one that does it is nearly as fast.

        A chip's `counter` would always favour them, since it misses the processor's work.
        """
        best = max((self.figures.peak(match) for match in matches if match.finishes), default=0)
        return [
            match
            for match in matches
            if match.finishes
            or not match.placement
            or _LEAST_FINISHING_SHARE * self.figures.peak(match) > best
        ]

    def blocks(self, match: Match, most: int | None = None) -> list[Block]:
        """Blocks of accumulators that fit the registers: with `most`, the best few of each fusion."""
        found: list[Block] = []
        for dimensions in _order_parallel(match, self.figures.small is not None and not match.placement):
            varying = {d: tuple(match.spans(o.name, d) for o in match.instr.inputs) for d in dimensions}
            alike = match.instr.name, match.instr.sizes, match.binding.split, *varying.items()
            if alike not in self._blocks:
                self._blocks[alike] = (
                    buffering.rank_blocks(match, varying, self.figures)
                    if match.placement
                    else accumulators.rank_blocks(match, varying, self.figures)
                )
            blocks = self._keep_in_room(match, self._blocks[alike])
            found += islice((block for block in blocks if self._has_pointers(match, block)), most)
        return found

    def _has_pointers(self, match: Match, block: Block) -> bool:
        return not match.binding.split or any(map(_fits_pointers, self._list_tilings(match, block)))

    def _keep_in_room(self, match: Match, blocks: list[Block]) -> list[Block]:
        """A unit's block of results passes through main memory, twice over if it is summed there."""
        if self.room == inf or not _holds_results(match):
            return blocks
        tile = match.placement.result.bytes if match.placement else match.instr.written.bytes
        is_summed_outside = not (match.placement or match).instr.reads_written
        most = self._room_for_results // (tile * (1 + is_summed_outside))
        return [block for block in blocks if prod(block.values()) <= max(most, 1)]

    @property
    def _room_for_results(self) -> float:
        return max(self.room * _SHARE_OF_RESULTS, _LEAST_FOR_RESULTS)

    def tilings(self, match: Match, block: Block) -> Iterator[Tiling]:
        """A block with each choice of operands to pack, the one that copies least first."""
        found = filter(_fits_pointers, self._list_tilings(match, block))
        return found if self.room == inf else (one for one in found if one.scratch <= self._most_packed)

    def _list_tilings(self, match: Match, block: Block) -> Iterator[Tiling]:
        around = stages.around(match)
        needed, optional = set(), []
        for operand, access in match.binding.accesses.items():
            spanned = [d for d in block if d.lanes and match.spans(operand, d)]
            overhangs = any(block[d] * d.tile > d.extent and not d.has_tail for d in spanned)
            if access.tensor in around.const or overhangs or not match.in_place(operand):
                needed.add(operand)
            elif spanned and not self.figures.small:  # a copy pays only by way of a cache
                optional.append(operand)
        optional = optional[:_MOST_OPTIONAL_COPIES]
        varying = (o for o in needed if match.binding.accesses[o].tensor not in around.const)
        frames = frozenset(operand for operand in varying if layouts.frame(match, operand))
        variants = _find_narrow_weights(match, block, around), frames
        for chosen in chain.from_iterable(combinations(optional, n) for n in range(len(optional) + 1)):
            packed = frozenset(needed.union(chosen))
            for narrow, framed in product(*(dict.fromkeys([frozenset[str](), some]) for some in variants)):
                summed, small, ring = (
                    _order_reduction(match),
                    self.figures.small,
                    self.room * _SHARE_OF_A_RING,
                )
                yield Tiling(match, around, block, summed, packed, narrow, framed, self.bands, small, ring)

    def schedules(self, tiling: Tiling) -> Iterator[Schedule]:
        instr = tiling.match.instr
        choices = {outer_dimensions(tiling, operand): operand for operand in reversed(tiling.layouts)}
        if tiling.is_compact:  # the numbers of a channel's epilogue then stay at hand, with its weights
            choices = {outer: o for outer, o in choices.items() if tiling.layouts[o].tensor.const} or choices
        for outer, stationary in choices.items():
            outers = prod(map(tiling.blocks, outer))
            inners = prod(map(tiling.blocks, tiling.block)) // outers
            ahead = [name for name in (stationary, instr.written.name) if self._can_prefetch(tiling, name)]
            for threads in self._grids(tiling, outers, inners):
                for span, chunks in product(
                    self._spans(tiling, stationary, ceil_div(inners, threads[1])),
                    self._chunks(tiling, stationary),
                ):
                    partial = span * tiling.accumulators * instr.written.bytes
                    if chunks > 1 and (span == 1 or partial > _MOST_PARTIAL_BYTES):
                        continue
                    for size in range(len(ahead) + 1):
                        for prefetch in combinations(ahead, size):
                            yield Schedule(tiling, stationary, span, chunks, threads, frozenset(prefetch))

    def usual(self, tiling: Tiling) -> Schedule:
        """One sound schedule, by which to compare tilings: the largest operand is read once."""
        if tiling.is_compact:
            return next(self.schedules(tiling))
        stationary = max(
            tiling.layouts, key=lambda o: tiling.step_size(o) * tiling.match.instr.operand(o).dtype.bytes
        )
        outers = prod(map(tiling.blocks, outer_dimensions(tiling, stationary)))
        inners = prod(map(tiling.blocks, tiling.block)) // outers
        threads = self._grids(tiling, outers, inners)[0]
        spans = self._spans(tiling, stationary, ceil_div(inners, threads[1]))
        return Schedule(tiling, stationary, spans[-2:][0], 1, threads, frozenset())

    def candidate(self, wanted: str) -> Candidate | None:
        parameters = json.loads(wanted)
        tilings = (
            tiling
            for match in self.matches
            if keys.encode_match(match) == parameters["match"]
            for block in self.blocks(match)
            if keys.encode_block(block) == parameters["block"]
            for tiling in self.tilings(match, block)
        )
        candidates = chain(self.loops, chain.from_iterable(map(self.schedules, tilings)))
        return next((candidate for candidate in candidates if key(candidate) == wanted), None)

    def _grids(self, tiling: Tiling, outers: int, inners: int) -> list[tuple[int, int]]:
        """The ways to deal the blocks out to threads that leave none far busier than need be.

        Little work may also stay on one thread.
        """
        threads = buffering.most_threads(tiling.match.placement, self.chip, self.threads)
        grids = {(min(n, outers), min(threads // n, inners)) for n in range(1, threads + 1)}
        busiest = {grid: ceil_div(outers, grid[0]) * ceil_div(inners, grid[1]) for grid in grids}
        ranked = sorted(grids, key=lambda grid: (busiest[grid], grid))
        even = [grid for grid in ranked if busiest[grid] <= 1.25 * busiest[ranked[0]]]
        calls = outers * inners * tiling.accumulators * prod(dimension.tiles for dimension in tiling.summed)
        little = calls / self.figures.issue(tiling.match.instr).rate < _MOST_CYCLES_ON_ONE_THREAD
        return [*even, (1, 1)] if little and (1, 1) not in even else even

    def _spans(self, tiling: Tiling, stationary: str, inners: int) -> list[int]:
        """All inner blocks, or as many as fill a part of a private cache with the operands that move."""
        steps = prod(dimension.tiles for dimension in tiling.summed)
        moving = [(tiling.step_size(o), layout) for o, layout in tiling.layouts.items() if o != stationary]
        per_block = sum(
            min(steps * size, layout.size // inners) * layout.dtype.bytes for size, layout in moving
        )
        private = [level.size for level in self.figures.levels[:-1] if level.per_core][-2:]
        fitting = [int(size * share // max(per_block, 1)) for size in private for share in (0.25, 0.5)]
        return sorted({inners, *(balance_size(inners, span) for span in fitting if 2 <= span < inners)})

    def _chunks(self, tiling: Tiling, stationary: str) -> list[int]:
        """The whole reduction, or parts whose share of the stationary operand stays in a private cache."""
        if not tiling.summed or tiling.match.placement or tiling.small or tiling.lists:
            return [1]
        tiles, steps = tiling.summed[0].tiles, prod(dimension.tiles for dimension in tiling.summed)
        panel = steps * tiling.step_size(stationary) * tiling.layouts[stationary].dtype.bytes
        private = [int(level.size) for level in self.figures.levels[:-1] if level.per_core][:2]
        wanted = [ceil_div(panel * parts, size) for size, parts in zip(private, (2, 8), strict=False)]
        counts = {ceil_div(tiles, ceil_div(tiles, min(chunks, tiles))) for chunks in wanted}
        return sorted({1, *(chunks for chunks in counts if steps // chunks >= _LEAST_STEPS_PER_CHUNK)})

    def _can_prefetch(self, tiling: Tiling, operand: str) -> bool:
        """An operand must outgrow the first cache, and an input must also lie panel after panel."""
        instr = tiling.match.instr
        if instr.emit is None or instr.addressed or tiling.match.placement or tiling.small:
            return False
        small = self.figures.levels[0].size
        if operand not in tiling.layouts:
            return tiling.vector is not None and self.workload.output.bytes > small
        if tiling.lists and operand == tiling.lists.split.partner:
            return False
        layout = tiling.layouts[operand]
        rows = any(
            not d.lanes and count > 1 and tiling.match.spans(operand, d) for d, count in tiling.block.items()
        )
        return layout.packed and not layout.windows and not rows and layout.size * layout.dtype.bytes > small


def _fits_pointers(tiling: Tiling) -> bool:
    """A list of calls needs general registers, and so does each of its rows that lie at uneven distances.

    Once they run out, LLVM loads all of one slot's tiles first, and spills them.
    """
    if not tiling.lists:
        return True
    steps = tiling.layouts[tiling.lists.split.partner].steps
    uneven = (count for d, count in tiling.block.items() if not d.lanes and d.stride(steps) is None)
    return prod(uneven) <= _MOST_UNEVEN_ROWS


def _holds_results(match: Match) -> bool:
    return bool(match.placement) or match.instr.written.name in match.instr.addressed


def _up_to_symmetry(match: Match) -> tuple:
    """Equal for matches that only swap two operands of one type and shape."""
    instr, binding = match.instr, match.binding
    uses = [
        (binding.accesses[o.name], binding.offsets[o.name], o.dtype, instr.accesses[o.name].subscripts)
        for o in instr.inputs
    ]
    return instr.name, instr.sizes, match.dimensions, frozenset(uses)


def _find_narrow_weights(match: Match, block: Block, around: stages.Stages) -> frozenset[str]:
    """The const operands that could stay narrow in memory, which pays where their traffic is the bound."""

    def can_wait(operand: Operand) -> bool:
        tensor = around.tensors[match.binding.accesses[operand.name].tensor]
        fill = match.fills.get(operand.name)
        unchanged = not match.binding.offsets[operand.name] and not (fill and fill.value)
        vector = any(d.lanes and match.spans(operand.name, d) for d in block)
        return tensor.name in around.const and tensor.dtype.bits < operand.dtype.bits and unchanged and vector

    in_registers = match.instr.emit is not None and not (
        match.instr.addressed or match.instr.windowed or match.placement or match.binding.split
    )
    return frozenset(operand.name for operand in match.instr.inputs if in_registers and can_wait(operand))


def _free_dimensions(match: Match, axes: Sequence[str], reduction: bool) -> list[Dimension]:
    """A dimension for each of these axes that feeds no lane."""
    extents = match.workload.operation.extents
    laned = {axis for dimension in match.dimensions for axis in dimension.names}
    return [Dimension(((a, extents[a]),), (), reduction) for a in axes if a not in laned and extents[a] > 1]


def _order_parallel(match: Match, evenly: bool) -> list[list[Dimension]]:
    """The parallel dimensions in the output's order: with free axes fused where they are alike, and apart.

    If only `evenly`, they are fused just where they step so in every input, and so need no division.
    """
    order = match.workload.operation.parallel
    free = _free_dimensions(match, order, reduction=False)
    alike: dict[tuple[bool, ...], tuple[tuple[str, int], ...]] = {}
    for dimension in free:
        kind = tuple(match.spans(operand, dimension) for operand in match.binding.accesses)
        alike[kind] = alike.get(kind, ()) + dimension.axes
    fused = [Dimension(axes, (), False) for axes in alike.values()]
    lanes = [dimension for dimension in match.dimensions if not dimension.reduction]
    choices = [fused, free] if len(fused) < len(free) else [free]
    if evenly:
        steps = [match.workload.tensors[one.tensor].steps(one) for one in match.binding.accesses.values()]
        choices = [free if any(d.stride(own) is None for d in fused for own in steps) else fused]
    return [
        sorted(
            [*loops, *lanes], key=lambda dimension: order.index(dimension.names[-1]) if dimension.axes else -1
        )
        for loops in choices
    ]


def _order_reduction(match: Match) -> tuple[Dimension, ...]:
    free = _free_dimensions(match, match.workload.operation.reduction, reduction=True)
    tensors = match.workload.tensors
    steps = [
        tensors[a.tensor].steps(a) for a in match.binding.accesses.values() if not tensors[a.tensor].const
    ]
    free.sort(key=lambda dimension: [-abs(step.get(dimension.names[0], 0)) for step in steps])
    return (*free, *(dimension for dimension in match.dimensions if dimension.reduction))
