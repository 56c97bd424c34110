"""Quantized operators equal ONNX's reference, and their products run on bytes."""

import numpy as np
import onnx
import pytest
from kernels import chip_of
from onnx_models import Builder, assert_same, kinds, node_tests, products, small_resnet

import hwdesc
import unicox
from unicox.network import compiling, lowering
from unicox.network.readers.onnx import quantized
from unicox.network.served import Served

f32, i8, u8 = np.float32, np.int8, np.uint8

CASES = node_tests(*map(str.lower, quantized.STANDARD))


def assert_on_bytes(network, count):
    instrs = hwdesc.load("host").instrs
    assert len(products(network)) == count and network.coverage == 1
    assert not any(instrs[row.instr].written.dtype.is_float for row in products(network))


@pytest.mark.parametrize("name", CASES)
def test_onnx_node_test(name):
    """Weights, scales and zero points are inputs here. Narrow types are refused there."""
    model, inputs, outputs = CASES[name]
    if any(a.dtype.kind not in "iuf" or "float8" in a.dtype.name for a in (*inputs.values(), *outputs)):
        with pytest.raises(hwdesc.Error, match=r"type \w+,? (which )?is not supported"):
            unicox.compile(model, trials=0)
        return
    found = unicox.compile(model, trials=0)(**inputs)
    for one, expected in zip(found if len(outputs) > 1 else [found], outputs, strict=True):
        assert_same(one, expected)


@pytest.mark.parametrize(
    ("x", "w", "channels", "attributes"),
    [
        (u8, i8, 6, {"pads": [1, 0, 2, 1], "strides": [2, 1]}),
        (i8, u8, 3, {"pads": [2] * 4, "dilations": [2, 2], "group": 2}),
        (u8, u8, 1, {"auto_pad": "SAME_UPPER", "group": 6}),
    ],
)
def test_a_linear_convolution_pads_with_the_zero_point(x, w, channels, attributes):
    net = Builder()
    data, weights = net.input(net.drawn(x, 2, 6, 9, 7)), net.drawn(w, 12, channels, 3, 3)
    scales, bias = net.random.uniform(0.002, 0.01, 12).astype(f32), net.drawn(np.int16, 12).astype(np.int32)
    given = data, f32(0.05), x(93), weights, scales, net.drawn(w, 12), f32(0.3), x(7), bias
    network, found, expected = net.compiled(net.QLinearConv(*given, **attributes))
    assert_same(found, expected)
    assert len(np.unique(expected)) > 50
    assert_on_bytes(network, 1)


def test_ties_go_to_even_where_the_reference_sends_them():
    """An odd zero point is added after the rounding of a matmul, and before that of a convolution."""
    net = Builder()
    x = net.input(np.arange(64, dtype=u8).reshape(1, 2, 2, 16))
    ends = f32(1), i8(0), f32(2), u8(3)
    matmul = net.QLinearMatMul(x, f32(1), u8(0), np.eye(16, dtype=i8), *ends)
    conv = net.QLinearConv(x, f32(1), u8(0), np.eye(2, dtype=i8).reshape(2, 2, 1, 1), *ends)
    halves = net.QuantizeLinear(net.input(np.arange(-300, 300, dtype=f32) * f32(24.5)), f32(49), i8(1))
    _, found, expected = net.compiled(matmul, conv, halves)
    assert found[0].ravel()[:6].tolist() == [3, 3, 4, 5, 5, 5]
    for pair in zip(found, expected, strict=True):
        assert_same(*pair)


def test_dynamic_quantization_with_a_zero_point_for_each_column():
    net = Builder()
    x, scale, zero = net.DynamicQuantizeLinear(net.input(net.drawn(f32, 1, 130, 70)), outputs=3)
    total = net.MatMulInteger(x, net.drawn(u8, 70, 33), zero, net.drawn(u8, 33))
    scaled = net.Mul(net.Cast(total, to=onnx.TensorProto.FLOAT), net.Mul(scale, net.drawn(f32, 33)))
    network, found, expected = net.compiled(net.Add(scaled, net.drawn(f32, 33)), threads=2)
    assert_same(found, expected)
    assert_on_bytes(network, 1)
    assert kinds(products(network)[0]) >= {"MatMulInteger", "Cast", "Add"}


@pytest.mark.parametrize("dtype", [i8, u8])
def test_a_qdq_network_is_exact_and_fused(dtype):
    net = Builder()
    network, found, expected = net.compiled(small_resnet(net, dtype))
    assert_same(found, expected)
    assert_on_bytes(network, 3)
    assert [row.kind for row in network.operators] == [
        "QuantizeLinear",
        "Conv",
        "MaxPool",
        "Conv",
        "GlobalAveragePool",
        "Gemm",
    ]
    assert kinds(products(network)[1]) >= {"Add", "Relu", "QuantizeLinear"}


@pytest.mark.parametrize(("chip", "dtype", "taken"), [("cascadelake", i8, "u8"), ("neoverse_n1", u8, "i8")])
def test_activations_are_stored_with_the_sign_and_the_layout_that_the_instruction_takes(chip, dtype, taken):
    net, chip = Builder(), hwdesc.load(chip)
    groups, _ = lowering.plan(compiling.read(net.model(small_resnet(net, dtype)), {}), chip)
    layers = [group.workload for group in groups if isinstance(group, Served)]
    assert [str(layer.inputs[0]) for layer in layers] == [
        f"{taken}[16, 16, 3]",
        f"{taken}[8, 8, 16]",
        f"{taken}[16]",
    ]
    assert len(groups) == 6


def test_a_scale_that_varies_along_the_sum_stays_in_floats():
    net = Builder()
    x = net.requantized(net.input(net.drawn(f32, 5, 32)), 1 / 32, i8(3))
    blocks = (2.0 ** net.random.integers(-8, -4, (4, 8))).astype(f32)
    w = net.DequantizeLinear(net.drawn(i8, 32, 8), blocks, axis=0, block_size=8)
    network, found, expected = net.compiled(net.MatMul(x, w))
    assert_same(found, expected)
    assert hwdesc.load("host").instrs[products(network)[0].instr].written.dtype.is_float


def test_two_quantized_activations_multiply_as_bytes(tmp_path):
    chip = chip_of(
        "instr dot(c: i32[4], a: i8[4, 4], b: i8[4, 4])\n    does c[n] += a[n, k] * b[n, k]", tmp_path
    )
    net = Builder()
    a, b = (net.requantized(net.input(net.drawn(f32, 2, 9, 12)), 1 / 32, u8(zero)) for zero in (100, 141))
    network, found, expected = net.compiled(net.MatMul(a, net.Transpose(b, perm=[0, 2, 1])), chip=chip)
    assert_same(found, expected)
    assert [(row.instr, row.emulated) for row in products(network)] == [("dot", True)]


def test_the_operators_of_onnx_runtimes_quantizer_equal_their_qdq_form():
    def both(net, contributed):
        data = [
            (net.input(net.drawn(u8, 1, 8, 4, 4)), f32(scale), u8(zero))
            for scale, zero in ((0.25, 9), (0.5, 130))
        ]
        weights, bias, end = net.drawn(i8, 5, 8), np.arange(5, dtype=np.int32) * 99, (f32(0.7), u8(101))
        if contributed:
            own = {"domain": "com.microsoft"}
            x = net.QLinearGlobalAveragePool(
                net.QLinearAdd(*data[0], *data[1], *end, **own), *end, *end, **own
            )
            gemm = net.QGemm(net.Flatten(x), *end, weights, f32(1 / 256), i8(0), bias, *end, transB=1, **own)
            return gemm, net.QLinearConcat(*end, *data[0], *data[1], axis=1, **own)
        reals = [net.DequantizeLinear(*one) for one in data]
        x = net.requantized(net.GlobalAveragePool(net.requantized(net.Add(*reals), *end)), *end)
        w, b = net.DequantizeLinear(weights, f32(1 / 256)), net.DequantizeLinear(bias, f32(0.7 / 256))
        results = net.Gemm(net.Flatten(x), w, b, transB=1), net.Concat(*reals, axis=1)
        return [net.QuantizeLinear(result, *end) for result in results]

    net, spelt_out = Builder(), Builder()
    network = unicox.compile(net.model(*both(net, True)), trials=0)
    expected = onnx.reference.ReferenceEvaluator(spelt_out.model(*both(spelt_out, False))).run(
        None, net.feeds
    )
    for pair in zip(network(**net.feeds), expected, strict=True):
        assert_same(*pair)
    assert_on_bytes(network, 1)


def test_a_quantized_network_runs_on_the_simulated_array():
    net = Builder()
    network, found, expected = net.compiled(small_resnet(net, u8, size=4), chip="systolic16", strict=True)
    assert_same(found, expected)
    assert network.coverage == 1 and all(row.cycles and not row.seconds for row in products(network))


@pytest.mark.parametrize(
    ("stored", "zeros", "operand"), [("int4", 1, "i4"), ("uint4", 16, "i4"), ("int2", 1, "u2")]
)
def test_narrow_weights_reach_a_narrow_operand(stored, zeros, operand, tmp_path):
    text = f"instr dot(c: i32[8], a: i8[16], b: {operand}[8, 16])\n    does c[n] += a[k] * b[n, k]\n"
    net = Builder(opset=25)
    w, zero = net.drawn(u8, 256, 64).astype(stored), net.random.integers(zeros, size=64).astype(stored)
    x = net.DequantizeLinear(net.input(net.drawn(i8, 3, 256)), f32(0.5), i8(3))
    y = net.MatMul(x, net.DequantizeLinear(w, np.full(64, 0.25, f32), zero))
    network, found, expected = net.compiled(y, chip=chip_of(text, tmp_path))
    assert_same(found, expected)
    assert [row.instr for row in products(network)] == ["dot"]
    assert network._code.program.packed.size < w.size * int(operand[1]) // 8 + 1024


@pytest.mark.parametrize("stored", ["float8_e4m3fn", "float8_e5m2", "float4_e2m1fn"])
def test_weights_of_narrow_floats_are_dequantized(stored):
    net = Builder(opset=24)
    w, scale = net.drawn(f32, 8, 5).astype(stored), np.exp2(net.drawn(f32, 2, 5).round())
    w = net.DequantizeLinear(w, scale.astype("float8_e8m0fnu"), axis=0, block_size=4, output_dtype=1)
    _, found, expected = net.compiled(net.MatMul(net.input(np.eye(8, dtype=f32)), w))
    assert_same(found, expected)


def test_dynamic_layers_share_their_code_whatever_their_scales():
    net, results = Builder(), []
    for scale in 0.5, 0.25, 2:
        x, step, zero = net.DynamicQuantizeLinear(net.input(net.drawn(f32, 16, 576)), outputs=3)
        sums = net.Cast(net.MatMulInteger(x, net.drawn(i8, 576, 16) // 4, zero), to=1)
        results.append(net.Mul(sums, net.Mul(step, f32(scale))))
    network, found, expected = net.compiled(*results)
    for pair in zip(found, expected, strict=True):
        assert_same(*pair)
    steps = network._code.program.run
    assert 3 * len({step.name for step in steps}) == len(steps)
