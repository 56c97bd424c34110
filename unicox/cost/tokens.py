"""Summaries as arrays for a learned model: a token for each loop and each behaviour, in program order.

An instruction is a small nest too, so the same code encodes it, and its tokens follow its call. Every value
is log2(1 + x), which leaves a flag 0 or 1. What doesn't apply to a token is 0, and what the chip leaves
unknown is NaN. `spec/summaries.md` defines the columns.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from math import isnan, nan, prod

import numpy as np

import hwdesc
from hwdesc.errors import Diagnostic, suggest
from hwdesc.model import Chip, Instr, Memory, Operand, Tensor, hierarchy
from hwdesc.model.sizes import find_instance
from unicox.cost.analytical import AnalyticalModel, traffic
from unicox.schedule import plain
from unicox.summary.candidates import operations
from unicox.summary.records import Access, Compute, Loop, Nest, Summary, Transfer, in_order

Token = dict[str, float]

_IN_INSTR = "hardware.in_instr"
_CACHES = ("cache1", "cache2", "last_cache")
_OF_AN_INSTR = (
    *("shape.points", "parallel.points", "reduction.points", "compute.is_float", "combine.add"),
    *("operations.multiply", "operations.total", "input1.bits", "input2.bits", "output.bits"),
    *("cost.latency", "cost.rate", "cost.accumulators", "registers.accumulators", "chip.clock"),
)
_OF_A_FORM = ("form.steps", "form.sizes", "target.is_counted")
_OF_A_PLACE = tuple(
    f"{operand}.{entry}"
    for operand in ("output", "input1", "input2")
    for entry in ("memory_tiles", "memory_overlap", "route_balance", "route_latency", "route_overlap")
)

# A published schema never changes. The next one is the last with names added at its end.
_SCHEMAS: dict[int, tuple[str, ...]] = {
    1: (
        *("is_loop", "is_load", "is_compute", "is_store", "is_call", "starts_nest", "depth", "runs", "times"),
        *("loop.extent", "loop.is_parallel", "loop.is_unrolled", "loop.is_reduction", "tile_bytes", "bytes"),
        *("footprint", "whole_footprint", "reuse", "operations", "accumulators", "steps"),
        *("access.element_bytes", "access.contiguous", "access.stride", "access.stride_alignment"),
        *("access.is_widened", "access.is_prefetched", "access.is_reread"),
        *("transfer.is_doubled", "transfer.of_results"),
        *(f"hardware.{name}" for name in ("in_instr", "cores", "cores_used", "tile_bytes", "tile_used")),
        *(f"hardware.{name}" for name in ("registers_used", "latency_hidden", "cycles", "placed_used")),
        *(f"hardware.{c}.{name}" for c in _CACHES for name in ("used", "traffic", "bandwidth", "cycles")),
        *(f"hardware.{name}" for name in (*_OF_AN_INSTR, "estimate")),
    )
}
_SCHEMAS[2] = (*_SCHEMAS[1], *(f"hardware.{name}" for name in (*_OF_A_FORM, *_OF_A_PLACE)))
COLUMNS = _SCHEMAS[max(_SCHEMAS)]
_PLACES = {name: place for place, name in enumerate(COLUMNS)}


@dataclass(frozen=True, eq=False)
class Tokens:
    """`values` is `float32[summary, token, column]`, and 0 after a summary's end, where `mask` is false."""

    schema: int
    names: tuple[str, ...]
    values: np.ndarray
    mask: np.ndarray

    def only(self, names: Iterable[str]) -> "Tokens":
        """Some columns. Without `hardware.in_instr`, the tokens that describe an instruction go too."""
        picked = tuple(names)
        for name in (name for name in picked if name not in self.names):
            message = f"schema {max(_SCHEMAS)} of the tokens has no column `{name}`"
            raise hwdesc.Error(Diagnostic(message, hint=suggest(str(name), list(self.names))))
        values, mask = self.values, self.mask
        if _IN_INSTR in self.names and _IN_INSTR not in picked:
            mask = mask & (values[..., self.names.index(_IN_INSTR)] == 0)
            order = np.argsort(~mask, axis=1, kind="stable")[:, : mask.sum(axis=1).max(initial=0)]
            mask = np.take_along_axis(mask, order, 1)
            values = np.where(mask[..., None], np.take_along_axis(values, order[..., None], 1), 0)
        return Tokens(self.schema, picked, values[..., [self.names.index(name) for name in picked]], mask)


def encode(
    summaries: Iterable[Summary], chip: Chip | str | os.PathLike[str], names: Iterable[str] | None = None
) -> Tokens:
    """The tokens of summaries of one chip's kernels, with all columns unless `names` picks some.

    The columns that depend on the chip start with `hardware.`. Without `hardware.in_instr`, the tokens that
    describe an instruction are left out too.
    """
    if isinstance(summaries, Summary):
        raise hwdesc.Error("`encode` takes a sequence of summaries, and was given one alone")
    encoder, sequences = _encoder(hwdesc.load(chip)), []
    for summary in summaries:
        if not isinstance(summary, Summary):
            raise hwdesc.Error(
                f"`encode` takes a sequence of summaries, and found a {type(summary).__name__}"
            )
        sequences.append(encoder.rows(summary))
    lengths = np.array([len(rows) for rows in sequences], int)
    mask = np.arange(lengths.max(initial=0)) < lengths[:, None]
    values = np.zeros((*mask.shape, len(COLUMNS)), np.float32)
    for own, rows in zip(values, sequences, strict=True):
        own[: len(rows)] = rows
    tokens = Tokens(max(_SCHEMAS), COLUMNS, values, mask)
    return tokens if names is None else tokens.only([names] if isinstance(names, str) else names)


def find_called(chip: Chip, name: str) -> Instr:
    if (instr := find_instance(chip.instrs, name)) is None:
        raise hwdesc.Error(f"the summary calls `{name}`, which chip `{chip.name}` doesn't have")
    return instr


def _software(nest: Nest) -> Iterator[tuple[Loop | Access | Compute | Transfer, Token]]:
    """Each loop stands before the first behaviour inside it."""
    runs, entered = nest.runs, 0
    counted = [access for access in nest.accesses if not access.reread]
    for behaviour in nest.behaviours:
        for depth, loop in enumerate(nest.loops[entered : behaviour.depth + 1], entered):
            entered = depth + 1
            if loop.extent != 1 or depth == 0:
                yield loop, _loop(loop, depth, runs[depth], sum(access.touched[depth] for access in counted))
        times = runs[behaviour.depth] * behaviour.times
        token: Token = {f"is_{behaviour.kind}": 1, "depth": behaviour.depth, "runs": times}
        token |= {"times": behaviour.times, "tile_bytes": behaviour.tile_bytes}
        token["bytes"] = times * behaviour.tile_bytes
        if isinstance(behaviour, Access):
            token |= _access(behaviour, token["bytes"])
        elif isinstance(behaviour, Transfer):
            token |= {"is_call": 1, "footprint": behaviour.held, "transfer.is_doubled": behaviour.doubled}
            token["transfer.of_results"] = behaviour.of_results
        else:
            token["operations"] = behaviour.operations
            if behaviour.instr:
                steps = nest.loops[-2].extent if nest.loops[-2].reduction else 1
                token |= {"is_call": behaviour.instr != plain.NAME, "accumulators": nest.loops[-1].extent}
                token["steps"] = steps
        yield behaviour, token


def _loop(loop: Loop, depth: int, runs: float, footprint: float) -> Token:
    return {
        "is_loop": 1,
        "starts_nest": depth == 0,
        "depth": depth,
        "runs": runs,
        "footprint": footprint,
        "loop.extent": loop.extent,
        "loop.is_parallel": loop.kind == "parallel" and loop.extent > 1,
        "loop.is_unrolled": loop.kind == "unrolled",
        "loop.is_reduction": loop.reduction,
    }


def _access(access: Access, moved: float) -> Token:
    own = access.touched[min(1, access.depth)]
    return {
        "footprint": access.touched[access.depth],
        "whole_footprint": access.touched[0],
        "reuse": moved / own if own else 0,
        "access.element_bytes": access.element_bytes,
        "access.contiguous": access.contiguous,
        "access.stride": access.stride,
        "access.stride_alignment": access.stride & -access.stride,
        "access.is_widened": access.widened,
        "access.is_prefetched": access.prefetched,
        "access.is_reread": access.reread,
    }


def _spell_out(instr: Instr) -> Nest:
    """An instruction's `does` as plain loops over its operands: the parallel ones, then the reduction's."""
    does = instr.does
    axes = [axis for axis, extent in does.extents.items() if extent > 1]
    loops = [Loop(does.extents[axis], "unrolled", axis in does.reduction) for axis in axes]
    outside = sum(not loop.reduction for loop in loops)

    def access(operand: Operand) -> Access:
        own, size = instr.accesses[operand.name].indices, operand.dtype.bytes
        under = [size * prod(does.extents[a] for a in axes[at:] if a in own) for at in range(len(axes) + 1)]
        steps = Tensor(operand.name, operand.dtype, operand.shape).steps(instr.accesses[operand.name])
        stride = abs(steps.get(axes[-1], 0)) * size if axes else 0
        touched = operand.bytes, *under
        if operand == instr.written:
            touched_outside = touched[: outside + 1] + (0,) * (len(under) - outside)
            return Access("store", outside, size, 1, size, size, 0, touched_outside)
        return Access("load", len(axes), size, 1, size, size, stride, touched)

    compute = Compute("compute", len(axes), instr.written.dtype.bytes, 1, operations(does))
    behaviours = in_order([*map(access, instr.inputs), compute], [access(instr.written)])
    return Nest((Loop(1, "parallel"), *loops, Loop(1, "unrolled")), behaviours)


def _known(figure: float | None) -> float:
    return figure or nan


class _Encoder:
    """Sets each quantity of a program against the chip's figure for it."""

    def __init__(self, chip: Chip) -> None:
        self._chip, self._analytical = chip, AnalyticalModel.from_chip(chip)
        self._registers = hierarchy.registers(chip) or Memory("")
        self._inside: dict[str, list[Token]] = {}
        levels = hierarchy.levels(chip)
        links = [*pairwise(levels)]  # each cache, and what it is filled from
        unknown = [(Memory(""), Memory(""))]
        chosen = (links or unknown)[0], (links[1:] or unknown)[0], (links or unknown)[-1]
        self._caches = {f"hardware.{role}.": link for role, link in zip(_CACHES, chosen, strict=True)}

    def rows(self, summary: Summary) -> np.ndarray:
        tokens = list(self._tokens(summary))
        rows = np.zeros((len(tokens), len(COLUMNS)), np.float32)
        cells = [row * len(COLUMNS) + _PLACES[name] for row, token in enumerate(tokens) for name in token]
        rows.flat[cells] = [value for token in tokens for value in token.values()]
        rows[:, _PLACES["hardware.estimate"]] = self._analytical.estimate(summary).cycles
        return np.log2(1 + rows)

    def _tokens(self, summary: Summary) -> Iterator[Token]:
        resident = sum(a.touched[0] for nest in summary.nests for a in nest.accesses if not a.reread)
        for nest in summary.nests:
            call, brought = nest.call, self._traffic(nest, resident)
            instr = (
                find_called(self._chip, call.instr)
                if call and call.instr and call.instr != plain.NAME
                else None
            )
            for part, token in _software(nest):
                if isinstance(part, Loop):
                    yield token | self._loop(part, token, nest.loops[0].extent)
                elif isinstance(part, Access):
                    yield token | self._access(part, token, instr) | brought.get(part, {})
                elif isinstance(part, Transfer):
                    yield token | self._transfer(part, token)
                elif instr and part is call:
                    yield token | self._call(instr, token, nest)
                    yield from self._describe(instr)
                else:
                    yield token | self._tile(part.tile_bytes, self._registers.width)

    @cached_property
    def _features(self) -> Mapping[str, Token]:
        table, found = hwdesc.features(self._chip, schema=2), {}
        for instr, row in table.rows.items():
            known = dict(zip(table.names, row, strict=True))
            placed = (name for name in _OF_A_PLACE if known[f"{name.partition('.')[0]}.is_placed"])
            found[instr] = {f"hardware.{name}": known[name] for name in (*_OF_AN_INSTR, *_OF_A_FORM, *placed)}
        return found

    def _describe(self, instr: Instr) -> Sequence[Token]:
        if instr.name not in self._inside:
            _, *tokens = (token | {_IN_INSTR: 1} for _, token in _software(_spell_out(instr)))
            self._inside[instr.name] = tokens
        return self._inside[instr.name]

    def _loop(self, loop: Loop, token: Token, threads: float) -> Token:
        found = {
            f"{prefix}used": token["footprint"] * _sharers(cache, loop, threads) / _known(cache.size)
            for prefix, (cache, _) in self._caches.items()
        }
        if loop.kind == "parallel":
            cores = _known(self._chip.cores)
            found |= {"hardware.cores": cores, "hardware.cores_used": loop.extent / cores}
        return found

    def _traffic(self, nest: Nest, resident: float) -> dict[Access, Token]:
        accesses = [access for access in nest.accesses if not access.reread]
        found: dict[Access, Token] = {access: {} for access in accesses}
        for prefix, (cache, source) in self._caches.items():
            size, bandwidth = _known(cache.size), _known(source.bandwidth)
            moved = (
                [nan] * len(accesses)
                if isnan(size)
                else traffic(nest, accesses, size, cache.per_core, resident)
            )
            for access, own in zip(accesses, moved, strict=True):
                found[access] |= {
                    f"{prefix}used": access.touched[access.depth] / size,
                    f"{prefix}traffic": own,
                    f"{prefix}bandwidth": bandwidth,
                    f"{prefix}cycles": own and own / bandwidth,
                }
        return found

    def _access(self, access: Access, token: Token, instr: Instr | None) -> Token:
        operands = () if not instr else instr.inputs if access.kind == "load" else (instr.written,)
        first, _ = self._caches["hardware.cache1."]
        tile = max((operand.bytes for operand in operands), default=self._registers.width)
        cycles = token["bytes"] / _known(first.bandwidth)
        return self._tile(access.tile_bytes, tile) | {"hardware.cycles": cycles}

    @staticmethod
    def _tile(size: int, whole: int | None) -> Token:
        return {"hardware.tile_bytes": _known(whole), "hardware.tile_used": size / _known(whole)}

    def _transfer(self, transfer: Transfer, token: Token) -> Token:
        instr = find_called(self._chip, transfer.instr)
        memory = next(memory for memory in self._chip.memories if memory.name == instr.placed[-1].memory)
        return self._issue(instr, token) | {"hardware.placed_used": transfer.held / _known(memory.size)}

    def _call(self, instr: Instr, token: Token, nest: Nest) -> Token:
        found = self._issue(instr, token)
        found["hardware.latency_hidden"] = token["accumulators"] / found["hardware.cost.accumulators"]
        if not instr.placed:
            inputs = [a for a in nest.accesses if a.kind == "load" and a.depth == len(nest.loops) - 2]
            held = sorted(access.times for access in inputs)[:-1]  # the most numerous pass through
            live = token["accumulators"] + sum(held) + 1
            found["hardware.registers_used"] = live / _known(found["hardware.registers.accumulators"])
        return found

    def _issue(self, instr: Instr, token: Token) -> Token:
        features = self._features[instr.name]
        return features | {"hardware.cycles": token["runs"] / features["hardware.cost.rate"]}


_encoder = lru_cache(maxsize=8)(_Encoder)


def _sharers(cache: Memory, loop: Loop, threads: float) -> float:
    """What turns a footprint into a cache's load. Only that of the threads' loop is of them all."""
    if loop.kind == "parallel":
        return 1 / threads if cache.per_core else 1
    return 1 if cache.per_core else threads
