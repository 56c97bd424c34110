"""Several sizes in one file, with one copy of the weights."""

import re
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest
from c_programs import run_exported
from onnx.reference import ReferenceEvaluator
from onnx_models import Builder, assert_same

import hwdesc
import unicox
from hwdesc.machine import host
from unicox.network import compiling, dimensions, lowering, sharing

f32, u8, i8 = np.float32, np.uint8, np.int8
DEPTH, WIDTH, LENGTHS = 320, 400, [1, 5, 48]


def floats(net):
    return net.MatMul(net.input(net.drawn(f32, 1, DEPTH)), (net.drawn(i8, DEPTH, WIDTH) // 16).astype(f32))


def bell_shaped(net):
    weights = net.random.normal(0, 30, (DEPTH, WIDTH)).clip(-127, 127).astype(i8)
    return net.MatMulInteger(net.input(net.drawn(u8, 1, DEPTH)), weights, u8(3))


def nibbles(net):
    codes = (net.drawn(i8, DEPTH, WIDTH) // 16).astype(
        onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4)
    )
    scales = f32(2) ** net.random.integers(-2, 2, (DEPTH // 32, WIDTH)).astype(f32)
    return net.MatMul(
        net.input(net.drawn(f32, 1, DEPTH)), net.DequantizeLinear(codes, scales, axis=0, block_size=32)
    )


def make_model(layer):
    net = Builder()
    return net.model(layer(net), shapes={"x0": ["length", DEPTH]})


def draw(network, *shape):
    return np.random.default_rng(0).integers(0, 256, shape).astype(network.inputs["x0"][0])


def count_weights(network):
    [block] = {id(part.code.weights): part.code.weights for part in network._parts}.values()
    return block.nbytes


@pytest.fixture(scope="module")
def network():
    return unicox.compile(make_model(floats), dims={"length": LENGTHS}, trials=0)


@pytest.mark.parametrize(("layer", "chip"), [(bell_shaped, "haswell"), (nibbles, "host")])
def test_the_sizes_agree_on_one_packed_copy(layer, chip, caplog):
    model = make_model(layer)
    network = unicox.compile(model, chip, dims={"length": LENGTHS[::2]}, trials=0, strict=True)
    largest = max(
        sum(code.program.tensors[name].bytes for name in code.program.packed.offsets)
        for code, *_ in network._parts
    )
    assert count_weights(network) < 1.15 * largest < 3 * DEPTH * WIDTH and not caplog.text
    for length in LENGTHS[::2] if host.can_run(hwdesc.load(chip)) else ():
        x = draw(network, length, DEPTH)
        assert_same(network(x0=x), ReferenceEvaluator(model).run(None, {"x0": x})[0])


def test_a_unit_takes_the_weights_in_the_same_operand_for_one_row_and_for_many():
    net = Builder()
    sums = net.MatMulInteger(net.input(net.drawn(i8, 1, 32)), net.drawn(i8, 32, 64))
    model = net.model(sums, shapes={"x0": ["length", 32]})
    network = unicox.compile(model, "gemmini", dims={"length": [1, 64]}, trials=0, strict=True)
    assert count_weights(network) < 1.5 * 32 * 64


def test_a_convolution_is_transformed_at_all_sizes_or_at_none():
    net = Builder()
    sums = net.ConvInteger(net.input(net.drawn(u8, 1, 64, 4, 4)), net.drawn(i8, 64, 64, 3, 3), pads=[1] * 4)
    model = net.model(sums, shapes={"x0": [1, 64, "side", "side"]})
    chip = hwdesc.load("generic_x86_64")
    large, small = (lowering.plan_within_memory(compiling.read(model, {"side": n}), chip) for n in (28, 5))
    pool = sharing._Pool()
    for plan in large, small:
        pool.merge(plan.graph.arrays)

    def is_transformed(plans):
        return any(
            getattr(one, "completes", None) for one in sharing._agree_on_transforms(plans, chip)[0].groups
        )

    assert is_transformed([large, large]) and not is_transformed([large, small])


def test_a_file_and_its_memory_hold_the_weights_once(network, tmp_path):
    network.save(path := tmp_path / "model.so")
    once = 4 * DEPTH * WIDTH
    tracemalloc.start()
    loaded, reference = unicox.load(path), ReferenceEvaluator(make_model(floats))
    before = tracemalloc.get_traced_memory()[0]
    results = [loaded(x0=draw(loaded, length, DEPTH)) for length in LENGTHS]
    grown = tracemalloc.get_traced_memory()[0] - before
    tracemalloc.stop()
    assert once <= count_weights(loaded) < path.stat().st_size < 1.3 * once and grown < once
    for length, result in zip(LENGTHS, results, strict=True):
        assert_same(result, reference.run(None, {"x0": draw(loaded, length, DEPTH)})[0])
    assert loaded.sizes == [{"length": length} for length in LENGTHS]
    assert loaded.inputs == {"x0": (f32, (None, DEPTH))} and loaded.operators == network.operators


def test_another_size_is_an_error_that_lists_them(network):
    listed = r"length=1 \(`x0` \[1, 320\]\); length=5 .*; length=48"
    with pytest.raises(hwdesc.Error, match=rf"no size for `x0` \[7, 320\]; it has {listed}"):
        network(x0=np.zeros((7, DEPTH), f32))
    with pytest.raises(hwdesc.Error, match="must have type float32"):
        network(x0=np.zeros((5, DEPTH)))
    with pytest.raises(hwdesc.Error, match="no size length=7"):
        network.at(length=7)


def test_a_c_program_takes_one_of_them(network, tmp_path):
    with pytest.raises(hwdesc.Error, match=r"(?s)one size.*\.at\(length=1\)"):
        network.export(tmp_path / "model.c")
    given = {"x0": draw(network, 5, DEPTH)}
    assert_same(run_exported(network.at(length=5), given, ("gcc",), ".o")[0], network(**given))


def test_lists_combine_and_mappings_follow_each_other():
    sizes = dimensions.list_sizes([{"a": (1, 2, 1), "b": range(3, 5)}, {"a": np.array([9]), "b": 9}])
    assert [(size["a"], size["b"]) for size in sizes] == [(1, 3), (1, 4), (2, 3), (2, 4), (9, 9)]


@pytest.mark.parametrize(
    ("dims", "message"),
    [
        ({"length": range(10**12)}, "can have 16 sizes, not 1,000,000,000,000"),
        ({"length": []}, "empty list"),
        ({"length": [1, -2]}, "at length=-2: dimension `length` must be a whole number"),
        ([1, 2], "must map names to sizes"),
    ],
)
def test_bad_lists_are_refused(dims, message):
    with pytest.raises(hwdesc.Error, match=message):
        unicox.compile(make_model(floats), dims=dims)


def test_the_commands_show_each_size_or_refuse_several(program):
    net = Builder()
    onnx.save(net.model(net.Relu(net.input(f32([[1]]))), shapes={"x0": ["a", "b"]}), "model.onnx")
    line = "compile model.onnx --dim a=1,2 --dim b=3 --store store.db -o model"
    rows, table = program(f"{line}.so --json").rows, program(f"{line}.so").out
    assert [row["dims"] for row in rows] == [{"a": 1, "b": 3}, {"a": 2, "b": 3}]
    assert re.findall("^At .*", table, re.MULTILINE) == ["At a=1, b=3:", "At a=2, b=3:"]
    program("report --store store.db -o page.html")
    assert all(f"model.onnx at a={size}" in Path("page.html").read_text() for size in (1, 2))
    for refused in f"{line}.c", "estimate model.onnx --dim a=1,2 --dim b=3":
        assert "takes one size for `a`" in program(refused).err
    with pytest.raises(hwdesc.Error, match="an estimate takes one size for `a`"):
        unicox.estimate("model.onnx", "host", dims={"a": [1, 2], "b": 3})
