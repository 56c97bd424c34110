"""Trains a model on tasks of a dataset. The same seed and tasks give the same model."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib import import_module
from types import ModuleType

import numpy as np

import hwdesc
from hwdesc.errors import Diagnostic
from unicox.cost import familiarity, inputs, networks, profiles, trees
from unicox.cost.learned import IMPORTANCE, Learned, on_processor
from unicox.cost.tokens import COLUMNS
from unicox.learn import clocks
from unicox.learn.dataset import Task

STEPS = 1200
# Scores are cycles, whatever the clock. Models rank as well without the columns of loops.
_UNREAD = ("hardware.chip.clock", "loop.", "depth", "starts_nest")
NAMES = tuple(name for name in COLUMNS if not name.startswith(_UNREAD))

_SUBSAMPLING = 7  # one token in so many counts towards a column's mean and spread
_LEAST_LEVEL = 0.7  # as a log; a network learns a smaller error itself, and so carries it to other hardware
_LEAST_SPREAD = 0.5  # of a column, so that a rare flag is not blown up


def list_names(kind: str) -> tuple[str, ...]:
    """The columns that a model of this kind reads, unless it is told others."""
    return profiles.COLUMNS if kind == networks.RESIDUAL else NAMES


def train(
    tasks: Sequence[Task], kind: str, names: Sequence[str] | None = None, seed: int = 0, steps: int = STEPS
) -> Learned:
    tasks, names = rankable_tasks(tasks), names or list_names(kind)
    model = record_tasks(Learned(kind, tuple(names), {}), tasks, {task.network for task in tasks})
    if kind == "trees":
        return replace(model, arrays=_fit_trees(tasks, names, seed))
    arrays = networks.initial(kind, len(names), seed)
    arrays |= {IMPORTANCE + name: 0 * array for name, array in arrays.items()} | _fit_scaler(model, tasks)
    model = fit_levels(record_hardware(replace(model, arrays=arrays), tasks), tasks, _LEAST_LEVEL)
    return import_descent().descend(model, tasks, seed, steps)


def record_hardware(model: Learned, tasks: Sequence[Task]) -> Learned:
    """A residual model that has also seen the hardware of these tasks, and the range of their columns."""
    if not model.reads_profiles:
        return model
    chosen = [task.encode_for(model) for task in tasks]

    def join(name: str, new: Iterable[np.ndarray]) -> np.ndarray:
        return np.vstack([*([model.arrays[name]] if name in model.arrays else []), *new])

    rows = [inputs.sequences(tokens)[:, 0] for tokens in chosen]
    hardware = join("seen", map(familiarity.list_hardware, chosen))
    levels = np.concatenate([model.arrays.get("level", []), np.zeros(len(hardware))]).astype(np.float32)
    seen, firsts = np.unique(hardware, axis=0, return_index=True)
    ranges = {"low": join("low", rows).min(axis=0), "high": join("high", rows).max(axis=0)}
    return replace(model, arrays={**model.arrays, **ranges, "seen": seen, "level": levels[firsts]})


def fit_levels(model: Learned, tasks: Sequence[Task], least: float = 0) -> Learned:
    """Move the level of each seen hardware by the median error of its programs, if that is over `least`."""
    if not model.predicts_time:
        return model
    chosen, levels = [task.encode_for(model) for task in tasks], model.arrays["level"].copy()
    errors = np.log(np.concatenate(clocks.count_cycles(tasks))) - np.concatenate([*map(model.scores, chosen)])
    places = np.concatenate([familiarity.find_nearest(model.arrays["seen"], one)[0] for one in chosen])
    for place in np.unique(places):
        median = np.median(errors[places == place])
        levels[place] += median * (abs(median) > least)
    return replace(model, arrays={**model.arrays, "level": levels})


def rankable_tasks(tasks: Sequence[Task]) -> list[Task]:
    if found := [task for task in tasks if len(task.programs) > 1]:
        return found
    raise hwdesc.Error("there is nothing to learn from: no task has two programs to rank")


def record_tasks(model: Learned, tasks: Sequence[Task], seen: Iterable[str]) -> Learned:
    """The model, with a note that it has seen these tasks and the networks in `seen`."""
    timed = (task for task in tasks if not task.source.simulated)
    measured = {on_processor(t.source.chip, instr) for t in timed for instr in {p.instr for p in t.programs}}
    return replace(
        model,
        measured=tuple(sorted({*model.measured, *measured})),
        networks=tuple(sorted({*model.networks, *seen})),
        meanings=tuple(sorted({*model.meanings, *(m for task in tasks for m in task.meanings if m)})),
    )


def import_descent() -> ModuleType:
    try:
        return import_module("unicox.learn.descent")
    except ModuleNotFoundError as error:
        message = f"training a network needs `{error.name}`"
        raise hwdesc.Error(Diagnostic(message, hint="install unicox with its `train` extra")) from None


def _fit_scaler(model: Learned, tasks: Sequence[Task]) -> dict[str, np.ndarray]:
    chosen = (task.encode_for(model) for task in tasks)
    rows = np.concatenate([inputs.sequences(tokens)[tokens.mask][::_SUBSAMPLING] for tokens in chosen])
    mean, spread = rows.mean(axis=0, dtype=float), np.maximum(rows.std(axis=0, dtype=float), _LEAST_SPREAD)
    return {"mean": mean.astype(np.float32), "scale": (1 / spread).astype(np.float32)}


def _fit_trees(tasks: Sequence[Task], names: Sequence[str], seed: int) -> dict[str, np.ndarray]:
    """Fit trees to the prior's residuals. A program weighs more the nearer it is to its task's best."""
    rows, targets, weights = [], [], []
    for task in tasks:
        tokens = task.tokens.only(names)
        rows.append(inputs.pool(tokens))
        weights.append(task.times.min() / task.times)
        residuals = np.log(task.times) - inputs.prior(tokens)
        targets.append(residuals - np.average(residuals, weights=weights[-1]))
    return trees.grow(np.concatenate(rows), np.concatenate(targets), np.concatenate(weights), seed)
