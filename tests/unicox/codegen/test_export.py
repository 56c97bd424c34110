"""Kernels as object files: called from C programs that have no TVM, here and under QEMU."""

import json
import os
import platform
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from generators import splits
from kernels import chip_of, matmul, workload_of
from typer.testing import CliRunner

import hwdesc
import unicox
from hwdesc import reference
from hwdesc.machine import toolchain
from unicox.cli import app
from unicox.measure import qemu

FOREIGN = "haswell" if platform.machine() == "aarch64" else "neoverse_n1"
CONV = workload_of(
    {
        "does": "y[h, w, o] += int[h + r - 1, w + s - 1, c] * f[o, r, s, c]",
        "tensors": {"int": "i8[5, 6, 7]", "f": "const i8[9, 3, 3, 7]", "y": "i32[5, 6, 9]"},
        "pad": {"int": 0},
    }
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def block(name, workload):
    """C that calls a kernel on files, and has no use for the const tensors once they are packed."""
    output = workload.output
    const, varying = ([t for t in workload.inputs if t.const == wanted] for wanted in (True, False))
    lines = [f"void *packed = aligned_alloc(64, {name}_PACKED_BYTES), *out = malloc({output.bytes});"]
    for tensor in workload.inputs:
        lines.append(f"void *_{tensor.name} = malloc({tensor.bytes});")
        lines.append(
            f'if (!fread(_{tensor.name}, {tensor.bytes}, 1, fopen("{name}.{tensor.name}", "r"))) return 1;'
        )
    lines.append(f"if ({name}_prepare({''.join(f'_{t.name}, ' for t in const)}packed)) return 2;")
    lines += [f"__builtin_memset(_{tensor.name}, 1, {tensor.bytes});" for tensor in const]
    lines.append(f"if ({name}_run(packed, {''.join(f'_{t.name}, ' for t in varying)}out)) return 3;")
    return "{" + "\n".join([*lines, f'fwrite(out, {output.bytes}, 1, fopen("{name}.out", "w"));']) + "}"


def assert_exact_from_c(workloads, compiler, *rest, emulator=()):
    inputs = {name: reference.draw_inputs(workload) for name, workload in workloads.items()}
    for name, arrays in inputs.items():
        for tensor, array in arrays.items():
            array.tofile(f"{name}.{tensor}")
    includes = "".join(f'#include "{name}.h"\n' for name in workloads)
    blocks = "\n".join(block(name, workload) for name, workload in workloads.items())
    Path("main.c").write_text(
        f"#include <stdio.h>\n#include <stdlib.h>\n{includes}int main(void) {{ {blocks} }}"
    )
    subprocess.run([*compiler, "-Wall", "-Wextra", "-Werror", "main.c", *rest, "-lm"], check=True)
    subprocess.run([*emulator, "./a.out"], check=True)
    for name, workload in workloads.items():
        found = np.fromfile(f"{name}.out", workload.output.dtype.numpy).reshape(workload.output.shape)
        np.testing.assert_array_equal(found, reference.evaluate(workload, inputs[name]))


def test_two_kernels_link_into_one_program():
    dense = workload_of(
        {
            "does": ["acc[m, n] += x[m, k] * w[n, k]", "y[m, n] = acc[m, n] + bias[n]"],
            "tensors": {"x": "u8[33, 50]", "w": "const i8[70, 50]", "bias": "const i32[70]"}
            | dict.fromkeys(["acc", "y"], "i32[33, 70]"),
        }
    )
    assert unicox.tune(CONV, "host", trials=0).export("conv") == [Path("conv.o"), Path("conv.h")]
    unicox.tune(dense, "host", trials=0, threads=2).export("dense.s")
    used = [source.path for source in toolchain.sources(hwdesc.load("host").instrs.values())]
    for flags in [], ["-fopenmp"]:
        assert_exact_from_c({"conv": CONV, "dense": dense}, ["cc", *flags], "conv.o", "dense.s", *used)


@pytest.mark.parametrize("suffix", [".o", ".c"])
def test_split_weights_are_prepared_from_c(tmp_path, suffix):
    text = splits.format_instr(("u8", "i8"), 8, 2, 4, 2, 16)
    chip = chip_of(text, tmp_path)
    kernel = unicox.tune(CONV, chip, trials=0, instr="dot")
    kernel.export(f"conv{suffix}")
    assert_exact_from_c({"conv": CONV}, ["cc"], f"conv{suffix}")


def test_with_openmp_a_kernel_keeps_to_its_threads_and_runs_in_a_forked_child():
    unicox.tune(matmul(256, 256, 256), "host", trials=0, threads=2).export("dense.o")
    Path("main.c").write_text("""
        #include <stdlib.h>
        #include <string.h>
        #include <sys/stat.h>
        #include <sys/wait.h>
        #include <unistd.h>
        #include "dense.h"
        static uint8_t x[256 * 256];
        static int32_t y[256 * 256];
        static int is_right(const void *packed) {
          memset(y, 0, sizeof y);
          return !dense_run(packed, x, y) && y[0] == 256 && y[256 * 256 - 1] == 256;
        }
        int main(void) {
          void *packed = aligned_alloc(64, dense_PACKED_BYTES);
          struct stat tasks;
          int status;
          if (dense_prepare((int8_t *)memset(x, 1, sizeof x), packed) || !is_right(packed)) return 1;
          if (stat("/proc/self/task", &tasks) || tasks.st_nlink - 2 != 2) return 2;
          if (!fork()) return alarm(60), !is_right(packed);
          return wait(&status) < 0 || status || !is_right(packed) ? 3 : 0;
        }
    """)
    used = [source.path for source in toolchain.sources(hwdesc.load("host").instrs.values())]
    flags = "-fopenmp", "-Wall", "-Wextra", "-Werror"
    subprocess.run(["cc", *flags, "main.c", "dense.o", *used], check=True)
    subprocess.run(["./a.out"], env=os.environ | {"OMP_NUM_THREADS": "5"}, check=True)


def test_a_foreign_kernel_is_unmeasured_refuses_to_run_and_is_exact_on_its_chip(caplog):
    chip = hwdesc.load(FOREIGN)
    kernel = unicox.tune(CONV, chip, trials=8)
    assert kernel.instr in chip.instrs and (kernel.seconds, kernel.measured) == (None, 0)
    assert "nothing is measured" in caplog.text
    with pytest.raises(hwdesc.Error, match="can't run here: this machine lacks the"):
        kernel.bind(f=np.zeros((9, 3, 3, 7), np.int8))
    kernel.export("conv.o")
    emulator = "qemu-x86_64" if FOREIGN == "haswell" else "qemu-aarch64"
    if package := toolchain.missing(chip.target) or (not shutil.which(emulator) and "qemu-user"):
        pytest.skip(f"running it needs {package}")
    kernel.save("conv.so")
    with pytest.raises(hwdesc.Error, match="can't run here"):
        unicox.load("conv.so")
    compiler = [*toolchain.compiler(chip.target), "-static"]
    assert_exact_from_c({"conv": CONV}, compiler, "conv.o", emulator=[emulator, "-cpu", "max"])


def test_without_a_cross_compiler_saving_points_to_exporting(monkeypatch):
    kernel = unicox.tune(matmul(4, 16, 8), FOREIGN, trials=0)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(hwdesc.Error, match=f"(?s)can't link for `{FOREIGN}`.*`export` writes an object file"):
        kernel.save("dense.so")
    assert kernel.export("dense.o")[0].read_bytes().startswith(b"\x7fELF")


def test_the_command_writes_what_its_c_files_complete():
    CliRunner().invoke(app, ["new", "npu"])
    line = ["tune", "npu.yaml", "--hw", "npu.hw", "--only", "dense", "--trials", "0", "--json", "-o", "."]
    [row] = json.loads(CliRunner().invoke(app, line).stdout)["rows"]
    assert row["files"] == ["dense.o", "dense.h"] and "/npu.c -lm" in Path("dense.h").read_text()
    assert_exact_from_c({"dense": hwdesc.load_workloads("npu.yaml")["dense"]}, ["cc"], "dense.o", "npu.c")
    assert CliRunner().invoke(app, [*line, "--format", "so"]).exit_code == 0
    assert unicox.load("dense.so").instr == "tile_matmul"


def test_workload_names_stay_in_the_folder_and_apart():
    entry = '- {name: "%s", does: "y[i] = x[i]", tensors: {x: "f32[4]", y: "f32[4]"}}\n'
    Path("odd.yaml").write_text(entry % "../*/a" + entry % "../*/A")
    answer = CliRunner().invoke(app, ["tune", "odd.yaml", "--trials", "0", "-o", "out", "--format", "ll"])
    assert answer.exit_code == 0
    assert sorted(path.name for path in Path().rglob("*.ll")) == ["_____A_.ll", "_____a.ll"]


def test_refusals_lose_nothing():
    kernel = unicox.tune(matmul(2, 2, 2), "host", trials=0)
    Path("mine.h").write_text("int mine;")
    for path, words in ("mine.o", "isn't replaced"), ("mine.cc", "should end in"), ("no/a.o", "can't write"):
        with pytest.raises(hwdesc.Error, match=words):
            kernel.export(path)
    assert [path.read_text() for path in Path().iterdir()] == ["int mine;"]
    assert kernel.export("ours.o") == kernel.export("ours.o")
    kernel.save("saved.so")
    with pytest.raises(hwdesc.Error, match="a loaded kernel can't be exported"):
        unicox.load("saved.so").export("again.o")


@pytest.mark.parametrize(
    "flags",
    ["--format s", "-o out --format ../s", "-o file/out", "--key board", "--tracker nowhere --key board"],
)
def test_bad_flags_are_refused_before_any_tuning(flags):
    Path("file").touch()
    answer = CliRunner().invoke(app, f"tune bert --json {flags}")
    assert (answer.exit_code, json.loads(answer.stdout)["rows"]) == (2, [])


@pytest.mark.parametrize("name", ["neoverse_n1", "neoverse_v2", "rvv256"])
def test_gnus_assembler_takes_the_assembly_as_it_is(name):
    chip = hwdesc.load(name)
    if tool := qemu.missing(chip):
        pytest.skip(f"needs {tool}")
    unicox.tune(CONV, chip, trials=0).export("conv.s")
    emulator = qemu.find(chip).arguments
    assert_exact_from_c(
        {"conv": CONV}, [*toolchain.compiler(chip.target), "-static"], "conv.s", emulator=emulator
    )
