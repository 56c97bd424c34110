"""A unit does as much of an epilogue as it can do exactly. These units are emulated from their `does`."""

import random

import numpy as np
import pytest
from kernels import chip_of, outputs, random_candidates, workload_of

import hwdesc
from hwdesc import reference

ARRAY = """
memory acc(size = 2 KiB)
instr mac(c: i32[4, 8] @ acc, a: i8[4, 4], b: i8[8, 4])
    does c[m, n] += a[m, k] * b[n, k]
"""
CLEAR = "instr clear(t: i32[4, 8] @ acc)\n    does t[m, n] = 0\n"
BIAS = "instr preset(t: i32[4, 8] @ acc, bias: i32[8])\n    does t[m, n] = bias[n]\n"
LOAD = "instr load(t: i32[8] @ acc, x: i32[8])\n    does t[n] = x[n]\n"
STORE = "instr store(y: i32[8], t: i32[8] @ acc)\n    does y[n] = t[n]\n"
LOW = "instr low(y: i8[8], t: i32[8] @ acc)\n    does y[n] = i8(t[n])\n"
SCALED = """instr scaled(y: i8[4, 8], t: i32[4, 8] @ acc, scale: f32)
    does y[m, n] = saturate(round(t[m, n] * scale), i8)
"""
ALU = """
instr add(t: i32[8] @ acc, other: i32[8] @ acc)
    does t[n] += other[n]
instr shift(t: i32[8] @ acc, by: i32)
    assume 0 <= by < 16
    does t[n] = t[n] >> by
instr lower(t: i32[8] @ acc, most: i16)
    does t[n] min= most
instr raise(t: i32[8] @ acc, least: i16)
    does t[n] max= least
"""
ENGINE = """
instr engine(y: {y}[2, 8], x: i8[2, {k}], w: i8[8, {k}], bias: i32[8], gain: i32[8], by: i32)
    assume 0 <= by < 32
    does
        let acc: i32[8, 2]
        acc[n, m] += x[m, k] * w[n, k]
        y[m, n] = saturate((acc[n, m] * gain[n] + bias[n] + (1 << by >> 1)) >> by, {y})
"""
SHIFTED_BIAS = """
instr engine(y: i8[2, 8], x: i8[2, 32], w: i8[8, 32], bias: i16[8], up: u8, down: u8)
    each   RELU in 0, 1
    assume up < 32, down < 32
    does
        let acc: i32[2, 8]
        let sum: i64[2, 8]
        acc[m, n] += x[m, k] * w[n, k]
        sum[m, n] = acc[m, n] + saturate(bias[n] << up, i32)
        y[m, n] = saturate(select(RELU == 1, max(sum[m, n], 0), sum[m, n]) >> down, i8)
"""
SHAPES = {"bias": "const i32[19]", "rows": "const i32[7]", "gain": "const i16[19]", "scale": "const f32[]"}


def layer(value, y="i8", x="i8", depth=21):
    tensors = {"x": f"{x}[7, {depth}]", "w": f"const i8[19, {depth}]", "s": "i32[7, 19]", "y": f"{y}[7, 19]"}
    tensors |= {name: text for name, text in SHAPES.items() if name in value}
    does = ["s[m, n] += x[m, k] * w[n, k]", f"y[m, n] = {value.replace('@', 's[m, n]')}"]
    return workload_of(
        {"does": does, "tensors": tensors, "range": {"bias": [-9999, 9999]} if "bias" in value else None}
    )


def serve(text, workload, tmp_path):
    """The ending's instructions and what is left, once a few schedules have proved exact."""
    chip = chip_of(text, tmp_path)
    first = hwdesc.detect(workload, chip)[0]
    assert first.applies, first.reason
    inputs = reference.draw_inputs(workload) | {"scale": np.array(0.003, np.float32)}
    inputs["gain"] = np.arange(-9, 10, dtype=np.int16)
    expected = reference.evaluate(workload, inputs)
    assert len(np.unique(expected)) > 1
    for candidate in random_candidates(workload, chip, random.Random(0), 1, first.instr):
        np.testing.assert_array_equal(outputs(candidate, chip, inputs), expected)
    ending = first.matches[0].placement.ending
    return " ".join(hop.instr.name for hop in ending.all_hops), ending.rest and str(ending.rest.value)


@pytest.mark.parametrize(
    ("units", "workload", "hops", "rest"),
    [
        (BIAS + SCALED, layer("saturate(round(@ * scale), i8)"), "preset scaled", "<finished>[]"),
        (CLEAR + SCALED, layer("saturate(round(@ * 0.004), i8)"), "scaled", "<finished>[]"),
        (
            CLEAR + SCALED,
            layer("saturate(max(round(0.004 * @), 0), i8)"),
            "scaled",
            "i8(max(f32(<finished>[]), 0.0))",
        ),
        (
            LOAD + ALU + LOW,
            layer("saturate((@ + bias[n]) >> 8, i8)"),
            "load shift lower raise low",
            "<finished>[]",
        ),
        (
            LOAD + ALU + LOW,
            layer("i8(min(max(@ - bias[n], 0) >> 8, 127))"),
            "load shift lower raise low",
            "<finished>[]",
        ),
        (LOAD + ALU + LOW, layer("saturate(@ >> 8, u8)", "u8"), "shift lower raise low", "u8(<finished>[])"),
        (
            LOAD + ALU + LOW,
            layer("saturate((@ >> 8) + bias[n], i8)"),
            "shift add lower raise low",
            "<finished>[]",
        ),
        (BIAS + LOW, layer("i8(@ + bias[n])", x="u8"), "preset low", "<finished>[]"),
        (CLEAR + ALU + STORE, layer("(@ >> 3) * bias[n]", "i32"), "shift", "<finished>[] * bias[n]"),
        (CLEAR + ALU + STORE, layer("@ >> 20", "i32"), "", None),
    ],
)
def test_a_tile_is_finished_where_it_lies(units, workload, hops, rest, tmp_path):
    found, left = serve(ARRAY + units, workload, tmp_path)
    assert (sorted(found.split()), left) == (sorted(hops.split()), rest)


@pytest.mark.parametrize(
    ("store", "depth", "digits"), [(LOW, 21, 3), (LOW, 520, 4), (LOW.replace("i8", "u16"), 21, 2)]
)
def test_sums_leave_a_digit_at_a_time_through_a_store_of_low_bits(store, depth, digits, tmp_path):
    text, workload = (
        ARRAY + CLEAR + ALU.replace("by < 16", "by <= 16") + store,
        layer("@", "i32", depth=depth),
    )
    assert serve(text, workload, tmp_path) == ("low shift", "<finished>[]")
    match = hwdesc.detect(workload, chip_of(text, tmp_path))[0].matches[0]
    assert match.placement.ending.digits.count == digits and not match.narrows


@pytest.mark.parametrize(
    "value",
    [
        "saturate((@ * gain[n] + bias[n]) >> 12, i8)",
        "saturate(@ >> 9, i8)",
        "saturate(max((bias[n] + @ + 256) >> 9, 0), i8)",
    ],
)
def test_an_instruction_covers_several_statements_with_neutral_operands(value, tmp_path):
    assert serve(ENGINE.format(y="i8", k=32), layer(value), tmp_path)[0] == ""


@pytest.mark.parametrize("value", ["@", "(@ + bias[n])"])
def test_an_operand_is_found_under_a_shift_and_a_clamp(value, tmp_path):
    workload = layer(f"saturate({value} >> 9, i8)")
    assert serve(SHIFTED_BIAS, workload, tmp_path) == ("", "<finished>[]")
    assert (
        "always computes `max(..., 0)`" in hwdesc.detect(workload, chip_of(SHIFTED_BIAS, tmp_path))[1].reason
    )


def test_a_clamped_operand_takes_no_value_beyond_its_clamp(tmp_path):
    chip = chip_of(SHIFTED_BIAS.replace("up, i32", "up, i8"), tmp_path)
    assert not hwdesc.detect(layer("saturate((@ + bias[n]) >> 9, i8)"), chip)[0].applies


def test_a_wide_result_is_added_outside_where_one_call_is_too_short(tmp_path):
    _, rest = serve(ENGINE.format(y="i32", k=8), layer("@ + bias[n]", "i32"), tmp_path)
    assert rest == "<finished>[] + bias[n]"


@pytest.mark.parametrize(
    ("text", "workload", "code", "words"),
    [
        (
            ENGINE.format(y="i8", k=8),
            layer("saturate(@ >> 9, i8)"),
            "capacity",
            "one call must do a whole reduction",
        ),
        (
            ENGINE.format(y="i8", k=32),
            layer("@ + bias[n]", "i32"),
            "expression",
            "then computes `i32(...) + bias[n]`",
        ),
        (ARRAY + CLEAR + SCALED, layer("saturate(@ >> 8, i8)"), "route", "then computes `min(max(... >> 8"),
        (ARRAY + CLEAR + LOW, layer("saturate(@ >> 20, i8)"), "route", "... >> 20"),
    ],
)
def test_a_unit_that_would_give_other_values_is_refused(text, workload, code, words, tmp_path):
    verdict = hwdesc.detect(workload, chip_of(text, tmp_path))[0]
    assert verdict.code == code and words in verdict.reason, verdict.reason


def test_a_bias_chooses_the_lanes_that_it_can_vary_along(tmp_path):
    workload = layer("i8(@ + rows[m])")
    assert serve(ARRAY + BIAS + LOW, workload, tmp_path) == ("preset low", "<finished>[]")
    matches = hwdesc.detect(workload, chip_of(ARRAY + BIAS + LOW, tmp_path))[0].matches
    assert not any(("m", 4) in d.lanes and "m" in d.names for match in matches for d in match.dimensions)


def test_no_lanes_are_left_idle_for_the_sake_of_an_ending(tmp_path):
    """One scale serves a whole tile, so scales by channel would leave it a single column."""
    workload = layer("saturate(round(@ * (gain[n] * 0.01)), i8)")
    assert serve(ARRAY + CLEAR + SCALED + STORE, workload, tmp_path) == ("", None)
