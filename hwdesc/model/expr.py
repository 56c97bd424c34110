"""The one statement form: the meaning of an instruction, of a workload's stages and of a network's nodes.

An operator, a number and a cast each work in one type, to which their arguments are converted first. In
descriptions and workload files that is the statement's type. In a network each part names its own: see
`typed`. `hwdesc.reference` computes a statement, and `hwdesc.tir` writes it as TIR.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil, prod
from operator import is_not
from typing import Any, Literal

from hwdesc.model.dtypes import DTYPES, DType, Interval
from hwdesc.model.tensors import Access, Affine, Tensor

# Integers wrap. A division by 0 gives 0, and a shift by a count outside the type's bits shifts all out.
ARITHMETIC = "+", "-", "*", "neg", "abs", "min", "max"
DIVISIONS = "/", "%", "//", "mod"  # the first two round an integer quotient towards 0, and the others down
BITWISE = "&", "|", "^", "~", "<<", ">>", "popcount"
# The shifts round to nearest, with a tie up, as Arm's do, or away from 0, as TFLite's does. The high half is
# that of the product, or of twice the product, which saturates, as in Arm's SQDMULH and SQRDMULH.
FIXED_POINT = (
    "rounding_shift",
    "rounding_shift_away",
    "high_multiply",
    "doubling_high_multiply",
    "rounding_high_multiply",
)
ROUNDINGS = "round", "floor", "ceil", "trunc"  # `round` takes ties to even
COMPARISONS = "==", "!=", "<", "<="  # which give a truth value
CHOICES = "select", "guard"  # by a truth value; the side that a guard doesn't take may read outside a tensor
# `maxnum` and `minnum` pass over a NaN. `bitcast` takes its argument's bits as they are.
EXACT = (
    *ARITHMETIC,
    *DIVISIONS,
    *BITWISE,
    *FIXED_POINT,
    *ROUNDINGS,
    *COMPARISONS,
    *CHOICES,
    "maxnum",
    "minnum",
    "sqrt",
    "bitcast",
)
FUNCTIONS = (  # whose last bits depend on who computes them
    *("exp", "log", "log1p", "pow", "sigmoid", "erf"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
)

LOOKUP = "lookup"  # a table's `Load` as the detector sees it: the `whole` table, then the `values`
INDEX = DTYPES["i64"]  # in which subscripts are computed

COMMUTATIVE = "+", "*", "min", "max", "&", "|", "^", "==", "!=", *FIXED_POINT[2:]

Combiner = Literal["=", "+=", "max=", "min=", "maxnum=", "minnum="]


@dataclass(frozen=True)
class Number:
    value: int | float
    dtype: DType | None = None

    def __str__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True)
class Apply:
    """One of the `EXACT` operators or of the `FUNCTIONS`."""

    operator: str
    arguments: tuple[Expr, ...]
    dtype: DType | None = None

    def __str__(self) -> str:
        if self.operator == LOOKUP and isinstance(table := self.arguments[0], Access):
            return f"{table.tensor}[{', '.join(map(str, fill_entries(table, self.arguments[1:])))}]"
        if self.operator in _PREFIXES:
            return f"{_PREFIXES[self.operator]}{_bracket(self.arguments[0], _TIGHTEST)}"
        if (level := _PRECEDENCE.get(self.operator)) is None:
            return f"{self.operator}({', '.join(map(str, self.arguments))})"
        left, right = self.arguments
        return f"{_bracket(left, level)} {self.operator} {_bracket(right, level + 1)}"


@dataclass(frozen=True)
class Cast:
    """Converts from `source` as C does, but a float saturates, and NaN becomes 0."""

    dtype: DType
    value: Expr
    source: DType | None = None

    def __str__(self) -> str:
        return f"{self.dtype}({self.value})"


@dataclass(frozen=True)
class Load:
    """An element at any subscripts, such as quotients or values that were read.

    It carries its tensor, whose shape may be another view of the same row-major elements.
    """

    tensor: Tensor
    subscripts: tuple[Expr, ...]

    @property
    def is_table(self) -> bool:
        """Whether a subscript reads an access. Each then counts as inside, or gives the tensor's `pad`."""
        return any(isinstance(node, Access) for node in walk(*self.subscripts))

    @property
    def values(self) -> tuple[Expr, ...]:
        """The subscripts that aren't affine."""
        return tuple(one for one in self.subscripts if not isinstance(one, Affine))

    @property
    def whole(self) -> Access:
        """An access with an index over all the entries of each axis that is read at a value."""
        name = self.tensor.name
        subscripts = (
            one if isinstance(one, Affine) else Affine.from_index(f"{_ENTRY}{name}.{axis}")
            for axis, one in enumerate(self.subscripts)
        )
        return Access(name, tuple(subscripts))

    def __str__(self) -> str:
        return self.tensor.name + f"[{', '.join(map(str, self.subscripts))}]" * bool(self.subscripts)


@dataclass(frozen=True)
class Foreign:
    """The whole value of a stage in a user's own `PrimFunc`, where the language can't say that.

    `source` is a serialized TIR expression that `hwdesc.tir` rebuilds, and `text` is how it prints.
    `accesses` are its affine reads within bounds, and `gathers` the tensors that it reads in any other way.
    """

    source: str
    text: str
    accesses: tuple[Access, ...]
    gathers: tuple[str, ...] = ()

    def __str__(self) -> str:
        return self.text


Expr = Access | Load | Affine | Number | Apply | Cast | Foreign  # an `Affine` is an i64

_LEVELS = COMPARISONS, ("|",), ("^",), ("&",), ("<<", ">>"), ("+", "-"), ("*", "/", "//", "%")
_PRECEDENCE = {operator: level for level, operators in enumerate(_LEVELS) for operator in operators}
_PREFIXES = {"neg": "-", "~": "~"}
_TIGHTEST = len(_LEVELS)
_ENTRY = "entry."  # no description can spell such an index


def is_entry(index: str | None) -> bool:
    """Whether it runs over a table's entries, of which one is chosen. It adds no points and no terms."""
    return bool(index and index.startswith(_ENTRY))


def fill_entries(whole: Access, values: Iterable[Expr]) -> tuple[Expr, ...]:
    """A table's subscripts, with these values in place of its entries."""
    given = iter(values)
    return tuple(next(given) if is_entry(one.plain) else one for one in whole.subscripts)


def _bracket(expr: Expr, level: int) -> str:
    is_looser = isinstance(expr, Apply) and _PRECEDENCE.get(expr.operator, _TIGHTEST) < level
    return f"({expr})" if is_looser or (isinstance(expr, Affine) and not expr.plain) else str(expr)


def parts(expr: Expr) -> tuple[Expr, ...]:
    match expr:
        case Apply(_, children) | Load(_, children) | Foreign(accesses=children):
            return children
        case Cast(_, value):
            return (value,)
    return ()


def walk(*roots: Expr) -> Iterator[Expr]:
    """Every node, parents first and left to right."""
    waiting = list(reversed(roots))
    while waiting:
        yield (expr := waiting.pop())
        waiting += reversed(parts(expr))


def accesses(expr: Expr) -> tuple[Access, ...]:
    """The distinct accesses, from left to right."""
    return tuple(dict.fromkeys(node for node in walk(expr) if isinstance(node, Access)))


def rewrite(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """The tree with `change` applied to each node, after its parts. A `Foreign` keeps accesses."""
    return change(with_parts(expr, tuple([rewrite(part, change) for part in parts(expr)])))


def rewrite_in(dtype: DType, expr: Expr, change: Callable[[Expr, DType], Expr]) -> Expr:
    """As `rewrite` of a value that is computed in `dtype`. `change` is told each node's type."""
    is_read = isinstance(expr, Load) or (isinstance(expr, Apply) and expr.operator == LOOKUP)
    inner = tuple([rewrite_in(INDEX if is_read else dtype, part, change) for part in parts(expr)])
    return change(with_parts(expr, inner), dtype)


def with_parts(expr: Expr, new: tuple[Any, ...]) -> Expr:
    if not any(map(is_not, parts(expr), new)):
        return expr
    match expr:
        case Apply():
            return Apply(expr.operator, new, expr.dtype)
        case Load():
            return Load(expr.tensor, new)
        case Cast():
            return Cast(expr.dtype, new[0], expr.source)
    assert isinstance(expr, Foreign)
    return replace(expr, accesses=new)


def substitute(expr: Expr, change: Callable[[Access], Expr]) -> Expr:
    """The tree with each access replaced."""
    return rewrite(expr, lambda node: change(node) if isinstance(node, Access) else node)


@dataclass(frozen=True)
class Statement:
    """`target combiner value`, for every value of the indices.

    The target's subscripts are distinct plain indices. `extents` lists those first, in the same order,
    then the reduction's. The value is computed in `dtype`, converted to the target's type, and
    combined there.
    """

    target: Access
    combiner: Combiner
    value: Expr
    dtype: DType
    extents: Mapping[str, int]

    @property
    def parallel(self) -> tuple[str, ...]:
        return self.target.indices

    @property
    def reduction(self) -> tuple[str, ...]:
        return tuple(self.extents)[len(self.target.subscripts) :]

    @cached_property
    def reads(self) -> tuple[Access, ...]:
        return accesses(self.value)

    @cached_property
    def loads(self) -> list[Load]:
        return [node for node in walk(self.value) if isinstance(node, Load)]

    @cached_property
    def tables(self) -> list[Load]:
        return [load for load in self.loads if load.is_table]

    @property
    def entries(self) -> dict[str, int]:
        """The extents of the indices that its `whole` tables have besides its own."""
        axes = (zip(table.whole.subscripts, table.tensor.shape, strict=True) for table in self.tables)
        return {str(one.plain): extent for own in axes for one, extent in own if is_entry(one.plain)}

    @property
    def gathers(self) -> tuple[str, ...]:
        """The tensors that it reads otherwise than through an access."""
        if isinstance(self.value, Foreign):
            return self.value.gathers
        return tuple(load.tensor.name for load in self.loads)

    @property
    def tensors_read(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*(access.tensor for access in self.reads), *self.gathers)))

    @cached_property
    def is_in_language(self) -> bool:
        """Whether a description could say it, so that an instruction may match. A typed value can't."""
        match self.value:
            case Number(dtype=None) | Apply(dtype=None) | Cast(source=None) | Access():
                return True
        return isinstance(self.value, Load) and self.value.is_table

    def truncates(self, written: DType) -> bool:
        """Whether it turns a float into an integer or a narrow float, where a last bit changes much."""
        casts = (node.dtype for node in walk(self.value) if isinstance(node, Cast))
        is_coarse = any(not dtype.is_float or dtype.is_narrow for dtype in (written, *casts))
        return self.is_in_language and self.dtype.is_float and is_coarse

    @property
    def points(self) -> int:
        """How often the value is computed."""
        return prod(extent for index, extent in self.extents.items() if not is_entry(index))

    @property
    def terms(self) -> int:
        """How many values each result combines."""
        return prod(self.extents[index] for index in self.reduction if not is_entry(index))

    def __hash__(self) -> int:
        return hash((self.target, self.combiner, self.value, self.dtype, tuple(self.extents.items())))

    def __str__(self) -> str:
        return f"{self.target} {self.combiner} {self.value}"


def saturate(value: Expr, source: DType, target: DType) -> Cast:
    """Clamps a value of the language to the finite values of `target`, and narrows it."""
    low, high = target.lowest, target.largest
    if source.values.low < low >= -source.largest:
        value = Apply("max", (value, Number(low if source.is_float else ceil(low))))
    if source.values.high > high <= source.largest:
        value = Apply("min", (value, Number(high if source.is_float else int(high))))
    return Cast(target, value)


def compute_fixed_point(operator: str, dtype: DType, left: Any, right: Any) -> Any:
    """One of the `FIXED_POINT` operators, on integers or on arrays that are wide enough for a product.

    A shift's count is clamped to the type's bit positions, and a shift needs no more bits than the type's.
    """

    def cap(value: Any, most: int) -> Any:
        return value - (value - most) * (value > most)

    if operator.startswith("rounding_shift"):
        count = cap(right * (right > 0), dtype.bits - 1)
        mask, is_lowered = ~(-1 << count), operator.endswith("away") & (left < 0)
        return (left >> count) + (left & mask > (mask >> 1) + is_lowered)
    if operator == "high_multiply":
        return left * right >> dtype.bits
    half = 1 << dtype.bits - 2 if operator == "rounding_high_multiply" else 0
    return cap(left * right + half >> dtype.bits - 1, int(dtype.values.high))


def identity(combiner: Combiner, dtype: DType) -> float:
    """What a reduction starts from."""
    values: Interval = dtype.values
    return {"max": values.low, "min": values.high}.get(combiner[:3], 0)
