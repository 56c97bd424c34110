"""How long the language server takes to answer: python benchmarks/language_server.py [FILE] [--rounds N]

A client starts `unicox lsp` and opens the file, by default the library's largest. Each question follows an
edit that moves every line of the file, so that nothing that the server kept about a line's place still holds.
A time runs in the client, from sending the edit to having the answer.
"""

import argparse
import asyncio
import re
import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path

from lsprotocol import types
from pygls.lsp.client import LanguageClient

from hwdesc.language import LIBRARY

_LIMIT_MS = 100


def make_questions(uri: str, text: str, shift: int) -> dict[str, object]:
    """By the protocol's method. `shift` is the number of lines that were added above the text."""

    def point_at(pattern: str) -> types.Position:
        """The end of the last match, or the start of the file if there is none."""
        before = text[: max((found.end() for found in re.finditer(pattern, text, re.MULTILINE)), default=0)]
        return types.Position(shift + before.count("\n"), len(before.rpartition("\n")[2]))

    document, instr = types.TextDocumentIdentifier(uri), point_at(r"^instr \w")
    return {
        types.TEXT_DOCUMENT_COMPLETION: types.CompletionParams(document, point_at(r"^ +emit\s+\w")),
        types.TEXT_DOCUMENT_HOVER: types.HoverParams(document, instr),
        types.TEXT_DOCUMENT_DEFINITION: types.DefinitionParams(document, point_at(r"^ +cost \w")),
        types.TEXT_DOCUMENT_REFERENCES: types.ReferenceParams(
            types.ReferenceContext(True), document, point_at(r"\A[\s\S]*?^(param|instr) \w")
        ),
        types.TEXT_DOCUMENT_DOCUMENT_SYMBOL: types.DocumentSymbolParams(document),
        types.TEXT_DOCUMENT_SEMANTIC_TOKENS_FULL: types.SemanticTokensParams(document),
        types.TEXT_DOCUMENT_FORMATTING: types.DocumentFormattingParams(
            document, types.FormattingOptions(4, True)
        ),
    }


async def measure(path: Path, rounds: int) -> dict[str, list[float]]:
    """Milliseconds, by what was asked."""
    client, published = LanguageClient("benchmark", "1"), asyncio.Queue[object]()
    client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(lambda params: published.put_nowait(params))
    uri, text, times = path.resolve().as_uri(), path.read_text(encoding="utf-8"), defaultdict(list)

    start = time.perf_counter()
    await client.start_io(sys.executable, "-m", "unicox", "lsp")
    await client.initialize_async(types.InitializeParams(types.ClientCapabilities()))
    client.text_document_did_open(types.DidOpenTextDocumentParams(types.TextDocumentItem(uri, "hw", 0, text)))
    await published.get()
    print(f"{path.name}, {len(text):,} characters: {time.perf_counter() - start:.2f} s to start and check it")

    methods = [types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS, *make_questions(uri, text, 0)]
    for version, method in enumerate(methods * rounds, 1):
        question = make_questions(uri, text, version).get(method)
        edited = types.VersionedTextDocumentIdentifier(version, uri)
        change = types.TextDocumentContentChangeWholeDocument("#\n" * version + text)
        start = time.perf_counter()
        client.text_document_did_change(types.DidChangeTextDocumentParams(edited, [change]))
        await (client.protocol.send_request_async(method, question) if question else published.get())
        times[method].append((time.perf_counter() - start) * 1e3)
        if question:
            await published.get()
    await client.shutdown_async(None)
    client.exit(None)
    await client.stop()
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    largest = max(LIBRARY.rglob("*.hw"), key=lambda path: path.stat().st_size)
    parser.add_argument("file", nargs="?", type=Path, default=largest)
    parser.add_argument("--rounds", type=int, default=9, metavar="N")
    options = parser.parse_args()
    times = asyncio.run(measure(options.file, options.rounds))
    for method, own in times.items():
        print(f"{method:34}median {statistics.median(own):5.1f} ms, slowest {max(own):5.1f} ms")
    if max(map(statistics.median, times.values())) > _LIMIT_MS:
        sys.exit(f"an answer took more than {_LIMIT_MS} ms")


if __name__ == "__main__":
    main()
