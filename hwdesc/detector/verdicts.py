"""A verdict for each instruction: its matches with a workload, or the reason for none."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from hwdesc.detector import access, chains, cores, endings, numbers, scales, sizing, splitting, stages, tables
from hwdesc.detector.match import Match
from hwdesc.errors import Refusal
from hwdesc.machine import targets
from hwdesc.machine.loader import load
from hwdesc.model import routes
from hwdesc.model.chip import Chip, Instr
from hwdesc.model.placement import plan_placement
from hwdesc.model.workload import Workload

_MOST_TIES = 64  # matches of equal utilization whose fix-ups are compared


@dataclass(frozen=True)
class Verdict:
    """`fixups` and `utilization` are those of the match that wastes least.

    One that doesn't apply itself may be called on the tiles of others, which it `serves`.
    """

    instr: str
    applies: bool
    fixups: tuple[str, ...] = ()
    utilization: float = 0.0
    code: str | None = None
    reason: str | None = None
    matches: tuple[Match, ...] = field(default=(), repr=False, compare=False)
    serves: tuple[str, ...] = ()
    hint: str | None = None


def detect(workload: Workload | Any, chip: Chip | str, *, with_slow: bool = False) -> list[Verdict]:
    """One verdict for each instruction of a chip, on a workload or a TVM `PrimFunc`.

    An instruction with `any` sizes keeps only the matches that take few calls, unless `with_slow`.
    """
    workload, chip = as_workload(workload), load(chip)
    verdicts = [judge(workload, instr, chip, with_slow) for instr in chip.instrs.values()]
    verdicts = [_add_served(verdict, verdicts) for verdict in verdicts]
    for instr in chip.lacking.values():
        missing = ", ".join(f"`{feature}`" for feature in instr.needs if feature not in chip.features)
        reason = f"`{instr.name}` needs {missing}, which chip `{chip.name}` lacks"
        verdicts.append(Verdict(instr.name, False, code="target", reason=reason))
    return verdicts


def _add_served(verdict: Verdict, verdicts: list[Verdict]) -> Verdict:
    def calls(user: Verdict) -> bool:
        placements = {match.placement for match in user.matches if match.placement}
        return any(instr.name == verdict.instr for placement in placements for instr in placement.instrs)

    if verdict.applies or not (users := tuple(user.instr for user in verdicts if calls(user))):
        return verdict
    reason = f"`{verdict.instr}` is called on the tiles of {' and '.join(f'`{user}`' for user in users)}"
    return replace(verdict, reason=reason, serves=users)


def judge(workload: Workload, instr: Instr, chip: Chip, with_slow: bool = False) -> Verdict:
    """The verdict on an instruction that the chip has."""
    if instr.threads and instr.emit and not targets.is_gpu(chip.target):
        reason = f"`{instr.name}` needs {instr.threads} GPU threads, and chip `{chip.name}` is not a GPU"
        return Verdict(instr.name, False, code="target", reason=reason)
    variants = [instr] if targets.is_gpu(chip.target) else sizing.list_variants(instr, workload)
    results = [_find_matches(workload, variant, chip, with_slow) for variant in variants]
    found = [match for one in results if not isinstance(one, Refusal) for match in one] or results[0]
    found = found if isinstance(found, Refusal) else _keep_encodable(found)
    if isinstance(found, Refusal):
        return Verdict(instr.name, False, code=found.code, reason=found.reason, hint=found.hint)
    most = max(match.utilization for match in found)
    ties = [match for match in found if match.utilization > most - 1e-9]
    best = min((match.fixups for match in ties[:: 1 + len(ties) // _MOST_TIES]), key=len)
    return Verdict(instr.name, True, best, most, matches=tuple(found))


def _find_matches(workload: Workload, instr: Instr, chip: Chip, with_slow: bool) -> list[Match] | Refusal:
    """Those of the instruction's own statement, unless a chain that starts with it can cover more."""
    find = partial(_match_core, instr=instr, chip=chip, source=None, with_slow=with_slow)
    if not targets.is_gpu(chip.target) and (scaled := scales.match_merged(workload, instr, find)):
        return scaled
    found = find(workload)
    has_numbers = not isinstance(found, Refusal) and found[0].workload is not workload
    may_gain = isinstance(found, Refusal) or (has_numbers and len(workload.statements) > 1)
    chained = _match_chain(workload, instr, chip) if may_gain and not targets.is_gpu(chip.target) else None
    if isinstance(chained, Refusal):
        return chained if isinstance(found, Refusal) and found.code == "expression" else found
    return chained or found


def _match_chain(workload: Workload, instr: Instr, chip: Chip) -> list[Match] | Refusal | None:
    """`None` leaves the refusal to the instruction's own statement, where that says as much."""
    unfinished, unstarted = [], []
    for restated, source in chains.list_entries(workload, instr):
        found = _match_core(restated, instr, chip, source)
        if isinstance(found, Refusal):
            unstarted += [found] if instr.placed or instr.reads_written else []
        elif whole := [match for match in found if not chains.check_cover(match)]:
            return whole
        else:
            unfinished.append(chains.check_cover(found[0]))
    return next(iter([*unfinished, *unstarted]), None)


def _match_core(
    workload: Workload, instr: Instr, chip: Chip, source: str | None, with_slow: bool = False
) -> list[Match] | Refusal:
    if isinstance(split := cores.split_core(instr, source), Refusal):
        return split
    core, finish = split
    if core.windowed and targets.is_gpu(chip.target):
        return Refusal(
            "target",
            f"`{instr.name}` reads a window of `{core.windowed[0]}`, which GPU kernels don't support",
        )
    if instr.tables and targets.is_gpu(chip.target):
        return Refusal("target", f"`{instr.name}` reads a table, which GPU kernels don't support")
    if core.written.name in core.does.tensors_read:
        return Refusal(
            "expression", f"`{instr.name}` changes a tile in place, so it serves only elementwise work"
        )
    is_plain = (
        not (instr.placed or source or instr.can_defer or instr.tables)
        and core.does.combiner == instr.statements[-1].combiner
        and not finish.steps
    )
    may_split = is_plain and splitting.can_split(core) and not targets.is_gpu(chip.target)
    known = stages.known(workload, workload.statements) if may_split else ()
    spelled = tables.spell_out_operation(workload) if core.tables else workload
    if isinstance(bound := numbers.bind_operands(spelled, core, known), Refusal):
        return bound
    if not instr.inputs and not instr.placed:
        return Refusal("expression", f"`{instr.name}` only writes a number, which plain loops do instead")
    fitted, bindings = tables.fit_entries(bound.workload, bound.instr, bound.bindings)
    matches = access.find_matches(fitted, bound.instr, bindings)
    if source and not isinstance(matches, Refusal):
        matches = [replace(match, source=source) for match in matches]
    if isinstance(matches, Refusal) or (
        is_plain and not instr.sizes and instr.written.name not in instr.addressed
    ):
        return matches  # results in registers are best finished there
    if (is_plain and targets.is_gpu(chip.target) and instr.sizes) or any(one.split for one in bindings):
        return matches
    if routes.is_transfer(instr):
        return Refusal("route", f"`{instr.name}` only moves tiles, and no instruction that applies needs it")
    if not targets.is_gpu(chip.target):
        finder = endings.Finder(chip)
        if instr.sizes:
            sized = sizing.size_matches(matches, instr, finder, with_slow)
            return endings.select_best(sized) if sized else access.refuse_windows(core)
        found = endings.select_best([finder.place(match, instr) for match in matches])
        return matches if is_plain and not _has_ending(found) else found
    if instr.block:
        return Refusal("target", f"`{instr.name}` has several statements, which GPU kernels don't support")
    placement = plan_placement(instr, chip)
    return (
        placement
        if isinstance(placement, Refusal)
        else [replace(match, placement=placement) for match in matches]
    )


def _keep_encodable(matches: list[Match]) -> list[Match] | Refusal:
    """A tile is encoded while the weights are packed, so its tensor must be known by then."""
    kept, reason = [], ""
    for match in matches:
        encoded = {
            name: one.tensor for name, one in match.binding.accesses.items() if match.find_encoded(name)
        }
        known = stages.known(match.workload, match.workload.statements) if encoded else ()
        if varying := next((name for name, tensor in encoded.items() if tensor not in known), None):
            reason = (
                f"operand `{varying}` is encoded while the weights are packed, "
                f"so it takes a const tensor, which `{encoded[varying]}` is not"
            )
        else:
            kept.append(match)
    return kept or Refusal("type", reason)


def _has_ending(found: list[Match] | Refusal) -> bool:
    return not isinstance(found, Refusal) and any(
        one.placement and one.placement.ending.rest for one in found
    )


def as_workload(given: object) -> Workload:
    """A workload as it is, or the one that a TVM `PrimFunc` computes."""
    if isinstance(given, Workload):
        return given
    from hwdesc.tir.primfunc import read

    return read(given)
