"""TFLite's multipliers, and gemmlowp's functions of fixed-point numbers, bit for bit.

A number in Qn is an i32 with n integer bits: it stands for itself over 2^(31 - n).
"""

from typing import Any, NamedTuple

import numpy as np

import hwdesc
from unicox.network.readers.tflite.scalars import I8, I16, I32, I64, round_away
from unicox.network.readers.tflite.values import Value, apply, select

ONE = 2**31 - 1  # in Q0, as near as it gets
_HALF = 2**30
_MOST_SHIFTS = {I32: 30, I64: 14}
_EXP_OF_MINUS_AN_EIGHTH, _A_THIRD = 1895147668, 715827883
# In Q0, exp(-2^n) for each n.
_EXPS = {-2: 1672461947, -1: 1302514674, 0: 790015084, 1: 290630308, 2: 39332535, 3: 720401, 4: 242}
_HALF_ROOT_OF_TWO = 1518500250
_FIRST_GUESS = 1515870810, -1010580540  # 48 / 17 and -32 / 17 in Q2, for Newton's division


class Multiplier(NamedTuple):
    """It stands for `significand * 2^(shift - 31)`. Both are numbers, or arrays over the last axis."""

    significand: Any
    shift: Any

    def shorten(self) -> Any:
        """The significand in 16 bits."""
        return np.minimum(self.significand + 2**15 >> 16, 2**15 - 1)


def quantize_multiplier(real: Any) -> Multiplier:
    """TFLite's `QuantizeMultiplier`, which takes a double."""
    reals = np.asarray(real, np.float64)
    if not np.isfinite(reals).all():
        raise hwdesc.Error("its scales ask for a factor that is no finite number")
    fraction, shift = np.frexp(reals)
    significand = round_away(fraction * 2**31).astype(np.int64)
    carries = significand == 2**31
    significand, shift = significand >> carries, shift + carries
    return Multiplier(np.where(shift < -31, 0, significand), np.where(shift < -31, 0, shift))


def multiply(left: Value | int, right: Value | int) -> Value:
    """The product of a Qm and a Qn, in Q(m + n)."""
    return apply("rounding_high_multiply", left, right)


def shift_right(value: Value, count: Value | int) -> Value:
    """To nearest, with ties away from 0."""
    return value if isinstance(count, int) and not count else apply("rounding_shift_away", value, count)


def shift_left(value: Value, count: int) -> Value:
    """It saturates."""
    return (value.cast(I64) << count).saturate(I32)


def rescale(value: Value, multiplier: Multiplier) -> Value:
    """TFLite's `MultiplyByQuantizedMultiplier`, which rounds an i32 twice, and an i64 once."""
    significand, shift = map(np.asarray, multiplier)

    def spread(counts: np.ndarray) -> Value:
        return value.writer.parameter(counts, I8).cast(value.dtype)

    if shift.max() > _MOST_SHIFTS[value.dtype] or shift.min() < -31:
        raise hwdesc.Error(
            f"its scales ask for a factor of about 2^{max(shift.flat, key=abs)}, which is out of range"
        )
    if value.dtype == I64:
        product = value * value.writer.parameter(np.asarray(multiplier.shorten()), I16).cast(I64)
        return apply("rounding_shift", product, spread(15 - shift)).cast(I32)
    if (significand == _HALF).all() and (shift > 0).all():  # a power of two, such as 1
        return value << spread(shift - 1)
    raised = value << spread(np.maximum(shift, 0)) if (shift > 0).any() else value
    product = multiply(raised, value.writer.parameter(significand, I32))
    return shift_right(product, spread(np.maximum(-shift, 0))) if (shift < 0).any() else product


def scale_argument(value: Value, real: float, bits: int) -> tuple[Value, int]:
    """A small integer times a factor above 1, as a Q`bits`, and the largest integer that this holds for."""
    if not real > 1:
        raise hwdesc.Error(f"its input has the scale {real / 2 ** (31 - bits):.3g}, which is too small")
    significand, shift = map(int, quantize_multiplier(real))
    return multiply(value << shift, significand), (2**bits - 1) << 31 - bits >> shift


def exp(value: Value, bits: int) -> Value:
    """In Q0, of a value of 0 or less in Q`bits`, up to Q5: a polynomial, and a factor for each bit."""
    value, quarter = value.store(), 1 << 29 - bits
    fraction = ((value & quarter - 1) - quarter).store()
    x = ((fraction << bits) + (1 << 28)).store()
    square = multiply(x, x).store()
    higher = multiply(shift_right(multiply(square, square), 2) + multiply(square, x), _A_THIRD)
    result = multiply(x + shift_right(higher + square, 1), _EXP_OF_MINUS_AN_EIGHTH) + _EXP_OF_MINUS_AN_EIGHTH
    rest = (fraction - value).store()
    for power in range(-2, bits):
        result = result.store()
        result = select((rest & 1 << 31 - bits + power) > 0, multiply(result, _EXPS[power]), result)
    return select(value < 0, result, ONE)


def invert_mean_with_one(value: Value) -> Value:
    """2 / (1 + value) in Q2, for a value of 0 or more in Q0, by three of Newton's steps."""
    mean = ((value >> 1) + _HALF).store()
    x = multiply(mean, _FIRST_GUESS[1]) + _FIRST_GUESS[0]
    for _ in range(3):
        x = x.store()
        x = x + (multiply(x, (1 << 29) - multiply(mean, x)) << 2)  # the correction is too small to saturate
    return x


def invert_one_plus(value: Value) -> Value:
    """1 / (1 + value) in Q0, for a value of 0 or more in Q0."""
    return shift_left(invert_mean_with_one(value), 1)


def divide_by_root(value: Value, square: Value, bits: int) -> Value:
    """2^bits * value / sqrt(square), by five of Newton's steps in Q3. A square under 1 counts as 1."""
    square = square.store()
    is_large = (square >= 2**29).cast(I32)
    lowered = square.clamp(2, None) >> 2 * is_large
    pairs = ((28 - find_top_bit(lowered, 1, 28)) >> 1).store()
    half = shift_right((lowered << 2 * pairs) >> 1, 1).store()
    x = value.writer.constant(1 << 28, I32)
    for _ in range(5):
        cube = shift_left(multiply(multiply(x, x), x), 6)
        x = shift_left(multiply(x, 3 << 27) - multiply(half, cube), 3).store()
    shift = 11 + is_large - pairs
    inverse = select(square > 1, multiply(x, _HALF_ROOT_OF_TWO) << (-shift).clamp(0, None), ONE).store()
    left = (bits - select(square > 1, shift.clamp(0, None), 0)).store()
    return shift_right(multiply(value << left.clamp(0, None), inverse), (-left).clamp(0, None))


def find_top_bit(value: Value, least: int, most: int) -> Value:
    """The position of a positive value's highest bit, which lies between these, by bisection."""
    value, found = value.store(), value.writer.constant(least, I32)
    for step in reversed(range((most - least).bit_length())):
        found = (found + ((value >> found + (1 << step)) > 0).cast(I32) * (1 << step)).store()
    return found
