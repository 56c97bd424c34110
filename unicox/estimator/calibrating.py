"""Corrects estimates by a few measured times, as a Gaussian process over log(measured / estimated)."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from math import inf, log
from numbers import Real
from typing import NamedTuple

import numpy as np

import hwdesc
from hwdesc.errors import Diagnostic, suggest
from hwdesc.model import ceil_div
from unicox.estimator.rows import Row
from unicox.runtime.operators import shorten_name

_TILES = 32, 128  # sides of a kernel's tiles, to which it pads a product's rows and columns
_SHORT_SUM = 64  # terms, in whose time a tile starts and ends
_SHORT_RUN = 75_000  # cycles
_MOST_WEIGHED = 2000  # rows, among which measurements are proposed


class Prior(NamedTuple):
    """How errors vary with the traits of `list_traits`. benchmarks/gpu_products.py fits it.

    Two rows are `apart` by so much for each unit of a trait, and near ones are off together by `local`.
    The error may also have `slopes` along the traits, and each row is off by `noise` of its own.
    """

    apart: Sequence[float]
    slopes: Sequence[float]
    local: float
    noise: float

    def relate(self, ones: np.ndarray, others: np.ndarray) -> np.ndarray:
        """The covariance of the errors of rows with these traits. All may be off together by a factor e."""
        ours, theirs = ones * self.apart, others * self.apart
        squares = (ours**2).sum(axis=1)[:, None] + (theirs**2).sum(axis=1) - 2 * ours @ theirs.T
        distances = np.sqrt(3 * squares.clip(0))
        near = (1 + distances) * np.exp(-distances)  # Matern's, of order 3/2
        return 1 + self.local**2 * near + (ones * self.slopes) @ (others * self.slopes).T


FITTED = Prior(
    apart=(0.23, 2.84, 0.03, 0.34, 5.63, 0.51, 0.26, 0.28, 1.84, 0.12, 0.15),
    slopes=(0.04, 0.48, 0.01, 0.01, 0.29, 0.91, 0.55, 1.59, 0.23, 0.06, 0.16),
    local=0.25,
    noise=0.07,
)


def calibrate(rows: Sequence[Row], measured: Mapping[str, float], prior: Prior = FITTED) -> list[Row]:
    """`measured` has the seconds of some rows, by name. Every row is corrected, and most by those like it."""
    _check(rows, measured)
    whole = {shorten_name(row.workload): row.workload for row in rows}
    measured = {whole.get(name, name): seconds for name, seconds in measured.items()}
    known = [at for at, row in enumerate(rows) if row.workload in measured]
    errors = np.log([measured[rows[at].workload] / (rows[at].seconds or 1) for at in known])
    traits = list_traits(rows)
    covariance = prior.relate(traits, traits[known])
    logs = covariance @ np.linalg.solve(covariance[known] + prior.noise**2 * np.eye(len(known)), errors)
    logs[known] = errors
    pairs = zip(rows, np.exp(logs).tolist(), strict=True)
    return [replace(row.scale(factor), doubt=None) for row, factor in pairs]


def propose(
    rows: Sequence[Row], count: int, measured: Collection[str] = (), prior: Prior = FITTED
) -> list[str]:
    """The names of the rows to measure next. Each in turn takes most from the variance of all the errors."""
    step = ceil_div(len(rows), _MOST_WEIGHED)
    rows = [row for at, row in enumerate(rows) if row.workload in measured or at % step == 0]
    if not rows:
        return []
    names, traits = np.array([row.workload for row in rows]), list_traits(rows)
    covariance, chosen = prior.relate(traits, traits), list[str]()
    waiting = [at for at, name in enumerate(names) if name in measured]
    while len(chosen) < count and not (is_known := np.isin(names, [*measured, *chosen])).all():
        for at in waiting:
            covariance -= np.outer(covariance[at], covariance[at]) / (covariance[at, at] + prior.noise**2)
        gains = (covariance**2).sum(axis=0) / (covariance.diagonal() + prior.noise**2)
        waiting = [int(np.where(is_known, -1, gains).argmax())]
        chosen.append(str(names[waiting[0]]))
    return chosen


def list_traits(rows: Sequence[Row]) -> np.ndarray:
    """For each row, what an estimate may be wrong about, less its mean over the rows."""
    traits = np.array([_describe(row) for row in rows])
    return traits - traits.mean(axis=0)


def _describe(row: Row) -> list[float]:
    size = max(row.peak_bytes + row.weight_bytes, 1)
    work, (batch, *sides) = row.multiply_adds or size, row.sides
    paddings = [1 + -side % tile / side for tile in _TILES for side in sides]
    shortness = 1 + _SHORT_SUM / row.terms, 1 + _SHORT_RUN / row.cycles
    sizes = row.cycles, work / row.cycles, work / size, sides[-1]
    return [*map(log, (*sizes, *shortness, *paddings)), batch > 1]


def _check(rows: Sequence[Row], measured: Mapping[str, float]) -> None:
    if not isinstance(measured, Mapping) or not measured:
        raise hwdesc.Error("`measured` gives the seconds of at least one workload, by its name")
    names = [name for row in rows for name in (row.workload, shorten_name(row.workload))]
    for name, seconds in measured.items():
        if name not in names:
            message = f"`{name}` was measured, but isn't among the workloads"
            raise hwdesc.Error(Diagnostic(message, hint=suggest(str(name), names)))
        if not isinstance(seconds, Real) or not 0 < float(seconds) < inf:
            raise hwdesc.Error(f"the time of `{name}` must be seconds above 0, not {seconds!r}")
    if any(row.seconds is None for row in rows):
        raise hwdesc.Error("measured seconds need a chip with a `clock`")
