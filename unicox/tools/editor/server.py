"""The language server: turns the protocol's messages into questions for `hwdesc.editing`, and back."""

import asyncio
import gc
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

import hwdesc
from hwdesc import editing
from hwdesc.editing import Document, Role, Span, Workspace
from unicox.tools.editor.buffers import Buffer, Buffers

_PAUSE = 0.01  # seconds before a check, in which waiting keystrokes and questions come first
_ITEM_KINDS = {
    **dict.fromkeys((Role.KEYWORD, Role.MARK), types.CompletionItemKind.Keyword),
    **dict.fromkeys((Role.PARAM, Role.CONSTANT), types.CompletionItemKind.Constant),
    **dict.fromkeys((Role.INSTR, Role.FUNCTION), types.CompletionItemKind.Function),
    **dict.fromkeys((Role.CHOICE, Role.TARGET), types.CompletionItemKind.EnumMember),
    Role.FILE: types.CompletionItemKind.File,
    Role.MEMORY: types.CompletionItemKind.Struct,
    Role.TYPE: types.CompletionItemKind.TypeParameter,
    Role.ATTRIBUTE: types.CompletionItemKind.Property,
    Role.UNIT: types.CompletionItemKind.Unit,
}
_SYMBOL_KINDS = {
    "param": types.SymbolKind.Constant,
    "instr": types.SymbolKind.Function,
    "operand": types.SymbolKind.Variable,
    "memory": types.SymbolKind.Struct,
    "chip": types.SymbolKind.Class,
}
_COLOURS = {  # the protocol's type of token for each kind of piece
    **{kind: kind for kind in ("comment", "function", "keyword", "number", "string", "type")},
    **dict.fromkeys(("choice", "param", "unit"), "enumMember"),
    "attribute": "property",
    "built-in": "function",
    "hardware": "struct",
    "operand": "parameter",
}
_LEGEND = types.SemanticTokensLegend(list(dict.fromkeys(_COLOURS.values())), [])


class Server(LanguageServer):
    buffers: Buffers  # from `initialize` on

    def __init__(self) -> None:
        super().__init__("unicox", version("unicox"), types.TextDocumentSyncKind.Full)
        self._unchecked: dict[str, None] = {}
        self._timer: asyncio.TimerHandle | None = None

    def open_document(self, uri: str) -> tuple[Buffer, Workspace, Document]:
        """A document that the editor hasn't opened is read from its file."""
        buffer = self.buffers.by_uri.get(uri)
        buffer = buffer or self.buffers.make_buffer(uri, self.workspace.get_text_document(uri).source, 0)
        workspace = self.buffers.make_workspace(buffer)
        return buffer, workspace, workspace.open(buffer.path)

    def recheck(self, uris: Iterable[str]) -> None:
        """Check these documents soon, before any that already wait."""
        self._unchecked = dict.fromkeys([*uris, *self._unchecked])
        if self._timer:
            self._timer.cancel()
        if self._unchecked:
            self._timer = asyncio.get_running_loop().call_later(_PAUSE, self._check_next)

    def _check_next(self) -> None:
        uri = next(iter(self._unchecked))
        del self._unchecked[uri]
        try:
            if uri in self.buffers.by_uri:
                self._publish(uri)
        finally:
            self.recheck([])

    def _publish(self, uri: str) -> None:
        buffer, workspace, document = self.open_document(uri)
        diagnostics = [
            types.Diagnostic(
                self.buffers.make_range(buffer, span),
                message,
                types.DiagnosticSeverity.Error,
                source="unicox",
                related_information=[
                    types.DiagnosticRelatedInformation(self.buffers.locate([place])[0], note)
                    for note, place in related
                ],
            )
            for span, message, related in editing.find_mistakes(workspace, document)
        ]
        self.text_document_publish_diagnostics(
            types.PublishDiagnosticsParams(uri, diagnostics, buffer.version)
        )


server = Server()


def serve() -> None:
    """Answer on standard input and output until the editor is done."""
    gc.freeze()  # walking the protocol's many classes would stall an answer now and then
    server.start_io()


# Texts


@server.feature(types.INITIALIZE)
def initialize(params: types.InitializeParams) -> None:
    server.buffers = Buffers(server.workspace.position_codec)
    note_folders(params)


@server.feature(types.WORKSPACE_DID_CHANGE_WORKSPACE_FOLDERS)
def note_folders(params: Any) -> None:
    uris = [folder.uri for folder in server.workspace.folders.values()] or [server.workspace.root_uri or ""]
    server.buffers.folders = [Path(path) for path in map(to_fs_path, uris) if path]


@server.feature(types.TEXT_DOCUMENT_DID_OPEN)
def open_text(params: types.DidOpenTextDocumentParams) -> None:
    _take_text(params.text_document.uri, params.text_document.text, params.text_document.version)


@server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
def change_text(params: types.DidChangeTextDocumentParams) -> None:
    for change in params.content_changes[-1:]:
        _take_text(params.text_document.uri, change.text, params.text_document.version)


@server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
def close_text(params: types.DidCloseTextDocumentParams) -> None:
    server.buffers.by_uri.pop(params.text_document.uri, None)
    server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(params.text_document.uri, []))
    server.recheck(server.buffers.by_uri)


@server.feature(types.TEXT_DOCUMENT_DID_SAVE)
def save_text(params: types.DidSaveTextDocumentParams) -> None:
    server.recheck(server.buffers.by_uri)


@server.feature(types.WORKSPACE_DID_CHANGE_WATCHED_FILES)
def note_files(params: types.DidChangeWatchedFilesParams) -> None:
    server.recheck(server.buffers.by_uri)


def _take_text(uri: str, text: str, number: int) -> None:
    """Keep this version of a document, and recheck it and the open ones that use it."""
    changed = server.buffers.by_uri[uri] = server.buffers.make_buffer(uri, text, number)
    workspace, key = server.buffers.make_workspace(changed), changed.key
    others = (buffer for buffer in server.buffers.by_uri.values() if buffer is not changed)
    used = {buffer.uri: workspace.list_used(workspace.open(buffer.path)) for buffer in others}
    server.recheck([uri, *(user for user, files in used.items() if any(file.key == key for file in files))])


# Questions


@server.feature(types.TEXT_DOCUMENT_COMPLETION, types.CompletionOptions(trigger_characters=['"', "@", ":"]))
def complete(params: types.CompletionParams) -> types.CompletionList:
    buffer, workspace, document = server.open_document(params.text_document.uri)
    span, suggestions = editing.complete(
        workspace, document, server.buffers.find_offset(buffer, params.position)
    )
    replaced = server.buffers.make_range(buffer, span)
    items = [
        types.CompletionItem(
            label,
            kind=_ITEM_KINDS.get(role, types.CompletionItemKind.Variable),
            detail=detail,
            sort_text=f"{rank:04}",
            text_edit=types.TextEdit(replaced, text),
        )
        for rank, (label, role, detail, text) in enumerate(suggestions)
    ]
    return types.CompletionList(is_incomplete=False, items=items)


@server.feature(types.TEXT_DOCUMENT_HOVER)
def hover(params: types.HoverParams) -> types.Hover | None:
    buffer, workspace, document = server.open_document(params.text_document.uri)
    if not (
        found := editing.describe(workspace, document, server.buffers.find_offset(buffer, params.position))
    ):
        return None
    span, text = found
    return types.Hover(
        types.MarkupContent(types.MarkupKind.Markdown, text), server.buffers.make_range(buffer, span)
    )


@server.feature(types.TEXT_DOCUMENT_DEFINITION)
def find_definitions(params: types.DefinitionParams) -> list[types.Location]:
    buffer, workspace, document = server.open_document(params.text_document.uri)
    spans = editing.find_definitions(workspace, document, server.buffers.find_offset(buffer, params.position))
    return server.buffers.locate(spans)


@server.feature(types.TEXT_DOCUMENT_REFERENCES)
def find_references(params: types.ReferenceParams) -> list[types.Location]:
    buffer, workspace, document = server.open_document(params.text_document.uri)
    offset = server.buffers.find_offset(buffer, params.position)
    spans = editing.find_references(workspace, document, offset, params.context.include_declaration)
    return server.buffers.locate(spans)


@server.feature(types.TEXT_DOCUMENT_DOCUMENT_SYMBOL)
def list_symbols(params: types.DocumentSymbolParams) -> list[types.DocumentSymbol]:
    buffer, _, document = server.open_document(params.text_document.uri)
    return [_make_symbol(buffer, entry) for entry in document.list_entries()]


def _make_symbol(buffer: Buffer, entry: editing.Entry) -> types.DocumentSymbol:
    return types.DocumentSymbol(
        entry.name,
        _SYMBOL_KINDS.get(entry.kind, types.SymbolKind.Property),
        server.buffers.make_range(buffer, entry.whole),
        server.buffers.make_range(buffer, entry.span),
        detail=entry.kind,
        children=[_make_symbol(buffer, child) for child in entry.children],
    )


@server.feature(types.TEXT_DOCUMENT_SEMANTIC_TOKENS_FULL, _LEGEND)
def colour_text(params: types.SemanticTokensParams) -> types.SemanticTokens:
    """For editors that read no TextMate grammar. Each token's place counts from the one before."""
    buffer, _, document = server.open_document(params.text_document.uri)
    data, last, locate = [], types.Position(0, 0), document.text.locate
    for offset, text, kind in editing.list_pieces(document):
        if kind in _COLOURS:
            place = server.buffers.make_range(buffer, Span(locate(offset), locate(offset + len(text))))
            start, colour = place.start, _LEGEND.token_types.index(_COLOURS[kind])
            step = start.character - last.character * (start.line == last.line)
            data += [start.line - last.line, step, place.end.character - start.character, colour, 0]
            last = start
    return types.SemanticTokens(data)


@server.feature(types.TEXT_DOCUMENT_FORMATTING)
def format_text(params: types.DocumentFormattingParams) -> list[types.TextEdit]:
    """A text with a syntax error stays as it is. Line endings and a byte-order mark are the editor's."""
    buffer, _, document = server.open_document(params.text_document.uri)
    try:
        formatted = editing.format_file(buffer.path, buffer.contents)
    except hwdesc.Error:
        return []
    text = document.text
    whole = server.buffers.make_range(buffer, Span(text.locate(0), text.locate(len(text.content))))
    return [types.TextEdit(whole, formatted)] * (formatted != text.content)
