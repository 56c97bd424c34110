"""Says why no instruction serves a workload: the nearest one's reason, and what would make it apply."""

from collections.abc import Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from typing import Any

from hwdesc.detector.verdicts import Verdict, as_workload, detect, judge
from hwdesc.machine.loader import load
from hwdesc.model import routes
from hwdesc.model.chip import Chip, Instr
from hwdesc.model.dtypes import DType
from hwdesc.model.expr import Statement, substitute
from hwdesc.model.tensors import Access
from hwdesc.model.workload import Workload

_HINTS = {  # each code is nearer to a match than the one before
    "expression": "an instruction that does `{}` would apply",
    "type": "use tensors of its operands' types, or describe an instruction that does `{}`",
    "target": "it would apply on a chip that has the features that it `needs`",
    "assume": "it would apply to values within its `assume`",
    "access": "it would apply if that operand had a subscript for that index too",
    "route": "it would apply if an instruction copied or filled such tiles",
    "capacity": "a larger memory, or smaller operands, would make it apply",
}
OPERATIONS = {
    "=": "works element by element",
    "+=": "sums",
    "max=": "takes a maximum",
    "min=": "takes a minimum",
}


def explain(
    workload: Workload | Any, chip: Chip | str, verdicts: Sequence[Verdict] | None = None
) -> str | None:
    """One line on a workload that no instruction applies to, or else `None`."""
    workload, chip = as_workload(workload), load(chip)
    verdicts = detect(workload, chip) if verdicts is None else verdicts
    if any(verdict.applies for verdict in verdicts):
        return None
    if not workload.operation.is_in_language:
        return f"no instruction can match `{workload.operation.value}`, which `does` can't express"
    wanted = _format_meaning(workload.operation, {name: one.dtype for name, one in workload.tensors.items()})
    instrs = {**chip.lacking, **chip.instrs}
    near = [one for one in verdicts if _is_candidate(one, instrs[one.instr], workload, chip)]
    if not near:
        return (
            f"no instruction {OPERATIONS[workload.operation.combiner]}; one that does `{wanted}` would apply"
        )

    def rank(verdict: Verdict) -> tuple[int, float]:
        instr = instrs[verdict.instr]
        own = _format_meaning(instr.does, {one.name: one.dtype for one in (*instr.operands, *instr.lets)})
        return [*_HINTS, verdict.code].index(verdict.code), SequenceMatcher(None, own, wanted).ratio()

    nearest = max(near, key=rank)
    hint = nearest.hint or _HINTS.get(nearest.code or "", _HINTS["expression"]).format(wanted)
    return f"the nearest is `{nearest.instr}`: {nearest.reason}; {hint}"


def _is_candidate(verdict: Verdict, instr: Instr, workload: Workload, chip: Chip) -> bool:
    """Whether it does this kind of work. One that the chip lacks counts only if it would apply."""
    operation = workload.operation
    if verdict.code == "target":
        return judge(workload, replace(instr, threads=None), chip).applies
    is_elementwise = operation.combiner == "=" and not instr.does.reduction and bool(instr.placed)
    return not routes.is_transfer(instr) and (
        instr.does.combiner == operation.combiner or is_elementwise or verdict.code != "expression"
    )


def _format_meaning(statement: Statement, dtypes: dict[str, DType]) -> str:
    """A statement with types for its tensors, such as `i32 += u8 * i8`."""
    value = substitute(statement.value, lambda access: Access(dtypes[access.tensor].name, ()))
    return f"{dtypes[statement.target.tensor]} {statement.combiner} {value}".replace("[]", "")
