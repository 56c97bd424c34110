"""A chip's figures as spaces and cost models use them, with a guess for each that is unknown.

A description never guesses. The guesses are all here, and measuring corrects for them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import inf, prod

from hwdesc.detector import Match
from hwdesc.machine import targets
from hwdesc.model import Chip, Instr, Memory, ceil_div, emit, hierarchy, lanewise, routes

# Of a usual processor
_CLOCK = 3e9
_REGISTERS = Memory("registers", size=512, width=32)
_LEVELS = (
    Memory("l1", 32 << 10, bandwidth=64, per_core=True),
    Memory("l2", 512 << 10, bandwidth=32, per_core=True),
    Memory("l3", 8 << 20, bandwidth=12),
    Memory("main", bandwidth=6),
)
_LATENCY = 4.0
_POINTS_PER_CYCLE = 32  # of an instruction with no `cost`
_EMULATED_POINTS_PER_CYCLE = 4
_FILLS_PER_CYCLE = 1 / 16
_FIXED_SHARE = 0.25  # of the largest call's time, which a call with smaller `any` sizes takes too

# Of a usual small core
_WORD = 4
_SMALL_LEVEL = Memory("main", bandwidth=_WORD)
_SCALAR_SUMS = 8  # that its general registers hold, beside the pointers of a loop

# Of a usual GPU
_GPU_CLOCK = 1.5e9
_GPU_CORES = 64
_GPU_REGISTERS, _GPU_WIDTH = 256 << 10, 4  # bytes in a core's file, and in one register
_GPU_LEVELS = (
    Memory("shared", 48 << 10, bandwidth=128, per_core=True),  # what every GPU grants a block
    Memory("cache", 4 << 20, bandwidth=32, latency=200),
    Memory("main", bandwidth=8, latency=400),
)
_THREADS_PER_CYCLE = 64  # that start an instruction of their own
_NARROW_CUDA = ("sm_60", "sm_7", "sm_80")  # the others have twice as many lanes for f32
_GROUP_POINTS_PER_CYCLE = 512  # of an instruction that threads call together


@dataclass(frozen=True)
class Level:
    """`bandwidth` is one core's share, in bytes a cycle."""

    name: str
    size: float
    bandwidth: float
    latency: float
    per_core: bool


@dataclass(frozen=True)
class Issue:
    """`temporaries` is how many registers an `emit` needs beside its operands, and `steps` its operations."""

    rate: float
    latency: float
    known: bool
    steps: int
    temporaries: int


@dataclass(frozen=True)
class SmallCore:
    """A core that starts one operation at a time, and has little room for code and data.

    `width` is the bytes in a register, and the `lanewise` instructions serve operators in its vector code.
    """

    width: int
    lanewise: tuple[Instr, ...]
    scalar_sums: int = _SCALAR_SUMS

    @property
    def least_lanes(self) -> int:
        """A vector of fewer lanes than a register has words is slower than scalars."""
        return max(self.width // _WORD, 2)


@dataclass(frozen=True)
class Figures:
    """`width` is the bytes in one of a core's `registers`, and `levels` go from the innermost cache outwards.

    A GPU's levels are shared memory, the last cache and main memory. It runs threads in a `warp` of so many,
    and a block may have `most_threads`.
    """

    chip: Chip
    clock: float
    registers: int
    width: int
    levels: tuple[Level, ...]
    cores: int
    warp: int = 1
    most_threads: int = 1
    small: SmallCore | None = None
    _issues: dict[tuple, Issue] = field(default_factory=dict, compare=False, repr=False)

    @staticmethod
    def from_chip(chip: Chip) -> "Figures":
        return _gpu_figures(chip) if targets.is_gpu(chip.target) else _processor_figures(chip)

    @property
    def lanes(self) -> int:
        """The threads of a GPU's core that start an f32 multiply-add in one cycle."""
        arch = str(self.chip.target.options.get("arch", ""))
        return _THREADS_PER_CYCLE * (2 if arch.startswith("sm_") and not arch.startswith(_NARROW_CUDA) else 1)

    def vectors(self, size: int) -> int:
        """How many registers hold this many bytes."""
        return ceil_div(size, self.width)

    def issue(self, instr: Instr) -> Issue:
        if (key := (instr.name, instr.sizes)) not in self._issues:
            self._issues[key] = self._issue(instr)
        return self._issues[key]

    def peak(self, match: Match) -> float:
        """The useful points that a core would compute in a cycle, if only the match's calls took time."""
        filled = prod(one.extent / (one.tiles * one.tile) for one in match.dimensions)
        return filled * (match.instr.does.points * self.issue(match.instr).rate)

    def _issue(self, instr: Instr) -> Issue:
        cost = self.chip.cost(instr.name).for_instance(instr)
        nodes = [node for step in instr.emit or () for node in emit.walk(step)]
        constants = sum(isinstance(n, emit.Constant) and (n.type.lanes > 1 or not self.small) for n in nodes)
        free = ("splat", "bitcast")
        steps = sum(
            isinstance(n, emit.Call) or (isinstance(n, emit.Operation) and n.operator not in free)
            for n in nodes
        )
        rate, latency = cost.rate or self._guess_rate(instr), cost.latency or _LATENCY
        return Issue(rate, latency, cost.rate is not None, max(steps, 1), (steps != 1) + constants)

    def _guess_rate(self, instr: Instr) -> float:
        if targets.is_gpu(self.chip.target):
            if instr.name not in self.chip.instrs and instr.written.dtype.name == "f32":
                return self.lanes
            return _GROUP_POINTS_PER_CYCLE / instr.does.points if instr.threads else _THREADS_PER_CYCLE
        guess = (_POINTS_PER_CYCLE if instr.emit else _EMULATED_POINTS_PER_CYCLE) / instr.does.points
        if routes.is_transfer(instr):
            guess = self._bandwidth(instr) / instr.written.bytes if instr.inputs else _FILLS_PER_CYCLE
        if instr.sizes and instr.sizes != (largest := self.chip.instrs[instr.name]).sizes:
            guess = 1 / ((1 - _FIXED_SHARE) / guess + _FIXED_SHARE / self._guess_rate(largest))
        return min(guess, 2)

    def _bandwidth(self, copy: Instr) -> float:
        """A copy moves at the bandwidth of its slower placed memory, or else of main memory."""
        ends = {operand.memory for operand in copy.placed}
        known = [
            memory.bandwidth for memory in self.chip.memories if memory.name in ends and memory.bandwidth
        ]
        return min(known, default=self.levels[-1].bandwidth)

    def live(self, instr: Instr, accumulators: int, tiles: list[tuple[int, int]]) -> int:
        """The registers that a block needs, given how many tiles of how many bytes each input has in a step.

        The input with most tiles passes through one register, and the others' tiles are held.
        """
        held = sorted((count, self.vectors(size)) for count, size in tiles)
        inputs = sum(count * vectors for count, vectors in held[:-1]) + held[-1][1]
        if self.small and instr.written.size == 1 and instr.written.bytes < self.width:
            accumulators = 0  # they are in general registers
        return accumulators * self.vectors(instr.written.bytes) + inputs + self.issue(instr).temporaries


def has_caches(chip: Chip) -> bool:
    """Whether its description declares any."""
    return len(hierarchy.levels(chip)) > 1


def is_small(chip: Chip) -> bool:
    """Whether it has two of these marks: 32-bit registers, no operating system, and no caches."""
    marks = targets.has_narrow_registers(chip.target), targets.is_bare(chip.target), not has_caches(chip)
    return not targets.is_gpu(chip.target) and sum(marks) >= 2


def _small_figures(chip: Chip) -> Figures:
    """It has no vectors and no caches but those that it declares."""
    file, declared = hierarchy.registers(chip), hierarchy.levels(chip)
    vectors = [i.written.bytes for i in chip.instrs.values() if i.emit and not (i.addressed or i.placed)]
    width = (file and file.width) or max([_WORD, *vectors])
    registers = ((file and file.size) or 16 * width) // width
    levels, core = (
        _levels(declared, [_SMALL_LEVEL] * len(declared)),
        SmallCore(width, lanewise.list_instrs(chip)),
    )
    return Figures(chip, chip.clock or _CLOCK, registers, width, levels, chip.cores or 1, small=core)


def _processor_figures(chip: Chip) -> Figures:
    if is_small(chip):
        return _small_figures(chip)
    file = hierarchy.registers(chip) or _REGISTERS
    vectors = [i.written.bytes for i in chip.instrs.values() if i.emit and not (i.addressed or i.placed)]
    width = file.width or max(vectors, default=_REGISTERS.width or 1)
    declared = hierarchy.levels(chip)
    if len(declared) == 1 and declared[0].bandwidth is None:
        declared = _LEVELS
    usual = [*(_LEVELS[min(depth, 2)] for depth in range(len(declared) - 1)), _LEVELS[-1]]
    registers = (file.size or 16 * width) // width
    return Figures(chip, chip.clock or _CLOCK, registers, width, _levels(declared, usual), chip.cores or 1)


def _gpu_figures(chip: Chip) -> Figures:
    options = targets.to_tvm(chip.target).attrs
    shared = hierarchy.shared_memory(chip)
    chained = replace(
        chip, memories=tuple(m for m in chip.memories if m.source or not m.scope or (m == shared and m.size))
    )
    *caches, main = (level for level in hierarchy.levels(chained) if level != shared)
    file = next((memory for memory in chip.memories if memory.width and not memory.scope), None)
    return Figures(
        chip,
        chip.clock or _GPU_CLOCK,
        ((file and file.size) or _GPU_REGISTERS) // _GPU_WIDTH,
        _GPU_WIDTH,
        _levels([shared or _GPU_LEVELS[0], caches[-1] if caches else _GPU_LEVELS[1], main], _GPU_LEVELS),
        chip.cores or _GPU_CORES,
        int(options["thread_warp_size"]),
        min(int(options["max_num_threads"]), int(options.get("max_threads_per_block", 1024))),
    )


def _levels(declared: Sequence[Memory], usual: Sequence[Memory]) -> tuple[Level, ...]:
    return tuple(
        Level(
            given.name,
            given.size or like.size or inf,
            given.bandwidth or like.bandwidth or 1,
            given.latency or like.latency or 0,
            given.per_core,
        )
        for given, like in zip(declared, usual, strict=True)
    )
