"""From TIR to machine code: for this process, as a library, or as files for a C program."""

import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tvm
import tvm_ffi
from tvm import tirx
from tvm.tirx import transform

from hwdesc.errors import Diagnostic, Error
from hwdesc.machine import host, targets, toolchain
from hwdesc.model import Body, Chip, Instr, Tensor
from hwdesc.tir import call_models, nodes
from unicox.codegen import budgets, export, hosting
from unicox.codegen.c import source
from unicox.codegen.cpu import (
    gnu_assembly,
    half_calls,
    in_place,
    objects,
    opaque,
    small_cores,
    temporaries,
    vector_length,
)
from unicox.codegen.cpu.crowding import keep_crowded_loops
from unicox.codegen.cpu.nans import keep_nans
from unicox.codegen.cpu.program import join, rewrite
from unicox.runtime import threads
from unicox.runtime.program import Program, Step
from unicox.runtime.sizes import Exported, Sizes
from unicox.schedule import figures, plain
from unicox.schedule.candidates import Candidate, Schedule

FORMATS = ".o", ".c", ".s", ".ll"
CYCLES = "cycles"  # the function that reads a chip's `counter`


class Lowered(NamedTuple):
    """A program with the TIR of each function that its steps call.

    A kernel's `instrs` has its instruction first, and then the transfers that serve that.
    """

    program: Program[Step]
    functions: Mapping[str, Any]
    instrs: tuple[Instr, ...]


@dataclass(frozen=True, eq=False)
class Built:
    """A program's functions as a TVM module that is not yet linked.

    On trial, a kernel's `prepare` is in a module of its own, the `preparer`.
    """

    lowered: Lowered
    module: Any
    chip: Chip
    weights: np.ndarray | None = None
    preparer: Any = None

    @property
    def program(self) -> Program[Step]:
        return self.lowered.program

    @property
    def instrs(self) -> tuple[Instr, ...]:
        return self.lowered.instrs

    @property
    def callers(self) -> list[toolchain.Caller]:
        return [*self._own_instrs, *filter(None, [self.chip.counter])]

    @property
    def _own_instrs(self) -> list[Instr]:
        """A cached match may hold an equal instruction, whose C files lie in another folder."""
        return [self.chip.instrs.get(instr.name, instr) for instr in self.instrs]

    @cached_property
    def requirements(self) -> tuple[str, ...]:
        return host.requirements(host.stand_in(self.chip))

    @cached_property
    def _local(self) -> "Built":
        """What Python calls and `save` writes: the same loops, for this processor if a model allows that."""
        chip = host.stand_in(self.chip)
        if chip is self.chip:
            return self
        if self.weights is None:
            return _build_kernel(self.lowered, chip)
        return build_network(self.lowered, self.weights, chip)

    @cached_property
    def assembly(self) -> str:
        return self.module.inspect_source("s")

    @cached_property
    def loaded(self) -> Any:
        """TVM's JIT starts sooner than a linker, but takes no C file. A network runs the library it saves."""
        if self._local is not self:
            return self._local.loaded
        if toolchain.sources(self.callers) or (
            self.weights is not None and not toolchain.missing(self.chip.target)
        ):
            module = threads.load_library(self.library(), self.program.threads)
        else:
            module = threads.connect_module(self.module, self.program.threads)
        homes = dict.fromkeys([*self.lowered.functions, *[CYCLES] * bool(self.chip.counter)], module)
        if self.preparer is not None:
            homes["prepare"] = self.preparer
        return {name: home[name] for name, home in homes.items()}

    def library(self) -> bytes:
        return self._library

    def export(self, path: Path) -> Exported:
        """The same loops as plain C functions, which need no TVM, any weights, and their header."""
        name, suffix = export.check_path(path, FORMATS)
        program, functions = self._alone
        entries = hosting.Host(name, program, self.chip, suffix == ".c")
        named = {entries.name_function(step): function for step, function in functions.items()}
        sizes = Sizes(None, program.packed.size, program.arena.size, None)
        budgets.check_arena(program, self.chip)
        if entries.is_source:
            source.check_instrs(self.instrs)
            code = source.format_source(entries, named, self.weights, self.chip).encode()
        else:
            code, sizes = self._compile_alone(entries, named, suffix, sizes)
        if self.weights is not None:
            budgets.check_weights(sizes, self.chip)
        has_assembly = any(call.kind == "asm" for instr in self.instrs for call in instr.calls)
        needs = host.requirements(self.chip) if has_assembly or not entries.is_source else ()
        header = entries.format_header(needs, toolchain.sources(self._own_instrs, "device"))
        return Exported(export.write_files(path, {suffix: code, ".h": header.encode()}), sizes)

    @cached_property
    def _alone(self) -> tuple[Program[Step], dict[str, Any]]:
        return temporaries.move_to_arena(
            *in_place.overwrite_sources(self.program.merged, self.lowered.functions), self.chip
        )

    def _compile_alone(
        self, entries: hosting.Host, functions: Mapping[str, Any], suffix: str, sizes: Sizes
    ) -> tuple[bytes, Sizes]:
        text = compile_functions(functions, self.chip, packed=False).inspect_source("ll")
        data = (
            ""
            if self.weights is None
            else objects.define_weights(entries.weights, self.weights, entries.weight_section)
        )
        code, loaded, stack = objects.measure_object(text + data * (suffix == ".o"), functions)
        if suffix != ".o":
            code = objects.write_file(text + data, suffix)
        elif loaded and data:
            loaded -= sizes.weights
        if suffix == ".s":
            code = gnu_assembly.adapt(code.decode(), self.chip).encode()
        return code, sizes._replace(code=loaded, stack=stack)

    @cached_property
    def _library(self) -> bytes:
        if self._local is not self:
            return self._local.library()
        if not toolchain.is_native(self.chip.target):
            check_linker(self.chip, "`export` writes an object file without one; ")
        return link(self.module, self.callers, self.chip)


def lower(candidate: Candidate) -> Lowered:
    """A kernel's nests as two functions, `prepare` and `run`, which keep all else to themselves."""
    nests = rewrite(candidate)
    const, varying = (tuple(tensor.name for tensor in part) for part in (nests.const, nests.varying))
    read = {name for nest in nests.run for name in nest.reads}
    prepared = tuple(name for nest in nests.prepare for name in nest.writes if name in read)
    prepare = Step("prepare", const, prepared)
    run = Step("run", (*(name for name in const if name in read), *prepared, *varying), nests.outputs)
    tensors = {name: nests.tensors[name] for name in (*nests.inputs, *prepared, *nests.outputs)}
    program = Program(
        tensors, nests.inputs, nests.outputs, (prepare,), (run,), nests.threads, nests.exclusive
    )
    is_tight = bool(
        candidate.tiling.small or candidate.tiling.bands
        if isinstance(candidate, Schedule)
        else candidate.small
    )
    functions = {
        prepare.name: join(nests.prepare, prepare.parameters, nests.tensors),
        run.name: join(nests.run, run.parameters, nests.tensors, is_tight),
    }
    return Lowered(program, functions, list_instrs(candidate))


def list_instrs(candidate: Candidate) -> tuple[Instr, ...]:
    """Its instruction and the transfers that serve that, then its fallback's. Plain code has none."""
    if not isinstance(candidate, Schedule) or candidate.instr.name == plain.NAME:
        return ()
    others = list_instrs(candidate.fallback.candidate) if candidate.fallback else ()
    return *candidate.tiling.match.instrs, *others


def build(candidate: Candidate, chip: Chip, on_trial: bool = False) -> Built:
    """A kernel `on_trial` builds faster: it checks no arguments, and shares `prepare` with its like."""
    lowered = lower(candidate)
    if not on_trial:
        return _build_kernel(lowered, chip)
    shared = compile_prepare(
        Structure(lowered.functions["prepare"]),
        chip,
        lowered.program.threads,
        [chip.instrs[instr.name] for instr in lowered.instrs],
    )
    module = compile_functions({"run": lowered.functions["run"]} | _read_counter(chip), chip, unchecked=True)
    return Built(lowered, module, chip, preparer=shared)


def _build_kernel(lowered: Lowered, chip: Chip) -> Built:
    prepare, run = lowered.functions["prepare"], lowered.functions["run"]
    functions = {"prepare": prepare, "run": _refuse_overlap(run, lowered.program)}
    return Built(lowered, compile_functions(functions | _read_counter(chip), chip), chip)


def build_network(lowered: Lowered, weights: np.ndarray, chip: Chip) -> Built:
    """Its functions check no argument, so that they take any view of their tensors."""
    module = compile_functions({**lowered.functions, **_read_counter(chip)}, chip, unchecked=True)
    return Built(lowered, module, chip, weights)


def _refuse_overlap(run: Any, program: Program) -> Any:
    """Refuses an output that overlaps an input. In Python, that would take an eighth of a short call."""
    arrays = dict(zip(program.run[0].parameters, run.params, strict=True))

    def ends_before(first: Tensor, second: Tensor) -> Any:
        start, later = (tirx.reinterpret("uint64", arrays[tensor.name].data) for tensor in (first, second))
        return start + tirx.IntImm("uint64", first.bytes) <= later

    error, output = tvm.ir.StringImm("ValueError"), program.tensors[program.outputs[0]]
    message = [tvm.ir.StringImm("the output overlaps an input")]
    apart = (tirx.Or(ends_before(tensor, output), ends_before(output, tensor)) for tensor in program.varying)
    return run.with_body(nodes.sequence([*(tirx.AssertStmt(a, error, message) for a in apart), run.body]))


def _read_counter(chip: Chip) -> dict[str, Any]:
    if not chip.counter:
        return {}
    count = tirx.Return(tirx.call_extern("int64", chip.counter.name))
    return {CYCLES: tirx.PrimFunc([], count, tvm.ir.PrimType("int64"))}


@dataclass(frozen=True)
class Structure:
    """A function as a key, whatever its variables are called."""

    function: Any

    def __hash__(self) -> int:
        return tvm_ffi.structural_hash(self.function)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Structure) and tvm_ffi.structural_equal(self.function, other.function)


def compile_prepare(prepare: Structure, chip: Chip, count: int, instrs: Iterable[Instr]) -> Any:
    """Candidates with the same layouts share this module, which runs on `count` threads."""
    encoders = tuple(instr for instr in instrs if any(operand.encoding for operand in instr.operands))
    return _compile_prepare(prepare, chip, count, encoders)


@lru_cache(maxsize=32)
def _compile_prepare(prepare: Structure, chip: Chip, count: int, encoders: tuple[Instr, ...]) -> Any:
    module = compile_functions({"prepare": prepare.function}, chip, unchecked=True)
    if encoders:
        return threads.load_library(link(module, encoders, host.stand_in(chip)), count)
    return threads.connect_module(module, count)


def compile_functions(
    functions: Mapping[str, Any], chip: Chip, unchecked: bool = False, packed: bool = True
) -> Any:
    """Our TIR is flat and final, so it needs few of the passes of TVM's own pipeline.

    `FlattenBuffer` would do harm: where it can't simplify an index, a vector load becomes one load per lane.
    """
    target, is_small = targets.to_tvm(chip.target), figures.is_small(chip)
    if chip.is_stand_in:
        functions = {name: call_models(function, chip) for name, function in functions.items()}
    passes = [
        transform.ConvertSSA(),  # the vectorizer fails on a `Let` that stands in two places
        *(
            [transform.NarrowDataType(32)]
            if targets.has_narrow_registers(chip.target) and not is_small
            else []
        ),
        transform.VectorizeLoop(),
        keep_nans,
        transform.UnrollLoop(),
        transform.ConvertSSA(),
        small_cores.fence_views,
        *([small_cores.keep_loops, small_cores.fence_conversions] if is_small else [keep_crowded_loops]),
        *([transform.MakePackedAPI()] if packed else []),
        transform.LowerTVMBuiltin(),
        transform.LowerIntrin(),
        nodes.unhide_zeros,
    ]
    bind = transform.BindTarget(target.with_host(target))
    named = {name: function.with_attr("global_symbol", name) for name, function in functions.items()}
    others = {name: named.pop(name) for name in functions if opaque.is_marked(functions[name])}
    module = tvm.transform.Sequential(passes)(bind(tvm.IRModule(named)))
    if others:
        module.update(opaque.lower(bind(tvm.IRModule(others))))
    lowered = vector_length.add_check(transform.SkipAssert()(module) if unchecked else module, chip, packed)
    return half_calls.mend(tvm.target.codegen.build_module(lowered, target), chip)


def check_linker(chip: Chip, advice: str = "") -> None:
    chip = host.stand_in(chip)
    if tool := toolchain.missing(chip.target):
        message = (
            f"can't link for `{chip.name}`: there is no C compiler `{toolchain.compiler(chip.target)[0]}`"
        )
        raise Error(Diagnostic(message, hint=f"{advice}install {tool}"))


def link(module: Any, callers: Iterable[toolchain.Caller], chip: Chip, body: Body = "model") -> bytes:
    """The contents of a shared library, which has its own copy of the callers' C files."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.so")
        toolchain.link(module, callers, chip.target, path, body)
        return path.read_bytes()
