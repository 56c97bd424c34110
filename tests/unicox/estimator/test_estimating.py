"""Estimates, held against the simulators, against `tune` and `compile`, and against sums done by hand."""

import subprocess
from pathlib import Path

import pytest
from kernels import chip_of, matmul
from tflite_models import RELU, Net

import hwdesc
import unicox
from unicox.cost import energy, shortlisting
from unicox.cost.analytical import AnalyticalModel
from unicox.estimator import calibrating, confirming
from unicox.schedule import keys
from unicox.schedule.space import Space

PRICED = """
instr mac(c: i32[4, 4] @ sums, a: i8[4, 4] @ near, b: i8[4, 4] @ near)
    does c[m, n] += a[m, k] * b[k, n]
instr put(tile: i8[4, 4] @ near, source: i8[4, 4])
    does tile[m, n] = source[m, n]
instr clear(tile: i32[4, 4] @ sums)
    does tile[m, n] = 0
instr get(target: i32[4, 4], tile: i32[4, 4] @ sums)
    does target[m, n] = tile[m, n]
instr dot(c: i32[N], a: i16[N], b: i16[N])
    each N in 2, 4
    does c[n] += a[n] * b[n]
memory near(size = 32 B, per = core, energy = 2 pJ, area = 500000 um2)
memory sums(size = 64 B, energy = 3 pJ / B, area = 0.25 mm2)
chip priced(cores = 2)
    target llvm()
    cost mac(rate = 1 / cycle, energy = 1 nJ, area = 4 * 4 * 0.125 mm2)
    cost dot(rate = 0.001 / cycle, area = 8 mm2)
"""


def test_it_starts_no_program_and_no_worker(tmp_path, monkeypatch):
    Path(tmp_path, "broken.c").write_text("#error never compiled\n")
    text = """
use "broken.c"
instr dot(c: i32[4], a: u8[4], b: i8[4, 4])
    does c[n] += a[k] * b[n, k]
    emit dot(addr(c), addr(a), addr(b))
chip board(clock = 100 MHz)
    target llvm(mtriple = "riscv32-unknown-elf")
    compiler "false"
    runner "false"
    counter ticks
"""
    chip = chip_of(text, tmp_path)
    monkeypatch.setattr(subprocess.Popen, "__init__", lambda *_, **__: pytest.fail("a program was started"))
    [row] = unicox.estimate(matmul(8, 16, 32), chip)
    assert (row.instr, row.seconds) == ("dot", row.cycles / 100e6)
    assert row.unit_cycles == row.cycles  # a runner's counter sees the processor too


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("systolic16", {"DIM": 8, "BUS_BYTES": 2}),
        ("gemmini", {"DIM": 32, "ACCUMULATOR_KIB": 32}),
        ("gemmini", {"OVERLAP": 20}),
        (Path(unicox.__file__).parent / "tools/starter/scratchpad.hw", {}),
        ("vta", {"VTA_BUS": 16}),
        ("ne16", {}),
    ],
)
def test_unit_cycles_are_near_the_simulators(name, params):
    chip, workload = hwdesc.load(name, params), matmul(96, 128, 256)
    [row] = unicox.estimate(workload, chip)
    assert row.unit_cycles == pytest.approx(confirming.count_workload(workload, chip, 1, None), rel=0.12)
    assert row.cycles > row.unit_cycles


def test_packing_is_the_processors_work():
    """Unsigned inputs must be shifted for a signed array, and signed ones are read where they lie."""
    signed, unsigned = unicox.estimate([matmul(64, 64, 512, x) for x in ("i8", "u8")], "systolic16")
    assert unsigned.cycles - unsigned.unit_cycles > signed.cycles - signed.unit_cycles
    assert signed.peak_bytes == 64 * 512 + 4 * 64 * 64 == unsigned.peak_bytes - 64 * 512


def test_tune_without_trials_gives_the_same_estimate():
    workload = matmul(24, 64, 96)
    [row], kernel = unicox.estimate(workload), unicox.tune(workload, "host", trials=0)
    assert (kernel.instr, kernel.estimated_cycles) == (row.instr, row.cycles)
    assert (kernel.estimated_seconds, kernel.seconds, row.unit_cycles) == (row.seconds, None, None)


@pytest.mark.parametrize("name", ["zen4", "neoverse_v2", "systolic16"])
def test_a_quick_choice_is_nearly_the_best_of_the_whole_shortlist(name):
    space = Space(matmul(49, 200, 300), hwdesc.load(name), 1)
    model = AnalyticalModel(space.figures, space.instrs)
    quick, whole = (shortlisting.shortlist(space, model, quick) for quick in (True, False))
    assert len(quick) < len(whole) and quick[0].cost <= 1.01 * whole[0].cost


def test_a_model_has_the_steps_that_compile_makes(tmp_path):
    net = Net()
    x = net.conv(net.input((1, 8, 8, 8)), 16, 3, activation=RELU)
    path = net.save(tmp_path / "model.tflite", net.softmax(net.dense(net.pool(x, 2, stride=2), 10)))
    rows, steps = unicox.estimate(path, "systolic16"), unicox.compile(path, "systolic16", trials=0).operators
    assert [(row.workload, row.instr) for row in rows] == [(step.name, step.instr) for step in steps]
    assert [row.unit_cycles for row in rows] == pytest.approx([step.cycles or 0 for step in steps], rel=0.2)
    assert all(row.cycles > row.unit_cycles and (row.instr or row.reason) for row in rows)


def test_rows_from_several_processes_keep_their_order():
    workloads = [matmul(16 * n, 16, 16, name=f"w{n}") for n in range(1, 7)]
    alone = [row for workload in workloads for row in unicox.estimate(workload, "systolic16")]
    assert unicox.estimate(workloads, "systolic16") == alone


def test_energy_and_area_add_up(tmp_path):
    chip = chip_of(PRICED, tmp_path)
    [row] = unicox.estimate(matmul(4, 4, 8, "i8"), chip)
    calls, near, sums = 2, 4 * 16 + 2 * 32, 64 + 2 * 2 * 64 + 64
    assert (row.instr, row.joules) == ("mac", pytest.approx((1000 * calls + 2 * near + 3 * sums) * 1e-12))
    assert energy.measure_area(chip) == 2 * (2 + 8 + 0.5) + 0.25
    assert unicox.estimate(matmul(4, 4, 8), "systolic16")[0].joules is None


def test_energy_and_area_leave_stored_trials_valid(tmp_path):
    dearer = PRICED.replace("1 nJ", "2 nJ").replace("energy = 2 pJ, area = 500000 um2", "area = 1 mm2")
    one, other = (keys.digest_description(chip_of(text, tmp_path)) for text in (PRICED, dearer))
    assert one == other != keys.digest_description(chip_of(PRICED.replace("32 B", "64 B"), tmp_path))


def test_a_gpu_has_the_lanes_of_its_architecture_and_never_beats_its_peak(tmp_path):
    workload, seconds = matmul(4096, 4096, 4096, "f32", "const f32", "f32"), {}
    for arch, lanes in ("sm_80", 64), ("sm_86", 128):
        text = f'chip gpu(cores = 8, clock = 1 GHz)\n    target cuda(arch = "{arch}")\n'
        [row] = unicox.estimate(
            workload, chip_of(f"{text}    memory dram(bandwidth = 1 KiB / cycle)", tmp_path)
        )
        seconds[lanes] = row.seconds
        assert 1 < row.seconds / (4096**3 / (8 * lanes * 1e9)) < 1.5
    assert seconds[128] < seconds[64]


def test_proposals_cover_each_kind_of_row_that_is_not_measured_yet():
    shapes = {"deep": (64, 64, 2048), "deeper": (64, 64, 2304), "row": (1, 64, 32), "line": (1, 64, 48)}
    rows = unicox.estimate([matmul(*shape, name=name) for name, shape in shapes.items()], "systolic16")
    assert rows[2].sides == (1, 1, 64)
    assert sorted(name.startswith("deep") for name in calibrating.propose(rows, 2)) == [False, True]
    assert calibrating.propose(rows, 1, ["row"])[0].startswith("deep")
    assert sorted(calibrating.propose(rows, 9, ["row"])) == ["deep", "deeper", "line"]


def test_a_second_thread_shortens_a_large_layer_and_not_a_tiny_one():
    layers = [matmul(256, 256, 512), matmul(4, 16, 16, name="tiny")]
    (large, tiny), (shared, still) = (unicox.estimate(layers, "zen4", threads=count) for count in (1, 2))
    assert 0.45 < shared.cycles / large.cycles < 0.7 and still.cycles == pytest.approx(tiny.cycles, rel=0.1)


def test_measured_times_correct_the_rows_that_are_like_them():
    shapes = {"deep": (64, 64, 2048), "deeper": (64, 64, 2304), "row": (1, 64, 32), "rows": (2, 64, 32)}
    workloads = [matmul(*shape, name=name) for name, shape in shapes.items()]
    before = unicox.estimate(workloads, "systolic16")
    after = calibrating.calibrate(before, {"deep": 2 * before[0].seconds, "row": before[2].seconds / 2})
    assert after[0].seconds / before[0].seconds == pytest.approx(2, rel=0.02)
    assert after[1].cycles > 1.8 * before[1].cycles and after[3].seconds < 0.8 * before[3].seconds
    for measured, words in (
        ({"depp": 1}, "did you mean `deep`"),
        ({"deep": 0}, "above 0"),
        ({}, "at least one"),
    ):
        with pytest.raises(hwdesc.Error, match=words):
            calibrating.calibrate(before, measured)
