"""The roles of a chip's memories, found from their `from` links and never from their names.

Each memory has at most one source, so the links form trees and the main chain is a longest path. A memory
that holds placed operands or the weights is never part of it, and so is no cache and no register file.
"""

from math import inf

from hwdesc.model.chip import Chip, Description, Memory

_UNDECLARED_MAIN_MEMORY = Memory("main")


def placed_memories(chip: Chip | Description) -> tuple[Memory, ...]:
    """The memories that hold placed operands, including those of instructions that the chip lacks."""
    instrs = [*chip.instrs.values(), *(chip.lacking.values() if isinstance(chip, Chip) else ())]
    names = {operand.memory for instr in instrs for operand in instr.placed}
    return tuple(memory for memory in chip.memories if memory.name in names)


def registers(chip: Chip | Description) -> Memory | None:
    """The register file: the innermost memory of the main chain, if it is one."""
    chain = _main_chain(chip)
    return chain[0] if chain and chain[0].is_registers else None


def levels(chip: Chip | Description) -> tuple[Memory, ...]:
    """The main chain without the registers, innermost first. The last is always main memory.

    Where the chain ends in something else, a main memory of which nothing is known is added.
    """
    chain = _main_chain(chip)
    outer = chain[1:] if chain and chain[0].is_registers else chain
    scratchpad = len(chain) == 1 and chain[0].size is not None
    if not outer or outer[-1].per_core or scratchpad:
        return (*outer, _UNDECLARED_MAIN_MEMORY)
    return outer


def arena_memory(chip: Chip | Description) -> Memory | None:
    """Where exported code works: main memory, or a lone one that `levels` takes for a scratchpad."""
    chain = _main_chain(chip)
    return chain[-1] if chain and not (chain[-1].per_core or chain[-1].width or chain[-1].scope) else None


def arena_limit(chip: Chip) -> float:
    memory = arena_memory(chip)
    return (memory and memory.size) or inf


def shared_memory(chip: Chip) -> Memory | None:
    """A GPU has one. An instruction set may have a name of its own for it, without the figures."""
    shared = (memory for memory in chip.memories if memory.is_shared)
    return max(shared, key=lambda memory: memory.size or 0, default=None)


def weight_memory(chip: Chip | Description) -> Memory | None:
    return next((memory for memory in chip.memories if memory.holds_weights), None)


def _main_chain(chip: Chip | Description) -> tuple[Memory, ...]:
    """The longest chain of `from` links, innermost first, without the placed memories on its way."""
    by_name, skipped = {memory.name: memory for memory in chip.memories}, placed_memories(chip)
    skipped += tuple(filter(None, [weight_memory(chip)]))

    def follow(innermost: Memory) -> tuple[Memory, ...]:
        chain = [innermost]
        while (source := chain[-1].source) is not None:
            chain.append(by_name[source])
        return tuple(memory for memory in chain if memory not in skipped)

    return max(filter(None, map(follow, chip.memories)), key=_precedence, default=())


def _precedence(chain: tuple[Memory, ...]) -> tuple:
    """Longer chains win. The figures settle ties, so that the order of declarations doesn't."""
    figures = [(m.size or 0, m.bandwidth or 0, m.latency or 0, m.width or 0, m.per_core) for m in chain]
    return len(chain), chain[-1].size is None, chain[0].is_registers, figures
