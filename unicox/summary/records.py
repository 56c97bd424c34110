"""A summary as plain data, which knows neither TVM nor the chip, and as JSON.

A behaviour's `depth` is the place of the innermost loop around it, and `times` is how often it happens
in one iteration of that loop, on average. Extents and counts are those of the busiest thread.
"""

from collections.abc import Iterable
from itertools import accumulate
from operator import mul
from typing import Literal

import msgspec

from hwdesc.errors import Error
from unicox.runtime.files import decode_versioned

VERSION = 1  # of the JSON; a later one only adds fields, at the end of a record and with a default
FOREIGN_OPERATIONS = 20  # what a value that we can't look into is taken to cost

Mean = int | float  # a whole number stays one in JSON


class Loop(msgspec.Struct, frozen=True, array_like=True):
    """The extent is a mean, where the last run is short or a condition skips iterations."""

    extent: Mean
    kind: Literal["parallel", "serial", "unrolled"]
    reduction: bool = False


class Access(msgspec.Struct, frozen=True, array_like=True, order=True, tag="access"):
    """The processor's loads from one array, or its stores to one, in tiles of `tile_bytes`.

    `touched` is the distinct bytes under one run of each loop of the nest, and 0 for a loop that it is
    outside of. Of one block's bytes, the first `contiguous` have no gap, and a step of the reduction moves
    them by `stride`. A load is `reread` if the nest stores to the same array, as with partial sums;
    `touched` is then that of both.
    """

    kind: Literal["load", "store"]
    depth: int
    tile_bytes: int
    times: Mean
    element_bytes: int
    contiguous: int
    stride: int
    touched: tuple[Mean, ...]
    widened: bool = False
    prefetched: bool = False
    reread: bool = False


class Compute(msgspec.Struct, frozen=True, array_like=True, order=True, tag="compute"):
    """Calls of an instruction, or else other arithmetic. Each takes `operations`, and gives one tile."""

    kind: Literal["compute"]
    depth: int
    tile_bytes: int
    times: Mean
    operations: Mean
    instr: str | None = None


class Transfer(msgspec.Struct, frozen=True, array_like=True, order=True, tag="transfer"):
    """Calls of a copy or a fill that serve one placed operand, which is the written one if `of_results`.

    The operand takes `held` bytes of its memory. If it is `doubled`, tiles can move while others are in use.
    """

    kind: Literal["load", "store"]
    depth: int
    tile_bytes: int
    times: Mean
    instr: str
    held: int
    doubled: bool
    of_results: bool


Behaviour = Access | Compute | Transfer


class Launch(msgspec.Struct, frozen=True, array_like=True):
    """What a block takes on a GPU: `threads`, bytes of `shared` memory, and `registers` for each thread.

    Its results leave through shared memory in so many `bands`. Its fetches run so many steps `ahead`. It
    `is_overlapped` if calls are under way during each step's barrier.
    """

    threads: int
    shared: int
    registers: int
    bands: int
    ahead: int = 1
    is_overlapped: bool = False


class Nest(msgspec.Struct, frozen=True, array_like=True):
    """The first loop counts the threads, and the last is the block: what is unrolled, or held in slots.

    Only those two can have an extent of 1. Neighbouring loops of a reduction are one. With a `launch`,
    the first loop counts a GPU's blocks of threads, and the behaviours are those of a whole block.
    """

    loops: tuple[Loop, ...]
    behaviours: tuple[Behaviour, ...]
    launch: Launch | None = None

    @property
    def accesses(self) -> list[Access]:
        return [behaviour for behaviour in self.behaviours if type(behaviour) is Access]

    @property
    def transfers(self) -> list[Transfer]:
        return [behaviour for behaviour in self.behaviours if type(behaviour) is Transfer]

    @property
    def call(self) -> Compute | None:
        """The computation in the block, unless the nest only sweeps over its arrays."""
        return next((b for b in self.behaviours if type(b) is Compute and b.instr), None)

    @property
    def runs(self) -> list[float]:
        """How often one thread runs the body of each loop."""
        return list(accumulate([loop.extent for loop in self.loops[1:]], mul, initial=1))


class Summary(msgspec.Struct, frozen=True):
    """The nests of one run, in order. What is done once for the const tensors is left out."""

    nests: tuple[Nest, ...]

    def to_json(self) -> str:
        """One line, from which `from_json` makes an equal summary."""
        nests = [nest if nest.launch else (nest.loops, nest.behaviours) for nest in self.nests]
        return msgspec.json.encode({"version": VERSION, "nests": nests}).decode()

    @staticmethod
    def from_json(text: str | bytes) -> "Summary":
        try:
            return decode_versioned(text, Summary, VERSION, "the summary")
        except (TypeError, ValueError) as error:
            raise Error(f"the text is not a summary: {error}") from None


_TURNS: dict[tuple[type, str], int] = {
    (Access, "load"): 1,
    (Transfer, "load"): 2,
    (Compute, "compute"): 3,
    (Access, "store"): 4,
}


def in_order(before: Iterable[Behaviour], after: Iterable[Behaviour]) -> tuple[Behaviour, ...]:
    """What leads up to a nest's innermost computation, that included, and what follows it.

    Where the data leave the order open, the figures settle it, so that neither names nor spelling show.
    """
    return (
        *sorted(before, key=lambda b: (b.depth, _TURNS.get((type(b), b.kind), 0), b)),
        *sorted(after, key=lambda b: (-b.depth, _TURNS.get((type(b), b.kind), 0), b)),
    )
