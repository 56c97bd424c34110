"""Runs generated CUDA source on this processor, under sanitizers, against the shim in `cuda_shim`."""

import math
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tvm
import tvm_ffi
from tvm import tirx

import hwdesc
from hwdesc import reference
from unicox.codegen.gpu import cuda, launches, rocm
from unicox.schedule.figures import Figures

SHIM = Path(__file__).parent / "cuda_shim"
HEADERS = "cuda.h", "cuda_runtime.h", "cuda_fp16.h", "mma.h", "math_constants.h"
FLAGS = "-std=c++17", "-w", "-fwrapv", "-fno-strict-aliasing", "-ffp-contract=off"
SANITIZERS = "-fsanitize=address,alignment", "-fno-sanitize-recover"
WAVE = 64
JUNK = b"\xfb"
WITHOUT_ASM = (  # a script for sed, which puts a call of the shim in place of each statement of inline PTX
    r'/^ *asm volatile\(/ {s/"[=+]?[a-z]"\(/(/g; s/" :  : /" : /; s/ : ("memory")?\);$/});/;'
    r's/" : /", {/; s/ : /, /; s/asm volatile/emulation::run_ptx/}'
)
NVCC = """#!/bin/sh
arguments= linked={runtime}
for argument; do
  case $argument in
    --* | -O2) ;;
    *.cu) sed -E '{without_asm}' "$argument" >"build/$$.cpp" && arguments="$arguments build/$$.cpp" ;;
    -c) linked= arguments="$arguments -c" ;;
    *) arguments="$arguments $argument" ;;
  esac
done
exec g++ {flags} $arguments $linked
"""


class Fault(AssertionError):
    """The source doesn't compile, or does what a GPU wouldn't allow."""


def call(*command):
    environment = os.environ | {"ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0"}
    done = subprocess.run(list(map(str, command)), capture_output=True, env=environment, timeout=120)
    if done.returncode:
        raise Fault(done.stderr.decode(errors="replace")[:3000])
    return done.stdout


@cache
def runtime():
    """A folder with the compiled runtime and shim, and empty stand-ins for CUDA's headers."""
    if not shutil.which("g++"):
        pytest.skip("emulating CUDA needs Debian's `g++`")
    folder = tempfile.TemporaryDirectory()
    for name in HEADERS:
        Path(folder.name, name).touch()
    shutil.copy(SHIM / "shim.h", folder.name)
    call("g++", *FLAGS, *SANITIZERS, "-x", "c++-header", f"{folder.name}/shim.h")
    parts = "-include", SHIM / "ptx.cpp", SHIM / "runtime.cpp"
    call("g++", *FLAGS, "-O1", "-D__SANITIZE_ADDRESS__", "-c", *parts, "-o", f"{folder.name}/runtime.o")
    return folder


def install_nvcc(folder):
    """Write a program `nvcc` into the folder, which builds for the emulation. It returns a PATH with that."""
    built = runtime().name
    flags = shlex.join([*FLAGS, *SANITIZERS, "-I", built, "-include", f"{built}/shim.h"])
    script = Path(folder, "nvcc")
    script.write_text(NVCC.format(flags=flags, without_asm=WITHOUT_ASM, runtime=f"{built}/runtime.o"))
    script.chmod(0o755)
    return f"{folder}{os.pathsep}{os.environ['PATH']}"


def assert_exact(code, seed=0, edit=lambda source: source):
    """A GPU's kernel gives the reference's result, with the threads run in either order."""
    workload = code.workload
    inputs = reference.draw_inputs(workload, seed)
    for output in outputs(code, inputs, edit):
        np.testing.assert_array_equal(output, reference.evaluate(workload, inputs), str(code.schedule))


def as_cuda(code):
    """The files of a kernel. One for AMD is the TIR that its back end compiles, but for the calls of MFMA."""
    if code.chip.target.kind == "cuda":
        return code.make_files("test", ".cu")

    def statement(store):
        call = store.value
        if not isinstance(call, tvm.ir.Call) or call.op.name != "tirx.call_llvm_intrin":
            return store
        array, start, lanes = store.buffer, store.indices[0].base, call.ty.dtype.lanes
        side = math.isqrt(lanes * WAVE)
        steps = [
            tirx.Evaluate(tirx.call_extern("int32", "wave_gives", side, 4 * WAVE // side, *call.args[1:3]))
        ]
        for at in (start + lane for lane in range(lanes)):
            added = tirx.call_extern(str(array.dtype), "wave_adds", launches.load(array, at))
            steps.append(launches.store(array, at, added))
        return tirx.SeqStmt(steps)

    def mend(body, usual=cuda._mend):
        return usual(rocm.without_views(tvm_ffi.structural_map(body, (tirx.BufferStore, statement))))

    with mock.patch.object(cuda, "_mend", mend):
        return replace(code, chip=hwdesc.load("a100")).make_files("test", ".cu")


def outputs(code, inputs, edit=lambda source: source):
    """What an exported kernel writes in each order. `edit` changes the source."""
    workload, files, shared = code.workload, as_cuda(code), Figures.from_chip(code.chip).levels[0].size
    blocks = {name: int(size) for name, size in re.findall(r"test_(\w+)_BYTES (\d+)", files[".h"].decode())}
    contents = {f"input {t.name}": np.ascontiguousarray(inputs[t.name]).tobytes() for t in workload.inputs}
    contents |= {name: JUNK * size for name, size in (blocks | {"OUTPUT": workload.output.bytes}).items()}
    at = {name: f"Any{{arrays[{number}]}}" for number, name in enumerate(contents)}
    const, varying = ([at[f"input {t.name}"] for t in workload.inputs if t.const == c] for c in (True, False))
    driver = f"""
        struct Any {{ void *at; template <class T> operator T *() {{ return (T *)at; }} }};
        extern "C" int kernel(void **arrays) {{
          return test_prepare({", ".join([*const, at["PACKED"]])}, 0) ||
                 test_run({", ".join([at["PACKED"], *varying, at["OUTPUT"], at["SCRATCH"]])}, 0);
        }}"""
    return run(
        files[".h"].decode() + edit(files[".cu"].decode()) + driver,
        contents.values(),
        workload.output,
        shared,
    )


def run(source, contents, output, shared):
    """`source` defines `kernel`, which takes arrays with these contents. The last is the `output`."""
    built = runtime().name
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, str(number)) for number in range(len(contents))]
        for path, data in zip(paths, contents, strict=True):
            path.write_bytes(data)
        Path(folder, "kernel.cu").write_text(source)
        Path(folder, "kernel.cpp").write_bytes(call("sed", "-E", WITHOUT_ASM, f"{folder}/kernel.cu"))
        included = "-I", built, "-include", f"{built}/shim.h"
        call(
            "g++",
            *FLAGS,
            *SANITIZERS,
            *included,
            f"{folder}/kernel.cpp",
            f"{built}/runtime.o",
            "-o",
            f"{folder}/run",
        )
        printed = call(f"{folder}/run", shared, *paths)
    return np.frombuffer(printed, output.dtype.numpy).reshape(2, *output.array_shape)
