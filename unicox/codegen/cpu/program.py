"""From a candidate to a program of loop nests, with the layouts explicit and each copy a step of its own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tvm import tirx

from hwdesc import tir
from hwdesc.detector import stages
from hwdesc.model import DTYPES, Statement, Tensor, Workload
from hwdesc.tir import Buffer, Stmt, nodes
from unicox.codegen.cpu import banding, binning, blocks, encoding, finiteness, framing, packing, placed, rows
from unicox.codegen.cpu.listing import ListedCopy
from unicox.runtime.program import Program, Step, make_program
from unicox.schedule.candidates import Candidate, Loops, Schedule, Tiling
from unicox.schedule.figures import SmallCore

_LARGEST_ON_STACK = 4096  # bytes of a copy, for which the workspace would cost more than its alignment saves
_LARGEST_ON_A_SMALL_STACK = 64


@dataclass(frozen=True)
class Nest(Step):
    """`body` makes the step's loops from the flat buffers of the tensors that it names."""

    body: Callable[[Mapping[str, Buffer]], Stmt]

    def rename(self, names: Mapping[str, str]) -> "Nest":
        """The nest on tensors of other names."""

        def body(buffers: Mapping[str, Buffer]) -> Stmt:
            return self.body({own: buffers[name] for own, name in names.items() if name in buffers})

        reads, writes = (tuple(names[own] for own in part) for part in (self.reads, self.writes))
        return Nest(self.name, reads, writes, body)


def join(
    nests: Sequence[Nest], parameters: Sequence[str], tensors: Mapping[str, Tensor], small: bool = False
) -> tirx.PrimFunc:
    """Nests as one function of some tensors. Each call allocates the others, so threads can share it."""
    body: list[Stmt] = []
    arrays, buffers = [], {}
    for name in parameters:
        tensor = tensors[name]
        arrays.append(nodes.buffer(name, tir.storage(tensor.dtype), tensor.array_shape))
        buffers[name] = nodes.buffer(f"{name}.flat", tir.storage(tensor.dtype), [tensor.size])
        body.append(tirx.DeclBuffer(buffers[name], data=arrays[-1].data))
    for name in (name for nest in nests for name in nest.writes if name not in parameters):
        tensor = tensors[name]
        aligned = tensor.bytes > (_LARGEST_ON_A_SMALL_STACK if small else _LARGEST_ON_STACK)
        buffers[name] = nodes.allocate(name, tir.storage(tensor.dtype), tensor.size, body, aligned)
    body += [nest.body(buffers) for nest in nests]
    return tirx.PrimFunc(arrays, nodes.sequence(body)).with_attr("tirx.noalias", True)


def rewrite(candidate: Candidate, prepares_once: bool = True) -> Program[Nest]:
    """Steps that prepare only once are written to compile quickly, and others to run quickly."""
    workload = candidate.workload
    if isinstance(candidate, Loops):
        steps = [
            _stage(s, workload, workload.tensors, candidate.threads, candidate.small)
            for s in workload.statements
        ]
        known = stages.known(workload, workload.statements)
        return make_program(workload, workload.tensors, steps, known, threads=candidate.threads)
    tiling, threads = candidate.tiling, candidate.threads[0] * candidate.threads[1]
    tensors, const = dict(tiling.stages.tensors), set(tiling.stages.const)
    steps = [
        _stage(statement, workload, tensors, threads, tiling.small) for statement in tiling.stages.before
    ]
    holders = {operand: layout.tensor.name for operand, layout in tiling.layouts.items()}
    for operand in sorted(tiling.packed):
        layout = tiling.layouts[operand]
        source, name = layout.tensor.name, f"{layout.tensor.name}.as.{operand}"
        tensors[name], holders[operand] = layout.make_copy(name), name
        const |= {name} if source in const else set()
        pack = partial(_pack, candidate, operand, source, name, prepares_once and source in const)
        steps.append(Nest("pack", (source,), (name,), pack))
        if tiling.match.find_encoded(operand):
            copy, holders[operand] = encoding.EncodedCopy(tiling, operand), f"{name}.encoded"
            tensors[holders[operand]] = Tensor(holders[operand], DTYPES["u8"], (copy.size,))
            const.add(holders[operand])
            steps.append(
                Nest("encode", (name,), (holders[operand],), partial(_encode, copy, name, holders[operand]))
            )
    tables = []
    if tiling.lists:
        listed, packed = ListedCopy(candidate), holders[tiling.lists.split.operand]
        tensors |= {tensor.name: tensor for tensor in listed.tensors}
        const |= set(listed.names)
        steps.append(Nest("list", (packed,), listed.names, partial(binning.generate, listed, packed)))
        holders[tiling.lists.split.operand] = listed.names.weights
        tables += [listed.names.starts, listed.names.offsets]
    for factor in tiling.finite_factors:
        flag = finiteness.flag_of(factor)
        tensors[flag.name] = flag
        const |= {flag.name} if factor.name in const else set()
        steps.append(Nest("flag", (factor.name,), (flag.name,), partial(finiteness.write_flag, factor)))
        tables.append(flag.name)
    fused = [name for fused in tiling.stages.fused for name in fused.statement.tensors_read]
    sides = tiling.match.placement.ending.tensors_read if tiling.match.placement else ()
    reads = *holders.values(), *tables, *fused, *sides
    steps.append(Nest("operation", reads, tiling.stages.stored, partial(_operation, candidate, holders)))
    steps += [
        _stage(statement, workload, tensors, threads, tiling.small) for statement in tiling.stages.after
    ]
    if tiling.bands:
        tensors |= workload.tensors
        once = [step for step in steps if const.issuperset(step.writes)]
        steps = [*once, _join_bands(tiling, [step for step in steps if step not in once])]
    exclusive = tiling.match.placement is not None and tiling.match.placement.is_exclusive
    program = make_program(workload, tensors, steps, const, threads=threads, exclusive=exclusive)
    if candidate.fallback:
        return _join_fallback(program, rewrite(candidate.fallback.candidate), ListedCopy(candidate))
    return program


def _join_fallback(usual: Program[Nest], fallback: Program[Nest], listed: ListedCopy) -> Program[Nest]:
    """One program, in which the fallback's steps take over if the lists of calls were left unfinished."""
    written = {name for nest in fallback.steps for name in nest.writes} - set(fallback.outputs)
    names = {name: f"{name}.fallback" if name in written else name for name in fallback.tensors}
    own = {new: replace(fallback.tensors[old], name=new) for old, new in names.items() if old in written}

    def guard(nest: Nest, is_usual: bool) -> Nest:
        def body(buffers: Mapping[str, Buffer]) -> Stmt:
            sides = nest.body(buffers), nodes.sequence([])
            return tirx.IfThenElse(listed.is_finished(buffers), *(sides if is_usual else sides[::-1]))

        return Nest(nest.name, (*nest.reads, listed.names.starts), nest.writes, body)

    prepare, run = (
        [guard(nest.rename(names), False) for nest in one] for one in (fallback.prepare, fallback.run)
    )
    return replace(
        usual,
        tensors={**usual.tensors, **own},
        prepare=(*usual.prepare, *prepare),
        run=(*(guard(nest, True) for nest in usual.run), *run),
        threads=max(usual.threads, fallback.threads),
        exclusive=fallback.exclusive,
    )


def _join_bands(tiling: Tiling, nests: Sequence[Nest]) -> Nest:
    """One nest that runs these for each band."""
    bands = tiling.bands
    assert bands
    frames = bands.frames.values()
    writes = *(frame.tensor.name for frame in frames), *(name for nest in nests for name in nest.writes)
    reads = *(frame.access.tensor for frame in frames), *(name for nest in nests for name in nest.reads)

    def loop(buffers: Mapping[str, Buffer]) -> Stmt:
        return banding.generate(
            bands,
            buffers,
            packing.measure_run(tiling.small),
            lambda moved: nodes.sequence(nest.body(moved) for nest in nests),
        )

    return Nest("bands", tuple(name for name in reads if name not in writes), writes, loop)


def _stage(
    statement: Statement,
    workload: Workload,
    tensors: Mapping[str, Tensor],
    threads: int,
    small: SmallCore | None,
) -> Nest:
    unfused = statement.combiner == "=" and any(
        other.truncates(tensors[other.target.tensor].dtype) for other in workload.statements
    )
    body = partial(rows.write_rows, [statement], tensors, rows.Style(threads, unfused=unfused, small=small))
    return Nest("stage", statement.tensors_read, (statement.target.tensor,), body)


def _pack(
    schedule: Schedule, operand: str, source: str, target: str, once: bool, buffers: Mapping[str, Buffer]
) -> Stmt:
    tiling, threads = schedule.tiling, schedule.threads[0] * schedule.threads[1]
    layout = tiling.layouts[operand]
    copy = tiling.match, operand, layout, buffers[source], buffers[target], threads
    if layout.framed:
        return framing.generate(*copy, packing.measure_run(tiling.small))
    return packing.generate(*copy, once, tiling.small)


def _encode(copy: encoding.EncodedCopy, source: str, target: str, buffers: Mapping[str, Buffer]) -> Stmt:
    return copy.generate(buffers[source], buffers[target])


def _operation(schedule: Schedule, holders: Mapping[str, str], buffers: Mapping[str, Buffer]) -> Stmt:
    nest = placed.generate if schedule.tiling.match.placement else blocks.generate
    return nest(schedule, {operand: buffers[name] for operand, name in holders.items()}, buffers)
