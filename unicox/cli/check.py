"""`unicox check`: the mistakes in descriptions. It resolves no target and compiles nothing."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

import hwdesc
from hwdesc import language
from hwdesc.errors import Diagnostic
from unicox.cli import arguments, output

Paths = Annotated[list[str], typer.Argument(metavar="FILE...", help=".hw files, or folders of them.")]


def check(paths: Paths, as_json: arguments.Json = False) -> None:
    """Report the mistakes in .hw files."""
    with output.report_errors(as_json, rows=[]):
        files = find_files(paths)
    found: dict[object, Diagnostic] = {}
    for file in files:
        for diagnostic in hwdesc.check(_canonical_path(file)):
            found.setdefault(_identity(diagnostic), diagnostic)
    output.print_mistakes(found.values())
    if as_json:
        output.print_json(rows=[output.as_row(diagnostic) for diagnostic in found.values()])
    else:
        mistakes = output.format_count(len(found), "mistake") if found else "no mistakes"
        print(f"{output.format_count(len(files), 'file')} checked, {mistakes}", file=sys.stderr)
    if found:
        raise typer.Exit(output.FINDING)


def find_files(paths: list[str]) -> list[Path]:
    return list(dict.fromkeys(file for path in paths for file in _list_files(path)))


def _list_files(path: str) -> list[Path]:
    if not os.path.exists(path):
        raise output.BadCall(f"there is no file or folder `{path}`")
    if not os.path.isdir(path):
        return [Path(path)]
    if files := sorted(file for file in Path(path).rglob("*.hw") if not file.is_dir()):
        return files
    raise output.BadCall(f"the folder `{path}` holds no .hw file")


def _canonical_path(file: Path) -> Path:
    """A file of the library goes by the path that `use` finds, so that it is parsed and checked once."""
    return file.absolute() if file.absolute().is_relative_to(language.LIBRARY) else file


def _identity(diagnostic: Diagnostic) -> object:
    """A key that is the same for one mistake in a shared file, by whichever path it was reached."""
    place = diagnostic.location
    return diagnostic.message, place and (os.path.realpath(place.file), place.line, place.column)
