"""Runs the sessions in the manual's pages, and checks its references and links against the project."""

import doctest
import inspect
import re
from pathlib import Path

import command_table
import pytest
from manual import DOCS, ROOT

import hwdesc
import unicox

FOLDERS = "docs", "spec", "dataset", "examples/*", "editors", "editors/*"
PAGES = sorted(page for folder in (".", *FOLDERS) for page in ROOT.glob(f"{folder}/*.md"))


@pytest.mark.parametrize("name", ["matching.md", "python.md"])
def test_a_session_prints_what_the_page_shows(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (DOCS / name).read_text()
    for file, text in re.findall(r"^```\w+\n# (\S+)\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        Path(file).write_text(text)
    session = doctest.DocTestParser().get_doctest(page.replace("```", ""), {}, name, name, 0)
    results = doctest.DocTestRunner().run(session)
    assert results.attempted and not results.failed


def test_the_python_page_has_every_public_name():
    members = {*unicox.Kernel.__annotations__, *vars(unicox.Kernel)}
    names = {*hwdesc.__all__, *unicox.__all__, *members, *inspect.signature(unicox.tune).parameters}
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", (DOCS / "python.md").read_text()))))
    assert {name for name in names if not name.startswith("_")} - words == set()


def test_the_tables_of_commands_are_current():
    assert command_table.PAGE.read_text() == command_table.page(), command_table.ADVICE


def read_prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def exists(folder, link):
    """Whether the file is there, with a heading that GitHub gives the link's anchor."""
    name, _, anchor = link.partition("#")
    if not (folder / name).exists() or not anchor:
        return (folder / name).exists()
    headings = re.findall(r"^#+ (.*)", read_prose(folder / name), re.MULTILINE)
    return anchor in (re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_anchors_resolve(page):
    links = re.findall(r"\]\((?!\w+://)([^)\s]+)\)", re.sub(r"`[^`]*`", "", read_prose(page)))
    assert [link for link in links if not exists(page.parent, page.name * link.startswith("#") + link)] == []


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in DOCS.glob("*.md") if f"(docs/{page.name})" not in readme] == []


def test_the_source_points_only_at_pages_that_exist():
    folders = "hwdesc", "unicox", "intrinsics", "benchmarks", "examples", "tests"
    files = (
        path for name in folders for path in (ROOT / name).rglob("*") if path.suffix in (".py", ".hw", ".c")
    )
    pointers = {
        (path.name, link)
        for path in files
        for link in re.findall(r"\b(?:docs|spec)/[\w-]+\.md(?:#[\w-]+)?", path.read_text(errors="replace"))
    }
    assert pointers and [pointer for pointer in pointers if not exists(ROOT, pointer[1])] == []
