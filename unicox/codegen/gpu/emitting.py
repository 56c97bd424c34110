"""The clauses of an instruction, as one thread of a GPU runs them.

A call only starts what has a `wait`: its caller runs the clauses around it. Where there is an `asm` or a fill
of registers, each vector is an array, which may be longer than TVM's types allow. nvcc keeps it in registers.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tvm import tirx

from hwdesc import tir
from hwdesc.errors import Diagnostic, Error
from hwdesc.model import Instr, emit
from hwdesc.tir import Expr, Index, Stmt, Tile
from unicox.codegen.gpu import inline_ptx, launches


def call(instr: Instr, tiles: Mapping[str, Tile], member: Index = 0, **given: Expr) -> Stmt:
    """`member` is the thread's number among the instruction's `threads`."""
    return tir.call(instr, tiles, thread=member, issuer=_Starter(given))


def run(instr: Instr, steps: Sequence[emit.Step], pending: int = 0) -> list[Stmt]:
    """Its `enter`, `leave` or `wait`. That leaves so many later batches `pending`."""
    return _Arrays(instr, {}, {}, {}, None, given={"pending": launches.index(pending)}).run(steps)


@dataclass
class _Starter(tir.Issuer):
    given: Mapping[str, Expr]

    def start(self, lowering: tir.Lowering) -> list[Stmt]:
        instr = lowering.instr
        if instr.has_asm or self.given or (instr.placed and not instr.inputs):
            return _Arrays(instr, lowering.tiles, {}, {}, lowering.thread, given=self.given).run(
                instr.emit or ()
            )
        return list(map(lowering.step, instr.emit or ()))


@dataclass(frozen=True, kw_only=True)
class _Arrays(tir.Lowering):
    """`held` has the array of each `let`, and `body` the statements so far."""

    given: Mapping[str, Expr]
    held: dict[str, Tile] = field(default_factory=dict)
    body: list[Stmt] = field(default_factory=list)

    def run(self, steps: Sequence[emit.Step]) -> list[Stmt]:
        for step in steps:
            match step:
                case emit.Assign(emit.Local(name), value):
                    self.held[name] = self._hold(value)
                case emit.Assign(emit.Part() as part, value):
                    self._write(self._locate(part), value)
                case emit.Call("asm"):
                    self._assemble(step, None)
                case _:
                    self.body.append(self.step(step))
        return self.body

    def value(self, node: emit.Argument) -> Expr:
        match node:
            case emit.Given(name=name) if name in self.given:
                return self.given[name]
            case emit.Lane() | emit.Local() | emit.Call("asm") if node.type:
                return self._locate(node).load((), node.type.lanes)
        return super().value(node)

    def _locate(self, value: emit.Value) -> Tile:
        """Where a value's lanes lie. One that lies nowhere yet gets an array."""
        match value:
            case emit.Part(operand, at):
                tile, start = self.tiles[operand], self.thread_start(value) if self.instr.threads else at
                return Tile(tile.buffer, tile.at(start), (1,))
            case emit.Local(name):
                return self.held[name]
            case emit.Lane(local, number):
                return Tile(self.held[local.name].buffer, number, (1,))
        return self._hold(value)

    def _hold(self, value: emit.Value) -> Tile:
        assert value.type
        array = launches.allocate("value", tir.storage(value.type.dtype), value.type.lanes, self.body)
        self._write(tile := Tile(array, 0, (1,)), value)
        return tile

    def _write(self, target: Tile, value: emit.Value) -> None:
        assert value.type
        match value:
            case emit.Call("asm"):
                self._assemble(value, target)
                return
            case emit.Part() | emit.Local():
                source = self._locate(value)
            case emit.Operation("splat", [part]) if part.type and part.type.lanes == 1:
                scalar = self._locate(part)
                source = Tile(scalar.buffer, scalar.offset, (0,))
            case _:
                self.body.append(target.store((), self.elements(value)))
                return
        copy = launches.loop("lane", value.type.lanes, lambda i: target.store([i], source.load([i])), True)
        self.body.append(copy)

    def _assemble(self, assembly: emit.Call, target: Tile | None) -> None:
        operands: list[Expr | int] = []
        for code, argument in zip(inline_ptx.list_inputs(assembly), assembly.arguments, strict=True):
            if code in ("n", "i"):
                if not isinstance(number := self.value(argument), tirx.IntImm):
                    raise Error(Diagnostic(f"the constraint `{code}` takes a constant", assembly.location))
                operands.append(int(number))
            elif isinstance(argument, emit.Address | emit.Base | emit.Word):
                operands.append(self.value(argument))
            else:
                operands.append(self._locate(argument).address(()))
        self.body.append(inline_ptx.call(assembly, target and target.address(()), operands))
