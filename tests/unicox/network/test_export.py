"""Models as object files: called from C programs that have no TVM, here and under QEMU."""

import platform
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_models import Builder, products, small_encoder, small_resnet

import hwdesc
import unicox
from hwdesc.machine import toolchain
from unicox.measure import qemu

FOREIGN = "haswell" if platform.machine() == "aarch64" else "neoverse_n1"
HOST_FILES = [source.path for source in toolchain.sources(hwdesc.load("host").instrs.values())]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_calls(name, feeds, outputs):
    """C that runs a model twice in an arena of junk, on arrays that are aligned to only their elements."""
    arrays = [*feeds.values(), *(np.empty(shape, dtype) for dtype, shape in outputs.values())]
    lines = [
        f"static _Alignas(64) uint8_t arena[{name}_ARENA_BYTES + 64];",
        "memset(arena, 255, sizeof arena);",
    ]
    for at, array in enumerate(arrays):
        array.tofile(f"{name}.{at}")
        lines.append(
            f"void *a{at} = (char *)aligned_alloc(64, {array.nbytes // 64 * 64 + 128}) + {array.itemsize};"
        )
        lines.append(
            f'if (fread(a{at}, 1, {array.nbytes}, fopen("{name}.{at}", "r")) != {array.nbytes}) return 100;'
        )
    arguments = ", ".join(f"a{at}" for at in range(len(arrays)))
    lines += [f"if ((status = {name}_run(arena, {arguments}))) return status;"] * 2
    lines.append(f"for (int i = 0; i < 64; i++) if (arena[{name}_ARENA_BYTES + i] != 255) return 101;")
    for at in range(len(feeds), len(arrays)):
        lines.append(f'fwrite(a{at}, 1, {arrays[at].nbytes}, fopen("{name}.{at}", "w"));')
    return "{" + "\n".join(lines) + "}"


def run_from_c(models, *command, emulator=()):
    """Each model's outputs. `models` has a network and its inputs for each exported name."""
    headers = ["<stdio.h>", "<stdlib.h>", "<string.h>", *(f'"{name}.h"' for name in models)]
    calls = "\n".join(write_calls(name, feeds, network.outputs) for name, (network, feeds) in models.items())
    includes = "".join(f"#include {header}\n" for header in headers)
    Path("main.c").write_text(f"{includes}int main(void) {{ int status; {calls} }}")
    subprocess.run([*command, "-O2", "-Wall", "-Wextra", "-Werror", "main.c", "-lm"], check=True)
    subprocess.run([*emulator, "./a.out"], check=True)
    return {
        name: [
            np.fromfile(f"{name}.{at}", dtype).reshape(shape)
            for at, (dtype, shape) in enumerate(network.outputs.values(), len(feeds))
        ]
        for name, (network, feeds) in models.items()
    }


def assert_same_from_c(models, *command):
    for name, found in run_from_c(models, *command, *HOST_FILES).items():
        network, feeds = models[name]
        expected = network(**feeds)
        for one, other in zip(found, expected if isinstance(expected, tuple) else [expected], strict=True):
            assert one.tobytes() == other.tobytes()


def test_two_models_link_into_one_program_and_give_what_python_does():
    resnet, encoder = Builder(), Builder()
    first = unicox.compile(resnet.model(small_resnet(resnet, size=16)), trials=0, threads=2)
    second = unicox.compile(encoder.model(small_encoder(encoder)), trials=0)
    assert all(row.instr for row in products(first))
    assert first.export("resnet") == [Path("resnet.o"), Path("resnet.h")]
    second.export("encoder.s")
    models = {"resnet": (first, resnet.feeds), "encoder": (second, encoder.feeds)}
    for flags in [], ["-fopenmp"]:
        assert_same_from_c(models, "cc", *flags, "resnet.o", "encoder.s")
    symbols = subprocess.run(["nm", "resnet.o"], check=True, capture_output=True, text=True).stdout
    assert " R resnet_weights\n" in symbols and "TVMFFI" not in symbols
    Path("user.cc").write_text('#include "resnet.h"\n#include "encoder.h"')
    subprocess.run(["g++", "-fsyntax-only", "-Wall", "-Wextra", "-Werror", "user.cc"], check=True)


def test_odd_names_types_and_shapes_and_the_operators_that_are_left_to_tvm():
    net = Builder()
    x = net.input(net.drawn(np.float32, 3, 5), "*/ x")
    half = net.input(net.drawn(np.float32, 3, 5).astype(ml_dtypes.bfloat16), "arena")
    mask = net.input(net.drawn(np.int8, 3, 5) > 0, "int")
    order = net.input(np.int64([[1] * 5, [2] * 5, [0] * 5]), "INT")
    net.input(np.uint64(7), "unused")
    empty = net.input(np.empty((0, 4), np.float32), "empty")
    outputs = [net.ScatterElements(one, order, one) for one in (x, half, mask)]
    outputs += [net.CumSum(x, np.int64(1)), net.ReduceProd(x), x, net.Relu(empty), net.Neg(np.int32([1, 2]))]
    network = unicox.compile(net.model(*outputs), trials=0)
    assert sum("left to TVM" in row.reason for row in network.operators) == 2
    network.export("odd.o")
    assert_same_from_c({"odd": (network, net.feeds)}, "cc", "odd.o")


def test_an_index_out_of_range_is_the_status_that_the_header_explains():
    net = Builder()
    table, (good, bad) = net.drawn(np.float32, 5, 3), (net.input(np.int64([1, at])) for at in (4, 7))
    network = unicox.compile(net.model(net.Gather(table, good), net.Gather(table, bad)), trials=0)
    network.export("rows.o")
    with pytest.raises(subprocess.CalledProcessError, match=r"a\.out.* status 2"):
        run_from_c({"rows": (network, net.feeds)}, "cc", "rows.o")
    assert "It is 2 if an index of Gather `gather1` is out of range" in Path("rows.h").read_text()


def test_the_command_exports_for_another_processor_without_its_compiler(program, monkeypatch):
    net, chip = Builder(), hwdesc.load(FOREIGN)
    w = net.drawn(np.int8, 40, 24)
    onnx.save(
        model := net.model(net.Relu(net.MatMulInteger(net.input(net.drawn(np.int8, 9, 40)), w))), "m.onnx"
    )
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        line = f"compile m.onnx --hw {FOREIGN} --trials 0 --json -o"
        assert "`-o FILE.o` writes an object file without one" in program(f"{line} m.so").err
        assert program(f"{line} out/m.o").rows[0]["instr"] in chip.instrs
        network = unicox.compile(model, chip, trials=0)
        assert 'c"' in network.export("m.ll")[0].read_text()
    if tool := qemu.missing(chip):
        pytest.skip(f"running it needs {tool}")
    command = *toolchain.compiler(chip.target), "-static", "-Iout", "out/m.o"
    Path("m.h").unlink()
    emulator = qemu._emulator(chip), "-cpu", qemu._cpu(chip)
    [found] = run_from_c({"m": (network, net.feeds)}, *command, emulator=emulator)["m"]
    np.testing.assert_array_equal(found, ReferenceEvaluator(model).run(None, net.feeds)[0])


def test_refusals_write_nothing(program):
    net = Builder()
    x = net.input(net.drawn(np.float32, 9))
    onnx.save(net.model(*net.TopK(x, np.int64([2]), outputs=2)), "m.onnx")
    Path("mine.h").write_text("int mine;")
    assert "isn't replaced" in program("compile m.onnx -o mine.o").err
    network = unicox.compile("m.onnx", trials=0)
    with pytest.raises(hwdesc.Error, match=r"can't be exported: it calls `tvm\.contrib\.sort\.topk`"):
        network.export("top.o")
    network.save("m.so")
    with pytest.raises(hwdesc.Error, match="a loaded model can't be exported"):
        unicox.load("m.so").export("top.o")
    assert {path.name for path in Path().glob("*.[ho]")} == {"mine.h"}
    assert Path("mine.h").read_text() == "int mine;"
