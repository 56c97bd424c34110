"""A node and those fused after it as a workload, which the detector and the tuner take."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain
from math import isfinite

import numpy as np

import hwdesc
from hwdesc.detector import OPERATIONS, computes_on_results
from hwdesc.model import (
    DTYPES,
    Access,
    Affine,
    Apply,
    Cast,
    Chip,
    Combiner,
    Expr,
    Interval,
    Load,
    Number,
    Statement,
    Tensor,
    Workload,
    routes,
    subscripts,
    typed,
    untype,
)
from hwdesc.model.subscripts import NotAffine, View
from unicox.network import promises
from unicox.network.graph import Node

_WITH_NAN: Mapping[Combiner, Combiner] = {"maxnum=": "max=", "minnum=": "min="}


@dataclass(frozen=True, eq=False)
class Served:
    """The first node is the operation, and only the last is stored. `names` are the graph's.

    Where a unit requantizes, `off_by_one` is the share of values that it may put one step from the model's.
    The `original` is then the layer in the model's own arithmetic. A kernel within attention runs once for
    each of so many `bands`.
    """

    nodes: tuple[Node, ...]
    workload: Workload
    names: Mapping[str, str]
    off_by_one: float = 0
    original: "Served | None" = None
    bands: int | None = None

    def make_stand_in(self, in_integers: bool = False) -> Workload:
        """What is tuned: the operation, and a cast to the stored type in place of the epilogue.

        Layers that differ only in their epilogues share it, and so share their trials. It scales
        `in_integers` for a core whose floats may be slow.
        """
        operation, tensors = self.workload.statements[0], self.workload.tensors
        summed, stored = tensors[operation.target.tensor], self.workload.output.dtype
        used = {name: tensors[name] for name in (*operation.tensors_read, summed.name)}
        if stored.bits >= summed.dtype.bits or summed.dtype.is_float or stored.is_float:
            return Workload(self.workload.name, (operation,), used)
        # Low bits alone would hide a wrong correction, which is a multiple of 128.
        dtype = DTYPES["f32"]
        value: Expr = Apply("*", (Cast(dtype, operation.target), Number(1 / 64)))
        if in_integers and summed.dtype.name == "i32":
            dtype, value = (
                summed.dtype,
                Apply("rounding_high_multiply", (operation.target, Number(2**30 + 1))),
            )
            value = Apply("rounding_shift", (value, Number(5)))
        target, extents = Access("stored", operation.target.subscripts), operation.extents
        cast = Statement(
            target, "=", Cast(stored, value), dtype, {axis: extents[axis] for axis in operation.parallel}
        )
        return Workload(
            self.workload.name, (operation, cast), used | {"stored": Tensor("stored", stored, summed.shape)}
        )


def has_language_types(node: Node) -> bool:
    return all(tensor.dtype.name in DTYPES for tensor in (node.tensor, *node.sources))


def describe(group: Sequence[Node], arrays: Mapping[str, np.ndarray], chip: Chip) -> Served | None:
    """Returns `None` if the language can't say the operation.

    Tensors are named by their part, so that equal layers give equal workloads.
    """
    group = _keep_nan(group[0]), *group[1:]
    originals = {tensor.name: tensor for node in group for tensor in (*node.sources, node.tensor)}
    renamed = {name: replace(originals[name], name=f"x{number}") for number, name in enumerate(originals)}
    tensors = {
        own.name: _as_const(own, arrays[name], chip) if name in arrays else own
        for name, own in renamed.items()
    }
    sides = (originals.keys() & arrays.keys()) - {source.name for source in group[0].sources}
    for name in sides if sides and computes_on_results(chip) else ():  # a unit's operands must hold them
        low, high = arrays[name].min().item(), arrays[name].max().item()
        values = Interval(low, high) if isfinite(high - low) else None
        tensors[renamed[name].name] = replace(renamed[name], const=True, range=values)
    views: dict[str, View] = {}
    statements: list[Statement] = []
    for node in group:
        value = typed.replace_loads(node.value, lambda load: Load(renamed[load.tensor.name], load.subscripts))
        own, view = _split_axes(node.change(value, name=renamed[node.name].name), views)
        views[own.name], tensors[own.name] = view, replace(own.tensor, shape=tuple(chain.from_iterable(view)))
        if statements:
            statements.append(_use_accesses(own, views))
        elif operation := untype(own, tensors, views):
            statements.append(operation)
        elif any(instr.tables for instr in chip.instrs.values()):
            statements += _tabulate(own, tensors)
        if not statements:
            return None
    name = group[0].origins[0].name if group[0].origins else "copy"
    names = {own.name: name for name, own in renamed.items()}
    return Served(tuple(group), Workload(name, tuple(statements), tensors), names)


def _keep_nan(node: Node) -> Node:
    """An extreme that may pass over a NaN may as well keep it, as the language's do."""
    return replace(node, combiner=_WITH_NAN.get(node.combiner, node.combiner))


def _split_axes(node: Node, views: Mapping[str, View]) -> tuple[Node, View]:
    splits = subscripts.find_splits(node.loads, node.extents, views)
    view = subscripts.split_view(node.axes, splits)
    for split in splits:
        node = node.change(
            split.in_value(node.value), axes=split.in_axes(node.axes), summed=split.in_axes(node.summed)
        )
    return node, view


def _use_accesses(node: Node, views: Mapping[str, View]) -> Statement:
    """An epilogue stays typed. Its accesses show that it reads each result where that is written."""

    def to_access(load: Load) -> Expr:
        with suppress(NotAffine):
            return Access(load.tensor.name, subscripts.locate(load, node.extents, views))
        return load

    value = typed.replace_loads(node.value, to_access)
    return Statement(node.target, node.combiner, value, node.dtype, node.extents)


def _tabulate(node: Node, tensors: dict[str, Tensor]) -> list[Statement]:
    """A function of one byte as a table, which joins `tensors`, and a read of that. Other nodes give none."""
    varying = {load for load in node.loads if not tensors[load.tensor.name].const}
    if node.reduction or len(varying) != 1 or not has_language_types(node):
        return []
    [byte], entry = varying, Affine.from_index("entry")
    dtype = byte.tensor.dtype
    if dtype.is_float or dtype.bits > 8 or not subscripts.is_affine(byte, node.extents):
        return []
    low, table = int(dtype.values.low), Tensor("table", node.dtype, (1 << dtype.bits,))
    each = typed.cast(entry.plus(Affine((), low)), dtype)
    value = typed.replace_loads(node.value, lambda load: each if load == byte else load)
    if typed.indices_in(value) != set(entry.indices):
        return []
    tensors[table.name] = table
    at = Apply("+", (Access(byte.tensor.name, subscripts.locate(byte, node.extents, {})), Number(-low)))
    return [
        Statement(Access(table.name, (entry,)), "=", value, node.dtype, {str(entry): table.size}),
        Statement(node.target, "=", Load(table, (at if low else at.arguments[0],)), node.dtype, node.extents),
    ]


def _as_const(tensor: Tensor, array: np.ndarray, chip: Chip) -> Tensor:
    promise = promises.find_narrowest(array, promises.list_ranges(chip, tensor.dtype))
    return replace(tensor, const=True, range=promise, spread=promises.measure_spread(array, tensor, chip))


def explain_unserved(group: Sequence[Node], arrays: Mapping[str, np.ndarray], chip: Chip) -> str | None:
    """Why no instruction serves the first node, if none does. Only a product or a table repays a copy."""
    node = group[0]
    combiner = _keep_nan(node).combiner
    computing = [instr for instr in chip.instrs.values() if not routes.is_transfer(instr)]
    alike = {instr.name for instr in computing if instr.does.combiner == combiner}
    if not alike and not node.product:
        return f"no instruction {OPERATIONS[combiner]}"
    is_gather = isinstance(node.value, Load) and not node.value.is_table  # its subscripts may have operators
    is_move = combiner == "=" and (is_gather or not typed.operators_in(node.value)) and len(node.loads) < 2
    if is_move and alike and all(chip.instrs[name].placed for name in alike):
        return "it only moves values, which is faster on the processor"
    if not node.sources or (served := describe(group, arrays, chip)) is None:
        return "no instruction can describe its expression or types"
    return _explain(replace(served.workload, name=""), chip, frozenset(alike), node.product)


@lru_cache(maxsize=256)
def _explain(workload: Workload, chip: Chip, alike: frozenset[str], is_product: bool) -> str | None:
    """Equal layers are judged once."""
    verdicts = [one for one in hwdesc.detect(workload, chip) if one.instr in alike or is_product]
    repays = is_product or workload.operation.tables
    if any(v.applies and (repays or "pack" not in v.fixups or "stage" in v.fixups) for v in verdicts):
        return None
    if packing := [verdict.instr for verdict in verdicts if verdict.applies]:
        return f"`{packing[0]}` would need a packed copy, which costs more than it saves"
    return hwdesc.explain(workload, chip, verdicts)
