"""Elementwise workloads on units that work in place, or in turn. These units are emulated."""

import random

import numpy as np
import pytest
from kernels import chip_of, outputs, random_candidates, workload_of

import hwdesc
from hwdesc import reference

LOOSE = "instr shift(t: i32[8], by: i32)\n    does t[n] = t[n] >> by\n"
ALU = """
memory acc(size = 256 B)
instr add(t: i32[2, 4] @ acc, other: i32[2, 4] @ acc)
    does t[m, n] += other[m, n]
instr shift(t: i32[2, 4] @ acc, by: i32)
    assume 0 <= by < 16
    does t[m, n] = t[m, n] >> by
instr lower(t: i32[4] @ acc, most: i16)
    does t[n] min= most
instr raise(t: i32[4] @ acc, least: i16)
    does t[n] max= least
instr low(y: i8[4], t: i32[4] @ acc)
    does y[n] = i8(t[n])
instr store(y: i32[4], t: i32[4] @ acc)
    does y[n] = t[n]
"""
LOAD = "instr load(t: i32[4] @ acc, x: i32[4])\n    does t[n] = x[n]\n"
WIDEN = "instr widen(t: i32[2, 4] @ acc, x: i8[2, 4])\n    does t[m, n] = x[m, n]\n"
BLOCK = """
instr requantize(y: i8[N], x: i32[N], bias: i32[N], gain: i32, by: i32)
    any 1 <= N <= 8
    does
        let t: i32[N]
        t[n] = x[n] * gain + bias[n]
        y[n] = saturate(t[n] >> by, i8)
"""
SCALE = "instr scale(t: f32[8], by: f32)\n    does t[n] = t[n] * by\n"


def layer(*does, x="i32", y="i32"):
    tensors = {
        "x": f"{x}[5, 11]",
        "v": "i16[5, 11]",
        "b": "const i16[11]",
        "t": "i32[5, 11]",
        "y": f"{y}[5, 11]",
    }
    does = [text.replace("@", "[i, j]") for text in does]
    used = {name: text for name, text in tensors.items() if f"{name}[" in "".join(does)}
    return workload_of(
        {"does": does, "tensors": used, "range": {"x": [-30000, 30000]} if x == "i32" else None}
    )


@pytest.mark.parametrize(
    ("text", "workload", "used"),
    [
        (LOOSE, layer("y@ = x@ >> 3"), "shift"),
        (LOOSE, layer("y@ = x[4 - i, j] >> 3", x="i8", y="i8"), "shift"),
        (SCALE, layer("y@ = 0.3 * x@", x="i16", y="f32"), "scale"),
        (ALU + LOAD, layer("y@ = x@ >> 3"), "shift load store"),
        (
            ALU + LOAD,
            layer("y@ = saturate((x@ + b[j]) >> 8, i8)", y="i8"),
            "add shift lower raise low load",
        ),
        (ALU + LOAD, layer("t@ = v@ + x@", "y@ = (t@ >> 2) + 7"), "add shift load store"),
        (ALU + WIDEN, layer("y@ = max(x@ >> 1, -9)", x="i8"), "widen shift raise store"),
        (BLOCK, layer("t@ = x@ * 3", "y@ = saturate((t@ + b[j]) >> 9, i8)", x="i16", y="i8"), "requantize"),
    ],
)
def test_a_chain_covers_the_whole_workload(text, workload, used, tmp_path):
    chip = chip_of(text, tmp_path)
    verdicts = hwdesc.detect(workload, chip)
    [first] = [verdict for verdict in verdicts if verdict.applies]
    assert {first.instr, *(one.instr for one in verdicts if one.serves == (first.instr,))} == set(
        used.split()
    )
    assert str(first.matches[0].placement.ending.rest.value) in ("<finished>[]", "i8(<finished>[])")
    inputs = reference.draw_inputs(workload)
    for candidate in random_candidates(workload, chip, random.Random(0), 1):
        np.testing.assert_array_equal(outputs(candidate, chip, inputs), reference.evaluate(workload, inputs))


@pytest.mark.parametrize(
    ("text", "workload", "code", "words"),
    [
        (LOOSE, layer("y@ = (x@ >> 3) * v@"), "expression", "no instruction does the rest, `... * "),
        (LOOSE, layer("y@ = x@ * 3"), "expression", "is not the first step of `x[i, j] * 3`"),
        (LOOSE, layer("y@ = x@ >> 3", x="i64", y="i64"), "type", "can't hold"),
        (ALU, layer("y@ = x@ + 1"), "route", "no copies lead there"),
    ],
)
def test_a_chain_that_cannot_do_the_statement_is_refused(text, workload, code, words, tmp_path):
    verdict = hwdesc.detect(workload, chip_of(text, tmp_path))[0]
    assert verdict.code == code and words in verdict.reason, verdict
