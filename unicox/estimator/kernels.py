"""The schedule that `tune` takes without trials, and what it will take."""

from dataclasses import asdict, dataclass
from math import prod
from typing import Any

import hwdesc
from hwdesc.model import Chip, Statement, Workload
from unicox.cost import forecasts, models
from unicox.cost.analytical import AnalyticalModel
from unicox.cost.shortlisting import Ranked
from unicox.estimator.rows import Row
from unicox.schedule.candidates import AnyCandidate, Schedule
from unicox.schedule.space import BaseSpace
from unicox.summary import Summary
from unicox.tuner.target import find_target


@dataclass(frozen=True)
class Choice:
    """A space's first candidate. `correction` is the cost model's time for it over the analytical one."""

    space: BaseSpace
    first: Ranked[Any]
    analytical: AnalyticalModel
    correction: float
    doubt: str | None

    @staticmethod
    def from_space(space: BaseSpace, model: Any) -> "Choice":
        target, ranker = find_target(space.chip), models.for_space(model, space)
        first = target.shortlist(space, ranker, models.is_ours(ranker))[0]
        summary, analytical = target.summarize(first.candidate), AnalyticalModel(space.figures, space.instrs)
        correction = forecasts.find_correction(ranker, analytical, summary)
        return Choice(space, first, analytical, correction, models.explain_doubt(model, space.chip, summary))

    def make_row(self, name: str, summary: Summary, peak_bytes: int, count: int = 1) -> Row:
        """The row of a kernel with this schedule, which may have another epilogue and so another summary."""
        space, instr = self.space, self.first.instr
        is_served = instr in space.chip.instrs
        verdicts = () if is_served else hwdesc.detect(space.workload, space.chip)
        cramped = next((verdict.reason for verdict in verdicts if verdict.code == "capacity"), None)
        operation = space.workload.operation
        return Row(
            name,
            instr if is_served else None,
            peak_bytes=peak_bytes,
            count=count,
            multiply_adds=operation.points if operation.reduction else 0,
            terms=operation.terms,
            sides=_measure_sides(operation),
            weight_bytes=sum(tensor.bytes for tensor in space.workload.inputs if tensor.const),
            reason=None if is_served else cramped or space.explain(),
            fits=not cramped,
            doubt=self.doubt,
            **asdict(forecasts.forecast(summary, self.analytical, self.correction)),
        )


def _measure_sides(operation: Statement) -> tuple[int, int, int]:
    """The extents that both inputs vary along, those of the first alone, and those of the last alone."""
    used = [set(read.indices) for read in operation.reads]
    first, last = (used[0], used[-1]) if used else (set(), set())
    rows, columns = (
        prod(operation.extents[index] for index in operation.parallel if index in own)
        for own in (first - last, last - first)
    )
    return operation.points // operation.terms // (rows * columns), rows, columns


def estimate_workload(workload: Workload, chip: Chip, threads: int, model: Any) -> Row:
    return describe_workload(Choice.from_space(find_target(chip).space(workload, chip, threads, None), model))


def describe_workload(choice: Choice) -> Row:
    workload, candidate = choice.space.workload, choice.first.candidate
    own = sum(tensor.bytes for tensor in (*workload.inputs, workload.output) if not tensor.const)
    summary = find_target(choice.space.chip).summarize(candidate)
    return choice.make_row(workload.name, summary, own + count_copies(candidate), workload.count)


def count_copies(candidate: AnyCandidate) -> int:
    """The bytes of the packed copies and the frames that a processor's kernel makes in a run."""
    if not isinstance(candidate, Schedule):
        return 0
    frames = candidate.tiling.bands.frames.values() if candidate.tiling.bands else ()
    return candidate.tiling.scratch + sum(frame.tensor.bytes for frame in frames)
