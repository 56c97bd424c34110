"""The sizes that a user asks a model to be compiled for."""

from collections.abc import Mapping, Sequence
from itertools import product
from math import prod
from typing import Any

import numpy as np

import hwdesc
from hwdesc.errors import Diagnostic

MOST_SIZES = 16

Dims = Mapping[str, int | Sequence[int]] | Sequence[Mapping[str, int | Sequence[int]]]


def list_sizes(dims: Dims | None) -> list[dict[str, int]]:
    """Each mapping stands for every combination of its lists. A reader checks the numbers in them."""
    given = [dims or {}] if dims is None or isinstance(dims, Mapping) else dims
    if not _is_list(given) or not len(given) or not all(isinstance(one, Mapping) for one in given):
        raise hwdesc.Error("`dims` must map names to sizes, or be a list of such mappings")
    choices: list[dict[str, Any]] = [
        {name: own if _is_list(own) else [own] for name, own in one.items()} for one in given
    ]
    if empty := [name for one in choices for name, own in one.items() if not len(own)]:
        raise hwdesc.Error(f"dimension `{empty[0]}` has an empty list of sizes")
    if (count := sum(prod(map(len, one.values())) for one in choices)) > MOST_SIZES:
        hint = "several lists give every combination of their sizes"
        raise hwdesc.Error(Diagnostic(f"a model can have {MOST_SIZES} sizes, not {count:,}", hint=hint))
    found = [dict(zip(one, own, strict=True)) for one in choices for own in product(*one.values())]
    return [size for at, size in enumerate(found) if size not in found[:at]]


def take_one(dims: Dims | None, taker: str) -> dict[str, int]:
    first, *others = list_sizes(dims)
    if others:
        name = next(name for name in first | others[0] if first.get(name) != others[0].get(name))
        hint = "only a model that Python calls or `unicox.load` opens can have several"
        raise hwdesc.Error(Diagnostic(f"{taker} takes one size for `{name}`", hint=hint))
    return first


def _is_list(given: Any) -> bool:
    return isinstance(given, list | tuple | range) or (isinstance(given, np.ndarray) and given.ndim == 1)
