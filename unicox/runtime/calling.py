"""What `Kernel.bind` returns: a function from users' arrays to the output.

Calls are frequent and short. So plain NumPy arrays go straight to the compiled code, which checks types,
shapes and overlap before it does anything, and whatever it refuses is looked at afterwards.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tvm_ffi

import hwdesc
from hwdesc.model import Tensor
from unicox.runtime import arrays, exiting
from unicox.runtime.program import Program

_LARGEST_UNALIGNED = 32 * 1024  # bytes of a new output; up to here, aligning costs more time than it saves


def make_caller(function: Any, program: Program, const: Sequence[np.ndarray]) -> Callable[..., np.ndarray]:
    """A closure, since calling an object's `__call__` with keywords takes a microsecond longer."""
    leading: list[Any] = [tvm_ffi.from_dlpack(arrays.bits(array)) for array in const]
    varying, output = program.varying, program.tensors[program.outputs[0]]
    names = [tensor.name for tensor in varying]
    name, shape, dtype = output.name, output.array_shape, output.dtype.numpy
    small = output.bytes <= _LARGEST_UNALIGNED
    direct = not any(map(arrays.goes_as_bits, (*varying, output)))
    ndarray = np.ndarray

    @exiting.calls_kernels
    def run(*positional: Any, **given: Any) -> np.ndarray:
        if positional:
            raise refuse_positional(varying, "the kernel")
        target = given.pop(name, None)
        if target is None:
            target = np.empty(shape, dtype) if small else arrays.empty(output)
        if direct and len(given) == len(names) and type(target) is ndarray and target.flags.carray:
            arguments = leading.copy()
            for each in names:
                array = given.get(each)
                if type(array) is not ndarray or not array.flags.carray:
                    break
                arguments.append(array)
            else:
                arguments.append(target)
                try:
                    function(*arguments)
                    return target
                except (BufferError, TypeError, ValueError):
                    pass
        return run_carefully(given, target)

    @exiting.calls_kernels
    def run_carefully(given: Mapping[str, Any], target: Any) -> np.ndarray:
        if given.keys() != set(names):
            check_names(given, varying, program, "the kernel")
        inputs = [arrays.make_readable(tensor, given[tensor.name]) for tensor in varying]
        target = written = arrays.check_writable(output, target)
        if not arrays.is_plain(target) or any(np.may_share_memory(array, target) for array in inputs):
            written = arrays.empty(output)
        function(*leading, *map(arrays.bits, inputs), arrays.bits(written))
        if written is not target:
            target[...] = written
        return target

    return run


def refuse_positional(wanted: Sequence[Tensor], taker: str) -> hwdesc.Error:
    call = ", ".join(f"{tensor.name}=..." for tensor in wanted)
    return hwdesc.Error(f"{taker} takes its arrays by name: `({call})`")


def check_names(given: Mapping[str, Any], wanted: Sequence[Tensor], program: Program, taker: str) -> None:
    names = [tensor.name for tensor in wanted]
    mistakes = [f"{taker} needs `{tensor.name}`: {tensor}" for tensor in wanted if tensor.name not in given]
    hints = {tensor.name: "it is const, so it goes to `bind`" for tensor in program.const}
    for name in *(tensor.name for tensor in program.varying), *program.outputs:
        hints[name] = "it isn't const, so it goes to what `bind` returns"
    takes = f"it takes {', '.join(f'`{name}`' for name in names) or 'no input'}"
    mistakes += [
        f"{taker} takes no `{name}`: {hints.get(name, takes)}" for name in given if name not in names
    ]
    if mistakes:
        raise hwdesc.Error(*mistakes)
