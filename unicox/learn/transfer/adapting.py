"""Adapts a neural cost model to new measurements, without its old training data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

import hwdesc
from hwdesc.errors import Diagnostic
from unicox.cost import networks
from unicox.cost.learned import Learned
from unicox.learn import training
from unicox.learn.dataset import Task
from unicox.learn.scoring import adapted_network
from unicox.schedule.figures import Figures

_RATE = 5e-4
_FASTER = 4  # the factor on that for a residual model, and on its least steps
_EWC_WEIGHT = 3000.0  # from the validation networks: 30 preserves nothing, and 30,000 learns little
_PASSES = 20  # over the programs
_PROGRAMS_IN_A_STEP = 64
_LEAST_STEPS, _MOST_STEPS = 30, 600


def adapt(
    model: Learned, method: str, measured: Sequence[Task], pool: Sequence[Task] = (), seed: int = 0
) -> Learned:
    """`pool` has further programs of the new hardware, whose times are not read."""
    measured = training.rankable_tasks(measured)
    model = training.fit_levels(_introduce(model, [*pool] or measured, seed), measured)
    adapted = METHODS[method](model, measured, pool, seed)
    return training.record_tasks(adapted, measured, map(adapted_network, measured))


def require_network(model: object) -> Learned:
    """The model, if it can be adapted here."""
    if not isinstance(model, Learned) or model.kind not in networks.KINDS:
        hint = f"take one of the kind {' or '.join(networks.KINDS)}"
        raise hwdesc.Error(
            Diagnostic("only a network can be adapted, not trees or the analytical model", hint=hint)
        )
    training.import_descent()
    return model


def _introduce(model: Learned, tasks: Sequence[Task], seed: int) -> Learned:
    """A residual model that trusts itself on new hardware, and is taught to say there what it said before.

    Until now distrust has held it near the analytical model, whatever its network made of that hardware.
    """
    if not model.predicts_time:
        return model
    lessons = [_relabel(model, task) for task in tasks if len(task.programs) > 1]
    return _fine_tune(training.record_hardware(model, tasks), lessons, (), seed)


def _fine_tune(
    model: Learned, measured: Sequence[Task], pool: object, seed: int, rate: float = _RATE, ewc: float = 0
) -> Learned:
    steps = _PASSES * sum(len(task.programs) for task in measured) // _PROGRAMS_IN_A_STEP
    steps = min(max(steps, _LEAST_STEPS), _MOST_STEPS)
    if model.reads_profiles:
        rate, steps = _FASTER * rate, max(steps, _FASTER * _LEAST_STEPS)
    return training.import_descent().descend(model, measured, seed, steps, rate, ewc)


_consolidate = partial(_fine_tune, ewc=_EWC_WEIGHT)


def _reset(model: Learned, measured: Sequence[Task], pool: Sequence[Task], seed: int) -> Learned:
    """Fine-tuning after the last layers have been drawn anew."""
    fresh = networks.initial(model.kind, len(model.names), seed)
    arrays = {**model.arrays, **{name: fresh[name] for name in networks.HEAD}}
    return _fine_tune(replace(model, arrays=arrays), measured, pool, seed, rate=4 * _RATE)


def _distill(model: Learned, measured: Sequence[Task], pool: Sequence[Task], seed: int) -> Learned:
    """Fine-tune a teacher, then fit the model to the teacher's scores of the whole pool, under EWC."""
    teacher = _fine_tune(model, measured, pool, seed)
    lessons = [_relabel(teacher, task) for task in pool or measured if len(task.programs) > 1]
    return _consolidate(model, lessons, pool, seed)


METHODS: Mapping[str, Callable[..., Learned]] = {
    "consolidate": _consolidate,
    "distill": _distill,
    "fine-tune": _fine_tune,
    "reset": _reset,
}


def _relabel(teacher: Learned, task: Task) -> Task:
    clock = 1 if task.source.simulated else Figures.from_chip(task.source.chip).clock
    return task.with_times(np.exp(teacher.scores(task.encode_for(teacher)).astype(float)) / clock)
