"""From a function of flat TIR, whose parameters are pointers, to its definition in C."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import prod
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

import hwdesc
from hwdesc.tir import Expr, Stmt, nodes
from unicox.codegen.c import intrinsics, scopes, terms
from unicox.codegen.c.expressions import FIRST, Array, Translator
from unicox.codegen.c.externs import Externs, find_callee
from unicox.codegen.c.scalars import find_scalar
from unicox.codegen.c.scopes import Scope
from unicox.codegen.c.terms import I32, I64, Bounds, Term

_MOST_FRAMES = 20_000  # of Python's, since a fused expression may be thousands of nodes deep


def format_function(
    name: str, function: Any, reads: int, threads: int, externs: Externs, tables: dict[tuple[int, ...], str]
) -> list[str]:
    """It only `reads` so many of its first parameters, and no two that overlap are written."""
    callees = filter(None, map(find_callee, nodes.find(function.body, tvm.ir.Call)))
    symbols = {callee.rpartition(".")[2] for callee in callees if not callee.startswith(("from.", "unicox."))}
    for attribute in nodes.find(function.body, tirx.AttrStmt):
        if attribute.attr_key == "pragma_import_llvm":
            externs.note_import(attribute.value.value)
    writer = _Writer(Scope({*symbols, *intrinsics.MATH_FUNCTIONS}), threads, externs, tables)
    arrays = [writer.add_parameter(pointer, at < reads) for at, pointer in enumerate(function.params)]
    with _allow_depth():
        writer.write(function.body)
    body = writer.scope.finish()
    used = scopes.find_words(body)
    unused = [f"(void){array.name};" for array in arrays if array.name not in used]
    apart = "restrict " * bool(function.attrs.get("tirx.noalias", True))
    parameters = ", ".join(f"{array.type}{apart}{array.name}" for array in arrays) or "void"
    return [f"UX_STEP {name}({parameters}) {{", *scopes.indent(["UX_FENCE();", *unused, *body]), "}"]


@contextmanager
def _allow_depth() -> Iterator[None]:
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(max(before, _MOST_FRAMES))
    try:
        yield
    finally:
        sys.setrecursionlimit(before)


class _Writer:
    """Writes statements into the current `scope`."""

    def __init__(
        self, scope: Scope, threads: int, externs: Externs, tables: dict[tuple[int, ...], str]
    ) -> None:
        self.scope, self._threads, self._externs = scope, threads, externs
        self._translator: Translator = Translator(
            lambda call: externs.call(call, self._translator, self.scope), tables
        )

    def add_parameter(self, pointer: Expr, is_const: bool) -> Array:
        type = f"{'const ' * is_const}{find_scalar(pointer.ty.element_type.dtype).stored} *"
        self._translator.arrays[pointer] = array = Array(self.scope.take_name(pointer.name), type)
        return array

    def write(self, statement: Stmt) -> None:
        self._translator.start_statement()
        translate = self._translator.translate
        match statement:
            case tirx.SeqStmt():
                parts = list(statement.seq)
                for at, part in enumerate(parts):
                    if isinstance(part, tirx.AllocBuffer):
                        self._allocate(part.buffer, parts[at + 1 :])
                    else:
                        self.write(part)
            case tirx.BufferStore():
                self._store(statement)
            case tirx.For():
                self._loop(statement)
            case tirx.Bind():
                self._bind(statement.var, statement.value)
            case tirx.DeclBuffer():
                self._declare(statement.buffer, translate(statement.data))
            case tirx.IfThenElse():
                self._branch(translate(statement.condition), statement.then_case, statement.else_case)
            case tirx.While():
                self.scope.add(scopes.enclose("for (;;)", self._nest(lambda: self._repeat(statement))))
            case tirx.AttrStmt():
                if statement.attr_key == "storage_alignment":
                    self.scope.write(
                        f"UX_ASSUME_ALIGNED({{}}, {int(statement.value)});", translate(statement.node)
                    )
                self.write(statement.body)
            case tirx.Evaluate():
                if not (isinstance(call := statement.value, tvm.ir.Call) and call.op.name == "tirx.prefetch"):
                    translate(statement.value)
            case tirx.AllocBuffer() | tirx.AssertStmt():
                pass
            case _:
                raise hwdesc.Error(f"TVM's `{type(statement).__name__}` can't be written in C")

    def _nest(self, write: Callable[[], None], inner: Scope | None = None) -> list[str]:
        """The lines of a block inside this one."""
        outer, self.scope = self.scope, inner or self.scope.enter()
        write()
        inner, self.scope = self.scope, outer
        return inner.finish()

    def _allocate(self, buffer: Expr, later: list[Stmt]) -> None:
        """An array starts as zeros, unless the first statement that names it fills it."""
        name, stored = self.scope.take_name(buffer.name), find_scalar(buffer.dtype).stored
        size = prod(map(int, buffer.shape))
        self._translator.arrays[buffer] = Array(name, f"{stored} *")
        first = next((one for one in later if any(map(buffer.same_as, nodes.find(one, tirx.Var)))), None)
        start = "" if _count_stored(first, buffer) >= size else " = {0}"
        self.scope.add_array(f"{stored} {name}[{max(size, 1)}]{start};", name)

    def _declare(self, buffer: Expr, pointer: Term) -> None:
        """A view of another type, or at a computed address, may alias anything."""
        stored, const = find_scalar(buffer.dtype).stored, "const " * pointer.type.startswith("const")
        if pointer.type != f"{const}{stored} *":
            alias = f"ux_any_{stored}"
            self._externs.declarations.setdefault(alias, f"typedef {stored} UX_MAY_ALIAS {alias};")
            pointer = terms.cast(pointer, f"{const}{alias} *")
        self._translator.arrays[buffer] = Array(self.scope.define(buffer.name, pointer).form, pointer.type)

    def _bind(self, variable: Expr, value: Expr) -> None:
        translator = self._translator
        if isinstance(variable.ty, tvm.ir.PointerType) or nodes.lanes_of(value) == 1:
            term = translator.translate(value)
            term = terms.hold(term, terms.fit(term.bounds)) if term.is_integer else term
            named = self.scope.define(variable.name, term)
            translator.values[variable] = lambda _: named
        else:
            translator.values[variable] = self._copy_lanes(variable.name, value)

    def _copy_lanes(self, wanted: str, value: Expr) -> Callable[[Term], Term]:
        scalar, name = find_scalar(value.ty.dtype), self.scope.take_name(wanted)
        form, count = f"{name}[{{}}]", nodes.lanes_of(value)
        fill = self._each_lane(count, lambda lane: (form, lane, self._translator.translate(value, lane)))
        self.scope.add([f"{scalar.stored} {name}[{count}];", *fill], name)
        return lambda lane: scalar.read(form, lane)

    def _store(self, store: Stmt) -> None:
        """A vector is read whole before any of it is written."""
        translator, count = self._translator, nodes.lanes_of(store.value)

        def read(lane: Term) -> Term:
            return translator.translate(store.value, lane)

        value = self._copy_lanes("lanes", store.value) if count > 1 and _reads_other_lanes(store) else read
        self.scope.add(
            self._each_lane(
                count, lambda at: (*translator.locate(store.buffer, store.indices, at), value(at))
            )
        )

    def _each_lane(self, count: int, assign: Callable[[Term], tuple[str, Term, Term]]) -> list[str]:
        """`assign` gives an element's form and index, and its value. Its calls come before the loop."""
        name = self.scope.take_name("lane")
        lane = terms.make(name, I32.type, bounds=Bounds(0, count - 1))
        form, index, value = assign(lane)
        inner = self.scope.enter() if count > 1 else self.scope
        line = f"{form} = {{}};".format(*inner.spell(index, value))
        self.scope.taken.remove(name)
        if count == 1:
            return [line]
        inner.add([line])
        return scopes.enclose(scopes.open_loop(lane, count), inner.finish())

    def _loop(self, loop: Stmt) -> None:
        translator, variable = self._translator, loop.loop_var
        start, extent = translator.translate(loop.min), translator.translate(loop.extent)
        step = 1 if loop.step is None else int(loop.step)
        end = self.scope.define("end", terms.compute("+", start, extent, I64))
        if extent.bounds.high <= 0:
            return
        if (
            start.number is not None
            and end.number is not None
            and (extent.number == 1 or self._unrolls(loop))
        ):
            for number in range(start.number, end.number, step):
                translator.values[variable] = lambda _, number=number: terms.literal(number)  # type: ignore[misc]
                self.write(loop.body)
            return
        working = (
            I32 if I32.covers(Bounds.around(*start.bounds, *end.bounds, end.bounds.high + step)) else I64
        )
        [first], inner = self.scope.spell(start), self.scope.enter()
        name = inner.take_name(variable.name)
        counter = terms.make(name, working.type, bounds=Bounds(start.bounds.low, end.bounds.high - 1))
        translator.values[variable] = lambda _: counter
        if not (body := self._nest(lambda: self.write(loop.body), inner)):
            return
        limit, advance = self.scope.spell(terms.hold(end, working))[0], "++" if step == 1 else f" += {step}"
        opening = f"for ({working.type} {name} = {first}; {name} < {limit}; {name}{advance})"
        if loop.kind == nodes.PARALLEL and self._threads > 1:
            self.scope.add(
                ["#ifdef _OPENMP", f"#pragma omp parallel for num_threads({self._threads})", "#endif"]
            )
        self.scope.add(scopes.enclose("UX_UNROLL " * (loop.kind == nodes.UNROLLED) + opening, body))

    def _unrolls(self, loop: Stmt) -> bool:
        """Only an `asm` needs its loop written out. The C compiler is left to unroll any other."""
        calls = nodes.find(loop.body, tvm.ir.Call) if loop.kind == nodes.UNROLLED else []
        return any(map(self._externs.takes_immediates, calls))

    def _branch(self, condition: Term, then: Stmt, otherwise: Stmt | None) -> None:
        if condition.number is not None:
            if (taken := then if condition.number else otherwise) is not None:
                self.write(taken)
            return
        sides = [[] if side is None else self._nest(lambda: self.write(side)) for side in (then, otherwise)]  # noqa: B023
        if sides[0] or sides[1]:
            condition, sides = (condition, sides) if sides[0] else (terms.negate(condition), sides[::-1])
            self.scope.add(scopes.branch(self.scope.spell(condition)[0], *sides))

    def _repeat(self, loop: Stmt) -> None:
        self.scope.write("if ({}) break;", terms.negate(self._translator.translate(loop.condition, FIRST)))
        self.write(loop.body)


def _count_stored(statement: Stmt | None, buffer: Expr) -> int:
    """How many elements plain loops store in a buffer that they don't read."""
    match statement:
        case tirx.For() if isinstance(statement.extent, tirx.IntImm):
            inner = _count_stored(statement.body, buffer)
            return inner * int(statement.extent)
        case tirx.BufferStore() if statement.buffer.same_as(buffer):
            is_read = any(map(buffer.same_as, nodes.find(statement.value, tirx.Var)))
            return 0 if is_read else nodes.lanes_of(statement.value)
    return 0


def _reads_other_lanes(store: Stmt) -> bool:
    """Whether a lane's value may depend on an element that an earlier lane has written."""
    own = [load for load in nodes.find(store.value, tvm.ir.TensorLoad) if load.source.same_as(store.buffer)]
    if not own:
        return False
    casts = (call for call in nodes.find(store.value, tvm.ir.Call) if call.op.name == "tirx.reinterpret")
    moves = nodes.find(store.value, tirx.Shuffle) or any(
        nodes.lanes_of(call) != nodes.lanes_of(call.args[0]) for call in casts
    )
    return bool(moves) or not all(tvm_ffi.structural_equal(load.indices, store.indices) for load in own)
