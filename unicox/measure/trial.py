"""One trial, wherever its kernel runs: hold the kernel against the reference, and time it.

This runs in a worker, which keeps what it makes on a shelf for the task's later calls.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from hwdesc.model import Chip, Workload
from unicox.codegen.cpu.build import Built, build
from unicox.measure import nonfinite
from unicox.measure.bench import Bench, Run
from unicox.measure.outcomes import Cycles, Exact, Outcome, Seconds
from unicox.schedule.candidates import Candidate

SECONDS_TO_RUN = 10.0  # and one more for each
_POINTS_PER_SECOND = 2e7


@dataclass(frozen=True)
class Exam:
    """What a kernel goes through after it has been exact on random inputs.

    It is timed in the `unit`, if any, and more briefly if it is far behind the `best`. It may be checked on
    `nonfinite` values too, and at the `ends` of its inputs' ranges.
    """

    unit: Literal["seconds", "cycles"] | None = None
    best: Seconds | None = None
    nonfinite: bool = False
    ends: bool = False

    def count_checks(self, workload: Workload) -> int:
        return 1 + self.ends + (len(nonfinite.list_cases(workload)) if self.nonfinite else 0)

    def list_inputs(self, bench: Bench) -> list[Mapping[str, np.ndarray]]:
        """All that `examine` may run a kernel on."""
        ends = [one.inputs for one in bench.list_extremes()] if self.ends else []
        planted = nonfinite.plant(bench.workload, bench.inputs) if self.nonfinite else ()
        return [bench.inputs, *ends, *({**bench.inputs, tensor.name: array} for tensor, array in planted)]


FINAL = Exam(nonfinite=True, ends=True)


class Runner(ABC):
    """The `code` of a kernel that a site has loaded. Only a site that `times` has a counter and a clock."""

    code: Any

    @abstractmethod
    def bind(self, bench: Bench) -> Run: ...

    def read_counter(self) -> Cycles:
        raise NotImplementedError

    def time(self, run: Run, best: Seconds | None) -> Seconds:
        """The least time of the run that was bound last."""
        raise NotImplementedError


@dataclass(frozen=True)
class Job:
    """An exam of the `kernel` that a site built. It `is_proven` if its instruction has worked before."""

    task: str
    workload: Workload
    kernel: Any
    exam: Exam
    is_proven: bool

    @property
    def seconds_allowed(self) -> float:
        points = sum(statement.points for statement in self.workload.statements)
        return (SECONDS_TO_RUN + points / _POINTS_PER_SECOND) * self.exam.count_checks(self.workload)

    @property
    def bench(self) -> Bench:
        return _get_bench(self.task, self.workload)

    def examine(self, runner: Runner) -> Outcome:
        return examine(runner, self.bench, self.exam)


def examine(runner: Runner, bench: Bench, exam: Exam) -> Outcome:
    run = runner.bind(bench)
    before = runner.read_counter() if exam.unit == "cycles" else 0
    if wrong := bench.mismatch(run):
        return wrong
    outcome: Outcome = Exact()
    if exam.unit == "cycles":
        outcome = Cycles(runner.read_counter() - before)
    elif exam.unit == "seconds":
        outcome = runner.time(run, exam.best)
    for ends in bench.list_extremes() if exam.ends else ():
        if wrong := ends.mismatch(runner.bind(ends)):
            return wrong
    if exam.nonfinite and (wrong := bench.nonfinite_mismatch(runner.code.instrs, run, runner.bind)):
        return wrong
    return outcome


@dataclass
class Shelf:
    """Its `benches` are by the `spread` of each input, in which a task's candidates may differ."""

    benches: dict[tuple[float | None, ...], Bench] = field(default_factory=dict)
    kernels: dict[str, Built] = field(default_factory=dict)


@lru_cache(maxsize=1)
def get_shelf(task: str) -> Shelf:
    """The current task's shelf. Asking for it drops the last task's."""
    return Shelf()


def stock(task: str, workload: Workload) -> None:
    """Work out the reference now, so that no device or time limit waits for it."""
    _get_bench(task, workload).expected  # noqa: B018


def compile_only(candidate: Candidate, chip: Chip) -> None:
    build(candidate, chip, on_trial=True).assembly  # noqa: B018  (LLVM may yet abort)


def _get_bench(task: str, workload: Workload) -> Bench:
    benches, spreads = get_shelf(task).benches, tuple(tensor.spread for tensor in workload.inputs)
    if spreads not in benches:
        benches[spreads] = Bench.draw(workload)
    return benches[spreads]
