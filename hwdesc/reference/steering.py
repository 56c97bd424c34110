"""Finds inputs under which a wrong sum shows in the output.

Over their whole ranges, a bias drowns the sums and a scale saturates them. So each input has a ladder of
magnitudes, and takes the highest rung at which the output still follows the sums through many values.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, partial

import numpy as np

from hwdesc.model import typed
from hwdesc.model.dtypes import DType
from hwdesc.model.expr import Apply, Cast, Foreign, Load, Statement, walk
from hwdesc.model.tensors import Access, Tensor
from hwdesc.model.workload import Workload
from hwdesc.reference.evaluation import Arrays, evaluate_at
from hwdesc.reference.samples import draw_inputs

_POINTS = 128
_ENOUGH, _NEARLY = 32, 0.8  # distinct values, and the share of the best count that a higher rung must keep
_MOST_WORK = 1 << 16  # points of the reference behind each result, beyond which inputs stay as they are drawn
_EXPONENTS = *range(-2, -32, -3), *range(2, 16, 3)
_TRANSPARENT = {"+", "-", "*", "neg", "abs"}
_SHIFTS = "<<", ">>", "rounding_shift", "rounding_shift_away"

Rungs = Mapping[str, int]


def steer_inputs(workload: Workload) -> dict[str, np.ndarray] | None:
    """Inputs within their ranges that show more than those of `draw_inputs` do, if any are needed."""
    if not (rungs := _find_rungs(workload)):
        return None
    search = _Search(workload)
    return {tensor.name: search.ladders[tensor.name][rungs[tensor.name]]() for tensor in workload.inputs}


def can_hide(statement: Statement, written: DType) -> bool:
    """Whether different values that it reads can give one result, other than by wrapping."""
    sources = (
        node.source for node in walk(statement.value) if isinstance(node, Cast) and not node.dtype.is_float
    )
    truncates = statement.truncates(written) or any(source and source.is_float for source in sources)
    return truncates or not _TRANSPARENT.issuperset(typed.operators_in(statement.value))


@lru_cache(maxsize=8)
def _find_rungs(workload: Workload) -> Rungs | None:
    search, output = _Search(replace(workload, source=None)), workload.output
    work = sum(statement.points for statement in workload.statements) // output.size
    if output.dtype.is_float or work > _MOST_WORK or not workload.inputs:
        return None
    if any(isinstance(statement.value, Foreign) for statement in workload.statements):
        return None
    if not any(can_hide(s, workload.tensors[s.target.tensor].dtype) for s in search.tail):
        return None
    drawn = dict.fromkeys(search.ladders, 0)
    if (usual := search.score(drawn)) >= search.enough:
        return None
    sides = [tensor.name for tensor in workload.inputs if tensor.name not in search.sources]
    whole = (name for name in sides if not workload.tensors[name].dtype.is_float)
    rungs: Rungs = drawn | {name: len(search.ladders[name]) - 1 for name in whole}
    for names in (sides, [*sides, *search.sources], sides):
        for name in names:
            rungs = search.climb(rungs, name)
        if search.score(rungs) >= search.enough:
            break
    for name in sides:
        rungs = search.climb(rungs, name)
    return rungs if search.score(rungs) > usual else None


@dataclass
class _Search:
    """The `head` ends with the sums, and is computed only at a sample. The `tail` runs on that, repeated."""

    workload: Workload

    def __post_init__(self) -> None:
        statements, operation = self.workload.statements, self.workload.operation
        cut = statements.index(operation) + 1 if operation.reduction else 0
        self.head, self.tail = statements[:cut], statements[cut:]
        self._scores: dict[tuple[int, ...], int] = {}
        self._heads: dict[tuple[int, ...], Arrays] = {}

    @cached_property
    def ladders(self) -> dict[str, list[Callable[[], np.ndarray]]]:
        """For each input, what makes its array at each rung. The first is as drawn."""
        drawn, nodes = draw_inputs(self.workload), walk(*(one.value for one in self.workload.statements))
        counts = walk(*(n.arguments[1] for n in nodes if isinstance(n, Apply) and n.operator in _SHIFTS))
        shifts = {
            n.tensor.name if isinstance(n, Load) else n.tensor for n in counts if isinstance(n, Access | Load)
        }
        return {t.name: _make_ladder(t, drawn[t.name], t.name in shifts) for t in self.workload.inputs}

    @cached_property
    def sources(self) -> list[str]:
        """The inputs of the sums, or without any the largest input."""
        read = {name for statement in self.head for name in statement.tensors_read}
        largest = max(self.workload.inputs, key=lambda tensor: tensor.size)
        return [tensor.name for tensor in self.workload.inputs if tensor.name in read] or [largest.name]

    @property
    def enough(self) -> int:
        output = self.workload.output
        return min(_ENOUGH, 1 + output.size // 2, 1 << output.dtype.bits - 1)

    def climb(self, rungs: Rungs, name: str) -> Rungs:
        """Move one input to its first rung that is nearly the best, unless that gains little."""
        scores = []
        for rung in range(len(self.ladders[name])):
            scores.append(self.score({**rungs, name: rung}))
            if scores[-1] >= self.enough * 2:
                break
        if max(self.score(rungs), self.enough // 4) >= max(scores) < self.enough:
            return rungs
        return {**rungs, name: next(at for at, score in enumerate(scores) if score >= max(scores) * _NEARLY)}

    def score(self, rungs: Rungs) -> int:
        """By how many different amounts the output moves, when the sums change places."""
        if (key := tuple(rungs.values())) not in self._scores:
            given = {name: self.ladders[name][rung]() for name, rung in rungs.items()} | self._run_head(rungs)
            moved = self.head[-1].target.tensor if self.head else self.sources[0]
            others = {**given, moved: np.roll(given[moved], 1)}
            usual, changed = (self._sample(self.tail, arrays).astype(np.int64) for arrays in (given, others))
            self._scores[key] = len(np.unique(usual - changed))
        return self._scores[key]

    def _run_head(self, rungs: Rungs) -> dict[str, np.ndarray]:
        if (key := tuple(rungs[name] for name in self.sources)) not in self._heads:
            inputs = {name: self.ladders[name][rungs[name]]() for name in self.sources}
            read = {name for statement in self.tail for name in statement.tensors_read}
            self._heads[key] = {
                name: np.resize(self._sample(self.head[:count], inputs), self.workload.tensors[name].shape)
                for count, statement in enumerate(self.head, 1)
                if (name := statement.target.tensor) in read or count == len(self.head)
            }
        return dict(self._heads[key])

    def _sample(self, statements: tuple[Statement, ...], arrays: Arrays) -> np.ndarray:
        used = {name for one in statements for name in (one.target.tensor, *one.tensors_read)}
        tensors = {name: tensor for name, tensor in self.workload.tensors.items() if name in used}
        part = replace(self.workload, statements=statements, tensors=tensors)
        output = part.output
        positions = np.random.default_rng(0).choice(output.size, min(_POINTS - 1, output.size), replace=False)
        points = positions[:, None] // np.array(output.strides, np.int64) % np.array(output.shape, np.int64)
        return evaluate_at(part, arrays, points)


def _make_ladder(tensor: Tensor, drawn: np.ndarray, is_shift: bool) -> list[Callable[[], np.ndarray]]:
    """Floats are scaled by powers of two, which rounds nothing. Integers shrink towards 0."""
    values, dtype = tensor.range or tensor.dtype.values, tensor.dtype

    def scale(exponent: int) -> np.ndarray:
        digits = np.where(drawn == 0, 3, drawn.astype(np.float64))
        scaled = np.ldexp(np.abs(digits) if tensor.size == 1 else digits, exponent)
        return np.where((values.low <= scaled) & (scaled <= values.high), scaled, drawn).astype(dtype.numpy)

    def shrink(bits: int) -> np.ndarray:
        wide = drawn.astype(np.int64)
        nearest = int(min(max(0, np.ceil(values.low)), np.floor(values.high)))
        return np.asarray(nearest + ((wide - nearest) >> bits)).astype(dtype.numpy)

    def count(bits: int) -> np.ndarray:
        counts = bits + (drawn.astype(np.int64) & 1)
        return np.asarray(np.clip(counts, np.ceil(values.low), np.floor(values.high))).astype(dtype.numpy)

    make: Callable[[int], np.ndarray]
    if tensor.spread:  # a kernel's time may depend on it
        return [lambda: drawn]
    if dtype.is_float:
        make, steps = scale, list(_EXPONENTS * (dtype.bits >= 32))
    elif is_shift:
        make, steps = count, [*range(46, -1, -2)]
    else:
        length = int(max(-values.low, values.high)).bit_length()
        make, steps = shrink, [*range(1, length - 1, 1 if length <= 8 else 3)] * (dtype.name != "u64")
    return [lambda: drawn, *(cache(partial(make, step)) for step in steps)]
