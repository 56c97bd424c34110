"""Names how a kernel packs its weights, and keeps a space to one such way, so that kernels can share them."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from hwdesc.detector import Dimension, Match
from hwdesc.model import Affine
from unicox.schedule import keys
from unicox.schedule.accumulators import Block
from unicox.schedule.candidates import Candidate, Schedule, Tiling
from unicox.schedule.space import Space

_UNPACKED = "unpacked"


def name_packing(candidate: Candidate) -> str:
    """Kernels with the same name make the same bytes of the same weights, whatever their other extents."""
    return _name_tiling(candidate.tiling) if isinstance(candidate, Schedule) else _UNPACKED


def list_packings(space: Space) -> list[str]:
    """All that a space can be bound to."""
    free = replace(space, with_slow=True)
    tilings = (
        one for match in free.matches for block in free.blocks(match) for one in free.tilings(match, block)
    )
    return [*dict.fromkeys([*map(_name_tiling, tilings), *map(name_packing, free.loops)])]


def _name_tiling(tiling: Tiling) -> str:
    match, parts = tiling.match, list[Any]()
    for operand, layout in tiling.layouts.items():
        if layout.tensor.name in tiling.stages.const:
            steps, fill = layout.tensor.steps(layout.access), match.fills.get(operand)
            pieces = [(_locate(p.over, steps), p.extent, p.weight, p.stride, p.spread) for p in layout.pieces]
            values = layout.dtype.name, layout.per_byte, match.binding.offsets[operand], fill and fill.value
            parts.append([operand, *values, layout.start, layout.slack, pieces])
    return json.dumps([match.instr.name, parts, tiling.lists and len(tiling.lists.kept)])


def _locate(over: Affine | Dimension, steps: Mapping[str, int]) -> list[Any]:
    """What a piece runs over, by the strides of its axes, whose names may differ between workloads."""
    if isinstance(over, Affine):
        return sorted((steps.get(axis, 0), factor) for axis, factor in over.terms)
    return [[(steps.get(axis, 0), extent) for axis, extent in over.axes], over.lanes]


@dataclass(frozen=True, kw_only=True)
class Bound(Space):
    """The kernels with one `packing` in a space of some `kind`, or all of them if it has no such kernel."""

    kind: type[Space]
    packing: str

    @staticmethod
    def from_space(space: Space, packing: str) -> "Bound":
        given = space.workload, space.chip, space.threads, space.instr, space.barred, space.scratch
        return Bound(*given, kind=type(space), packing=packing)

    @property
    def limits(self) -> dict[str, Any]:
        return super().limits | {"packing": self.packing}

    @property
    def may_fall_back(self) -> bool:
        return self._free.may_fall_back

    @cached_property
    def is_kept(self) -> bool:
        """Whether it has a kernel with the packing."""
        return bool(self._free.loops if self.packing == _UNPACKED else self._fitting)

    @cached_property
    def matches(self) -> tuple[Match, ...]:
        return tuple(filter(self._fits, self._free.matches))

    @property
    def loops(self) -> list[Candidate]:
        return self._free.loops if self.packing == _UNPACKED or not self.is_kept else []

    def contenders(self) -> list[Match]:
        return list(filter(self._fits, self._free.contenders())) or super().contenders()

    def blocks(self, match: Match, most: int | None = None) -> list[Block]:
        return (
            self._fitting[keys.encode_match(match)][:most] if self.is_kept else self._free.blocks(match, most)
        )

    def tilings(self, match: Match, block: Block) -> Iterator[Tiling]:
        found = self._free.tilings(match, block)
        return (tiling for tiling in found if not self.is_kept or _name_tiling(tiling) == self.packing)

    def schedules(self, tiling: Tiling) -> Iterator[Schedule]:
        return self._free.schedules(tiling)

    @cached_property
    def _free(self) -> Space:
        given = self.workload, self.chip, self.threads, self.instr, self.barred, self.scratch
        return self.kind(*given, self._blocks, with_slow=True)  # one may be all that the sizes have in common

    @cached_property
    def _fitting(self) -> dict[str, list[Block]]:
        """The blocks that allow the packing, by the key of each match that has one."""
        found: dict[str, list[Block]] = {}
        for match in (one for one in self._free.matches if json.dumps(one.instr.name) in self.packing):
            for block in self._free.blocks(match):
                if self.packing in map(_name_tiling, self._free.tilings(match, block)):
                    found.setdefault(keys.encode_match(match), []).append(block)
        return found

    def _fits(self, match: Match) -> bool:
        return not self.is_kept or keys.encode_match(match) in self._fitting
