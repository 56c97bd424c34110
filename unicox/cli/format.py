"""`unicox format`: rewrites descriptions in the one style."""

from pathlib import Path
from typing import Annotated

import typer

from hwdesc import editing
from hwdesc.errors import Diagnostic, Error
from unicox.cli import arguments, output
from unicox.cli.check import Paths, find_files


def format(
    paths: Paths,
    only_check: Annotated[
        bool, typer.Option("--check", help="Write nothing, and exit with 1 if a file would change.")
    ] = False,
    as_json: arguments.Json = False,
) -> None:
    """Rewrite .hw files in the one style.

    Comments and meaning stay. A file with a syntax error is reported and left as it is.
    """
    with output.report_errors(as_json, rows=[]):
        files = find_files(paths)
    changes: dict[Path, bool] = {}
    mistakes: list[Diagnostic] = []
    for file in files:
        try:
            changes[file] = _format(file, only_check)
        except Error as error:
            mistakes += error.diagnostics
    output.print_mistakes(mistakes)
    if as_json:
        rows = [{"file": str(file), "changed": is_changed} for file, is_changed in changes.items()]
        output.print_json(rows=rows, errors=[output.as_row(mistake) for mistake in mistakes])
    else:
        _print_changes(changes, len(files) - len(changes), "would change" if only_check else "changed")
    if mistakes or (only_check and any(changes.values())):
        raise typer.Exit(output.FINDING)


def _format(file: Path, only_check: bool) -> bool:
    """Whether the file was in another style."""
    from unicox.runtime import files
    from unicox.tools.editor.rewriting import rewrite

    if not file.is_file():
        raise Error(f"`{file}` is not a regular file")
    formatted = editing.format_file(file).encode()
    is_changed = formatted != files.read(file)
    if is_changed and not only_check:
        rewrite(file, formatted)
    return is_changed


def _print_changes(changes: dict[Path, bool], failures: int, verb: str) -> None:
    changed = [file for file, is_changed in changes.items() if is_changed]
    for file in changed:
        print(output.escape(str(file)))
    failed = f", {failures} could not be formatted" * bool(failures)
    output.say(
        f"{output.format_count(len(changed), 'file')} {verb}, {len(changes) - len(changed)} in style{failed}"
    )
