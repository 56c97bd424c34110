"""A network as its passes see it: statements that each define one whole tensor, in running order.

Values are typed. No tensor has an axis of one element, and a constant of one element is a number.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from math import prod
from typing import Any, NamedTuple

import numpy as np

from hwdesc.model import (
    Access,
    Affine,
    Apply,
    Cast,
    Combiner,
    DType,
    Expr,
    Load,
    Statement,
    Tensor,
    typed,
    walk,
)
from hwdesc.model.subscripts import Extents
from unicox.network.simplifying import simplify


class Origin(NamedTuple):
    """An operator of the user's model. `position` orders them as the model does."""

    position: int
    name: str
    kind: str


@dataclass(frozen=True, eq=False)
class Node(Statement):
    """A `product` sums products of two tensors, as matmuls and convolutions do.

    `origins` has its own operator first, and then those of the nodes that went into it.
    """

    origins: tuple[Origin, ...] = ()
    product: bool = False

    @property
    def name(self) -> str:
        return self.target.tensor

    @cached_property
    def axes(self) -> dict[str, int]:
        return {axis: self.extents[axis] for axis in self.parallel}

    @cached_property
    def summed(self) -> dict[str, int]:
        return {axis: self.extents[axis] for axis in self.reduction}

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.axes.values())

    @cached_property
    def tensor(self) -> Tensor:
        return Tensor(self.name, self.dtype, self.shape)

    @cached_property
    def sources(self) -> tuple[Tensor, ...]:
        return tuple({load.tensor.name: load.tensor for load in self.loads}.values())

    @property
    def results(self) -> tuple[Tensor, ...]:
        return (self.tensor,)

    @cached_property
    def size(self) -> int:
        """The number of parts of its value."""
        return sum(1 for _ in walk(self.value))

    @property
    def terms(self) -> int:
        """How many values its reduction combines for one element."""
        return prod(self.summed.values())

    @property
    def element(self) -> Load:
        """A load of the element that it writes."""
        return Load(self.tensor, self.target.subscripts)

    def at(self, subscripts: Sequence[Expr], value: Expr | None = None) -> Expr:
        """Its value, or another in terms of its axes, for the element at these subscripts."""
        return typed.replace_indices(value or self.value, dict(zip(self.parallel, subscripts, strict=True)))

    def change(
        self,
        value: Expr | None = None,
        *,
        name: str | None = None,
        axes: Extents | None = None,
        summed: Extents | None = None,
    ) -> "Node":
        """The same node, but for what is given. It takes the type of its value."""
        axes, summed = self.axes if axes is None else axes, self.summed if summed is None else summed
        return define(
            name or self.name, value or self.value, axes, summed, self.combiner, self.origins, self.product
        )

    def count_shared_axes(self, load: Load) -> int:
        """How many of a load's first subscripts are the node's own first axes, over the same extents."""
        triples = zip(self.axes.items(), load.subscripts, load.tensor.shape, strict=False)
        same = [(index, extent) == (Affine.from_index(axis), own) for (axis, own), index, extent in triples]
        return [*same, False].index(False)

    def reads_in_place(self, load: Load) -> bool:
        """Whether a load is of the element at the node's own position, in a tensor of its own shape."""
        return load.tensor.shape == self.shape and self.count_shared_axes(load) == len(self.shape)


def define(
    name: str,
    value: Expr,
    axes: Extents,
    summed: Extents | None = None,
    combiner: Combiner = "=",
    origins: tuple[Origin, ...] = (),
    product: bool = False,
) -> Node:
    extents = {**axes, **(summed or {})}
    target, value = Access(name, tuple(map(Affine.from_index, axes))), simplify(value, extents)
    combiner, product = (combiner, product) if summed else ("=", False)
    return Node(target, combiner, value, typed.type_of(value), extents, origins, product)


def find_factors(value: Expr) -> list[Load] | None:
    """The two different loads that a value multiplies, looking through casts."""
    if not isinstance(value, Apply) or value.operator != "*":
        return None
    left, right = (side.value if isinstance(side, Cast) else side for side in value.arguments)
    return [left, right] if isinstance(left, Load) and isinstance(right, Load) and left != right else None


@dataclass(frozen=True, eq=False)
class Opaque:
    """A function whose loops are no statements, such as a sort. `reason` is what its row says of it."""

    function: Any
    sources: tuple[Tensor, ...]
    results: tuple[Tensor, ...]
    origins: tuple[Origin, ...]
    reason: str


class Scatter(Opaque):
    """Its result is its first source with some entries replaced, and may lie in the same memory."""

    @property
    def base(self) -> str:
        return self.sources[0].name

    @property
    def result(self) -> str:
        return self.results[0].name


@dataclass(frozen=True)
class Value:
    """A tensor as a reader has it: `shape` still has the axes of one element."""

    tensor: Tensor
    shape: tuple[int, ...]


class Port(NamedTuple):
    """An input or an output. `name` and `shape` are the user's."""

    name: str
    shape: tuple[int, ...]
    tensor: Tensor


@dataclass
class Graph:
    """Each of the `checks` is a tensor that isn't 0 if an index was out of range, with what to say then.

    `homes` and `updates` are those of a `Program`, and known once the order of the kernels is.
    """

    inputs: list[Port] = field(default_factory=list)
    outputs: list[Port] = field(default_factory=list)
    checks: dict[Tensor, str] = field(default_factory=dict)
    steps: list[Node | Opaque] = field(default_factory=list)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    _numbers: Iterator[int] = field(default_factory=count)
    homes: dict[str, str] = field(default_factory=dict)
    updates: dict[str, str] = field(default_factory=dict)

    @property
    def nodes(self) -> list[Node]:
        return [step for step in self.steps if isinstance(step, Node)]

    @property
    def results(self) -> list[Tensor]:
        return [*(port.tensor for port in self.outputs), *self.checks]

    @property
    def pinned(self) -> set[str]:
        """The tensors that others than nodes read, so that they must be stored, and row-major."""
        opaque = (tensor for step in self.steps if isinstance(step, Opaque) for tensor in step.sources)
        return {tensor.name for tensor in (*self.results, *opaque)}

    def count_readers(self) -> Counter[str]:
        """How many steps read each tensor. Being pinned counts as one."""
        return Counter([*self.pinned, *(source.name for node in self.nodes for source in node.sources)])

    def duplicate(self) -> "Graph":
        """A graph that passes can rewrite without changing this one."""
        parts = [*self.inputs], [*self.outputs], {**self.checks}, [*self.steps], {**self.arrays}
        return Graph(*parts, count(next(self._numbers)))

    def new_name(self) -> str:
        return f"t{next(self._numbers)}"

    def new_tensor(self, shape: Iterable[int], dtype: DType) -> Tensor:
        return Tensor(self.new_name(), dtype, tuple(extent for extent in shape if extent != 1))

    def load(self, value: Value, subscripts: Sequence[Expr]) -> Expr:
        """An element, by a subscript for each axis of the value's own shape."""
        if not (tensor := value.tensor).shape and tensor.name in self.arrays:
            return typed.make_number(self.arrays[tensor.name].item(), tensor.dtype)
        return Load(
            tensor, tuple(one for one, extent in zip(subscripts, value.shape, strict=True) if extent > 1)
        )

    def add_check(self, flag: Node, extents: Sequence[int]) -> None:
        (_, name, kind), entries = flag.origins[0], " x ".join(map(str, extents))
        self.checks[flag.tensor] = f"an index of {kind} `{name}` is out of range for {entries} entries"

    def extract(self, value: Expr, like: Node, keep_sum: bool = False) -> Node:
        """A new node for a part of another's value, over the axes that the part uses."""
        used = typed.indices_in(value)
        axes = {axis: n for axis, n in (like.axes if keep_sum else like.extents).items() if axis in used}
        return define(
            self.new_name(), value, axes, like.summed if keep_sum else {}, like.combiner, like.origins[:1]
        )

    def copy(self, source: Tensor) -> Node:
        axes = {f"i{at}": extent for at, extent in enumerate(source.shape)}
        return define(self.new_name(), Load(source, tuple(map(Affine.from_index, axes))), axes)

    def rewrite(self, rule: Callable[[Node], Iterable[Node]]) -> None:
        """Replaces each node by what the rule makes of it, and then drops what nothing reads."""
        self.keep([new for old in self.steps for new in (rule(old) if isinstance(old, Node) else [old])])

    def keep(self, steps: Sequence[Node | Opaque]) -> None:
        """Takes those of these steps that the results depend on."""
        wanted, kept = {tensor.name for tensor in self.results}, []
        for step in reversed(steps):
            if any(tensor.name in wanted for tensor in step.results):
                wanted.update(tensor.name for tensor in step.sources)
                kept.append(step)
        self.steps = kept[::-1]
        self.arrays = {name: array for name, array in self.arrays.items() if name in wanted}
