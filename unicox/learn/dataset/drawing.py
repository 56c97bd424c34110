"""Which programs of a workload go into a dataset: the instructions, their types and the schedules."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from random import Random
from typing import Any

import hwdesc
from hwdesc.model import Chip, Instr, Workload, routes
from unicox.codegen.gpu import space as gpu
from unicox.cost.analytical import AnalyticalModel
from unicox.learn.dataset.shards import parse_layer
from unicox.schedule import keys
from unicox.schedule.candidates import AnyCandidate
from unicox.schedule.space import BaseSpace, Space
from unicox.tuner.target import find_target

_HEAD = 8  # of a shortlist, within which all are about as likely to be drawn


def format_layer(workload: Workload) -> dict[str, Any]:
    """The workload's entry in a workload file."""
    tensors, statements = workload.tensors, workload.statements
    extents = {pair for statement in statements for pair in statement.extents.items()}
    indices = [index for index, _ in extents]
    return {
        "name": workload.name,
        "count": workload.count,
        "does": list(map(keys.encode_statement, statements)),
        "tensors": {name: keys.encode_tensor_type(tensor) for name, tensor in tensors.items()},
        "pad": {name: tensor.pad for name, tensor in tensors.items() if tensor.pad is not None},
        "range": {name: [t.range.low, t.range.high] for name, t in tensors.items() if t.range},
        "extents": {index: extent for index, extent in sorted(extents) if indices.count(index) == 1},
    }


def list_compute_instrs(chip: Chip) -> list[Instr]:
    return [instr for instr in chip.instrs.values() if not routes.is_transfer(instr)]


def draw_instrs(
    workload: Workload, chip: Chip, count: int, random: Random, among: Collection[str] = ()
) -> tuple[Workload, list[str]]:
    """Up to `count` instructions, with a workload of these shapes to which they all apply.

    The first is any of the chip's, or one `among` these. If it doesn't apply, the tensors take its types and
    what it assumes.
    """
    instrs = [instr for instr in list_compute_instrs(chip) if not among or instr.name in among]
    as_written = _list_applicable(workload, chip)
    for instr in random.sample(instrs, len(instrs)):
        variant = workload if instr.name in as_written else _retype(workload, instr)
        if variant and instr.name in (names := _list_applicable(variant, chip)):
            names.remove(instr.name)
            return variant, [instr.name, *random.sample(names, len(names))][:count]
    return workload, []


def _list_applicable(workload: Workload, chip: Chip) -> list[str]:
    return [verdict.instr for verdict in hwdesc.detect(workload, chip) if verdict.applies]


def _retype(workload: Workload, instr: Instr) -> Workload | None:
    operation = workload.operation
    if len(workload.statements) > 1 or len(operation.reads) != len(instr.inputs):
        return None
    pairs = zip([operation.target, *operation.reads], [instr.written, *instr.inputs], strict=True)
    changed: Mapping[str, Any] = {
        access.tensor: replace(workload.tensors[access.tensor], dtype=operand.dtype, range=operand.assumed)
        for access, operand in pairs
    }
    try:  # through its text, which checks the new types and gives them to the statement
        return parse_layer(format_layer(replace(workload, tensors={**workload.tensors, **changed})))
    except hwdesc.Error:
        return None


def list_schedules(space: BaseSpace) -> list[AnyCandidate]:
    """All of a GPU's, which are few."""
    assert isinstance(space, gpu.Space)
    return [schedule for product in space.products for schedule in space.schedules(product)]


def draw_uniform(space: BaseSpace, count: int, random: Random) -> list[Any]:
    """Each schedule of the space is as likely as any other.

    Listing a processor's would take minutes, so they come from all the schedules of `count` random blocks.
    """
    if not isinstance(space, Space):
        listed = list_schedules(space)
        return random.sample(listed, min(count, len(listed)))
    blocks = [(match, block) for match in space.matches for block in space.blocks(match)]
    pool: list[AnyCandidate] = [
        schedule
        for match, block in random.sample(blocks, min(count, len(blocks)))
        for tiling in space.tilings(match, block)
        for schedule in space.schedules(tiling)
    ]
    return random.sample(pool, min(count, len(pool)))


def draw_promising(space: BaseSpace, count: int, random: Random) -> list[Any]:
    """Draw from the analytical model's shortlist, favouring its top, which is where a search decides."""
    if not count:
        return []
    ranked = find_target(space.chip).shortlist(space, AnalyticalModel(space.figures, space.instrs))
    waits = [random.expovariate(1 / (rank + _HEAD)) for rank in range(len(ranked))]
    return [ranked[rank].candidate for rank in sorted(range(len(ranked)), key=waits.__getitem__)[:count]]
