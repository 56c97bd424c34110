"""Draws a workload: an operation, with stages before and after it. Then draws its inputs."""

from math import inf, nan, prod

import numpy as np
from generators.staged_workloads.model import (
    COMPARISONS,
    FLOATS,
    HIGH_MULTIPLIES,
    SHIFTS,
    TYPES,
    WIDE_TYPES,
    Call,
    Read,
    Statement,
    Subscript,
    Tensor,
    Workload,
    limits,
    statement_type,
    widen_by_casts,
)

_MOST_POINTS = 60_000
_EXTENTS = 1, 2, 3, 4, 5, 7, 8, 9, 13, 16, 17, 24, 33, 70
_USUAL_TYPES = [  # of two factors and their sum
    *(("u8", "i8", "i32"), ("i8", "i8", "i32"), ("u8", "u8", "i32"), ("i16", "i8", "i32")),
    *(("f32", "f32", "f32"), ("f32", "f32", "f32"), ("bf16", "bf16", "f32"), ("f16", "i8", "f32")),
]


def draw_workload(draw):
    while True:
        workload = _Drawer(draw).draw_statements()
        loops = (statement.parallel + statement.reduced for statement in workload.statements)
        if all(prod(map(workload.extents.get, indices)) <= _MOST_POINTS for indices in loops):
            return workload


def draw_inputs(workload, random):
    """Small floats keep sums exact. A few elements are extreme, so that most results stay ordinary."""
    inputs, has_extremes = {}, random.random() < 0.7
    for tensor in workload.inputs:
        low, high = tensor.range or limits(tensor.dtype)
        if tensor.dtype in FLOATS:
            values = random.integers(-4, 5, tensor.shape) / random.choice([1, 1, 4])
            extremes = (
                [low, high] if tensor.range else [nan, nan, inf, inf, -inf, -inf, low, high, -0.0, 300.5]
            )
        else:
            values = random.integers(low, high, tensor.shape, endpoint=True)
            values = values >> random.choice([0, 0, 4, 8 * TYPES[tensor.dtype].itemsize - 3])
            extremes = [low, high]
        values = np.array(np.clip(values, low, high))
        if has_extremes and random.random() < 0.7:
            count = random.choice([1, 2, 4] if tensor.dtype in FLOATS else [2, values.size])
            values.put(random.integers(values.size, size=count), random.choice(extremes, count))
        inputs[tensor.name] = values.astype(TYPES[tensor.dtype])
    return inputs


def _plain(indices):
    return [Subscript({index: 1}) for index in indices]


class _Drawer:
    def __init__(self, draw):
        self.draw, self.workload = draw, Workload()

    def draw_statements(self):
        results = [self.draw.choice([self.product] * 3 + [self.convolution] * 3 + [self.other])()]
        for _ in range(self.draw.choice([0, 1, 1, 1, 2, 3])):
            results.append(self.stage(results[-1], results[:-1]))
        return self.workload

    def chance(self, probability):
        return self.draw.random() < probability

    def shuffled(self, items, probability):
        return self.draw.sample(items, len(items)) if self.chance(probability) else list(items)

    def index(self, *extents):
        name = f"i{len(self.workload.extents)}_"
        self.workload.extents[name] = self.draw.choice(extents or _EXTENTS)
        return name

    def any_type(self, usual=None):
        return usual if usual and self.chance(0.6) else self.draw.choice(WIDE_TYPES)

    def number(self, dtype):
        low, high = limits(dtype)
        choices = [0, 0, 1, -1, 2, 3, -7, 127, -128, 255, 256, 32767, -32769]
        choices += [0.5, -0.25, 0.003, 2.0**31] if dtype in FLOATS else [max(low, 1 - 2**63), high]
        return self.draw.choice([number for number in choices if low <= number <= high])

    # Tensors

    def operand(self, dtype, subscripts, const_chance):
        """A read of a new tensor. That may be too small for the subscripts, and a stage may compute it."""
        shape = []
        for subscript in subscripts:
            size = subscript.span(self.workload.extents)[1] + 1
            is_plain = list(subscript.factors.values()) == [1] and not subscript.offset
            shape.append(size if is_plain else max(1, size + self.draw.choice([0, -1, -1, -2, 1])))
        tensor = Tensor(f"x{len(self.workload.inputs)}", dtype, tuple(shape), self.chance(const_chance))
        self.workload.inputs.append(tensor)
        if self.chance(0.15):
            tensor.range = self.draw.choice([(0, 127), (1, 3), (0 if dtype[0] == "u" else -64, 63)])
        return self.read(tensor, subscripts)

    def factor(self, dtype, subscripts, const_chance):
        if self.chance(0.85):
            return self.operand(dtype, subscripts, const_chance)
        source = self.operand(self.any_type(dtype), subscripts, const_chance).tensor
        indices = [self.index(size) for size in source.shape]
        return self.read(self.pointwise(Read(source, _plain(indices)), indices, dtype), subscripts)

    def read(self, tensor, subscripts):
        spans = [subscript.span(self.workload.extents) for subscript in subscripts]
        overruns = any(low < 0 or high >= size for (low, high), size in zip(spans, tensor.shape, strict=True))
        if overruns and tensor.pad is None:
            ends = (
                [-inf, inf]
                if tensor.dtype in FLOATS
                else [max(end, 1 - 2**63) for end in limits(tensor.dtype)]
            )
            tensor.pad = self.draw.choice([0, 0, 0, 0, 3, *ends])
        return Read(tensor, subscripts)

    def window(self, position, tap):
        stride, dilation = self.draw.choice([1, 1, 1, 2, 3]), self.draw.choice([1, 1, 1, 2, -1])
        return Subscript({position: stride, tap: dilation}, self.draw.choice([0, -1, -1, -2, 1]))

    # Statements

    def write(self, dtype, parallel, combiner, reads, build):
        """Adds a statement. `build` makes its value from the type that it is computed in."""
        computed = statement_type(dtype, [read.tensor.dtype for read in reads])
        value = build(computed)
        while (widened := widen_by_casts(computed, value)) not in (computed, "i16", "i32"):
            value = build(computed)  # its numbers or its operators may not suit that type
        computed = widened
        used = {index: None for read in reads for subscript in read.subscripts for index in subscript.factors}
        shape = tuple(self.workload.extents[index] for index in parallel)
        target = Tensor(f"t{len(self.workload.statements)}", dtype, shape)
        reduced = [index for index in used if index not in parallel]
        value = value if computed == dtype else Call(dtype, value)
        self.workload.statements.append(Statement(target, parallel, reduced, combiner, value, computed))
        return target

    def tree(self, reads, dtype):
        """Any expression that uses each of these reads or numbers."""
        if len(reads) > 1:
            cut = self.draw.randrange(1, len(reads))
            parts = self.tree(reads[:cut], dtype), self.tree(reads[cut:], dtype)
            usual = ["+", "+", "-", "*", "*", "min", "max"]
            value = Call(self.draw.choice(self.rare_operators(dtype) if self.chance(0.25) else usual), *parts)
        else:
            [value] = reads
        while self.chance(0.45):
            name = self.draw.choice(["+", "-", "*", "min", "max", "max", "neg", "abs", "cast", "cast"])
            if name == "neg" and not isinstance(value, Read | Call):
                continue  # that would be one number, which the type may not hold
            if name in ("neg", "abs", "cast"):
                value = Call(self.any_type() if name == "cast" else name, value)
            else:
                number = self.tree([self.number(dtype)], dtype) if self.chance(0.1) else self.number(dtype)
                value = Call(name, *self.shuffled([value, number], 0.5))
        while self.chance(0.25):
            value = self.rare_step(value, dtype)
        return value

    def rare_operators(self, dtype):
        if dtype in FLOATS:
            return ["/"]
        return ["/", "&", "|", "^", *SHIFTS, *HIGH_MULTIPLIES * (dtype != "i64")]

    def rare_step(self, value, dtype):
        name = self.draw.choice(["unary", "saturate", "select", *self.rare_operators(dtype)])
        if name == "unary":
            return Call("round" if dtype in FLOATS else "popcount", value)
        if name == "saturate":
            return Call(f"saturate {self.draw.choice(['i8', 'u8', 'i16'])}", value)
        if name == "select":
            test = Call(self.draw.choice(COMPARISONS), value, self.number(dtype))
            return Call(name, test, *self.shuffled([value, self.number(dtype)], 0.5))
        count = self.draw.choice([0, 1, 3, 7, 8, 15, 31, 32, 63, 64])
        return Call(name, *self.shuffled([value, count if name in SHIFTS else self.number(dtype)], 0.2))

    def bounded(self, value, computed, written):
        """The value between bounds: the written type's, or any."""
        low, high = limits(written)
        if written in FLOATS or self.chance(0.3) or low < limits(computed)[0] or high > limits(computed)[1]:
            low, high = sorted([self.number(computed), self.number(computed)])
        bounds = self.shuffled([("max", max(low, 1 - 2**63)), ("min", high)], 0.5)
        for name, bound in bounds[: self.draw.choice([1, 2, 2])]:
            value = Call(name, value, bound)
        return value

    def multiply(self, parallel, left, right):
        """The operation on two lists of subscripts. It is mostly a sum of products."""
        types = self.draw.choice(_USUAL_TYPES) if self.chance(0.7) else [self.any_type() for _ in range(3)]
        x, w = self.factor(types[0], left, 0.1), self.factor(types[1], right, 0.7)
        usual, distance = Call("*", *self.shuffled([x, w], 0.3)), Call("abs", Call("-", x, w))

        def build(dtype):
            return self.draw.choice([usual] * 8 + [Call("+", distance, 3), self.tree([x, w], dtype)])

        return self.write(types[2], parallel, self.draw.choice(["+="] * 14 + ["max=", "min="]), [x, w], build)

    def product(self):
        m, n, k = self.index(), self.index(), self.index(*_EXTENTS, 130, 1030)
        batch = [self.index(1, 2, 3)] if self.chance(0.3) else []
        right = self.draw.choice([[n, k]] * 8 + [[n], [k]])  # a factor need not vary along the sum
        operands = (
            _plain(self.shuffled(own, 0.4)) for own in ([*batch, m, k], [*batch[: self.chance(0.5)], *right])
        )
        return self.multiply(self.shuffled([*batch, m, n], 0.3), *operands)

    def convolution(self):
        positions = [self.index(1, 2, 3, 4, 5, 7, 9) for _ in range(self.draw.choice([1, 2, 2]))]
        taps = [self.index(1, 2, 3, 3, 3, 5) for _ in positions]
        channel = self.index(1, 2, 3, 4, 5, 8, 16, 19)
        filters = [self.index(1, 3, 8, 16, 20, 35)] if self.chance(0.8) else []
        image = [*map(self.window, positions, taps), *_plain([channel])]
        weights, parallel = _plain([*filters, *taps, channel]), [*positions, *(filters or [channel])]
        return self.multiply(*(self.shuffled(axes, 0.2) for axes in (parallel, image, weights)))

    def other(self):
        """A stage alone, or a reduction that may be very long."""
        is_long = self.chance(0.3)
        indices = [self.index(1, 2, 5), self.index(8200, 11000)] if is_long else [self.index(), self.index()]
        source = self.operand(self.any_type("f32"), _plain(self.shuffled(indices, 0.5)), 0.1)
        if not is_long and self.chance(0.5):
            return self.pointwise(source, indices, self.any_type())
        return self.reduce(source, indices[: self.draw.choice([0, 1])])

    def reduce(self, source, parallel):
        dtype, combiner = self.any_type(source.tensor.dtype), self.draw.choice(["+=", "+=", "max=", "min="])
        reads = [source] * self.draw.choice([1, 1, 2])
        return self.write(dtype, parallel, combiner, reads, lambda computed: self.tree(reads, computed))

    def stage(self, tensor, earlier):
        """A statement that reads this tensor, and perhaps `earlier` ones of its shape."""
        kind = self.draw.choice(["point"] * 7 + ["reduce", "pool", "move"]) if tensor.shape else "point"
        indices = [self.index(size) for size in tensor.shape]
        subscripts = _plain(indices)
        if kind == "reduce":
            kept = self.draw.sample(indices, self.draw.randrange(len(indices)))
            return self.reduce(Read(tensor, subscripts), kept)
        if kind == "point":
            others = [Read(other, subscripts) for other in earlier if other.shape == tensor.shape]
            dtype = self.any_type(self.draw.choice([tensor.dtype, "i8", "u8"]))
            parallel = self.shuffled(indices, 0.2)
            return self.pointwise(Read(tensor, subscripts), parallel, dtype, others[: self.chance(0.5)])
        axis = self.draw.randrange(len(indices))
        if kind == "pool":
            subscripts[axis] = self.window(indices[axis], self.index(2, 3))
            return self.reduce(self.read(tensor, subscripts), indices)
        reversal = Subscript({indices[axis]: -1}, tensor.shape[axis] - 1)
        subscripts[axis] = self.draw.choice([reversal, Subscript({indices[axis]: 1}, 1), Subscript({})])
        return self.pointwise(self.read(tensor, subscripts), indices, self.any_type(tensor.dtype))

    def pointwise(self, source, indices, dtype, others=()):
        def beside(dtype):
            subscripts = _plain(self.draw.choice([indices[-1:], indices[-1:], indices[:1], indices, []]))
            if subscripts and self.chance(0.1):
                subscripts[0].offset = -1
            return self.operand(dtype, subscripts, 0.7)

        if self.chance(0.3):
            bias, scale = beside(source.tensor.dtype), beside("f32")
            value = Call("*", Call("+", source, bias), scale)
            reads, build = [source, bias, scale], lambda computed: self.bounded(value, computed, dtype)
            return self.write(dtype, indices, "=", reads, build)
        reads = [source, *others, *[source] * self.chance(0.2)]
        reads += [beside(self.any_type(source.tensor.dtype)) for _ in range(self.draw.choice([0, 0, 1, 2]))]

        def build(computed):
            value = self.tree(self.shuffled(reads, 1), computed)
            return self.bounded(value, computed, dtype) if self.chance(0.4) else value

        return self.write(dtype, indices, "=", reads, build)
