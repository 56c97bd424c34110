"""Cuts attention into bands of rows, so that only one band of scores is ever held.

A band is a small graph of its own, on moving views of the chain's tensors, and is dealt out to kernels as any
other. It holds whole rows, so it does the arithmetic of the unfused nodes, NaN and all. Where a head has
several bands, its keys and values are const to their kernels, which so pack them once for each head.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from math import prod

from hwdesc.model import Affine, Chip, Expr, Load, Tensor, ceil_div, expr, typed
from unicox.codegen.cpu.chaining import Cut, View
from unicox.network import attention, grouping
from unicox.network.attention import Chain
from unicox.network.graph import Graph, Node, Port
from unicox.network.grouping import Banded, Rows
from unicox.network.requantizing import Mode
from unicox.network.served import Served
from unicox.schedule.bands import allow_scratch
from unicox.schedule.figures import Figures, is_small

_SHARE_OF_A_CACHE = 1 / 8  # for one band of scores, beside its weights, the keys and the values
_USUAL_HEIGHTS = 4, 6  # the rows of a block of vectors
_FEWEST_BLOCKS = 4  # that share a pass over the keys
_ROWS_TO_START_A_BAND = 1
_LEAST_TERMS_A_ROW = 12  # for each row of a head, at which adding up lanes costs less than transposing keys


def fuse_attention(
    graph: Graph, chip: Chip, mode: Mode, threads: int, frugal: bool
) -> tuple[list[Banded], dict[str, str]]:
    """A group for each attention, and why no instruction serves a node of one."""
    groups, reasons = [], dict[str, str]()
    for chain in attention.find_chains(graph):
        cut, nodes = _cut(chain, _choose_lengths(chain, chip, threads, frugal), graph, chip)
        result = Port("band", nodes[-1].shape, nodes[-1].tensor)
        band = replace(graph, inputs=[], outputs=[result], checks={}, steps=[*nodes], arrays={})
        parts, own = grouping.group_nodes(band, chip, mode)
        if any(isinstance(part, Served) and part.original for part in parts):
            continue  # tuning may yet choose between two forms of it
        steady, kernels = _find_steady(cut, nodes) if cut.per_head > 1 else (), list[Served | Rows]()
        for part in parts:
            if isinstance(part, Served):
                kernels.append(_mark_const(part, () if _has_encodings(chip) else steady, cut))
            elif isinstance(part, Rows):
                kernels += _split_steady(part, steady)
        groups.append(Banded(chain.nodes, cut, tuple(kernels)))
        reasons |= own
    return groups, reasons


def _choose_lengths(chain: Chain, chip: Chip, threads: int, frugal: bool) -> dict[str, int]:
    """One head, and the rows with which the busiest thread computes least, of those that have room."""
    tiles = (instr.written.shape for instr in chip.instrs.values() if instr.does.reduction)
    heights = {shape[0] for shape in tiles if len(shape) > 1} or set(_USUAL_HEIGHTS)
    most = _count_most_rows(chain, chip, max(heights), frugal)
    options, lengths = [], dict.fromkeys(chain.rows, 1)
    for axis in (axis for axis in reversed([*chain.rows]) if axis not in chain.heads):
        longest = min(chain.rows[axis], most // prod(lengths.values()))
        options += [lengths | {axis: length} for length in range(2, longest + 1)]
        if longest < chain.rows[axis]:
            break
        lengths = lengths | {axis: longest}

    def count_rows(option: Mapping[str, int]) -> float:
        bands = prod(ceil_div(chain.rows[axis], length) for axis, length in option.items())
        padded = sum(ceil_div(prod(option.values()), height) * height for height in heights) / len(heights)
        return ceil_div(bands, threads) * (padded + _ROWS_TO_START_A_BAND)

    return min([*reversed(options), lengths], key=count_rows)


def _count_most_rows(chain: Chain, chip: Chip, height: int, frugal: bool) -> int:
    """As many as fit a share of a private cache or, if `frugal`, add little to the arena."""
    row = max(node.tensor.bytes for node in chain.nodes if node.product) // prod(chain.rows.values())
    if frugal:
        room = allow_scratch(sum(tensor.bytes for tensor in grouping.find_sources(chain.nodes)))
        is_unit = any(instr.placed for instr in chip.instrs.values()) and not is_small(chip)
        return max(room // row, height * (_FEWEST_BLOCKS if is_unit else 1))
    private = [level.size for level in Figures.from_chip(chip).levels[:-1] if level.per_core]
    fitting = int(max(private, default=0) * _SHARE_OF_A_CACHE // row)
    return max(fitting, _FEWEST_BLOCKS * max(height, *_USUAL_HEIGHTS))


def _cut(chain: Chain, lengths: Mapping[str, int], graph: Graph, chip: Chip) -> tuple[Cut, list[Node]]:
    """The nodes of one band. An index that no view can move is counted from the band's origin."""
    cut = [axis for axis, length in lengths.items() if length < chain.rows[axis]]
    origins = {axis: graph.new_tensor((), typed.INDEX) for axis in cut}
    single = {axis: Affine() for axis, length in lengths.items() if length == 1}
    own: dict[str, tuple[Tensor, list[int]]] = {}
    views: dict[View, str] = {}
    nodes: list[Node] = []
    rows = prod(extent for axis, extent in chain.rows.items() if axis not in chain.heads)

    def restate(part: Expr, extents: Mapping[str, int]) -> Expr:
        if isinstance(part, Load) and part.tensor.name in own:
            tensor, kept = own[part.tensor.name]
            return Load(tensor, tuple(part.subscripts[at] for at in kept))
        if isinstance(part, Load) and not part.values and starts_inside(part):
            return move(part, extents)
        if isinstance(part, Affine):
            starts = {axis: Load(origins[axis], ()) for axis in part.indices if axis in origins}
            places = {
                axis: typed.apply("+", start, Affine.from_index(axis)) for axis, start in starts.items()
            }
            return typed.replace_indices(part, places)
        return expr.with_parts(part, tuple(restate(one, extents) for one in expr.parts(part)))

    def starts_inside(load: Load) -> bool:
        """Whether each band's view would, as a pointer must."""
        steps = load.tensor.steps(load.whole)
        moves = [steps.get(axis, 0) * (chain.rows[axis] - lengths[axis]) for axis in cut]
        return min(moves, default=0) >= 0 and sum(moves) < load.tensor.size

    def move(load: Load, extents: Mapping[str, int]) -> Load:
        steps = load.tensor.steps(load.whole)
        view = View(load.tensor, tuple((axis, steps[axis]) for axis in cut if steps.get(axis)))
        if not view.steps:
            return load
        places = [one.substitute(single) for one in load.whole.subscripts]
        while places[:1] == [Affine()]:
            del places[0]
        shape = list(load.tensor.shape[len(load.subscripts) - len(places) :])
        shape[:1] = [min(shape[0], max(one.span(extents)[1] + 1, 2)) for one in places[:1]]
        name = views.setdefault(
            view._replace(tensor=replace(load.tensor, shape=tuple(shape))), graph.new_name()
        )
        return Load(Tensor(name, load.tensor.dtype, tuple(shape)), tuple(places))

    for node in chain.nodes:
        extents = {axis: lengths.get(axis, extent) for axis, extent in node.extents.items()}
        axes = {axis: extents[axis] for axis in node.parallel if axis not in single}
        part = node.change(typed.replace_indices(restate(node.value, extents), single), axes=axes)
        is_few = node is not chain.nodes[-1] and node.product and rows * _LEAST_TERMS_A_ROW <= node.terms
        nodes += _sum_across_lanes(part, chip, graph) if is_few else [part]
        own[node.name] = nodes[-1].tensor, [node.parallel.index(axis) for axis in axes]
    last = chain.nodes[-1]
    steps = last.tensor.steps(last.target)
    views[View(nodes[-1].tensor, tuple((axis, steps[axis]) for axis in cut))] = last.name
    read = {source.name for node in nodes for source in node.sources}
    used = {tensor.name: axis for axis, tensor in origins.items() if tensor.name in read}
    by_name = {name: view for view, name in views.items()}
    return Cut(chain.rows, lengths, frozenset(chain.heads), by_name, used), nodes


def _sum_across_lanes(product: Node, chip: Chip, graph: Graph) -> list[Node]:
    """A sum in each lane of a multiply-add, and then the sum of the lanes, so that no keys are transposed."""
    lanewise = (one for one in chip.instrs.values() if one.does.combiner == "+=" and not one.does.reduction)
    lanes = max((one.written.size for one in lanewise if one.written.dtype == product.dtype), default=1)
    (*others, (axis, extent)), lane = product.summed.items(), {"sum lane": lanes}
    is_along = all(load.tensor.steps(load.whole).get(axis) == 1 for load in product.loads)
    if others or not is_along or extent % lanes or not 1 < lanes < extent:
        return [product]
    value = typed.replace_indices(product.value, {axis: Affine(((axis, lanes), ("sum lane", 1)))})
    sums = product.change(value, axes={**product.axes, **lane}, summed={axis: extent // lanes})
    total = sums.change(sums.element, name=graph.new_name(), axes=product.axes, summed=lane)
    return [sums, replace(total, product=False)]


def _find_steady(cut: Cut, nodes: Collection[Node]) -> set[str]:
    """The tensors that are the same for all the bands of a head."""
    steady = {source.name for source in grouping.find_sources([*nodes]) if cut.is_steady(source.name)}
    for node in nodes:
        steady |= {node.name} if steady.issuperset(source.name for source in node.sources) else set()
    return steady


def _has_encodings(chip: Chip) -> bool:
    """Its encoders would take const keys, but run only while compiling."""
    return any(operand.encoding for instr in chip.instrs.values() for operand in instr.operands)


def _split_steady(rows: Rows, steady: Collection[str]) -> list[Rows]:
    """The nodes that run once for each head, and then the others."""
    first, last = ([node for node in rows.nodes if (node.name in steady) == own] for own in (True, False))
    stored = rows.stored | {tensor.name for tensor in grouping.find_sources(last)}
    return [Rows(own, rows.depth, stored & {node.name for node in own}) for own in (first, last) if own]


def _mark_const(kernel: Served, steady: Collection[str], cut: Cut) -> Served:
    workload = kernel.workload
    const = {name for name in workload.statements[0].tensors_read if kernel.names.get(name) in steady}
    tensors = {name: replace(one, const=name in const) for name, one in workload.tensors.items()}
    return replace(kernel, workload=replace(workload, tensors=tensors), bands=cut.count)
