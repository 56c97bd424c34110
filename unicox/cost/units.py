"""The analytical model's equations for a unit whose cycles a `counter` counts.

Its work is shared by three parts. The unit itself computes, and so does the commands that stay in its own
memories. The caller issues each command in a cycle, and is held by a transfer that has no `wait`. Transfers
that have one go on beside both, the loads apart from the stores. Where a memory's `overlap` is below 1, its
transfers also take cycles from the unit.
"""

from dataclasses import dataclass

from hwdesc.model import Instr
from hwdesc.model.sizes import find_instance
from unicox.schedule.figures import Figures
from unicox.summary import Nest, Transfer

_OVERLAP = 12  # the norm that joins parts that run side by side
_EXPOSED = 0.25  # of the lesser of two parts, where a load must wait for the slot that the unit is reading
_DRAIN = 2  # latencies, until the results of a block's last call can leave


@dataclass
class _Block:
    """One block's cycles. The `panel`'s loads come only with the first of every `span` blocks."""

    steps: float
    latency: float
    computing: float
    issuing: float
    loading: float = 0
    panel: float = 0
    span: float = 1
    storing: float = 0
    finishing: float = 0
    unbuffered: float = 0
    starting: float = 0
    conflicts: float = 0
    is_staggered: bool = True
    holds_caller: bool = True

    def count_cycles(self, has_panel: bool, has_stores: bool = True) -> float:
        loading, storing = self.loading + self.panel * has_panel, self.storing * has_stores
        is_hidden = self.is_staggered and not (self.finishing and self.holds_caller)
        hidden = storing * is_hidden
        moving = (
            loading + hidden + self.issuing if self.holds_caller else _join(loading, hidden, self.issuing)
        )
        # A tile's slot is taken from the start of its load to the end of its last call, and there are two.
        waiting = (loading + self.computing + self.steps * self.latency) / 2
        stalls = _EXPOSED * min(self.unbuffered, self.computing) + storing - hidden
        stalls += _DRAIN * self.latency * (has_stores and not self.is_staggered)
        busy = self.computing + self.finishing * has_stores
        return max(max(_join(busy, moving), waiting) + stalls, busy + self.conflicts)


def count_cycles(nest: Nest, instr: Instr, figures: Figures) -> tuple[float, dict[str, float]]:
    """The unit's cycles, and those of what may bound it."""
    runs, issue, transfers = nest.runs, figures.issue(instr), nest.transfers
    if not transfers:
        return runs[-1] / issue.rate, {"issue": runs[-1] / issue.rate}
    latency = figures.chip.cost(instr.name).for_instance(instr).latency or 0
    computing = max(runs[-1] / issue.rate, runs[-2] * latency)
    blocks = runs[-3] if nest.loops[-2].reduction else runs[-2]
    block = _Block(runs[-2] / blocks, latency, computing / blocks, runs[-1] / blocks)
    for transfer in transfers:
        _add_transfer(block, transfer, runs[transfer.depth] / blocks, figures)
    first, others = block.count_cycles(True), block.count_cycles(False)
    cycles = blocks * (first + (block.span - 1) * others) / block.span + block.starting
    if block.is_staggered:  # the first block has no results to hide, and the last one's aren't hidden
        cycles += block.count_cycles(True, False) - first + block.storing + block.finishing
    moving = blocks * (block.loading + block.panel / block.span + block.storing)
    terms = {"issue": computing + blocks * block.finishing, "transfers": moving}
    return cycles, terms | {"stalls": cycles - max(terms.values())}


def _add_transfer(block: _Block, transfer: Transfer, repeats: float, figures: Figures) -> None:
    """It `repeats` in each step of a block, or comes once."""
    instr = find_instance(figures.chip.instrs, transfer.instr)
    assert instr
    calls, each = repeats * transfer.times, 1 / figures.issue(instr).rate
    is_inside = all(operand.memory or not operand.shape for operand in instr.operands)
    is_ordered = any(m.is_ordered and m.name == instr.written.memory for m in figures.chip.memories)
    block.holds_caller &= not instr.wait
    if is_inside and not (is_ordered and transfer.kind == "load"):
        block.issuing += calls
        block.computing += calls * each * (transfer.kind == "load")
        block.finishing += calls * each * (transfer.kind == "store")
        return
    cycles = calls * (each + (not instr.wait))
    block.conflicts += calls * _count_conflicts(instr, each, figures)
    block.starting += each * (transfer.kind == "load")
    sets = transfer.held / (transfer.times * transfer.tile_bytes)
    if transfer.kind == "store":
        block.storing += cycles
        block.is_staggered &= transfer.doubled
    elif not transfer.of_results and sets > 1.01 * (1 + transfer.doubled) and sets > 1.01 * repeats:
        block.span = sets / repeats
        block.panel += cycles * block.span
    else:
        block.loading += cycles
        block.unbuffered += cycles * (not transfer.doubled)


def _count_conflicts(instr: Instr, cycles: float, figures: Figures) -> float:
    """The cycles for which the unit waits during one transfer of so many `cycles`. A fill takes none."""
    homes = {memory.name: memory for memory in figures.chip.memories}
    ends = [(homes[tile.memory], tile.bytes) for tile in instr.placed if instr.inputs and tile.memory]
    return sum(
        (1 - home.overlap) * (size / home.bandwidth if home.bandwidth else cycles) for home, size in ends
    )


def _join(*parts: float) -> float:
    return sum(part**_OVERLAP for part in parts) ** (1 / _OVERLAP)
