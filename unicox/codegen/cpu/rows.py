"""The loops of statements that no instruction serves: threads share the rows, and vectors run along each."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import gcd, prod

import tvm
import tvm_ffi
from tvm import tirx

from hwdesc import tir
from hwdesc.detector import Dimension
from hwdesc.model import (
    DTYPES,
    Access,
    Affine,
    Apply,
    Cast,
    DType,
    Instr,
    Load,
    Number,
    Statement,
    Tensor,
    ceil_div,
    identity,
    typed,
    walk,
)
from hwdesc.tir import Buffer, Expr, Index, Stmt, nodes
from unicox.codegen.cpu import addressing, loops
from unicox.schedule.candidates import MOST_LANES
from unicox.schedule.figures import SmallCore

Place = Mapping[str, Index]  # a value for each of some axes

_REGISTERS = 2  # that one vector fills, so that a chain of steps doesn't wait on itself
_REGISTERS_OF_A_SUM = 4
_REGISTERS_TO_NARROW = 4  # of words, which fill one of bytes
_LEAST_LANES = 8
_MOST_TERMS = 256  # that one lane adds in f32; a longer sum would drift, so it is made in f64


@dataclass(frozen=True)
class Style:
    """Statements share the loops over their first `depth` axes, and `width` is the bytes of a register.

    The `unrolled` axes run inside a vector, so that their steps share loads and sums. See `tir.value` for
    `unfused`. On a `small` core, a vector is one register.
    """

    threads: int = 1
    width: int = 32
    depth: int = 0
    unrolled: Collection[str] = ()
    unfused: bool = False
    small: SmallCore | None = None

    @property
    def lanewise(self) -> Sequence[Instr]:
        return self.small.lanewise if self.small else ()


def write_rows(
    statements: Sequence[Statement],
    tensors: Mapping[str, Tensor],
    style: Style,
    buffers: Mapping[str, Buffer],
) -> Stmt:
    """Of a target that has no buffer, only the current row is held."""
    targets = (tensors[statement.target.tensor] for statement in statements)
    rows = {
        one.name: replace(one, shape=one.shape[style.depth :]) for one in targets if one.name not in buffers
    }
    passes = [
        [_narrow_to_rows(own, rows, style.depth) for own in one] for one in _list_passes(statements, style)
    ]
    extents = [*statements[0].extents.values()][: style.depth]

    def row(indices: list[Index]) -> Stmt:
        body: list[Stmt] = []
        own, analyzer = dict(buffers), tvm.sym.Analyzer()
        for one in passes:
            for tensor in filter(None, (rows.get(statement.target.tensor) for statement in one)):
                own[tensor.name] = nodes.allocate("row", tir.storage(tensor.dtype), tensor.size, body)
            first, *others = (
                _Writer(statement, {**tensors, **rows}, own, style, analyzer) for statement in one
            )
            body.append(first.write(first.enter({}, one[0].parallel[: style.depth], indices), others))
        return nodes.sequence(body)

    nest = loops.shared_out(extents, style.threads, sum(statement.points for statement in statements), row)
    return tir.lanes.finish(nest, style.lanewise)


def find_summed_axis(statement: Statement, tensors: Mapping[str, Tensor] | None = None) -> str | None:
    """The axis of its reduction along which its largest source is contiguous, if no other axis is."""
    loads = [
        *statement.loads,
        *(Load((tensors or {})[one.tensor], one.subscripts) for one in statement.reads),
    ]
    if (main := max(loads, key=lambda load: load.tensor.size, default=None)) is None:
        return None
    moving = [one for one, extent in zip(main.subscripts, main.tensor.shape, strict=True) if extent > 1]
    last = {axis for axis in typed.indices_in(*moving[-1:]) if statement.extents[axis] > 1}
    summed = [axis for axis in statement.reduction if axis in last]
    return summed[-1] if summed and len(summed) == len(last) else None


def _list_passes(statements: Sequence[Statement], style: Style) -> list[list[Statement]]:
    """A reduction along a row shares the loop before it, as a softmax's sum does that of its exponentials."""
    passes: list[list[Statement]] = []
    for statement in statements:
        if passes and not (style.small or style.unrolled) and _can_follow(passes[-1], statement, style.depth):
            passes[-1].append(statement)
        else:
            passes.append([statement])
    return passes


def _can_follow(earlier: Sequence[Statement], statement: Statement, depth: int) -> bool:
    first, shape = earlier[0], [*statement.extents.values()]
    if [*first.extents.values()] != shape or len(shape) <= depth or shape[-1] < _LEAST_LANES:
        return False
    reductions = [statement, *[first] * bool(first.reduction)]
    if any(one.reduction != (find_summed_axis(one),) for one in reductions):
        return False
    in_place = tuple(map(Affine.from_index, statement.extents))
    written = {one.target.tensor for one in earlier}
    return all(load.subscripts == in_place for load in statement.loads if load.tensor.name in written)


def _narrow_to_rows(statement: Statement, rows: Mapping[str, Tensor], depth: int) -> Statement:
    def narrow(load: Load) -> Load:
        return Load(rows[load.tensor.name], load.subscripts[depth:]) if load.tensor.name in rows else load

    return replace(statement, value=typed.replace_loads(statement.value, narrow)) if depth else statement


@dataclass
class _Writer:
    """The analyzer knows each loop's range, so a quotient or a test that no lane changes stays scalar."""

    statement: Statement
    tensors: Mapping[str, Tensor]
    buffers: Mapping[str, Buffer]
    style: Style
    analyzer: tvm.sym.Analyzer

    @property
    def target(self) -> Tensor:
        return self.tensors[self.statement.target.tensor]

    def write(self, place: Place, followers: Sequence["_Writer"] = ()) -> Stmt:
        """The `followers` are reductions that share its loops."""
        statement, extents = self.statement, self.statement.extents
        threads = 1 if self.style.depth else self.style.threads
        left = sorted(statement.parallel[self.style.depth :], key=lambda axis: axis in self.style.unrolled)
        along = find_summed_axis(statement, self.tensors)
        wide = [axis for axis in left if extents[axis] >= _LEAST_LANES] or [a for a in left if extents[a] > 1]
        vector = wide[-1] if wide and along is None and not (followers and statement.reduction) else None
        before = left[: left.index(vector)] if vector else left

        def each(indices: list[Index]) -> Stmt:
            here = self.enter(place, before, indices)
            if followers:
                return self.sweep(here, followers)
            if vector:
                return self.across(here, vector, left[len(before) + 1 :], 1 if before else threads)
            if statement.reduction:
                return self.sweep(here, ())
            return self.store(here, self.value(here, self.target.dtype), self.target.dtype)

        return loops.shared_out([extents[axis] for axis in before], threads, statement.points, each)

    def across(self, place: Place, vector: str, after: Sequence[str], threads: int) -> Stmt:
        """Vectors of results. Axes `after` the vector's are too short for one."""
        statement, dtype = self.statement, self.target.dtype
        narrows = dtype.bytes == 1 and any(
            self.tensors[name].dtype.bytes == 4 for name in statement.tensors_read
        )

        def results(start: Index, lanes: int, place: Place) -> Stmt:
            def each_lane(body: Callable[[Index, Place], Stmt]) -> Stmt:
                return self.lanes(lanes, lambda lane: body(lane, {**place, vector: start + lane}))

            if not statement.reduction:
                return each_lane(lambda _, here: self.store(here, self.value(here, dtype), dtype))
            body: list[Stmt] = []
            total, held = self.start_total(lanes, self.terms, body)

            def step(terms: Place) -> Stmt:
                return each_lane(lambda lane, here: self.add(total, held, lane, {**here, **terms}))

            body.append(self.nest(statement.reduction, {}, step))
            return nodes.sequence(
                [*body, each_lane(lambda i, here: self.store(here, nodes.load(total, i), held))]
            )

        def run(start: Index, lanes: int) -> Stmt:
            return self.nest(after, place, lambda here: results(start, lanes, here))

        lanes = self.most_lanes(vector, _REGISTERS_TO_NARROW if narrows else _REGISTERS)
        extent = statement.extents[vector]
        if self.style.small and extent % lanes:  # the last vector overlaps its neighbour, in no more code
            count = ceil_div(extent, lanes)
            return nodes.loop("vector", count, lambda at: run(nodes.least(at * lanes, extent - lanes), lanes))
        return self.in_vectors(extent, lanes, run, threads)

    def sweep(self, place: Place, followers: Sequence["_Writer"]) -> Stmt:
        """One pass along a row, for itself and its followers. Each lane takes a part of each reduction."""
        statement, writers = self.statement, [self, *followers]
        extent, body = statement.extents[self.along], list[Stmt]()
        most = (writer.most_lanes(writer.along, _REGISTERS_OF_A_SUM) for writer in writers)
        lanes = min(*most, 1 << extent.bit_length() - 1)
        outer = [place[axis] for axis in statement.parallel if axis != self.along]
        places = [dict(zip(writer.statement.parallel, outer, strict=False)) for writer in writers]
        totals = [
            one.start_total(lanes, one.terms // lanes, body) if one.statement.reduction else None
            for one in writers
        ]

        def row(terms: Place) -> Stmt:
            def run(start: Index, count: int) -> Stmt:
                triples = zip(writers, places, totals, strict=True)
                return nodes.sequence(
                    one.step({**at, **terms}, total, start, count) for one, at, total in triples
                )

            return self.in_vectors(extent, lanes, run)

        body.append(self.nest([axis for axis in statement.reduction if axis != self.along], {}, row))
        triples = zip(writers, places, totals, strict=True)
        return nodes.sequence(
            [*body, *(one.end_total(at, *total, lanes) for one, at, total in triples if total)]
        )

    def step(self, place: Place, total: tuple[Buffer, DType] | None, start: Index, count: int) -> Stmt:
        """One vector of a sweep, which is added to the total if there is one, and otherwise stored."""

        def each(lane: Index) -> Stmt:
            here, dtype = {**place, self.along: start + lane}, self.target.dtype
            return self.add(*total, lane, here) if total else self.store(here, self.value(here, dtype), dtype)

        return self.lanes(count, each)

    def end_total(self, place: Place, total: Buffer, held: DType, lanes: int) -> Stmt:
        """Halves of the lanes are combined, until one is left to store."""
        body = []
        while lanes := lanes // 2:
            halves = nodes.load(total, 0, lanes), nodes.load(total, lanes, lanes)
            body.append(nodes.store(total, 0, tir.combine(self.statement.combiner, *halves, held)))
        return nodes.sequence([*body, self.store(place, nodes.load(total, 0), held)])

    @cached_property
    def along(self) -> str:
        """The axis of a sweep's vectors."""
        return find_summed_axis(self.statement, self.tensors) or [*self.statement.extents][-1]

    @property
    def terms(self) -> int:
        return prod(self.statement.extents[axis] for axis in self.statement.reduction)

    def start_total(self, lanes: int, terms: int, prelude: list[Stmt]) -> tuple[Buffer, DType]:
        """Lanes that hold the reduction's identity, and each take so many terms."""
        combiner, held = self.statement.combiner, self.target.dtype.computed
        if held.is_float and combiner == "+=" and terms > _MOST_TERMS:
            held = DTYPES["f64"]
        total = nodes.allocate("total", tir.storage(held), lanes, prelude)
        prelude.append(nodes.store(total, 0, tir.constant(identity(combiner, held), held, lanes)))
        return total, held

    def add(self, total: Buffer, held: DType, lane: Index, place: Place) -> Stmt:
        computed = self.target.dtype.computed
        term = tir.convert(self.value(place, computed), computed, held)
        return nodes.store(
            total, lane, tir.combine(self.statement.combiner, nodes.load(total, lane), term, held)
        )

    def most_lanes(self, vector: str, registers: int) -> int:
        """No more than a reshape leaves side by side in memory."""
        statement, width = self.statement, self.style.width
        widest = max(self.tensors[name].dtype.bytes for name in (self.target.name, *statement.tensors_read))
        is_a_move = widest == 1 and not any(isinstance(part, Cast) for part in walk(statement.value))
        if small := self.style.small:
            is_bytewise = is_a_move and not typed.operators_in(statement.value)
            lanes = min(small.width // (1 if is_bytewise else max(widest, 4)), statement.extents[vector])
            return 1 << lanes.bit_length() - 1 if lanes >= small.least_lanes else 1
        lanes = width // widest if self.style.unrolled else registers * width // (1 if is_a_move else 4)
        runs = (gcd(divisor, MOST_LANES) for divisor in _find_moduli(statement, vector))
        return min(MOST_LANES, max(lanes, 2), *(run for run in runs if run >= _LEAST_LANES))

    def value(self, place: Place, dtype: DType) -> Expr:
        statement = self.statement
        dtypes = {name: self.tensors[name].dtype for name in statement.tensors_read}
        dtypes[self.target.name] = dtype
        point = {
            Dimension(((axis, n),), (), False): place[axis] for axis, n in statement.extents.items() if n > 1
        }

        def read(access: Access) -> Expr:
            tensor = self.tensors[access.tensor]
            return addressing.read(self.buffers[tensor.name], tensor, access, point, statement.extents)

        def simplify_load(load: Expr) -> Expr:
            return tirx.BufferLoad(load.source, [self.simplify(load.indices[0])])

        def simplify_guard(call: Expr) -> Expr:
            if not _is_guard(call) or _reads(call.args[0]):
                return call
            return tirx.if_then_else(self.analyzer.simplify(call.args[0]), *call.args[1:])

        value = tir.value(
            statement, read, dtypes, place, self.buffers, self.style.unfused, lanewise=self.style.lanewise
        )
        return tvm_ffi.structural_map(
            value, [(tvm.ir.TensorLoad, simplify_load), (tvm.ir.Call, simplify_guard)]
        )

    def store(self, place: Place, value: Expr, dtype: DType) -> Stmt:
        target, offset = self.target, nodes.index(0)
        axes = self.statement.parallel[len(self.statement.parallel) - len(target.shape) :]
        for axis, extent in zip(axes, target.shape, strict=True):
            offset = offset * extent + place[axis]
        return nodes.store(
            self.buffers[target.name], self.simplify(offset), tir.convert(value, dtype, target.dtype)
        )

    def simplify(self, index: Expr) -> Expr:
        """What depends on data is left as it is: the analyzer would take it not to overflow."""
        if not _reads(index):
            return self.analyzer.simplify(index)
        return self.simplify(index.a) + self.simplify(index.b) if isinstance(index, tirx.Add) else index

    def in_vectors(
        self, extent: int, lanes: int, body: Callable[[Index, int], Stmt], threads: int = 1
    ) -> Stmt:
        whole, done = extent // lanes, extent - extent % lanes

        def each(numbers: list[Index]) -> Stmt:
            return body(self.bind(numbers[0], whole) * lanes, lanes)

        parts = [loops.shared_out([whole], threads, self.statement.points, each)] if whole else []
        return nodes.sequence(
            [*parts, loops.in_vectors(extent - done, lanes, lambda at, n: body(done + at, n))]
        )

    def lanes(self, count: int, body: Callable[[Index], Stmt]) -> Stmt:
        """Left to LLVM if a `Let` would stay scalar: TVM's vectorizer may visit it twice, and fail."""

        def loop(kind: tirx.ForKind) -> Stmt:
            return nodes.loop("lane", count, lambda lane: body(self.bind(lane, count)), kind)

        vectorized = loop(nodes.VECTORIZED)
        named = [let.value for let in nodes.find(vectorized, tirx.Let)]
        is_uniform = any(_reads(value) and not _varies(value) for value in named)
        is_guarded = any(_is_guard(call) and _varies(call.args[0]) for call in nodes.find(named, tvm.ir.Call))
        return loop(nodes.SERIAL) if is_uniform or is_guarded else vectorized

    def nest(self, axes: Sequence[str], place: Place, body: Callable[[Place], Stmt]) -> Stmt:
        kinds = {True: nodes.UNROLLED, False: nodes.SERIAL}
        nest = [(axis, self.statement.extents[axis], kinds[axis in self.style.unrolled]) for axis in axes]
        return nodes.nest(nest, lambda indices: body(self.enter(place, axes, indices)))

    def enter(self, place: Place, axes: Sequence[str], indices: Sequence[Index]) -> Place:
        pairs = zip(axes, indices, strict=True)
        return {**place, **{axis: self.bind(index, self.statement.extents[axis]) for axis, index in pairs}}

    def bind(self, index: Index, extent: int) -> Index:
        if isinstance(index, tirx.Var):
            self.analyzer.bind(index, tvm.ir.Range(nodes.index(0), nodes.index(extent)), True)
        return index


def _find_moduli(statement: Statement, axis: str) -> Iterator[int]:
    for part in walk(statement.value):
        match part:
            case Apply("mod", (dividend, Number(int(divisor)))) if axis in typed.indices_in(dividend):
                yield divisor


def _reads(value: Expr) -> bool:
    return bool(nodes.find(value, tvm.ir.TensorLoad))


def _varies(value: Expr) -> bool:
    return any(variable.name == "lane" for variable in nodes.find(value, tirx.Var))


def _is_guard(call: Expr) -> bool:
    return call.op.name.endswith(".if_then_else")
