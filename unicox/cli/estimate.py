"""`unicox estimate`: what workloads or a model would take, with nothing built or run."""

import csv
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import hwdesc
from unicox.cli import arguments, output

if TYPE_CHECKING:
    from unicox.estimator.rows import Row


def estimate(
    workloads: arguments.Subject,
    hw: arguments.Chip = "host",
    threads: arguments.Threads = 1,
    dims: arguments.Dims = None,
    only: arguments.Only = None,
    model: arguments.Model = None,
    measured: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            dir_okay=False,
            help="Calibrate with measured times: a CSV file with the columns `workload` and `seconds`.",
        ),
    ] = None,
    propose: Annotated[
        int,
        typer.Option(min=0, metavar="N", help="Name the N rows whose times would calibrate the rest best."),
    ] = 0,
    as_json: arguments.Json = False,
) -> None:
    """Estimate the time of each workload, or of each layer of a model.

    This builds and runs nothing.
    """
    with output.report_errors(as_json, rows=[]):
        from unicox.estimator import calibrating, estimating

        given, chip = arguments.find_subject(workloads, only, dims), arguments.load_chip(hw)
        ranker = None if model is None else arguments.load_model(model)
        sizes, times = arguments.parse_dims(dims or []), _read_times(measured) if measured else None
        rows = estimating.estimate(given, chip, threads=threads, dims=sizes, model=ranker)
        proposed = calibrating.propose(rows, propose, times or ()) if propose else []
        rows = rows if times is None else calibrating.calibrate(rows, times)
    for doubt in dict.fromkeys(row.doubt for row in rows if row.doubt):
        output.say(f"note: {doubt}")
    if as_json:
        output.print_json(rows=[asdict(row) for row in rows], proposed=proposed)
        return
    _print_table(rows)
    if proposed:
        print(f"Measure next: {', '.join(proposed)}")


def _read_times(path: Path) -> dict[str, float]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            return {row["workload"]: float(row["seconds"]) for row in csv.DictReader(file)}
    except OSError as error:
        raise output.BadCall(f"can't read `{path}`: {error.strerror}") from None
    except (KeyError, TypeError, ValueError, csv.Error):
        raise hwdesc.Error(f"`{path}` must have the columns `workload` and `seconds`, with numbers") from None


def _print_table(rows: Sequence["Row"]) -> None:
    """A column is left out if the chip gives it nothing to say."""
    from unicox.estimator.rows import add_up
    from unicox.runtime.operators import shorten_name

    def format_row(row: "Row", instr: str) -> dict[str, str]:
        return {
            "workload": shorten_name(row.workload),
            "count": str(row.count),
            **output.format_forecast(row.cycles, row.unit_cycles, row.seconds, row.joules),
            "peak bytes": f"{row.peak_bytes:,}",
            "bound": row.bound,
            "instr": instr,
        }

    total = format_row(add_up(rows), "")
    cells = ([*format_row(row, row.instr or f"none: {row.reason}").values()] for row in rows)
    output.print_table([*total], cells, [[*total.values()]], numbers=[*total][1:-2])
    print("All figures are estimates. The total weights each row by its count.")
