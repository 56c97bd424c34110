"""`unicox compile`: a whole model as a library, or as code for a C program."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from unicox.cli import arguments, destinations, output

if TYPE_CHECKING:
    from unicox.runtime.network import Network
    from unicox.runtime.operators import Operator


def compile(
    onnx_model: Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX or a `.tflite` file.")],
    path: Annotated[
        Path,
        typer.Option(
            "-o",
            "--output",
            metavar="FILE",
            dir_okay=False,
            help="The file to write: .so for Python, or .c, .o, .s or .ll with a C header.",
        ),
    ],
    hw: arguments.Chip = "host",
    threads: arguments.Threads = 1,
    dims: Annotated[
        list[str] | None,
        typer.Option(
            "--dim",
            metavar="NAME=SIZE,...",
            help="Set an open dimension. A .so file holds up to 16 combinations of sizes. May be repeated.",
        ),
    ] = None,
    trials: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="How many schedules to measure in all; 400 by default."),
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Fail if a matmul or a convolution gets no instruction.")
    ] = False,
    requantize: Annotated[
        Literal["exact", "unit"],
        typer.Option(
            help="With `unit`, the accelerator requantizes even if some results are then off by one."
        ),
    ] = "exact",
    frugal: Annotated[
        bool,
        typer.Option("--frugal", help="Save working memory at some cost in speed, as .c files always do."),
    ] = False,
    store: arguments.Store = None,
    model: arguments.Model = None,
    as_json: arguments.Json = False,
) -> None:
    """Compile an ONNX or TFLite model into a library or into firmware.

    This compiles and runs the description's C files.
    """
    from unicox.cli import progress
    from unicox.measure import worker

    worker.start_early()
    try:
        with output.report_errors(as_json, rows=[]), progress.redirect_messages():
            from hwdesc.machine import targets
            from unicox.codegen.cpu import build
            from unicox.network import budget, compiling

            exporting = path.suffix in build.FORMATS
            _check_paths(onnx_model, path, store, exporting)
            one_size = arguments.parse_dims(dims or [], "a C program") if exporting else {}
            sizes, chip = arguments.parse_dim_lists(dims or []), arguments.load_chip(hw)
            if not exporting and not targets.is_gpu(chip.target):
                build.check_linker(chip, "`-o FILE.o` writes an object file without one; ")
            if path.suffix == ".c" and trials != 0:
                compiling.check_for_c(onnx_model, chip, one_size, requantize)
            ranker = None if model is None else arguments.load_model(model)
            search = budget.Search(
                budget.TRIALS if trials is None else trials, ranker, store, progress.trials
            )
            network = compiling.compile_model(
                onnx_model, chip, threads, sizes, search, strict, requantize, frugal or path.suffix == ".c"
            )
            if exported := network.export(path) if exporting else None:
                written = f"{', '.join(map(str, exported))}, for a C program"
            else:
                network.save(path)
                written = f"{path}, a shared library for `unicox.load`"
    except KeyboardInterrupt:
        output.say("Interrupted. Finished trials are stored; the same command resumes.")
        raise typer.Exit(output.INTERRUPTED) from None
    if as_json:
        bytes_ = {"bytes": exported.sizes._asdict()} if exported else {}
        output.print_json(rows=_list_rows(network), coverage=network.coverage, **bytes_)
    else:
        _print_tables(network)
        if exported:
            print(exported.sizes)
    output.say(f"wrote {written}")


def _check_paths(onnx_model: Path, path: Path, store: Path | None, exporting: bool) -> None:
    """Check the paths now, and not after minutes of tuning."""
    from unicox.tuner import store as stores

    if not os.path.isfile(onnx_model):
        raise output.BadCall(f"there is no file `{onnx_model}`")
    destinations.check_distinct(path, onnx_model, "model")
    destinations.check_distinct(path, stores.locate(store), "store")
    if exporting:
        destinations.prepare_folder(path.parent, [path.name])
        destinations.check_export(path)
    else:
        destinations.check_suffix(
            path, ".so", "a shared library for `unicox.load`, or a `.c`, `.o`, `.s` or `.ll`"
        )
        destinations.check_file(path)
    stores.prepare(store)


def _pair_with_shares(network: "Network") -> list[tuple["Operator", float | None]]:
    from unicox.runtime.operators import shares

    return list(zip(network.operators, shares(network.operators), strict=True))


def _list_rows(network: "Network") -> list[dict[str, Any]]:
    rows = (
        {"operator": row.name, **asdict(row), "share": share, "dims": dims}
        for dims in network.sizes
        for row, share in _pair_with_shares(network.at(**dims))
    )
    return [{key: row[key] for key in row if key != "name"} for row in rows]


def _print_tables(network: "Network") -> None:
    from unicox.runtime.network import format_dims

    for at, dims in enumerate(network.sizes):
        if len(network.sizes) > 1:
            print("\n" * bool(at) + f"At {format_dims(dims)}:")
        _print_table(network.at(**dims))


def _print_table(network: "Network") -> None:
    from unicox.runtime.operators import shorten_name

    pairs, coverage = _pair_with_shares(network), network.coverage
    rows = [
        [
            shorten_name(row.name),
            " ".join([row.kind, *dict.fromkeys(kind for _, kind in row.fused)]),
            output.duration(row.seconds, row.cycles),
            "-" if share is None else f"{share:.1%}",
            _describe_instr(row),
        ]
        for row, share in pairs
    ]
    total = output.duration(
        sum(row.seconds or 0 for row, _ in pairs), sum(row.cycles or 0 for row, _ in pairs)
    )
    header = ["operator", "kinds", "time", "share", "instr"]
    output.print_table(header, rows, [["total", "", total]], numbers=["time", "share"])
    if any(row.cycles for row, _ in pairs):
        print(output.SIMULATED_TOTAL)
    if coverage is None:
        print("The model has no matmul or convolution.")
    else:
        print(f"{int(coverage * 1000) / 10:.1f}% of the multiply-adds run on a described instruction.")


def _describe_instr(row: "Operator") -> str:
    from unicox.runtime.operators import format_share

    said = row.format_instrs() + " (emulated)" * row.emulated if row.instr else f"none: {row.reason}"
    if row.off_by_one:
        return f"{said}; requantizes with {format_share(row.off_by_one)} of values one step off"
    return said if row.off_by_one is None else f"{said}; requantizes exactly"
