"""Puts nodes into their readers: those that cost less than a pass through memory, and those read once."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod

from hwdesc import tir
from hwdesc.model import Expr, Load, find_border, subscripts, typed
from unicox.network import constants, scaled
from unicox.network.graph import Graph, Node

MOST_COPIES = 256  # of an operand in one value; see `tir.count_copies`
_LARGEST = 128  # parts of a value that goes into a reader, so that compiling takes linear time


def expand(node: Node, gone: Mapping[str, Node]) -> Node:
    """The node with the values of these nodes in place of its loads of them."""
    taken = [gone[source.name] for source in node.sources if source.name in gone]
    if not taken:
        return node
    value = typed.replace_loads(
        node.value, lambda load: own.at(load.subscripts) if (own := gone.get(load.tensor.name)) else load
    )
    origins = (origin for each in (node, *taken) for origin in each.origins)
    return replace(node.change(value), origins=tuple(dict.fromkeys(origins)))


def inline_cheap(graph: Graph) -> None:
    """Copies, borders and dequantizations go into every reader but a product. Constants stay apart."""
    known, pinned = constants.find_known(graph), graph.pinned
    gone: dict[bool, dict[str, Node]] = {True: {}, False: {}}

    def inline(node: Node) -> list[Node]:
        own = gone[node.name in known]
        if not node.product and not _hides_bytes(node, expanded := expand(node, own)):
            node = expanded
        if not node.reduction and node.name not in pinned and _is_cheap(node.value) and node.size <= _LARGEST:
            own[node.name] = node
        return [node]

    graph.rewrite(inline)


def _hides_bytes(node: Node, expanded: Node) -> bool:
    """A border that isn't the zero point stays a copy of bytes, so that a product can still take those."""
    before, after = scaled.recognize(node.value), scaled.recognize(expanded.value)
    return before is not None and before.zero is not None and after is None


def _is_cheap(value: Expr) -> bool:
    while padding := scaled.find_padding(value):
        value = padding.inner
    load = found.load if (found := scaled.recognize(value)) else value
    return isinstance(load, Load) and len(typed.loads_in(load)) == 1


def inline_views(graph: Graph) -> None:
    """A product reads through what a workload can say: affine copies, widening casts and plain borders."""
    views: dict[str, Node] = {}

    def inline(node: Node) -> list[Node]:
        if node.product:
            return [expand(node, views)]
        value = typed.strip_widening(node.value)
        is_copy = isinstance(value, Load) and subscripts.is_affine(value, node.extents)
        if not node.reduction and (is_copy or find_border(value, node.extents)):
            views[node.name] = node
        return [node]

    graph.rewrite(inline)


def inline_once(nodes: Sequence[Node], readers: Mapping[str, int]) -> list[Node]:
    """Drops each node that only one of the others reads, and each element at most once."""
    found: dict[str, Node] = {}
    for node in nodes:
        names = [source.name for source in node.sources if source.name in found and readers[source.name] == 1]
        gone = {name: found.pop(name) for name in names if _is_read_once(found[name], node)}
        found[node.name] = expand(node, gone)
    return list(found.values())


def _is_read_once(source: Node, reader: Node) -> bool:
    loads = sum(load.tensor.name == source.name for load in reader.loads)
    return (
        loads == 1
        and can_expand(source, reader)
        and not reader.product
        and reader.points <= prod(source.shape)
    )


def can_expand(source: Node, reader: Node) -> bool:
    """Whether the source's value can stand in its reader's, and that still compiles quickly."""
    copies = tir.count_copies(source.value) * tir.count_copies(reader.value)
    return not source.reduction and source.size <= _LARGEST and copies <= MOST_COPIES
