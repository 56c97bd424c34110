"""The compiled models of a store, and for each a table of what became of its operators."""

import json
from dataclasses import dataclass
from pathlib import Path

import msgspec

import hwdesc
from unicox.runtime.files import Count
from unicox.runtime.operators import Operator, coverage, shares
from unicox.tools.report import table, units
from unicox.tools.report.markup import Content, Markup, tag
from unicox.tuner import store

_COLUMNS = {
    "Operator": "words",
    "Kind": None,
    "Instruction, or the reason for none": "words",
    "Multiply-adds": "figure",
    "Time": "figure",
    "Share of the time": None,
}


@dataclass(frozen=True)
class CompiledModel:
    name: str
    chip: str
    machine: str
    threads: Count
    operators: tuple[Operator, ...]


def read(path: Path) -> list[CompiledModel]:
    try:
        return [
            msgspec.convert({**row, "operators": json.loads(row["operators"])}, CompiledModel)
            for row in store.read_tables(path)["networks"]
        ]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise hwdesc.Error(f"can't use store `{path}`: it is damaged: {error}") from None


def draw_section(model: CompiledModel) -> Markup:
    operators, simulated = model.operators, any(row.cycles for row in model.operators)
    total, covered = sum(row.cycles or row.seconds or 0 for row in operators), coverage(operators)
    time = units.format_time(total, simulated) if total else "Not run"
    served = "None" if covered is None else f"{covered:.1%}"
    totals = [
        (time, units.format_count(len(operators), "kernel") + units.LEFT_OUT * simulated),
        (served, "of the multiply-adds run on a described instruction"),
    ]
    rows = map(_cells, operators, shares(operators))
    machine = tag("code", model.machine)
    title = f"{model.name} on {model.chip}, {units.format_count(model.threads, 'thread')}"
    return tag(
        "section",
        tag("h2", title, table.badge("simulated", simulated)),
        tag("p", "Compiled on machine ", machine, ". Each kernel is timed within a whole run."),
        table.draw_totals(totals),
        table.draw_table(list(_COLUMNS.items()), rows),
    )


def _cells(row: Operator, share: float | None) -> list[Content]:
    fused = "\n".join(" ".join(reversed(pair)) for pair in row.fused)
    instr = [tag("code", row.format_instrs()), table.badge("emulated", row.emulated)]
    time = row.cycles or row.seconds
    return [
        tag("details", tag("summary", row.name), tag("pre", fused or "nothing is fused")),
        [row.kind, tag("span", f" +{len(row.fused)}", class_="dim") if row.fused else None],
        instr if row.instr else tag("span", table.mark_code(row.reason or ""), class_="dim"),
        f"{row.multiply_adds:,}" if row.multiply_adds else None,
        units.format_time(time, row.cycles is not None) if time else None,
        None if share is None else table.draw_share(share, "c0" if row.instr else "plain"),
    ]
