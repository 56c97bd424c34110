"""The default cost model on hardware that it has no records of: python benchmarks/new_hardware.py FIGURE...

processors  each real processor, by a model trained on the other and on all designs
designs     a third of the generated designs, by a model trained on the rest
families    all designs of one description, by a model trained on the others
transfer    a held-out family or processor, after `transfer` has replayed some of its records

Nothing is measured anew. Each learned figure is a mean over three seeds or more, with its standard deviation.
"""

from collections.abc import Callable, Sequence
from itertools import cycle, product
from statistics import fmean
from zlib import crc32

import study as studies
from study import HELD_OUT, SEEDS, Study, cell, header, row, size
from transferring import sampled

from unicox.cost import profiles
from unicox.cost.models import DEFAULT, Analytical, Learned
from unicox.learn import scoring
from unicox.learn.dataset import Task
from unicox.learn.transfer import adapting

_SOFTWARE = tuple(name for name in profiles.COLUMNS if not name.startswith("hardware."))
_VARIANTS = {
    "No hardware features": _SOFTWARE,
    f"`{DEFAULT}`": profiles.COLUMNS,
}
_PROCESSORS = "znver4", "znver5"
_LEAST = 20  # tasks of a family that is held out
_BUDGET = 120
_OLD = "zen4"
_SCORES = "Top-1", "Top-1, mixed", "Top-1, layers alike", "Error"

Wanted = Callable[[Task], bool]


def _is_design(task: Task) -> bool:
    return task.source.family != task.source.name


def _is_of(name: str) -> Wanted:
    """A processor by LLVM's name, or a family by the start of its own."""
    return lambda t: t.source.family.startswith(name) if t.source.simulated else name in t.source.processor


def _leave_out(study: Study, wanted: Wanted) -> list[Task]:
    """The shipped model's training tasks, without these."""
    return [t for t in scoring.split_tasks(study.every, HELD_OUT)[0] if not wanted(t)]


def _score_alike(model: Learned | Analytical | None, test: Sequence[Task]) -> float:
    """Top-1 with every layer counting alike. In the usual one, a few frequent layers decide."""
    costs = [(task, scoring.predict_costs(model, task) if model else None) for task in test]
    return fmean(scoring.top_k(1, [one]) for pair in costs for one in scoring.contests(*pair, mixed=False))


def _format_scores(runs: Sequence[Learned | Analytical | None], test: Sequence[Task]) -> list[str]:
    rows = [scoring.score_model("", model, test) for model in runs]
    errors = [one.error for one in rows if one.error is not None]
    tops = cell(one.top1 for one in rows), cell(one.mixed_top1 for one in rows)
    return [*tops, cell(_score_alike(model, test) for model in runs), cell(errors) if errors else ""]


def _compare(study: Study, train: Sequence[Task], tests: dict[str, list[Task]]) -> None:
    runs: dict[str, list] = {"Random": [None], "`analytical`": [Analytical()]}
    for name, names in _VARIANTS.items():
        runs[name] = [study.model(train, DEFAULT, seed, names=names) for seed in SEEDS]
    for title, test in tests.items():
        header(f"{title}: {size(test)} programs", *_SCORES)
        for name, own in runs.items():
            row(name, *_format_scores(own, test))


def processors(study: Study) -> None:
    for name in _PROCESSORS:
        tests = {}
        for own in scoring.group_tasks([*filter(_is_of(name), studies.steady(study.every))]):
            title, (others, held) = f"{name} as `{own[0].source.name}`", scoring.split_tasks(own, HELD_OUT)
            tests[f"{title}, held-out networks"] = held
            tests |= {f"{title}, the other networks": others} if others else {}
        _compare(study, _leave_out(study, _is_of(name)), tests)


def designs(study: Study) -> None:
    def is_held(task: Task) -> bool:
        return _is_design(task) and crc32(task.source.name.encode()) % 3 == 0

    held = [*filter(is_held, study.every)]
    tests = {f"{len({task.source for task in held})} designs": held}
    tests["Their held-out network"] = scoring.split_tasks(held, HELD_OUT)[1]
    _compare(study, _leave_out(study, is_held), tests)


def _list_families(study: Study) -> dict[str, list[Task]]:
    """By their names without a size, so that the five arrays of `dataset/chips` go with `systolic16`."""
    groups = scoring.group_tasks([*filter(_is_design, study.every)])
    return {own[0].source.family.removesuffix("16"): own for own in groups if len(own) >= _LEAST}


def families(study: Study) -> None:
    for name, own in _list_families(study).items():
        _compare(study, _leave_out(study, _is_of(name)), {own[0].source.family: own})


def _adapt(study: Study, title: str, wanted: Wanted, seeds: int) -> None:
    """The last column is for what is forgotten: top-1 on the Zen 4's held-out networks."""
    pool, test = scoring.split_tasks([t for t in study.every if wanted(t) and t.threads == 1], HELD_OUT)
    old = [t for t in study.every if t.source.name == _OLD]
    before = [study.model(_leave_out(study, wanted), DEFAULT, seed) for seed in SEEDS]
    runs: dict[str, list] = {"`analytical`": [Analytical()], "Before": before}
    for sampler, (seed, model) in product(("random", "rdu"), zip(range(seeds), cycle(before))):
        measured = sampled(model, pool, _BUDGET / size(pool), sampler, seed)
        after = adapting.adapt(model, "fine-tune", measured, pool, seed)
        runs.setdefault(f"After {_BUDGET}, by `{sampler}`", []).append(after)
    header(f"{title}: {size(pool)} programs to choose from", *_SCORES, "Old chip")
    for name, own in runs.items():
        row(name, *_format_scores(own, test), cell(_score_alike(model, old) for model in own))


def transfer(study: Study) -> None:
    _adapt(study, "The Zen 4 held to SSE", lambda task: task.source.name == "zen4_sse", 9)
    for name in "gemmini", _PROCESSORS[-1]:
        _adapt(study, name, _is_of(name), len(SEEDS))


if __name__ == "__main__":
    studies.run(__doc__, [processors, designs, families, transfer])
