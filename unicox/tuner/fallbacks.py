"""A second schedule, for a kernel that splits weights which it hasn't seen and which may be no bell."""

from dataclasses import replace
from typing import cast

from unicox.cost.shortlisting import predict_costs
from unicox.measure.outcomes import Trial
from unicox.schedule.candidates import AnyCandidate, Candidate, Fallback, Schedule
from unicox.schedule.space import Space
from unicox.summary import summarize
from unicox.tuner import store as stores
from unicox.tuner.history import History
from unicox.tuner.search import Search

_LEAST_MARGIN = 1.2  # over the expected calls, which is no more than an estimate


def add_fallback(search: Search, winner: AnyCandidate, trial: Trial) -> AnyCandidate:
    """The winner with the best kernel that splits nothing, which takes over where it would be the faster."""
    space = search.space
    if not (isinstance(winner, Schedule) and isinstance(space, Space) and winner.tiling.lists):
        return winner
    splitting = {match.instr.name for match in space.matches if match.binding.split}
    if not space.may_fall_back or splitting >= space.instrs.keys():
        return winner
    tried = History(space.workload.name, search.records.trials()).good()
    timed = next((one for one in tried if one.time and one.instr not in splitting), None)
    if timed and trial.time and (known := space.candidate(timed.schedule)):
        other, slowdown = known, timed.time / trial.time
    else:
        rest = replace(space, barred=space.barred | splitting)
        with stores.open_scratch() as records:
            first = Search(rest, search.site, search.model, records).take_first()
        other = cast(Candidate, first.candidate)
        own, others = predict_costs(search.model, [summarize(winner), summarize(other)])
        slowdown = others / own
    surplus = winner.tiling.lists.surplus * max(slowdown, _LEAST_MARGIN)
    return replace(winner, fallback=Fallback(other, surplus))
