"""A compiled network as a function of its inputs."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

import hwdesc
from hwdesc.errors import Diagnostic, suggest
from unicox.runtime import arrays, saved, threads
from unicox.runtime.operators import Operator, coverage
from unicox.runtime.program import Program
from unicox.runtime.running import Runner
from unicox.runtime.saved import Code, Part

if TYPE_CHECKING:
    from unicox.runtime.sizes import Exported

Types = dict[str, tuple[np.dtype, tuple[int | None, ...]]]

_MOST_NAMED = 3  # inputs in an error about their shapes


@dataclass(frozen=True, eq=False)
class Network:
    """Called with its inputs by name, it returns the output, or a tuple of them. Threads may share it.

    An output that is given by name too is written there. No other array is ever changed. If it has several
    `sizes`, the shapes of the inputs pick one.
    """

    _parts: tuple[Part, ...] = field(repr=False)
    _idle: defaultdict[int, list[Runner]] = field(default_factory=lambda: defaultdict(list), repr=False)

    @property
    def sizes(self) -> list[dict[str, int]]:
        """The open dimensions of each size, as they were set."""
        return [dict(part.dims) for part in self._parts]

    @property
    def inputs(self) -> Types:
        """The type and the shape of each. An extent is `None` if the sizes differ in it."""
        return _merge_types([_list_types(program, program.inputs) for program in self._programs])

    @property
    def outputs(self) -> Types:
        return _merge_types([_list_types(program, program.outputs) for program in self._programs])

    @property
    def updates(self) -> dict[str, str]:
        """The outputs that are an input with some entries replaced. One array for both changes in place."""
        first, *others = (
            {
                one.get_label(name): one.get_label(one.updates[name])
                for name in one.outputs
                if name in one.updates
            }
            for one in self._programs
        )
        return {new: old for new, old in first.items() if all(other.get(new) == old for other in others)}

    @property
    def operators(self) -> tuple[Operator, ...]:
        """A row for each kernel, size after size."""
        return tuple(row for part in self._parts for row in cast("tuple[Operator, ...]", part.about))

    @property
    def coverage(self) -> float | None:
        """The share of its multiply-adds that run on a described instruction, if it has any."""
        return coverage(self.operators)

    def at(self, /, **dims: int) -> "Network":
        """The network with only the sizes that have these dimensions. It shares the weights."""
        if not (parts := tuple(part for part in self._parts if dims.items() <= part.dims.items())):
            listed = "; ".join(filter(None, map(format_dims, self.sizes))) or "no open dimension"
            raise hwdesc.Error(
                Diagnostic(f"the model has no size {format_dims(dims)}", hint=f"it has {listed}")
            )
        return Network(parts)

    def __call__(self, /, *unnamed: Any, **given: Any) -> np.ndarray | tuple[np.ndarray, ...]:
        inputs, labels = self._names
        if unnamed or not inputs <= given.keys() <= labels:
            raise self._refuse_call(unnamed, given)
        idle = self._idle[at := self._pick(given) if len(self._parts) > 1 else 0]
        try:
            runner = idle.pop()  # there are as many as calls have ever overlapped
        except IndexError:
            with threads.LOADING:
                runner = Runner(self._parts[at].code)
        try:
            results = runner.run(given)
        finally:
            idle.append(runner)
        return results[0] if len(results) == 1 else results

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, with the code and the packed weights, that `unicox.load` reads."""
        saved.write(path, self._parts)

    def export(self, path: str | os.PathLike[str]) -> "Exported":
        """Write the code and the packed weights for a C program, with a header, as `Kernel.export` does."""
        if len(self._parts) > 1:
            hint = f"pick one, as with `.at({format_dims(self.sizes[0])})`"
            raise hwdesc.Error(Diagnostic("a C program takes a model of one size", hint=hint))
        return cast("Exported", self._code.export(Path(path)))  # only a GPU's kernel has no sizes

    @property
    def _code(self) -> Code:
        [part] = self._parts
        return part.code

    @property
    def _programs(self) -> list[Program]:
        return [part.code.program for part in self._parts]

    @cached_property
    def _names(self) -> tuple[set[str], set[str]]:
        """Those that a call must give, and those that it may."""
        return {*self.inputs}, {*self.inputs, *self.outputs}

    @cached_property
    def _choices(self) -> tuple[list[str], dict[tuple, int]]:
        """The inputs in whose shapes the sizes differ, and the number of each size by those shapes."""
        names = [name for name, (_, shape) in self.inputs.items() if None in shape]
        types = (_list_types(program, program.inputs) for program in self._programs)
        return names, {tuple(own[name][1] for name in names): at for at, own in enumerate(types)}

    def _pick(self, given: Mapping[str, Any]) -> int:
        names, numbers = self._choices
        if (shapes := tuple(arrays.view(name, given[name]).shape for name in names)) in numbers:
            return numbers[shapes]

        def describe(own: Sequence[tuple]) -> str:
            listed = [f"`{name}` {list(shape)}" for name, shape in zip(names, own, strict=True)]
            return ", ".join(listed[:_MOST_NAMED] + ["..."] * (len(listed) > _MOST_NAMED))

        sizes = (f"{format_dims(self.sizes[at])} ({describe(own)})" for own, at in numbers.items())
        raise hwdesc.Error(f"the model has no size for {describe(shapes)}; it has {'; '.join(sizes)}")

    def _refuse_call(self, unnamed: Sequence[Any], given: Mapping[str, Any]) -> hwdesc.Error:
        names, known = list(self.inputs), [*self.inputs, *self.outputs]
        listed = ", ".join(f"`{name}`" for name in names) or "no input"
        if unnamed:
            return hwdesc.Error(f"the model takes its inputs by name: {listed}")
        return hwdesc.Error(
            *(
                f"the model needs `{name}`: {dtype}{list(shape)}"
                for name, (dtype, shape) in self.inputs.items()
                if name not in given
            ),
            *(
                Diagnostic(f"the model takes no `{name}`", hint=suggest(name, known) or f"it takes {listed}")
                for name in given
                if name not in known
            ),
        )


def format_dims(dims: Mapping[str, int]) -> str:
    return ", ".join(f"{name}={size}" for name, size in dims.items())


def _list_types(program: Program, names: Sequence[str]) -> Types:
    tensors = (program.tensors[name] for name in names)
    return {program.get_label(t.name): (t.dtype.numpy, t.array_shape) for t in tensors}


def _merge_types(each: Sequence[Types]) -> Types:
    def merge(name: str) -> tuple[int | None, ...]:
        axes = zip_longest(*(own[name][1] for own in each))
        return tuple(extents[0] if len(set(extents)) == 1 else None for extents in axes)

    return {name: (dtype, merge(name)) for name, (dtype, _) in each[0].items()}
