"""From one type or scale to another."""

import numpy as np

import hwdesc
from unicox.network.readers.tflite.fixed_point import quantize_multiplier, rescale
from unicox.network.readers.tflite.operation import Converters, Operation
from unicox.network.readers.tflite.scalars import F16, F32, I8, I16, I32, U8
from unicox.network.readers.tflite.values import Value, select

_UNDER_A_HALF = float(np.nextafter(np.float32(0.5), 0))  # adding it and truncating takes ties away from 0


def _quantize(operation: Operation) -> Value:
    x, result = operation.take(0, F32, I8, U8, I16, I32), operation.result
    if result.dtype not in (I8, U8, I16, I32) or (x.dtype, result.dtype) == (F32, I32):
        raise hwdesc.Error(f"it can't make {result.type_name} from {x.dtype.long_name}")
    if x.dtype == F32:
        steps = (x / result.scale).clamp(
            *(end - result.zero for end in (result.dtype.lowest, result.dtype.largest))
        )
        half = select(x < 0, operation.writer.constant(-_UNDER_A_HALF, F32), _UNDER_A_HALF)
        return ((steps + half).cast(I32) + result.zero).cast(result.dtype)
    multiplier = quantize_multiplier(operation.source().scale / result.scale)
    return (rescale(operation.centre(), multiplier) + result.zero).saturate(result.dtype)


def _dequantize(operation: Operation) -> Value:
    """TFLite Micro multiplies as doubles. That product is exact, so it rounds to the same float."""
    x = operation.take(0, I8, U8, I16, F16)
    return x.cast(F32) if x.dtype.is_float else operation.centre().cast(F32) * operation.source().scale


CONVERTERS: Converters = {
    "CAST": lambda operation: operation.take().cast(operation.result.dtype),
    "DEQUANTIZE": _dequantize,
    "QUANTIZE": _quantize,
}
