"""The reference against loops written out in plain Python."""

import itertools
import tracemalloc

import numpy as np
import pytest
import yaml

import hwdesc
from hwdesc import reference
from hwdesc.errors import Location
from hwdesc.language.workload_file import parse_workloads
from hwdesc.model.chip import Instr, Operand
from hwdesc.model.dtypes import DTYPES
from hwdesc.reference.operators import apply_operator


def workload(does, tensors, **rest):
    entry = {"name": "case", "does": does, "tensors": tensors, **rest}
    return parse_workloads(yaml.safe_dump([entry], sort_keys=False))["case"]


def matmul(m, n, k, x="u8", w="i8", y="i32", **rest):
    tensors = {"x": f"{x}[{m}, {k}]", "w": f"{w}[{n}, {k}]", "y": f"{y}[{m}, {n}]"}
    return workload("y[m, n] += x[m, k] * w[n, k]", tensors, **rest)


def instr(does, tensors):
    case = workload(does, tensors)
    operands = tuple(Operand(t.name, t.dtype, t.shape) for t in case.tensors.values())
    return Instr("case", operands, case.statements[0], (), None, (), Location("case.hw"))


def loops(*extents):
    return itertools.product(*map(range, extents))


def signed(value, bits):
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


@pytest.fixture(params=[7, 1 << 17], ids=["tiny_blocks", "one_block"])
def any_block(request, monkeypatch):
    monkeypatch.setattr(reference.evaluation, "_BLOCK", request.param)


def assert_gives(case, inputs, wanted):
    wanted = np.array(wanted, case.output.dtype.numpy)
    np.testing.assert_array_equal(reference.evaluate(case, inputs), wanted, strict=True)
    points = np.argwhere(np.ones(wanted.shape))[::-3]
    np.testing.assert_array_equal(reference.evaluate_at(case, inputs, points), wanted[*points.T], strict=True)


def test_padded_convolution_then_bias_then_padded_pooling(any_block):
    case = workload(
        [
            "acc[h, w, o] += x[2 * h + r - 1, w - s + 1, c] * f[o, r, s, c]",
            "z[h, w, o] = acc[h, w, o] - bias[o]",
            "y[h, w, o] max= z[h + p, w, o]",
        ],
        {"x": "u8[7, 4, 2]", "f": "i8[3, 3, 3, 2]", "bias": "i16[3]"}
        | dict.fromkeys(["acc", "z", "y"], "i32[4, 4, 3]"),
        pad={"x": 128, "z": -5},
        extents={"p": 2},
    )
    inputs = reference.draw_inputs(case, 1)
    x, f, bias = (inputs[name].tolist() for name in ("x", "f", "bias"))
    z = np.full((5, 4, 3), -5)
    for h, w, o in loops(4, 4, 3):
        z[h, w, o] = -bias[o]
        for r, s, c in loops(3, 3, 2):
            i, j = 2 * h + r - 1, w - s + 1
            z[h, w, o] += (x[i][j][c] if 0 <= i < 7 and 0 <= j < 4 else 128) * f[o][r][s][c]
    assert_gives(case, inputs, np.maximum(z[:-1], z[1:]))


@pytest.mark.parametrize("bits", [8, 16, 32, 64])
def test_integers_wrap(bits, any_block):
    case = matmul(3, 4, 9, *[f"i{bits}"] * 3)
    inputs = reference.draw_inputs(case, 2)
    x, w = inputs["x"].tolist(), inputs["w"].tolist()
    sums = [[sum(a * b for a, b in zip(row, column, strict=True)) for column in w] for row in x]
    assert_gives(case, inputs, [[signed(total, bits) for total in row] for row in sums])


@pytest.mark.parametrize(
    ("value", "result", "meaning"),
    [
        ("abs(a[i] - b[i])", "i32", lambda a, b: abs(a - b)),
        ("i8(a[i] + b[i]) * 300", "i32", lambda a, b: signed(a + b, 8) * 300),
        ("u8(b[i]) - a[i]", "i32", lambda a, b: b % 256 - a),
        ("max(a[i] * b[i] * 3, -7)", "i16", lambda a, b: max(signed(a * b * 3, 16), -7)),
        ("min(b[i], 1000)", "u32", lambda a, b: min(b % 2**32, 1000)),
        ("-a[i] + b[i]", "u16", lambda a, b: (b - a) % 2**16),
        ("i32(b[i] * 0.25) + a[i]", "f32", lambda a, b: int(b / 4) + a),
    ],
)
def test_a_statement_is_computed_in_its_widest_type(value, result, meaning):
    case = workload(
        f"y[i] = {value}",
        {"b": "i8[200]", "y": f"{result}[200]"} | ({"a": "u8[200]"} if "a[" in value else {}),
    )
    inputs = reference.draw_inputs(case, 3)
    pairs = zip(inputs.get("a", inputs["b"]).tolist(), inputs["b"].tolist(), strict=True)
    assert_gives(case, inputs, [meaning(a, b) for a, b in pairs])


def test_values_are_combined_in_the_type_of_the_target():
    case = workload("y[i] max= i8(x[i, k])", {"x": "i32[1, 3]", "y": "i8[1]"})
    assert_gives(case, {"x": np.array([[200, 261, -3]], np.int32)}, [5])


@pytest.mark.parametrize(("combiner", "sign"), [("max=", -1), ("min=", 1)])
@pytest.mark.parametrize("dtype", ["i8", "i64", "bf16", "f32"])
def test_reductions_start_from_their_identity(combiner, sign, dtype):
    case = workload(f"y[i] {combiner} x[i, k]", {"x": f"{dtype}[1, 3]", "y": f"{dtype}[1]"})
    x = (sign * np.array([[9, 4, 6]])).astype(case.output.dtype.numpy)
    assert_gives(case, {"x": x}, [sign * 4])


def test_narrow_floats_are_computed_in_f32():
    case = matmul(1, 1, 1000, "bf16", "bf16", "bf16")
    ones = np.ones((1, 1000), case.output.dtype.numpy)
    assert_gives(case, {"x": ones, "w": ones}, [[1000]])  # a bf16 sum would stall at 256


def test_points_cost_only_what_they_need():
    size = 4096  # the whole of this would take 7e10 steps
    case = workload(
        ["acc[m, n] += x[m + k] * w[n + k]", "y[m, n] = i8(acc[n, m])"],
        {
            "x": f"u8[{2 * size}]",
            "w": f"i8[{2 * size}]",
            "acc": f"i32[{size}, {size}]",
            "y": f"i8[{size}, {size}]",
        },
        extents={"k": size},
    )
    inputs = reference.draw_inputs(case, 4)
    total = inputs["x"][9 : 9 + size].astype(int) @ inputs["w"][5 : 5 + size].astype(int)
    assert reference.evaluate_at(case, inputs, np.array([[5, 9]])).tolist() == [signed(int(total), 8)]


def test_memory_is_bounded():
    case = matmul(128, 128, 2048)
    inputs = reference.draw_inputs(case, 5)
    tracemalloc.start()
    output = reference.evaluate(case, inputs)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < case.operation.points // 4
    assert (output == inputs["x"].astype(float) @ inputs["w"].T.astype(float)).all()


def test_apply_combines_with_the_old_value(any_block):
    dot = instr("c[n] += a[n, k] * b[n, k]", {"c": "i32[4]", "a": "u8[4, 3]", "b": "i8[4, 3]"})
    random = np.random.default_rng(6)
    a, b = random.integers(256, size=(5, 4, 3), dtype=np.uint8), random.integers(-128, 128, (4, 3), np.int8)
    c = np.array([2**31 - 1, -(2**31), 0, 7], np.int32)
    wanted = [
        [signed(int(c[n]) + sum(int(a[t, n, k]) * int(b[n, k]) for k in range(3)), 32) for n in range(4)]
        for t in range(5)
    ]
    assert reference.apply(dot, {"a": a, "b": b, "c": c}).tolist() == wanted
    assert reference.apply(dot, {"a": a, "b": b, "c": np.tile(c, (5, 1))}).tolist() == wanted
    assert reference.apply(dot, {"a": a[2], "b": b, "c": c}).tolist() == wanted[2]


def test_apply_overwrites_without_a_combiner():
    transpose = instr("c[m, n] = a[n, m]", {"c": "i16[2, 3]", "a": "i8[3, 2]"})
    a = np.arange(6, dtype=np.int8).reshape(3, 2)
    assert (reference.apply(transpose, {"a": a, "c": np.ones((2, 3), np.int16)}) == a.T).all()


@pytest.mark.parametrize(
    ("dtype", "promise", "ends"),
    [
        ("i8", None, (-128, 127)),
        ("u32", None, (0, 2**32 - 1)),
        ("i64", None, (-(2**63), 2**63 - 1)),
        ("u8", [3, 127], (3, 127)),
        ("f32", None, (-8, 8)),
        ("bf16", [0, 5], (0, 5)),
        ("f16", [100, 200], (100, 108)),
        ("f32", [0.25, 0.75], (0.25, 0.75)),
    ],
)
def test_drawn_inputs_reach_both_ends(dtype, promise, ends):
    ranges = {"range": {"x": promise}} if promise else {}
    case = workload("y[i] = x[i]", {"x": f"{dtype}[6]", "y": f"{dtype}[6]"}, **ranges)
    x = reference.draw_inputs(case, 7)["x"]
    assert (x.dtype, min(x.tolist()), max(x.tolist())) == (case.output.dtype.numpy, *ends)
    assert (x == reference.draw_inputs(case, 7)["x"]).all()


def test_a_small_workload_is_expected_everywhere():
    case = matmul(17, 33, 5)
    points, _ = reference.expected(case, reference.draw_inputs(case, 0))
    assert points.tolist() == [list(point) for point in loops(17, 33)]


def test_a_large_workload_is_sampled_at_corners_and_along_every_axis():
    case = matmul(197, 1000, 333)
    inputs = reference.draw_inputs(case, 0)
    points, values = reference.expected(case, inputs)
    assert len(points) < case.output.size / 10
    assert {(0, 0), (0, 999), (196, 0), (196, 999)} <= set(map(tuple, points.tolist()))
    assert [len(set(column)) for column in points.T] == [197, 1000]
    assert (values == (inputs["x"].astype(float) @ inputs["w"].T.astype(float))[*points.T]).all()


def test_mismatch_names_the_position_and_both_values():
    case = matmul(4, 5, 6, "i64", "i64", "i64")
    inputs = reference.draw_inputs(case, 0)
    check, output = reference.expected(case, inputs), reference.evaluate(case, inputs)
    assert reference.mismatch(case, output, *check) is None
    right = output[2, 3]
    output[2, 3] ^= 1
    assert f"y[2, 3] should be {right}, but is {right ^ 1};" in reference.mismatch(case, output, *check)
    assert "should be i64[4, 5]" in reference.mismatch(case, output.T, *check)


@pytest.mark.parametrize(("dtype", "k"), [("f32", 3072), ("f32", 50_000), ("f16", 768), ("bf16", 768)])
def test_the_tolerance_allows_any_order_but_no_dropped_term(dtype, k):
    case = matmul(4, 4, k, dtype, dtype, dtype)
    inputs = reference.draw_inputs(case, 8)
    check = reference.expected(case, inputs)
    terms = inputs["x"][:, None, ::-1] * inputs["w"][None, :, ::-1]
    output = np.add.accumulate(terms, axis=2)[..., -1].copy()
    assert reference.mismatch(case, output, *check) is None
    output[1, 2] -= 1
    assert "y[1, 2]" in reference.mismatch(case, output, *check)
    output[0, 0] = np.nan
    assert "but is nan" in reference.mismatch(case, output, *check)


def test_the_tolerance_allows_rounding_on_real_data():
    case, random = matmul(8, 8, 3072, "f32", "f32", "f32"), np.random.default_rng(9)
    inputs = {name: random.standard_normal((8, 3072), np.float32) for name in "xw"}
    check, terms = reference.expected(case, inputs), inputs["x"][:, None] * inputs["w"]
    assert reference.mismatch(case, terms.cumsum(axis=2)[..., -1], *check) is None
    assert reference.mismatch(case, terms.cumsum(axis=2)[..., -2], *check) is not None


def test_wrong_arguments_are_refused():
    case = matmul(2, 3, 4)
    inputs = reference.draw_inputs(case, 0)
    with pytest.raises(hwdesc.Error, match="`w` is missing"):
        reference.evaluate(case, {"x": inputs["x"]})
    with pytest.raises(hwdesc.Error, match=r"`x` should be u8\[2, 4\], but is int8\[3, 4\]"):
        reference.evaluate(case, inputs | {"x": inputs["w"]})
    with pytest.raises(hwdesc.Error, match="a position in `y`"):
        reference.evaluate_at(case, inputs, np.array([[0, 3]]))


@pytest.mark.parametrize("operator", ["rounding_shift", "rounding_shift_away"])
@pytest.mark.parametrize("count", [-1, 0, 1, 2, 62, 63, 64])
def test_a_rounding_shift_of_64_bits_is_exact_at_the_ends_and_at_ties(operator, count):
    values = [-(2**63), -(2**62) - 1, -(2**62), -(2**61), -6, -3, -1, 0, 1, 3, 6, 2**61, 2**62, 2**63 - 1]
    divisor = 2 ** min(max(count, 0), 63)
    signs = [-1 if value < 0 and operator.endswith("away") else 1 for value in values]
    expected = [
        s * ((2 * s * value + divisor) // (2 * divisor)) for s, value in zip(signs, values, strict=True)
    ]
    assert apply_operator(operator, [np.array(values), np.array(count)], DTYPES["i64"]).tolist() == expected
