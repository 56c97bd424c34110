"""Collecting programs, and the shards that keep them."""

import gzip
import re
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest
from kernels import matmul
from made_up import CHIP, SOURCE, tasks

import hwdesc
import unicox
from unicox.cost import profiles
from unicox.learn.dataset import collecting, designs, drawing, shards
from unicox.measure.outcomes import Trial
from unicox.schedule.candidates import key
from unicox.schedule.space import Space

LAYERS = """\
- name: small
  count: 2
  does: y[m, n] += x[m, k] * w[n, k]
  tensors: {x: "i8[32, 32]", w: "const i8[32, 32]", y: "i32[32, 32]"}
- name: floats
  does: y[m, n] += x[m, k] * w[n, k]
  tensors: {x: "f32[16, 16]", w: "const f32[32, 16]", y: "f32[16, 32]"}
"""


def test_collecting_labels_simulated_times_resumes_and_repeats(program):
    Path("net.yaml").write_text(LAYERS)
    line = "collect net.yaml --hw systolic16 -o data --uniform 1 --promising 1 --json"
    assert [(row["workload"], row["simulated"]) for row in program(line).rows] == [
        ("small", True),
        ("floats", True),
    ]
    assert len(program(f"{line} --repeat 1").rows) == 1 and program(f"{line} --repeat 1").rows == []
    *firsts, again = unicox.load_dataset("data", repeats=True)
    [first] = (task for task in firsts if task.name == again.name)
    assert again.repeat and list(again.times) == list(first.times) and len(unicox.load_dataset("data")) == 2
    small, retyped = firsts
    assert (small.network, small.count, small.source.machine) == ("net", 2, hwdesc.machine.host.machine())
    assert str(retyped.workload.tensors["w"]) == "const i8[32, 16]"
    assert set(small.meanings) == {"i32 += i8 * i8"} and any(p.uniform for p in small.programs)
    # The chip that the shard describes gives the tokens that the real one does.
    assert small.tokens.values.tobytes() == unicox.encode(small.summaries, "systolic16").values.tobytes()


def test_designs_are_drawn_from_a_grid_and_scored_together(program):
    Path("net.yaml").write_text(LAYERS)
    grid = "--vary DIM=8,16 --vary BUS_BYTES=4,32 --vary MEMORY_CYCLES=50"
    line = f"collect net.yaml --hw gemmini -o data/designs --uniform 1 --promising 1 --layers 1 {grid} --json"
    [first], [second] = (program(f"{line} --designs {count}").rows for count in (1, 2))
    found = {task.source.name: task for task in unicox.load_dataset("data")}
    assert first["chip"] != second["chip"] and found.keys() == {first["chip"], second["chip"]}
    for name, task in found.items():
        # The shard's chip costs each size of an instruction as the real one does, and needs no library file.
        chip = hwdesc.load("gemmini", {key: int(value) for key, value in re.findall(r"(\w+)=(\d+)", name)})
        assert task.profiles.values.tobytes() == profiles.encode(task.summaries, chip).values.tobytes()
        assert ".hw" not in task.source.description
    rows = program("evaluate data --model analytical --json").rows
    assert [(row["chip"], row["designs"], row["simulated"]) for row in rows] == [("gemmini", 2, True)] * 2
    assert rows[0]["error"] is None and 0 <= rows[1]["error"] < 1


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--vary DIMS=8", "did you mean `DIM`"),
        ("--designs 3", "none are given"),
        (" ".join(f"--vary {p}={','.join(map(str, range(1, 102)))}" for p in ("DIM", "BUS_BYTES")), "limit"),
    ],
    ids=["name", "no grid", "limit"],
)
def test_a_faulty_grid_is_refused(program, flags, words):
    answer = program(f"collect bert --hw systolic16 -o data {flags}")
    assert answer.status == 2 and words in answer.err and not Path("data").exists()


def test_a_design_with_a_mistake_is_left_out(caplog):
    chips = designs.list_designs("systolic16", {"BUS_BYTES": [0, 8]}, None, 0)
    assert [chip.name for chip in chips] == ["systolic16(BUS_BYTES=8)"] and "BUS_BYTES=0" in caplog.text


def test_a_chip_that_does_not_run_here_is_refused(program):
    answer = program("collect bert --hw hexagon_v68 -o data")
    assert answer.status == 1 and "can't be measured here" in answer.err and not Path("data").exists()


def test_uniform_draws_weigh_a_block_by_its_schedules():
    space = Space(matmul(6, 16, 8, "f32", "const f32", "f32"), CHIP, 1)
    blocks = [(match, block) for match in space.matches for block in space.blocks(match)]
    whole = [key(s) for pair in blocks for tiling in space.tilings(*pair) for s in space.schedules(tiling)]
    assert Counter(map(key, drawing.draw_uniform(space, 10**6, Random(0)))) == Counter(whole)
    assert set(map(key, drawing.draw_uniform(space, 5, Random(0)))) != set(whole[:5])


def test_shards_merge_by_copying_and_a_task_stands_once(tmp_path):
    here, there = tmp_path / "here", tmp_path / "there"
    other = replace(tasks()[0], source=replace(SOURCE, machine="aarch64-elsewhere"))
    for folder, task in (here, tasks()[0]), (there, other):
        folder.mkdir()
        shards.append(folder, task)
    shutil.copytree(there, here, dirs_exist_ok=True)
    merged = unicox.load_dataset([here, there])
    assert sorted(task.source.machine for task in merged) == ["aarch64-elsewhere", "x86_64-made-up"]
    assert all(task.programs == tasks()[0].programs for task in merged)
    assert merged[0].tokens.values.shape[:1] == merged[0].times.shape == (32,)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: gzip.compress(text)[:-20], "damaged"),
        (lambda text: text, "is no shard"),
        (lambda text: gzip.compress(text.replace(b'"version":1', b'"version":7', 1)), "format version 7"),
        (
            lambda text: gzip.compress(text.replace(b'"time":', b'"time":-', 1)),
            r"> 1e-30 - at `\$.programs\[0\].time`",
        ),
        (lambda text: gzip.compress(text.replace(b'"tensors"', b'"arrays"')), "tensors"),
    ],
)
def test_a_faulty_shard_is_named(tmp_path, damage, words):
    shards.append(tmp_path, tasks()[0])
    [path] = tmp_path.iterdir()
    path.write_bytes(damage(gzip.decompress(path.read_bytes())))
    with pytest.raises(hwdesc.Error, match=f"{path.name}.*{words}"):
        unicox.load_dataset(tmp_path)


def test_a_shard_keeps_an_infinite_pad(tmp_path):
    layer = {**tasks()[0].layer, "pad": {"x": -float("inf")}}
    shards.append(tmp_path, replace(tasks()[0], layer=layer))
    assert unicox.load_dataset(tmp_path)[0].layer == layer


def test_programs_are_timed_again_until_a_disturbance_has_passed():
    passes = [{"a": 3.0, "b": 3.3}, {"a": 1.0, "b": 1.2}, {"a": 1.05, "b": 1.15}, {}]

    def retime(keys):
        assert keys == ["a", "b"]
        return [Trial(key, None, seconds=time) for key, time in passes.pop(0).items()]

    first = [Trial(key, None, seconds=time) for key, time in {"a": 3.5, "b": 1.3, "hopeless": 9.0}.items()]
    kept = collecting.settle(first, retime)
    assert [trial.time for trial in kept] == [1.0, 1.15, 9.0] and len(passes) == 1
