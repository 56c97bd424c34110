"""A file as text, and the way from an offset in it to a line and a column."""

from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from itertools import accumulate
from pathlib import Path

from hwdesc.errors import Location
from hwdesc.language import limits
from hwdesc.language.report import mistake


@dataclass(frozen=True)
class Text:
    """The content of `file`, with every line ending in a line feed alone."""

    content: str
    file: str

    @staticmethod
    def from_string(content: str, file: str) -> "Text":
        return Text(content.replace("\r\n", "\n").replace("\r", "\n"), file)

    @cached_property
    def _lines(self) -> list[str]:
        return self.content.split("\n")

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(len(line) + 1 for line in self._lines[:-1])]

    def find_offset(self, line: int, column: int) -> int:
        """The reverse of `locate`. A place beyond the end of its line, or of the text, counts as that end."""
        if line > len(self._lines):
            return len(self.content)
        return self._starts[line - 1] + min(column - 1, len(self._lines[line - 1]))

    def locate(self, offset: int) -> Location:
        row = bisect_right(self._starts, offset) - 1
        return Location(self.file, row + 1, offset - self._starts[row] + 1, self._lines[row])


def read_bytes(path: Path, limit: int, blame: Location, unsaved: bytes | None = None) -> bytes:
    """`unsaved` is what an editor holds in place of the file."""
    try:
        with path.open("rb") if unsaved is None else BytesIO(unsaved) as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise mistake(f"cannot read `{path}`: {error.strerror}", blame) from None
    if len(content) > limit:
        raise mistake(f"`{path}` is larger than the limit of {limit >> 20} MiB", blame)
    return content


def read_text(path: Path, unsaved: bytes | None = None) -> Text:
    content = read_bytes(path, limits.FILE_BYTES, Location(str(path)), unsaved)
    try:
        text = Text.from_string(content.decode("utf-8-sig"), str(path))
    except UnicodeDecodeError as error:
        before = Text.from_string(error.object[: error.start].decode(), str(path))
        raise mistake(
            f"the file is not UTF-8: it has the byte {error.object[error.start]:#04x} here",
            before.locate(len(before.content)),
            "save it as UTF-8",
        ) from None
    if "\0" in text.content:
        location = text.locate(text.content.index("\0"))
        raise mistake("the file is not UTF-8 text: it has a zero byte here", location, "save it as UTF-8")
    return text
