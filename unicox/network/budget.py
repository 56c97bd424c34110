"""Tunes a network's kernels within one budget of trials, which goes where the time goes."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

from hwdesc.detector import Match, computes_on_results, stages
from hwdesc.model import Chip, Workload
from unicox.network.served import Served
from unicox.runtime.operators import shorten_name
from unicox.schedule import bands, figures, keys
from unicox.schedule.candidates import Candidate, Schedule, Tiling
from unicox.schedule.figures import Figures
from unicox.schedule.packings import Bound
from unicox.schedule.space import Space
from unicox.tuner import processor, tuning

TRIALS = 400

_MOST = 64  # for one kernel; more have not been seen to find better
_LEAST = 2  # or else none, since one trial has nothing to be compared with

Progress = Callable[[str], AbstractContextManager[tuning.Progress | None]]


@dataclass(frozen=True)
class Tuned:
    candidate: Candidate
    measured: int

    @property
    def narrows(self) -> bool:
        """Whether a unit requantizes its sums."""
        return isinstance(self.candidate, Schedule) and self.candidate.tiling.match.narrows


@dataclass(frozen=True)
class Search:
    """`progress` takes a kernel's title, and gives what `tune` takes.

    The layers in `packings` must pack their weights so.
    """

    trials: int = TRIALS
    model: Any = None
    store: str | os.PathLike[str] | None = None
    progress: Progress = lambda _: nullcontext()
    packings: Mapping[Served, str] = field(default_factory=dict)


class Fused(Space):
    """The space of a stand-in, whose epilogue is shorter and so hides what narrow vectors cost."""

    may_fall_back = False  # a model's weights are known

    @property
    def loops(self) -> list[Candidate]:
        """They hold all sums at once before the epilogue, which a limited arena may have no room for."""
        sums = self.workload.tensors[self.workload.operation.target.tensor]
        return [] if self.matches and sums.bytes > self.room else super().loops

    def contenders(self) -> list[Match]:
        """Drop the instructions that fill no register, unless their peak is higher."""
        found = super().contenders()
        found = [match for match in found if not _splits_unseen(match)] or found
        if self.figures.small:  # its write-back gathers scalars into a register
            return found
        wide = [match for match in found if match.instr.written.bytes >= self.figures.width]
        least = max(map(self.figures.peak, wide), default=0)
        return [match for match in found if match in wide or self.figures.peak(match) > least]


def _splits_unseen(match: Match) -> bool:
    """Whether it splits a tensor that wasn't measured, such as keys, which are const only for a while."""
    split = match.binding.split
    return bool(split and not match.workload.tensors[match.binding.accesses[split.operand].tensor].spread)


class Cold(Fused):
    """The space where a network's weights outgrow the private caches, although one layer's trials don't."""

    def schedules(self, tiling: Tiling) -> Iterator[Schedule]:
        """Always prefetch the weights, if they are the larger operand and that can be done."""
        found = list(super().schedules(tiling))
        name, layout = max(tiling.layouts.items(), key=lambda pair: pair[1].tensor.bytes)
        return iter([one for one in found if layout.tensor.const and name in one.prefetch] or found)


@dataclass(frozen=True)
class Task:
    """The groups that are tuned as one, each with the workload that stands for it."""

    space: Space
    groups: Mapping[Served, Workload]

    def adapt(self, candidate: Candidate, group: Served) -> Candidate:
        """One of the space's candidates, for one of the groups."""
        return candidate if self.groups[group] is group.workload else _transplant(candidate, group.workload)


def list_tasks(
    groups: Sequence[Served], chip: Chip, threads: int, scratch: Mapping[Served, float]
) -> list[Task]:
    """Stand-ins are tuned, unless the chip's instructions take part in an epilogue, or that hinders bands.

    `scratch` has the bytes for the copies of those groups that are limited. A band's kernel has one thread,
    and finds its operands in the caches.
    """
    alike: dict[tuple[str, bool], list[Served]] = {}
    is_whole, is_small = computes_on_results(chip), figures.is_small(chip)
    tuned = {
        group: group.workload
        if is_whole or (group in scratch and not bands.can_cut(group.workload))
        else group.make_stand_in(is_small)
        for group in groups
    }
    for group in groups:
        alike.setdefault((keys.encode_workload(tuned[group]), not group.bands), []).append(group)
    layers = (group.workload for group in groups if not group.bands)
    weights = sum(tensor.bytes for workload in layers for tensor in workload.inputs if tensor.const)
    is_cold = all(weights > level.size for level in Figures.from_chip(chip).levels[:-1] if level.per_core)
    return [
        Task(
            (Cold if is_cold and not own[0].bands else Fused)(
                replace(tuned[own[0]], count=sum(group.bands or 1 for group in own)),
                chip,
                1 if own[0].bands else threads,
                scratch=min((scratch[group] for group in own if group in scratch), default=None),
            ),
            {group: tuned[group] for group in own},
        )
        for own in alike.values()
    ]


def tune_groups(
    groups: Sequence[Served], chip: Chip, threads: int, search: Search, scratch: Mapping[Served, float]
) -> dict[Served, Tuned]:
    tasks = {str(number): task for number, task in enumerate(list_tasks(groups, chip, threads, scratch), 1)}
    trials = share_trials({key: estimate_cycles(task.space) for key, task in tasks.items()}, search.trials)
    found, site = {}, processor.site(chip, emulate=False)  # no stand-in ships, so none is worth emulating
    proven: set[str] = set()
    for key, task in tasks.items():
        packing = search.packings.get(next(iter(task.groups)))
        space = Bound.from_space(task.space, packing) if packing else task.space
        with search.progress(f"[{key}/{len(tasks)}] {shorten_name(task.space.workload.name)}") as show:
            candidate, measured = tuning.choose_candidate(
                space, site, trials[key], search.model, search.store, show, proven
            )
        for at, group in enumerate(task.groups):
            found[group] = Tuned(task.adapt(candidate, group), 0 if at else measured)
    return found


def share_trials(weights: Mapping[str, float], total: int) -> dict[str, int]:
    """Trials in proportion to the weights. What a kernel can't use goes to the others."""
    found = dict.fromkeys(weights, 0)
    while total > 0 and (open_ := [key for key in weights if found[key] < _MOST]):
        key = max(open_, key=lambda key: weights[key] / (found[key] + 1))
        step = 1 if found[key] else min(_LEAST, total)
        found[key], total = found[key] + step, total - step
    return found


def estimate_cycles(space: Space) -> float:
    """The cycles of all its occurrences, at the peak of the fastest instruction that applies."""
    peaks = map(space.figures.peak, space.matches)
    return space.workload.count * space.workload.operation.points / max(peaks, default=1)


def _transplant(candidate: Candidate, workload: Workload) -> Candidate:
    """The same schedule for a workload with the same operation."""
    if not isinstance(candidate, Schedule):
        return replace(candidate, workload=workload)
    if cut := candidate.tiling.bands and replace(candidate.tiling.bands, whole=workload):
        workload = cut.workload
    own, result = candidate.tiling.match.workload, workload.statements[0].target
    end = [statement.target for statement in own.statements].index(result) + 1  # the detector may restate it
    added = {one.target.tensor: own.tensors[one.target.tensor] for one in own.statements[:end]}
    statements, tensors = (*own.statements[:end], *workload.statements[1:]), added | dict(workload.tensors)
    match = replace(
        candidate.tiling.match, workload=replace(workload, statements=statements, tensors=tensors)
    )
    return replace(
        candidate, tiling=replace(candidate.tiling, match=match, stages=stages.around(match), bands=cut)
    )
