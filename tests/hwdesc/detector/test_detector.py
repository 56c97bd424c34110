"""Verdicts on small instructions and operations. Whatever is accepted is also built and run."""

import random
import sys

import numpy as np
import pytest
from kernels import chip_of, matmul, outputs, random_candidates, workload_of

import hwdesc
from hwdesc import reference

DOT = "c: i32[8], a: u8[8, 4], b: i8[8, 4]", "does c[n] += a[n, k] * b[n, k]"
WORDS = "c: i32[4], a: i16[4, 2], b: i16[4, 2]", DOT[1]
TILE = "c: i32[4, 8], a: i8[4, 2], b: i8[2, 8]", "does c[m, n] += a[m, k] * b[k, n]"
ROW = "c: i32[1, 8], a: u8[1, 4], b: i8[4, 8]", TILE[1]
FMA = "c: f32[4], a: f32[4], b: f32[4]", "does c[n] += a[n] * b[n]"
SQUARES = "c: i32[4], a: i8[4, 2]", "does c[n] += a[n, k] * a[n, k]"
DISTANCE = "c: i32[2], a: u8[2, 4], b: u8[2, 4]", "does c[n] += abs(a[n, k] - b[n, k])"
LARGEST = "c: i8[8], a: i8[8]", "does c[n] max= a[n]"
PRODUCT = "y[i, j] += x[i, d] * w[j, d]"


def operation(does, pad=None, ranges=None, extents=None, **tensors):
    return workload_of({"does": does, "tensors": tensors, "pad": pad, "range": ranges, "extents": extents})


def described(folder, operands, *clauses):
    return chip_of("\n    ".join([f"instr it({operands})", *clauses, ""]), folder)


@pytest.fixture
def refused(tmp_path):
    """The code, and the reason."""

    def refused(instr, workload):
        [verdict] = hwdesc.detect(workload, described(tmp_path, *instr))
        assert (verdict.instr, verdict.applies, verdict.fixups, verdict.utilization) == ("it", False, (), 0)
        return verdict.code, verdict.reason

    return refused


@pytest.fixture
def accepted(tmp_path):
    """The fix-ups as one text, and the utilization."""

    def accepted(instr, workload):
        chip = described(tmp_path, *instr)
        [verdict] = hwdesc.detect(workload, chip)
        assert (verdict.applies, verdict.code, verdict.reason) == (True, None, None)
        inputs = reference.draw_inputs(workload)
        [candidate] = random_candidates(workload, chip, random.Random(0), 1, "it")
        found = outputs(candidate, chip, inputs)
        np.testing.assert_array_equal(found, reference.evaluate(workload, inputs), str(candidate.parameters))
        return " ".join(verdict.fixups), pytest.approx(verdict.utilization)

    return accepted


# Refusals


def test_the_code_is_the_first_that_holds(refused, accepted):
    """Each step mends one fault, and leaves all the later ones."""
    assuming = (*TILE, "assume a >= 0", "assume b >= 0")
    narrow = {"x": [0, 127], "w": [0, 127]}

    def rows(value, dtype="i8", ranges=None):
        return operation(f"y[i] += {value}", ranges=ranges, x=f"{dtype}[8, 4]", w="i8[8, 4]", y="i32[8]")

    assert refused((*assuming, 'needs "unheard_of"'), rows("x[i, d] + w[i, d]", "i16"))[0] == "target"
    assert refused(assuming, rows("x[i, d] + w[i, d]", "i16"))[0] == "expression"
    assert refused(assuming, rows("x[i, d] * w[i, d]", "i16"))[0] == "type"
    assert refused(assuming, rows("x[i, d] * w[i, d]"))[0] == "assume"
    assert refused(assuming, rows("x[i, d] * w[i, d]", ranges=narrow))[0] == "access"
    assert accepted(assuming, matmul(8, 8, 4, x="i8", range=narrow))[1] == 1


def test_a_lacking_instruction_gets_a_verdict_that_names_only_what_is_lacking(tmp_path):
    text = """
instr had(c: i32[4], a: i32[4])
    needs "fma"
    does c[n] += a[n]
instr lacked(c: i32[4], a: i32[4])
    needs "fma", "avx512vnni"
    does c[n] += a[n]
chip old
    target llvm(mtriple = "x86_64-linux-gnu", mcpu = "haswell")
"""
    sums = operation("y[i] += x[d, i]", x="i32[3, 8]", y="i32[8]")
    had, lacked = hwdesc.detect(sums, chip_of(text, tmp_path))
    assert (had.instr, had.applies, lacked.instr, lacked.code) == ("had", True, "lacked", "target")
    assert lacked.reason == "`lacked` needs `avx512vnni`, which chip `old` lacks"


@pytest.mark.parametrize(
    "value",
    [
        "x[i, d]",
        "x[i, d] + w[j, d]",
        "-x[i, d] * w[j, d]",
        "2 * x[i, d] * w[j, d]",
        "x[i, d] * w[j, d] + 1",
        "x[i, d] * w[j, d] - 3",
        "x[i, d] * abs(w[j, d])",
        "x[i, d] * w[j, d] * x[i, d]",
    ],
)
def test_another_tree_is_shown_beside_the_expected_one(refused, value):
    tensors = {"x": "u8[4, 8]", "y": "i32[4, 8]"} | ({"w": "i8[8, 8]"} if "w" in value else {})
    code, reason = refused(DOT, operation(f"y[i, j] += {value}", **tensors))
    assert (code, reason) == (
        "expression",
        f"the instruction computes `a[n, k] * b[n, k]`, but the workload `{value}`",
    )


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("a[n] - b[n]", "x[i] + w[i]"),
        ("a[n] - b[n]", "-x[i] - w[i]"),
        ("max(a[n], b[n])", "min(x[i], w[i])"),
        ("max(a[n], b[n])", "max(x[i], -w[i])"),
        ("abs(a[n] - b[n])", "-abs(x[i] - w[i])"),
        ("(a[n] - b[n]) * (a[n] - b[n])", "(x[i] - w[i]) * (w[i] - x[i])"),
        ("max(a[n] + b[n], 1)", "max(x[i] + w[i], -1)"),
    ],
)
def test_a_sign_is_part_of_the_tree(refused, ours, theirs):
    instr = "c: i32[4], a: i32[4], b: i32[4]", f"does c[n] = {ours}"
    assert (
        refused(instr, operation(f"y[i] = {theirs}", x="i32[8]", w="i32[8]", y="i32[8]"))[0] == "expression"
    )


@pytest.mark.parametrize("combiner", ["=", "max=", "min="])
def test_the_combiner_must_be_equal(refused, combiner):
    found = refused(FMA, operation(f"y[i] {combiner} x[i] * w[i]", x="f32[8]", w="f32[8]", y="f32[8]"))
    assert found == ("expression", f"operand `c` is written with `+=`, but tensor `y` with `{combiner}`")


@pytest.mark.parametrize("second", ["w", "x"])
def test_one_operand_cannot_stand_for_two_accesses(refused, second):
    tensors = {"x": "i8[4, 4]", second: "i8[4, 4]", "y": "i32[4, 4]"}
    code, reason = refused(SQUARES, operation(f"y[i, j] += x[i, d] * {second}[j, d]", **tensors))
    assert code == "expression" and "operand `a` would have to be two different elements" in reason


@pytest.mark.parametrize(
    ("instr", "types", "words"),
    [
        (DOT, ("i16", "i8", "i32"), ["operand `a` expects u8", "i16 values of `x`"]),
        (DOT, ("u8", "i8", "i64"), ["operand `c` is i32", "`y` is i64"]),
        (DOT, ("u8", "bf16", "f32"), ["operand `c` is i32", "`y` is f32"]),
        (FMA, ("u8", "i8", "i32"), ["operand `c` is f32", "`y` is i32"]),
        (FMA, ("f32", "f32", "f64"), ["operand `c` is f32", "`y` is f64"]),
        ((FMA[0].replace("b: f32", "b: bf16"), FMA[1]), ("f32", "f16", "f32"), ["`b` expects bf16", "f16"]),
        ((WORDS[0], "does c[n] += i16(a[n, k] * b[n, k])"), ("i16", "i8", "i32"), ["`b` is i16", "wrap"]),
    ],
)
def test_a_type_refusal_names_the_operand_and_both_types(refused, instr, types, words):
    code, reason = refused(instr, matmul(4, 8, 8, *types))
    assert code == "type" and all(word in reason for word in words), reason


def test_a_cast_counts_only_where_it_can_change_a_value(refused, accepted):
    def cast_to(dtype):
        return operation(f"y[i, j] += {dtype}(x[i, d] * w[j, d])", x="u8[2, 4]", w="i8[8, 4]", y="i32[2, 8]")

    assert accepted(DOT, cast_to("i16")) == ("", 1)
    assert refused(DOT, cast_to("i8"))[0] == refused(DOT, cast_to("u16"))[0] == "type"


def test_a_shift_does_not_pass_through_a_maximum_of_products(refused):
    workload = operation(PRODUCT.replace("+=", "max="), x="i8[4, 4]", w="i8[8, 4]", y="i32[4, 8]")
    assert refused((DOT[0], DOT[1].replace("+=", "max=")), workload)[0] == "type"


def test_a_shift_passes_through_a_maximum_of_operands(refused, accepted):
    instr = "z: i8[4], a: i8[4], b: i8[4]", "does z[n] = max(a[n], b[n])"
    unsigned = operation("y[i] = max(x[i], w[i])", x="u8[8]", w="u8[8]", y="u8[8]")
    assert accepted(instr, unsigned) == ("pack shift", 1)
    mixed = operation("y[i] = max(x[i], w[i])", x="u8[8]", w="i8[8]", y="i32[8]")
    assert refused(instr, mixed)[0] == "type"


def test_a_difference_that_wraps_may_be_turned_round_only_in_a_signed_type(refused, accepted):
    """The shapes decide which tensor is `a`."""

    def case(t):
        instr = f"z: {t}[4], a: {t}[4], b: {t}", "does z[n] = abs(a[n] - b)"
        return instr, operation("y[i] = abs(w[] - x[i])", x=f"{t}[64]", w=f"{t}[]", y=f"{t}[64]")

    assert accepted(*case("i8")) == ("", 1)
    assert refused(*case("u8"))[0] == "access"


def test_an_instruction_that_reads_nothing_is_refused(refused):
    code, reason = refused(("z: i32[4]", "does z[n] = 0"), operation("y[i] = 0", y="i32[8]"))
    assert code == "expression" and "only writes a number" in reason


def test_an_access_refusal_names_the_lane_the_operand_and_the_axis(refused):
    code, reason = refused(
        TILE, operation("y[i] += x[i, d] * w[d, i]", x="i8[8, 4]", w="i8[4, 8]", y="i32[8]")
    )
    assert code == "access"
    assert all(word in reason for word in ["every `n`", "operand `a`", "`x[i, d]` varies along `i`"]), reason


# Assumptions


def test_a_range_proves_an_assumption_up_to_its_last_value(refused, accepted):
    instr = (*DOT, "assume a <= 100")
    assert accepted(instr, matmul(2, 8, 4, range={"x": [0, 100]}))[1] == 1
    code, reason = refused(instr, matmul(2, 8, 4, range={"x": [0, 101]}))
    assert code == "assume" and "operand `a` is assumed within [0, 100], but `x` spans [0, 101]" in reason


def test_a_border_is_one_of_the_values(refused, accepted):
    def bordered(pad):
        does = "y[i, j] += x[i - 1, d] * w[j, d]"
        return operation(does, {"x": pad}, {"x": [0, 50]}, x="u8[4, 4]", w="i8[8, 4]", y="i32[4, 8]")

    instr = (*DOT, "assume a <= 127")
    assert accepted(instr, bordered(127)) == ("pack", 1)
    assert refused(instr, bordered(128))[0] == "assume"


def test_an_earlier_statement_proves_an_assumption(refused, accepted):
    def clamped(most):
        does = [f"x[i, d] = min(raw[i, d], {most})", PRODUCT]
        return operation(does, raw="u8[2, 4]", x="u8[2, 4]", w="i8[8, 4]", y="i32[2, 8]")

    instr = (*DOT, "assume a <= 127")
    assert accepted(instr, clamped(127)) == ("", 1)
    assert refused(instr, clamped(128))[0] == "assume"


def test_operands_swap_to_meet_an_assumption(accepted):
    assert accepted((*WORDS, "assume a >= 0"), matmul(2, 4, 2, x="i8", w="u8")) == ("pack widen", 1)


def test_padding_keeps_to_the_assumption(tmp_path, accepted):
    instr, workload = (*DOT, "assume a >= 1"), matmul(2, 8, 3, range={"x": [1, 255]})
    assert accepted(instr, workload) == ("pack pad", 3 / 4)
    [verdict] = hwdesc.detect(workload, described(tmp_path, *instr))
    assert min(match.fills["a"].value for match in verdict.matches if "a" in match.fills) == 1


# Fix-ups and utilization


@pytest.mark.parametrize(
    ("instr", "workload", "fixups", "utilization"),
    [
        (DOT, matmul(3, 16, 4), "", 1),
        (DOT, matmul(1, 13, 8), "pad", 13 / 16),
        (DOT, matmul(1, 8, 7), "pack pad", 7 / 8),
        (DOT, matmul(3, 5, 5), "pack pad", 5 / 8 * 5 / 8),
        (DOT, matmul(16, 3, 4), "", 1),
        (DOT, matmul(2, 8, 4, x="i8"), "pack shift", 1),
        (DOT, matmul(2, 8, 4, w="u8"), "pack shift", 1),
        (DOT, matmul(2, 8, 4, x="i8", w="u8"), "", 1),
        (DOT, matmul(2, 8, 4, x="i8", range={"x": [0, 127]}), "pack", 1),
        (DOT, matmul(2, 8, 4, w="i32", range={"w": [-128, 127]}), "pack", 1),
        (DOT, matmul(2, 8, 4, y="i16"), "widen", 1),
        (DOT, matmul(2, 8, 4, y="u32"), "", 1),
        (WORDS, matmul(2, 4, 2), "pack widen", 1),
        (WORDS, matmul(2, 4, 2, x="u16"), "pack widen shift", 1),
        (FMA, matmul(2, 4, 3, "bf16", "f16", "f32"), "pack widen", 1),
        (TILE, matmul(5, 8, 3, x="i8"), "pack pad", 5 / 8 * 3 / 4),
    ],
)
def test_fixups_and_utilization(accepted, instr, workload, fixups, utilization):
    assert accepted(instr, workload) == (fixups, utilization)


def test_an_operand_that_emit_takes_as_one_vector_must_be_packed(tmp_path):
    chip = described(tmp_path, *DOT, "emit c = llvm.anything(c, a, b)")
    assert [hwdesc.detect(matmul(2, 8, k), chip)[0].fixups for k in (4, 8)] == [(), ("pack",)]


def test_a_shift_is_taken_where_only_it_feeds_the_lanes(accepted):
    """Unshifted, the matrix would be `a`, which is the same for every lane."""
    workload = operation("y[j] += w[j, d] * x[d]", w="u8[8, 4]", x="i8[4]", y="i32[8]")
    assert accepted(ROW, workload) == accepted(ROW, matmul(1, 8, 4, x="i8", w="u8")) == ("pack shift", 1)


# Matching by meaning


@pytest.mark.parametrize(
    ("instr", "does", "tensors"),
    [
        (DOT, "y[i, j] += w[j, d] * x[i, d]", {"x": "u8[3, 8]", "w": "i8[8, 8]", "y": "i32[3, 8]"}),
        (DOT, "y[i, j] += -w[j, d] * -(x[i, d] + 0)", {"x": "u8[3, 8]", "w": "i8[8, 8]", "y": "i32[3, 8]"}),
        (DOT, "y[k, c] += n[a, k] * b[a, c]", {"n": "u8[8, 3]", "b": "i8[8, 8]", "y": "i32[3, 8]"}),
        (TILE, "y[j, i] += x[d, i] * w[j, d]", {"x": "i8[6, 8]", "w": "i8[4, 6]", "y": "i32[4, 8]"}),
        (ROW, "y[j] += x[d] * w[d, j]", {"x": "u8[8]", "w": "i8[8, 16]", "y": "i32[16]"}),
        (
            DOT,
            "y[j, u] += x[v, d, 0] * w[j, u, d]",
            {"x": "u8[1, 4, 1]", "w": "i8[8, 1, 4]", "y": "i32[8, 1]"},
        ),
        (TILE, "y[i, j] += x[i, d] * x[j, d]", {"x": "i8[8, 6]", "y": "i32[8, 8]"}),
        (WORDS, "y[i] += x[i, d] * x[i, d]", {"x": "i16[8, 6]", "y": "i32[8]"}),
        (SQUARES, "y[i] += x[d, i] * x[d, i]", {"x": "i8[6, 8]", "y": "i32[8]"}),
        (WORDS, "y[i] += x[i, i, d] * w[3 - d]", {"x": "i16[4, 4, 4]", "w": "i16[4]", "y": "i32[4]"}),
        (
            DOT,
            "y[p, q] += x[r, s] * w[p, r, q, s]",
            {"x": "u8[2, 2]", "w": "i8[2, 2, 4, 2]", "y": "i32[2, 4]"},
        ),
        (
            ("z: f32[2, 4], a: f32[2, 4], b: f32[2, 4]", "does z[m, n] = a[m, n] - b[m, n]"),
            "y[i] = -w[i] + x[i]",
            {"x": "f32[16]", "w": "f32[16]", "y": "f32[16]"},
        ),
        (
            ("c: i32[4], a: u8[2, 3], b: i8[4, 2, 3]", "does c[n] += a[j, k] * b[n, j, k]"),
            "y[i] += x[d] * w[i, d]",
            {"x": "u8[12]", "w": "i8[4, 12]", "y": "i32[4]"},
        ),
        (
            ("c: i32[4], a: u8[2, 3], b: i8[4, 2, 3]", "does c[n] += a[j, k] * b[n, j, k]"),
            "y[i] += x[r, s] * w[s, i, r]",
            {"x": "u8[3, 4]", "w": "i8[4, 4, 3]", "y": "i32[4]"},
        ),
        (
            ("c: f32[2, 4], a: f32[2], b: f32[4]", "does c[m, n] += a[m] * b[n]"),
            PRODUCT,
            {"x": "f32[4, 5]", "w": "f32[6, 5]", "y": "f32[4, 6]"},
        ),
        (("c: i32, a: u8[8]", "does c += a[k]"), "y[] += x[i, j]", {"x": "u8[4, 6]", "y": "i32[]"}),
        (DISTANCE, "y[i, j] += abs(w[j, d] - x[i, d])", {"x": "i8[3, 8]", "w": "i8[2, 8]", "y": "i32[3, 2]"}),
        (LARGEST, "y[j] max= x[i, j]", {"x": "u8[5, 16]", "y": "u8[16]"}),
        (
            ("z: i32[4], a: i8[4], b: i8[4], c: i8[4]", "does z[n] = min(a[n], min(2 * (b[n] + c[n]), 9))"),
            "y[i] = min(min(9, v[i] * 2 + 2 * w[i]), x[i])",
            {"x": "i8[8]", "v": "i8[8]", "w": "i8[8]", "y": "i32[8]"},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_spelling_fills_every_lane(accepted, instr, does, tensors):
    assert accepted(instr, operation(does, **tensors))[1] == 1


def test_a_lane_that_no_axis_feeds_is_padded(accepted):
    products = operation("y[i] += x[i] * w[i]", x="u8[8]", w="i8[8]", y="i32[8]")
    assert accepted(DOT, products) == ("pack pad", 1 / 4)
    assert accepted(TILE, matmul(1, 8, 2, x="i8")) == ("pack pad", 1 / 4)


@pytest.mark.parametrize(
    ("combiner", "value"),
    [
        ("+=", "{a} * {b} + 1"),
        ("+=", "abs({a} - {b})"),
        ("+=", "abs({a} - {b}) + 3"),  # no value is neutral
        ("+=", "({a} - {b}) * ({a} - {b})"),
        ("+=", "max({a}, {b})"),
        ("max=", "{a} + {b}"),
        ("min=", "{a} + {b}"),
        ("max=", "-abs({a} * {b}) - 1"),  # zeros would win
    ],
)
@pytest.mark.parametrize("dtype", ["i8", "f32"])
def test_padding_changes_no_result(accepted, combiner, value, dtype):
    total = "i32" if dtype == "i8" else dtype
    operands = f"c: {total}[2], a: {dtype}[2, 4], b: {dtype}[2, 4]"
    instr = operands, f"does c[n] {combiner} {value.format(a='a[n, k]', b='b[n, k]')}"
    does = f"y[i, j] {combiner} {value.format(a='x[i, d]', b='w[j, d]')}"
    workload = operation(does, x=f"{dtype}[3, 5]", w=f"{dtype}[4, 5]", y=f"{total}[3, 4]")
    assert accepted(instr, workload) == ("pack pad", 5 / 8)


def test_the_one_order_of_many_factors_that_fits_is_found(accepted):
    """Only `a` has the parallel lane, and only `f` holds 16 bits."""
    operands = "z: i32[4], a: i8[4, 2], b: i8[2], c: i8[2], d: i8[2], e: i8[2], f: i16[2]"
    instr = operands, "does z[n] += a[n, k] * b[k] * c[k] * d[k] * e[k] * f[k]"
    tensors = {"wide": "i16[4]", "x": "i8[8, 4]", "y": "i32[8]"} | dict.fromkeys("pqrs", "i8[4]")
    workload = operation("y[i] += wide[j] * p[j] * q[j] * r[j] * s[j] * x[i, j]", **tensors)
    assert accepted(instr, workload) == ("", 1)


def test_a_long_sum_matches_in_reverse(accepted):
    terms = ["{a}", "{b} * {c}", "{d} * {e} * {f}", "-{g} * {h}", "-{p}"]
    names = "abcdefghp"
    ours = " + ".join(terms).format(**{name: f"{name}[n]" for name in names})
    theirs = " + ".join(terms[::-1]).format(**{name: f"x[i, {names.index(name)}]" for name in names})
    instr = ", ".join(f"{name}: i32[4]" for name in f"z{names}"), f"does z[n] = {ours}"
    assert accepted(instr, operation(f"y[i] = {theirs}", x="i32[8, 9]", y="i32[8]"))[1] == 1


# Effort

AXES = "abcdefghij"
MOST_CALLS = 300_000


@pytest.mark.parametrize(
    ("value", "combiner", "parallel", "summed", "dtype", "code"),
    [
        ("{0} * {1}", "+=", 5, 5, "i8", None),
        ("{0} * {1}", "+=", 15, 1, "i8", None),
        ("{0} * {1} * {2} * 2 + 7", "+=", 2, 2, "i8", None),
        ("abs({0} - {1}) + abs({2} - {3}) + 7", "+=", 2, 3, "i8", None),
        ("{0} * {1} + {2} * {3} + {4} * {5}", "+=", 1, 1, "u8", None),
        ("{0} * {1} * {2} * {3} * {4} * {5}", "max=", 1, 1, "u8", "type"),
        (" + ".join(f"{{{number}}}" for number in range(24)), "+=", 1, 1, "i16", "type"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_ten_axes_take_bounded_work(tmp_path, value, combiner, parallel, summed, dtype, code):
    """Work is counted in calls, which don't depend on the machine."""
    lanes, count = [f"n{number}" for number in range(parallel + summed)], value.count("{")
    operands = [f"z: i32{[2] * parallel}", *(f"o{number}: i8{[2] * len(lanes)}" for number in range(count))]
    ours = value.format(*(f"o{number}[{', '.join(lanes)}]" for number in range(count)))
    chip = described(
        tmp_path, ", ".join(operands), f"does z[{', '.join(lanes[:parallel])}] {combiner} {ours}"
    )
    indices = [AXES[number % 3 :] for number in range(count)]
    theirs = value.format(*(f"t{number}[{', '.join(own)}]" for number, own in enumerate(indices)))
    tensors = {f"t{number}": f"{dtype}{[3] * len(own)}" for number, own in enumerate(indices)}
    workload = operation(f"y[a, b, c, d, e] {combiner} {theirs}", y=f"i32{[3] * 5}", **tensors)
    events = []
    sys.setprofile(lambda _, event, __: events.append(event))
    try:
        [verdict] = hwdesc.detect(workload, chip)
    finally:
        sys.setprofile(None)
    assert verdict.code == code and events.count("call") < MOST_CALLS
