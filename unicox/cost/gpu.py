"""The analytical model's equations for a GPU. `estimate` ranks kernels, and a `Fit` makes a time of that."""

from collections.abc import Mapping
from typing import NamedTuple

from hwdesc.model import Instr, ceil_div
from hwdesc.model.sizes import find_instance
from unicox.codegen.gpu.machine import LINE, SCHEDULERS, SECTOR, WORD
from unicox.schedule.figures import Figures
from unicox.summary import Access, Compute, Nest, Summary

_RESIDENT_THREADS = 1024
_OPERATIONS_PER_CYCLE = 2  # of a warp
_EXPOSED = 0.25  # the share of the lesser demands that the greatest doesn't hide
_DRAINED = 0.1  # the share of a step for which the units idle around a barrier

# In cycles
LAUNCH = 3000
_BARRIER = 40
_LOOP = 8  # for a warp to issue, in each step


class Fit(NamedTuple):
    """Fitted by benchmarks/gpu_products.py, to the times of a vendor's f32 products.

    A run takes a `share` of the estimate, then so many of its repeated fetches at main memory's speed as are
    `missed`, and the cycles to `start`. The second also stands for a small board's limit on power.
    """

    share: float = 0.7
    missed: float = 0.2
    start: float = 40_000


FITTED = Fit()


def apply_fit(cycles: float, summary: Summary, figures: Figures, fit: Fit = FITTED) -> float:
    """The cycles of a run, from its `estimate`. No time was fitted for a described instruction."""
    nest = next((nest for nest in summary.nests if nest.launch), None)
    if not (nest and nest.call) or find_instance(figures.chip.instrs, nest.call.instr or ""):
        return cycles + fit.start
    blocks, inputs = nest.loops[0].extent, [a for a in nest.accesses if a.kind == "load" and not a.reread]
    repeated = sum(max(blocks * nest.runs[-2] * a.times * a.tile_bytes - a.touched[0], 0) for a in inputs)
    least = blocks * nest.runs[-1] * nest.call.times / figures.lanes / figures.cores
    missing = fit.missed * repeated / (figures.levels[-1].bandwidth * figures.cores)
    return max(fit.share * cycles, least) + missing + fit.start


def estimate(summary: Summary, figures: Figures, instrs: Mapping[str, Instr]) -> tuple[float, str]:
    """The cycles of a run, and their bound: `compute`, `latency` or the name of a memory."""
    blocked = next((nest for nest in summary.nests if nest.launch), None)
    if blocked is None:
        estimates = [_time_threads(nest, figures) for nest in summary.nests]
        return sum(cycles for cycles, _ in estimates), max(estimates, default=(0, "compute"))[1]
    cycles, bound = _time_blocks(blocked, figures, instrs)
    return cycles + sum(_time_pass(nest, figures) for nest in summary.nests if nest is not blocked), bound


def _time_blocks(nest: Nest, figures: Figures, instrs: Mapping[str, Instr]) -> tuple[float, str]:
    launch, (shared, cache, main) = nest.launch, figures.levels
    assert launch
    own = ceil_div(int(nest.loops[0].extent), figures.cores)
    resident = min(
        own,
        int(shared.size) // launch.shared,
        figures.registers // (launch.registers * launch.threads),
        max(_RESIDENT_THREADS // launch.threads, 1),
    )
    resident = max(resident, 1)  # a summary may be of another GPU's kernel
    demands = _demands(nest, figures, instrs, resident)
    busy, bound = _overlap(demands), max(demands, key=demands.__getitem__)
    latency, drained = main.latency / launch.ahead, 0 if launch.is_overlapped else _DRAINED * busy
    if resident * busy < latency:
        bound = "latency"
    result, steps = nest.accesses[-1], nest.runs[-2]
    sent = result.tile_bytes if result.tile_bytes > result.element_bytes else SECTOR
    written = result.times * sent / cache.bandwidth
    ends = 2 * main.latency + 2 * _BARRIER * launch.bands

    def wave(blocks: int) -> float:
        """Blocks that share a core hide each other's barriers, and the latency of their fetches."""
        step = max(blocks * busy, latency) + (_BARRIER + drained) / blocks
        return steps * step + blocks * written + ends / blocks

    cycles = own // resident * wave(resident) + (wave(own % resident) if own % resident else 0)
    moved = _time_traffic(nest, figures)
    return _overlap({"": cycles, main.name: moved}), main.name if moved > cycles else bound


def _demands(nest: Nest, figures: Figures, instrs: Mapping[str, Instr], resident: int) -> dict[str, float]:
    """The cycles for which one step of one block keeps each part of a core busy."""
    launch, call, (shared, cache, _) = nest.launch, nest.call, figures.levels
    assert launch and call
    warps, instr = ceil_div(launch.threads, figures.warp), find_instance(instrs, call.instr or "")
    computed = call.times * nest.loops[-1].extent / (figures.issue(instr).rate if instr else figures.lanes)
    issued, ported, fetched = float(warps * _LOOP), 0.0, 0.0
    for part in nest.behaviours:
        if type(part) is Compute and part is not call:
            issued += warps * (part.times / launch.threads) * part.operations / _OPERATIONS_PER_CYCLE
        elif type(part) is Access and part.reread:  # in shared memory, where a store takes a whole word
            ported += part.times * max(part.tile_bytes, WORD * (part.kind == "store"))
        elif type(part) is Access and part.kind == "load":
            moved = part.times * part.tile_bytes
            ported += moved * LINE / part.contiguous  # a fetch takes the same port, a line at a time
            fetched += moved * max(2 * SECTOR / part.contiguous, 1)  # sectors come in pairs
    idle = max(SCHEDULERS / (resident * warps), 1)
    return {
        "compute": idle * _overlap({"calls": computed, "others": issued}),
        shared.name: ported / shared.bandwidth,
        cache.name: fetched / cache.bandwidth,
    }


def _time_threads(nest: Nest, figures: Figures) -> tuple[float, str]:
    """Each read is a warp's fetch, most of which a near cache serves."""
    each = sum(part.operations for part in nest.behaviours if type(part) is Compute)
    main, operations = figures.levels[-1], nest.loops[0].extent * nest.runs[-1] * each
    demands = {
        "compute": operations / _OPERATIONS_PER_CYCLE / (figures.warp * figures.cores),
        main.name: _time_traffic(nest, figures),
    }
    return _overlap(demands) + 4 * main.latency, max(demands, key=demands.__getitem__)


def _time_pass(nest: Nest, figures: Figures) -> float:
    """A launch of its own that writes a packed copy, or reads partial sums."""
    size, (_, cache, main) = max(access.touched[0] for access in nest.accesses), figures.levels
    return LAUNCH + 2 * size / ((cache if 2 * size < cache.size else main).bandwidth * figures.cores)


def _time_traffic(nest: Nest, figures: Figures) -> float:
    """The cycles for each array to cross from main memory once."""
    size = sum(access.touched[0] for access in nest.accesses if not access.reread)
    return size / (figures.levels[-1].bandwidth * figures.cores)


def _overlap(demands: dict[str, float]) -> float:
    return (1 - _EXPOSED) * max(demands.values()) + _EXPOSED * sum(demands.values())
