"""The shipped descriptions are complete and consistent. `test_library_walk.py` runs each `emit`."""

import pytest
from manual import list_blocks

from hwdesc import language, load
from hwdesc.machine import targets
from hwdesc.machine.loader import library_chips
from hwdesc.model import hierarchy

INSTRS = language.read_all(sorted((language.LIBRARY / "isa").glob("*.hw")), "library").instrs


@pytest.mark.parametrize("name", [name for name in INSTRS if name.startswith("vpmaddubsw")])
def test_assumptions_rule_out_saturation(name):
    a, b = (operand.values for operand in INSTRS[name].inputs)
    pairs = [2 * x * y for x in (a.low, a.high) for y in (b.low, b.high)]
    if sums := INSTRS[name].sums:
        assert dict(sums.runs) == {"k": 2} | ({"s": 2} if "twice" in name else {})
        pairs = sums.values.low, sums.values.high
    assert min(pairs) >= -(1 << 15) and max(pairs) < 1 << 15


@pytest.mark.parametrize("name", library_chips())
def test_a_chip_has_a_rate_for_all_that_it_computes(name):
    chip = load(name)
    assert chip.name == name and (chip.instrs or not chip.lacking)
    assert all(chip.cost(instr.name).rate for instr in chip.instrs.values() if instr.does.combiner != "=")


def can_be_a_host(name):
    return targets.architecture(load(name).target) in ("x86_64", "aarch64") and not load(name).counter


@pytest.mark.parametrize("name", list(filter(can_be_a_host, library_chips())))
def test_a_chip_that_a_host_can_resemble_is_complete(name):
    chip = load(name)
    is_generic = "mcpu" not in chip.target.options
    in_registers = [instr for instr in chip.instrs.values() if not any(o.memory for o in instr.operands)]
    for instr in (*in_registers, *(chip.lacking.values() if is_generic else ())):
        assert chip.cost(instr.name).rate and chip.cost(instr.name).latency, instr.name
    registers, (*caches, main) = hierarchy.registers(chip), hierarchy.levels(chip)
    assert registers.width == max(instr.written.bytes for instr in in_registers)
    sizes = [memory.size for memory in (registers, *caches)]
    assert len(caches) == 3 and sizes == sorted(sizes) and main.bandwidth < caches[0].bandwidth


def test_the_manuals_chip(tmp_path):
    (_, description), *_ = list_blocks("describe.md")
    (tmp_path / "mine.hw").write_text(description)
    assert "vpdpbusd_256" in load(tmp_path / "mine.hw").instrs
