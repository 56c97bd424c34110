"""Weights that break an `assume` are split: the result is exact for any, and a bell needs few more calls."""

from dataclasses import replace

import numpy as np
import pytest
from generators import splits
from kernels import chip_of, matmul, run, workload_of
from onnx_models import Builder, products

import hwdesc
import unicox
from hwdesc import reference
from hwdesc.detector import splitting
from hwdesc.machine import host
from unicox.codegen import assembly
from unicox.codegen.cpu.build import build
from unicox.codegen.cpu.listing import ListedCopy
from unicox.measure.verification import verify
from unicox.runtime import arrays
from unicox.runtime.kernel import Kernel
from unicox.schedule.candidates import Fallback
from unicox.schedule.space import Space

TWICE = splits.format_instr(("u8", "i8"), 8, 2, 4, 2, 16)
WORDS = "instr words(c: i32[8], a: i16[8, 2], b: i16[8, 2])\n    does c[n] += a[n, k] * b[n, k]\n"
DOT = "instr dot(c: i32[8], a: u8[8, 4], b: i8[8, 4])\n    does c[n] += a[n, k] * b[n, k]\n    assume "
PAIRS = "-32768 <= sum(k[2]) <= 32767"

on_avx2 = pytest.mark.skipif(bool(host.missing_features(hwdesc.load("haswell"))), reason="needs AVX2")


def draw_bell(shape, sigma):
    return np.random.default_rng(0).normal(0, sigma, shape).round().clip(-128, 127).astype(np.int8)


def take_schedule(workload, chip, instr):
    space = Space(workload, chip, 1, instr)
    match = next(m for m in space.contenders() if [d.names for d in m.dimensions] == [("n",), ("k",)])
    return space.usual(next(space.tilings(match, space.blocks(match)[0])))


def assert_exact_for_any_weights(kernel, workload):
    for inputs in splits.list_inputs(workload, np.random.default_rng(0)):
        np.testing.assert_array_equal(run(kernel, workload, inputs), reference.evaluate(workload, inputs))


@pytest.mark.parametrize(
    ("assumed", "changes", "outcome"),
    [
        (PAIRS, {}, 2),
        ("-64 <= b < 64", {}, 3),
        (PAIRS, {"range": {"w": [-64, 64]}}, None),
        (PAIRS, {"range": {"w": [-65, 64]}}, 2),
        (PAIRS, {"range": {"x": [0, 128]}}, None),
        (PAIRS, {"range": {"x": [0, 129]}}, 2),
        (PAIRS, {"w": "i8"}, "the partial sums are assumed within [-32768, 32767], but here they span"),
        ("a <= 127", {}, "operand `a` is assumed within [0, 127]"),
        ("b >= 1", {}, "operand `b` is assumed within [1, 127]"),
        ("-8 <= b <= 8", {}, "operand `b` is assumed within [-8, 8]"),
    ],
)
def test_only_const_weights_that_no_range_covers_are_split(tmp_path, assumed, changes, outcome):
    [verdict] = hwdesc.detect(matmul(4, 16, 32, **changes), chip_of(DOT + assumed, tmp_path))
    if isinstance(outcome, str):
        assert verdict.code == "assume" and outcome in verdict.reason
    else:
        assert {m.binding.split and m.binding.split.parts for m in verdict.matches} == {outcome}
        assert ("split" in verdict.fixups) == bool(outcome)


def test_a_kernel_that_ignored_the_assume_would_be_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr(splitting, "is_proven", lambda *_: True)
    workload, chip = matmul(3, 8, 16), chip_of(TWICE, tmp_path)
    with pytest.raises(AssertionError):
        assert_exact_for_any_weights(
            Kernel(build(take_schedule(workload, chip, "dot"), chip), None), workload
        )


def test_lists_are_as_long_as_expected_and_crowded_ones_fall_back(tmp_path):
    workload, chip = matmul(3, 32, 768), chip_of(TWICE + WORDS, tmp_path)
    schedule = take_schedule(workload, chip, "dot")
    schedule = replace(schedule, fallback=Fallback(take_schedule(workload, chip, "words"), 2))
    code, listed = build(schedule, chip), ListedCopy(schedule)
    [prepare], steps = code.program.prepare, 96 * schedule.blocks(tuple(listed.lists.tiles))

    def count_calls(weights):
        made = {name: arrays.empty(code.program.tensors[name]) for name in prepare.writes}
        code.loaded["prepare"](weights, *made.values())
        return made[listed.names.starts][-1]

    assert count_calls(draw_bell((32, 768), 8)) == steps
    assert count_calls(draw_bell((32, 768), 32)) / steps == pytest.approx(listed.lists.surplus, abs=0.08)
    assert 1 < listed.lists.surplus < 1.3
    assert listed.most_calls < count_calls(np.full((32, 768), 127, np.int8)) < 4 * steps
    assert_exact_for_any_weights(Kernel(code, None), workload)


def test_verify_tries_the_very_bounds_of_a_sum(tmp_path):
    text = TWICE + TWICE.replace("dot(", "loose(").replace("< 32768", "< 34000")
    statuses = {result.instr: result.status for result in verify([chip_of(text, tmp_path)])}
    assert statuses == {"dot": "native", "loose": "failed"}


@on_avx2
def test_tuning_splits_by_default_and_the_saved_kernel_takes_any_weights(tmp_path):
    workload, chip = matmul(16, 32, 256), hwdesc.load("haswell")
    kernel = unicox.tune(workload, chip, trials=0)
    assert kernel.instr == "vpmaddubsw_twice_256"
    assert all(
        assembly.uses(kernel.assembly, chip.instrs[n], chip.target) for n in (kernel.instr, "vpmaddwd_256")
    )
    kernel.save(tmp_path / "kernel.so")
    assert_exact_for_any_weights(unicox.load(tmp_path / "kernel.so"), workload)


@on_avx2
def test_a_model_splits_the_layers_that_gain_and_keeps_no_spare_room():
    net, shape = Builder(), (256, 256)
    x, bell, full = (
        net.input(net.drawn(np.uint8, 16, 256)),
        draw_bell(shape, 28),
        np.full(shape, -128, np.int8),
    )
    results = [net.MatMulInteger(x, weights, np.uint8(119)) for weights in (bell, full)]
    network, found, expected = net.compiled(*results, chip="haswell")
    np.testing.assert_array_equal(found, expected)
    assert [row.instr for row in products(network)] == ["vpmaddubsw_twice_256", "vpmaddwd_256"]
    assert network._code.weights.nbytes < 1.3 * bell.nbytes + 2.1 * full.nbytes


def test_an_instruction_for_any_weights_is_preferred_where_it_is_far_faster():
    contenders = Space(matmul(64, 64, 64), hwdesc.load("cascadelake"), 1).contenders()
    assert not any(match.binding.split for match in contenders)


def test_weights_are_not_split_where_a_term_wraps(tmp_path):
    text = DOT.replace("a[n, k] * b[n, k]", "i8(a[n, k] * b[n, k])") + "-64 <= b <= 64"
    tensors = {"y": "i32[3, 8]", "x": "u8[3, 16]", "w": "const i8[8, 16]"}
    workload = workload_of({"does": "y[m, n] += i8(x[m, k] * w[n, k])", "tensors": tensors})
    assert [verdict.code for verdict in hwdesc.detect(workload, chip_of(text, tmp_path))] == ["assume"]


def test_rows_that_share_their_weights_stay_in_one_call(tmp_path):
    text = """instr dot(c: i32[4], a: u8[2, 4], b: i8[4])
    does c[n] += a[k, n] * b[n]
    assume -32768 <= sum(k) <= 32767
    emit c += i32(a[0]) * i32(b) + i32(a[1]) * i32(b)
"""
    workload, chip = matmul(3, 8, 16), chip_of(text, tmp_path)
    space = Space(workload, chip, 1, "dot")
    match = space.matches[0]
    schedule = space.usual(next(space.tilings(match, space.blocks(match)[0])))
    assert schedule.tiling.lists
    assert_exact_for_any_weights(Kernel(build(schedule, chip), None), workload)
