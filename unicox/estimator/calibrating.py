"""Corrects estimates by a few measured times, as a Gaussian process over log(measured / estimated)."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import inf
from numbers import Real

import numpy as np

import hwdesc
from hwdesc.errors import Diagnostic, suggest
from unicox.estimator.rows import Row
from unicox.runtime.operators import shorten_name

# How far apart two rows are for each unit of the log of their time, speed, intensity and terms of a sum.
_WEIGHTS = np.array([0.1, 1, 0.4, 0.2])
_COMMON, _LOCAL, _NOISE = 1, 0.2, 0.05  # how far off all rows may be, alike ones together, and one by itself
_BY_SPEED = 0.4  # the same, for each unit of the log of the estimated speed


def calibrate(rows: Sequence[Row], measured: Mapping[str, float]) -> list[Row]:
    """`measured` has the seconds of some rows, by name. Every row is corrected, and most by those like it."""
    _check(rows, measured)
    times = [measured.get(row.workload) or measured.get(shorten_name(row.workload), 0) for row in rows]
    known = [at for at, seconds in enumerate(times) if seconds]
    errors = np.log([times[at] / (rows[at].seconds or 1) for at in known])
    places = np.log([_locate(row) for row in rows])
    places -= places[known].mean(axis=0)
    distances = np.sqrt(3) * np.linalg.norm((places[:, None] - places[known]) * _WEIGHTS, axis=-1)
    covariance = _COMMON**2 + _LOCAL**2 * (1 + distances) * np.exp(-distances)  # Matern's, of order 3/2
    covariance += _BY_SPEED**2 * np.outer(places[:, 1], places[known, 1])
    logs = covariance @ np.linalg.solve(covariance[known] + _NOISE**2 * np.eye(len(known)), errors)
    pairs = zip(rows, np.exp(logs).tolist(), strict=True)
    return [replace(row.scale(factor), doubt=None) for row, factor in pairs]


def _locate(row: Row) -> tuple[float, ...]:
    size = max(row.peak_bytes + row.weight_bytes, 1)
    work = row.multiply_adds or size
    return row.cycles, work / row.cycles, work / size, row.terms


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
