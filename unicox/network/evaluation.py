"""Runs a graph once while compiling, so that an operator on weights gives what it gives on an input."""

from collections.abc import Sequence

import numpy as np

import hwdesc
from hwdesc import reference
from unicox.codegen.cpu import build
from unicox.network import constants
from unicox.network.graph import Graph, Node, Opaque
from unicox.network.grouping import Rows
from unicox.runtime.arrays import allocate

_MOST_POINTS = 1 << 22  # above which compiling a node is quicker than NumPy


def evaluate(graph: Graph, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    arrays = dict(graph.arrays)
    arrays |= {port.tensor.name: array.squeeze() for port, array in zip(graph.inputs, inputs, strict=True)}
    for step in graph.steps:
        if isinstance(step, Node) and step.points <= _MOST_POINTS and constants.is_known(step, arrays):
            arrays[step.name] = reference.compute(step, arrays)
        else:
            _run(step, arrays)
    if complaints := [message for tensor, message in graph.checks.items() if arrays[tensor.name]]:
        raise hwdesc.Error(complaints[0])
    return [arrays[port.tensor.name].reshape(port.shape) for port in graph.outputs]


def _run(step: Node | Opaque, arrays: dict[str, np.ndarray]) -> None:
    chip = hwdesc.load("host")
    if isinstance(step, Node):
        function, tensors = Rows([step], 0, {step.name}).write_function(1, chip)
    else:
        function, tensors = step.function, [*step.sources, *step.results]
    memory = {tensor.name: allocate(tensor.bytes) for tensor in tensors}
    typed = {b.name: memory[b.name].view(b.dtype.numpy).reshape(b.shape) for b in tensors}
    for source in step.sources:
        typed[source.name][...] = arrays[source.name]
    module = build.compile_functions({"step": function}, chip, unchecked=True)
    module["step"](*(memory[tensor.name] for tensor in tensors))
    arrays |= {tensor.name: typed[tensor.name] for tensor in step.results}
