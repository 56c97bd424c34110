"""A compiled kernel, wrapped for plain arrays."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import hwdesc
from hwdesc.errors import Diagnostic
from hwdesc.machine import processor
from unicox.runtime import arrays, calling, exiting, saved, threads
from unicox.runtime.saved import Code

DEVICE = threads.make_lock()  # one for all, since two kernels may drive the same device


@dataclass(frozen=True)
class Kernel:
    """`seconds` is the measured time of one run, if any, and `measured` counts the new trials.

    Where the chip's `counter` did the measuring, the kernel is `simulated`: `cycles` is its count, and
    `seconds` that at the chip's clock. `emulated` says that `instr` has no `emit`, and `bound` is what the
    cost model takes to limit the speed. Where nothing was timed, `estimated_seconds` and `estimated_cycles`
    are what `estimate` gives.
    """

    _code: Code = field(repr=False)
    instr: str | None
    emulated: bool = False
    seconds: float | None = None
    measured: int = 0
    bound: str | None = None
    cycles: int | None = None
    estimated_seconds: float | None = None
    estimated_cycles: int | None = None

    @property
    def simulated(self) -> bool:
        return self.cycles is not None

    @property
    def assembly(self) -> str:
        return self._code.assembly

    def bind(self, /, *unnamed: Any, **const: Any) -> Callable[..., np.ndarray]:
        """Check and pack the const tensors, which may change afterwards. The result takes the others."""
        with threads.LOADING:
            check_machine(self._code)
            program, loaded, block = self._code.program, self._code.loaded, self._code.program.packed
        if unnamed:
            raise calling.refuse_positional(program.const, "bind")
        calling.check_names(const, program.const, program, "bind")
        given = {tensor.name: arrays.make_readable(tensor, const[tensor.name]) for tensor in program.const}
        for tensor in program.const:
            arrays.check_range(tensor, given[tensor.name])
        packed = arrays.split(arrays.allocate(block.size), block, program.tensors)
        for name in packed.keys() & given.keys():
            packed[name][...] = given[name]
        [prepare], [run] = program.prepare, program.run
        loaded[prepare.name](*(arrays.bits((packed | given)[name]) for name in prepare.parameters))
        function = loaded[run.name]
        in_turn = partial(_call_in_turn, function) if program.exclusive else function
        caller = calling.make_caller(in_turn, program, [packed[name] for name in run.reads if name in packed])
        exiting.guard(caller, [function])
        return caller

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a library that `unicox.load` reads. It holds the code, and no tensor."""
        outcome = saved.Outcome(self.instr, self.emulated, self.seconds, self.bound, self.cycles)
        saved.write(path, [saved.Part(self._code, outcome)])

    def export(self, path: str | os.PathLike[str]) -> list[Path]:
        """Write the code for a C program, with a header beside it, and return the paths.

        The suffix picks the format: `.o`, which is the default, `.c`, `.s` or `.ll`. The stem names the
        functions.
        """
        return self._code.export(Path(path))


def check_machine(code: Code) -> None:
    """Refuse code that this machine can't run."""
    if lacking := processor.find_unmet(code.requirements):
        what = "kernel" if code.weights is None else "model"
        message = f"this {what} can't run here: this machine lacks {', '.join(lacking)}"
        raise hwdesc.Error(Diagnostic(message, hint="`export` or `save` writes it for a machine that can"))


@exiting.calls_kernels
def _call_in_turn(function: Any, *arguments: Any) -> None:
    with DEVICE:
        function(*arguments)
