"""What a GPU's user meets: the choice of a kernel, its code, and the commands. Nothing runs on a GPU."""

import json
import re
import runpy
import shutil
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace
from math import prod
from pathlib import Path

import cuda_emulation
import numpy as np
import pytest
import tvm
from kernels import chip_of, gpu_choice, matmul, workload_of
from tvm import s_tir, te

import hwdesc
import unicox
from hwdesc import language, reference
from hwdesc.machine import targets
from hwdesc.model import hierarchy
from hwdesc.tir import script
from unicox.codegen import tvm_private
from unicox.codegen.gpu import probes
from unicox.codegen.gpu.build import Built
from unicox.measure.verification import verify
from unicox.tuner import gpu

FLOATS = "f16", "const f16", "f32"
PAGE = (Path(__file__).parents[4] / "docs" / "gpu.md").read_text()
NVIDIA = (language.LIBRARY / "isa" / "nvidia.hw").read_text()
CHIP = '\nchip mine\n    target cuda(arch = "sm_80")\n    has "wmma", "dp4a"\n'

needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs NVIDIA's `nvcc`")


def schedule_of(workload, chip="a100", instr=None):
    return gpu_choice(workload, chip, instr)


def command(*arguments, **options):
    return subprocess.run(
        [sys.executable, "-m", "unicox", *arguments], capture_output=True, text=True, **options
    )


@pytest.mark.parametrize("chip", ["t4", "a100", "h100", "mi250x"])
def test_a_large_product_gets_large_blocks_that_fit(chip):
    schedule = schedule_of(matmul(4096, 4096, 4096, *FLOATS), chip)
    shared = hierarchy.shared_memory(hwdesc.load(chip))
    assert prod(schedule.block) >= 128 * 128 and schedule.product.instr.threads
    assert (schedule.splits, schedule.packed[schedule.product.factors[0].tensor.const]) == (1, False)
    assert (schedule.stages > 2) == ("cp.async" in hwdesc.load(chip).features)
    assert schedule.shared <= shared.size


def test_a_long_sum_with_few_results_is_split():
    schedule = schedule_of(matmul(64, 64, 65536, *FLOATS))
    assert schedule.splits > 1 and schedule.blocks > hwdesc.load("a100").cores / 2


@pytest.mark.parametrize(("chip", "size"), [("t4", 64), ("a100", 100), ("h100", 128)])
def test_a_small_product_stays_on_the_tensor_cores(chip, size):
    assert schedule_of(matmul(size, size, size, x="i8"), chip).product.instr.threads


def test_the_shape_follows_the_extents():
    factors = schedule_of(matmul(8, 65536, 64, *FLOATS)).product.factors
    assert [factor.rows.utilization for factor in factors] == [1, 1]


def test_blocks_shrink_with_the_memories(tmp_path):
    text = NVIDIA.replace("16 KiB", "2 KiB") + CHIP + '    memory near(size = 6 KiB, scope = "shared")\n'
    schedule = schedule_of(matmul(4096, 4096, 4096, *FLOATS), chip_of(text, tmp_path))
    assert schedule.shared <= 6 << 10 and prod(schedule.tiles) <= 2 and schedule.product.instr.placed


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (NVIDIA + CHIP + '    memory near(size = 256 B, scope = "shared")\n', "fits no block"),
        (NVIDIA.replace(', scope = "wmma.matrix_a"', "") + CHIP, "no `scope`"),
    ],
)
def test_an_instruction_that_cannot_serve_says_why(text, reason, tmp_path):
    with pytest.raises(hwdesc.Error, match=reason):
        unicox.tune(matmul(64, 64, 64, *FLOATS), chip_of(text, tmp_path), instr="wmma_16x16x16_f16")


@pytest.mark.parametrize(
    ("target", "message"),
    [("cuda", "needs `arch`"), ("rocm", "needs `mcpu`"), ('rocm(mcpu = "gfx1")', "unknown `mcpu`")],
)
def test_a_target_names_its_processor(target, message, tmp_path, capfd):
    with pytest.raises(hwdesc.Error, match=message):
        chip_of(f"chip mine\n    target {target}\n", tmp_path)
    assert capfd.readouterr() == ("", "")


def test_a_processor_has_no_groups_of_threads(tmp_path):
    text = re.sub(r' +needs +"mfma"\n', "", (language.LIBRARY / "isa" / "mfma.hw").read_text())
    verdicts = hwdesc.detect(matmul(64, 64, 64, *FLOATS), chip_of(text, tmp_path))
    assert {verdict.code for verdict in verdicts} == {"target"} and "not a GPU" in verdicts[0].reason


@needs_nvcc
def test_a_convolution_compiles_to_wmma():
    workload = workload_of(
        {
            "does": [
                "acc[n, h, v, o] += x[n, 2 * h + r - 1, 2 * v + s - 1, c] * w[o, r, s, c]",
                "y[n, h, v, o] = max(acc[n, h, v, o] + bias[o], 0)",
            ],
            "tensors": {
                **{"x": "u8[1, 14, 14, 512]", "w": "const i8[500, 3, 3, 512]", "bias": "const i32[500]"},
                **dict.fromkeys(["acc", "y"], "i32[1, 7, 7, 500]"),
            },
            "pad": {"x": 0},
        }
    )
    kernel = unicox.tune(workload, "t4", trials=0, instr="wmma_16x16x16_i8")
    shape = "m{}n{}k{}".format(*re.findall(r"\d+", kernel.instr)[:3])
    assert re.search(rf"wmma\.mma\.sync\S*{shape}\.s32\.s8\.s8", kernel.assembly)
    assert re.search(r"wmma\.load\.a\S*\.shared", kernel.assembly) and "ld.global.nc.v4" in kernel.assembly
    assert "kernel_finish" in kernel.assembly and ".local" not in kernel.assembly
    assert (kernel.seconds, kernel.measured) == (None, 0)
    with pytest.raises(hwdesc.Error, match="can't run here"):
        kernel.bind()


@needs_nvcc
def test_the_examples_on_the_page(tmp_path, monkeypatch):
    """The program is linked, with a second kernel beside it, but not run."""
    monkeypatch.chdir(tmp_path)
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL))
    Path("layers.yaml").write_text(blocks["yaml"])
    exec(blocks["python"], names := {})
    objects = [names["kernel"].export(f"{name}.o")[0] for name in ("dense", "other")]
    Path("main.cpp").write_text(blocks["cpp"])
    subprocess.run(["nvcc", "main.cpp", *objects], check=True)


@pytest.mark.parametrize(
    "processor", ["gfx803", "gfx90a", "gfx942", "gfx1032", "gfx1100", "gfx1201", "gfx1250"]
)
def test_every_generation_finishes_with_shared_memory_before_a_barrier(processor, tmp_path):
    chip = chip_of(f'chip mine\n    target rocm(mcpu = "{processor}")\n', tmp_path)
    assembly = unicox.tune(matmul(256, 256, 256, "f32", "const f32", "f32"), chip).assembly
    *stretches, _ = re.split(r"\ts_barrier(?:_signal.*)?\n", assembly)
    awaited = re.compile(r"lgkmcnt\(0\)|s_wait_\w*dscnt 0x\w*0\b")
    pending = [stretch.rpartition("\tds_")[2] for stretch in stretches if "\tds_" in stretch]
    assert pending and all(map(awaited.search, pending))
    assert "fenced_barrier" not in assembly


def test_mfma_is_in_the_assembly_and_the_header_names_what_loads_it(tmp_path, capfd):
    kernel = unicox.tune(matmul(500, 300, 1000, "i8"), "mi250x", trials=0)
    assert re.search(r"v_mfma_i32_\d+x\d+x\d+i8", kernel.assembly) and "ds_write_b128" in kernel.assembly
    assert not re.search(r"^\s+(flat|scratch|buffer)_", kernel.assembly, re.MULTILINE)
    code, header = kernel.export(tmp_path / "layer")
    assert ".amdhsa_code_object_version 6" in kernel.assembly and "ROCm 6.3 or later" in header.read_text()
    launched = re.findall(r"(\w+)<<<", header.read_text())
    assert launched and all(f"{symbol}.kd".encode() in code.read_bytes() for symbol in launched)
    assert capfd.readouterr().out == ""


def test_a_kernel_without_its_instruction_is_refused(monkeypatch):
    schedule, chip = schedule_of(matmul(64, 64, 64, "i8"), "mi250x"), hwdesc.load("mi250x")
    gpu.compile_and_search(schedule, chip)
    monkeypatch.setattr(Built, "assembly", "\tv_add_u32 v0, v1, v2\n")
    with pytest.raises(hwdesc.Error, match="its assembly lacks"):
        gpu.compile_and_search(schedule, chip)


def test_a_signature_is_the_instruction_alone():
    chip = hwdesc.load("mi250x")
    assert probes.signature(chip.instrs["mfma_32x32x8_f16"], chip) == {"v_mfma_f32_32x32x8f16"}


def test_a_wrong_emit_fails_with_its_place(tmp_path):
    text = (language.LIBRARY / "isa" / "mfma.hw").read_text().split("\n\n")[1].replace(", 0, 0, 0", ", 0")
    chip = chip_of(f'{text}\nchip mine\n    target rocm(mcpu = "gfx90a")\n    has "mfma"\n', tmp_path)
    [result] = verify([chip])
    assert result.status == "failed" and result.mistakes[0].location.file.endswith("test.hw")
    with pytest.raises(hwdesc.Error, match="mfma_16x16x16_f16"):
        unicox.tune(matmul(64, 64, 64, *FLOATS), chip)


def test_without_nvcc_there_is_still_source(tmp_path):
    bare = {"env": {"PATH": str(tmp_path), "PYTHONPATH": ":".join(sys.path)}, "cwd": tmp_path}
    rows = json.loads(command("verify", "t4", "--json", **bare).stdout)["rows"]
    assert {(row["chip"], row["status"]) for row in rows} == {("t4", "skipped")}
    done = command(
        "tune", "bert", "--hw", "a100", "--only", "ffn_up", "-o", ".", "--format", "cu", "--json", **bare
    )
    [row] = json.loads(done.stdout)["rows"]
    assert row["instr"].startswith("mma") and row["seconds"] is None and "`nvcc` is missing" in done.stderr
    assert "mma.sync" in (tmp_path / "ffn_up.cu").read_text()


@pytest.mark.parametrize("chip", ["a100", "mi250x"])
def test_an_export_registers_the_same_intrinsics(chip, tmp_path):
    chip = hwdesc.load(chip)  # TVM reads a script slowly, so one product stands for all, with its transfers
    chip = replace(chip, instrs={name: one for name, one in chip.instrs.items() if not one.has_asm})
    first = next(one for one in chip.instrs.values() if one.does.reduction)
    some = [*probes.group(first, chip), *list(chip.instrs.values())[-1:]]
    chip = replace(chip, instrs={instr.name: instr for instr in some})
    names = hwdesc.register(chip)
    (tmp_path / "exported.py").write_text(script.format_script(chip))
    assert runpy.run_path(str(tmp_path / "exported.py"))["NAMES"] == names
    assert set(chip.instrs) <= set(names)


def test_a_schedule_of_tvms_own_uses_the_registered_fragments():
    """One warp holds 2 x 4 tiles of sums, so every slot matters. The source is emulated."""
    names = hwdesc.register("a100")
    x, w = te.placeholder((64, 32), "float16", "x"), te.placeholder((32, 32), "float16", "w")
    k = te.reduce_axis((0, 32), "k")
    y = te.compute(
        (64, 32), lambda m, n: te.sum(x[m, k].astype("float32") * w[n, k].astype("float32"), k), "y"
    )
    schedule = s_tir.Schedule(te.create_prim_func([x, w, y]))
    block = schedule.get_sblock("y")
    m, n, k = (
        schedule.split(loop, [None, size])
        for loop, size in zip(schedule.get_loops(block), (32, 8, 16), strict=True)
    )
    grid, rows = schedule.split(m[0], [1, None])
    schedule.reorder(grid, rows, n[0], k[0], m[1], n[1], k[1])
    schedule.bind(grid, "blockIdx.x")
    moves = {
        "wmma_load_a_f16_32": (schedule.cache_read(block, 0, "wmma.matrix_a"), 32, 16),
        "wmma_load_b_f16_8": (schedule.cache_read(block, 1, "wmma.matrix_b"), 8, 16),
        "wmma_store_f32_32": (schedule.cache_write(block, 0, "wmma.accumulator"), 32, 8),
    }
    for name, (move, *tile) in moves.items():
        (schedule.reverse_compute_at if "store" in name else schedule.compute_at)(move, grid)
        down, across = (
            schedule.split(a, [None, b]) for a, b in zip(schedule.get_loops(move)[-2:], tile, strict=True)
        )
        schedule.reorder(across[0], down[1])
        schedule.tensorize(down[1], names[name])
    schedule.tensorize(
        schedule.get_loops(schedule.decompose_reduction(block, k[0]))[-2], names["wmma_zero_f32_32"]
    )
    schedule.tensorize(m[1], names["wmma_32x8x16_f16"])
    with tvm_private.replace_callbacks(tvm_callback_cuda_compile=lambda _: b"/"):
        built = tvm.tirx.build(schedule.mod, targets.to_tvm(hwdesc.load("a100").target))
    driver = """extern "C" int kernel(void **at) {
        void *arguments[] = {%s};
        return cudaLaunchKernel(main_kernel, 1, 32, arguments, 0, 0);
    }"""
    source = built.imports[0].inspect_source("cuda")
    order = re.findall(r"__restrict__ (\w)", re.search(r"main_kernel\(.*\)", source)[0])
    workload = matmul(64, 32, 32, *FLOATS)
    inputs = reference.draw_inputs(workload)
    contents = [inputs["x"].tobytes(), inputs["w"].tobytes(), bytes(workload.output.bytes)]
    source += driver % ", ".join(f"at + {'xwy'.index(name)}" for name in order)
    for output in cuda_emulation.run(source, contents, workload.output, 0):
        np.testing.assert_array_equal(output, reference.evaluate(workload, inputs))


@pytest.mark.parametrize(
    ("name", "dtype", "stride", "start", "fits"),
    [
        ("wmma_load_a_f16_16", "float16", 24, 0, True),
        ("wmma_load_a_f16_16", "float16", 32, 16, True),
        ("wmma_load_a_f16_16", "float16", 20, 0, False),
        ("wmma_load_a_f16_16", "float16", 32, 8, False),
        ("wmma_load_b_i8_16", "int8", 48, 16, True),
        ("wmma_load_b_i8_16", "int8", 24, 0, False),
        ("wmma_load_b_i8_16", "int8", 32, 8, False),
        ("wmma_store_f32_16", "float32", 28, 8, True),
        ("wmma_store_f32_16", "float32", 18, 0, False),
        ("wmma_store_f32_16", "float32", 32, 4, False),
    ],
)
def test_a_registered_transfer_refuses_a_misaligned_matrix(name, dtype, stride, start, fits):
    intrinsic = hwdesc.register("a100")[name]
    scopes = {buffer.scope() for buffer in s_tir.TensorIntrin.get(intrinsic).desc.params}
    [scope] = scopes - {"global"}
    tile, part = "tile[i, j]", f"matrix[i, {start} + j]"
    schedule = s_tir.Schedule(
        tvm.script.from_source(f"""
@T.prim_func(s_tir=True)
def main(matrix: T.Buffer((16, {stride}), "{dtype}")):
    tile = T.sblock_alloc_buffer((16, 16), "{dtype}", scope="{scope}")
    for row, column in T.grid(16, 16):
        with T.sblock("move"):
            i, j = T.axis.remap("SS", [row, column])
            {f"{part} = {tile}" if "store" in name else f"{tile} = {part}"}
""")
    )
    schedule.tensorize(schedule.get_loops("move")[0], intrinsic)
    with nullcontext() if fits else pytest.raises(RuntimeError, match="offset_factor"):
        s_tir.transform.LowerMatchBuffer()(schedule.mod)
