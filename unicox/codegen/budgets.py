"""Holds an exported program against the sizes of its chip's memories."""

import logging

from hwdesc.errors import Diagnostic, Error
from hwdesc.model import Chip, hierarchy
from unicox.runtime.program import Program
from unicox.runtime.sizes import Sizes

_log = logging.getLogger("unicox")


def check_arena(program: Program, chip: Chip) -> None:
    """The inputs and the outputs are the caller's, and may lie elsewhere, as a camera's buffer does."""
    memory, arena = hierarchy.arena_memory(chip), program.arena.size
    if not memory or not memory.size:
        return
    held = f"`{memory.name}` holds {memory.size:,}"
    if arena > memory.size:
        lives = program.lives
        alive = (
            [name for name, life in lives.items() if life.first <= at <= life.last]
            for at in range(len(program.steps))
        )
        fullest = max(alive, key=lambda names: sum(lives[name].size for name in names))
        own, copies = (
            sum(lives[n].size for n in fullest if (n in program.scratch) == s) for s in (False, True)
        )
        hint = f"its peak is {own:,} bytes of tensors between layers, plus {copies:,} of one layer's copies"
        raise Error(Diagnostic(f"the arena needs {arena:,} bytes, and {held}", hint=hint))
    arrays = sum(
        program.tensors[name].bytes for name in (*(t.name for t in program.varying), *program.outputs)
    )
    if arena + arrays > memory.size:
        _log.warning(
            f"the arena takes {arena:,} bytes and {held}, so the {arrays:,} bytes of the inputs and "
            "outputs must lie elsewhere"
        )


def check_weights(sizes: Sizes, chip: Chip) -> None:
    memory = hierarchy.weight_memory(chip)
    if memory and memory.size and sizes.weights > memory.size:
        raise Error(
            f"the packed weights need {sizes.weights:,} bytes, and `{memory.name}` holds {memory.size:,}"
        )
