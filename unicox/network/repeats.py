"""Computes once what several nodes compute alike, such as the bytes of a tensor that three products read."""

from collections.abc import Hashable

from hwdesc.model import Load, Tensor, typed
from unicox.network.graph import Graph, Node


def drop(graph: Graph) -> None:
    pinned, first, moved = graph.pinned, dict[Hashable, Node](), dict[str, Tensor]()

    def redirect(load: Load) -> Load:
        return Load(moved.get(load.tensor.name, load.tensor), load.subscripts)

    def merge(node: Node) -> list[Node]:
        if any(source.name in moved for source in node.sources):
            node = node.change(typed.replace_loads(node.value, redirect))
        spelling = str(node.value)  # it tells the two zeros apart
        earlier = first.setdefault(
            (node.value, spelling, node.combiner, node.shape, *node.extents.items()), node
        )
        if earlier is node or node.name in pinned:
            return [node]
        moved[node.name] = earlier.tensor
        return []

    graph.rewrite(merge)
