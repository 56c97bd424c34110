"""The loops that a probe times, each built so that one thing limits it and LLVM can remove none of it.

The clock is a chain of one-cycle additions and exclusive ors. An instruction's rate comes from many
independent accumulators, and its latency from one. A memory's bandwidth comes from vector loads over an array
that fits it but not the level inside it, and its latency from chasing pointers there in a random order.

What a loop counts is in `Benchmark.work`. Turning its time into cycles is `stopwatch`'s business.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import tirx

from hwdesc import tir
from hwdesc.machine import toolchain
from hwdesc.model import Chip, Instr, Operand, emit
from hwdesc.tir import nodes
from unicox.codegen.cpu.build import compile_functions, link
from unicox.runtime.program import LINE
from unicox.runtime.threads import load_library

BLOCKS = (5, 4), (4, 4), (4, 3), (3, 3)  # of accumulators; the smaller ones fit 16 registers

_DEPTH = 8  # steps before the same tiles are loaded again
_LINKS = 16  # of a chain, or loads, in one step, so that the loop's own work doesn't count
_STREAMS = 4
_HUGE_PAGE = 2 << 20
# LLVM would join narrow accumulators into wide vectors, and cut them up again in each step.
_AS_WRITTEN = {"cl-opt": ("-slp-threshold:int=1000000",)}
_LAPS = 4  # after which a cache has decided to keep a ring
# TIR can't load a pointer, and following an index instead would cost a cycle more.
_FOLLOW = (
    "define i64 @follow(i64 %n) { %at = inttoptr i64 %n to ptr %next = load i64, ptr %at ret i64 %next }"
)


@dataclass(frozen=True)
class Benchmark:
    """`run(steps)` does `work` units of work in each step, and leaves what it computes in `result`.

    `warm_up` is the number of steps that bring its data back into the cache that it is meant to read.
    """

    run: Callable[[int], None]
    work: int
    result: np.ndarray
    warm_up: int = 0


def can_time(instr: Instr) -> bool:
    """Whether the instruction has real code, which accumulates in this processor's registers or memory."""
    is_repacked = any(
        o.encoding or (o.dtype.per_byte > 1 and o.name in instr.addressed) for o in instr.operands
    )
    accumulates = instr.statements[-1].combiner != "="
    is_plain = not (instr.placed or instr.enter or instr.tables or is_repacked)
    return instr.emit is not None and accumulates and is_plain


def cycle_chain(chip: Chip) -> Benchmark:
    """Counts cycles: each addition and each exclusive or takes one, and needs the one before it."""
    state = nodes.buffer("state", "uint64", [3])

    def step(_: nodes.Index) -> nodes.Stmt:
        value = nodes.load(state, 0)
        for _ in range(_LINKS):
            value = (value + nodes.load(state, 1)) ^ nodes.load(state, 2)
        return nodes.store(state, 0, value)

    arrays = {state: np.array([1, 3, 5], np.uint64)}
    return _build(chip, arrays, lambda steps: nodes.loop("step", steps, step), 2 * _LINKS)


def independent_calls(chip: Chip, instr: Instr, rows: int, columns: int) -> Benchmark:
    """Counts calls on a block of accumulators, all starting as ones, as the inputs do.

    Each step loads one tile for each row and each column of the block from the first cache, at a place that
    only the run decides, and no two calls have the same operands. So no product can be hoisted or shared.
    """
    count, inputs = rows * columns, instr.inputs
    per_step = count if len(inputs) == 1 else max(rows, columns)
    mask = nodes.buffer("mask", "int64", [1])

    def step(number: nodes.Index, sums: list[tir.Tile], buffers: dict[str, nodes.Buffer]) -> nodes.Stmt:
        calls: list[nodes.Stmt] = []
        first = nodes.let("layer", number & nodes.load(mask, 0), calls) * per_step
        for own, (row, column) in enumerate(product(range(rows), range(columns))):
            picks = [own] if len(inputs) == 1 else [row, *[column] * len(inputs)]
            tiles = {
                o.name: _tile(buffers[o.name], o, first + n) for o, n in zip(inputs, picks, strict=False)
            }
            calls.append(tir.call(instr, tiles | {instr.written.name: sums[own]}))
        return nodes.sequence(calls)

    return _build_calls(chip, instr, count, _DEPTH * per_step, step, count, {mask: np.array([_DEPTH - 1])})


def dependent_calls(chip: Chip, instr: Instr) -> Benchmark:
    """Counts calls on one accumulator. The inputs never change, so only its own chain stays in the loop."""
    instr = _only_the_chain(instr)
    written = instr.written

    def step(_: nodes.Index, sums: list[tir.Tile], buffers: dict[str, nodes.Buffer]) -> nodes.Stmt:
        tiles = {o.name: _tile(buffers[o.name], o, 0) for o in instr.inputs} | {written.name: sums[0]}
        fence = []
        if written.name not in instr.addressed and written.bytes % 8 == 0:
            # LLVM would sum the hoisted products too. Its fence costs nothing, but takes only floats.
            floats = nodes.vector_type("float32", written.bytes // 4)
            held = tirx.reinterpret(floats, sums[0].load([], written.size))
            held = tirx.call_llvm_intrin(floats, "llvm.arithmetic.fence", held)
            fence = [sums[0].store([], tirx.reinterpret(tir.storage(written.dtype, written.size), held))]
        return nodes.sequence(link for _ in range(_LINKS) for link in (tir.call(instr, tiles), *fence))

    return _build_calls(chip, instr, 1, 1, step, _LINKS, {})


def ring(size: int, stride: int = LINE) -> np.ndarray:
    """An array for pointer chasing: every `stride` bytes lies the address of the next, in a random cycle."""
    words = _aligned_ones(size // 8, np.int64, _HUGE_PAGE)
    order = np.random.default_rng(0).permutation(size // stride)
    words[order * (stride // 8)] = words.ctypes.data + np.roll(order, -1) * stride
    return words


def streaming_reads(chip: Chip, words: np.ndarray, width: int) -> Benchmark:
    """Counts bytes read in order, `width` at a time, round an array whose size is a power of two."""
    lanes, chunks = width // 8, words.nbytes // (_LINKS * width)
    data = nodes.buffer("data", "int64", [words.size], LINE)
    sums = nodes.buffer("sums", "int64", [_STREAMS * lanes], LINE)
    position = nodes.buffer("position", "int64", [1])

    def step(_: nodes.Index) -> nodes.Stmt:
        body: list[nodes.Stmt] = []
        chunk = nodes.let("chunk", nodes.load(position, 0), body)
        for number in range(_LINKS):
            at, loaded = number % _STREAMS * lanes, nodes.load(data, (chunk * _LINKS + number) * lanes, lanes)
            body.append(nodes.store(sums, at, nodes.load(sums, at, lanes) ^ loaded))
        return nodes.sequence([*body, nodes.store(position, 0, (chunk + 1) & nodes.index(chunks - 1))])

    arrays = {sums: _aligned_ones(_STREAMS * lanes, np.int64), data: words, position: np.zeros(1, np.int64)}
    return _build(chip, arrays, lambda steps: nodes.loop("step", steps, step), _LINKS * width)


def dependent_reads(chip: Chip, words: np.ndarray, cached: bool) -> Benchmark:
    """Counts loads round a `ring`, each of the next one's address."""
    position, data = nodes.buffer("position", "int64", [1]), nodes.buffer("data", "int64", [words.size])

    def body(steps: nodes.Index) -> nodes.Stmt:
        address = nodes.load(position, 0)
        for _ in range(_LINKS):
            address = tirx.call_extern("int64", "follow", address)
        loop = nodes.loop("step", steps, lambda _: nodes.store(position, 0, address))
        return tirx.AttrStmt(0, "pragma_import_llvm", tvm.ir.StringImm(_FOLLOW), loop)

    loop = _build(chip, {position: np.array([words.ctypes.data]), data: words}, body, _LINKS)
    return replace(loop, warm_up=_LAPS * int(np.count_nonzero(words != 1)) // _LINKS if cached else 0)


def _only_the_chain(instr: Instr) -> Instr:
    """Keep only the last step of an `emit` that ends in `c += x` and reads `c` nowhere else.

    `x` becomes an input, since on some processors a register that a multiplier wrote slows each addition that
    ever reads it.
    """
    written, steps = instr.written, instr.emit or ()
    parts = [n for step in steps for n in emit.walk(step) if getattr(n, "operand", None) == written.name]
    match steps[-1]:
        case emit.Assign(emit.Part(at=()) as whole, emit.Operation(_, (first, _)) as last) if (
            first == whole and len(parts) == 2
        ):
            term = replace(written, name=f"{written.name}_term")
            step = emit.Assign(whole, replace(last, arguments=(whole, replace(whole, operand=term.name))))
            does = replace(instr.does, value=replace(instr.does.target, tensor=term.name))
            return replace(instr, operands=(written, term), does=does, emit=(step,))
    return instr


def _build_calls(
    chip: Chip,
    instr: Instr,
    accumulators: int,
    tiles: int,
    step: Callable[[nodes.Index, list[tir.Tile], dict[str, nodes.Buffer]], nodes.Stmt],
    work: int,
    others: dict[nodes.Buffer, np.ndarray],
) -> Benchmark:
    """Steps over `tiles` of each input, and over accumulators that stay in registers where they can."""
    written = instr.written
    sizes = {written: accumulators * written.size} | {o: tiles * o.size for o in instr.inputs}
    buffers = {o.name: nodes.buffer(o.name, tir.storage(o.dtype), [size], LINE) for o, size in sizes.items()}

    def body(steps: nodes.Index) -> nodes.Stmt:
        sums = [_tile(buffers[written.name], written, number) for number in range(accumulators)]
        before: list[nodes.Stmt] = []
        after: list[nodes.Stmt] = []
        if written.name not in instr.addressed:
            for number, home in enumerate(sums):
                own = nodes.allocate("sum", tir.storage(written.dtype), written.size, before)
                sums[number] = _tile(own, written, 0)
                before.append(nodes.store(own, 0, home.load([], written.size)))
                after.append(home.store([], nodes.load(own, 0, written.size)))
        loop = nodes.loop("step", steps, lambda number: step(number, sums, buffers))
        return tir.with_wrappers(instr, nodes.sequence([*before, loop, *after]))

    arrays = {
        buffers[o.name]: _aligned_ones(size, o.dtype.numpy).view(tir.storage(o.dtype))
        for o, size in sizes.items()
    }
    return _build(chip, arrays | others, body, work, [instr])


def _build(
    chip: Chip,
    arrays: dict[nodes.Buffer, np.ndarray],
    body: Callable[[nodes.Index], nodes.Stmt],
    work: int,
    instrs: Sequence[Instr] = (),
) -> Benchmark:
    """The first of the arrays is the result."""
    steps = tirx.Var("steps", "int64")
    function = tirx.PrimFunc([*arrays, steps], body(steps)).with_attr("tirx.noalias", True)
    target = replace(chip.target, options={**chip.target.options, **_AS_WRITTEN})
    module = compile_functions({"run": function}, replace(chip, target=target))
    if toolchain.sources(instrs):
        module = load_library(link(module, instrs, chip))
    compiled_run, arguments = module["run"], [tvm_ffi.from_dlpack(array) for array in arrays.values()]

    def run(count: int, _kept_alive: Any = module) -> None:
        compiled_run(*arguments, count)

    return Benchmark(run, work, next(iter(arrays.values())))


def _aligned_ones(size: int, dtype: Any, alignment: int = LINE) -> np.ndarray:
    """An aligned array of ones. NumPy asks for huge pages for any array of twice their size."""
    raw = np.ones(size + 2 * alignment // np.dtype(dtype).itemsize, dtype)
    start = -raw.ctypes.data % alignment // raw.itemsize
    return raw[start : start + size]


def _tile(buffer: nodes.Buffer, operand: Operand, number: nodes.Index) -> tir.Tile:
    return tir.Tile(buffer, number * operand.size, operand.strides)
