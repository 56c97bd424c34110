"""Chooses what an instruction is compiled for, and what runs it. Nothing is compiled here."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import cast

import hwdesc
from hwdesc.errors import Diagnostic, Error, Refusal
from hwdesc.machine import host, library_chips, targets, toolchain
from hwdesc.model import Chip, Form, Instr, Target, emit, forms, sizes
from unicox.codegen.gpu import probes
from unicox.codegen.gpu.backends import BACKENDS
from unicox.measure import qemu, runner
from unicox.measure.command import Command
from unicox.measure.here import Here
from unicox.measure.verification import programs, recipes, steering
from unicox.measure.verification.programs import Program
from unicox.measure.verification.recipes import Recipe
from unicox.measure.verification.results import Result

_CLEARLY_MORE, _ABOUT_AS_MUCH = 1.1, 0.7


@dataclass(frozen=True)
class Plan:
    """`chip` has only this instruction and the helpers in its `recipes`, and the target to compile them for.

    The chip of its `site` may have this machine's target instead. `fallback` is the result where it compiles
    but doesn't run.
    """

    chip: Chip
    instr: Instr
    site: Here | Command | None
    fallback: Result
    recipes: tuple[Recipe, ...] = ()

    @property
    def instrs(self) -> list[Instr]:
        return list(self.chip.instrs.values())


def list_instrs(chip: Chip) -> list[Instr]:
    """A chip's instructions. A file with no chip stands for all of its own, even those this machine lacks."""
    return [*chip.instrs.values(), *(chip.lacking.values() if _is_bare_file(chip) else ())]


def list_programs(instr: Instr, found: tuple[Recipe, ...], chip: Chip) -> list[Program]:
    """One for each form and size. Placed operands without recipes are only compiled, as if in main memory."""
    if found:
        return [cast(Program, programs.lay_out(recipe, chip)) for recipe in found]
    if instr.placed:
        return [Program.from_form(Form(instr))]
    return [Program.from_form(form) for one in sizes.list_samples(instr) for form in forms.instr_forms(one)]


def is_as_searching(plan: Plan, other: Plan) -> bool:
    """Whether the first test sets the instruction's operands as freely, and sees its result about as well."""
    freedom, needed = (recipes.measure_freedom(one.recipes[0]) for one in (plan, other))
    if freedom < needed or len(plan.recipes) < len(other.recipes):
        return False
    tests = (list_programs(one.instr, one.recipes, one.chip)[0] for one in (plan, other))
    seen, wanted = map(steering.measure_visibility, tests)
    return recipes.is_lossless(plan.recipes[0]) or seen >= wanted * _ABOUT_AS_MUCH


def choose(chip: Chip, instr: Instr, without: str | None = None) -> Plan | Result:
    """A plan, or the result where there is nothing to compile. It goes `without` the helper of that name."""
    if instr.emit is None:
        return Result(chip.name, instr.name, "emulated", "it has no `emit`")
    if gpu := _gpu_for(chip, instr):
        return _plan_for_gpu(gpu, instr)
    found: tuple[Recipe, ...] = ()
    obstacle = None
    if instr.placed and chip.target.kind == "llvm":
        others = replace(chip, instrs={one.name: one for one in list_instrs(chip) if one.name != without})
        tried = [_choose_recipe(one, others) for one in sizes.list_samples(instr)]
        found = tuple(recipe for recipe in tried if not isinstance(recipe, Refusal))
        obstacle = None if found else cast(Refusal, tried[0])
    helpers = {use.instr.name for recipe in found for use in recipes.list_uses(recipe)} - {instr.name}
    group = instr, *(other for other in list_instrs(chip) if other.name in helpers)
    instr = replace(instr, needs=tuple(dict.fromkeys(need for other in group for need in other.needs)))
    target = chip.target if all(other.name in chip.instrs for other in group) else _target_for(instr)
    if target is None:
        message = f"no processor that LLVM knows has {', '.join(f'`{need}`' for need in instr.needs)}"
        hint = "spell features as LLVM does, or verify a chip that declares them with `has`"
        return Result(chip.name, instr.name, "failed", mistakes=(Diagnostic(message, instr.location, hint),))
    chip = replace(chip, target=target, instrs={other.name: other for other in group}, lacking={})
    architecture = targets.architecture(target)
    if architecture is None:
        return Result(chip.name, instr.name, "skipped", f"nothing here builds `{target.kind}` code")
    local = host.stand_in(chip)
    if not chip.tools and toolchain.sources(group) and (tool := toolchain.missing(local.target)):
        return _skip(chip, instr, tool)
    if obstacle:
        return Plan(chip, instr, None, Result(chip.name, instr.name, "compiled", obstacle.reason))
    lacking = host.missing_features(chip)
    fallback = Result(chip.name, instr.name, "compiled", f"this machine lacks {', '.join(lacking)}")
    if command := runner.find(chip):
        return Plan(chip, instr, command, fallback, found)
    if tool := runner.missing(chip):
        return Plan(chip, instr, None, _skip(chip, instr, tool))
    if host.can_run(chip):
        return Plan(chip, instr, Here(local), fallback, found)
    if toolchain.find_unmodelled(group):
        return Plan(chip, instr, None, fallback)
    if toolchain.is_native(target):
        # The chip may ask for more than this one instruction does.
        needed = targets.features_of(target).intersection(instr.needs)
        if not (unmet := sorted(needed - targets.features_of(host.target()))):
            return Plan(chip, instr, Here(replace(chip, target=host.target())), fallback, found)
        fallback = replace(fallback, note=f"this machine lacks {', '.join(unmet)}")
    elif qemu.supports(chip) and (tool := qemu.missing(chip)):
        fallback = _skip(chip, instr, tool)
    return Plan(chip, instr, qemu.find(chip), fallback, found)


def _choose_recipe(instr: Instr, chip: Chip) -> Recipe | Refusal:
    """The shortest that shows most bits of the instruction's result."""
    found = recipes.list_recipes(instr, chip)
    if isinstance(found, Refusal):
        return found
    chosen: Recipe | Refusal = Refusal("route", "its result can't be read back without breaking an `assume`")
    most = 0
    for recipe in sorted(found, key=lambda recipe: not recipes.is_lossless(recipe)):
        program = programs.lay_out(recipe, chip)
        if isinstance(program, Refusal):
            chosen = chosen if most else program
        elif (visibility := steering.measure_visibility(program)) > most * _CLEARLY_MORE:
            chosen, most = recipe, visibility
            if recipes.is_lossless(recipe):
                break
    return chosen


def _gpu_for(chip: Chip, instr: Instr) -> Chip | None:
    """The chip, if it is a GPU. A file with no chip borrows the target of a library GPU that fits."""
    if instr.name in chip.instrs:
        return chip if targets.is_gpu(chip.target) else None
    for gpu in map(hwdesc.load, library_chips()):
        if targets.is_gpu(gpu.target) and gpu.features.issuperset(instr.needs):
            return replace(chip, target=gpu.target, instrs={other.name: other for other in list_instrs(chip)})
    return None


def _plan_for_gpu(chip: Chip, instr: Instr) -> Plan | Result:
    group = probes.group(instr, chip)
    if isinstance(group, str):
        return Result(chip.name, instr.name, "skipped", group)
    if tool := BACKENDS[chip.target.kind].missing():
        return Result(chip.name, instr.name, "skipped", f"install {tool} to compile it")
    chip = replace(chip, instrs={other.name: other for other in group}, lacking={})
    return Plan(chip, group[0], None, Result(chip.name, instr.name, "compiled", "nothing is run on a GPU"))


def _skip(chip: Chip, instr: Instr, tool: str) -> Result:
    return Result(chip.name, instr.name, "skipped", f"install {tool} to run it")


def _is_bare_file(chip: Chip) -> bool:
    """`hwdesc.load` gives such a file the host's very target, where a chip has one of its own."""
    return chip.target is host.target() and chip is not hwdesc.load("host")


def _target_for(instr: Instr) -> Target | None:
    """A target with the features that an instruction needs.

    A feature that LLVM doesn't know is one for a chip to declare. It can't matter to an `emit` that calls
    none of an architecture's own intrinsics.
    """
    from tvm.target import codegen

    nodes = (node for step in instr.emit or () for node in emit.walk(step))
    families = tuple(n.name.split(".")[1] for n in nodes if isinstance(n, emit.Call) and n.kind == "llvm")
    named = [name for name in map(str, codegen.llvm_get_targets()) if name.startswith(families)]
    for target in _candidates(named, tuple(f"+{need}" for need in instr.needs)):
        try:
            return targets.resolve(target)
        except Error:
            continue
    return None if named else host.target()


def _candidates(named: list[str], switches: tuple[str, ...]) -> Iterator[Target]:
    here = host.report().architecture
    usual = [here, *qemu.ARCHITECTURES]
    # Last in the alphabet first, so that riscv64 comes before riscv32.
    ordered = [*(name for name in usual if name in named), *sorted(named, reverse=True)] or usual
    for name in dict.fromkeys(ordered):
        options = dict(host.target().options) if name == here else {"mtriple": f"{name}-linux-gnu"}
        earlier = options.get("mattr", ())
        assert isinstance(earlier, tuple)
        yield Target("llvm", {**options, "mattr": earlier + switches})
