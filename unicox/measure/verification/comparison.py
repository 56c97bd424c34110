"""Runs a program on samples, compares it with the reference, and shrinks a failure to a small example."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice, tee

import numpy as np

from hwdesc import tir
from hwdesc.errors import Diagnostic, Error
from hwdesc.model import Interval, Operand, expr
from unicox.measure.outcomes import FINITE_ONLY
from unicox.measure.sites import Call, Caller
from unicox.measure.verification import harness, samples, steering
from unicox.measure.verification.layouts import Layout, layouts
from unicox.measure.verification.programs import Port, Program
from unicox.measure.verification.samples import Batch
from unicox.measure.verification.simulation import fit_sums, simulate
from unicox.runtime import arrays

_SHRINKING_ROUNDS, _CANDIDATES, _CANDIDATE_POINTS = 60, 64, 1 << 21
_VALUES_SHOWN = 12
_UNIT = Interval(0, 1)


@dataclass(frozen=True)
class Run:
    """The `caller` has the harness's functions. The arrays of one call should fit `room` bytes, if given."""

    caller: Caller
    room: int | None = None

    def carry_out(self, trials: Iterable["_Trial"]) -> Generator["_Trial", None, None]:
        """Each trial, once it has run. A command reads them all ahead, to make one program of them."""
        staged, ahead = tee((trial, trial.list_calls(self.room)) for trial in trials)
        with closing(self.caller([call] for _, calls in ahead for call in calls)) as ends:
            for trial, calls in staged:
                for _ in calls:
                    next(ends)
                yield trial
            next(ends, None)  # lets a runner end

    def find_fault(self, trial: "_Trial") -> tuple[int, str] | None:
        [done] = self.carry_out([trial])
        return next(done.find_faults(), None)


def compare(programs: Iterable[Program], run: Run) -> str | None:
    """Raise the first difference between `emit` and `does`.

    One that shows only on NaN or infinity is returned as a note, since many units lose a NaN in a maximum.
    """
    note, ordered = None, sorted(programs, key=lambda program: program.points)  # for the smallest example
    with closing(run.carry_out(trial for program in ordered for trial in _list_trials(program))) as trials:
        for trial in trials:
            if (found := next(trial.find_faults(), None)) and not trial.is_nonfinite:
                break
            note = note or (FINITE_ONLY + found[1] if found else None)
        else:
            return note
    raise Error(_explain(trial, *found, run))


def _list_trials(program: Program) -> Iterator["_Trial"]:
    random, tried = np.random.default_rng(0), layouts(program)
    telling = steering.draw(program, random)
    for layout in tried:
        batch = fit_sums(program, samples.draw(program, random))
        if telling:
            batch = {name: np.concatenate([telling[name], tiles]) for name, tiles in batch.items()}
        yield _Trial(program, layout, batch, is_compact=layout is tried[0])
    if nonfinite := samples.draw_nonfinite(program, np.random.default_rng(0)):
        yield _Trial(program, tried[0], nonfinite, is_nonfinite=True)


def _explain(trial: "_Trial", number: int, fault: str, run: Run) -> Diagnostic:
    program, form = trial.program, trial.program.form
    case, fault = _shrink(trial, {name: array[number] for name, array in trial.batch.items()}, fault, run)
    alone = {name: np.stack([tile]) for name, tile in case.items()}
    lines = [f"the `emit` of `{form.instr.name}` differs from its `does`: {fault}"]
    lines += _inputs(program, alone)
    if form.instr.sizes:
        lines.append("where " + ", ".join(f"{size.name} = {size.value}" for size in form.instr.sizes))
    if form.broadcast:
        lines.append(f"in the form `{form.name}`")
    if awkward := not trial.is_compact and not run.find_fault(_Trial(program, layouts(program)[0], alone)):
        lines.append(_memory(program, trial.layout))
    hint = _suspect_overwriting(trial, run) or _hint(program, case, awkward)
    return Diagnostic("\n    ".join(lines), form.instr.location, hint)


def _suspect_overwriting(trial: "_Trial", run: Run) -> str | None:
    """A hint, if the `emit` gives what `does` would without the old value of its result."""
    program, last = trial.program, trial.program.form.instr.statements[-1]
    if len(program.calls) > 1 or last.combiner == "=" or not last.reduction:
        return None
    name, written = program.output.name, program.output.operand
    start = np.full_like(trial.batch[name], expr.identity(last.combiner, written.dtype))
    if run.find_fault(replace(trial, expected_of={**trial.batch, name: start})):
        return None
    return (
        f"the `emit` overwrites `{written.name}`, but `{last.combiner}` combines with its old value; "
        "to say that, reduce into a `let`, and assign that with `=`"
    )


def _shrink(trial: "_Trial", case: Batch, fault: str, run: Run) -> tuple[Batch, str]:
    """Make ever smaller runs of elements plain, and then the values left small, while it still fails."""
    most = min(max(_CANDIDATE_POINTS // trial.program.points, 2), _CANDIDATES)
    candidates = _simpler(trial.program, case)
    for _ in range(_SHRINKING_ROUNDS):
        if not (tried := list(islice(candidates, most))):
            break
        batch = {name: np.stack([one[name] for one in tried]) for name in case}
        if found := run.find_fault(replace(trial, batch=batch)):
            case, fault = tried[found[0]], found[1]
            candidates = _simpler(trial.program, case)
    return case, fault


@dataclass
class _Trial:
    """The fair cases of a batch in memory, before and after a program has run on them."""

    program: Program
    layout: Layout
    batch: Batch
    is_compact: bool = False
    is_nonfinite: bool = False
    expected_of: Batch | None = None  # what the reference runs on, if not the batch

    def __post_init__(self) -> None:
        self._outcome = simulate(self.program, self.expected_of or self.batch)
        self._fair = np.flatnonzero(self._outcome.is_fair)
        names = (port.name for port in self.program.ports)
        self._before = {name: self._arena(name, self.batch[name][self._fair]) for name in names}
        self._after = {name: _align(arena) for name, arena in self._before.items()}

    def list_calls(self, room: int | None) -> list[Call]:
        """Each call takes as many cases as fit the `room`, and at least one."""
        program, cases, calls = self.program, len(self._fair), list[Call]()
        step = cases * room // max(sum(arena.nbytes for arena in self._after.values()), 1) if room else cases
        for start in range(0, cases, step := max(step, 1)):
            parts = ((self._after[port.name][start : start + step], port) for port in program.ports)
            flat = [part.reshape(-1).view(tir.storage(port.operand.dtype)) for part, port in parts]
            table = harness.table(program, self.layout, min(step, cases - start))
            calls.append((harness.name(program), [*flat, table]))
        return calls

    def find_faults(self) -> Iterator[tuple[int, str]]:
        """Each case that went wrong, with what went wrong."""
        program, outcome, fair = self.program, self._outcome, self._fair
        before, after = self._before, self._after
        if not (cases := len(fair)):
            return
        output, tile = program.output, self.layout[program.output.name].offsets
        found, expected = after[output.name][:, :, tile], outcome.output[fair]
        wrong = found != expected
        if output.operand.dtype.is_float:
            margin = outcome.margin[fair].reshape(-1, *[1] * len(output.shape))
            wrong = ~np.isclose(found.astype(np.float64), expected.astype(np.float64), 0, margin, True)
        bits = {name: f"u{arena.itemsize}" for name, arena in before.items()}
        changed = {name: after[name].view(bits[name]) != before[name].view(bits[name]) for name in before}
        changed[output.name][:, :, tile] = False
        damaged = np.any([mask.any((1, 2)) for mask in changed.values()], 0)
        for case in map(int, np.flatnonzero(damaged | wrong.reshape(cases, -1).any(1))):
            if damaged[case]:
                port = next(port for port in program.ports if changed[port.name][case].any())
                yield int(fair[case]), self._damage(port, int(changed[port.name][case].any(0).argmax()))
            else:
                at = (case, *np.argwhere(wrong[case])[0])
                element = _element(output.operand.name, at[2:]) + _owner(program, output)
                yield int(fair[case]), f"{element} should be {expected[at]!s}, but is {found[at]!s}"

    def _arena(self, name: str, tiles: np.ndarray) -> np.ndarray:
        """A slab of random bytes for each case and call, with its tile in place."""
        tile = self.layout[name]
        junk = bytearray(np.random.default_rng(1).bytes(tile.size * tiles.itemsize))
        arena = np.tile(np.frombuffer(junk, tiles.dtype), (*tiles.shape[:2], 1))
        arena[:, :, tile.offsets] = tiles
        return arena

    def _damage(self, port: Port, offset: int) -> str:
        tile, name, owner = self.layout[port.name], port.operand.name, _owner(self.program, port)
        if len(inside := np.argwhere(tile.offsets == offset)):
            return f"it changed {_element(name, inside[0])}{owner}, which is an input"
        return f"it wrote outside `{name}`{owner}, {offset - tile.start} elements from its first"


def _align(arena: np.ndarray) -> np.ndarray:
    """A copy that starts on a cache line."""
    copy = arrays.allocate(arena.nbytes).view(arena.dtype).reshape(arena.shape)
    copy[...] = arena
    return copy


def _simpler(program: Program, case: Batch) -> Iterator[Batch]:
    """Cases that are simpler than this one, the boldest first."""
    plain = {port.name: samples.plainest(port.role.operand) for port in program.ports}
    busy = {name: np.flatnonzero(tile != plain[name]) for name, tile in case.items()}

    def change(name: str, places: np.ndarray, value: object) -> Batch:
        tile = np.array(case[name])
        np.put(tile, places, np.array(value).astype(tile.dtype))
        return {**case, name: tile}

    for halvings in range(max(map(len, busy.values())).bit_length() + 1):
        for name, places in busy.items():
            if len(places) > 1 << halvings >> 1:
                parts = np.array_split(places, min(1 << halvings, len(places)))
                yield from (change(name, part, plain[name]) for part in parts)
    for port in program.ports:
        for place in busy[port.name] if port.role.operand.values.covers(_UNIT) else ():
            if np.take(case[port.name], place) != 1:
                yield change(port.name, np.array([place]), 1)


def _element(name: str, position: Sequence[int] | np.ndarray) -> str:
    return f"{name}[{', '.join(map(str, position))}]" if len(position) else name


def _owner(program: Program, port: Port) -> str:
    return "" if port.form.instr.name == program.form.instr.name else f" of `{port.form.instr.name}`"


def _inputs(program: Program, alone: Batch) -> list[str]:
    """The operands of the subject's busiest call, and then those that helpers apply to its result."""
    instr = program.form.instr

    def count_busy(given: Batch) -> int:
        return sum(int((given[one.name] != samples.plainest(one)).sum()) for one in instr.operands)

    if len(program.calls) == 1:
        shown = [_list_values(port.operand, alone[port.name][0, 0]) for port in program.ports]
    else:
        given = max(simulate(program, alone).given, key=count_busy)
        shown = [_list_values(operand, given[operand.name][0]) for operand in instr.operands]
        first = next(number for number, call in enumerate(program.calls) if call.is_subject)
        later = {where for call in program.calls[first:] for where, _ in call.places.values()}
        for port in program.ports:
            is_own = instr.name in (port.role.instr.name, port.form.instr.name)
            if port.name in later and port != program.output and not is_own:
                tile = max(alone[port.name][0], key=np.count_nonzero)
                shown.append(_list_values(port.operand, tile) + f" in `{port.form.instr.name}`")
    return [f"{'and ' if number else 'with'} {line}" for number, line in enumerate(shown)]


def _list_values(operand: Operand, values: np.ndarray) -> str:
    tile, plain = np.asarray(values), samples.plainest(operand)
    if not tile.ndim:
        return f"{operand.name} = {tile[()]!s}"
    busy = np.argwhere(tile != plain)
    shown = [f"{_element(operand.name, at)} = {tile[tuple(at)]!s}" for at in busy[:_VALUES_SHOWN]]
    if len(busy) > _VALUES_SHOWN:
        shown.append(f"{len(busy) - _VALUES_SHOWN} more")
    if len(busy) < tile.size:
        shown.append(f"the rest {plain!s}" if shown else f"{operand.name} all {plain!s}")
    return ", ".join(shown)


def _memory(program: Program, layout: Layout) -> str:
    placed = ((port.operand.name, layout[port.name].strides) for port in program.ports)
    strides = ", ".join(f"{name} {list(steps)}" for name, steps in placed if steps)
    return f"on tiles aligned only to their elements, with the strides {strides}"


def _hint(program: Program, case: Batch, awkward: bool) -> str | None:
    if awkward and any(instr.addressed for instr in program.instrs):
        return "compact tiles gave the right result: check how each stride is used"
    inputs = (port for port in program.ports if port != program.output)
    large = any((np.abs(np.asarray(case[port.name], np.float64)) > 1).any() for port in inputs)
    return "if the instruction is exact only for some values, say which with `assume`" if large else None
