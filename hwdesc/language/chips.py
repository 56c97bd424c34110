"""Checks `memory`, `counter` and the `chip` block. Resolving the target is left to `machine.loader`."""

import os
import re
from dataclasses import replace
from functools import partial
from itertools import chain

from hwdesc.errors import Error, Location
from hwdesc.language import attributes, syntax
from hwdesc.language.attributes import Reader, read_attributes
from hwdesc.language.instrs import feature_names
from hwdesc.language.namespace import DeclaredMemory, Namespace, Table
from hwdesc.language.report import Report, defined_twice, mistake
from hwdesc.language.scope import Scope
from hwdesc.language.sizes import Template, bind_sizes
from hwdesc.model import emit
from hwdesc.model.chip import ChipDeclaration, Cost, Counter, Instr, Memory, Target, Tool, Tools


def _scope(attribute: syntax.Attribute, scope: Scope) -> str:
    name, value, _ = attribute
    if not isinstance(value, syntax.String) or not re.fullmatch(r"\w+(\.\w+)*", value.text, re.ASCII):
        raise mistake("`scope` takes TVM's name for a memory", name.location, 'as in `scope = "shared"`')
    return value.text


def _base(attribute: syntax.Attribute, scope: Scope) -> syntax.Name | int:
    name, value, unit = attribute
    if isinstance(value, syntax.Name) and value.text not in scope.values and not unit:
        return value
    if unit or isinstance(value, syntax.String | list) or (address := scope.integer(value)) < 0:
        hint = "as in `base = tcm` or `base = 0x20000000`"
        raise mistake("`base` takes a C symbol, with no quotes, or an address", name.location, hint)
    return address


def _section(attribute: syntax.Attribute, scope: Scope) -> str:
    name, value, _ = attribute
    if not isinstance(value, syntax.String) or not re.fullmatch(r"\.?[A-Za-z_][\w.]*", value.text, re.ASCII):
        raise mistake(
            "`section` takes the name of a linker section", name.location, 'as in `section = ".tcm"`'
        )
    return value.text


_CHIP: dict[str, Reader] = {
    "cores": attributes.count,
    "clock": attributes.CLOCK,
    "timeout": attributes.TIMEOUT,
}
_COST: dict[str, Reader] = {
    "latency": attributes.LATENCY,
    "rate": attributes.RATE,
    "energy": attributes.ENERGY,
    "area": attributes.AREA,
}
_MEMORY: dict[str, Reader] = {
    "size": attributes.SIZE,
    "width": attributes.WIDTH,
    "bandwidth": attributes.BANDWIDTH,
    "latency": attributes.LATENCY,
    "per": attributes.Choice({"core": True, "chip": False}),
    "from": attributes.word,
    "scope": _scope,
    "base": _base,
    "order": attributes.Choice({"unit": True, "compiler": False}),
    "overlap": attributes.share,
    "section": _section,
    "holds": attributes.Choice({"weights": True}),
    "energy": attributes.ENERGY_OF_A_BYTE,
    "area": attributes.AREA,
}
ATTRIBUTES = {"chip": _CHIP, "cost": _COST, "memory": _MEMORY}  # by the keyword of their line


def define_memory(node: syntax.Memory, table: Table[DeclaredMemory], scope: Scope, report: Report) -> None:
    name, location = node.name
    values = read_attributes(node.attributes, _MEMORY, scope, report)
    source, base = values.pop("from", None), values.get("base")
    symbol = base if isinstance(base, syntax.Name) else None
    values |= {"base": symbol.text if symbol else base, "is_ordered": values.pop("order", False)}
    values["holds_weights"] = values.pop("holds", False)
    memory = Memory(name, per_core=values.pop("per", False), source=source and source.text, **values)
    if memory.section and memory.scope:
        report.add(
            mistake(f"TVM allocates `{name}`, which has a `scope`, so it takes no `section`", location)
        )
    elif memory.section and base is None:
        memory = replace(memory, base=memory.own_symbol)
    if memory.size and memory.width and memory.size % memory.width:
        message = f"the size of `{name}`, {memory.size} B, is no multiple of its width, {memory.width} B"
        report.add(mistake(message, location))
    if memory.scope and base is not None:
        report.add(mistake(f"TVM allocates `{name}`, which has a `scope`, so it takes no `base`", location))
    table.define(name, DeclaredMemory(memory, source, symbol), location)


def hierarchy(names: Namespace, report: Report) -> tuple[Memory, ...]:
    """A file's memories and its chip's, once every `from` names one of them and none leads in a circle."""
    table: Table[DeclaredMemory] = Table("memory", report)
    table.include(names.memories)
    table.include(names.chip_memories)
    sources = {name: source for name, (_, source, _) in table.sound.items() if source}
    for source in sources.values():
        if source.text not in table.values:
            report.add(names.scope.unknown("memory", source, table.values))
    for name in [name for name, declared in table.sound.items() if declared.memory.holds_weights][1:]:
        report.add(mistake("only one memory `holds` the weights", table.locations[name]))
    reached_from: dict[str, str] = {}
    for start in sources:
        name = start
        while name in sources and name not in reached_from:
            reached_from[name] = start
            name = sources[name].text
        if reached_from.get(name) == start:
            report.add(mistake(f"`from` leads from `{name}` back to itself", sources[name].location))
    return tuple(declared.memory for declared in table.sound.values())


def check_placements(names: Namespace, report: Report) -> None:
    """Every `@` of a whole description names one of its memories."""
    known = [*names.memories.values, *names.chip_memories.values]
    for memory in names.placements:
        if memory.text not in known:
            advice = f"declare it, as in `memory {memory.text}(size = 64 KiB)`"
            report.add(names.scope.unknown("memory", memory, known, advice))


def link_bases(names: Namespace, report: Report) -> dict[str, Instr]:
    """The instructions of a whole description, each with the C symbols at which its memories start."""
    memories = names.memories.sound | names.chip_memories.sound
    for _, _, symbol in memories.values():
        if symbol and not names.sources:
            report.add(
                names.scope.unknown("symbol", symbol, (), 'no C file is used; name one, as in `use "npu.c"`')
            )
    linked = {}
    for name, instr in names.instrs.sound.items():
        homes = {o.name: memories[o.memory] for o in instr.placed if instr.emit and o.memory in memories}
        with report.recovering():
            _check_addresses(instr, {operand: home.memory for operand, home in homes.items()})
            if home := homes.get(instr.written.name):
                _check_written(instr, home.memory)
        symbols = dict.fromkeys(home.symbol for home in homes.values() if home.symbol)
        bases = tuple(emit.Call("c", symbol.text, (), None, symbol.location) for symbol in symbols)
        linked[name] = replace(instr, bases=bases, sources=tuple(names.sources.values())) if bases else instr
    return linked


def _check_written(instr: Instr, home: Memory) -> None:
    """A call needs no slot for the only tile that its memory can hold."""
    written = instr.written
    is_named = any(
        isinstance(node, emit.Part | emit.Address | emit.Slot) and node.operand == written.name
        for node in instr.nodes
    )
    if not is_named and not (instr.calls and home.size == written.stored.bytes):
        hint = f"pass `slot({written.name})` to a call; only a memory of one tile's `size` needs none"
        raise mistake(f"`emit` never writes `{written.name}`", instr.location, hint)


def _check_addresses(instr: Instr, homes: dict[str, Memory]) -> None:
    for argument in (argument for call in instr.calls if call.kind == "c" for argument in call.arguments):
        if isinstance(argument, emit.Address) and (home := homes.get(argument.operand)) and home.base is None:
            message = f"`{argument.operand}` lives in `{home.name}`, so it has no address for C"
            hint = f"pass `slot({argument.operand})`, or give `{home.name}` a `base`"
            raise mistake(message, argument.location, hint)
    for name, home in homes.items():
        if home.section and home.base == home.own_symbol and not home.size:
            message = (
                f"`{name}` lives in `{home.name}`, which needs a `size` to be reserved in `{home.section}`"
            )
            raise mistake(message, instr.location)
        wanted = instr.operand(name).alignment or instr.operand(name).stored.dtype.bytes
        if isinstance(home.base, int) and home.base % wanted:
            message = f"`{name}` must be aligned to {wanted} B, and `{home.name}` starts at {home.base:#x}"
            raise mistake(message, instr.location)


def check_chip(node: syntax.Chip, names: Namespace, report: Report) -> ChipDeclaration:
    """The chip's memories go to `names.chip_memories`."""
    scope = names.scope
    values = read_attributes(node.attributes, _CHIP, scope, report)
    broken = [clause for clause in node.clauses if isinstance(clause, syntax.Broken)]
    for clause in node.clauses:
        if isinstance(clause, syntax.Memory):
            define_memory(clause, names.chip_memories, scope, report)
    for keyword, name in broken:
        if name and keyword in ("memory", None):
            names.chip_memories.values.setdefault(name, None)
            names.chip_memories.locations.setdefault(name, node.name.location)
    has = frozenset(feature_names(node.clauses, report))
    costs = _costs([clause for clause in node.clauses if isinstance(clause, syntax.Cost)], names, report)
    own = _only([_counter(c, names, report) for c in node.clauses if isinstance(c, syntax.Counter)], report)
    targets = [clause for clause in node.clauses if isinstance(clause, syntax.Target)]
    if not targets:
        if any(clause.keyword in ("target", None) for clause in broken):
            raise Error
        hint = 'name the processor, as in `target llvm(mtriple = "x86_64-linux-gnu", mcpu = "haswell")`'
        raise mistake(f"chip `{node.name.text}` has no `target`", node.name.location, hint)
    (kind, options), *others = targets
    for other in others:
        related = ("the first is here", kind.location)
        report.add(mistake("a chip has only one `target`", other.kind.location, related=related))
    target = Target(kind.text, read_attributes(options, attributes.option, scope, report))
    tools = _tools(node, kind, values.get("timeout"), names, report)
    cores, clock = values.get("cores"), values.get("clock")
    return ChipDeclaration(node.name.text, target, has, costs, cores, clock, kind.location, own, tools)


def _tools(
    node: syntax.Chip, kind: syntax.Name, timeout: float | None, names: Namespace, report: Report
) -> Tools | None:
    found: dict[str, Tool] = {}
    for keyword, arguments, location in (one for one in node.clauses if isinstance(one, syntax.Tool)):
        if first := found.get(keyword):
            related = ("the first is here", first.location or location)
            report.add(mistake(f"a chip has only one `{keyword}`", location, related=related))
        elif kind.text != "llvm":
            report.add(mistake(f"`{keyword}` needs an `llvm` target, not `{kind.text}`", location))
        if not arguments[0].text.strip():
            report.add(mistake(f"`{keyword}` starts with the name of a program", arguments[0].location))
        for text, place in arguments:
            if not text.isprintable():
                report.add(mistake("an argument holds only printable characters", place))
        found.setdefault(keyword, Tool(tuple(argument.text for argument in arguments), location))
    if not found:
        if timeout and not any(isinstance(clause, syntax.Broken) for clause in node.clauses):
            report.add(mistake("`timeout` limits a `runner`, and this chip has none", node.name.location))
        return None
    folder = os.path.dirname(os.path.abspath(node.name.location.file))
    return Tools(found.get("compiler"), found.get("runner"), tuple(names.sources.values()), folder, timeout)


def define_counter(node: syntax.Counter, names: Namespace, report: Report) -> None:
    names.counters.define(node.function.text, _counter(node, names, report), node.function.location)


def counter(names: Namespace, report: Report) -> Counter | None:
    """The chip's own, or else the one at the top of a file."""
    return (names.chip and names.chip.counter) or _only(list(names.counters.sound.values()), report)


def _counter(node: syntax.Counter, names: Namespace, report: Report) -> Counter:
    if not names.sources:
        advice = 'no C file is used; name one, as in `use "npu.c"`'
        report.add(names.scope.unknown("function", node.function, (), advice))
    return Counter(node.function.text, tuple(names.sources.values()), node.function.location)


def _only(counters: list[Counter], report: Report) -> Counter | None:
    for other in counters[1:]:
        related = ("the first is here", counters[0].location)
        report.add(mistake("a chip has only one `counter`", other.location, related=related))
    return counters[0] if counters else None


def _costs(nodes: list[syntax.Cost], names: Namespace, report: Report) -> dict[str, Cost]:
    """Costs by instruction. One that names a member of a family wins over the family's."""
    of_families: dict[str, Cost] = {}
    of_instrs: dict[str, Cost] = {}
    seen: dict[str, Location] = {}
    chosen = {one: values for family in names.families.values() for one, values in (family or {}).items()}
    for (name, location), written in nodes:
        costs = {}
        for one in [name] if name in names.instrs.values else names.families.get(name) or [name]:
            instr, scope = names.instrs.values.get(one), names.scope.binding(chosen.get(one, {}))
            costs[one] = replace(_check_cost(written, instr, scope, report), location=location)
        if seen.setdefault(name, location) is not location:
            report.add(defined_twice(f"the cost of `{name}`", location, seen[name]))
        elif name in names.instrs.values:
            of_instrs |= costs
        elif name in names.families:
            of_families |= _share_area(costs, nodes) if names.families[name] else {}
        elif not _may_be_in_a_broken_family(name, names):
            choices = chain(names.instrs.values, names.families)
            report.add(names.scope.unknown("instruction", syntax.Name(name, location), choices))
    return of_families | of_instrs


def _share_area(costs: dict[str, Cost], nodes: list[syntax.Cost]) -> dict[str, Cost]:
    """A family is one piece of hardware, so the members without a cost of their own divide its area."""
    members = max(len(costs.keys() - {name.text for name, _ in nodes}), 1)
    return {name: replace(cost, area=cost.area and cost.area / members) for name, cost in costs.items()}


def _check_cost(
    written: tuple[syntax.Attribute, ...], instr: Instr | None, scope: Scope, report: Report
) -> Cost:
    """That of the largest instance. Without an instruction, an unknown name may be one of its sizes."""
    sizes, failures = instr.sizes if instr else (), report.failures
    template = Template(partial(_read_cost, written), scope if instr else scope._replace(complete=False))
    largest = template.check(bind_sizes(template.scope, sizes), report)
    if not sizes or report.failures > failures:
        return largest
    with report.recovering():
        template.check_ends(sizes, report)
    return replace(largest, template=template)


def _read_cost(written: tuple[syntax.Attribute, ...], scope: Scope, report: Report) -> Cost:
    return Cost(**read_attributes(written, _COST, scope, report))


def _may_be_in_a_broken_family(name: str, names: Namespace) -> bool:
    stems = (name[:end] for end, character in enumerate(name) if character == "_")
    return any(names.families.get(stem, ()) is None for stem in stems)
