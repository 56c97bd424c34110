"""What good descriptions mean."""

import hashlib
import subprocess
import sys

import pytest

from hwdesc.language import LIBRARY, read, read_all
from hwdesc.model import emit
from hwdesc.model.chip import Cost, Memory, Target
from hwdesc.model.dtypes import DTYPES, Interval
from hwdesc.model.expr import Number

DOT = "instr dot(c: i32[4], a: u8[4, 4], b: i8[4, 4])\n    does c[n] += a[n, k] * b[n, k]\n"
TILE = "param DIM = 4\nparam WIDE = 2 * DIM\ninstr add(c: i32[WIDE], a: i8[WIDE])\n    does c[n] += a[n]\n"
CHIP = 'chip small\n    target llvm(mcpu = "haswell")\n'


@pytest.fixture
def described(tmp_path):
    def described(text, **beside):
        (tmp_path / "npu.c").write_text("not C at all")
        for stem, content in {**beside, "main": text}.items():
            (tmp_path / f"{stem}.hw").write_text(content)
        return read(tmp_path / "main.hw")

    return described


def shown(node):
    """An `emit` step with every inferred type written out."""
    match node:
        case emit.Assign(target, value):
            return f"{shown(target)} = {shown(value)}"
        case emit.Part(operand, at, type):
            return f"{operand}{list(at) or ''}:{type}"
        case emit.Local(text, type) | emit.Constant(text, type):
            return f"{text}:{type}"
        case emit.Lane(local, number, type):
            return f"{local.name}[{number}]:{type}"
        case emit.Address(operand, at):
            return f"&{operand}{list(at) or ''}"
        case emit.Stride(operand, axis, type):
            return f"stride({operand}, {axis}):{type}"
        case emit.Operation(name, arguments, type) | emit.Call(_, name, arguments, type):
            return f"{name}({', '.join(map(shown, arguments))}):{type}"


def test_an_instruction(described):
    description = described(DOT + '    needs "avx2", "fma"\n    needs "avx2"')
    dot = description.instrs["dot"]
    assert (description.name, description.chip, dot.emit, dot.needs) == ("main", None, None, ("avx2", "fma"))
    assert [(o.name, o.dtype.name, o.shape) for o in dot.inputs] == [("a", "u8", (4, 4)), ("b", "i8", (4, 4))]
    assert (str(dot.does), dot.does.reduction) == ("c[n] += a[n, k] * b[n, k]", ("k",))


@pytest.mark.parametrize(
    ("c", "a", "b", "computed"),
    [
        ("i32", "u8", "i8", "i32"),
        ("i8", "u8", "u8", "i8"),
        ("u32", "i32", "i8", "u32"),
        ("i8", "i16", "u16", "u16"),
        ("i8", "u16", "i32", "i32"),
        ("i64", "f16", "i32", "f16"),
        ("i8", "f16", "bf16", "f32"),
        ("bf16", "f16", "bf16", "bf16"),
    ],
)
def test_the_type_of_a_statement(described, c, a, b, computed):
    text = f"instr f(c: {c}[4], a: {a}[4], b: {b}[4])\n    does c[n] = {c}(f64(a[n]) + b[n])"
    assert described(text).instrs["f"].does.dtype == DTYPES[computed]


def test_precedence_params_and_scalars_in_does(described):
    text = "param P = 3\ninstr f(c: i32[4], a: i8[4], s: i8)\n    does c[n] max= -a[n] - (s - P) - -128 * s[]"
    value = described(text).instrs["f"].does.value
    assert str(value) == "-a[n] - (s[] - 3) - -128 * s[]"
    assert value.arguments[1].arguments[0] == Number(-128)


def test_keywords_are_names_anywhere_else(described):
    text = """
instr instr(let: i32[4], for: i8[4, 2], does: i8[4, 2],
        emit: i8[4])  # a line may break inside brackets (
    each in in 1
    does let[use] += for[use, with] * does[use, with] + emit[use]
    emit let = llvm.chip(for, does, emit, in)
"""
    assert str(described(text).instrs["instr_1"].does.reads[0]) == "for[use, with]"


@pytest.mark.parametrize(
    ("clause", "a", "b"),
    [
        ("a <= 127", Interval(0, 127), None),
        ("128 > a", Interval(0, 127), None),
        ("-64 < b <= 2 * 32", None, Interval(-63, 64)),
        ("a >= 1, b == 0\n    assume a < 9", Interval(1, 8), Interval(0, 0)),
        ("a <= 1000", None, None),
    ],
)
def test_assume(described, clause, a, b):
    dot = described(f"{DOT}    assume {clause}").instrs["dot"]
    assert [operand.assumed for operand in dot.inputs] == [a, b]


@pytest.mark.parametrize(
    ("text", "steps"),
    [
        (
            "c += llvm.x(a, 1, 0.5)",
            ["c:i32[4] = +(c:i32[4], llvm.x(a:u8[16], 1:i32, 0.5:f32):i32[4]):i32[4]"],
        ),
        ("c = i32(tir.x() * a[1])", ["c:i32[4] = cast(*(tir.x():u8[4], a[1]:u8[4]):u8[4]):i32[4]"]),
        ("c = 0", ["c:i32[4] = splat(0:i32):i32[4]"]),
        ("c[1] max= -3", ["c[1]:i32 = max(c[1]:i32, -3:i32):i32"]),
        ("c = c * c[0]", ["c:i32[4] = *(c:i32[4], splat(c[0]:i32):i32[4]):i32[4]"]),
        ("c = bitcast(a, i32)", ["c:i32[4] = bitcast(a:u8[16]):i32[4]"]),
        ("c = llvm.x(splat(b[0], 2))", ["c:i32[4] = llvm.x(splat(b[0]:i8[4]):i8[8]):i32[4]"]),
        ("c = llvm.x(splat(f16(1), 2))", ["c:i32[4] = llvm.x(splat(1.0:f16):f16[2]):i32[4]"]),
        ("f(addr(c), addr(a[2]), stride(a))", ["f(&c, &a[2], stride(a, 0):i32):None"]),
        ("let x = c\nc[0] = x[3]", ["x:i32[4] = c:i32[4]", "c[0]:i32 = x[3]:i32"]),
        ("f(addr(c), stride(b, 1))", ["f(&c, stride(b, 1):i32):None"]),
        (
            "for m in 0..2\n  let x = i32(a[m, m + 1])\n  c[2 * m] = x",
            [
                *("x:i32 = cast(a[0, 1]:u8):i32", "c[0]:i32 = x:i32"),
                *("x_1:i32 = cast(a[1, 2]:u8):i32", "c[2]:i32 = x_1:i32"),
            ],
        ),
        (
            "let x_1: i32 = 7\nlet x = x_1\nfor m in 5..6\n  x += m\nc[0] = x",
            ["x_1:i32 = 7:i32", "x:i32 = x_1:i32", "x_2:i32 = +(x:i32, 5:i32):i32", "c[0]:i32 = x_2:i32"],
        ),
    ],
)
def test_emit(described, text, steps):
    block = "".join(f"        {line}\n" for line in text.split("\n"))
    dot = described(f'use "npu.c"\n{DOT}    emit\n{block}').instrs["dot"]
    assert [shown(step) for step in dot.emit] == steps


def test_only_instructions_that_call_c_have_its_sources(described, tmp_path):
    other = DOT.replace("dot", "other") + "    emit c = llvm.x(a)"
    instrs = described(f'use "base.hw"\n{DOT}    emit f(addr(c))\n{other}', base='use "npu.c"').instrs
    (source,) = instrs["dot"].sources
    assert source.path == str((tmp_path / "npu.c").resolve())
    assert source.digest == hashlib.sha256(b"not C at all").hexdigest()
    assert instrs["other"].sources == ()


def test_families_and_their_costs(described):
    family = (
        "instr f(c: i32[N], a: T[N])\n    each T in i8, u8\n    each N in 4, 8\n    does c[n] += T(a[n])\n"
    )
    description = described(
        f"{family}{CHIP}    cost f_u8_4(rate = 1 / 2 / cycle)\n    cost f(latency = 3 cycle)"
    )
    assert list(description.instrs) == ["f_i8_4", "f_i8_8", "f_u8_4", "f_u8_8"]
    a = description.instrs["f_u8_8"].operand("a")
    assert (a.dtype.name, a.shape) == ("u8", (8,))
    assert description.chip.costs == dict.fromkeys(description.instrs, Cost(3)) | {"f_u8_4": Cost(rate=0.5)}


def test_an_override_reaches_what_depends_on_it(described):
    description = described('use "tile.hw" with DIM = 16\nmemory pad(size = WIDE KiB)', tile=TILE)
    assert description.instrs["add"].written.shape == (32,)
    assert description.memories == (Memory("pad", size=32 << 10),)


def test_using_a_file_twice_is_harmless(described):
    text = 'use "tile.hw"\nuse "other.hw"\nuse "./tile.hw" with DIM = 4'
    assert list(described(text, tile=TILE, other='use "tile.hw"').instrs) == ["add"]


def test_an_edited_file_is_read_anew(described):
    for extent in (4, 5):
        description = described('use "tile.hw"', tile=TILE.replace("DIM = 4", f"DIM = {extent}"))
        assert description.instrs["add"].written.shape == (2 * extent,)


def test_a_file_beside_wins_over_the_library(described):
    library_file = next((LIBRARY / "isa").glob("*.hw"))
    text = f'use "{library_file.name}"'
    assert described(text).instrs == read(library_file).instrs != {}
    assert list(described(text, **{library_file.stem: DOT}).instrs) == ["dot"]


def test_a_used_chip_stays_behind(described, tmp_path):
    base = f"{DOT}memory pad\n{CHIP}    memory l1"
    description = described('use "base.hw"', base=base)
    assert (description.chip, description.memories) == (None, (Memory("pad"),))
    assert read_all([tmp_path / "base.hw", tmp_path / "main.hw"], "main") == description


def test_a_chip(described):
    description = described("""
memory spad(size = 1.5 KiB, from = dram)
chip desk(cores = 2 * 4, clock = 3.5 GHz)
    target llvm(mcpu = "a#b", mattr = ["+x", "-y"], opt = 3)
    has "npu", "sse4.2"
    memory dram(bandwidth = 10.5 B / cycle, latency = 200 cycle, per = chip)
    memory regs(size = 32 * 64 B, width = 64 B, per = core, from = dram)
""")
    chip = description.chip
    assert (chip.name, chip.cores, chip.clock, chip.has) == ("desk", 8, 3.5e9, {"npu", "sse4.2"})
    assert chip.target == Target("llvm", {"mcpu": "a#b", "mattr": ("+x", "-y"), "opt": 3})
    assert description.memories == (
        Memory("spad", size=1536, source="dram"),
        Memory("dram", bandwidth=10.5, latency=200),
        Memory("regs", size=2048, width=64, per_core=True, source="dram"),
    )


def test_checking_the_library_imports_nothing_heavy():
    script = """
import sys, hwdesc.language as language
assert not any(language.check(path) for path in language.LIBRARY.glob("*/*.hw"))
print(sorted({"numpy", "tvm", "networkx", "yaml"} & sys.modules.keys()))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


def test_placed_operands_regions_and_a_counter(tmp_path):
    (tmp_path / "npu.c").write_text("")
    (tmp_path / "npu.hw").write_text(
        'use "npu.c"\n'
        "instr clear(tile: i32[4, 4] @ spad)\n"
        "    does  tile[m, n] = 0\n"
        "    emit  llvm.clear(slot(tile[1]) / 16)\n"
        "    enter begin(1)\n"
        "    leave end()\n"
        "chip npu\n"
        "    target llvm\n"
        "    memory spad(size = 1 KiB)\n"
        "    counter cycles\n"
    )
    description = read(tmp_path / "npu.hw")
    clear, counter = description.instrs["clear"], description.chip.counter
    (slot,) = clear.emit[0].arguments
    assert (clear.written.memory, slot.operand, slot.at, slot.unit) == ("spad", "tile", (1,), 16)
    assert [call.name for call in clear.calls] == ["llvm.clear", "begin", "end"]
    assert counter.name == "cycles"
    assert counter.sources == clear.sources != ()


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        ("saturate(i64(a[n]) * a[n] >> 40, i32)", "i64"),
        ("i32(round(f32(a[n]) / a[n]))", "f32"),
        ("i64(a[n]) * a[n]", "i32"),
        ("max(i64(a[n]) * a[n], 0)", "i32"),
        ("i16(a[n]) >> 1", "i32"),
    ],
)
def test_a_widening_cast_counts_beside_an_operator_that_narrows(value, dtype, described):
    text = f"instr scale(y: i32[4], a: i32[4])\n    does y[n] = {value}\n"
    assert described(text).instrs["scale"].does.dtype == DTYPES[dtype]


def test_a_cost_sees_its_familys_numbers(described):
    family = "instr add(c: i32[N], a: i8[N])\n    each N in 4, 8\n    does c[n] += a[n]\n"
    costs = described(family + CHIP + "    cost add(latency = 2 * N cycle)\n").chip.costs
    assert {name: cost.latency for name, cost in costs.items()} == {"add_4": 8, "add_8": 16}
