"""`unicox compile`, the file that it writes, and what it says of bad input."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_models import Builder, assert_same
from typer.testing import CliRunner

import hwdesc
import unicox
from hwdesc.machine import toolchain
from unicox.cli import app

f32 = np.float32
WEIGHTS = np.arange(-640, 640, dtype=f32).reshape(40, 32) % 7
X = np.arange(120, dtype=f32).reshape(3, 40) % 5


def dense():
    net = Builder()
    y = net.Relu(net.Sub(net.MatMul(net.input(X, "input.1"), WEIGHTS), f32(240)))
    net.nodes[0].name = "<script>[bold]\x1b"
    return net.model(y, net.ReduceMax(y), shapes={"input.1": ["batch", 40]})


def call(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    return result.exit_code, result.stdout, result.stderr


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(dense(), "m.onnx")
    return tmp_path


def test_match_takes_a_model(folder):
    Path("dot.hw").write_text(
        "instr dot(c: i32[4], a: i8[4, 4], b: i8[4, 4])\n    does c[n] += a[n, k] * b[n, k]"
    )
    status, out, _ = call("match", "m.onnx", "--dim", "batch=3", "--json")
    rows = json.loads(out)["rows"]
    assert status == 0 and any(row["applies"] for row in rows if row["workload"].startswith("<script>"))
    assert (rows[-1]["instr"], rows[-1]["reason"]) == (None, "no instruction takes a maximum")
    assert "the nearest is `dot`: " in call("match", "m.onnx", "--dim", "batch=3", "--hw", "dot.hw")[1]
    assert call("match", "absent.onnx")[0] == call("match", "bert", "--dim", "batch=3")[0] == 2


@pytest.mark.parametrize(
    ("name", "shown"),
    [("net/Relu;" + "net/BiasAdd;" * 20, "net/Relu"), ("a" * 99 + "b" * 99, "a" * 28 + "..." + "b" * 28)],
)
def test_a_long_name_is_short_in_a_table_and_whole_in_json(name, shown, folder):
    model = dense()
    model.graph.node[0].name = name
    onnx.save(model, "m.onnx")
    arguments = "match", "m.onnx", "--dim", "batch=3", "--only", shown
    assert call(*arguments)[1].splitlines()[2].split()[0] == shown
    assert {row["workload"] for row in json.loads(call(*arguments, "--json")[1])["rows"]} == {name}


def test_a_model_becomes_a_file_a_table_and_a_report(folder):
    onnx.save(dense(), "m.onnx", save_as_external_data=True, location="weights.bin")
    arguments = "compile", "m.onnx", "--dim", "batch=3", "-o", "m.so", "--store", "s.db", "--trials", 3
    status, out, _ = call(*arguments, "--json", "--strict")
    answer = json.loads(out)
    first, second = answer["rows"][:2]
    assert (status, answer["coverage"], first["multiply_adds"], first["measured"]) == (0, 1, 3 * 40 * 32, 3)
    assert first["instr"] in hwdesc.load("host").instrs and [kind for _, kind in first["fused"]] == [
        "Sub",
        "Relu",
    ]
    assert second["instr"] is None and second["reason"]
    assert sum(row["share"] for row in answer["rows"]) == pytest.approx(1)

    _, table, _ = call(*arguments)
    assert r"<script>[bold]\x1b" in table and "100.0% of the multiply-adds" in table
    assert unicox.load("m.so").operators[0].measured is None

    assert call("report", "--store", "s.db", "-o", "r.html")[0] == 0
    page = Path("r.html").read_text()
    assert "m.onnx on host, 1 thread" in page and "&lt;script&gt;" in page and "<script>" not in page

    for name in "m.onnx", "weights.bin":
        Path(name).unlink()
    np.save("x.npy", X)
    script = """if True:
        import sys, numpy, unicox
        numpy.save("y.npy", unicox.load("m.so")(**{"input.1": numpy.load("x.npy")})[0])
        assert "onnx" not in sys.modules"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert_same(np.load("y.npy"), np.maximum(X @ WEIGHTS - 240, 0))


def test_calls_are_checked_and_independent(tmp_path):
    net = Builder()
    network = unicox.compile(net.model(net.Neg(net.input(X, "self"))))
    assert network.inputs == {"self": (f32, (3, 40))} and network.coverage is None
    given = [np.asfortranarray(X + number) for number in range(64)]
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(lambda x: network(self=x), given)), np.negative(given))
    for arguments, message in [
        ({}, r"needs `self`: float32\[3, 40\]"),
        ({"self": X, "selff": X}, "takes no `selff`"),
        ({"self": X[:2]}, "must have shape"),
        ({"self": X.astype(float)}, "must have type float32"),
    ]:
        with pytest.raises(hwdesc.Error, match=message):
            network(**arguments)
    with pytest.raises(hwdesc.Error, match="by name: `self`"):
        network(X)
    network.save(path := tmp_path / "m.so")
    path.write_bytes(path.read_bytes().replace(b"kernel0", b"kernel1", 1))
    with pytest.raises(hwdesc.Error, match="damaged"):
        unicox.load(path)


def test_a_model_for_another_processor_is_written_but_not_run(folder):
    chip = next(c for c in map(hwdesc.load, ["neoverse_n1", "haswell"]) if not toolchain.is_native(c.target))
    if package := toolchain.missing(chip.target):
        pytest.skip(f"needs {package}")
    status, out, _ = call("compile", "m.onnx", "--hw", chip.name, "--dim", "batch=3", "-o", "m.so", "--json")
    first = json.loads(out)["rows"][0]
    assert status == 0 and first["instr"] in chip.instrs and first["share"] is None
    with pytest.raises(hwdesc.Error, match="this model can't run here"):
        unicox.load("m.so")


def with_unknown_operators(path):
    net = Builder()
    x = net.input(X)
    onnx.save(net.model(net.Warp(net.NonZero(x), domain="acme"), net.LSTM(x), net.Relu(net.LSTM(x))), path)


def with_external_data(change):
    def write(path):
        onnx.save(dense(), path, save_as_external_data=True, location="weights.bin")
        change(Path("weights.bin"))

    return write


def with_a_shape_from_data(path):
    net = Builder()
    onnx.save(net.model(net.Reshape(net.input(X), net.input(np.int64([4, 30])))), path)


def with_unfit_shapes(path):
    net = Builder()
    onnx.save(net.model(net.MatMul(net.input(X), X)), path)


@pytest.mark.parametrize(
    ("write", "more", "status", "message"),
    [
        (None, [], 1, "dimension `batch` of input `input.1` is not set"),
        (None, ["--dim", "bach=3"], 1, "did you mean `batch`"),
        (None, ["--dim", "batch"], 2, "--dim takes NAME=SIZE"),
        (None, ["--dim", "batch=-1"], 2, "a size of 0 or more"),
        (None, ["--dim", f"batch={10**12}"], 1, "more than 2,147,483,648 elements"),
        (None, ["--dim", "batch=3", "--hw", "a100"], 1, "is a GPU"),
        (None, ["-o", "m.onnx"], 2, "is the model itself"),
        (None, ["-o", "nowhere/m.so"], 2, "can't write"),
        (Path.unlink, [], 2, "there is no file"),
        (lambda path: path.write_bytes(b""), [], 1, "is no ONNX model"),
        (lambda path: path.write_bytes(path.read_bytes()[:999]), [], 1, "cut short"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b"batch", b"\xffatch")), [], 1, "not UTF-8"),
        (with_external_data(Path.unlink), [], 1, "external data of `m.onnx`"),
        (with_external_data(lambda path: path.write_bytes(b"1234")), ["--dim", "batch=3"], 1, "data of `"),
        (with_unknown_operators, [], 1, "unsupported operators: LSTM, NonZero, acme.Warp"),
        (with_a_shape_from_data, [], 1, "can't import Reshape `reshape0`: its `shape` must be constant"),
        (with_unfit_shapes, [], 1, "can't import MatMul `matmul0`"),
    ],
)
def test_bad_input_gets_a_message_and_keeps_the_old_file(folder, write, more, status, message):
    Path("m.so").write_text("older")
    if write:
        write(Path("m.onnx"))
    found, _, said = call("compile", "m.onnx", "-o", "m.so", *more)
    assert found == status and message in said
    assert Path("m.so").read_text() == "older"
