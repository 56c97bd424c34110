"""What a store says of a task beside its trials, so that a report needs no description or workload file.

Only stated figures are kept: never the guesses of `schedule.figures`. A store calls each field by its name
here, and `spec/files.md` lists them.
"""

import json
import time
from dataclasses import asdict, dataclass

import msgspec

import hwdesc
from unicox.runtime.files import Amount, Count
from unicox.schedule.space import BaseSpace


@dataclass(frozen=True)
class Peak:
    """An instruction's `operations` in a cycle, on each of so many `cores`.

    Where the chip doesn't state its rate, that is `borrowed` from a library chip, which may be `generic`.
    """

    instr: str
    operations: Amount | None
    cores: Count
    emulated: bool = False
    borrowed: str | None = None
    generic: bool = False


@dataclass(frozen=True)
class StatedLevel:
    """`bandwidth` is bytes a cycle to one core."""

    name: str
    bandwidth: Amount


@dataclass(frozen=True)
class Choice:
    """The kernel that `tune` returned. `busy` is the share of the operations that it doesn't skip."""

    schedule: str
    bound: str
    busy: Amount


@dataclass(frozen=True)
class Facts:
    """`tuned` is when the last run began, in Unix time, and it has a `choice` only if that run finished."""

    tuned: Amount
    operations: Count
    bytes: Count
    clock: Amount | None
    peaks: tuple[Peak, ...]
    levels: tuple[StatedLevel, ...]
    choice: Choice | None = None

    @staticmethod
    def from_space(space: BaseSpace, cores: int) -> "Facts":
        """`cores` is how many the threads had to run on."""
        workload, chip = space.workload, space.chip
        peaks = []
        for name, match in {match.instr.name: match for match in space.matches}.items():
            if name in chip.instrs:
                rate = chip.cost(name).rate
                lender = chip.borrowed.get(name) if rate else None
                peaks.append(
                    Peak(
                        name,
                        rate and 2 * match.instr.does.points * rate,
                        space.cores(match, cores),
                        emulated=match.instr.emit is None,
                        borrowed=lender,
                        generic=lender is not None and "mcpu" not in hwdesc.load(lender).target.options,
                    )
                )
        stated = {memory.name: memory.bandwidth for memory in chip.memories if memory.bandwidth}
        return Facts(
            time.time(),
            2 * workload.operation.points,
            sum(tensor.bytes for tensor in (*workload.inputs, workload.output)),
            chip.clock,
            tuple(peaks),
            tuple(
                StatedLevel(one.name, stated[one.name]) for one in space.figures.levels if one.name in stated
            ),
        )

    @property
    def text(self) -> str:
        return json.dumps(asdict(self))

    @staticmethod
    def parse(text: str) -> "Facts":
        """Raises `ValueError` for damaged text. Keys that a later release added are passed over."""
        return msgspec.convert(json.loads(text), Facts)
