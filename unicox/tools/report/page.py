"""Lays out the page: a section for each setting, with its table and its figures."""

from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.resources import files
from statistics import median

from unicox.tools.report import charts, networks, table, units
from unicox.tools.report.markup import Content, Markup, tag
from unicox.tools.report.results import Section

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_LONGEST_ERROR = 2000


def draw_page(
    store_name: str, sections: Sequence[Section], models: Sequence[networks.CompiledModel] = ()
) -> str:
    return frame_page(
        f"{store_name}: unicox report",
        tag("header", tag("h1", "Tuning report"), tag("p", "unicox · ", tag("code", store_name))),
        _contents(sections) if len(sections) > 1 else None,
        map(networks.draw_section, models),
        (_section(section, f"section-{number}") for number, section in enumerate(sections, 1)),
        None
        if sections or models
        else tag("p", "The store is empty. ", tag("code", "unicox tune"), " fills it."),
    )


def read_style(*names: str) -> str:
    return "".join((files(__package__) / name).read_text(encoding="utf-8") for name in names)


def frame_page(title: str, *body: Content) -> str:
    """A whole document, which loads nothing and runs no script."""
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("title", title),
        tag("style", Markup(read_style("plot.css", "style.css"))),
    )
    return f"<!doctype html>\n{tag('html', head, tag('body', body), lang='en')}\n"


def _title(section: Section) -> Content:
    setting = section.setting
    return [
        f"{setting.chip}, {units.format_count(setting.threads, 'thread')}",
        f", only {setting.asked}" if setting.asked else None,
        table.badge("simulated", setting.simulated),
        table.badge("stale", section.stale),
    ]


def _contents(sections: Sequence[Section]) -> Markup:
    links = (
        tag(
            "a",
            tag("b", _title(section)),
            tag("small", f"{units.format_count(len(section.layers), 'layer')} on {section.setting.machine}"),
            href=f"#section-{number}",
        )
        for number, section in enumerate(sections, 1)
    )
    return tag("nav", links)


def _section(section: Section, anchor: str) -> Markup:
    setting = section.setting
    machine, description = tag("code", setting.machine), tag("code", setting.description[:8])
    where = ["Machine ", machine, ", description ", description, "."]
    parts: Content = [
        _totals(section),
        table.draw_layers(section),
        table.draw_notes(section),
        _figures(section),
    ]
    if section.stale:
        where.append(" A later run had another description, or another release's schedules.")
        parts = tag(
            "details", tag("summary", f"Show {units.format_count(len(section.layers), 'layer')}"), parts
        )
    return tag("section", tag("h2", _title(section)), tag("p", where), parts, id=anchor)


def _totals(section: Section) -> Markup:
    simulated, layers = section.setting.simulated, section.layers
    time, speed = section.time, section.speed
    timed, trials = sum(1 for layer in layers if layer.winner), sum(len(layer.attempts) for layer in layers)
    failed, totals = sum(len(layer.failed) for layer in layers), []
    if time:
        emulated = "; with emulated kernels" * any(layer.emulated for layer in layers)
        which = "all layers" if timed == len(layers) else f"{timed} of {len(layers)} layers"
        caption = f"{which}, each times its count{emulated}{units.LEFT_OUT * simulated}"
        totals.append((units.format_time(time, simulated), caption))
    if speed:
        totals.append((units.speed_unit(simulated)(speed), "over that time"))
    caption = f"of {units.format_count(len(layers), 'layer')}; {failed or 'none'} failed"
    totals.append((units.format_count(trials, "trial"), caption))
    return table.draw_totals(totals)


def _figures(section: Section) -> Iterator[Content]:
    if roofline := charts.draw_roofline(section):
        yield tag("h3", "Roofline")
        yield tag(
            "p",
            "Solid roofs are the instructions' peaks, and dashed ones each memory's bandwidth to one core, "
            "times the cores. Bandwidths are the chip file's, or for a host without one a "
            "library chip's; unknown ones are left out. Kernels are timed warm, so a layer that fits a "
            "cache can lie above the roofs of the memories beyond it.",
        )
        yield tag("div", roofline, class_="wide roofline")
    if curves := list(_curves(section)):
        yield tag("h3", "Best so far")
        yield tag(
            "p",
            "Each dot is a trial, and the ring is the winner. The best few are timed again in turns, so it "
            "need not be the lowest. ▴ is off the scale, and ✕ failed or was ruled out.",
        )
        yield _legend(section), tag("div", curves, class_="curves")
    if predictions := list(_predictions(section)):
        yield tag("h3", "Predicted against measured")
        yield tag(
            "p",
            "On the dashed line the two agree. The search measures only what the model ranks well, "
            "so these trials are no sample of the whole space.",
        )
        yield _legend(section), tag("div", predictions, class_="pair")
    if failures := list(_failures(section)):
        yield tag("h3", "Failed trials"), tag("dl", failures)


def _legend(section: Section) -> Markup:
    peaks = (peak for layer in section.layers if layer.facts for peak in layer.facts.peaks)
    emulated = {peak.instr for peak in peaks if peak.emulated}
    instrs: list[str | None] = [*section.instrs]
    if any(layer.winner and layer.instr is None for layer in section.layers):
        instrs.append(None)
    names = (tag("span", table.instruction(section, instr, instr in emulated)) for instr in instrs)
    return tag("div", names, class_="legend")


def _curves(section: Section) -> Iterator[Markup]:
    for number, layer in enumerate(section.layers, 1):
        if curve := charts.draw_best_so_far(section, layer):
            badge = table.badge("emulated", layer.emulated)
            caption = tag("span", f"{number} ", class_="dim"), layer.name, badge
            yield tag("figure", tag("figcaption", caption, title=layer.name), curve)


def _predictions(section: Section) -> Iterator[Markup]:
    if pairs := charts.absolute_pairs(section):
        ratio = units.number(median(pair.measured / pair.predicted for pair in pairs))
        caption = tag("b", "Times. "), f"The median trial took {ratio} times the cost model's estimate."
        yield tag("figure", tag("figcaption", caption), charts.draw_absolute(section, pairs))
    if pairs := charts.relative_pairs(section):
        loss = median(pair.measured for pair in pairs if pair.predicted == 1) - 1
        caption = (
            tag("b", "Ranking. "),
            f"The median first choice took {loss:.1%} longer than its layer's fastest.",
        )
        yield tag("figure", tag("figcaption", caption), charts.draw_relative(section, pairs))


def _failures(section: Section) -> Iterator[Content]:
    for layer in section.layers:
        counts = Counter((trial.instr or "plain code", trial.error or "") for trial in layer.failed)
        for (instr, error), count in counts.items():
            trials = units.format_count(count, "trial")
            yield tag("dt", tag("b", layer.name), f": {trials} with ", tag("code", instr))
            yield tag("dd", tag("pre", error[:_LONGEST_ERROR] + "…" * (len(error) > _LONGEST_ERROR)))
