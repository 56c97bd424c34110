"""How a matrix lies in shared memory, so that the threads which touch it together meet different banks.

Plain data, with no TVM: a position may be a number or an expression.
"""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, Literal

from hwdesc.model import Operand, ceil_div, forms
from unicox.codegen.gpu.machine import LINE, VECTOR

ALIGNMENT = 2 * VECTOR  # of every tile that an `emit` is given
PERIOD = LINE // VECTOR  # rows, after which a swizzle repeats


@dataclass(frozen=True)
class Panel:
    """A matrix as slabs of `width` columns, whose rows are `pitch` elements apart.

    `padded` rows lie an odd number of units apart. `swizzled` rows have no gap, but each has its vectors in
    another order. A `dense` slab has neither, for an `emit` that takes it as compact.
    """

    operand: Operand
    rows: int
    columns: int
    width: int
    kind: Literal["padded", "swizzled", "dense"] = "padded"

    @cached_property
    def pitch(self) -> int:
        """A unit is a vector, unless the rows are a placed tile's."""
        dtype = self.operand.dtype
        unit = forms.row_alignment(dtype) if self.operand.memory else VECTOR // dtype.bytes
        return (ceil_div(self.width, unit) | 1) * unit if self.kind == "padded" else self.width

    @cached_property
    def slab(self) -> int:
        """From one slab to the next. They start in different banks too."""
        if self.kind == "swizzled":
            return self.rows * self.pitch
        come_in_pairs = self.kind == "dense" and prod(self.operand.shape[:-2]) % 2 == 0
        unit = (VECTOR if come_in_pairs else ALIGNMENT) // self.operand.dtype.bytes
        return (ceil_div(self.rows * self.pitch, unit) | 1) * unit

    @cached_property
    def size(self) -> int:
        return self.columns // self.width * self.slab

    @property
    def bytes(self) -> int:
        return self.size * self.operand.dtype.bytes

    def twist(self, row: Any, column: Any, lanes: int = 1) -> Any:
        """Where a column lies in a row. Both count in pieces of so many elements."""
        if self.kind != "swizzled":
            return column
        size = self.operand.dtype.bytes
        vectors = min(self.width * size // VECTOR, PERIOD)
        rows_in_a_line = PERIOD // vectors
        return column ^ (row >> rows_in_a_line.bit_length() - 1 & vectors - 1) * (VECTOR // (lanes * size))
