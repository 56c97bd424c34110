"""What a trial of one candidate came to."""

from dataclasses import dataclass

from unicox.runtime.files import Amount, Count

UNTIMED = "untimed"  # a store's `machine` for trials that were only built
UNBUILT = "its build"  # opens the error of a trial in which TVM or LLVM failed
WRONG = "it gave a wrong result: "  # opens the error of a trial that differed from the reference
FINITE_ONLY = "it is exact only for finite values: "  # follows that, if only NaN or infinity showed it


class Seconds(float):
    """The measured time of one run."""


class Cycles(int):
    """What a chip's `counter` counted."""


class Exact:
    """The kernel agreed with the reference, and was not timed."""


class Unrun:
    """The kernel was built, and nothing ran it."""


class Waiting:
    """The kernel lies ready for another machine, and its result isn't back yet."""


@dataclass
class Awaited(Exception):
    """No winner is known until the results that are `Waiting` are back. The `barred` instructions failed."""

    barred: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Wrong:
    reason: str


Outcome = Seconds | Cycles | Exact | Unrun | Waiting | Wrong


@dataclass(frozen=True)
class Trial:
    """A row of a store. It has `seconds`, simulated `cycles` or an `error`, or none if it passed untimed.

    `wrong` says that the error is a wrong result.
    """

    schedule: str
    instr: str | None
    seconds: Amount | None = None
    error: str | None = None
    wrong: bool = False
    cycles: Count | None = None

    @staticmethod
    def from_outcome(schedule: str, instr: str | None, outcome: Outcome) -> "Trial":
        match outcome:
            case Wrong(reason):
                return Trial(schedule, instr, error=WRONG + reason, wrong=True)
            case Seconds():
                return Trial(schedule, instr, seconds=float(outcome))
            case Cycles() if outcome <= 0:
                return Trial(schedule, instr, error="the chip's `counter` didn't advance while it ran")
            case Cycles():
                return Trial(schedule, instr, cycles=int(outcome))
        return Trial(schedule, instr)

    @property
    def time(self) -> float:
        """What is minimized, in the unit that all trials of its task share."""
        return self.cycles or self.seconds or 0


def is_unbuilt(trial: Trial) -> bool:
    return trial.error is not None and trial.error.startswith(UNBUILT)


def is_finite_only(trial: Trial) -> bool:
    return trial.error is not None and trial.error.startswith(WRONG + FINITE_ONLY)
