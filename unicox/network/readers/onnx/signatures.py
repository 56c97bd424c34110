"""Checks the nodes for which ONNX has no schema, by the signatures of their converters.

Such a converter takes the `Context`, then the node's inputs, and its attributes as keywords. It gives a list.
"""

import inspect
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any, get_args

from tvm import relax

import hwdesc
from unicox.network.readers.onnx.converter import Attributes, Context, Value, shape_of

CONTRIBUTED = "com.microsoft"


def check_calls(function: Callable[..., Sequence[Value]]) -> Callable[..., Value]:
    """The function as a converter that refuses, by name, what it doesn't take or is missing."""
    parameters = [*inspect.signature(function).parameters.values()][1:]
    keywords = {one.name: one for one in parameters if one.kind == one.KEYWORD_ONLY}
    inputs = [one for one in parameters if one.name not in keywords]

    def convert(ctx: Context, attributes: Attributes, *given: Value) -> Value:
        if unknown := [name for name in attributes if name not in keywords]:
            raise hwdesc.Error(f"its attribute `{unknown[0]}` is not supported")
        if any(value is not None for value in given[len(inputs) :]):
            raise hwdesc.Error(f"more than {len(inputs)} inputs are not supported")
        given = given[: len(inputs)]
        pairs = *zip_longest(inputs, given), *((one, attributes.get(one.name)) for one in keywords.values())
        if missing := [one.name for one, value in pairs if value is None and _is_required(one)]:
            raise hwdesc.Error(f"it has no `{missing[0]}`")
        return relax.Tuple(list(map(ctx.builder.normalize, function(ctx, *given, **attributes))))

    return convert


def _is_required(parameter: inspect.Parameter) -> bool:
    return parameter.default is parameter.empty and type(None) not in get_args(parameter.annotation)


def refuse(**parts: Any) -> None:
    """Refuse the first of these inputs that is given, or of these attributes that is set."""
    for name, part in parts.items():
        if part is not None and (not isinstance(part, int) or part):
            raise hwdesc.Error(f"its `{name}` is not supported")


def require_shape(name: str, value: Value, *shapes: Sequence[int]) -> None:
    if value is not None and shape_of(value) not in map(tuple, shapes):
        allowed = " or ".join(dict.fromkeys(str(list(shape)) for shape in shapes))
        raise hwdesc.Error(f"its `{name}` must have shape {allowed}, not {list(shape_of(value))}")


def require_rank(name: str, value: Value, *ranks: int) -> tuple[int, ...]:
    """Returns the shape."""
    if len(shape := shape_of(value)) not in ranks:
        raise hwdesc.Error(f"its `{name}` must have {' or '.join(map(str, ranks))} axes, not {len(shape)}")
    return shape
