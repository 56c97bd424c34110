"""GPU kernels from all over the space, run on this processor against the reference. No GPU takes part."""

import random
import re
from dataclasses import replace

import cuda_emulation
import numpy as np
import operators
import pytest
from cuda import Layer
from cuda_emulation import Fault, assert_exact
from kernels import chip_of, gpu_choice, matmul, workload_of

import hwdesc
from unicox.codegen.gpu import products
from unicox.codegen.gpu.build import Built
from unicox.codegen.gpu.space import Space

FLOATS = "f16", "const f16", "f32"
TYPES = [
    FLOATS,
    ("i8", "const i8", "i32"),
    ("u8", "const i8", "i32"),
    ("u8", "u8", "i32"),
    ("i8", "f16", "f32"),
]


def chosen(workload, chip="a100", instr=None):
    chip = hwdesc.load(chip)
    schedule = gpu_choice(workload, chip, instr)
    return Built(workload, chip, schedule)


def drawn(workload, chip, draw, instr=None):
    """Any schedule that fits, with any split."""
    chip = hwdesc.load(chip)
    space = Space(workload, chip, 1, instr)
    matches = [m for m in space.matches if not products.misfit(m, chip)]
    candidates = list(products.list_products(draw.choice(matches), chip))
    draw.shuffle(candidates)
    schedules = next(found for p in candidates if (found := list(space.schedules(p))))
    return Built(workload, chip, replace(draw.choice(schedules), splits=draw.choice([1, 1, 2, 3])))


def convolution(draw, x, w, y):
    size, channels, outputs = draw.randint(4, 9), draw.choice([3, 4, 8, 16, 24]), draw.choice([5, 16, 36])
    window, stride, dilation = draw.choice([1, 2, 3]), draw.choice([1, 2]), draw.choice([1, 1, 2])
    rows, columns = (f"{stride} * {a} + {dilation} * {b} - 1" for a, b in ("hr", "vs"))
    order = draw.choice([[0, 1, 2, 3]] * 3 + [[0, 3, 1, 2]])  # channels last, or first

    def array(name, *parts):
        return f"{name}[{', '.join(str(parts[axis]) for axis in order)}]"

    result = array("acc", *"nhvo")
    return {
        "does": [
            f"{result} += {array('x', 'n', rows, columns, 'c')} * {array('w', *'orsc')}",
            f"{array('y', *'nhvo')} = max({result} + bias[o], 0)",
        ],
        "tensors": {
            "x": array(x, 2, size, size, channels),
            "w": array(w, outputs, window, window, channels),
            "bias": f"const {y}[{outputs}]",
            **{name: array(y, 2, size // stride, size // stride, outputs) for name in ("acc", "y")},
        },
        "pad": {"x": draw.choice([0, 5])},
    }


def batched(draw, x, w, y):
    extents = {"b": draw.choice([1, 3]), **{a: draw.choice([1, 7, 16, 36, 70]) for a in "mn"}}
    extents["k"] = draw.choice([2, 33, 64, 100, 272])
    axes = {"y": draw.choice(["bmn", "mbn", "bnm"]), "x": draw.choice(["bmk", "bkm", "mk"])}
    axes["w"] = draw.choice(["bnk", "bkn", "nbk"])
    y_, x_, w_ = (f"{name}[{', '.join(own)}]" for name, own in axes.items())
    types = {"y": y, "x": x, "w": w}
    return {
        "does": f"{y_} += {x_} * {w_}",
        "tensors": {name: f"{types[name]}{[extents[a] for a in own]}" for name, own in axes.items()},
    }


@pytest.mark.parametrize("seed", range(20))
def test_any_schedule_of_any_product_is_exact(seed):
    draw = random.Random(seed)
    workload = workload_of([convolution, batched][seed % 2](draw, *TYPES[seed % len(TYPES)]))
    assert_exact(drawn(workload, draw.choice(["t4", "a100", "mi250x"]), draw), seed)


def test_the_largest_blocks_are_exact():
    """The schedule of a large product, on one that leaves its last blocks nearly empty."""
    chip = hwdesc.load("a100")
    large = gpu_choice(matmul(4096, 4096, 4096, *FLOATS), chip)
    workload = matmul(130, 260, 104, *FLOATS)
    small = gpu_choice(workload, chip, large.product.instr.name)
    assert min(large.block) >= 128 and large.shared > 48 << 10
    assert_exact(Built(workload, chip, replace(large, product=small.product)))


OTHERS = {
    "requantized": {
        "does": [
            "acc[m, n] += x[m, k] * w[n, k]",
            "y[m, n] = i8(min(max((acc[m, n] + bias[n]) * scale[n] * 0.003 + 0.5, -128), 127))",
        ],
        "tensors": {
            **{"x": "u8[20, 48]", "w": "const i8[24, 48]", "acc": "i32[20, 24]"},
            **{"bias": "const i16[24]", "scale": "const f32[24]", "y": "i8[20, 24]"},
        },
    },
    "stages on both sides": {
        "does": [
            "t[m, k] = max(x[m, k] + x[m, k], 0)",
            "acc[m, n] += t[m, k] * w[n, k]",
            "y[m] max= acc[m, n]",
        ],
        "tensors": {
            "x": "i8[9, 40]",
            "t": "i8[9, 40]",
            "w": "const i8[70, 40]",
            "acc": "i32[9, 70]",
            "y": "i32[9]",
        },
    },
    "halves out": {
        "does": "y[m, n] += x[m, k] * x[n, k]",
        "tensors": {"x": "f16[20, 24]", "y": "f16[20, 20]"},
    },
    "no instruction": {
        "does": "y[m, n] += x[m, k] * w[k, n]",
        "tensors": {"x": "bf16[33, 50]", "w": "const f64[50, 40]", "y": "f64[33, 40]"},
    },
    "narrow integers": {
        "does": ["s[m, n] += x[m, k] * w[n, k]", "y[m, n] = saturate(s[m, n] >> 6, i4)"],
        "tensors": {"x": "i8[20, 40]", "w": "const i4[24, 40]", "s": "i32[20, 24]", "y": "i4[20, 24]"},
    },
    "narrow floats": {
        "does": ["s[m, n] += x[m, k] * w[n, k]", "y[m, n] = saturate(s[m, n] * by[n], f8e5m2)"],
        "tensors": {
            **{"x": "f8e4m3[20, 40]", "w": "const f4e2m1[24, 40]", "by": "f8e8m0[24]"},
            **{"s": "f32[20, 24]", "y": "f8e5m2[20, 24]"},
        },
    },
    "depthwise": {
        "does": "y[h, c] += x[h + r - 1, c] * w[r, c]",
        "tensors": {"x": "i8[40, 24]", "w": "const i8[3, 24]", "y": "i32[40, 24]"},
        "pad": {"x": 0},
    },
    "numbers that fold": {
        "does": "y[i] = min(x[i] + bf16(127), 1 / i32(0))",
        "tensors": {"x": "f32[5]", "y": "f32[5]"},
    },
    "names that C has": {
        "does": ["int[m] += threadIdx[m, k] * packed[k]", "stream[m] = int[m] * 0.00000000000000000123"],
        "tensors": {"threadIdx": "i8[3, 9]", "packed": "const i8[9]", "int": "i32[3]", "stream": "f64[3]"},
    },
}


@pytest.mark.parametrize("name", OTHERS)
def test_the_chosen_kernel_is_exact(name):
    assert_exact(chosen(workload_of(OTHERS[name])))


def rare_operators(dtype):
    """A workload with each operator that C++ lacks or computes otherwise. Counts are in and out of range."""
    values = [
        *(
            "popcount(A)",
            "A / B",
            "select(A < B, A & B, A | B)",
            "saturate(A, i8)",
            "max(A << N, 3)",
            "A >> N",
        ),
        *("rounding_shift(A, N)", "rounding_shift_away(A, N)"),
        *(f"{kind}high_multiply(A, B)" for kind in ("", "doubling_", "rounding_") if dtype != "i64"),
    ]
    value = " ^ ".join(f"({one})" for one in values)
    if dtype[0] == "f":
        value = "round(A * 37) + select(A != B, round(B * 0.5), 2) / 4"
    value = value.replace("N", "((B & 127) - 9)").replace("A", "a[i]").replace("B", "b[i]")
    return workload_of({"does": f"y[i] = {value}", "tensors": dict.fromkeys("aby", f"{dtype}[900]")})


@pytest.mark.parametrize("dtype", ["i8", "u16", "i32", "u32", "i64", "f32", "f64"])
def test_shifts_roundings_and_bit_operations_are_exact(dtype):
    assert_exact(chosen(rare_operators(dtype)))
    assert "s_endpgm" in chosen(rare_operators(dtype), "mi250x").assembly


@pytest.mark.parametrize("dtype", ["f16", "f32"])
def test_a_nan_passes_through_a_maximum_and_a_minimum(dtype):
    does = ["t[m] max= x[m, k]", "y[m] = min(max(t[m], 0), 6)"]
    workload = workload_of(
        {"does": does, "tensors": {"x": f"{dtype}[4, 3]", **dict.fromkeys("ty", f"{dtype}[4]")}}
    )
    x = np.array([[np.nan, 1, 2], [1, 2, np.nan], [-1, -2, -3], [1, np.inf, 2]], workload.output.dtype.numpy)
    for output in cuda_emulation.outputs(chosen(workload), {"x": x}):
        np.testing.assert_array_equal(output, [np.nan, np.nan, 0, 6])
    assert re.search(r"v_cmp_[ou]_f", chosen(workload, "mi250x").assembly)


UNSEEN = """
instr odd(c: i32[3, 2], a: i16[3, 2], b: i16[2, 2])
    does c[m, n] {}
chip small
    target cuda(arch = "sm_86")
"""


@pytest.mark.parametrize(
    "does", ["+= a[m, k] * b[n, k] + 1", "+= abs(a[m, k] - b[n, k]) + 1", "min= a[m, k] + b[n, k]"]
)
def test_an_instruction_of_any_shape_and_expression_is_blocked(does, tmp_path):
    """These need a fill that isn't zero, a correction where none is neutral, and another combiner."""
    tensors = {"a": "u8[11, 37]", "b": "i16[9, 37]", "c": "i32[11, 9]"}
    workload = workload_of({"does": f"c[m, n] {does}", "tensors": tensors})
    assert_exact(drawn(workload, chip_of(UNSEEN.format(does), tmp_path), random.Random(does), "odd"))


def test_a_primfunc_with_stages_that_only_tir_can_spell():
    function = operators.OPERATORS["requantized"][1]()
    workload, arrays = hwdesc.from_primfunc(function), operators.drawn(function)
    inputs = {tensor.name: array for tensor, array in zip(workload.inputs, arrays, strict=True)}
    for output in cuda_emulation.outputs(chosen(workload), inputs):
        np.testing.assert_array_equal(output, operators.result(function, arrays))


@pytest.mark.parametrize(
    ("pattern", "replacement", "complaint"),
    [
        (r"__syncthreads\(\);(?=\s*\}\s*#pragma unroll\s*for \(int layer)", "", "Arrays are not equal"),
        (r"min\((\(first_row.*), 69\)", r"\1", "heap-buffer-overflow"),
        (r"\(&\(\(\(half\*\)shared_ptr\)\[", r"\g<0>8 + ", "multiple of 32 bytes"),
        (r"(load_matrix_sync.*)\b48\b(?=\)+;)", r"\g<1>40", "multiple of a fragment's size"),
    ],
)
def test_the_emulation_notices_a_fault(pattern, replacement, complaint):
    def edit(source):
        edited, count = re.subn(pattern, replacement, source)
        assert count
        return edited

    chip = hwdesc.load("a100")
    workload = matmul(70, 50, 200, *FLOATS)
    schedule = gpu_choice(workload, chip, "wmma_16x16x16_f16")
    schedule = replace(schedule, groups=(2, 2), tiles=(1, 1), step=32, splits=1, stages=2)
    with pytest.raises((AssertionError, Fault), match=complaint):
        assert_exact(Built(workload, chip, schedule), edit=edit)


@pytest.mark.parametrize("layer", [Layer("f16", 20, 1, 40, 24), Layer("i8", 2, 7, 4, 8, 3, 2)], ids=str)
def test_the_benchmark_builds_its_layers_as_its_peer_reads_them(layer):
    workload, side = layer.workload(), -(-layer.size // layer.stride)
    assert workload.output.shape == (layer.images, side, side, layer.outputs)
    assert_exact(chosen(workload))
