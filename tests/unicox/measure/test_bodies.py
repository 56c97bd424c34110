"""`use ... for model` and `for device`."""

import platform

import numpy as np
import pytest
from kernels import matmul, run

import hwdesc
import unicox
from hwdesc import reference
from unicox.measure.verification import verify
from unicox.schedule.keys import digest_description

MODEL = """\
#include <stdint.h>
static int64_t now;
void dot(int32_t *c, const uint8_t *a, const int8_t *b, int row) {
  now += 3;
  for (int n = 0; n < 4; n++)
    for (int k = 0; k < 4; k++) c[n] += a[k] * b[n * row + k];
}
int64_t cycles(void) { return now; }
"""
DRIVER = "#include <a_header_that_only_the_vendor_has.h>\n"
UNIT = """
counter cycles
instr dot(c: i32[4], a: u8[4], b: i8[4, 4])
    does c[n] += a[k] * b[n, k]
    emit dot(addr(c), addr(a), addr(b), stride(b))
"""
BOTH = 'use "model.c" for model\nuse "driver.c" for device\n'
NATIVE = "chip board\n    target llvm\n"
FOREIGN = 'chip board\n    target llvm(mtriple = "riscv32-unknown-elf", mattr = ["+m"])\n'
DENSE = matmul(4, 8, 16)


@pytest.fixture
def load(tmp_path):
    (tmp_path / "model.c").write_text(MODEL)
    (tmp_path / "driver.c").write_text(DRIVER)

    def load(text):
        (tmp_path / "board.hw").write_text(text)
        return hwdesc.load(tmp_path / "board.hw")

    return load


def is_exact(kernel):
    inputs = reference.draw_inputs(DENSE)
    return np.array_equal(run(kernel, DENSE, inputs), reference.evaluate(DENSE, inputs))


@pytest.mark.parametrize("processor", [NATIVE, FOREIGN], ids=["native", "foreign"])
def test_the_model_runs_here_and_the_driver_ships(processor, load, tmp_path):
    chip = load(BOTH + UNIT + processor)
    assert [result.status for result in verify([chip])] == ["simulated"]
    kernel = unicox.tune(DENSE, chip, trials=1, store=tmp_path / "store.db")
    assert kernel.cycles == 3 * 4 * 8 * 16 // 16 and is_exact(kernel)
    kernel.save(tmp_path / "kernel.so")
    assert is_exact(unicox.load(tmp_path / "kernel.so"))
    header = kernel.export(tmp_path / "dense.s")[1].read_text()
    assert "driver.c" in header and "model" not in header.replace(str(tmp_path), "")
    assert f"architecture:{'riscv32' if processor == FOREIGN else platform.machine()}" in header
    assert ("rv32" in kernel.assembly) == (processor == FOREIGN)


def test_a_driver_without_a_model_never_runs_here(load):
    chip = load('use "driver.c" for device\n' + UNIT + NATIVE)
    [result] = verify([chip])
    assert (result.status, result.note) == ("compiled", "this machine lacks a model for `driver.c`")
    with pytest.raises(hwdesc.Error, match=r"`driver\.c` is for the device, and no C model can run"):
        is_exact(unicox.tune(DENSE, chip, trials=0))


def test_a_board_brings_the_driver_for_a_unit_that_has_only_a_model(load, tmp_path):
    (tmp_path / "unit.hw").write_text('use "model.c" for model\n' + UNIT)
    alone, board = (load(f'use "unit.hw"\n{line}{NATIVE}') for line in ("", 'use "driver.c" for device\n'))
    headers = [unicox.tune(DENSE, chip, 0).export(tmp_path / "a.o")[1].read_text() for chip in (alone, board)]
    assert "the model stands in" in headers[0] and "/model.c" in headers[0]
    assert "/driver.c" in headers[1] and "/model.c" not in headers[1]


def test_a_file_s_purpose_is_part_of_the_key(load):
    swapped = 'use "model.c" for device\nuse "driver.c" for model\n'
    assert digest_description(load(BOTH + UNIT + NATIVE)) != digest_description(load(swapped + UNIT + NATIVE))


@pytest.mark.parametrize(
    ("text", "column", "message"),
    [
        ('use "model.c" for board', 19, "a C file is for the `model` or the `device`, not `board`"),
        ('use "x86.hw" for model', 18, "only a C file can be `for` the model or the device"),
        ('use "model.c"\nuse "model.c" for model', 5, "`model.c` is used for two purposes"),
    ],
)
def test_mistakes(text, column, message, load):
    with pytest.raises(hwdesc.Error) as raised:
        load(text)
    [found] = raised.value.diagnostics
    assert (found.location.column, found.message) == (column, message)
