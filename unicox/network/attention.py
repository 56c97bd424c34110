"""Finds attention by its structure: a product, nodes that reduce along one of its axes, and a product again.

No node of such a chain mixes two rows of scores, so the chain can run a few rows at a time. Reshapes let each
node number the rows in its own way, such as by batch and head or by both in one. So the chain is restated
over row axes that all of its nodes share. `unicox.network.cutting` then cuts it into bands.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import prod

import numpy as np

from hwdesc import reference, tir
from hwdesc.model import Affine, Apply, Cast, Expr, Load, Number, Tensor, expr, subscripts, typed
from hwdesc.model.subscripts import Extents, NotAffine
from unicox.network import constants, grouping, inlining, layouts
from unicox.network.graph import Graph, Node, define
from unicox.network.scaled import F32

_MOST_NODES = 96
_LARGEST = 128  # parts of a value that still takes in its sources
_LEAST_MOVED_SCALE = 2**-20
_LARGE_MASK, _LEAST_SPREAD = 1 << 16, 16  # its elements, and how many for each of a source's

Weights = Mapping[str, int]  # how far one step along each of a node's row axes moves a row's number


@dataclass(frozen=True)
class Chain:
    """Nodes of which others read only the last. Each has some of the `rows` as its first axes.

    The `heads` come first among those, and are the ones along which the keys or the values vary.
    """

    nodes: tuple[Node, ...]
    rows: Extents
    heads: Collection[str]


def find_chains(graph: Graph) -> list[Chain]:
    """Restates each chain in the graph, which computes what it did."""
    finder, chains, changed = _Finder(graph), list[Chain](), dict[str, Sequence[Node]]()
    for first in (node for node in finder.nodes.values() if node.product and node.name not in finder.taken):
        for key in reversed(first.parallel):
            if (members := finder.follow(first, key)) and (found := finder.restate(members, key)):
                chains.append(found[0])
                finder.taken.update(node.name for node in members)
                changed |= {node.name: () for node in members}
                changed[[*members][-1].name] = *found[0].nodes, *found[1]
                break
    graph.rewrite(lambda node: changed.get(node.name, [node]))
    return chains


class _Finder:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.readers, self.pinned = graph, graph.count_readers(), graph.pinned
        self.nodes = {node.name: node for node in graph.nodes}
        self.taken: set[str] = set()
        self.finishing: set[str] = set()  # the products, and the nodes that can be in their epilogues
        self.masks: set[str] = set()
        for node in self.nodes.values():
            own = (load for load in node.loads if load.tensor.name in self.finishing)
            if node.product or (not node.reduction and any(map(node.reads_in_place, own))):
                self.finishing.add(node.name)
            if self._is_large_mask(node):
                self.masks.add(node.name)

    def follow(self, first: Node, key: str) -> dict[Node, Weights] | None:
        """The chain that starts with these scores, if `key` is the axis along each of their rows."""
        keys = [factor for factor in expr.parts(first.value) if key in typed.indices_in(factor)]
        if len(keys) != 1 or self._is_constant(keys[0]):
            return None
        rows = {axis: extent for axis, extent in first.axes.items() if axis != key}
        members: dict[Node, Weights] = {first: dict(zip(rows, _list_strides(rows), strict=True))}
        unread, is_mixed = {first.name: self.readers[first.name]}, False
        later = (node for node in self._list_after(first) if node.name not in self.taken)
        for node in (node for node in later if any(source.name in unread for source in node.sources)):
            if len(members) == _MOST_NODES or (weights := _weigh_rows(node, members)) is None:
                return None
            if node.product:
                values = _list_outer_factors(node, unread)
                is_reduced = any(member.reduction for member in members if member is not first)
                if is_mixed or not is_reduced or len(values) != 1 or self._is_constant(values[0]):
                    return None
            members[node], is_mixed = weights, is_mixed or node.product
            for source in (source for source in node.sources if source.name in unread):
                unread[source.name] -= 1
            if is_mixed and not any(unread.values()):
                rest = (other for other in self._list_after(node) if other.name not in self.taken)
                for other in grouping.find_epilogue(node, rest, self.readers, with_tables=False)[1:]:
                    pairs = zip(node.parallel, other.parallel, strict=True)
                    members[other] = {own: weights[axis] for axis, own in pairs if axis in weights}
                return members
            unread[node.name] = self.readers[node.name]
        return None

    def restate(self, members: Mapping[Node, Weights], key: str) -> tuple[Chain, list[Node]] | None:
        """The chain over shared rows, and a copy of its result if that now lies in another order."""
        first, *_, last = members
        inner = {node.name for node in members}
        pulled = {self._pull_sources(node, inner): weights for node, weights in members.items()}
        if (strides := _split_rows(pulled, inner, first.tensor.size // first.extents[key])) is None:
            return None
        values = {node: _to_rows(node, weights, strides) for node, weights in pulled.items()}
        [(_, scores), (_, mixed)] = [pair for pair in values.items() if pair[0].product]
        shared = [factor for factor in expr.parts(scores.value) if key in typed.indices_in(factor)]
        heads = typed.indices_in(*shared, *_list_outer_factors(mixed, inner)) & strides.keys()
        rows = {axis: scores.extents[axis] for axis in sorted(strides, key=lambda axis: axis not in heads)}
        made: dict[str, tuple[Tensor, list[int]]] = {}
        nodes: list[Node] = []

        def read(load: Load) -> Load:
            if load.tensor.name not in made:
                return load
            tensor, kept = made[load.tensor.name]
            return Load(tensor, (*map(Affine.from_index, rows), *(load.subscripts[at] for at in kept)))

        for node, weights in pulled.items():
            own = {axis: extent for axis, extent in node.axes.items() if axis not in weights}
            value = typed.replace_loads(values[node].value, read)
            value = _move_scale(value, key) if node.name == first.name else value
            new = node.change(value, name=self.graph.new_name(), axes={**rows, **own})
            nodes += self._extract_factors(new, rows) if new.product else [new]
            made[node.name] = new.tensor, [node.parallel.index(axis) for axis in own]
        places = _place_rows(last, members[last], strides)
        moved = [places.get(axis, Affine.from_index(axis)) for axis in last.parallel]
        if _flatten(moved, last.shape) == _flatten(nodes[-1].target.subscripts, nodes[-1].shape):
            return Chain((*nodes[:-1], nodes[-1].change(name=last.name)), rows, heads), []
        result, kept = made[last.name]
        number = Affine(tuple(members[last].items()))
        at = [typed.apply("mod", typed.apply("//", number, strides[axis]), n) for axis, n in rows.items()]
        copy = define(last.name, Load(result, (*at, *(last.target.subscripts[k] for k in kept))), last.axes)
        return Chain(tuple(nodes), rows, heads), [copy]

    def _list_after(self, node: Node) -> list[Node]:
        return [*self.nodes.values()][[*self.nodes].index(node.name) + 1 :]

    def _is_constant(self, value: Expr) -> bool:
        return all(load.tensor.name in self.graph.arrays for load in typed.loads_in(value))

    def _is_large_mask(self, node: Node) -> bool:
        """Whether plain arithmetic spreads it from far smaller tensors, so that a band can make its part."""
        is_plain = not node.reduction and constants.is_exact(node.value) and tir.vectorizes(node.value)
        held = (one for one in node.sources if not (one.name in self.masks or one.name in self.graph.arrays))
        return is_plain and node.points >= max([_LARGE_MASK, *(_LEAST_SPREAD * one.size for one in held)])

    def _pull_sources(self, node: Node, inner: Collection[str]) -> Node:
        """Takes in its large masks, the copies that it reads, as of shared heads, and what only it needs."""

        def can_pull(source: Node) -> bool:
            if source.name in self.taken or source.name in inner or not inlining.can_expand(source, node):
                return False
            is_own = self.readers[source.name] == 1 and source.name not in self.finishing
            is_worth = node.product or source.tensor.size >= node.points
            is_copy = isinstance(source.value, Load) and source.name not in self.pinned
            is_mask = source.name in self.masks and not node.product
            return (is_mask or ((is_copy or is_own) and is_worth)) and node.size <= _LARGEST

        sources = (self.nodes.get(source.name) for source in node.sources)
        if found := next((source for source in sources if source and can_pull(source)), None):
            self.taken.update([found.name] * (self.readers[found.name] == 1))
            return self._pull_sources(inlining.expand(node, {found.name: found}), inner)
        return node

    def _extract_factors(self, product: Node, rows: Extents) -> list[Node]:
        """A node for each factor that an instruction can't read in place, and then the product."""
        nodes, factors = list[Node](), list[Expr]()
        for factor in expr.parts(product.value):
            inner = (
                factor.value
                if isinstance(factor, Cast) and typed.strip_widening(factor) != factor
                else factor
            )
            if not isinstance(inner, Load) or not _runs_forwards(inner):
                node = self.graph.extract(inner, product)
                order = [node.parallel[at] for at in layouts.find_order(node, self.graph.arrays)]
                order.sort(key=lambda axis: axis not in rows)
                nodes.append(node.change(axes={axis: node.axes[axis] for axis in order}))
                inner = nodes[-1].element
            factors.append(typed.cast(inner, typed.type_of(factor)))
        return [*nodes, product.change(typed.apply("*", *factors))]


def _runs_forwards(load: Load) -> bool:
    return not load.values and min(load.tensor.steps(load.whole).values(), default=0) >= 0


def _list_outer_factors(product: Node, inner: Collection[str]) -> list[Expr]:
    factors = expr.parts(product.value)
    return [one for one in factors if not any(load.tensor.name in inner for load in typed.loads_in(one))]


def _list_strides(axes: Extents) -> list[int]:
    return [prod([*axes.values()][at + 1 :]) for at in range(len(axes))]


def _flatten(places: Sequence[Affine], shape: Sequence[int]) -> dict[str, int]:
    total = Affine()
    for place, extent in zip(places, shape, strict=True):
        total = place.plus(total, extent)
    return dict(total.terms)


def _weigh_rows(node: Node, members: Mapping[Node, Weights]) -> Weights | None:
    """A node's row axes, if each of their points reads one row of the members, and no other reads that."""
    found = []
    for source, weights in members.items():
        for load in (load for load in node.loads if load.tensor.name == source.name):
            if load.tensor.shape != source.shape:
                return None
            places = dict(zip(source.parallel, load.subscripts, strict=True))
            number = typed.replace_indices(Affine(tuple(weights.items())), places)
            along = typed.indices_in(*(places[axis] for axis in places if axis not in weights))
            axes = {axis: n for axis, n in node.axes.items() if axis in typed.indices_in(number) - along}
            count = prod(source.extents[axis] for axis in weights)
            if (
                typed.loads_in(number)
                or axes.keys() != typed.indices_in(number)
                or prod(axes.values()) != count
            ):
                return None
            found.append(_fit_weights(number, axes))
    return found[0] if all(one == found[0] for one in found) else None


def _fit_weights(number: Expr, axes: Extents) -> Weights | None:
    """The factors of a sum of these axes that equals the number, and takes each value from 0 on once."""
    table = np.broadcast_to(reference.compute(define("number", number, axes), {}), tuple(axes.values()))
    weights = {axis: int(table[tuple(int(other == axis) for other in axes)]) for axis in axes}
    fitted = sum(
        weight * grid for weight, grid in zip(weights.values(), np.indices(table.shape), strict=True)
    )
    is_dense = np.array_equal(np.sort(table, axis=None), np.arange(table.size))
    return weights if is_dense and np.array_equal(table, fitted) else None


def _split_rows(members: Mapping[Node, Weights], inner: Collection[str], count: int) -> dict[str, int] | None:
    """The strides of the coarsest axes of which each member's rows are sums, outermost first.

    They are split further wherever that makes a subscript affine, as for heads that share their keys.
    """
    cuts = {1, count, *(weight for weights in members.values() for weight in weights.values())}
    if any(outer % within for within, outer in pairwise(sorted(cuts))):
        return None
    while True:
        strides = {f"rows by {cut}": cut for cut in sorted(cuts - {count}, reverse=True)}
        nodes = (_to_rows(node, weights, strides) for node, weights in members.items())
        remedies = (remedy for node in nodes for remedy in _list_remedies(node, inner))
        if (
            cut := next((strides[axis] * n for axis, n in remedies if axis in strides and n > 1), None)
        ) is None:
            return strides
        cuts.add(cut)


def _list_remedies(node: Node, inner: Collection[str]) -> Iterator[tuple[str, int]]:
    for index in (one for load in node.loads if load.tensor.name not in inner for one in load.values):
        try:
            subscripts.to_affine(index, node.extents)
        except NotAffine as failure:
            yield from [failure.remedy] if failure.remedy else []


def _place_rows(node: Node, weights: Weights, strides: Weights) -> dict[str, Affine]:
    """Each of a node's row axes as a sum of the shared ones."""

    def place(low: int, high: int) -> Affine:
        return Affine(
            tuple((axis, stride // low) for axis, stride in strides.items() if low <= stride < high)
        )

    return {axis: place(weight, weight * node.extents[axis]) for axis, weight in weights.items()}


def _to_rows(node: Node, weights: Weights, strides: Weights) -> Node:
    """The node over the shared rows. It still reads the others' tensors as they were."""
    bounds = [prod(node.extents[axis] for axis in weights), *strides.values()]
    rows = {axis: outer // within for axis, (outer, within) in zip(strides, pairwise(bounds), strict=True)}
    own = {axis: extent for axis, extent in node.axes.items() if axis not in weights}
    return node.change(
        typed.replace_indices(node.value, _place_rows(node, weights, strides)), axes=rows | own
    )


def _move_scale(product: Expr, key: str) -> Expr:
    """A number that scales the keys down scales the queries instead, so that the keys are read in place."""
    match sorted(expr.parts(product), key=lambda factor: key in typed.indices_in(factor)):
        case [query, Apply("*", (Load() as keys, Number(scale)) | (Number(scale), Load() as keys), dtype)]:
            if dtype == F32 and _LEAST_MOVED_SCALE <= abs(scale) <= 1:
                return typed.apply("*", typed.apply("*", query, scale), keys)
    return product
