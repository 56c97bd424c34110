"""The loops that copy an operand into its packed layout, converting, shifting and padding on the way.

The copy goes patch by patch. A patch wholly inside the array moves as vectors, straight or transposed,
and any other moves element by element. Elements that share bytes are put together in a second pass.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tvm import tirx

from hwdesc import tir
from hwdesc.detector import Dimension, Match
from hwdesc.model import Affine, ceil_div
from hwdesc.tir import Buffer, Expr, Index, Stmt, nodes
from unicox.codegen.cpu import addressing, loops
from unicox.runtime.program import LINE
from unicox.schedule.figures import SmallCore
from unicox.schedule.layout import Layout

_MOST_ROWS = 8  # of a transposed patch
_ROW_BYTES = 32
_MOST_UNROLLED_RUNS = 3

Patch = Mapping[int, int]  # the length along some pieces, by their number; along the others it is 1
Positions = Mapping[Affine | Dimension, Index]  # by what a piece runs over


def generate(
    match: Match,
    operand: str,
    layout: Layout,
    source: Buffer,
    target: Buffer,
    threads: int,
    once: bool,
    small: SmallCore | None,
) -> Stmt:
    """A copy that runs only `once`, or on a `small` core, transposes element by element, in less code."""
    if layout.per_byte > 1:
        body: list[Stmt] = []
        loose = nodes.allocate("loose", tir.storage(layout.dtype), layout.size, body)
        body.append(
            generate(match, operand, replace(layout, per_byte=1), source, loose, threads, once, small)
        )
        return nodes.sequence([*body, _share_bytes(layout, loose, target)])
    packer = _Packer(match, operand, layout, source, target, measure_run(small))
    pieces, last = layout.pieces, len(layout.pieces) - 1
    margins = packer.fill_margins() if operand in match.instr.windowed else []
    if not pieces:
        return nodes.sequence([*margins, packer.copy_elements([], {})])
    ragged = packer.ragged_dimensions([piece.extent - 1 for piece in pieces], {})
    if small and layout.run and not packer.overrun and ragged in ([], [pieces[last].over]):
        patch, move = {last: pieces[last].extent}, packer.copy_window
    elif layout.transposition and not once and not small:
        before, after, unit = layout.transposition
        patch = {last: unit} | {
            before: _power_of_two(pieces[before].extent, _ROW_BYTES // (unit * layout.dtype.bytes)),
            after: _power_of_two(pieces[after].extent, _MOST_ROWS),
        }
        move = packer.transpose
    else:
        patch, move = {last: pieces[last].extent}, packer.copy_run

    def each_patch(numbers: list[Index]) -> Stmt:
        prelude: list[Stmt] = []
        start = []
        for i, (piece, number) in enumerate(zip(pieces, numbers, strict=True)):
            length = patch.get(i, 1)
            first = number * length
            if piece.extent % length:  # the last patch overlaps the one before
                first = nodes.least(first, piece.extent - length)
            start.append(nodes.let("start", first, prelude))
        return nodes.sequence([*prelude, move(start, patch)])

    counts = [ceil_div(piece.extent, patch.get(i, 1)) for i, piece in enumerate(pieces)]
    return nodes.sequence([*margins, loops.shared_out(counts, threads, layout.size, each_patch)])


def measure_run(small: SmallCore | None) -> int:
    """The bytes that a copy moves at a time."""
    return 2 * small.width if small else LINE


def convert(match: Match, operand: str, layout: Layout, loaded: Expr) -> Expr:
    """A tensor's values as the layout holds them. A shift flips the sign bit."""
    value, offset = tir.convert(loaded, layout.tensor.dtype, layout.dtype), match.binding.offsets[operand]
    return value ^ tir.constant(offset, layout.dtype, nodes.lanes_of(value)) if offset else value


def _share_bytes(layout: Layout, source: Buffer, target: Buffer) -> Stmt:
    def vector(at: Index, lanes: int) -> Stmt:
        elements = nodes.load(source, at * layout.per_byte, lanes * layout.per_byte)
        return nodes.store(target, at, tir.pack(elements, layout.per_byte))

    return loops.in_vectors(layout.bytes, LINE // layout.per_byte, vector)


def _clamp(positions: Positions, dimensions: Sequence[Dimension]) -> dict[Affine | Dimension, Index]:
    return {**positions, **{d: nodes.least(positions[d], d.extent - 1) for d in dimensions}}


def _power_of_two(*limits: int) -> int:
    return 1 << min(limits).bit_length() - 1


@dataclass(frozen=True)
class _Packer:
    match: Match
    operand: str
    layout: Layout
    source: Buffer
    target: Buffer
    run: int

    def fill_margins(self) -> list[Stmt]:
        """Idle lanes of an instruction's window read around the pieces and between them."""
        layout = self.layout
        end = 0 if layout.has_gaps else layout.start + layout.size - layout.slack
        border = self.convert(tir.constant(layout.tensor.pad or 0, layout.tensor.dtype))

        def fill(first: int, last: int) -> Stmt:
            return nodes.loop("margin", last - first, lambda at: nodes.store(self.target, first + at, border))

        return [
            fill(*ends) for ends in ((0, min(layout.start, end)), (end, layout.size)) if ends[0] < ends[1]
        ]

    def copy_run(self, start: list[Index], patch: Patch) -> Stmt:
        """Copy a run along the last piece as vectors. Padding at its end is written separately."""
        [(last, length)] = patch.items()
        piece = self.layout.pieces[last]
        if self.layout.source_step(piece) != 1 or piece.stride != 1:
            return self.copy_elements(start, patch)
        alone = sum(other.over == piece.over for other in self.layout.pieces) == 1
        real = min(length, piece.over.extent) if alone and isinstance(piece.over, Dimension) else length
        run = self.guard(start, {last: real}, self.copy_vectors(start, real))
        rest = [self.copy_elements([*start[:last], real], {last: length - real})] if real < length else []
        return nodes.sequence([run, *rest])

    def copy_window(self, start: list[Index], patch: Patch) -> Stmt:
        """Copy the last piece run by run, and then its padding."""
        [(last, length)], run, over = patch.items(), self.layout.run, self.layout.pieces[-1].over
        assert run and isinstance(over, Dimension)
        kind = nodes.UNROLLED if over.extent // run <= _MOST_UNROLLED_RUNS else nodes.SERIAL
        runs = nodes.loop(
            "run", over.extent // run, lambda at: self.copy_vectors([*start[:last], at * run], run), kind
        )
        fill = self.match.fills.get(self.operand)
        if not fill or over not in fill.dimensions:
            rest = {last: length - over.extent}
            return nodes.sequence([runs, self.copy_elements([*start[:last], over.extent], rest)])

        def pad(skipped: Index, lanes: int) -> Stmt:
            at = self.target_offset(start) + over.extent + skipped
            return nodes.store(self.target, at, tir.constant(fill.value, self.layout.dtype, lanes))

        return nodes.sequence([runs, loops.in_vectors(length - over.extent, self.lanes, pad)])

    def copy_vectors(self, start: list[Index], length: int) -> Stmt:
        def vector(skipped: Index, lanes: int) -> Stmt:
            loaded = nodes.load(self.source, self.source_offset(start) + skipped, lanes)
            return nodes.store(self.target, self.target_offset(start) + skipped, self.convert(loaded))

        return loops.in_vectors(length, self.lanes, vector)

    @property
    def lanes(self) -> int:
        return max(self.run // self.layout.dtype.bytes, 1)

    def transpose(self, start: list[Index], patch: Patch) -> Stmt:
        assert self.layout.transposition
        before, after, unit = self.layout.transposition
        pieces, columns, height = self.layout.pieces, patch[before], patch[after]
        body: list[Stmt] = []
        origin = nodes.let("source", self.source_offset(start), body)
        step = self.layout.source_step(pieces[after]) or 0
        loads = [nodes.load(self.source, origin + row * step, columns * unit) for row in range(height)]
        rows = [nodes.let("row", self.convert(loaded), body) for loaded in loads]
        for _ in range(height.bit_length() - 1):  # each perfect shuffle moves a bit of the row number inwards
            pairs = zip(rows[: height // 2], rows[height // 2 :], strict=True)
            rows = [
                nodes.let("row", half, body) for pair in pairs for half in _interleave(pair, columns, unit)
            ]
        origin = nodes.let("target", self.target_offset(start), body)
        run = height * unit if pieces[before].stride != height * unit else columns * unit
        for first in range(0, columns * height * unit, run):
            row, lane = divmod(first, columns * unit)
            joined = rows[row : row + ceil_div(run, columns * unit)]
            part = joined[0] if run == columns * unit else tirx.Shuffle(joined, list(range(lane, lane + run)))
            column, within = divmod(first, height * unit)
            body.append(nodes.store(self.target, origin + column * pieces[before].stride + within, part))
        return self.guard(start, patch, nodes.sequence(body))

    def guard(self, start: list[Index], patch: Patch, fast: Stmt) -> Stmt:
        """Run `fast` if the whole patch is inside the array and has no padding, else `copy_elements`."""
        end = [index + patch.get(i, 1) - 1 for i, index in enumerate(start)]
        first, last = self.positions(start), self.positions(end)
        ragged = self.ragged_dimensions(start, patch)
        unpadded = [nodes.at_most(last[d], d.extent - 1) for d in ragged]
        # Spare terms repeat the last one, which can lie inside the array where they themselves would not.
        repeating = [d for d in ragged if d.reduction and not self.match.fills]
        first, last = _clamp(first, repeating), _clamp(last, repeating)
        spans = {axis: self.span(axis, first, last) for axis in self.overrun}
        bounds = {axis: addressing.between(*spans[axis], self.layout.tensor.shape[axis]) for axis in spans}
        moving = {self.layout.pieces[i].over for i in patch}
        steady = [axis for axis in bounds if not self.varies(self.layout.access.subscripts[axis], moving)]
        whole = nodes.both([*unpadded, *(bounds[axis] for axis in bounds if axis not in steady)])
        return nodes.branch(
            nodes.both(bounds[axis] for axis in steady),
            lambda: nodes.branch(whole, lambda: fast, lambda: self.copy_elements(start, patch)),
            lambda: self.copy_elements(start, patch, outside=True),
        )

    def copy_elements(self, start: list[Index], patch: Patch, outside: bool = False) -> Stmt:
        """The slow copy, which is right everywhere. `outside` says that the patch is all border."""
        tensor, fill = self.layout.tensor, self.match.fills.get(self.operand)

        def element(skipped: list[Index]) -> Stmt:
            moved = dict(zip(patch, skipped, strict=True))
            at = [index + moved.get(i, 0) for i, index in enumerate(start)]
            positions, ragged = self.positions(at), self.ragged_dimensions(start, patch)
            indices = self.subscripts(_clamp(positions, ragged))
            inside = [
                addressing.between(indices[axis], indices[axis], tensor.shape[axis]) for axis in self.overrun
            ]
            loaded = nodes.load(self.source, sum(map(lambda i, s: i * s, indices, tensor.strides)))
            border = tir.constant(tensor.pad or 0, tensor.dtype)
            value = self.convert(addressing.either(not outside and nodes.both(inside), loaded, border))
            if fill:
                real = nodes.both(
                    nodes.at_most(positions[d], d.extent - 1) for d in ragged if d in fill.dimensions
                )
                value = addressing.either(real, value, tir.constant(fill.value, self.layout.dtype))
            return nodes.store(self.target, self.target_offset(at), value)

        return nodes.nest([("element", length, nodes.SERIAL) for length in patch.values()], element)

    def convert(self, loaded: Expr) -> Expr:
        return convert(self.match, self.operand, self.layout, loaded)

    @property
    def overrun(self) -> list[int]:
        return self.layout.tensor.overrun(self.layout.access, self.match.workload.operation.extents)

    def ragged_dimensions(self, start: Sequence[Index], patch: Patch) -> list[Dimension]:
        """The dimensions along which a patch can reach past the extent."""
        ends = [
            index + patch.get(i, 1) - 1 if isinstance(index, int) else piece.extent - 1
            for i, (piece, index) in enumerate(zip(self.layout.pieces, start, strict=True))
        ]
        return [d for d, end in self.positions(ends).items() if isinstance(d, Dimension) and end >= d.extent]

    def positions(self, at: Sequence[Index]) -> dict[Affine | Dimension, Index]:
        """The position along each dimension, and the value of each stored subscript."""
        found: dict[Affine | Dimension, Index] = {}
        for piece, index in zip(self.layout.pieces, at, strict=True):
            if isinstance(piece.over, Affine):
                found[piece.over] = index + piece.over.span(self.match.workload.operation.extents)[0]
            elif piece.blocked and piece.over.extent % piece.weight and not piece.over.has_tail:
                found[piece.over] = nodes.least(index * piece.weight, piece.over.extent - piece.weight)
            else:
                found[piece.over] = found.get(piece.over, 0) + index * piece.weight
        return found

    def subscripts(self, positions: Positions) -> list[Index]:
        axes = self.axes(positions)
        return [
            positions[subscript] if subscript in self.layout.windows else addressing.evaluate(subscript, axes)
            for subscript in self.layout.access.subscripts
        ]

    def axes(self, positions: Positions) -> dict[str, Index]:
        plain = {over.plain: at for over, at in positions.items() if isinstance(over, Affine) and over.plain}
        return plain | addressing.axes({d: at for d, at in positions.items() if isinstance(d, Dimension)})

    def span(self, axis: int, first: Positions, last: Positions) -> tuple[Index, Index]:
        """Bounds on one subscript over a patch. Inner axes of a fused dimension may take any value."""
        subscript = self.layout.access.subscripts[axis]
        if subscript in self.layout.windows:
            return first[subscript], last[subscript]
        lows, highs = self.axes(first), self.axes(last)
        for dimension in (over for over in first if isinstance(over, Dimension)):
            for name, extent in dimension.axes[1:]:
                lows[name], highs[name] = 0, extent - 1
        rising = {name for name, factor in subscript.terms if factor > 0}
        least = {name: (lows if name in rising else highs)[name] for name in lows}
        most = {name: (highs if name in rising else lows)[name] for name in lows}
        return addressing.evaluate(subscript, least), addressing.evaluate(subscript, most)

    def varies(self, subscript: Affine, moving: set[Affine | Dimension]) -> bool:
        """Whether `span` can give a subscript two different bounds."""
        if subscript in self.layout.windows:
            return subscript in moving
        fused = {p.over for p in self.layout.pieces if isinstance(p.over, Dimension) and len(p.over.axes) > 1}
        names = [over.names if isinstance(over, Dimension) else over.indices for over in moving | fused]
        return any(name in subscript.indices for group in names for name in group)

    def source_offset(self, at: Sequence[Index]) -> Index:
        indices = self.subscripts(self.positions(at))
        return sum(index * stride for index, stride in zip(indices, self.layout.tensor.strides, strict=True))

    def target_offset(self, at: Sequence[Index]) -> Index:
        steps = (index * piece.stride for index, piece in zip(at, self.layout.pieces, strict=True))
        return sum(steps, self.layout.start)


def _interleave(pair: Sequence[Expr], units: int, unit: int) -> list[Expr]:
    """Interleave two vectors of `units` runs of `unit` elements each, giving two vectors."""
    lanes = units * unit
    picks = [
        side * lanes + number * unit + i for number in range(units) for side in (0, 1) for i in range(unit)
    ]
    return [tirx.Shuffle(list(pair), picks[:lanes]), tirx.Shuffle(list(pair), picks[lanes:])]
