"""Learned cost models: what they learn, their files, their scores, and their place in `tune`."""

import json
import sys
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from kernels import matmul
from made_up import CHIP, tasks, top1, trained

import hwdesc
import unicox
from unicox.cost import learned, models, networks, shortlisting, trees
from unicox.cost.analytical import AnalyticalModel
from unicox.learn import clocks, scoring, training
from unicox.learn.dataset import shards
from unicox.schedule.space import Space
from unicox.summary import summarize
from unicox.tuner.target import find_target


@pytest.mark.parametrize("kind", learned.KINDS)
def test_a_model_learns_what_the_analytical_one_misses_and_its_file_keeps_that(kind, tmp_path):
    unseen, model = tasks()[-1], trained(kind)
    assert top1(models.Analytical(), unseen) < 0.6 and top1(model, unseen) > 0.85
    model.save(tmp_path / "weights")
    again = unicox.load_model(tmp_path / "weights")
    assert (again.kind, again.networks, again.meanings) == (kind, ("first",), ("f32 += f32 * f32",))
    costs = again.on(CHIP).predict(unseen.summaries)
    assert costs == model.on(CHIP).predict(unseen.summaries)
    # Neither the other summaries nor the padding that they cause may change a cost.
    assert [again.on(CHIP).predict([s])[0] for s in unseen.summaries] == pytest.approx(costs, rel=1e-4)
    assert again.on(CHIP).predict([]) == []


def test_flattened_trees_give_what_scikit_learn_does():
    from sklearn.ensemble import GradientBoostingRegressor

    rows = np.random.default_rng(0).normal(size=(60, 4)).astype(np.float32)
    rows[:, 1] = 1 + np.arange(60, dtype=np.float32) * np.float32(2**-23)  # no float lies between them
    ensemble = GradientBoostingRegressor(n_estimators=8, max_depth=4, init="zero")
    ensemble.fit(rows, rows[:, 0] * rows[:, 2] + np.arange(60) // 7)
    assert trees.score(trees.flatten(ensemble, np.arange(4)), rows) == pytest.approx(ensemble.predict(rows))


def test_the_shares_of_attention_add_up_and_skip_the_padding():
    model, tokens = trained("attention"), tasks()[0].tokens.only(training.NAMES)
    shares = networks.compute_attention(model.arrays, model.standardize(tokens), tokens.mask)
    assert shares.sum(axis=1) == pytest.approx(1) and not shares[~tokens.mask].any()


def test_top_k_weights_workloads_and_a_random_choice_is_the_mean_of_all_orders():
    times = np.array([4.0, 1.0, 2.0, 8.0])
    often, rare = scoring.Contest(3, times, np.arange(4)), scoring.Contest(1, 10 * times, times)
    assert [scoring.top_k(k, [often, rare]) for k in (1, 2)] == pytest.approx([13 / 22, 1])
    mean = np.mean([min(order[:2]) for order in permutations(times)])
    assert scoring.Contest(1, times, None).best_of(2) == pytest.approx(mean)


def test_a_held_out_shape_is_not_trained_on_under_another_name():
    twin = replace(tasks()[-1], network="third")
    assert scoring.split_tasks([*tasks(), twin], ["second"]) == (tasks()[:-1], tasks()[-1:])


def rewritten(kind, path, arrays=(), **facts):
    trained(kind).save(path)
    with safetensors.safe_open(path, "numpy") as file:
        stored = json.loads(file.metadata()["unicox"]) | facts
    kept = {name: a for name, a in {**trained(kind).arrays, **dict(arrays)}.items() if a is not None}
    safetensors.numpy.save_file(kept, path, {"unicox": json.dumps(stored)})


@pytest.mark.parametrize(
    ("kind", "changes", "words"),
    [
        ("attention", {"names": ["warp.size", *training.NAMES[1:]]}, "reads the feature `warp.size`"),
        ("attention", {"version": 2}, "format version 2"),
        ("attention", {"names": training.NAMES[1:]}, "`embed0` is not float32"),
        ("attention", {"arrays": {"score": None}}, "it lacks 'score'"),
        ("attention", {"arrays": {"score.bias": np.float32([np.nan])}}, "not a number"),
        ("residual", {"names": training.NAMES}, "reads the feature `is_loop`"),
        ("residual", {"arrays": {"seen": np.ones((1, 2), np.float32)}}, "`seen` is not float32"),
        ("trees", {"arrays": {"roots": np.int32([10**7])}}, "a tree leads nowhere"),
    ],
)
def test_a_faulty_weights_file_is_refused_with_its_fault(tmp_path, kind, changes, words):
    rewritten(kind, tmp_path / "weights", **changes)
    with pytest.raises(hwdesc.Error, match=f"weights`.*{words}"):
        unicox.load_model(tmp_path / "weights")


def test_any_other_file_is_refused(tmp_path):
    trained("trees").save(path := tmp_path / "weights")
    foreign = safetensors.numpy.save({"weight": np.ones(3)})
    for contents in b"", b"\x80\x04pickled", path.read_bytes()[:-9], foreign:
        path.write_bytes(contents)
        with pytest.raises(hwdesc.Error, match="is no cost model, or it is damaged"):
            unicox.load_model(path)


class Answering:
    def __init__(self, answer):
        self.predict = answer


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (Answering(lambda summaries: [1.0] * (len(summaries) + 1)), "but gave the shape"),
        (Answering(lambda summaries: [-1.0] * len(summaries)), "positive cost for each summary, not -1"),
        (Answering(lambda summaries: [np.nan] * len(summaries)), "not nan"),
        (Answering(lambda summaries: ["fast"] * len(summaries)), "a list that doesn't hold numbers"),
        (len, "an object with `predict"),
    ],
)
def test_a_model_that_breaks_its_promise_is_told_how(model, words):
    space = Space(matmul(8, 16, 8), CHIP, 1)
    with pytest.raises(hwdesc.Error, match=words):
        shortlisting.shortlist(space, models.for_space(model, space))


def test_a_weights_file_steers_the_search(tmp_path):
    trained("attention").save(tmp_path / "weights")
    space = Space(tasks()[-1].workload, CHIP, 1)
    plain, steered = (
        shortlisting.shortlist(space, models.for_space(m, space))
        for m in ("analytical", tmp_path / "weights")
    )
    costs = trained("attention").on(CHIP).predict([summarize(e.candidate) for e in (steered[0], *plain[:50])])
    assert costs[0] <= 1.0001 * min(costs) and [e.key for e in steered] != [e.key for e in plain]


def test_screening_asks_the_slow_model_only_of_the_best_and_keeps_the_unit(monkeypatch):
    monkeypatch.setattr(models, "_SCREENED", 5)
    summaries, fast, asked = tasks()[0].summaries, AnalyticalModel.from_chip(CHIP), []
    slow = Answering(lambda some: asked.extend(some) or [1000 * cost for cost in fast.predict(some)])
    assert models.Screened(fast, slow).predict(summaries) == pytest.approx(fast.predict(summaries))
    assert sorted(fast.predict(asked)) == sorted(fast.predict(summaries))[:5]


def test_a_residual_model_predicts_time_and_the_search_keeps_that():
    model, unseen = trained("residual"), tasks()[-1]
    errors = [scoring.score_model("", one, [unseen]).error for one in (models.Analytical(), model)]
    assert errors[1] < errors[0] / 2
    ranker, some = models.for_space(model, Space(unseen.workload, CHIP, 1)), unseen.summaries[:1]
    assert ranker.predict(some) == pytest.approx(model.on(CHIP).predict(some), rel=1e-4)


def test_trust_fades_with_the_distance_from_the_hardware_that_was_seen():
    model, summaries = trained("residual"), tasks()[-1].summaries

    def with_first_cache(factor):
        changed = (replace(m, size=m.size * factor) if m.name == "l1" else m for m in CHIP.memories)
        return replace(CHIP, memories=tuple(changed))

    chips = [with_first_cache(factor) for factor in (1, 2, 16)]
    same, near, far = (np.ptp(np.log(model.on(chip).compute_factors(summaries))) for chip in chips)
    assert same > near > far == 0
    doubts = [models.explain_doubt(model, chip, summaries[0]) for chip in chips]
    assert doubts[:2] == [None, None] and "`cache1.size` is 5.24e+05" in doubts[2]


@pytest.mark.parametrize(
    ("name", "is_known"),
    [
        ("zen5", True),
        ("gemmini", True),
        ("haswell", True),
        ("cortex_m55", False),
        ("neoverse_n1", False),
        ("t4", False),
    ],
)
def test_the_default_corrects_only_the_kinds_of_chip_that_it_saw(name, is_known):
    chip = hwdesc.load(name)
    target = find_target(chip)
    space = target.space(matmul(32, 32, 32, x="i8"), chip, 1, None)
    model = models.for_space(None, space)
    assert type(model) is (models.Screened if is_known else AnalyticalModel)
    summary = target.summarize(target.shortlist(space, model, True)[0].candidate)
    assert (models.explain_doubt(None, chip, summary) is None) == is_known


def test_a_clock_is_raised_to_what_the_fastest_programs_prove():
    slow, fast = tasks()[0], tasks()[0].with_times(tasks()[0].times / 100)
    issuing = [s.nests[-1].runs[-1] / CHIP.cost(s.nests[-1].call.instr).rate for s in slow.summaries]
    assert clocks.count_cycles([slow])[0] == pytest.approx(slow.times * CHIP.clock)
    assert max(issuing / clocks.count_cycles([fast])[0]) == pytest.approx(1, rel=0.05)


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    for task in tasks():
        shards.append(tmp_path / "data", task)


@pytest.mark.usefixtures("data")
def test_training_is_seeded_and_evaluating_repeats_its_score(program):
    lines = [f"train data --hold-out second --steps 10 --json -o {end}" for end in ("a", "b", "c --seed 1")]
    rows, *_ = [program(line).rows for line in lines]
    assert Path("a").read_bytes() == Path("b").read_bytes() != Path("c").read_bytes()
    assert [(row["model"], row["programs"]) for row in rows] == [
        ("random", 32),
        ("analytical", 32),
        ("a", 32),
    ]
    assert program("evaluate data --model analytical --model a --json").rows == rows
    flattered = program("evaluate data --model a --network first")
    assert "`first` was trained on" in flattered.err and "top-5" in flattered.out


@pytest.mark.usefixtures("data")
def test_without_hardware_features_a_model_ranks_alike_on_any_chip(program):
    assert program("train data --kind trees --without hardware. -o blind").status == 0
    blind, summaries = unicox.load_model("blind"), tasks()[0].summaries
    assert blind.on(CHIP).predict(summaries) == blind.on(replace(CHIP, costs={})).predict(summaries)
    assert "every network of the dataset was trained on" in program("evaluate data --model blind").err


@pytest.mark.usefixtures("data")
@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("train nowhere -o m", 2, "no dataset `nowhere`"),
        ("train . -o m", 1, "holds no shard"),
        ("train data -o m --kind tree", 2, "did you mean `trees`"),
        ("train data -o m --hold-out secnd", 2, "did you mean `second`"),
        ("train data -o m --hold-out first --hold-out second", 1, "nothing to learn from"),
        ("train data -o m --without warp", 2, "no feature `warp`"),
        ("evaluate data --model analytic", 2, "did you mean `analytical`"),
        ("tune bert --model nowhere", 2, "`nowhere` is neither"),
    ],
)
def test_mistakes_on_the_command_line(program, line, status, words):
    answer = program(line)
    assert answer.status == status and words in answer.err


def test_training_a_network_without_jax_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    monkeypatch.delitem(sys.modules, "unicox.learn.descent", raising=False)
    with pytest.raises(hwdesc.Error, match=r"(?s)needs `jax`.*`train` extra"):
        training.train(tasks(), "attention")
