"""`unicox evaluate`: how well cost models choose among the programs of a dataset."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

import hwdesc
from hwdesc.errors import Diagnostic
from unicox.cli import arguments, output

if TYPE_CHECKING:
    from unicox.learn.scoring import Row


def evaluate(
    datasets: arguments.Datasets,
    model: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="A cost model or a weights file; all shipped models by default. May be repeated.",
        ),
    ] = None,
    network: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="A network to test on; by default, those not trained on. May be repeated."
        ),
    ] = None,
    as_json: arguments.Json = False,
) -> None:
    """Score how well cost models choose among the schedules of a dataset."""
    from unicox.cost import models
    from unicox.learn import scoring

    with output.report_errors(as_json, rows=[]):
        loaded = {name: arguments.load_model(name) for name in model or models.names()}
        tasks = arguments.load_dataset(datasets)
        trained = [own for own in loaded.values() if isinstance(own, models.Learned)]
        seen = {task for task in tasks if any(scoring.has_seen(own, task) for own in trained)}
        test = arguments.split_tasks(tasks, network)[1] if network else [t for t in tasks if t not in seen]
        if not test:
            hint = "train with `--hold-out`, or name one with `--network`"
            message = "every network of the dataset was trained on, so none is left to test on"
            raise hwdesc.Error(Diagnostic(message, hint=hint))
        for name in sorted({task.network for task in seen.intersection(test)}):
            output.say(f"warning: `{name}` was trained on, so its scores are optimistic")
        rows = scoring.score_models(loaded, test)
    print_scores(rows, as_json)


def print_scores(rows: "Sequence[Row]", as_json: bool) -> None:
    if as_json:
        output.print_json(rows=[asdict(row) for row in rows])
    elif rows:
        numbers = ["programs", "top-1", "top-5", "top-1, mixed", "top-5, mixed", "error"]
        sections: dict[tuple[str, str], list[list[str]]] = {}
        for row in rows:
            scores = (f"{score:.3f}" for score in (row.top1, row.top5, row.mixed_top1, row.mixed_top5))
            chip = f"{row.designs} designs of {row.chip}" if row.designs > 1 else row.chip
            place = f"{chip}, {'simulated' if row.simulated else row.processor}"
            sections.setdefault((row.chip, row.machine), []).append(
                [
                    place,
                    row.model,
                    str(row.programs),
                    *scores,
                    "" if row.error is None else f"{row.error:.3f}",
                ]
            )
        output.print_table(["chip", "model", *numbers], *sections.values(), numbers=numbers)
