"""Integers of 4 and 2 bits, and floats of 8 and 4. The C functions read bytes as ONNX lays them out."""

import random

import numpy as np
import pytest
from kernels import chip_of, matmul, outputs, random_candidates, run, workload_of

import hwdesc
import unicox
from hwdesc import reference
from hwdesc.detector import corrections
from unicox.codegen.cpu.build import build
from unicox.measure.verification import plans, proof

C = """
#include <stdint.h>
#include <string.h>
static int field(const uint8_t *p, int at, int bits) {
  return p[at * bits / 8] >> at * bits % 8 & (1 << bits) - 1;
}
static int i4(const uint8_t *p, int at) { return (field(p, at, 4) ^ 8) - 8; }
static void put(uint8_t *p, int at, int x) {
  p[at / 2] = p[at / 2] & 0xf0 >> at % 2 * 4 | (x & 15) << at % 2 * 4;
}
void dot(int32_t *c, const uint8_t *a, const uint8_t *b, int row, int depth) {
  for (int n = 0; n < 4; n++)
    for (int k = 0; k < depth; k++) c[n] += field(a, k, 2) * i4(b, n * row + k);
}
void group(float *c, const uint8_t *a, const uint8_t *b, const float *by) {
  int32_t sums[4] = {0};
  dot(sums, a, b, 8, 8);
  for (int n = 0; n < 4; n++) c[n] += sums[n] * by[n];
}
int32_t word(uint32_t a, uint32_t b) {
  int32_t sum = 0;
  for (int k = 0; k < 8; k++) sum += (a >> 4 * k & 15) * i4((uint8_t *)&b, k);
  return sum;
}
void most(uint8_t *y, const uint8_t *x) {
  for (int n = 0; n < 5; n++) put(y, n, i4(x, n) > i4(y, n) ? i4(x, n) : i4(y, n));
}
uint8_t near[64];
void move(uint8_t *target, const uint8_t *source) { memcpy(target, source, 4); }
static uint8_t spad[24];
void load(int slot, const uint8_t *source) { memcpy(spad + slot, source, 8); }
void placed(int32_t *c, const uint8_t *a, int slot) { dot(c, a, spad + slot, 8, 8); }
void quantize(uint8_t *y, const int32_t *t, const uint8_t *zero) {
  for (int n = 0; n < 4; n++) {
    int x = (t[n] >> 3) + i4(zero, n);
    put(y, n, x < -8 ? -8 : x > 7 ? 7 : x);
  }
}
static float f4(const uint8_t *p, int at) {
  static const float sizes[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  return sizes[field(p, at, 4) & 7] * (field(p, at, 4) & 8 ? -1 : 1);
}
static float scale(uint8_t code) {
  uint32_t bits = code == 255 ? 0x7fc00000 : code ? code << 23 : 1 << 22;
  float value;
  memcpy(&value, &bits, 4);
  return value;
}
void mx(float *c, const uint8_t *a, const uint8_t *sa, const uint8_t *b, const uint8_t *sb) {
  for (int n = 0; n < 4; n++) {
    float sum = 0;
    for (int k = 0; k < 8; k++) sum += f4(a, k) * f4(b, n * 8 + k);
    c[n] += sum * scale(*sa) * scale(sb[n]);
  }
}
"""
DOT = "instr dot(c: i32[4], a: u2[{0}], b: i4[4, {0}]{1})\n    does c[n] += a[k] * b[n, k]\n"
BY_ADDRESS = DOT.format(8, "") + "    emit dot(addr(c), addr(a), addr(b), stride(b), 8)\n"
ODD_ROWS = DOT.format(3, "") + "    emit dot(addr(c), addr(a), addr(b), 3, 3)\n"
BY_VALUE = """instr dot(c: i32[2], a: u4[8], b: i4[2, 8])
    does c[n] += a[k] * b[n, k]
    emit
        let left = a
        for n in 0..2
            c[n] += word(bitcast(left, u32), bitcast(b[n], u32))
"""
BY_LANE = """instr dot(c: i32[3], a: u2[2], b: i4[2, 3])
    does c[n] += a[k] * b[k, n]
    emit
        let left = u4(a) + 1
        for k in 0..2
            c += (i32(left[k]) - 1) * i32(max(b[k], -8))
"""
LOAD = """memory spad(size = 24 B)
instr load(tile: i4[2, 8] @ spad, source: i4[2, 8])
    does tile[n, k] = source[n, k]
    emit load(slot(tile), addr(source))
"""
PLACED = DOT.format(8, " @ spad") + "    emit placed(addr(c), addr(a), slot(b))\n" + LOAD
EMULATED = DOT.format(8, " @ spad") + LOAD
STAND_IN = DOT.format(3, " @ spad") + (
    "memory spad(size = 6 B)\ninstr load(tile: i4[2, 3] @ spad, source: i4[2, 3])\n"
    "    does tile[n, k] = source[n, k]\n"
)
MOST = "instr most(y: i4[5], x: i4[5])\n    does y[n] max= x[n]\n    emit most(addr(y), addr(x))\n"
QUANTIZE = """instr quantize(y: i4[4], t: i32[4], zero: i4[4])
    does y[n] = saturate((t[n] >> 3) + zero[n], i4)
    emit quantize(addr(y), addr(t), addr(zero))
"""
MX = """instr mx(c: f32[4], a: f4e2m1[8], sa: f8e8m0, b: f4e2m1[4, 8], sb: f8e8m0[4])
    emit mx(addr(c), addr(a), addr(sa), addr(b), addr(sb))
    does"""
MX_FLAT = MX + " c[n] += a[k] * sa * b[n, k] * sb[n]\n"
MX_BLOCK = MX + "\n        let s: f32[4]\n        s[n] += a[k] * b[n, k]\n        c[n] += s[n] * sa * sb[n]\n"


@pytest.fixture(scope="module")
def unit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("narrow")
    (folder / "unit.c").write_text(C)
    return lambda text: chip_of('use "unit.c"\n' + text, folder)


def assert_exact(workload, chip, instr=None, count=2):
    inputs = reference.draw_inputs(workload, 1)
    expected = reference.evaluate(workload, inputs)
    assert len(np.unique(expected.astype(float))) > 1
    candidates = list(random_candidates(workload, chip, random.Random(0), count, instr))
    for candidate in candidates:
        np.testing.assert_array_equal(outputs(candidate, chip, inputs).astype(float), expected.astype(float))
    return candidates


def scaled(element="f4e2m1", scale="f8e8m0", depth=8, result="f32"):
    tensors = {"x": f"{element}[3, 2, {depth}]", "sx": f"{scale}[3, 2]", "y": f"{result}[3, 6]"}
    tensors |= {"w": f"const {element}[6, 2, {depth}]", "sw": f"const {scale}[6, 2]"}
    does = "y[m, n] += x[m, b, k] * sx[m, b] * w[n, b, k] * sw[n, b]"
    return workload_of({"does": does, "tensors": tensors})


@pytest.mark.parametrize("text", [BY_ADDRESS, ODD_ROWS, BY_VALUE, BY_LANE, PLACED, EMULATED, STAND_IN])
def test_a_unit_sees_packed_tiles(text, unit):
    assert_exact(matmul(3, 7, 19, "u2", "const i4"), unit(text), "dot")


@pytest.mark.parametrize(
    ("x", "w", "bounds", "fixup"),
    [
        ("i2", "u4", None, "shift"),
        ("u2", "const i2", None, "widen"),
        ("i8", "const i16", {"x": [0, 3], "w": [0, 15]}, "shift"),
    ],
)
def test_other_types_reach_narrow_operands(x, w, bounds, fixup, unit):
    workload, chip = matmul(3, 7, 19, x, w, range=bounds), unit(BY_ADDRESS)
    assert fixup in hwdesc.detect(workload, chip)[0].fixups
    assert_exact(workload, chip, "dot", 1)


def test_a_range_that_does_not_fit_is_refused(unit):
    [verdict] = hwdesc.detect(matmul(3, 7, 19, "u2", "const i8", range={"w": [-8, 8]}), unit(BY_ADDRESS))
    assert verdict.code == "type"


def test_weights_stay_packed_and_are_widened_as_they_are_loaded(unit):
    chip = unit("instr wide(c: i32[8], a: i8, b: i8[8])\n does c[n] += a * b[n]\n emit c += i32(a) * i32(b)")
    workload = matmul(1, 64, 64, "i8", "const i2")
    space = unicox.schedule.space.Space(workload, chip, 1)
    tiling = next(t for m in space.matches for t in space.tilings(m, space.blocks(m)[0]) if t.narrow)
    inputs = reference.draw_inputs(workload)
    assert build(space.usual(tiling), chip).program.packed.size == 64 * 64 // 4
    assert (outputs(space.usual(tiling), chip, inputs) == reference.evaluate(workload, inputs)).all()


def test_a_narrow_operand_is_written(unit):
    tensors = {"x": "i4[11, 2]", "y": "i4[11]"}
    workload = workload_of({"does": "y[n] max= x[n - 1, k]", "tensors": tensors, "pad": {"x": -3}})
    assert_exact(workload, unit(MOST), "most")


def test_an_ending_takes_and_gives_narrow_tiles(unit):
    does = ["s[m, n] += x[m, k] * w[n, k]", "y[m, n] = saturate((s[m, n] >> 3) + z[n], i4)"]
    tensors = {"x": "u2[3, 19]", "w": "const i4[7, 19]", "s": "i32[3, 7]", "z": "i4[7]", "y": "i4[3, 7]"}
    candidates = assert_exact(workload_of({"does": does, "tensors": tensors}), unit(PLACED + QUANTIZE), "dot")
    assert "quantize" in [instr.name for instr in candidates[0].tiling.match.instrs]


def test_slots_count_true_bytes(unit):
    [verdict, _] = hwdesc.detect(matmul(3, 7, 19, "u2", "const i4"), unit(PLACED.replace("24 B", "15 B")))
    assert verdict.reason == "`dot` needs 16 B of `spad`, which holds 15 B: `b` takes 16 B"


@pytest.mark.parametrize(("text", "depth"), [(MX_FLAT, 8), (MX_FLAT, 5), (MX_BLOCK, 16)])
def test_block_scales_are_operands(text, depth, unit):
    for candidate in assert_exact(scaled(depth=depth), unit(text), "mx"):
        assert not corrections.list_terms(candidate.tiling.match)  # a short block is padded with zeros


def test_a_sum_is_rounded_to_a_narrow_float_once(unit):
    assert_exact(scaled(result="f8e5m2"), unit(MX_FLAT), "mx", 1)


BLOCKS = """instr blocks(c: f32[4], a: i8[2, 4], sa: {scale}[2], b: i4[4, 2, 4], sb: f8e4m3[4, 2])
    does
        let s: {total}[2, 4]
        s[j, n] += a[j, k] * b[n, j, k]
        c[n] += f32(s[k, n]) * sa[k] * sb[n, k]
"""


def blocks(scale="f8e8m0", total="i32"):
    return BLOCKS.format(scale=scale, total=total)


def test_sums_of_integers_are_scaled(unit):
    tensors = {
        "x": "i8[3, 5, 4]",
        "sx": "f16[3, 5]",
        "w": "i4[6, 5, 4]",
        "sw": "f8e4m3[6, 5]",
        "y": "f32[3, 6]",
    }
    entry = {"does": "y[m, n] += x[m, b, k] * sx[m, b] * w[n, b, k] * sw[n, b]", "tensors": tensors}
    assert hwdesc.detect(workload_of(entry), unit(blocks("f16")))[0].code == "assume"  # it may be infinite
    workload = workload_of(entry | {"range": {"sx": [-8, 8]}})
    assert_exact(workload, unit(blocks("f16")), "blocks")
    assert not hwdesc.detect(workload, unit(blocks("f16", total="i8")))[0].applies  # the sums wrap


def test_a_workload_may_sum_its_blocks_first(unit):
    does = ["s[m, n, b] += x[m, b, k] * w[n, b, k]", "y[i, j] += s[i, j, k] * sx[i, k] * sw[j, k]"]
    tensors = {"x": "i8[3, 5, 4]", "sx": "f16[3, 5]", "w": "i4[6, 5, 4]", "sw": "f8e4m3[6, 5]"}
    entry = {"does": does, "tensors": tensors | {"s": "i32[3, 6, 5]", "y": "f32[3, 6]"}}
    chip, finite = unit(blocks("f16")), {"range": {"sx": [-8, 8]}}
    assert_exact(workload_of(entry | finite), chip, "blocks", 1)
    assert not hwdesc.detect(workload_of(entry), chip)[0].applies
    entry["tensors"]["s"] = "i8[3, 6, 5]"
    assert not hwdesc.detect(workload_of(entry | finite), chip)[0].applies


def test_a_scale_may_be_infinite_where_the_blocks_are_the_units(unit):
    chip = unit(
        "instr group(c: f32[4], a: u2[8], b: i4[4, 8], by: f32[4])\n does\n  let s: i32[4]\n"
        "  s[n] += a[k] * b[n, k]\n  c[n] += s[n] * by[n]\n emit group(addr(c), addr(a), addr(b), addr(by))\n"
    )

    def layer(depth):
        does = ["s[m, n, b] += x[m, b, k] * w[n, b, k]", "y[m, n] += s[m, n, b] * by[n, b]"]
        tensors = {"x": f"u2[3, 2, {depth}]", "w": f"const i4[6, 2, {depth}]", "by": "const f32[6, 2]"}
        return workload_of({"does": does, "tensors": tensors | {"s": "i32[3, 6, 2]", "y": "f32[3, 6]"}})

    assert not hwdesc.detect(layer(16), chip)[0].applies
    inputs = reference.draw_inputs(workload := layer(7))
    inputs["by"][:3, 0] = np.inf, -np.inf, np.nan
    for candidate in random_candidates(workload, chip, random.Random(0), 2, "group"):
        np.testing.assert_array_equal(outputs(candidate, chip, inputs), reference.evaluate(workload, inputs))


def test_a_block_sum_that_rounds_is_refused(unit):
    assert not hwdesc.detect(scaled(), unit(MX_BLOCK.replace("s: f32", "s: f16")))[0].applies


def test_a_unit_may_overwrite_with_a_scaled_sum(unit):
    text = "".join(line for line in MX_BLOCK.splitlines(keepends=True) if "emit" not in line)
    assert_exact(scaled(), unit(text.replace("c[n] +=", "c[n] =")), "mx")


@pytest.mark.parametrize(
    "entry",
    [
        {
            "does": ["s[m, n] += x[m, k] * w[n, k]", "y[m, n] = saturate(s[m, n] * 9, f8e4m3)"],
            "tensors": {
                "x": "f8e5m2[3, 21]",
                "w": "const i4[19, 21]",
                "s": "f32[3, 19]",
                "y": "f8e4m3[3, 19]",
            },
        },
        {
            "does": ["q[i] = saturate(x[i] * x[i] - 9, i4)", "y[i] = f4e2m1(q[i - 1] * s[i])"],
            "tensors": {"x": "f4e2m1[37]", "q": "i4[37]", "s": "f8e8m0[37]", "y": "f4e2m1[37]"},
            "pad": {"q": -2},
        },
        {"does": "y[m] += x[m, k] * x[m, k]", "tensors": {"x": "u2[9, 7]", "y": "i4[9]"}},
    ],
)
def test_plain_code_takes_narrow_tensors(entry, unit):
    assert_exact(workload_of(entry), unit(""), count=1)


NARROWING = (
    "instr narrow(y: f8e4m3[8], x: f32[8])\n does y[n] = saturate(x[n], f8e4m3)\n emit y = f8e4m3({})\n"
)
WIDENING = "instr widen(y: f32[8], x: f4e2m1[8])\n does y[n] = x[n]\n emit y = {}\n"
NEAR = DOT.format(8, " @ near") + (
    "    emit dot(addr(c), addr(a), addr(b), 8, 8)\nmemory near(size = 64 B, base = near)\n"
    "instr bring(t: i4[8] @ near, s: i4[8])\n does t[i] = s[i]\n emit move(addr(t), addr(s))\n"
)


def test_verify_passes_what_is_right(unit):
    chip = unit(NEAR + MOST + MX_BLOCK + NARROWING.format("min(max(x, -448), 448)"))
    assert {proof.run(plans.choose(chip, instr), 20).status for instr in chip.instrs.values()} == {"native"}


@pytest.mark.parametrize(
    "text",
    [
        BY_ADDRESS.replace("b: i4", "b: u4"),
        NARROWING.format("min(max(x, -416), 448)"),
        NARROWING.format("min(max(x * 1.01, -448), 448)"),
        WIDENING.format("min(f32(x), 4)"),
    ],
    ids=["sign", "saturation", "rounding", "largest code"],
)
def test_verify_finds_a_fault(text, unit):
    chip = unit(text)
    with pytest.raises(hwdesc.Error, match="differs from its `does`"):
        proof.run(plans.choose(chip, *chip.instrs.values()), 20)


def test_no_sum_is_taken_in_a_narrow_float(unit):
    text = "instr dot(c: f8e4m3[4], a: f8e4m3[8], b: f8e4m3[4, 8])\n    does c[n] += a[k] * b[n, k]\n"
    assert hwdesc.detect(matmul(3, 7, 64, "f8e4m3", "f8e4m3", "f8e4m3"), unit(text))[0].code == "type"


def test_a_kernel_is_tuned_saved_and_exported(unit, tmp_path):
    workload = matmul(3, 7, 19, "u2", "const i4")
    kernel = unicox.tune(workload, unit(BY_ADDRESS), trials=0, store=tmp_path / "store.db")
    kernel.save(tmp_path / "kernel.ucx")
    kernel.export(tmp_path / "kernel.o")
    inputs = reference.draw_inputs(workload)
    found = run(unicox.load(tmp_path / "kernel.ucx"), workload, inputs)
    assert kernel.instr == "dot" and (found == reference.evaluate(workload, inputs)).all()
    header = (tmp_path / "kernel.h").read_text()
    assert "the_x: u2[3, 19], one element in the low 2 bits of each byte" in header
    assert "const uint8_t *the_x" in header


@pytest.mark.parametrize(
    ("operands", "steps", "message"),
    [
        ("i4[2, 3]", "f(addr(y), addr(x[1]))", r"`x\[1\]` starts inside a byte"),
        ("u2[2, 6]", "f(addr(y), stride(x))", r"`x\[1\]` starts inside a byte"),
        ("i4[2, 3] @ m", "f(addr(y), slot(x[1]))", r"`x\[1\]` starts inside a byte"),
        ("i4[2, 4] @ m", "f(addr(y), slot(x) / 8)", "must divide the tile's 4 bytes"),
        ("u2[2, 3] @ m", "f(addr(y), slot(x))", "must fill whole bytes"),
        ("i4[2, 3]", "f(addr(y), bitcast(x[0], u8))", "can't turn the 12 bits"),
        ("f4e2m1[2, 4]", "f(addr(y), x + 7)", r"7 is outside `f4e2m1`, which holds \[-6, 6\]"),
    ],
)
def test_mistakes(operands, steps, message, unit):
    with pytest.raises(hwdesc.Error, match=message):
        unit(f"memory m\ninstr i(y: f32[2], x: {operands})\n does y[n] += x[n, k]\n emit {steps}\n")


def test_the_names_of_narrow_types_stay_free(unit):
    text = "param u2 = 2\ninstr i(y: i8[u2], x: i8[u2])\n does y[i4] = x[i4]\n"
    text += " emit\n  for i2 in 0..u2\n   y[i2] = x[i2]\n"
    assert len(unit(text).instrs["i"].emit) == 2
