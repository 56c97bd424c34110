"""A step with a cache of fixed size writes only its own rows, and into the caller's array if asked to."""

import ctypes
import mmap

import numpy as np
import pytest
import tvm
from c_programs import STRICT, compile_c
from onnx.reference import ReferenceEvaluator
from onnx_models import Builder
from tvm import relax

import hwdesc
import unicox
from unicox.runtime import arrays

f32, i64 = np.float32, np.int64
SHAPE = BATCH, HEADS, LENGTH, WIDTH = 2, 3, 64, 8
ROWS = BATCH, HEADS, 2, WIDTH


def by_elements(net, cache, rows, at):
    """`index_copy`, as PyTorch's TorchScript exporter writes it."""
    return net.ScatterElements(cache, net.Expand(net.Unsqueeze(at, i64([0, 1, 3])), i64(ROWS)), rows, axis=2)


def by_transposes(net, cache, rows, at):
    """The same from its newer exporter."""
    cache, rows = (net.Transpose(one, perm=[2, 0, 1, 3]) for one in (cache, rows))
    return net.Transpose(net.ScatterND(cache, net.Unsqueeze(at, i64([-1])), rows), perm=[1, 2, 0, 3])


def by_slots(net, cache, rows, at):
    """As a paged cache is written."""
    slots = net.Reshape(net.Add(at, np.arange(BATCH * HEADS)[:, None] * LENGTH), i64([-1, 1]))
    cache, rows = (net.Reshape(one, i64([-1, WIDTH])) for one in (cache, rows))
    return net.Reshape(net.ScatterND(cache, slots, rows), i64(SHAPE))


def by_start(net, cache, rows, at):
    return net.TensorScatter(cache, rows, net.Gather(at, i64([0, 0])))


def twice(net, cache, rows, at):
    """As the layers of a model write into one cache. Then the whole is written back, as a slice is."""
    cache = by_elements(net, by_transposes(net, cache, net.Neg(rows), at), rows, at)
    return net.ScatterND(net.input(np.zeros(SHAPE, f32), "whole"), np.arange(BATCH)[:, None], cache)


def make_step(write, read=lambda net, old, new: net.MatMul(new, np.ones((WIDTH, 1), f32))):
    net = Builder(opset=24)
    old = net.input(np.zeros(SHAPE, f32), "past")
    new = write(net, old, net.input(np.zeros(ROWS, f32), "rows"), net.input(i64([0, 1]), "at"))
    result = read(net, old, new)
    net.Identity(new)
    net.nodes[-1].output[0] = "present"
    return net.model("present", result), net.feeds


def draw_steps(feeds):
    random = np.random.default_rng(0)
    for start in range(0, LENGTH, 2):
        yield feeds | {"rows": random.integers(-99, 99, ROWS).astype(f32), "at": i64([start, start + 1])}


def check_steps(model, feeds, run):
    cache, expected = np.zeros(SHAPE, f32), np.zeros(SHAPE, f32)
    for given in draw_steps(feeds):
        expected, result = ReferenceEvaluator(model).run(None, given | {"past": expected})
        np.testing.assert_array_equal(run(given | {"past": cache, "present": cache}), result)
        np.testing.assert_array_equal(cache, expected)


@pytest.fixture(scope="module")
def step():
    model, feeds = make_step(by_elements)
    return unicox.compile(model, trials=0), next(draw_steps(feeds))


@pytest.mark.parametrize("write", [by_elements, by_transposes, by_slots, by_start, twice])
def test_each_way_to_write_a_cache_is_exact_and_in_place(write):
    model, feeds = make_step(write)
    network = unicox.compile(model, trials=0)
    assert network.updates == {"present": "past"}
    assert network._code.program.merged.arena.size < feeds["past"].nbytes
    check_steps(model, feeds, lambda given: network(**given)[1])


def test_a_step_touches_no_other_page_of_the_cache(tmp_path):
    """The system gives a page memory when it is first read or written."""
    net, rows = Builder(opset=24), np.ones((1, 1, 1024), f32)
    pages = mmap.mmap(-1, 1 << 22, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    pages.madvise(mmap.MADV_NOHUGEPAGE)
    cache = np.frombuffer(pages, f32).reshape(1, -1, 1024)
    new = net.TensorScatter(net.input(cache, "past"), net.input(rows, "rows"), net.input(i64([0]), "at"))
    unicox.compile(net.model(new)).save(tmp_path / "step.so")
    assert unicox.load(tmp_path / "step.so")(past=cache, rows=rows, at=i64([700]), **{new: cache}) is cache
    held = np.zeros(len(pages) // mmap.PAGESIZE, np.uint8)
    assert not ctypes.CDLL(None).mincore(cache.ctypes, ctypes.c_size_t(len(pages)), held.ctypes)
    assert np.count_nonzero(held & 1) == 1 and cache.sum() == cache[0, 700].sum() == 1024


@pytest.mark.parametrize(
    "read",
    [
        lambda net, old, new: net.Add(net.ReduceSum(old, i64([2])), net.ReduceMax(new, i64([2]))),
        lambda net, old, new: net.Sub(new, old),
    ],
)
def test_other_readers_see_the_old_cache(read):
    model, feeds = make_step(by_transposes, read)
    network = unicox.compile(model, trials=0)
    assert network.updates == {"present": "past"}
    check_steps(model, feeds, lambda given: network(**given)[1])


def test_only_an_array_that_is_given_as_an_output_changes(step):
    network, given = step
    past, other = np.zeros(SHAPE, f32), np.full(SHAPE, 7, f32)
    first, _ = network(**given | {"past": past})
    assert network(**given | {"past": past}, present=other)[0] is other
    network(**given | {"past": np.ones(SHAPE, f32)})
    assert first.any() and not past.any() and np.array_equal(first, other)
    strided = np.zeros(SHAPE[::-1], f32).T
    network(**given | {"past": strided}, present=strided)
    np.testing.assert_array_equal(strided, first)
    past.flags.writeable = False
    with pytest.raises(hwdesc.Error, match="`present` is read-only"):
        network(**given | {"past": past}, present=past)


@pytest.mark.parametrize("position", [LENGTH, -LENGTH - 1, 2**61, -(2**63)])
def test_a_position_outside_the_cache_is_an_error_and_writes_nothing(step, position):
    network, given = step
    room = np.zeros((3, *SHAPE), f32)
    with pytest.raises(hwdesc.Error, match="out of range for 64 entries"):
        network(**given | {"past": room[1], "at": i64([3, position])}, present=room[1])
    assert not room.any()


def test_two_caches_must_not_overlap():
    net, cache = Builder(), np.zeros(4, f32)
    new = [net.ScatterElements(net.input(cache, name), i64([1]), f32([7])) for name in "kv"]
    with pytest.raises(hwdesc.Error, match="overlaps"):
        unicox.compile(net.model(*new))(k=cache, v=cache, **dict.fromkeys(new, cache))


def test_a_sum_of_booleans_is_a_boolean():
    net, flags = Builder(), np.array([True, False, True])
    new = net.ScatterElements(net.input(flags), i64([0, 0, 1]), flags, reduction="add")
    assert unicox.compile(net.model(new))(**net.feeds).view(np.uint8).tolist() == [1, 1, 1]


@pytest.mark.parametrize("axis", [2, -3])
def test_an_axis_that_the_data_lacks_is_refused(axis):
    net = Builder()
    new = net.ScatterElements(net.input(np.zeros((3, 3), f32)), i64([[1]]), f32([[1]]), axis=axis)
    with pytest.raises(hwdesc.Error, match=f"no axis {axis}"):
        unicox.compile(net.model(new))


@pytest.mark.parametrize("suffix", [".c", ".o"])
def test_a_c_program_passes_one_pointer_for_both(tmp_path, suffix):
    model, feeds = make_step(twice)
    code, header = exported = unicox.compile(model, trials=0).export(tmp_path / f"step{suffix}")
    assert "the_present and the_past" in header.read_text()
    (tmp_path / "main.c").write_text(
        '#include "step.h"\nvoid (*const run)(void) = (void (*)(void))step_run;\n'
    )
    compile_c(
        "gcc", *STRICT, "-O2", "-shared", "-fPIC", tmp_path / "main.c", code, "-o", tmp_path / "step.so"
    )
    address = ctypes.c_void_p.in_dll(ctypes.CDLL(tmp_path / "step.so"), "run").value
    function, arena = ctypes.CFUNCTYPE(ctypes.c_int)(address), arrays.allocate(exported.sizes.arena)

    def run(given):
        result = np.empty((*SHAPE[:3], 1), f32)
        assert not function(*(array.ctypes for array in (arena, *given.values(), result)))
        return result

    assert arena.size < 2 * feeds["past"].nbytes  # the product packs its own copy
    check_steps(model, feeds, run)


def test_a_relax_scatter_stays_a_function_of_its_inputs():
    """The pass gives each step fresh memory for its result."""
    given = np.zeros((4, 3), f32), i64([[2]]), np.ones((1, 3), f32)
    variables = [relax.Var(f"x{at}", relax.TensorType(x.shape, x.dtype.name)) for at, x in enumerate(given)]
    builder = relax.BlockBuilder()
    with builder.function("main", variables):
        builder.emit_func_output(builder.emit(relax.op.scatter_nd(*variables)))
    built = tvm.compile(unicox.relax_pass(trials=0)(builder.get()), "llvm")
    data, *rest = map(tvm.runtime.tensor, given)
    result = relax.VirtualMachine(built, tvm.cpu())["main"](data, *rest)
    assert result.numpy().sum(1).tolist() == [0, 0, 3, 0] and not data.numpy().any()
