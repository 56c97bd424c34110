"""A GPU's kernels for one workload: each product that an instruction can serve, and its schedules."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from itertools import product as combinations
from math import lcm

import hwdesc
from hwdesc.detector import Match
from hwdesc.model import ceil_div
from unicox.codegen.cpu import sums
from unicox.codegen.gpu import products
from unicox.codegen.gpu.machine import VECTOR
from unicox.codegen.gpu.products import Product
from unicox.codegen.gpu.program import LARGEST_ARRAY
from unicox.codegen.gpu.schedule import Schedule
from unicox.schedule.candidates import Loops, key
from unicox.schedule.space import BaseSpace

Candidate = Schedule | Loops

_POWERS = (1, 2, 4, 8, 16, 32, 64)
_TILES = _POWERS[:4]
_THREADS = range(64, 257)
_STEP_BYTES = (32, 64, 128, 256)
_STAGES = (3, 4)
_LEAST_STEPS_PER_SPLIT = 2


@dataclass(frozen=True)
class Space(BaseSpace):
    """A kernel uses all of the GPU, whatever the `threads`."""

    @cached_property
    def products(self) -> list[Product]:
        """The products that have a schedule. Failing all, the operation's own expression is blocked."""
        distinct = {(match.instr.name, repr(match.binding)): match for match in self.matches}
        if found := self._schedulable(
            match for match in distinct.values() if not products.misfit(match, self.chip)
        ):
            return found
        if self.instr is not None:
            raise hwdesc.Error(
                f"`{self.instr}` can't serve `{self.workload.name}` on a GPU: it {self._misfit}"
            )
        return self._schedulable(filter(None, [products.scalar_match(self.workload)]))

    def explain(self) -> str | None:
        return super().explain() or f"the nearest is `{self.matches[0].instr.name}`, but it {self._misfit}"

    @property
    def _misfit(self) -> str:
        return (
            products.misfit(self.matches[0], self.chip) or "fits no block of threads in the chip's memories"
        )

    def cores(self, match: Match, available: int) -> int:
        return self.figures.cores

    def candidate(self, wanted: str) -> Candidate | None:
        parameters = json.loads(wanted)
        named = (product for product in self.products if product.parameters["match"] == parameters["match"])
        candidates = chain[Candidate]([Loops(self.workload, 1)], *map(self.schedules, named))
        return next((candidate for candidate in candidates if key(candidate) == wanted), None)

    def schedules(self, product: Product) -> Iterator[Schedule]:
        """The schedules that fit. Const factors are always packed, since that costs a run nothing."""
        sizes = [factor.operand.dtype.bytes for factor in product.factors]
        unit = lcm(product.depth.tile, VECTOR // min(sizes))
        steps = sorted({ceil_div(size, max(sizes) * unit) * unit for size in _STEP_BYTES})
        steps = [step for step in steps if step == steps[0] or step < 2 * product.depth.extent]
        steps = [s for s in steps if Schedule(product, (1, 1), (1, 1), s, (True, True)).suits_instruction()]
        packings = [
            [True] if factor.tensor.const else [False] if factor.lanes * size == VECTOR else [False, True]
            for factor, size in zip(product.factors, sizes, strict=True)
        ]
        blocks = self._blocks(product)
        for (groups, tiles), step, (left, right) in combinations(blocks, steps, combinations(*packings)):
            for whole in self._list_pipelines(Schedule(product, groups, tiles, step, (left, right))):
                for one in self._split(whole) if whole.fits(self.figures) else ():
                    if max(one.packed_size(0), one.packed_size(1), one.partial_sums) <= LARGEST_ARRAY:
                        yield one

    def _list_pipelines(self, plain: Schedule) -> list[Schedule]:
        """Asynchronous copies serve wherever they can. Calls that lag behind hold one more stage."""
        if any(map(plain.is_turned, (0, 1))) and not plain.suits_instruction():
            return []
        if not plain.product.copies:
            return [plain]
        first, deeper = (replace(plain, stages=stages + bool(plain.instr.wait)) for stages in _STAGES)
        if not any(first.copies):
            return [plain]
        return [first, deeper] if deeper.ahead > first.ahead else [first]

    def _schedulable(self, matches: Iterator[Match]) -> list[Product]:
        found = (product for match in matches for product in products.list_products(match, self.chip))
        return [product for product in found if next(self.schedules(product), None)]

    def _blocks(self, product: Product) -> Iterator[tuple[tuple[int, int], tuple[int, int]]]:
        """Groups and tiles. A group holds no more tiles than it takes to cover the extent."""
        counts = [factor.rows.tiles for factor in product.factors]
        for down, across in combinations(_POWERS, _POWERS):
            threads = down * across * product.group
            is_usual = threads in _THREADS or down == across == 1 < product.group
            if is_usual and threads <= self.figures.most_threads:
                rows, columns = (
                    [tiles for tiles in _TILES if tiles == 1 or tiles * groups < 2 * count]
                    for groups, count in zip((down, across), counts, strict=True)
                )
                yield from (((down, across), tiles) for tiles in combinations(rows, columns))

    def _split(self, whole: Schedule) -> Iterator[Schedule]:
        """The schedule, and if it leaves cores idle, the same with its sum split to fill them.

        A long float sum is always split, so that each block takes one run of it. A call rounds once.
        """
        instr, calls = whole.product.instr, whole.product.depth.tiles
        runs = sums.count_runs(instr.does.combiner, instr.written.dtype, calls)
        cores, most = self.figures.cores, max(whole.steps // _LEAST_STEPS_PER_SPLIT, 1)
        counts = {min(waves * cores // whole.blocks, most) for waves in (1, 2, 4) if whole.blocks < cores}
        counts = {count for count in counts if count > runs}
        # As few splits as give that many steps, so that none is all padding.
        for splits in sorted({ceil_div(whole.steps, ceil_div(whole.steps, n)) for n in (runs, *counts)}):
            yield replace(whole, splits=splits) if splits > 1 else whole
