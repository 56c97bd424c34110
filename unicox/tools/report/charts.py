"""The figures of a section. Each is `None` where the store has nothing to draw."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from math import atan2, cos, degrees, sin
from statistics import median
from typing import NamedTuple

from unicox.cost.models import STORED_NAMES
from unicox.measure.outcomes import Trial
from unicox.tools.report import units
from unicox.tools.report.markup import Markup, tag
from unicox.tools.report.plot import Axis, Plot, Point, dot, draw_label, path, text
from unicox.tools.report.results import Layer, Section

_COLORS = 6  # in the style sheet
_MOST_IN_KEY, _LONGEST_NAME = 32, 27
_MOST_NUMBERED = 99
_SLOWEST_SHOWN = 2  # times a layer's best, unless its first trial or its winner was slower


class Pair(NamedTuple):
    layer: Layer
    trial: Trial
    predicted: float
    measured: float


def color(section: Section, instr: str | None) -> str:
    return choose_color(section.instrs.index(instr)) if instr in section.instrs else "plain"


def choose_color(number: int) -> str:
    return f"c{number % _COLORS}"


def draw_roofline(section: Section) -> Markup | None:
    """Operations that a kernel skips count on neither axis, so a point's gap to its roof is its share."""
    unit = units.speed_unit(section.setting.simulated)
    points = {
        number: (
            layer.facts.operations * layer.busy / layer.facts.bytes,
            layer.speed * layer.busy / unit.size,
        )
        for number, layer in enumerate(section.layers, 1)
        if layer.facts and layer.speed
    }
    if not points:
        return None
    peaks = {(layer.peak / unit.size, layer.instr or ""): layer for layer in section.layers if layer.peak}
    slopes = {label: rate / unit.size for label, rate in _bandwidths(section)}
    top = max([peak for peak, _ in peaks] or [2 * y for _, y in points.values()])
    ridges = [top / slope / part for slope in slopes.values() for part in (1, 2)]
    heights = [top, top / 3, *(peak for peak, _ in peaks), *(y for _, y in points.values())]
    has_key = len(points) <= _MOST_IN_KEY
    plot = Plot(
        Axis.around(
            "operations per byte of inputs and output", [*ridges, *(x for x, _ in points.values())], 1.5
        ),
        Axis.around(unit.name, heights, 1.3),
        width=1080,
        height=max(400, 17 * len(points) * has_key + 30),
        aside=230 * has_key,
    )
    roofs = [_draw_slope(plot, label, slope, top) for label, slope in slopes.items()]
    below = 0.0
    for (peak, instr), layer in sorted(peaks.items(), key=lambda item: item[0], reverse=True):
        start = max(plot.x.low, peak / max(slopes.values())) if slopes else plot.x.low
        x, y = plot.at(plot.x.high, peak)
        below = max(y - 7, below + 14)
        label = f"{_shorten(instr)}: {'≥ ' * (layer.peak_factor > 1)}{unit(peak * unit.size)}"
        line = plot.line([(start, peak), (plot.x.high, peak)], "roof")
        roofs.append(tag("g", line, text(label, (x - 4, below), "label end"), class_=color(section, instr)))
    return plot.svg("Roofline", roofs, _draw_layers(section, plot, points))


def _bandwidths(section: Section) -> Iterator[tuple[str, float]]:
    """The label and the bytes in a unit of time of each memory, by the figures of the latest run."""
    known = [(layer.facts, layer.clock) for layer in section.layers if layer.facts and layer.clock]
    if known:
        facts, clock = max(known, key=lambda pair: pair[0].tuned)
        cores = max((peak.cores for peak in facts.peaks), default=section.setting.threads)
        for level in facts.levels:
            rate = level.bandwidth * cores * clock
            yield f"{_shorten(level.name)}: {units.bandwidth_unit(section.setting.simulated)(rate)}", rate


def _draw_slope(plot: Plot, label: str, slope: float, top: float) -> Markup:
    start = max(plot.x.low, plot.y.low / slope)
    (x0, y0), (x1, y1) = ends = plot.at(start, start * slope), plot.at(top / slope, top)
    angle = atan2(y1 - y0, x1 - x0)
    at = x0 + 30 * cos(angle) + 6 * sin(angle), y0 + 30 * sin(angle) - 6 * cos(angle)  # along it, and above
    words = text(label, at, "label", degrees(angle))
    return tag("g", path(ends, "roof dashed"), words, class_="plain")


def _draw_layers(section: Section, plot: Plot, points: dict[int, Point]) -> Iterator[Markup]:
    """Each layer's point, number and line of the key are one group, which lights up as a whole."""
    places = [plot.at(*point) for point in points.values()]
    spots = plot.place_labels(places) if len(places) <= _MOST_NUMBERED else []
    for row, (number, (x, y)) in enumerate(points.items()):
        layer, place = section.layers[number - 1], places[row]
        speed = f"{units.number(y)} {plot.y.title} at {units.number(x)} operations per byte"
        parts = [tag("title", f"{layer.name}\n{speed}")]
        if spots:
            parts += draw_label(str(number), place, spots[row])
        parts.append(dot(place, 4, "mark hollow" if layer.emulated else "mark"))
        if plot.aside:
            left, level = plot.width - plot.aside + 20, 22 + 17 * row
            parts.append(text(str(number), (left, level), "number end"))
            name = _shorten(layer.name, _LONGEST_NAME - 11 * layer.emulated) + " (emulated)" * layer.emulated
            parts.append(text(name, (left + 8, level), "key"))
        yield tag("g", parts, class_=f"layer {color(section, layer.instr)}")


def _shorten(name: str, most: int = _LONGEST_NAME) -> str:
    return name if len(name) <= most else f"{name[: most // 3]}…{name[most // 3 + 1 - most :]}"


def draw_best_so_far(section: Section, layer: Layer) -> Markup | None:
    if layer.winner is None:
        return None
    unit, good = units.time_unit(layer.winner.time, section.setting.simulated), set(layer.good)
    trials = dict(enumerate((attempt.trial for attempt in layer.attempts), 1))
    times = {number: trial.time / unit.size for number, trial in trials.items() if trial in good}
    least = min(times.values())
    near = (time for time in times.values() if time <= _SLOWEST_SHOWN * least)
    most = max(*near, next(iter(times.values())), layer.winner.time / unit.size, 1.1 * least)
    margin = (most - least) / 8
    plot = Plot(
        Axis("trial", 0.4, len(trials) + 0.6, whole=True),
        Axis(unit.name, max(0, least - margin), most + margin),
        width=260,
        height=160,
    )
    marks = []
    for number, trial in trials.items():
        kind, tip = color(section, trial.instr), f"trial {number}, {trial.instr or 'plain code'}: "
        tip += unit(trial.time) if number in times else trial.error or "its instruction gave a wrong result"
        if number in times and times[number] <= most:
            is_winner = trial == layer.winner
            at = plot.at(number, times[number])
            marks.append(
                dot(at, 4.5 if is_winner else 2.5, f"mark {'hollow' if is_winner else 'faint'} {kind}", tip)
            )
        else:
            x, y = plot.at(number, plot.y.high)
            sign = text("▴" if number in times else "✕", (x, y + 5), "sign middle")
            marks.append(tag("g", tag("title", tip), sign, class_=kind if number in times else "bad"))
    ends = [*list(times)[1:], len(trials)]
    steps = zip(times, ends, accumulate(times.values(), min), strict=True)
    curve = plot.line([(x, best) for start, end, best in steps for x in (start, end)], "curve")
    return plot.svg(f"Best time so far of {layer.name}", curve, marks)


def absolute_pairs(section: Section) -> list[Pair]:
    """The trials whose prediction is a time, with that in the section's unit."""
    pairs = []
    for layer in section.layers:
        scale = layer.facts and layer.facts.clock if layer.simulated else 1
        good = set(layer.good)
        pairs += [
            Pair(layer, attempt.trial, attempt.predicted * scale, attempt.trial.time)
            for attempt in layer.attempts
            if scale
            and attempt.predicted
            and attempt.model in STORED_NAMES.values()
            and attempt.trial in good
        ]
    return pairs


def relative_pairs(section: Section) -> list[Pair]:
    """Each cost over the least that the same model gave in that layer, and each time likewise."""
    pairs = []
    for layer in section.layers:
        good = set(layer.good)
        for model in dict.fromkeys(attempt.model for attempt in layer.attempts):
            own = {a.trial: a.predicted for a in layer.attempts if a.model == model and a.predicted}
            own = {trial: cost for trial, cost in own.items() if trial in good}
            if len(own) > 1:
                cheapest, fastest = min(own.values()), min(trial.time for trial in own)
                pairs += [Pair(layer, t, cost / cheapest, t.time / fastest) for t, cost in own.items()]
    return pairs


def draw_absolute(section: Section, pairs: Sequence[Pair]) -> Markup:
    unit = units.time_unit(median(pair.measured for pair in pairs), section.setting.simulated)
    times = [time / unit.size for pair in pairs for time in (pair.predicted, pair.measured)]
    x, y = (Axis.around(f"{what}, {unit.name}", times, 1.3) for what in ("predicted", "measured"))
    return _draw_scatter(section, pairs, unit, x, y)


def draw_relative(section: Section, pairs: Sequence[Pair]) -> Markup:
    x = Axis.around("predicted, relative to the layer's best", (pair.predicted for pair in pairs), 1.01)
    y = Axis.around("measured, relative to the layer's best", (pair.measured for pair in pairs), 1.03)
    return _draw_scatter(section, pairs, units.Unit("times the least", 1), x, y)


def _draw_scatter(section: Section, pairs: Sequence[Pair], unit: units.Unit, x: Axis, y: Axis) -> Markup:
    plot = Plot(x, y, width=520, height=400)
    marks = (
        dot(
            plot.at(predicted / unit.size, measured / unit.size),
            3,
            f"mark faint {color(section, trial.instr)}",
            f"{layer.name}\npredicted {unit(predicted)}, measured {unit(measured)}",
        )
        for layer, trial, predicted, measured in pairs
    )
    equal = plot.line([(end, end) for end in (max(x.low, y.low), min(x.high, y.high))], "roof dashed plain")
    return plot.svg("Predicted against measured", equal, marks)
