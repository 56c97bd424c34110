"""The math functions in TIR. `exp`, `erf` and `tanh` of f32 are polynomials, so that they vectorize.

The coefficients are least-squares fits, reweighted towards the least greatest error. Each polynomial is
within 4e-7 of the true function: relatively for `exp`, which gives 0 below exp(-87), and absolutely
otherwise.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce

import numpy as np
from tvm import tirx

from hwdesc.model.dtypes import DType
from hwdesc.tir import nodes
from hwdesc.tir.nodes import Expr

_EXP = 1.0, 0.999999702, 0.499991477, 0.166676372, 0.0418981016, 0.00829028245
_EXP_FROM, _GREATEST_EXPONENT = -87.3, 128
_LN2_HIGH = 355 / 512  # its product with any exponent is exact
_ROUNDER = 1.5 * 2**23 + 126  # a sum with this ends in the bits of the nearest n, biased for 2**(n - 1)
_ERF = (
    4.0,
    (1.12837911, 0.187898889, 0.052479852, 0.00367397745, 0.000285675167, 2.10826329e-06),
    (1.0, 0.499853939, 0.113129444, 0.0147849889, 0.00114551093, 3.87317632e-05),
)
_TANH = (
    9.0,
    (1.0, 0.134132519, 0.0035340318, 2.12511222e-05, 1.42693288e-08),
    (1.0, 0.467465729, 0.0260227714, 0.000334887271, 8.14516625e-07),
)
_MOST_POWER = 4
# TVM's own formulas for these lose digits near 0, or overflow early.
_IN_THE_C_LIBRARY = "acos", "acosh", "asin", "asinh", "atan", "atanh", "erf", "fmod", "log1p", "tan", "tanh"


def call_function(name: str, arguments: Sequence[Expr], dtype: DType) -> Expr:
    """One of `expr.FUNCTIONS`, or `fmod`, in f32 or f64."""
    x, last = arguments[0], arguments[-1]
    if name in ("sinh", "cosh"):
        return _hyperbolic(name, x, dtype)
    if is_scalar(name, dtype):
        return tirx.call_pure_extern(x.ty, name + "f" * (dtype.bits == 32), *arguments)
    if name in _APPROXIMATED and dtype.bits == 32:
        return nodes.share(x, _APPROXIMATED[name])
    if name == "pow" and isinstance(last, tirx.FloatImm) and last.value in range(1, _MOST_POWER + 1):
        return nodes.share(x, lambda base: reduce(tirx.Mul, [base] * int(last.value)))
    return tirx.call_intrin(x.ty, f"tirx.{name}", *arguments)


def is_scalar(name: str, dtype: DType) -> bool:
    """Whether the function is a call of the C library, which takes no vectors."""
    name = "tanh" if name == "sinh" else name
    return name in _IN_THE_C_LIBRARY and not (name in _APPROXIMATED and dtype.bits <= 32)


def count_copies(name: str) -> int:
    """About how often the argument stands in the function once TVM's analyzer has written out each `Let`."""
    return _MOST_POWER if name == "pow" else 16 if name in (*_APPROXIMATED, "sinh", "cosh") else 1


def _hyperbolic(name: str, x: Expr, dtype: DType) -> Expr:
    """Through exp(|x| / 2), which overflows only where the result does."""
    half = tirx.const(0.5, dtype.long_name)
    root = call_function("exp", [tirx.abs(x) * half], dtype)
    cosh = nodes.share(root, lambda root: root * half * root + half / (root * root))
    return cosh if name == "cosh" else cosh * call_function("tanh", [x], dtype)


def _exp(x: Expr) -> Expr:
    """exp(x) is 2**n * exp(r), with r small. The power is made of bits, at half its size so that it fits.

    At the least n, the power is 0. Past the greatest, r grows instead, and the product overflows. That bound
    is taken on bits, which leaves the multipliers free and loses no NaN, since r keeps it.
    """

    def scaled(within: Expr) -> Expr:
        def from_bits(bits: Expr) -> Expr:
            power = tirx.reinterpret("float32", tirx.reinterpret("uint32", bits) << tirx.IntImm("uint32", 23))
            whole = tirx.Sub(tirx.reinterpret("float32", bits), _single(_ROUNDER))
            low = _single(_LN2_HIGH - math.log(2))
            rest = nodes.share(whole, lambda n: n * low + (n * _single(-_LN2_HIGH) + within))
            return nodes.share(rest, lambda r: _polynomial([2 * c for c in _EXP], r)) * power

        rounded = tirx.reinterpret("int32", within * _single(1 / math.log(2)) + _single(_ROUNDER))
        greatest = tirx.IntImm("int32", int(np.float32(_ROUNDER + _GREATEST_EXPONENT).view(np.int32)))
        return nodes.share(tirx.Min(rounded, greatest), from_bits)

    return nodes.share(tirx.Max(_single(_EXP_FROM), x), scaled)


def _odd(limit: float, above: Sequence[float], below: Sequence[float]) -> Callable[[Expr], Expr]:
    """x * P(x * x) / Q(x * x), for a function that is 1 from `limit` on."""

    def within(x: Expr) -> Expr:
        return nodes.share(
            x * x, lambda square: tirx.Div(x * _polynomial(above, square), _polynomial(below, square))
        )

    return lambda x: _clamp(nodes.share(_clamp(x, -limit, limit), within), -1, 1)


def _polynomial(coefficients: Sequence[float], x: Expr) -> Expr:
    return reduce(lambda total, coefficient: total * x + coefficient, map(_single, reversed(coefficients)))


def _clamp(x: Expr, low: float, high: float) -> Expr:
    return tirx.Min(_single(high), tirx.Max(_single(low), x))


def call_llvm(name: str, *arguments: Expr) -> Expr:
    return tirx.call_llvm_pure_intrin(arguments[0].ty, name, *arguments)


def _single(value: float) -> Expr:
    return tirx.FloatImm("float32", float(np.float32(value)))


_APPROXIMATED: Mapping[str, Callable[[Expr], Expr]] = {
    "exp": _exp,
    "erf": _odd(*_ERF),
    "tanh": _odd(*_TANH),
    "sigmoid": lambda x: tirx.Div(_single(1), _single(1) + nodes.share(_single(0) - x, _exp)),
}
