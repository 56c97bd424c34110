"""Attention is one step that holds a band of scores, and gives what the unfused graph gives."""

import re
from dataclasses import replace

import numpy as np
import pytest
from attention_models import Form, check, list_fused, write
from c_programs import run_exported
from installed import needs
from onnx_models import Builder, assert_same, kinds

import hwdesc
import unicox
from unicox.codegen.cpu import banding
from unicox.network import compiling, lowering
from unicox.network.grouping import Banded
from unicox.network.served import Served
from unicox.schedule.space import Space

SDPA = Form(layout="tokens first", scale="both", mask="boolean", softmax="guarded", ending="joined")


def plan(form, chip="haswell", **options):
    return lowering.plan(compiling.read(write(form)[0], {}), hwdesc.load(chip), **options)[0]


@pytest.mark.parametrize(
    "form",
    [
        replace(SDPA, share=3, spoilt=True),
        Form(batch=2, heads=3, layout="merged", mask="positions", softmax="flattened", ending="residual"),
        Form(
            share=2,
            queries=1,
            keys=67,
            width=32,
            sharing="broadcast",
            cache="fixed",
            mask="bias",
            spoilt=True,
        ),
        Form(dtype="uint8", mask="padding", cache="joined"),
    ],
    ids=["SDPA", "merged heads", "one token", "quantized"],
)
def test_it_is_one_step_on_instructions(form):
    network = check(form, threads=2, frugal=True)
    [row] = list_fused(network)
    assert {"MatMul", "Softmax"} <= kinds(row) and all(instr for instr, _ in row.products)
    rows = form.batch * form.heads * form.share * form.queries
    assert row.multiply_adds == rows * form.keys * (form.width + form.value_width) and network.coverage == 1


def test_its_c_stays_inside_its_tensors():
    model, feeds = write(Form(layout="packed", queries=13, keys=13, width=8, value_width=5, mask="positions"))
    network = unicox.compile(model, trials=0, threads=2, frugal=True)
    assert list_fused(network)
    assert_same(*run_exported(network, feeds), network(**feeds), atol=1e-5)


@needs("arm-none-eabi-gcc", "qemu-system-arm")
def test_on_a_microcontroller_with_scales_that_are_powers_of_two():
    """`compile` checks it under QEMU. LLVM would get the fixed-point conversions of these scales wrong."""
    form = Form(dtype="int8", queries=64, keys=64, width=32, value_width=32, layout="tokens first")
    network = unicox.compile(write(form)[0], "cortex_m55", trials=0)
    assert [row.format_instrs() for row in list_fused(network)] == ["vmladava_s8"]
    assert not re.search(r"vcvt\S*\s+q\d, q\d, ", network._code.assembly)


def test_no_matrix_of_scores_is_held_and_estimate_knows_that(tmp_path):
    form = Form(
        heads=2, queries=1000, keys=700, width=8, value_width=8, layout="tokens first", mask="positions"
    )
    network, scores = check(form), form.queries * form.keys * 4
    assert network.export(tmp_path / "model.o").sizes.arena < scores / 5
    (tmp_path / "model.onnx").write_bytes(write(form)[0].SerializeToString())
    rows = unicox.estimate(tmp_path / "model.onnx", "haswell")
    [fused] = (row for row in rows if row.multiply_adds)
    assert fused.instr == "vfmadd_256" and fused.peak_bytes < scores / 4
    assert 1 < fused.cycles / (fused.multiply_adds / 16) < 6


def test_shared_heads_are_read_in_place_and_packed_once_a_head():
    [group] = (group for group in plan(replace(SDPA, share=3, queries=200)) if isinstance(group, Banded))
    assert [group.cut.extents[axis] for axis in group.cut.heads] == [2] and group.cut.per_head > 1
    scores, mixing = (kernel for kernel in group.kernels if isinstance(kernel, Served))
    for kernel in scores, mixing:
        [shared] = (kernel.names[tensor.name] for tensor in kernel.workload.inputs if tensor.const)
        assert shared in group.cut.views


def test_the_keys_of_one_token_are_not_transposed():
    [group] = (one for one in plan(Form(share=3, queries=1, width=64)) if isinstance(one, Banded))
    scores, _ = (kernel.workload for kernel in group.kernels if isinstance(kernel, Served))
    assert all(map(Space(scores, hwdesc.load("haswell"), 1).contenders()[0].in_place, "ab"))


def test_threads_share_a_single_head():
    [group] = (group for group in plan(Form(heads=1, queries=48), threads=2) if isinstance(group, Banded))
    assert group.cut.count % 2 == 0


def test_weights_that_are_also_an_output_stay_whole():
    net = Builder()
    q, k, v = (net.input(net.drawn(np.float32, 2, *shape)) for shape in ((5, 8), (8, 7), (7, 8)))
    weights = net.Softmax(net.MatMul(q, k))
    network, found, expected = net.compiled(net.MatMul(weights, v), weights)
    assert not list_fused(network)
    for pair in zip(found, expected, strict=True):
        assert_same(*pair, atol=1e-5)


def test_a_softmax_down_the_columns_is_not_taken_for_one_along_rows():
    net = Builder()
    q, k, v = (net.input(net.drawn(np.float32, 2, *shape)) for shape in ((30, 8), (8, 30), (30, 8)))
    network, found, expected = net.compiled(net.MatMul(net.Softmax(net.MatMul(q, k), axis=1), v), frugal=True)
    assert not list_fused(network)
    assert_same(found, expected, atol=1e-5)


def test_queries_that_are_reversed_and_a_mask_that_is_joined_along_its_rows():
    net = Builder()
    q, k, v, *masks = (
        net.input(net.drawn(np.float32, *shape)) for shape in ((40, 8), (8, 30), (30, 8), (5, 30), (35, 30))
    )
    q = net.Slice(q, *np.int64([[-1], [-99], [0], [-1]]))
    weights = net.Softmax(net.Add(net.MatMul(q, k), net.Concat(*masks, axis=0)))
    network, found, expected = net.compiled(net.MatMul(weights, v), frugal=True)
    assert list_fused(network) and network.coverage == 1
    assert_same(found, expected, atol=1e-5)


def test_a_band_in_the_wrong_place_is_caught(monkeypatch):
    find = banding.find_origins

    def stop_short(extents, *rest):
        return find({axis: extent - (extent > 50) for axis, extent in extents.items()}, *rest)

    monkeypatch.setattr(banding, "find_origins", stop_short)
    with pytest.raises(hwdesc.Error, match="gave a wrong result"):
        unicox.compile(write(Form())[0], trials=0, frugal=True)
