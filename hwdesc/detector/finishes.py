"""Every way in which a unit can scale its integer sums on their way out, with the numbers left open.

`endings` asks whether a unit can do a given epilogue. This is for whoever may choose the epilogue instead.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from hwdesc.detector import cores, pipelines
from hwdesc.detector.algebra import SHIFTS
from hwdesc.detector.equations import FREE
from hwdesc.errors import Refusal
from hwdesc.model import typed
from hwdesc.model.chip import Chip, Instr, Operand
from hwdesc.model.dtypes import DType
from hwdesc.model.expr import FIXED_POINT, Expr, Load
from hwdesc.model.placement import select_usable
from hwdesc.model.tensors import Tensor

Role = Literal["term", "factor", "count", "low", "high"]

ROLES: Mapping[str | None, Role] = {
    **dict.fromkeys(("+", "-"), "term"),
    **dict.fromkeys(("*", "/", *FIXED_POINT[2:]), "factor"),
    **dict.fromkeys(("<<", *SHIFTS), "count"),
    **dict.fromkeys(("max", "maxnum"), "low"),
    **dict.fromkeys(("min", "minnum"), "high"),
}

# What is asked of an ALU. Two narrow factors make a wide one, and the shifts keep each from overflowing.
_SCALING: Sequence[Role] = "term", "count", "factor", "count", "factor", "term", "count", "count"
_CLAMPING: Sequence[Role] = "term", "low", "high"


class Finish(NamedTuple):
    """`steps` lead to values of `dtype`. Their loads, but for the value's, are named as in `operands`."""

    steps: tuple[Expr, ...]
    operands: Mapping[str, Operand]
    dtype: DType

    def then(self, instr: Instr, own: cores.Steps) -> "Finish":
        """Each call has operands of its own. A table can be made to change nothing, and is left out."""
        own = _drop_tables(instr, own)
        names = {FREE + name: f"{FREE}{len(self.steps)}.{name}" for name in own.axes}

        def rename(load: Load) -> Load:
            return Load(Tensor(names.get(load.tensor.name, load.tensor.name), load.tensor.dtype, ()), ())

        return Finish(
            (*self.steps, *(typed.replace_loads(step, rename) for step in own.steps)),
            {**self.operands, **{names[FREE + name]: instr.operand(name) for name in own.axes}},
            instr.written.dtype,
        )


class _Pass(NamedTuple):
    """An elementwise instruction, as it acts on one of its operands."""

    instr: Instr
    source: Operand
    own: cores.Steps

    @property
    def role(self) -> Role | None:
        """That of its only operand, if it takes only one step, and that is no shift to the left."""
        is_simple = len(self.own.steps) == len(self.own.axes) == 1
        operator = typed.operator_of(self.own.steps[0]) if is_simple else None
        return None if operator == "<<" else ROLES.get(operator)

    @property
    def freedom(self) -> tuple[bool, float]:
        [operand] = map(self.instr.operand, self.own.axes)
        return bool(operand.shape), operand.values.high - operand.values.low


def computes_on_results(chip: Chip) -> bool:
    """Whether a layer's epilogue can decide how its product runs."""
    instrs = chip.instrs.values()
    return any(instr.tables or any(finish.steps for finish in list_finishes(instr, chip)) for instr in instrs)


def list_finishes(instr: Instr, chip: Chip) -> list[Finish]:
    """Those of a reducing instruction's results, the shortest first."""
    split = cores.split_core(instr)
    if isinstance(split, Refusal) or not split[0].does.reduction or instr.threads:
        return []
    core, own = split
    written, found = instr.written, Finish((), {}, core.written.dtype)
    helpers = [one for one in chip.instrs.values() if cores.is_elementwise(one)]
    helpers = select_usable(instr, helpers) if written.memory else []
    fills = (_as_fill(one) for one in helpers if _is_beside(one.written, written) and instr.reads_written)
    if biases := [fill for fill in fills if fill and fill.role == "term"]:
        bias = max(biases, key=lambda one: one.freedom)
        found = found.then(bias.instr, bias.own)
    passes = [one for helper in helpers for one in _list_passes(helper)]
    finishes = list(_leave(found.then(instr, own), written, passes, {written.memory}))
    finishes += filter(None, map(_drop_common_gain, tuple(finishes)))
    return sorted(finishes, key=lambda finish: len(finish.steps))


def _drop_common_gain(finish: Finish) -> Finish | None:
    """The finish without its scaling by scalars, if that follows a factor for each channel and a shift.

    The channels' own factors then set the gain, and a term between the two stages is the zero point.
    """
    roles = [ROLES.get(typed.operator_of(step)) for step in finish.steps]
    names = ({load.tensor.name for load in typed.loads_in(step)} for step in finish.steps)
    read = [[finish.operands[name] for name in own & finish.operands.keys()] for own in names]
    factors = [at for at, role in enumerate(roles) if role == "factor" and read[at]]
    last = max((at for at in factors if any(one.shape for one in read[at])), default=len(roles))
    if (start := next((at for at in factors if at > last), None)) is None or "count" not in roles[last:start]:
        return None
    steps = (
        step
        for at, step in enumerate(finish.steps)
        if at < start or not read[at] or roles[at] not in ("factor", "count")
    )
    return finish._replace(steps=tuple(steps))


def _leave(finish: Finish, tile: Operand, passes: Sequence[_Pass], seen: set[str | None]) -> Iterator[Finish]:
    """The ways from a tile's memory to main memory."""
    if tile.memory is None:
        yield finish
        return
    here = [one for one in passes if _is_beside(one.source, tile)]
    for chain in _list_chains([one for one in here if _is_beside(one.instr.written, tile)]):
        longer = finish
        for one in chain:
            longer = longer.then(one.instr, one.own)
        for move in (one for one in here if one.instr.written.memory not in seen):
            written = move.instr.written
            yield from _leave(longer.then(move.instr, move.own), written, passes, seen | {written.memory})


def _list_chains(passes: Sequence[_Pass]) -> Iterator[list[_Pass]]:
    """Steps that a chain turns out not to need get neutral numbers, and are then never called."""

    def choose(roles: Sequence[Role]) -> list[_Pass]:
        offers = ([one for one in passes if one.role == role] for role in roles)
        return [max(offer, key=lambda one: one.freedom) for offer in offers if offer]

    yield choose([*_SCALING, *_CLAMPING])
    for compound in (one for one in passes if one.role is None and one.own.steps):
        scales = any(ROLES.get(typed.operator_of(step)) in ("factor", "count") for step in compound.own.steps)
        yield [*choose(["term"] if scales else _SCALING), compound, *choose(_CLAMPING)]


def _list_passes(instr: Instr) -> list[_Pass]:
    sources = [instr.written] if instr.reads_written else [one for one in instr.inputs if one.memory]
    steps = ((source, cores.find_steps(instr, source.name, [])) for source in sources)
    return [_Pass(instr, source, own) for source, own in steps if own]


def _as_fill(instr: Instr) -> _Pass | None:
    """What an accumulator starts from is a term of its sum."""
    if instr.reads_written or (own := cores.find_steps(instr, None, [])) is None:
        return None
    step = typed.apply("+", pipelines.make_hole(instr.written.dtype), own.steps[0])
    return _Pass(instr, instr.written, cores.Steps((step,), own.axes))


def _drop_tables(instr: Instr, own: cores.Steps) -> cores.Steps:
    steps: list[Expr] = []
    for step in own.steps:
        while isinstance(step, Load) and steps and typed.type_of(steps[-1]) == typed.INDEX:
            steps.pop()  # which computed its subscript
        steps += [] if isinstance(step, Load) else [step]
    return cores.Steps(tuple(steps), {name: at for name, at in own.axes.items() if name not in instr.tables})


def _is_beside(operand: Operand, tile: Operand) -> bool:
    return (operand.memory, operand.dtype) == (tile.memory, tile.dtype)
