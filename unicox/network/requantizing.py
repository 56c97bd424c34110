"""Says a layer's requantizing in a unit's own arithmetic, so that the unit can do it.

A model scales its sums in floats or with TFLite's multipliers, and most units in a way of their own.
Where the unit has numbers that put every step in the same place, the two are one function.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from functools import partial
from math import prod
from typing import Literal

import numpy as np

from hwdesc import reference
from hwdesc.detector import ROLES, Finish, list_finishes, pipelines
from hwdesc.model import BY_LONG_NAME, Affine, Cast, Chip, DType, Expr, Load, Tensor, expr, typed
from unicox.network import constants, fitting, served
from unicox.network.fitting import Fit
from unicox.network.graph import Graph, Node, define
from unicox.network.scaled import BYTES, I32
from unicox.network.served import Served
from unicox.network.staircases import Scaling, Staircase, is_understood, rounds
from unicox.runtime.operators import format_share
from unicox.schedule.space import Space

Mode = Literal["exact", "unit"]

_MOST_CHANNELS = 1 << 14  # each has 500 sums that are tried some hundred times
_FIRST_CHANNELS = 4  # most searches for exact numbers fail on these already


def serve(nodes: Sequence[Node], graph: Graph, chip: Chip, mode: Mode) -> tuple[Served | None, str | None]:
    """A layer, in the unit's numbers where the mode allows, and the reason if no instruction serves it."""
    if (own := served.describe(nodes, graph.arrays, chip)) is None:
        return None, served.explain_unserved(nodes, graph.arrays, chip)
    space = Space(own.workload, chip, 1)
    if _is_scaled_on_unit(space):
        return own, None
    layer = _read_layer(nodes, graph)
    for is_exact in (True, False) if mode == "unit" else (True,):
        if layer and (found := _restate(layer, nodes, chip, is_exact)):
            return replace(found, original=own) if found.off_by_one else found, None
    is_served = bool(space.instrs.keys() & chip.instrs)
    return own, None if is_served else _explain(space, layer, nodes, mode)


def _explain(space: Space, layer: "_Layer | None", nodes: Sequence[Node], mode: Mode) -> str | None:
    if layer and mode == "exact" and (nearest := _restate(layer, nodes, space.chip, is_exact=False)):
        share = format_share(nearest.off_by_one)
        return (
            "the unit can't store its raw sums, and can't requantize them exactly; "
            f"`--requantize unit` would use it, with {share} of values one step off"
        )
    if layer and not any(layer.list_fits(space.chip, is_exact=False)):
        return f"{space.explain()}; the unit can't requantize this layer even to within one step"
    return space.explain()


def _restate(layer: "_Layer", nodes: Sequence[Node], chip: Chip, is_exact: bool) -> Served | None:
    """The nearest that a unit comes to a product's epilogue, if that is exact or within one step."""
    for finish, lift, found in layer.list_fits(chip, is_exact):
        changed = nodes[0], layer.write(finish, lift, found), *nodes[2:]
        group = served.describe(changed, layer.graph.arrays, chip)
        if group and _is_scaled_on_unit(Space(group.workload, chip, 1)):
            return replace(group, off_by_one=found.share)
    return None


def _is_scaled_on_unit(space: Space) -> bool:
    """Whether the fastest match leaves the processor nothing to do before the value is a byte."""
    return any(match.narrows for match in space.contenders()[:1])


@dataclass(frozen=True)
class _Layer:
    """The node's value is the `rest` of its steps, on the staircase of the `sums`. It varies along `axes`."""

    graph: Graph
    node: Node
    sums: Load
    axes: dict[str, int]
    staircase: Staircase
    rest: Sequence[Expr]

    @property
    def dtype(self) -> DType:
        return typed.type_of(self.staircase.scaling.steps[-1])

    def list_fits(self, chip: Chip, is_exact: bool) -> Iterator[tuple[Finish, int, Fit]]:
        """Each finish that comes within one step, or that `is_exact`, with its lift.

        Those whose scalars are the same for all channels come first, since others need calls of their own for
        each channel. Then it counts whether the processor is left a clamp, and then how near they come.
        """
        finishes = {one.steps: one for instr in chip.instrs.values() for one in list_finishes(instr, chip)}
        usable = [one for one in finishes.values() if one.steps and not one.dtype.is_float]
        usable.sort(key=lambda one: len(self._list_rest(one.dtype, self._find_lift(one))))
        lifted = {lift: self._lift(lift) for lift in set(map(self._find_lift, usable))}
        for is_uniform, is_clamped in itertools.product((True, False), (False, True)):
            near = []
            for finish in usable:
                scalars = [name for name, operand in finish.operands.items() if not operand.shape]
                staircase = lifted[lift := self._find_lift(finish)]
                clamps = _list_clamps(finish.dtype, staircase.levels) if is_clamped else []
                if (is_clamped and not clamps) or not (is_uniform or (scalars and self.axes)):
                    continue
                whole = finish._replace(steps=(*_convert(I32, _find_input(finish)), *finish.steps, *clamps))
                whole = fitting.fix_term_shifts(whole, staircase, zero := _find_zero(staircase))
                fit = partial(fitting.fit, whole, zero=zero, uniform=scalars * is_uniform)
                if not _suits(fit(staircase.take_first(_FIRST_CHANNELS)), is_exact):
                    continue
                if (found := fit(staircase)) and not found.share:
                    yield whole, lift, found
                elif found and not is_exact:
                    near.append((whole, lift, found))
            yield from sorted(near, key=lambda one: one[2].share)

    def write(self, finish: Finish, lift: int, found: Fit) -> Node:
        numbers = {name: self._store(array) for name, array in found.scaling.numbers.items()}
        steps = [
            typed.replace_loads(step, lambda one: numbers.get(one.tensor.name, one)) for step in finish.steps
        ]
        return self.node.change(
            pipelines.join_steps([*steps, *self._list_rest(finish.dtype, lift)], self.sums)
        )

    def _store(self, column: np.ndarray) -> Expr:
        dtype = BY_LONG_NAME[column.dtype.name]
        if (column == column.flat[0]).all():
            return typed.make_number(column.flat[0], dtype)
        tensor = self.graph.new_tensor(self.axes.values(), dtype)
        self.graph.arrays[tensor.name] = column.reshape(tensor.shape)
        return Load(tensor, tuple(map(Affine.from_index, self.axes)))

    def _find_lift(self, finish: Finish) -> int:
        """What the unit's results are higher by, if its bytes have the other sign."""
        return int(finish.dtype.values.low - self.dtype.values.low) if finish.dtype in BYTES else 0

    def _lift(self, lift: int) -> Staircase:
        own = self.staircase.scaling
        steps = [*own.steps, *_convert(self.dtype, I32), typed.apply("+", pipelines.make_hole(I32), lift)]
        return replace(self.staircase, scaling=Scaling(steps, own.numbers))

    def _list_rest(self, dtype: DType, lift: int) -> list[Expr]:
        """From the unit's result on, without first steps that undo each other, as two changes of sign do."""
        back = [*_convert(dtype, I32), typed.apply("+", pipelines.make_hole(I32), -lift)]
        steps = [*(back if lift else _convert(dtype, I32)), *_convert(I32, self.dtype), *self.rest]
        values, start = np.array(self.staircase.levels) + lift, 0
        for count, step in enumerate(steps, 1):
            if len(typed.loads_in(step)) > 1 or typed.indices_in(step) or not constants.is_exact(step):
                break
            if typed.type_of(step) == dtype and (Scaling(steps[:count], {}).apply(values) == values).all():
                start = count
        return steps[start:]


def _read_layer(nodes: Sequence[Node], graph: Graph) -> _Layer | None:
    """The steps up to the first byte, if they rise with the sum, and read nothing else but constants."""
    if len(nodes) < 2 or nodes[0].dtype != I32 or any(nodes[0].tensor in node.sources for node in nodes[2:]):
        return None
    product, node = nodes[:2]
    sums = next(load for load in node.loads if load.tensor.name == product.name)
    value = typed.replace_loads(node.value, lambda one: pipelines.make_hole(I32) if one == sums else one)
    steps = pipelines.split_steps(value) or []
    count = next((at for at, step in enumerate(steps, 1) if typed.type_of(step) in BYTES), 0)
    sides = {at: side for at, step in enumerate(steps[:count]) if (side := pipelines.find_side(step))}
    read = {load.tensor.name for side in sides.values() for load in typed.loads_in(side)}
    is_constant = read <= graph.arrays.keys() and all(map(constants.is_exact, sides.values()))
    if not count or not is_constant or not all(map(is_understood, steps[:count])):
        return None
    axes = {axis: extent for axis, extent in node.axes.items() if axis in typed.indices_in(*sides.values())}
    numbers, own = {}, steps[:count]
    for at, side in sides.items():
        name = f"side{at}"
        numbers[name] = reference.compute(define(name, side, axes), graph.arrays).reshape(-1, 1)
        column = Load(Tensor(name, typed.type_of(side), ()), ())
        own[at] = expr.with_parts(own[at], (pipelines.find_hole(own[at]), column))
    ends = _bound_sums(product, sums, axes, graph)
    if prod(axes.values()) > _MOST_CHANNELS or np.abs(ends).max() > I32.largest:
        return None
    staircase = Staircase(Scaling(own, numbers), *(end.astype(np.int64) for end in ends))
    if not staircase.scaling.is_rising(staircase.ends):
        return None
    return _Layer(graph, node, sums, axes, staircase, steps[count:])


def _bound_sums(product: Node, sums: Load, axes: dict[str, int], graph: Graph) -> list[np.ndarray]:
    """The least and the greatest sum of each channel, as floats, from the weights where those are known."""
    factors = list(expr.parts(product.value)) if typed.operator_of(product.value) == "*" else [product.value]
    bare = list(map(typed.strip_widening, factors))
    weights = next((one for one in bare if isinstance(one, Load) and one.tensor.name in graph.arrays), None)
    ends = (astuple(typed.type_of(one).values) for one in bare if one is not weights)
    corners = [float(prod(corner)) for corner in itertools.product(*ends)]
    if weights is None:
        return [np.full((prod(axes.values()), 1), end(corners) * product.terms) for end in (min, max)]

    def add_up(clamp: str) -> np.ndarray:
        total = graph.extract(typed.apply(clamp, typed.cast(weights, typed.INDEX), 0), product, keep_sum=True)
        array, element = reference.compute(total, graph.arrays), product.at(sums.subscripts, total.element)
        if not typed.indices_in(element) <= axes.keys():
            return np.full((prod(axes.values()), 1), array.max() if clamp == "max" else array.min())
        return reference.compute(define("column", element, axes), {total.name: array}).reshape(-1, 1)

    low, high, positive, negative = min(0, *corners), max(0, *corners), add_up("max"), add_up("min")
    return [low * positive + high * negative, high * positive + low * negative]


def _suits(found: Fit | None, is_exact: bool) -> bool:
    return found is not None and not (is_exact and found.share)


def _list_clamps(dtype: DType, levels: range) -> list[Expr]:
    """Those that keep a type's values within the levels, as a ReLU does whose zero point isn't the least."""
    bounds = ("max", levels[0], dtype.values.low), ("min", levels[-1], dtype.values.high)
    hole = pipelines.make_hole(dtype)
    return [typed.apply(operator, hole, int(bound)) for operator, bound, end in bounds if bound != end]


def _find_zero(staircase: Staircase) -> int:
    """The zero point: a whole number added after the last scaling, or else what follows the last rounding."""
    scaling, steps = staircase.scaling, list(enumerate(staircase.scaling.steps, 1))
    scaled = [at for at, one in steps if ROLES.get(typed.operator_of(one)) in ("factor", "count")]
    added = np.unique(scaling.find_line(max(scaled, default=len(steps)))[1])
    if len(added) == 1 and added[0] % 1 == 0:
        return int(added[0])
    rounded = [at for at, one in steps if rounds(one)]
    return int(np.median(scaling.find_line(max([*scaled, *rounded], default=len(steps)))[1]))


def _find_input(finish: Finish) -> DType:
    return pipelines.find_hole(finish.steps[0]).tensor.dtype


def _convert(source: DType, target: DType) -> list[Expr]:
    return [] if source == target else [Cast(target, pipelines.make_hole(source), source)]
