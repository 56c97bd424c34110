"""Saved kernels: they run elsewhere, or are refused before any of their code does."""

import platform
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from candidates import DENSE, accelerator
from kernels import matmul, run
from onnx_models import Builder
from released import cases

import hwdesc
import unicox
from hwdesc import reference
from unicox.runtime import saved

SCRIPT = """
import numpy as np, unicox
for name in "threads", "c":
    given = np.load(f"{name}.npz")
    np.save(name, unicox.load(f"{name}.so").bind(w=given["w"])(x=given["x"]))
"""


@pytest.fixture(scope="module")
def kernel():
    return unicox.tune(DENSE, "host", trials=0)


@pytest.fixture
def path(kernel, tmp_path):
    kernel.save(tmp_path / "kernel.so")
    return tmp_path / "kernel.so"


def test_they_run_in_a_new_process_without_their_descriptions(tmp_path):
    workloads = {"threads": matmul(67, 45, 131, "i8"), "c": DENSE}
    unicox.tune(workloads["threads"], "host", trials=0, threads=2).save(tmp_path / "threads.so")
    unicox.tune(DENSE, accelerator(tmp_path, dot=""), trials=0).save(tmp_path / "c.so")
    for source in tmp_path.glob("npu.*"):
        source.unlink()
    for name, workload in workloads.items():
        np.savez(tmp_path / name, **reference.draw_inputs(workload))
    subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, check=True)
    for name, workload in workloads.items():
        expected = reference.evaluate(workload, reference.draw_inputs(workload))
        np.testing.assert_array_equal(np.load(tmp_path / f"{name}.npy"), expected)


def test_loading_and_calling_imports_no_compiler(path, tmp_path):
    net = Builder()
    unicox.compile(net.model(net.Relu(net.input(np.float32([-1, 2]), "x")))).save(tmp_path / "model.so")
    np.savez(tmp_path / "given", **reference.draw_inputs(DENSE))
    script = """if True:
        import sys, numpy as np, unicox
        given = np.load("given.npz")
        unicox.load("kernel.so").bind(w=given["w"])(x=given["x"])
        assert unicox.load("model.so")(x=np.float32([-1, 2])).tolist() == [0, 2]
        print(*sys.modules)"""
    modules = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split()
    ours = [name for name in modules if name.split(".")[0] in ("hwdesc", "intrinsics", "unicox")]
    assert "unicox.runtime.network" in ours and len(ours) <= 26, ours
    assert {"lark", "onnx"}.isdisjoint(modules)


def test_a_file_can_be_replaced_while_its_old_kernel_is_in_use(kernel, path):
    other = matmul(3, 5, 7)
    old = unicox.load(path)
    assert (old.instr, old.assembly, old.bound) == (kernel.instr, kernel.assembly, kernel.bound)
    run(old, DENSE, reference.draw_inputs(DENSE))
    unicox.tune(other, "host", trials=0).save(path)
    for loaded, workload in (old, DENSE), (unicox.load(path), other):
        inputs = reference.draw_inputs(workload)
        np.testing.assert_array_equal(run(loaded, workload, inputs), reference.evaluate(workload, inputs))


@pytest.mark.parametrize(
    ("need", "words"),
    [("sme9", "lacks sme9"), ("architecture:vax", "the vax architecture"), ("vector_bits:96", "96 bits")],
)
def test_another_processor_is_refused_before_loading(path, need, words):
    [(code, outcome, _)] = saved.read(path)
    assert code.requirements == hwdesc.machine.host.requirements(hwdesc.load("host"))
    needs = *code.requirements, need
    saved.write(path, [saved.Part(replace(code, requirements=needs, contents=b"no library"), outcome)])
    with pytest.raises(hwdesc.Error, match=words):
        unicox.load(path)


def test_damage_anywhere_is_reported(path):
    whole = path.read_bytes()
    places = [*range(0, len(whole), len(whole) // 40), *range(len(whole) - 60, len(whole))]
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in places]
    for contents in *flipped, b"", whole[:-1], whole[100:], whole + b"\n":
        path.write_bytes(contents)
        with pytest.raises(hwdesc.Error, match=r"kernel\.so` is (damaged|no saved kernel)"):
            unicox.load(path)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the stored file has x86-64 code")
def test_a_model_of_the_second_format_runs():
    """`tests/test_released.py` opens the first. Both files are of the same model."""
    network = unicox.load(Path(__file__).parents[2] / "support" / "model-version-2.so")
    x = cases.make_array(np.uint8, 4, 16)
    expected = np.maximum(x.astype(np.int32) @ cases.make_array(np.int8, 16, 8), 0)
    np.testing.assert_array_equal(network(x=x)[0], expected)
    assert (network.sizes, network.coverage) == ([{}], 1)


def test_a_newer_format_is_refused(kernel, path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(saved, "VERSION", saved.VERSION + 1)
        kernel.save(path)
    with pytest.raises(hwdesc.Error, match="upgrade"):
        unicox.load(path)


def test_bad_paths_are_reported_and_leave_nothing(kernel, tmp_path):
    (tmp_path / "folder").mkdir()
    for name in "folder", "absent/kernel.so", "long" * 100, "nul\0":
        with pytest.raises(hwdesc.Error, match="can't write"):
            kernel.save(tmp_path / name)
        with pytest.raises(hwdesc.Error, match="can't read"):
            unicox.load(tmp_path / name)
    assert [path.name for path in tmp_path.rglob("*")] == ["folder"]
