"""What transfer is worth: python benchmarks/transferring.py FIGURE...

samplers    top-1 on a held-out meaning, after measuring 1, 5 and 10% of its programs
methods     the same at 10% with each method, and what becomes of the other meanings
hardware    a known meaning on other hardware: the smallest simulated array is held out
forgetting  the first task's top-1 after four more in sequence
stopwatch   `unicox transfer` on this machine, for the instruction of `unicox new` and small layers

All but the last replay the dataset: a sampler sees a recorded time only when it asks for that.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence

import numpy as np
import study as studies
from study import SEEDS, SHORT, Study, cell, having, header, row, size, tops

from unicox.cost.models import Analytical, Learned
from unicox.learn.dataset import Task
from unicox.learn.transfer import USUAL, adapting, choosing

_SHARES = 0.01, 0.05, 0.1
_ARRAY = "systolic8_bus8"


def sampled(model: Learned, pool: Sequence[Task], share: float, sampler: str, seed: int) -> list[Task]:
    def name(task: Task) -> tuple:
        return task.source, task.network, task.name, task.threads, task.seed

    times = {name(task): {program.schedule: program.time for program in task.programs} for task in pool}
    hidden = [task.with_times(np.nan * task.times) for task in pool]

    def measure(task: Task) -> Task:
        return task.with_times(times[name(task)][program.schedule] for program in task.programs)

    return choosing.SAMPLERS[sampler](model, hidden, round(share * size(pool)), measure, seed)


def _turns(study: Study) -> list[tuple[int, Learned, list[Task], list[Task], str]]:
    """Each seed holds out another meaning: the model without it, its programs, and its held-out ones."""
    found = []
    for seed, meaning in zip(SEEDS, studies.meanings(study.train), strict=False):
        model = study.model(having(study.train, meaning, False), "attention", seed, SHORT)
        found.append((seed, model, having(study.train, meaning), having(study.asked, meaning), meaning))
    return found


def _scores(runs: Sequence[float]) -> str:
    return f"{np.mean(runs):.3f} ({', '.join(f'{run:.3f}' for run in runs)})"


def samplers(study: Study) -> None:
    turns, method = _turns(study), USUAL[0]
    print([(meaning, size(pool)) for _, _, pool, _, meaning in turns], method)
    header("Sampler", *(f"{share:.0%}" for share in _SHARES))
    for sampler in "random", "calls", "rdu":
        columns = [
            [
                tops(
                    adapting.adapt(model, method, sampled(model, pool, share, sampler, seed), pool, seed),
                    test,
                )[0]
                for seed, model, pool, test, _ in turns
            ]
            for share in _SHARES
        ]
        row(sampler, *map(_scores, columns))
    row("no transfer", _scores([tops(model, test)[0] for _, model, _, test, _ in turns]))
    row(
        "trained on all",
        _scores([tops(study.model(study.train, "attention", s), t)[0] for s, _, _, t, _ in turns]),
    )
    for name, plain in {"analytical": Analytical(), "random choice": None}.items():
        row(name, _scores([tops(plain, test)[0] for _, _, _, test, _ in turns]))


def methods(study: Study) -> None:
    turns = [
        (seed, model, sampled(model, pool, _SHARES[-1], "random", seed), pool, test, meaning)
        for seed, model, pool, test, meaning in _turns(study)
    ]
    header("Method", "New meaning", "The others")
    for method in None, *adapting.METHODS:
        scores = []
        for seed, model, measured, pool, test, meaning in turns:
            after = adapting.adapt(model, method, measured, pool, seed) if method else model
            scores.append([tops(after, own)[0] for own in (test, having(study.asked, meaning, False))])
        row(method or "no transfer", *map(_scores, zip(*scores, strict=True)))


def _of_the_array(study: Study) -> list[list[Task]]:
    return [[task for task in tasks if task.source.name == _ARRAY] for tasks in (study.train, study.test)]


def hardware(study: Study) -> None:
    pool, test = _of_the_array(study)
    rest = [task for task in study.train if task not in pool]
    before = [study.model(rest, "attention", seed, SHORT) for seed in SEEDS]
    header("Method", *choosing.SAMPLERS)
    for method in "fine-tune", "reset":
        columns = [
            [
                tops(
                    adapting.adapt(model, method, sampled(model, pool, 0.1, sampler, seed), pool, seed), test
                )[0]
                for seed, model in zip(SEEDS, before, strict=True)
            ]
            for sampler in choosing.SAMPLERS
        ]
        row(method, *map(cell, columns))
    for name, runs in {"no transfer": before, "analytical": [Analytical()], "random choice": [None]}.items():
        row(name, cell(tops(model, test)[0] for model in runs))


def forgetting(study: Study) -> None:
    """Each later task is learned from a random tenth of its programs, or from all those of an array."""
    parts = [(having(study.train, m), having(study.asked, m), 0.1) for m in studies.meanings(study.train)]
    (first, asked, _), *later = *parts, (*_of_the_array(study), 1)
    firsts = [study.model(first, "attention", seed, SHORT) for seed in SEEDS]
    header("Method", "First task", "The later four")
    for method in None, "fine-tune", "consolidate", "distill":
        scores = []
        for seed, model in zip(SEEDS, firsts, strict=True):
            for pool, _, share in later if method else ():
                model = adapting.adapt(model, method, sampled(model, pool, share, "random", seed), pool, seed)
            scores.append((tops(model, asked)[0], np.mean([tops(model, test)[0] for _, test, _ in later])))
        row(method or "before the others", *map(cell, zip(*scores, strict=True)))
    for name, plain in {"analytical": Analytical(), "random choice": None}.items():
        row(name, cell([tops(plain, asked)[0]]), cell([np.mean([tops(plain, t)[0] for _, t, _ in later])]))


def stopwatch(study: Study) -> None:
    program, names = [sys.executable, "-m", "unicox"], ("random", "analytical", "before", "after")
    small = [flag for path in sorted(study.dataset.glob("small/*.yaml")) for flag in ("--workloads", path)]
    header(
        "Seed", "Seconds", *(f"Top-1, {name}" for name in names), *(f"Error, {name}" for name in names[1:])
    )
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([*program, "new", f"{folder}/npu"], check=True, capture_output=True)
        old = next(study.dataset.glob("zen4-*.gz"))
        for seed in SEEDS:
            start = time.perf_counter()
            flags = "-o", f"{folder}/npu.safetensors", "--seed", str(seed), "--old", old, "--budget", "160"
            command = *program, "transfer", f"{folder}/npu.hw", *small, *flags, "--json"
            done = subprocess.run(command, check=True, stdout=subprocess.PIPE)
            rows = [own for own in json.loads(done.stdout)["rows"] if own["chip"] == "npu"]
            scores = [*(own["top1"] for own in rows), *(own["error"] for own in rows[1:])]
            row(seed, round(time.perf_counter() - start), *(f"{score:.3f}" for score in scores))


if __name__ == "__main__":
    studies.run(__doc__, [samplers, methods, hardware, forgetting, stopwatch])
