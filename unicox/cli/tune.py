"""`unicox tune`: the fastest exact kernel for each workload of a file."""

import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated

import typer

import hwdesc
import unicox
from hwdesc.errors import Diagnostic
from unicox.cli import arguments, destinations, output
from unicox.codegen import export

_FROM_KERNEL = (  # fields of a row
    *("instr", "seconds", "measured", "emulated", "bound", "cycles", "simulated"),
    *("estimated_seconds", "estimated_cycles"),
)


@dataclass(frozen=True)
class _Row:
    """One workload's result. `operations` counts two for each point, a multiply and an add."""

    workload: str
    count: int
    operations: int
    instr: str | None = None
    seconds: float | None = None
    measured: int = 0
    emulated: bool = False
    bound: str | None = None
    error: str | None = None
    cycles: int | None = None
    simulated: bool = False
    files: tuple[str, ...] = ()
    reason: str | None = None
    estimated_seconds: float | None = None
    estimated_cycles: int | None = None


def tune(
    workloads: arguments.Workloads,
    hw: arguments.Chip = "host",
    trials: Annotated[
        int,
        typer.Option(
            min=0,
            metavar="N",
            help="How many schedules to measure for each workload. With 0, the cost model chooses.",
        ),
    ] = 64,
    threads: arguments.Threads = 1,
    store: arguments.Store = None,
    instr: Annotated[str | None, typer.Option(metavar="NAME", help="Use this instruction, or fail.")] = None,
    model: arguments.Model = None,
    only: arguments.Only = None,
    tracker: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Measure on the boards of this TVM RPC tracker.")
    ] = None,
    key: Annotated[
        str | None, typer.Option(metavar="NAME", help="The tracker's key for those boards.")
    ] = None,
    candidates: arguments.Candidates = None,
    folder: Annotated[
        Path | None,
        typer.Option(
            "-o", "--output", metavar="FOLDER", file_okay=False, help="Write each kernel into this folder."
        ),
    ] = None,
    suffix: Annotated[
        str | None,
        typer.Option(
            "--format",
            metavar="SUFFIX",
            help="o (the default), c, s or ll for C programs, so for Python, cu or ptx for CUDA.",
        ),
    ] = None,
    as_json: arguments.Json = False,
) -> None:
    """Find the fastest exact kernel for each workload.

    This compiles and runs the description's C files.
    """
    from unicox.cli import progress
    from unicox.measure import worker

    worker.start_early()
    from unicox.tuner.target import find_target

    rows: list[_Row] = []
    interrupted = False
    try:
        with output.report_errors(as_json, rows=[]):
            loaded, chip = arguments.load_workloads(workloads, only), arguments.load_chip(hw)
            if instr is not None:
                arguments.require(instr, [*chip.instrs, *chip.lacking], f"`{chip.name}` has no instruction")
            ranker = None if model is None else arguments.load_model(model)
            _check_tracker(tracker, key)
            if candidates:
                destinations.open_candidates(chip, candidates)
            names = export.make_identifiers(workload.name for workload in loaded)
            if folder:
                _prepare_folder(folder, names, chip, suffix)
            elif suffix is not None:
                raise output.BadCall("--format needs -o FOLDER")
        with progress.redirect_messages():
            for number, workload in enumerate(loaded, 1):
                row = _Row(workload.name, workload.count, 2 * workload.operation.points)
                try:
                    with progress.trials(f"[{number}/{len(loaded)}] {workload.name}") as show:
                        kernel = unicox.tune(
                            workload,
                            chip,
                            trials=trials,
                            threads=threads,
                            instr=instr,
                            model=ranker,
                            store=store,
                            progress=show,
                            tracker=tracker,
                            key=key,
                            candidates=candidates,
                        )
                    row = replace(row, **{name: getattr(kernel, name) for name in _FROM_KERNEL})
                    if kernel.instr is None:
                        row = replace(row, reason=find_target(chip).space(workload, chip, 1, None).explain())
                    if folder:
                        row = replace(row, files=_write_kernel(kernel, folder / names[number - 1], suffix))
                except hwdesc.Error as error:
                    output.print_mistakes(error.diagnostics)
                    rows.append(replace(row, error="\n".join(d.message for d in error.diagnostics)))
                else:
                    rows.append(row)
    except KeyboardInterrupt:
        interrupted = True
    if as_json:
        output.print_json(rows=[asdict(row) for row in rows])
    elif rows:
        _print_table(rows, total=not interrupted)
    if interrupted:
        print("Interrupted. Finished trials are stored; the same command resumes.", file=sys.stderr)
        raise typer.Exit(output.INTERRUPTED)
    if any(row.error for row in rows):
        raise typer.Exit(output.FINDING)


def _check_tracker(tracker: str | None, key: str | None) -> None:
    if (tracker is None) != (key is None):
        raise output.BadCall("--tracker and --key go together")
    if tracker is not None:
        from unicox.measure import fleet

        with output.blame_call():
            fleet.parse_address(tracker)


def _prepare_folder(folder: Path, names: Sequence[str], chip: "hwdesc.Chip", suffix: str | None) -> None:
    from unicox.codegen.cpu import build
    from unicox.codegen.gpu.backends import BACKENDS

    backend = BACKENDS.get(chip.target.kind)
    formats = [*backend.FORMATS, *[".so"] * backend.LINKS] if backend else [*build.FORMATS, ".so"]
    chosen = formats[0] if suffix is None else f".{suffix}"
    if chosen not in formats:
        hint = f"--format takes one of {', '.join(known[1:] for known in formats)}"
        raise output.BadCall(Diagnostic(f"a kernel for `{chip.name}` has no format `{suffix}`", hint=hint))
    destinations.prepare_folder(folder, [name + chosen for name in names])
    for name in names if chosen != ".so" else ():
        destinations.check_export(folder / (name + chosen))
    if chosen == ".so" and not backend:
        build.check_linker(chip)


def _write_kernel(kernel: "unicox.Kernel", stem: Path, suffix: str | None) -> tuple[str, ...]:
    path = stem.with_suffix(f".{suffix}") if suffix else stem
    if suffix == "so":
        kernel.save(path)
    paths = tuple(map(str, [path] if suffix == "so" else kernel.export(path)))
    output.say(f"wrote {', '.join(paths)}")
    return paths


def _print_table(rows: Sequence[_Row], total: bool) -> None:
    sections = [[_format_row(row) for row in rows]]
    cycles, seconds = (
        sum(row.count * getattr(row, unit) for row in rows)
        if all(getattr(row, unit) for row in rows)
        else None
        for unit in ("cycles", "seconds")
    )
    if total and (cycles or (seconds and not any(row.simulated for row in rows))):
        speed = _format_speed(sum(row.count * row.operations for row in rows), seconds, cycles)
        count, measured = sum(row.count for row in rows), sum(row.measured for row in rows)
        sections.append([["total", str(count), "", *speed, "", str(measured)]])
    header = ["workload", "count", "instr", "time", "GOP/s", "bound", "measured"]
    output.print_table(header, *sections, numbers=["count", "time", "GOP/s", "measured"])
    if total and cycles:
        print(output.SIMULATED_TOTAL)


def _format_row(row: _Row) -> list[str]:
    if row.error:
        return [row.workload, str(row.count), "(failed)"]
    instr = (row.instr or "(none)") + " (emulated)" * row.emulated
    speed = _format_speed(row.operations, row.seconds, row.cycles)
    if row.estimated_cycles:
        time = output.duration(row.estimated_seconds) if row.estimated_seconds else None
        speed[0] = f"{time or f'{row.estimated_cycles:,} cycles'} (estimated)"
    return [row.workload, str(row.count), instr, *speed, row.bound or "", str(row.measured)]


def _format_speed(operations: int, seconds: float | None, cycles: int | None) -> list[str]:
    return [output.duration(seconds, cycles), f"{operations / seconds / 1e9:.1f}" if seconds else "-"]
