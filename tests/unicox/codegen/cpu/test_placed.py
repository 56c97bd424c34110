"""Kernels and verification for accelerators with placed operands. Their C aborts on any misuse."""

import random
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from kernels import matmul, outputs, random_candidates, run, workload_of
from placed_chips import amx_in_c, device, without

import hwdesc
import unicox
from hwdesc import reference
from unicox.codegen.cpu.build import build
from unicox.measure.verification import verify
from unicox.runtime.kernel import Kernel
from unicox.schedule import buffering
from unicox.schedule.space import Space

RAGGED = matmul(37, 29, 53)
CONVOLUTION = workload_of(
    {
        "does": [
            "acc[h, w, o] += x[2 * h + r - 1, w + s - 1, c] * f[o, r, s, c]",
            "y[h, w, o] = i8(min(max(acc[h, w, o] + bias[o], 0), 127))",
        ],
        "tensors": {
            "x": "i8[9, 10, 7]",
            "f": "const i8[19, 3, 3, 7]",
            "bias": "const i32[19]",
            "acc": "i32[5, 10, 19]",
            "y": "i8[5, 10, 19]",
        },
        "pad": {"x": -3},
        "range": {"x": [-3, 3], "f": [-3, 3], "bias": [-9, 9]},
    }
)
BATCHED = workload_of(
    {
        "does": "y[b, m, n] += x[b, m, k] * w[b, k, n]",
        "tensors": {"x": "i8[3, 12, 24]", "w": "i8[3, 24, 24]", "y": "i32[3, 12, 24]"},
    }
)
WORKLOADS = {
    "ragged": RAGGED,
    "convolution": CONVOLUTION,
    "batched": BATCHED,
    "row": matmul(1, 20, 9, x="i8"),
}


def assert_exact(candidates, chip):
    candidates = list(candidates)
    workload = candidates[0].workload
    inputs = reference.draw_inputs(workload)
    expected = reference.evaluate(workload, inputs)
    for candidate in candidates:
        assert candidate.tiling.match.placement
        np.testing.assert_array_equal(outputs(candidate, chip, inputs), expected, str(candidate.parameters))


def all_schedules(space):
    tilings = (
        t for match in space.matches for block in space.blocks(match) for t in space.tilings(match, block)
    )
    return [schedule for tiling in tilings for schedule in space.schedules(tiling)]


@pytest.mark.parametrize("workload", WORKLOADS)
@pytest.mark.parametrize("name", ["plain", "relay", "stationary", "unbuilt", "vectors"])
def test_any_schedule_on_any_device_is_exact(tmp_path, name, workload):
    chip = device(name, tmp_path)
    assert_exact(random_candidates(WORKLOADS[workload], chip, random.Random(name), 2, "product"), chip)


def test_each_way_of_placing_tiles_is_exact_and_on_one_thread(tmp_path):
    chip = device("plain", tmp_path, ("2048", "1000"))
    schedules = all_schedules(Space(matmul(19, 35, 17, x="i8"), chip, 2))
    ways = {(held.doubled, held.resident): s for s in schedules if (held := buffering.plan_buffering(s))}
    assert {resident for _, resident in ways} == {None, "a", "b"}
    assert {"c" in doubled for doubled, _ in ways} == {True, False}
    assert {schedule.threads for schedule in schedules} == {(1, 1)}
    assert_exact(ways.values(), chip)


def test_a_memory_that_just_holds_one_tile_of_each(tmp_path):
    chip = device("plain", tmp_path, ("2048", "200"))
    assert_exact(random_candidates(RAGGED, chip, random.Random(0), 1), chip)


def test_a_maximum_starts_from_the_fill_of_its_identity(tmp_path):
    chip = device("unbuilt", tmp_path)
    tensors = {"x": "i8[21, 7]", "y": "i32[21]"}
    workload = workload_of({"does": "y[n] max= x[n, k]", "tensors": tensors, "range": {"x": [-100, -1]}})
    assert_exact(random_candidates(workload, chip, random.Random(0), 2), chip)


def test_a_tuned_kernel_is_saved_and_serves_callers_in_turn(tmp_path):
    workload = matmul(150, 99, 200)
    unicox.tune(workload, device("relay", tmp_path), trials=2, threads=2).save(tmp_path / "relay.so")
    kernel, inputs = unicox.load(tmp_path / "relay.so"), reference.draw_inputs(workload)
    assert kernel.instr == "product" and "dev_product" in kernel.assembly
    with ThreadPoolExecutor(3) as pool:
        for output in pool.map(lambda _: run(kernel, workload, inputs), range(12)):
            np.testing.assert_array_equal(output, reference.evaluate(workload, inputs))


def test_asking_for_what_does_not_fit_gives_both_sizes(tmp_path):
    with pytest.raises(hwdesc.Error, match=r"\(capacity\).*200 B.*64 B"):
        unicox.tune(RAGGED, device("plain", tmp_path, ("2048", "64")), trials=0, instr="product")


@pytest.mark.parametrize(
    ("instr", "types"),
    [
        ("tdpbssd", ("i8", "const i8", "i32")),
        ("tdpbsud", ("i8", "u8", "i32")),
        ("tdpbusd", ("u8", "const i8", "i32")),
        ("tdpbuud", ("u8", "const u8", "i32")),
        ("tdpbf16ps", ("bf16", "const bf16", "f32")),
    ],
)
@pytest.mark.parametrize("constant", [False, True])
def test_amx_with_its_registers_emulated_in_c(tmp_path, instr, types, constant):
    """A slot that reaches an intrinsic gives the loops of real AMX, in which each slot is a constant."""
    chip = amx_in_c(tmp_path, "let bits: i32 = llvm.ctpop(slot(c))" * constant)
    space = Space(matmul(70, 50, 192 if constant else 100, *types), chip, 2, instr)
    match = space.contenders()[0]
    schedule = space.usual(next(space.tilings(match, space.blocks(match)[0])))
    assert match.placement.has_constant_slots == constant and schedule.threads != (1, 1)
    assert_exact([schedule], chip)


def test_amx_kernels_fill_all_eight_registers():
    kernel = unicox.tune(matmul(256, 256, 512), "sapphire_rapids", trials=0)
    products = re.findall(r"tdpb\w+\s+%tmm(\d), %tmm(\d), %tmm(\d)", kernel.assembly)
    assert len(set(products)) == 4 and len({number for product in products for number in product}) == 8
    assert all(word in kernel.assembly for word in ("amx_enter", "tilezero", "tilestored", "tilerelease"))


def test_enter_and_leave_surround_an_instruction_with_nothing_placed(tmp_path):
    (tmp_path / "mode.c").write_text(
        """
        static _Thread_local int depth;
        void on(void) { depth++; }
        void off(void) { depth--; }
        void mac(int *c, int a, int b) { *c += a * b * depth; }
        """
    )
    (tmp_path / "mode.hw").write_text(
        'use "mode.c"\ninstr mac(c: i32, a: i32, b: i32)\n    does c += a * b\n'
        "    emit mac(addr(c), a, b)\n    enter on()\n    leave off()\n"
    )
    chip, inputs = hwdesc.load(tmp_path / "mode.hw"), reference.draw_inputs(RAGGED)
    space = Space(RAGGED, chip, 2, "mac")
    schedule = all_schedules(space)[0]
    kernel = Kernel(build(schedule, chip), "mac")
    for _ in range(2):
        np.testing.assert_array_equal(run(kernel, RAGGED, inputs), reference.evaluate(RAGGED, inputs))
    assert schedule.threads != (1, 1) and [result.status for result in verify([chip])] == ["native"]


def test_every_instruction_of_a_sound_device_is_run(tmp_path):
    slower = (
        r"\Z",
        "\ninstr zero_row(row: i32[8] @ sram)\n    does row[n] = 0\n    emit dev_fill(0, slot(row), 8, 0)\n",
    )
    chips = [device("plain", tmp_path, slower), device("relay", tmp_path), device("stationary", tmp_path)]
    assert [result.status for result in verify(chips)] == ["native"] * 14


FAULTS = {
    "a load that ignores its stride": ("load_a", r"stride\(source\), 4, 6", "0 * stride(source) + 6, 4, 6"),
    "a load that ignores its slot": (
        "load_b",
        r"slot\(tile\)(, addr\(source\), stride\(source\), 6)",
        r"0 * slot(tile)\1",
    ),
    "a load of one row too few": ("load_b", r"stride\(source\), 6, 8", "stride(source), 5, 8"),
    "a store that ignores its stride": ("store", r"4 \* stride\(target\)", "0 * stride(target) + 32"),
    "a fill of the wrong value": ("zero", r"32, 0\)", "32, 1)"),
    "a product over too few terms": ("product", r"4, 8, 6\)", "4, 8, 5)"),
    "a product that overwrites": (
        "product",
        r"emit  (dev_product.*)",
        r"emit\n        dev_fill(0, slot(c), 32, 0)\n        \1",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_emit_fails(tmp_path, fault):
    instr, *change = FAULTS[fault]
    result = next(result for result in verify([device("plain", tmp_path, change)]) if result.instr == instr)
    assert result.status == "failed" and f"`{instr}`" in result.mistakes[0].message


def test_what_has_no_route_is_only_compiled(tmp_path):
    results = {result.instr: result for result in verify([device("plain", tmp_path, without("store"))])}
    assert {result.status for result in results.values()} == {"compiled"}
    assert "no instruction stores such a tile" in results["product"].note
