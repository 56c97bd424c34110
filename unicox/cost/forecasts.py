"""What a kernel will take, in the terms that a user asks in: the processor's work, a unit's, and energy."""

from dataclasses import dataclass
from math import sqrt

from hwdesc.machine import targets
from unicox.cost import energy, gpu, models
from unicox.cost.analytical import AnalyticalModel
from unicox.cost.learned import LearnedModel
from unicox.cost.shortlisting import Model, predict_costs
from unicox.summary import Summary


@dataclass(frozen=True)
class Forecast:
    """`cycles` include the processor's work, and `unit_cycles` are those that the chip's `counter` sees.

    A chip with a `counter` has `seconds` only if it has a `clock`.
    """

    cycles: int
    unit_cycles: int | None
    seconds: float | None
    joules: float | None
    bound: str


def find_correction(model: Model, analytical: AnalyticalModel, summary: Summary) -> float:
    """The factor that leads halfway from the analytical time to the model's, for the model's first choice.

    That choice is also what the model underrates most. The level that all kernels share counts in full.
    A user's own model promises only an order.
    """
    if not models.is_ours(model):
        return 1
    slow = model.slow if isinstance(model, models.Screened) else None
    level = slow.compute_level(summary) if isinstance(slow, LearnedModel) else 1
    return sqrt(level * predict_costs(model, [summary])[0] / analytical.estimate(summary).seconds)


def forecast(summary: Summary, analytical: AnalyticalModel, correction: float = 1) -> Forecast:
    """The correction applies to what a trial would measure, since that is all that a model learns from."""
    figures, chip = analytical.figures, analytical.figures.chip
    seen, missed = analytical.divide(summary)
    counted = seen.cycles * correction
    if targets.is_gpu(chip.target):
        counted = gpu.apply_fit(counted, summary, figures)
    cycles = max(round(counted + missed.cycles), 1)
    return Forecast(
        cycles,
        round(counted) if chip.counter else None,
        None if chip.counter and not chip.clock else cycles / figures.clock,
        energy.count_joules(summary, figures),
        (seen + missed).bound,
    )
