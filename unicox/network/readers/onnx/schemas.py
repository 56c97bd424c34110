"""What ONNX itself says of a standard node: whether it is valid, its results' types, and its definition."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import defs, helper
from tvm import relax

import hwdesc
from unicox.network.readers.onnx.converter import dtype_of, shape_of

_LATEST = 29  # the version that converters were held against, so that a later attribute is refused
_EARLY = {"LayerNormalization": 17}  # which ONNX Runtime writes in older opsets too, with this meaning
_LONGEST_SHAPE = 64  # of a constant whose entries may decide a shape

ResultType = tuple[str, tuple[int | None, ...] | None]  # a type and a shape, as far as it is known


def infer_types(node: onnx.NodeProto, opset: int, given: Sequence[Any]) -> dict[str, ResultType]:
    """The type of each result. A node that breaks its schema is refused."""
    if {"axis", "broadcast"} <= {attribute.name for attribute in node.attribute}:
        raise hwdesc.Error("broadcasting along an `axis`, which ended with opset 6, is not supported")
    types = dict(zip(node.input, map(_to_type_proto, given), strict=True))
    data = {
        name: onnx.numpy_helper.from_array(value)
        for name, value in zip(node.input, given, strict=True)
        if isinstance(value, np.ndarray) and value.size <= _LONGEST_SHAPE
    }
    found = onnx.shape_inference.infer_node_outputs(
        _schema(node, opset), node, types, data, opset_imports=[helper.make_opsetid("", opset)]
    )
    return {
        name: _result_type(own.tensor_type)
        for name, own in found.items()
        if name and own.tensor_type.elem_type
    }


def definition(node: onnx.NodeProto, opset: int, given: Sequence[Any]) -> onnx.FunctionProto | None:
    """The simpler nodes that a node stands for, with its attributes filled in."""
    schema = _schema(node, opset)
    if versions := schema.context_dependent_function_opset_versions:
        types = [_to_type_proto(value).SerializeToString() for value in given]
        text = schema.get_context_dependent_function_with_opset_version(
            versions[-1], node.SerializeToString(), types
        )
    elif versions := schema.function_opset_versions:
        text = schema.get_function_with_opset_version(versions[-1])
    else:
        return None
    function = onnx.FunctionProto.FromString(text)
    values = {name: own.default_value for name, own in schema.attributes.items()}
    values |= {attribute.name: attribute for attribute in node.attribute}
    for inner in function.node:
        for attribute in [attribute for attribute in inner.attribute if attribute.ref_attr_name]:
            name, value = attribute.name, values[attribute.ref_attr_name]
            attribute.CopyFrom(value)
            attribute.name = name
            if not value.type:
                inner.attribute.remove(attribute)
    return function


def _schema(node: onnx.NodeProto, opset: int) -> Any:
    opset = max(opset, _EARLY.get(node.op_type, 0))
    if not defs.has(node.op_type, min(opset, _LATEST)):
        raise hwdesc.Error(f"opset {opset} has no such operator")
    return defs.get_schema(node.op_type, min(opset, _LATEST))


def _to_type_proto(value: Any) -> onnx.TypeProto:
    if isinstance(value, np.ndarray):
        dtype, shape = value.dtype, value.shape
    elif isinstance(getattr(value, "ty", None), relax.TensorType):
        dtype, shape = np.dtype(dtype_of(value)), shape_of(value)
    else:
        return onnx.TypeProto()
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), shape)


def _result_type(tensor: Any) -> ResultType:
    extents = tuple(dim.dim_value if dim.HasField("dim_value") else None for dim in tensor.shape.dim)
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    return dtype.name, extents if tensor.HasField("shape") else None
