import json
import re
from dataclasses import replace

import pytest
from typer.testing import CliRunner

import hwdesc
from hwdesc import language
from hwdesc.machine import host, toolchain
from unicox.cli import app
from unicox.measure import qemu
from unicox.measure.verification import verify

C = r"""
#include <stdint.h>
#include <stdio.h>
#define EACH for (int m = 0; m < 2; m++) for (int n = 0; n < 4; n++)
#define TILE(name) void name(int32_t *c, int cs, int8_t *a, int as)
#define C c[m * cs + n]
#define A a[m * as + n]
TILE(right) { EACH C = (uint32_t)C + A; }
TILE(talks) { puts("noise"); right(c, cs, a, as); }
TILE(saturates) { EACH { int64_t sum = (int64_t)C + A; C = sum > INT32_MAX ? INT32_MAX : sum; } }
TILE(loses_sign) { EACH C = (uint32_t)C + (uint8_t)A; }
TILE(ignores_stride) { right(c, cs, a, 4); }
TILE(swaps_strides) { right(c, as, a, cs); }
TILE(wants_alignment) { right((int32_t *)((uintptr_t)c & -16), cs, a, as); }
TILE(overruns) { right(c, cs, a, as); c[cs + 4] = 0; }
TILE(fills_gap) { right(c, cs, a, as); if (cs > 4) c[4] = 0; }
TILE(changes_input) { right(c, cs, a, as); a[1] = 0; }
TILE(crashes) { *(volatile int *)0 = 1; }
TILE(hangs) { for (;;); }
void drops_bits(float *c, float *a) {
  for (int n = 0; n < 4; n++) c[n] += a[n] < 99 && a[n] > -99 ? (int)a[n] : a[n];
}
void backwards(float *c, float *a) { for (int k = 63; k >= 0; k--) *c += a[k]; }
void clamps(int32_t *c, int32_t *a) { for (int n = 0; n < 4; n++) c[n] = a[n] > 100 ? 100 : a[n]; }
"""
WRONG = {
    "saturates": r"should be -2147483648, but is 2147483647\s+with c\[\d, \d\] = 2147483647, the rest 0\s+"
    r"and  a\[\d, \d\] = 1, the rest 0\n",
    "loses_sign": r"should be -128, but is 128",
    "ignores_stride": r"strides c \[5, 1\], a \[7, 1\]",
    "swaps_strides": r"strides c \[5, 1\], a \[7, 1\]",
    "wants_alignment": "aligned only to their elements",
    "overruns": "wrote outside `c`, 8 elements",
    "fills_gap": "wrote outside `c`, 4 elements",
    "changes_input": r"changed a\[0, 1\], which is an input",
    "crashes": "crashed",
    "undefined": "`undefined` is not defined",
    "drops_bits": "differs from its `does`",
    "clamps": "differs from its `does`",
    "misnamed": "LLVM has no intrinsic `llvm.fmaa`",
    "mistyped": "doesn't compile",
    "foreign": "doesn't compile",
    "misspelt": "no processor that LLVM knows has `dotprodd`",
}
FOREIGN = {"x86_64": "llvm.aarch64.neon.fmulx(a, a)", "aarch64": "llvm.x86.sse.max.ps(a, a)"}
OTHERS = f"""
instr drops_bits(c: f32[4], a: f32[4])
    does c[n] += a[n]
    emit drops_bits(addr(c), addr(a))
instr backwards(c: f32[1], a: f32[1, 64])
    does c[n] += a[n, k]
    emit backwards(addr(c), addr(a))
instr clamps(c: i32[4], a: i32[4])
    assume a <= 101
    does c[n] = a[n]
    emit clamps(addr(c), addr(a))
instr admits_it(c: i32[4], a: i32[4])
    assume a <= 100
    needs "a_feature_that_a_chip_declares"
    does c[n] = a[n]
    emit clamps(addr(c), addr(a))
instr misnamed(c: f32[4], a: f32[4])
    does c[n] += a[n] * a[n]
    emit c = llvm.fmaa(a, a, c)
instr mistyped(c: f32[4], a: f32[4])
    does c[n] += a[n] * a[n]
    emit c = llvm.fma(a, c)
instr foreign(c: f32[4], a: f32[4])
    does c[n] = a[n] * a[n]
    emit c = {FOREIGN[host.report().architecture]}
instr misspelt(c: i32[4], a: i8[4, 4])
    needs "dotprodd"
    does c[n] += a[n, k] * a[n, k]
    emit c = llvm.aarch64.neon.sdot(c, a, a)
instr loops(c: i8[4], a: i8[4])
    does c[n] max= a[n]
"""


def tiles(*names):
    return 'use "unit.c"\n' + "".join(
        f"instr {name}(c: i32[2, 4], a: i8[2, 4])\n    does c[m, n] += a[m, n]\n"
        f"    emit {name}(addr(c), stride(c), addr(a), stride(a))\n"
        for name in names
    )


def write(folder, text, c=C):
    (folder / "unit.c").write_text(c)
    (folder / "unit.hw").write_text(text)
    return folder / "unit.hw"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    names = [name for name in WRONG if f"instr {name}(" not in OTHERS]
    path = write(tmp_path_factory.mktemp("verify"), tiles(*names, "right") + OTHERS)
    return {result.instr: result for result in verify([hwdesc.load(path)])}


def test_a_wrong_emit_fails_at_its_line(results):
    """One test for all, so that only one process of the test run has to verify them."""
    for name, pattern in WRONG.items():
        [mistake] = results[name].mistakes
        assert results[name].status == "failed", name
        assert re.search(pattern, str(mistake)), str(mistake)
        assert mistake.location.file.endswith("unit.hw"), name
        assert name in mistake.location.text or "emit c = llvm." in mistake.location.text, name


def test_right_ones_pass_between_them(results):
    found = {name: result.status for name, result in results.items() if name not in WRONG}
    assert found == {"right": "native", "backwards": "native", "admits_it": "native", "loops": "emulated"}


def test_a_hang_is_cut_short(tmp_path):
    [result] = verify([hwdesc.load(write(tmp_path, tiles("hangs")))], timeout=1)
    assert re.search(r"unit.hw:4:\d+: error: the `emit` of `hangs` hangs", str(result.mistakes[0]))


def test_a_file_with_no_chip_finds_a_target_for_each_instruction():
    """Two entries of each file will do, since `test_library_walk.py` proves them all."""
    machine, chips = hwdesc.load("host"), []
    for name in "arm", "hexagon", "riscv", "x86":
        chip = hwdesc.load(language.LIBRARY / "isa" / f"{name}.hw")
        instrs, lacking = (dict(list(own.items())[:2]) for own in (chip.instrs, chip.lacking))
        chips.append(replace(chip, instrs=instrs, lacking=lacking))
    found = {result.instr: result for result in verify(chips, timeout=300)}
    assert found.keys() == {name for chip in chips for name in (*chip.instrs, *chip.lacking)}
    assert not [str(mistake) for result in found.values() for mistake in result.mistakes]
    assert all((result.status == "native") == (name in machine.instrs) for name, result in found.items())
    for chip, name in ("neoverse_n1", "smlal"), ("rvv256", "vmacc"):
        assert qemu.missing(hwdesc.load(chip)) or found[name].was_run


def test_qemu_runs_c_and_catches_a_wrong_instruction(tmp_path):
    arm = hwdesc.load("neoverse_n1")
    if qemu.missing(arm) or toolchain.is_native(arm.target):
        pytest.skip(f"needs another architecture than Arm, and {qemu.missing(arm) or 'QEMU'}")
    text = """instr unsigned(c: i32[4], a: u8[4, 4], b: i8[4, 4])
    does c[n] += a[n, k] * b[n, k]
    emit c = llvm.aarch64.neon.sdot(c, a, b)
chip board
    target llvm(mtriple = "aarch64-linux-gnu", mcpu = "neoverse-n1")
"""
    found = verify([hwdesc.load(write(tmp_path, tiles("right", "crashes") + text))], timeout=300)
    assert [result.status for result in found] == ["qemu", "failed", "failed"]


def test_a_missing_tool_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", str(tmp_path / "absent"))
    [result] = verify([hwdesc.load(write(tmp_path, tiles("right")))])
    assert (result.status, result.note) == ("skipped", "install Debian's `gcc` to run it")


def test_the_command(tmp_path):
    def command(*arguments):
        done = CliRunner().invoke(app, ["verify", *map(str, arguments), "--json"])
        return done.exit_code, [row["status"] for row in json.loads(done.stdout)["rows"]], done.stderr

    assert command(write(tmp_path, tiles("talks")), "--require-run") == (0, ["native"], "")
    code, statuses, said = command(write(tmp_path, tiles("right"), "no C"))
    assert (code, statuses) == (1, ["failed"]) and re.search(r"unit.hw:1:\d+: error: .*doesn't compile", said)
    loops = write(tmp_path, OTHERS[OTHERS.index("instr loops") :])
    assert command(loops)[:2] == (0, ["emulated"])
    assert command(loops, "--require-run")[:2] == (1, ["emulated"])
    assert command("no_such_chip")[:2] == (2, [])


def test_an_emit_that_loses_nan_passes_with_a_note(tmp_path):
    (tmp_path / "units.c").write_text(
        "#define EACH for (int n = 0; n < 4; n++) c[n] =\n"
        "void loses(float *c, float *a) { EACH a[n] > c[n] ? a[n] : c[n]; }\n"
        "void keeps(float *c, float *a) { EACH a[n] > c[n] || a[n] != a[n] ? a[n] : c[n]; }\n"
    )
    instr = "instr {0}(c: f32[4], a: f32[4])\n    does c[n] max= a[n]\n    emit {0}(addr(c), addr(a))\n"
    (tmp_path / "units.hw").write_text('use "units.c"\n' + instr.format("loses") + instr.format("keeps"))
    loses, keeps = verify([hwdesc.load(tmp_path / "units.hw")])
    assert (loses.status, keeps.status, keeps.note) == ("native", "native", None)
    assert re.match(r"it is exact only for finite values: c\[\d\] should be nan", loses.note)


def test_a_unit_that_overwrites_is_told_so_with_its_smallest_sizes(tmp_path):
    (tmp_path / "unit.c").write_text(
        "void total(int *y, signed char *x, int n) { for (*y = 0; n--;) *y += x[n]; }"
    )
    (tmp_path / "unit.hw").write_text(
        'use "unit.c"\ninstr total(y: i32[1], x: i8[1, N])\n    any 1 <= N <= 64\n'
        "    does y[m] += x[m, n]\n    emit total(addr(y), addr(x), N)\n"
    )
    [result] = verify([hwdesc.load(tmp_path / "unit.hw")])
    [mistake] = result.mistakes
    assert "where N = 1" in mistake.message and "overwrites `y`" in mistake.hint
