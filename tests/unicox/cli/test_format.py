"""`unicox format`: its exit status, and what it does to files."""

import errno
import json
import os
from pathlib import Path

import pytest

from unicox.tools.editor import rewriting

MESSY, TIDY, BROKEN = "param A=1#one\n", "param A = 1  #one\n", "param A=(1\n"


def test_check_reports_and_writes_nothing(program):
    Path("a.hw").write_text(MESSY)
    Path("b.hw").write_text(TIDY)
    answer = program("format --check .")
    assert (answer.status, answer.out, Path("a.hw").read_text()) == (1, "a.hw\n", MESSY)
    assert program("format --check b.hw").status == 0
    assert program("format --check c.hw").status == 2
    rows = program("format . --json").rows
    assert rows == [{"file": "a.hw", "changed": True}, {"file": "b.hw", "changed": False}]
    assert program("format --check .").status == 0


def test_a_syntax_error_spares_its_file_and_stops_no_other(program):
    Path("a.hw").write_text(BROKEN)
    Path("b.hw").write_text(MESSY)
    answer = program("format . --json")
    assert (answer.status, Path("a.hw").read_text(), Path("b.hw").read_text()) == (1, BROKEN, TIDY)
    assert "a.hw:1:9: error: this `(` is never closed" in answer.err
    assert [error["file"] for error in json.loads(answer.out)["errors"]] == ["a.hw"]
    assert program("format --check a.hw").status == 1


def test_permissions_and_links_stay_and_a_tidy_file_is_not_touched(program):
    real = Path("real.hw")
    real.write_text(MESSY + "\n" * 20)
    real.chmod(0o640)
    Path("hard.hw").hardlink_to(real)
    Path("soft.hw").symlink_to(real)
    assert program("format soft.hw").status == 0
    assert Path("soft.hw").is_symlink() and Path("hard.hw").read_text() == TIDY
    assert real.stat().st_mode & 0o777 == 0o640
    os.utime(real, (1, 1))
    assert program("format .").status == 0
    assert real.stat().st_mtime == 1
    assert sorted(os.listdir()) == ["hard.hw", "real.hw", "soft.hw"]


@pytest.mark.parametrize("failing", [{0}, {1}, {1, 2}], ids=["the copy", "the file", "the undoing too"])
def test_a_failed_write_loses_nothing(failing, program, monkeypatch):
    overwrite, calls = rewriting._overwrite, iter(range(9))

    def fill_the_disk(file, contents):
        if next(calls) not in failing:
            return overwrite(file, contents)
        overwrite(file, contents[:9])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(rewriting, "_overwrite", fill_the_disk)
    Path("a.hw").write_text(MESSY)
    answer = program("format a.hw")
    assert answer.status == 1 and "can't write `a.hw`: No space left" in answer.err
    kept, *others = sorted(os.listdir())
    assert Path(kept).read_text() == MESSY
    assert others == ["a.hw"] * (2 in failing) and kept in answer.err
