"""An operation seen as a batch of matrix products, and an instruction as one tile of such a product.

Axes are fused by the operands that vary along them, so a convolution is a product whose rows are gathered.
Plain data, with no TVM. `unicox.codegen.gpu.schedule` says how it is cut into blocks.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import gcd, prod

from hwdesc.detector import Binding, Dimension, Match, neutral_fills
from hwdesc.model import Access, Chip, Foreign, Instr, Operand, Placement, Route, Tensor, Workload
from unicox.codegen.gpu import moves
from unicox.codegen.gpu.machine import VECTOR, WORD
from unicox.schedule import keys, plain
from unicox.schedule.layout import first_offset

_ANY_PITCH = 1 << 20  # stands for that of a panel, which is not yet known


@dataclass(frozen=True)
class Factor:
    """An input operand and what feeds it. `rows` are the axes along which no other operand varies.

    `lanes` is how many elements of the user's array a thread can take at once, as raw words. They lie
    along the depth, or if it `is_turned` along the rows, and only the `turned_loads` can then read its panel.
    With a `dense_width`, the `emit` takes that much of every row as one compact slab. If it `has_borders`,
    the `taps` are the depth's first axes up to the last that meets one, where a word has a bit for each.
    """

    operand: Operand
    tensor: Tensor
    access: Access
    offset: int
    rows: Dimension
    lanes: int
    is_turned: bool
    loads: tuple[Route, ...]
    turned_loads: tuple[Route, ...]
    dense_width: int | None
    has_borders: bool
    taps: Dimension | None

    @cached_property
    def is_even(self) -> bool:
        return not self.is_turned and self.rows.stride(self.tensor.steps(self.access)) is not None

    @cached_property
    def can_swizzle(self) -> bool:
        return all(moves.names_each_vector(route.hops[0]) for route in (*self.loads, *self.turned_loads))


@dataclass(frozen=True)
class Product:
    """The rows of the second factor are the columns of the result. `depth` is the reduction.

    `copies` are the asynchronous ones that may fill its panels, by their bytes.
    """

    match: Match
    factors: tuple[Factor, Factor]
    batch: Dimension
    depth: Dimension
    copies: Mapping[int, Instr]

    @property
    def instr(self) -> Instr:
        return self.match.instr

    @cached_property
    def group(self) -> int:
        """How many threads make one call."""
        return self.instr.threads or 1

    @cached_property
    def parameters(self) -> dict[str, str]:
        match = keys.encode_match(replace(self.match, dimensions=(self.depth,)))
        return {"match": match, "columns": self.factors[1].operand.name}

    @cached_property
    def results(self) -> int:
        return self.batch.extent * prod(factor.rows.extent for factor in self.factors)

    @property
    def shares(self) -> bool:
        """Whether it is more than many products of a matrix and a vector, as a depthwise convolution is."""
        return not self.batch.axes or all(factor.rows.axes for factor in self.factors)

    @cached_property
    def writes_along_columns(self) -> bool:
        operation = self.match.workload.operation
        last = [axis for axis in operation.parallel if operation.extents[axis] > 1][-1:]
        return set(last) <= set(self.factors[1].rows.names)

    @cached_property
    def can_double(self) -> bool:
        """Whether the inputs are loaded into plain registers, at any time before their call."""
        placement, instr = self.match.placement, self.instr
        if not placement or instr.enter or instr.leave:
            return False
        return all(one.memory and moves.is_dealt(placement.memories[one.memory]) for one in instr.inputs)

    def is_scattered(self, factor: Factor) -> bool:
        """Whether neighbours along the depth lie apart in the user's array."""
        steps = factor.tensor.steps(factor.access)
        return any(abs(steps.get(axis, 0)) > 1 for axis in self.depth.names[-1:])

    def pad_depth(self, multiple: int) -> Match:
        """The match whose one dimension is the depth, rounded up to a multiple."""
        return _pad_depth(self.match, self.depth, multiple)

    def strides(self, operand: Operand, steps: Mapping[Dimension, int]) -> tuple[int, ...]:
        """An operand's strides in a matrix with these steps along its two dimensions."""
        return self.match.tile_strides(operand.name, steps)


def unreachable(instr: Instr, placement: Placement | None, chip: Chip) -> str | None:
    """Why no kernel of a GPU can call an instruction, worded to follow its name."""
    transfers = placement.instrs[1:] if placement else ()
    if any(one.sources or one.config for one in (instr, *transfers)):
        return "has C calls or `config`, which a GPU's kernel can't make"
    if not all(moves.can_hold(chip, one) for one in (instr, *transfers)):
        return "has an `asm`, which on a GPU only a `cuda` kernel can hold"
    if any(operand.alignment for operand in instr.operands) or not all(map(moves.is_plain, transfers)):
        return (
            "has an `aligned` operand, or a transfer with more than an `emit`, which no GPU's kernel serves"
        )
    if instr.wait and (instr.taken_by_wait or any(operand.memory for operand in instr.inputs)):
        return "has a `wait`, so on a GPU that may take only `pending`, and its inputs can't be placed"
    if instr.emit and any(operand.dtype.per_byte > 1 for operand in instr.operands):
        return "has operands of less than a byte, which only a processor's kernel packs"
    if placement is None:
        return None
    if any((memory.scope or "global").startswith(("shared", "global")) for memory in placement.used_memories):
        return "has an operand in a memory with no `scope` that is private to its threads"
    for route in placement.routes:
        if [(hop.written.size, hop.threads) for hop in route.hops] != [(route.operand.size, instr.threads)]:
            return f"needs `{route.operand.name}` moved whole, by one instruction with the same `threads`"
    if (start := placement.inward.get(instr.written.name)) and not start.is_filled:
        return f"has no instruction that fills `{instr.written.name}`"
    return None


def misfit(match: Match, chip: Chip) -> str | None:
    """Why an instruction can't be the tile of a product, worded to follow its name."""
    instr = match.instr
    if len(instr.does.reads) != 2 or instr.does.combiner == "=" or not match.workload.operation.reduction:
        return "serves no reduction over two inputs here"
    for lane in (lane for lane, extent in instr.does.extents.items() if extent > 1):
        if sum(lane in access.indices for access in instr.accesses.values()) != 2:
            return f"is no tile of a matrix product: `{lane}` must index exactly two operands"
    if instr.threads and (instr.emit is None or instr.written.name in instr.addressed):
        return "has `threads`, so it needs an `emit` that keeps the results in registers"
    return unreachable(instr, match.placement, chip)


def list_products(match: Match, chip: Chip) -> Iterator[Product]:
    """A match's binding with either input as the columns. The match's own dimensions don't matter."""
    instr, workload, accesses = match.instr, match.workload, match.binding.accesses
    operation = workload.operation

    def dimension(axes: list[str], lanes: list[str], reduction: bool = False) -> Dimension:
        return Dimension(
            tuple((axis, operation.extents[axis]) for axis in axes if operation.extents[axis] > 1),
            tuple((lane, instr.does.extents[lane]) for lane in lanes if instr.does.extents[lane] > 1),
            reduction,
        )

    def users(axis: str) -> list[str]:
        return [name for name, access in accesses.items() if axis in access.indices]

    reads = sorted(operation.reads, key=lambda access: workload.tensors[access.tensor].const)
    steps = [workload.tensors[access.tensor].steps(access) for access in reads]
    summed = sorted(operation.reduction, key=lambda axis: [-abs(step.get(axis, 0)) for step in steps])
    depth = dimension(summed, [i for i in instr.does.reads[0].indices if i in instr.does.reduction], True)
    batch = dimension([axis for axis in operation.parallel if len(users(axis)) != 1], [])

    def factor(operand: Operand) -> Factor:
        rows = dimension(
            [axis for axis in operation.parallel if users(axis) == [operand.name]],
            [lane for lane in instr.accesses[operand.name].indices if lane in instr.does.parallel],
        )
        return _make_factor(match, chip, operand, rows, depth)

    first, second = map(factor, instr.inputs)
    copies = moves.find_copies(chip) if instr.threads else {}
    yield Product(match, (first, second), batch, depth, copies)
    yield Product(match, (second, first), batch, depth, copies)


def _make_factor(match: Match, chip: Chip, operand: Operand, rows: Dimension, depth: Dimension) -> Factor:
    access, offset = match.binding.accesses[operand.name], match.binding.offsets[operand.name]
    tensor, dtype, extents = (
        match.workload.tensors[access.tensor],
        operand.dtype,
        match.workload.operation.extents,
    )
    flips_a_bit = not (dtype.is_float or tensor.dtype.is_float) and offset % (1 << dtype.bits - 1) == 0
    is_raw = (tensor.dtype == dtype and not offset) or (tensor.dtype.bits == dtype.bits and flips_a_bit)
    has_fills = bool(_pad_depth(match, depth, depth.extent + 1).fills)
    loads = moves.list_loads(operand, match.placement, chip)

    def count_lanes(along: Dimension) -> int:
        lanes = vector_lanes(tensor, access, along, extents, VECTOR // dtype.bytes)
        return lanes if is_raw and has_fills and dtype.bytes <= WORD <= lanes * dtype.bytes else 1

    def select_loads(down: Dimension, across: Dimension) -> tuple[Route, ...]:
        strides = match.tile_strides(operand.name, {down: _ANY_PITCH, across: 1})
        return tuple(route for route in loads if route.view(strides) is not None)

    is_turned = count_lanes(depth) == 1 < count_lanes(rows) and bool(select_loads(depth, rows))
    has_borders, bordered = bool(tensor.overrun(access, extents)), _find_bordered(tensor, access, extents)
    count = max((at + 1 for at, axis in enumerate(depth.names) if axis in bordered), default=0)
    taps = Dimension(depth.axes[:count], (), True)
    return Factor(
        operand,
        tensor,
        access,
        offset,
        rows,
        lanes=count_lanes(rows if is_turned else depth),
        is_turned=is_turned,
        loads=select_loads(rows, depth),
        turned_loads=select_loads(depth, rows),
        dense_width=_find_dense_width(match.instr, operand),
        has_borders=has_borders,
        taps=taps if has_borders and not is_turned and taps.extent <= 8 * WORD else None,
    )


def _find_dense_width(instr: Instr, operand: Operand) -> int | None:
    """Such an input is [rows, depth] or [slabs, rows, depth], and its rows have no stride."""
    kinds = [index in instr.does.reduction for index in instr.accesses[operand.name].indices]
    if operand.memory or not instr.takes_only_address(operand.name):
        return None
    is_slabs = kinds in ([False, True], [True, False, True]) and operand.shape[-2] > 1
    return operand.shape[-1] if is_slabs and instr.contiguous_from(operand.name) < len(kinds) - 1 else None


def _pad_depth(match: Match, depth: Dimension, multiple: int) -> Match:
    first, *others = [name for name, _ in depth.lanes] or [""]
    depth = replace(depth, lanes=((first, multiple), *((name, 1) for name in others)))
    fills = neutral_fills(match.workload, match.instr, match.binding, [depth])
    return replace(match, dimensions=(depth,), fills=fills)


def scalar_match(workload: Workload) -> Match | None:
    """The operation's own expression as an emulated instruction, so that it is blocked like any other."""
    operation = workload.operation
    is_opaque = isinstance(operation.value, Foreign) or operation.tables
    if not operation.reduction or len(operation.reads) != 2 or is_opaque:
        return None
    names = dict(zip(operation.reads, ("left", "right"), strict=True))
    binding = Binding({name: access for access, name in names.items()}, dict.fromkeys(names.values(), 0), {})
    return Match(workload, plain.make_instr(workload, names, {}), binding, (), {})


def _find_bordered(tensor: Tensor, access: Access, extents: Mapping[str, int]) -> set[str]:
    """The axes along which an access can leave its tensor."""
    return {index for axis in tensor.overrun(access, extents) for index in access.subscripts[axis].indices}


def count_contiguous(tensor: Tensor, access: Access, along: Dimension, extents: Mapping[str, int]) -> int:
    """How many of a dimension's last axes lie in the array without gaps, and meet no border."""
    steps = tensor.steps(access)
    bordered = _find_bordered(tensor, access, extents)
    weights = Dimension.weights(along.axes)
    gaps = [at for at, name in enumerate(along.names) if name in bordered or steps.get(name) != weights[name]]
    return len(along.axes) - 1 - max(gaps, default=-1)


def vector_lanes(
    tensor: Tensor, access: Access, along: Dimension, extents: Mapping[str, int], most: int
) -> int:
    """The longest vectors along a dimension that are all contiguous and aligned. `most` is a power of two."""
    inner = dict(along.axes[len(along.axes) - count_contiguous(tensor, access, along, extents) :])
    others = [step for axis, step in tensor.steps(access).items() if axis not in inner and extents[axis] > 1]
    numbers = [prod(inner.values()), first_offset(tensor, access), *others]
    return gcd(most, *numbers)
