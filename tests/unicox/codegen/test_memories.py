"""A memory's `section` and `size`, as exported code takes them."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from c_programs import compile_c, run_exported
from kernels import chip_of, matmul, run
from onnx_models import Builder, make_convolutions

import hwdesc
import unicox
from hwdesc import reference
from hwdesc.machine import host

UNIT = """
use "unit.c"
memory tcm(size = 512 B, section = "unit_tcm")

instr mac(c: i32[4] @ tcm, a: i8[8], b: i8[4, 8] @ tcm)
    does c[n] += a[k] * b[n, k]
    emit mac(addr(c), addr(a), addr(b))
"""
DRIVER = """
#include <stdint.h>
#include <stdlib.h>
extern int8_t __start_unit_tcm[] __attribute__((weak)), __stop_unit_tcm[] __attribute__((weak));
void mac(int32_t *c, const int8_t *a, const int8_t *b) {
  if (b < __start_unit_tcm || b + 32 > __stop_unit_tcm || (int8_t *)c < __start_unit_tcm) abort();
  for (int i = 0; i < 32; i++) c[i / 8] += a[i % 8] * b[i];
}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def board(*memories, unit=""):
    Path("unit.c").write_text(DRIVER)
    triple = host.target().options["mtriple"]
    lines = [
        unit,
        "chip board()",
        f'    target llvm(mtriple = "{triple}")',
        *(f"    memory {m}" for m in memories),
    ]
    return chip_of("\n".join(lines) + "\n", Path())


def compile_layers(chip):
    net = Builder()
    x, first, second = (net.drawn(np.int8, *shape) for shape in ((9, 40), (40, 64), (64, 8)))
    hidden = net.Cast(net.MatMulInteger(net.input(x, "x"), first), to=3)
    expected = (x.astype(int) @ first).astype(np.int8).astype(int) @ second
    return unicox.compile(net.model(net.MatMulInteger(hidden, second)), chip, trials=0), net.feeds, expected


def measure_section(path, name):
    listed = subprocess.run(["size", "-A", path], check=True, capture_output=True, text=True).stdout
    return sum(map(int, re.findall(rf"^{re.escape(name)} +(\d+)", listed, re.MULTILINE)))


@pytest.mark.parametrize("suffix", [".c", ".o"])
def test_weights_stay_in_flash_and_are_moved_into_the_units_section_as_needed(suffix):
    chip = board(
        'flash(size = 1 MiB, holds = weights, section = ".model")', 'sram(section = ".ram")', unit=UNIT
    )
    network, feeds, expected = compile_layers(chip)
    assert [row.instr for row in network.operators] == ["mac", "mac"]
    np.testing.assert_array_equal(run_exported(network, feeds, ["gcc", "-O1"], suffix)[0], expected)
    for name in "first", "second":
        sizes = network.export(name + suffix).sizes
        if suffix == ".c":
            compile_c("gcc", "-c", f"{name}.c", *["-DUNICOX_SHARED_MEMORIES"] * (name == "second"))
    compile_c("gcc", "-r", "first.o", "second.o", "-o", "both.o")
    assert (
        measure_section("both.o", "unit_tcm")
        == 512
        < 40 * 64
        < measure_section("first.o", ".model")
        <= sizes.weights
    )
    assert '#define first_ARENA_SECTION ".ram"' in Path("first.h").read_text()


def test_a_kernel_moves_its_tiles_in_and_out_of_a_section():
    workload = matmul(5, 7, 20, x="i8")
    kernel, inputs = unicox.tune(workload, board(unit=UNIT), trials=0), reference.draw_inputs(workload)
    assert kernel.instr == "mac"
    np.testing.assert_array_equal(run(kernel, workload, inputs), reference.evaluate(workload, inputs))


@pytest.mark.parametrize(
    ("memory", "words"),
    [
        (
            "sram(size = 512 B)",
            r"(?s)the arena needs [\d,]+ bytes, and `sram` holds 512.*576 bytes of tensors",
        ),
        ("flash(size = 2 KiB, holds = weights)", r"weights need [\d,]+ bytes, and `flash` holds 2,048"),
    ],
)
def test_what_does_not_fit_is_refused_with_the_figures(memory, words):
    with pytest.raises(hwdesc.Error, match=words):
        compile_layers(board(memory))[0].export("model.c")
    assert not list(Path().glob("model.*"))


@pytest.mark.parametrize(
    ("memories", "words"),
    [
        (['a(section = "x y")'], "takes the name of a linker section"),
        (["a(section = tcm)"], "takes the name of a linker section"),
        (['a(section = ".x", scope = "shared")'], "takes no `section`"),
        (["a(holds = code)"], "`holds` takes `weights`"),
        (["a(holds = weights)", "b(holds = weights)"], "only one memory"),
    ],
)
def test_mistakes(memories, words):
    with pytest.raises(hwdesc.Error, match=words):
        board(*memories)


def test_a_section_for_tiles_needs_a_size():
    with pytest.raises(hwdesc.Error, match="needs a `size` to be reserved in `unit_tcm`"):
        board(unit=UNIT.replace("size = 512 B, ", ""))


def test_layers_are_cut_until_the_arena_fits_its_budget():
    model, feeds = make_convolutions("x", 2)
    image, budget = 32 * 32 * 8, 32 * 32 * 8 + 900
    roomy, tight = (
        unicox.compile(model, board(f"sram(size = {size} B)", unit=UNIT), trials=0)
        for size in (1 << 20, 2 * image + budget)
    )
    assert tight.export("tight.c").sizes.arena <= budget < roomy.export("roomy.c").sizes.arena
    np.testing.assert_array_equal(run_exported(tight, feeds, ["gcc", "-O1"])[0], roomy(**feeds))
