"""Routes, slots and verdicts for placed operands, and their tensor intrinsics."""

import re
from itertools import combinations

import pytest
from kernels import chip_of, matmul, workload_of
from placed_chips import device, without
from tensorizing import check_matmul

import hwdesc
from hwdesc.model import plan_placement

LAYER = matmul(12, 24, 48, x="i8")


def verdict(chip, workload=LAYER, instr="product"):
    return next(verdict for verdict in hwdesc.detect(workload, chip) if verdict.instr == instr)


def test_routes_cross_several_memories(tmp_path):
    chip = device("relay", tmp_path)
    placement = plan_placement(chip.instrs["product"], chip)
    inward = {operand: str(route) for operand, route in placement.inward.items()}
    assert inward == {"left": "fetch -> forward", "right": "fetch -> forward", "total": "preset"}
    assert str(placement.outward) == "drain -> deliver"
    assert "stage" in verdict(chip).fixups


def test_slots_are_disjoint_and_aligned(tmp_path):
    chip = device("plain", tmp_path, ("BYTES B", "BYTES B, width = 32 B"))
    areas = plan_placement(chip.instrs["product"], chip).slots({"a": 3, "b": 2, "c": 6}).homes.values()
    assert all(area.start % 32 == area.pitch % 32 == 0 for area in areas)
    assert all(one.end <= other.start or other.end <= one.start for one, other in combinations(areas, 2))


def test_one_byte_too_few_is_a_matter_of_capacity(tmp_path):
    assert verdict(device("plain", tmp_path, ("2048", "200"))).applies
    found = verdict(device("plain", tmp_path, ("2048", "199")))
    assert found.code == "capacity" and "needs 200 B of `sram`, which holds 199 B" in found.reason


def test_tiles_of_odd_sizes_fill_a_memory_to_the_last_byte(tmp_path):
    chip = device(
        "plain", tmp_path, (r"\[4, 6\]", "[1, 33]"), (r"\[6, 8\]", "[33, 5]"), (r"\[4, 8\]", "[1, 5]")
    )
    slots = plan_placement(chip.instrs["product"], chip).slots()
    assert slots.bytes_used("sram") == 33 + 165 + 20 and slots.homes["c"].start % 4 == 0


def test_a_memory_on_the_way_must_hold_what_passes(tmp_path):
    found = verdict(device("relay", tmp_path, ("size = 40 B", "size = 32 B")))
    assert found.code == "capacity" and "36 B of `outer`, which holds 32 B" in found.reason


def test_a_different_tree_comes_before_capacity(tmp_path):
    sums = workload_of({"does": "y[m] += x[m, k]", "tensors": {"x": "i8[8, 8]", "y": "i32[8]"}})
    assert verdict(device("plain", tmp_path, ("2048", "16")), sums).code == "expression"


@pytest.mark.parametrize(
    ("missing", "reason"),
    [
        ("forward", "`right` lives in `feed`, and no copies lead there from main memory"),
        ("preset", "`total` lives in `sums`, and no fills or copies lead there"),
        ("deliver", "`total` lives in `sums`, and no copies lead from there to main memory"),
    ],
)
def test_a_missing_route_is_named(tmp_path, missing, reason):
    found = verdict(device("relay", tmp_path, without(missing)))
    assert found.code == "route" and reason in found.reason


def test_plain_loops_do_not_reach_a_device(tmp_path):
    found = verdict(device("plain", tmp_path, (r"    emit  dev_store.*\n", "")))
    assert found.code == "route" and "without an `emit`, `store` can't reach the device" in found.reason


def test_a_transfer_serves_no_workload(tmp_path):
    copy = workload_of({"does": "y[m, k] = x[m, k]", "tensors": {"x": "i8[8, 12]", "y": "i8[8, 12]"}})
    assert not verdict(device("plain", tmp_path), copy, "load_a").applies


@pytest.mark.parametrize(
    ("name", "layout", "tile"), [("stationary", "kn", (2, 8, 4)), ("unbuilt", "nk", (4, 4, 2))]
)
def test_a_registered_instruction_stages_its_own_tiles(tmp_path, name, layout, tile):
    names = hwdesc.register(device(name, tmp_path))
    check_matmul(names["product"], ("int8", "int8", "int32"), layout, tile)


def test_the_systolic_array_from_plain_tvm():
    name = hwdesc.register("systolic16")["systolic_matmul"]
    assert "systolic_move_out" in check_matmul(name, ("int8", "int8", "int32"), "kn", (16, 16, 16))


UNIT = """
memory spad(size = 64 KiB, bandwidth = 16 B / cycle)
memory acc(size = 16 KiB)

instr matmul(c: i32[8, 16] @ acc, a: i8[8, 32] @ spad, b: i8[32, 16] @ spad)
    does c[m, n] += a[m, k] * b[k, n]

instr load(tile: i8[8, 16] @ spad, source: i8[8, 16])
    does tile[m, n] = source[m, n]

instr clear(tile: i32[8, 16] @ acc)
    does tile[m, n] = 0

instr store(target: i32[8, 16], tile: i32[8, 16] @ acc)
    does target[m, n] = tile[m, n]
"""


def test_refusals_name_the_memory_and_the_operand(tmp_path):
    assert verdict(chip_of(UNIT, tmp_path), instr="matmul").applies
    found = verdict(chip_of(UNIT.replace("64 KiB", "512 B"), tmp_path), instr="matmul")
    assert found.code == "capacity" and "`matmul` needs 768 B of `spad`, which holds 512 B" in found.reason
    found = verdict(chip_of(re.sub(*without("store"), UNIT), tmp_path), instr="matmul")
    assert found.code == "route" and "`c` lives in `acc`, and no copies lead from there" in found.reason
