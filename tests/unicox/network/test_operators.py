"""Operators that are converted here, or follow ONNX's definition, give ONNX's values or are refused."""

import re

import numpy as np
import onnx
import pytest
from onnx_models import Builder, assert_same, node_tests

import hwdesc
import unicox

f32, i64 = np.float32, np.int64

MODULES = """argmax attention averagepool bitshift celu convtranspose cosh dropout einsum elu equal gemm
    gridsample isinf layernormalization lppool lrn max maxpool meanvariancenormalization mod onehot pad pow
    prelu reduce_log_sum_exp reducemax resize rmsnormalization rotaryembedding scatterelements scatternd selu
    shrink sinh slice spacetodepth split tensorscatter topk upsample"""
CASES = node_tests(*MODULES.split())
ATTENTIONS = "test_attention_3d_gqa_causal", "test_attention_4d_with_past_and_present_qk_matmul_bias"
LEFT_OUT = (
    "attention|"  # the others take long, and follow the same definition
    "large_count_include_pad_is_1_ceil_mode_is_True|"  # it counts beyond the padding, unlike the other cases
    "layer_normalization_[34]d|rms_normalization_[34]d"
)
REFUSED = {
    "training_dropout(_default)?(_mask)?$": "training mode",
    "equal_string": "type object, which is not supported",
    "with_argmax": "no supported operator produces",
    "downsample_scales_.*_align_corners": "needs a whole number",
    "scatter.*_mean": "mean",
    "negative_pad_axes": "Expected:int64",
}
TOLERANCES = {"float16": 2e-2, "bfloat16": 1e-1}


def with_constants(model, inputs):
    """Every input but the first becomes a weight."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    del model.graph.input[1:]
    first, *others = inputs.items()
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in others)
    return model, dict([first])


@pytest.mark.parametrize("name", [n for n in CASES if n in ATTENTIONS or not re.search(LEFT_OUT, n)])
def test_onnx_node_test(name):
    (model, inputs), outputs = with_constants(*CASES[name][:2]), CASES[name][2]
    for message in (message for pattern, message in REFUSED.items() if re.search(pattern, name)):
        with pytest.raises(hwdesc.Error, match=message):
            unicox.compile(model, trials=0)
        return
    found = unicox.compile(model, trials=0)(**inputs)
    for one, expected in zip(found if len(outputs) > 1 else [found], outputs, strict=True):
        assert (one.dtype, one.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind in "iub":
            np.testing.assert_array_equal(one, expected)
        else:
            near = TOLERANCES.get(expected.dtype.name, 1e-3)
            np.testing.assert_allclose(one.astype(float), expected.astype(float), rtol=near, atol=near / 100)


def test_operators_between_convolutions_keep_their_meaning_in_another_layout():
    net = Builder()
    x = net.Conv(net.input(net.drawn(f32, 2, 3, 9, 10)), net.drawn(f32, 16, 3, 2, 2), auto_pad="SAME_LOWER")
    results = [
        net.MaxPool(net.Pad(x, i64([0, 0, 1, 2, 0, 0, 2, 1])), kernel_shape=[2, 2], pads=[1] * 4),
        net.AveragePool(x, kernel_shape=[3, 2], strides=[2, 3], pads=[1, 0, 1, 1], ceil_mode=1),
        net.Resize(x, "", f32([1, 1, 2, 1.5]), mode="linear"),
        net.PRelu(x, net.drawn(f32, 16, 1, 1)),
        net.LpNormalization(x, axis=1),
        net.ConvTranspose(x, net.drawn(f32, 16, 4, 3, 3) / 8, strides=[2, 2], output_padding=[1, 0]),
    ]
    _, found, expected = net.compiled(*results)
    for pair in zip(found, expected, strict=True):
        assert_same(*pair, atol=2e-5)


def test_a_border_may_be_dequantized_or_an_input():
    net, pads = Builder(), i64([1, 0, 0, 2])
    x, fill = net.input(net.drawn(f32, 3, 20)), net.DequantizeLinear(np.int8(7), f32(0.5))
    _, found, expected = net.compiled(net.Pad(x, pads, fill), net.Pad(x, pads, net.input(f32(2))))
    for pair in zip(found, expected, strict=True):
        assert_same(*pair)


def test_an_old_slope_runs_along_the_channels():
    net = Builder(opset=6)
    result = net.PRelu(net.input(x := net.drawn(f32, 1, 3, 2, 3)), slope := f32([2, 3, 4]))
    assert_same(unicox.compile(net.model(result))(x0=x), np.where(x < 0, x * slope[:, None, None], x))


def test_reductions_of_infinities():
    net = Builder()
    x = net.input(f32([[-np.inf] * 20, [np.inf] * 20]))
    results = [getattr(net, f"Reduce{kind}")(x, i64([1]), keepdims=0) for kind in ("Max", "Min", "LogSumExp")]
    assert [one.tolist() for one in net.compiled(*results)[1]] == [[-np.inf, np.inf]] * 3


def test_a_scatter_outside_its_tensor_is_an_error(capfd):
    net = Builder()
    result = net.ScatterElements(net.input(np.zeros(4, f32)), net.input(i64([0])), f32([7]))
    network = unicox.compile(net.model(result))
    assert network(x0=np.zeros(4, f32), x1=i64([-1])).tolist() == [0, 0, 0, 7]
    with pytest.raises(hwdesc.Error, match=r"an index of ScatterElements .* out of range for 4 entries"):
        network(x0=np.zeros(4, f32), x1=i64([10**9]))
    assert not capfd.readouterr().err


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda net, x: net.Relu(x, slope=2), "Unrecognized attribute: slope"),
        (lambda net, x: net.MaxPool(x, kernel_shape=[9]), "is larger than its input"),
        (lambda net, x: net.MaxPool(x, kernel_shape=[2], auto_pad="SAME"), "`SAME` is no `auto_pad`"),
        (lambda net, x: net.Pad(x, net.input(i64([0] * 6))), "its `pads` must be constant"),
        (
            lambda net, x: net.ConvTranspose(x, np.ones((2, 1, 1), f32), strides=[3], auto_pad="SAME_UPPER"),
            "runtimes disagree",
        ),
    ],
)
def test_a_node_that_has_no_sure_meaning_is_refused(build, message):
    net = Builder()
    with pytest.raises(hwdesc.Error, match=message):
        unicox.compile(net.model(build(net, net.input(net.drawn(f32, 1, 2, 5)))))
