"""Tries a space's candidates on a site, and keeps each trial in a store.

Trials come in batches, so that `choosing` can learn from each batch. At the end the best few are timed again,
in turns, because the least of many noisy times is mostly the luckiest one.
"""

import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from json import JSONDecodeError
from typing import NamedTuple

from unicox.cost import models
from unicox.cost.shortlisting import Model, Ranked
from unicox.measure.outcomes import Awaited, Trial
from unicox.measure.sites import Measurer, Site
from unicox.schedule.candidates import AnyCandidate
from unicox.schedule.space import BaseSpace
from unicox.tuner.checking import explain_failure, refuse_finite_only
from unicox.tuner.choosing import Chooser
from unicox.tuner.history import History
from unicox.tuner.store import Records
from unicox.tuner.target import find_target

_BATCH = 8  # trials between two looks at the results
_FINALISTS = 4
_FINAL_ROUNDS = 4

_log = logging.getLogger("unicox")

Progress = Callable[[int, int, float | None], None]


class Winner(NamedTuple):
    """`measured` counts the search's new timed trials."""

    candidate: AnyCandidate
    trial: Trial
    measured: int


@dataclass
class Search:
    space: BaseSpace
    site: Site
    model: Model
    records: Records
    _candidates: dict[str, AnyCandidate | None] = field(default_factory=dict)

    def take_first(self, trusted: Collection[str] = ()) -> Winner:
        """The best-ranked candidate that survives a worker, so that it can't take this process down.

        One with a `trusted` instruction is taken untried.
        """
        history = self._read_history()
        history.trials = [trial for trial in history.trials if trial.error]
        with self.site.measurer(1) as measurer:
            judged = None
            for entry in self._list_in_turn(history):
                if (known := (len(history.ranked), len(history.trials))) != judged:  # each look takes long
                    judged, barred, tried = known, history.barred(), history.times()
                if entry.instr in trusted and not tried:
                    return Winner(entry.candidate, Trial(entry.key, entry.instr), 0)
                if entry.instr not in barred and entry.key not in tried:
                    [trial] = measurer.trials([entry], timed=False)
                    self._keep(trial, entry)
                    history.trials.append(trial)
                    if trial.error is None:
                        history.warn()
                        return Winner(entry.candidate, trial, 0)
        raise explain_failure(self.space.chip, history)

    def measure(self, trials: int, progress: Progress) -> Winner:
        """The fastest candidate after so many trials, of which the stored ones are a part.

        It raises `Awaited` if the site has none to show yet.
        """
        history = self._read_history()
        earlier = len(history.trials)

        def report(total: int) -> None:
            good, done = history.good(), len(history.trials)
            progress(done, max(total, done), good[0].time if good else None)

        recalled = set(self.site.recall(self.space.workload)) - history.times().keys()
        if earlier < trials or recalled:
            with self.site.measurer(max(trials - earlier, len(recalled)), self._is_counted) as measurer:
                self._explore(measurer, history, trials, recalled, report)
                if len(history.trials) > earlier and not (self._is_counted or self.site.is_deferred):
                    self._play_off(measurer, history)
        report(len(history.trials))
        for winner in history.good(first=self.records.winner()):
            if candidate := self._find_candidate(winner):
                history.warn()
                return Winner(candidate, winner, len(history.trials) - earlier)
        raise explain_failure(self.space.chip, history)

    def _explore(
        self,
        measurer: Measurer,
        history: History,
        trials: int,
        recalled: Collection[str],
        report: Callable[[int], None],
    ) -> None:
        """The search goes beyond `trials` for as long as none has worked and there is hope.

        It starts with what the site has `recalled`, and stops at a batch whose results aren't all there.
        """
        report(trials)
        history.ranked = self._shortlist()
        by_key, chooser = {entry.key: entry for entry in history.ranked}, Chooser(self.space, history.ranked)

        def choose() -> list[Ranked]:
            if (left := trials - len(history.trials)) <= 0 and history.good():
                return []
            usual = max(_BATCH if history.good() else 1, len(measurer.workers), self.site.batch_size)
            return chooser.choose(min(usual, max(left, 1)), history.times(), history.barred())

        batch = [entry for entry in history.ranked if entry.key in recalled] or choose()
        while batch:
            expected = len(history.trials) + len(batch)
            for trial in measurer.trials(batch):
                self._keep(trial, by_key[trial.schedule])
                history.trials.append(trial)
                report(trials)
            refuse_finite_only(self.space, history.trials)
            batch = choose() if len(history.trials) == expected else []
            if len(history.trials) < expected and not history.good():
                history.warn()
                raise Awaited(frozenset(filter(None, history.barred())))

    def _play_off(self, measurer: Measurer, history: History) -> None:
        """Time the best few again, in turns, since the least of many noisy times is mostly the luckiest."""
        by_key = {entry.key: entry for entry in history.ranked}
        finalists = [by_key[t.schedule] for t in history.good() if t.schedule in by_key][:_FINALISTS]
        if len(finalists) < 2:
            return
        again = [trial for _ in range(_FINAL_ROUNDS) for trial in measurer.trials(finalists)]
        steady = []
        for entry in finalists:
            own = sorted((trial for trial in again if trial.schedule == entry.key), key=lambda t: t.time)
            if failed := [trial for trial in own if trial.error]:
                history.amend(worst := max(failed, key=lambda trial: trial.wrong))
                self._keep(worst, entry)
            else:
                steady.append(own[1])
        if steady:
            history.amend(winner := min(steady, key=lambda trial: trial.time))
            self.records.crown(winner)

    def _read_history(self) -> History:
        """The stored trials that still count."""
        stored = self.records.trials()
        refuse_finite_only(self.space, stored)
        history = History(self.space.workload.name, [t for t in stored if t.instr not in self.space.barred])
        if not stored and (stale := self.records.stale()):
            _log.warning(
                f"the description of `{self.space.chip.name}` has changed, "
                f"so {stale} stored trials of `{history.workload}` are stale"
            )
        good = history.good(first=self.records.winner())
        if good and self._find_candidate(good[0]) is None:  # the space has changed, as after an upgrade
            history.trials = [trial for trial in history.trials if self._find_candidate(trial)]
        if not history.good():  # what made them all fail, such as a missing compiler, may have been mended
            self.records.forget(history.trials)
            history.trials.clear()
        return history

    def _find_candidate(self, trial: Trial) -> AnyCandidate | None:
        if trial.schedule not in self._candidates:
            self._candidates[trial.schedule] = None
            with suppress(JSONDecodeError, KeyError, TypeError):  # it isn't even a schedule
                self._candidates[trial.schedule] = self.space.candidate(trial.schedule)
        return self._candidates[trial.schedule]

    def _shortlist(self, quick: bool = False) -> list[Ranked]:
        return find_target(self.space.chip).shortlist(self.space, self.model, quick)

    def _list_in_turn(self, history: History) -> Iterator[Ranked]:
        """The first of a quick shortlist, and only if that fails, a whole one."""
        if models.is_ours(self.model):
            history.ranked = self._shortlist(quick=True)
            yield history.ranked[0]
        history.ranked = self._shortlist()
        yield from history.ranked

    @property
    def _is_counted(self) -> bool:
        """On this machine, a chip's counter knows nothing of plain or emulated code."""
        has_emit = any(instr.emit for instr in self.space.instrs.values())
        return bool(self.space.chip.counter) and (has_emit or self.site.counts_all)

    def _keep(self, trial: Trial, entry: Ranked) -> None:
        kind = type(self.model)
        self.records.add(trial, entry.cost, models.STORED_NAMES.get(kind, kind.__name__))
