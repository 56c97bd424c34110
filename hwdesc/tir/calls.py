"""One call of an instruction on tiles in memory: its `emit`, or plain loops where it has none.

Where the tiles lie, and that their strides suit `Instr.contiguous_from`, is the caller's business.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import product
from keyword import iskeyword
from math import prod
from operator import or_
from typing import NamedTuple

import tvm
from tvm import tirx

from hwdesc.errors import Diagnostic, Error
from hwdesc.model import emit
from hwdesc.model.chip import Instr, Operand
from hwdesc.model.dtypes import DTYPES, DType, ceil_div
from hwdesc.model.expr import BITWISE, Statement, identity
from hwdesc.model.tensors import Access
from hwdesc.tir import bits, nodes, operators
from hwdesc.tir.nodes import Buffer, Expr, Index, Stmt
from hwdesc.tir.statements import value
from hwdesc.tir.values import arithmetic, combine, constant, convert, storage
from hwdesc.tir.wrappers import needs_wrapper, wrapper_name

_MOST_EMULATED_LANES = 64
_BYTE = DTYPES["u8"]


class Guard(NamedTuple):
    """A tile's entry among the `tickets` by which a `Driver` knows the work in flight on it."""

    tickets: Buffer
    number: Index


@dataclass(frozen=True)
class Tile:
    """Where an operand lies in a flat buffer of its `storage` type. A stride of 0 is a broadcast.

    A placed operand has a `slot`, and no buffer where a device holds it. Where several elements lie
    `per_byte`, the offset and the strides still count elements, and the tile starts on a byte. A tile that
    `is_encoded` is bytes. Work stays in flight only on a tile with `guards`; one that never changes has `()`.
    """

    buffer: Buffer
    offset: Index
    strides: tuple[Index, ...]
    slot: Index = field(default=0, kw_only=True)
    per_byte: int = field(default=1, kw_only=True)
    is_encoded: bool = field(default=False, kw_only=True)
    guards: tuple[Guard, ...] | None = field(default=None, kw_only=True)

    def at(self, position: Sequence[Index]) -> Index:
        """The offset of an element, or of the first one under some leading indices."""
        steps = zip(position, self.strides, strict=False)
        return sum((i * stride for i, stride in steps if not _is_zero(stride)), self.offset)

    def load(self, position: Sequence[Index], lanes: int = 1) -> Expr:
        """Load consecutive elements from a position on."""
        if self.per_byte == 1:
            return nodes.load(self.buffer, self.at(position), lanes)
        if lanes == 1:
            return bits.load_element(self.buffer, self.at(position), self.per_byte)
        skipped = self.count_skipped(position)
        return bits.unpack(self.load_bytes(position, skipped + lanes), self.per_byte, lanes, skipped)

    def load_bytes(self, position: Sequence[Index], elements: int) -> Expr:
        """Load the byte that holds a position, and as many more as so many elements need."""
        return nodes.load(self.buffer, self.at(position) // self.per_byte, ceil_div(elements, self.per_byte))

    def count_skipped(self, position: Sequence[int]) -> int:
        """How many elements lie before a position in its byte."""
        return replace(self, offset=0).at(position) % self.per_byte

    def store(self, position: Sequence[Index], value: Expr) -> Stmt:
        at, lanes = self.at(position), nodes.lanes_of(value)
        if self.per_byte == 1:
            return nodes.store(self.buffer, at, value)
        if lanes % self.per_byte == 0 and not self.count_skipped(position):
            return nodes.store(self.buffer, at // self.per_byte, bits.pack(value, self.per_byte))
        body: list[Stmt] = []
        value = nodes.let("elements", nodes.hide(value), body)
        elements = [tirx.Shuffle([value], [lane]) for lane in range(lanes)] if lanes > 1 else [value]
        body += [
            bits.store_element(self.buffer, at + i, self.per_byte, one) for i, one in enumerate(elements)
        ]
        return nodes.sequence(body)

    def address(self, position: Sequence[Index]) -> Expr:
        return tirx.address_of(self.load(position) if self.per_byte == 1 else self.load_bytes(position, 1))


@dataclass(frozen=True, kw_only=True)
class _Either(Tile):
    """The `given` tile or its `copy`, as the running code decides."""

    given: Tile
    copy: Tile
    is_copied: Expr

    def load(self, position: Sequence[Index], lanes: int = 1) -> Expr:
        return tirx.if_then_else(
            self.is_copied, self.copy.load(position, lanes), self.given.load(position, lanes)
        )

    def store(self, position: Sequence[Index], value: Expr) -> Stmt:
        return tirx.IfThenElse(
            self.is_copied, self.copy.store(position, value), self.given.store(position, value)
        )

    def load_bytes(self, position: Sequence[Index], elements: int) -> Expr:
        return tirx.if_then_else(
            self.is_copied, *(tile.load_bytes(position, elements) for tile in (self.copy, self.given))
        )

    def address(self, position: Sequence[Index]) -> Expr:
        addresses = (nodes.from_pointer(tile.address(position)) for tile in (self.copy, self.given))
        return nodes.to_pointer(tirx.Select(self.is_copied, *addresses))


class Issuer:
    """Keeps nothing between calls: each sets its `config`, and runs its `wait` at once. See `Driver`."""

    def borrow(self, operand: Operand, prelude: list[Stmt]) -> Tile:
        """A compact tile for a copy that a call will read or write."""
        return allocate_tile(operand, prelude)

    def encode(self, operand: Operand, tile: Tile, aliases: Mapping[str, str], prelude: list[Stmt]) -> Tile:
        """A copy in the operand's own format."""
        encoded = replace(self.borrow(operand.stored, prelude), is_encoded=True)
        prelude.append(encode_tile(operand, operand, tile, encoded, aliases))
        return encoded

    def touch(self, tile: Tile, writes: bool) -> list[Stmt]:
        """What must run before a tile is read, or written."""
        return []

    def configure(self, lowering: "Lowering", setting: emit.Call) -> Stmt:
        return lowering.step(setting)

    def start(self, lowering: "Lowering") -> list[Stmt]:
        return [lowering.step(step) for step in (*(lowering.instr.emit or ()), *lowering.instr.wait)]


def call(
    instr: Instr,
    tiles: Mapping[str, Tile],
    aliases: Mapping[str, str] | None = None,
    thread: Index | None = None,
    issuer: Issuer | None = None,
) -> Stmt:
    """The statement that applies the instruction once. The enclosing function needs `with_wrappers`.

    `aliases` gives the symbols of C functions that are linked under other names. `thread` is the calling
    thread's number among the instruction's `threads`; without it, the statement launches them.
    """
    if instr.emit is None:
        return _emulate(instr, tiles)
    if instr.threads and thread is None:
        return nodes.launch("threadIdx.x", instr.threads, lambda thread: call(instr, tiles, aliases, thread))
    if loose := [
        operand for operand in instr.operands if _needs_packing(instr, operand, tiles[operand.name])
    ]:
        return _with_packed(instr, loose, tiles, lambda packed: call(instr, packed, aliases, thread, issuer))
    issuer, aliases = issuer or Issuer(), aliases or {}
    before: list[Stmt] = []
    after: list[Stmt] = []
    tiles = dict(tiles)
    for operand in (operand for operand in instr.operands if not operand.memory):
        tile, is_addressed = tiles[operand.name], operand.name in instr.addressed
        if is_addressed and not operand.encoding:
            tile = tiles[operand.name] = _with_unit_strides(operand, tile)
        if operand.encoding and not tile.is_encoded:
            tiles[operand.name] = issuer.encode(operand, tile, aliases, before)
        elif operand != instr.written and not operand.encoding and _needs_copy(instr, operand, tile):
            tiles[operand.name] = issuer.borrow(operand, before)
            before.append(copy_tile(operand, tile, tiles[operand.name]))
        elif (
            is_addressed
            and not instr.threads
            and (misfit := _find_misfit(instr, operand.stored, tile)) is not None
        ):
            tiles[operand.name] = _copy_if(misfit, instr, operand.stored, tile, issuer, before, after)
    lowering = Lowering(instr, tiles, aliases, {}, thread)
    settings = [issuer.configure(lowering, setting) for setting in instr.config]
    return nodes.sequence([*before, *settings, *issuer.start(lowering), *after])


def _needs_copy(instr: Instr, operand: Operand, tile: Tile) -> bool:
    """Whether an input's strides don't suit the `emit`. An address never sees a stride of 0."""
    if operand.name in instr.addressed and any(map(_is_zero, tile.strides)):
        return True
    may_differ = (instr.sizes or instr.windowed) and all(isinstance(stride, int) for stride in tile.strides)
    return bool(may_differ) and not instr.can_read(operand.name, tile.strides)


def _find_misfit(instr: Instr, operand: Operand, tile: Tile) -> Expr | None:
    """Whether the running code finds a tile misaligned, or with gaps where the `emit` assumes none.

    Rows must be aligned too, if a compact tile's are.
    """
    axes = [(a, one) for a, one in enumerate(tile.strides) if operand.shape[a] > 1]
    first, size = instr.contiguous_from(operand.name), operand.dtype.bytes
    flaws = [one - operand.strides[a] for a, one in axes if a >= first and not isinstance(one, int)]
    if alignment := operand.alignment:
        steps = [nodes.index(one * size) for a, one in axes if operand.strides[a] * size % alignment == 0]
        address = nodes.from_pointer(tile.address(())).astype("int64")
        flaws.append(reduce(or_, steps, address) & nodes.index(alignment - 1))
    return tirx.NE(reduce(or_, flaws), nodes.index(0)) if flaws else None


def _copy_if(
    condition: Expr,
    instr: Instr,
    operand: Operand,
    tile: Tile,
    issuer: Issuer,
    before: list[Stmt],
    after: list[Stmt],
) -> Tile:
    """The tile itself, or a compact and aligned copy."""
    is_copied = nodes.let("is_copied", condition, before)
    copy = issuer.borrow(operand, before) if tile.per_byte == 1 else allocate_packed(operand, before)
    is_written = operand == instr.written
    if instr.reads_written or not is_written:
        before.append(nodes.branch(is_copied, lambda: copy_tile(operand, tile, copy)))
    if is_written:
        back = nodes.sequence([*issuer.touch(copy, writes=False), copy_tile(operand, copy, tile)])
        after.append(nodes.branch(is_copied, lambda: back))
    strides = tuple(
        own
        if isinstance(other, int) and other == own
        else tirx.Select(is_copied, nodes.index(own), nodes.index(other))
        for own, other in zip(copy.strides, tile.strides, strict=True)
    )
    guards = None if tile.guards is None or copy.guards is None else (*tile.guards, *copy.guards)
    return _Either(
        tile.buffer,
        tile.offset,
        strides,
        per_byte=tile.per_byte,
        guards=guards,
        given=tile,
        copy=copy,
        is_copied=is_copied,
    )


def encode_tile(
    operand: Operand, piece: Operand, source: Tile, target: Tile, aliases: Mapping[str, str] | None = None
) -> Stmt:
    """Encode each run of a tile's elements that makes a `piece`, into bytes that start as zeros."""
    assert piece.encoding
    name, count = (
        (aliases or {}).get(piece.encoding.function, piece.encoding.function),
        operand.size // piece.size,
    )
    body: list[Stmt] = []
    compact = allocate_packed(operand, body)
    sizes = [tirx.IntImm("int32", size) for size in piece.encoding.sizes]
    runs, encoded = replace(compact, strides=(piece.size,)), replace(target, strides=(piece.pitch,))

    def encode(run: Index) -> Stmt:
        return tirx.Evaluate(
            tirx.call_extern("void", name, encoded.address([run]), runs.address([run]), *sizes)
        )

    size = (count - 1) * piece.pitch + piece.encoding.bytes
    body += [copy_tile(operand, source, compact), clear_bytes(target, size)]
    return nodes.sequence([*body, nodes.loop("run", count, encode)])


def region(instrs: Iterable[Instr], body: Stmt, aliases: Mapping[str, str] | None = None) -> Stmt:
    """Wrap one thread's `body` in the instructions' distinct `enter`s, and their `leave`s in reverse."""
    pairs = {(instr.enter, instr.leave): instr for instr in instrs}.values()

    def lower(instr: Instr, steps: Sequence[emit.Step]) -> list[Stmt]:
        return list(map(Lowering(instr, {}, aliases or {}, {}, None).step, steps))

    entries = [step for instr in pairs for step in lower(instr, instr.enter)]
    exits = [step for instr in reversed(pairs) for step in lower(instr, instr.leave)]
    return nodes.sequence([*entries, body, *exits])


def allocate_tile(operand: Operand, prelude: list[Stmt]) -> Tile:
    """A compact tile in main memory, which lives until the end of `prelude`'s scope."""
    return allocate_tiles(operand, 1, prelude)(0)


def allocate_tiles(operand: Operand, count: int, prelude: list[Stmt]) -> Callable[[Index], Tile]:
    """So many of them, by their number. Each is as aligned as the operand."""
    unit = max((operand.alignment or 1) // operand.dtype.bytes, 1)
    pitch = ceil_div(operand.size, unit) * unit
    buffer = nodes.allocate(
        identifier(operand.name), storage(operand.dtype), count * pitch + unit - 1, prelude
    )
    skipped = nodes.let(
        "skipped", nodes.count_to_aligned(buffer, unit * operand.dtype.bytes) if unit > 1 else 0, prelude
    )
    return lambda number: Tile(buffer, skipped + number * pitch, operand.strides)


def allocate_packed(operand: Operand, prelude: list[Stmt]) -> Tile:
    """A compact tile as a unit holds it. It starts as zeros where bytes are shared."""
    if (per_byte := operand.dtype.per_byte) == 1:
        return allocate_tile(operand, prelude)
    room = allocate_tile(replace(operand, dtype=_BYTE, shape=(operand.bytes,)), prelude)
    prelude.append(clear_bytes(room, operand.bytes))
    return Tile(room.buffer, room.offset * per_byte, operand.strides, per_byte=per_byte)


def clear_bytes(tile: Tile, count: int) -> Stmt:
    return nodes.loop(
        "byte", count, lambda at: nodes.store(tile.buffer, tile.offset + at, constant(0, _BYTE))
    )


def copy_tile(operand: Operand, source: Tile, target: Tile) -> Stmt:
    loops = [(f"i{axis}", extent, nodes.SERIAL) for axis, extent in enumerate(operand.shape)]
    return nodes.nest(loops, lambda at: target.store(at, source.load(at)))


def fill_tile(operand: Operand, tile: Tile, number: float) -> Stmt:
    """Set a compact tile to one number."""
    element, flat = constant(number, operand.dtype), replace(tile, strides=(1,))
    return nodes.loop("element", operand.size, lambda at: flat.store([at], element))


def identifier(name: str) -> str:
    """A user's name as one that TVMScript can print and read again."""
    name = re.sub(r"\W", "_", name)
    return f"{name}_" if iskeyword(name) or name == "range" else name


def _is_zero(stride: Index) -> bool:
    return isinstance(stride, int) and stride == 0


def _needs_packing(instr: Instr, operand: Operand, tile: Tile) -> bool:
    """Through its address, a unit sees elements that share bytes as a compact tile."""
    if (
        operand.dtype.per_byte == 1
        or operand.memory
        or operand.encoding
        or operand.name not in instr.addressed
    ):
        return False
    return tile.per_byte == 1 or _with_unit_strides(operand, tile).strides != operand.strides


def _with_packed(
    instr: Instr,
    loose: Sequence[Operand],
    tiles: Mapping[str, Tile],
    use: Callable[[Mapping[str, Tile]], Stmt],
) -> Stmt:
    """Run `use` on packed copies of some operands' tiles."""
    body: list[Stmt] = []
    packed = {operand: allocate_packed(operand, body) for operand in loose}
    read = (operand for operand in loose if operand != instr.written or instr.reads_written)
    body += [copy_tile(operand, tiles[operand.name], packed[operand]) for operand in read]
    body.append(use({**tiles, **{operand.name: tile for operand, tile in packed.items()}}))
    if instr.written in packed:
        body.append(copy_tile(instr.written, packed[instr.written], tiles[instr.written.name]))
    return nodes.sequence(body)


def _unpack_tile(operand: Operand, tile: Tile, prelude: list[Stmt]) -> Tile:
    """A copy of a small compact tile that loops can read as vectors. Any other stays as it is."""
    size = prod(extent for extent, stride in zip(operand.shape, tile.strides, strict=True) if stride)
    last = replace(tile, offset=0).at([extent - 1 for extent in operand.shape])
    if size > _MOST_EMULATED_LANES or last != size - 1:
        return tile
    copy = allocate_tile(operand, prelude)
    prelude.append(copy.store((), tile.load((), size)))
    return replace(copy, strides=tile.strides)


def _emulate(instr: Instr, tiles: Mapping[str, Tile]) -> Stmt:
    body: list[Stmt] = []
    dtypes = {operand.name: operand.dtype for operand in (*instr.operands, *instr.lets)}
    tiles = {**tiles, **{let.name: allocate_tile(let, body) for let in instr.lets}}
    tiles |= {
        o.name: _unpack_tile(o, tiles[o.name], body) for o in instr.inputs if tiles[o.name].per_byte > 1
    }
    for statement in instr.statements:
        if (target := instr.operand(statement.target.tensor)) in instr.lets and statement.combiner != "=":
            body.append(fill_tile(target, tiles[target.name], identity(statement.combiner, target.dtype)))
        body.append(_emulate_statement(statement, tiles, dtypes))
    return nodes.sequence(body)


def _emulate_statement(does: Statement, tiles: Mapping[str, Tile], dtypes: Mapping[str, DType]) -> Stmt:
    order = [*does.parallel[:-1], *does.reduction, *does.parallel[-1:]]
    lanes = [axis for axis in does.parallel[-1:] if does.extents[axis] <= _MOST_EMULATED_LANES]
    lanes = lanes if tiles[does.target.tensor].per_byte == 1 and not does.tables else []

    def point(values: list[Index]) -> Stmt:
        position = dict(zip(order, values, strict=True))

        def read(access: Access) -> Expr:
            return tiles[access.tensor].load(
                [sum((position[axis] * n for axis, n in one.terms), one.offset) for one in access.subscripts]
            )

        new = value(does, read, dtypes, position, look_up=lambda table, at: tiles[table].load(at))
        dtype = dtypes[does.target.tensor]
        result = combine(does.combiner, read(does.target), new, dtype)
        return tiles[does.target.tensor].store([position[axis] for axis in does.parallel], result)

    kinds = [nodes.VECTORIZED if axis in lanes else nodes.SERIAL for axis in order]
    return nodes.nest(
        [(identifier(axis), does.extents[axis], kind) for axis, kind in zip(order, kinds, strict=True)], point
    )


def _with_unit_strides(operand: Operand, tile: Tile) -> Tile:
    """The same tile, but each axis of one element steps over all the axes after it, not by 0."""
    strides: list[Index] = []
    span: Index = 1
    for extent, stride in reversed([*zip(operand.shape, tile.strides, strict=True)]):
        strides.insert(0, span if extent == 1 and _is_zero(stride) else stride)
        span = span if _is_zero(stride) else stride * extent
    return replace(tile, strides=tuple(strides))


@dataclass(frozen=True)
class Lowering:
    """Turns steps into TIR. The values in `known` were computed earlier.

    A value whose elements share bytes is the vector of those bytes, as a call or a `bitcast` sees it.
    """

    instr: Instr
    tiles: Mapping[str, Tile]
    aliases: Mapping[str, str]
    locals: dict[str, Expr]
    thread: Index | None
    known: Mapping[emit.Argument, Expr] = field(default_factory=dict, kw_only=True)

    def step(self, step: emit.Step) -> Stmt:
        match step:
            case emit.Assign(emit.Local(name), source):
                result = self.value(source)
                self.locals[name] = tirx.Var(identifier(name), result.ty)
                return tirx.Bind(self.locals[name], result)
            case emit.Assign(emit.Part(operand, at) as part, source):
                start = self.thread_start(part) if self.instr.threads else at
                return self.tiles[operand].store(start, self.elements(source))
        assert isinstance(step, emit.Call)
        return tirx.Evaluate(self.call(step))

    def value(self, node: emit.Argument) -> Expr:
        if self.known and node in self.known:
            return self.known[node]
        match node:
            case emit.Word(text):
                return tvm.ir.StringImm(text)
            case emit.Base(operand):
                return self.tiles[operand].buffer.data
            case emit.Part() if self.instr.threads:
                share = self.tiles[node.operand].load(self.thread_start(node), node.type.lanes)
                return bits.pack(share, node.type.dtype.per_byte)
            case emit.Part():
                return self.packed_part(node)
            case emit.Local(name):
                return self.locals[name]
            case emit.Lane(local, number):
                whole = self.elements(local)
                return tirx.Shuffle([whole], [number]) if local.type.lanes > 1 else whole
            case emit.Constant(number, vector):
                return bits.pack(constant(number, vector.dtype, vector.lanes), vector.dtype.per_byte)
            case emit.Address():
                return self.tiles[node.operand].address(self.thread_position(node))
            case emit.Stride(operand, axis, vector):
                return tirx.Cast(storage(vector.dtype), nodes.index(self.tiles[operand].strides[axis]))
            case emit.Slot(operand, at, unit, vector):
                declared = self.instr.operand(operand)
                within = declared.dtype.count_bytes(sum(map(int.__mul__, at, declared.strides)))
                slot = (self.tiles[operand].slot + within) // unit
                return tirx.Cast(storage(vector.dtype), nodes.index(slot))
            case emit.Call():
                return self.call(node)
        assert isinstance(node, emit.Operation)
        if node.operator == "bitcast":
            return tirx.reinterpret(_packed_type(node.type), self.value(node.arguments[0]))
        return bits.pack(self.operation(node), node.type.dtype.per_byte)

    def elements(self, node: emit.Value) -> Expr:
        """A value with a lane for each element."""
        if isinstance(node, emit.Part) and not self.instr.threads:
            return self.part(node)
        if isinstance(node, emit.Operation) and node.operator != "bitcast":
            return self.operation(node)
        assert node.type
        return bits.unpack(self.value(node), node.type.dtype.per_byte, node.type.lanes)

    def operation(self, node: emit.Operation) -> Expr:
        arguments = [self.elements(argument) for argument in node.arguments]
        source, result = node.arguments[0].type, node.type
        assert source is not None
        match node.operator:
            case "cast":
                return convert(arguments[0], source.dtype, result.dtype)
            case "splat":
                return _repeat(arguments[0], result.dtype, result.lanes // source.lanes)
        if node.operator in BITWISE:
            given = [operators.Value(one, result.dtype, result.dtype.values) for one in arguments]
            return operators.apply(node.operator, given, result.dtype).tir
        return arithmetic(node.operator, arguments, result.dtype)

    def thread_start(self, part: emit.Part) -> list[Index]:
        """The position of the first element that is dealt out to this thread."""
        operand, lanes = self.instr.operand(part.operand), part.type.lanes
        assert self.thread is not None
        return [
            self.thread * lanes // stride % extent if stride * extent > lanes else 0
            for extent, stride in zip(operand.shape, operand.strides, strict=True)
        ]

    def thread_position(self, address: emit.Address) -> list[Index]:
        """Neighbouring bits of the thread's number whose steps double are taken as one field."""
        position: list[Index] = list(address.at)
        for axis, steps in enumerate(zip(*address.steps, strict=True)):
            low = 0
            for high in range(1, len(steps) + 1):
                if high == len(steps) or steps[high] != 2 * steps[high - 1]:
                    assert self.thread is not None
                    if steps[low]:
                        position[axis] += (self.thread >> low & (1 << high - low) - 1) * steps[low]
                    low = high
        return position

    def packed_part(self, part: emit.Part) -> Expr:
        tile, operand, lanes = self.tiles[part.operand], self.instr.operand(part.operand), part.type.lanes
        is_compact = tile.per_byte > 1 and _with_unit_strides(operand, tile).strides == operand.strides
        if is_compact and lanes % tile.per_byte == 0:
            return tile.load_bytes(part.at, lanes)
        return bits.pack(self.part(part), operand.dtype.per_byte)

    def part(self, part: emit.Part) -> Expr:
        """Load the distinct elements as one vector, and repeat them along the broadcast axes."""
        tile, lead = self.tiles[part.operand], len(part.at)
        shape = self.instr.operand(part.operand).shape[lead:]
        kept = [1 if _is_zero(stride) else n for n, stride in zip(shape, tile.strides[lead:], strict=True)]
        distinct = tile.load(part.at, prod(kept))
        steps = [prod(kept[axis + 1 :]) * (kept[axis] > 1) for axis in range(len(kept))]
        picks = [sum(map(int.__mul__, position, steps)) for position in product(*map(range, shape))]
        copies = len(picks) // prod(kept)
        if picks == [*range(prod(kept))] * copies:
            return _repeat(distinct, part.type.dtype, copies)
        return _pick_lanes(distinct, part.type.dtype, picks)

    def call(self, node: emit.Call) -> Expr:
        arguments = [self.value(argument) for argument in node.arguments]
        result = _packed_type(node.type) if node.type else "void"
        if node.kind == "c":
            return tirx.call_extern(result, self.aliases.get(node.name, node.name), *arguments)
        if node.kind == "tir":
            name = f"tirx.{node.name.removeprefix('tir.')}"
            if name not in tvm.ir.Op.list_op_names():
                raise Error(Diagnostic(f"TVM has no built-in `{node.name}`", node.location))
            return tirx.call_intrin(result, name, *arguments)
        if node.kind == "llvm" and tvm.target.codegen.llvm_lookup_intrinsic_id(node.name) == 0:
            raise Error(Diagnostic(f"LLVM has no intrinsic `{node.name}`", node.location))
        if needs_wrapper(node):
            return tirx.call_extern(result, wrapper_name(node), *arguments)
        return tirx.call_llvm_intrin(result, node.name, *arguments)


def _packed_type(vector: emit.Vector) -> str:
    return storage(vector.dtype, ceil_div(vector.lanes, vector.dtype.per_byte))


def _repeat(part: Expr, dtype: DType, copies: int) -> Expr:
    lanes = nodes.lanes_of(part)
    if lanes == 1 or copies == 1:
        return nodes.broadcast(part, copies)
    if (size := lanes * dtype.bytes) in (2, 4, 8):  # as one word it is a single broadcasting load
        word = tirx.reinterpret(f"int{8 * size}", part)
        return tirx.reinterpret(storage(dtype, lanes * copies), nodes.broadcast(word, copies))
    return _pick_lanes(part, dtype, [*range(lanes)] * copies)


def _pick_lanes(vector: Expr, dtype: DType, picks: list[int]) -> Expr:
    """TVM's shuffle gives no more lanes than it takes, so a vector of zeros pads its input."""
    return tirx.Shuffle([vector, constant(0, dtype, len(picks))], picks)
