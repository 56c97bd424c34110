"""Checks an index equation: its accesses, the extent of each index, and the type that it is computed in.

Instructions and workloads share these rules, and each adds its own.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Protocol, cast

from hwdesc.errors import Error, Location, suggest
from hwdesc.language import limits, syntax
from hwdesc.language.report import Report, counted, listed, mistake
from hwdesc.language.scope import COMPARATORS, FUNCTIONS, Scope, expect_arguments, fitted, type_hint
from hwdesc.model import expr
from hwdesc.model.dtypes import DTYPES, DType
from hwdesc.model.expr import Apply, Cast, Combiner, Expr, Load, Number, Statement, saturate
from hwdesc.model.tensors import Access, Affine, Tensor

_FUNCTIONS = {**FUNCTIONS, "popcount": 1, "round": 1, "select": 3, **dict.fromkeys(expr.FIXED_POINT, 2)}
STATEMENT_FUNCTIONS = (*_FUNCTIONS, "saturate")
_NARROWING = ">>", "/", "rounding_shift", "rounding_shift_away", "saturate"  # high bits reach their result


class Array(Protocol):
    """An operand or a tensor."""

    @property
    def dtype(self) -> DType: ...
    @property
    def shape(self) -> tuple[int, ...]: ...


class Place(NamedTuple):
    """An access, and where it and each of its subscripts were written. A table has 0 on its `entry_axes`."""

    access: Access
    location: Location
    subscripts: tuple[Location, ...]
    entry_axes: tuple[int, ...] = ()

    @property
    def is_table(self) -> bool:
        return bool(self.entry_axes)


class Equation:
    """The checks of one statement, in two steps: the accesses on construction, and then `statement`.

    `noun` is what messages call the `arrays`. One that is `None` was declared with a mistake.
    """

    def __init__(
        self,
        node: syntax.Statement,
        arrays: Mapping[str, Array | None],
        noun: str,
        scope: Scope,
        report: Report,
    ) -> None:
        self._node, self._arrays, self._noun, self._scope, self._report = node, arrays, noun, scope, report
        self._types: dict[str, Array] = {}
        self._has_fraction = False
        self._computed_with: set[DType] = set()  # which leaves out what only subscripts read
        self._casts: set[DType] = set()
        self._narrows = False
        self._depth = 0  # of tables around the node at hand
        self.places: list[Place] = []  # the written access, then the reads
        failures = report.failures
        with report.recovering():
            self._target(node.target)
        self._reads(node.value)
        if report.failures > failures:
            raise Error

    def statement(self, given: Mapping[str, tuple[int, Location]]) -> Statement:
        """`given` holds extents for the indices that never stand alone."""
        failures = self._report.failures
        target = self.places[0].access
        extents = self._extents(given)
        written = self._types[target.tensor].dtype
        self._dtype = statement_type(written, self._computed_with)
        if self._has_fraction and not self._dtype.is_float:
            self._dtype = DTYPES["f32"]
        wider = {one for one in self._casts if one.width > self._dtype.width and one.bits >= self._dtype.bits}
        if wider and self._narrows:
            self._dtype = statement_type(written, wider)
        self._next_read = iter(self.places[1:])
        value = self._value(self._node.value)
        if self._dtype != written and not (isinstance(value, Cast) and value.dtype == written):
            message = f"the value is computed in `{self._dtype}`, but `{target.tensor}` holds `{written}`"
            self._report.add(
                mistake(message, self._node.location, f"put the whole value in `{written}(...)`")
            )
        if self._report.failures > failures:
            raise Error
        return Statement(target, cast(Combiner, self._node.combiner), value, self._dtype, extents)

    # Accesses

    def _target(self, node: syntax.Expr) -> None:
        if not isinstance(node, syntax.Name | syntax.Subscripted):
            raise mistake(f"the left side must be one element of the written {self._noun}", node.location)
        self._access(node)
        _require_plain(self.places[0])

    def _reads(self, node: syntax.Expr) -> None:
        match node:
            case syntax.Name(name) if name in self._scope.values and name not in self._arrays:
                pass
            case syntax.Name() | syntax.Subscripted():
                with self._report.recovering():
                    self._access(node)
            case syntax.Number(value):
                self._has_fraction |= value != int(value) and not self._depth
            case syntax.Negation(value):
                self._reads(value)
            case syntax.Binary(operator, left, right):
                self._narrows |= operator in _NARROWING and not self._depth
                self._reads(left)
                self._reads(right)
            case syntax.Call(function, arguments):
                if self._scope.is_type(function) and not self._depth:
                    self._casts.add(self._scope.dtype(function, node.location))
                self._narrows |= function in _NARROWING and not self._depth
                for argument in arguments[:1] if function == "saturate" else arguments:
                    self._reads(argument)

    def _access(self, node: syntax.Name | syntax.Subscripted) -> None:
        name, subscripts = (node.text, ()) if isinstance(node, syntax.Name) else (node.name, node.subscripts)
        if name not in self._arrays:
            if isinstance(node, syntax.Name):
                advice = (
                    "an index can't be used as a value"
                    + "; give the table a separate axis for the index" * bool(self._depth)
                )
                raise self._scope.unknown("name", node, self._arrays, advice)
            raise mistake(f"unknown {self._noun} `{name}`", node.location, suggest(name, [*self._arrays]))
        if (array := self._arrays[name]) is None:
            raise Error
        if len(subscripts) != len(array.shape):
            axes, found = counted(len(array.shape), "axis", "axes"), counted(len(subscripts), "subscript")
            raise mistake(f"`{name}` has {axes}, but here it has {found}", node.location)
        if self._depth and array.dtype.is_float:
            hint = "convert it in a statement of its own"
            raise mistake(f"a subscript takes integers, and `{name}` is `{array.dtype}`", node.location, hint)
        values = tuple(axis for axis, one in enumerate(subscripts) if _reads_element(one))
        at = tuple(Affine() if axis in values else self._affine(one) for axis, one in enumerate(subscripts))
        self._types[name] = array
        self._computed_with |= set() if self._depth else {array.dtype}
        self.places.append(
            Place(Access(name, at), node.location, tuple(s.location for s in subscripts), values)
        )
        self._depth += 1
        for axis in values:
            self._reads(subscripts[axis])
        self._depth -= 1

    def _affine(self, node: syntax.Expr) -> Affine:
        match node:
            case syntax.Name(name) if name not in self._scope.values:
                return Affine.from_index(name)
            case syntax.Name() | syntax.Number():
                result = Affine((), self._scope.integer(node))
            case syntax.Negation(value):
                result = Affine().plus(self._affine(value), -1)
            case syntax.Binary("+" | "-" as operator, left, right):
                result = self._affine(left).plus(self._affine(right), 1 if operator == "+" else -1)
            case syntax.Binary("*", left, right):
                factor, other = sorted((self._affine(left), self._affine(right)), key=lambda a: len(a.terms))
                if factor.terms:
                    raise mistake("a subscript can't multiply two indices", node.location)
                result = Affine().plus(other, factor.offset)
            case _:
                raise mistake("a subscript is made of indices and whole numbers, with `+ - *`", node.location)
        if any(abs(n) > limits.TENSOR_ELEMENTS for n in (result.offset, *dict(result.terms).values())):
            raise mistake("a number in a subscript must be below 2^31", node.location)
        return result

    # Extents

    def _extents(self, given: Mapping[str, tuple[int, Location]]) -> dict[str, int]:
        first_use: dict[str, Location] = {}
        alone: dict[str, tuple[int, Location, str]] = {}
        disputed = set()
        for access, _, locations, _ in self.places:
            shape = self._types[access.tensor].shape
            for subscript, extent, location in zip(access.subscripts, shape, locations, strict=True):
                for index in subscript.indices:
                    first_use.setdefault(index, location)
                if (plain := subscript.plain) is None or plain in disputed:
                    continue
                known, there, other = alone.setdefault(plain, (extent, location, access.tensor))
                if known != extent:
                    disputed.add(plain)
                    message = (
                        f"index `{plain}` has extent {extent} in `{access.tensor}`, but {known} in `{other}`"
                    )
                    self._report.add(mistake(message, location, related=(f"it is {known} here", there)))
        extents = {}
        for index, location in first_use.items():
            with self._report.recovering():
                extents[index] = self._extent(index, location, alone.get(index), given.get(index))
        return extents

    def _extent(
        self,
        index: str,
        location: Location,
        alone: tuple[int, Location, str] | None,
        given: tuple[int, Location] | None,
    ) -> int:
        if self._node.combiner == "=" and index not in self.places[0].access.indices:
            hint = "to reduce over it, write `+=`, `max=` or `min=`"
            raise mistake(f"index `{index}` is missing on the left of `=`", location, hint)
        if alone and given and alone[0] != given[0]:
            message = f"index `{index}` is given extent {given[0]}, but has {alone[0]} in `{alone[2]}`"
            raise mistake(message, given[1], related=(f"it is {alone[0]} here", alone[1]))
        if known := alone or given:
            return known[0]
        hint = f"give it as `extents: {{{index}: 3}}`"
        raise mistake(f"index `{index}` is never a whole subscript, so its extent is unknown", location, hint)

    # Values

    def _value(self, node: syntax.Expr) -> Expr:
        match node:
            case syntax.Name(name) if name not in self._arrays:
                return self._number(node)
            case syntax.Negation(syntax.Name(name)) if name not in self._arrays:
                return self._number(node)
            case syntax.Number():
                return self._number(node)
            case syntax.Name() | syntax.Subscripted():
                place = next(self._next_read)
                return self._table(place, node) if place.is_table else place.access
            case syntax.Negation(value):
                return Apply("neg", (self._value(value),))
            case syntax.Binary(operator, left, right):
                if operator in COMPARATORS:
                    hint = "as in `select(x < y, a, b)`"
                    self._report.add(
                        mistake(
                            "a comparison can only be the first argument of `select`", node.location, hint
                        )
                    )
                return self._apply(operator, (self._value(left), self._value(right)), node.location)
        given = [argument for argument in node.arguments if not isinstance(argument, syntax.String)]
        values = given[:1] if node.function == "saturate" else given
        tests = values[:1] if node.function == "select" else []
        arguments = (*map(self._test, tests), *map(self._value, values[len(tests) :]))
        with self._report.recovering():
            return self._call(node, arguments)
        return Cast(self._types[self.places[0].access.tensor].dtype, Number(0))  # causes no further mistake

    def _table(self, place: Place, node: syntax.Expr) -> Load:
        assert isinstance(node, syntax.Subscripted)
        outer, self._dtype, self._depth = self._dtype, expr.INDEX, self._depth + 1
        subscripts = tuple(
            self._value(node.subscripts[axis]) if axis in place.entry_axes else one
            for axis, one in enumerate(place.access.subscripts)
        )
        self._dtype, self._depth = outer, self._depth - 1
        array = self._types[node.name]
        return Load(
            array if isinstance(array, Tensor) else Tensor(node.name, array.dtype, array.shape), subscripts
        )

    def _test(self, node: syntax.Expr) -> Expr:
        if not isinstance(node, syntax.Binary) or node.operator not in COMPARATORS:
            hint = "as in `select(x < y, a, b)`"
            self._report.add(
                mistake("the first argument of `select` must be a comparison", node.location, hint)
            )
            return self._value(node)
        sides = self._value(node.left), self._value(node.right)
        is_mirrored = node.operator.startswith(">")
        return Apply(node.operator.replace(">", "<"), sides[::-1] if is_mirrored else sides)

    def _call(self, node: syntax.Call, arguments: tuple[Expr, ...]) -> Expr:
        if node.function in _FUNCTIONS:
            expect_arguments(node, _FUNCTIONS[node.function])
            if node.function == "select" and (chosen := _choose_branch(*arguments)):
                return chosen
            return self._apply(node.function, arguments, node.location)
        if node.function == "saturate":
            expect_arguments(node, 2)
            if not isinstance(named := node.arguments[1], syntax.Name):
                raise mistake("expected a type", named.location, "as in `saturate(x, i8)`")
            return saturate(arguments[0], self._dtype.computed, self._scope.dtype(*named))
        if self._scope.is_type(node.function):
            expect_arguments(node, 1)
            return Cast(self._scope.dtype(node.function, node.location), arguments[0])
        hint = suggest(node.function, STATEMENT_FUNCTIONS) or type_hint(node.function)
        advice = f"a statement has {listed(STATEMENT_FUNCTIONS)}, and casts such as `i16(x)`"
        raise mistake(f"unknown function `{node.function}`", node.location, hint or advice)

    def _apply(self, operator: str, arguments: tuple[Expr, ...], location: Location) -> Expr:
        if self._dtype.is_float and operator in (*expr.BITWISE, *expr.FIXED_POINT):
            message = f"`{operator}` takes integers, but this statement is computed in `{self._dtype}`"
            self._report.add(mistake(message, location, "give the integer steps a statement of their own"))
        elif self._dtype.bits > 32 and operator.endswith("high_multiply"):
            self._report.add(mistake(f"`{operator}` takes up to 32 bits, not `{self._dtype}`", location))
        return Apply(operator, arguments)

    def _number(self, node: syntax.Expr) -> Number:
        with self._report.recovering():
            value = node.value if isinstance(node, syntax.Number) else self._scope.integer(node)
            hint = f"the statement is computed in `{self._dtype}`, the widest type that it reads or writes"
            hint = f"a subscript is computed in `{self._dtype}`" if self._depth else hint
            dtype = self._dtype.computed if self._dtype.is_narrow else self._dtype
            return Number(fitted(value, dtype, node.location, hint))
        return Number(0)


def statement_type(written: DType, read: Iterable[DType]) -> DType:
    """The widest type. Of equals: the written one, else the unsigned one, else a float that holds both."""
    types = {written, *read}
    width = max(dtype.width for dtype in types)
    widest = [dtype for dtype in types if dtype.width == width]
    if written in widest:
        return written
    if len(widest) == 1:
        return widest[0]
    return next((dtype for dtype in widest if dtype.kind == "unsigned"), DTYPES["f32"])


def _choose_branch(test: Expr, first: Expr, second: Expr) -> Expr | None:
    """The branch that a test of two numbers takes, as in a family's mode, unless an operand would be lost."""
    match test:
        case Apply(comparator, (Number(left), Number(right))) if comparator in COMPARATORS:
            chosen, other = (first, second) if COMPARATORS[comparator](left, right) else (second, first)
            reads = (one for one in expr.walk(other) if isinstance(one, Access | Load))
            return chosen if set(expr.walk(chosen)).issuperset(reads) else None
    return None


def _reads_element(node: object) -> bool:
    """Whether a subscript is a value. A bare name is an index, even if a scalar has the same."""
    return isinstance(node, syntax.Subscripted) or (
        isinstance(node, tuple) and any(map(_reads_element, node))
    )


def _require_plain(place: Place) -> None:
    """Refuses an access unless its subscripts are distinct plain indices."""
    if place.is_table:
        location = place.subscripts[place.entry_axes[0]]
        raise mistake("a written subscript must be a plain index, and not a value", location)
    for subscript, location in zip(place.access.subscripts, place.subscripts, strict=True):
        if subscript.plain is None:
            raise mistake(f"a written subscript must be a plain index, but this is `{subscript}`", location)
    require_distinct(place)


def require_distinct(place: Place) -> None:
    """Refuses an access that has one index in two subscripts."""
    seen: set[str] = set()
    for subscript, location in zip(place.access.subscripts, place.subscripts, strict=True):
        if twice := seen.intersection(subscript.indices):
            raise mistake(f"index `{min(twice)}` subscripts `{place.access.tensor}` twice", location)
        seen.update(subscript.indices)
