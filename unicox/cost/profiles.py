"""A summary as one row of numbers, its *profile*, which takes a fraction of its tokens' time to make.

Values are log2(1 + x), as in tokens, and a profile is a sequence of one token. The `OF_A_CHIP` columns come
from the hardware features of the kernel's instruction, so they are alike for all of its schedules.
`spec/summaries.md` defines the columns.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

import hwdesc
from hwdesc.feature_table import FeatureTable
from hwdesc.machine import targets
from hwdesc.model import Chip, Instr
from unicox.cost.analytical import AnalyticalModel, compute_crowding, count_rows, traffic
from unicox.cost.tokens import Tokens, find_called
from unicox.schedule import plain
from unicox.summary import Access, Compute, Nest, Summary

Row = defaultdict[str, float]

_SCHEMA = 1
_ARRAYS = "narrow", "wide", "stored"  # the step's inputs with the least and the largest tile, and the result
_MOVES = "doubled", "single", "start", "end"  # transfers of inputs, and those before and after a block
_CACHES = "cache1", "cache2", "last_cache"
_OF_AN_ARRAY = (
    *("runs", "times", "tile_bytes", "contiguous", "stride", "stride_alignment"),
    *("footprint", "whole_footprint", "is_prefetched", "is_widened", "rows"),
)
_OF_AN_INSTR = (
    *("parallel.points", "reduction.points", "compute.is_float", "input1.bits", "cost.latency"),
    *("cost.accumulators", "form.steps", "form.sizes", "form.is_emulated", "output.is_placed"),
    *("target.is_counted", "target.is_gpu"),
)
_OF_A_PROCESSOR = (
    *("registers.count", "registers.width", "cache1.size", "cache1.bandwidth", "cache2.bandwidth"),
    *("output.is_addressed", "target.is_bare", "target.is_narrow"),
)
_OF_A_ROUTE = tuple(
    f"{operand}.{entry}"
    for operand in ("output", "input1", "input2")
    for entry in ("memory_tiles", "route_balance", "route_latency", "route_overlap")
)
OF_A_CHIP = tuple(
    f"hardware.{name}" for name in (*_OF_AN_INSTR, *_OF_A_PROCESSOR, *_OF_A_ROUTE, "is_guessed", "is_x86")
)
COLUMNS = (
    *("threads", "accumulators", "steps", "blocks", "call.runs", "step.runs", "block.runs", "partial.runs"),
    *("epilogue.runs", "sweeps", "sweep.runs", "sweep.scalar.runs", "sweep.operation.runs", "sweep.bytes"),
    *(f"{array}.{name}" for array in _ARRAYS for name in _OF_AN_ARRAY),
    *(f"{move}.{name}" for move in _MOVES for name in ("runs", "times")),
    "end.is_doubled",
    *(f"hardware.{name}.cycles" for name in ("issue", "latency", "loads", "call", "route", *_MOVES)),
    *(f"hardware.{name}" for name in ("registers_free", "registers_over", "latency_hidden", "crowding")),
    *(f"hardware.{array}.{cache}.cycles" for array in _ARRAYS for cache in _CACHES),
    *(f"hardware.{name}.used" for name in ("narrow", "wide", "block", "whole")),
    *OF_A_CHIP,
    "hardware.estimate",
)
_PLACES = {name: place for place, name in enumerate(COLUMNS)}


def encode(summaries: Iterable[Summary], chip: Chip) -> Tokens:
    encoder, listed = _encoder(chip), list(summaries)
    values = np.zeros((len(listed), len(COLUMNS)), np.float32)
    for own, summary in zip(values, listed, strict=True):
        encoder.fill(own, summary)
    return _as_tokens(values)


def describe_instrs(chip: Chip, names: Sequence[str | None]) -> Tokens:
    """The `OF_A_CHIP` columns of the kernels of each instruction. `None` is plain code."""
    return _as_tokens(np.array([_encoder(chip).describe(name).row for name in names])).only(OF_A_CHIP)


def find_instr(summary: Summary, chip: Chip) -> Instr | None:
    """The one that a profile is about: that of the nest with most calls."""
    return _find_main(summary, chip)[1]


def _find_main(summary: Summary, chip: Chip) -> tuple[Nest | None, Instr | None]:
    main = max((nest for nest in summary.nests if nest.call), key=lambda nest: nest.runs[-1], default=None)
    name = main.call.instr if main and main.call else None
    return main, find_called(chip, name) if name and name != plain.NAME else None


def _as_tokens(values: np.ndarray) -> Tokens:
    return Tokens(_SCHEMA, COLUMNS, np.log2(1 + values)[:, None], np.ones((len(values), 1), bool))


class _Described(NamedTuple):
    """An instruction's `OF_A_CHIP` columns, and the cycles that its first input takes to start arriving."""

    row: np.ndarray
    route_latency: float


class _Encoder:
    def __init__(self, chip: Chip) -> None:
        self._chip, self._analytical = chip, AnalyticalModel.from_chip(chip)
        self._figures = self._analytical.figures
        self._described: dict[str | None, _Described] = {}

    def fill(self, values: np.ndarray, summary: Summary) -> None:
        estimate = self._analytical.estimate(summary)
        row: Row = defaultdict(float, {"hardware.estimate": estimate.cycles / estimate.penalty})
        main, instr = _find_main(summary, self._chip)
        described = self.describe(instr.name if instr else None)
        values[:] = described.row
        if main and main.call:
            self._count_calls(row, main, main.call, instr)
            self._count_transfers(row, main, described.route_latency)
        if not self._chip.counter:  # which wouldn't see the processor's work
            for nest in (nest for nest in summary.nests if not nest.call):
                _count_sweep(row, nest)
            if main and main.call:
                self._count_accesses(row, main, instr, summary)
        values[[_PLACES[name] for name in row]] = list(row.values())

    @cached_property
    def _table(self) -> FeatureTable:
        return hwdesc.features(self._chip, schema=2)

    def describe(self, name: str | None) -> _Described:
        """What is unknown is 0, which no known figure is."""
        if name not in self._described:
            chip, row = self._chip, np.zeros(len(COLUMNS), np.float32)
            known = (
                dict(zip(self._table.names, np.nan_to_num(self._table.rows[name]), strict=True))
                if name
                else {}
            )
            read = [*_OF_AN_INSTR, *(() if chip.counter else _OF_A_PROCESSOR)]
            read += _OF_A_ROUTE if known.get("output.is_placed") else ()
            own = {entry: known.get(entry, 0) for entry in read}
            own["is_guessed"] = not known.get("cost.rate")
            own["is_x86"] = not chip.counter and targets.architecture(chip.target) == "x86_64"
            row[[_PLACES[f"hardware.{entry}"] for entry in own]] = list(own.values())
            self._described[name] = _Described(row, own.get("input1.route_latency", 0))
        return self._described[name]

    def _count_calls(self, row: Row, nest: Nest, call: Compute, instr: Instr | None) -> None:
        runs, loops = nest.runs, nest.loops
        steps = loops[-2].extent if loops[-2].reduction else 1
        row["threads"], row["accumulators"], row["steps"] = loops[0].extent - 1, loops[-1].extent, steps
        row["call.runs"], row["step.runs"] = runs[-1] * call.times, runs[-2]
        row["blocks"] = row["block.runs"] = runs[-2] / steps
        if instr:
            issue = self._figures.issue(instr)
            row["hardware.call.cycles"] = 1 / issue.rate
            row["hardware.issue.cycles"] = row["call.runs"] / issue.rate
            row["hardware.latency.cycles"] = runs[-2] * issue.latency
            row["hardware.latency_hidden"] = loops[-1].extent / (issue.latency * issue.rate)

    def _count_transfers(self, row: Row, nest: Nest, route_latency: float) -> None:
        runs = nest.runs
        for transfer in nest.transfers:
            if transfer.of_results:
                move = "start" if transfer.kind == "load" else "end"
                row["end.is_doubled"] = transfer.doubled
            else:
                move = "doubled" if transfer.doubled else "single"
            calls = runs[transfer.depth] * transfer.times
            row[f"{move}.runs"] += calls
            row[f"{move}.times"] += transfer.times
            row[f"hardware.{move}.cycles"] += (
                calls / self._figures.issue(find_called(self._chip, transfer.instr)).rate
            )
        row["hardware.route.cycles"] = runs[-2] * route_latency

    def _count_accesses(self, row: Row, nest: Nest, instr: Instr | None, summary: Summary) -> None:
        figures, runs, step = self._figures, nest.runs, len(nest.loops) - 2
        accesses = [access for access in nest.accesses if not access.reread]
        inputs = sorted(
            (access for access in accesses if access.kind == "load" and access.depth == step),
            key=lambda access: (access.tile_bytes, access.times),
        )
        stored = max((a for a in accesses if a.kind == "store"), key=lambda a: a.touched[0], default=None)
        named = dict(zip(_ARRAYS, [*inputs[:1], *inputs[-1:]], strict=False)) | (
            {"stored": stored} if stored else {}
        )
        for array, access in named.items():
            _describe_access(row, array, access, runs)
        for other in nest.behaviours:
            if type(other) is Compute and not other.instr:
                row["epilogue.runs"] += runs[other.depth] * other.times * other.operations
            elif type(other) is Access and other.reread:
                row["partial.runs"] += runs[other.depth] * other.times
        first, second = figures.levels[0], figures.levels[:2][-1]
        loads = sum(access.times * figures.vectors(access.tile_bytes) for access in inputs)
        row["hardware.loads.cycles"] = runs[-2] * loads * figures.width / first.bandwidth
        row["hardware.crowding"] = max((compute_crowding(a, nest, first.size) for a in inputs), default=0)
        if instr and inputs:
            tiles = [(int(access.times), access.tile_bytes) for access in inputs]
            free = figures.registers - figures.live(instr, round(nest.loops[-1].extent), tiles)
            row["hardware.registers_free"], row["hardware.registers_over"] = max(free, 0), max(-free, 0)
        resident = sum(a.touched[0] for one in summary.nests for a in one.accesses if not a.reread)
        row["hardware.narrow.used"] = row["narrow.footprint"] / first.size
        row["hardware.wide.used"] = row["wide.footprint"] / first.size
        row["hardware.block.used"] = (
            sum(access.touched[max(step - 1, 0)] for access in accesses) / second.size
        )
        row["hardware.whole.used"] = resident / second.size
        links = [*zip(figures.levels, figures.levels[1:], strict=False)]
        for cache, (inner, outer) in zip(_CACHES, [*links[:2], *links[2:][-1:]], strict=False):
            moved = traffic(nest, accesses, inner.size, inner.per_core, resident)
            for array, access in named.items():
                row[f"hardware.{array}.{cache}.cycles"] = moved[accesses.index(access)] / outer.bandwidth


_encoder = lru_cache(maxsize=8)(_Encoder)


def _describe_access(row: Row, array: str, access: Access, runs: Sequence[float]) -> None:
    values = (
        *(runs[access.depth] * access.times, access.times, access.tile_bytes, access.contiguous),
        *(access.stride, access.stride & -access.stride, access.touched[access.depth], access.touched[0]),
        *(access.prefetched, access.widened, count_rows(access)),
    )
    row.update(zip((f"{array}.{name}" for name in _OF_AN_ARRAY), values, strict=True))


def _count_sweep(row: Row, nest: Nest) -> None:
    runs = nest.runs
    row["sweeps"] += 1
    for one in nest.behaviours:
        count = runs[one.depth] * one.times
        if type(one) is Compute:
            row["sweep.operation.runs"] += count * one.operations
        elif type(one) is Access and one.kind == "store":
            row["sweep.scalar.runs" if one.tile_bytes == one.element_bytes else "sweep.runs"] += count
            row["sweep.bytes"] += count * one.tile_bytes
