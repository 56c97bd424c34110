"""Runs the tutorial's blocks as they are written, in order, in an empty folder."""

import doctest
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from manual import ROOT, list_blocks

BOARD_TOOLS = "arm-none-eabi-gcc", "qemu-system-arm"


def test_the_tutorial(program, monkeypatch):
    """`unicox` runs in this process, which spares each command TVM's import."""
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    statuses, printed = [], ""
    for language, text in list_blocks("tutorial.md"):
        if language == "hw":
            assert text in Path("npu.hw").read_text()
        elif language == "python":
            exec(text, {})
        elif language == "console":
            line, shown = text.removeprefix("$ unicox ").split("\n", 1)
            answer = program(line)
            statuses.append(answer.status)
            flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
            assert doctest.OutputChecker().check_output(shown, answer.err + answer.out, flags), answer
        elif text.startswith("unicox "):
            for line in text.splitlines():
                answer = program(line.removeprefix("unicox "))
                assert answer.status == 0, answer.err
        elif BOARD_TOOLS[0] in text and not all(map(shutil.which, BOARD_TOOLS)):
            pytest.skip(f"the last step needs {', '.join(BOARD_TOOLS)}")
        else:
            printed = subprocess.check_output(
                ["sh", "-ec", text], text=True, stdin=subprocess.DEVNULL, timeout=120
            )
    assert statuses == [1, 0]  # `verify` catches the mistake, and `compile` passes
    assert printed == "the scores are right\n"
