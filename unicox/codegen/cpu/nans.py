"""A pass that makes LLVM's code keep NaN where TVM's would lose it, and turn it into 0 cheaply in a cast.

TVM compiles `max(a, b)` as `a > b ? a : b`, which is `b` if either is NaN, and `a != b` as false for a NaN.
A `Select` stays as it is written, so `Select(x > low, x, low)` is the bound that turns NaN into a number.

What uses an operand twice is a function in LLVM IR. In TIR it would need a `Let`, and TVM's analyzer takes
exponential time over a chain of those.
"""

from dataclasses import dataclass, field
from math import inf, isnan
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import tirx

from hwdesc.tir import Expr, is_saturating_cast, nodes

_PREDICATES = {tirx.Max: "ogt", tirx.Min: "olt"}
_LLVM_FLOATS = {16: "half", 32: "float", 64: "double"}

# `llvm.maximum` would be slower on x86, and elsewhere may call a function that few C libraries have.
# Only `b` is tested for NaN, so the total of a reduction, which is `a`, never waits for a test.
_EXTREMUM = """
define {real} @{name}({real} %a, {real} %b) {{
  %wins = fcmp {predicate} {real} %b, %a
  %winner = select {mask} %wins, {real} %b, {real} %a
  %is_number = fcmp ord {real} %b, %b
  %result = select {mask} %is_number, {real} %winner, {real} %b
  ret {real} %result
}}
"""

# On x86, LLVM takes its own saturating casts apart into lanes.
_SATURATING_CAST = """
define {whole} @{name}({real} %x, {real} %low, {real} %beyond, {whole} %most) {{
  %is_above = fcmp ogt {real} %x, %low
  %bounded = select {mask} %is_above, {real} %x, {real} %low
  %truncated = {cast} {real} %bounded to {whole}
  %is_large = fcmp oge {real} %x, %beyond
  %instead = select {mask} %is_large, {whole} %most, {whole} zeroinitializer
  %fits = fcmp olt {real} %x, %beyond
  %result = select {mask} %fits, {whole} %truncated, {whole} %instead
  ret {whole} %result
}}
"""
_BOUNDED_CAST = """
define {whole} @{name}({real} %x) {{
  %truncated = {cast} {real} %x to {whole}
  %is_number = fcmp ord {real} %x, %x
  %result = select {mask} %is_number, {whole} %truncated, {whole} zeroinitializer
  ret {whole} %result
}}
"""


@tirx.transform.prim_func_pass(opt_level=0)
def keep_nans(function: Any, _module: Any, _context: Any) -> Any:
    """It runs after the vectorizer, since it calls a function of its own for each vector type."""
    mender = _Mender()
    extrema = ((kind, mender.extremum) for kind in _PREDICATES)
    rules = [
        *extrema,
        (tvm.ir.Call, lambda call: _shorten_bound(mender.cast(call))),
        (tirx.NE, _mend_inequality),
    ]
    body = tvm_ffi.structural_map(function.body, rules)
    for definition in sorted(mender.definitions):
        body = tirx.AttrStmt(0, "pragma_import_llvm", tvm.ir.StringImm(definition), body)
    return function.with_body(body)


@dataclass
class _Mender:
    """`definitions` gathers the LLVM IR of the functions that the mended nodes call."""

    definitions: set[str] = field(default_factory=set)

    def extremum(self, node: Expr) -> Expr:
        if not _is_float(node) or _number(node.a) is not None:
            return node
        if _number(node.b) is not None:
            return type(node)(node.b, node.a)
        predicate = _PREDICATES[type(node)]
        return self._call(_EXTREMUM, predicate, node.ty, [node.a, node.b], predicate=predicate)

    def cast(self, call: Expr) -> Expr:
        if not is_saturating_cast(call):
            return call
        real, ends = call.args[-1], np.iinfo(_element(call))
        words = {"cast": "fptosi" if ends.min else "fptoui", "whole": _vector(f"i{ends.bits}", call)}
        low, high = _bounds(real)
        if ends.min <= low and high <= ends.max:
            if (number := _with_zero_for_nan(real)) is not None:
                return tirx.Cast(call.ty, number)
            return self._call(_BOUNDED_CAST, "bounded", call.ty, [real], **words)
        limits = _like(real, ends.min), _like(real, ends.max + 1), _like(call, ends.max)
        return self._call(_SATURATING_CAST, "saturated", call.ty, [real, *limits], **words)

    def _call(self, template: str, label: str, result: Any, arguments: list[Expr], **words: str) -> Expr:
        real = arguments[0]
        name = f"unicox.{label}.{result.dtype}.{real.ty.dtype}"  # no C function can have this name
        types = {"real": _vector(_LLVM_FLOATS[real.ty.dtype.bits], real), "mask": _vector("i1", real)}
        self.definitions.add(template.format(name=name, **types, **words))
        return tirx.call_pure_extern(result, name, *arguments)


def _shorten_bound(call: Expr) -> Expr:
    """A bound that was an integer is no NaN, which LLVM forgets once it has moved that out of a loop."""
    if not isinstance(call, tvm.ir.Call) or not nodes.calls_llvm(call, "llvm.maxnum"):
        return call
    value, bound = call.args[-2:]
    scalar = bound.value if isinstance(bound, tirx.Broadcast) else bound
    return tirx.Max(value, bound) if isinstance(scalar, tirx.Cast) and not _is_float(scalar.value) else call


def _mend_inequality(node: Expr) -> Expr:
    return tirx.Not(tirx.EQ(node.a, node.b)) if _is_float(node.a) else node


def _bounds(value: Expr) -> tuple[float, float]:
    """The least and the greatest number that the constant bounds around a mended value leave."""
    if not isinstance(value, tirx.Max | tirx.Min) or (bound := _number(value.a)) is None:
        return -inf, inf
    (low, high), pick = _bounds(value.b), max if isinstance(value, tirx.Max) else min
    return pick(low, bound), pick(high, bound)


def _with_zero_for_nan(value: Expr) -> Expr | None:
    """A bound of 0 does that for free, in the other order, if the bounds around it let 0 pass."""
    if not isinstance(value, tirx.Max | tirx.Min) or (bound := _number(value.a)) is None:
        return None
    if bound == 0:
        return type(value)(value.b, value.a)
    inner = _with_zero_for_nan(value.b) if (bound < 0) == isinstance(value, tirx.Max) else None
    return None if inner is None else type(value)(value.a, inner)


def _is_float(value: Expr) -> bool:
    return str(value.ty.dtype).startswith("float")


def _number(value: Expr) -> float | None:
    """The value of a constant that is not NaN, rounded to its type as LLVM will round it."""
    scalar = value.value if isinstance(value, tirx.Broadcast) else value
    if not isinstance(scalar, tirx.FloatImm) or isnan(scalar.value):
        return None
    return float(np.array(scalar.value, _element(scalar)))


def _element(value: Expr) -> str:
    return str(value.ty.dtype).partition("x")[0]


def _like(value: Expr, number: int) -> Expr:
    scalar = tirx.const(float(number) if _is_float(value) else number, _element(value))
    return nodes.broadcast(scalar, nodes.lanes_of(value))


def _vector(element: str, like: Expr) -> str:
    lanes = nodes.lanes_of(like)
    return element if lanes == 1 else f"<{lanes} x {element}>"
