"""How near a kernel's hardware is to any that a model learnt from, and so how far its correction is trusted.

Hardware is a row of a profile's `OF_A_CHIP` columns. Two rows are as far apart as their most unlike column,
and a flag that differs makes another kind of chip.
"""

from collections.abc import Sequence

import numpy as np

from unicox.cost.profiles import OF_A_CHIP
from unicox.cost.tokens import Tokens

_FAR = 3.0  # as a power of two: trust is gone where a figure is 8 times the nearest, or an eighth
_NEAR = 2.0  # from which a chip is said to lie outside
_BETWEEN = 0.6  # the most for a figure that lies between those of chips that were seen
_MAY_DIFFER = ("hardware.compute.is_float",)


def list_columns(names: Sequence[str]) -> list[str]:
    return [name for name in names if name in OF_A_CHIP]


def list_hardware(tokens: Tokens) -> np.ndarray:
    return tokens.only(list_columns(tokens.names)).values[:, 0]


def find_nearest(seen: np.ndarray, tokens: Tokens) -> tuple[np.ndarray, np.ndarray]:
    """For each profile, the place of the nearest row that was seen, and the trust, from 1 down to 0."""
    columns, rows = list_columns(tokens.names), list_hardware(tokens)
    distinct = {row.tobytes(): row for row in rows}
    found = {key: _find_gaps(seen, row, columns) for key, row in distinct.items()}
    places = {key: (nearest, gaps.max(initial=0)) for key, (nearest, gaps) in found.items()}
    nearest, gaps = np.array([places[row.tobytes()] for row in rows], np.float32).reshape(-1, 2).T
    return nearest.astype(int), np.maximum(1 - gaps / _FAR, 0)


def explain_distance(seen: np.ndarray, tokens: Tokens) -> str | None:
    """What sets the first profile's hardware apart, if that lies outside what was seen."""
    columns, row = list_columns(tokens.names), list_hardware(tokens)[0]
    nearest, gaps = _find_gaps(seen, row, columns)
    if gaps.max(initial=0) <= _NEAR:
        return None
    at = int(gaps.argmax())
    name, own, other = columns[at].removeprefix("hardware."), 2 ** row[at] - 1, 2 ** seen[nearest, at] - 1
    return f"its feature `{name}` is {own:.3g}, against {other:.3g} on the most similar one"


def _find_gaps(seen: np.ndarray, row: np.ndarray, columns: Sequence[str]) -> tuple[int, np.ndarray]:
    """The nearest row's place, and how far each column is from that, or from the range of its kind."""
    is_flag = np.array([".is_" in column and column not in _MAY_DIFFER for column in columns], bool)
    gaps = np.abs(seen - row) * np.where(is_flag, 100 * _FAR, 1)
    nearest = int(gaps.max(axis=1, initial=0).argmin())
    if not len(kin := seen[(seen == row)[:, is_flag].all(axis=1)]):
        return nearest, gaps[nearest]
    beyond = np.abs(row.clip(kin.min(axis=0), kin.max(axis=0)) - row)
    return nearest, np.minimum(gaps[nearest], beyond + _BETWEEN)
