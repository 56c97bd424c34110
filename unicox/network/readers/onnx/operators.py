"""Which ONNX operators are supported, and how each is imported."""

import re

import onnx

from unicox.network.readers.onnx import (
    arithmetic,
    containers,
    einsum,
    fused,
    fused_attention,
    grouped_attention,
    quantized,
    resizing,
    sampling,
    shaping,
    windows,
)
from unicox.network.readers.onnx.converter import TVM_CONVERTERS
from unicox.network.readers.onnx.signatures import CONTRIBUTED

STANDARD = "", "ai.onnx"
_FUSED = {**fused.CONVERTERS, **fused_attention.CONVERTERS, **grouped_attention.CONVERTERS}
OWN = {
    **quantized.STANDARD,
    **quantized.CONTRIBUTED,
    **einsum.CONVERTERS,
    **_FUSED,
    **arithmetic.CONVERTERS,
    **resizing.CONVERTERS,
    **sampling.CONVERTERS,
    **shaping.CONVERTERS,
    **windows.CONVERTERS,
}
BY_DEFINITION = (
    *("Attention", "CenterCropPad", "GeGLU", "ReduceL1", "ReduceLogSum", "ReduceSumSquare"),
    *("RMSNormalization", "RotaryEmbedding", "SpaceToDepth", "SwiGLU", "Swish", "ThresholdedRelu"),
)
FROM_SHAPES = "Constant", "ConstantOfShape", "EyeLike", "Range", "Shape", "Size"
_DATA_DEPENDENT_SHAPE = "Compress", "NonMaxSuppression", "NonZero", "Unique"
_WRONG_IN_TVM = "MaxRoiPool", "MaxUnpool", "RoiAlign"
_CONTRIBUTED_TO_TVM = ("MatMulInteger16",)
TYPE_ONLY_INPUT = {"Shape": 0, "Size": 0, "EyeLike": 0, "CastLike": 1}  # the input whose values don't matter
IN_REALS = "Erf", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp"  # computed in f64 for integers
COMPOSITE = re.compile(  # prefixes of operators that round several times, and so run in f32 or wider
    "Acos|AffineGrid|Asin|Atan|AveragePool|BatchNorm|Celu|Cos|CumSum|Elu|Erf|Gelu|Global|GridSample|"
    "GroupNorm|Hard|InstanceNorm|LayerNorm|Log|Lp|LRN|Mean|Mish|Mod|Pow|Reduce|Resize|RMSNorm|Selu|Shrink|"
    "Sin|Soft|Swish|Tan|Upsample"
)


def format_kind(node: onnx.NodeProto) -> str:
    return node.op_type if node.domain in STANDARD else f"{node.domain}.{node.op_type}"


def find_key(node: onnx.NodeProto) -> str:
    """Its name in the tables here. That of a fused operator has the domain, since ONNX has some namesakes."""
    return format_kind(node) if format_kind(node) in OWN else node.op_type


def has_schema(node: onnx.NodeProto) -> bool:
    return node.domain in STANDARD and onnx.defs.has(node.op_type)


def is_supported(node: onnx.NodeProto) -> bool:
    if format_kind(node) in _FUSED:
        return True
    if node.domain == CONTRIBUTED:
        return node.op_type in (*quantized.CONTRIBUTED, *_CONTRIBUTED_TO_TVM)
    tables = OWN, TVM_CONVERTERS, containers.OPERATORS, BY_DEFINITION, ["If"]
    is_known = any(node.op_type in kinds for kinds in tables)
    is_refused = node.op_type in (*_DATA_DEPENDENT_SHAPE, *_WRONG_IN_TVM)
    return has_schema(node) and is_known and not is_refused
