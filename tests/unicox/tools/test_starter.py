"""Each kind of unit that `unicox new` offers passes `verify`, `estimate` and `compile` as it is written."""

from typing import get_args

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_models import Builder, assert_same

import unicox
from unicox.tools import starter

PRODUCTS = {"tile": "tile_matmul", "vector": "vector_dot", "scratchpad": "matmul", "convolution": "conv3x3"}


@pytest.mark.parametrize("kind", get_args(starter.Kind))
def test_a_starter_works_as_it_is(program, kind):
    assert program(f"new npu --kind {kind}").status == 0
    assert program("verify npu.hw --require-run").status == 0
    assert [row["instr"] for row in program("estimate npu.yaml --hw npu.hw --json").rows] == [
        PRODUCTS[kind]
    ] * 2

    net = Builder()
    x = net.input(net.drawn(np.uint8, 1, 5, 4, 5))
    model = net.model(net.ConvInteger(x, net.drawn(np.int8, 9, 5, 3, 3), np.uint8(7), pads=[1] * 4))
    onnx.save(model, "model.onnx")
    rows = program("compile model.onnx --hw npu.hw --trials 0 --strict -o model.so --json").rows
    [product] = [row for row in rows if row["multiply_adds"]]
    assert product["instr"] == PRODUCTS[kind] and not product["emulated"]
    assert kind == "tile" or product["cycles"] > 0  # which only the C model's own calls count
    assert_same(unicox.load("model.so")(**net.feeds), ReferenceEvaluator(model).run(None, net.feeds)[0])
