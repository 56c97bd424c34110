"""`unicox collect`: measure programs from all over the schedule space into a dataset."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import hwdesc
from unicox.cli import arguments, destinations, output

if TYPE_CHECKING:
    from unicox.learn.dataset import Task


def collect(
    networks: Annotated[
        list[str], typer.Argument(metavar="WORKLOADS...", help="A YAML file or a suite for each network.")
    ],
    folder: Annotated[
        Path, typer.Option("-o", "--output", metavar="FOLDER", file_okay=False, help="The dataset to add to.")
    ],
    hw: arguments.Chip = "host",
    threads: Annotated[
        list[int] | None,
        typer.Option(min=1, metavar="N", help="A thread count to measure, 1 by default. May be repeated."),
    ] = None,
    instrs: Annotated[
        int, typer.Option(min=1, metavar="N", help="How many instructions to draw for each workload.")
    ] = 2,
    uniform: Annotated[
        int,
        typer.Option(min=0, metavar="N", help="How many schedules to draw at random for each instruction."),
    ] = 16,
    promising: Annotated[
        int,
        typer.Option(
            min=0, metavar="N", help="How many to draw from those that the analytical model ranks highest."
        ),
    ] = 16,
    repeat: Annotated[
        int,
        typer.Option(min=0, metavar="N", help="How many workloads to measure twice, to estimate the noise."),
    ] = 0,
    seed: Annotated[
        int, typer.Option(metavar="N", help="Another seed adds other schedules to the dataset.")
    ] = 0,
    vary: arguments.Vary = None,
    designs: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="How many combinations of --vary to draw; all by default."),
    ] = None,
    layers: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="How many workloads to draw for each design; all by default."),
    ] = None,
    candidates: arguments.Candidates = None,
    as_json: arguments.Json = False,
) -> None:
    """Time many schedules of each workload, as training data for cost models.

    This compiles and runs the description's C files.
    """
    from unicox.cli import progress
    from unicox.learn.dataset.collecting import Collector, Quota
    from unicox.learn.dataset.designs import list_designs

    rows, interrupted, path = [], False, folder
    try:
        with output.report_errors(as_json, rows=[]), progress.redirect_messages():
            loaded = arguments.load_networks(networks)
            chips: Iterable[hwdesc.Chip] = [arguments.load_chip(hw)]
            if vary:
                with output.blame_call():
                    chips = list_designs(hw, arguments.parse_vary(vary), designs, seed)
            elif designs:
                raise output.BadCall("--designs draws from the values of --vary, and none are given")
            if candidates and (vary or repeat):
                raise output.BadCall(
                    "--candidates serves one chip and times each program once: drop --vary and --repeat"
                )
            quota = Quota(threads or [1], instrs, uniform, promising, seed, layers)
            for chip in chips:
                elsewhere = destinations.open_candidates(chip, candidates) if candidates else None
                collector = Collector(chip, folder, elsewhere)
                destinations.prepare_folder(folder, [collector.source.file_name])
                path = folder if vary else folder / collector.source.file_name
                for task in chain(collector.collect(loaded, quota), collector.repeat(loaded, repeat, seed)):
                    rows.append(_report(task))
    except KeyboardInterrupt:
        interrupted = True
    if as_json:
        output.print_json(rows=rows)
    if interrupted:
        output.say("Interrupted. Finished tasks are stored; the same command resumes.")
        raise typer.Exit(output.INTERRUPTED)
    if not as_json:
        print(output.escape(f"added {output.format_count(len(rows), 'task')} to {path}"))


def _report(task: "Task") -> dict[str, object]:
    source, threads = task.source, output.format_count(task.threads, "thread")
    place = threads if source.family == source.name else f"{threads} of {source.name}"
    output.say(f"{task.network}/{task.name} on {place}: {output.format_count(len(task.programs), 'program')}")
    row = {"chip": source.name, "network": task.network, "workload": task.name, "threads": task.threads}
    return row | {"measured": len(task.programs), "simulated": source.simulated}
