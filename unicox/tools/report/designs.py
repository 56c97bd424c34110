"""The page of an exploration: the front, what bounds each design, and a table. Or the front alone, as SVG."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from unicox.estimator.designs import Design
from unicox.estimator.rows import count_bounds
from unicox.tools.report import charts, table, units
from unicox.tools.report.markup import Content, Markup, tag
from unicox.tools.report.page import frame_page, read_style
from unicox.tools.report.plot import Axis, Plot, dot, draw_label, path, text

_MOST_NUMBERED = 30
_SIDE = 300  # of each plot in a chart
_LINE, _LETTER = 17, 6.5  # the height of a line of text, and the width of a letter
_MEANINGS = {
    "issue": "the instruction's rate",
    "latency": "the instruction's latency",
    "transfers": "moving tiles",
    "stalls": "transfers that nothing overlaps",
    "copies": "the processor's packing and other operators",
    "write-back": "the processor's epilogue",
}


class _Cost(NamedTuple):
    """What a design pays for its speed, in a unit that the `title` names."""

    title: str
    read: Callable[[Design], float]


_AREA = _Cost("area, mm²", lambda design: design.area or 0)
_ENERGY = _Cost("energy, µJ", lambda design: (design.joules or 0) * 1e6)
_PEAK = _Cost("peak, multiply-adds a cycle", lambda design: design.peak or 0)
_MEMORY = _Cost("memories, KiB", lambda design: (design.memory_bytes or 0) / 1024)


def draw_designs(subject: str, chip: str, designs: Sequence[Design]) -> str:
    title = ["unicox · ", tag("code", subject), " on ", tag("code", chip)]
    parts = _Page(designs).draw() if any(design.cycles for design in designs) else None
    return frame_page(
        f"{subject} on {chip}: designs",
        tag("header", tag("h1", "Designs"), tag("p", title)),
        tag("section", parts, _draw_misfits(designs)),
    )


def draw_chart(subject: str, chip: str, designs: Sequence[Design]) -> str:
    """Draw a standalone SVG file: time against each cost, and beside that the designs on the front."""
    page = _Page(designs) if any(design.cycles for design in designs) else None
    plots = [page.draw_front(cost, _SIDE, _SIDE) for cost in page.costs] if page else []
    lines = [(f"{subject} on {chip}", "key"), *(page.list_key() if page else [("No design fits.", "title")])]
    left = _SIDE * len(plots) + 10
    width = round(left + _LETTER * max(len(words) for words, _ in lines))
    height = max(_SIDE, _LINE * (len(lines) + 1))
    return tag(
        "svg",
        tag("style", Markup(_resolve_colors(read_style("plot.css")))),
        tag("rect", width=width, height=height, class_="paper"),
        (tag("svg", plot, x=_SIDE * at, width=_SIDE, height=_SIDE) for at, plot in enumerate(plots)),
        (text(words, (left, _LINE * (at + 1.3)), kind) for at, (words, kind) in enumerate(lines)),
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"0 0 {width} {height}",
        class_="chart",
    )


def _resolve_colors(style: str) -> str:
    """Write out the light theme's colors, since most programs that open SVG files ignore CSS variables."""
    colors = dict(reversed(re.findall(r"--(\w+): (#\w+)", style))) | {"own": "currentColor"}
    style = style.replace("--own:", "color:")
    return re.sub(r"var\(--(\w+)\)", lambda found: colors.get(found[1], found[0]), style)


class _Page:
    """The designs that fit, fastest first. Those on the front have a number."""

    def __init__(self, designs: Sequence[Design]) -> None:
        self.total = len(designs)
        self.designs = sorted((design for design in designs if design.cycles), key=lambda one: one.costs)
        front = (design for design in self.designs if design.pareto)
        self.numbers = {id(design): number for number, design in enumerate(front, 1)}
        first = self.designs[0]
        self.unit = units.time_unit(first.seconds, False) if first.seconds else units.Unit("cycles", 1)
        costs = [*([_AREA] if first.area else [_PEAK, _MEMORY]), _ENERGY]
        self.costs = [cost for cost in costs if all(map(cost.read, self.designs))]
        shares = count_bounds([row for design in self.designs for row in design.rows])
        self.colors = {bound: charts.choose_color(at) for at, (bound, _) in enumerate(shares.most_common())}

    def draw(self) -> Iterator[Content]:
        fastest = self.designs[0]
        yield table.draw_totals(
            [
                (units.format_count(self.total, "design"), f"{len(self.designs):,} of which fit"),
                (f"{len(self.numbers):,} on the front", "which no other beats in every way"),
                (self.unit(fastest.time), f"estimated for the fastest: {_name(fastest)}"),
            ]
        )
        yield tag("h3", "The front")
        yield tag(
            "p",
            "Each dot is a design, in the color of what bounds most of its cycles. Numbered ones are on the "
            "front. The line is the least time for each cost. Times include the processor's work.",
        )
        pairs = ((_explain(bound), color) for bound, color in self.colors.items())
        yield tag(
            "div", (tag("span", name, class_=f"swatch {color}") for name, color in pairs), class_="legend"
        )
        yield tag("div", (tag("figure", self.draw_front(cost)) for cost in self.costs), class_="pair")
        yield tag("h3", "What bounds each design")
        yield tag("p", "A bar is a design's cycles, divided among its layers by what bounds each.")
        yield self._draw_table()

    def list_key(self) -> Iterator[tuple[str, str]]:
        """Yield each line of a chart's key with its style: the bounds' colors, then the numbered designs."""
        yield "Each design is a dot, colored by its bottleneck:", "title"
        for bound in dict.fromkeys(design.bound or "" for design in self.designs):
            yield f"● {_explain(bound)}", f"sign {self.colors[bound]}"
        yield "The Pareto front:", "title"
        for design in [design for design in self.designs if design.pareto][:_MOST_NUMBERED]:
            yield f"{self.numbers[id(design)]}: {_name(design)}", f"sign {self.colors[design.bound or '']}"

    def draw_front(self, cost: _Cost, width: int = 520, height: int = 380) -> Markup:
        points = [(cost.read(design), design.time / self.unit.size) for design in self.designs]
        across = Axis.around(cost.title, (x for x, _ in points), 1.3)
        up = Axis.around(f"estimated time, {self.unit.name}", (y for _, y in points), 1.3)
        plot, steps = Plot(across, up, width, height), list[tuple[float, float]]()
        for x, y in sorted(points):
            if not steps or y < steps[-1][1]:
                steps += [*((x, level) for _, level in steps[-1:]), (x, y)]
        places = [plot.at(*point) for point in points]
        front = [at for at, design in enumerate(self.designs) if design.pareto][:_MOST_NUMBERED]
        spots = dict(zip(front, plot.place_labels([places[at] for at in front]), strict=True))
        marks = []
        for at, design in sorted(enumerate(self.designs), key=lambda pair: pair[1].pareto):
            tip = f"{_name(design)}\n{self.unit(design.time)}, bound by {design.bound}"
            label = draw_label(str(self.numbers[id(design)]), places[at], spots[at]) if at in spots else None
            mark = (
                dot(places[at], 4.5, "mark", tip)
                if design.pareto
                else dot(places[at], 2.5, "mark faint", tip)
            )
            marks.append(tag("g", label, mark, class_=self.colors[design.bound or ""]))
        line = path((plot.at(*point) for point in [*steps, (across.high, steps[-1][1])]), "curve dashed")
        return plot.svg(f"Time against {cost.title}", line, marks)

    def _draw_table(self) -> Markup:
        first, is_measured = self.designs[0], any(one.measured_cycles for one in self.designs)
        titles = [
            *first.params,
            f"time, {self.unit.name}",
            *["unit cycles"] * (first.unit_cycles is not None),
        ]
        titles += [*["simulated"] * is_measured, *(cost.title for cost in self.costs), "coverage"]
        head = tag("th", "front"), (tag("th", title, class_="figure") for title in titles), tag("th", "bound")
        rows = (self._draw_row(design, is_measured) for design in self.designs)
        return tag(
            "div", tag("table", tag("thead", tag("tr", head)), tag("tbody", rows)), class_="wide designs"
        )

    def _draw_row(self, design: Design, is_measured: bool) -> Markup:
        figures = [*map(str, design.params.values()), self.unit.number(design.time)]
        figures += [] if design.unit_cycles is None else [f"{design.unit_cycles:,}"]
        if is_measured:
            figures.append(f"{design.measured_cycles:,}" if design.measured_cycles else design.reason or "")
        figures += [units.number(cost.read(design)) for cost in self.costs]
        figures.append("" if design.coverage is None else units.format_percent(design.coverage))
        shares = count_bounds(design.rows)
        parts = (
            tag("span", class_=color, style=f"width: {shares[bound] / shares.total():.1%}", title=bound)
            for bound, color in self.colors.items()
            if shares[bound]
        )
        return tag(
            "tr",
            tag("td", tag("b", str(self.numbers[id(design)])) if design.pareto else None),
            (tag("td", figure, class_="figure") for figure in figures),
            tag("td", tag("span", parts, class_="bar stacked"), f" {design.bound}"),
        )


def _draw_misfits(designs: Sequence[Design]) -> Iterator[Content]:
    if misfits := [design for design in designs if not design.cycles]:
        yield tag("h3", "Designs that don't fit")
        yield tag("dl", ((tag("dt", tag("b", _name(one))), tag("dd", one.reason)) for one in misfits))


def _explain(bound: str) -> str:
    return f"{bound}: {_MEANINGS[bound]}" if bound in _MEANINGS else bound


def _name(design: Design) -> str:
    return ", ".join(f"{name} = {value}" for name, value in design.params.items()) or "as written"
