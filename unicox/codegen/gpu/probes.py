"""Compiles an instruction for a GPU, and tells what it becomes there without knowing any mnemonic.

Two kernels call it on the same tiles, one of them more often. The mnemonics that this adds are its signature.
LLVM aborts on what it can't compile, so this runs in a worker.
"""

import re
from collections import Counter
from dataclasses import replace
from functools import cache, partial

from hwdesc.errors import Diagnostic, Error, Refusal
from hwdesc.model import Chip, Instr, Placement, Tensor, plan_placement, routes
from hwdesc.tir import Stmt, Tile, nodes
from unicox.codegen.gpu import emitting, lowering, moves, products
from unicox.codegen.gpu.backends import BACKENDS
from unicox.codegen.gpu.launches import Launch, Thread
from unicox.codegen.gpu.machine import VECTOR
from unicox.codegen.gpu.tiles import Tiles

_CALLS = 1, 5
_FUNCTION = re.compile(
    r"^(?:\.visible \.entry )?(kernel_\w+)[(:](.*?)^(?:\}|\.Lfunc_end)", re.MULTILINE | re.DOTALL
)
_MNEMONIC = re.compile(r"^[ \t{]*([a-z][\w.]*)[ \t]+[^\n]*[,}]", re.MULTILINE)


def mnemonics(assembly: str) -> Counter[str]:
    return Counter(_MNEMONIC.findall(assembly))


def group(instr: Instr, chip: Chip) -> tuple[Instr, ...] | str:
    """The instruction to probe and then its transfers, of which `instr` is one, or why there are none."""
    reason = "no instruction of the chip moves its tiles with it"
    for other in chip.instrs.values() if routes.is_transfer(instr) else [instr]:
        placement = plan_placement(other, chip) if other.placed else None
        members = _list_members(other, placement if isinstance(placement, Placement) else None, chip)
        if routes.is_transfer(other) or instr not in members:
            continue
        if isinstance(placement, Refusal):
            reason = placement.reason
        elif why := products.unreachable(other, placement, chip):
            reason = f"`{other.name}` {why}"
        else:
            return members
    return reason


def _list_members(instr: Instr, placement: Placement | None, chip: Chip) -> tuple[Instr, ...]:
    if routes.is_transfer(instr):
        return (instr,)
    loads = (route.hops[0] for one in instr.inputs for route in moves.list_loads(one, placement, chip))
    copies = moves.find_copies(chip).values() if instr.threads else ()
    members = instr, *(placement.instrs if placement else ()), *loads, *copies
    return tuple({one.name: one for one in members}.values())


@cache
def signature(instr: Instr, chip: Chip) -> frozenset[str]:
    """It is empty if `emit` calls nothing, or if its calls replace their result and so leave no count."""
    placement = plan_placement(instr, chip) if instr.placed else None
    assert not isinstance(placement, Refusal)
    tensors = {o.name: Tensor(o.name, o.dtype, o.shape) for o in instr.operands}
    reads, writes = instr.does.tensors_read, (instr.written.name,)
    body = partial(_body, instr, placement, chip)
    kernels = [
        Launch("probe", reads, writes, 1, instr.threads or 1, VECTOR, partial(body, calls))
        for calls in _CALLS
    ]
    assembly = BACKENDS[chip.target.kind].assembly("kernel", kernels, tensors, chip.target)
    bodies = dict(_FUNCTION.findall(assembly))
    few, many = (mnemonics(bodies[symbol]) for symbol in lowering.symbols("kernel", kernels))
    if not instr.calls or instr.does.combiner == "=":
        return frozenset()
    found = frozenset(name for name, count in (many - few).items() if count >= _CALLS[1] - _CALLS[0])
    if not found:
        raise Error(Diagnostic(f"`{instr.name}` compiles, but is not in the assembly", instr.location))
    return found


def _body(instr: Instr, placement: Placement | None, chip: Chip, calls: int, thread: Thread) -> Stmt:
    """It has every transfer that may serve the instruction, so that those are compiled too."""
    body: list[Stmt] = []
    given = {o.name: Tile(thread.arrays[o.name], 0, o.strides) for o in instr.operands}
    loads = [route for operand in instr.inputs for route in moves.list_loads(operand, placement, chip)]
    counts = dict.fromkeys(given, 1)
    for route in reversed(loads):
        counts[route.operand.name] = route.operand.size // instr.operand(route.operand.name).size
    tiles = Tiles.allocate(instr, placement, thread.number, counts, body)
    tiles = replace(tiles, arrays={o.name: tiles.arrays[o.name] for o in instr.placed})
    for copy in moves.find_copies(chip).values() if instr.threads else ():
        ends = {
            one.name: thread.shared if one.memory else given[instr.inputs[0].name].buffer
            for one in copy.operands
        }
        body += emitting.run(copy, copy.enter)
        body.append(emitting.call(copy, {name: Tile(end, 0, (1,)) for name, end in ends.items()}))
        body += emitting.run(copy, (*copy.leave, *copy.wait))
    body += [tiles.load(one, 0, replace(given[one.operand.name], strides=one.compact)) for one in loads]
    if instr.written.memory and instr.does.combiner != "=":
        body.append(tiles.clear(0))
    body += emitting.run(instr, instr.enter)
    body += [tiles.call(dict.fromkeys(given, 0), given) for _ in range(calls)]
    body += emitting.run(instr, (*instr.leave, *instr.wait))
    if placement and placement.outward:
        body.append(tiles.store(0, replace(given[instr.written.name], strides=placement.outward.compact)))
    return nodes.sequence(body)
