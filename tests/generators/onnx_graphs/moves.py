"""Recipes for operators that move, select or make elements, and for control by shapes."""

import math

import numpy as np
import onnx
from generators.onnx_graphs.draft import RECIPES, code_of, exists, recipe, relative, summed
from generators.onnx_graphs.values import TYPES, Range, coarseness, draw_array, is_float, require
from onnx import helper, numpy_helper


def add_with_list(d, x, name, entries, attributes=None, **options):
    """Adds a node with a list that is an attribute in old opsets, and an operand in new ones."""
    if entries is not None and d.has(name):
        return d.add([x], {name: entries, **(attributes or {})}, **options)
    return d.add([x, None if entries is None else d.constant(entries)], attributes, **options)


def _draw_indices(d, extent, shape):
    return d.rng.integers(-extent if d.opset >= 11 and d.chance(0.5) else 0, extent, shape)


def _cut(d, extent, parts):
    ends = sorted(d.between(0, extent) for _ in range(parts - 1))
    return np.diff([0, *ends, extent]).tolist()


@recipe("Reshape", turns=2)
def reshape(d):
    x, shape = d.main(empty=True), []
    rest = x.value.size or 6
    for _ in range(d.between(0, 3)):
        shape.append(d.pick(*(n for n in range(1, rest + 1) if rest % n == 0)))
        rest //= shape[-1]
    shape += [rest] if shape or rest > 1 or d.chance(0.5) else []
    if not x.value.size:
        require(d.has("allowzero"))
        return d.add([x, d.constant([*shape, 0])], {"allowzero": 1})
    if d.has("shape"):
        require(shape)
        return d.add([x], {"shape": shape}, meaning=lambda a: a.reshape(shape))
    spelt = [0 if x.shape[at : at + 1] == (n,) and d.chance(0.5) else n for at, n in enumerate(shape)]
    if shape and d.chance(0.5):
        spelt[d.random.randrange(len(shape))] = -1
    return d.add([x, d.constant(spelt)])


@recipe("Flatten")
def flatten(d):
    x = d.main((1, 5), empty=True)
    return d.add([x], d.some(axis=d.pick(d.axis(x.rank), d.axis(x.rank), x.rank)))


@recipe("Squeeze")
def squeeze(d):
    x = d.main((1, 5), empty=True)
    ones = [d.spell_axis(at, x.rank) for at, extent in enumerate(x.shape) if extent == 1]
    require(ones)
    return add_with_list(
        d, x, "axes", d.random.sample(ones, d.between(1, len(ones))) if d.chance(0.8) else None
    )


@recipe("Unsqueeze")
def unsqueeze(d):
    x, count = d.main(empty=True), d.between(1, 3)
    axes = d.random.sample(range(x.rank + count), count)
    return add_with_list(d, x, "axes", [d.spell_axis(at, x.rank + count) for at in axes])


@recipe("Transpose", turns=2)
def transpose(d):
    x = d.main((1, 5), empty=True)
    return d.add([x], d.some(perm=d.random.sample(range(x.rank), x.rank)))


@recipe("Expand")
def expand(d):
    x = d.main(empty=True)
    shape = [d.pick(1, 3, 4) if extent == 1 else extent for extent in x.shape]
    return d.add([x, d.constant(d.narrower([d.pick(1, 2), *shape]))])


@recipe("Tile")
def tile(d):
    x = d.main((1, 4), empty=True)
    return d.add([x, d.constant([d.pick(1, 1, 1, 2, 2, 2, 3, 3, 3, 0) for _ in x.shape])])


@recipe("Concat", turns=2)
def concat(d):
    x = d.main((1, 4), empty=True)
    axis, parts = d.axis(x.rank), [x] * d.pick(1, 1, 2)
    for _ in range(d.between(0, 3)):
        shape = list(x.shape)
        shape[axis] = d.pick(0, 1, 2, 3, 8)
        parts.insert(d.between(0, len(parts)), d.operand(shape, x.dtype))
    return d.add(parts, {"axis": axis})


@recipe("Split")
def split(d):
    x, count = d.main((1, 4)), d.between(1, 4)
    axis = d.axis(x.rank)
    extent, attributes = x.shape[axis], {"axis": axis} if axis or d.opset < 2 else {}
    if d.chance(0.5):
        return add_with_list(d, x, "split", _cut(d, extent, count), attributes, count=count)
    if d.has("num_outputs"):
        require(math.ceil(extent / count) * (count - 1) < extent)
        return d.add([x], attributes | {"num_outputs": count}, count=count)
    require(extent % count == 0)
    return d.add([x], attributes, count=count)


@recipe("Slice", turns=2)
def slice_(d):
    x, dtype = d.main((1, 4), empty=True), d.pick("int64", "int64", "int32")
    axes = d.axes(x.rank) if d.chance(0.7) else None
    far, starts, ends, steps = np.iinfo(dtype).max, [], [], []
    for axis in axes or range(d.between(1, x.rank)):
        extent, step = x.shape[axis], d.pick(1, 1, 1, 2, 3, -1, -2) if d.opset >= 10 else 1
        low, high = sorted(d.between(0, extent) for _ in range(2))
        low, high = (
            d.pick(low, low, low - extent, -extent - 2, -far),
            d.pick(high + 1, high - extent - 1, far),
        )
        starts.append(low if step > 0 else high)
        ends.append(high if step > 0 else low)
        steps.append(step)
    if d.has("starts"):
        return d.add([x], {"starts": starts, "ends": ends} | ({"axes": axes} if axes else {}))
    lists = starts, ends, axes, steps if set(steps) != {1} or d.chance(0.5) else None
    return d.add([x, *(entries and d.constant(entries, dtype) for entries in lists)])


@recipe("Pad", turns=2)
def pad(d):
    mode = d.pick("constant", "constant", "reflect", "edge", *["wrap"] * (d.opset >= 19))
    x = d.main((1, 4), empty=mode == "constant")
    axes = d.axes(x.rank) if d.opset >= 18 and d.chance(0.5) else None
    extents = [x.shape[axis] for axis in axes or range(x.rank)] * 2
    crops = mode == "constant" and d.opset >= 2 and d.chance(0.3)
    pads = [
        d.between(-((n - 1) // 2) if crops and n else 0, min(n - 1, 3) if mode == "reflect" else 3)
        for n in extents
    ]
    attributes = {"mode": mode} if mode != "constant" else d.some(mode=mode, value=1.5)
    if d.has("paddings"):
        widths, fill = np.reshape(pads, (2, -1)).T, {"constant_values": attributes.get("value", 0)}
        options = fill if mode == "constant" else {}
        return d.add(
            [x], {"paddings": pads, **attributes}, meaning=lambda a: np.pad(a, widths, mode, **options)
        )
    if d.has("pads"):
        return d.add([x], {"pads": pads, **attributes})
    fill = d.operand((), x.dtype) if mode == "constant" and d.chance(0.6) else None
    return d.add([x, d.constant(pads), fill, axes and d.constant(axes)], attributes)


@recipe("CenterCropPad")
def center_crop_pad(d):
    x = d.main((1, 4))
    attributes = d.some(axes=d.axes(x.rank))
    sizes = [max(1, x.shape[axis] + d.between(-3, 3)) for axis in attributes.get("axes", range(x.rank))]
    return d.add([x, d.constant(sizes)], attributes)


@recipe("DepthToSpace SpaceToDepth")
def blocks(d):
    size, (n, c, h, w) = d.pick(1, 2, 2, 3), (d.between(1, 3) for _ in range(4))
    spreads = d.kind == "DepthToSpace"
    x = d.main((4, 4), shape=(n, c * size**2, h, w) if spreads else (n, c, h * size, w * size))
    require(x.shape[1] % size**2 == 0 if spreads else x.shape[2] % size == x.shape[3] % size == 0)
    return d.add([x], {"blocksize": size} | d.some(mode=d.pick("DCR", "CRD")))


@recipe("Trilu")
def triangle(d):
    x = d.main((2, 4), empty=True)
    diagonal = d.given(d.between(-5, 5), "int64") if d.chance(0.7) else None
    return d.add([x, diagonal], d.some(upper=d.pick(0, 1)))


@recipe("Gather", turns=2)
def gather(d):
    x = d.main((1, 3))
    attributes = d.some(axis=d.axis(x.rank))
    indices = _draw_indices(d, x.shape[attributes.get("axis", 0)], d.shape(0, 2, empty=True))
    require(indices.size < 50)
    return d.add([x, d.given(indices, d.pick("int64", "int32"))], attributes)


@recipe("GatherElements")
def gather_elements(d):
    x = d.main((1, 4))
    axis, shape = d.axis(x.rank), [d.pick(n, d.between(1, n)) for n in x.shape]
    shape[axis] = d.between(1, 5)
    indices = d.given(_draw_indices(d, x.shape[axis], shape), d.pick("int64", "int32"))
    return d.add([x, indices], {"axis": axis} if axis else {})


@recipe("GatherND")
def gather_nd(d):
    x = d.main((1, 4))
    attributes = d.some(batch_dims=d.between(0, x.rank - 1))
    batch = attributes.get("batch_dims", 0)
    shape = (*x.shape[:batch], *(d.between(1, 3) for _ in range(d.between(0, 2))))
    columns = [_draw_indices(d, n, shape) for n in x.shape[batch : d.between(batch + 1, x.rank)]]
    return d.add([x, d.given(np.stack(columns, -1), d.pick(*d.types(1)))], attributes)


def _draw_reduction(d):
    names = ["add", "mul"] + ["max", "min"] * (d.opset >= 18) + ["mean"] * (d.opset >= 29)
    return d.some(reduction=d.pick("none", *names)).get("reduction", "none")


def _add_scatter(d, x, indices, shape, reduction, attributes):
    values = {"none": Range.ANY, "max": Range.ANY, "min": Range.ANY}.get(reduction, Range.SMALL)
    require(reduction == "none" or x.dtype != "bool")
    operands = [x, d.given(indices, d.pick(*d.types(1))), d.operand(shape, x.dtype, values)]
    # Floats of 16 bits may round at each update.
    steps = 6 * coarseness(x.dtype)
    attributes |= {} if reduction == "none" else {"reduction": reduction}
    return d.add(operands, attributes, None if values == Range.ANY else summed(steps))


@recipe("Scatter ScatterElements")
def scatter_elements(d):
    reduction = _draw_reduction(d)
    x = d.main((1, 3), Range.SMALL if reduction in ("add", "mul", "mean") else Range.ANY)
    axis, shape = d.axis(x.rank), [d.between(1, n) for n in x.shape]
    extent = x.shape[axis]
    shape[axis] = min(shape[axis], 4)
    if reduction == "none":  # the order of updates is open, so no two may meet
        order = d.rng.random([extent if at == axis % x.rank else n for at, n in enumerate(shape)])
        indices = order.argsort(axis).take(range(shape[axis]), axis) - extent * (
            d.opset >= 11 and d.chance(0.3)
        )
    else:
        indices = _draw_indices(d, extent, shape)
    return _add_scatter(d, x, indices, shape, reduction, {"axis": axis} if axis else {})


@recipe("ScatterND")
def scatter_nd(d):
    reduction = _draw_reduction(d)
    x = d.main((1, 4), Range.SMALL if reduction in ("add", "mul", "mean") else Range.ANY)
    depth, shape = d.between(1, x.rank), d.pick((1,), (3,), (2, 2))
    places = math.prod(x.shape[:depth])
    require(places >= math.prod(shape))
    flat = d.rng.choice(places, shape, replace=reduction != "none")
    indices = np.stack(np.unravel_index(flat, x.shape[:depth]), -1) - np.array(x.shape[:depth]) * d.chance(
        0.3
    )
    return _add_scatter(d, x, indices, shape + x.shape[depth:], reduction, {})


@recipe("TensorScatter")
def tensor_scatter(d):
    cache, attributes = d.main((2, 4)), d.some(mode=d.pick("linear", "circular"))
    axis = d.between(1, cache.rank - 1)
    attributes |= {} if axis == cache.rank - 2 else {"axis": d.spell_axis(axis, cache.rank)}
    extent, count = cache.shape[axis], d.between(1, cache.shape[axis])
    last = 3 * extent if attributes.get("mode") == "circular" else extent - count
    starts = d.given(d.rng.integers(0, last + 1, cache.shape[0])) if d.chance(0.8) else None
    rows = d.operand((*cache.shape[:axis], count, *cache.shape[axis + 1 :]), cache.dtype)
    return d.add([cache, rows, starts], attributes)


@recipe("OneHot")
def one_hot(d):
    require(d.last is None)
    depth, dtype, shape = d.between(1, 6), d.dtype(d.types()), d.shape(1, 3)
    indices = d.rng.integers(0 if d.opset < 11 or dtype[0] == "u" else -depth - 2, depth + 2, shape)
    depth = d.constant(d.pick(depth, [depth]), d.dtype(d.types(1)))
    operands = [d.given(indices, dtype), depth, values := d.operand((2,), d.dtype(d.types(2)))]
    return d.add(operands, d.some(axis=d.axis(len(shape) + 1)), types=[values.dtype])


@recipe("Shape Size")
def measure(d):
    x = d.main(empty=True)
    return d.add([x], d.some(start=d.between(-5, 3), end=d.between(-3, 5)))


@recipe("EyeLike")
def eye(d):
    x = d.main((2, 2))
    dtype, attributes = d.pick(x.dtype, d.pick(*d.types())), d.some(k=d.between(-3, 3))
    identity = np.eye(*x.shape, attributes.get("k", 0))
    attributes |= {"dtype": code_of(dtype)} if dtype != x.dtype else {}
    return d.add([x], attributes, meaning=lambda _: identity, types=[dtype])


@recipe("Constant")
def constant(d):
    require(d.last is None)
    dtype = d.dtype([name for name in TYPES if name != "bfloat16" and (d.opset >= 9 or is_float(name))])
    array = draw_array(d.rng, d.shape(), dtype, Range.ANY)
    attributes = {"value": numpy_helper.from_array(array)}
    if d.has("value_ints") and array.ndim < 2 and dtype in ("float32", "int64"):
        attributes = {f"value_{dtype[:-2]}{'s' * array.ndim}": array.tolist()}
    return d.add([], attributes, meaning=lambda: array)


@recipe("ConstantOfShape")
def constant_of_shape(d):
    [shape] = d.add([d.main(types=d.pick(["float32"], ["int32"]), empty=True)], kind="Shape")
    fill = draw_array(d.rng, (1,), d.dtype([name for name in TYPES if name != "bfloat16"]), Range.ANY)
    return d.add([shape], d.some(value=numpy_helper.from_array(fill)))


@recipe("Range")
def range_(d):
    require(d.last is None)
    dtype = d.dtype(d.types())
    unit = d.pick(1, 0.25) if is_float(dtype) else 1
    numbers = d.between(-9, 9), d.between(-20, 20), d.pick(1, 2, 3, -1, -4)
    return d.add([d.constant(unit * number, dtype) for number in numbers], slack=relative(1))


def _follow(d, name, tensor):
    return d.record(name, tensor.value, tensor.bound)


@recipe("ConcatFromSequence SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert")
@recipe("SequenceLength SplitToSequence")
def sequence(d):
    """Makes a sequence, changes it and reads it. A Python list follows the steps."""
    x = d.main((1, 3), types=[name for name in TYPES if name != "bfloat16"], exact=True)

    def choose(*kinds):
        return d.kind if d.kind in kinds else d.pick(*kinds)

    axis = d.axis(x.rank)
    match first := choose("SequenceConstruct", "SequenceEmpty", "SplitToSequence"):
        case "SequenceConstruct":
            parts = [x, *(d.operand(x.shape, x.dtype) for _ in range(d.between(0, 2)))]
            [name], arrays = d.emit(first, [part.name for part in parts]), [part.value for part in parts]
        case "SequenceEmpty":
            [name] = d.emit(first, [], {"dtype": code_of(x.dtype)})
            [name], arrays = d.emit("SequenceInsert", [name, x.name]), [x.value]
        case "SplitToSequence":
            extent, keeps = x.shape[axis], d.pick(0, 1)
            lengths = d.pick(None, d.between(1, extent), _cut(d, extent, 2))
            require(extent < 10)
            ends = lengths[:1] if isinstance(lengths, list) else range(lengths or 1, extent, lengths or 1)
            operands = [x.name] + ([d.constant(lengths).name] if lengths else [])
            [name] = d.emit(first, operands, {"axis": axis, "keepdims": keeps})
            arrays = [a if keeps or lengths else a.squeeze(axis) for a in np.split(x.value, ends, axis)]
    change = choose("SequenceErase", "SequenceInsert", None)
    at = d.pick(None, d.between(-len(arrays), len(arrays) - 1))
    position = [] if at is None else [d.constant(at).name]
    if change == "SequenceInsert":
        new = d.operand(arrays[0].shape, x.dtype)
        [name] = d.emit(change, [name, new.name, *position])
        arrays.insert(len(arrays) if at is None else at, new.value)
    elif change:
        require(len(arrays) > 1)
        [name] = d.emit(change, [name, *position])
        arrays.pop(-1 if at is None else at)
    match last := choose("ConcatFromSequence", "SequenceAt", "SequenceLength"):
        case "SequenceLength":
            return [d.record(*d.emit(last, [name]), np.int64(len(arrays)))]
        case "SequenceAt":
            at = d.between(-len(arrays), len(arrays) - 1)
            return [d.record(*d.emit(last, [name, d.constant(at).name]), arrays[at])]
    stacks = len({array.shape for array in arrays}) == 1 and (d.chance(0.5) or arrays[0].ndim < x.rank)
    joined = (np.stack if stacks else np.concatenate)(arrays, axis)
    return [d.record(*d.emit(last, [name], {"axis": axis, "new_axis": int(stacks)}), joined)]


@recipe("Optional OptionalGetElement OptionalHasElement")
def optional(d):
    x = d.main(types=[name for name in TYPES if name != "bfloat16"])
    asks = d.kind == "OptionalHasElement" or (d.kind == "Optional" and d.chance(0.3))
    if asks and d.chance(0.4):
        nothing = d.emit("Optional", [], {"type": helper.make_tensor_type_proto(code_of(x.dtype), x.shape)})
        return [d.record(*d.emit("OptionalHasElement", nothing), False)]
    is_bare = d.opset >= 18 and d.kind != "Optional" and d.chance(0.3)
    held = [x.name] if is_bare else d.emit("Optional", [x.name])
    if asks:
        return [d.record(*d.emit("OptionalHasElement", held), True)]
    return [_follow(d, *d.emit("OptionalGetElement", held), x)]


@recipe("If", turns=2)
def branch(d):
    """The condition compares an extent. Each branch is any recipe, on a tensor of the graph around it."""
    x = d.main((1, 4), types=["float32", "int32"], empty=True)
    [shape] = d.add([x], kind="Shape")
    [extent] = d.add([shape, d.constant(d.axis(x.rank))], kind="Gather")
    limit = d.constant(int(extent.value) + d.pick(-1, 0, 0, 1))
    kind = d.pick("Equal", "Greater", "Less") if d.opset >= 9 else "Equal"
    [condition] = d.add([extent, limit], kind=kind)
    graphs, results = {}, {}
    for side in ("then_branch", "else_branch"):
        first, known, weights, d.last = len(d.nodes), len(d.tensors), set(d.weights), x
        made = d.attempt(d.pick(*(kind for kind in RECIPES if exists(kind, d.opset))))
        require(made and made[0].dtype == x.dtype and (d.opset >= 11 or made[0].shape == x.shape))
        own = [numpy_helper.from_array(d.weights.pop(n), n) for n in list(d.weights) if n not in weights]
        graphs[side] = helper.make_graph(
            d.nodes[first:], side, [], [onnx.ValueInfoProto(name=made[0].name)], own
        )
        results[side] = made[0]
        del d.nodes[first:], d.tensors[known:]
    taken = results["then_branch" if condition.value else "else_branch"]
    return [_follow(d, *d.emit("If", [condition.name], graphs), taken)]
