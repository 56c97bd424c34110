"""What is known while a file is read: constants, types, and the names that stand for them."""

from collections import ChainMap
from collections.abc import Container, Iterable, Mapping
from math import prod
from operator import add, and_, eq, ge, gt, le, lshift, lt, mul, ne, or_, rshift, sub, truediv, xor
from typing import NamedTuple

from hwdesc.errors import Error, Location, suggest
from hwdesc.language import limits, syntax
from hwdesc.language.report import listed, mistake
from hwdesc.model.dtypes import DTYPES, DType, Interval

FUNCTIONS = {"abs": 1, "min": 2, "max": 2}  # with the number of their arguments
_OPERATORS = {"+": add, "-": sub, "*": mul, "/": truediv}
BITWISE = {"&": and_, "|": or_, "^": xor, "<<": lshift, ">>": rshift}
COMPARATORS = {"<": lt, "<=": le, "==": eq, "!=": ne, ">=": ge, ">": gt}
_COPIED = 100  # names; a copy is faster to search than a chain, but not to make for each turn of a loop
_LARGEST_FLOAT = {"f16": 65504.0, "bf16": 3.39e38, "f32": 3.4028235e38}


class Scope(NamedTuple):
    """The values of params and of `each` and `for` variables; `None` where the definition has a mistake.

    A scope is not `complete` if a line that might have defined more could not be read. It `is_shrunk` where
    an `any` size is below its largest.
    """

    values: Mapping[str, int | DType | None]
    complete: bool = True
    is_shrunk: bool = False

    def binding(self, values: Mapping[str, int | DType]) -> "Scope":
        if isinstance(self.values, dict) and len(self.values) < _COPIED:
            return self._replace(values={**self.values, **values})
        return self._replace(values=ChainMap(values, self.values))  # type: ignore[arg-type]

    def unknown(
        self, noun: str, name: syntax.Name, choices: Iterable[str], advice: str | None = None
    ) -> Error:
        """The mistake of using an unknown name, unless its definition may be on a line that was lost."""
        if not self.complete:
            return Error()
        return mistake(
            f"unknown {noun} `{name.text}`", name.location, suggest(name.text, [*choices]) or advice
        )

    def refuse_name(self, name: syntax.Name, operands: Container[str] = ()) -> Error:
        """The mistake of defining a name that is in use."""
        if name.text in operands:
            owner = "an operand"
        elif name.text in self.values:
            owner = "a param or another constant"
        else:
            owner = "a type" if self.is_reserved(name.text) else "something else in this instruction"
        return mistake(f"`{name.text}` is already the name of {owner}", name.location, "pick another name")

    def integer(self, node: syntax.Expr) -> int:
        """The value of a constant that is a whole number throughout."""
        return int(self.number(node, whole=True))

    def number(self, node: syntax.Expr, whole: bool = False) -> int | float:
        value = self._evaluated(node, whole)
        if whole and isinstance(value, float):
            raise mistake(f"expected a whole number, found {value}", node.location)
        if abs(value) > limits.MAGNITUDE:
            raise mistake("this value is beyond the limit of 2^63", node.location)
        return value

    def _evaluated(self, node: syntax.Expr, whole: bool) -> int | float:
        match node:
            case syntax.Number(value):
                return value
            case syntax.Name(name) if isinstance(self.values.get(name, DTYPES.get(name)), DType):
                raise mistake(f"expected a number, found the type `{name}`", node.location)
            case syntax.Name(name) if name not in self.values:
                advice = "a `.hw` file defines one with `param`, above its use; a workload has none"
                raise self.unknown("param", node, self.values, advice)
            case syntax.Name(name):
                if isinstance(bound := self.values[name], int):
                    return bound
                raise Error
            case syntax.Negation(inner):
                return -self.number(inner, whole)
            case syntax.Binary(operator, left, right) if operator in BITWISE:
                bits, other = self.integer(left), self.integer(right)
                if operator in ("<<", ">>") and not 0 <= other < 64:
                    raise mistake(f"a constant is shifted by 0 to 63 bits, not {other}", right.location)
                return BITWISE[operator](bits, other)
            case syntax.Binary(operator, left, right) if operator in _OPERATORS:
                first, second = self.number(left, whole), self.number(right, whole)
                if operator == "/" and second == 0:
                    raise mistake("division by zero", node.location)
                if operator == "/" and whole:
                    if first % second:
                        raise mistake(f"{first} / {second} is not a whole number", node.location)
                    return first // second
                return _OPERATORS[operator](first, second)
            case syntax.Call(function, arguments) if function in FUNCTIONS:
                expect_arguments(node, FUNCTIONS[function])
                values = [self.number(argument, whole) for argument in arguments]
                return abs(values[0]) if function == "abs" else {"min": min, "max": max}[function](values)
        raise mistake("expected a constant: numbers and params, with `+ - * /`", node.location)

    def is_type(self, name: str) -> bool:
        return name in DTYPES or isinstance(self.values.get(name), DType)

    def is_reserved(self, name: str) -> bool:
        """A narrow type's name may mean something else too, since `i2` is a natural one for an index."""
        return self.is_type(name) and not (name in DTYPES and DTYPES[name].is_narrow)

    def dtype(self, name: str, location: Location) -> DType:
        if isinstance(found := self.values.get(name), DType) or (found := DTYPES.get(name)):
            return found
        raise mistake(f"unknown type `{name}`", location, type_hint(name) or f"use {listed(DTYPES)}")

    def type(
        self, node: syntax.Expr, most_elements: int, advice: str | None = None
    ) -> tuple[DType, tuple[int, ...]]:
        """An element type and a shape, as in `i8[16, 4]`. Both `f32` and `f32[]` are scalars."""
        if isinstance(node, syntax.Name):
            return self.dtype(node.text, node.location), ()
        if not isinstance(node, syntax.Subscripted):
            raise mistake("expected a type, such as `i8[16, 4]`", node.location)
        dtype = self.dtype(node.name, node.location)
        if len(node.subscripts) > limits.AXES:
            raise mistake(f"this type has more than {limits.AXES} axes", node.location)
        shape = tuple(map(self.integer, node.subscripts))
        for extent, subscript in zip(shape, node.subscripts, strict=True):
            if extent < 1:
                raise mistake(f"an extent must be at least 1, but this is {extent}", subscript.location)
        if prod(shape) > most_elements:
            message = f"this type has {prod(shape):,} elements, and the limit is {most_elements:,}"
            raise mistake(message, node.location, advice)
        return dtype, shape


def type_hint(name: str) -> str | None:
    """Our name for a type that is spelt as in NumPy or C, or nearly right."""
    names = {dtype.long_name: dtype.name for dtype in DTYPES.values()} | {"float": "f32", "int": "i32"}
    ours = names.get(name.lower().removesuffix("_t"))
    return f"did you mean `{ours}`?" if ours else suggest(name.lower(), [*DTYPES])


def expect_arguments(call: syntax.Call, *counts: int) -> None:
    if len(call.arguments) not in counts:
        takes = " or ".join(map(str, counts)) + (" argument" if counts == (1,) else " arguments")
        raise mistake(f"`{call.function}` takes {takes}, not {len(call.arguments)}", call.location)


def fitted(value: int | float, dtype: DType, location: Location, hint: str | None = None) -> int | float:
    """A number as a value of a type, which must be able to hold it."""
    if dtype.is_float and dtype.is_narrow:
        if not dtype.values.covers(Interval(value, value)) or dtype.largest < abs(value) < float("inf"):
            message = f"{value} is outside `{dtype}`, which holds [{dtype.lowest:g}, {dtype.largest:g}]"
            raise mistake(message, location, hint)
        return value
    if dtype.is_float:
        if _LARGEST_FLOAT.get(dtype.name, abs(value)) < abs(value) < float("inf"):
            raise mistake(f"{value} is too large for `{dtype}`", location, hint)
        return value
    if not dtype.values.low <= value <= dtype.values.high:
        raise mistake(f"{value} is outside `{dtype}`, which holds {dtype.values}", location, hint)
    if value != int(value):
        raise mistake(f"{value} is not a whole number, as `{dtype}` needs", location, hint)
    return int(value)
