"""A converter takes a `Context`, a node's attributes and its inputs, and gives a Relax expression."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tvm
from tvm import relax, te
from tvm.relax import op
from tvm.relax.frontend.onnx import onnx_frontend

import hwdesc
from unicox.codegen import tvm_private

Value = Any  # a Relax expression
Attributes = Mapping[str, Any]
Converters = Mapping[str, Callable[..., Value]]

HALVES = "float16", "bfloat16"
TVM_CONVERTERS: Mapping[str, Any] = tvm_private.load_onnx_converters()


@dataclass(frozen=True)
class Context:
    """What the converter of one node builds with. `outputs` is the node's number of outputs."""

    builder: Any
    own: Converters
    opset: int
    outputs: int

    def convert(self, kind: str, attributes: Attributes, *given: Value) -> Value:
        """Convert a standard operator, with our own converter if there is one."""
        if kind not in self.own:
            return self.by_tvm(kind, attributes, *given)
        return self.builder.normalize(self.own[kind](self, attributes, *given))

    def by_tvm(self, kind: str, attributes: Attributes, *given: Value) -> Value:
        attributes = {name: one.encode() if isinstance(one, str) else one for name, one in attributes.items()}
        attributes["tvm_custom"] = {"num_outputs": self.outputs}
        converter = TVM_CONVERTERS[kind].get_converter(self.opset)
        result = converter(self.builder, onnx_frontend.onnx_input(given), attributes, [{}, {}])
        return self.builder.normalize(result)

    def cast(self, value: Value, dtype: str) -> Value:
        value = self.builder.normalize(value)
        if isinstance(value, tvm.ir.GenericConst):
            return constant(value.value.numpy(), dtype)
        return value if dtype_of(value) == dtype else self.builder.emit(op.astype(value, dtype))

    def widen(self, value: Value) -> Value:
        """Floats of 16 bits become f32."""
        value = self.builder.normalize(value)
        return self.cast(value, sum_dtype(dtype_of(value)))

    def elementwise(self, compute: Callable[..., Any], *given: Value) -> Value:
        """One block that applies `compute` to the elements of tensors that broadcast together."""
        values = list(map(self.builder.normalize, given))

        def load(source: Any, at: Sequence[Any]) -> Any:
            own = zip(at[len(at) - source.ndim :], source.shape, strict=True)
            return source(*(index if int(extent) > 1 else 0 for index, extent in own))

        def tensor(*sources: Any) -> Any:
            def element(*at: Any) -> Any:
                return compute(*(load(source, at) for source in sources))

            return te.compute(relax.ShapeExpr(np.broadcast_shapes(*map(shape_of, values))).values, element)

        return self.builder.emit_te(tensor, *values)

    def align(self, parameter: Value, rank: int, axis: int) -> Value:
        """Reshape a per-channel vector so that it broadcasts along `axis`. Other shapes stay as they are."""
        if len(shape_of(parameter)) != 1 or shape_of(parameter) == (1,):
            return parameter
        if not -rank <= axis < rank:
            raise hwdesc.Error(f"its axis {axis} is out of range for a tensor of rank {rank}")
        return self.builder.normalize(op.reshape(parameter, [-1] + [1] * (rank - 1 - axis % rank)))

    def take(self, data: Value, indices: np.ndarray, axis: int) -> Value:
        """Gather along an axis. Indices that only repeat each entry need no table."""
        times, extent = len(indices) // shape_of(data)[axis], shape_of(data)[axis]
        if np.array_equal(indices, np.arange(extent).repeat(times)):
            return data if times == 1 else self.builder.emit(op.repeat(data, times, axis))
        return self.builder.emit(op.take(data, constant(indices, "int64"), axis))


def shape_of(value: Value) -> tuple[int, ...]:
    return tuple(int(extent) for extent in value.ty.shape.values)


def dtype_of(value: Value) -> str:
    return str(value.ty.dtype)


def sum_dtype(dtype: str) -> str:
    """The type in which a product adds its terms and its bias."""
    return "float32" if dtype in HALVES else dtype


def constant(array: Any, dtype: str) -> Value:
    return relax.const(np.array(array, order="C").astype(dtype), dtype)


def entries(value: Value | None, name: str) -> list[Any]:
    """The entries of an input that must be constant, or none if it is left out."""
    if value is not None and not isinstance(value, tvm.ir.GenericConst):
        raise hwdesc.Error(f"its `{name}` must be constant")
    return [] if value is None else value.value.numpy().ravel().tolist()


def read_axes(attributes: Attributes, given: Value | None) -> list[int]:
    """A node's axes, which are an attribute in old opsets and an input in later ones."""
    return list(attributes.get("axes", entries(given, "axes")))


def align_array(vector: np.ndarray, rank: int, axis: int) -> np.ndarray:
    """Reshape a vector so that it broadcasts along `axis`."""
    return vector.reshape([-1] + [1] * (rank - 1 - axis % rank))
