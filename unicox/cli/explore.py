"""`unicox explore`: an estimate for each design of a grid, and the best trade-offs among them."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from unicox.cli import arguments, destinations, output

if TYPE_CHECKING:
    from unicox.estimator.designs import Design


def explore(
    workloads: arguments.Subject,
    hw: Annotated[
        str, typer.Option("--hw", metavar="CHIP", help="The chip: a name from `unicox list`, or a .hw file.")
    ],
    vary: arguments.Vary = None,
    page: Annotated[
        Path | None,
        typer.Option(
            "-o",
            "--output",
            metavar="FILE",
            dir_okay=False,
            help="Draw the designs as an .html page or an .svg chart.",
        ),
    ] = None,
    measure: Annotated[
        bool, typer.Option("--measure", help="Also run the Pareto-optimal designs on the chip's simulator.")
    ] = False,
    threads: arguments.Threads = 1,
    dims: arguments.Dims = None,
    only: arguments.Only = None,
    model: arguments.Model = None,
    as_json: arguments.Json = False,
) -> None:
    """Estimate each combination of a chip's params, and mark the Pareto front.

    It takes up to 4,096 designs, and builds and runs nothing without --measure.
    """
    from unicox.cli import progress

    try:
        with output.report_errors(as_json, rows=[]):
            from unicox.estimator import exploring

            grid, sizes = arguments.parse_vary(vary or []), arguments.parse_dims(dims or [])
            given, chip = arguments.find_subject(workloads, only, dims), arguments.load_chip(hw)
            ranker = None if model is None else arguments.load_model(model)
            with output.blame_call():
                exploring.check_grid(hw, grid)
            if page:
                _check_page(page, Path(workloads), Path(hw))
            with progress.redirect_messages(), progress.count(chip.name, "designs") as show:
                designs = exploring.explore(
                    given, hw, grid, threads=threads, dims=sizes, model=ranker, measure=measure, progress=show
                )
            if page:
                from unicox.tools.report.designs import draw_chart, draw_designs

                draw = draw_chart if page.suffix.lower() == ".svg" else draw_designs
                destinations.write_text(page, draw(Path(workloads).name, chip.name, designs))
                output.say(f"wrote {page}")
    except KeyboardInterrupt:
        output.say("Interrupted.")
        raise typer.Exit(output.INTERRUPTED) from None
    for doubt in dict.fromkeys(row.doubt for design in designs for row in design.rows if row.doubt):
        output.say(f"note: {doubt}")
    if as_json:
        names = [field.name for field in fields(designs[0]) if field.name != "rows"]
        output.print_json(rows=[{name: getattr(design, name) for name in names} for design in designs])
    else:
        _print_table(designs)
    if not any(design.pareto for design in designs) or any(one.pareto and one.reason for one in designs):
        raise typer.Exit(output.FINDING)


def _check_page(page: Path, workloads: Path, chip: Path) -> None:
    own = ".htm" if page.suffix.lower() == ".htm" else ".html"
    destinations.check_suffix(page, own, "an HTML page, or an SVG chart")
    destinations.check_distinct(page, workloads, "input")
    destinations.check_distinct(page, chip, "description")
    destinations.prepare_folder(page.parent, [page.name])


def _print_table(designs: Sequence["Design"]) -> None:
    """A column is left out if no design has anything to say in it."""
    rows = [_format_design(design) for design in designs]
    columns = [*dict.fromkeys(column for row in sorted(rows, key=len, reverse=True) for column in row)]
    header = [*designs[0].params, *columns, "front"]
    cells = [
        [*map(str, one.params.values()), *(row.get(column, "") for column in columns), _format_verdict(one)]
        for one, row in zip(designs, rows, strict=True)
    ]
    output.print_table(header, cells, numbers=[name for name in header if name not in ("bound", "front")])
    print("Figures are estimates, unless they are marked as simulated. A * marks the Pareto front.")


def _format_design(design: "Design") -> dict[str, str]:
    cells = {
        **output.format_forecast(design.cycles, design.unit_cycles, design.seconds, design.joules),
        "simulated": None if design.measured_cycles is None else f"{design.measured_cycles:,}",
        "area": design.area and f"{design.area:.4g} mm2",
        "coverage": None if design.coverage is None else f"{int(design.coverage * 1000) / 10:.1f}%",
        "bound": design.bound,
    }
    return {column: cell for column, cell in cells.items() if isinstance(cell, str)}


def _format_verdict(design: "Design") -> str:
    if design.cycles is None:
        return f"doesn't fit: {design.reason}"
    return "*" * design.pareto + (f" but {design.reason}" if design.reason else "")
