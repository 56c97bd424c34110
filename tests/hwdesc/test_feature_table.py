import re
from dataclasses import replace
from math import isnan, nan
from pathlib import Path

import numpy as np
import pytest

from hwdesc import Error, features, load
from hwdesc.machine.loader import library_chips

PAGE = (Path(__file__).parents[2] / "spec" / "features.md").read_text()

UNIT = """
instr unit(c: i32[4, 16], a: u8[4, 8], b: i8[8, 16])
    assume a <= 127
    does c[m, n] += a[m, k] * b[k, n]

chip board(cores = 8, clock = 2 GHz)
    target llvm(mtriple = "x86_64-linux-gnu")
    memory dram(bandwidth = 8 B / cycle)
    memory l2(size = 1 MiB, bandwidth = 32 B / cycle, latency = 14 cycle, from = dram)
    memory l1(size = 32 KiB, bandwidth = 128 B / cycle, latency = 4 cycle, per = core, from = l2)
    memory regs(size = 2 KiB, width = 64 B, per = core, from = l1)
    memory pad(size = 64 KiB, per = core, from = dram)
    cost unit(latency = 6 cycle, rate = 0.5 / cycle)
"""

# Worked out from the spec. Schema 1 is published: never edit these.
OPERAND = (
    "bytes bits is_float is_signed precision is_assumed value_bits"
    " axes parallel reduction reuse inner_extent inner_is_reduction"
)
LEVEL = "size bandwidth latency per_core balance"
SCHEMA_1 = [
    ("shape", "points inputs input_bytes", [512, 2, 160]),
    ("parallel", "points axes extent1 extent2 extent3", [64, 2, 16, 4, 1]),
    ("reduction", "points axes extent1 extent2 extent3", [8, 1, 8, 1, 1]),
    ("compute", "bits is_float", [32, 0]),
    ("combine", "add min max", [1, 0, 0]),
    ("operations", "multiply add subtract abs min max cast", [512, 512, 0, 0, 0, 0, 0]),
    ("operations", "total per_byte", [1024, 1024 / 416]),
    ("output", OPERAND, [256, 32, 0, 1, 31, 0, 32, 2, 64, 1, 8, 16, 0]),
    ("input1", OPERAND, [128, 8, 0, 1, 7, 0, 8, 2, 16, 8, 4, 16, 0]),
    ("input2", OPERAND, [32, 8, 0, 0, 8, 1, 7, 2, 4, 8, 16, 8, 1]),
    ("input3", OPERAND, [0] * 13),
    ("cost", "latency rate accumulators operations_per_cycle bytes_per_cycle", [6, 0.5, 3, 512, 80]),
    ("chip", "cores clock operations_per_second caches cache_size", [8, 2e9, 8192e9, 2, 1056 << 10]),
    ("registers", "size width count accumulators", [2048, 64, 32, 8]),
    ("cache1", LEVEL, [32 << 10, 128, 4, 1, 4]),
    ("cache2", LEVEL, [1 << 20, 32, 14, 0, 16]),
    ("last_cache", LEVEL, [1 << 20, 32, 14, 0, 16]),
    ("main", LEVEL, [nan, 8, nan, 0, 64]),
    ("side", LEVEL, [64 << 10, nan, nan, 1, nan]),
]
BARE = '\nchip bare\n    target llvm(mtriple = "x86_64-linux-gnu")\n'


@pytest.fixture
def row(tmp_path):
    def row(text):
        (tmp_path / "unit.hw").write_text(text)
        table = features(tmp_path / "unit.hw", schema=1)
        [vector] = table.rows.values()
        return dict(zip(table.names, vector, strict=True))

    return row


def differences(one, other):
    return {name for name in one if not np.array_equal(one[name], other[name], equal_nan=True)}


def test_schema_1_is_pinned(row):
    expected = {
        f"{group}.{entry}": value
        for group, entries, values in SCHEMA_1
        for entry, value in zip(entries.split(), values, strict=True)
    }
    found = row(UNIT)
    assert list(found) == list(expected)
    assert differences(found, expected) == set()


def test_the_spec_defines_every_name_in_order():
    defined = []
    for section in PAGE.split("\n### ")[1:]:
        heading, body = section.split("\n## ")[0].split("\n", 1)
        entries = re.findall(r"^\| `(\w+)` \| \S", body, re.MULTILINE)
        defined += [f"{group}.{entry}" for group in re.findall(r"`(\w+)`", heading) for entry in entries]
    assert tuple(defined) == features("haswell").names
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], {})


@pytest.mark.parametrize("name", ["host", *library_chips()])
def test_every_instruction_has_a_vector(name):
    table = features(name)
    assert table.schema == 2 and list(table.rows) == list(load(name).instrs)
    for vector in table.rows.values():
        assert vector.shape == (len(table.names),) and not np.isinf(vector).any()
        assert not vector.flags.writeable
    first = features(name, schema=1)
    for instr, vector in first.rows.items():
        np.testing.assert_array_equal(vector, table.rows[instr][: len(first.names)])


@pytest.mark.parametrize(
    "changes",
    [
        {r"\ba\b": "z", r"\bc\b": "a", r"\bm\b": "q", r"\bunit\b": "other"},
        {"l1": "far", "dram": "l1", "regs": "dram"},
        {r"\((c: .*?\]), (a: .*?\]), (b: .*?\])\)": r"(\3, \1, \2)"},
        {r"(a\[m, k\]) \* (b\[k, n\])": r"\2 * \1"},
        {r"u8\[4, 8\]": "u8[4, 8, 1]", r"a\[m, k\]": "a[m, k, u]"},
    ],
)
def test_spelling_does_not_show(row, changes):
    text = UNIT
    for pattern, replacement in changes.items():
        text, count = re.subn(pattern, replacement, text)
        assert count
    assert differences(row(text), row(UNIT)) == set()


def test_inputs_of_one_size_are_ordered_by_type(row):
    text = "instr dot(c: i32[8], a: {}[8, 4], b: {}[8, 4])\n    does c[n] += a[n, k] * b[n, k]" + BARE
    assert differences(row(text.format("u8", "i8")), row(text.format("i8", "u8"))) == set()


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("latency = 6", "latency = 7", {"cost.latency", "cost.accumulators"}),
        ("    assume a <= 127\n", "", {"input2.is_assumed", "input2.value_bits"}),
        ("+=", "max=", {"combine.add", "combine.max", "operations.add", "operations.max"}),
        ("128 B", "64 B", {"cache1.bandwidth", "cache1.balance"}),
    ],
)
def test_a_change_shows_where_it_should(row, old, new, changed):
    assert differences(row(UNIT.replace(old, new)), row(UNIT)) == changed


def test_the_half_floats_differ(row):
    text = "instr sum(c: f32[8], a: {}[8])\n    does c[n] += a[n]" + BARE
    assert [row(text.format(dtype))["input1.precision"] for dtype in ("f16", "bf16")] == [11, 8]


@pytest.mark.parametrize(
    ("instr", "expected"),
    [
        ("fill(c: i8[16])\n    does c[n] = 0", {"shape.inputs": 0, "operations.total": 0, "input1.bytes": 0}),
        (
            "many(z: i16[2], a: i8[2], b: i8[2], c: i8[2], d: i16[2])\n"
            "    does z[n] = abs(a[n] - b[n]) * min(-c[n], i8(d[n]))",
            {"shape.inputs": 4, "shape.input_bytes": 10, "operations.subtract": 4, "operations.cast": 2},
        ),
        (
            "deep(c: f32[2, 3, 4, 5], a: f32[2, 3, 4, 5, 6, 7])\n"
            "    does c[i, j, m, n] += a[i, j, m, n, r, s]",
            {"parallel.axes": 4, "parallel.extent3": 6, "reduction.extent2": 6, "output.reuse": 42},
        ),
    ],
)
def test_any_instruction_fits_and_what_is_left_out_is_nan(row, instr, expected):
    found = row(f"instr {instr}{BARE}")
    assert {name: found[name] for name in expected} == expected
    names = list(found)
    assert [name for name in names if isnan(found[name])] == names[names.index("cost.latency") :]


@pytest.mark.parametrize("schema", [0, 3, "1", True, [1]])
def test_an_unknown_schema_is_refused(schema):
    with pytest.raises(Error, match="unknown feature schema"):
        features("zen5", schema=schema)


def test_an_operand_has_its_memory_and_its_route():
    """Worked out from the two descriptions. VTA has no copy for its sums, only a store that narrows them."""
    expected = {
        ("vta", "vta_gemm"): {
            "input1.memory_size": 256 << 10,
            "input2.memory_size": 32 << 10,
            "input2.route_bandwidth": 8,
            "input2.route_overlap": 0,
            "output.route_hops": 1,
            "smallest.points": 256,
        },
        ("systolic16", "systolic_matmul"): {
            "input1.memory_operands": 2,
            "input1.route_cycles": 16,
            "output.route_balance": 4,
            "cost.start_cycles": 1,
            "form.region_calls": 2,
        },
        ("gemmini", "matmul"): {"input1.route_overlap": 1, "output.memory_is_ordered": 1},
        ("a100", "dp4a"): {"shared.size": 163 << 10, "gpu_cache.bandwidth": 47, "target.warp": 32},
    }
    for (chip, instr), entries in expected.items():
        table = features(chip)
        found = dict(zip(table.names, table.rows[instr], strict=True))
        assert {name: found[name] for name in entries} == entries


def flatten(chip):
    return np.nan_to_num(np.concatenate([*features(chip).rows.values()]), nan=-1).tolist()


def list_mutants(chip):
    """The chip with each figure doubled, or given where it was left out."""

    def change(record, field):
        old = getattr(record, field)
        return replace(record, **{field: not old if isinstance(old, bool) else 2 * (old or 1 << 20)})

    for field in "cores", "clock":
        yield field, change(chip, field)
    placed = {operand.memory for instr in chip.instrs.values() for operand in instr.placed}
    for memory in chip.memories:
        for field in "size", "bandwidth", "latency", "per_core", *["is_ordered"] * (memory.name in placed):
            memories = tuple(change(one, field) if one == memory else one for one in chip.memories)
            yield f"{memory.name}.{field}", replace(chip, memories=memories)
    for name in chip.instrs:
        for field in "latency", "rate":
            yield f"{name}.{field}", replace(chip, costs={**chip.costs, name: change(chip.cost(name), field)})


@pytest.mark.parametrize(
    ("name", "instrs"),
    [
        ("vta", ("vta_gemm", "vta_reset", "vta_load_input", "vta_load_weights", "vta_store")),
        ("systolic16", ("",)),
        ("haswell", ("vfmadd",)),
        ("a100", ("wmma_16x16x16_f16", "dp4a_u8")),
    ],
)
def test_every_figure_of_a_description_shows(name, instrs):
    chip = load(name)
    chip = replace(chip, instrs={key: one for key, one in chip.instrs.items() if key.startswith(instrs)})
    unused = {operand.memory for one in load(name).instrs.values() if one.has_asm for operand in one.placed}
    chip = replace(chip, memories=tuple(memory for memory in chip.memories if memory.name not in unused))
    before = flatten(chip)
    assert [what for what, mutant in list_mutants(chip) if flatten(mutant) == before] == []


STAGED = """
use "unit.c"
memory far(size = 8 KiB, bandwidth = 4 B / cycle)
memory near(size = 1 KiB, bandwidth = 8 B / cycle)

instr bring(tile: i8[4, 8] @ far, source: i8[4, 8])
    does   tile[m, k] = source[m, k]
    config set_row(stride(source))
    emit   start(slot(tile), addr(source))
    wait   finish()

instr pass_on(tile: i8[4, 8] @ near, source: i8[4, 8] @ far)
    does tile[m, k] = source[m, k]
    emit pass_on(slot(tile), slot(source))

instr unit(y: i32[M], a: i8[4, 8] @ near, x: i8[M + 3, 8])
    any  1 <= M <= 8
    does
        let acc: i32[M]
        acc[m] += a[r, k] * x[m + r, k]
        y[m] = acc[m] >> 2
    emit unit(addr(y), slot(a), addr(x), stride(x), M)

chip staged
    target llvm(mtriple = "x86_64-linux-gnu")
    cost unit(rate = 1 / (8 + M) / cycle)
"""


def test_every_form_of_a_description_shows(tmp_path):
    def read(text):
        (tmp_path / "unit.hw").write_text(text)
        return flatten(tmp_path / "unit.hw")

    (tmp_path / "unit.c").touch()
    changes = {
        "8 KiB": "4 KiB",
        "4 B / cycle": "1 B / cycle",
        "8 B / cycle": "8 B / cycle, order = unit",
        "8 KiB,": "8 KiB, overlap = 0.5,",
        "    wait   finish()\n": "",
        "    config set_row(stride(source))\n": "    config set_row(stride(source))\n    enter open()\n",
        "source: i8[4, 8])": "source: i8[4, 8] aligned 32 B)",
        "x: i8[M + 3, 8]": "x: i8[M + 3, 8] aligned 64 B",
        " stride(x),": "",
        "1 <= M": "2 <= M",
        "(8 + M)": "(2 * M)",
        ">> 2": "/ 4",
        "    emit pass_on(slot(tile), slot(source))\n": "",
        '"x86_64-linux-gnu"': '"x86_64-linux-gnu", mcpu = "haswell"',
        "chip staged": "counter cycles\nchip staged",
    }
    before = read(STAGED)
    assert [old for old, new in changes.items() if read(STAGED.replace(old, new)) == before] == []
