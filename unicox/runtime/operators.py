"""The table of a compiled network: what became of each operator. Stores and saved models hold its rows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from unicox.runtime.files import Amount, Count

_LONGEST_NAME = 60


@dataclass(frozen=True)
class Operator:
    """One kernel, named after its main operator. `fused` has the name and kind of each other in it.

    It has an `instr` or the `reason` for none. `seconds` is its time within a run of the whole network, or
    `cycles` its count on the chip's simulator. `measured` counts the new trials that tuned it, if any.
    `off_by_one` is set where the unit requantizes: the share of values that can be one step from the model's.
    Attention has several `products`: the instruction of each, if it has one, and its multiply-adds.
    """

    name: str
    kind: str
    fused: tuple[tuple[str, str], ...] = ()
    instr: str | None = None
    reason: str | None = None
    multiply_adds: Count | None = None
    emulated: bool = False
    measured: Count | None = None
    seconds: Amount | None = None
    cycles: Count | None = None
    off_by_one: float | None = None
    products: tuple[tuple[str | None, Count], ...] = ()

    @property
    def work(self) -> tuple[tuple[str | None, int], ...]:
        """The instruction and the multiply-adds of each of its products."""
        return self.products or ((self.instr, self.multiply_adds or 0),)

    def format_instrs(self) -> str:
        return ", then ".join(dict.fromkeys(instr or "none" for instr, _ in self.work))


def shares(operators: Sequence[Operator]) -> list[float | None]:
    """Each one's part of the time, or of the simulated cycles."""
    times = [operator.seconds if operator.cycles is None else operator.cycles for operator in operators]
    total = sum(filter(None, times))
    return [None if time is None or not total else time / total for time in times]


def coverage(operators: Collection[Operator]) -> float | None:
    """The share of multiply-adds that run on a described instruction, if there are any."""
    total = sum(operator.multiply_adds or 0 for operator in operators)
    served = sum(count for operator in operators for instr, count in operator.work if instr)
    return served / total if total else None


def shorten_name(name: str) -> str:
    """A layer's name for a table. TFLite's converter joins the names of all that it fused with `;`."""
    if len(name) <= _LONGEST_NAME:
        return name
    first, half = name.partition(";")[0] or name, (_LONGEST_NAME - 3) // 2
    return first if len(first) <= _LONGEST_NAME else f"{first[:half]}...{first[-half:]}"


def format_share(share: float) -> str:
    """Two digits, so that the smallest share still shows."""
    return f"{float(f'{100 * share:.2g}'):f}".rstrip("0").rstrip(".") + "%"
