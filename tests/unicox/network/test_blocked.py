"""Weights in blocks give ONNX Runtime's results on an instruction, and stay narrow in memory."""

from functools import partial

import ml_dtypes
import numpy as np
import onnx
import pytest
from c_programs import run_exported
from kernels import chip_of
from onnx_models import Builder, assert_same, products

import hwdesc
import unicox
from hwdesc.machine import toolchain
from unicox.measure import qemu
from unicox.network import compiling, constants, lowering, verdicts
from unicox.network.blocked import Blocked
from unicox.schedule.panels import Panels

onnxruntime = pytest.importorskip("onnxruntime")

f16, f32, i8, u8 = np.float16, np.float32, np.int8, np.uint8
MICROSOFT = "com.microsoft"


def multiply(
    net, rows, terms, columns, bits=4, block=32, zeros=None, dtype=f32, more=(), x=None, **attributes
):
    blocks = -(-terms // block)
    codes = net.drawn(u8, columns, blocks, block * bits // 8)
    scales = (net.drawn(f32, columns, blocks) / 2**bits).astype(dtype)
    points = {
        None: "",
        "packed": net.drawn(u8, columns, -(-blocks * bits // 8)),
        "real": (net.drawn(f32, columns, blocks) + 2 ** (bits - 1)).astype(dtype),
    }
    x = x or net.input(net.drawn(dtype, *rows, terms))
    attributes = {"K": terms, "N": columns, "bits": bits, "block_size": block} | attributes
    return net.MatMulNBits(x, codes, scales, points[zeros], *more, domain=MICROSOFT, **attributes)


def run_peer(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def assert_close(found, expected, share=3e-6):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(found, expected, rtol=0, atol=share * np.abs(expected).max())


def compare(net, *outputs, chip="host", share=3e-6, **options):
    model = net.model(*outputs)
    network = unicox.compile(model, chip, trials=0, **options)
    found = network(**net.feeds)
    for ours, theirs in zip(found if len(outputs) > 1 else [found], run_peer(model, net.feeds), strict=True):
        assert_close(ours, theirs, share)
    return network


def count_bytes(network):
    return network._code.weights.nbytes


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize(
    ("rows", "terms", "columns", "form"),
    [
        ((1,), 128, 96, {}),
        ((2, 39), 75, 53, {"zeros": "packed", "block": 16}),
        ((3,), 300, 7, {"zeros": "packed", "block": 128, "bits": 8}),
    ],
)
def test_a_product_gives_the_peers_result(rows, terms, columns, form, level):
    net = Builder()
    bias = "", net.drawn(f32, columns)
    result = multiply(net, rows, terms, columns, **form, more=bias, accuracy_level=level)
    network = compare(net, result, threads=2, strict=True)
    [row] = products(network)
    assert hwdesc.load("host").instrs[row.instr].written.dtype.is_float == (level == 0)


def test_other_forms_give_the_peers_results():
    """Float zero points and a `g_idx` keep the other factor in floats, whatever the level."""
    net = Builder()
    groups = net.random.permutation(np.arange(96, dtype=np.int32) // 32)
    network = compare(
        net,
        multiply(net, (2,), 64, 16, zeros="real", accuracy_level=4),
        multiply(net, (2,), 96, 16, more=[groups], accuracy_level=4),
        multiply(net, (1,), 64, 20, bits=2, zeros="packed"),
        multiply(net, (1,), 32, 1),
    )
    assert network.coverage == 1


def test_halves_are_summed_in_f32_and_their_scales_stay_halves():
    net = Builder()
    network = compare(net, multiply(net, (1,), 256, 96, dtype=f16), share=1e-3)
    assert count_bytes(network) == 256 * 96 // 2 + 8 * 96 * 2


@pytest.mark.parametrize(("bits", "level"), [(4, 0), (2, 4)])
def test_the_weights_take_their_own_bits_in_memory_and_in_the_file(tmp_path, bits, level):
    net, size = Builder(), 1024 * 960 * bits // 8 + 32 * 960 * 4
    model = net.model(multiply(net, (1,), 1024, 960, bits, accuracy_level=level))
    unicox.compile(model, trials=0).save(tmp_path / "model.so")
    assert count_bytes(unicox.load(tmp_path / "model.so")) == size
    assert (tmp_path / "model.so").stat().st_size < size + 100_000


def test_products_of_one_tensor_share_its_bytes_and_equal_layers_their_code():
    net = Builder()
    x = net.input(net.drawn(f32, 2, 64))
    network = compare(net, *(multiply(net, (2,), 64, 48, x=x, accuracy_level=4) for _ in range(3)))
    program = network._code.program
    steps = [step for step, row in zip(program.run, network.operators, strict=True) if row.multiply_adds]
    assert len(steps) == 3 and len({(step.name, step.reads[0]) for step in steps}) == 1


@pytest.mark.parametrize("level", [0, 4])
def test_zeros_stay_zeros_and_a_nan_reaches_only_its_row(level):
    net = Builder()
    x = net.drawn(f32, 3, 64)
    x[0], x[1, 40] = 0, np.nan
    model = net.model(multiply(net, (), 64, 16, x=net.input(x), accuracy_level=level))
    found = unicox.compile(model, trials=0)(**net.feeds)
    assert not found[0].any() and np.isnan(found[1]).all() and np.isfinite(found[2]).all()


def dequantize(net, shape, axis, block, dtype=ml_dtypes.int4):
    """Scales are powers of two, so that sums of whole numbers are exact."""
    table = [-(-n // block) if at == axis else n for at, n in enumerate(shape)] if block else [shape[axis]]
    low, high = ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max
    codes, zeros = (net.random.integers(low, high + 1, one).astype(dtype) for one in (shape, table))
    scales = (2.0 ** net.random.integers(-3, 2, table)).astype(f32)
    return net.DequantizeLinear(codes, scales, zeros, axis=axis, block_size=block)


def test_dequantized_weights_are_exact_and_narrow_in_any_place():
    net = Builder()
    x = net.input(net.random.integers(-9, 9, (5, 250)).astype(f32))
    outputs = (
        net.MatMul(x, dequantize(net, (250, 96), 0, 32)),
        net.Gemm(x, dequantize(net, (96, 250), 1, 64, ml_dtypes.uint4), transB=1),
        net.MatMul(dequantize(net, (96, 250), 0, 0), net.Transpose(x)),
        net.Gather(dequantize(net, (96, 250), 1, 32), net.input(np.int64([95, -96, 7]))),
    )
    network, found, expected = net.compiled(*outputs, strict=True)
    for pair in zip(found, expected, strict=True):
        assert_same(*pair)
    assert count_bytes(network) < 4 * 96 * 256 * (4 + 1.25) / 8


def test_a_rounding_that_the_model_asks_for_is_kept():
    net = Builder()
    codes, x = net.drawn(i8, 64, 96), net.input(net.drawn(f32, 2, 64))
    wide, half = (
        net.DequantizeLinear(codes, net.drawn(f32, 2, 96).astype(dtype), axis=0, block_size=32)
        for dtype in (f32, f16)
    )
    rounded = net.Cast(net.Cast(wide, to=onnx.TensorProto.BFLOAT16), to=onnx.TensorProto.FLOAT)
    _, found, expected = net.compiled(net.MatMul(x, rounded))
    assert_close(np.asarray(found), np.asarray(expected))
    outputs = (
        net.MatMul(x, net.Cast(half, to=onnx.TensorProto.FLOAT)),
        net.MatMul(*(net.Cast(one, to=onnx.TensorProto.FLOAT16) for one in (x, wide))),
    )
    groups, _ = lowering.plan(compiling.read(net.model(*outputs), {}), hwdesc.load("haswell"))
    assert sum(isinstance(group, Blocked) for group in groups) == 2


def test_an_infinite_scale_multiplies_each_term():
    net = Builder()
    w = net.DequantizeLinear(
        np.resize(i8([2, -1, 1]), (32, 4)), np.full((2, 4), np.inf, f32), axis=0, block_size=16
    )
    with np.errstate(invalid="ignore"):
        _, found, expected = net.compiled(net.MatMul(net.input(np.ones((1, 32), f32)), w))
    assert np.isnan(found).all() and np.isnan(expected).all()


@pytest.mark.parametrize(
    ("operands", "does"),
    [
        ("c: i32[2, 2], a: i8[2, 8], b: i8[2, 8]", "c[m, n] += a[m, k] * b[n, k]"),
        ("c: i32[4], a: i8[4, 4], b: i8[4, 4, 4]", "c[n] += a[j, k] * b[j, n, k]"),
        ("c: i32[4], a: i16[4, 2], b: i16[4, 2]", "c[n] += a[n, k] * b[n, k]"),
        ("c: i32[4, 2], a: i8[2, 8], b: i4[8, 4]", "c[n, m] += a[m, k] * b[k, n]"),
        ("c: f32[2, 4], a: f32[2], b: f32[4]", "c[m, n] += a[m] * b[n]"),
    ],
)
def test_any_described_instruction_serves(tmp_path, operands, does):
    net, chip = Builder(), chip_of(f"instr made_up({operands})\n    does {does}", tmp_path)
    results = [multiply(net, (3,), 64, 13, bits, zeros="packed", accuracy_level=4) for bits in (4, 8)]
    assert products(compare(net, *results, chip=chip))[0].instr == "made_up"


def test_without_an_instruction_the_weights_stay_narrow_and_the_table_says_why():
    net = Builder()
    network = compare(net, multiply(net, (2,), 128, 96, accuracy_level=4), chip="gemmini")
    assert network.coverage == 0 and "narrow weights" in products(network)[0].reason
    assert count_bytes(network) == 96 * (64 + 16)


@pytest.mark.parametrize("name", ["haswell", "neoverse_v2"])
def test_other_processors_give_the_peers_results(name):
    chip, net = hwdesc.load(name), Builder()
    if tool := qemu.missing(chip):
        pytest.skip(f"running it needs {tool}")
    forms = (4, 0), (4, 4), (8, 4)
    model = net.model(
        *(multiply(net, (9,), 64, 29, bits, zeros="packed", accuracy_level=n) for bits, n in forms)
    )
    network = unicox.compile(model, chip, trials=0, strict=True)
    assert [chip.instrs[row.instr].written.dtype.name for row in products(network)] == ["f32", "i32", "i32"]
    compiler, emulator = (
        (*toolchain.compiler(chip.target), "-static"),
        (qemu._emulator(chip), "-cpu", qemu._cpu(chip)),
    )
    found = run_exported(network, net.feeds, compiler, ".o", emulator)
    for pair in zip(found, run_peer(model, net.feeds), strict=True):
        assert_close(*pair)


def test_plain_c_gives_the_peers_results(tmp_path):
    net = Builder()
    chip = chip_of(
        "instr dot(c: i32[4], a: i8[4, 4], b: i8[4, 4])\n    does c[n] += a[n, k] * b[n, k]", tmp_path
    )
    model = net.model(
        *(multiply(net, (9,), 64, 29, zeros="packed", accuracy_level=level) for level in (0, 4))
    )
    found = run_exported(unicox.compile(model, chip, trials=0), net.feeds)
    for pair in zip(found, run_peer(model, net.feeds), strict=True):
        assert_close(*pair)


def test_several_sizes_share_one_copy():
    net = Builder()
    model = net.model(multiply(net, (20,), 256, 96, accuracy_level=4), shapes={"x0": ["tokens", 256]})
    network = unicox.compile(model, trials=0, dims={"tokens": [1, 20]})
    assert count_bytes(network.at(tokens=1)) == 96 * (128 + 32)
    assert_same(network(x0=net.feeds["x0"][:1]), network(**net.feeds)[:1], atol=1e-5)


def test_an_instruction_that_loses_nan_is_left_out(tmp_path):
    (tmp_path / "unit.c").write_text(
        "void unit(float *c, float *a, float *b) {"
        " for (int n = 0; n < 4; n++) c[n] += *a == *a ? *a * b[n] : 0; }"
    )
    text = "instr unit(c: f32[4], a: f32[1], b: f32[4, 1])\n    does c[n] += a[k] * b[n, k]\n"
    net, chip = (
        Builder(),
        chip_of(f'use "unit.c"\n{text}    emit unit(addr(c), addr(a), addr(b))\n', tmp_path),
    )
    model = net.model(multiply(net, (), 64, 16, x=net.input(np.resize(f32([1, np.nan]), (1, 64)))))
    assert np.isnan(unicox.compile(model, chip, trials=0)(**net.feeds)).all()


def test_estimate_and_match_know_the_instruction(tmp_path):
    net, chip = Builder(), hwdesc.load("cascadelake")
    model = net.model(multiply(net, (32,), 512, 480, accuracy_level=4))
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    [row] = (row for row in unicox.estimate(tmp_path / "model.onnx", chip) if row.multiply_adds)
    assert (row.instr, row.weight_bytes) == ("vpdpbusd", 480 * (256 + 64))
    assert 1 < row.cycles / (row.multiply_adds / 64 / chip.cost(row.instr).rate) < 2
    judged = verdicts.judge_operators(compiling.read(model, {}), chip)
    assert any(one.instr == "vpdpbusd" and one.applies for own in judged for one in own.verdicts)


def test_a_table_too_large_to_fold_stays_narrow(monkeypatch):
    net = Builder()
    graph = compiling.read(net.model(multiply(net, (1,), 64, 48)), {})
    monkeypatch.setattr(constants.find_known, "__defaults__", (100,))
    assert any(isinstance(group, Blocked) for group in lowering.plan(graph, hwdesc.load("haswell"))[0])


def test_a_wrongly_packed_weight_is_caught_while_compiling(monkeypatch):
    pack = Panels.pack
    monkeypatch.setattr(Panels, "pack", lambda self, codes, *rest: pack(self, np.roll(codes, 1, 1), *rest))
    net = Builder()
    with pytest.raises(hwdesc.Error, match="MatMulNBits `matmulnbits0` gave a wrong result"):
        unicox.compile(net.model(multiply(net, (1,), 64, 16)), trials=0)


def test_a_gather_gives_the_peers_rows_from_narrow_tables():
    net = Builder()
    indices, scales = net.input(np.int64([[39, -40], [3, 40]])), net.drawn(f32, 40, 3)
    signed = net.random.integers(-8, 8, (40, 96)).astype(ml_dtypes.int4)
    gather = partial(net.GatherBlockQuantized, domain=MICROSOFT, block_size=32)
    network = compare(
        net,
        gather(net.drawn(u8, 40, 48), indices, scales, net.drawn(u8, 40, 2)),
        gather(net.drawn(u8, 40, 24), indices, scales, bits=2),
        gather(signed, indices, scales),
        gather(signed.T, indices, scales.T, signed.T[:3], gather_axis=1, quantize_axis=0),
        share=0,
    )
    assert count_bytes(network) < 4 * 40 * (48 + 16)


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ({"bits": 3}, "`bits` must be 2, 4 or 8, not 3"),
        ({"block": 24}, "`block_size` must be a power of 2"),
        ({"N": 17}, "`B` must have 544 elements, not 512"),
        ({"K": 32}, "`K` is 32"),
        ({"weight_prepacked": 1}, "`weight_prepacked` is not supported"),
        ({"more": [np.zeros(64, np.int32)]}, "`g_idx` must give each block"),
        ({"more": ["", np.zeros(3, f32)]}, "`bias` has the shape"),
    ],
)
def test_a_form_that_is_not_supported_is_named(form, message):
    net = Builder()
    with pytest.raises(hwdesc.Error, match=message):
        unicox.compile(net.model(multiply(net, (1,), 64, 16, **form)), trials=0)
