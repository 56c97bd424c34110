"""Computes the nodes that depend on no input, such as a transposed weight or its sums, with the reference."""

from collections.abc import Collection, Mapping

import numpy as np

import hwdesc
from hwdesc import reference
from hwdesc.model import Affine, Expr, Load, expr, typed
from unicox.network.graph import Graph, Node

_MOST_POINTS = 1 << 28


def is_exact(value: Expr) -> bool:
    """Whether the reference gives the very bits that a kernel would."""
    return not any(operator in expr.FUNCTIONS for operator in typed.operators_in(value))


def is_known(node: Node, known: Collection[str], most_points: float = _MOST_POINTS) -> bool:
    """Whether it can be computed here from these tensors."""
    from_known = all(source.name in known for source in node.sources)
    return from_known and node.points <= most_points and is_exact(node.value)


def compute(node: Node, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    """A node that only rearranges an array is a view of it, which spares the reference's indexing."""
    load = node.value
    if node.reduction or not isinstance(load, Load) or (offset := locate(load)) is None:
        return reference.compute(node, arrays)
    flat, steps = np.ascontiguousarray(arrays[load.tensor.name]).reshape(-1), dict(offset.terms)
    strides = [steps.get(axis, 0) * flat.itemsize for axis in node.parallel]
    return np.ndarray(node.shape, flat.dtype, flat.view(np.uint8), offset.offset * flat.itemsize, strides)


def locate(load: Load) -> Affine | None:
    """A load's offset in its tensor, if that is affine."""
    offset = Affine()
    for subscript, stride in zip(load.subscripts, load.tensor.strides, strict=True):
        if not isinstance(subscript, Affine):
            return None
        offset = offset.plus(subscript, stride)
    return offset


def find_known(graph: Graph, most_points: float = _MOST_POINTS) -> set[str]:
    """The tensors that are constant, or that `fold` would make so."""
    found = set(graph.arrays)
    for node in graph.nodes:
        found |= {node.name} if is_known(node, found, most_points) else set()
    return found


def fold(graph: Graph) -> None:
    """A check of constant indices is made here, once."""
    pinned = graph.pinned - {tensor.name for tensor in graph.checks}

    def fold_node(node: Node) -> list[Node]:
        if node.name in pinned or not is_known(node, graph.arrays):
            return [node]
        graph.arrays[node.name] = np.asarray(compute(node, graph.arrays), order="C")
        if (complaint := graph.checks.pop(node.tensor, None)) and graph.arrays[node.name]:
            raise hwdesc.Error(complaint)
        return []

    graph.rewrite(fold_node)
