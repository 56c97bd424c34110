"""Deals the nodes out to kernels.

A product, or any node that an instruction serves, takes the elementwise nodes after it as its epilogue.
The others run row by row together, as the passes of a softmax do, so that a row stays in the first cache.

A function such as GELU leaves the epilogue if its results are swept for a total, as for dynamic quantization.
The sweep keeps the function's constants in registers, which an epilogue can't, and takes the total for free.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import takewhile
from math import prod

from tvm import tirx

from hwdesc import tir
from hwdesc.detector import computes_on_results
from hwdesc.model import Affine, Chip, Tensor, subscripts, typed
from unicox.codegen.cpu.chaining import Cut
from unicox.codegen.cpu.program import Nest
from unicox.codegen.cpu.rows import Style, find_summed_axis, write_rows
from unicox.network import constants, inlining, requantizing, served
from unicox.network.graph import Graph, Node, Opaque
from unicox.network.served import Served
from unicox.schedule.figures import Figures, has_caches

_SMALL = 8192  # points of a node that is not worth rows or threads
_FEW_BYTES = 256
_MOST_COPIES = 16 * inlining.MOST_COPIES  # of a sum in its epilogue, with every name written out
_MOST_NODES = 48  # of a kernel, which bounds its stack
_LARGEST = 512  # parts of a kernel's values; the time to compile it grows with their square


@dataclass(eq=False)
class Rows:
    """Nodes that share loops over their first `depth` axes. Those that aren't `stored` hold one row.

    The `unrolled` axes run inside a vector, so that their steps share loads and sums. Where several kernels
    replace one, the last `completes` that one's nodes, with so many kernels.
    """

    nodes: list[Node]
    depth: int
    stored: set[str] = field(default_factory=set)
    unrolled: Sequence[str] = ()
    completes: tuple[Sequence[Node], int] | None = None

    @property
    def main(self) -> Node:
        """The node that it is named after."""
        return max(self.nodes, key=lambda node: (node.product, bool(node.origins), node.points))

    @property
    def results(self) -> list[Tensor]:
        return [node.tensor for node in self.nodes if node.name in self.stored]

    def make_nest(self, threads: int, chip: Chip) -> Nest:
        tensors = {tensor.name: tensor for node in self.nodes for tensor in (*node.sources, node.tensor)}
        figures = Figures.from_chip(chip)
        style = Style(threads, figures.width, self.depth, self.unrolled, small=figures.small)
        reads, writes = (tuple(one.name for one in own) for own in (find_sources(self.nodes), self.results))
        return Nest("rows", reads, writes, partial(write_rows, self.nodes, tensors, style))

    def write_function(self, threads: int, chip: Chip) -> tuple[tirx.PrimFunc, list[Tensor]]:
        """The kernel, and the tensors that it takes."""
        parameters = find_sources(self.nodes) + self.results
        buffers = {
            one.name: tir.nodes.buffer("tensor", tir.storage(one.dtype), [one.size]) for one in parameters
        }
        body = self.make_nest(threads, chip).body(buffers)
        return tirx.PrimFunc(list(buffers.values()), body).with_attr("tirx.noalias", True), parameters


@dataclass(frozen=True, eq=False)
class Banded:
    """Nodes that run a band of their rows at a time, in these `kernels`. Only the last node is stored."""

    nodes: tuple[Node, ...]
    cut: Cut
    kernels: tuple[Served | Rows, ...]


Group = Served | Rows | Banded | Opaque


def list_served(groups: Iterable[Group]) -> list[Served]:
    """The kernels that are tuned, those of bands included."""
    kernels = (one for group in groups for one in (group.kernels if isinstance(group, Banded) else [group]))
    return [kernel for kernel in kernels if isinstance(kernel, Served)]


def group_nodes(
    graph: Graph, chip: Chip, mode: requantizing.Mode, banded: Sequence[Banded] = ()
) -> tuple[list[Group], dict[str, str]]:
    """The kernels in running order, and for each operation left without an instruction, the reason."""
    readers, reasons = graph.count_readers(), dict[str, str]()
    taken: dict[str, Served | Banded | None] = {node.name: None for one in banded for node in one.nodes}
    taken |= {one.nodes[-1].name: one for one in banded}
    nodes, can_finish = graph.nodes, computes_on_results(chip)
    has_tables = any(instr.tables for instr in chip.instrs.values())
    totals = (node for node in nodes if node.reduction and not node.parallel and node.points >= _SMALL)
    swept = {source.name for node in totals for source in node.sources if has_caches(chip)}

    def find_run(at: int) -> list[Node]:
        later = (node for node in nodes[at + 1 :] if node.name not in taken)
        run = find_epilogue(nodes[at], later, readers, has_tables)
        if run[-1].name not in swept:
            return run
        plain = takewhile(lambda node: constants.is_exact(node.value), run[1:])
        return find_epilogue(nodes[at], plain, readers, has_tables)

    for at, node in enumerate(nodes):
        if node.name in taken:
            continue
        if has_tables and not node.reduction:
            taken |= _serve_as_table(find_run(at), readers, graph, chip)
            if node.name in taken:
                continue
        is_described = node.product and served.describe([node], graph.arrays, chip) is not None
        is_judged_whole = is_described and can_finish
        reason = None if is_judged_whole else served.explain_unserved([node], graph.arrays, chip)
        if not reason or is_described:
            chain = find_run(at)
            members = [node, *inlining.inline_once(chain[1:], readers)]
            taken |= dict.fromkeys(member.name for member in chain)
            if is_judged_whole:
                taken[chain[-1].name], reason = requantizing.serve(members, graph, chip, mode)
            else:
                taken[chain[-1].name] = served.describe(members, graph.arrays, chip)
        reasons |= {node.name: reason} if reason else {}
    left = {
        node.name: node for node in inlining.inline_once([n for n in nodes if n.name not in taken], readers)
    }
    groups: list[Group] = []
    homes: dict[str, int] = {}
    for step in graph.steps:
        if isinstance(step, Node) and step.name in left:
            for node in _split_total(left[step.name], graph):
                reasons[node.name] = reasons[step.name]
                homes[node.name] = _join(groups, node, homes)
        elif group := (taken.get(step.name) if isinstance(step, Node) else step):
            homes |= dict.fromkeys((tensor.name for tensor in step.results), len(groups))
            groups.append(group)
    kernels = ([group] if isinstance(group, Opaque) else group.nodes for group in groups)
    wanted = {*graph.pinned, *(tensor.name for own in kernels for tensor in find_sources(own))}
    for rows in (group for group in groups if isinstance(group, Rows)):
        rows.stored = {node.name for node in rows.nodes} & wanted
    return groups, reasons


def find_sources(members: Sequence[Node | Opaque]) -> list[Tensor]:
    """What these read and don't compute."""
    own = {tensor.name for member in members for tensor in member.results}
    return list(
        {one.name: one for member in members for one in member.sources if one.name not in own}.values()
    )


def _serve_as_table(
    run: Sequence[Node], readers: Mapping[str, int], graph: Graph, chip: Chip
) -> dict[str, Served | None]:
    """The longest start of a run of nodes that an instruction serves as one, such as a quantized sigmoid."""
    for end in range(len(run), 1, -1):
        merged = inlining.inline_once(run[:end], readers)
        if len(merged) == 1 and not served.explain_unserved(merged, graph.arrays, chip):
            group = served.describe(merged, graph.arrays, chip)
            return dict.fromkeys(node.name for node in run[:end]) | {merged[0].name: group}
    return {}


def find_epilogue(
    operation: Node, later: Iterable[Node], readers: Mapping[str, int], with_tables: bool
) -> list[Node]:
    """The operation, and the most nodes that need one result at a time. Others read only the last."""
    members, longest = [operation], [operation]
    unread, copies = {operation.name: readers[operation.name]}, {operation.name: 1}
    for node in later:
        if not (own := [load for load in node.loads if load.tensor.name in unread]):
            continue
        is_local = all(map(node.reads_in_place, own))
        copies[node.name] = sum(copies[load.tensor.name] for load in own) * tir.count_copies(node.value)
        is_full = len(members) == _MOST_NODES or copies[node.name] > _MOST_COPIES
        if is_full or node.reduction or not is_local or not _fits_an_epilogue(node, with_tables):
            break
        for name in {load.tensor.name for load in own}:
            unread[name] -= 1
        members.append(node)
        longest = longest if any(unread.values()) else members.copy()
        unread[node.name] = readers[node.name]
    return longest


def _fits_an_epilogue(node: Node, with_tables: bool) -> bool:
    others = (load for load in node.loads if not (with_tables and len(typed.loads_in(load)) > 1))
    is_affine = all(subscripts.is_affine(load, node.extents) for load in others)
    return is_affine and served.has_language_types(node) and tir.vectorizes(node.value)


def _split_total(node: Node, graph: Graph) -> list[Node]:
    """A reduction to one value takes each row first, which threads and the rows' producer can share."""
    if node.parallel or len(node.reduction) < 2 or node.points < _SMALL or node.dtype != node.dtype.computed:
        return [node]
    main = max(node.loads, key=lambda load: load.tensor.size)
    first = next(
        (axis for axis in node.reduction if Affine.from_index(axis) in main.subscripts[:1]), node.reduction[0]
    )
    rest = {axis: extent for axis, extent in node.summed.items() if axis != first}
    rows = node.change(name=graph.new_name(), axes={first: node.extents[first]}, summed=rest)
    return [rows, replace(node.change(rows.element, summed=rows.axes), product=False)]


def _join(groups: list[Group], node: Node, homes: Mapping[str, int]) -> int:
    """Puts a node into the first kernel that suits it and comes late enough, and says which."""
    earliest = max((homes.get(source.name, 0) for source in node.sources), default=0)
    for at, group in enumerate(groups[earliest:], earliest):
        if isinstance(group, Rows) and (depth := _shared_depth(group, node)) is not None:
            group.nodes.append(node)
            group.depth = depth
            return at
    groups.append(Rows([node], 0 if _is_small(node) else _most_depth(node)))
    return len(groups) - 1


def _is_small(node: Node) -> bool:
    """A small node is computed whole. Integer sums are not, if they would fill a small core's memory."""
    is_wide = node.combiner == "+=" and not node.dtype.is_float and _most_depth(node) > 0
    return node.points < _SMALL and not (is_wide and node.tensor.bytes > _FEW_BYTES)


def _most_depth(node: Node) -> int:
    """How many of its axes may be shared, so that one is left for vectors."""
    return max(len(node.parallel) - (find_summed_axis(node) is None), 0)


def _shared_depth(rows: Rows, node: Node) -> int | None:
    if len(rows.nodes) == _MOST_NODES or sum(member.size for member in rows.nodes) > _LARGEST:
        return None
    own = {member.name for member in rows.nodes}
    is_of_one_operator = any(member.origins[:1] == node.origins[:1] for member in rows.nodes)
    touched = own | {tensor.name for tensor in find_sources(rows.nodes)}
    if not is_of_one_operator and not _are_related(node, touched):
        return None
    if all(map(_is_small, rows.nodes)):
        return 0 if _is_small(node) else None
    extents = _count_common(rows.nodes[0].shape[: rows.depth], node.shape)
    inside = [node.count_shared_axes(load) for load in node.loads if load.tensor.name in own]
    depth = min(extents, *inside, len(node.shape) if len(node.shape) == rows.depth else _most_depth(node))
    is_even = depth == rows.depth or prod(node.shape[:depth]) >= 16
    return depth if depth and is_even else None


def _are_related(node: Node, touched: Collection[str]) -> bool:
    return any(source.name in touched and (source.shape or node.points < _SMALL) for source in node.sources)


def _count_common(one: Sequence[int], other: Sequence[int]) -> int:
    return [*(a == b for a, b in zip(one, other, strict=False)), False].index(False)
