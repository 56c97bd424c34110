"""Kernels with inline PTX and asynchronous copies: emulated against the reference, and assembled."""

import re
import shutil
import subprocess
from dataclasses import replace
from functools import cache

import pytest
from cuda_emulation import Fault, assert_exact
from kernels import chip_of, gpu_choice, matmul, workload_of

import hwdesc
from hwdesc import language
from unicox.codegen.gpu import products
from unicox.codegen.gpu.build import Built
from unicox.codegen.gpu.schedule import Schedule
from unicox.codegen.gpu.space import Space

FLOATS = "f16", "const f16", "f32"
MMA = (language.LIBRARY / "isa" / "mma.hw").read_text()
CHIP = '\nchip mine\n    target cuda(arch = "sm_80")\n    has "mma", "ldmatrix", "cp.async"\n'

needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs NVIDIA's `nvcc`")


def build(workload, instr, chip="a100", packed=(False, True), **shape):
    """The kernel with these parameters, whose columns are the result's."""
    chip = hwdesc.load(chip)
    listed = (one for m in Space(workload, chip, 1, instr).matches for one in products.list_products(m, chip))
    usual = {"groups": (2, 1), "tiles": (1, 2), "step": 32, "stages": 3} | shape
    schedules = (Schedule(one, packed=packed, **usual) for one in listed if one.writes_along_columns)
    return Built(workload, chip, next(filter(Schedule.suits_instruction, schedules)))


def convolution(x, w, y, channels, pad):
    tensors = {"x": f"{x}[5, 6, {channels}]", "w": f"const {w}[12, 3, 3, {channels}]", "y": f"{y}[5, 6, 12]"}
    does = "y[h, v, o] += x[h + r - 1, v + s - 1, c] * w[o, r, s, c]"
    return workload_of({"does": does, "tensors": tensors, "pad": {"x": pad}})


def transposed(dtype):
    tensors = {"x": f"{dtype}[150, 40]", "w": f"{dtype}[150, 24]", "y": "f32[40, 24]"}
    return workload_of({"does": "y[m, n] += x[k, m] * w[k, n]", "tensors": tensors})


CASES = {
    "a border of zeros": (
        lambda: build(convolution("f16", "f16", "f32", 24, 0), "mma_16x8x16_f16", step=64, stages=4),
        r"cp\.async\.cg",
    ),
    "a border at the zero point, in short copies": (
        lambda: build(convolution("u8", "i8", "i32", 20, 7), "mma_16x8x32_u8_i8", tiles=(1, 1)),
        r"cp\.async\.ca",
    ),
    "one factor shifted in registers": (
        lambda: build(matmul(30, 20, 400), "mma_16x8x32_i8", step=64, splits=2),
        r"0x80808080|2155905152",
    ),
    "both factors transposed": (
        lambda: build(transposed("bf16"), "mma_16x8x16_bf16", packed=(False, False)),
        r"(?s)x4\.trans.*bf16\.bf16",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_pipeline_is_exact(name):
    make, expected = CASES[name]
    built = make()
    assert re.search(expected, built.make_files("test", ".cu")[".cu"].decode())
    assert_exact(built)


@cache
def small():
    return build(matmul(64, 16, 200, *FLOATS), "mma_16x8x16_f16", groups=(4, 1))


@cache
def hopper():
    return build(matmul(70, 100, 100, *FLOATS), "wgmma_f16_128", "h100", tiles=(1, 1), step=16, stages=4)


@pytest.mark.parametrize(
    ("make", "pattern", "replacement", "complaint"),
    [
        (small, r"unicox_asm_\w+\(\);(?=\s*__syncthreads)", "", "Arrays are not equal"),
        (small, r"(?s)(for \(int step_ .*?)__syncthreads\(\);", r"\1", "Arrays are not equal"),
        (hopper, "wait_group.sync.aligned 1", "wait_group.sync.aligned 2", "stay until its wait"),
    ],
    ids=["no wait", "no barrier", "a stage that is refilled too early"],
)
def test_the_emulation_notices_a_race(make, pattern, replacement, complaint):
    with pytest.raises((AssertionError, Fault), match=complaint):
        assert_exact(make(), edit=lambda source: re.sub(pattern, replacement, source, count=1))


def test_products_that_lag_behind_their_copies_are_exact():
    assert (hopper().schedule.lag, hopper().schedule.ahead) == (1, 2)
    assert_exact(hopper())


def test_the_emulation_notices_a_wrong_layout_in_a_description(tmp_path):
    wrong = MMA.replace(
        "source[thread & 15, (thread >> 4) * 8]", "source[(thread & 7) + (thread >> 4) * 8, thread & 8]"
    )
    built = build(matmul(16, 16, 32, *FLOATS), "mma_16x8x16_f16", chip_of(wrong + CHIP, tmp_path))
    with pytest.raises(AssertionError, match="Arrays are not equal"):
        assert_exact(built)


def test_the_pipeline_follows_from_the_description(tmp_path):
    workload = matmul(512, 512, 512, *FLOATS)
    renamed = chip_of(MMA.replace("instr ", "instr my_") + CHIP, tmp_path)
    plain = replace(renamed, instrs={name: one for name, one in renamed.instrs.items() if not one.wait})
    assert [copy.name for copy in gpu_choice(workload, renamed).copies] == ["my_cp_async_16"] * 2
    assert gpu_choice(workload, plain).stages == 2


def test_only_cuda_holds_an_asm(tmp_path):
    chip = chip_of(MMA + CHIP.replace('cuda(arch = "sm_80")', 'rocm(mcpu = "gfx90a")'), tmp_path)
    with pytest.raises(hwdesc.Error, match="only a `cuda` kernel"):
        gpu_choice(matmul(64, 64, 64, *FLOATS), chip, "mma_16x8x16_f16")


def test_a_constraint_that_ptx_lacks_is_a_mistake_with_its_place(tmp_path):
    chip = chip_of(MMA.replace('"=f,0,r,r"', '"=v,0,r,r"') + CHIP, tmp_path)
    with pytest.raises(hwdesc.Error, match=r"test.hw:\d+:\d+: error: the constraint `v`"):
        build(matmul(16, 16, 32, *FLOATS), "mma_16x8x16_f16", chip).make_files("test", ".cu")


@needs_nvcc
def test_the_default_for_a_large_product_is_pipelined_and_spills_nothing(tmp_path):
    """Even on a chip with `wgmma`, which has to win by a measurement."""
    workload, chip = matmul(4096, 4096, 4096, "i8"), hwdesc.load("h100")
    built = Built(workload, chip, gpu_choice(workload, chip))
    built.export(tmp_path / "kernel.cu")
    command = ["nvcc", "-arch=sm_90a", "-cubin", "-keep", "-Xptxas=-v", "kernel.cu"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", report)) == {"0"}
    ptx = (tmp_path / "kernel.ptx").read_text()
    assert all(word in ptx for word in ("mma.sync.aligned.m16n8k32", "m8n8.x4", "cp.async.cg", "wait_group"))
    assert "wgmma" not in ptx and built.schedule.is_doubled
