"""A unit scales a layer's sums itself: exactly where it has the numbers, and else only when asked."""

import numpy as np
import pytest
from kernels import chip_of
from onnx_models import Builder, assert_same, products
from tflite_models import RELU6, Net, needs_micro, run_micro

import hwdesc
import unicox
from hwdesc.detector import pipelines
from hwdesc.model import typed
from unicox.network import compiling, lowering
from unicox.network.scaled import I32
from unicox.network.served import Served
from unicox.network.staircases import Scaling, Staircase
from unicox.schedule.space import Space

f32, i8, u8 = np.float32, np.int8, np.uint8

UNIT = """
instr engine(y: {stored}[4, 8], x: i8[4, 32], w: i8[8, 32], {operands})
    {assume}
    does
        let acc: i32[4, 8]
        acc[m, n] += x[m, k] * w[n, k]
        y[m, n] = saturate({value}, {stored})
"""
WIDE = "(i64(acc[m, n]) * times[n] + plus[n]) >> shift[n]", "times: i32[8], plus: i64[8], shift: u8[8]"
UNITS = {
    "wide": (*WIDE, "shift < 63"),
    "narrow": (WIDE[0].replace("i64", "i32"), "times: u16[8], plus: i32[8], shift: u8[8]", "shift < 32"),
    "float": (
        "round(f32(acc[m, n] + bias[n]) * scale[n]) + zero",
        "bias: i32[8], scale: f32[8], zero: i8",
        "",
    ),
    "tflite": (
        "rounding_shift_away(rounding_high_multiply((acc[m, n] + bias[n]) << up[n], by[n]), down[n]) + zero",
        "bias: i32[8], up: u8[8], by: i32[8], down: u8[8], zero: i32",
        "up < 31, down < 32",
    ),
    "half": (
        "((i64(acc[m, n] + bias[n]) * times[n] + (1 << (30 + shift[n]))) >> (31 + shift[n])) + zero",
        "bias: i32[8], times: i64[8], shift: u8[8], zero: i32",
        "shift < 31, 0 <= times < 1 << 31",
    ),
    "two stages": (
        "rounding_shift_away((rounding_shift_away((i64(acc[m, n]) + (bias[n] << up)) * gain[n], down) - zero)"
        " * scale, shift)",
        "bias: i16[8], up: u8, gain: i16[8], down: u8, zero: i32, scale: i16, shift: u8",
        "up < 32, down < 64, shift < 64",
    ),
    "shift": ("(acc[m, n] + bias[n]) >> shift", "bias: i32[8], shift: u8", "shift < 32"),
}


def unit(name, folder, stored="i8"):
    value, operands, assumed = UNITS[name]
    assume = "\n    ".join(f"assume {one}" for one in assumed.split(", ") if one)
    return chip_of(UNIT.format(value=value, operands=operands, assume=assume, stored=stored), folder)


def dense(scales, step=0.11, zero=3, dtype=i8, relu=False, seed=0):
    """In QDQ form, with a scale for each channel."""
    net = Builder(seed)
    x = net.DequantizeLinear(net.input(net.drawn(i8, 300, 32)), f32(0.02), i8(-5))
    w = net.DequantizeLinear(net.drawn(i8, 32, 8), np.resize(f32(scales), 8), np.zeros(8, i8), axis=1)
    y = net.Add(net.MatMul(x, w), net.drawn(f32, 8))
    return net.model(net.QuantizeLinear(net.Relu(y) if relu else y, f32(step), dtype(zero))), net.feeds


def both(model, feeds, chip, **options):
    """The product's row, and how far the outputs are from a processor's."""
    network = unicox.compile(model, chip, trials=0, **options)
    expected = unicox.compile(model, trials=0)(**feeds)
    assert len(np.unique(expected)) > 30
    return products(network)[0], network(**feeds).astype(int) - expected


SCALES = np.geomspace(0.0131, 0.0379, 8)  # round ones would make ties, which go to even, as no line does


@pytest.mark.parametrize(("dtype", "zero", "relu"), [(i8, 3, False), (u8, 20, True)])
def test_a_wide_multiplier_puts_every_step_in_its_place(dtype, zero, relu, tmp_path):
    row, errors = both(*dense(SCALES, zero=zero, dtype=dtype, relu=relu), unit("wide", tmp_path))
    assert (row.instr, row.off_by_one) == ("engine", 0) and not errors.any()


@pytest.mark.parametrize("name", ["narrow", "float", "tflite", "half"])
def test_the_nearest_numbers_are_one_step_off_as_often_as_is_said(name, tmp_path):
    row, errors = both(*dense(SCALES), unit(name, tmp_path), requantize="unit")
    assert row.instr == "engine" and 0 < row.off_by_one < 0.01
    assert np.abs(errors).max() <= 1 and np.count_nonzero(errors) <= 3 * row.off_by_one * errors.size + 5


def test_a_short_bias_is_shifted_and_a_second_scaling_is_left_out(tmp_path):
    row, errors = both(*dense(SCALES / 16, step=0.02), unit("two stages", tmp_path), requantize="unit")
    assert row.instr == "engine" and row.off_by_one < 0.01 and np.abs(errors).max() <= 1


def test_a_zero_point_that_onnx_adds_before_rounding_is_the_units_too(tmp_path):
    net, scales = Builder(0), f32(np.arange(9001, 9801, 100) / 2**23)
    x, w = net.input(net.drawn(i8, 300, 32)), net.drawn(i8, 32, 8)
    y = net.QLinearMatMul(x, f32(1), i8(0), w, scales, np.zeros(8, i8), f32(1), i8(-37))
    row, errors = both(net.model(y), net.feeds, unit("two stages", tmp_path))
    assert (row.instr, row.off_by_one) == ("engine", 0) and not errors.any()


def test_by_default_an_inexact_unit_is_not_used_and_the_row_says_what_would_help(tmp_path):
    row, errors = both(*dense(SCALES), unit("narrow", tmp_path))
    assert row.instr is None and row.off_by_one is None and not errors.any()
    assert "`--requantize unit` would use it, with 0." in row.reason


def test_numbers_that_are_two_steps_off_are_never_taken(tmp_path):
    row, errors = both(*dense([0.0041]), unit("shift", tmp_path), requantize="unit")
    assert row.instr is None and not errors.any() and "even to within one step" in row.reason
    row, errors = both(*dense([0.11 / 0.02 / 1024]), unit("shift", tmp_path), requantize="unit")
    assert row.instr == "engine" and np.abs(errors).max() <= 1


def test_a_step_beyond_the_levels_is_not_taken_for_exact():
    def shift(bias):
        hole = pipelines.make_hole(I32)
        return Scaling([typed.apply("+", hole, bias), typed.apply(">>", hole, 10)], {})

    flat = Staircase(shift(0), np.array([[0]]), np.array([[1000]]))
    assert flat.measure_share(shift(23)) == 0
    assert flat.measure_share(shift(33)) == flat.measure_share(shift(-10)) == 10 / 1001


@pytest.mark.parametrize("name", ["wide", "narrow", "vta"])
def test_channels_that_training_has_switched_off(name, tmp_path):
    model, _ = dense([1e-14, 1e-14, 1e-9, 1e-7, 1e-6, 1e-5, 1e-4, 0.008], step=0.03)
    chip = hwdesc.load(name) if name == "vta" else unit(name, tmp_path)
    groups, reasons = lowering.plan(compiling.read(model, {}), chip, "unit")
    [layer] = (group for group in groups if isinstance(group, Served))
    assert layer.nodes[0].name not in reasons and any(
        one.narrows for one in Space(layer.workload, chip, 1).matches
    )


@needs_micro
@pytest.mark.parametrize(
    ("name", "mode", "is_on_unit", "most"),
    [("tflite", "exact", True, 0), ("narrow", "unit", True, 1), ("vta", "exact", False, 0)],
)
def test_tflites_multipliers(name, mode, is_on_unit, most, tmp_path):
    net = Net()
    y = net.dense(net.input((100, 32)), 8, activation=RELU6, per_channel=True)
    path, inputs = net.save(tmp_path / "dense.tflite", y), net.draw_inputs()
    network = unicox.compile(path, name if name == "vta" else unit(name, tmp_path), trials=0, requantize=mode)
    [row], [expected] = products(network), run_micro(path, inputs)
    assert row.instr and (row.off_by_one is not None) == is_on_unit and len(np.unique(expected)) > 30
    assert_same(network(**inputs), expected, atol=most)


def test_an_unknown_mode_is_refused():
    with pytest.raises(hwdesc.Error, match='"exact" or "unit", not \'nearest\''):
        unicox.compile(dense(SCALES)[0], requantize="nearest")
