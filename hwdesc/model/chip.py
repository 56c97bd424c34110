"""What a checked description says: instructions, memories, costs and the chip that has them.

Frozen records with no behaviour beyond look-ups. `None` always means unknown.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import Literal, NamedTuple

from hwdesc.errors import Location
from hwdesc.model import emit
from hwdesc.model.dtypes import DTYPES, DType, Interval, ceil_div
from hwdesc.model.emit import Argument, Call, Step
from hwdesc.model.expr import Statement, is_entry
from hwdesc.model.tensors import Access

_LARGEST_UNMARKED_REGISTER_FILE = 4096

Body = Literal["model", "device"]


@dataclass(frozen=True)
class Encoding:
    """The C `function` turns a compact tile into so many `bytes`, in the unit's own format.

    It also takes the `sizes` that `any` gives the tile's extents.
    """

    function: str
    bytes: int
    sizes: tuple[int, ...]
    location: Location = field(compare=False, repr=False)


@dataclass(frozen=True)
class Operand:
    """`assumed` is the interval that `assume` clauses leave of the type's values.

    A placed operand lives in `memory`, as a compact tile. Without one, an operand lies in main memory.
    Its address or its slot is a multiple of `alignment` bytes.
    """

    name: str
    dtype: DType
    shape: tuple[int, ...]
    assumed: Interval | None = None
    memory: str | None = None
    alignment: int | None = None
    encoding: Encoding | None = None

    @property
    def stored(self) -> "Operand":
        """The tile as it lies in memory, where an encoded one is just bytes."""
        if not self.encoding:
            return self
        return Operand(self.name, DTYPES["u8"], (self.encoding.bytes,), None, self.memory, self.alignment)

    @property
    def pitch(self) -> int:
        """The bytes from one stored tile to the next, in a row of aligned ones."""
        return ceil_div(self.stored.bytes, self.alignment or 1) * (self.alignment or 1)

    def divides(self, size: int) -> bool:
        """Whether a compact tile of so many elements is a row of these, each as aligned as the first."""
        return size == self.size or (size % self.size == 0 and self.pitch == self.stored.bytes)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.dtype.count_bytes(self.size)

    @property
    def strides(self) -> tuple[int, ...]:
        """The strides of a compact tile."""
        return tuple(prod(self.shape[axis + 1 :]) for axis in range(len(self.shape)))

    @property
    def values(self) -> Interval:
        return self.assumed or self.dtype.values

    def __str__(self) -> str:
        """The operand's type, as a description writes it."""
        shape = str(list(self.shape)) if self.shape else ""
        encoded = f" encoded({self.encoding.function}, {self.encoding.bytes} B)" if self.encoding else ""
        aligned = f" aligned {self.alignment} B" if self.alignment else ""
        return f"{self.dtype}{shape}{encoded}{aligned}" + (f" @ {self.memory}" if self.memory else "")


@dataclass(frozen=True)
class Source:
    """A C file that a description uses. `digest` is the SHA-256 of its bytes when it was read.

    A file that is `for` the model or the device is part of that `body` only, and any other of both.
    """

    path: str = field(compare=False, repr=False)
    digest: str
    location: Location = field(compare=False, repr=False)
    body: Body | None = None


@dataclass(frozen=True)
class PartialSums:
    """An `assume` on `sum(...)`: any terms of one group add up to one of these `values`.

    A group's terms differ only along some indices, and there lie in the same `runs` of so many steps.
    """

    runs: tuple[tuple[str, int], ...]
    values: Interval


class Size(NamedTuple):
    """A size that `any` leaves to each call, and its `value` in one instance."""

    name: str
    least: int
    most: int
    value: int


@dataclass(frozen=True)
class Instr:
    """One instruction. Without `emit` it is emulated; `sources` are the C files that `emit` may call.

    `does` is its one statement or, where it has a `block` of several with their `lets`, the one with most
    work. An operand always has the same subscripts. Each thread runs `enter` before a region that uses the
    instruction, and `leave` after it. `threads` is how many issue it together, if one alone doesn't.

    With `sizes` it is one instance, in a chip the largest, and the `template` makes the others.

    `config` sets the state that `emit` relies on. With a `wait`, `emit` only starts the work. `bases` are the
    C symbols at which the memories of its operands start.
    """

    name: str
    operands: tuple[Operand, ...]
    does: Statement
    needs: tuple[str, ...]
    emit: tuple[Step, ...] | None
    sources: tuple[Source, ...]
    location: Location = field(compare=False, repr=False)
    enter: tuple[Step, ...] = ()
    leave: tuple[Step, ...] = ()
    threads: int | None = None
    block: tuple[Statement, ...] = ()
    lets: tuple[Operand, ...] = ()
    sizes: tuple[Size, ...] = ()
    template: "Callable[[tuple[Size, ...]], Instr | None] | None" = field(
        default=None, compare=False, repr=False
    )
    config: tuple[Call, ...] = ()
    wait: tuple[Step, ...] = ()
    bases: tuple[Call, ...] = ()
    sums: PartialSums | None = None

    def operand(self, name: str) -> Operand:
        return next(operand for operand in (*self.operands, *self.lets) if operand.name == name)

    def with_sizes(self, values: Mapping[str, int]) -> "Instr | None":
        """The instance with these sizes changed, or `None` if there is no such."""
        sizes = tuple(size._replace(value=values.get(size.name, size.value)) for size in self.sizes)
        if sizes == self.sizes:
            return self
        if sizes not in self._instances:
            self._instances[sizes] = self._make_instance(sizes)
        return self._instances[sizes]

    @cached_property
    def _instances(self) -> "dict[tuple[Size, ...], Instr | None]":
        return {}

    def _make_instance(self, sizes: tuple[Size, ...]) -> "Instr | None":
        assert self.template
        if not all(least <= value <= most for _, least, most, value in sizes) or not (
            found := self.template(sizes)
        ):
            return None
        linked = replace(found, sources=self.sources, bases=self.bases)
        return replace(linked if self.emit else found.emulated, sizes=sizes, template=self.template)

    @property
    def emulated(self) -> "Instr":
        plain = tuple(replace(operand, encoding=None) for operand in self.operands)
        return replace(
            self, operands=plain, emit=None, sources=(), enter=(), leave=(), config=(), wait=(), bases=()
        )

    @property
    def statements(self) -> tuple[Statement, ...]:
        return self.block or (self.does,)

    @cached_property
    def written(self) -> Operand:
        return self.operand(self.statements[-1].target.tensor)

    @cached_property
    def inputs(self) -> tuple[Operand, ...]:
        """The other operands, in the order that they are read."""
        read = map(self.operand, dict.fromkeys(name for one in self.statements for name in one.tensors_read))
        return tuple(operand for operand in read if operand != self.written and operand not in self.lets)

    @cached_property
    def reads_written(self) -> bool:
        """Whether the written operand's old value matters."""
        last = self.statements[-1]
        return last.combiner != "=" or self.written.name in last.tensors_read

    @property
    def has_assume(self) -> bool:
        return bool(self.sums) or any(operand.assumed for operand in self.operands)

    @property
    def placed(self) -> tuple[Operand, ...]:
        return tuple(operand for operand in self.operands if operand.memory)

    @cached_property
    def calls(self) -> tuple[Call, ...]:
        """Every call in its clauses."""
        around = (node for step in (*self.enter, *self.leave) for node in emit.walk(step))
        return tuple(node for node in (*self.nodes, *around) if isinstance(node, Call))

    @property
    def has_asm(self) -> bool:
        return any(call.kind == "asm" for call in self.calls)

    @cached_property
    def nodes(self) -> tuple[Argument, ...]:
        """Every value in the clauses that see the operands: `config`, `emit` and `wait`."""
        return tuple(
            node for step in (*self.config, *(self.emit or ()), *self.wait) for node in emit.walk(step)
        )

    @cached_property
    def can_defer(self) -> bool:
        """Whether it has a `wait` that may run later, which one that reads or writes elements may not."""
        values = (node for step in self.wait for node in emit.walk(step))
        return bool(self.wait) and not any(isinstance(node, emit.Part | emit.Base) for node in values)

    @property
    def taken_by_wait(self) -> tuple[Argument, ...]:
        """The `let`s of `emit` that `wait` reads, and the places of operands."""
        own = {step.target for step in self.wait if isinstance(step, emit.Assign)}
        values = (node for step in self.wait for node in emit.walk(step))
        leaves = (
            getattr(node, "local", node)
            for node in values
            if not isinstance(node, emit.Constant | emit.Word | emit.Operation | Call)
        )
        return tuple(dict.fromkeys(node for node in leaves if node not in own))

    @property
    def symbols(self) -> tuple[Call, ...]:
        """What its C files define besides the functions of `calls`: encoders and `bases`."""
        encodings = (operand.encoding for operand in self.operands if operand.encoding)
        return *(Call("c", one.function, (), None, one.location) for one in encodings), *self.bases

    @cached_property
    def accesses(self) -> Mapping[str, Access]:
        """How `does` subscripts each operand."""
        return {
            access.tensor: access
            for one in self.statements
            for access in (one.target, *one.reads, *(table.whole for table in one.tables))
        }

    @cached_property
    def tables(self) -> frozenset[str]:
        """The operands that are read at a value."""
        return frozenset(name for name, one in self.accesses.items() if any(map(is_entry, one.indices)))

    @cached_property
    def windowed(self) -> tuple[str, ...]:
        """The operands that have a subscript other than a plain index."""
        return tuple(
            name for name, access in self.accesses.items() if not all(one.plain for one in access.subscripts)
        )

    @cached_property
    def addressed(self) -> frozenset[str]:
        """The operands that `emit` takes the address or a stride of."""
        return frozenset(node.operand for node in self.nodes if isinstance(node, emit.Address | emit.Stride))

    def takes_only_address(self, operand: str) -> bool:
        parts = {node.operand for node in self.nodes if isinstance(node, emit.Part)}
        return operand in self.addressed and operand not in parts

    def find_addressed(self, operand: str) -> set[tuple[int, ...]]:
        """The positions in an operand of which any thread takes the address."""
        own = (node for node in self.nodes if isinstance(node, emit.Address) and node.operand == operand)
        return {at for node in own for at in node.list_positions(self.threads)}

    def contiguous_from(self, operand: str) -> int:
        """The first of an operand's axes that must lie in memory without gaps, as all after it must."""
        own = [node for node in self.nodes if getattr(node, "operand", None) == operand]
        shape = self.operand(operand).shape
        vectors = [len(node.at) for node in own if isinstance(node, emit.Part)]
        starts = self.find_addressed(operand)
        asked = {node.axis for node in own if isinstance(node, emit.Stride)}

        def is_known(axis: int) -> bool:
            """Whether the calls are told the axis's stride, or the address of every step along it."""
            each = {at[: axis + 1] for at in starts if len(at) > axis}
            return axis in asked or shape[axis] == 1 or len(each) == prod(shape[: axis + 1])

        assumed = [axis for axis in range(len(shape)) if starts and not is_known(axis)]
        return min([*vectors, *assumed, len(shape) - (operand in self.addressed)])

    def can_read(self, operand: str, strides: Sequence[int]) -> bool:
        """Whether an input's tile may have these strides, of which 0 is a broadcast."""
        shape = self.operand(operand).shape
        start = min(self.contiguous_from(operand), len(shape) - 1)
        varying = [
            (n, stride) for n, stride in zip(shape[start:], strides[start:], strict=True) if n > 1 and stride
        ]
        return all(stride == prod(n for n, _ in varying[i + 1 :]) for i, (_, stride) in enumerate(varying))


@dataclass(frozen=True)
class Cost:
    """`latency` is the cycles until the result can be used again; `rate` is calls per core and cycle.

    `energy` is the joules of one call, and `area` the square millimetres that it takes of each core.
    """

    latency: float | None = None
    rate: float | None = None
    template: "Callable[[tuple[Size, ...]], Cost | None] | None" = field(
        default=None, compare=False, repr=False
    )
    energy: float | None = None
    area: float | None = None
    location: Location | None = field(default=None, compare=False, repr=False)

    def for_instance(self, instr: Instr) -> "Cost":
        return (self.template and self.template(instr.sizes)) or self


@dataclass(frozen=True)
class Counter:
    """`int64_t name(void)`, in one of `sources`, gives the cycles that the chip has run so far."""

    name: str
    sources: tuple[Source, ...]
    location: Location = field(compare=False, repr=False)

    @property
    def calls(self) -> tuple[Call, ...]:
        return (Call("c", self.name, (), None, self.location),)

    @property
    def symbols(self) -> tuple[Call, ...]:
        return ()


@dataclass(frozen=True)
class Memory:
    """Sizes are bytes, `bandwidth` is bytes per cycle to one core, and `latency` is cycles.

    `source` is the memory that `from` names, and `width` is the size of one register. `scope` is
    TVM's name for it. It starts at `base`, a C symbol or an address. Where it `is_ordered`, the unit itself
    keeps the commands on its tiles in order. `section` is the linker's name for it, and one that
    `holds_weights` has an exported model's. `energy` is the joules to read or write a byte, and `area` is in
    square millimetres. The unit computes during the share `overlap` of a transfer's use of it.
    """

    name: str
    size: int | None = None
    bandwidth: float | None = None
    latency: float | None = None
    per_core: bool = False
    source: str | None = None
    width: int | None = None
    scope: str | None = None
    base: str | int | None = None
    is_ordered: bool = False
    section: str | None = None
    holds_weights: bool = False
    energy: float | None = None
    area: float | None = None
    overlap: float = 1

    @property
    def own_symbol(self) -> str | None:
        """The `base` of a memory that has only a `section`. Generated code defines an array of that name."""
        return f"unicox_{self.name}_{self.size}" if self.section else None

    @property
    def is_shared(self) -> bool:
        """Whether it is a GPU's memory for the threads of one block."""
        return (self.scope or "").partition(".")[0] == "shared"

    @property
    def is_registers(self) -> bool:
        small = self.size is not None and self.size <= _LARGEST_UNMARKED_REGISTER_FILE
        return self.width is not None or small


@dataclass(frozen=True)
class Target:
    """A TVM target as plain data: `tvm.target.Target({"kind": kind, **options})`."""

    kind: str
    options: Mapping[str, str | int | tuple[str, ...]]

    def __hash__(self) -> int:
        return hash((self.kind, tuple(sorted(self.options))))


@dataclass(frozen=True)
class Tool:
    """A command, as a program and its arguments."""

    arguments: tuple[str, ...]
    location: Location | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Tools:
    """What links a program for a chip, and what runs one. Both are started in the `folder`.

    `sources` are all C files of the description. A program may print nothing for `timeout` seconds.
    """

    compiler: Tool | None
    runner: Tool | None
    sources: tuple[Source, ...]
    folder: str = field(compare=False)
    timeout: float | None = field(default=None, compare=False)

    @property
    def listed(self) -> list[Tool]:
        return list(filter(None, [self.compiler, self.runner]))


@dataclass(frozen=True)
class Chip:
    """A machine with its target resolved.

    `features` holds every feature that the target has or the chip declares. `instrs` are the
    instructions whose needs it meets, and `lacking` the others of its files. `clock` is in hertz.
    `borrowed` names, for each cost that this machine takes from a library chip, that chip. In the code
    of a chip that `is_stand_in`, an `asm` with a model calls that instead.
    """

    name: str
    target: Target
    features: frozenset[str]
    instrs: Mapping[str, Instr]
    lacking: Mapping[str, Instr]
    memories: tuple[Memory, ...]
    costs: Mapping[str, Cost]
    cores: int | None = None
    clock: float | None = None
    counter: Counter | None = None
    borrowed: Mapping[str, str] = field(default_factory=dict, compare=False)
    is_stand_in: bool = False
    tools: Tools | None = None
    params: Mapping[str, int] = field(default_factory=dict, compare=False)

    def __hash__(self) -> int:
        return hash((self.name, self.target, tuple(self.instrs)))

    def cost(self, instr: str) -> Cost:
        return self.costs.get(instr, Cost())

    @property
    def callers(self) -> list[Instr | Counter]:
        """All that may call C."""
        return [*self.instrs.values(), *filter(None, [self.counter])]


@dataclass(frozen=True)
class ChipDeclaration:
    """A `chip` block as written. `has` are the features that it declares beyond its target's."""

    name: str
    target: Target
    has: frozenset[str]
    costs: Mapping[str, Cost]
    cores: int | None
    clock: float | None
    target_location: Location = field(compare=False, repr=False)
    counter: Counter | None = None
    tools: Tools | None = None


@dataclass(frozen=True)
class Description:
    """A checked file with all that it uses. No target is resolved yet; `name` is the file's stem."""

    name: str
    instrs: Mapping[str, Instr]
    memories: tuple[Memory, ...]
    chip: ChipDeclaration | None
    counter: Counter | None = None
    params: Mapping[str, int] = field(default_factory=dict, compare=False)
