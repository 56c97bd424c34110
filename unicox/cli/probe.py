"""`unicox probe`: measures this machine and writes its chip file."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import hwdesc
from hwdesc import language
from unicox.cli import arguments, destinations, output


def probe(
    source: Annotated[
        str | None,
        typer.Argument(
            metavar="[FILE]", help="A description whose instructions to time; the library's by default."
        ),
    ] = None,
    path: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="FILE.hw", help="The chip file to write.")
    ] = None,
    seconds: Annotated[
        float,
        typer.Option(
            min=0, max=3600, metavar="N", help="How many seconds to measure. A busy machine needs more."
        ),
    ] = 15,
    force: Annotated[bool, typer.Option("--force", help="Replace FILE.hw if it exists.")] = False,
    as_json: arguments.Json = False,
) -> None:
    """Measure this machine's clock, memories and instructions, and write them as a chip.

    This compiles and runs the description's C files.
    """
    from unicox.tools import probe as probing
    from unicox.tools.probe import chip_file

    with output.report_errors(as_json, rows=[]):
        source = None if source == "host" else source
        if source is not None and not os.path.isfile(source):
            raise output.BadCall(f"there is no file `{source}`")
        chip = hwdesc.load(Path(source) if source else "host")
        if path:
            _check_output(path, source, chip, force)
        print(f"Building the test loops, then measuring for {seconds:g} s.", file=sys.stderr)
        chip = probing.probe(chip, seconds)
        if path:
            destinations.write_text(path, chip_file.format_chip(chip, source, path))
            hwdesc.load(path)
    rows = _rows(chip)
    if as_json:
        output.print_json(clock=chip.clock, rows=rows)
    else:
        figures = ["latency", "rate", "bandwidth"]
        lines = ([r["name"], *(f"{r[key]:.4g}" if r.get(key) else "" for key in figures)] for r in rows)
        header = ["name", "latency, cycles", "calls a cycle", "bytes a cycle"]
        output.print_table(header, lines, numbers=header[1:])
        print(f"\nThe clock is {(chip.clock or 0) / 1e9:.2f} GHz.")
    if path:
        output.say(f"wrote {path}")


def _check_output(path: Path, source: str | None, chip: "hwdesc.Chip", force: bool) -> None:
    if path.suffix != ".hw":
        raise output.BadCall(f"`{path}` should end in .hw")
    if not os.path.isdir(path.parent):
        raise output.BadCall(f"there is no folder `{path.parent}`")
    if os.path.lexists(path) and not force:
        raise output.BadCall(f"`{path}` exists already; --force replaces it")
    used = {Path(instr.location.file).resolve() for instr in chip.instrs.values()}
    shipped = {file.name for file in used if language.LIBRARY.resolve() in file.parents}
    if path.resolve() in (*used, source and Path(source).resolve()) or path.name in shipped:
        raise output.BadCall(f"the new file will `use` `{path.name}`, so it needs another name")
    destinations.check_file(path)


def _rows(chip: "hwdesc.Chip") -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = [
        {"kind": "memory", "name": memory.name, "latency": memory.latency, "bandwidth": memory.bandwidth}
        for memory in reversed(chip.memories)
        if memory.bandwidth
    ]
    costs = {name: chip.cost(name) for name in chip.instrs}
    return rows + [
        {"kind": "instr", "name": name, "latency": cost.latency, "rate": cost.rate}
        for name, cost in costs.items()
    ]
