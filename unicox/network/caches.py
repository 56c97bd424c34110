"""Lets each scatter write into its base, so that a step with a cache costs only the rows that it writes."""

from collections.abc import Sequence

from unicox.network.graph import Graph, Opaque, Scatter
from unicox.network.grouping import Group, Rows, find_sources


def update_in_place(groups: Sequence[Group], graph: Graph) -> list[Group]:
    """The kernels in an order in which that can be done. It sets the graph's `homes` and `updates`."""
    groups, scatters = list(groups), [group for group in groups if isinstance(group, Scatter)]
    reads = {group: {tensor.name for tensor in find_sources(_list_members(group))} for group in groups}
    for scatter in scatters:
        groups = _put_after_readers(scatter, groups, reads)
    last = {name: at for at, group in enumerate(groups) for name in reads[group]}
    inputs, outputs = (
        {port.tensor.name: port.shape for port in own} for own in (graph.inputs, graph.outputs)
    )
    steps = {group.result: (at, group.base) for at, group in enumerate(groups) if isinstance(group, Scatter)}
    for result, (at, base) in reversed(steps.items()):
        if last[base] == at and base not in inputs | outputs:
            graph.homes[base] = graph.homes.get(result, result)
    for result in (result for result in reversed(steps) if result in outputs):
        source, first = result, steps[result][0]
        while source in steps:
            first = steps[source][0] if graph.homes.get(source) == result else first
            source = steps[source][1]
        if inputs.get(source) == outputs[result] and source not in graph.updates.values():
            graph.updates[result if last[source] <= first else _copy_out(result, groups, graph)] = source
    return groups


def _put_after_readers(scatter: Scatter, groups: list[Group], reads: dict[Group, set[str]]) -> list[Group]:
    """Move it and what needs its result behind the other readers of its base, unless one of those does."""
    start = groups.index(scatter)
    end = max(at for at, group in enumerate(groups) if scatter.base in reads[group]) + 1
    kept, moved, late = list[Group](), list[Group]([scatter]), {scatter.result}
    for group in groups[start + 1 : end]:
        if reads[group].isdisjoint(late):
            kept.append(group)
        elif scatter.base in reads[group]:
            return groups
        else:
            moved.append(group)
            late |= {tensor.name for member in _list_members(group) for tensor in member.results}
    return [*groups[:start], *kept, *moved, *groups[end:]]


def _copy_out(result: str, groups: list[Group], graph: Graph) -> str:
    """Where the old cache is still read after the update, a last kernel writes the output."""
    at, port = next((at, port) for at, port in enumerate(graph.outputs) if port.tensor.name == result)
    copy = graph.copy(port.tensor)
    graph.outputs[at] = port._replace(tensor=copy.tensor)
    groups.append(Rows([copy], 0, {copy.name}))
    return copy.name


def _list_members(group: Group) -> Sequence:
    return [group] if isinstance(group, Opaque) else group.nodes
