"""Writes a program's code and its header for a C program of the user's. Each target makes the contents."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import hwdesc
from unicox.runtime import files

MARK = "/* Written by unicox."  # opens each header and C file


def check_path(path: Path, formats: Sequence[str]) -> tuple[str, str]:
    """The identifier that its stem gives the symbols, and its format, which is the first by default."""
    if not path.name or path.suffix not in ("", *formats):
        raise hwdesc.Error(f"`{path}` should end in one of {', '.join(formats)}")
    check_ours(path)
    return make_identifiers([path.stem])[0], path.suffix or formats[0]


def write_files(path: Path, made: Mapping[str, bytes]) -> list[Path]:
    """`made` has the contents by suffix."""
    for suffix, contents in made.items():
        files.replace(path.with_suffix(suffix), contents)
    return [path.with_suffix(suffix) for suffix in made]


def check_ours(path: Path) -> None:
    """Refuse to replace a header or a C file of the user's own, which may well have the program's name."""
    for one in [path] * (path.suffix == ".c") + [path.with_suffix(".h")]:
        try:
            with one.open("rb") as file:
                is_free = file.read(len(MARK)) == MARK.encode()
        except (OSError, ValueError):
            is_free = not os.path.lexists(one)
        if not is_free:
            kind = "header" if one.suffix == ".h" else "C file"
            raise hwdesc.Error(f"`{one}` is a {kind} that unicox didn't write, so it isn't replaced")


def make_identifiers(names: Iterable[str]) -> list[str]:
    """A distinct C identifier for each name, which serves as a file name too."""
    found: dict[str, str] = {}
    for name in names:
        identifier = re.sub(r"\W|^(?=\d)|^$", "_", name[:200], flags=re.ASCII)
        while identifier.lower() in found:
            identifier += "_"
        found[identifier.lower()] = identifier
    return list(found.values())
