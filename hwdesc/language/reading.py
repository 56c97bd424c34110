"""Reads whole `.hw` files into a description, or into their mistakes."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TypeVar

from hwdesc.errors import Diagnostic, Error, Location
from hwdesc.language.chips import check_placements, counter, hierarchy, link_bases
from hwdesc.language.files import Reading
from hwdesc.language.moves import add_moves
from hwdesc.language.namespace import Namespace
from hwdesc.language.report import Report, reporting
from hwdesc.model.chip import Counter, Description, Instr, Source

_Caller = TypeVar("_Caller", Instr, Counter)


def read(path: str | PathLike[str], params: Mapping[str, int] | None = None) -> Description:
    """A file with all that it uses. Raises `hwdesc.Error` with every independent mistake.

    Any of their params that is among `params` takes that value.
    """
    with reporting() as report:
        names = Reading(report, params).file(Path(path), {}, Location(str(path)))
        description = _describe(Path(path).stem, names, report)
    return description


def survey(path: Path, unsaved: Mapping[str, bytes]) -> tuple[Description, tuple[Diagnostic, ...]]:
    """The parts of a description that have no mistake, and the mistakes of the others.

    `unsaved` holds an editor's contents of files, by their real paths.
    """
    description = Description(path.stem, {}, (), None)
    try:
        with reporting() as report:
            names = Reading(report, unsaved=unsaved).file(path, {}, Location(str(path)))
            description = _describe(path.stem, names, report)
    except Error as error:
        return description, error.diagnostics
    return description, ()


def read_all(paths: Iterable[str | PathLike[str]], name: str) -> Description:
    """What a file called `name` would describe if it used all of these and said nothing else.

    An operand may be placed in a memory that is left for a chip to declare.
    """
    with reporting() as report:
        reading, names = Reading(report), Namespace(report)
        for path in paths:
            with report.recovering():
                names.include(reading.file(Path(path), {}, Location(str(path))))
        memories, instrs = hierarchy(names, report), link_bases(names, report)
    return Description(name, instrs, memories, None)


def check(path: str | PathLike[str]) -> tuple[Diagnostic, ...]:
    """The mistakes in a file and in all that it uses; none if it is clean."""
    return survey(Path(path), {})[1]


def _describe(name: str, names: Namespace, report: Report) -> Description:
    """The last checks, which need all files of the description."""
    memories = hierarchy(names, report)
    check_placements(names, report)
    counts, linked = counter(names, report), link_bases(names, report)
    instrs = {name: _add_bodies(instr, names) for name, instr in add_moves(linked, memories).items()}
    counts = counts and _add_bodies(counts, names)
    return Description(name, instrs, memories, names.chip, counts, names.params.sound)


def _add_bodies(caller: _Caller, names: Namespace) -> _Caller:
    """A board's file may bring the driver for a unit whose own file has only the model, or the reverse."""
    if not any(source.body for source in caller.sources):
        return caller
    bodies: list[Source] = [source for source in names.sources.values() if source.body]
    return replace(caller, sources=tuple(dict.fromkeys([*caller.sources, *bodies])))
