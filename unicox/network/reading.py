"""Reads a Relax function as a graph. TVM legalizes each operator, and each block of that becomes a node."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
import tvm
import tvm_ffi
from tvm import relax, tirx

import hwdesc
from hwdesc import reference, tir
from hwdesc.machine import targets
from hwdesc.model import (
    BY_LONG_NAME,
    DTYPES,
    Affine,
    Combiner,
    Expr,
    Load,
    Tensor,
    typed,
)
from unicox.codegen.cpu import opaque
from unicox.network import constants, legalizers
from unicox.network.graph import Graph, Node, Opaque, Origin, Port, Value, define, find_factors
from unicox.network.scatters import Scatters
from unicox.runtime import arrays
from unicox.runtime.program import LINE

TYPES = tuple(name for name, dtype in BY_LONG_NAME.items() if not dtype.is_narrow)
_PAST_NAN: Mapping[Combiner, Combiner] = {"max=": "maxnum=", "min=": "minnum="}
_IDENTITIES = {"max=": tirx.min_value, "min=": tirx.max_value}
_LONGEST_CAUSE = 300
_LEAST_SHARED = 1 << 14  # elements of a constant
_SCATTERS = ["relax.scatter_elements", "relax.scatter_nd"]


class _Function(NamedTuple):
    """A legalized operator, with each stage's typed value."""

    parameters: list[str]
    stages: list[tuple[tir.Stage, Expr]]
    is_reshape: bool


def legalize(module: Any) -> Any:
    passes = [relax.backend.DispatchSortScan(), relax.transform.LegalizeOps(legalizers.LEGALIZERS, _SCATTERS)]
    with tvm.target.Target("llvm"), targets.divert_stderr():  # TVM warns of gathers, which are guarded here
        try:
            return tvm.transform.Sequential(passes)(module)
        except Exception as error:
            raise hwdesc.Error(f"TVM can't legalize an operator: {cause(error)}") from error


def make_constant(array: np.ndarray) -> Any:
    """A Relax constant. A large one shares the array's memory if TVM can take that as it is."""
    if array.size < _LEAST_SHARED or array.dtype.kind not in "fiu":
        return relax.const(np.asarray(array, order="C"), array.dtype.name)
    return relax.const(tvm_ffi.from_dlpack(arrays.bits(align_memory(array))))


def view_constant(constant: Any) -> np.ndarray:
    """The array of a Relax constant, which nobody may change, since a large one is no copy."""
    is_shared = prod(constant.value.shape) >= _LEAST_SHARED and str(constant.value.dtype) != "bool"
    return arrays.view("a constant", constant.value) if is_shared else constant.value.numpy()


def align_memory(array: np.ndarray) -> np.ndarray:
    """The array if it is contiguous and starts on a cache line, and else such a copy."""
    if array.flags.c_contiguous and array.ctypes.data % LINE == 0:
        return array
    return arrays.copy(Tensor("constant", BY_LONG_NAME[array.dtype.name], array.shape), array)


def cause(error: Exception) -> str:
    return str(error).strip()[:_LONGEST_CAUSE] or type(error).__name__


def read(module: Any, function: Any, origins: Mapping[str, Origin] | None = None) -> Graph:
    """`origins` names the operator that ends with a variable; without it, each variable is an operator."""
    reader = _Reader(module)
    for parameter in function.params:
        reader.values[parameter] = value = reader.declare(parameter.ty, f"input `{parameter.name}`")
        reader.graph.inputs.append(Port(str(parameter.name), value.shape, value.tensor))
    bindings = [binding for block in function.body.blocks for binding in block.bindings]
    mistakes = []
    for binding, origin in zip(bindings, _origins(bindings, origins), strict=True):
        try:
            reader.values[binding.var] = reader.value(binding.value, origin)
        except hwdesc.Error as error:
            mistakes.append(f"{origin.kind} `{origin.name}`: {error.diagnostics[0].message}")
        except _Refused:
            pass
    if mistakes:
        raise hwdesc.Error(*dict.fromkeys(mistakes))
    results = reader.value(function.body.body, Origin(len(bindings), "", ""))
    for position, result in enumerate(results if isinstance(results, tuple) else [results]):
        if not isinstance(result, Value):
            raise hwdesc.Error(f"output {position} is not a tensor")
        tensor = reader.scatters.find_result(result.tensor) or reader.copy(result)
        reader.graph.outputs.append(Port(f"output {position}", result.shape, tensor))
    reader.graph.keep(reader.graph.steps)
    for step in reader.graph.steps:
        if not all(tensor.size for tensor in (*step.sources, *step.results)):
            raise hwdesc.Error(f"{step.origins[0].kind} `{step.origins[0].name}` can't take an empty tensor")
    return reader.graph


def _origins(bindings: Sequence[Any], named: Mapping[str, Origin] | None) -> list[Origin]:
    found, origin = [], Origin(len(bindings), "output", "Identity")
    for position, binding in reversed(list(enumerate(bindings))):
        if named is not None:
            origin = named.get(binding.var.name, origin)
        else:
            origin = Origin(position, str(binding.var.name), _kind(binding.value))
        found.append(origin)
    return found[::-1]


def _kind(value: Any) -> str:
    if not isinstance(value, tvm.ir.Call):
        return type(value).__name__
    if _operator(value) == "relax.call_tir":
        return re.sub(r"(?<=\D)\d+$", "", value.args[0].name_hint)
    return _operator(value)


def _operator(call: Any) -> str:
    return str(call.op.name) if isinstance(call.op, tvm.ir.Op) else "a call of a function"


class _Refused(Exception):
    """A value depends on one that was refused already."""


@dataclass
class _Reader:
    module: Any
    graph: Graph = field(default_factory=Graph)
    values: dict[Any, Any] = field(default_factory=dict)
    _constants: dict[tuple, Tensor] = field(default_factory=dict)
    _functions: dict[str, _Function | str] = field(default_factory=dict)

    @cached_property
    def scatters(self) -> Scatters:
        return Scatters(self.graph)

    def value(self, value: Any, origin: Origin) -> Any:
        match value:
            case tvm.ir.Var():
                if value not in self.values:
                    raise _Refused
                return self.values[value]
            case tvm.ir.GenericConst():
                return self.constant(view_constant(value))
            case relax.ShapeExpr():
                return self.constant(np.array(_fixed(value.values, "a shape"), np.int64))
            case relax.Tuple():
                return tuple(self.value(part, origin) for part in value.fields)
            case relax.TupleGetItem():
                return self.value(value.tuple_value, origin)[value.index]
            case tvm.ir.Call() if _operator(value) == "relax.call_tir":
                return self.call(value, origin)
            case tvm.ir.Call() if _operator(value) in _SCATTERS:
                operands = [self.value(argument, origin) for argument in value.args]
                axis = int(value.attrs.axis) if _operator(value).endswith("elements") else None
                return self.scatters.add(operands, axis, str(value.attrs.reduction), origin)
            case tvm.ir.Call() if _operator(value) == "relax.shape_of":
                return self.constant(np.array(self.value(value.args[0], origin).shape, np.int64))
            case tvm.ir.Call() if _operator(value) == "relax.shape_to_tensor":
                return self.value(value.args[0], origin)
        raise hwdesc.Error(f"{_kind(value)} is not supported")

    def declare(self, described: Any, what: str) -> Value:
        if not isinstance(described, relax.TensorType) or not isinstance(described.shape, relax.ShapeExpr):
            raise hwdesc.Error(f"{what} is not a tensor of a fixed shape")
        if str(described.dtype) not in TYPES:
            raise hwdesc.Error(f"{what} has the type {described.dtype}, which is not supported")
        shape = _fixed(described.shape.values, what)
        return Value(self.graph.new_tensor(shape, BY_LONG_NAME[str(described.dtype)]), shape)

    def constant(self, array: np.ndarray) -> Value:
        """A table that every layer reads, such as of rotary angles, is held once."""
        if array.dtype.name not in TYPES:
            raise hwdesc.Error(f"a constant has the type {array.dtype.name}, which is not supported")
        key = array.dtype, array.shape, array.tobytes() if array.size < _LEAST_SHARED else array.ctypes.data
        if key not in self._constants:
            self._constants[key] = self.graph.new_tensor(array.shape, BY_LONG_NAME[array.dtype.name])
            self.graph.arrays[self._constants[key].name] = array.squeeze()
        return Value(self._constants[key], array.shape)

    def call(self, call: Any, origin: Origin) -> Value | tuple[Value, ...]:
        name, function = call.args[0].name_hint, self.module[call.args[0]]
        arguments, several = self.value(call.args[1], origin), isinstance(call.ty, tvm.ir.TupleType)
        results = tuple(self.declare(ty, "its result") for ty in (call.ty.fields if several else [call.ty]))
        if name not in self._functions:
            self._functions[name] = _lift_function(function)
        if isinstance(lifted := self._functions[name], str):
            sources, written = tuple(map(self.copy, arguments)), tuple(result.tensor for result in results)
            reason = f"left to TVM, without vectors or threads: {lifted}"
            self.graph.steps.append(Opaque(opaque.mark(function), sources, written, (origin,), reason))
        else:
            tensors = dict(
                zip(lifted.parameters, (one.tensor for one in (*arguments, *results)), strict=True)
            )
            for stage, value in lifted.stages:
                self.add(node := self.make_node(stage, value, tensors, origin))
                self.scatters.note_view(node, lifted.is_reshape)
        return results if several else results[0]

    def make_node(self, stage: tir.Stage, value: Expr, tensors: dict[str, Tensor], origin: Origin) -> Node:
        axes, summed = (
            {a.name: a.extent for a in own if a.extent > 1} for own in (stage.parallel, stage.reduction)
        )
        if stage.buffer.name not in tensors:
            tensors[stage.buffer.name] = self.graph.new_tensor(axes.values(), typed.type_of(value))

        def squeeze(load: Load) -> Expr:
            return self.graph.load(Value(tensors[load.tensor.name], load.tensor.shape), load.subscripts)

        value = typed.replace_indices(value, {axis: Affine() for axis, n in stage.extents.items() if n == 1})
        value, passes_nan = typed.replace_loads(value, squeeze), stage.block == legalizers.PAST_NAN and summed
        combiner = _PAST_NAN[stage.combiner] if passes_nan else stage.combiner
        node = define(tensors[stage.buffer.name].name, value, axes, summed, combiner, (origin,))
        return replace(node, product=node.combiner == "+=" and find_factors(node.value) is not None)

    def add(self, node: Node) -> None:
        node = self.guard_gather(node, node.value) if isinstance(node.value, Load) else node
        if not node.shape and constants.is_known(node, self.graph.arrays):
            self.graph.arrays[node.name] = reference.compute(node, self.graph.arrays)
        else:
            self.graph.steps.append(node)

    def guard_gather(self, node: Node, load: Load) -> Node:
        """A gather reads inside its tensor whatever the indices are, and a check tells if one lay outside."""
        subscripts = list(load.subscripts)
        for axis, (index, extent) in enumerate(zip(load.subscripts, load.tensor.shape, strict=True)):
            is_outside = isinstance(index, Affine) and not index.terms and not 0 <= index.offset < extent
            if is_outside or typed.loads_in(index):
                subscripts[axis] = typed.apply("min", typed.apply("max", index, 0), extent - 1)
                was_moved = typed.cast(typed.apply("!=", index, subscripts[axis]), DTYPES["i32"])
                each = self.graph.extract(was_moved, node)
                check = define(each.name, each.value, {}, each.axes, "max=", each.origins)
                self.graph.steps.append(check)
                self.graph.add_check(check, [extent])
        return node.change(Load(load.tensor, tuple(subscripts)))

    def copy(self, value: Value) -> Tensor:
        """A copy that may be pinned, which leaves the original free to take any layout."""
        if 0 in value.shape:
            empty = self.graph.new_tensor(value.shape, value.tensor.dtype)
            self.graph.arrays[empty.name] = np.empty(empty.shape, empty.dtype.numpy)
            return empty
        self.graph.steps.append(copy := self.graph.copy(value.tensor))
        return copy.tensor


def _fixed(extents: Sequence[Any], what: str) -> tuple[int, ...]:
    if symbolic := [extent for extent in extents if not isinstance(extent, tirx.IntImm)]:
        raise hwdesc.Error(f"{what} has the symbolic extent `{symbolic[0]}`, which must be a number")
    return tuple(map(int, extents))


def _lift_function(function: Any) -> _Function | str:
    """Its stages, or why it has none."""
    try:
        parameters, stages, _ = tir.split_up(function)
        for stage in (stage for stage in stages if stage.init is not None):
            usual = _IDENTITIES.get(stage.combiner, partial(tirx.const, 0))
            if not tvm_ffi.structural_equal(stage.init, usual(str(stage.buffer.dtype))):
                return f"block `{stage.block}` doesn't start from its reduction's identity"
        lifted = [(stage, tir.lift(stage.value)) for stage in stages]
        is_move = len(lifted) == 1 and isinstance(lifted[0][1], Load)
        is_reshape = is_move and relax.analysis.has_reshape_pattern(function)
        return _Function([one.name for one in parameters], lifted, is_reshape)
    except hwdesc.Error as error:
        return error.diagnostics[0].message
    except tir.Unknown as unknown:
        return f"it has {unknown}"
