"""`unicox show`: all that follows from a description. It compiles nothing."""

import shlex
from collections.abc import Iterator
from typing import Annotated, Any

import typer

import hwdesc
from hwdesc.model import Instr, Memory, Operand, forms, hierarchy
from unicox.cli import arguments, output

Row = dict[str, Any]


def show(
    chip: arguments.OneChip,
    only: Annotated[
        str | None, typer.Option("--instr", metavar="NAME", help="Show only this instruction.")
    ] = None,
    as_json: arguments.Json = False,
) -> None:
    """Show what was inferred from a description, such as types, axes and strides."""
    with output.report_errors(as_json, rows=[]):
        loaded = arguments.load_chip(chip)
        instrs = dict(loaded.instrs)
        if only is not None:
            known = {**loaded.instrs, **loaded.lacking}
            arguments.require(only, known, f"`{loaded.name}` has no instruction")
            instrs = {only: known[only]}
    facts, rows = _chip_row(loaded), [_instr_row(loaded, instr) for instr in instrs.values()]
    memories = [_memory_row(loaded, memory) for memory in loaded.memories]
    if as_json:
        output.print_json(chip=facts, memories=memories, rows=rows)
        return
    _print_block(f"chip {loaded.name}", _chip_lines(facts))
    if memories:
        keys = ["name", "role", "size", "width", "bandwidth", "latency", "per", "from"]
        header = ["memory", "role", "bytes", "width", "bytes a cycle", "latency", "per", "from"]
        output.print_table(header, ([_cell(m[key]) for key in keys] for m in memories), numbers=header[2:6])
        print()
    for row in rows:
        _print_block(f"instr {row['instr']}", _instr_lines(row))


def _chip_row(chip: "hwdesc.Chip") -> Row:
    from hwdesc.machine import host

    return {
        "name": chip.name,
        "target": {"kind": chip.target.kind, **chip.target.options},
        "cores": chip.cores,
        "clock": chip.clock,
        "counter": chip.counter and chip.counter.name,
        "compiler": chip.tools and chip.tools.compiler and chip.tools.compiler.arguments,
        "runner": chip.tools and chip.tools.runner and chip.tools.runner.arguments,
        "features": sorted(chip.features),
        "host_lacks": host.missing_features(host.stand_in(chip)),
        "lacking": list(chip.lacking),
    }


def _memory_row(chip: "hwdesc.Chip", memory: Memory) -> Row:
    *caches, main = hierarchy.levels(chip)
    roles = {cache.name: f"cache {level}" for level, cache in enumerate(caches, 1)} | {main.name: "main"}
    if registers := hierarchy.registers(chip):
        roles[registers.name] = "registers"
    return {
        "name": memory.name,
        "role": "placed" if memory in hierarchy.placed_memories(chip) else roles.get(memory.name, "unused"),
        **{figure: getattr(memory, figure) for figure in ("size", "width", "bandwidth", "latency")},
        "per": "core" if memory.per_core else "chip",
        "from": memory.source,
    }


def _instr_row(chip: "hwdesc.Chip", instr: Instr) -> Row:
    does = instr.does
    return {
        "instr": instr.name,
        "does": "; ".join(map(str, instr.statements)),
        "sizes": {size.name: [size.least, size.most] for size in instr.sizes},
        "type": does.dtype.name,
        "points": does.points,
        "operands": [_operand_row(instr, operand) for operand in instr.operands],
        "axes": [
            {"name": index, "extent": extent, "kind": "parallel" if index in does.parallel else "reduction"}
            for index, extent in does.extents.items()
        ],
        "forms": {form.name: str(form.does) for form in forms.instr_forms(instr)},
        "unregistered": forms.explain_absence(instr, chip),
        "config": [setting.name for setting in instr.config],
        "waits": bool(instr.wait),
        "needs": instr.needs,
        "unmet": [feature for feature in instr.needs if feature not in chip.features],
        "emulated": instr.emit is None,
        "calls": list(dict.fromkeys(call.name for call in instr.calls)),
        "latency": chip.cost(instr.name).latency,
        "rate": chip.cost(instr.name).rate,
    }


def _operand_row(instr: Instr, operand: Operand) -> Row:
    role = (
        "accumulated"
        if instr.statements[-1].combiner != "="
        else "updated"
        if instr.reads_written
        else "written"
    )
    return {
        "name": operand.name,
        "type": str(operand),
        "role": role if operand == instr.written else "read",
        "bytes": operand.bytes,
        "memory": operand.memory,
        "assumed": operand.assumed and [operand.assumed.low, operand.assumed.high],
        "strides": operand.strides if operand.memory else forms.Form(instr).strides(operand.name),
    }


def _chip_lines(chip: Row) -> Iterator[tuple[str, str]]:
    yield "target", ", ".join(f"{name} = {_cell(value)}" for name, value in chip["target"].items())
    yield "cores", _cell(chip["cores"]) or "unknown"
    yield "clock", f"{chip['clock'] / 1e9:g} GHz" if chip["clock"] else "unknown"
    yield "counter", _cell(chip["counter"])
    yield from ((tool, shlex.join(chip[tool] or ())) for tool in ("compiler", "runner"))
    yield "runs here", f"no: this machine lacks {_cell(chip['host_lacks'])}" if chip["host_lacks"] else "yes"
    yield "lacks", _cell(chip["lacking"])


def _instr_lines(row: Row) -> Iterator[tuple[str, str]]:
    yield "does", f"{row['does']}, in {row['type']}, at {row['points']} points"
    yield "axes", ", ".join(f"{axis['name']} < {axis['extent']} {axis['kind']}" for axis in row["axes"])
    yield "any", ", ".join(f"{least} <= {name} <= {most}" for name, (least, most) in row["sizes"].items())
    for operand in row["operands"]:
        strides = ", ".join(str(stride or "any") for stride in operand["strides"])
        assumed = f", assumed in {operand['assumed']}" if operand["assumed"] else ""
        layout = f"strides [{strides}]{assumed}"
        yield "operand", f"{operand['name']}: {operand['type']}, {operand['role']}, {layout}"
    for name, does in list(row["forms"].items())[1:]:
        yield "form", f"{name}: {does}"
    yield "in TVM", f"not registered: {row['unregistered']}" if row["unregistered"] else ""
    yield "needs", ", ".join(feature + " (unmet)" * (feature in row["unmet"]) for feature in row["needs"])
    yield "emit", "none, so it is emulated" if row["emulated"] else _cell(row["calls"]) or "arithmetic"
    yield "config", _cell(row["config"])
    yield "wait", "`emit` only starts the work" * row["waits"]
    yield "latency", f"{row['latency']:g} cycle" if row["latency"] else "unknown"
    yield "rate", f"{row['rate']:g} / cycle" if row["rate"] else "unknown"


def _print_block(title: str, lines: Iterator[tuple[str, str]]) -> None:
    for line in title, *(f"    {label:10}{text}" for label, text in lines if text), "":
        print(output.escape(line))


def _cell(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(value)
    return f"{value:g}" if isinstance(value, float) else str(value or "")
