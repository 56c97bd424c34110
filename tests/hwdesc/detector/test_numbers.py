"""Operands that take numbers, zero points, and cores with bit operations or earlier `let`s."""

import random

import numpy as np
import pytest
from kernels import chip_of, outputs, random_candidates, workload_of

import hwdesc
from hwdesc import reference


def unit(value, more="", a="i8", b="i8", c="i32"):
    operands = f"c: {c}[4], a: {a}[8], b: {b}[4, 8]" + f", {more}" * bool(more)
    return f"instr unit({operands})\n    does c[n] += {value.replace('A', 'a[k]').replace('B', 'b[n, k]')}\n"


def block(dtype, first, second, c="i32"):
    return (
        f"instr unit(c: {c}[4], a: i8[8], b: i8[4, 8])\n    does\n        let p: {dtype}[4, 8]\n"
        f"        p[n, k] = {first}\n        c[n] += {second}\n"
    )


def layer(value, x="i8", w="i8", y="i32", **more):
    tensors = {"x": f"{x}[3, 13]", "w": f"const {w}[6, 13]", "y": f"{y}[3, 6]"} | more
    does = f"y[m, n] += {value.replace('X', 'x[m, k]').replace('W', 'w[n, k]')}"
    return workload_of({"does": does, "tensors": tensors})


def serve(text, workload, tmp_path):
    """The match with least to correct, once a schedule has proved exact."""
    chip = chip_of(text, tmp_path)
    verdict = hwdesc.detect(workload, chip)[0]
    assert verdict.applies, verdict.reason
    inputs = reference.draw_inputs(workload)
    for candidate in random_candidates(workload, chip, random.Random(0), 1, verdict.instr):
        found, expected = outputs(candidate, chip, inputs), reference.evaluate(workload, inputs)
        np.testing.assert_allclose(found, expected, atol=1e-4 * (expected.dtype.kind == "f"), rtol=0)
    return min(verdict.matches, key=lambda match: len(match.binding.correction))


FIXED, OFFSET = unit("(A + 128) * B"), unit("(A + offset) * B", "offset: i32")
GAIN = unit("A * B * gain[n] + bias", "gain: i16[4], bias: i32")


@pytest.mark.parametrize(
    ("text", "workload", "operands", "is_corrected"),
    [
        (FIXED, layer("X * W"), "a=x[m, k],", True),
        (FIXED, layer("X * W", "u8"), "a=x[m, k]-128,", False),
        (FIXED, layer("(X - 3) * W", "u8"), "a=x[m, k]-128,", True),
        (OFFSET, layer("X * W"), "offset=i32(0)", False),
        (OFFSET, layer("W * (X - 3)", "u8"), "offset=i32(125)", False),
        (OFFSET, layer("(X + z) * W", z="i8[]"), "offset=z[]", False),
        (OFFSET, layer("(X - z) * (W + 1)", z="const u8[]"), "offset=i32(", True),
        (unit("A * B"), layer("(X - 3) * W"), "a=x[m, k],", True),
        (unit("abs(A + 128 - B)", b="u8"), layer("abs(X - W)", "u8", "u8"), "a=x[m, k]-128,", False),
        (GAIN, layer("X * W"), "gain=i16(1)", False),
        (GAIN, layer("2 - 3 * X * W"), "gain=i16(-3)", False),
        (
            unit("A * B * s", "s: f32", "f32", "f32", "f32"),
            layer("X * W * 0.1", *["f32"] * 3),
            "s=f32(0.1",
            False,
        ),
        (unit("(A * B) >> by", "by: u8"), layer("(W * X) >> 7"), "by=u8(7)", False),
        (unit("min(A * B >> by, top)", "by: u8, top: i32"), layer("W * X"), "by=u8(0)", False),
        (unit("popcount(A ^ B)", "", "u8", "u8"), layer("popcount(W ^ X)", "u8", "u8"), "", False),
        (
            unit("popcount(A ^ B ^ 255)", "", "u8", "u8"),
            layer("popcount(X ^ W ^ 255)", "u8", "u8"),
            "",
            False,
        ),
        (unit("select(A < B, 1, 2)"), layer("select(W > X, 1, 2)"), "", False),
        (
            unit("rounding_high_multiply(A, B)", "", "i32", "i32"),
            layer("rounding_high_multiply(W, X)", "i32", "i32"),
            "",
            False,
        ),
        (block("i16", "a[k] * b[n, k]", "p[n, k]"), layer("X * W"), "", False),
        (block("i16", "a[k] * b[n, k] * 4", "p[n, k] >> 1"), layer("i16(X * W * 4) >> 1"), "", False),
        (block("i64", "a[k] * b[n, k]", "i32(p[n, k])"), layer("X * W"), "", False),
        (block("i16", "a[k] - b[n, k]", "p[n, k] * 0.5", "f32"), layer("(X - W) * 0.5", y="f32"), "", False),
    ],
)
def test_a_core_serves_what_it_computes_exactly(text, workload, operands, is_corrected, tmp_path):
    match = serve(text, workload, tmp_path)
    assert operands in str(match) and bool(match.binding.correction) == is_corrected
    assert match.placement is None


@pytest.mark.parametrize(
    ("text", "workload", "code", "words"),
    [
        (FIXED, layer("X * W", "i16"), "type", "can't hold the i16 values"),
        (FIXED, layer("X * (5 - W)"), "expression", "but the workload"),
        (FIXED, layer("i8(X - 3) * W"), "expression", "but the workload"),
        (unit("A * B"), layer("X * W + 1"), "expression", "but the workload"),
        (unit("abs(A - B)"), layer("abs(X - W + 1)"), "expression", "but the workload"),
        (GAIN, layer("X * W * 40000"), "type", "`gain` would have to be 40000"),
        (unit("(A * B) >> 7"), layer("(X * W) >> 6"), "expression", "but the workload"),
        (unit("(A * B) >> 7"), layer("(X * W) >> 7", "u8"), "type", "wrap"),
        (unit("(A * B) >> 7"), layer("((X - 1) * W) >> 7"), "expression", "but the workload"),
        (unit("popcount(A ^ B)", c="i64"), layer("popcount(X ^ W)"), "type", "wrap"),
        (
            unit("high_multiply(A, B)", "", "i16", "i16"),
            layer("high_multiply(X, W)", *["i16"] * 3),
            "type",
            "wrap",
        ),
        (
            unit("round(A * (B * 0.1))", "", *["f32"] * 3),
            layer("round(X * W * 0.1)", *["f32"] * 3),
            "type",
            "round",
        ),
        (block("i8", "a[k] * b[n, k]", "p[n, k]"), layer("X * W"), "type", "wrap"),
        (
            block("i8", "high_multiply(a[k], b[n, k])", "p[n, k]"),
            layer("high_multiply(X, W)"),
            "type",
            "no one type",
        ),
    ],
)
def test_a_core_that_would_give_other_values_is_refused(text, workload, code, words, tmp_path):
    verdict = hwdesc.detect(workload, chip_of(text, tmp_path))[0]
    assert verdict.code == code and words in verdict.reason, verdict


def test_a_border_keeps_its_zero_point(tmp_path):
    tensors = {"x": "u8[5, 9]", "f": "const i8[6, 3, 9]", "y": "i32[5, 6]"}
    does = "y[h, o] += (x[h + r - 1, c] - 3) * f[o, r, c]"
    for text, pad in (FIXED, 0), (OFFSET, 3):
        serve(text, workload_of({"does": does, "tensors": tensors, "pad": {"x": pad}}), tmp_path)


def test_a_neutral_bias_keeps_the_sign_of_zero(tmp_path):
    text = "instr unit(z: f32[4], a: f32[4], g: f32[4], b: f32[4])\n    does z[n] = a[n] * g[n] + b[n]\n"
    workload = workload_of({"does": "y[i] = x[i] * 2", "tensors": {"x": "f32[5]", "y": "f32[5]"}})
    chip = chip_of(text, tmp_path)
    [candidate] = random_candidates(workload, chip, random.Random(0), 1, "unit")
    found = outputs(candidate, chip, {"x": np.array([-0.0, 0.0, 1, -np.inf, 3], np.float32)})
    assert found.tobytes() == np.array([-0.0, 0.0, 2, -np.inf, 6], np.float32).tobytes()
