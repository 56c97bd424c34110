"""`unicox new`: a description that works, with its C model and two workloads, to be edited from there."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from unicox.cli import arguments, output
from unicox.tools import starter


def new(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="The name of the files, which may start with a folder.")
    ],
    kind: Annotated[starter.Kind, typer.Option(help="The kind of unit to start from.")] = "tile",
    as_json: arguments.Json = False,
) -> None:
    """Write a working description, its C model and two workloads.

    The files are NAME.hw, NAME.c and NAME.yaml. If one of them exists, none is written.
    """
    with output.report_errors(as_json, rows=[]):
        folder, stem = os.path.split(name.removesuffix(".hw"))
        if not re.fullmatch(r"\w[\w.-]*", stem):
            raise output.BadCall(f"{stem!r} can't be a name: use letters, digits, `_`, `-` and `.`")
        paths = [Path(folder, stem + suffix) for suffix in starter.SUFFIXES]
        if taken := [path for path in paths if os.path.lexists(path)]:
            raise output.BadCall(*(f"`{path}` exists already" for path in taken))
        _write(paths, starter.read_starter(kind, stem))
    if as_json:
        output.print_json(rows=[{"file": str(path)} for path in paths])
    else:
        print(*(output.escape(str(path)) for path in paths), sep="\n")
        chip, _, workloads = (shlex.quote(str(path)) for path in paths)
        output.say(f"Next, try `unicox verify {chip}` and `unicox tune {workloads} --hw {chip}`.")


def _write(paths: Sequence[Path], texts: Sequence[str]) -> None:
    """Write all of the files or none."""
    made = []
    try:
        paths[0].parent.mkdir(parents=True, exist_ok=True)
        for path, text in zip(paths, texts, strict=True):
            with path.open("x", encoding="utf-8") as file:
                made.append(path)
                file.write(text)
    except OSError as error:
        for path in made:
            path.unlink()
        raise output.BadCall(f"can't write `{error.filename or paths[0]}`: {error.strerror}") from None
