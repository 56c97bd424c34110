"""Runs a network's steps, in memory of its own and in the caches that a caller lends it."""

from collections.abc import Generator, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import pairwise
from operator import attrgetter
from typing import Any

import numpy as np
import tvm_ffi

import hwdesc
from hwdesc.model import Tensor
from unicox.runtime import arrays, exiting, kernel
from unicox.runtime.program import Step
from unicox.runtime.saved import Code


@dataclass
class _Cache:
    """An input, and the output at `position` that updates it. `slots` are the calls' arguments for both.

    They keep the `address` of the last memory but not that memory, so they hold only until a run ends.
    """

    old: Tensor
    new: Tensor
    position: int
    slots: list[tuple[list[Any], int]]
    own: np.ndarray
    address: int = 0

    def lend(self, memory: np.ndarray) -> None:
        """A decoder lends the same memory for every token, which then costs nothing."""
        if (address := arrays.locate(memory)) != self.address:
            self.address, handle = 0, tvm_ffi.from_dlpack(arrays.borrow(address, self.new.bytes))
            for arguments, at in self.slots:
                arguments[at] = handle
            self.address = address


class Runner:
    """The memory for one run of a network at a time, and each step's call with its arguments made already.

    `arrays` has a view of every tensor of the program, by name. One in the arena holds its value from the
    step that writes it to the last that reads it. `inputs` has each input and its view, by the user's name.
    """

    def __init__(self, code: Code) -> None:
        kernel.check_machine(code)
        program, tensors = code.program.merged, code.program.tensors
        assert code.weights is not None
        self._arena = arrays.allocate(program.arena.size)
        self.arrays = {name: arrays.empty(tensors[name]) for name in (*program.inputs, *program.outputs)}
        self.arrays |= arrays.split(code.weights, program.packed, tensors)
        self.arrays |= arrays.split(self._arena, program.arena, tensors)
        updated = {old: new for new, old in program.updates.items()}
        for name, home in {**code.program.homes, **updated}.items():
            self.arrays[name] = self.arrays[home].reshape(tensors[name].array_shape)
        ports = {
            name: replace(tensors[name], name=program.get_label(name))
            for name in (*program.inputs, *program.outputs)
        }
        self.inputs = {ports[name].name: (ports[name], self.arrays[name]) for name in program.inputs}
        self._steps = code.program.run
        self._copied = [(ports[name], self.arrays[name]) for name in program.inputs if name not in updated]
        self._outputs = [(ports[name], self.arrays[name]) for name in program.outputs]
        self._checks = [(self.arrays[name], message) for name, message in program.checks.items()]
        spans = ((program.arena.offsets[name], tensors[name].bytes) for name in program.checks)
        self._flags = np.array([start + at for start, size in spans for at in range(size)], np.intp)
        self._turn = kernel.DEVICE if program.exclusive else nullcontext()
        passed = {name: tvm_ffi.from_dlpack(arrays.as_bytes(array)) for name, array in self.arrays.items()}
        self._calls = [(code.loaded[s.name], [passed[name] for name in s.parameters]) for s in program.run]
        slots: dict[str, list[tuple[list[Any], int]]] = {name: [] for name in self.arrays}
        for step, (_, arguments) in zip(program.run, self._calls, strict=True):
            for at, name in enumerate(step.parameters):
                slots[name].append((arguments, at))
        self._caches = [
            _Cache(
                ports[old], ports[new], program.outputs.index(new), slots[old] + slots[new], self.arrays[new]
            )
            for new, old in program.updates.items()
        ]
        exiting.guard(self, [function for function, _ in self._calls])

    def run(self, given: Mapping[str, Any]) -> tuple[np.ndarray, ...]:
        for tensor, array in self._copied:
            array[...] = arrays.check(tensor, given[tensor.name])
        targets = [self._find_target(tensor, given) for tensor, _ in self._outputs]
        lent = {
            one.position: _find_memory(one, given[one.old.name], targets[one.position])
            for one in self._caches
        }
        self._call_steps(lent.values())
        if self._checks and self._arena[self._flags].any():
            raise hwdesc.Error(next(message for flag, message in self._checks if flag.any()))
        results = []
        for at, ((_, own), target) in enumerate(zip(self._outputs, targets, strict=True)):
            if target is None:
                target = lent[at] if at in lent else own.copy()
            elif (written := lent.get(at, own)) is not target:
                target[...] = written
            results.append(target)
        return tuple(results)

    @exiting.calls_kernels
    def step_through(self) -> Generator[Step, None, None]:
        """Run on what the inputs' `arrays` hold, and pause after each step. All that it names is intact."""
        for cache in self._caches:
            cache.lend(cache.own)
        with self._turn:
            for step, (function, arguments) in zip(self._steps, self._calls, strict=True):
                function(*arguments)
                yield step

    def _find_target(self, output: Tensor, given: Mapping[str, Any]) -> np.ndarray | None:
        """The array that the caller gave for an output. A name that an input has too is the input's."""
        if given.get(output.name) is None or output.name in self.inputs:
            return None
        return arrays.check_writable(output, given[output.name])

    @exiting.calls_kernels
    def _call_steps(self, memories: Iterable[np.ndarray]) -> None:
        """With these memories for the caches."""
        for cache, memory in zip(self._caches, memories, strict=True):
            cache.lend(memory)
        for first, second in pairwise(sorted(self._caches, key=attrgetter("address"))):
            if second.address - first.address < first.new.bytes:
                raise hwdesc.Error(f"`{first.new.name}` overlaps `{second.new.name}`")
        with self._turn:
            for function, arguments in self._calls:
                function(*arguments)


def _find_memory(cache: _Cache, given: Any, target: np.ndarray | None) -> np.ndarray:
    """The caller's array if it is both the input and the output, and otherwise a copy of the input."""
    source = target if given is target is not None else arrays.check(cache.old, given)
    if target is not None and arrays.is_plain(target) and arrays.is_same(source, target):
        return target
    return arrays.copy(cache.new, source)
