"""Chooses the order of each tensor's axes in memory, so that a layout is kept from layer to layer.

A product with weights writes their axis last, which makes an image channels-last. Every other node follows
what it reads. Before the first product, a node instead writes last what that product sums over.
"""

from collections.abc import Collection, Mapping, Sequence

from hwdesc.model import Load, Tensor, typed
from unicox.network.graph import Graph, Node


def choose(graph: Graph) -> None:
    pinned, wishes = graph.pinned, _find_wishes(graph)
    moved: dict[str, tuple[Tensor, Sequence[int]]] = {}
    settled: set[str] = set()

    def permute(load: Load) -> Load:
        if load.tensor.name not in moved:
            return load
        tensor, order = moved[load.tensor.name]
        return Load(tensor, tuple(load.subscripts[at] for at in order))

    def place(node: Node) -> list[Node]:
        is_settled = node.product or any(source.name in settled for source in node.sources)
        if any(source.name in moved for source in node.sources):
            node = node.change(typed.replace_loads(node.value, permute))
        order = (None if is_settled else wishes.get(node.name)) or find_order(node, graph.arrays)
        settled.update([node.name] * is_settled)
        if node.name in pinned or order == sorted(order):
            return [node]
        new = node.change(name=graph.new_name(), axes={node.parallel[at]: node.shape[at] for at in order})
        moved[node.name] = new.tensor, order
        return [new]

    graph.rewrite(place)


def find_order(node: Node, const: Collection[str]) -> list[int]:
    axes, places = node.parallel, range(len(node.parallel))
    if node.product:
        weighted = typed.indices_in(*(load for load in node.loads if load.tensor.name in const))
        return sorted(places, key=lambda at: axes[at] in weighted)
    varying = (load for load in node.loads if load.tensor.name not in const)
    main = max(varying, key=lambda load: load.tensor.size, default=None)
    subscripts = () if main is None else main.subscripts
    depths = {axis: at for at, subscript in enumerate(subscripts) for axis in typed.indices_in(subscript)}
    following = iter(sorted((at for at in places if axes[at] in depths), key=lambda at: depths[axes[at]]))
    return [next(following) if axes[at] in depths else at for at in places]


def _find_wishes(graph: Graph) -> Mapping[str, list[int]]:
    found = {}
    for node in (node for node in graph.nodes if node.product):
        if any(source.name in graph.arrays for source in node.sources):
            for load in node.loads:
                is_summed = [typed.indices_in(one) <= node.summed.keys() for one in load.subscripts]
                found[load.tensor.name] = sorted(range(len(is_summed)), key=is_summed.__getitem__)
    return found
