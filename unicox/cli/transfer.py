"""`unicox transfer`: adapt a cost model to a new description, from a budget of measurements."""

from pathlib import Path
from typing import Annotated

import typer

from unicox.cli import arguments, destinations, evaluate, output

_NETWORKS = ["bert", "resnet50"]
_CHECKOUT = Path(__file__).parents[2] / "dataset"  # which an installed wheel lacks


def transfer(
    hw: arguments.OneChip,
    path: arguments.Weights,
    model: Annotated[
        str, typer.Option(metavar="NAME", help="The cost model to adapt: any but analytical and trees.")
    ] = "residual",
    budget: Annotated[
        int, typer.Option(min=20, metavar="N", help="How many schedules to measure in all.")
    ] = 300,
    workloads: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILE",
            help=f"A YAML file or a suite; {' and '.join(_NETWORKS)} by default. May be repeated.",
        ),
    ] = None,
    threads: arguments.Threads = 1,
    old: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="DATASET",
            help="Earlier chips' data, to check for forgetting; the repository's by default.",
        ),
    ] = None,
    method: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="How to adapt: fine-tune (the default), reset, consolidate or distill."
        ),
    ] = None,
    sampler: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="What to measure: random (the default), calls, shift or rdu."),
    ] = None,
    keep: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", file_okay=False, help="Add the measurements to this dataset."),
    ] = None,
    seed: arguments.Seed = 0,
    as_json: arguments.Json = False,
) -> None:
    """Adapt a cost model to new hardware from a few measurements.

    This compiles and runs the description's C files.
    """
    from unicox.cli import progress
    from unicox.cost import models
    from unicox.learn import dataset, scoring
    from unicox.learn import transfer as transferring
    from unicox.learn.dataset import collecting
    from unicox.learn.transfer import adapting, choosing

    def note(task: dataset.Task) -> None:
        output.say(f"{task.network}/{task.name}: {output.format_count(len(task.programs), 'program')}")
        if keep and task.programs:
            dataset.shards.append(keep, task)

    with output.report_errors(as_json, rows=[]), progress.redirect_messages():
        chip, before = arguments.load_chip(hw), adapting.require_network(arguments.load_model(model))
        new = transferring.new_instrs(before, chip)
        usual_method, usual_sampler = transferring.USUAL
        method, sampler = method or usual_method, sampler or usual_sampler
        arguments.require(method, adapting.METHODS, "unknown --method")
        arguments.require(sampler, choosing.SAMPLERS, "unknown --sampler")
        networks = arguments.load_networks(workloads or _NETWORKS)
        old = old or ([_CHECKOUT] if any(_CHECKOUT.glob("*.gz")) else [])
        earlier = [task for task in arguments.load_dataset(old) if not scoring.has_seen(before, task)]
        if not earlier:
            why = "the model was trained on all of their dataset" if old else "`--old` names no dataset"
            output.say(f"warning: the old chips are not scored, since {why}")
        destinations.prepare_weights(path)
        if keep:
            destinations.prepare_folder(keep, [collecting.describe_source(chip).file_name])
        case = f"new operations in {', '.join(new)}" if new else "known operations on new hardware"
        output.say(f"{case}: method {method}, sampler {sampler}")
        measured = transferring.measure(before, chip, networks, budget, sampler, threads, seed, note)
        after = adapting.adapt(before, method, measured.train, measured.pool, seed)
        after.save(path)
        compared: dict[str, models.Learned | models.Analytical] = {"analytical": models.Analytical()}
        compared |= {"before": before, "after": after}
        rows = scoring.score_models(compared, measured.test) + scoring.score_models(compared, earlier)
    evaluate.print_scores(rows, as_json)
    output.say(f"wrote {path} as safetensors")
