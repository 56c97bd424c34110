"""Random expressions of every operator and type mean in C what they mean to LLVM, bit for bit."""

import random
import shutil
from dataclasses import replace

import numpy as np
import pytest
from c_programs import SANITIZED, run_exported
from tvm import tirx

import hwdesc
from hwdesc import tir
from hwdesc.model import DTYPES, Interval, Tensor
from hwdesc.model.dtypes import U64
from hwdesc.tir import nodes, operators
from hwdesc.tir.operators import Value
from unicox.codegen.cpu import build
from unicox.runtime import arrays
from unicox.runtime.network import Network
from unicox.runtime.program import Program, Step
from unicox.runtime.saved import Part

POINTS, EXPRESSIONS = 256, 40
INTEGERS = [U64, *(DTYPES[name] for name in ("i4", "u4", "i8", "u8", "i16", "u16", "i32", "u32", "i64"))]
FLOATS = [DTYPES[name] for name in ("f16", "f32", "f64", "f8e4m3")]
OF_FLOATS = {1: "neg abs round floor ceil trunc", 2: "+ - / min max < <= == !="}
OF_INTEGERS = {
    1: "neg abs ~ popcount",
    2: "+ - * / % // mod << >> & | ^ min max < <= == != rounding_shift rounding_shift_away",
}


def draw_array(dtype, rng):
    """Ends, small numbers and random bits. A zero or a NaN has no sign, which LLVM leaves open."""
    if dtype.is_float:
        usual = rng.normal(size=POINTS) * rng.choice([1e-6, 1, 100, 7e4, 3e9, 1e19], POINTS)
        odd = rng.choice(
            [0, 0.5, 1.5, -2.5, 65520, 2.0**-25, 2.0**31, -(2.0**63), np.inf, -np.inf, np.nan], POINTS
        )
        with np.errstate(all="ignore"):
            return np.where(rng.random(POINTS) < 0.4, odd, usual).astype(dtype.numpy)
    low, high = int(dtype.values.low), int(dtype.values.high)
    draw = random.Random(int(rng.integers(1 << 32)))
    choices = ([low, high, low + 1, draw.randint(-2, 65), draw.randint(low, high)] for _ in range(POINTS))
    return np.array([dtype.wrap(draw.choice(own)) for own in choices], dtype.numpy)


def draw_value(draw, dtype, depth, read):
    """A narrow float is only read, since TVM takes exponential time over a chain of their conversions."""
    if depth == 0 or draw.random() < 0.1 or (dtype.is_float and dtype.is_narrow):
        if draw.random() < 0.7 or dtype.is_float:
            return read(dtype)
        ends = int(dtype.values.low), int(dtype.values.high)
        number = dtype.wrap(draw.choice([*ends, 0, 1, -1, 2, 3, 7, 8, 31, 33, draw.randint(*ends)]))
        return Value(tir.constant(number, dtype), dtype, Interval(number, number))
    if draw.random() < 0.35:
        return operators.convert(draw_value(draw, draw.choice(INTEGERS * 2 + FLOATS), depth - 1, read), dtype)
    count = draw.choice([1, 2, 2, 2, 2, 3])
    operator = draw.choice((OF_FLOATS if dtype.is_float else OF_INTEGERS).get(count, "select").split())
    given = [draw_value(draw, dtype, depth - 1, read) for _ in range(count)]
    if operator == "select":
        given[0] = operators.apply("<", given[:2], dtype)
    return operators.convert(operators.apply(operator, given, dtype), dtype)


def make_network(seed):
    """One step for each expression, on two arrays of each type."""
    draw = random.Random(seed)
    tensors = {f"{t}_{n}": Tensor(f"{t}_{n}", t, (POINTS,)) for t in INTEGERS + FLOATS for n in range(2)}
    inputs, steps, functions = tuple(tensors), [], {}
    for number in range(EXPRESSIONS):
        dtype, at, used = draw.choice(INTEGERS * 2 + FLOATS), tirx.Var("at", "int64"), {}

        def read(dtype, at=at, used=used):
            name = f"{dtype}_{draw.randrange(2)}"
            buffer = used.setdefault(name, nodes.buffer(name, tir.storage(dtype), [POINTS]))
            return Value(nodes.load(buffer, at), dtype, dtype.values)

        value = operators.convert(
            draw_value(draw, dtype.carrier, 1 if dtype.is_narrow else 3, read), dtype
        ).tir
        result = nodes.buffer("y", tir.storage(dtype), [POINTS])
        loop = tirx.For(at, nodes.index(0), nodes.index(POINTS), nodes.SERIAL, nodes.store(result, at, value))
        tensors[f"y{number}"] = Tensor(f"y{number}", dtype, (POINTS,))
        functions[f"f{number}"] = tirx.PrimFunc([*used.values(), result], loop)
        steps.append(Step(f"f{number}", tuple(used), (f"y{number}",)))
    program = Program(tensors, inputs, tuple(step.writes[0] for step in steps), (), tuple(steps))
    lowered = build.Lowered(program, functions, ())
    chip = hwdesc.load("host")  # whose vectorizer would take most of the time
    chip = replace(chip, target=replace(chip.target, options={**chip.target.options, "opt-level": 1}))
    return Network((Part(build.build_network(lowered, arrays.allocate(program.packed.size), chip), ()),))


def check(seed, compiler):
    network, rng = make_network(seed), np.random.default_rng(seed)
    code = network._code
    inputs = {name: draw_array(code.program.tensors[name].dtype, rng) for name in code.program.inputs}
    results = zip(
        run_exported(network, inputs, (compiler, "-O1", *SANITIZED)), network(**inputs), strict=True
    )
    for (found, expected), function in zip(results, code.lowered.functions.values(), strict=True):
        if found.tobytes() != expected.tobytes():
            wide = np.float64 if "float" in found.dtype.name else object
            np.testing.assert_array_equal(found.astype(wide), expected.astype(wide), function.script())


@pytest.mark.parametrize(("seed", "compiler"), [(0, "gcc"), (1, "clang")])
def test_random_expressions(seed, compiler):
    if not shutil.which(compiler):
        pytest.skip(f"needs `{compiler}`")
    check(seed, compiler)
