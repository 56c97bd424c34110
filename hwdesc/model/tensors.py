"""Row-major tensors, and their elements at affine subscripts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import prod

from hwdesc.model.dtypes import DType, Interval


@dataclass(frozen=True)
class Affine:
    """A subscript: a sum of whole multiples of distinct indices, none of them zero, plus an offset."""

    terms: tuple[tuple[str, int], ...] = ()
    offset: int = 0

    @staticmethod
    def from_index(index: str) -> Affine:
        return Affine(((index, 1),))

    @property
    def indices(self) -> tuple[str, ...]:
        return tuple(index for index, _ in self.terms)

    @property
    def plain(self) -> str | None:
        """The index, if the subscript is that and nothing more."""
        return (
            self.terms[0][0] if len(self.terms) == 1 and (self.terms[0][1], self.offset) == (1, 0) else None
        )

    def plus(self, other: Affine, factor: int = 1) -> Affine:
        """Returns `self + factor * other`."""
        terms = dict(self.terms)
        for index, multiple in other.terms:
            terms[index] = terms.get(index, 0) + factor * multiple
        return Affine(tuple(term for term in terms.items() if term[1]), self.offset + factor * other.offset)

    def substitute(self, places: Mapping[str, Affine]) -> Affine:
        total = Affine((), self.offset)
        for index, factor in self.terms:
            total = total.plus(places.get(index) or Affine.from_index(index), factor)
        return total

    def span(self, extents: Mapping[str, int]) -> tuple[int, int]:
        """The least and the greatest value that the subscript takes."""
        reaches = [factor * (extents[index] - 1) for index, factor in self.terms]
        return self.offset + sum(min(r, 0) for r in reaches), self.offset + sum(max(r, 0) for r in reaches)

    def __str__(self) -> str:
        parts = [
            {1: index, -1: f"-{index}"}.get(factor, f"{factor} * {index}") for index, factor in self.terms
        ]
        if self.offset or not parts:
            parts.append(str(self.offset))
        return " + ".join(parts).replace("+ -", "- ")


@dataclass(frozen=True)
class Access:
    """One element of a tensor or operand."""

    tensor: str
    subscripts: tuple[Affine, ...]

    @cached_property
    def indices(self) -> tuple[str, ...]:
        """The distinct indices that it depends on, in order of appearance."""
        return tuple(dict.fromkeys(index for subscript in self.subscripts for index in subscript.indices))

    @cached_property
    def _text(self) -> str:
        """Kept, since normal forms are sorted by it."""
        return f"{self.tensor}[{', '.join(map(str, self.subscripts))}]"

    def __str__(self) -> str:
        return self._text


@dataclass(frozen=True)
class Tensor:
    """A row-major array. `pad` is what a read outside it gives, and `range` a promise about its values.

    `shape` may view the user's array with some dimensions split; `outer_shape` is then the array's own.
    A `spread` promises nothing: values are expected in a bell of that deviation, around the range's middle.
    """

    name: str
    dtype: DType
    shape: tuple[int, ...]
    const: bool = False
    pad: int | float | None = None
    range: Interval | None = None
    outer_shape: tuple[int, ...] | None = None
    spread: float | None = None

    @property
    def values(self) -> Interval:
        return self.range or self.dtype.values

    @property
    def array_shape(self) -> tuple[int, ...]:
        """The shape of the array that users pass and get."""
        return self.shape if self.outer_shape is None else self.outer_shape

    @property
    def size(self) -> int:
        return prod(self.shape)

    @cached_property
    def bytes(self) -> int:
        return self.size * self.dtype.bytes

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple(prod(self.shape[axis + 1 :]) for axis in range(len(self.shape)))

    def steps(self, access: Access) -> dict[str, int]:
        """How many elements one step of each index moves an access to this tensor."""
        steps = dict.fromkeys(access.indices, 0)
        for subscript, stride in zip(access.subscripts, self.strides, strict=True):
            for index, factor in subscript.terms:
                steps[index] += factor * stride
        return steps

    def overrun(self, access: Access, extents: Mapping[str, int]) -> list[int]:
        """The axes along which an access can fall outside this tensor."""
        spans = [subscript.span(extents) for subscript in access.subscripts]
        return [axis for axis, (low, high) in enumerate(spans) if low < 0 or high >= self.shape[axis]]

    def __str__(self) -> str:
        return f"{'const ' * self.const}{self.dtype}{list(self.shape)}"
