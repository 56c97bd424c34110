"""A GPU kernel as a record, and shorthand for the TIR in one. Indices have 32 bits here."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import prod

import tvm
from tvm import tirx

from hwdesc.tir import Buffer, Expr, Index, Stmt, nodes
from unicox.codegen.cpu import addressing
from unicox.codegen.gpu.machine import VECTOR
from unicox.runtime.program import Step

THREADS = 256  # in a block, where nothing else decides


@dataclass(frozen=True)
class Thread:
    """What a thread is given: flat arrays by name, its block's shared memory as bytes, and both numbers."""

    arrays: Mapping[str, Buffer]
    shared: Buffer
    block: Index
    number: Index


@dataclass(frozen=True)
class Launch(Step):
    """`shared` is the bytes of shared memory that each block takes."""

    blocks: int
    threads: int
    shared: int
    body: Callable[[Thread], Stmt]

    @property
    def parameters(self) -> list[str]:
        """Each tensor once, even if it is both factors of a product."""
        return list(dict.fromkeys(super().parameters))


def index(value: Index) -> Expr:
    return tirx.IntImm("int32", value) if isinstance(value, int) else value


def loop(name: str, extent: int, body: Callable[[Index], Stmt], unrolled: bool = False) -> Stmt:
    """Only an `unrolled` loop may index registers."""
    if extent <= 1:
        return nodes.sequence([body(0)] if extent else [])
    variable = tirx.Var(name, "int32")
    kind = nodes.UNROLLED if unrolled else nodes.SERIAL
    return tirx.For(variable, index(0), index(extent), kind, body(variable))


def split_threads(number: Index, extents: Sequence[int]) -> list[Index]:
    """As `addressing.split`. Shifts and masks tell nvcc what it doesn't know: that no part is negative."""
    if any(extent.bit_count() > 1 for extent in extents):
        return addressing.split(number, extents)
    shifts = (prod(extents[axis + 1 :]).bit_length() - 1 for axis in range(len(extents)))
    return [
        number >> by & extent - 1 if extent > 1 else 0 for by, extent in zip(shifts, extents, strict=True)
    ]


def when(condition: Expr | bool, body: Stmt) -> Stmt:
    if isinstance(condition, bool):
        return nodes.sequence([body] if condition else [])
    return tirx.IfThenElse(condition, body, None)


def below(position: Index, extent: int, reach: int) -> Expr | bool:
    """Whether a position lies within an extent, given that it is less than `reach`."""
    return reach <= extent or nodes.at_most(position, extent - 1)


def barrier() -> Stmt:
    return tirx.Evaluate(tirx.call_intrin("void", "tirx.tvm_storage_sync", tvm.ir.StringImm("shared")))


def buffer(name: str, dtype: str, size: int, scope: str = "global", alignment: int = VECTOR) -> Buffer:
    return tirx.decl_buffer([index(size)], dtype, name, scope=scope, data_alignment=alignment, layout=None)


def allocate(name: str, dtype: str, size: int, prelude: list[Stmt], scope: str = "local") -> Buffer:
    """An array of a thread's own, or of its group's, until the end of `prelude`'s scope."""
    prelude.append(tirx.AllocBuffer(allocated := buffer(name, dtype, size, scope)))
    return allocated


def view(whole: Buffer, dtype: str, prelude: list[Stmt]) -> Buffer:
    """The same memory as elements of another type."""
    size = int(whole.shape[0]) * size_of(str(whole.dtype)) // size_of(dtype)
    seen = buffer(f"{whole.name}_as_{dtype}", dtype, size, whole.scope())
    prelude.append(tirx.DeclBuffer(seen, data=whole.data))
    return seen


def view_from(whole: Buffer, offset: Index, prelude: list[Stmt]) -> Buffer:
    """The same elements from an offset on."""
    seen = buffer("rest", str(whole.dtype), int(whole.shape[0]), whole.scope())
    prelude.append(tirx.DeclBuffer(seen, data=tirx.address_of(load(whole, offset))))
    return seen


def load(source: Buffer, offset: Index, lanes: int = 1) -> Expr:
    return tirx.BufferLoad(source, [_run(offset, lanes)])


def store(target: Buffer, offset: Index, value: Expr) -> Stmt:
    lanes = nodes.lanes_of(value) // tvm.DataType(str(target.dtype)).lanes
    return tirx.BufferStore(target, value, [_run(offset, lanes)])


def _run(offset: Index, lanes: int) -> Expr:
    return index(offset) if lanes == 1 else tirx.Ramp(index(offset), index(1), lanes)


def size_of(dtype: str) -> int:
    return tvm.DataType(dtype).bits * tvm.DataType(dtype).lanes // 8
