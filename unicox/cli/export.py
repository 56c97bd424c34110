"""`unicox export`: a chip's tensor intrinsics as a file that needs only TVM. It compiles nothing."""

from pathlib import Path
from typing import Annotated

import typer

from unicox.cli import arguments, destinations, output


def export(
    chip: arguments.OneChip,
    path: Annotated[
        Path | None,
        typer.Option(
            "-o", "--output", metavar="FILE.py", help="The file to write; standard output by default."
        ),
    ] = None,
    assumed: Annotated[
        bool, typer.Option("--assumed", help="Include instructions with an `assume`, which TVM can't check.")
    ] = False,
    as_json: arguments.Json = False,
) -> None:
    """Write TVMScript that registers a chip's tensor intrinsics."""
    from hwdesc.model import forms
    from hwdesc.tir import script

    with output.report_errors(as_json, rows=[]):
        if as_json and path is None:
            raise output.BadCall("--json takes standard output, so name a file with -o")
        if path and path.suffix != ".py":  # this also protects a description and its C files
            raise output.BadCall(f"`{path}` should end in .py, so that Python can import it")
        if path:
            destinations.check_file(path)
        loaded = arguments.load_chip(chip)
        text = script.format_script(loaded, assumed=assumed)
        if path is None:
            print(text, end="")
            return
        destinations.write_text(path, text)
    if as_json:
        output.print_json(rows=[{"file": str(path)}])
    count = output.format_count(len(forms.chip_forms(loaded, assumed=assumed)), "intrinsic")
    output.say(f"wrote {count} to {path}")
