"""A cost model for new hardware from an old one and a few measurements.

`choosing` picks what to measure, and `adapting` learns from it. This module draws and times the programs.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import nan
from random import Random

import numpy as np

import hwdesc
from hwdesc.errors import Diagnostic
from hwdesc.model import Chip, Workload
from unicox.cost.analytical import AnalyticalModel
from unicox.cost.learned import Learned
from unicox.learn.dataset import Task, TimedProgram, collecting, drawing
from unicox.learn.transfer import choosing
from unicox.schedule.candidates import Candidate, key
from unicox.schedule.keys import encode_meaning
from unicox.schedule.space import Space
from unicox.summary import summarize

USUAL = "fine-tune", "random"  # the method and the sampler; docs/performance.md has their figures

_TESTED = 0.2  # the share of the workloads, and of the budget, that is held out
_FEWEST_TESTED = 16  # programs of a workload
_HOPELESS = 3  # programs estimated at more than this many times the best are dropped, if enough remain
_POOL = 5  # programs drawn for each that can be measured
_UNIFORM, _PROMISING = 24, 24  # for each task, at least


@dataclass(frozen=True)
class Measurements:
    """`pool` has all the programs that `train` was chosen from, untimed. `test` has other workloads."""

    train: list[Task]
    test: list[Task]
    pool: list[Task]


def new_instrs(model: Learned, chip: Chip) -> list[str]:
    """The chip's instructions whose meaning the model was never trained on."""
    return [i.name for i in drawing.list_compute_instrs(chip) if encode_meaning(i) not in model.meanings]


def _drop_hopeless(task: Task, chip: Chip) -> Task:
    """Drop the slowest programs by estimate. They take longest to measure, and no search tries them."""
    costs = AnalyticalModel.from_chip(chip).predict(task.summaries)
    limit = max(_HOPELESS * min(costs), *sorted(costs)[:_FEWEST_TESTED])
    return task.filter(cost <= limit for cost in costs)


def measure(
    model: Learned,
    chip: Chip,
    networks: Mapping[str, Sequence[Workload]],
    budget: int,
    sampler: str,
    threads: int = 1,
    seed: int = 0,
    progress: Callable[[Task], None] = lambda _: None,
) -> Measurements:
    """Measure at most `budget` programs, of the instructions with a new meaning if there are any."""
    source, random = collecting.describe_source(chip), Random(seed)
    collecting.check_threads(source, threads)
    layers = [(network, workload) for network, workloads in networks.items() for workload in workloads]
    random.shuffle(layers)
    candidates: dict[tuple[str, str], Candidate] = {}
    pool: list[Task] = []
    for network, workload in layers:
        if len(pool) > 2 and sum(len(task.programs) for task in pool) >= _POOL * budget:
            break
        variant, instrs = drawing.draw_instrs(workload, chip, 1, random, new_instrs(model, chip))
        for instr in instrs:
            space, layer = Space(variant, chip, threads, instr), drawing.format_layer(variant)
            size = max(_UNIFORM, _POOL * budget // len(layers) - _PROMISING)
            even = {key(c): c for c in drawing.draw_uniform(space, size, random)}
            drawn = {key(c): c for c in drawing.draw_promising(space, _PROMISING, random)} | even
            programs = tuple(TimedProgram(instr, nan, k, summarize(c), k in even) for k, c in drawn.items())
            pool.append(_drop_hopeless(Task(source, network, layer, threads, seed, programs), chip))
            candidates |= {(pool[-1].computation, k): c for k, c in drawn.items()}

    def time_task(task: Task) -> Task:
        own = [candidates[task.computation, program.schedule] for program in task.programs]
        even = {program.schedule for program in task.programs if program.uniform}
        done = replace(task, programs=tuple(collecting.measure(chip, own, even)))
        progress(done)
        return done

    tested = max(1, min(round(_TESTED * len(pool)), int(_TESTED * budget) // _FEWEST_TESTED))
    shapes = {task.shapes for task in pool[:tested]}
    if not (rest := [task for task in pool if task.shapes not in shapes]):
        message = f"`{chip.name}` needs two workloads of different shapes that its instructions apply to"
        raise hwdesc.Error(Diagnostic(message, hint="one is to learn from, and one to test on"))
    size, draw = int(_TESTED * budget) // tested, np.random.default_rng(seed)
    wanted = [task.filter(draw.permutation(len(task.programs)) < size) for task in pool[:tested]]
    left = budget - sum(len(task.programs) for task in wanted)
    test = [task for task in map(time_task, wanted) if task.programs]
    if not test:
        raise hwdesc.Error(f"no program of `{pool[0].name}` ran and was exact on `{chip.name}`")
    return Measurements(choosing.SAMPLERS[sampler](model, rest, left, time_task, seed), test, rest)
