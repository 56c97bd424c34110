"""A chip written back as `.hw` text."""

import tempfile
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

import hwdesc
from hwdesc import language
from hwdesc.machine import is_in_library, targets
from hwdesc.model import Chip, Memory
from unicox.learn.dataset import designs

_EXACT = 17  # digits
_NO_CODE = "described.c"  # an empty file, which stands for all C files


def format_block(chip: Chip, name: str, declared: Collection[str], digits: int = _EXACT) -> list[str]:
    """The lines of its `chip` block, without the memories that are `declared` elsewhere."""
    figures = [f"cores = {chip.cores}"] if chip.cores else []
    figures += [f"clock = {_format_number(chip.clock / 1e9, digits)} GHz"] if chip.clock else []
    clauses = (f"    {line}".rstrip() for line in _format_clauses(chip, declared, digits))
    return [f"chip {name}({', '.join(figures)})", *clauses]


def format_standalone(chip: Chip) -> str:
    """All that a cost model reads of a chip, in one text that needs at most the library, and no C file.

    It uses the library's files where they say it all, and otherwise quotes each instruction.
    """
    files = sorted({Path(instr.location.file) for instr in chip.instrs.values()})
    is_design = designs.find_family(chip.name) != chip.name
    if is_design or not all(is_in_library(instr) and not instr.sizes for instr in chip.instrs.values()):
        return _format_quoted(chip)
    used = [language.read_all([path], "") for path in files]
    memories = [memory for one in used for memory in one.memories]
    is_changed = any(chip.instrs.get(name, own) != own for one in used for name, own in one.instrs.items())
    if is_changed or not all(memory in chip.memories for memory in memories):
        return _format_quoted(chip)
    block = format_block(chip, "described", {memory.name for memory in memories})
    return "\n".join([*(f'use "{path.name}"' for path in files), *block]).rstrip() + "\n"


def _format_quoted(chip: Chip) -> str:
    """It needs no other `.hw` file, so a change to the library leaves it as it was measured."""
    lines = [f'use "{_NO_CODE}"', *(f"param {name} = {value}" for name, value in chip.params.items())]
    for location in dict.fromkeys(instr.location for instr in chip.instrs.values()):
        lines += language.quote(location)
    sized = {name: cost.location for name, cost in chip.costs.items() if cost.template and cost.location}
    sized = {name: location for name, location in sized.items() if name in chip.instrs}
    others = replace(chip, instrs={name: one for name, one in chip.instrs.items() if name not in sized})
    lines += format_block(others, "described", ())
    lines += [f"    {language.quote(location)[0]}" for location in dict.fromkeys(sized.values())]
    return "\n".join(lines).rstrip() + "\n"


def parse_chip(text: str) -> Chip:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, _NO_CODE).touch()
        path = Path(folder, "described.hw")
        path.write_text(text, encoding="utf-8")
        return hwdesc.load(path)


def _format_clauses(chip: Chip, declared: Collection[str], digits: int) -> Iterator[str]:
    options = (
        f"{name.replace('-', '_')} = {_format_option(value)}" for name, value in chip.target.options.items()
    )
    yield f"target {chip.target.kind}({', '.join(options)})"
    for feature in sorted(chip.features - targets.features_of(chip.target)):
        yield f'has "{feature}"'
    yield ""
    for memory in chip.memories:
        if memory.name not in declared:
            yield f"memory {memory.name}({', '.join(_format_attributes(memory, digits))})"
    yield ""
    for name in chip.instrs:
        cost = chip.cost(name)
        known = [f"latency = {_format_number(cost.latency, digits)} cycle"] if cost.latency else []
        known += [f"rate = {_format_number(cost.rate, digits)} / cycle"] if cost.rate else []
        yield f"cost {name}({', '.join(known)})" if known else f"# {name} was not measured."


def _format_attributes(memory: Memory, digits: int) -> Iterator[str]:
    if memory.size:
        yield f"size = {memory.size} B" if memory.size % 1024 else f"size = {memory.size // 1024} KiB"
    if memory.width:
        yield f"width = {memory.width} B"
    if memory.bandwidth:
        yield f"bandwidth = {_format_number(memory.bandwidth, digits)} B / cycle"
    if memory.latency:
        yield f"latency = {_format_number(memory.latency, digits)} cycle"
    if memory.per_core:
        yield "per = core"
    if memory.source:
        yield f"from = {memory.source}"
    if memory.scope:
        yield f'scope = "{memory.scope}"'
    if memory.base is not None:
        yield f"base = {memory.base}"
    if memory.is_ordered:
        yield "order = unit"
    if memory.overlap != 1:
        yield f"overlap = {_format_number(memory.overlap, digits)}"
    if memory.holds_weights:
        yield "holds = weights"


def _format_option(value: str | int | tuple[str, ...]) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_format_option, value))}]"
    return f'"{value}"' if isinstance(value, str) else str(value)


def _format_number(value: float, digits: int) -> str:
    return repr(float(f"{value:.{digits}g}")).removesuffix(".0")
