"""Reads the manual's pages, and rewrites the parts of them that are generated."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"


def list_blocks(page):
    """The language and the text of each fenced block on a page of `docs/`."""
    return re.findall(r"^```(\w*)\n(.*?)^```", (DOCS / page).read_text(), re.MULTILINE | re.DOTALL)


def format_table(header, rows):
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (header, ["---"] * len(header), *rows))


def split_page(text, name):
    """The text before, inside and after the generated part of this name."""
    return re.fullmatch(rf"(.*<!--{name}-->\n)(.*?)(<!--end-->.*)", text, re.DOTALL).groups()


def fill(text, **parts):
    for name, part in parts.items():
        before, _, after = split_page(text, name)
        text = before + part + after
    return text
