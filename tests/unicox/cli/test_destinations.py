"""Commands find what is wrong with an output before their work, and write what its name says."""

import os
import threading
from pathlib import Path

import pytest
from candidates import YAML

import unicox
from unicox.learn import training
from unicox.learn.dataset import collecting
from unicox.network import compiling
from unicox.runtime import files

DATASET = Path(__file__).parents[3] / "dataset"
READ_ONLY = "/proc"  # for root too


@pytest.fixture(autouse=True)
def without_work(program, monkeypatch):
    Path("dense.yaml").write_text(YAML)
    Path("model.onnx").touch()
    for module, name in [
        (unicox, "tune"),
        (compiling, "compile_model"),
        (collecting, "measure"),
        (training, "train"),
    ]:
        monkeypatch.setattr(module, name, lambda *_, **__: pytest.fail("the work began"))


@pytest.mark.parametrize(
    "line",
    [
        f"tune dense.yaml -o {READ_ONLY}",
        f"tune dense.yaml -o {READ_ONLY} --format so",
        f"collect dense.yaml -o {READ_ONLY}",
        f"compile model.onnx -o {READ_ONLY}/model.so",
        f"compile model.onnx -o {'long' * 100}.so",
        f"train {DATASET} -o {READ_ONLY}/mine.safetensors",
        f"transfer host -o {READ_ONLY}/mine.safetensors",
        f"transfer host -o mine.safetensors --keep {READ_ONLY}",
        f"probe -o {READ_ONLY}/mine.hw",
        f"export host -o {READ_ONLY}/mine.py",
    ],
    ids=lambda line: line.split()[0],
)
def test_an_unwritable_output_is_found_first(program, line):
    answer = program(line)
    assert answer.status == 2 and "can't write" in answer.err and "Measuring" not in answer.err


def test_an_unwritable_store_is_found_first(program):
    assert "can't use store" in program(f"compile model.onnx -o model.so --store {READ_ONLY}/store.db").err


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("compile model.onnx -o fw.cpp", "name it `fw.so`"),
        ("compile model.onnx -o fw.O", "an object file"),
        ("compile model.onnx -o dense.yaml", "a description or a workload"),
        ("compile model.onnx -o both --store both", "the store itself"),
        (f"train {DATASET} -o mine.onnx", "name it `mine.safetensors`"),
        ("transfer host -o mine.so", "name it `mine.safetensors`"),
        ("tune dense.yaml -o out --format py", "one of o, c, s, ll, so"),
        ("tune dense.yaml -o out --format so --hw mi250x", "has no format `so`"),
        ("tune dense.yaml -o out --format s --hw a100", "one of o, cu, ptx, so"),
    ],
)
def test_a_name_that_promises_another_format_is_refused(program, line, words):
    answer = program(line)
    assert answer.status == 2 and words in answer.err
    assert sorted(os.listdir()) == ["dense.yaml", "model.onnx"]


def test_a_users_header_is_found_first(program):
    Path("dense.h").write_text("int mine;")
    assert "a header that unicox didn't write" in program("tune dense.yaml -o .").err
    assert Path("dense.h").read_text() == "int mine;"


def test_a_pipe_is_written_to_and_not_replaced():
    os.mkfifo("pipe")
    files.check_writable(Path("pipe"))
    threading.Thread(target=files.replace, args=("pipe", b"contents")).start()
    assert Path("pipe").read_bytes() == b"contents" and Path("pipe").is_fifo()
