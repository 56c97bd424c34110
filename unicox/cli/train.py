"""`unicox train`: a cost model from a dataset."""

from typing import Annotated

import typer

from unicox.cli import arguments, destinations, evaluate, output


def train(
    datasets: arguments.Datasets,
    path: arguments.Weights,
    kind: Annotated[
        str, typer.Option(metavar="NAME", help="The architecture: residual, attention, mamba or trees.")
    ] = "residual",
    hold_out: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NETWORK", help="Test on this network instead of training on it. May be repeated."
        ),
    ] = None,
    without: Annotated[
        list[str] | None,
        typer.Option(metavar="PREFIX", help="Leave out the features with this prefix. May be repeated."),
    ] = None,
    steps: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="How many steps of gradient descent to take; 1200 by default."),
    ] = None,
    seed: arguments.Seed = 0,
    as_json: arguments.Json = False,
) -> None:
    """Train a cost model on a dataset, and score it on held-out networks."""
    from unicox.cost import learned
    from unicox.cost.models import Analytical
    from unicox.learn import scoring, training

    with output.report_errors(as_json, rows=[]):
        arguments.require(kind, learned.KINDS, "unknown --kind")
        names = _drop_features(training.list_names(kind), without or [])
        destinations.prepare_weights(path)
        seen, test = arguments.split_tasks(arguments.load_dataset(datasets), hold_out or ())
        model = training.train(seen, kind, names, seed, steps or training.STEPS)
        model.save(path)
        rows = scoring.score_models({"analytical": Analytical(), str(path): model}, test)
    evaluate.print_scores(rows, as_json)
    output.say(
        f"wrote {path} as safetensors, trained on {sum(len(task.programs) for task in seen):,} programs"
    )


def _drop_features(names: tuple[str, ...], prefixes: list[str]) -> list[str]:
    for prefix in prefixes:
        if not any(name.startswith(prefix) for name in names):
            arguments.require(prefix, names, "the model reads no feature")
    if kept := [name for name in names if not name.startswith(tuple(prefixes))]:
        return kept
    raise output.BadCall("`--without` leaves no feature")
