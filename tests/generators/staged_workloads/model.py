"""Workloads as the generator holds them. Nothing here comes from `hwdesc`, which sees only their text."""

import re
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

INTEGERS = {"i8": "int8", "u8": "uint8", "i16": "int16", "u16": "uint16", "i32": "int32", "u32": "uint32"}
INTEGERS |= {"i64": "int64"}
FLOATS = {"f16": "float16", "bf16": ml_dtypes.bfloat16, "f32": "float32", "f64": "float64"}
WIDE_TYPES = [*INTEGERS, *FLOATS]
INTEGERS |= {"i4": ml_dtypes.int4, "u4": ml_dtypes.uint4, "i2": ml_dtypes.int2, "u2": ml_dtypes.uint2}
FLOATS |= {"f8e4m3": ml_dtypes.float8_e4m3fn, "f8e5m2": ml_dtypes.float8_e5m2}
FLOATS |= {"f4e2m1": ml_dtypes.float4_e2m1fn, "f8e8m0": ml_dtypes.float8_e8m0fnu}
TYPES = {name: np.dtype(dtype) for name, dtype in (INTEGERS | FLOATS).items()}
COMPARISONS = "<", "<=", "==", "!=", ">=", ">"
SHIFTS = "<<", ">>", "rounding_shift", "rounding_shift_away"
HIGH_MULTIPLIES = "high_multiply", "doubling_high_multiply", "rounding_high_multiply"


def limits(dtype):
    """The least and the greatest finite value."""
    kind, info = (float, ml_dtypes.finfo) if dtype in FLOATS else (int, ml_dtypes.iinfo)
    return kind(info(TYPES[dtype]).min), kind(info(TYPES[dtype]).max)


def count_bits(dtype):
    return int(re.search(r"\d+", dtype)[0])


def statement_type(written, read):
    """The rule of spec/language.md."""
    widths = {dtype: (dtype in FLOATS, count_bits(dtype)) for dtype in (written, *read)}
    widest = [dtype for dtype in widths if widths[dtype] == max(widths.values())]
    if written in widest or len(widest) == 1:
        return widest[0]
    return next((dtype for dtype in widest if dtype.startswith("u")), "f32")


def widen_by_casts(computed, value):
    """The rule of spec/language.md for casts."""
    names = set(_list_calls(value))
    narrows = any(name in (*SHIFTS[1:], "/") or name.startswith("saturate ") for name in names)
    casts = [name for name in names if name in TYPES and count_bits(name) >= count_bits(computed)]
    return statement_type(computed, casts) if narrows else computed


def _list_calls(node):
    if isinstance(node, Call):
        yield node.name
        for argument in node.arguments:
            yield from _list_calls(argument)


@dataclass
class Tensor:
    name: str
    dtype: str
    shape: tuple
    const: bool = False
    pad: float | None = None
    range: tuple | None = None

    def __str__(self):
        return f"{'const ' * self.const}{self.dtype}{list(self.shape)}"


@dataclass
class Subscript:
    factors: dict
    offset: int = 0

    def span(self, extents):
        reaches = [factor * (extents[index] - 1) for index, factor in self.factors.items()]
        return self.offset + sum(min(r, 0) for r in reaches), self.offset + sum(max(r, 0) for r in reaches)

    def __str__(self):
        terms = [index if factor == 1 else f"{factor} * {index}" for index, factor in self.factors.items()]
        return " + ".join([*terms, str(self.offset)] if self.offset or not terms else terms)


@dataclass
class Read:
    """A table has values among its subscripts."""

    tensor: Tensor
    subscripts: list

    def __str__(self):
        return f"{self.tensor.name}[{', '.join(map(str, self.subscripts))}]"


class Call:
    """An operator, a function or a cast. Its arguments are reads, calls and plain numbers."""

    def __init__(self, name, *arguments):
        self.name, self.arguments = name, arguments

    def __str__(self):
        if self.name in COMPARISONS:
            return "{1} {0} {2}".format(self.name, *self.arguments)
        if self.name.startswith("saturate "):
            return f"saturate({self.arguments[0]}, {self.name.split()[1]})"
        if not self.name[0].isalpha():
            return "({1} {0} {2})".format(self.name, *self.arguments)
        return f"{'-' if self.name == 'neg' else self.name}({', '.join(map(str, self.arguments))})"


@dataclass
class Statement:
    """The `value` is computed in `dtype`, for each value of the `parallel` and the `reduced` indices."""

    target: Tensor
    parallel: list
    reduced: list
    combiner: str
    value: object
    dtype: str

    def __str__(self):
        return f"{self.target.name}[{', '.join(self.parallel)}] {self.combiner} {self.value}"


@dataclass
class Workload:
    """No two statements share an index."""

    statements: list = field(default_factory=list)
    inputs: list = field(default_factory=list)
    extents: dict = field(default_factory=dict)

    def entry(self):
        """The workload as an entry of a YAML file."""
        tensors = [*self.inputs, *(statement.target for statement in self.statements)]
        return {
            "does": list(map(str, self.statements)),
            "tensors": {tensor.name: str(tensor) for tensor in tensors},
            "pad": {tensor.name: tensor.pad for tensor in tensors if tensor.pad is not None},
            "range": {tensor.name: list(tensor.range) for tensor in tensors if tensor.range},
            "extents": self.extents,
        }
