"""Which candidates to measure: those that the cost model ranks best, corrected by the trials so far.

The correction is a Bayesian linear model of log(measured / predicted) over a candidate's parameters.
Each choice takes the lowest optimistic estimate, so it neither repeats a lesson nor skips a near tie.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from unicox.cost.shortlisting import Ranked
from unicox.schedule.space import BaseSpace

_SPREAD = 0.06  # how far one parameter is thought to put the model off, as a log ratio
_SPREAD_WITHOUT_COST = 0.7
_NOISE = 0.025
_OPTIMISM = 1.0


class Chooser:
    def __init__(self, space: BaseSpace, ranked: Sequence[Ranked]) -> None:
        self._ranked = ranked
        self._predicted = np.log([entry.cost for entry in ranked])
        traits = [_traits(space, entry) for entry in ranked]
        columns = {trait: column for column, trait in enumerate({t: None for own in traits for t in own})}
        self._traits = np.zeros((len(ranked), len(columns)))
        for row, own in enumerate(traits):
            self._traits[row, [columns[trait] for trait in own]] = list(own.values())

    def choose(
        self, count: int, seconds: Mapping[str, float | None], barred: Collection[str | None]
    ) -> list[Ranked]:
        """Up to `count` new candidates, given each trial's time or `None`, and the instructions to avoid."""
        timed = [row for row, entry in enumerate(self._ranked) if seconds.get(entry.key)]
        errors = np.log([seconds[self._ranked[row].key] or 1 for row in timed]) - self._predicted[timed]
        seen = self._traits[timed]
        covariance = np.linalg.inv(np.eye(seen.shape[1]) + seen.T @ seen / _NOISE**2)
        expected = self._predicted + self._traits @ (covariance @ (seen.T @ errors)) / _NOISE**2
        expected[[entry.key in seconds or entry.instr in barred for entry in self._ranked]] = np.inf
        chosen: list[Ranked] = []
        while len(chosen) < count and np.isfinite(expected).any():
            doubt = np.sqrt(np.maximum(((self._traits @ covariance) * self._traits).sum(axis=1), 0))
            is_first = not (seconds or chosen) and np.isfinite(expected[0])
            row = 0 if is_first else int(np.argmin(expected - _OPTIMISM * doubt))
            chosen.append(self._ranked[row])
            expected[row] = np.inf
            lesson = covariance @ self._traits[row]  # its trial is coming, so its like promise less news
            covariance = covariance - np.outer(lesson, lesson) / (_NOISE**2 + self._traits[row] @ lesson)
        return chosen


def _traits(space: BaseSpace, entry: Ranked) -> dict[tuple, float]:
    """What a candidate has in common with others, each with the error that it may bring."""
    instr = entry.candidate.instr
    spread = _SPREAD if instr and space.figures.issue(instr).known else _SPREAD_WITHOUT_COST
    own = {trait: _SPREAD * weight for trait, weight in entry.candidate.traits.items()}
    return {("any",): 1.0, ("instr", entry.instr): spread, **own}
