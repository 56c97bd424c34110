"""The last check of a winner, and who is to blame when no candidate passes."""

import logging
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import hwdesc
from hwdesc.machine import targets
from hwdesc.model import Chip, Instr
from unicox.measure import nonfinite, verification
from unicox.measure.outcomes import FINITE_ONLY, Trial, Unrun, Wrong, is_finite_only, is_unbuilt
from unicox.measure.sites import Site
from unicox.runtime.kernel import Kernel
from unicox.schedule import splits
from unicox.schedule.candidates import AnyCandidate, Schedule, key
from unicox.schedule.space import BaseSpace
from unicox.tuner.history import History
from unicox.tuner.target import find_target

_log = logging.getLogger("unicox")


@dataclass
class FiniteOnly(Exception):
    """The trial shows that one of the chip's instructions loses NaN or infinity."""

    trial: Trial


def refuse_finite_only(space: BaseSpace, trials: Iterable[Trial]) -> None:
    for trial in trials:
        if is_finite_only(trial) and trial.instr in space.instrs.keys() & space.chip.instrs:
            raise FiniteOnly(trial)


def build_and_check(space: BaseSpace, site: Site, candidate: AnyCandidate) -> Kernel:
    """The very code that the caller gets, held against the reference wherever the site can run it."""
    chip, workload = space.chip, space.workload
    if isinstance(candidate, Schedule):  # a bell reaches its lists of calls, and the ends its fallback
        workload = splits.expect_bell(workload, candidate.tiling.match)
    code, instr = find_target(chip).emit(candidate, chip)
    outcome = site.check(code, workload)
    is_unrun = isinstance(outcome, Unrun)
    if is_unrun and instr and not targets.is_gpu(chip.target) and nonfinite.list_cases(workload):
        outcome = (nonfinite.is_suspect(code.instrs) and find_nonfinite_fault(instr, chip)) or outcome
    name = instr.name if instr else None
    if isinstance(outcome, Wrong):
        failed = Trial.from_outcome(key(candidate), name, outcome)
        refuse_finite_only(space, [failed])
        raise explain_failure(chip, History(workload.name, [failed]))
    if not site.times:
        emulation = "" if is_unrun else f", and was exact under {site.stage}"
        _log.warning(
            f"nothing is measured{' or run' * is_unrun} for `{chip.name}`, since {site.obstacle}: "
            f"the kernel is the cost model's choice{emulation}"
        )
    return Kernel(code, name, emulated=instr is not None and instr.emit is None)


def explain_failure(chip: Chip, history: History) -> hwdesc.Error:
    """A failed build points to an `emit` only if that fails without a kernel around it too."""
    emitting = {name for name, instr in chip.instrs.items() if instr.emit}
    suspects = [trial for trial in history.trials if trial.instr in emitting]
    if suspects and all(map(is_unbuilt, suspects)):
        is_to_blame = any(one.status == "failed" for one in _verify({t.instr for t in suspects}, chip))
    else:
        is_to_blame = bool(suspects)
    if is_to_blame:
        return history.failure("`unicox verify` tests whether each `emit` computes its `does`")
    if chip.tools and not any(map(is_unbuilt, history.trials)):
        return history.failure("check the chip's `compiler` and `runner`; see docs/verify.md")
    return history.failure("the fault is in unicox's own code generator; please report it, with the workload")


@lru_cache(maxsize=16)
def find_nonfinite_fault(instr: Instr, chip: Chip) -> Wrong | None:
    """Where a kernel can't run, QEMU or this machine may still run its instruction."""
    notes = (result.note or "" for result in _verify({instr.name}, chip) if result.instr == instr.name)
    return next((Wrong(note) for note in notes if note.startswith(FINITE_ONLY)), None)


def _verify(names: Collection[str | None], chip: Chip) -> Iterator[verification.Result]:
    """Verify these instructions, with the transfers that they may need."""
    used = {name: instr for name, instr in chip.instrs.items() if name in names or instr.placed}
    return verification.verify([replace(chip, instrs=used, lacking={})])
