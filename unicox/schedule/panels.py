"""A product whose weights stay a few bits each, with a scale and a zero point for each block of its sum.

The weights lie in panels of a few of the instruction's tiles, and a panel in passes along the sum. A pass
lies within one block. Its tiles share words: a word is as wide as an element of the operand, and holds that
element for several steps, from the low bits up. So a shift and a mask give a tile, with no shuffle.

Nothing in the layout depends on the number of rows, so one copy serves a token and a prompt.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import compress
from typing import NamedTuple

import numpy as np

import hwdesc
from hwdesc.detector import Dimension, Match, judge
from hwdesc.model import (
    DTYPES,
    Access,
    Affine,
    Apply,
    Chip,
    DType,
    Instr,
    Interval,
    Operand,
    Statement,
    Tensor,
    Workload,
    ceil_div,
)
from unicox.schedule import plain
from unicox.schedule.accumulators import balance_size
from unicox.schedule.figures import Figures

_COLUMNS = 3  # tiles in a panel; with 4 and 8 rows, they fill 16 and 32 registers
_MOST_ROWS = 8  # tiles in a block of accumulators
_MOST_STEPS = 32  # in a pass, whose unpacked tiles stay in the first cache
_MOST_TOTALS = 16 << 10  # bytes, which lie on the stack
_LARGEST_TILE = 256  # elements, which are unpacked as one vector
_LEAST_CALLS_PER_THREAD = 512
_TO_SCALE, _TO_UNPACK = 4, 0.75  # calls that take as long as doing so to a tile, roughly as on a Zen 4
_EXTENT = 3840  # of each axis of the product that the detector judges; any usual tile divides it
_PANEL, _PASS, _STEP, _COLUMN = "a panel", "a pass", "a step", "a column"  # no lane can have these names
_U8, _I32, _F32 = (DTYPES[name] for name in ("u8", "i32", "f32"))


@dataclass(frozen=True)
class Product:
    """`result[m, n] = sum(x[m, k] * (code[n, k] - zero[n, k / block]) * scale[n, k / block])`, in f32.

    A code has so many `bits` and no sign. `x` is f32, or else signed bytes with a scale for each block too.
    `zero` is the zero point of all blocks, or the type of their table, which is f32 unless they are whole.
    """

    rows: int
    columns: int
    blocks: int
    block: int
    bits: int
    x: DType
    scale: DType
    zero: int | DType


class Packed(NamedTuple):
    """The words by panel, pass, word and tile, and the tables by panel, block and column."""

    words: np.ndarray
    scales: np.ndarray
    zeros: np.ndarray | None


@dataclass(frozen=True, eq=False)
class Panels:
    """The `match` tells which operand takes the weights, and which lanes the axes `m`, `n` and `k` feed."""

    product: Product
    match: Match
    figures: Figures

    @property
    def instr(self) -> Instr:
        return self.match.instr

    @cached_property
    def x(self) -> Operand:
        return _find_operand(self.match, "x")

    @cached_property
    def weights(self) -> Operand:
        return _find_operand(self.match, "weights")

    @cached_property
    def height(self) -> int:
        """The rows of a tile."""
        return _find_dimension(self.match, "m").tile

    @cached_property
    def width(self) -> int:
        """The columns of a tile."""
        return _find_dimension(self.match, "n").tile

    @cached_property
    def step(self) -> int:
        """The terms that one call sums."""
        return _find_dimension(self.match, "k").tile

    @cached_property
    def steps(self) -> int:
        """Those of one pass."""
        whole = self.product.block // self.step
        return max(count for count in range(1, _MOST_STEPS + 1) if whole % count == 0)

    @property
    def depth(self) -> int:
        """The terms of one pass."""
        return self.steps * self.step

    @property
    def passes(self) -> int:
        return self.product.blocks * self.product.block // self.depth

    @property
    def word(self) -> DType:
        return DTYPES[f"u{8 * self.weights.dtype.bytes}"]

    @property
    def planes(self) -> int:
        """How many steps share a word."""
        return min(self.word.bits // self.product.bits, self.steps)

    @property
    def words(self) -> int:
        """Those of one element of a tile in a pass."""
        return ceil_div(self.steps, self.planes)

    @property
    def offset(self) -> int:
        """What the operand adds to each code, to hold it."""
        return self.match.binding.offsets[self.weights.name]

    @property
    def columns(self) -> int:
        """The tiles across a panel."""
        return balance_size(ceil_div(self.product.columns, self.width), _COLUMNS)

    @property
    def count(self) -> int:
        return ceil_div(self.product.columns, self.columns * self.width)

    @property
    def row_tiles(self) -> int:
        return ceil_div(self.product.rows, self.height)

    @cached_property
    def rows(self) -> int:
        """The tiles down a block of accumulators, which is as wide as a panel."""

        def fits(rows: int) -> bool:
            tiles = [(rows, self.x.bytes), (self.columns, self.weights.bytes)]
            return self.figures.live(self.instr, rows * self.columns, tiles) <= self.figures.registers

        return balance_size(self.row_tiles, max(filter(fits, range(1, _MOST_ROWS + 1)), default=1))

    @property
    def row_blocks(self) -> int:
        return ceil_div(self.row_tiles, self.rows)

    @property
    def span(self) -> int:
        """How many blocks of rows share an unpacked pass. Their totals stay in the first cache."""
        room = 0 if self.figures.small else min(self.figures.levels[0].size / 2, _MOST_TOTALS)
        most = int(room // (self.rows * self.columns * self.instr.written.size * _F32.bytes))
        return balance_size(self.row_blocks, max(most, 1))

    @property
    def unpacks_in_registers(self) -> bool:
        """Whether each tile is used at once, and the accumulators leave room for the words and masks."""
        held = self.rows * self.columns * self.figures.vectors(self.instr.written.bytes)
        return self.span == 1 and 2 * held <= self.figures.registers

    @property
    def calls(self) -> int:
        return self.count * self.columns * self.row_blocks * self.rows * self.passes * self.steps

    def count_threads(self, available: int) -> int:
        return max(min(available, self.count, self.calls // _LEAST_CALLS_PER_THREAD), 1)

    def estimate_cycles(self, threads: int) -> float:
        """Those of the busiest thread, with the weights in a cache."""
        each = 1 + _TO_SCALE / self.steps + _TO_UNPACK / (self.span * self.rows)
        share = ceil_div(self.count, self.count_threads(threads)) / self.count
        return share * self.calls * each / self.figures.issue(self.instr).rate

    @property
    def x_strides(self) -> tuple[int, ...]:
        return _find_x_strides(self.match)

    @cached_property
    def result_rows(self) -> list[int]:
        """For each element of a tile of results, its row in that tile."""
        return self._list_places(self.instr.written, "m")

    @cached_property
    def result_columns(self) -> list[int]:
        return self._list_places(self.instr.written, "n")

    @cached_property
    def weight_columns(self) -> list[int]:
        return self._list_places(self.weights, "n")

    def _list_places(self, operand: Operand, axis: str) -> list[int]:
        lanes = dict(_find_dimension(self.match, axis).lanes)
        is_own = [one.plain in lanes for one in self.instr.accesses[operand.name].subscripts]
        return [sum(compress(at, is_own)) for at in np.ndindex(operand.shape)]

    def pack(self, codes: np.ndarray, scales: np.ndarray, zeros: np.ndarray | None) -> Packed:
        """Each array has a row for each column of the result. The last block of codes may be short."""
        across, along = (dict(_find_dimension(self.match, axis).lanes) for axis in "nk")
        extents = {_PANEL: self.count, _COLUMN: self.columns, **across, _PASS: self.passes, _STEP: self.steps}
        extents |= along
        lanes = (lane for lane in self.instr.accesses[self.weights.name].indices if lane in extents)
        order = [[*extents].index(axis) for axis in (_PANEL, _PASS, _STEP, _COLUMN, *lanes)]
        tiles = self._fill(codes, self.passes * self.depth).reshape(*extents.values()).transpose(order)
        words = np.zeros(tiles[:, :, :: self.planes].shape, self.word.numpy)
        for plane in range(self.planes):
            fields = (tiles[:, :, plane :: self.planes] ^ abs(self.offset)).astype(words.dtype, copy=False)
            words[:, :, : fields.shape[2]] |= fields << plane * self.product.bits
        return Packed(
            words.ravel(), self._pack_table(scales), None if zeros is None else self._pack_table(zeros)
        )

    def _fill(self, array: np.ndarray, length: int) -> np.ndarray:
        """The array with zeros that fill the last panel, and each row to this length."""
        missing = self.count * self.columns * self.width - len(array), length - array.shape[1]
        return np.pad(array, [(0, count) for count in missing]) if any(missing) else array

    def _pack_table(self, table: np.ndarray) -> np.ndarray:
        blocks = self.product.blocks
        return self._fill(table, blocks).reshape(self.count, -1, blocks).swapaxes(1, 2).flatten()


@lru_cache(maxsize=64)
def choose(product: Product, chip: Chip) -> Panels | None:
    """The fastest instruction that wastes no bits, or plain code for floats if no instruction applies."""
    figures, matches = Figures.from_chip(chip), _match(chip, product.x, product.bits)
    found = [Panels(product, match, figures) for match in matches if _is_usable(match, product)]

    def rank(one: Panels) -> tuple[float, ...]:
        filled = one.steps * product.bits / (one.words * one.word.bits)
        return filled, figures.peak(one.match), min(one.instr.written.bytes, figures.width), one.step

    return max(found, key=rank, default=None)


def describe(x: DType, bits: int) -> Workload:
    """The product within a block, as the instruction sees it."""
    m, n, k = map(Affine.from_index, "mnk")
    summed, shape = _F32 if x.is_float else _I32, (_EXTENT, _EXTENT)
    codes = Tensor("weights", _U8, shape, const=True, range=Interval(0, (1 << bits) - 1))
    weights = Tensor(codes.name, _F32, shape, const=True) if x.is_float else codes
    tensors = Tensor("x", x, shape), weights, Tensor("sums", summed, shape)
    value = Apply("*", (Access("x", (m, k)), Access("weights", (n, k))))
    statement = Statement(Access("sums", (m, n)), "+=", value, summed, dict.fromkeys("mnk", _EXTENT))
    return Workload("block", (statement,), {tensor.name: tensor for tensor in tensors})


@lru_cache(maxsize=16)
def _match(chip: Chip, x: DType, bits: int) -> Sequence[Match]:
    workload, figures = describe(x, bits), Figures.from_chip(chip)
    found = [match for verdict in hwdesc.detect(workload, chip) for match in verdict.matches]
    if found or not x.is_float:
        return found
    emulated = plain.instruction(workload, figures.width, 1 if figures.small else 2)
    assert emulated
    return judge(workload, emulated, chip).matches


def _is_usable(match: Match, product: Product) -> bool:
    """Whether a call takes whole tiles of just the two factors, and leaves its sums to the processor."""
    instr, offsets = match.instr, match.binding.offsets
    is_plain = not (match.placement or match.binding.split or instr.windowed) and len(instr.inputs) == 2
    if not is_plain or not all(dimension.axes for dimension in match.dimensions):
        return False
    x, weights = (_find_operand(match, name) for name in ("x", "weights"))
    m, n, k = (_find_dimension(match, axis) for axis in "mnk")
    return (
        max(len(m.lanes), len(n.lanes)) <= 1
        and product.block % k.tile == 0
        and weights.size == n.tile * k.tile
        and max(weights.size, instr.written.size) <= _LARGEST_TILE
        and (weights.dtype == _F32 if product.x.is_float else instr.written.dtype == _I32)
        and weights.dtype.is_float == product.x.is_float
        and weights.dtype.bytes <= _F32.bytes
        and not (offsets[x.name] or weights.encoding or x.encoding)
        and not (offsets[weights.name] and weights.dtype.bits != product.bits)
        and instr.can_read(x.name, _find_x_strides(match))
    )


def _find_operand(match: Match, tensor: str) -> Operand:
    return next(one for one in match.instr.inputs if match.binding.accesses[one.name].tensor == tensor)


def _find_dimension(match: Match, axis: str) -> Dimension:
    """One without lanes if the axis feeds none."""
    return next((one for one in match.dimensions if axis in one.names), Dimension((), (), False))


def _find_x_strides(match: Match) -> tuple[int, ...]:
    """Those of a tile whose rows follow each other."""
    m, k = (_find_dimension(match, axis) for axis in "mk")
    return match.tile_strides(_find_operand(match, "x").name, {m: k.tile, k: 1})
