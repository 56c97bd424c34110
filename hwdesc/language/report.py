"""Collects mistakes, so that all independent ones come at once and none that follows from another.

A check raises `Error` to give up on the piece that it is in, and `Report.recovering` marks where work
resumes. An `Error` with no diagnostic gives up in silence, because its cause is already reported.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from hwdesc.errors import Diagnostic, Error, Location
from hwdesc.language import limits


class Hopeless(Exception):
    """Ends all reading: what went wrong is in the report, and going on would only take long."""


class Report:
    """The mistakes so far. `failures` also counts repeated and silent ones."""

    def __init__(self) -> None:
        self.diagnostics: dict[Diagnostic, None] = {}
        self.failures = 0
        self.expanded = 0

    def add(self, error: Error) -> None:
        self.failures += 1
        self.diagnostics.update(dict.fromkeys(error.diagnostics))
        if len(self.diagnostics) > limits.MISTAKES:
            self.diagnostics[Diagnostic(f"stopped after more than {limits.MISTAKES} mistakes")] = None
            raise Hopeless

    @contextmanager
    def recovering(self) -> Iterator[None]:
        try:
            yield
        except Error as error:
            self.add(error)

    def expand(self, characters: int, location: Location, cause: str = "`each` and `for`") -> None:
        """Charges text that is about to be repeated against the limit for the whole reading."""
        self.expanded += characters
        if self.expanded > limits.EXPANSION:
            self.add(mistake(f"{cause} expand to more than {limits.EXPANSION:,} characters", location))
            raise Hopeless


@contextmanager
def reporting() -> Iterator[Report]:
    """Runs a whole reading, then raises its mistakes, if it had any, in the order of the text."""
    report = Report()
    try:
        with report.recovering():
            yield report
    except Hopeless:
        pass
    if report.failures:
        raise Error(*sorted(report.diagnostics, key=_position)) from None


def _position(diagnostic: Diagnostic) -> tuple[bool, str, int, int]:
    place = diagnostic.location
    return (False, place.file, place.line, place.column) if place else (True, "", 0, 0)


def mistake(
    message: str, location: Location, hint: str | None = None, related: tuple[str, Location] | None = None
) -> Error:
    return Error(Diagnostic(message, location, hint, related))


def defined_twice(what: str, location: Location, first: Location) -> Error:
    return mistake(f"{what} is defined twice", location, related=("first defined here", first))


def listed(words: Iterable[str], conjunction: str = "or") -> str:
    """As in "`a`, `b` or `c`"."""
    *others, last = (f"`{word}`" for word in words)
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def counted(number: int, one: str, many: str | None = None) -> str:
    return f"{number} {one if number == 1 else many or one + 's'}"
