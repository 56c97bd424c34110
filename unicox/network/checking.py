"""Holds a compiled network's kernels against the reference, with their epilogues and their packed weights.

The network runs once on made-up inputs. Each kernel is judged on the values that reached it, so errors in the
last bits don't add up, and its quantizations work in the range that the model gave them.
"""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

import hwdesc
from hwdesc import reference
from hwdesc.errors import Diagnostic
from hwdesc.model import Affine, Interval, Load, Tensor, Workload, typed
from unicox.codegen.cpu.build import Built
from unicox.measure.bench import JUNK
from unicox.measure.command import Command
from unicox.measure.outcomes import Cycles, Unrun, Wrong
from unicox.network import grouping
from unicox.network.graph import Node, Opaque
from unicox.network.grouping import Banded, Group, Rows
from unicox.runtime import arrays
from unicox.runtime.running import Runner
from unicox.runtime.saved import Code

_MOST_POINTS, _MOST_BYTES = 1 << 26, 1 << 23  # of a model that is checked through a command
_SAMPLED_ROWS = 48
_HINT = "if `unicox verify` passes the chip's instructions, please report this, with the model"

_log = logging.getLogger("unicox")

Arrays = Mapping[str, np.ndarray]


class _Claim(NamedTuple):
    """After these steps, the `stored` tensors hold what the nodes make of their sources.

    Where the nodes share `rows`, of which none needs another, a sample of those is judged.
    """

    steps: range
    nodes: Sequence[Node]
    stored: Collection[str]
    rows: Mapping[str, int] = {}


def check(code: Code, groups: Sequence[Group], constants: Mapping[str, np.ndarray]) -> None:
    """`groups` has one for each step, and `constants` the weights as they were before packing."""
    runner, random = Runner(code), np.random.default_rng(0)
    for tensor, array in runner.inputs.values():
        array[...] = _draw(tensor, random)
    claims = _select_claims(code, groups)
    given: dict[range, dict[str, np.ndarray]] = {}
    steps = runner.step_through()
    for at in range(len(groups)):
        for claim in (claim for claim in claims if claim.steps[0] == at):
            given[claim.steps] = {
                one.name: constants[one.name] if one.name in constants else runner.arrays[one.name].copy()
                for one in grouping.find_sources(claim.nodes)
            }
        next(steps)
        for claim in (claim for claim in claims if claim.steps[-1] == at):
            _judge(claim, given.pop(claim.steps), runner.arrays)
    steps.close()


def check_through(
    command: Command, code: Built, groups: Sequence[Group], constants: Mapping[str, np.ndarray]
) -> Sequence[Cycles]:
    """As `check`, on the chip's own code. It returns each step's cycles, if the command counts them.

    Every tensor has its own memory, so that one run shows them all.
    """
    program, random = code.program, np.random.default_rng(0)
    points = [
        0 if isinstance(group, Opaque) else sum(node.points for node in group.nodes) for group in groups
    ]
    size = sum(tensor.bytes for tensor in program.tensors.values())
    if sum(points) > _MOST_POINTS or size > _MOST_BYTES:
        if command.chip.tools:
            _log.warning(f"the model is too large to be checked under {command.name}")
        return ()
    assert code.weights is not None
    held = arrays.split(code.weights, program.packed, program.tensors)
    held |= {name: arrays.empty(tensor) for name, tensor in program.tensors.items() if name not in held}
    passed = {name: arrays.as_bytes(array) for name, array in held.items()}
    written = {name for step in program.run for name in step.writes}
    for name, array in passed.items():
        if name in program.inputs:
            held[name][...] = _draw(program.tensors[name], random)
        elif name in written:
            array.fill(JUNK)
        array.flags.writeable = name in written
    calls = [(step.name, [passed[name] for name in step.parameters]) for step in program.run]
    counts = command.run_network(code, calls, max(points, default=0))
    if isinstance(counts, Wrong):
        raise hwdesc.Error(Diagnostic(counts.reason, hint=_HINT))
    if isinstance(counts, Unrun):
        return ()
    for claim in _select_claims(code, groups):
        _judge(claim, {**held, **constants}, held)
    return counts if command.times else ()


def _select_claims(code: Code, groups: Sequence[Group]) -> Collection[_Claim]:
    """One claim for each function, or row of functions, however many steps call that."""
    names = [step.name for step in code.program.run]
    return {tuple(names[at] for at in claim.steps): claim for claim in _list_claims(groups)}.values()


def _list_claims(groups: Sequence[Group]) -> Iterator[_Claim]:
    for at, group in enumerate(groups):
        if isinstance(group, Rows) and group.completes:
            nodes, steps = group.completes
            yield _Claim(range(at + 1 - steps, at + 1), nodes, group.stored)
        elif not isinstance(group, Opaque):
            stored = group.stored if isinstance(group, Rows) else [group.nodes[-1].name]
            rows = group.cut.extents if isinstance(group, Banded) else {}
            yield _Claim(range(at, at + 1), group.nodes, stored, rows)


def _draw(tensor: Tensor, random: np.random.Generator) -> np.ndarray:
    """Wide integers are mostly indices and masks."""
    if tensor.dtype.is_float:
        return random.standard_normal(tensor.shape)
    values = tensor.dtype.values if tensor.dtype.bits <= 8 else Interval(0, 1)
    return random.integers(int(values.low), int(values.high), tensor.shape, endpoint=True)


def _sample_rows(claim: _Claim, given: Arrays, found: Arrays) -> tuple[_Claim, Arrays, Arrays]:
    """The claim for the first row, the last and some others, so that the reference holds no more scores."""
    count, sample = prod(claim.rows.values()), Affine.from_index("sample")
    between = 1 + np.random.default_rng(0).choice(count - 2, _SAMPLED_ROWS - 2, replace=False)
    picked = np.unravel_index([0, *between, count - 1], tuple(claim.rows.values()))
    places = {axis: Load(Tensor(axis, typed.INDEX, (_SAMPLED_ROWS,)), (sample,)) for axis in claim.rows}
    nodes: dict[str, Node] = {}
    shared: dict[str, int] = {}

    def read(load: Load) -> Load:
        if not shared.get(name := load.tensor.name):
            return load
        return Load(nodes[name].tensor, (sample, *load.subscripts[shared[name] :]))

    for node in claim.nodes:
        own = {axis: extent for axis, extent in node.axes.items() if axis not in claim.rows}
        shared[node.name] = len(node.axes) - len(own)
        value = typed.replace_indices(typed.replace_loads(node.value, read), places)
        nodes[node.name] = node.change(
            value, axes={str(sample): _SAMPLED_ROWS, **own} if shared[node.name] else own
        )
    last = claim.nodes[-1]
    return (
        claim._replace(nodes=[*nodes.values()]),
        {**given, **dict(zip(claim.rows, picked, strict=True))},
        {last.name: found[last.name].reshape(last.shape)[picked]},
    )


def _judge(claim: _Claim, given: Arrays, found: Arrays) -> None:
    if prod(claim.rows.values()) > _SAMPLED_ROWS:
        claim, given, found = _sample_rows(claim, given, found)
    for count, last in enumerate(claim.nodes, 1):
        if last.name not in claim.stored:
            continue
        nodes = claim.nodes[:count]
        tensors = {one.name: one for one in (*grouping.find_sources(nodes), *(node.tensor for node in nodes))}
        workload = Workload(last.name, tuple(nodes), tensors)
        inputs = {tensor.name: given[tensor.name].reshape(tensor.shape) for tensor in workload.inputs}
        points, values = reference.expected(workload, inputs)
        if wrong := reference.mismatch(
            workload, found[last.name].reshape(last.shape), points, values, inputs=inputs
        ):
            named = next((f"{o.kind} `{o.name}`" for node in nodes for o in node.origins), "a copy")
            raise hwdesc.Error(Diagnostic(f"the kernel for {named} gave a wrong result: {wrong}", hint=_HINT))
