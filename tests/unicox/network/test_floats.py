"""Float models, and the operators that no instruction serves."""

import math
import re

import ml_dtypes
import numpy as np
import onnx
import pytest
from kernels import chip_of, matmul
from onnx_models import Builder, assert_same, kinds, products, small_encoder

import hwdesc
import unicox
from unicox.codegen.cpu import build, rows
from unicox.cost import shortlisting
from unicox.cost.analytical import AnalyticalModel
from unicox.network import budget, compiling, lowering
from unicox.network.grouping import Rows

f32, i64 = np.float32, np.int64


def assert_all_close(found, expected, atol=2e-5):
    for pair in zip(found, expected, strict=True):
        assert_same(*pair, atol=atol)


def test_an_encoder_layer():
    net = Builder()
    network, found, expected = net.compiled(small_encoder(net), threads=2)
    assert_same(found, expected, atol=2e-5)
    assert len(products(network)) == 6 and network.coverage == 1
    assert kinds(network.operators[-1]) == {"MatMul", "Add", "Div", "Erf", "Mul"}
    assert all(row.instr or row.reason for row in network.operators)


def test_a_convolutional_network():
    net = Builder()
    channels = [net.drawn(f32, 10) for _ in range(3)]
    x = net.Conv(net.input(net.drawn(f32, 2, 3, 9, 11)), net.drawn(f32, 10, 3, 3, 3), pads=[1] * 4)
    x = net.Clip(net.BatchNormalization(x, *channels, net.drawn(f32, 10) ** 2 + 1), f32(0), f32(6))
    y = net.HardSwish(net.Conv(x, net.drawn(f32, 10, 1, 3, 3), group=10, pads=[1] * 4))
    both = net.AveragePool(net.Concat(x, y, axis=1), kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
    larger = net.ConvTranspose(both, net.drawn(f32, 20, 4, 2, 2) / 4, strides=[2, 2])
    network, found, expected = net.compiled(larger, x)
    assert_all_close(found, expected, atol=1e-4)
    assert kinds(products(network)[0]) == {"Conv", "BatchNormalization", "Clip"}


@pytest.mark.parametrize(("shape", "threads"), [((3, 5, 7), 1), ((1, 4, 1), 1), ((6, 37, 203), 2)])
def test_operators_without_an_instruction(shape, threads):
    net = Builder()
    x = net.input(net.drawn(f32, *shape))
    last, middle = (net.drawn(f32, shape[axis]) for axis in (-1, 1))
    results = [
        *(net.Softmax(x, axis=axis) for axis in (0, 2)),
        net.LayerNormalization(x, last, last),
        net.InstanceNormalization(x, middle, middle),
        net.ReduceMax(x, keepdims=0),
        net.ReduceMean(net.Transpose(x, perm=[2, 0, 1]), i64([0, 2])),
        net.Sub(x, net.ReduceMin(x, i64([1]))),
        net.Reshape(net.Transpose(x, perm=[1, 0, 2]), i64([-1, shape[1]])),
        net.MaxPool(x, kernel_shape=[3], pads=[1, 1], strides=[2]),
        net.Pad(net.Slice(x, i64([-1]), i64([-999]), i64([2]), i64([-2])), i64([0, 1, 2, 0, 0, 3]), f32(5)),
        net.Greater(net.Pow(x, f32(3)), last),
        net.ArgMax(x, axis=1),
        net.CumSum(x, i64(0)),
    ]
    _, found, expected = net.compiled(*results, threads=threads)
    assert_all_close(found, expected)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_floats_of_16_bits(dtype):
    net = Builder()
    x, w = (net.random.integers(-2, 3, shape).astype(dtype) for shape in ((5, 24), (24, 16)))
    y = net.Relu(net.MatMul(net.input(x), w))
    network = unicox.compile(net.model(y, net.Softmax(net.Tanh(y))), trials=0, strict=True)
    product = np.maximum(x.astype(f32) @ w.astype(f32), 0)
    powers = np.exp(np.tanh(product))
    expected = product.astype(dtype), (powers / powers.sum(axis=1, keepdims=True)).astype(dtype)
    assert_all_close(network(**net.feeds), expected, atol=2e-3)


def test_the_polynomials_keep_their_stated_error():
    net = Builder()
    x = np.concatenate([np.linspace(-12, 12, 40001), np.linspace(-86, 88.7, 9999)]).astype(f32)
    name = net.input(np.concatenate([x, f32([np.nan, np.inf, -np.inf, -1e4, 100])]))
    network = unicox.compile(net.model(net.Exp(name), net.Erf(name), net.Tanh(name), net.Sigmoid(name)))
    exp, erf, tanh, sigmoid = network(**net.feeds)
    x = x.astype(float)
    np.testing.assert_allclose(exp[:-5], np.exp(x), rtol=4e-7)
    for found, true in (erf, list(map(math.erf, x))), (tanh, np.tanh(x)), (sigmoid, 1 / (1 + np.exp(-x))):
        np.testing.assert_allclose(found[:-5], true, rtol=0, atol=4e-7)
    ends = [[np.nan, np.inf, 0, 0, np.inf], *[[np.nan, 1, -1, -1, 1]] * 2, [np.nan, 1, 0, 0, 1]]
    np.testing.assert_array_equal([found[-5:] for found in (exp, erf, tanh, sigmoid)], ends)


def test_functions_of_functions_in_a_write_back():
    """GPT-2's GELU, and Llama's gate and norm. A softmax over one entry simplifies to a number."""
    net = Builder()
    x = net.input(net.drawn(f32, 20, 64))
    a, b, c = (net.Add(net.MatMul(x, net.drawn(f32, 64, 80) / 8), net.drawn(f32, 80)) for _ in range(3))
    cubic = net.Mul(net.Add(a, net.Mul(net.Pow(a, f32(3)), f32(0.044715))), f32(0.7978))
    gelu = net.Mul(net.Mul(a, f32(0.5)), net.Add(net.Tanh(cubic), f32(1)))
    gated = net.Mul(net.Mul(b, net.Sigmoid(b)), net.Tanh(net.Exp(net.Sigmoid(net.Pow(c, f32(2))))))
    alone = net.LogSoftmax(net.MatMul(net.input(net.drawn(f32, 1, 8, 64)), net.drawn(f32, 64, 5)), axis=0)
    assert_all_close(*net.compiled(gelu, gated, alone)[1:])


def test_a_function_of_a_border_between_quantizations():
    net = Builder()
    x = net.requantized(net.Pad(net.input(net.drawn(f32, 2, 8)), i64([0, 1, 0, 2])), 0.07, np.int8(0))
    assert_same(*net.compiled(net.QuantizeLinear(net.Sigmoid(x), f32(0.016), np.uint8(0)))[1:])


def test_a_function_that_is_the_same_along_a_row():
    net = Builder()
    x = net.Expand(net.DequantizeLinear(net.input(net.drawn(np.int8, 9, 1)), f32(0.03)), i64([9, 40]))
    assert_all_close(*net.compiled(net.Mul(net.Sigmoid(x), f32(3)))[1:])


def test_a_softmax_is_one_kernel_of_vectors_and_threads():
    net, chip = Builder(), hwdesc.load("cascadelake")
    graph = compiling.read(net.model(net.Softmax(net.input(net.drawn(f32, 12, 128, 128)))), {})
    [group], _ = lowering.plan(graph, chip)
    assert isinstance(group, Rows) and group.depth == 2 and len(group.write_function(2, chip)[1]) == 2
    found = lowering.Lowering(graph, chip, 2)
    found.add_rows(group, {})
    assembly = build.compile_functions(found.finish().functions, chip).inspect_source("s")
    assert "zmm" in assembly and "ParallelLaunch" in assembly and "expf" not in assembly


def test_a_gelu_and_its_range_take_one_pass_before_a_dynamic_quantization():
    net = Builder()
    h = net.MatMul(net.input(net.drawn(f32, 70, 8)), net.drawn(f32, 8, 131))
    gelu = net.Mul(h, net.Add(net.Erf(h), f32(1)))
    outputs = net.DynamicQuantizeLinear(gelu, outputs=3)
    _, (found, *rest), (expected, *others) = net.compiled(*outputs, threads=2)
    assert_same(found, expected, atol=1)
    assert_all_close(rest, others, atol=1e-6)
    (_, sweep, *_), _ = lowering.plan(compiling.read(net.model(*outputs), {}), hwdesc.load("haswell"))
    [shared] = rows._list_passes(sweep.nodes, rows.Style(depth=sweep.depth))
    assert [node.combiner for node in shared] == ["=", "minnum=", "max="]


def test_a_gather_at_a_fixed_index_is_a_view():
    net = Builder()
    part = net.Gather(net.input(net.drawn(f32, 3, 5, 8)), i64(2))
    [group], _ = lowering.plan(compiling.read(net.model(net.Relu(part)), {}), hwdesc.load("haswell"))
    assert not any(load.values for node in group.nodes for load in node.loads)


def test_a_division_of_exact_values_stays_exact_and_never_traps():
    net = Builder()
    wholes = net.Floor(net.Div(net.input(np.arange(0, 4900, 49, dtype=f32)), f32(49)))
    lowest = np.iinfo(np.int32).min
    quotients = net.Div(net.input(np.int32([7, -7, 7, lowest])), net.input(np.int32([2, 2, 0, -1])))
    found = unicox.compile(net.model(wholes, quotients))(**net.feeds)
    assert [one.tolist() for one in found] == [list(range(100)), [3, -3, 0, lowest]]


def test_an_index_out_of_range_is_an_error():
    net = Builder()
    network = unicox.compile(net.model(net.Gather(table := net.drawn(f32, 5, 8), net.input(i64([0, 0])))))
    for index in 5, -6, 2**62:
        with pytest.raises(hwdesc.Error, match="an index of Gather `gather0` is out of range for 5 entries"):
            network(x0=i64([1, index]))
    assert_same(network(x0=i64([4, -5])), table[[4, 0]])
    for fixed in i64(2), i64([0, -3]):
        with pytest.raises(hwdesc.Error, match="out of range for 2 entries"):
            unicox.compile(net.model(net.Gather("x0", fixed)))


def test_a_layer_keeps_the_numbers_that_its_operands_took(tmp_path):
    text = "instr dot(c: f32[4], a: f32[4], b: f32[4, 4], gain: f32)\n    does c[n] += a[k] * b[n, k] * gain"
    net = Builder()
    product = net.MatMul(net.input(net.drawn(f32, 4, 16)), net.drawn(f32, 16, 16))
    network, found, expected = net.compiled(net.Relu(product), chip=chip_of(text, tmp_path))
    assert_all_close(found, expected)
    assert network.coverage == 1


def test_an_instruction_that_is_no_product_is_found_too(tmp_path):
    chip = chip_of("instr larger(c: f32[8], a: f32[8], b: f32[8])\n    does c[n] = max(a[n], b[n])", tmp_path)
    net = Builder()
    a, b = (net.input(net.drawn(f32, 4, 16)) for _ in range(2))
    product = net.MatMul(net.PRelu(a, f32(0.5)), net.drawn(f32, 16, 16))
    network, found, expected = net.compiled(net.Max(a, b), product, chip=chip)
    assert_all_close(found, expected)
    reason = "no instruction sums; one that does `f32 += f32 * f32` would apply"
    assert [(row.instr, row.reason) for row in products(network)] == [(None, reason)]
    assert network.coverage == 0 and [row.kind for row in network.operators if row.instr == "larger"] == [
        "Max"
    ]
    with pytest.raises(hwdesc.Error, match="MatMul `matmul1` runs on no instruction: no instruction sums"):
        unicox.compile(net.model(product), chip, strict=True)


def test_an_instruction_that_loses_nan_is_left_out_with_that_reason(tmp_path):
    (tmp_path / "unit.c").write_text(
        "void unit(float *c, float *a, float *b) {"
        " for (int n = 0; n < 4; n++) c[n] += *a == *a ? *a * b[n] : 0; }"
    )
    text = "instr unit(c: f32[4], a: f32[1], b: f32[4, 1])\n    does c[n] += a[k] * b[n, k]\n"
    chip = chip_of(f'use "unit.c"\n{text}    emit unit(addr(c), addr(a), addr(b))\n', tmp_path)
    net = Builder()
    x = net.drawn(f32, 4, 16)
    x[1, 3] = np.nan
    product = net.MatMul(net.input(x), net.drawn(f32, 16, 16))
    network, found, expected = net.compiled(product, chip=chip)
    assert_all_close(found, expected)
    assert [row.reason for row in products(network)] == ["its instructions lose NaN or infinity"]
    with pytest.raises(hwdesc.Error, match="runs on no instruction: its instructions lose NaN"):
        unicox.compile(net.model(product), chip, trials=0, strict=True)


def test_outputs_that_are_inputs_constants_or_each_other():
    net = Builder()
    x = net.input(net.drawn(np.float16, 2, 3))
    constant = net.Constant(value=onnx.numpy_helper.from_array(i64([4, 5])))
    _, found, expected = net.compiled(x, constant, twice := net.Add(x, x), net.Identity(twice), net.Size(x))
    assert_all_close(found, expected, atol=0)


def test_shapes_are_worked_out_in_the_models_own_version():
    net = Builder(opset=11)
    x = net.input(net.drawn(f32, 2, 3, 4))
    batch = net.Unsqueeze(net.Gather(net.Shape(x), i64(0)), axes=[0])
    _, found, expected = net.compiled(net.Reshape(x, net.Concat(batch, i64([-1]), axis=0)))
    assert_same(found, expected)


def test_weights_that_outgrow_the_caches_are_fetched_ahead():
    layer, chip = matmul(49, 512, 2048), hwdesc.load("cascadelake")
    ranked = shortlisting.shortlist(budget.Cold(layer, chip, 1), AnalyticalModel.from_chip(chip))
    schedules = [entry.candidate for entry in ranked[:20]]
    assert all(s.stationary in s.prefetch and s.tiling.layouts[s.stationary].tensor.const for s in schedules)


def test_a_narrow_instruction_contends_only_with_a_higher_peak():
    def widths(*shape):
        space = budget.Fused(matmul(*shape), hwdesc.load("zen4"), 1)
        return {match.instr.written.bytes for match in space.contenders()}

    assert widths(49, 512, 2048) == {64} and widths(8, 8, 2048) == {32, 64}


def test_vectors_stop_where_a_reshape_breaks_a_row():
    net, chip = Builder(), hwdesc.load("cascadelake")
    heads = net.Transpose(net.input(net.drawn(f32, 12, 128, 32)), perm=[1, 0, 2])
    graph = compiling.read(net.model(net.ReduceMax(net.Reshape(heads, i64([128, 384])), i64([1]))), {})
    found = lowering.lower(graph, chip, 1, budget.Search(0), False)
    assert not re.search(
        "gather|vinsertps", build.compile_functions(found.finish().functions, chip).inspect_source("s")
    )


def test_trials_go_where_the_time_goes():
    assert budget.share_trials({"large": 6, "half": 3, "tiny": 0.01}, 30) == {
        "large": 20,
        "half": 10,
        "tiny": 0,
    }
    assert budget.share_trials({"large": 100, "small": 1}, 100) == {"large": 64, "small": 36}
    assert budget.share_trials({"only": 1}, 1) == {"only": 1}
