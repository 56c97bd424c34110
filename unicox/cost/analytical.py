"""The analytical cost model: a summary's quantities over a chip's figures, with nothing measured.

The idea is Crop's (Sun et al., DAC 2024), and the equations are this project's own. Times are one thread's
cycles. Issuing calls, their latency, loads, copies and each memory's traffic overlap, so they are joined by a
4-norm, which lies between their largest and their sum. Spills, the write-back, conflicts in the first cache's
sets, traffic that nothing prefetches and starting threads are added to that. The largest term is the `bound`.

Under the outermost loop whose data fits a cache, each byte is brought in once. Padding and load imbalance
need no term, since the summary's extents include them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import prod

from hwdesc.machine import targets
from hwdesc.model import Chip, Instr
from hwdesc.model.sizes import find_instance
from unicox.cost import gpu, small_cores, units
from unicox.schedule import buffering
from unicox.schedule.figures import Figures, Issue
from unicox.summary import Access, Compute, Nest, Summary, Transfer

_LEAST_DECODED_PER_CYCLE = 4  # a core with more units than that decodes enough to feed them all
_LOOP_OPERATIONS = 2
_OPERATIONS_PER_CYCLE = 2
_PLAIN_LATENCY = 4
_CYCLES_TO_ENTER_A_REDUCTION = 25
_CYCLES_TO_START_THREADS = 4000
_CYCLES_TO_SPILL = 8  # an accumulator then goes through memory in every step, and LLVM shuffles the others
_WAY = 4096  # bytes, after which the sets of a first cache repeat
_CYCLES_TO_CONFLICT = 0.5  # for each load, each time over that its rows outnumber a set's ways
_USABLE = 0.75  # of a cache, before conflicts start to evict
_OVERLAP = 4  # the norm that joins bounds that run side by side: 1 would add them, infinity take the largest
_EXPOSED = 0.5  # of the time for traffic from a shared level that nothing fetched ahead
_UNCOUNTED = 0.03  # the weight of the whole time in a geometric mean with a unit's: it settles near ties


@dataclass(frozen=True, order=True)
class Estimate:
    """`bound` names what takes most time: issue, latency, loads, spills, write-back, copies, transfers,
    stalls or a memory, and on a GPU compute, latency or a memory.

    `cycles` are those that a trial would measure, times a `penalty` for what the chip's `counter` misses.
    """

    cycles: float
    bound: str
    clock: float
    penalty: float = 1

    @property
    def seconds(self) -> float:
        return self.cycles / self.clock


@dataclass(frozen=True)
class Work:
    """So many cycles, and those of each of the `terms`, some of which overlap."""

    cycles: float = 0
    terms: Mapping[str, float] = field(default_factory=dict)

    def __add__(self, other: "Work") -> "Work":
        sums = {name: self.terms.get(name, 0) + cycles for name, cycles in other.terms.items()}
        return Work(self.cycles + other.cycles, {**self.terms, **sums})

    @property
    def bound(self) -> str:
        return max(self.terms, key=self.terms.__getitem__, default="copies")


@dataclass(frozen=True)
class AnalyticalModel:
    figures: Figures
    instrs: Mapping[str, Instr]

    @staticmethod
    def from_chip(chip: Chip) -> "AnalyticalModel":
        return AnalyticalModel(Figures.from_chip(chip), chip.instrs)

    def predict(self, summaries: Sequence[Summary]) -> list[float]:
        """Seconds for each summary."""
        return [self.estimate(summary).seconds for summary in summaries]

    def estimate(self, summary: Summary) -> Estimate:
        seen, missed = self.divide(summary)
        if not seen.cycles:  # a counter that would stand still isn't read
            return Estimate(missed.cycles, missed.bound, self.figures.clock)
        penalty = (1 + missed.cycles / seen.cycles) ** _UNCOUNTED
        return Estimate(seen.cycles * penalty, seen.bound, self.figures.clock, penalty)

    def divide(self, summary: Summary) -> tuple[Work, Work]:
        """The work that a clock or the chip's `counter` sees, and the processor's that a counter misses."""
        figures, chip = self.figures, self.figures.chip
        if targets.is_gpu(chip.target):
            cycles, bound = gpu.estimate(summary, figures, self.instrs)
            return Work(cycles, {bound: cycles}), Work()
        resident, unit, processor = count_resident(summary), Work(), Work()
        for nest in summary.nests:
            if instr := chip.counter and self._find_counted(nest):
                unit += Work(*units.count_cycles(nest, instr, figures))
            processor += self._time_processor(nest, resident, bool(instr))
        if chip.counter and not (chip.tools and chip.tools.runner):
            return unit, processor
        return unit + processor, Work()

    def _find_counted(self, nest: Nest) -> Instr | None:
        """The instruction of a nest that runs on a unit. A runner's counter may be a plain core's."""
        instr = find_instance(self.instrs, nest.call.instr or "") if nest.call else None
        is_run = self.figures.chip.tools and self.figures.chip.tools.runner
        return instr if instr and (nest.transfers or (instr.sources and not is_run)) else None

    def _time_processor(self, nest: Nest, resident: float, is_beside_unit: bool) -> Work:
        figures = self.figures
        if figures.small and (is_beside_unit or not nest.transfers):
            terms = small_cores.count_cycles(nest, figures, self.instrs, is_beside_unit)
            return Work(sum(terms.values()), terms)
        accesses = select_accesses(nest)
        if is_beside_unit:  # which fetches its own inputs
            accesses = [access for access in accesses if access.kind == "store"]
        overlapped, added = self._core(nest, accesses, is_beside_unit)
        for inner, outer in zip(figures.levels, figures.levels[1:], strict=False):
            moved = traffic(nest, accesses, inner.size, inner.per_core, resident)
            overlapped[outer.name] = sum(moved) / outer.bandwidth
            if not outer.per_core:
                late = sum(size for size, a in zip(moved, accesses, strict=True) if not a.prefetched)
                added[outer.name] = _EXPOSED * late / outer.bandwidth
        cycles = overlap(*overlapped.values()) + sum(added.values())
        cycles += _CYCLES_TO_START_THREADS * (nest.loops[0].extent > 1)
        return Work(cycles, overlapped) + Work(0, added)

    def _core(
        self, nest: Nest, accesses: Sequence[Access], is_beside_unit: bool
    ) -> tuple[dict[str, float], dict[str, float]]:
        """One thread's cycles with all data at hand: bounds that overlap, and costs that add to them."""
        figures, runs, call = self.figures, nest.runs, nest.call
        per_cycle = max(1, figures.levels[0].bandwidth / figures.width)
        loads = stores = arithmetic = 0.0
        for access in accesses:
            moves = runs[access.depth] * access.times * figures.vectors(access.tile_bytes)
            loads, stores = (loads + moves, stores) if access.kind == "load" else (loads, stores + moves)
        for other in nest.behaviours:
            if type(other) is Compute and other is not call:
                arithmetic += runs[other.depth] * other.times * other.operations / _OPERATIONS_PER_CYCLE
            elif type(other) is Access and other.reread:
                # A load and a store for each accumulator in every chunk, of which some are counted above.
                moves = 2 * max(other.times, nest.loops[-1].extent) - other.times
                stores += runs[other.depth] * moves * figures.vectors(other.tile_bytes)
        if call is None:
            return {"copies": max(loads / per_cycle, stores) + arithmetic}, {}
        if is_beside_unit:
            return {}, {"write-back": stores + arithmetic}
        instr = find_instance(self.instrs, call.instr or "")
        issue = figures.issue(instr) if instr else _plain_issue(call, figures)
        steps, calls = runs[-2], runs[-1] * call.times
        # Where other results come between two steps of a sum, neither waits for the other.
        is_chained = nest.loops[-2].reduction or not any(loop.reduction for loop in nest.loops)
        latency = steps * issue.latency * is_chained
        if transfers := nest.transfers:
            moving, exposed = buffering.transfer_cycles(
                tuple(_count_transfer(t, runs) for t in transfers), figures
            )
            device = {"issue": calls / issue.rate, "latency": latency, "transfers": moving - exposed}
            return device, {"stalls": exposed, "write-back": stores + arithmetic}
        inputs = [a for a in accesses if a.kind == "load" and a.depth == len(runs) - 2]
        loads += steps * sum(access.prefetched for access in inputs)
        accumulators, tiles = round(nest.loops[-1].extent), [(int(a.times), a.tile_bytes) for a in inputs]
        if instr:
            live = 0 if instr.addressed else figures.live(instr, accumulators, tiles or [(0, 0)])
        else:
            live = accumulators * figures.vectors(call.tile_bytes) + len(tiles)
        widenings = steps * sum(access.times for access in inputs if access.widened)
        width = max(_LEAST_DECODED_PER_CYCLE, issue.rate * issue.steps + per_cycle)
        decoded = (calls * issue.steps + widenings + loads + steps * _LOOP_OPERATIONS) / width
        bounds = {
            "issue": (calls + widenings / issue.steps) / issue.rate,
            "latency": latency,
            "loads": max(loads / per_cycle, decoded),
        }
        blocks = runs[-3] if nest.loops[-2].reduction else steps * is_chained
        conflicts = sum(
            a.times * max(compute_crowding(a, nest, figures.levels[0].size) - 1, 0) for a in inputs
        )
        return bounds, {
            "loads": steps * conflicts * _CYCLES_TO_CONFLICT,
            "spills": steps * max(0, live - figures.registers) * _CYCLES_TO_SPILL,
            "write-back": stores + arithmetic + blocks * _CYCLES_TO_ENTER_A_REDUCTION,
        }


def count_rows(access: Access) -> float:
    """The separate runs of bytes in one block."""
    return max(access.times * access.tile_bytes / max(access.contiguous, 1), 1)


def compute_crowding(access: Access, nest: Nest, size: float) -> float:
    """The share of a first cache's ways that an input's rows need, if each holds a whole reduction."""
    if (rows := count_rows(access)) == 1:
        return 0
    pitch = round(access.stride * prod(loop.extent for loop in nest.loops if loop.reduction))
    return rows * min(pitch & -pitch, _WAY) / size


def overlap(*terms: float) -> float:
    """The cycles of things that run side by side."""
    return sum(term**_OVERLAP for term in terms) ** (1 / _OVERLAP)


def count_resident(summary: Summary) -> float:
    """The bytes that all nests touch."""
    return sum(access.touched[0] for nest in summary.nests for access in select_accesses(nest))


def select_accesses(nest: Nest) -> list[Access]:
    """Leaves out the loads of what is stored too, and of what only the write-back needs, such as a bias."""
    found, is_past = [], False
    for behaviour in nest.behaviours:
        if type(behaviour) is not Access:
            is_past = is_past or (behaviour.kind == "compute" and behaviour.depth == len(nest.loops) - 1)
        elif behaviour.kind == "store" or not (is_past or behaviour.reread):
            found.append(behaviour)
    return found


def _plain_issue(call: Compute, figures: Figures) -> Issue:
    """Arithmetic that no description gives a cost."""
    steps = max(1, round(call.operations)) * figures.vectors(call.tile_bytes)
    return Issue(_OPERATIONS_PER_CYCLE / steps, _PLAIN_LATENCY, False, steps, 0)


def _count_transfer(transfer: Transfer, runs: Sequence[float]) -> buffering.TransferCalls:
    exposed = buffering.exposure(transfer.doubled, transfer.of_results)
    return buffering.TransferCalls(transfer.instr, runs[transfer.depth] * transfer.times, exposed)


def traffic(
    nest: Nest, accesses: Sequence[Access], size: float, per_core: bool, resident: float
) -> list[float]:
    """The bytes of each access that one thread brings into a cache, if all nests touch `resident` bytes.

    Under the outermost loop whose data fits, each byte comes once. What the loop around that one reads
    again in every iteration stays too.
    """
    threads = nest.loops[0].extent
    room = size * _USABLE / (1 if per_core else threads)
    if resident / threads <= room:
        return [0.0] * len(accesses)
    depths = range(1, len(nest.loops))
    fits = next((d for d in depths if sum(access.touched[d] for access in accesses) <= room), depths[-1])
    depth, runs = max(1, fits - 1), nest.runs

    def brought(access: Access) -> float:
        own = depth if access.touched[depth] else access.depth  # it may lie outside that loop
        return access.touched[own] * (runs[own - 1] if own else 1 / threads)

    return [(1 + (access.kind == "store")) * brought(access) for access in accesses]
