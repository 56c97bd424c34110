import itertools
import linecache
import re
from pathlib import Path

import numpy as np
import pytest
import tvm
from tensorizing import check_matmul, draw, matmul, run, tensorized
from tvm import te
from tvm.script import tirx as T

import hwdesc
from hwdesc.machine import targets
from unicox.codegen import assembly

U8, I8, BF16 = ("uint8", "int8", "int32"), ("int8", "int8", "int32"), ("bfloat16", "bfloat16", "float32")
DOT = "instr it(c: i32[16], a: u8[16, 4], b: i8[16, 4])\n    does c[n] += a[n, k] * b[n, k]\n"
TILE = """use "unit.c"
instr it(c: i32[16, 16], a: i8[16, 16], b: i8[16, 16])
    does c[m, n] += a[m, k] * b[k, n]
    emit tile(addr(c), stride(c), addr(a), stride(a), addr(b), stride(b))
"""
TILE_C = """void tile(int *c, int cs, const signed char *a, int as, const signed char *b, int bs) {
  for (int m = 0; m < 16; m++) for (int n = 0; n < 16; n++) for (int k = 0; k < 16; k++)
    c[m * cs + n] += FACTOR * a[m * as + k] * b[k * bs + n];
}
"""
SERIAL = itertools.count()


@pytest.fixture
def describe(tmp_path):
    """Loads a description, under a new name unless one is given: TVM forgets none."""

    def load(text, c=None, name=None):
        if c is not None:
            (tmp_path / "unit.c").write_text(c)
        path = tmp_path / f"{name or f'registered{next(SERIAL)}'}.hw"
        path.write_text(text)
        return hwdesc.load(path)

    return load


def test_names_are_the_chip_and_the_form_and_an_assume_must_be_asked_for():
    names = hwdesc.register("cascadelake")
    assert names["vpdpbusd"] == "cascadelake.vpdpbusd"
    assert names["vpdpbusd.broadcast_b"] == "cascadelake.vpdpbusd.broadcast_b"
    assert not {"vpmaddubsw", "vdpbf16ps"} & names.keys()
    assert tvm.s_tir.TensorIntrin.get("cascadelake.vpdpbusd").desc.params[0].scope() == "global"
    assert hwdesc.register("cascadelake") == names
    assert hwdesc.register("cascadelake", assumed=True).keys() > {*names, "vpmaddubsw"}


def test_another_definition_under_one_name_is_an_error_and_registers_nothing(describe):
    hwdesc.register(describe(DOT, name="clash"))
    hwdesc.register(describe("# a comment changes nothing\n" + DOT, name="clash"))
    with pytest.raises(hwdesc.Error, match=r"clash.hw:3:\d+: error: `clash.it` is already registered"):
        hwdesc.register(describe(DOT.replace("it(", "new(") + DOT.replace("u8", "i8"), name="clash"))
    assert tvm.s_tir.TensorIntrin.get("clash.new", allow_missing=True) is None


@pytest.mark.parametrize("index", ["int32", "int64"])
def test_an_emulated_instruction_takes_any_strides(describe, index):
    check_matmul(hwdesc.register(describe(DOT))["it.broadcast_a"], U8, "nk", (0, 16, 4), index=index)


def test_tvmscript_spelt_the_usual_way_matches(describe):
    @T.prim_func(s_tir=True)
    def product(A: T.Buffer((4, 8), "uint8"), B: T.Buffer((32, 8), "int8"), C: T.Buffer((4, 32), "int32")):
        for i, j, k in T.grid(4, 32, 8):
            with T.sblock("C"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    C[vi, vj] = 0
                C[vi, vj] += T.cast(A[vi, vk], "int32") * T.cast(B[vj, vk], "int32")

    name = hwdesc.register(describe(DOT))["it.broadcast_a"]
    a, b = draw((4, 8), "uint8"), draw((32, 8), "int8")
    module = tensorized(product.with_attr("global_symbol", "main"), name, (0, 16, 4))
    found, _ = run(module, a, b, np.ones((4, 32), "int32"))
    np.testing.assert_array_equal(found, a.astype("int32") @ b.T)


def test_an_axis_of_one_element_needs_no_loop(describe):
    row = "instr it(c: i32[1, 32], a: i8[1, 64], b: i8[64, 32])\n    does c[m, n] += a[m, k] * b[k, n]\n"
    check_matmul(hwdesc.register(describe(row))["it"], I8, "kn", (0, 32, 64))


def test_an_expression_other_than_a_product(describe):
    sad = DOT.replace("a[n, k] * b[n, k]", "abs(a[n, k] - b[n, k])")
    name = hwdesc.register(describe(sad))["it.broadcast_a"]
    check_matmul(name, U8, "nk", (0, 16, 4), combine=lambda a, b: (abs if np.ndim(a) else te.abs)(a - b))


def test_a_maximum_and_a_plain_assignment(describe):
    text = "instr top(c: i8[16], a: i8[16])\n    does c[n] max= a[n]\n    emit c = max(c, a)\n"
    text += "instr add(z: bf16[8], x: bf16[8], y: bf16[8])\n    does z[n] = x[n] + y[n]\n    emit z = x + y\n"
    names = hwdesc.register(describe(text))
    a, k = te.placeholder((5, 32), "int8"), te.reduce_axis((0, 5))
    top = te.create_prim_func([a, te.compute((32,), lambda n: te.max(a[k, n], k), "C")])
    values = draw((5, 32), "int8")
    found, _ = run(tensorized(top, names["top"], (16, 0)), values, np.zeros(32, "int8"))
    np.testing.assert_array_equal(found, values.max(0))

    x, y = te.placeholder((32,), "bfloat16"), te.placeholder((1,), "bfloat16")
    add = te.create_prim_func([x, y, te.compute((32,), lambda n: x[n] + y[0], "C")])
    x, y = draw(32, "bfloat16"), np.array([3], "bfloat16")
    found, _ = run(tensorized(add, names["add.broadcast_y"], (8,), decompose=False), x, y, np.zeros_like(x))
    np.testing.assert_array_equal(found, x + y)


def is_lane_wise(instr):
    return not instr.placed and len(instr.written.shape) == len({o.shape for o in instr.inputs}) == 1


@pytest.mark.parametrize("name", [i.name for i in hwdesc.load("host").instrs.values() if is_lane_wise(i)])
def test_each_lane_wise_instruction_of_this_machine_is_exact_and_used(name):
    chip = hwdesc.load("host")
    instr = chip.instrs[name]
    if instr.has_assume:
        assert name not in hwdesc.register(chip)
        return
    lanes, depth = (*instr.inputs[1].shape, 0)[:2]
    types = [operand.dtype.long_name for operand in (*instr.inputs, instr.written)]
    layout, target = (lanes, depth) if depth else "kn", targets.to_tvm(chip.target)
    text = check_matmul(
        f"{hwdesc.register(chip)[name]}.broadcast_a", types, layout, (0, lanes, depth), target=target
    )
    assert assembly.uses(text, instr, chip.target)


def test_strides_that_do_not_fit_fail_loudly(describe):
    text = "instr it(c: i32[4], a: i32[4, 2])\n    does c[n] += a[n, k]\n"
    text += "    emit\n        let wide: i64[4] = bitcast(a, i64)\n        c += i32(wide)\n"
    a, k = te.placeholder((4, 6), "int32"), te.reduce_axis((0, 6))
    rows = te.create_prim_func([a, te.compute((4,), lambda n: te.sum(a[n, k], k), "C")])
    module = tensorized(rows, hwdesc.register(describe(text))["it"], (4, 2))
    with pytest.raises(RuntimeError, match=r"a\.strides_0 unmet"):
        tvm.compile(module, "llvm")


def test_bf16_reaches_the_instruction():
    chip = hwdesc.load("zen5")
    name = hwdesc.register(chip)["vdpbf16ps.broadcast_a"]
    module = tensorized(matmul(BF16, (4, 32, 8), (16, 2), staged=True), name, (0, 16, 2), unroll=True)
    assert "vdpbf16ps" in tvm.compile(module, targets.to_tvm(chip.target)).mod.inspect_source("s")


def test_c_sees_bf16_in_a_buffer_of_the_kernel_itself(describe):
    text = 'use "unit.c"\n' + DOT.replace("i32", "f32").replace("u8", "bf16").replace("i8", "bf16")
    c = """static float wide(unsigned short x) {
      union { unsigned u; float f; } v = {(unsigned)x << 16}; return v.f;
    }
    void dot(float *c, unsigned short *a, int as, unsigned short *b, int bs) {
      for (int n = 0; n < 16; n++) for (int k = 0; k < 4; k++)
        c[n] += wide(a[n * as + k]) * wide(b[n * bs + k]);
    }"""
    names = hwdesc.register(
        describe(text + "    emit dot(addr(c), addr(a), stride(a), addr(b), stride(b))\n", c)
    )
    check_matmul(names["it.broadcast_a"], BF16, "nk", (0, 16, 4), staged=True)


def test_two_versions_of_one_c_function_never_mix(describe):
    names = {f: hwdesc.register(describe(TILE, TILE_C.replace("FACTOR", str(f))))["it"] for f in (1, 2)}
    a, b = draw((16, 32), "int8"), draw((32, 48), "int8")
    for factor, name in names.items():
        module = tensorized(matmul(I8, (16, 48, 32), "kn"), name, (16, 16, 16))
        found, _ = run(module, a, b, np.ones((16, 48), "int32"))
        np.testing.assert_array_equal(found, factor * (a.astype("int32") @ b))


def test_an_edited_c_file_is_another_definition(describe):
    hwdesc.register(describe(TILE, TILE_C.replace("FACTOR", "1"), "edited"))
    with pytest.raises(hwdesc.Error, match="another definition"):
        hwdesc.register(describe(TILE, TILE_C.replace("FACTOR", "3"), "edited"))


def test_the_manual_s_example_runs():
    manual = Path(__file__).parents[3] / "docs" / "tvm.md"
    if "vfmadd_256" not in hwdesc.load("host").instrs:
        pytest.skip("the example needs x86's FMA")
    scope = {}
    exec(re.search(r"```python\n(.*?)```", manual.read_text(), re.DOTALL)[1], scope)
    a, b, c = draw((64, 64), "float32"), draw((64, 64), "float32", 1), np.zeros((64, 64), "float32")
    tensors = [tvm.runtime.tensor(array) for array in (a, b, c)]
    scope["kernel"]["main"](*tensors)
    np.testing.assert_array_equal(tensors[2].numpy(), a @ b)


def run_vta_example(*changes):
    text = (Path(__file__).parents[3] / "examples" / "tensorize_vta.py").read_text()
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    name, scope = f"<example {next(SERIAL)}>", {"__name__": "__main__"}
    linecache.cache[name] = (
        len(text),
        None,
        text.splitlines(keepends=True),
        name,
    )  # TVMScript reads the source
    exec(compile(text, name, "exec"), scope)
    return scope


def test_a_schedule_keeps_sums_in_their_memory_across_calls():
    scope = run_vta_example()
    x, w = draw((16, 64), "int8"), draw((16, 64), "int8", 1)
    tensors = [
        tvm.runtime.tensor(a)
        for a in (
            x,
            w.reshape(16, 4, 16).swapaxes(0, 1).copy(),
            np.array([9], "int16"),
            np.zeros((16, 16), "int8"),
        )
    ]
    scope["kernel"]["main"](*tensors)
    np.testing.assert_array_equal(tensors[-1].numpy(), (x.astype("int32") @ w.T >> 9).astype("int8"))
    called = re.findall(r'"(vta_\w+?)_[0-9a-f]{12}"', scope["sch"].mod.script())
    assert called.count("vta_store") == 1 and "vta_gemm" in called and "vta_load_acc" not in called


def test_plain_loops_may_not_touch_what_only_the_unit_reaches():
    with pytest.raises(hwdesc.Error, match="plain loops use `acc`, but only the unit can reach `vta_acc`"):
        run_vta_example((', "shift":', ":"))


def test_buffers_must_fit_their_memory(describe):
    chip = describe("memory near(size = 64 B)\ninstr it(t: i8[16] @ near, s: i8[16])\n    does t[n] = s[n]\n")
    a = te.placeholder((128,), "int8")
    near = te.compute((128,), lambda n: a[n], "near")
    schedule = tvm.s_tir.Schedule(te.create_prim_func([a, te.compute((128,), lambda n: near[127 - n], "C")]))
    schedule.set_scope("near", 0, "global.near")
    schedule.tensorize(
        schedule.split(*schedule.get_loops("near"), [None, 16])[1], hwdesc.register(chip)["it"]
    )
    with pytest.raises(hwdesc.Error, match="keeps 128 B in `near`, which holds 64 B"):
        hwdesc.assign_slots(schedule.mod, chip)


OPERATORS = {
    "saturate((x[n] >> s) & 1023, i8)": lambda x, s: te.min(te.max((x >> s) & 1023, -128), 127),
    "i8(select(x[n] > s, popcount(x[n]), x[n] / s))": lambda x, s: tvm.tirx.Select(
        s < x, te.popcount(x), te.div(x, s)
    ),
    "i8((x[n] << s) ^ (x[n] | s))": lambda x, s: (x << s) ^ (x | s),
    "i8(round(x[n] * 0.125) + s)": lambda x, s: te.nearbyint(x.astype("float32") * 0.125) + s,
}


@pytest.mark.parametrize("value", OPERATORS)
def test_the_other_operators_match_as_the_manual_spells_them(describe, value):
    chip = describe(f"instr it(y: i8[8], x: i32[8], s: i32)\n    does y[n] = {value}\n")
    x, s = te.placeholder((32,), "int32"), te.placeholder((1,), "int32")
    y = te.compute((32,), lambda n: OPERATORS[value](x[n], s[0]).astype("int8"), "C")
    function, arrays = (
        te.create_prim_func([x, s, y]),
        (draw(32, "int8") * np.int32(4), np.array([3], "int32")),
    )
    module = tensorized(function, hwdesc.register(chip)["it"], (8,), decompose=False)
    found, expected = (run(one, *arrays, np.zeros(32, "int8"))[0] for one in (module, function))
    np.testing.assert_array_equal(found, expected)


def test_a_window_matches_at_its_largest_size(describe):
    text = "instr it(y: i32[N], x: i32[N + 2], w: i32[3])\n    any 1 <= N <= 8\n"
    text += "    does y[n] += x[n + r] * w[r]\n"
    x, w, r = te.placeholder((34,), "int32"), te.placeholder((3,), "int32"), te.reduce_axis((0, 3))
    function = te.create_prim_func([x, w, te.compute((32,), lambda n: te.sum(x[n + r] * w[r], r), "C")])
    x, w = draw(34, "int8").astype("int32"), np.array([2, -3, 5], "int32")
    module = tensorized(function, hwdesc.register(describe(text))["it"], (8, 3))
    np.testing.assert_array_equal(run(module, x, w, np.ones(32, "int32"))[0], np.correlate(x, w))
