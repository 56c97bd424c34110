"""Restates an elementwise workload so that endings can cover it: a copy of one tensor, then an epilogue.

The copy is how a tile enters the first instruction of a chain. That instruction's own steps finish it, and
the others follow as they follow a product.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, product

from hwdesc.detector import stages
from hwdesc.detector.match import Match
from hwdesc.errors import Refusal
from hwdesc.model import routes, typed
from hwdesc.model.chip import Instr, Operand
from hwdesc.model.dtypes import holds
from hwdesc.model.ending import FINISHED
from hwdesc.model.expr import Statement, accesses, substitute
from hwdesc.model.tensors import Access, Tensor
from hwdesc.model.workload import Workload

_MOST_ENTRIES = 6


def list_entries(workload: Workload, instr: Instr) -> Iterator[tuple[Workload, str]]:
    """Yield each restated workload, with the operand that takes its copy. Weights are tried last."""
    operation = workload.operation
    if operation.combiner != "=" or not operation.is_in_language or isinstance(operation.value, Access):
        return
    axes = {axis for axis, extent in operation.extents.items() if extent > 1}
    reads = [access for access in operation.reads if axes <= set(access.indices)]
    reads.sort(key=lambda access: workload.tensors[access.tensor].const)
    for read, source in islice(product(reads, _list_sources(instr)), _MOST_ENTRIES):
        yield _split_copy(workload, read, source), source.name


def _list_sources(instr: Instr) -> list[Operand]:
    """A multiply-add of registers starts no chain, since plain loops use it better."""
    if instr.threads or routes.is_transfer(instr) or any(one.reduction for one in instr.statements):
        return []
    if not instr.reads_written:
        return [one for one in instr.inputs if one.size == instr.written.size]
    is_in_registers = not (instr.placed or instr.addressed)
    return [] if is_in_registers and sum(one.size > 1 for one in instr.inputs) > 1 else [instr.written]


def _split_copy(workload: Workload, read: Access, source: Operand) -> Workload:
    operation, dtype = workload.operation, workload.tensors[read.tensor].dtype
    shape = workload.tensors[operation.target.tensor].shape
    tile = Tensor(f"{read.tensor}.tile", source.dtype if holds(source.dtype, dtype) else dtype, shape)
    target = Access(tile.name, operation.target.subscripts)
    copy = Statement(target, "=", read, tile.dtype, operation.extents)
    rest = replace(operation, value=substitute(operation.value, lambda one: target if one == read else one))
    statements = (
        new for old in workload.statements for new in ((copy, rest) if old is operation else (old,))
    )
    return replace(workload, statements=tuple(statements), tensors={**workload.tensors, tile.name: tile})


def check_cover(match: Match) -> Refusal | None:
    """A chain must do the whole first statement, casts apart. Otherwise moving the tile gains nothing."""
    assert match.placement and match.placement.ending.rest
    instr, ending, rest = match.placement.instr, match.placement.ending, match.placement.ending.rest
    around = stages.around(replace(match, placement=None))
    own = [
        one.statement for one in around.fused[: ending.replaced] if one.statement in match.workload.statements
    ]
    if not own or len(typed.operators_in(rest.value)) > sum(
        len(typed.operators_in(one.value)) for one in own[1:]
    ):
        left = str(rest.value).replace(f"{FINISHED}[]", "...")
        return Refusal(
            "expression",
            f"`{instr.name}` can do the first step, but no instruction does the rest, `{left}`",
            "it would apply if the rest were a statement of its own",
        )
    for side in ending.all_sides if not instr.placed else ():
        if typed.operators_in(side.value) and any(
            one.tensor not in around.const for one in accesses(side.value)
        ):
            return Refusal(
                "expression",
                f"the processor would have to compute `{side.value}` for `{instr.name}` on every run",
            )
    return None
