"""From a graph to a program: a function for each distinct kernel, the steps, and the packed weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from typing import Any, NamedTuple

import numpy as np

import hwdesc
from hwdesc.detector import computes_on_results
from hwdesc.machine import host, targets
from hwdesc.model import BY_LONG_NAME, Chip, Instr, Tensor, emit, hierarchy
from unicox.codegen.cpu import build, chaining, opaque, sharing
from unicox.codegen.cpu.build import Built
from unicox.codegen.cpu.listing import ListedCopy
from unicox.codegen.cpu.program import Nest, rewrite
from unicox.network import (
    blocked,
    budget,
    caches,
    checking,
    constants,
    cutting,
    grouping,
    halves,
    inlining,
    integers,
    layouts,
    reciprocals,
    requantizing,
    scratch,
    ties,
    winograd,
)
from unicox.network.graph import Graph, Node, Opaque, Origin
from unicox.network.grouping import Banded, Group, Rows
from unicox.network.scaled import U8
from unicox.network.served import Served
from unicox.runtime import arrays
from unicox.runtime.operators import Operator
from unicox.runtime.program import Allocation, Program, Step
from unicox.schedule import buffering
from unicox.schedule.candidates import Schedule
from unicox.schedule.figures import has_caches, is_small
from unicox.tuner import processor

NO_GPU = "`{}` is a GPU, for which `tune` makes single kernels, but no whole model is compiled"


class Plan(NamedTuple):
    """A graph's kernels, why no instruction serves a node, and the bytes for a limited layer's copies."""

    graph: Graph
    groups: list[Group]
    reasons: dict[str, str]
    room: dict[Served, float]


@dataclass
class Lowering:
    """Collects a graph's program, kernel by kernel. Each of the `groups` gets a step and a row."""

    graph: Graph
    chip: Chip
    threads: int
    prefix: str = "kernel"
    groups: Sequence[Group] = ()
    steps: list[Step] = field(default_factory=list)
    operators: list[Operator] = field(default_factory=list)
    weights: dict[str, np.ndarray] = field(default_factory=dict)
    _tensors: dict[str, Tensor] = field(default_factory=dict)
    _instrs: dict[str, Instr] = field(default_factory=dict)
    _exclusive: bool = False
    _functions: dict[build.Structure, str] = field(default_factory=dict)

    def finish(self) -> build.Lowered:
        graph = self.graph
        ports = {port.tensor.name: port for port in (*graph.inputs, *graph.outputs)}
        program = Program(
            self._tensors | {name: replace(p.tensor, shape=p.shape) for name, p in ports.items()},
            inputs=tuple(port.tensor.name for port in graph.inputs),
            outputs=tuple(port.tensor.name for port in graph.outputs),
            prepare=(),
            run=tuple(self.steps),
            threads=self.threads,
            exclusive=self._exclusive,
            labels={name: port.name for name, port in ports.items()},
            checks={tensor.name: message for tensor, message in graph.checks.items()},
            homes=graph.homes,
            updates=graph.updates,
        )
        functions = {name: structure.function for structure, name in self._functions.items()}
        return build.Lowered(program, functions, tuple(self._instrs.values()))

    def compile(self, shared: tuple[np.ndarray, Mapping[str, int]] | None = None) -> Built:
        """The machine code with its weights, checked wherever it can run. The rows get a runner's cycles.

        The weights may go into a block that is `shared` with other programs, at the given offsets.
        """
        lowered = self.finish()
        weights = shared[0] if shared else arrays.zeros(Tensor("weights", U8, (lowered.program.packed.size,)))
        if shared:
            lowered = lowered._replace(
                program=replace(lowered.program, shared=Allocation(shared[1], weights.size))
            )
        for name, view in arrays.split(weights, lowered.program.packed, lowered.program.tensors).items():
            view[...] = self.weights[name]
            self.weights[name] = view  # so that the first copy is freed
        code = build.build_network(lowered, weights, self.chip)
        if host.can_run(self.chip):
            checking.check(code, self.groups, self.graph.arrays)
        if command := processor.find_command(self.chip):
            for at, cycles in enumerate(
                checking.check_through(command, code, self.groups, self.graph.arrays)
            ):
                self.operators[at] = replace(self.operators[at], cycles=int(cycles) or None)
        return code

    def add_served(self, group: Served, tuned: budget.Tuned, reason: str | None) -> None:
        """The kernel's `prepare` runs now, on this machine, and its `run` becomes a step."""
        kernel, functions, instrs = build.lower(tuned.candidate)
        [prepare], [run] = kernel.prepare, kernel.run
        names = dict(group.names)
        for own in prepare.writes:
            names[own] = name = f"{group.nodes[-1].name}.{own}"
            self._tensors[name] = replace(kernel.tensors[own], name=name)
            self.weights[name] = arrays.zeros(self._tensors[name])  # so that its gaps are always the same
        if prepare.writes:
            given = [self.graph.arrays[names[own]] for own in prepare.reads]
            packed = [self.weights[names[own]] for own in prepare.writes]
            here = hwdesc.load("host") if host.missing_features(self.chip) else self.chip
            module = build.compile_prepare(
                build.Structure(functions[prepare.name]),
                here,
                kernel.threads,
                [self.chip.instrs[instr.name] for instr in instrs],
            )
            module["prepare"](*map(arrays.bits, [*given, *packed]))
        if isinstance(tuned.candidate, Schedule) and tuned.candidate.tiling.lists:
            self._trim_lists(ListedCopy(tuned.candidate), names)
        self._instrs |= {instr.name: instr for instr in instrs}
        self._exclusive |= kernel.exclusive
        self._add_step(functions[run.name], [names[own] for own in run.reads], [group.nodes[-1].tensor])
        row = make_row(group.nodes, instrs[0] if instrs else None, reason, tuned.measured)
        self.operators.append(replace(row, off_by_one=float(group.off_by_one) if tuned.narrows else None))

    def _trim_lists(self, listed: ListedCopy, names: dict[str, str]) -> None:
        """Give up the room for calls that these weights don't need."""
        for tensor in listed.size_tensors(int(self.weights[names[listed.names.starts]][-1])):
            self._add_weights(names[tensor.name], self.weights[names[tensor.name]][: tensor.size].copy())

    def add_rows(self, group: Rows, reasons: dict[str, str]) -> None:
        function, parameters = group.write_function(self.threads, self.chip)
        read = len(parameters) - len(group.stored)
        self._add_step(function, [tensor.name for tensor in parameters[:read]], parameters[read:])
        instr = group.instr if isinstance(group, blocked.Blocked) else None
        self._instrs |= {instr.name: instr} if instr else {}
        self.operators.append(make_row([group.main, *group.nodes], instr, reasons.get(group.main.name), 0))

    def add_banded(
        self, group: Banded, tuned: Mapping[Served, budget.Tuned], reasons: dict[str, str]
    ) -> None:
        """Its kernels' `prepare` runs within the step, whenever the head changes."""
        nests, tensors, threads = list[Nest](), dict[str, Tensor](), min(self.threads, group.cut.count)
        used: dict[str, Instr] = {}
        for kernel in group.kernels:
            if isinstance(kernel, Rows):
                nests.append(kernel.make_nest(1, self.chip))
                tensors |= {one.name: one for one in (*grouping.find_sources(kernel.nodes), *kernel.results)}
                continue
            own = rewrite(candidate := tuned[kernel].candidate, prepares_once=False)
            names = {name: f"{kernel.nodes[-1].name}.{name}" for name in own.tensors} | dict(kernel.names)
            nests += (nest.rename(names) for nest in own.steps)
            tensors |= {names[name]: replace(one, name=names[name]) for name, one in own.tensors.items()}
            self._exclusive |= own.exclusive
            if instrs := build.list_instrs(candidate):
                assert isinstance(candidate, Schedule)
                threads = buffering.most_threads(candidate.tiling.match.placement, self.chip, threads)
                self._instrs |= {instr.name: instr for instr in instrs}
                used[kernel.nodes[0].name] = instrs[0]
        sources, result = grouping.find_sources(group.nodes), group.nodes[-1].tensor
        function = chaining.write_function(group.cut, nests, [*sources, result], tensors, threads)
        self._add_step(function, [tensor.name for tensor in sources], [result])
        measured = sum(tuned[kernel].measured for kernel in grouping.list_served([group]))
        self.operators.append(make_banded_row(group, used, reasons, measured))

    def add_opaque(self, step: Opaque) -> None:
        self._add_step(step.function, [tensor.name for tensor in step.sources], step.results)
        self.operators.append(Operator(step.origins[0].name, step.origins[0].kind, reason=step.reason))

    def share_functions(self, only_scalars: bool) -> None:
        """Lets kernels that differ only in their numbers share a function too.

        Not so where a number may have to stand in an instruction's own bits. Those that write `only_scalars`,
        such as each layer's scales, lose no speed by it, and would take most of the time to compile.
        """
        if any(map(_may_embed_numbers, self._instrs.values())):
            return
        scalar = {
            step.name for step in self.steps if all(self._tensors[name].size == 1 for name in step.writes)
        }
        functions = {name: one.function for one, name in self._functions.items()}
        ours = {name: function for name, function in functions.items() if not opaque.is_marked(function)}
        ours = {name: function for name, function in ours.items() if name in scalar or not only_scalars}
        for function, tables in sharing.merge(ours, {step.name: len(step.reads) for step in self.steps}):
            symbol = next(iter(tables))
            functions = {name: one for name, one in functions.items() if name not in tables} | {
                symbol: function
            }
            for at, step in enumerate(self.steps):
                if step.name in tables:
                    self.steps[at] = Step(symbol, (*step.reads, name := f"{step.name}.numbers"), step.writes)
                    self._add_weights(name, tables[step.name])
        self._functions = {build.Structure(function): name for name, function in functions.items()}

    def _add_weights(self, name: str, array: np.ndarray) -> None:
        self.weights[name], self._tensors[name] = (
            array,
            Tensor(name, BY_LONG_NAME[array.dtype.name], array.shape),
        )

    def _add_step(self, function: Any, reads: Sequence[str], writes: Sequence[Tensor]) -> None:
        """Equal kernels share one function."""
        symbol = self._functions.setdefault(build.Structure(function), f"{self.prefix}{len(self._functions)}")
        self.steps.append(Step(symbol, tuple(reads), tuple(tensor.name for tensor in writes)))
        for name in (name for name in reads if name in self.graph.arrays):
            self._add_weights(name, self.graph.arrays[name])
        self._tensors |= {tensor.name: tensor for tensor in writes}


def plan(
    graph: Graph, chip: Chip, mode: requantizing.Mode = "exact", frugal: bool = False, threads: int = 1
) -> tuple[list[Group], dict[str, str]]:
    """The kernels of a graph, which this rewrites, and why no instruction serves a node."""
    if targets.is_gpu(chip.target):
        raise hwdesc.Error(NO_GPU.format(chip.name))
    reciprocals.multiply(graph)
    integers.keep(graph, chip)
    halves.widen_products(graph)
    blocked.keep(graph, chip)
    constants.fold(graph)
    inlining.inline_views(graph)
    layouts.choose(graph)
    if is_small(chip) and not computes_on_results(chip):
        ties.relax(graph)
    banded, within = cutting.fuse_attention(graph, chip, mode, threads, frugal)
    groups, reasons = grouping.group_nodes(graph, chip, mode, banded)
    reasons |= within
    groups = blocked.open_steps(groups, reasons)
    groups = caches.update_in_place(groups, graph)
    if frugal:  # Winograd's transforms are many times the size of an image
        return groups, reasons
    return [new for old in groups for new in winograd.where_faster(old, graph, chip)], reasons


def plan_within_memory(
    graph: Graph, chip: Chip, mode: requantizing.Mode = "exact", frugal: bool = False, threads: int = 1
) -> Plan:
    """If `frugal`, copies add little to the arena. They also keep it within main memory, if they can."""
    frugal, ports = frugal or _is_frugal(chip), (*graph.inputs, *graph.outputs)
    limit = hierarchy.arena_limit(chip) - sum(port.tensor.bytes for port in ports)
    groups, reasons = plan(graph, chip, mode, frugal, threads)
    return Plan(graph, groups, reasons, scratch.allot(groups, graph, limit) if frugal else {})


def _is_frugal(chip: Chip) -> bool:
    """Whether it is small, has a size for its memory, calls C, or lacks caches or instructions."""
    nodes = (node for instr in chip.instrs.values() for node in instr.nodes)
    calls_c = any(isinstance(node, emit.Call) and node.kind == "c" for node in nodes)
    is_limited = hierarchy.arena_limit(chip) < inf
    return is_limited or is_small(chip) or calls_c or not (has_caches(chip) and chip.instrs)


def _may_embed_numbers(instr: Instr) -> bool:
    takes_numbers = any(not operand.shape and not operand.memory for operand in instr.inputs)
    return takes_numbers and any(call.may_take_immediates for call in instr.calls)


def _refuse_unserved(groups: Sequence[Group], reasons: dict[str, str]) -> None:
    """Raise an error for each matmul or convolution that no instruction serves, with the reason."""
    members = (node for group in groups if not isinstance(group, Opaque) for node in group.nodes)
    missed = [
        f"{node.origins[0].kind} `{node.origins[0].name}` runs on no instruction: {reasons[node.name]}"
        for node in members
        if node.product and node.name in reasons
    ]
    if missed:
        raise hwdesc.Error(*dict.fromkeys(missed))


def lower(
    graph: Graph,
    chip: Chip,
    threads: int,
    search: budget.Search,
    strict: bool,
    mode: requantizing.Mode = "exact",
    prefix: str = "kernel",
    frugal: bool = False,
) -> Lowering:
    planned = plan_within_memory(graph, chip, mode, frugal, threads)
    return lower_plan(planned, chip, threads, search, strict, prefix, frugal)


def lower_plan(
    planned: Plan,
    chip: Chip,
    threads: int,
    search: budget.Search,
    strict: bool,
    prefix: str = "kernel",
    frugal: bool = False,
) -> Lowering:
    graph, groups, reasons, room = planned
    if strict:
        _refuse_unserved(groups, reasons)
    layers = grouping.list_served(groups)
    tuned = budget.tune_groups(layers, chip, threads, search, room)
    # Short bands can keep a unit from requantizing. Such a layer runs whole if memory allows that. Otherwise
    # its sums reach the processor, which may as well scale them as the model does.
    hindered = [group for group in room if group.original and not tuned[group].narrows]
    if hindered and not frugal and hierarchy.arena_limit(chip) == inf:
        again = replace(search, trials=sum(tuned[group].measured for group in hindered))
        tuned |= budget.tune_groups(hindered, chip, threads, again, {})
    if exact := {group: group.original for group in layers if group.original and not tuned[group].narrows}:
        again = replace(search, trials=sum(tuned.pop(group).measured for group in exact))
        room = {exact[group]: size for group, size in room.items() if group in exact}
        tuned |= budget.tune_groups(list(exact.values()), chip, threads, again, room)
        groups = [exact.get(group, group) if isinstance(group, Served) else group for group in groups]
    for served, own in tuned.items():  # where an instruction applies, only tuning can have left it out
        if (instr := own.candidate.instr) is None or instr.name not in chip.instrs:
            reasons.setdefault(served.nodes[0].name, "its instructions lose NaN or infinity")
    if strict:
        _refuse_unserved(groups, reasons)
    found = Lowering(graph, chip, threads, prefix, groups)
    for group in groups:
        if isinstance(group, Served):
            found.add_served(group, tuned[group], reasons.get(group.nodes[0].name))
        elif isinstance(group, Rows):
            found.add_rows(group, reasons)
        elif isinstance(group, Banded):
            found.add_banded(group, tuned, reasons)
        else:
            found.add_opaque(group)
    found.share_functions(only_scalars=not (frugal or _is_frugal(chip)))
    listed = {(row.name, row.kind) for row in found.operators}
    for at, row in enumerate(found.operators):  # a dequantization is in each of its readers, but listed once
        found.operators[at] = replace(row, fused=tuple(pair for pair in row.fused if pair not in listed))
        listed.update(row.fused)
    return found


def make_row(members: Sequence[Node], instr: Instr | None, reason: str | None, measured: int) -> Operator:
    """The first node names the row."""
    origins = dict.fromkeys(origin for node in members for origin in node.origins)
    main, *others = origins or [Origin(0, "", "copy")]
    return Operator(
        main.name,
        main.kind,
        tuple((origin.name, origin.kind) for origin in sorted(others)),
        instr.name if instr else None,
        None if instr else reason or "no instruction applies",
        sum(node.points for node in dict.fromkeys(members) if node.product) or None,
        emulated=instr is not None and instr.emit is None,
        measured=measured or None,
    )


def make_banded_row(
    group: Banded, instrs: Mapping[str, Instr], reasons: Mapping[str, str], measured: int
) -> Operator:
    """The first product names the row. `instrs` has the instruction of each node that one serves."""
    products = [node for node in group.nodes if node.product]
    own = [instrs.get(node.name) for node in products]
    reason = next((reasons[node.name] for node in products if node.name in reasons), None)
    row = make_row([products[0], *group.nodes], next(filter(None, own), None), reason, measured)
    pairs = zip(own, products, strict=True)
    return replace(row, products=tuple((instr.name if instr else None, node.points) for instr, node in pairs))
