"""`unicox report`: one self-contained HTML page from a store, which it only reads."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from unicox.cli import arguments, destinations, output

if TYPE_CHECKING:
    from unicox.tools.report.results import Layer, Section


def report(
    store: Annotated[Path | None, typer.Option(metavar="PATH", help=arguments.STORE_HELP)] = None,
    path: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="FILE.html", help="The page to write.")
    ] = None,
    as_json: arguments.Json = False,
) -> None:
    """Write an HTML page of the tuning results in a store."""
    from unicox.tools.report import networks, page, reading
    from unicox.tuner import store as stores

    with output.report_errors(as_json, rows=[]):
        source = stores.locate(store)
        _check(source, path, as_json)
        sections, models = reading.read(source), networks.read(source)
        if path:
            destinations.write_text(path, page.draw_page(source.name, sections, models))
    rows = [_row(section, layer) for section in sections for layer in section.layers]
    if as_json:
        output.print_json(rows=rows)
    if path:
        also = f" and {output.format_count(len(models), 'model')}" if models else ""
        output.say(f"wrote {output.format_count(len(rows), 'layer')}{also} to {path}")


def _check(store: Path, path: Path | None, as_json: bool) -> None:
    if path is None and not as_json:
        raise output.BadCall("name the page with -o FILE.html, or ask for --json")
    if path and path.suffix.lower() not in (".html", ".htm"):  # this also protects a description
        raise output.BadCall(f"`{path}` should end in .html")
    if not os.path.isfile(store):
        raise output.BadCall(f"there is no store `{store}`; `unicox tune` makes one")
    if path:
        destinations.check_distinct(path, store, "store")
        destinations.check_file(path)


def _row(section: "Section", layer: "Layer") -> dict[str, Any]:
    setting, facts, winner, stated = section.setting, layer.facts, layer.winner, layer.stated_peak
    seconds, cycles = (winner.seconds, winner.cycles) if winner else (None, None)
    if cycles and facts and facts.clock:
        seconds = cycles / facts.clock
    source = None
    if layer.peak and stated:
        source = "generic" if stated.generic else "library" if stated.borrowed else "chip"
    return {
        "workload": layer.names[0],
        "names": layer.names,
        "count": layer.count,
        "chip": setting.chip,
        "machine": setting.machine,
        "threads": setting.threads,
        "asked": setting.asked or None,
        "stale": section.stale,
        "instr": layer.instr,
        "seconds": seconds,
        "cycles": cycles,
        "simulated": setting.simulated,
        "emulated": layer.emulated if facts else None,
        "operations": facts and facts.operations,
        "bytes": facts and facts.bytes,
        "share": layer.share,
        "peak_source": source,
        "peak_raised": layer.peak_factor > 1,
        "bound": layer.choice and layer.choice.bound,
        "trials": len(layer.attempts),
        "failed": len(layer.failed),
    }
