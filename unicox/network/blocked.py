"""Keeps weights narrow that floats multiply, if they have a scale for each block or fewer than 8 bits.

Otherwise their dequantization would be folded into a table of floats. A product becomes a kernel of
`unicox.schedule.panels`, on bytes if its other factor has bytes in the same blocks. A gather unpacks what it
picks.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from math import inf, prod
from typing import NamedTuple

import numpy as np
from tvm import tirx

from hwdesc import tir
from hwdesc.model import BY_LONG_NAME, Affine, Chip, DType, Expr, Instr, Load, Tensor, Workload, typed
from hwdesc.model.subscripts import Extents
from hwdesc.model.typed import apply, cast, type_of
from unicox.codegen.cpu.panels import Buffers, generate
from unicox.measure import nonfinite
from unicox.network import constants, dequantized, inlining, repeats
from unicox.network.dequantized import Blocks, Codes, Dequantized
from unicox.network.graph import Graph, Node, Opaque, define, find_factors
from unicox.network.grouping import Group, Rows
from unicox.network.scaled import F32, I8, I32, U8
from unicox.network.simplifying import simplify
from unicox.schedule import panels, plain
from unicox.schedule.panels import Panels, Product
from unicox.tuner.checking import find_nonfinite_fault


@dataclass(eq=False, kw_only=True)
class Blocked(Rows):
    """Its one node is the product of the model's own arrays. The kernel takes the `parameters` instead."""

    panels: Panels
    parameters: Sequence[Tensor | None]  # one for each of the `Buffers`

    @property
    def instr(self) -> Instr | None:
        return None if self.panels.instr.name == plain.NAME else self.panels.instr

    @property
    def workload(self) -> Workload:
        """What the instruction was matched with."""
        return self.panels.match.workload

    def write_function(self, threads: int, chip: Chip) -> tuple[tirx.PrimFunc, list[Tensor]]:
        sizes = tuple(one and (one.dtype, one.size) for one in self.parameters)
        return _write_function(self.panels, sizes, threads), [one for one in self.parameters if one]


class _Reading(NamedTuple):
    """A node's load of a dequantized constant. The `source` defines that in terms of arrays."""

    node: Node
    load: Load
    source: Node


class _Weights(NamedTuple):
    """The tables have a row for each column of the product. Without `zeros`, all blocks share `zero`."""

    blocks: Blocks
    codes: Codes
    scales: np.ndarray
    zeros: np.ndarray | None
    zero: int | DType


def keep(graph: Graph, chip: Chip) -> None:
    """A product becomes an opaque step, so that its operands stay row-major, until `open_steps`."""
    if any(reading.node.product for reading in _list_readings(graph)):
        repeats.drop(graph)
    nodes, changed = {node.name: node for node in graph.nodes}, dict[Node | Opaque, Sequence[Node | Opaque]]()
    for reading in _list_readings(graph):
        steps = _multiply(reading, graph, nodes, chip) if reading.node.product else _gather(reading, graph)
        changed |= {reading.node: steps} if steps else {}
    graph.keep([new for old in graph.steps for new in changed.get(old, [old])])


def open_steps(groups: Sequence[Group], reasons: dict[str, str]) -> list[Group]:
    """The groups with those steps' kernels. One that is plain code gets an entry among the `reasons`."""
    kernels = [getattr(group, "function", None) for group in groups]
    for kernel in (one for one in kernels if isinstance(one, Blocked) and not one.instr):
        reasons[kernel.main.name] = "no instruction multiplies its narrow weights in registers"
    return [one if isinstance(one, Blocked) else group for one, group in zip(kernels, groups, strict=True)]


@lru_cache(maxsize=64)
def _write_function(chosen: Panels, sizes: Sequence[tuple[DType, int] | None], threads: int) -> tirx.PrimFunc:
    buffers = [one and tir.nodes.buffer("tensor", tir.storage(one[0]), [one[1]]) for one in sizes]
    body = generate(chosen, Buffers(*buffers), threads)
    return tirx.PrimFunc([one for one in buffers if one is not None], body).with_attr("tirx.noalias", True)


def _list_readings(graph: Graph) -> Iterator[_Reading]:
    """Those of products and of gathers. A table counts as known however large it is."""
    known = constants.find_known(graph, most_points=inf)
    inner = {node.name: node for node in graph.nodes if node.name in known and not node.reduction}
    for node in (node for node in graph.nodes if node.name not in known):
        gathers = (load for load in node.loads if len(typed.loads_in(load)) > 1)
        for load in (node.product and find_factors(node.value)) or gathers:
            if not (source := inner.get(load.tensor.name)) or not source.dtype.is_float:
                continue
            while any(one.name in inner for one in source.sources):
                source = inlining.expand(source, inner)
            if dequantized.recognize(source.value) and all(
                one.name in graph.arrays for one in source.sources
            ):
                yield _Reading(node, load, source)


def _gather(reading: _Reading, graph: Graph) -> list[Node]:
    """The node, which now dequantizes just what it picks."""
    node, load, source = reading
    found = dequantized.recognize(source.value)
    assert found
    fields, bits, least = dequantized.read_codes(found.code, source.axes, graph.arrays)
    each, offset = 8 // bits, _flatten(source.axes)
    if fields.size <= each:
        return []
    fields = np.pad(fields.ravel(), (0, -fields.size % each))
    packed = _add_array(graph, np.bitwise_or.reduce([fields[at::each] << at * bits for at in range(each)]))
    shift = cast(apply("*", apply("mod", offset, each), bits), U8)
    field = apply("&", apply(">>", Load(packed, (apply("//", offset, each),)), shift), (1 << bits) - 1)
    code = cast(apply("+", cast(field, I32), least), type_of(found.code))
    value = typed.replace_loads(source.value, lambda one: code if one == found.code else one)
    return [inlining.expand(node, {load.tensor.name: source.change(value)})]


def _multiply(reading: _Reading, graph: Graph, nodes: dict[str, Node], chip: Chip) -> list[Node | Opaque]:
    """The product's step, with any copies around it. The weights must have one axis of each kind."""
    node, load, source = reading
    [x] = (one for one in find_factors(node.value) or [] if one != load)
    rows = {axis: extent for axis, extent in node.axes.items() if axis not in typed.indices_in(load)}
    columns = {axis: extent for axis, extent in node.axes.items() if axis not in rows}
    found = dequantized.recognize(simplify(source.at(load.subscripts), node.extents))
    is_plain = len(columns) == len(node.reduction) == 1 and typed.indices_in(x).isdisjoint(columns)
    weights = _read_weights(found, node, columns, graph) if found and is_plain and node.dtype == F32 else None
    if found is None or weights is None:
        return []
    blocks, (fields, bits, _), scales, zeros, zero = weights
    counts = prod(rows.values()), len(fields), blocks.count, blocks.length
    product = Product(*counts, bits, F32, BY_LONG_NAME[scales.dtype.name], zero)
    rounded = None if zero == F32 else _find_bytes(x, nodes, blocks)
    chosen = (rounded and panels.choose(replace(product, x=I8), chip)) or panels.choose(product, chip)
    if chosen is None or _loses_nan(chosen.instr, chip):
        return []
    steps: list[Node | Opaque] = []

    def store(value: Expr, axes: Extents) -> Load:
        """A row-major tensor of the value, which is a copy only if it must be."""
        axes = {axis: extent for axis, extent in (rows | dict(axes)).items() if extent > 1}
        if isinstance(value, Load) and _is_row_major(value, axes):
            return value
        steps.append(copy := define(graph.new_name(), value, axes, origins=node.origins[:1]))
        return copy.element

    factor: Expr
    if rounded and chosen.product.x == I8:
        given = store(rounded.code, {blocks.outer: blocks.count, blocks.inner: blocks.length})
        x_scales = store(rounded.scale, {blocks.outer: blocks.count})
        factor = blocks.join(apply("*", cast(given, F32), x_scales))
    else:
        factor = given = store(blocks.fill(cast(x, F32)), {blocks.term: blocks.count * blocks.length})
        x_scales = None
    name = node.name if node.parallel[-1] in columns else graph.new_name()
    whole = node.change(apply("*", factor, found.value), name=name, axes=rows | columns)
    whole = replace(whole, origins=tuple(dict.fromkeys((*node.origins, *source.origins))))
    packed = [None if one is None else _add_array(graph, one) for one in chosen.pack(fields, scales, zeros)]
    parameters = given.tensor, x_scales.tensor if x_scales else None, *packed, whole.tensor
    kernel = Blocked([whole], 0, {name}, panels=chosen, parameters=parameters)
    sources = *whole.sources, *filter(None, packed)
    steps.append(Opaque(kernel, sources, whole.results, whole.origins, "its weights stay narrow"))
    return steps if name == node.name else [*steps, node.change(whole.element, summed={})]


def _loses_nan(instr: Instr, chip: Chip) -> bool:
    """Only tuning would find that out otherwise. The product is then left to it."""
    is_suspect = instr.written.dtype.is_float and nonfinite.is_suspect((instr,))
    return is_suspect and find_nonfinite_fault(instr, chip) is not None


def _read_weights(found: Dequantized, product: Node, columns: Extents, graph: Graph) -> _Weights | None:
    """`None` for plain bytes, and where scaling a block's sum would not be scaling each of its terms."""
    if (blocks := dequantized.find_blocks(found, product)) is None:
        return None
    codes = dequantized.read_codes(found.code, {**columns, **product.summed}, graph.arrays)
    if codes.bits == U8.bits and blocks.count == 1:
        return None
    stored = typed.strip_widening(found.scale)
    scales, zeros = (
        dequantized.read_table(blocks.split(value), {**columns, blocks.outer: blocks.count}, graph.arrays)
        for value in (stored if type_of(stored).is_float else found.scale, cast(found.zero, F32))
    )
    zeros = zeros - np.float32(codes.least)
    if not (np.isfinite(scales).all() and np.isfinite(zeros).all()):
        return None
    if not np.array_equal(zeros, np.clip(zeros, 0, U8.values.high).round()):
        return _Weights(blocks, codes, scales, zeros, F32)
    if zeros.min() == zeros.max():
        return _Weights(blocks, codes, scales, None, int(zeros.min()))
    return _Weights(blocks, codes, scales, zeros.astype(np.uint8), U8)


def _find_bytes(x: Load, nodes: dict[str, Node], blocks: Blocks) -> Dequantized | None:
    """The other factor, if it is signed bytes with no zero point and with one scale in each block."""
    if (source := nodes.get(x.tensor.name)) is None or source.reduction or blocks.missing:
        return None
    found = dequantized.recognize(blocks.split(source.at(x.subscripts)))
    if found is None or type_of(found.code) != I8 or typed.number_of(found.zero) != 0:
        return None
    return None if blocks.inner in typed.indices_in(found.scale) else found


def _flatten(axes: Extents) -> Affine:
    """The offset of an element of a row-major tensor with these axes."""
    extents = list(axes.values())
    return Affine(tuple((axis, prod(extents[at + 1 :])) for at, axis in enumerate(axes)))


def _is_row_major(load: Load, axes: Extents) -> bool:
    """Whether it reads its whole tensor in the order of these axes."""
    offset = constants.locate(load)
    is_whole = load.tensor.size == prod(axes.values())
    return is_whole and offset is not None and offset.plus(_flatten(axes), -1) == Affine()


def _add_array(graph: Graph, array: np.ndarray) -> Tensor:
    tensor = graph.new_tensor([array.size], BY_LONG_NAME[array.dtype.name])
    graph.arrays[tensor.name] = array.reshape(tensor.shape)
    return tensor
