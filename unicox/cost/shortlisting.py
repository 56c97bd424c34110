"""What a cost model promises, and the part of a space that it ranks best."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from math import inf
from typing import Generic, Protocol, TypeVar

import numpy as np

from hwdesc.detector import Match
from hwdesc.errors import Error
from unicox.cost.analytical import AnalyticalModel
from unicox.schedule.accumulators import Block
from unicox.schedule.candidates import AnyCandidate, Candidate, Tiling, key
from unicox.schedule.space import Space
from unicox.summary import Summary, summarize

_WIDE = 6, 10, 20  # matches, blocks and tilings that are kept, beside the best of each instruction
_QUICK = 2, 6, 4
_MOST_BURDEN = 2  # times the least whole time, for a kernel that a unit's counter may find the fastest

Some = TypeVar("Some", bound=AnyCandidate, covariant=True)


class Model(Protocol):
    def predict(self, summaries: Sequence[Summary]) -> Sequence[float]:
        """A positive cost for each summary, in proportion to its time."""


@dataclass(frozen=True)
class Ranked(Generic[Some]):
    candidate: Some
    key: str
    cost: float

    @property
    def instr(self) -> str | None:
        return self.candidate.instr.name if self.candidate.instr else None


def predict_costs(model: Model, summaries: Sequence[Summary]) -> np.ndarray:
    """A model's costs, or an error that says how they break its promise."""
    answer = model.predict(summaries) if summaries else []
    promise = f"`{type(model).__name__}.predict` must give a positive cost for each summary"
    try:
        costs = np.array(answer, float)
    except (TypeError, ValueError):
        raise Error(f"{promise}, but gave a {type(answer).__name__} that doesn't hold numbers") from None
    if costs.shape not in ((len(summaries),), (len(summaries), 1)):
        raise Error(f"{promise}, but gave the shape {list(costs.shape)} for {len(summaries)} summaries")
    if (bad := costs[~(np.isfinite(costs) & (costs > 0))]).size:
        raise Error(f"{promise}, not {bad[0]}; if it predicts a logarithm or a score, return `exp` of that")
    return costs.ravel()


def rank(
    candidates: Sequence[Some], summarize: Callable[[Some], Summary], model: Model
) -> list[Ranked[Some]]:
    """Best first. Equal costs keep their order."""
    costs = predict_costs(model, list(map(summarize, candidates))).tolist()
    return sorted(map(Ranked, candidates, map(key, candidates), costs), key=lambda entry: entry.cost)


def shortlist(space: Space, model: Model, quick: bool = False) -> list[Ranked[Candidate]]:
    """The promising part of a processor's space, best first. Candidates with equal summaries stand once.

    A `quick` list is for when only its first is wanted, and its model agrees with the chip's figures.
    """
    most_matches, most_blocks, most_tilings = _QUICK if quick else _WIDE

    usual = cache(lambda tiling: summarize(space.usual(tiling)))

    def best(tilings: Sequence[Tiling], count: int) -> list[Tiling]:
        distinct = {usual(tiling): tiling for tiling in reversed(tilings)}
        order, listed = np.argsort(predict_costs(model, list(distinct)), kind="stable"), [*distinct.values()]
        ranked = [listed[at] for at in order]
        firsts = {tiling.match.instr.name: tiling for tiling in reversed(ranked)}
        return ranked[:count] if quick else list(dict.fromkeys([*ranked[:count], *firsts.values()]))

    def list_tilings(match: Match, blocks: Sequence[Block]) -> list[Tiling]:
        return [tiling for block in blocks for tiling in space.tilings(match, block)]

    probes = _list_probes(space, usual, quick)
    matches = {id(tiling.match): tiling.match for tiling in best(probes, most_matches)}.values()
    tilings = best(
        [tiling for match in matches for tiling in list_tilings(match, space.blocks(match, most_blocks))],
        most_tilings,
    )
    candidates = [*space.loops, *(schedule for tiling in tilings for schedule in space.schedules(tiling))]
    return rank(candidates, summarize, model)


def _list_probes(space: Space, usual: Callable[[Tiling], Summary], quick: bool) -> list[Tiling]:
    """The tilings of each match's first block, but for those that spare a unit at the processor's expense.

    If `quick`, a match is left out where its calls alone take longer than a whole kernel before it.
    """
    analytical, wholes = AnalyticalModel(space.figures, space.instrs), dict[Tiling, float]()
    points, bar, least = space.workload.operation.points / space.threads, inf, dict[str, float]()
    for match in space.contenders():
        blocks = () if quick and points / space.figures.peak(match) >= bar else space.blocks(match, 1)
        for tiling in (tiling for block in blocks for tiling in space.tilings(match, block)):
            wholes[tiling] = 0
            if quick or space.chip.counter:
                wholes[tiling] = sum(work.cycles for work in analytical.divide(usual(tiling)))
            least[match.instr.name] = min(wholes[tiling], least.get(match.instr.name, inf))
            bar = min(bar, wholes[tiling])
    return [one for one, whole in wholes.items() if whole <= _MOST_BURDEN * least[one.match.instr.name]]
