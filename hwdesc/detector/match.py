"""What the detector finds: one exact way to carry out an operation with an instruction.

A match says which values go where. How they are stored and looped over is left to `unicox.schedule`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from operator import mul
from typing import TypeVar

from hwdesc.detector.algebra import NormalForm
from hwdesc.model import typed
from hwdesc.model.chip import Instr, Operand
from hwdesc.model.dtypes import DType, Interval, ceil_div
from hwdesc.model.placement import Placement
from hwdesc.model.tensors import Access
from hwdesc.model.workload import Workload

Key = TypeVar("Key")


@dataclass(frozen=True)
class Split:
    """A const `operand` meets the `assume`s once its tiles are split, each into at most so many `parts`.

    It multiplies the `partner`, which has these `values`. Each step of a call along the index `slot`, if
    any, may come from its own place in the reduction, and so holds a part of its own.
    """

    operand: str
    partner: str
    values: Interval
    parts: int
    slot: str | None


@dataclass(frozen=True)
class Binding:
    """The access that each input operand stands for.

    `offsets` are added to the values on their way in. `correction` is then the operation's value less the
    instruction's, at each point. With a `split`, no range proves the `assume`s.
    """

    accesses: Mapping[str, Access]
    offsets: Mapping[str, int]
    correction: NormalForm
    split: Split | None = None

    @property
    def shifts(self) -> int:
        return sum(offset != 0 for offset in self.offsets.values())


@dataclass(frozen=True)
class Dimension:
    """Axes of the operation, fused in order, and the instruction's axes (`lanes`) that tile them.

    Without axes, the lanes hold one useful element. Without lanes, it is an ordinary loop. If it `has_tail`,
    the last tile is shorter than the others, and not padded.
    """

    axes: tuple[tuple[str, int], ...]
    lanes: tuple[tuple[str, int], ...]
    reduction: bool
    has_tail: bool = False

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.axes)

    @cached_property
    def extent(self) -> int:
        return prod(extent for _, extent in self.axes)

    @cached_property
    def tile(self) -> int:
        return prod(extent for _, extent in self.lanes)

    @cached_property
    def tiles(self) -> int:
        return ceil_div(self.extent, self.tile)

    @property
    def is_padded(self) -> bool:
        return self.extent % self.tile != 0 and not self.has_tail

    @property
    def tail(self) -> "Dimension":
        """The same, with the lanes of its last tile."""
        (lane, extent), *inner = self.lanes
        return replace(self, lanes=((lane, self.extent % self.tile * extent // self.tile), *inner))

    @property
    def utilization(self) -> float:
        return 1.0 if self.has_tail else self.extent / (self.tiles * self.tile)

    def rename(self, names: Mapping[str, str]) -> "Dimension":
        return replace(self, axes=tuple((names[axis], extent) for axis, extent in self.axes))

    def used_by(self, access: Access) -> bool:
        return not set(self.names).isdisjoint(access.indices)

    def stride(self, strides: Mapping[str, int]) -> int | None:
        """The dimension's stride in an array with these strides per axis, or `None` if it is uneven."""
        weights = self.weights(self.axes)
        step = strides.get(self.names[-1], 0) if self.axes else 0
        return step if all(strides.get(name, 0) == step * weights[name] for name in weights) else None

    @staticmethod
    def weights(fused: tuple[tuple[Key, int], ...]) -> dict[Key, int]:
        """What one step of each fused axis adds to the position."""
        return {name: prod(extent for _, extent in fused[i + 1 :]) for i, (name, _) in enumerate(fused)}

    def __str__(self) -> str:
        return ".".join(self.names) or "1"


@dataclass(frozen=True)
class Fill:
    """An operand holds `value` wherever one of these dimensions of a sum is padded."""

    value: float
    dimensions: tuple[Dimension, ...]


@dataclass(frozen=True)
class Match:
    """One exact way to carry out a workload's operation with an instruction.

    Padding without `fills` repeats the last element. That changes no maximum or minimum, and
    `hwdesc.detector.corrections` takes it out of a sum again. `instr` is the core of an instruction with
    several statements. The `placement` has the whole one, and is there too wherever operands are placed.
    In a chain on an elementwise workload, the core only copies the tile into the operand `source`.
    """

    workload: Workload
    instr: Instr
    binding: Binding
    dimensions: tuple[Dimension, ...]
    fills: Mapping[str, Fill]
    placement: Placement | None = None
    source: str | None = None

    @property
    def utilization(self) -> float:
        return prod(dimension.utilization for dimension in self.dimensions)

    @property
    def instrs(self) -> tuple[Instr, ...]:
        """The whole instruction, then all that serve it."""
        return self.placement.instrs if self.placement else (self.instr,)

    @property
    def result_type(self) -> DType:
        """That in which the results reach the processor."""
        return (self.placement.result if self.placement else self.instr.written).dtype

    @property
    def narrows(self) -> bool:
        """Whether its results leave the unit in fewer bits than their sums have."""
        return self.result_type.bits < self.instr.written.dtype.bits

    @property
    def finishes(self) -> bool:
        """Whether the unit narrows its sums, or does all the arithmetic of some later statements."""
        ending = self.placement.ending if self.placement else None
        return self.narrows or bool(
            ending and ending.rest and ending.replaced and not any(typed.operators_in(ending.rest.value))
        )

    def spans(self, operand: str, dimension: Dimension) -> bool:
        """Whether an input operand varies along a dimension. Otherwise it is a broadcast."""
        filled = operand in self.fills and dimension in self.fills[operand].dimensions
        return filled or dimension.used_by(self.binding.accesses[operand])

    def operand_dimensions(self, operand: str) -> list[Dimension]:
        """The dimensions along which an input operand varies."""
        return [dimension for dimension in self.dimensions if self.spans(operand, dimension)]

    def tile_strides(self, operand: str, steps: Mapping[Dimension, int]) -> tuple[int, ...]:
        """An operand's strides, given the step along each dimension that it spans."""
        strides = {
            lane: step * weight
            for dimension, step in steps.items()
            for lane, weight in dimension.weights(dimension.lanes).items()
        }
        declared = self.instr.operand(operand)
        axes = zip(self.instr.accesses[operand].subscripts, declared.shape, declared.strides, strict=True)
        return tuple(
            next((strides[lane] // n for lane, n in subscript.terms if lane in strides), 0)
            if extent > 1
            else unit
            for subscript, extent, unit in axes
        )

    def find_start(self, operand: str, strides: Sequence[int]) -> int:
        """From the element of an input's first lanes to that where its tile starts."""
        subscripts = self.instr.accesses[operand].subscripts
        return -sum(subscript.offset * stride for subscript, stride in zip(subscripts, strides, strict=True))

    def find_margins(self, operand: str, strides: Sequence[int]) -> tuple[int, int]:
        """How far an input's tile reaches before and after the elements of the lanes that it varies along."""
        lanes = dict.fromkeys(self.instr.does.extents, 1)
        lanes |= (lane for dimension in self.operand_dimensions(operand) for lane in dimension.lanes)
        before = after = 0
        axes = zip(
            self.instr.accesses[operand].subscripts, self.instr.operand(operand).shape, strides, strict=True
        )
        for subscript, extent, stride in axes:
            low, high = subscript.span(lanes)
            before, after = before + low * stride, after + (extent - 1 - high) * stride
        return before, after

    def find_encoded(self, operand: str) -> Operand | None:
        """What each run of an input's tile is encoded as in main memory, if it is."""
        declared = self.instr.operand(operand)
        if self.placement and declared.memory:
            return self.placement.find_encoded(operand)
        return declared if declared.encoding else None

    def in_place(self, operand: str) -> bool:
        """Whether the instruction can read this operand's tiles where they lie in the user's array."""
        access, declared = self.binding.accesses[operand], self.instr.operand(operand)
        tensor = self.workload.tensors[access.tensor]
        if tensor.dtype != declared.dtype or self.binding.offsets[operand] or self.find_encoded(operand):
            return False
        if self.binding.split and self.binding.split.operand == operand:
            return False
        if declared.dtype.per_byte > 1 and self.instr.emit:  # an array has a byte for each element
            return False
        if tensor.overrun(access, self.workload.operation.extents):
            return False
        steps = {}
        for dimension in self.operand_dimensions(operand):
            step = dimension.stride(tensor.steps(access))
            if step is None or step <= 0 or (dimension.reduction and dimension.is_padded):
                return False
            if dimension.extent < dimension.tile:
                return False
            steps[dimension] = step
        if operand in self.instr.windowed and not self._is_window_inside(operand, steps):
            return False
        if self.placement and declared.memory:
            return self.placement.inward[operand].view(self.tile_strides(operand, steps)) is not None
        return self.instr.can_read(operand, self.tile_strides(operand, steps))

    def _is_window_inside(self, operand: str, steps: Mapping[Dimension, int]) -> bool:
        """Whether whole strides give each lane its step, and no tile reaches outside the user's array."""
        access, strides = self.binding.accesses[operand], self.tile_strides(operand, steps)
        tensor = self.workload.tensors[access.tensor]
        axes = zip(self.instr.accesses[operand].subscripts, strides, strict=True)
        given = {lane: n * stride for subscript, stride in axes for lane, n in subscript.terms}
        wanted = (
            (lane, step * weight)
            for one, step in steps.items()
            for lane, weight in one.weights(one.lanes).items()
        )
        spans = [subscript.span(self.workload.operation.extents) for subscript in access.subscripts]
        first, last = (sum(map(mul, ends, tensor.strides)) for ends in zip(*spans, (0, 0), strict=True))
        before, after = self.find_margins(operand, strides)
        is_whole = min(strides) >= 0 and all(given[lane] == step for lane, step in wanted)
        return is_whole and first >= before and last + after < tensor.size

    @property
    def fixups(self) -> tuple[str, ...]:
        tensors, accesses = self.workload.tensors, self.binding.accesses
        pairs = [(tensors[accesses[operand.name].tensor], operand) for operand in self.instr.inputs]
        pairs.append((tensors[self.workload.operation.target.tensor], self.instr.written))
        needed = {
            "pack": not all(map(self.in_place, accesses)),
            "pad": any(dimension.is_padded for dimension in self.dimensions),
            "widen": any(tensor.dtype.width < operand.dtype.width for tensor, operand in pairs),
            "shift": self.binding.shifts > 0 or bool(self.binding.correction),
            "split": self.binding.split is not None,
            "stage": bool(self.placement and self.placement.used_memories),
        }
        return tuple(fixup for fixup in needed if needed[fixup])

    def __str__(self) -> str:
        offsets = {name: f"{offset:+}" if offset else "" for name, offset in self.binding.offsets.items()}
        operands = [f"{name}={access}{offsets[name]}" for name, access in self.binding.accesses.items()]
        lanes = [f"{'.'.join(lane for lane, _ in d.lanes)}={d}" for d in self.dimensions]
        return f"{self.instr.name}({', '.join(operands)}; {', '.join(lanes)})"
