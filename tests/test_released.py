"""What users wrote with the first release opens whole, and what its manual showed still exists."""

import gzip
import inspect
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import typer
from released import cases
from released.cases import GIVEN, TASKS, TRIALS, WRITTEN
from tvm.s_tir import meta_schedule

import hwdesc
import unicox
import unicox.suites
import unicox.summary
from hwdesc.machine import host
from unicox.cli import app
from unicox.learn.dataset import shards
from unicox.runtime import saved
from unicox.schedule import keys
from unicox.schedule.space import Space
from unicox.tools import probe

ANSWERS, INTERFACE = (json.loads((WRITTEN / f"{name}.json").read_text()) for name in ("answers", "interface"))

on_x86 = pytest.mark.skipif(
    bool(host.missing_features(cases.load_chip("baseline"))), reason="the release's kernels are x86-64 code"
)


def as_json(value):
    return json.loads(json.dumps(value))


def query(store, text, *values):
    with closing(sqlite3.connect(store, isolation_level=None)) as connection:
        return connection.execute(text, values).fetchall()


def read_saved(path):
    [(code, about, _)] = saved.read(path)
    return vars(code) | {"weights": np.asarray(code.weights).tolist(), "about": about}


@pytest.fixture
def store(tmp_path):
    """The release's store, as if this machine had written it. The golden keys pin a machine's name."""
    copy = shutil.copy(WRITTEN / "store.db", tmp_path)
    for table in "tasks", "networks":
        query(copy, f"UPDATE {table} SET machine = ?", host.machine())
    return copy


@pytest.mark.parametrize("title", TASKS)
def test_each_stored_trial_is_found_by_its_keys_and_names_a_candidate(store, title):
    workload, chip, options = TASKS[title]
    space = Space(cases.load_workload(workload), cases.load_chip(chip), options.get("threads", 1))
    schedules = query(
        store,
        "SELECT schedule FROM trials JOIN tasks ON task = tasks.id WHERE workload = ? AND description = ?",
        keys.encode_workload(space.workload),
        keys.digest_description(space.chip),
    )
    assert len(schedules) == TRIALS
    assert all(space.candidate(schedule) for (schedule,) in schedules)


@on_x86
@pytest.mark.parametrize("title", TASKS)
def test_tuning_again_measures_nothing_and_gives_the_stored_winner(store, title):
    workload, chip, options = TASKS[title]
    before = query(store, "SELECT * FROM trials")
    kernel = unicox.tune(cases.load_workload(workload), cases.load_chip(chip), TRIALS, store=store, **options)
    assert (kernel.measured, cases.describe_kernel(kernel)) == (0, ANSWERS["kernels"][title])
    assert query(store, "SELECT * FROM trials") == before


@on_x86
def test_compiling_again_measures_nothing(store):
    before = query(store, "SELECT * FROM trials")
    network = unicox.compile(WRITTEN / "model.onnx", cases.load_chip("baseline"), trials=TRIALS, store=store)
    assert [(row.instr, row.measured) for row in network.operators if row.instr] == [("pmaddwd", None)]
    assert query(store, "SELECT * FROM trials") == before


def test_a_report_reads_the_whole_store(program):
    shutil.copy(WRITTEN / "store.db", ".")
    rows = program("report --store store.db --json -o page.html").rows
    for row, released in zip(rows, ANSWERS["report"]["rows"], strict=True):
        assert {name: row[name] for name in released} == released
    page = Path("page.html").read_text()
    assert "model.onnx on baseline" in page
    assert all(f"<summary>{row['name']}</summary>" in page for row in ANSWERS["operators"])


@on_x86
def test_a_saved_kernel_runs_on_its_threads_and_is_saved_again_as_it_was(tmp_path):
    kernel = unicox.load(WRITTEN / "kernel.so")
    found = [*cases.describe_kernel(kernel), kernel.bound, kernel.assembly.count("pmaddwd")]
    assert found == ANSWERS["kernels"]["saved"] and "ParallelLaunch" in kernel.assembly
    x, w = cases.make_array(np.uint8, 1, 32768), cases.make_array(np.int8, 8, 32769)[:, 1:]
    np.testing.assert_array_equal(kernel.bind(w=w)(x=x), x.astype(np.int32) @ w.T)
    kernel.save(tmp_path / "again.so")
    assert read_saved(tmp_path / "again.so") == read_saved(WRITTEN / "kernel.so")


@on_x86
def test_a_saved_model_runs_and_is_saved_again_as_it_was(tmp_path):
    network, x = unicox.load(WRITTEN / "model.so"), cases.make_array(np.uint8, 4, 16)
    assert as_json(cases.describe_operators(network)) == ANSWERS["operators"]
    assert (network.inputs, list(network.outputs)) == ({"x": (np.uint8, (4, 16))}, ["y", "greatest"])
    assert network.coverage == 1
    y, greatest = network(x=x)
    np.testing.assert_array_equal(y, np.maximum(x.astype(np.int32) @ cases.make_array(np.int8, 16, 8), 0))
    np.testing.assert_array_equal(greatest, y.max(1, keepdims=True))
    network.save(tmp_path / "again.so")
    assert read_saved(tmp_path / "again.so") == read_saved(WRITTEN / "model.so")


def test_a_dataset_opens_whole_and_is_written_again_as_it_was(tmp_path):
    def read_shards(folder):
        return {path.name: gzip.decompress(path.read_bytes()) for path in folder.iterdir()}

    tasks = unicox.load_dataset(WRITTEN / "dataset")
    assert list(map(cases.describe_task, tasks)) == ANSWERS["tasks"]
    for task in tasks:
        assert len(task.tokens.values) == len(task.tokens.mask) == len(task.times)
        shards.append(tmp_path, task)
    assert read_shards(tmp_path) == read_shards(WRITTEN / "dataset")


def test_summaries_keep_each_field_in_its_place():
    lines = (WRITTEN / "summaries.jsonl").read_text().splitlines()
    summaries = list(map(unicox.summary.Summary.from_json, lines))
    assert as_json(list(map(cases.describe_summary, summaries))) == ANSWERS["summaries"]
    assert [summary.to_json() for summary in summaries] == lines


@pytest.mark.parametrize("kind", ANSWERS["costs"])
def test_weights_predict_what_they_did_and_are_saved_again_as_they_were(kind, tmp_path):
    path, summaries = WRITTEN / f"{kind}.safetensors", unicox.load_dataset(WRITTEN / "dataset")[-1].summaries
    model = unicox.load_model(path)
    costs = model.on(GIVEN / "baseline.hw").predict(summaries)
    np.testing.assert_allclose(costs, ANSWERS["costs"][kind], rtol=1e-3)
    assert {keys.encode_meaning(i) for i in cases.load_chip("baseline").instrs.values()} < {*model.meanings}
    model.save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == path.read_bytes()


def test_a_feature_table_of_the_first_schema_is_what_it_was(program):
    table = program(f"features {GIVEN}/baseline.hw {GIVEN}/array.hw --csv --schema 1").out
    assert table.splitlines() == (WRITTEN / "features.csv").read_text().splitlines()


def test_a_metaschedule_database_replays(tmp_path):
    folder = shutil.copytree(WRITTEN / "database", tmp_path / "database")
    space = unicox.search_space(GIVEN / "baseline.hw")
    database = space.database(folder)
    schedule = meta_schedule.tir_integration.compile_tir(database, cases.make_function(), space.target)
    assert "llvm.x86.sse2.pmadd.wd" in schedule.mod.script()


@pytest.mark.parametrize("command", INTERFACE["flags"])
def test_a_command_has_all_its_flags(command):
    options = typer.main.get_command(app).commands[command].params
    assert {flag for option in options for flag in option.opts} >= {*INTERFACE["flags"][command]}


@pytest.mark.parametrize("line", INTERFACE["fields"])
def test_a_command_prints_all_its_fields(line, program, store, tmp_path, monkeypatch):
    if line.split()[0] in ("verify", "tune", "compile", "collect") and on_x86.args[0]:
        pytest.skip(on_x86.kwargs["reason"])
    monkeypatch.setattr(probe, "probe", lambda chip, seconds: chip)  # which takes seconds
    shutil.copytree(GIVEN, tmp_path, dirs_exist_ok=True)
    shutil.copytree(WRITTEN, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("store.db"))
    assert cases.list_fields(json.loads(program(f"{line} --json").out)) >= {*INTERFACE["fields"][line]}


@pytest.mark.parametrize("name", INTERFACE["parameters"])
def test_a_public_name_exists_and_takes_its_parameters_in_order(name):
    package, member = name.split(".")
    value, released = (
        getattr({"hwdesc": hwdesc, "unicox": unicox}[package], member),
        INTERFACE["parameters"][name],
    )
    if released is None:
        assert inspect.isclass(value)
    else:
        assert list(inspect.signature(value).parameters)[: len(released)] == released


def test_results_have_their_documented_members():
    """Those of kernels, networks, tasks and summaries are read above."""
    chip, workload = cases.load_chip("baseline"), cases.load_workload("dense")
    with pytest.raises(hwdesc.Error) as raised:
        hwdesc.load(GIVEN / "broken.hw")
    documented = [
        (chip, "name instrs"),
        (workload, "inputs statements"),
        (workload.inputs[0], "name array_shape"),
        (hwdesc.detect(workload, chip)[0], "instr applies fixups utilization code reason"),
        (hwdesc.features(chip), "schema names rows"),
        (raised.value.diagnostics[0], "message location hint"),
        (
            unicox.encode(unicox.load_dataset(WRITTEN / "dataset")[-1].summaries, chip),
            "values mask names schema",
        ),
        (unicox.search_space(chip), "target tuning database"),
        (unicox.Kernel, "bind save export"),
    ]
    assert [name for value, names in documented for name in names.split() if not hasattr(value, name)] == []
    assert "ffn_up" in hwdesc.load_workloads(unicox.suites.find("bert"))
