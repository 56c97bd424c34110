"""Checks `any`, and keeps the text that depends on a size, to check it again with each call's."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from hwdesc.errors import Error
from hwdesc.language import limits, syntax
from hwdesc.language.report import Hopeless, Report, mistake
from hwdesc.language.scope import COMPARATORS, Scope
from hwdesc.model.chip import Size
from hwdesc.model.sizes import cap_sizes

_T = TypeVar("_T")


@dataclass(frozen=True)
class Template(Generic[_T]):
    """`check` reads a piece of text in a scope that has the sizes. A mistake rules those out."""

    check: Callable[[Scope, Report], _T]
    scope: Scope
    _instances: dict[tuple[Size, ...], _T | None] = field(default_factory=dict, compare=False)

    def __call__(self, sizes: tuple[Size, ...]) -> _T | None:
        if sizes not in self._instances:
            report, found = Report(), None
            with suppress(Error, Hopeless):
                found = self.check(bind_sizes(self.scope, sizes), report)
            self._instances[sizes] = None if report.failures else found
        return self._instances[sizes]

    def check_ends(self, sizes: tuple[Size, ...], report: Report) -> None:
        """Raises the mistakes of the first smaller sizes that have any. The caller checks the largest."""
        for smaller in _list_smaller(sizes):
            own = Report()
            with suppress(Hopeless), own.recovering():
                self.check(bind_sizes(self.scope, smaller), own)
            report.expanded += own.expanded
            if own.failures:
                where = " and ".join(f"`{size.name}` is {size.value}" for size in smaller)
                raise Error(
                    *(replace(one, message=f"{one.message}, where {where}") for one in own.diagnostics)
                )


def bind_sizes(scope: Scope, sizes: Sequence[Size]) -> Scope:
    is_largest = all(size.value == size.most for size in sizes)
    return scope.binding({size.name: size.value for size in sizes})._replace(is_shrunk=not is_largest)


def check_sizes(node: syntax.Instr, scope: Scope) -> tuple[Size, ...]:
    """The sizes of an instruction's `any` clauses, as large as its `assume`s let them all be."""
    sizes: dict[str, Size] = {}
    extents = {name for operand in node.operands for name in _list_names(operand.type)}
    for bounds in (one for clause in node.clauses if isinstance(clause, syntax.Any) for one in clause.sizes):
        size, location = _check_bounds(bounds, scope), bounds[0].right.location
        if size.name in sizes or size.name in scope.values or scope.is_type(size.name):
            raise scope.refuse_name(syntax.Name(size.name, location))
        if size.name not in extents:
            hint = f"as in `x: i8[4, {size.name}]`"
            raise mistake(f"no operand's shape uses the size `{size.name}`", location, hint)
        if len(sizes) == limits.SIZES:
            raise mistake(f"an instruction has at most {limits.SIZES} sizes", location)
        sizes[size.name] = size
    largest = cap_sizes(
        tuple(sizes.values()), sizes, lambda own: not find_excess(node, bind_sizes(scope, own))
    )
    if largest is None:
        least = bind_sizes(scope, [size._replace(value=size.least) for size in sizes.values()])
        raise find_excess(node, least) or Error()
    return largest


def limits_sizes(comparison: syntax.Comparison, node: syntax.Instr) -> bool:
    """Whether a part of an `assume` is about the `any` sizes, and not about an operand's values."""
    names = set(_list_names(comparison))
    is_sum = any(isinstance(side, syntax.Call) and side.function == "sum" for side in comparison)
    about_values = is_sum or any(operand.name.text in names for operand in node.operands)
    return not about_values and not names.isdisjoint(_list_names(_list_sizes(node)))


def find_excess(node: syntax.Instr, scope: Scope) -> Error | None:
    """The mistake of the first `assume` that the scope's sizes break."""
    clauses = (clause for clause in node.clauses if isinstance(clause, syntax.Assume))
    for comparison in (one for clause in clauses for one in clause.comparisons if limits_sizes(one, node)):
        left, comparator, right, location = comparison
        if not COMPARATORS[comparator](scope.number(left), scope.number(right)):
            hint = "an `assume` may only bound sizes from above, as in `assume H * W * C <= 4096`"
            return mistake("this `assume` rules out small sizes", location, hint)
    return None


def _list_sizes(node: syntax.Instr) -> tuple[syntax.Expr, ...]:
    return tuple(
        bounds[0].right for one in node.clauses if isinstance(one, syntax.Any) for bounds in one.sizes
    )


def list_values(node: syntax.Instr, type: syntax.Expr, scope: Scope) -> tuple[int, ...]:
    """The values of the sizes that stand in an operand's type, in the order of the `any` clauses."""
    used = set(_list_names(type))
    return tuple(scope.integer(name) for name in _list_sizes(node) if used.issuperset(_list_names(name)))


def _check_bounds(bounds: Sequence[syntax.Comparison], scope: Scope) -> Size:
    low, high = bounds[0], bounds[-1]
    if len(bounds) != 2 or not isinstance(low.right, syntax.Name) or {low[1], high[1]} - {"<", "<="}:
        raise mistake("`any` takes a name between two bounds", low.location, "as in `any 1 <= C <= 64`")
    least = scope.integer(low.left) + (low.comparator == "<")
    most = scope.integer(high.right) - (high.comparator == "<")
    if least < 1:
        raise mistake(f"a size must be at least 1, but this allows {least}", low.left.location)
    if least > most:
        raise mistake(f"the least size, {least}, is above the greatest, {most}", high.right.location)
    return Size(low.right.text, least, most, most)


def _list_smaller(sizes: tuple[Size, ...]) -> Iterator[tuple[Size, ...]]:
    for size in (size for size in sizes if size.least < size.value):
        yield tuple(one._replace(value=one.value - (one == size)) for one in sizes)
    yield tuple(size._replace(value=size.least) for size in sizes)


def _list_names(node: object) -> Iterator[str]:
    if isinstance(node, syntax.Name):
        yield node.text
    elif isinstance(node, tuple):
        yield from (name for part in node for name in _list_names(part))
