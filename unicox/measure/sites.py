"""A `Site` is where kernels are tried, and a `Measurer` takes one workload's candidates through it."""

import threading
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import hwdesc
from hwdesc.machine import host
from hwdesc.model import Chip, Workload
from unicox.cost.shortlisting import Ranked
from unicox.measure import trial, worker
from unicox.measure.outcomes import UNBUILT, UNTIMED, Cycles, Outcome, Seconds, Trial, Unrun, Waiting
from unicox.measure.trial import Exam, Job
from unicox.measure.worker import Failure, Worker
from unicox.runtime import cores

MOST_WORKERS = 4
SECONDS_TO_BUILD = 60.0

Call = tuple[str, Sequence[np.ndarray]]  # a function's name, and the arrays that it reads and writes
Experiment = Sequence[Call]  # calls in a row, which share the arrays that stand in several
# Carries out experiments that share no array. After each it gives its calls' cycles, if it counts any.
Caller = Callable[[Iterable[Experiment]], Generator[Sequence[Cycles], None, None]]


class Site(ABC):
    """A site `times` kernels or it doesn't. A store keeps its trials under its `machine`.

    If it `is_local`, kernels run on the cores that build them, and each stays in the worker that built it.
    With a `batch_size`, it times that many together. If it `counts_all`, its counter sees plain code too.
    One that `is_deferred` leaves its trials for the user to run elsewhere, and has their results later.
    """

    chip: Chip
    machine = UNTIMED
    times = False
    is_local = False
    counts_all = False
    is_deferred = False
    batch_size = 0

    @property
    def obstacle(self) -> str:
        """Why it times nothing, if so."""
        return f"this machine lacks {', '.join(host.missing_features(self.chip))}"

    @property
    def stage(self) -> str:
        """What a kernel that it checked without timing ran under."""
        return "emulation"

    def recall(self, workload: Workload) -> list[str]:
        """The keys of the candidates that it was given earlier, if it `is_deferred`."""
        return []

    @abstractmethod
    def build(self, one: Worker, task: str, candidate: Any) -> Any:
        """Build a candidate in a worker, and return what `run` needs of it."""

    def run(self, one: Worker, job: Job) -> Outcome:
        """Examine a kernel that `build` has made. A crash or a hang is a `Failure`."""
        return Unrun()

    def run_together(self, jobs: Sequence[Job]) -> Iterator[Outcome | Failure]:
        """Examine several kernels, in order, on a site that has a `batch_size`."""
        raise NotImplementedError

    def check(self, code: Any, workload: Workload) -> Outcome:
        """Give the very code that a caller gets the `FINAL` exam."""
        return Unrun()

    def count_workers(self) -> int:
        return min(cores.available(), MOST_WORKERS)

    @contextmanager
    def measurer(self, most: int, counted: bool = False) -> Iterator["Measurer"]:
        """For up to `most` trials at a time. Trials that are `counted` read the chip's counter."""
        with worker.borrow(min(self.count_workers(), most)) as workers:
            yield Measurer(self, workers, counted)


@dataclass
class Nowhere(Site):
    """Nothing can run the chip's code, so a trial is only a call of `compile`, if any, in a worker."""

    chip: Chip
    compile: Callable[[Any, Chip], None] | None = trial.compile_only

    def build(self, one: Worker, task: str, candidate: Any) -> None:
        if self.compile:
            one.call(self.compile, candidate, self.chip, limit=2 * SECONDS_TO_BUILD)


@dataclass
class Recorded(Site):
    """A machine that is out of reach. Only the trials that a store has of it count."""

    chip: Chip
    machine: str

    times = is_deferred = True
    batch_size = 1

    def build(self, one: Worker, task: str, candidate: Any) -> None:
        return None

    def run_together(self, jobs: Sequence[Job]) -> Iterator[Outcome | Failure]:
        return (Waiting() for _ in jobs)


@dataclass
class Measurer:
    site: Site
    workers: Sequence[Worker]
    counted: bool
    _best: Seconds | None = None
    _task: str = field(default_factory=lambda: uuid.uuid4().hex)
    _built: dict[str, Any] = field(default_factory=dict)
    _homes: dict[str, tuple[Worker, int | None]] = field(default_factory=dict)
    _worked: set[str | None] = field(default_factory=set)
    _cores: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(cores.available()))

    def trials(self, batch: Sequence[Ranked], timed: bool = True) -> Iterator[Trial]:
        """A trial of each candidate, as soon as it ends. One that is still waiting has none.

        On a local site all are built first, so that each is timed while the other workers rest.
        """

        def attempt(one: Worker, entry: Ranked) -> Trial:
            return self._build(one, entry) or self._run(one, entry, timed)

        is_batched = timed and self.site.batch_size
        if not self.site.is_local and not is_batched:
            yield from worker.each(self.workers, batch, attempt)
            return
        failed = {done.schedule: done for done in worker.each(self.workers, batch, self._build) if done}
        yield from failed.values()
        built = [entry for entry in batch if entry.key not in failed]
        if is_batched:
            yield from self._run_together(built)
            return
        for entry in built:
            home, process = self._homes[entry.key]
            if home.process != process:  # another candidate has taken it down since
                del self._built[entry.key]
            yield attempt(home, entry)

    def _build(self, one: Worker, entry: Ranked) -> Trial | None:
        """The failed trial, if the candidate doesn't build."""
        if entry.key in self._built:
            return None
        try:
            with self._cores:
                self._built[entry.key] = self.site.build(one, self._task, entry.candidate)
        except Failure as failure:
            return Trial(entry.key, entry.instr, error=f"{UNBUILT} {failure}")
        except hwdesc.Error as error:
            return Trial(entry.key, entry.instr, error=str(error).removeprefix("error: "))
        self._homes[entry.key] = one, one.process
        return None

    def _run(self, one: Worker, entry: Ranked, timed: bool) -> Trial:
        try:
            return self._note(entry, self.site.run(one, self._make_job(entry, timed, self._worked)))
        except Failure as failure:
            return self._note(entry, failure)

    def _run_together(self, entries: Sequence[Ranked]) -> Iterator[Trial]:
        instrs = [entry.instr for entry in entries]
        jobs = [self._make_job(one, True, self._worked.union(instrs[:at])) for at, one in enumerate(entries)]
        for entry, outcome in zip(entries, self.site.run_together(jobs), strict=True):
            if not isinstance(outcome, Waiting):
                yield self._note(entry, outcome)

    def _make_job(self, entry: Ranked, timed: bool, proven: Collection[str | None]) -> Job:
        """The first timed trial of each instruction is also checked on NaN and infinity."""
        is_proven = entry.instr in proven
        if timed:
            exam = Exam("cycles" if self.counted else "seconds", self._best, nonfinite=not is_proven)
        else:  # beside the cost of a build, a second run is nearly free
            exam = Exam(ends=True)
        return Job(self._task, entry.candidate.workload, self._built[entry.key], exam, is_proven)

    def _note(self, entry: Ranked, outcome: Outcome | Failure) -> Trial:
        if isinstance(outcome, Failure):
            return Trial(entry.key, entry.instr, error=f"it {outcome}")
        if isinstance(outcome, Seconds):
            self._best = min(outcome, self._best or outcome)
        done = Trial.from_outcome(entry.key, entry.instr, outcome)
        if done.error is None:
            self._worked.add(entry.instr)
        return done
