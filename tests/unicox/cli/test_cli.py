"""The program as users call it. Most tests run it in this process, which spares them TVM's import."""

import csv
import io
import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from xml.etree import ElementTree

import pytest

import hwdesc
import intrinsics
from unicox.cli import main

PROGRAM = [sys.executable, "-m", "unicox"]
DOT = """\
instr dot(c: i32[4], a: u8[4, 4], b: i8[4, 4])
    does c[n] += a[n, k] * b[n, k]
"""
WORKLOADS = """\
- name: dense
  count: 3
  does: y[m, n] += x[m, k] * w[n, k]
  tensors: {x: "u8[8, 32]", w: "const i8[16, 32]", y: "i32[8, 16]"}
- name: "[/bold]floats"
  does: y[m, n] += x[m, k] * w[n, k]
  tensors: {x: "f32[8, 32]", w: "const f32[16, 32]", y: "f32[8, 16]"}
"""


@dataclass
class Answer:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("dot.hw").write_text(DOT)
    Path("bad.hw").write_text(DOT.replace("u8", "u9"))
    Path("layers.yaml").write_text(WORKLOADS)
    Path("bad.yaml").write_text(WORKLOADS.replace("u8[8, 32]", "u8[9, 32]"))


@pytest.fixture
def unicox(monkeypatch, capfd):
    def run(line, *more):
        monkeypatch.setattr(sys, "argv", ["unicox", *line.split(), *more])
        with pytest.raises(SystemExit) as ended:
            main()
        return Answer(ended.value.code, *capfd.readouterr())

    return run


def test_version(unicox):
    assert unicox("--version") == Answer(0, f"unicox {version('unicox')}\n", "")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("check nowhere.hw", "nowhere.hw"),
        ("check dot.hw --jsno", "--jsno"),
        ("features zen6", "did you mean `zen5`"),
        ("features nowhere.hw", "nowhere.hw"),
        ("features zen5 --schema 999", "999"),
        ("match resnet", "did you mean `resnet50`"),
        ("match layers.yaml --only dens", "did you mean `dense`"),
        ("tune layers.yaml --hw dot.hw --instr dott", "did you mean `dot`"),
        ("tune layers.yaml --trials -1", "--trials"),
        ("estimate nowhere.onnx", "nowhere.onnx"),
        ("estimate layers.yaml --dim n=1", "--dim is for a model"),
        ("explore layers.yaml --hw systolic16 --vary DIM=8,x", "whole numbers"),
        ("explore layers.yaml --hw systolic16 --vary DIM=8 --vary DIM=4", "twice"),
        ("explore layers.yaml --hw systolic16 --vary DIN=8", "did you mean `DIM`"),
        ("explore layers.yaml --hw systolic16 -o layers.yaml", "writes an HTML page"),
        ("tune layers.yaml --threads 0", "--threads"),
        ("tune layers.yaml --store .", "--store"),
    ],
)
def test_a_bad_call_exits_with_2(unicox, line, words):
    answer = unicox(line)
    assert (answer.status, answer.out) == (2, "")
    assert words in answer.err


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("features bad.hw", "bad.hw"),
        ("match bad.yaml", "bad.yaml"),
        ("tune layers.yaml --hw bad.hw", "bad.hw"),
    ],
)
def test_a_mistake_in_a_file_exits_with_1_and_still_prints_one_object(unicox, line, file):
    answer = unicox(line, "--json")
    assert answer.status == 1 and not answer.json["rows"]
    first = answer.json["errors"][0]
    assert f"{file}:{first['line']}:{first['column']}: error: {first['message']}" in answer.err


def test_a_bad_call_is_an_object_too(unicox):
    answer = unicox("features zen5 --json --csv")
    assert answer.status == 2 and answer.json["errors"][0]["message"] == "give either --json or --csv"


def test_check_prints_each_mistake_as_the_library_does(unicox):
    [mistake] = hwdesc.check("bad.hw")
    assert unicox("check dot.hw bad.hw") == Answer(1, "", f"{mistake}\n2 files checked, 1 mistake\n")
    [row] = unicox("check bad.hw --json").json["rows"]
    assert (row["file"], row["line"], row["column"]) == ("bad.hw", 1, DOT.index("u8") + 1)
    assert unicox("check dot.hw --json") == Answer(0, '{"rows": []}\n', "")


def test_check_walks_folders_and_reports_a_shared_mistake_once(unicox):
    Path("deep/er").mkdir(parents=True)
    assert unicox("check deep").status == 2
    Path("deep/one.hw").write_text('use "../bad.hw"\n')
    Path("deep/er/two.hw").write_text('use "../../bad.hw"\n')
    assert unicox("check deep").status == 1
    assert len(unicox("check . --json").json["rows"]) == 1


def test_check_passes_the_library_and_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "unicox", "check", *intrinsics.__path__]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "lark" in imported
    assert not imported & {"numpy", "rich", "tvm", "networkx", "pydantic"}


def test_features_agree_in_every_format(unicox):
    table = hwdesc.features("haswell")
    found = unicox("features haswell dot.hw --json").json
    assert (found["schema"], found["names"]) == (table.schema, list(table.names))
    assert list(found["rows"]) == [*(f"haswell/{instr}" for instr in table.rows), "dot/dot"]
    dot = dict(zip(found["names"], found["rows"]["dot/dot"], strict=True))
    assert (dot["shape.points"], dot["cost.latency"]) == (16, None)

    header, *lines = csv.reader(io.StringIO(unicox("features haswell dot.hw --csv").out))
    assert header == ["chip", "instr", "schema", *table.names]
    assert {f"{c}/{i}": [float(v) if v else None for v in rest] for c, i, _, *rest in lines} == found["rows"]

    cells = [line.split() for line in unicox("features dot.hw").out.splitlines()]
    assert ["shape.points", "16"] in cells and ["cost.latency", "?"] in cells


def test_a_name_starts_no_formula(unicox):
    Path("=1+1.hw").write_text(DOT)
    assert unicox("features =1+1.hw --csv").out.splitlines()[1].startswith("'=1+1,dot,")


def test_names_are_neither_markup_nor_terminal_codes(unicox):
    Path("[red]\x1b[2J.hw").write_text(DOT)
    assert r"[red]\x1b[2J/dot" in unicox("features [red]\x1b[2J.hw").out


def test_features_refuse_two_chips_with_one_name(unicox):
    Path("other").mkdir()
    Path("other/dot.hw").write_text(DOT.replace("i8", "u8"))
    assert unicox("features dot.hw other/dot.hw").status == 2
    assert unicox("features dot.hw ./dot.hw").status == 0


def test_match_gives_verdicts_and_reasons(unicox):
    answer = unicox("match layers.yaml --hw dot.hw --json")
    dense, floats = answer.json["rows"]
    assert answer.status == 0
    assert list(dense) == ["workload", "instr", "applies", "fixups", "utilization", "code", "reason"]
    assert (dense["instr"], dense["applies"], dense["utilization"], dense["code"]) == ("dot", True, 1, None)
    assert (floats["applies"], floats["code"]) == (False, "type")
    [line] = [line for line in unicox("match layers.yaml --hw dot.hw").out.splitlines() if "floats" in line]
    assert line.startswith("[/bold]floats") and floats["reason"] in line


def test_match_folds_what_the_target_lacks_only_in_its_table(unicox):
    chip = hwdesc.load("haswell")
    assert len(unicox("match bert --hw haswell --json").json["rows"]) == 5 * len(
        {**chip.instrs, **chip.lacking}
    )
    [line] = [line for line in unicox("match bert --hw haswell").out.splitlines() if "vpdpbusd" in line]
    assert all(name in line for name in chip.lacking)


def test_a_name_that_the_terminal_cannot_encode_is_escaped(unicox, monkeypatch):
    Path("named.yaml").write_text(WORKLOADS.replace("dense", "couche_é"), encoding="utf-8")
    terminal = io.BytesIO()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(terminal, "ascii", write_through=True))
    assert unicox("match named.yaml --hw dot.hw").status == 0
    assert rb"couche_\xe9" in terminal.getvalue()


def test_estimate_and_explore(unicox):
    dense, floats = unicox("estimate layers.yaml --hw systolic16 --json").json["rows"]
    assert dense.keys() >= {"workload", "instr", "cycles", "unit_cycles", "seconds", "peak_bytes", "bound"}
    assert (dense["instr"], floats["instr"], floats["unit_cycles"]) == ("systolic_matmul", None, 0)
    total = f"{3 * dense['cycles'] + floats['cycles']:,}"
    assert total in unicox("estimate layers.yaml --hw systolic16").out
    line = "explore layers.yaml --hw systolic16 --vary DIM=16,256"
    fitting, cramped = unicox(f"{line} --json").json["rows"]
    assert fitting.keys() >= {"params", "seconds", "joules", "area", "coverage", "bound", "pareto"}
    assert (fitting["coverage"], cramped["cycles"]) == (0.75, None)
    answer = unicox(f"{line} -o designs.html")
    assert total in answer.out and "doesn't fit" in answer.out and "2/2 designs" in answer.err
    assert "<svg" in Path("designs.html").read_text()
    assert unicox(f"{line} -o front.svg").status == 0
    assert "1: DIM = 16" in ElementTree.parse("front.svg").getroot().itertext()
    assert unicox("explore layers.yaml --hw systolic16 --vary DIM=256 -o front.svg").status == 1
    assert "No design fits." in Path("front.svg").read_text()


def test_estimate_takes_measured_times(unicox):
    line = "estimate layers.yaml --only dense --hw systolic16 --measured times.csv --json"
    Path("times.csv").write_text("workload,seconds\ndense,0.5e-6\n")
    assert unicox(line).json["rows"][0]["seconds"] == pytest.approx(0.5e-6, rel=0.01)
    assert unicox(line.replace("--only dense", "--propose 2")).json["proposed"] == ["[/bold]floats"]
    Path("times.csv").write_text("workload,seconds\ndense,soon\n")
    assert "must have the columns" in unicox(line).err


def test_tune_marks_an_estimate(unicox):
    assert "us (estimated)" in unicox("tune layers.yaml --only dense --hw dot.hw --trials 0").out


def test_tune_measures_once(unicox):
    line = "tune layers.yaml --hw dot.hw --instr dot --only dense --trials 2 --store store.db"
    first = unicox(line, "--json")
    [row] = first.json["rows"]
    assert (first.status, row["workload"], row["instr"], row["measured"]) == (0, "dense", "dot", 2)
    [progress] = [line for line in first.err.splitlines() if line.startswith("[1/1] dense")]
    assert row["seconds"] > 0 and "2/2 trials, best" in progress and "\x1b" not in first.err

    *_, dense, _, total = (text.split() for text in unicox(line).out.splitlines())
    assert (dense[:4], dense[-1]) == (["dense", "3", "dot", "(emulated)"], "0")
    assert (
        total[:2] == ["total", "3"] and total[4] == dense[6]
    )  # three times the work in three times the time


def test_tune_carries_on_after_a_failure(unicox):
    answer = unicox("tune layers.yaml --hw dot.hw --instr dot --trials 0 --json")
    dense, floats = answer.json["rows"]
    assert (answer.status, dense["instr"], dense["seconds"], dense["error"]) == (1, "dot", None, None)
    assert floats["instr"] is None and floats["error"] in answer.err


def test_tune_shows_a_bar_on_a_terminal():
    ours, theirs = pty.openpty()
    command = [*PROGRAM, "tune", "layers.yaml", "--only", "[/bold]floats", "--trials", "1", "--json"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=theirs, env=os.environ | {"TERM": "xterm"}
    ) as job:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # how a terminal says that its other end has closed
            while chunk := os.read(ours, 4096):
                shown += chunk
        os.close(ours)
        assert len(json.load(job.stdout)["rows"]) == 1
    assert job.returncode == 0 and b"[/bold]floats" in shown and b"1/1 trials" in shown and b"\x1b[" in shown


def test_ctrl_c_exits_with_130():
    command = [*PROGRAM, "tune", "resnet50", "--trials", "1", "--store", "store.db", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job inherits deafness
    with subprocess.Popen(command, start_new_session=True, preexec_fn=listen, **pipes) as job:
        next(line for line in job.stderr if "trials" in line)
        os.killpg(job.pid, signal.SIGINT)  # a terminal signals the workers too
        out, err = job.communicate(timeout=60)
    assert job.returncode == 130 and "rows" in json.loads(out)
    assert "Finished trials are stored" in err and "Traceback" not in err


def test_new_writes_files_that_fit_each_other(unicox):
    rows = unicox("new chips/my-npu.hw --json").json["rows"]
    assert [row["file"] for row in rows] == ["chips/my-npu.hw", "chips/my-npu.c", "chips/my-npu.yaml"]
    verdicts = unicox("match chips/my-npu.yaml --hw chips/my-npu.hw --json").json["rows"]
    assert [verdict["applies"] for verdict in verdicts] == [True, True]


@pytest.mark.parametrize("name", ["layers", 'a"b', "a\nb", "$(b)", "", "dot.hw/b", "a" * 300])
def test_new_replaces_nothing_and_leaves_nothing_after_a_refusal(unicox, name):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    answer = unicox("new --json", name)
    assert (answer.status, answer.json["rows"], len(answer.json["errors"])) == (2, [], 1)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_list_has_the_whole_library(unicox):
    rows = unicox("list --json").json["rows"]
    chips = [path.stem for path in sorted(Path(*intrinsics.__path__).glob("chips/*.hw"))]
    assert [row["name"] for row in rows if row["kind"] == "chip"] == chips
    [sdot] = [row for row in rows if row["name"] == "sdot"]
    assert (sdot["file"], sdot["needs"], sdot["operands"]["a"]) == ("arm.hw", ["dotprod"], "i8[4, 4]")
    table = unicox("list").out
    assert all(row["name"] in table for row in rows)


def test_show_gives_what_was_derived(unicox):
    found = unicox("show skylake --instr vpmaddubsw --json").json
    roles = [memory["role"] for memory in found["memories"]]
    assert roles == ["main", "cache 3", "cache 2", "cache 1", "registers"]
    [row] = found["rows"]
    assert (row["type"], row["rate"], row["unmet"]) == ("i32", 0.67, [])
    assert [tuple(axis.values()) for axis in row["axes"]] == [("n", 16, "parallel"), ("k", 4, "reduction")]
    assert [operand["assumed"] for operand in row["operands"]] == [None, [0, 127], None]
    assert row["forms"]["vpmaddubsw.broadcast_a"] == "c[n] += a[k] * b[n, k]"
    assert "avx512vnni (unmet)" in unicox("show skylake --instr vpdpbusd").out
    assert "emulated" in unicox("show dot.hw").out


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("probe -o dot.hw", "exists already"),
        ("probe dot.hw -o dot.hw --force", "needs another name"),
        ("probe -o layers.yaml --force", "should end in .hw"),
        ("probe -o nowhere/mine.hw", "no folder"),
        ("probe absent.hw", "no file"),
    ],
)
def test_probe_refuses_before_it_measures(unicox, line, words):
    answer = unicox(line)
    assert answer.status == 2 and words in answer.err and "Measuring" not in answer.err
    assert Path("dot.hw").read_text() == DOT
