"""Reads a scatter as a step that can work in place.

Exporters transpose a cache, scatter into that and transpose back. So a scatter looks through such views: it
writes in the order of the tensor under them, and its result is the same view of what it wrote.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

import hwdesc
from hwdesc.model import DTYPES, Affine, Expr, Load, Tensor, typed
from unicox.codegen.cpu.scatter import Axis, write_scatter
from unicox.network.graph import Graph, Node, Origin, Scatter, Value, define

_OPERATORS = {"update": None, "add": "+", "mul": "*", "max": "max", "min": "min"}
_REASON = "it only writes the entries that its indices name"


class View(NamedTuple):
    """A tensor has each element of the `root` once, at these strides."""

    root: Tensor
    strides: tuple[int, ...]


@dataclass
class Scatters:
    """Adds scatters to a graph that is being read."""

    graph: Graph
    _views: dict[str, View] = field(default_factory=dict)
    _results: set[Tensor] = field(default_factory=set)

    def note_view(self, node: Node, is_reshape: bool) -> None:
        """Remember a node that only transposes or reshapes."""
        load, axes = node.value, node.target.subscripts
        if not isinstance(load, Load) or node.reduction or load.tensor.size != node.tensor.size:
            return
        root, strides = self._get_view(load.tensor)
        if len(load.subscripts) == len(axes) and set(load.subscripts) == set(axes):
            self._views[node.name] = View(root, tuple(strides[load.subscripts.index(axis)] for axis in axes))
        elif is_reshape and strides == load.tensor.strides:
            self._views[node.name] = View(root, node.tensor.strides)

    def find_result(self, tensor: Tensor) -> Tensor | None:
        """The scatter's result that has the same bytes as a tensor, unless that is an output already."""
        root, strides = self._get_view(tensor)
        is_free = root in self._results and all(port.tensor != root for port in self.graph.outputs)
        return root if is_free and strides == tensor.strides else None

    def add(self, operands: Sequence[Value], axis: int | None, reduction: str, origin: Origin) -> Value:
        """An index names a slice by its first coordinates, or else one element by its place on an `axis`."""
        data, indices, updates = operands
        if reduction not in _OPERATORS:
            raise hwdesc.Error(f"the reduction `{reduction}` is not supported")
        if axis is not None and not -len(data.shape) <= axis < len(data.shape):
            raise hwdesc.Error(f"its data has no axis {axis}")
        if reduction == "add" and data.tensor.dtype.long_name == "bool":
            reduction = "max"  # a sum of 2 would be neither true nor false
        root, own = self._get_view(data.tensor)
        left = iter(own)
        axes = [Axis(extent, 0 if extent == 1 else next(left)) for extent in data.shape]
        shape, depth = (indices.shape[:-1], indices.shape[-1]) if axis is None else (indices.shape, len(axes))
        point = [Affine.from_index(f"i{at}") if extent > 1 else Affine() for at, extent in enumerate(shape)]
        if axis is None:
            read = {at: [*point, Affine((), at)] for at in range(depth)}
        else:
            read = {axis % depth: point}
        known = [at for at in range(depth) if at not in read]
        is_inside = depth <= len(axes) and all(shape[at] <= data.shape[at] for at in known)
        if not is_inside or updates.shape != (*shape, *data.shape[depth:]):
            shapes = ", ".join(str(list(operand.shape)) for operand in operands)
            raise hwdesc.Error(f"the shapes of its data, indices and updates don't fit together: {shapes}")
        start = reduce(lambda total, at: total.plus(point[at], axes[at].stride), known, Affine())
        named = [(axes[at], self.graph.load(indices, subscripts)) for at, subscripts in read.items()]
        flag, starts = self._locate(named, start, shape, origin)

        order = sorted(range(len(own)), key=lambda at: -own[at])
        result = self.graph.new_tensor((data.tensor.shape[at] for at in order), root.dtype)
        function = write_scatter(result, starts.size, axes[depth:], _OPERATORS[reduction])
        is_stored = root in self._results or any(port.tensor == root for port in self.graph.inputs)
        sources = root if is_stored else self._copy(root), flag, starts, self._copy(updates.tensor)
        self.graph.steps.append(Scatter(function, sources, (result,), (origin,), _REASON))
        self._results.add(result)

        view = self.graph.copy(data.tensor)
        view = view.change(Load(result, tuple(view.target.subscripts[at] for at in order)))
        self.graph.steps.append(view)
        self.note_view(view, is_reshape=False)
        return Value(view.tensor, data.shape)

    def _locate(
        self, named: Sequence[tuple[Axis, Expr]], start: Expr, shape: Sequence[int], origin: Origin
    ) -> tuple[Tensor, Tensor]:
        """A check that each index lies on its axis, and where each slice starts if so."""
        tests: list[Expr] = []
        for axis, given in named:
            index = typed.cast(given, typed.INDEX)
            tests += typed.apply("<", index, -axis.extent), typed.apply("<=", axis.extent, index)
            index = typed.apply(
                "select", typed.apply("<", index, 0), typed.apply("+", index, axis.extent), index
            )
            start = typed.apply("+", start, typed.apply("*", index, axis.stride))
        is_outside: Expr = typed.make_number(0, DTYPES["i32"])
        for test in tests:
            is_outside = typed.apply("|", is_outside, typed.cast(test, DTYPES["i32"]))
        axes = {f"i{at}": extent for at, extent in enumerate(shape) if extent > 1}
        check = define(self.graph.new_name(), is_outside, {}, axes, "max=", (origin,))
        starts = define(self.graph.new_name(), start, axes, origins=(origin,))
        self.graph.steps += check, starts
        self.graph.add_check(check, [axis.extent for axis, _ in named])
        return check.tensor, starts.tensor

    def _copy(self, tensor: Tensor) -> Tensor:
        self.graph.steps.append(copy := self.graph.copy(tensor))
        return copy.tensor

    def _get_view(self, tensor: Tensor) -> View:
        return self._views.get(tensor.name) or View(tensor, tensor.strides)
