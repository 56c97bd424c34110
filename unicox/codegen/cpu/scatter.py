"""The loops of a scatter. Its result may be the very memory of its base, and then it copies nothing."""

from collections.abc import Sequence
from typing import NamedTuple

import tvm
from tvm import tirx

from hwdesc import tir
from hwdesc.model import Tensor
from hwdesc.tir import Buffer, Expr, Index, Stmt, nodes
from unicox.codegen.cpu import loops

_LANES = 16


class Axis(NamedTuple):
    """An axis of the slice that one index replaces, and its stride in the result."""

    extent: int
    stride: int


def write_scatter(result: Tensor, count: int, axes: Sequence[Axis], operator: str | None) -> tirx.PrimFunc:
    """A function of the base, a flag, `count` offsets, as many slices, and the result.

    It puts the slices at the offsets in turn, or combines them by an `operator`, unless the flag is set.
    """
    dtype, steps = result.dtype, Tensor("slices", result.dtype, tuple(axis.extent for axis in axes))
    base, target = (nodes.buffer(name, tir.storage(dtype), [result.size]) for name in ("base", "result"))
    flag, starts = nodes.buffer("flag", "int32", [1]), nodes.buffer("starts", "int64", [count])
    slices = nodes.buffer("slices", tir.storage(dtype), [count * steps.size])

    def locate(buffer: Buffer) -> Expr:
        return nodes.from_pointer(tirx.address_of(nodes.load(buffer, 0)))

    def copy(at: Index, lanes: int) -> Stmt:
        return nodes.store(target, at, nodes.load(base, at, lanes))

    def put_slice(number: Index) -> Stmt:
        prelude: list[Stmt] = []
        start = nodes.let("start", nodes.load(starts, number), prelude)

        def put(indices: list[Index]) -> Stmt:
            source, at = number, start
            for index, axis in zip(indices, axes, strict=True):
                source, at = source * axis.extent + index, at + index * axis.stride
            value = nodes.load(slices, source)
            if operator:
                pair = (tir.convert(one, dtype, dtype.computed) for one in (nodes.load(target, at), value))
                value = tir.convert(tir.arithmetic(operator, [*pair], dtype.computed), dtype.computed, dtype)
            return nodes.store(target, at, value)

        return nodes.sequence([*prelude, nodes.nest([("i", a.extent, nodes.SERIAL) for a in axes], put)])

    body = [
        nodes.branch(locate(base) != locate(target), lambda: loops.in_vectors(result.size, _LANES, copy)),
        nodes.branch(nodes.load(flag, 0) == 0, lambda: nodes.loop("slice", count, put_slice)),
    ]
    linked = tirx.AttrStmt(
        0, "pragma_import_llvm", tvm.ir.StringImm(nodes.FROM_POINTER), nodes.sequence(body)
    )
    return tirx.PrimFunc([base, flag, starts, slices, target], linked).with_attr("tirx.noalias", False)
