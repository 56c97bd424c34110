"""Walks an ONNX graph, and hands each node to a converter, ours or TVM's, or else follows ONNX's definition.

A node on constants alone is converted like any other, in a graph of its own that runs at once. So later
converters meet fixed shapes. A dequantization isn't folded, since its bytes may feed an instruction.
"""

import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import onnx
import tvm
from onnx.reference import ReferenceEvaluator
from tvm import relax

import hwdesc
from hwdesc.errors import Diagnostic
from unicox.network import evaluation, reading
from unicox.network.graph import Graph, Origin
from unicox.network.readers.onnx import containers, empties, operators, ordering, quantized, schemas
from unicox.network.readers.onnx.converter import HALVES, Attributes, Context, dtype_of, shape_of
from unicox.network.readers.onnx.files import Inputs
from unicox.network.reading import TYPES, cause

Types = Mapping[str, schemas.ResultType]  # by the name of each result

_OPSET_OF_OWN_NODES = 21
_LARGEST_CACHED = 64  # elements of an operand; every layer of a model repeats its arithmetic on shapes


def read(model: onnx.ModelProto, inputs: Inputs) -> Graph:
    for name, (_, dtype) in inputs.items():
        if dtype.name not in TYPES:
            raise hwdesc.Error(f"input `{name}` has the type {dtype.name}, which is not supported")
    variables = {
        name: relax.Var(name, relax.TensorType(shape, dtype.name)) for name, (shape, dtype) in inputs.items()
    }
    importer = _Importer(
        _opsets(model),
        {name: np.empty(*inputs[name]) if 0 in inputs[name][0] else variables[name] for name in inputs},
    )
    graph = importer.read(list(variables.values()), lambda: importer.walk(model.graph))
    pairs = zip(graph.outputs, model.graph.output, strict=True)
    graph.outputs = [port._replace(name=own.name) for port, own in pairs]
    return graph


def _opsets(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {
        ("" if own.domain in operators.STANDARD else own.domain): own.version for own in owner.opset_import
    }


def _read_array(tensor: onnx.TensorProto) -> np.ndarray:
    if onnx.external_data_helper.uses_external_data(tensor):
        message = f"the external data of `{tensor.name}` is not loaded"
        raise hwdesc.Error(Diagnostic(message, hint="pass the model's path"))
    try:
        array = onnx.numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError) as error:
        raise hwdesc.Error(f"the data of `{tensor.name}` is damaged or cut short: {error}") from None
    return reading.align_memory(array) if array.dtype.name in TYPES else array


def _to_expression(value: Any) -> Any:
    if containers.is_container(value):
        raise hwdesc.Error("an output must be a tensor, not a sequence or an empty optional")
    if isinstance(value, np.ndarray) and value.dtype.name not in TYPES:
        raise hwdesc.Error(f"the type {value.dtype.name} is not supported")
    if isinstance(value, np.ndarray):
        return reading.make_constant(value)
    return value


@dataclass
class _Importer:
    """Each of the `values` is an array or a Relax expression."""

    opsets: Mapping[str, int]
    values: dict[str, Any]
    builder: Any = field(default_factory=relax.BlockBuilder)
    origins: dict[str, Origin] = field(default_factory=dict)
    cache: dict[Hashable, list[Any]] = field(default_factory=dict)

    def read(self, variables: Sequence[Any], compute: Callable[[], Sequence[Any]]) -> Graph:
        """The graph of a function of these variables, whose results `compute` builds."""
        results, mistake = [], None
        with self.builder.function("main", variables), warnings.catch_warnings(action="ignore"):
            with self.builder.dataflow():
                try:
                    results = list(map(_to_expression, compute()))
                except Exception as error:  # TVM would complain of a function that was left unfinished
                    mistake = error
                result = self.builder.emit_output(relax.Tuple(results))
            self.builder.emit_func_output(result)
        if mistake:
            raise mistake
        module = reading.legalize(self.builder.get())
        return reading.read(module, module["main"], self.origins)

    def walk(self, graph: onnx.GraphProto) -> list[Any]:
        """Add the nodes of the model or of a branch, and give its outputs."""
        nodes = ordering.find_needed(graph)
        kinds = {operators.format_kind(node) for node in nodes if not operators.is_supported(node)}
        if unsupported := sorted(kinds):
            raise hwdesc.Error(f"unsupported operators: {', '.join(unsupported)}")
        self.values |= {tensor.name: _read_array(tensor) for tensor in graph.initializer}
        for node in nodes:
            self.add(node, Origin(len(self.origins), node.name or node.output[0], node.op_type))
        return [self.value(output.name, "the model") for output in graph.output]

    def value(self, name: str, reader: str) -> Any:
        if name not in self.values:
            raise hwdesc.Error(f"{reader} needs `{name}`, which no supported operator produces")
        return self.values[name]

    def add(self, node: onnx.NodeProto, origin: Origin) -> None:
        what = f"{origin.kind} `{origin.name}`"
        given = [self.value(name, what) if name else None for name in node.input]
        try:
            results = self.import_node(node, given, origin)
        except hwdesc.Error as error:
            raise hwdesc.Error(f"can't import {what}: {error.diagnostics[0].message}") from None
        except Exception as error:  # TVM's converters raise whatever they meet
            raise hwdesc.Error(f"can't import {what}: {cause(error)}") from error
        pairs = zip(node.output, results, strict=False)
        self.values |= {name: result for name, result in pairs if result is not None}

    def import_node(self, node: onnx.NodeProto, given: Sequence[Any], origin: Origin) -> list[Any]:
        if node.op_type == "If":
            return self.take_branch(node, *given)
        if operator := containers.OPERATORS.get(node.op_type):
            return [operator(partial(self.apply, origin), _read_attributes(node), *given)]
        if any(map(containers.is_container, given)):
            raise hwdesc.Error("it takes tensors, not a sequence or an empty optional")
        at = operators.TYPE_ONLY_INPUT.get(node.op_type)
        if at is not None and not isinstance(given[at], np.ndarray):
            given = [*given[:at], np.broadcast_to(np.zeros((), dtype_of(given[at])), shape_of(given[at]))]
        is_constant = all(isinstance(one, np.ndarray | None) for one in given)
        if is_constant and node.op_type in operators.FROM_SHAPES:
            return self.run_reference(node, given)
        expected = schemas.infer_types(node, self.opset, given) if operators.has_schema(node) else {}
        if found := empties.empty_results(node, expected):
            return found
        given = empties.fill_reductions(node.op_type, given)
        if not is_constant or node.op_type in quantized.OF_CODES:
            return self.build(node, given, expected, origin)
        dtypes = {one.dtype.name for one in given if one is not None} | {own for own, _ in expected.values()}
        if not dtypes.issubset(TYPES):
            return self.run_reference(node, given)
        return self.fold(node, given, expected, origin)

    def apply(self, origin: Origin, kind: str, *given: Any, outputs: int = 1, **attributes: Any) -> list[Any]:
        """Add a standard node that the model doesn't have."""
        names = [f"input {at}" for at in range(len(given))], [f"output {at}" for at in range(outputs)]
        node = onnx.helper.make_node(kind, *names, **attributes)
        return replace(self, opsets={"": _OPSET_OF_OWN_NODES}).import_node(node, given, origin)

    def take_branch(self, node: onnx.NodeProto, condition: Any) -> list[Any]:
        if not isinstance(condition, np.ndarray):
            message = "its condition depends on the inputs' values, and only their shapes may decide it"
            raise hwdesc.Error(message)
        branches = {attribute.name: attribute.g for attribute in node.attribute}
        inner = replace(self, values=dict(self.values))
        return inner.walk(branches["then_branch" if condition.item() else "else_branch"])

    def run_reference(self, node: onnx.NodeProto, given: Sequence[Any]) -> list[np.ndarray]:
        """Evaluate with ONNX's reference: for operators of shapes, and types that only weights may have."""
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output]
        alone = onnx.helper.make_graph([node], "alone", [], outputs)  # a node would ignore `opsets`
        evaluator = ReferenceEvaluator(alone, opsets=dict(self.opsets))
        return list(map(np.asarray, evaluator.run(None, dict(zip(node.input, given, strict=True)))))

    def fold(self, node: onnx.NodeProto, given: Sequence[Any], expected: Types, origin: Origin) -> list[Any]:
        """Evaluate a node on constants. Its first operand becomes an input, or TVM would compute in NumPy."""
        if (key := _cache_key(node, self.opset, given)) in self.cache:
            return self.cache[key]
        first = relax.Var("first", relax.TensorType(given[0].shape, given[0].dtype.name))
        inner, parts = _Importer(self.opsets, {}, cache=self.cache), []

        def compute() -> list[Any]:
            operands = [first if given[0].size else given[0], *given[1:]]
            parts.extend(inner.build(node, operands, expected, origin))
            return [part for part in parts if part is not None]

        arrays = iter(evaluation.evaluate(inner.read([first], compute), given[:1]))
        results = [None if part is None else next(arrays) for part in parts]
        if key is not None:
            self.cache[key] = results
        return results

    def build(self, node: onnx.NodeProto, given: Sequence[Any], expected: Types, origin: Origin) -> list[Any]:
        if is_composite := operators.COMPOSITE.match(operators.find_key(node)):
            given = list(map(self.widen, given))
        if node.op_type in operators.IN_REALS and "int" in dtype_of(first := _to_expression(given[0])):
            given = [self.context(node).cast(first, "float64"), *given[1:]]
        parts = self.expand_definition(node, given, origin) or self.convert(node, given)
        results = []
        for name, part in zip(node.output, parts, strict=False):
            if is_composite and name in expected:
                part = self.context(node).cast(_to_expression(part), expected[name][0])
            results.append(self.bind(part, origin))
            if name in expected and node.op_type not in operators.OWN:
                _check_type(results[-1], *expected[name])
        return results

    def widen(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return value.astype(np.float32) if value.dtype.name in HALVES else value
        is_half = value is not None and dtype_of(value) in HALVES
        return self.builder.emit(relax.op.astype(value, "float32")) if is_half else value

    def expand_definition(self, node: onnx.NodeProto, given: Sequence[Any], origin: Origin) -> list[Any]:
        if operators.find_key(node) not in operators.BY_DEFINITION:
            return []
        if (function := schemas.definition(node, self.opset, given)) is None:
            return []
        values = dict(zip(function.input, given, strict=False))
        inner = replace(self, opsets=_opsets(function), values=values)
        for step in function.node:
            results = inner.import_node(step, [values.get(name) for name in step.input], origin)
            values |= {name: result for name, result in zip(step.output, results, strict=False) if name}
        return [values.get(name) for name in function.output]

    def convert(self, node: onnx.NodeProto, given: Sequence[Any]) -> list[Any]:
        if node.op_type in quantized.OF_CODES:
            given = list(map(quantized.widen_constant, given))
        kind, attributes = operators.find_key(node), _read_attributes(node)
        result = self.context(node).convert(kind, attributes, *map(_to_expression, given))
        if isinstance(result.ty, tvm.ir.TupleType):
            count = 1 if node.op_type == "BatchNormalization" else len(result.ty.fields)
            return [result[at] for at in range(count)]
        return [result]

    def context(self, node: onnx.NodeProto) -> Context:
        return Context(self.builder, operators.OWN, self.opset, len(node.output))

    @property
    def opset(self) -> int:
        return self.opsets.get("", 1)

    def bind(self, result: Any, origin: Origin) -> Any:
        if isinstance(result, tvm.ir.GenericConst):
            return reading.view_constant(result)
        if isinstance(result, np.ndarray | None):
            return result
        variable = self.builder.emit(result, f"result {len(self.origins)}")
        self.origins[variable.name] = origin
        shape = getattr(variable.ty, "shape", None)
        extents = shape.values if isinstance(shape, relax.ShapeExpr) else [None]
        if not all(isinstance(extent, tvm.tirx.IntImm) for extent in extents):
            raise hwdesc.Error("the shape of its result depends on the inputs' values")
        return np.empty(shape_of(variable), dtype_of(variable)) if 0 in shape_of(variable) else variable


def _cache_key(node: onnx.NodeProto, opset: int, given: Sequence[np.ndarray | None]) -> Hashable:
    """What decides the results of a node on small constants, or `None` if one is large."""
    if any(one is not None and one.size > _LARGEST_CACHED for one in given):
        return None
    operands = tuple(None if one is None else (one.dtype, one.shape, one.tobytes()) for one in given)
    attributes = tuple(attribute.SerializeToString() for attribute in node.attribute)
    return operators.format_kind(node), opset, attributes, operands, tuple(map(bool, node.output))


def _read_attributes(node: onnx.NodeProto) -> Attributes:
    return {attribute.name: _read_attribute(attribute) for attribute in node.attribute}


def _read_attribute(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    return value.decode() if isinstance(value, bytes) else tuple(value) if isinstance(value, list) else value


def _check_type(result: Any, dtype: str, shape: tuple[int | None, ...] | None) -> None:
    """Compare a result with ONNX's inferred type, where a converter's oversight usually shows."""
    is_array = isinstance(result, np.ndarray)
    own_dtype, own = (result.dtype.name, result.shape) if is_array else (dtype_of(result), shape_of(result))
    shape = own if shape is None else shape
    fits = len(own) == len(shape) and all(n in (m, None) for m, n in zip(own, shape, strict=True))
    if own_dtype != dtype or not fits:
        raise hwdesc.Error(f"this form is not supported: it gave {own_dtype} {own}, not {dtype} {shape}")
