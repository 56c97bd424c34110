"""The `Site` that is an NVIDIA GPU: this machine's own, or one that the user takes a folder to."""

import logging
import shlex
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import hwdesc
from hwdesc.model import Chip, Workload
from unicox.codegen.gpu.build import Built
from unicox.codegen.gpu.space import Candidate
from unicox.measure.gpu.exam import Exam
from unicox.measure.gpu.folder import Folder, Source
from unicox.measure.gpu.results import Device, Result
from unicox.measure.outcomes import UNTIMED, Exact, Outcome, Seconds, Unrun, Waiting
from unicox.measure.sites import SECONDS_TO_BUILD, Site
from unicox.measure.trial import Job
from unicox.measure.worker import Failure, Worker
from unicox.schedule.candidates import Loops, key

_ROUND, _BATCH = 32, 16  # candidates for one trip to another machine, and between two looks at this one's

_log = logging.getLogger("unicox")

Inspect = Callable[[Candidate, Chip], None]


@dataclass
class Gpu(Site):
    """The `device` of a site that `is_deferred` is unknown until its first results are back.

    `inspect` raises an error if a winner's assembly lacks its instruction.
    """

    folder: Folder
    device: Device | None
    inspect: Inspect | None
    is_deferred: bool

    times = True

    def __post_init__(self) -> None:
        self.chip, self.machine = self.folder.chip, self.device.machine if self.device else UNTIMED
        self.batch_size = _ROUND if self.is_deferred else _BATCH

    @staticmethod
    def from_folder(chip: Chip, path: Path, inspect: Inspect | None = None) -> "Gpu":
        folder = Folder(path, chip)
        folder.prepare()
        return Gpu(folder, folder.read_results().device, inspect, is_deferred=True)

    @staticmethod
    def find(chip: Chip, inspect: Inspect | None = None) -> "Gpu | None":
        """This machine's first GPU, if that is of the chip's kind."""
        if chip.target.kind != "cuda" or not (shutil.which("nvidia-smi") and shutil.which("nvcc")):
            return None
        folder = Folder(Path(_make_scratch(str(chip.target)).name), chip)
        try:
            folder.prepare()
            return Gpu(folder, Device.parse(folder.run("device").strip(), folder.capability), inspect, False)
        except (hwdesc.Error, ValueError) as error:
            _log.warning(f"this machine's GPU isn't used: {str(error).removeprefix('error: ')}")
            return None

    def recall(self, workload: Workload) -> list[str]:
        return list(self.folder.list_candidates(workload)) if self.is_deferred else []

    def build(self, one: Worker, task: str, candidate: Candidate) -> Source:
        return one.call(make_source, candidate, self.chip, limit=SECONDS_TO_BUILD)

    def run(self, one: Worker, job: Job) -> Outcome:
        [outcome] = self._try(job.workload, [job.kernel])
        if isinstance(outcome, Failure):
            raise outcome
        return Exact() if isinstance(outcome, Seconds) and job.exam.unit is None else outcome

    def run_together(self, jobs: Sequence[Job]) -> Iterator[Outcome | Failure]:
        """Each gets the whole exam, so that a winner needs no further trip."""
        return iter(self._try(jobs[0].workload, [job.kernel for job in jobs]) if jobs else ())

    def check(self, code: Built, workload: Workload) -> Outcome:
        candidate = code.schedule or Loops(workload, 1)
        source = Source.from_kernel(code, key(candidate))
        if self.inspect:
            self.inspect(candidate, self.chip)
        if self.is_deferred:
            outcome = _judge(
                workload, self.folder.read_results().by_digest.get(self.folder.identify(workload, source))
            )
        else:
            [outcome] = self._try(workload, [source])
        if isinstance(outcome, Failure):
            raise hwdesc.Error(f"the kernel for `{workload.name}` failed its last check: it {outcome}")
        if isinstance(outcome, Waiting):
            _log.warning(
                f"`{workload.name}` has a stored winner, but `{self.folder.path}` has no result of its code"
            )
            return Unrun()
        return outcome

    def _try(self, workload: Workload, sources: list[Source]) -> list[Outcome | Failure]:
        if not self.is_deferred:
            self.folder.clear()
        digests = self.folder.add(workload, sources)
        if not self.is_deferred:
            self.folder.run()
        results = self.folder.read_results()
        if results.device not in (None, self.device):
            raise hwdesc.Error(
                f"the results in `{self.folder.path}` have changed meanwhile; repeat the command"
            )
        outcomes = [_judge(workload, results.by_digest.get(digest)) for digest in digests]
        if waiting := sum(isinstance(outcome, Waiting) for outcome in outcomes):
            count, script = f"{waiting} candidate{'s' * (waiting > 1)}", shlex.quote(str(self.folder.script))
            _log.warning(
                f"{count} for `{workload.name}` must wait: run `sh {script}` on the GPU's machine, "
                "bring `results.txt` back, and repeat this command"
            )
        return outcomes


def make_source(candidate: Candidate, chip: Chip) -> Source:
    schedule = None if isinstance(candidate, Loops) else candidate
    return Source.from_kernel(Built(candidate.workload, chip, schedule), key(candidate))


def _judge(workload: Workload, result: Result | None) -> Outcome | Failure:
    if result is None:
        return Waiting()
    if result.error is not None:
        return Failure(result.error)
    try:
        return Exam.draw(workload).judge(result.sample, result.fault) or Seconds(result.seconds)
    except ValueError:
        raise hwdesc.Error(f"a result for `{workload.name}` is damaged: it doesn't fit its exam") from None


@cache
def _make_scratch(target: str) -> tempfile.TemporaryDirectory[str]:
    """A folder for each target, in which what has been built lasts as long as this process."""
    return tempfile.TemporaryDirectory(prefix="unicox-")
