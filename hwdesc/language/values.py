"""Gives a type to each expression of an `emit`. `steps` handles the lines around them.

Operands and locals have a type of their own. Numbers and calls take the one that is expected of them.
"""

from collections.abc import Mapping
from itertools import chain
from math import prod
from operator import mul, sub
from typing import Any, NamedTuple, TypeVar, cast

from hwdesc.errors import Error, Location
from hwdesc.language import limits, syntax
from hwdesc.language.assembly import check_asm
from hwdesc.language.report import counted, mistake
from hwdesc.language.scope import BITWISE, COMPARATORS, FUNCTIONS, Scope, expect_arguments, fitted, type_hint
from hwdesc.language.threads import THREAD, tabulate
from hwdesc.model import emit
from hwdesc.model.chip import Operand
from hwdesc.model.dtypes import DTYPES
from hwdesc.model.emit import Vector

_T = TypeVar("_T")
_BUILT_IN = (*FUNCTIONS, "splat", "bitcast", "addr", "stride", "slot", "base")
STEP_FUNCTIONS = (*_BUILT_IN, "asm")


class Values(NamedTuple):
    """The names that an expression can see. One that is `None` was defined with a mistake.

    `hidden` are the operands of an instruction whose `enter` or `leave` this is. `given` names the number
    that this clause gets from the compiler.
    """

    operands: Mapping[str, Operand | None]
    locals: dict[str, emit.Local | None]
    scope: Scope
    has_c: bool
    hidden: frozenset[str] = frozenset()
    threads: int | None = None
    given: str = "inside"

    def typed(self, node: syntax.Expr, expected: Vector) -> emit.Value:
        """A value of exactly that type."""
        return _matched(self.value(node, expected), expected, node.location)

    def value(self, node: syntax.Expr, expected: Vector | None = None) -> emit.Value:
        match node:
            case syntax.Number(number):
                return _constant(number, expected, node.location)
            case syntax.Name(name) if name in self.locals:
                return _known(self.locals[name])
            case syntax.Subscripted(name) if name in self.locals:
                return self._lane(_known(self.locals[name]), node)
            case syntax.Name() | syntax.Negation() | syntax.Binary() if self._is_constant(node):
                return _constant(self._number(node), expected, node.location)
            case syntax.Name(self.given) if self.operands and self._is_free(self.given):
                return emit.Given(emit.USUALLY_GIVEN[self.given], Vector(DTYPES["i32"]), self.given)
            case syntax.Name() | syntax.Subscripted():
                return self.part(node)
            case syntax.Negation(inner):
                return self._lane_wise("neg", (inner,), expected, node.location)
            case syntax.Binary("/", syntax.Call("slot") as slot, unit):
                return self._slot(slot, unit)
            case syntax.Binary("/"):
                raise mistake("in an `emit`, `/` divides only constants and slots", node.location)
            case syntax.Binary(operator) if operator in COMPARATORS:
                raise mistake("an `emit` has no comparisons", node.location)
            case syntax.Binary(operator, left, right):
                return self._lane_wise(operator, (left, right), expected, node.location)
        if self.is_external(node):
            if expected is None:
                self.call(node, None)
                hint = "name it first, as in `let x: i16[16] = ...`"
                raise mistake(f"the result type of `{node.function}` is unknown here", node.location, hint)
            return self.call(node, expected)
        return self._built_in(node, expected)

    def vector(self, node: syntax.Expr) -> Vector:
        dtype, shape = self.scope.type(node, limits.LANES)
        return Vector(dtype, prod(shape))

    def _lane(self, local: emit.Local, node: syntax.Subscripted) -> emit.Lane:
        numbers = list(map(self.scope.integer, node.subscripts))
        if len(numbers) != 1 or not 0 <= numbers[0] < local.type.lanes:
            message = f"`{node.name}` takes one subscript, from 0 to {local.type.lanes - 1}"
            raise mistake(message, node.location)
        return emit.Lane(local, numbers[0], Vector(local.type.dtype))

    # Operands

    def part(self, node: syntax.Expr) -> emit.Part:
        operand, at = self._place(node)
        if operand.encoding:
            raise _opaque(operand, node.location)
        lanes = _limited(prod(operand.shape[len(at) :]), node.location)
        if self.threads and (at or lanes % self.threads):
            message = f"{self.threads} threads share this operand, so " + (
                "it takes no subscripts" if at else "its elements must divide evenly among them"
            )
            raise mistake(message, node.location)
        return emit.Part(operand.name, at, Vector(operand.dtype, lanes // (self.threads or 1)))

    def _place(self, node: syntax.Expr, scope: Scope | None = None) -> tuple[Operand, tuple[int, ...]]:
        if not isinstance(node, syntax.Name | syntax.Subscripted):
            raise mistake("expected an operand", node.location)
        name, subscripts = (node.text, ()) if isinstance(node, syntax.Name) else (node.name, node.subscripts)
        if name in self.locals or (name in self.scope.values and name not in self.operands):
            raise mistake(f"`{name}` is not an operand, and only an operand will do here", node.location)
        if name in self.hidden:
            hint = "they run once, around many calls of the instruction"
            raise mistake(f"`enter` and `leave` can't see operand `{name}`", node.location, hint)
        if name not in self.operands:
            choices = chain(self.operands, self.locals, self.scope.values)
            raise self.scope.unknown("name", syntax.Name(name, node.location), choices)
        operand = _known(self.operands[name])
        if len(subscripts) > len(operand.shape):
            axes, found = counted(len(operand.shape), "axis", "axes"), counted(len(subscripts), "subscript")
            raise mistake(f"`{name}` has {axes}, but here it has {found}", node.location)
        if operand.encoding and subscripts:
            raise _opaque(operand, node.location)
        at = tuple(map((scope or self.scope).integer, subscripts))
        for index, extent, subscript in zip(at, operand.shape, subscripts, strict=False):
            if not 0 <= index < extent:
                message = f"subscript {index} is outside `{name}`, whose extent here is {extent}"
                raise mistake(message, subscript.location)
        return operand, at

    def _is_free(self, name: str) -> bool:
        return not any(name in names for names in (self.operands, self.locals, self.scope.values))

    def _address(self, node: syntax.Call) -> emit.Address:
        expect_arguments(node, 1)
        [argument] = node.arguments
        if not (self.threads and self._is_free(THREAD) and isinstance(argument, syntax.Subscripted)):
            operand, at = self._place(argument)
            _require_whole_bytes(operand, at, argument.location)
            return emit.Address(operand.name, at, node.location)
        axes = [tabulate(subscript, self.scope, self.threads) for subscript in argument.subscripts]
        positions = list(zip(*axes, strict=True)) or [()]
        for number in sorted({0, *(own.index(end(own)) for own in axes for end in (min, max))}):
            operand, _ = self._place(argument, self.scope.binding({THREAD: number}))  # checks the bounds
        for at in positions if operand.dtype.per_byte > 1 else ():
            _require_whole_bytes(operand, at, argument.location)
        if len(set(positions)) == 1:
            return emit.Address(operand.name, positions[0], node.location)
        bits = range((len(positions) - 1).bit_length())
        steps = tuple(tuple(map(sub, positions[1 << bit], positions[0])) for bit in bits)
        address = emit.Address(operand.name, positions[0], node.location, steps)
        if address.list_positions(self.threads) != positions:
            hint = "as in `(thread >> 2) + 8 * (thread & 1)`"
            raise mistake("each bit of `thread` must add a fixed amount here", argument.location, hint)
        return address

    # Arithmetic

    def _is_constant(self, node: syntax.Expr) -> bool:
        match node:
            case syntax.Name(name):
                return name in self.scope.values and name not in self.operands and name not in self.locals
            case syntax.Negation(inner):
                return self._is_constant(inner)
            case syntax.Binary(_, left, right):
                return self._is_constant(right) and self._is_constant(left)
        return isinstance(node, syntax.Number)

    def _number(self, node: syntax.Expr) -> int | float:
        return self.scope.number(node, whole=not _has_fraction(node))

    def _takes_a_type(self, node: syntax.Expr) -> bool:
        match node:
            case syntax.Negation(inner) | syntax.Call("splat", (inner, _)):
                return self._takes_a_type(inner)
            case syntax.Binary(_, left, right):
                return self._takes_a_type(right) and self._takes_a_type(left)
            case syntax.Call(function, arguments) if function in FUNCTIONS:
                return all(map(self._takes_a_type, arguments))
            case syntax.Call():
                return self.is_external(node)
        return self._is_constant(node)

    def _lane_wise(
        self, operator: str, nodes: tuple[syntax.Expr, ...], expected: Vector | None, location: Location
    ) -> emit.Value:
        values = {i: self.value(node) for i, node in enumerate(nodes) if not self._takes_a_type(node)}
        for i, node in enumerate(nodes):
            if i not in values:
                values[i] = self.value(node, next((type_of(value) for value in values.values()), expected))
        return combined(operator, [values[i] for i in range(len(nodes))], location)

    # Calls

    def is_external(self, node: syntax.Call) -> bool:
        return node.function not in _BUILT_IN and not self.scope.is_type(node.function)

    def call(self, node: syntax.Call, result: Vector | None) -> emit.Call:
        if node.function == "asm":
            return check_asm(node, result, lambda operand: self._argument(operand, "asm"), self.has_c)
        prefix, dot, _ = node.function.partition(".")
        if dot and prefix not in ("llvm", "tir"):
            hint = "a name with dots begins with `llvm.` or `tir.`"
            raise mistake(f"unknown function `{node.function}`", node.location, hint)
        if not dot and not self.has_c:
            advice = type_hint(prefix) or 'no C file is used; name one, as in `use "npu.c"`'
            raise self.scope.unknown("function", syntax.Name(prefix, node.location), _BUILT_IN, advice)
        arguments = tuple(self._argument(argument, prefix if dot else "c") for argument in node.arguments)
        return emit.Call(cast(Any, prefix if dot else "c"), node.function, arguments, result, node.location)

    def _argument(self, node: syntax.Expr | syntax.String, kind: str) -> emit.Argument:
        if isinstance(node, syntax.String):
            if kind != "tir" or not (node.text.isascii() and node.text.isidentifier()):
                raise mistake("only a TIR built-in takes a string, and that must be one word", node.location)
            return emit.Word(node.text)
        if isinstance(node, syntax.Call) and node.function == "base":
            expect_arguments(node, 1)
            operand, at = self._place(node.arguments[0])
            if kind != "tir" or at or not operand.memory:
                raise mistake(
                    "`base` takes a whole operand that has an `@`, and only in a `tir.` call", node.location
                )
            return emit.Base(operand.name)
        if isinstance(node, syntax.Call) and node.function == "addr":
            return self._address(node)
        return self.value(node)

    def _built_in(self, node: syntax.Call, expected: Vector | None) -> emit.Value:
        match node.function:
            case "abs" | "min" | "max":
                expect_arguments(node, FUNCTIONS[node.function])
                return self._lane_wise(node.function, node.arguments, expected, node.location)
            case "splat":
                return self._splat(node, expected)
            case "bitcast":
                return self._bitcast(node)
            case "stride":
                return self._stride(node)
            case "addr" | "base":
                raise mistake(f"`{node.function}` can only be an argument of a call", node.location)
            case "slot":
                return self._slot(node, None)
        expect_arguments(node, 1)
        dtype, (argument,) = self.scope.dtype(node.function, node.location), node.arguments
        value = self.value(argument, Vector(dtype) if self._is_constant(argument) else None)
        if type_of(value).dtype == dtype:
            return value
        return emit.Operation("cast", (value,), Vector(dtype, type_of(value).lanes))

    def _splat(self, node: syntax.Call, expected: Vector | None) -> emit.Value:
        expect_arguments(node, 2)
        argument, count = node.arguments[0], self.scope.integer(node.arguments[1])
        if count < 1:
            raise mistake(f"`splat` needs a count of at least 1, not {count}", node.arguments[1].location)
        if expected:
            lanes = 1 if self._is_constant(argument) else max(1, expected.lanes // count)
            expected = Vector(expected.dtype, lanes)
        value = self.value(argument, expected)
        return _repeated(value, _limited(type_of(value).lanes * count, node.location))

    def _bitcast(self, node: syntax.Call) -> emit.Value:
        expect_arguments(node, 2)
        value, wanted = self.value(node.arguments[0]), self.vector(node.arguments[1])
        bits = _bits(type_of(value))
        if isinstance(node.arguments[1], syntax.Name):
            wanted = Vector(wanted.dtype, _limited(max(1, bits // wanted.dtype.bits), node.location))
        if _bits(wanted) != bits:
            message = f"`bitcast` can't turn the {bits} bits of `{type_of(value)}` into `{wanted}`"
            raise mistake(message, node.location)
        return value if wanted == type_of(value) else emit.Operation("bitcast", (value,), wanted)

    def _slot(self, node: syntax.Call, divisor: syntax.Expr | None) -> emit.Slot:
        expect_arguments(node, 1)
        operand, at = self._place(node.arguments[0])
        if not operand.memory:
            hint = f"place it with `@ memory`, or pass `addr({operand.name})`"
            raise mistake(f"`{operand.name}` is not placed, so it has no slot", node.location, hint)
        unit, size = 1, operand.dtype.count_bytes(prod(operand.shape[len(at) :]))
        size = operand.encoding.bytes if operand.encoding else size
        _require_whole_bytes(operand, at, node.arguments[0].location)
        if divisor and (
            (unit := self.scope.integer(divisor)) < 1
            or (size % unit and (any(at) or not self.scope.is_shrunk))
        ):
            message = f"a slot's divisor must divide the tile's {size:,} bytes, and {unit:,} doesn't"
            raise mistake(message, divisor.location)
        return emit.Slot(operand.name, at, unit, Vector(DTYPES["i32"]))

    def _stride(self, node: syntax.Call) -> emit.Stride:
        expect_arguments(node, 1, 2)
        operand, at = self._place(node.arguments[0])
        if at:
            raise mistake("`stride` takes a whole operand", node.arguments[0].location)
        if operand.encoding:
            raise _opaque(operand, node.arguments[0].location)
        axis = self.scope.integer(node.arguments[1]) if node.arguments[1:] else 0
        if not 0 <= axis < len(operand.shape):
            message = f"`{operand.name}` has no axis {axis}"
            raise mistake(message, node.arguments[-1].location, "axes count from 0")
        if axis < len(operand.shape) - 1 and operand.shape[axis] > 1:
            _require_whole_bytes(operand, (*[0] * axis, 1), node.location)
        return emit.Stride(operand.name, axis, Vector(DTYPES["i32"]))


def type_of(value: emit.Value) -> Vector:
    assert value.type, "only a call that is a whole step has no type"
    return value.type


def combined(operator: str, values: list[emit.Value], location: Location) -> emit.Operation:
    """Lane-wise arithmetic. A scalar beside a vector serves every lane."""
    result = max((type_of(value) for value in values), key=lambda type: type.lanes)
    if any(type_of(value) not in (result, Vector(result.dtype)) for value in values):
        types = " and ".join(f"`{type_of(value)}`" for value in values)
        raise mistake(
            f"`{operator}` needs values of the same type, but has {types}",
            location,
            "convert one of them with a cast, such as `i32(x)`",
        )
    if operator in BITWISE and result.dtype.is_float:
        raise mistake(
            f"`{operator}` takes integers, not `{result}`", location, "`bitcast` gives a float's bits"
        )
    return emit.Operation(cast(Any, operator), tuple(_repeated(v, result.lanes) for v in values), result)


def _require_whole_bytes(operand: Operand, at: tuple[int, ...], location: Location) -> None:
    if sum(map(mul, at, operand.strides)) % operand.dtype.per_byte:
        message = f"`{operand.name}{list(at)}` starts inside a byte"
        raise mistake(message, location, f"{operand.dtype.per_byte} elements of `{operand.dtype}` share each")


def _opaque(operand: Operand, location: Location) -> Error:
    hint = f"pass `{'slot' if operand.memory else 'addr'}({operand.name})` to a call"
    return mistake(f"`{operand.name}` is encoded, so it has no elements and no strides", location, hint)


def _matched(value: emit.Value, expected: Vector, location: Location) -> emit.Value:
    if type_of(value) in (expected, Vector(expected.dtype)):
        return _repeated(value, expected.lanes)
    hint = None
    if type_of(value).lanes == expected.lanes:
        hint = f"`{expected.dtype}(...)` converts each lane"
    elif _bits(type_of(value)) == _bits(expected):
        hint = f"`bitcast(..., {expected.dtype})` keeps the bits"
    raise mistake(f"expected `{expected}`, found `{type_of(value)}`", location, hint)


def _constant(number: int | float, expected: Vector | None, location: Location) -> emit.Value:
    vector = expected or Vector(DTYPES["i32" if isinstance(number, int) else "f32"])
    value = fitted(number, vector.dtype, location)
    scalar = emit.Constant(float(value) if vector.dtype.is_float else value, Vector(vector.dtype))
    return _repeated(scalar, vector.lanes)


def _repeated(value: emit.Value, lanes: int) -> emit.Value:
    if lanes == type_of(value).lanes:
        return value
    return emit.Operation("splat", (value,), Vector(type_of(value).dtype, lanes))


def _has_fraction(node: syntax.Expr) -> bool:
    match node:
        case syntax.Negation(inner):
            return _has_fraction(inner)
        case syntax.Binary(_, left, right):
            return _has_fraction(left) or _has_fraction(right)
    return isinstance(node, syntax.Number) and isinstance(node.value, float)


def _bits(vector: Vector) -> int:
    return vector.dtype.bits * vector.lanes


def _limited(lanes: int, location: Location) -> int:
    if lanes > limits.LANES:
        raise mistake(f"this vector has {lanes:,} lanes, and the limit is {limits.LANES:,}", location)
    return lanes


def _known(definition: _T | None) -> _T:
    if definition is None:
        raise Error
    return definition
