"""What each step of a model will take, for the kernels that `compile` makes without trials."""

from dataclasses import asdict, replace
from functools import partial
from math import ceil
from typing import Any

from hwdesc.model import Chip, ceil_div
from unicox.cost import forecasts
from unicox.cost.analytical import AnalyticalModel, overlap
from unicox.estimator import forking, kernels, sweeps
from unicox.estimator.rows import Row, add_up
from unicox.network import budget, lowering, scratch
from unicox.network.blocked import Blocked
from unicox.network.graph import Graph, Opaque
from unicox.network.grouping import Banded, Group, Rows, list_served
from unicox.network.served import Served
from unicox.schedule.figures import Figures
from unicox.schedule.space import Space
from unicox.summary import Summary, summarize
from unicox.summary.candidates import sweep

_TO_PACK_A_VECTOR = 4  # operations, most of which transpose


def estimate_network(graph: Graph, chip: Chip, threads: int, model: Any) -> list[Row]:
    """A row for each step, in running order. The graph stays as it is."""
    graph = graph.duplicate()
    _, groups, reasons, copies = lowering.plan_within_memory(graph, chip, threads=threads)
    unpacked = {one.name for group in groups if isinstance(group, Blocked) for one in group.main.sources}
    weights = sum(array.nbytes for name, array in graph.arrays.items() if name not in unpacked)
    analytical = AnalyticalModel.from_chip(chip)
    tasks = budget.list_tasks(list_served(groups), chip, threads, copies)
    rows: dict[int, Row] = {}
    estimates = forking.map_on_cores(partial(_estimate_task, model=model, weights=weights), tasks)
    for task, own in zip(tasks, estimates, strict=True):
        rows |= dict(zip(map(id, task.groups), own, strict=True))
    ports = sum(port.tensor.bytes for port in (*graph.inputs, *graph.outputs))
    found = []

    def estimate(group: Group, threads: int) -> Row:
        if isinstance(group, Banded):
            return _add_bands(group, [estimate(kernel, 1) for kernel in group.kernels], analytical, threads)
        if isinstance(group, Blocked):
            return _fetch_weights(_estimate_panels(group, graph, threads), weights, analytical.figures)
        return rows[id(group)] if isinstance(group, Served) else _estimate_loops(group, analytical, threads)

    for group, alive in zip(groups, scratch.count_alive(groups, graph), strict=True):
        row = estimate(group, threads)
        name, products, reason = _describe(group, reasons)
        row = replace(row, workload=name, multiply_adds=products, peak_bytes=row.peak_bytes + ports + alive)
        found.append(row if row.instr or row.reason else replace(row, reason=reason))
    return found


def _estimate_task(task: budget.Task, model: Any, weights: int) -> list[Row]:
    choice = kernels.Choice.from_space(task.space, model)
    candidates = (task.adapt(choice.first.candidate, group) for group in task.groups)
    rows = (choice.make_row("", summarize(one), kernels.count_copies(one)) for one in candidates)
    pairs = zip(task.groups, rows, strict=True)
    return [row if group.bands else _fetch_weights(row, weights, task.space.figures) for group, row in pairs]


def _add_bands(group: Banded, parts: list[Row], analytical: AnalyticalModel, threads: int) -> Row:
    """The busiest thread's bands, and the packing of its keys and values, which the `parts` leave out."""
    cut, figures = group.cut, analytical.figures
    packed = sum(row.weight_bytes for row in parts)
    spaces = (Space(kernel.workload, figures.chip, threads) for kernel in list_served([group]))
    threads = min(
        threads, cut.count, *(one.cores(m, threads) for one in spaces for m in one.contenders()[:1])
    )
    bands = ceil_div(cut.count, threads)
    counted = [replace(row, count=bands, unit_cycles=row.unit_cycles or 0) for row in parts]
    if packed:
        copy = Summary((sweep([(packed, 1)], (packed, 1), packed, figures.width, _TO_PACK_A_VECTOR, 1),))
        counted.append(
            replace(_forecast(copy, analytical), count=ceil_div(bands, cut.per_head), unit_cycles=0)
        )
    held = (
        node.tensor for one in group.kernels for node in one.nodes[-1:] if node.name != group.nodes[-1].name
    )
    total, main = add_up(counted), next((row for row in parts if row.instr), parts[0])
    return replace(
        main,
        **{figure: getattr(total, figure) for figure in ("cycles", "seconds", "bound")},
        unit_cycles=total.unit_cycles or None,
        joules=total.joules and total.joules * cut.count / bands,
        peak_bytes=threads * (packed + sum(one.bytes for one in held) + sum(row.peak_bytes for row in parts)),
        weight_bytes=0,
    )


def _fetch_weights(row: Row, weights: int, figures: Figures) -> Row:
    """A layer alone finds its weights in a near cache. In a model they are where all the `weights` fit."""
    own, home = (
        next((level for level in figures.levels[:-1] if size <= level.size), figures.levels[-1])
        for size in (row.weight_bytes, weights)
    )
    if home is own or row.unit_cycles is not None:
        return row
    fetching = row.weight_bytes / home.bandwidth
    slower = row.scale(overlap(row.cycles, fetching) / row.cycles)
    return replace(slower, bound=home.name) if fetching > row.cycles else slower


def _estimate_panels(group: Blocked, graph: Graph, threads: int) -> Row:
    cycles, instr = ceil(group.panels.estimate_cycles(threads)), group.instr.name if group.instr else None
    packed = sum(one.bytes for one in group.parameters if one and one.name in graph.arrays)
    seconds = cycles / group.panels.figures.clock
    return Row("", instr, cycles, None, seconds, 0, "compute", terms=group.main.terms, weight_bytes=packed)


def _estimate_loops(group: Rows | Opaque, analytical: AnalyticalModel, threads: int) -> Row:
    return _forecast(sweeps.summarize(group, analytical.figures, threads), analytical)


def _forecast(summary: Summary, analytical: AnalyticalModel) -> Row:
    return Row("", None, peak_bytes=0, **asdict(forecasts.forecast(summary, analytical)))


def _describe(group: Group, reasons: dict[str, str]) -> tuple[str, int, str | None]:
    """A step's name as `compile` gives it, its multiply-adds, and why no instruction serves it."""
    if isinstance(group, Opaque):
        return group.origins[0].name or group.origins[0].kind, 0, group.reason
    main = group.main if isinstance(group, Rows) else max(group.nodes, key=lambda node: node.product)
    row = lowering.make_row([main, *group.nodes], None, reasons.get(main.name), 0)
    return row.name or row.kind, row.multiply_adds or 0, row.reason
