"""Every operator and conversion of `Expr`, on NumPy arrays."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from hwdesc.model import expr
from hwdesc.model.dtypes import BOOL, BY_LONG_NAME, DTYPES, DType

_NOT_NUMPYS = 2  # `dtype.isbuiltin` of a type that another package defines


def apply_operator(operator: str, arguments: Sequence[np.ndarray], dtype: DType) -> np.ndarray:
    """The arguments are of their own types, and the result is of a `carrier` type, or a truth value."""
    if operator == "bitcast":
        return arguments[0].view(dtype.numpy)
    if operator == "popcount" and dtype.is_narrow:
        arguments, dtype = [convert(arguments[0], DTYPES[f"u{dtype.bits}"])], DTYPES["u8"]
    tests = operator in expr.CHOICES
    given = [*arguments[:tests], *(convert(convert(one, dtype), dtype.carrier) for one in arguments[tests:])]
    if operator in expr.FUNCTIONS:
        wide = _OPERATORS[operator](*(one.astype(np.float64) for one in given))
        return np.asarray(wide, dtype.computed.numpy)
    if operator in expr.FIXED_POINT:
        compute = partial(expr.compute_fixed_point, operator, dtype)
        if dtype.values.high < (2**63 if operator.startswith("rounding_shift") else 2**31):
            return np.asarray(compute(*(one.astype(np.int64) for one in given))).astype(dtype.carrier.numpy)
        exact = np.frompyfunc(compute, 2, 1)(*(one.astype(object) for one in given))
        return np.asarray(exact).astype(dtype.carrier.numpy)
    if operator in expr.ROUNDINGS and not dtype.is_float:
        return given[0]
    return np.asarray(_OPERATORS[operator](*given))


def convert(array: np.ndarray, dtype: DType) -> np.ndarray:
    """Converts as the language's casts do."""
    if array.dtype == dtype.numpy:
        return array
    if array.dtype.isbuiltin == _NOT_NUMPYS:  # `ml_dtypes` has no casts between some of its types
        array = array.astype(BY_LONG_NAME[array.dtype.name].carrier.numpy)
    if array.dtype.kind not in "biu" and not dtype.is_float and dtype != BOOL:
        reals, ends, whole = array.astype(np.float64), dtype.truncated.values, dtype.truncated.numpy
        too_large = reals >= float(ends.high + 1)
        others = np.where(too_large | np.isnan(reals), 0, np.maximum(reals, float(ends.low)))
        array = np.where(too_large, whole.type(ends.high), others.astype(whole))
    return array.astype(dtype.numpy, copy=False)


def _divide(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return left / right if left.dtype.kind == "f" else (left - np.fmod(left, right)) // right


def _count_bits(array: np.ndarray) -> np.ndarray:
    return np.bitwise_count(array.view(f"u{array.itemsize}")).astype(array.dtype)


_OPERATORS: Mapping[str, Callable[..., np.ndarray]] = {
    **{"+": np.add, "-": np.subtract, "*": np.multiply, "neg": np.negative, "abs": np.absolute},
    **{"min": np.minimum, "max": np.maximum, "minnum": np.fmin, "maxnum": np.fmax},
    **{"/": _divide, "%": np.fmod, "//": np.floor_divide, "mod": np.mod, "sqrt": np.sqrt},
    **{"&": np.bitwise_and, "|": np.bitwise_or, "^": np.bitwise_xor, "~": np.invert},
    **{"<<": np.left_shift, ">>": np.right_shift, "popcount": _count_bits},
    **{"round": np.rint, "floor": np.floor, "ceil": np.ceil, "trunc": np.trunc},
    **{"==": np.equal, "!=": np.not_equal, "<": np.less, "<=": np.less_equal},
    **dict.fromkeys(expr.CHOICES, np.where),
    **{name: getattr(np, name) for name in expr.FUNCTIONS if hasattr(np, name)},
    **{"erf": np.vectorize(math.erf, otypes=[np.float64]), "sigmoid": lambda x: 1 / (1 + np.exp(-x))},
}
COMBINERS: Mapping[str, np.ufunc] = {
    **{"+=": np.add, "max=": np.maximum, "min=": np.minimum},
    **{"maxnum=": np.fmax, "minnum=": np.fmin},
}
