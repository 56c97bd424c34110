"""The built-ins of TVM and LLVM that work lane by lane and that C can say, by their name without a prefix."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from hwdesc.errors import Diagnostic, Error
from hwdesc.model import Instr
from unicox.codegen.c import scalars, terms
from unicox.codegen.c.scalars import Scalar
from unicox.codegen.c.terms import I64, Bounds, Term

Intrinsic = Callable[[Sequence[Term], Scalar, Scalar], Term]  # of arguments, the first one's type and its own

_MATH = (
    *("acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "ceil", "copysign", "cos", "cosh", "erf"),
    *("exp", "exp2", "fabs", "floor", "fma", "fmax", "fmin", "fmod", "hypot", "ldexp", "log", "log10"),
    *("log1p", "log2", "nearbyint", "nextafter", "pow", "rint", "round", "sin", "sinh", "sqrt", "tan"),
    *("tanh", "trunc"),
)
MATH_FUNCTIONS = frozenset(name + suffix for name in _MATH for suffix in ("", "f"))


def _call_math(name: str, arguments: Sequence[Term], source: Scalar, result: Scalar) -> Term:
    function = name + "f" * (source.bits < 64)
    return result.round(terms.call(function, source.computed, *map(source.widen, arguments)))


def multiply_add(arguments: Sequence[Term], source: Scalar, result: Scalar) -> Term:
    """With one rounding if the processor has an instruction for that, and else with two."""
    function = f"ux_multiply_add_{source.computed}"
    return result.round(terms.call(function, source.computed, *map(source.widen, arguments)))


def _take_first(arguments: Sequence[Term], *_: Scalar) -> Term:
    return arguments[0]


def _is_nan(arguments: Sequence[Term], source: Scalar, _: Scalar) -> Term:
    return terms.compare("!=", source.widen(arguments[0]), source.widen(arguments[0]))


def _pick_extreme(name: str, arguments: Sequence[Term], *_: Scalar) -> Term:
    return terms.pick_extreme(name, *arguments)


def _saturate_float(arguments: Sequence[Term], source: Scalar, result: Scalar) -> Term:
    bounds = result.bounds
    working = terms.fit(bounds)
    function = f"ux_{working.type[:-2]}_from_{source.computed}"
    return _clamp(terms.call(function, working.type, source.widen(arguments[0])), bounds)


def _saturate_sum(symbol: str, arguments: Sequence[Term], _: Scalar, result: Scalar) -> Term:
    """In 64 bits, a result that moved the wrong way has wrapped."""
    (left, right), bounds = arguments, result.bounds
    if result.bits < 64:
        return _clamp(terms.compute(symbol, left, right, I64), bounds)
    wrapped = terms.compute(symbol, left, right, bounds)
    rises = terms.compare("<", *(terms.literal(0), right)[:: 1 if symbol == "+" else -1])
    upward = terms.choose(terms.compare("<", wrapped, left), terms.literal(bounds.high), wrapped)
    downward = terms.choose(terms.compare("<", left, wrapped), terms.literal(bounds.low), wrapped)
    return terms.choose(rises, upward, downward)


def _clamp(term: Term, bounds: Bounds) -> Term:
    raised = terms.pick_extreme("max", term, terms.literal(bounds.low))
    return terms.pick_extreme("min", raised, terms.literal(bounds.high))


def _count_ones(arguments: Sequence[Term], source: Scalar, _: Scalar) -> Term:
    bits = scalars.take_bits(arguments[0], source)
    return terms.call(f"ux_count_ones_{max(source.bits, 32)}", "int32_t", bits, bounds=Bounds(0, source.bits))


def _count_leading_zeros(arguments: Sequence[Term], source: Scalar, _: Scalar) -> Term:
    bits = scalars.take_bits(arguments[0], source)
    length = terms.call("ux_count_digits", "int32_t", bits, bounds=Bounds(0, source.bits))
    return terms.compute("-", terms.literal(source.bits), length, I64)


def _take_magnitude(arguments: Sequence[Term], _: Scalar, result: Scalar) -> Term:
    negated = terms.compute("-", terms.literal(0), arguments[0], result.bounds)
    return terms.pick_extreme("max", arguments[0], negated)


_OF_BOTH: Mapping[str, Intrinsic] = {name: partial(_call_math, name) for name in _MATH} | {
    "ctpop": _count_ones
}
OF_TVM: Mapping[str, Intrinsic] = {
    **_OF_BOTH,
    "round": partial(_call_math, "nearbyint"),
    "fma": multiply_add,
    "likely": _take_first,
    "isnan": _is_nan,
    "popcount": _count_ones,
    "clz": _count_leading_zeros,
}
OF_LLVM: Mapping[str, Intrinsic] = {
    **_OF_BOTH,
    "roundeven": partial(_call_math, "nearbyint"),
    "maxnum": partial(_call_math, "fmax"),
    "minnum": partial(_call_math, "fmin"),
    "fmuladd": multiply_add,
    "arithmetic.fence": _take_first,  # the file turns contraction off
    "ctlz": _count_leading_zeros,
    "abs": _take_magnitude,
    **{f"fpto{sign}i.sat": _saturate_float for sign in "su"},
    **{sign + name: partial(_pick_extreme, name) for sign in "su" for name in ("min", "max")},
    **{f"{sign}add.sat": partial(_saturate_sum, "+") for sign in "su"},
    **{f"{sign}sub.sat": partial(_saturate_sum, "-") for sign in "su"},
}


def find_unwritable(instr: Instr) -> str | None:
    """The first of LLVM's intrinsics that it calls and that C has no name for."""
    names = (call.name for call in instr.calls if call.kind == "llvm")
    return next((name for name in names if name.removeprefix("llvm.") not in OF_LLVM), None)


def refuse(name: str, caller: str = "an `emit`") -> Error:
    hint = (
        "write `.o` or `.s` instead, which LLVM compiles; for `.c`, give `--hw` a file whose `emit`s are C "
        "calls or `asm`, or an empty one for plain C"
    )
    return Error(Diagnostic(f"{caller} calls `{name}`, which has no equivalent in C", hint=hint))
