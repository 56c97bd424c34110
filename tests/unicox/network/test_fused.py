"""What ONNX Runtime's optimizers leave in a model. `tests/generators` holds each operator against it."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_models import Builder, assert_same, products, small_encoder

import hwdesc
import unicox

f32, i32 = np.float32, np.int32
THEIRS = {"domain": "com.microsoft"}


def start_session(model, optimized=None):
    options, model.ir_version = onnxruntime.SessionOptions(), 10
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.intra_op_num_threads, options.optimized_model_filepath = 1, str(optimized or "")
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def test_a_model_that_a_session_saved_keeps_its_results_and_its_instructions(tmp_path):
    net = Builder()
    model = net.model(small_encoder(net))
    [expected] = start_session(model, path := tmp_path / "fused.onnx").run(None, net.feeds)
    assert sum(node.domain == THEIRS["domain"] for node in onnx.load(path).graph.node) >= 2
    network = unicox.compile(path, trials=0)
    assert_same(network(**net.feeds), expected, atol=1e-4)
    assert len(products(network)) >= 5 and network.coverage == 1


def test_a_layer_norm_may_come_before_its_opset():
    net = Builder(opset=11)
    model = net.model(net.LayerNormalization(net.input(net.drawn(f32, 3, 8)), net.drawn(f32, 8), epsilon=0.5))
    assert_same(unicox.compile(model)(**net.feeds), start_session(model).run(None, net.feeds)[0], atol=1e-5)


def test_grouped_attention_fills_its_caches_in_place_and_never_uses_their_empty_rows():
    net, size = Builder(), 12
    caches = [np.full((1, 2, size, 16), np.nan, f32) for _ in range(2)]
    given = [net.input(net.drawn(f32, 1, 1, 128), "qkv"), "", "", *map(net.input, caches, "kv")]
    given += net.input(i32([0]), "last"), i32(size), net.drawn(f32, size, 8), net.drawn(f32, size, 8)
    outputs = net.GroupQueryAttention(*given, outputs=3, num_heads=4, kv_num_heads=2, do_rotary=1, **THEIRS)
    model = net.model(*outputs)
    network, session, theirs = unicox.compile(model, trials=0), start_session(model), np.zeros_like(caches)
    assert network.updates == {outputs[1]: "k", outputs[2]: "v"}
    lent = dict(zip([*"kv", *outputs[1:]], caches * 2, strict=True))
    for last in range(size):
        step = {"qkv": net.drawn(f32, 1, 1, 128), "last": i32([last])}
        expected, *theirs = session.run(None, step | dict(zip("kv", theirs, strict=True)))
        assert_same(network(**step, **lent)[0], expected, atol=1e-4)
        assert np.isnan(caches[1][:, :, last + 1 :]).all()
    for last in size, -1:
        with pytest.raises(hwdesc.Error, match=r"GroupQueryAttention .* out of range"):
            network(**step | {"last": i32([last])}, **lent)
    assert_same(np.array(caches), np.array(theirs), atol=1e-5)


def test_sizes_of_the_mask_read_only_their_part_of_one_cache():
    net, cache = Builder(), np.zeros((1, 1, 64, 16), f32)
    mask = net.input(np.ones((1, 4), i32), "mask")
    last, total = (
        net.Sub(net.ReduceSum(mask, np.int64([1]), keepdims=0), i32(1)),
        net.Cast(net.Size(mask), to=6),
    )
    given = net.input(net.drawn(f32, 1, 1, 48), "qkv"), "", "", net.input(cache, "k"), net.input(cache, "v")
    outputs = net.GroupQueryAttention(*given, last, total, outputs=3, **ONE_HEAD, **THEIRS)
    model = net.model(*outputs, shapes={"mask": [1, "total"]})
    network = unicox.compile(model, dims={"total": [4, 32]}, trials=0)
    work = [sum(row.multiply_adds for row in products(network.at(total=total))) for total in (4, 32)]
    assert work == [2 * 4 * 16, 2 * 32 * 16]
    feeds, session = net.feeds | {name: net.drawn(f32, *cache.shape) for name in "kv"}, start_session(model)
    for total in 4, 32:
        feeds["mask"] = i32([np.arange(total) < 3])
        assert_same(network(**feeds)[0], session.run(None, feeds)[0], atol=1e-5)
    with pytest.raises(hwdesc.Error, match="out of range"):
        network(**feeds | {"mask": i32([[1, 1, 1, 2]])})


def test_layers_share_their_tables_of_angles():
    net = Builder()
    x, positions = net.input(net.drawn(f32, 1, 1, 64)), net.input(np.int64([0]))
    cos, sin = (net.Identity(net.drawn(f32, 512, 32)) for _ in range(2))
    for _ in range(3):
        x = net.RotaryEmbedding(x, positions, cos, sin, **THEIRS)
    assert unicox.compile(net.model(x))._code.weights.nbytes < 3 * 512 * 32 * 4


X, LAST = np.ones((1, 2, 16), f32), i32([1])
GROUPED, ONE_HEAD = [X, X, "", "", LAST, i32(2)], {"num_heads": 1, "kv_num_heads": 1}


@pytest.mark.parametrize(
    ("kind", "others", "attributes", "message"),
    [
        ("QuickGelu", [], {"beta": 1.0}, "its attribute `beta` is not supported"),
        ("FastGelu", [X[0, 0], X], {}, "more than 2 inputs"),
        ("SkipLayerNormalization", [X], {}, "it has no `gamma`"),
        ("SkipLayerNormalization", [X[:, :1], X[0, 0]], {}, r"its `skip` must have shape \[1, 2, 16\] or"),
        ("FusedGemm", [X[0].T], {"activation": "ScaledTanh"}, "activation `ScaledTanh` is not supported"),
        ("FusedGemm", [X[0].T], {"activation": "Elu"}, "`Elu` needs `alpha`"),
        ("Attention", [np.ones((16, 48), f32)], {"num_heads": 3}, "16 entries don't make up 3 heads"),
        ("Attention", [np.ones((16, 48), f32)], {"num_heads": 1, "do_rotary": 1}, "`do_rotary` is not"),
        ("MultiHeadAttention", [X[:, :1]] * 2, {"num_heads": 1, "unidirectional": 1}, "as many new keys"),
        ("GroupQueryAttention", GROUPED, ONE_HEAD | {"k_quant_type": "PER_TENSOR"}, "`k_quant_type` is not"),
        ("GroupQueryAttention", [*GROUPED, *[""] * 9, LAST], ONE_HEAD, "`query_seqlens` is not supported"),
        ("GroupQueryAttention", GROUPED, {"num_heads": 1}, "it has no `kv_num_heads`"),
    ],
)
def test_what_is_not_covered_is_refused_by_name(kind, others, attributes, message):
    net = Builder()
    with pytest.raises(hwdesc.Error, match=message):
        unicox.compile(net.model(getattr(net, kind)(net.input(X), *others, **attributes, **THEIRS)))
