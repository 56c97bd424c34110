"""The transfers of a chip that a GPU's kernel can choose from, beside those of its instruction's routes.

Plain data, with no TVM.
"""

from dataclasses import replace
from operator import mul

from hwdesc.model import Chip, Instr, Memory, Operand, Placement, Route, emit, routes
from unicox.codegen.gpu.machine import VECTOR


def is_dealt(memory: Memory) -> bool:
    """Whether its tiles lie in the threads' own registers, in equal shares."""
    return memory.scope == "local"


def list_loads(operand: Operand, placement: Placement | None, chip: Chip) -> list[Route]:
    """The ways from shared memory to a placed input, the widest first.

    Where tiles are dealt out, a load may transpose, or fill several that follow each other along the rows.
    """
    if not (placement and operand.memory):
        return []
    usual, instr = placement.inward[operand.name], placement.instr
    if not is_dealt(placement.memories[operand.memory]):
        return [usual]
    starts_with_rows = instr.accesses[operand.name].indices[0] in instr.does.parallel

    def serves(load: Instr) -> bool:
        tile = load.written
        is_alike = (tile.memory, tile.dtype, load.threads) == (operand.memory, operand.dtype, instr.threads)
        is_run = tile.shape[1:] == operand.shape[1:] and tile.size % operand.size == 0 and starts_with_rows
        return is_alike and (tile.shape == operand.shape or is_run) and not load.inputs[0].memory

    others = (one for one in _list_copies(chip) if serves(one) and is_plain(one) and one not in usual.hops)
    found = [usual, *(Route(replace(operand, shape=one.written.shape), (one,)) for one in others)]
    return sorted(found, key=lambda route: -route.operand.size)


def find_copies(chip: Chip) -> dict[int, Instr]:
    """The copies that one thread starts from main memory into shared memory, by their bytes.

    They all belong to the queue of the widest, so that one `wait` serves them. Only CUDA's kernels use any.
    """
    shared = {memory.name for memory in chip.memories if memory.is_shared and chip.target.kind == "cuda"}

    def serves(copy: Instr) -> bool:
        tile, [source] = copy.written, copy.inputs
        is_vector = len(tile.shape) == 1 and VECTOR % tile.bytes == 0 and tile.dtype.per_byte == 1
        is_aligned = all((one.alignment or 1) <= tile.bytes and not one.encoding for one in copy.operands)
        is_alone = not (copy.threads or copy.config or copy.sources or copy.taken_by_wait)
        is_whole = all(
            copy.takes_only_address(one.name) and not any(map(any, copy.find_addressed(one.name)))
            for one in copy.operands
        )
        is_inward = tile.memory in shared and not source.memory and is_whole
        return is_inward and bool(copy.wait) and is_vector and is_aligned and is_alone

    found = sorted(filter(serves, _list_copies(chip)), key=lambda copy: copy.written.bytes)
    queues = [(copy.enter, copy.leave, copy.wait) for copy in found]
    return {copy.written.bytes: copy for copy, own in zip(found, queues, strict=True) if own == queues[-1]}


def can_fill_zeros(copy: Instr) -> bool:
    return any(isinstance(node, emit.Given) and node.name == "inside" for node in copy.nodes)


def is_plain(instr: Instr) -> bool:
    """Whether its `emit` is all that a call takes."""
    is_surrounded = instr.enter or instr.leave or instr.config or instr.wait
    return not (is_surrounded or instr.sources or any(operand.alignment for operand in instr.operands))


def names_each_vector(load: Instr) -> bool:
    """Whether its `asm` takes the address of every vector of its source, so that those may lie anywhere."""
    [source] = load.inputs
    if any(isinstance(node, emit.Stride | emit.Part) and node.operand == source.name for node in load.nodes):
        return False
    lanes = VECTOR // source.dtype.bytes
    starts = {sum(map(mul, at, source.strides)) for at in load.find_addressed(source.name)}
    return load.has_asm and source.shape[-1] % lanes == 0 and starts.issuperset(range(0, source.size, lanes))


def _list_copies(chip: Chip) -> list[Instr]:
    return [one for one in chip.instrs.values() if one.emit and routes.is_copy(one) and can_hold(chip, one)]


def can_hold(chip: Chip, instr: Instr) -> bool:
    """Only a kernel in CUDA can hold an `asm`."""
    return chip.target.kind == "cuda" or not instr.has_asm
