"""Adapting a cost model: the samplers, the methods, and the command on a new description."""

import sqlite3
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from candidates import DENSE, YAML, accelerator
from made_up import CHIP, SOURCE, is_large, tasks, top1, trained

import hwdesc
import unicox
from unicox.learn import scoring, transfer
from unicox.learn.dataset import shards
from unicox.learn.transfer import adapting, choosing


def reversed_rule(task):
    """On the new hardware it is the small blocks that are slow."""
    return task.with_times(p.time * (1 if is_large(p.summary) else 9) for p in task.programs)


@pytest.mark.parametrize("name", choosing.SAMPLERS)
@pytest.mark.parametrize("budget", [3, 25, 60])
def test_a_sampler_spends_its_budget_on_distinct_programs_without_seeing_times(name, budget):
    times = {(task.name, p.schedule): p.time for task in tasks() for p in task.programs}
    asked = []

    def measure(task):
        asked.extend(own := [(task.name, p.schedule) for p in task.programs])
        return task.with_times(map(times.get, own))

    pool = [task.with_times(np.nan * task.times) for task in tasks()]
    found = choosing.SAMPLERS[name](trained("trees"), pool, budget, measure, 0)
    assert len(set(asked)) == len(asked) == budget
    assert {(t.name, p.schedule): p.time for t in found for p in t.programs} == {k: times[k] for k in asked}


def test_the_rules_take_the_most_calls_and_the_largest_shift():
    [most] = choosing.SAMPLERS["calls"](trained("trees"), tasks(), 4, lambda task: task, 0)
    assert most.name == "60x48x80"

    def measure(task):
        return task.with_times(1 / task.times) if task.name == "48x32x96" else task

    found = choosing.SAMPLERS["shift"](trained("trees"), tasks(), 40, measure, 0)
    sizes = {task.name: len(task.programs) for task in found}
    assert sizes["48x32x96"] == max(sizes.values()) > min(sizes.values())
    assert choosing.kendall(np.array([1, 2, 3]), np.array([1, 3, 2])) == pytest.approx(1 / 3)


def test_adapting_learns_the_new_rule_and_holding_on_moves_the_old_scores_less():
    before, (*measured, unseen) = trained("attention"), map(reversed_rule, tasks())
    after = {method: adapting.adapt(before, method, measured[:2], measured) for method in adapting.METHODS}
    assert top1(before, unseen) < 0.6 and min(top1(after[m], unseen) for m in ("fine-tune", "reset")) > 0.8
    moved = {
        m: np.std(model.scores(unseen.tokens) - before.scores(unseen.tokens)) for m, model in after.items()
    }
    assert 0 < moved["consolidate"] < moved["fine-tune"] and 0 < moved["distill"] < moved["fine-tune"]
    assert all(model.arrays.keys() == before.arrays.keys() for model in after.values())


def test_a_residual_model_comes_to_trust_new_hardware_and_learns_its_rule():
    far = replace(SOURCE, description=SOURCE.description.replace("size = 32 KiB", "size = 1 KiB"))
    *measured, unseen = (replace(task, source=far) for task in tasks())
    before = trained("residual")
    after = adapting.adapt(before, "fine-tune", measured, measured)
    doubts = [model.on(far.chip).explain_doubt(unseen.summaries[0]) for model in (before, after)]
    errors = [scoring.score_model("", model, [unseen]).error for model in (before, after)]
    assert doubts[0] and not doubts[1]
    assert errors[1] < errors[0] / 2


def test_a_residual_model_learns_the_level_of_a_guessed_cost_and_estimates_use_it():
    far = replace(SOURCE, description=SOURCE.description.replace("size = 32 KiB", "size = 1 KiB"))
    *measured, unseen = (replace(task, source=far).with_times(30 * task.times) for task in tasks())
    after = adapting.adapt(trained("residual"), "fine-tune", measured, measured)
    assert scoring.score_model("", after, [unseen]).error < 0.3
    [plain], [adapted] = (unicox.estimate(unseen.workload, far.chip, model=m) for m in ("analytical", after))
    assert adapted.cycles > 15 * plain.cycles
    assert scoring.score_model("", after, tasks()[-1:]).error < 1  # the old chip keeps its own level


def test_the_description_tells_whether_a_meaning_is_new():
    assert "vfmadd_256" not in (new := transfer.new_instrs(trained("trees"), CHIP)) and "vpmaddwd_256" in new
    assert "vfmadd" not in transfer.new_instrs(trained("trees"), hwdesc.load("skylake"))


def test_a_new_description_is_measured_adapted_to_and_tuned_with(program, tmp_path):
    chip = accelerator(tmp_path, dot="")
    Path("layers.yaml").write_text(YAML + YAML.replace("dense", "wider").replace("24", "40"))
    Path("old").mkdir()
    shards.append(Path("old"), tasks()[-1])
    trained("attention").save("before")
    flags = "--budget 20 --workloads layers.yaml --old old --keep new --json"
    answer = program(f"transfer npu.hw --model before -o after {flags}")
    names = ["random", "analytical", "before", "after"]
    assert [(r["chip"], r["model"]) for r in answer.rows] == [
        (c, n) for c in ("npu", "haswell") for n in names
    ]
    assert "new operations in dot" in answer.err
    test, *train = unicox.load_dataset("new")
    assert 8 < sum(len(task.programs) for task in (test, *train)) <= 20
    assert all(task.shapes != test.shapes for task in train)
    after = unicox.load_model("after")
    assert transfer.new_instrs(after, chip) == [] and scoring.has_seen(after, train[0])
    assert not scoring.has_seen(after, replace(tasks()[-1], network="layers"))
    assert unicox.tune(DENSE, chip, trials=1, model="after", store="store").instr == "dot"
    assert sqlite3.connect("store").execute("SELECT DISTINCT model FROM trials").fetchall() == [("Screened",)]


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("--model analytical", 1, "only a network can be adapted"),
        ("--model before --method distil", 2, "did you mean `distill`"),
        ("--model before --sampler best", 2, "it has random, calls, shift, rdu"),
        ("--model before --old nowhere", 2, "no dataset `nowhere`"),
        ("--model before --old old --workloads layers.yaml", 1, "needs two workloads"),
    ],
)
def test_mistakes_are_named_before_anything_is_measured(program, tmp_path, flags, status, words):
    accelerator(tmp_path, dot="")
    Path("layers.yaml").write_text(YAML)
    Path("old").mkdir()
    shards.append(Path("old"), tasks()[-1])
    trained("attention").save("before")
    answer = program(f"transfer npu.hw -o after {flags}")
    assert answer.status == status and words in answer.err and not Path("after").exists()
