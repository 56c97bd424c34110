"""The forms in which an instruction is offered: as written, and with one input broadcast to every lane.

Plain data, with no TVM. `hwdesc.tir.intrinsics` turns a form into a tensor intrinsic.
"""

from dataclasses import dataclass, field, replace
from math import prod

from hwdesc.model import routes, typed
from hwdesc.model.chip import Chip, Instr, Memory
from hwdesc.model.dtypes import DType
from hwdesc.model.expr import FIXED_POINT, Cast, Statement, substitute, walk
from hwdesc.model.placement import Placement, find_slotless, needs_buffer, plan_placement
from hwdesc.model.tensors import Access


@dataclass(frozen=True)
class Form:
    """`broadcast` names the input that is the same along the indices in `dropped`, and so lacks them.

    With a `placement`, all operands lie in main memory, and each call moves the placed ones to and fro. With
    `scopes`, TVM holds those operands in memories of these names. Beside a processor, such a form gets its
    slots in `memories` afterwards, and `is_second` if the one with a placement has the plain name.
    """

    instr: Instr
    broadcast: str | None = None
    dropped: tuple[str, ...] = ()
    placement: Placement | None = field(default=None, repr=False)
    scopes: tuple[tuple[str, str], ...] = ()
    memories: tuple[Memory, ...] = field(default=(), repr=False)
    is_second: bool = False

    @property
    def instrs(self) -> tuple[Instr, ...]:
        """The instruction, then its transfers."""
        return self.placement.instrs if self.placement else (self.instr,)

    @property
    def has_slots(self) -> bool:
        return bool(self.memories)

    @property
    def name(self) -> str:
        if self.is_second:
            return f"{self.instr.name}.placed"
        if unplaced := [scope for name, scope in self.scopes if not self.instr.operand(name).memory]:
            return f"{self.instr.name}.{unplaced[0]}"
        return f"{self.instr.name}.broadcast_{self.broadcast}" if self.broadcast else self.instr.name

    @property
    def does(self) -> Statement:
        """The instruction's statement, with the subscripts that are left."""

        def drop_indices(access: Access) -> Access:
            return Access(access.tensor, tuple(access.subscripts[axis] for axis in self.axes(access.tensor)))

        return replace(self.instr.does, value=substitute(self.instr.does.value, drop_indices))

    def axes(self, operand: str) -> tuple[int, ...]:
        """The axes that an operand keeps in this form. With none left, it is one element."""
        subscripts = self.instr.accesses[operand].subscripts
        dropped = self.dropped if operand == self.broadcast else ()
        return tuple(axis for axis, subscript in enumerate(subscripts) if subscript.plain not in dropped)

    def indices(self, operand: str) -> tuple[str, ...]:
        return tuple(self.instr.accesses[operand].indices[axis] for axis in self.axes(operand))

    def shape(self, operand: str) -> tuple[int, ...]:
        return tuple(self.instr.operand(operand).shape[axis] for axis in self.axes(operand))

    def strides(self, operand: str) -> tuple[int | None, ...]:
        """The stride that each of `axes` must have, in elements, or None where any will do."""
        instr, shape = self.instr, self.shape(operand)
        if operand == self.broadcast and operand in instr.addressed:
            return (None,) * len(shape)  # `emit` gets the address of a copy
        first = (self.placement or instr).contiguous_from(operand)
        return tuple(
            prod(shape[at + 1 :]) if axis >= first and (shape[at] > 1 or at == len(shape) - 1) else None
            for at, axis in enumerate(self.axes(operand))
        )


def row_alignment(dtype: DType) -> int:
    """The multiple of elements at which a row starts, for a GPU to move it to or from a placed tile.

    PTX asks for the size of a thread's fragment, which is at most 32 bytes, and at most 16 for bytes.
    """
    return min(32 // dtype.bytes, 16)


def instr_forms(instr: Instr) -> tuple[Form, ...]:
    """The plain form, then one for each input that can be broadcast.

    An input drops the parallel indices along which another input still varies. Dropping more would only
    repeat results: the inputs of `c[m, n] += a[m, k] * b[k, n]` are shared by their lanes as it is, so
    it has no other form. An instruction's only input drops them all, which makes a copy a fill.
    """
    does = instr.does
    is_plain = not (instr.threads or instr.block or instr.windowed or instr.tables)
    if not is_plain or instr.written.name in does.tensors_read:
        return (Form(instr),)
    found = [Form(instr)]
    for access in does.reads:
        others = [other for other in does.reads if other != access] or [access]
        shared = {index for other in others for index in other.indices}.intersection(does.parallel)
        dropped = tuple(index for index in access.indices if index in shared)
        if any(does.extents[index] > 1 for index in dropped):
            found.append(Form(instr, access.tensor, dropped))
    return tuple(found)


def cpu_forms(instr: Instr, chip: Chip) -> tuple[Form, ...]:
    """The forms on a processor. An instruction with placed operands has only its plain form, if any."""
    if not instr.placed:
        return instr_forms(instr)
    found = plan_placement(instr, chip)
    return (Form(instr, placement=found),) if isinstance(found, Placement) else ()


def gpu_forms(instr: Instr, chip: Chip) -> tuple[Form, ...]:
    """The forms on a GPU, where a schedule places operands by scope. Transfers also serve shared memory."""
    known = {m.name: m.scope for m in chip.memories if m.scope and m.scope != "local"}
    if instr.has_asm:
        return ()
    if not instr.placed:
        return instr_forms(instr)
    if any(operand.memory not in known for operand in instr.placed):
        return ()
    placed = tuple((operand.name, known[operand.memory or ""]) for operand in instr.placed)
    ends = [operand.name for operand in instr.operands if not operand.memory and routes.is_transfer(instr)]
    shared = dict.fromkeys(scope for scope in known.values() if scope.partition(".")[0] == "shared")
    extras = [(), *(((end, scope),) for end in ends for scope in shared)]
    return tuple(Form(instr, scopes=placed + extra) for extra in extras)


def name_scope(memory: Memory) -> str:
    """TVM's name for one of the memories beside a processor."""
    return memory.scope or f"global.{memory.name}"


def scoped_forms(instr: Instr, chip: Chip) -> tuple[Form, ...]:
    """The form whose placed operands a schedule keeps in their memories, where those have slots to assign."""
    slotless = find_slotless(chip.instrs.values())
    known = {memory.name: memory for memory in chip.memories if memory.size and memory.name not in slotless}
    homes = {}
    for operand in instr.placed:
        if operand.memory not in known or operand.encoding:
            return ()
        memory = homes[operand.name] = known[operand.memory]
        if operand.alignment and memory.base is None and needs_buffer(instr, operand):
            return ()  # TVM would allocate it
    scopes = tuple((name, name_scope(memory)) for name, memory in homes.items())
    return (Form(instr, scopes=scopes, memories=tuple(homes.values())),) if homes else ()


def explain_omission(instr: Instr) -> str | None:
    """Why TVM's `tensorize` can't compare a block with the instruction, if it can't."""
    casts = (node.dtype for node in walk(instr.does.value) if isinstance(node, Cast))
    if instr.block:
        return "it has several statements"
    if instr.tables:
        return "it reads a table"
    if unknown := set(typed.operators_in(instr.does.value)).intersection(FIXED_POINT):
        return f"TVM has no `{min(unknown)}`"
    if any(dtype.is_narrow for dtype in (*casts, *(operand.dtype for operand in instr.operands))):
        return "TVM stores and rounds narrow types in ways of its own"
    return None


def explain_absence(instr: Instr, chip: Chip) -> str | None:
    """Why an instruction has no form on a chip, if it has none."""
    if (reason := explain_omission(instr)) or list_forms(instr, chip):
        return reason
    if instr.has_asm and chip.target.kind != "llvm":
        return "on a GPU, only `tune` makes kernels with an `asm`"
    return "TVM can't allocate in its operands' memories, and no copies move its tiles in and out"


def list_forms(instr: Instr, chip: Chip) -> tuple[Form, ...]:
    if chip.target.kind != "llvm":
        return gpu_forms(instr, chip)
    whole = () if routes.is_transfer(instr) else cpu_forms(instr, chip)
    return *whole, *(replace(form, is_second=bool(whole)) for form in scoped_forms(instr, chip))


def chip_forms(chip: Chip, *, assumed: bool = False) -> dict[str, Form]:
    """A chip's forms by their TVM names. TVM can't check an `assume`, so such forms need `assumed`."""
    found: list[Form] = []
    for instr in chip.instrs.values():
        if not explain_omission(instr) and (assumed or not instr.has_assume):
            found += list_forms(instr, chip)
    return {f"{chip.name}.{form.name}": form for form in found}
