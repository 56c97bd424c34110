"""A checked `emit` clause: typed steps that carry out one instruction.

Parameters are resolved and `for` loops unrolled, so every index here is a number. `hwdesc.language`
builds these from text, and `hwdesc.tir` turns them into TIR.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import add
from typing import Literal

from hwdesc.errors import Location
from hwdesc.model.dtypes import DType


@dataclass(frozen=True)
class Vector:
    """The type of a value. One lane is a scalar."""

    dtype: DType
    lanes: int = 1

    def __str__(self) -> str:
        return self.dtype.name if self.lanes == 1 else f"{self.dtype}[{self.lanes}]"


@dataclass(frozen=True)
class Part:
    """An operand as one row-major vector: all of it, or what lies under the leading indices `at`."""

    operand: str
    at: tuple[int, ...]
    type: Vector


@dataclass(frozen=True)
class Local:
    """A name that `let` bound. Names are unique within a clause."""

    name: str
    type: Vector


@dataclass(frozen=True)
class Lane:
    """`x[number]`: one lane of a local."""

    local: Local
    number: int
    type: Vector


@dataclass(frozen=True)
class Constant:
    value: int | float
    type: Vector


@dataclass(frozen=True)
class Given(Constant):
    """A number that a GPU's kernel may choose. Anywhere else it has this `value`, as in `USUALLY_GIVEN`."""

    name: str


USUALLY_GIVEN = {
    "pending": 0,  # how many later batches of calls a `wait` may leave in flight
    "inside": 1,  # or 0, for a copy to read nothing and write zeros
}


@dataclass(frozen=True)
class Operation:
    """An operator of `expr`, lane by lane, on arguments of the result's type, or a conversion.

    `cast` converts each lane, `bitcast` keeps the bits, and `splat` repeats its argument end to end.
    """

    operator: str
    arguments: tuple[Value, ...]
    type: Vector


@dataclass(frozen=True)
class Address:
    """`addr(x)`: points at the operand's first element, or the first under the leading indices `at`.

    Where its subscripts read `thread`, each bit of that number adds one of the `steps` to `at`.
    """

    operand: str
    at: tuple[int, ...]
    location: Location = field(compare=False, repr=False)
    steps: tuple[tuple[int, ...], ...] = ()

    def list_positions(self, threads: int | None) -> list[tuple[int, ...]]:
        """The leading indices of each thread."""
        positions = [self.at]
        for step in self.steps:
            positions += [tuple(map(add, position, step)) for position in positions]
        return positions[:threads]


@dataclass(frozen=True)
class Stride:
    """`stride(x, axis)`: the step along an axis, in elements."""

    operand: str
    axis: int
    type: Vector


@dataclass(frozen=True)
class Slot:
    """`slot(x) / unit`: where a placed operand starts in its memory, or its part under `at`, in bytes."""

    operand: str
    at: tuple[int, ...]
    unit: int
    type: Vector


@dataclass(frozen=True)
class Base:
    """`base(x)`: the array that holds a placed operand, as TVM's built-ins take it."""

    operand: str


@dataclass(frozen=True)
class Word:
    """A string, which only TVM's built-ins take."""

    text: str


@dataclass(frozen=True)
class Call:
    """`name` is in full, as in `llvm.fma` or `tir.popcount`. A call without a type gives no result.

    An `asm` has its text for a name, LLVM's `constraints`, and perhaps a C function that is its `model`.
    """

    kind: Literal["llvm", "tir", "c", "asm"]
    name: str
    arguments: tuple[Argument, ...]
    type: Vector | None
    location: Location = field(compare=False, repr=False)
    constraints: str = ""
    model: str | None = None

    @property
    def c_function(self) -> str | None:
        """What it calls where the model runs."""
        return self.name if self.kind == "c" else self.model

    @property
    def may_take_immediates(self) -> bool:
        """Whether an argument may have to be a constant, as one that names a register must."""
        return self.kind in ("llvm", "tir") or bool(re.search(r"(^|,)[inI-P](,|$)", self.constraints))


Value = Part | Local | Lane | Constant | Operation | Stride | Slot | Call
Argument = Value | Address | Base | Word


@dataclass(frozen=True)
class Assign:
    """Binds a local, or writes the written operand. `c += x` is held as `c = c + x`."""

    target: Local | Part
    value: Value


Step = Assign | Call


def walk(node: Step | Argument) -> Iterator[Argument]:
    """Every value in a step, targets included."""
    if isinstance(node, Assign):
        yield node.target
        yield from walk(node.value)
        return
    yield node
    if isinstance(node, Operation | Call):
        for argument in node.arguments:
            yield from walk(argument)
