"""Recognizes a code, less a zero point, times a scale, and reads such weights block by block."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hwdesc.model import Affine, Apply, Cast, Expr, Load, Number, ceil_div, typed, walk
from hwdesc.model.subscripts import Extents, free_name
from hwdesc.model.typed import apply, cast, type_of
from unicox.network import constants
from unicox.network.graph import Node, define
from unicox.network.scaled import BYTES, F32, I32
from unicox.network.simplifying import simplify

_BITS = 2, 4, 8
_ROUND = 32  # terms, to a multiple of which a sum with one scale is filled up


class Dequantized(NamedTuple):
    """Unlike those of a `Scaled`, its zero point and scale may change along any axis."""

    code: Load
    zero: Expr
    scale: Expr

    @property
    def value(self) -> Expr:
        return apply("*", apply("-", cast(self.code, F32), cast(self.zero, F32)), self.scale)


class Codes(NamedTuple):
    """Each of the `fields` is a byte that holds a code less the `least`, in so many `bits`."""

    fields: np.ndarray
    bits: int
    least: int


@dataclass(frozen=True)
class Blocks:
    """A product's `term` as `outer * length + inner`. The last block may reach past the sum's end."""

    term: str
    outer: str
    inner: str
    length: int
    extents: Extents

    @property
    def count(self) -> int:
        return ceil_div(self.extents[self.term], self.length)

    @property
    def missing(self) -> int:
        """The terms that the last block lacks."""
        return -self.extents[self.term] % self.length

    def split(self, value: Expr) -> Expr:
        outer = ((self.outer, self.length),) * (self.count > 1)
        moved = typed.replace_indices(value, {self.term: Affine((*outer, (self.inner, 1)))})
        return simplify(moved, {**self.extents, self.outer: self.count, self.inner: self.length})

    def join(self, value: Expr) -> Expr:
        term = Affine.from_index(self.term)
        places = {self.outer: apply("//", term, self.length), self.inner: apply("mod", term, self.length)}
        return typed.replace_indices(value, places)

    def fill(self, value: Expr) -> Expr:
        """The value, and zeros past the sum's end."""
        inside = apply("<", Affine.from_index(self.term), self.extents[self.term])
        return apply("guard", inside, value, 0) if self.missing else value


def recognize(value: Expr) -> Dequantized | None:
    """A 16-bit result counts as the f32 that it was rounded from, if it or its scale is of that type.

    Any other rounding is one that the model asks for.
    """
    result, roundings = type_of(value), set()
    while isinstance(value, Cast) and value.dtype.is_float and type_of(value.value).is_float:
        roundings.add(value.dtype)
        value = value.value
    if not isinstance(value, Apply) or value.operator != "*" or value.dtype != F32:
        return None
    code, scale = value.arguments
    if any(one.bits < F32.bits for one in roundings - {result, type_of(typed.strip_widening(scale))}):
        return None
    zero: Expr = Number(0, I32)
    code = code.value if isinstance(code, Cast) else code
    if isinstance(code, Apply) and code.operator == "-" and code.dtype in (I32, F32):
        code, zero = code.arguments
    code = typed.strip_widening(code)
    return Dequantized(code, zero, scale) if isinstance(code, Load) and type_of(code) in BYTES else None


def find_blocks(found: Dequantized, product: Node) -> Blocks | None:
    """The longest blocks of a product's one sum within which neither the scale nor the zero point changes."""
    [term], tables = product.reduction, (found.zero, found.scale)
    outer, inner = (free_name(name, product.extents) for name in ("block", "term"))
    lengths = {
        int(one.value) for one in walk(*tables) if isinstance(one, Number) and one.dtype == typed.INDEX
    }
    if term not in typed.indices_in(*tables):
        lengths = {ceil_div(product.terms, _ROUND) * _ROUND}
    tried = (Blocks(term, outer, inner, n, product.extents) for n in sorted(lengths, reverse=True) if n > 1)
    return next((one for one in tried if inner not in typed.indices_in(*map(one.split, tables))), None)


def read_codes(code: Load, axes: Extents, arrays: Mapping[str, np.ndarray]) -> Codes:
    """They take the fewest bits that hold them all, whatever type the model gave them."""
    codes = read_table(code, axes, arrays)
    low, high = int(codes.min()), int(codes.max())
    formats = ((bits, -(low < 0) << bits - 1) for bits in _BITS)
    bits, least = next((bits, least) for bits, least in formats if least <= low and high - least < 1 << bits)
    return Codes((codes - codes.dtype.type(least) if least else codes).view(np.uint8), bits, least)


def read_table(value: Expr, axes: Extents, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    """A constant value along these axes, even those that it doesn't use."""
    used = {axis: extent for axis, extent in axes.items() if axis in typed.indices_in(value)}
    array = constants.compute(define("table", value, used), arrays)
    return np.broadcast_to(array.reshape([used.get(axis, 1) for axis in axes]), tuple(axes.values()))
