"""Whole C files: what they need from outside, how `asm` is written, and what the command says of them."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from c_programs import STRICT, compile_c, run_exported
from kernels import chip_of, matmul
from onnx_models import Builder, make_convolutions

import hwdesc
import unicox
from hwdesc import reference

UNIT = """
use "model.c" for model
use "driver.c" for device

instr product(c: i32[4, 4], a: i8[4, 8], b: i8[4, 8])
    does
        let sum: i32[4, 4]
        sum[m, n] += a[m, k] * b[n, k]
        c[m, n] = sum[m, n]
    emit lane(addr(c), addr(a), addr(b))
"""
BODY = """
#include <stdint.h>
void lane(int32_t *c, const int8_t *a, const int8_t *b) {
  for (int i = 0; i < 16; i++) c[i] = 0;
  for (int i = 0; i < 128; i++) c[i / 8] += a[i / 32 * 8 + i % 8] * b[i % 32];
}
"""
ASSEMBLY = {
    "aarch64": (
        'target llvm(mtriple = "aarch64-linux-gnu", mcpu = "neoverse-n1")',
        "c: i32[4], a: i8[4, 4], b: i8[4, 4])\n    does c[n] += a[n, k] * b[n, k]\n"
        '    emit c = asm(".arch armv8.2-a+dotprod; sdot $0.4s, $2.16b, $3.16b", "=w,0,w,w", c, a, b)',
    ),
    "riscv64": (
        'target llvm(mtriple = "riscv64-linux-gnu", mcpu = "generic-rv64", mabi = "lp64d", mattr = "+m,+d")',
        "c: i32, a: i8, b: i8)\n    does c[] += a[] * b[]\n"
        '    emit c = asm("lb t0, $2; mul t0, t0, a3; addw a4, a4, t0;'
        ' addi $0, $0, $4 ${:comment} 5% \\ ??/",'
        ' "={a4},0,*m,{a3},i,~{t0}", c, addr(a), i64(b), 0)',
    ),
    "x86_64": (
        'target llvm(mtriple = "x86_64-linux-gnu")',
        "c: i32, a: i8, b: i8)\n    does c[] += a[] * b[]\n"
        '    emit c = asm("movl ${2:k}, %eax; imull $3, %eax; addl %eax, $0; addl $$0, $0",'
        ' "=&r,0,r,r,~{eax},~{flags}", c, i64(a), i32(b))',
    ),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def list_symbols(path, *options):
    return subprocess.run(["nm", *options, path], check=True, capture_output=True, text=True).stdout.split()


def test_a_model_needs_only_its_driver_and_little_more_arena_than_its_images():
    for name in "model.c", "driver.c":
        Path(name).write_text(BODY)
    model, feeds = make_convolutions(name := '*/ "\\\n#error ??/', 3)
    network = unicox.compile(model, chip_of(UNIT, Path()), trials=0)
    assert [row.instr for row in network.operators if row.kind == "ConvInteger"] == ["product"] * 3
    np.testing.assert_array_equal(run_exported(network, feeds)[0], network(**{name: feeds[name]}))

    sizes = network.export("first.c").sizes
    assert 2 * 8192 < sizes.arena <= 1.25 * 2 * 8192 + 2048 and (sizes.code, sizes.stack) == (None, None)
    assert "driver.c -lm" in Path("first.h").read_text() and "model.c" not in Path("first.h").read_text()
    compile_c("gcc", *STRICT, "-O1", "-ffreestanding", "-c", "first.c")
    network.export("second.o")
    for path in "first.o", "second.o":
        assert set(list_symbols(path, "-u")) - {"memset", "memcpy", "_GLOBAL_OFFSET_TABLE_"} == {"U", "lane"}
    assert list_symbols("first.o", "-g", "--defined-only")[1:] == ["T", "first_run"]
    compile_c("gcc", "-r", "first.o", "second.o", "driver.c", "-o", "both.o")


@pytest.mark.parametrize("is_turned", [False, True])
def test_an_elementwise_layer_overwrites_a_source_that_it_reads_in_place(is_turned):
    net = Builder()
    first, second = (net.CumSum(net.input(net.drawn(np.int32, 32, 32)), np.int64(0)) for _ in range(2))
    sources = (net.Transpose(one) if is_turned else one for one in (first, second))
    network = unicox.compile(
        net.model(net.CumSum(net.Mul(*sources), np.int64(1))), chip_of("", Path()), trials=0
    )
    [product] = (step for step in network._code.program.run if len(step.reads) == 2 and len(step.writes) == 1)
    assert (product.writes[0] in network._code._alone[0].arena.offsets) == is_turned
    np.testing.assert_array_equal(run_exported(network, net.feeds, ["gcc", "-O1"])[0], network(**net.feeds))


@pytest.mark.parametrize("architecture", ASSEMBLY)
def test_asm_is_gccs(architecture):
    compiler, emulator = f"{architecture}-linux-gnu-gcc", f"qemu-{architecture}"
    if lacking := [tool for tool in (compiler, emulator) if not shutil.which(tool)]:
        pytest.skip(f"needs `{lacking[0]}`")
    target, instr = ASSEMBLY[architecture]
    workload = matmul(3, 9, 10, x="i8")
    kernel = unicox.tune(
        workload, chip_of(f"instr own({instr}\nchip core()\n    {target}\n", Path()), trials=0
    )
    assert kernel.instr == "own" and "__asm__ volatile(" in kernel.export("own.c")[0].read_text()
    inputs = reference.draw_inputs(workload)
    [found] = run_exported(
        kernel,
        inputs,
        [compiler, "-O1", "-static"],
        emulator=[emulator, "-cpu", "max"] if architecture == "aarch64" else [emulator],
    )
    np.testing.assert_array_equal(found, reference.evaluate(workload, inputs))


def test_a_vector_register_of_32_bit_arm_is_spelt_with_its_modifier():
    if not shutil.which("arm-none-eabi-gcc"):
        pytest.skip("needs `arm-none-eabi-gcc`")
    text = """
instr dot(c: i32, a: i8[16], b: i8[16])
    does c[] += a[k] * b[k]
    emit c = asm("vmlava.s8 $0, $2, $3", "=^Te,0,w,w", c, a, b)
chip core()
    target llvm(mtriple = "thumbv8.1m.main-none-eabihf", mcpu = "cortex-m55", mfloat_abi = "hard")
"""
    unicox.tune(matmul(2, 2, 32, x="i8"), chip_of(text, Path()), trials=0).export("dot.c")
    compile_c("arm-none-eabi-gcc", "-mcpu=cortex-m55", "-mfloat-abi=hard", *STRICT, "-O1", "-S", "dot.c")
    assert re.search(r"vmlava\.s8 \w+, q\d, q\d", Path("dot.s").read_text())


def test_refusals_write_nothing():
    kernel = unicox.tune(matmul(4, 16, 16), "cascadelake", trials=0)
    with pytest.raises(hwdesc.Error, match=r"(?s)`vp\w+` calls `llvm\.x86\..*write `\.o`"):
        kernel.export("dense.c")
    Path("driver.c").write_text(BODY)
    with pytest.raises(hwdesc.Error, match="a C file that unicox didn't write"):
        kernel.export("driver.c")
    assert [path.read_text() for path in Path().glob("*.[ch]")] == [BODY]


def test_the_command_prints_the_bytes_that_the_object_has(program):
    net = Builder()
    onnx.save(
        net.model(
            net.Softmax(net.MatMul(net.input(net.drawn(np.float32, 3, 20)), net.drawn(np.float32, 20, 9)))
        ),
        "m.onnx",
    )
    Path("core.hw").write_text(
        'chip core()\n    target llvm(mtriple = "riscv32-unknown-elf", mattr = "+m")\n'
    )
    line = "compile m.onnx --hw core.hw --trials 0 -o"
    assert re.search(
        r"Bytes: weights [\d,]+, arena [\d,]+\. Unknown .*: code and stack", program(f"{line} m.c").out
    )
    sizes = json.loads(program(f"{line} m.s --json").out)["bytes"]
    frames = re.findall(r"addi\s+sp, sp, -(\d+)", Path("m.s").read_text())
    assert sizes["stack"] >= max(map(int, frames)) > sizes["stack"] / 2
    assert f"m_ARENA_BYTES {sizes['arena']}\n" in Path("m.h").read_text()
    assert json.loads(program(f"{line} m.o --json").out)["bytes"] == sizes
    listed = subprocess.run(["size", "m.o"], check=True, capture_output=True, text=True).stdout
    assert int(listed.split()[6]) == sizes["code"] + sizes["weights"] and sizes["weights"] >= 20 * 9 * 4
