"""Weights in blocks give ONNX Runtime's results on an instruction, and stay as narrow as the model has them."""

import ml_dtypes
import numpy as np
import pytest
from kernels import chip_of
from onnx_models import Builder, products

import hwdesc
import unicox

onnxruntime = pytest.importorskip("onnxruntime")

f16, f32, i8, u8 = np.float16, np.float32, np.int8, np.uint8
MICROSOFT = "com.microsoft"


def multiply(
    net, rows, terms, columns, bits=4, block=32, zeros=None, dtype=f32, more=(), x=None, **attributes
):
    blocks = -(-terms // block)
    codes = net.drawn(u8, columns, blocks, block * bits // 8)
    scales = (net.drawn(f32, columns, blocks) / 2**bits).astype(dtype)
    points = {
        None: "",
        "packed": net.drawn(u8, columns, -(-blocks * bits // 8)),
        "real": (net.drawn(f32, columns, blocks) + 2 ** (bits - 1)).astype(dtype),
    }
    x = x or net.input(net.drawn(dtype, *rows, terms))
    attributes = {"K": terms, "N": columns, "bits": bits, "block_size": block} | attributes
    return net.MatMulNBits(x, codes, scales, points[zeros], *more, domain=MICROSOFT, **attributes)


def run_peer(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def assert_close(found, expected, share=3e-6):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(found, expected, rtol=0, atol=share * np.abs(expected).max())


def compare(net, *outputs, chip="host", share=3e-6, **options):
    model = net.model(*outputs)
    network = unicox.compile(model, chip, trials=0, **options)
    found = network(**net.feeds)
    for ours, theirs in zip(found if len(outputs) > 1 else [found], run_peer(model, net.feeds), strict=True):
        assert_close(ours, theirs, share)
    return network


def count_bytes(network):
    return network._code.weights.nbytes


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize(
    ("rows", "terms", "columns", "form"),
    [
        ((1,), 128, 96, {}),
        ((2, 39), 75, 53, {"zeros": "packed", "block": 16}),
        ((3,), 300, 7, {"zeros": "packed", "block": 128, "bits": 8}),
    ],
)
def test_a_product_gives_the_peers_result(rows, terms, columns, form, level):
    net = Builder()
    bias = "", net.drawn(f32, columns)
    result = multiply(net, rows, terms, columns, **form, more=bias, accuracy_level=level)
    network = compare(net, result, threads=2, strict=True)
    [row] = products(network)
    assert hwdesc.load("host").instrs[row.instr].written.dtype.is_float == (level == 0)
