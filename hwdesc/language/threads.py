"""The value of a subscript in each thread of a group, where it reads `thread`."""

from functools import lru_cache
from operator import add

from hwdesc.language import syntax
from hwdesc.language.scope import Scope
from hwdesc.model.dtypes import DType

THREAD = "thread"


def tabulate(node: syntax.Expr, scope: Scope, threads: int) -> tuple[int, ...]:
    """A sum is taken term by term, since the terms with `thread` seldom change between a loop's turns."""
    match node:
        case syntax.Binary("+", left, right):
            return tuple(map(add, tabulate(left, scope, threads), tabulate(right, scope, threads)))
    if THREAD not in (names := _find_names(node)):
        return (scope.integer(node),) * threads
    known = tuple((name, scope.values[name]) for name in sorted(names) if name in scope.values)
    return _tabulate_term(node, known, scope.complete, threads)


@lru_cache(maxsize=256)
def _tabulate_term(
    node: syntax.Expr, known: tuple[tuple[str, int | DType | None], ...], complete: bool, threads: int
) -> tuple[int, ...]:
    return tuple(Scope({**dict(known), THREAD: number}, complete).integer(node) for number in range(threads))


def _find_names(node: object) -> set[str]:
    if isinstance(node, syntax.Name):
        return {node.text}
    return {name for part in node for name in _find_names(part)} if isinstance(node, tuple) else set()
