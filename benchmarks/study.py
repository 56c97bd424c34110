"""What the benchmarks of cost models share: the dataset's split, and a folder for what is slow to make."""

import argparse
import hashlib
import json
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

import unicox
from unicox.cost import learned
from unicox.cost.models import Analytical, Learned
from unicox.cost.tokens import COLUMNS, Tokens
from unicox.learn import scoring, training
from unicox.learn.dataset import Task

ROOT = Path(__file__).parents[1]
PROCESSOR = "znver4"
HELD_OUT = "bert", "resnet50", "bert_tiny_20"
VALIDATION = "minilm_96", "resnet34_288", "vit_base_32"
SEEDS = 0, 1, 2
SHORT = 500  # steps, for the figures that need many models
TOPS = "Top-1", "Top-5", "Top-1, mixed", "Top-5, mixed"


class Study:
    def __init__(self, dataset: Path, work: Path, validating: bool) -> None:
        self.dataset, self.work, self.validating = dataset, work, validating
        work.mkdir(parents=True, exist_ok=True)

    @cached_property
    def every(self) -> list[Task]:
        return unicox.load_dataset(self.dataset)

    @cached_property
    def tasks(self) -> list[Task]:
        """Those of the five simulated arrays, and of the processor that the models of tokens learnt from."""
        plain = [task for task in self.every if task.source.family == task.source.name]
        return [
            t
            for t in plain
            if t.source.simulated or (t.source.name == "host" and PROCESSOR in t.source.processor)
        ]

    @cached_property
    def rest(self) -> list[Task]:
        """All that is not of the held-out networks."""
        return self._encoded(scoring.split_tasks(self.tasks, HELD_OUT)[0])

    @cached_property
    def train(self) -> list[Task]:
        return scoring.split_tasks(self.rest, VALIDATION)[0] if self.validating else self.rest

    @cached_property
    def test(self) -> list[Task]:
        if self.validating:
            return scoring.split_tasks(self.rest, VALIDATION)[1]
        return self._encoded(scoring.split_tasks(self.tasks, HELD_OUT)[1])

    @cached_property
    def asked(self) -> list[Task]:
        return steady(self.test)

    def arrays(self, what: str, task: Task, make: Callable[[], Mapping[str, np.ndarray]]) -> dict:
        path = self.work / f"{what}-{identity(task)}.npz"
        if not path.exists():
            np.savez(path, **make())
        return dict(np.load(path))

    def model(
        self,
        tasks: Sequence[Task],
        kind: str,
        seed: int,
        steps: int = training.STEPS,
        names: Sequence[str] = (),
    ) -> Learned:
        names = names or training.list_names(kind)
        path = self.work / f"{kind}-{digest(tasks, seed, steps, tuple(names))}.safetensors"
        if not path.exists():
            start = time.process_time()
            training.train(tasks, kind, names, seed, steps).save(path)
            took = {"kind": kind, "steps": steps, "seconds": time.process_time() - start}
            path.with_suffix(".json").write_text(json.dumps(took))
        return learned.read(path)

    def seconds_to_train(self, tasks: Sequence[Task], kind: str, seed: int) -> float:
        name = f"{kind}-{digest(tasks, seed, training.STEPS, training.list_names(kind))}.json"
        return json.loads((self.work / name).read_text())["seconds"]

    def _encoded(self, tasks: list[Task]) -> list[Task]:
        for task in tasks:
            kept = self.arrays(
                "tokens", task, lambda t=task: {"values": t.tokens.values, "mask": t.tokens.mask}
            )
            vars(task)["tokens"] = Tokens(2, COLUMNS, **kept)
        return tasks


def digest(tasks: Iterable[Task], *more: object) -> str:
    return _hashed([(identity(task), task.times.tobytes()) for task in tasks], more)


def identity(task: Task) -> str:
    """Of its programs, whatever their times."""
    return _hashed(task.source.file_name, task.computation, [program.schedule for program in task.programs])


def _hashed(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def real(tasks: Iterable[Task]) -> list[Task]:
    return [task for task in tasks if not task.source.simulated]


def steady(tasks: Iterable[Task]) -> list[Task]:
    """Those timed on one thread. On two, noise hides the differences between models."""
    return [task for task in real(tasks) if task.threads == 1]


def having(tasks: Iterable[Task], meaning: str, wanted: bool = True) -> list[Task]:
    """With only the programs of a meaning, or only the others."""
    parts = (task.filter((own == meaning) == wanted for own in task.meanings) for task in tasks)
    return [task for task in parts if task.programs]


def meanings(tasks: Iterable[Task]) -> list[str]:
    return sorted({meaning for task in real(tasks) for meaning in task.meanings})


def size(tasks: Iterable[Task]) -> int:
    return sum(len(task.programs) for task in tasks)


def tops(model: Learned | Analytical | None, tasks: Sequence[Task]) -> tuple[float, ...]:
    """`None` is a random choice."""
    return scoring.top_scores(
        tasks, [scoring.predict_costs(model, task) if model else None for task in tasks]
    )


def cell(runs: Iterable[float], digits: int = 3) -> str:
    """The mean of several runs, and their standard deviation."""
    values = np.array(list(runs))
    return f"{values.mean():.{digits}f}" + (f" ± {values.std(ddof=1):.{digits}f}" if len(values) > 1 else "")


def header(*titles: str) -> None:
    print()
    row(*titles)
    row(*["---"] * len(titles))


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def run(description: str | None, figures: Sequence[Callable[[Study], None]]) -> None:
    by_name = {figure.__name__: figure for figure in figures}
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("figures", nargs="+", choices=by_name)
    parser.add_argument("--dataset", type=Path, default=ROOT / "dataset")
    parser.add_argument(
        "--work",
        type=Path,
        default=ROOT / "build/study",
        help="keeps models; delete it when the code changes",
    )
    parser.add_argument(
        "--validate", action="store_true", help="test on three of the training networks, to choose a setting"
    )
    options = parser.parse_args()
    study = Study(options.dataset, options.work, options.validate)
    for name in options.figures:
        by_name[name](study)
