"""Measures this machine: its clock, its memories, and each instruction through its own `emit`.

`loops` builds what is timed, `stopwatch` times it in cycles, and `chip_file` writes the result.
"""

from dataclasses import replace

import hwdesc
from hwdesc.machine import host
from hwdesc.model import Chip, Cost, Memory, hierarchy
from unicox.measure import worker
from unicox.schedule.figures import Figures
from unicox.tools.probe import loops, stopwatch

_SECONDS_TO_BUILD = 600
_BEYOND = 4  # reads miss a cache once the working set is this many times its size
_SPARSE = 512  # bytes between a ring's lines: a lap ends before other programs have evicted them
_MAIN_MEMORY = 64 << 20, 512 << 20  # the least and the most bytes that stand for it


def probe(chip: Chip, seconds: float) -> Chip:
    """The chip's instructions on this machine, with only measured figures and the sizes that Linux reports.

    `seconds` is the time spent timing. This compiles and runs the chip's C, in another process.
    """
    if lacking := host.missing_features(chip):
        raise hwdesc.Error(f"`{chip.name}` can't be probed here: this machine lacks {', '.join(lacking)}")
    if chip.counter:
        raise hwdesc.Error(f"`{chip.name}` has a `counter`, so this machine's time says nothing about it")
    with worker.borrow(1) as (child,):
        try:
            return child.call(_measure, chip, seconds, limit=_SECONDS_TO_BUILD + seconds)
        except worker.Failure as failure:
            hint = "hint: `unicox verify` tests whether each `emit` computes its `does`"
            raise hwdesc.Error(f"the probe of `{chip.name}` {failure}\n    {hint}") from None


def _measure(chip: Chip, seconds: float) -> Chip:
    here = hwdesc.load("host")
    levels, width = hierarchy.levels(here), Figures.from_chip(here).width
    instrs = [instr for instr in chip.instrs.values() if loops.can_time(instr)]
    timed: dict[tuple[str, str], list[loops.Benchmark]] = {}
    for instr in instrs:
        timed["latency", instr.name] = [loops.dependent_calls(chip, instr)]
        timed["rate", instr.name] = [loops.independent_calls(chip, instr, *block) for block in loops.BLOCKS]
    for level, size in zip(levels, _working_sets(levels), strict=True):
        cached = level != levels[-1]
        words = loops.ring(size, _SPARSE) if cached else loops.ring(size)
        timed["delay", level.name] = [loops.dependent_reads(here, words, cached)]
        timed["bandwidth", level.name] = [loops.streaming_reads(here, words, width)]
    chain = loops.cycle_chain(here)
    clock = stopwatch.measure_clock(chain, seconds / 20)
    cycles = stopwatch.measure_cycles(timed, chain, seconds)
    measured = {
        level: replace(
            level, bandwidth=1 / cycles["bandwidth", level.name], latency=cycles["delay", level.name]
        )
        for level in levels
    }
    placed = {memory.name: memory for memory in hierarchy.placed_memories(chip)}
    memories = {memory.name: measured.get(memory, memory) for memory in here.memories}
    for own in placed.values():
        memories[own.name] = replace(own, source=own.source if own.source in {*memories, *placed} else None)
    return replace(
        chip,
        memories=tuple(memories.values()),
        costs={i.name: Cost(cycles["latency", i.name], 1 / cycles["rate", i.name]) for i in instrs},
        cores=here.cores,
        clock=clock,
    )


def _working_sets(levels: tuple[Memory, ...]) -> list[int]:
    """For each level, a power of two of bytes that fits well in it and overflows the level inside."""
    sizes, inner = [], 0
    for cache in levels[:-1]:
        size = cache.size or 8 * max(inner, 4096)
        sizes.append(1 << min(size // 2, _BEYOND * inner or size).bit_length() - 1)
        inner = size
    least, most = _MAIN_MEMORY
    return [*sizes, min(max(1 << (_BEYOND * inner).bit_length(), least), most)]
