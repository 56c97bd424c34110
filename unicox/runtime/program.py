"""A program: tensors, the steps that prepare the const ones, the steps of a run, and the memory for both.

A kernel and a network are both programs. A code generator's steps also carry their loops.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from hwdesc.model import Tensor, ceil_div
from unicox.runtime.offsets import Life, assign_offsets

if TYPE_CHECKING:
    from hwdesc.model import Workload

LINE = 64  # bytes in a cache line, and the alignment of packed copies


@dataclass(frozen=True)
class Step:
    """A call of the function `name`, which takes the tensors that it reads and then those that it writes."""

    name: str
    reads: tuple[str, ...]
    writes: tuple[str, ...]

    @property
    def parameters(self) -> list[str]:
        return [*self.reads, *self.writes]


@dataclass(frozen=True)
class Allocation:
    """One piece of memory of `size` bytes, with the offset of each tensor in it."""

    offsets: Mapping[str, int]
    size: int


S = TypeVar("S", bound=Step, covariant=True)


@dataclass(frozen=True)
class Program(Generic[S]):
    """The caller owns the `inputs` and the `outputs`. Every other tensor lies in `packed` or in the `arena`.

    `labels` has the user's name of an input or an output, where that is not the tensor's own. `checks` has
    the error message for each tensor that must come out as 0. An `exclusive` program uses a device that
    serves one thread at a time. The `scratch` tensors are the steps' own temporaries.

    `homes` has, for some tensors, another that takes over their memory: see `merged`. `updates` has, for some
    outputs, an input that may be the same array. The weights of several programs may lie in a `shared` block.
    """

    tensors: Mapping[str, Tensor]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    prepare: tuple[S, ...]
    run: tuple[S, ...]
    threads: int = 1
    exclusive: bool = False
    labels: Mapping[str, str] = field(default_factory=dict)
    checks: Mapping[str, str] = field(default_factory=dict)
    alignment: int = LINE
    scratch: frozenset[str] = frozenset()
    homes: Mapping[str, str] = field(default_factory=dict)
    updates: Mapping[str, str] = field(default_factory=dict)
    shared: Allocation | None = None

    @property
    def steps(self) -> tuple[S, ...]:
        return *self.prepare, *self.run

    @property
    def const(self) -> list[Tensor]:
        """The inputs that are given once, to `prepare`."""
        return [self.tensors[name] for name in self.inputs if self.tensors[name].const]

    @property
    def varying(self) -> list[Tensor]:
        """The inputs that are given to each run."""
        return [self.tensors[name] for name in self.inputs if not self.tensors[name].const]

    def get_label(self, name: str) -> str:
        return self.labels.get(name, name)

    @cached_property
    def merged(self) -> "Program[S]":
        """The same program with each tensor in its home. It gives the same results, with fewer copies."""

        def move(names: Sequence[str]) -> tuple[str, ...]:
            return tuple(self.homes.get(name, name) for name in names)

        run = tuple(replace(step, reads=move(step.reads), writes=move(step.writes)) for step in self.run)
        return replace(self, run=run, homes={}) if self.homes else self

    @cached_property
    def packed(self) -> Allocation:
        """What all runs share: a network's weights, what `prepare` writes, and const inputs that runs read.

        Unless `shared`, the tensors lie in a row, in the order of `tensors`. Saved weights rely on that.
        """
        if self.shared:
            return self.shared
        kept = {name for step in self.run for name in step.reads} | _find_written(self.prepare)
        kept -= {*_find_written(self.run), *self.scratch, *(tensor.name for tensor in self.varying)}
        offsets, size = {}, 0
        for name in (name for name in self.tensors if name in kept):
            offsets[name], size = size, self._align(size + self.tensors[name].bytes)
        return Allocation(offsets, max(size, self.alignment))

    @cached_property
    def arena(self) -> Allocation:
        """What one call works in."""
        lives = self.lives
        offsets = assign_offsets(lives)
        ends = (offsets[name] + life.size for name, life in lives.items())
        return Allocation(offsets, max([self.alignment, *ends]))

    @property
    def lives(self) -> dict[str, Life]:
        """When each tensor of the arena is needed, by the numbers of the `steps`."""
        own = (_find_written(self.run) | self.scratch) - set(self.outputs)
        found: dict[str, Life] = {}
        for at, step in enumerate(self.steps):
            for name in (name for name in step.parameters if name in own):
                first = found[name].first if name in found else at
                last = len(self.steps) if name in self.checks else at
                found[name] = Life(self._align(self.tensors[name].bytes), first, last)
        return found

    def _align(self, offset: int) -> int:
        return ceil_div(offset, self.alignment) * self.alignment


def make_program(
    workload: "Workload",
    tensors: Mapping[str, Tensor],
    steps: Sequence[S],
    const: Collection[str],
    **rest: Any,
) -> Program[S]:
    """A workload's program. A step that writes only `const` tensors goes into `prepare`."""
    prepare = tuple(step for step in steps if all(name in const for name in step.writes))
    run = tuple(step for step in steps if step not in prepare)
    inputs = tuple(tensor.name for tensor in workload.inputs)
    return Program(tensors, inputs, (workload.output.name,), prepare, run, **rest)


def _find_written(steps: Iterable[Step]) -> set[str]:
    return {name for step in steps for name in step.writes}
