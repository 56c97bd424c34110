"""Blocks of accumulators that fit the registers, ranked by how well they hide latency and share loads."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from math import prod

from hwdesc.detector import Dimension, Match
from hwdesc.model import Instr, ceil_div
from unicox.schedule.figures import Figures
from unicox.schedule.splits import estimate_surplus

_MOST_EMULATED = 8  # accumulators; emulation builds slowly, and gains nothing from more

Block = Mapping[Dimension, int]  # the number of accumulators along each parallel dimension


def rank_blocks(match: Match, varying: Mapping[Dimension, tuple[bool, ...]], figures: Figures) -> list[Block]:
    """Every block that fits the registers, the most promising first.

    `varying` says which inputs vary along each parallel dimension. Up to two dimensions carry a block: those
    with lanes, or the innermost of those along which the same inputs vary. A block may need one register too
    many, since LLVM can often take an operand straight from memory.
    """
    instr, issue, split = match.instr, figures.issue(match.instr), match.binding.split
    sizes = [operand.bytes for operand in instr.inputs]
    carriers = {(d.lanes, varying[d]): d for d in varying if d.tiles > 1 and not instr.addressed}
    most = figures.registers // figures.vectors(instr.written.bytes) if instr.emit else _MOST_EMULATED
    if figures.small:
        return _rank_for_small_core(instr, varying, list(carriers.values()), figures)
    found: list[tuple[float, dict[Dimension, int]]] = []
    for counts in block_shapes(list(carriers.values()), most):
        calls, covered, tiles = 1, 1.0, [1] * len(sizes)
        for dimension, count in counts.items():
            calls *= count
            covered *= dimension.tiles / ceil_div(dimension.tiles, count)
            tiles = [n * count if varies else n for n, varies in zip(tiles, varying[dimension], strict=True)]
        spilled = max(0, figures.live(instr, calls, list(zip(tiles, sizes, strict=True))) - figures.registers)
        if spilled <= 1 or not counts:
            cycles = max(calls / issue.rate, issue.latency, sum(tiles) / 2) + sum(tiles) / 8 + spilled
            if split:  # the more weights a step has, the likelier it is to be split, and the longer its list
                weights = tiles[instr.inputs.index(instr.operand(split.operand))]
                cycles = (cycles + weights / 8) * estimate_surplus(match, weights)
            found.append((cycles / covered, counts))
    found.sort(key=lambda entry: entry[0])
    single = dict.fromkeys(varying, 1)
    return [single | counts for _, counts in found]


def _rank_for_small_core(
    instr: Instr,
    varying: Mapping[Dimension, tuple[bool, ...]],
    carriers: Sequence[Dimension],
    figures: Figures,
) -> list[Block]:
    """By the operations that one useful call takes. Sums that are scalars lie in general registers.

    Those that are vectors leave half of the registers to the inputs that neighbouring steps share.
    """
    assert figures.small
    sizes, is_scalar = [operand.bytes for operand in instr.inputs], instr.written.size == 1
    lanes, last = max(figures.width // instr.written.bytes, 1) if is_scalar else 1, [*varying][-1:]
    vector_sums = (figures.registers - 1) // 2 // figures.vectors(instr.written.bytes)
    found, most = [], figures.small.scalar_sums if is_scalar else vector_sums
    for counts in block_shapes(carriers, most, balanced=False):
        calls = prod(counts.values())
        covered = prod(d.tiles / ceil_div(d.tiles, count) for d, count in counts.items())
        tiles = [prod(n for d, n in counts.items() if varying[d][at]) for at in range(len(sizes))]
        live = figures.live(instr, calls, list(zip(tiles, sizes, strict=True)))
        is_filled = all(counts.get(d, 1) % lanes == 0 or counts.get(d, 1) == d.tiles for d in last)
        if live <= figures.registers or not counts:
            found.append((is_filled, (calls + sum(tiles) + 1) / covered, counts))
    filled = [entry for entry in found if entry[0]] or found
    return [dict.fromkeys(varying, 1) | counts for *_, counts in sorted(filled, key=lambda entry: entry[1])]


def balance_size(total: int, size: int) -> int:
    """The smallest size that covers `total` in as few parts as `size` does."""
    return ceil_div(total, ceil_div(total, size))


def block_shapes(
    carriers: Sequence[Dimension], most: int, balanced: bool = True
) -> Iterator[dict[Dimension, int]]:
    """Yield each block of up to `most` accumulators along up to two of these dimensions."""
    sides = {
        d: [n for n in range(2, min(d.tiles, most) + 1) if not balanced or balance_size(d.tiles, n) == n]
        for d in carriers
    }
    yield {}
    yield from ({dimension: count} for dimension in sides for count in sides[dimension])
    for one, other in combinations(sides, 2):
        yield from ({one: a, other: b} for a in sides[one] for b in sides[other] if a * b <= most)
