"""An `any` size is chosen for each call, so that a tail is neither padded nor read past."""

import pickle
import random
from collections import Counter

import numpy as np
import pytest
from kernels import chip_of, matmul, outputs, random_candidates, workload_of

import hwdesc
from hwdesc import reference
from hwdesc.model import sizes
from unicox.schedule import keys
from unicox.schedule.space import Space

LOGGED = """
use "unit.c"
instr gemm(c: i32[M, N], a: i8[M, K], b: i8[K, N])
    any  1 <= M <= 16, 1 <= N <= 4
    any  1 <= K <= 64
    does c[m, n] += a[m, k] * b[k, n]
    emit gemm(addr(c), stride(c), addr(a), stride(a), addr(b), stride(b), M, N, K)
"""
UNIT = """#include <stdint.h>
#include <stdio.h>
void gemm(int32_t *c, int cs, const int8_t *a, int as, const int8_t *b, int bs, int M, int N, int K) {
  FILE *log = fopen("LOG", "a");
  fprintf(log, "%d %d %d\\n", M, N, K), fclose(log);
  for (int i = 0; i < M * N * K; i++)
    c[i / K / N * cs + i / K % N] += a[i / K / N * as + i % K] * b[i % K * bs + i / K % N];
}
"""
ARRAY = """
memory spad(size = {room} B)
memory acc(size = 1 KiB)
instr mac(c: i32[M, N] @ acc, a: i8[M, K] @ spad, b: i8[K, N] @ spad)
    any  1 <= M <= 4, 1 <= N <= 8, 1 <= K <= 8
    does c[m, n] += a[m, k] * b[k, n]
"""
TRANSFERS = """
instr load(t: i8{0} @ spad, x: i8{0})
    any {1}
    does t[m, n] = x[m, n]
instr preset(t: i32{0} @ acc, bias: i32[{2}])
    any {1}
    does t[m, n] = bias[n]
instr store(y: i8{0}, t: i32{0} @ acc, by: i32)
    any {1}
    does y[m, n] = saturate(t[m, n] >> by, i8)
"""
FREE = TRANSFERS.format("[R, C]", "1 <= R <= 8, 1 <= C <= 8", "C")
WIDE = TRANSFERS.format("[R, 8]", "1 <= R <= 8", "8")
ENGINE = """
instr engine(y: i8[M, N], x: i8[M, 4 * K], w: i8[N, 4 * K], bias: i32[N], by: i32)
    any 1 <= M <= 4, 2 <= N <= 8, 1 <= K <= 100
    does
        let acc: i32[M, N]
        acc[m, n] += x[m, k] * w[n, k]
        y[m, n] = saturate((acc[m, n] + bias[n]) >> by, i8)
"""
VECTORS = """
instr dot(c: i32[N], a: i8[K, N], b: i8[K, N])
    any  1 <= N <= 8, 1 <= K <= 4
    does c[n] += a[k, n] * b[k, n]
    emit
        let products = i32(a) * i32(b)
        for k in 0..K
            for n in 0..N
                c[n] += products[k * N + n]
"""
OVERWRITING = """
instr product(c: i32[M, N], a: i8[M, K], b: i8[N, K])
    any 1 <= M <= 4, 1 <= N <= 8, 1 <= K <= 8
    does
        let s: i32[M, N]
        s[m, n] += a[m, k] * b[n, k]
        c[m, n] = s[m, n]
"""
LAYER = workload_of(
    {
        "does": ["s[m, n] += x[m, k] * w[n, k]", "y[m, n] = saturate((s[m, n] + bias[n]) >> 9, i8)"],
        "tensors": {
            **{"x": "i8[7, 23]", "w": "const i8[19, 23]", "bias": "const i32[19]"},
            **{"s": "i32[7, 19]", "y": "i8[7, 19]"},
        },
        "range": {"bias": [-9999, 9999]},
    }
)


def test_calls_have_the_true_sizes(tmp_path):
    (tmp_path / "unit.c").write_text(UNIT.replace("LOG", str(log := tmp_path / "log")))
    chip, workload = chip_of(LOGGED, tmp_path), matmul(49, 7, 101, x="i8")
    [verdict] = hwdesc.detect(workload, chip)
    assert verdict.utilization == 1 and "pad" not in verdict.fixups
    space = Space(workload, chip, 1)
    match = next(one for one in space.matches if str(one).endswith("m=m, n=n, k=k)"))
    schedule = space.usual(next(space.tilings(match, space.blocks(match)[0])))
    inputs = reference.draw_inputs(workload)
    np.testing.assert_array_equal(outputs(schedule, chip, inputs), reference.evaluate(workload, inputs))
    rows = {16: 3, 1: 1}
    expected = {f"{m} {n} {k}": rows[m] for m in rows for n in (4, 3) for k in (64, 37)}
    assert Counter(log.read_text().splitlines()) == expected


@pytest.mark.parametrize(
    ("text", "utilization"),
    [
        (ARRAY.format(room=1024) + FREE, 1),
        (ARRAY.format(room=40) + FREE, 1),
        (ARRAY.format(room=1024) + WIDE, 19 / 24 * 23 / 24),
        (ENGINE, 23 / 24),
        (VECTORS, 1),
        (OVERWRITING, 1),
    ],
    ids=["placed", "small memory", "fixed rows", "engine", "vectors", "overwriting"],
)
def test_every_schedule_is_exact(text, utilization, tmp_path):
    chip = chip_of(text, tmp_path)
    first = hwdesc.detect(LAYER, chip)[0]
    assert first.utilization >= utilization - 1e-9, first.reason
    inputs = reference.draw_inputs(LAYER)
    for candidate in random_candidates(LAYER, chip, random.Random(1), 2, first.instr):
        np.testing.assert_array_equal(outputs(candidate, chip, inputs), reference.evaluate(LAYER, inputs))


BOUNDED = LOGGED.replace("M <= 16", "M <= 4096").replace(
    "K <= 64", "K <= 4096\n    assume (M + N) * K <= 500"
)


@pytest.mark.parametrize("depth", [101, 700])
def test_no_call_breaks_a_bound_on_several_sizes(depth, tmp_path):
    (tmp_path / "unit.c").write_text(UNIT.replace("LOG", str(log := tmp_path / "log")))
    chip, workload = chip_of(BOUNDED, tmp_path), matmul(49, 7, depth, x="i8")
    inputs = reference.draw_inputs(workload)
    for candidate in random_candidates(workload, chip, random.Random(0), 2, "gemm"):
        np.testing.assert_array_equal(outputs(candidate, chip, inputs), reference.evaluate(workload, inputs))
    used = {(m + n) * k for m, n, k in (map(int, line.split()) for line in log.read_text().splitlines())}
    assert 400 < max(used) <= 500


def test_each_bounded_size_is_sampled_at_its_largest(tmp_path):
    (tmp_path / "unit.c").write_text(UNIT)
    samples = sizes.list_samples(chip_of(BOUNDED, tmp_path).instrs["gemm"])
    values = [tuple(size.value for size in one.sizes) for one in samples]
    assert values == [(20, 4, 20), (1, 1, 1), (11, 2, 7), (499, 1, 1), (1, 4, 1), (1, 1, 250)]


LAYER_ENGINE = """
instr conv(y: i8[H, W, O], x: i8[(H - 1) * DOWN + R, (W - 1) * ACROSS + S, C], w: i8[O, R, S, C], by: i32)
    any    1 <= H <= 512, 1 <= W <= 512, 1 <= O <= 512, 1 <= C <= 512
    any    1 <= R <= 8, 1 <= S <= 8, 1 <= DOWN <= 8, 1 <= ACROSS <= 8
    assume ((H - 1) * DOWN + R) * ((W - 1) * ACROSS + S) * C <= 300
    does
        let acc: i32[H, W, O]
        acc[h, v, o] += x[DOWN * h + r, ACROSS * v + s, c] * w[o, r, s, c]
        y[h, v, o] = saturate(acc[h, v, o] >> by, i8)
"""


def test_a_unit_that_takes_whole_layers_gets_their_strides_and_what_fits_its_buffer(tmp_path):
    does = [
        "t[h, v, o] += x[h + r, 2 * v + s, c] * w[o, r, s, c]",
        "y[h, v, o] = saturate(t[h, v, o] >> 9, i8)",
    ]
    tensors = {"x": "i8[9, 13, 5]", "w": "const i8[6, 3, 3, 5]", "t": "i32[7, 6, 6]", "y": "i8[7, 6, 6]"}
    chip, workload = chip_of(LAYER_ENGINE, tmp_path), workload_of({"does": does, "tensors": tensors})
    space, inputs = Space(workload, chip, 1), reference.draw_inputs(workload)
    match = max(space.matches, key=lambda one: one.instr.does.points * one.utilization)
    chosen = {size.name: size.value for size in match.instr.sizes}
    assert {chosen["DOWN"], chosen["ACROSS"]} == {1, 2} and 200 < match.instr.operand("x").size <= 300
    schedule = space.usual(next(space.tilings(match, space.blocks(match)[0])))
    np.testing.assert_array_equal(outputs(schedule, chip, inputs), reference.evaluate(workload, inputs))


def test_costs_and_keys_follow_the_sizes(tmp_path):
    text = (
        ENGINE
        + 'chip c\n    target llvm(mtriple = "x86_64-linux-gnu")\n    cost engine(latency = {} cycle)\n'
    )
    chip = pickle.loads(pickle.dumps(chip_of(text.format("M * K + 5"), tmp_path)))
    samples = sizes.list_samples(chip.instrs["engine"])
    assert [one.operand("x").shape for one in samples] == [(4, 400), (1, 4), (3, 188)]
    assert [chip.cost("engine").for_instance(one).latency for one in samples] == [405, 6, 146]
    assert keys.digest_description(chip) != keys.digest_description(chip_of(text.format("405"), tmp_path))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("any C <= 4", "a name between two bounds"),
        ("any 0 <= C <= 4", "at least 1"),
        ("any 4 < C <= 4", "the least size, 5, is above the greatest, 4"),
        ("any 1 <= C <= 4, 1 <= D <= 4", "no operand's shape uses the size `D`"),
        ("any 1 <= C <= 4, 1 <= C <= 4", "already the name of something else"),
        ("any 1 <= C <= 4\n    emit y[3] = x[3]", "outside `y`, whose extent here is 3, where `C` is 3"),
        ("any 1 <= C <= 4\n    assume C * C > 4", "rules out small sizes"),
        ("any 2 <= C <= 4\n    assume C * C < 4", "rules out small sizes"),
        ("any 1 <= C <= 1 << 21", "bound the sizes together"),
        ("any 1 <= C <= 4\n    enter llvm.f(C)", "unknown name `C`"),
    ],
)
def test_mistakes(lines, message, tmp_path):
    with pytest.raises(hwdesc.Error, match=message):
        chip_of(f"instr f(y: i8[C], x: i8[C])\n    does y[n] = x[n]\n    {lines}\n", tmp_path)
