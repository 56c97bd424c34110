"""The `Target` for processors, and for the units that they drive."""

import logging
from dataclasses import replace

import hwdesc
from hwdesc.machine import host, toolchain
from hwdesc.model import Chip, Instr
from unicox.codegen import assembly
from unicox.codegen.cpu.build import Built, build
from unicox.cost.shortlisting import shortlist
from unicox.measure import qemu, runner
from unicox.measure.command import Command
from unicox.measure.here import Here
from unicox.measure.sites import Nowhere, Site
from unicox.schedule.candidates import Candidate, Schedule
from unicox.schedule.space import Space
from unicox.summary import summarize

__all__ = ["emit", "shortlist", "site", "space", "summarize"]

_log = logging.getLogger("unicox")


space = Space


def emit(candidate: Candidate, chip: Chip) -> tuple[Built, Instr | None]:
    built, workload = build(candidate, chip), candidate.workload
    instr = built.instrs[0] if built.instrs else None
    # Of a tile that the results don't fill, LLVM may compute only a part, with narrower instructions.
    lanes = candidate.tiling.block if isinstance(candidate, Schedule) else {}
    is_whole = all(dimension.extent >= dimension.tile for dimension in lanes)
    if not (instr and instr.emit and is_whole) or assembly.uses(built.assembly, instr, chip.target):
        return built, instr
    lack = f"the kernel for `{workload.name}` was built with `{instr.name}`, which its assembly lacks"
    if workload.operation is workload.statements[-1]:
        raise hwdesc.Error(lack)
    _log.warning(f"{lack}: LLVM may have dropped it because the output doesn't depend on it")
    return built, None


def site(chip: Chip, emulate: bool = True) -> Site:
    """Without `emulate`, our own QEMU is left out, and a chip's `runner` only measures."""
    if (command := find_command(chip)) and (emulate or chip.tools):
        return replace(command, checks=emulate)
    if tools := runner.missing(chip):
        _log.warning(f"install {tools} to run the kernels of `{chip.name}`")
    return Here(host.stand_in(chip)) if host.can_run(chip) else Nowhere(chip)


def find_command(chip: Chip) -> Command | None:
    """The chip's own, or else QEMU for another architecture: it lags behind this one's newest features."""
    if chip.tools:
        return runner.find(chip)
    return None if host.can_run(chip) or toolchain.is_native(chip.target) else qemu.find(chip)
