"""A summary from a candidate's parameters, without building its loops.

It follows `codegen.cpu`, and a test holds it against what `reader` finds in the rewriter's TIR.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate
from math import prod

import msgspec

from hwdesc.detector import stages
from hwdesc.model import Apply, Cast, Expr, Foreign, Statement, Tensor, ceil_div, expr, walk
from hwdesc.model.sizes import name_instance
from unicox.runtime.program import LINE
from unicox.schedule import buffering, plain
from unicox.schedule.candidates import Candidate, Loops, Schedule, Tiling
from unicox.schedule.layout import Layout
from unicox.summary import footprints
from unicox.summary.footprints import Footprint
from unicox.summary.records import (
    FOREIGN_OPERATIONS,
    Access,
    Behaviour,
    Compute,
    Loop,
    Nest,
    Summary,
    Transfer,
    in_order,
)

_VECTOR = 16  # elements that a plain loop moves at once
_DIVISION = 6  # operations to find an element whose axes don't step evenly
_COSTS = {Cast: 1, Foreign: FOREIGN_OPERATIONS}
_SLOW_OPERATORS = dict.fromkeys(expr.FUNCTIONS, FOREIGN_OPERATIONS) | {"sqrt": 10}
_INNER, _STEP = 4, 5  # the places of these loops among the seven of `unicox.schedule`


def summarize(candidate: Candidate) -> Summary:
    if isinstance(candidate, Loops):
        workload = candidate.workload
        const = stages.known(workload, workload.statements)
        return Summary(_stages(workload.statements, workload.tensors, const, candidate.threads))
    before, after = _around(candidate.tiling, prod(candidate.threads))
    nests = *before, _operation(candidate), *after
    if bands := candidate.tiling.bands:
        frames = (_framing(frame.tensor) for frame in bands.frames.values())
        nests = tuple(_repeat(nest, bands.count) for nest in (*frames, *nests))
    return Summary(nests)


def _framing(frame: Tensor) -> Nest:
    array = frame.bytes, frame.dtype.bytes
    return sweep([array], array, frame.size, LINE // frame.dtype.bytes, 1, 1)


def _repeat(nest: Nest, count: int) -> Nest:
    """The nest inside a loop over so many bands, each of which touches as much."""
    if count == 1:
        return nest

    def deepen(one: Behaviour) -> Behaviour:
        if isinstance(one, Access):
            whole = one.touched[0]
            one = msgspec.structs.replace(one, touched=(whole * count, whole * count, *one.touched[1:]))
        return msgspec.structs.replace(one, depth=one.depth + 1)

    return Nest((nest.loops[0], Loop(count, "serial"), *nest.loops[1:]), tuple(map(deepen, nest.behaviours)))


def operations(statement: Statement) -> int:
    """The operations in its value, and one to combine or to store that."""
    return 1 + sum(map(weigh, walk(statement.value)))


def weigh(part: Expr) -> int:
    """The operations that one part of a value takes, without those of its own parts."""
    return _SLOW_OPERATORS.get(part.operator, 1) if isinstance(part, Apply) else _COSTS.get(type(part), 0)


@lru_cache(maxsize=8)
def _around(tiling: Tiling, threads: int) -> tuple[tuple[Nest, ...], tuple[Nest, ...]]:
    tensors, const = tiling.stages.tensors, tiling.stages.const
    layouts = [tiling.layouts[operand] for operand in sorted(tiling.packed)]
    copies = [
        _packing(layout, threads, tiling.small is not None)
        for layout in layouts
        if layout.tensor.name not in const
    ]
    before = _stages(tiling.stages.before, tensors, const, threads)
    return (*before, *copies), _stages(tiling.stages.after, tensors, const, threads)


def sweep(
    read: Sequence[tuple[int, int]],
    written: tuple[int, int],
    points: int,
    lanes: int,
    each: int,
    threads: int,
) -> Nest:
    """One pass over whole arrays, given by their bytes and an element's, at `each` operations a vector."""

    def access(kind: footprints.Kind, size: int, element: int) -> Access:
        tile = min(lanes * element, size)
        return Access(kind, 1, tile, 1, element, tile, 0, (size, size / threads, tile))

    loops = Loop(threads, "parallel"), Loop(points / lanes / threads, "serial"), Loop(1, "unrolled")
    store = access("store", *written)
    compute = Compute("compute", 1, store.tile_bytes, 1, each)
    return Nest(loops, (*sorted(access("load", *array) for array in read), compute, store))


def _stages(
    statements: Sequence[Statement], tensors: Mapping[str, Tensor], const: frozenset[str], threads: int
) -> tuple[Nest, ...]:
    def array(name: str) -> tuple[int, int]:
        return tensors[name].bytes, tensors[name].dtype.bytes

    return tuple(
        sweep(
            [*map(array, s.tensors_read)], array(s.target.tensor), s.points, _VECTOR, operations(s), threads
        )
        for s in statements
        if s.target.tensor not in const
    )


def _packing(layout: Layout, threads: int, is_small: bool) -> Nest:
    steps, element = [layout.source_step(piece) for piece in layout.pieces], layout.dtype.bytes
    if layout.framed:
        lanes, each = LINE // element, 1
    elif is_small and layout.run:
        lanes, each = layout.run, 2 * layout.run.bit_count() - 1
    elif layout.transposition and not is_small:
        lanes, each = LINE // 2 // element, 4
    elif steps[-1:] == [1]:
        lanes, each = min(layout.pieces[-1].extent, LINE // element), 2
    else:
        lanes, each = 1, 2 + _DIVISION * (None in steps[-2:])
    size = layout.bytes
    source = min(layout.tensor.bytes, size), layout.tensor.dtype.bytes
    return sweep([source], (size, element), layout.size, lanes, each, threads)


def _operation(schedule: Schedule) -> Nest:
    tiling, chunks = schedule.tiling, schedule.chunks
    instr, arrays = tiling.match.instr, footprints.find_arrays(tiling)
    outers, inners = schedule.blocks(schedule.outer), schedule.blocks(schedule.inner)
    own_outers, own_inners = ceil_div(outers, schedule.threads[0]), ceil_div(inners, schedule.threads[1])
    spans = ceil_div(own_inners, schedule.span)
    steps = prod(dimension.tiles for dimension in tiling.summed) / chunks * schedule.busy
    steps *= tiling.lists.surplus if tiling.lists else 1
    whole, chunk = tuple(d.tiles for d in tiling.summed), tuple(schedule.steps)
    levels = [  # each loop, and under it the outer blocks, the inner blocks and the reduction's tiles
        (Loop(prod(schedule.threads), "parallel"), outers, inners, whole),
        (Loop(spans, "serial"), own_outers, own_inners, whole),
        (Loop(own_outers, "serial"), own_outers, schedule.span, whole),
        (Loop(chunks, "serial", reduction=True), 1, schedule.span, whole),
        (Loop(own_inners / spans, "serial"), 1, schedule.span, chunk),
        (Loop(steps, "serial", reduction=True), 1, 1, chunk),
        (Loop(tiling.accumulators, "unrolled"), 1, 1, (1,) * len(whole)),
    ]
    is_kept = [loop.extent != 1 or loop.kind != "serial" for loop, *_ in levels]
    kept = [place for place, keep in enumerate(is_kept) if keep]
    depths = list(accumulate(is_kept[1:], initial=0))
    inner, step = depths[_INNER], depths[_STEP]
    touched = zip(*(arrays.touched(schedule, *levels[place][1:]) for place in kept), strict=True)
    held = buffering.plan_buffering(schedule) if tiling.match.placement else None
    shares = {held.resident: spans / own_inners} if held and held.resident else {}

    def at_the_end(array: Footprint, sizes: Sequence[int]) -> Access:
        """Only the last chunk writes back."""
        under = (
            0 if place > _INNER else size / chunks if place == _INNER else size
            for place, size in zip(kept, sizes, strict=True)
        )
        is_ahead = array.name == tiling.stages.stored[-1] and instr.written.name in schedule.prefetch
        return array.access(inner, 1 / chunks, tuple(under), is_ahead)

    before: list[Behaviour] = [
        array.access(step, shares.get(array.name, 1), next(touched), array.name in schedule.prefetch)
        for array in arrays.inputs
    ]
    after: list[Behaviour] = [at_the_end(array, next(touched)) for array in arrays.results]
    each = operations(instr.does) if instr.name == plain.NAME else 1
    before.append(Compute("compute", depths[-1], instr.written.bytes, 1, each, name_instance(instr)))
    last, each = arrays.results[-1], 1 + sum(operations(f.statement) - 1 for f in tiling.stages.fused)
    after.append(Compute("compute", inner, last.tile_bytes, last.tiles / chunks, each))
    if chunks > 1:
        load, store = _partial_sums(schedule, inner, len(kept))
        before, after = [*before, load], [*after, store]
    for transfer in _transfers(schedule, held, inner, step, shares) if held else ():
        (before if transfer.kind == "load" else after).append(transfer)
    return Nest(tuple(levels[place][0] for place in kept), in_order(before, after))


def _partial_sums(schedule: Schedule, depth: int, loops: int) -> tuple[Access, Access]:
    """Each chunk but the first loads them, and each but the last stores them."""
    written, accumulators = schedule.tiling.match.instr.written, schedule.tiling.accumulators
    block, share = accumulators * written.bytes, (schedule.chunks - 1) / schedule.chunks
    touched = (schedule.span * block,) * (depth + 1) + (0,) * (loops - depth - 1)
    store = Access(
        "store", depth, written.bytes, accumulators * share, written.dtype.bytes, block, 0, touched
    )
    return msgspec.structs.replace(store, kind="load", reread=True), store


def _transfers(
    schedule: Schedule, held: buffering.Buffering, inner: int, step: int, shares: Mapping[str, float]
) -> Iterator[Transfer]:
    placement, written = schedule.tiling.match.placement, schedule.tiling.match.instr.written
    assert placement
    for instr, name, times, is_after in placement.list_calls():
        tiles = held.tiles.get(name, schedule.tiling.accumulators)
        yield Transfer(
            "store" if is_after else "load",
            inner if name == written.name else step,
            instr.written.bytes,
            tiles * times * shares.get(name, 1),
            name_instance(instr),
            tiles * held.sets(name) * placement.instr.operand(name).bytes,
            held.sets(name) > 1,
            name == written.name,
        )
