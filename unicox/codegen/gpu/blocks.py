"""The kernel of a product. Each block runs a `pipeline` over the depth.

The results then leave band by band through shared memory, so that neighbours write neighbours.
"""

from collections.abc import Sequence
from functools import partial
from math import prod

from hwdesc.tir import Index, Stmt, nodes
from unicox.codegen.cpu import addressing
from unicox.codegen.gpu import launches
from unicox.codegen.gpu.copies import Copies
from unicox.codegen.gpu.feeds import Feed, Origin
from unicox.codegen.gpu.groups import Group
from unicox.codegen.gpu.launches import Launch, Thread, barrier, loop
from unicox.codegen.gpu.pipeline import Pipeline
from unicox.codegen.gpu.results import Results
from unicox.codegen.gpu.schedule import Schedule
from unicox.codegen.gpu.tiles import Tiles

_MOST_ROWS_TOGETHER = 8  # of blocks; those that run at once then share rows and columns in the cache


def make_launch(schedule: Schedule, feeds: Sequence[Feed], results: Results) -> Launch:
    reads, writes = results.list_arrays(schedule.splits > 1)
    return Launch(
        "product",
        (*(feed.source.name for feed in feeds), *reads),
        writes,
        schedule.blocks,
        schedule.threads,
        schedule.shared,
        lambda thread: _write_body(schedule, feeds, results, thread),
    )


def _write_body(schedule: Schedule, feeds: Sequence[Feed], results: Results, thread: Thread) -> Stmt:
    product, (rows, columns) = schedule.product, schedule.grid
    body: list[Stmt] = []
    together = max(n for n in range(1, _MOST_ROWS_TOGETHER + 1) if rows % n == 0)
    grid = [product.batch.extent, schedule.splits, rows // together, columns, together]
    batch, split, outer, column, inner = addressing.split(thread.block, grid)
    batch, split = nodes.let("batch", batch, body), nodes.let("split", split, body)
    origins = [
        nodes.let("first_row", (outer * together + inner) * schedule.block[0], body),
        nodes.let("first_column", column * schedule.block[1], body),
    ]
    places = launches.split_threads(thread.number, [*schedule.groups, product.group])
    *groups, member = map(partial(nodes.let, prelude=body), ("down", "across", "member"), places)
    sides = zip(product.factors, schedule.tiles, strict=True)
    counts = {factor.operand.name: count * (1 + schedule.is_doubled) for factor, count in sides}
    counts[product.instr.written.name] = prod(schedule.tiles)
    tiles = Tiles.allocate(product.instr, product.match.placement, member, counts, body)
    held = {
        feed.side: launches.allocate("fetched", feed.piece, schedule.turns(feed.side), body)
        for feed in feeds
        if not schedule.copies[feed.side]
    }
    group, origin = Group(schedule, thread, tiles, groups), Origin(batch, origins, split * schedule.steps)

    def write_band(number: Index) -> Stmt:
        first = origins[0] + number * schedule.band.rows
        out = results.empty_band(thread, (split, batch, first, origins[1]))
        return nodes.sequence([barrier(), group.store_band(number), barrier(), out])

    copies = [Copies.prepare(feed, thread, origin, body) for feed in feeds if feed.side not in held]
    body += Pipeline(schedule, group, feeds, origin, held, copies).run()
    return nodes.sequence([*body, loop("band", schedule.bands, write_band, unrolled=True)])
