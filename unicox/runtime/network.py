"""A compiled network as a function of its inputs."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

import hwdesc
from hwdesc.errors import Diagnostic, suggest
from unicox.runtime import saved, threads
from unicox.runtime.operators import Operator, coverage
from unicox.runtime.running import Runner
from unicox.runtime.saved import Code

if TYPE_CHECKING:
    from unicox.runtime.sizes import Exported

Types = dict[str, tuple[np.dtype, tuple[int, ...]]]


@dataclass(frozen=True, eq=False)
class Network:
    """Called with its inputs by name, it returns the output, or a tuple of them. Threads may share it.

    An output that is given by name too is written there. No other array is ever changed.
    """

    _code: Code = field(repr=False)
    operators: tuple[Operator, ...] = field(repr=False)
    _idle: list["Runner"] = field(default_factory=list, repr=False)

    @property
    def inputs(self) -> Types:
        """The type and the shape of each."""
        return self._list_types(self._code.program.inputs)

    @property
    def outputs(self) -> Types:
        return self._list_types(self._code.program.outputs)

    @property
    def updates(self) -> dict[str, str]:
        """The outputs that are an input with some entries replaced. One array for both changes in place."""
        program = self._code.program
        outputs = (name for name in program.outputs if name in program.updates)
        return {program.get_label(name): program.get_label(program.updates[name]) for name in outputs}

    @property
    def coverage(self) -> float | None:
        """The share of its multiply-adds that run on a described instruction, if it has any."""
        return coverage(self.operators)

    def __call__(self, /, *unnamed: Any, **given: Any) -> np.ndarray | tuple[np.ndarray, ...]:
        try:
            runner = self._idle.pop()  # there are as many as calls have ever overlapped
        except IndexError:
            with threads.LOADING:
                runner = Runner(self._code)
        try:
            if unnamed or not runner.inputs.keys() <= given.keys() <= runner.labels:
                raise self._refuse_call(unnamed, given)
            results = runner.run(given)
        finally:
            self._idle.append(runner)
        return results[0] if len(results) == 1 else results

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, with the code and the packed weights, that `unicox.load` reads."""
        saved.write(path, self._code, self.operators)

    def export(self, path: str | os.PathLike[str]) -> "Exported":
        """Write the code and the packed weights for a C program, with a header, as `Kernel.export` does."""
        return cast("Exported", self._code.export(Path(path)))  # only a GPU's kernel has no sizes

    def _list_types(self, names: Sequence[str]) -> Types:
        program = self._code.program
        tensors = (program.tensors[name] for name in names)
        return {program.get_label(t.name): (t.dtype.numpy, t.array_shape) for t in tensors}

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
