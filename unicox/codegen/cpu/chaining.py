"""Several kernels as one function that runs them band by band. Each thread takes a run of the bands."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import NamedTuple

from tvm import tirx

from hwdesc import tir
from hwdesc.model import Tensor, ceil_div
from hwdesc.tir import Buffer, Index, Stmt, nodes
from unicox.codegen.cpu import addressing, banding, positions
from unicox.codegen.cpu.program import Nest, join


class View(NamedTuple):
    """A tensor in the shape that a band sees, and the elements by which a step along each axis moves it."""

    tensor: Tensor
    steps: tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class Cut:
    """Bands of these `lengths` cover the `extents`. The last along each axis overlaps its neighbour.

    The `heads` are the first axes. A band's kernels know the `views` by their own names, and read where the
    band starts along an axis from one of the `origins`.
    """

    extents: Mapping[str, int]
    lengths: Mapping[str, int]
    heads: frozenset[str]
    views: Mapping[str, View]
    origins: Mapping[str, str]

    @property
    def counts(self) -> dict[str, int]:
        return {axis: ceil_div(extent, self.lengths[axis]) for axis, extent in self.extents.items()}

    @property
    def count(self) -> int:
        return prod(self.counts.values())

    @property
    def per_head(self) -> int:
        return prod(count for axis, count in self.counts.items() if axis not in self.heads)

    def is_steady(self, source: str) -> bool:
        """Whether all the bands of a head see the same of a tensor that they don't compute."""
        if source in self.views:
            return self.heads.issuperset(axis for axis, _ in self.views[source].steps)
        return source not in self.origins or self.origins[source] in self.heads


def write_function(
    cut: Cut,
    nests: Sequence[Nest],
    parameters: Sequence[Tensor],
    tensors: Mapping[str, Tensor],
    threads: int,
) -> tirx.PrimFunc:
    """The last parameter is the result. Each thread has its own of the other `tensors` that nests write."""
    written = [name for nest in nests for name in nest.writes if name not in cut.views]
    steady, moving = _sort_nests(cut, nests)

    def thread(outer: Mapping[str, Buffer], number: Index) -> Stmt:
        body: list[Stmt] = []
        buffers = dict(outer)
        for one in (tensors[name] for name in (*written, *cut.origins)):
            buffers[one.name] = nodes.allocate(one.name, tir.storage(one.dtype), one.size, body, one.size > 1)
        start, count = positions.share(cut.count, number, threads, body)
        return nodes.sequence([*body, nodes.loop("band", count, partial(band, buffers, start))])

    def band(buffers: Mapping[str, Buffer], start: Index, at: Index) -> Stmt:
        body: list[Stmt] = []
        numbers = addressing.split(start + at, [*cut.counts.values()])
        origins = banding.find_origins(cut.extents, cut.lengths, numbers, body)
        body += [nodes.store(buffers[name], 0, nodes.index(origins[a])) for name, a in cut.origins.items()]
        moved = dict(buffers)
        for name, (tensor, steps) in cut.views.items():
            offset = sum(origins[axis] * step for axis, step in steps)
            moved[name] = nodes.view(buffers[tensor.name], offset, tensor.size, body)
        within = addressing.split(start + at, [cut.count // cut.per_head, cut.per_head])[1]
        is_new_head = nodes.at_most(nodes.least(at, within), 0)
        if steady:
            body.append(nodes.branch(is_new_head, lambda: nodes.sequence(one.body(moved) for one in steady)))
        return nodes.sequence([*body, *(one.body(moved) for one in moving)])

    def share_out(buffers: Mapping[str, Buffer]) -> Stmt:
        return nodes.loop("thread", threads, partial(thread, buffers), nodes.PARALLEL)

    given = {tensor.name: tensor for tensor in parameters}
    return join([Nest("bands", (), (), share_out)], [*given], given)


def _sort_nests(cut: Cut, nests: Sequence[Nest]) -> tuple[list[Nest], list[Nest]]:
    """Those that run once for each head, and those that run for each band."""
    steady, moving, changing = list[Nest](), list[Nest](), set[str]()
    for nest in nests:
        is_steady = changing.isdisjoint(nest.reads) and all(map(cut.is_steady, nest.parameters))
        (steady if is_steady and cut.per_head > 1 else moving).append(nest)
        changing.update(() if is_steady else nest.writes)
    return steady, moving
