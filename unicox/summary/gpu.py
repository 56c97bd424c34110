"""A summary from the parameters of a GPU's candidate. It covers the operation, and no statement around it.

A nest's first loop counts blocks of threads, and its behaviours are those of one whole block.
"""

from collections.abc import Iterator
from math import prod

from unicox.codegen.gpu.machine import LINE, VECTOR
from unicox.codegen.gpu.schedule import Schedule
from unicox.codegen.gpu.space import Candidate
from unicox.schedule.candidates import Loops
from unicox.summary.candidates import sweep
from unicox.summary.records import Access, Behaviour, Compute, Launch, Loop, Nest, Summary

_PACKED_FETCH, _GATHERED_FETCH = 3, 7  # operations, with the index arithmetic and the store


def summarize(candidate: Candidate) -> Summary:
    if isinstance(candidate, Loops):
        return Summary((_nest_threads(candidate),))
    product, size = candidate.product, candidate.product.instr.written.dtype.bytes
    nests = []
    for side, factor in enumerate(product.factors):
        if candidate.packed[side] and not factor.tensor.const:
            element = factor.operand.dtype.bytes
            copy = candidate.packed_size(side) * element
            nests.append(_pass(min(factor.tensor.bytes, copy), copy, element, _GATHERED_FETCH))
    nests.append(_nest_blocks(candidate))
    if candidate.splits > 1:
        nests.append(_pass(candidate.partial_sums * size, product.results * size, size, candidate.splits))
    return Summary(tuple(nests))


def _nest_threads(loops: Loops) -> Nest:
    """A thread for each result gathers every value that it reads."""
    operation, tensors = loops.workload.operation, loops.workload.tensors
    arrays = [(tensors[name].bytes, tensors[name].dtype.bytes) for name in operation.tensors_read]
    written, each = tensors[operation.target.tensor], max(len(operation.reads), 1) * _GATHERED_FETCH
    return sweep(arrays, (written.bytes, written.dtype.bytes), operation.points, 1, each, 1)


def _pass(read: int, written: int, element: int, each: int) -> Nest:
    return sweep([(read, element)], (written, element), written // element, VECTOR // element, each, 1)


def _nest_blocks(schedule: Schedule) -> Nest:
    product, written = schedule.product, schedule.product.instr.written
    steps = [Loop(schedule.steps, "serial", reduction=True)] * (schedule.steps > 1)
    loops = Loop(schedule.blocks, "parallel"), *steps, Loop(prod(schedule.tiles), "unrolled")
    size = written.dtype.bytes
    block, vector = prod(schedule.block) * size, VECTOR if product.writes_along_columns else size
    touched = product.results * size, *[0] * (len(loops) - 1)
    behaviours = (
        *_feed(schedule, 0, len(steps)),
        *_feed(schedule, 1, len(steps)),
        Compute("compute", len(loops) - 1, written.bytes, schedule.calls, 1, product.instr.name),
        Access("store", 0, vector, block / vector, size, vector, 0, touched),
    )
    ahead = schedule.ahead if all(schedule.copies) else 1
    taken = schedule.threads, schedule.shared, schedule.registers
    return Nest(
        loops, behaviours, Launch(*taken, schedule.bands, ahead, schedule.is_doubled or schedule.lag > 0)
    )


def _feed(schedule: Schedule, side: int, depth: int) -> Iterator[Behaviour]:
    """In each step a factor's panel is fetched, written to shared memory, and reread there tile by tile.

    An asynchronous copy needs no store. A call that takes a tile's address reads all of it again.
    """
    factor, is_packed = schedule.product.factors[side], schedule.packed[side]
    size, tile = factor.operand.dtype.bytes, factor.operand.bytes
    row, piece = schedule.panels[side].columns * size, schedule.lanes(side) * size
    panel = schedule.panels[side].rows * row
    is_scattered = not (is_packed or factor.is_turned) and schedule.product.is_scattered(factor)
    stretch = piece if is_scattered else min(row, LINE)
    fetched = factor.tensor.bytes, *[panel * schedule.steps] * depth, 0
    held = *[panel * min(schedule.stages, schedule.steps)] * (depth + 1), 0
    fetches, each = schedule.turns(side) * schedule.threads, _PACKED_FETCH if is_packed else _GATHERED_FETCH
    yield Access("load", depth, piece, panel / piece, size, stretch, row, fetched, prefetched=True)
    yield Compute("compute", depth, piece, fetches, each - bool(schedule.copies[side]))
    if not schedule.copies[side]:
        yield Access("store", depth, piece, panel / piece, size, row, 0, held, reread=True)
    reads = prod(schedule.tiles) if factor.dense_width else schedule.tiles[side]
    yield Access("load", depth, tile, schedule.calls * reads, size, row, 0, held, reread=True)
