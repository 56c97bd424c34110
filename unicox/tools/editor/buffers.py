"""The texts that an editor has open, and the way between its positions and ours."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from lsprotocol import types
from pygls.uris import to_fs_path
from pygls.workspace import PositionCodec

from hwdesc.editing import Span, Workspace
from hwdesc.errors import Location
from hwdesc.language import Text

_BYTE_ORDER_MARK = "\ufeff"


@dataclass(frozen=True)
class Buffer:
    uri: str
    path: Path
    text: Text
    version: int

    @property
    def key(self) -> str:
        return os.path.realpath(self.path)

    @property
    def contents(self) -> bytes:
        """What saving it would write, but for the line endings."""
        return self.text.content.encode(errors="surrogatepass")

    @property
    def mark(self) -> int:
        """The characters of a byte-order mark, which some editors count and the language doesn't."""
        return int(self.text.content.startswith(_BYTE_ORDER_MARK))


class Buffers:
    """pygls also breaks lines at a form feed or U+2028, unlike the protocol, so we count them ourselves."""

    def __init__(self, codec: PositionCodec) -> None:
        self._codec = codec
        self.folders: list[Path] = []
        self.by_uri: dict[str, Buffer] = {}

    def make_buffer(self, uri: str, content: str, version: int) -> Buffer:
        """A text that is no file, such as an untitled one, counts as lying in the editor's first folder."""
        home = self.folders[0] if self.folders else Path.cwd()
        path = Path(to_fs_path(uri) or home / quote(uri, safe=""))
        return Buffer(uri, path, Text.from_string(content, str(path)), version)

    def make_workspace(self, asked: Buffer) -> Workspace:
        """If one file is open under two names, the text that is asked about counts."""
        return Workspace(
            {buffer.key: buffer.contents for buffer in (*self.by_uri.values(), asked)}, self.folders
        )

    def find_offset(self, buffer: Buffer, position: types.Position) -> int:
        text = buffer.text
        line = text.locate(text.find_offset(position.line + 1, 1)).text
        within = types.Position(0, min(position.character, self._codec.client_num_units(line)))
        column = self._codec.position_from_client_units([line], within).character
        return max(text.find_offset(position.line + 1, column + 1) - buffer.mark, 0)

    def locate(self, spans: Sequence[Span]) -> list[types.Location]:
        """An open file goes by the editor's name for it."""
        by_key = {buffer.key: buffer for buffer in self.by_uri.values()}
        keys = {file: os.path.realpath(file) for file in {span.start.file for span in spans}}
        locations = []
        for span in spans:
            buffer = by_key.get(key := keys[span.start.file])
            uri = buffer.uri if buffer else Path(key).as_uri()
            locations.append(types.Location(uri, self.make_range(buffer, span)))
        return locations

    def make_range(self, buffer: Buffer | None, span: Span) -> types.Range:
        return types.Range(
            *(self._make_position(location, buffer.mark if buffer else 0) for location in span)
        )

    def _make_position(self, location: Location, mark: int) -> types.Position:
        before = _BYTE_ORDER_MARK * (mark if location.line == 1 else 0) + location.text[: location.column - 1]
        units = len(before) if before.isascii() else self._codec.client_num_units(before)  # which is slow
        return types.Position(location.line - 1, units)
