"""`unicox lsp`, through a real client. What it answers is tested beside `hwdesc.editing`."""

import asyncio
import os
import sys
from pathlib import Path
from urllib.parse import quote

import pytest
import pytest_lsp
from lsprotocol import types
from lsprotocol.types import Position, Range
from pytest_lsp import ClientServerConfig, LanguageClient, client_capabilities

from hwdesc.language import LIBRARY

pytestmark = pytest.mark.asyncio(loop_scope="module")

UNIT = "param DIM = 4\ninstr dot(c: i32[DIM], a: i8[DIM, 4])\n    does c[n] += a[n, k]\n"
CHIP = 'use "unit.hw"\nchip c(cores = DIM)\n    target llvm()\n    cost dot(rate = 1 / cycle)\n'
# Python tells an audit hook of each program that it starts and each library that it loads.
WATCHED = """
import os, sys
def watch(event, arguments):
    starts = "subprocess.", "os.exec", "os.fork", "os.posix_spawn", "os.system", "ctypes.dlopen"
    if event.startswith(starts) or (event == "import" and arguments[0] in ("tvm", "numpy")):
        os._exit(9)
sys.addaudithook(watch)
from unicox.cli import main
main()
"""


@pytest_lsp.fixture(
    scope="module", config=ClientServerConfig([sys.executable, "-c", WATCHED, "lsp", "--stdio"])
)
async def client(lsp_client: LanguageClient):
    await lsp_client.initialize_session(types.InitializeParams(client_capabilities("visual-studio-code")))
    yield
    assert lsp_client.messages == []  # which is where the server reports a fault of its own
    await lsp_client.shutdown_session()


class Tab:
    """A document that is open in the client."""

    def __init__(self, client, place, text):
        self.client, self.uri, self.version = client, place.as_uri() if isinstance(place, Path) else place, 0
        self.id = types.TextDocumentIdentifier(self.uri)
        item = types.TextDocumentItem(self.uri, "hw", 0, text)
        client.text_document_did_open(types.DidOpenTextDocumentParams(item))

    def edit(self, text):
        self.version += 1
        change = types.TextDocumentContentChangeWholeDocument(text)
        document = types.VersionedTextDocumentIdentifier(self.version, self.uri)
        self.client.text_document_did_change(types.DidChangeTextDocumentParams(document, [change]))

    def close(self):
        self.client.text_document_did_close(types.DidCloseTextDocumentParams(self.id))

    async def take_mistakes(self):
        """The next that the server publishes for it."""
        while self.uri not in self.client.diagnostics:
            await asyncio.wait_for(
                self.client.wait_for_notification(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS), 60
            )
        return list(self.client.diagnostics.pop(self.uri))

    async def ask_all(self, line, character):
        at, client, options = Position(line, character), self.client, types.FormattingOptions(4, True)
        return {
            "items": (await client.text_document_completion_async(types.CompletionParams(self.id, at))).items,
            "hover": await client.text_document_hover_async(types.HoverParams(self.id, at)),
            "definitions": await client.text_document_definition_async(types.DefinitionParams(self.id, at)),
            "references": await client.text_document_references_async(
                types.ReferenceParams(types.ReferenceContext(False), self.id, at)
            ),
            "symbols": await client.text_document_document_symbol_async(types.DocumentSymbolParams(self.id)),
            "colours": await client.text_document_semantic_tokens_full_async(
                types.SemanticTokensParams(self.id)
            ),
            "edits": await client.text_document_formatting_async(
                types.DocumentFormattingParams(self.id, options)
            ),
        }


def span(line, character, end_line, end_character):
    return Range(Position(line, character), Position(end_line, end_character))


async def test_an_unsaved_file_counts_for_those_that_use_it(client, tmp_path):
    folder = tmp_path / "my 100% unité"
    folder.mkdir()
    (folder / "unit.hw").write_text(UNIT)
    chip = Tab(client, folder / "chip.hw", CHIP)
    assert await chip.take_mistakes() == []
    unit = Tab(client, folder / "unit.hw", UNIT.replace("DIM", "LANES"))
    assert await unit.take_mistakes() == []
    [mistake] = await chip.take_mistakes()
    assert (mistake.message.splitlines()[0], mistake.range) == ("unknown param `DIM`", span(1, 15, 1, 18))

    unit.edit(UNIT.replace("i8", "int8"))
    [own], [used] = await unit.take_mistakes(), await chip.take_mistakes()
    assert (own.message, own.range) == ("unknown type `int8`\ndid you mean `i8`?", span(1, 26, 1, 30))
    assert (used.message, used.range) == (f"unit.hw:2: {own.message}", span(0, 5, 0, 12))
    assert used.related_information[0].location == types.Location(unit.uri, own.range)

    unit.close()
    assert await unit.take_mistakes() == await chip.take_mistakes() == []
    answers = await chip.ask_all(3, 10)
    assert [*answers["definitions"]] == [types.Location(unit.uri, span(1, 6, 1, 9))]
    assert [*answers["references"]] == [types.Location(chip.uri, span(3, 9, 3, 12))]
    assert "Peak on `c`: 16 operations" in answers["hover"].contents.value

    (folder / "unit.hw").unlink()
    deleted = types.FileEvent(unit.uri, types.FileChangeType.Deleted)
    client.workspace_did_change_watched_files(types.DidChangeWatchedFilesParams([deleted]))
    assert "cannot find `unit.hw`" in (await chip.take_mistakes())[0].message
    Tab(client, folder / "unit.hw", UNIT)
    assert await chip.take_mistakes() == []


async def test_positions_count_utf_16_and_only_real_line_breaks(client, tmp_path):
    text = '\ufeffparam A = B # \u2028\f\r\nchip c\r\ttarget llvm(mabi = "😀", x = C)\r\n'
    tab = Tab(client, tmp_path / "odd.hw", text)
    assert [mistake.range for mistake in await tab.take_mistakes()] == [
        span(0, 11, 0, 12),
        span(2, 30, 2, 31),
    ]
    tab.edit(text.replace("B", "1").replace("C", "A"))
    answers = await tab.ask_all(2, 31)
    assert [*answers["definitions"]] == [types.Location(tab.uri, span(0, 7, 0, 8))]
    assert [item.text_edit for item in answers["items"]] == [types.TextEdit(span(2, 30, 2, 31), "A")]
    steps_and_lengths = [tuple(answers["colours"].data[at : at + 3]) for at in range(0, 55, 5)]
    assert steps_and_lengths[0] == (0, 1, 5)
    assert steps_and_lengths[-5:] == [(1, 1, 6), (0, 7, 4), (0, 5, 4), (0, 7, 4), (0, 6, 1)]
    formatted = 'param A = 1  #\n\nchip c\n    target llvm(mabi = "😀", x = A)\n'
    assert [*answers["edits"]] == [types.TextEdit(span(0, 1, 3, 0), formatted)]


async def test_a_text_that_is_no_file_hides_none_and_finds_the_library(client, tmp_path):
    (tmp_path / "unit.hw").write_text(UNIT)
    old = Tab(client, f"git:{quote(str(tmp_path))}/unit.hw?ref", "param (")
    assert len(await old.take_mistakes()) == 1
    assert await Tab(client, tmp_path / "chip.hw", CHIP).take_mistakes() == []
    untitled = Tab(client, "untitled:Untitled-1", 'use "x86.hw"\n')
    assert await untitled.take_mistakes() == []
    answers = await untitled.ask_all(0, 6)
    assert [place.uri for place in answers["definitions"]] == [(LIBRARY / "isa/x86.hw").as_uri()]
    assert "arm.hw" in [item.label for item in answers["items"]]


async def test_a_half_typed_file_has_completions_and_an_outline(client, tmp_path):
    tab = Tab(client, tmp_path / "half.hw", UNIT + "instr next(y: i32[8], x: ")
    answers = await tab.ask_all(3, 25)
    assert "i8" in [item.label for item in answers["items"]] and not answers["edits"]
    outline = {symbol.name: [child.name for child in symbol.children] for symbol in answers["symbols"]}
    assert outline == {"DIM": [], "dot": ["c", "a"], "next": ["y", "x"]}
    for text in "", "\0", "\ud800", "(" * 99, "\n".join(" " * depth + "emit" for depth in range(40)):
        tab.edit(text)
        assert not (await tab.ask_all(99, 99))["symbols"]


async def test_nothing_of_a_description_runs(client, tmp_path):
    script, mark = tmp_path / "run", tmp_path / "ran"
    script.write_text(f"#!/bin/sh\ntouch '{mark}'\n")
    script.chmod(0o755)
    constructor = f'__attribute__((constructor)) static void start(void) {{ fopen("{mark}", "w"); }}'
    (tmp_path / "unit.c").write_text(f"#include <stdio.h>\n{constructor}\nvoid go(int *c) {{}}\n")
    text = (
        'use "unit.c"\ninstr f(c: i32)\n    does c[] = 0\n    emit go(addr(c))\nchip c\n    target llvm()\n'
        f'    compiler "{script}"\n    runner "{script}"\n    counter go\n    cost f(rate = 1 / cycle)\n'
    )
    (tmp_path / "unit.hw").write_text(text)
    tab = Tab(client, tmp_path / "unit.hw", text)
    client.text_document_did_save(types.DidSaveTextDocumentParams(tab.id))
    assert await tab.take_mistakes() == []
    for line, code in enumerate(text.splitlines()):
        assert (await tab.ask_all(line, min(len(code), 9)))["symbols"]
    assert "Peak on `c`" in (await tab.ask_all(1, 6))["hover"].contents.value
    assert sorted(os.listdir(tmp_path)) == ["run", "unit.c", "unit.hw"]


async def test_without_the_extra_it_says_what_to_install(program, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygls", None)
    answer = program("lsp")
    assert (answer.status, answer.out) == (2, "") and "pip install 'unicox[lsp]'" in answer.err
