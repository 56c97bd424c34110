"""What `estimate` says of one workload, or of one step of a model."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Row:
    """The figures are those of one run, and a workload occurs `count` times.

    `cycles` include the processor's work, and `unit_cycles` is what the chip's `counter` would count.
    `peak_bytes` are in use in main memory meanwhile, beside the `weight_bytes`. Each sum has so many `terms`,
    and the results form matrices, whose count, rows and columns are the `sides`.
    A row without an `instr` has the `reason`, and `fits` unless the instruction lacks only room. `doubt` says
    why the default model knows nothing like this kernel, if so.
    """

    workload: str
    instr: str | None
    cycles: int
    unit_cycles: int | None
    seconds: float | None
    peak_bytes: int
    bound: str
    joules: float | None = None
    count: int = 1
    multiply_adds: int = 0
    terms: int = 1
    sides: tuple[int, int, int] = 1, 1, 1
    weight_bytes: int = 0
    reason: str | None = None
    fits: bool = True
    doubt: str | None = None

    def scale(self, factor: float) -> "Row":
        """The row of a kernel that takes so many times as long."""
        return replace(
            self,
            cycles=max(round(self.cycles * factor), 1),
            unit_cycles=self.unit_cycles and round(self.unit_cycles * factor),
            seconds=self.seconds and self.seconds * factor,
        )


def add_up(rows: Sequence[Row]) -> Row:
    """All rows times their counts. The bound is the one under which most cycles pass."""

    def total(figure: str) -> Any:
        values = [getattr(row, figure) for row in rows]
        if not rows or None in values:
            return None
        return sum(row.count * value for row, value in zip(rows, values, strict=True))

    bounds = count_bounds(rows)
    return Row(
        "total",
        None,
        total("cycles") or 0,
        total("unit_cycles"),
        total("seconds"),
        max((row.peak_bytes for row in rows), default=0),
        max(bounds, key=bounds.__getitem__, default="copies"),
        total("joules"),
        sum(row.count for row in rows),
        total("multiply_adds") or 0,
    )


def count_bounds(rows: Sequence[Row]) -> Counter[str]:
    """The cycles that pass under each bound."""
    found = Counter[str]()
    for row in rows:
        found[row.bound] += row.count * row.cycles
    return found
