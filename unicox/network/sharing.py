"""Lowers a model at several sizes, so that all of them use one copy of its weights.

Equal arrays are held once. So the sizes must also agree on how a layer's weights are transformed and packed.
A layer takes the packing that costs its sizes least, each in proportion to the best that it could have.
"""

import hashlib
import logging
from collections import Counter
from collections.abc import Hashable, Iterable, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from typing import Any

import numpy as np

from hwdesc.model import Chip, ceil_div
from unicox.cost import models
from unicox.cost.shortlisting import Model, shortlist
from unicox.network import budget, grouping, lowering, served
from unicox.network.graph import Graph, Node
from unicox.network.grouping import Group, Rows
from unicox.network.lowering import Lowering, Plan
from unicox.network.requantizing import Mode
from unicox.network.served import Served
from unicox.runtime import arrays
from unicox.runtime.program import LINE
from unicox.schedule.packings import Bound, list_packings, name_packing
from unicox.schedule.space import Space

_MOST_JUDGED = 8  # packings, if no size's favourite suits all

_log = logging.getLogger("unicox")


@dataclass
class _Pool:
    """Holds one array for all that are equal."""

    _arrays: dict[Hashable, np.ndarray] = field(default_factory=dict)

    def merge(self, named: MutableMapping[str, np.ndarray]) -> None:
        held = set(map(id, self._arrays.values()))
        for name, array in ((name, array) for name, array in named.items() if id(array) not in held):
            digest = hashlib.sha256(arrays.as_bytes(np.ascontiguousarray(array)).data).digest()
            named[name] = self._arrays.setdefault((array.dtype, array.shape, digest), array)


def lower_together(
    graphs: Iterable[Graph],
    chip: Chip,
    threads: int,
    search: budget.Search,
    strict: bool,
    mode: Mode,
    frugal: bool,
) -> list[Lowering]:
    """The sizes share the trials equally. Equal weights of theirs are then the same array."""
    pool, plans = _Pool(), list[Plan]()
    for graph in graphs:
        plans.append(lowering.plan_within_memory(graph, chip, mode, frugal, threads))
        pool.merge(graph.arrays)
    plans = _agree_on_transforms(plans, chip)
    packings, found = _agree_on_packings(plans, chip, threads, search.model), []
    for at, plan in enumerate(plans):
        own = replace(search, trials=(search.trials + at) // len(plans), packings=packings)
        found.append(lowering.lower_plan(plan, chip, threads, own, strict, frugal=frugal))
        pool.merge(found[-1].weights)
    return found


def _identify(node: Node, graph: Graph) -> Hashable:
    """A node's weights, and the strides along which it sums them. It is false if there are none."""
    loads = (load for load in node.loads if load.tensor.name in graph.arrays and not load.values)
    found = []
    for load in loads:
        steps = load.tensor.steps(load.whole)
        found.append((id(graph.arrays[load.tensor.name]), *(steps.get(axis) for axis in node.reduction)))
    return tuple(found)


def _agree_on_transforms(plans: Sequence[Plan], chip: Chip) -> list[Plan]:
    """A convolution that some size computes directly is computed so by all."""
    direct = {
        _identify(one.nodes[0], plan.graph) for plan in plans for one in grouping.list_served(plan.groups)
    }
    found = []
    for plan in plans:
        groups: list[Group] = []
        for group in plan.groups:
            groups.append(group)
            if isinstance(group, Rows) and group.completes:
                nodes, count = group.completes
                if _identify(nodes[0], plan.graph) in direct:
                    whole = served.describe(nodes, plan.graph.arrays, chip)
                    assert whole
                    groups[-count:] = [whole]
        found.append(plan._replace(groups=groups))
    return found


def _agree_on_packings(plans: Sequence[Plan], chip: Chip, threads: int, model: Any) -> dict[Served, str]:
    """Layers that share weights agree, and so do those that are tuned as one with any of them."""
    families: list[tuple[set[Hashable], list[budget.Task]]] = []
    for plan in plans:
        for task in budget.list_tasks(grouping.list_served(plan.groups), chip, threads, plan.room):
            layers = (group.nodes[0] for group in task.groups if not group.bands)
            weights = {own for node in layers if (own := _identify(node, plan.graph))}
            related = [family for family in families if family[0] & weights]
            families = [family for family in families if not family[0] & weights]
            tasks = [task, *(one for _, own in related for one in own)]
            families += [(weights.union(*(own for own, _ in related)), tasks)] if weights else []
    found: dict[Served, str] = {}
    for tasks in (tasks for _, tasks in families if len(tasks) > 1):
        packing = _choose_packing([task.space for task in tasks], model)
        found |= {group: packing for task in tasks for group in task.groups}
    return found


def _choose_packing(spaces: Sequence[Space], model: Any) -> str:
    """One that some size likes best, or failing that, one that most sizes can take."""
    rankers = [models.for_space(model, space) for space in spaces]
    firsts = [
        shortlist(space, one, models.is_ours(one))[0] for space, one in zip(spaces, rankers, strict=True)
    ]
    costs = [{name_packing(first.candidate): first.cost} for first in firsts]

    def judge(packing: str) -> tuple[int, float]:
        """How many sizes can't take it, and what it costs the others."""
        for space, ranker, own in zip(spaces, rankers, costs, strict=True):
            if packing not in own:
                own[packing] = _predict_cost(Bound.from_space(space, packing), ranker)
        ratios = [own[packing] / min(own.values()) for own in costs if own[packing] < inf]
        return len(spaces) - len(ratios), sum(ratios)

    best = min(dict.fromkeys(name for own in costs for name in own), key=judge)
    if judge(best)[0]:
        counts = Counter(name for space in spaces for name in list_packings(space))
        best = min((name for name, _ in counts.most_common(_MOST_JUDGED)), key=judge)
    if judge(best)[0]:
        _log.warning(
            f"no packing of `{spaces[0].workload.name}` suits all sizes, so some have their own copy"
        )
    return best


def _predict_cost(space: Bound, ranker: Model) -> float:
    return shortlist(space, ranker, models.is_ours(ranker))[0].cost if space.is_kept else inf


def place_weights(lowerings: Sequence[Lowering]) -> tuple[np.ndarray, list[dict[str, int]]]:
    """One block for the weights of all, which is yet to be filled, and the offset of each in it."""
    starts, end, offsets = dict[int, int](), 0, []
    for one in lowerings:
        own = {name: one.weights[name] for name in one.finish().program.packed.offsets}
        for array in (array for array in own.values() if id(array) not in starts):
            starts[id(array)], end = end, end + ceil_div(array.nbytes, LINE) * LINE
        offsets.append({name: starts[id(array)] for name, array in own.items()})
    return arrays.allocate(max(end, LINE)), offsets
