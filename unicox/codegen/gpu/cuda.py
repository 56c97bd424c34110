"""Kernels as CUDA source, and that source through nvcc. Nothing here needs a GPU."""

import re
import shutil
import struct
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

import tvm
import tvm_ffi
from tvm import tirx

import hwdesc
from hwdesc.errors import Diagnostic
from hwdesc.machine import targets
from hwdesc.model import Target, Tensor
from hwdesc.tir import Expr, Stmt, is_saturating_cast, nodes
from unicox.codegen import tvm_private
from unicox.codegen.export import make_identifiers
from unicox.codegen.gpu import hosting, inline_ptx, lowering
from unicox.codegen.gpu.launches import Launch
from unicox.runtime.program import Program

FORMATS = ".o", ".cu", ".ptx"
LINKS = True

_FLAGS = {
    ".o": ["-c", "-Xcompiler=-fPIC"],
    ".so": ["-shared", "-Xcompiler=-fPIC"],
    ".ptx": ["-fatbin", "-keep"],
}
_LINES_QUOTED = 12
_OF_LLVM = {"llvm.rint": "rint", "llvm.maxnum": "fmax", "llvm.minnum": "fmin"}
_HELPERS = """
template <class T> inline __device__ T unicox_max(T a, T b) { return a > b || !(a == a) ? a : b; }
template <class T> inline __device__ T unicox_min(T a, T b) { return a < b || !(a == a) ? a : b; }
template <class T> inline __device__ T unicox_same(T a) { return a; }
template <class F, class T> inline __device__ T unicox_saturate(F x, T most) {
  return x >= F(most) ? most : x <= F(~most) ? ~most : x == x ? T(x) : T(0);
}
"""


def missing() -> str | None:
    """What to install before `assembly` can work."""
    return None if shutil.which("nvcc") else "NVIDIA's `nvcc`"


def assembly(name: str, kernels: Sequence[Launch], tensors: Mapping[str, Tensor], target: Target) -> str:
    """The PTX, which has also been assembled for the target."""
    return _nvcc(_kernels(name, kernels, tensors, target), target, ".ptx").decode()


def code(name: str, program: Program, target: Target, suffix: str) -> bytes:
    if suffix == ".ptx":
        return assembly(name, program.steps, program.tensors, target).encode()
    source = _kernels(name, program.steps, program.tensors, target) + hosting.format_functions(name, program)
    return source.encode() if suffix == ".cu" else _nvcc(source, target, suffix)


def header(name: str, program: Program, target: Target, uses: str) -> str:
    needs = f"Needs: CUDA, for {_architecture(target)}, as with nvcc '{format_architecture(target)}'"
    return hosting.format_declarations(name, program, [needs, uses])


def _kernels(name: str, kernels: Sequence[Launch], tensors: Mapping[str, Tensor], target: Target) -> str:
    sources: list[str] = []
    functions: dict[str, str] = {}
    module = lowering.lower(
        name, kernels, tensors, target, "shared.dyn", lambda body: _mend(inline_ptx.extract(body, functions))
    )

    def keep(source: str, _: object) -> str:
        sources.append(str(source))
        return ""

    with tvm_private.replace_callbacks(
        tvm_callback_cuda_postproc=keep, tvm_callback_cuda_compile=lambda _: b"/"
    ):
        tvm.target.codegen.build_module(module, targets.to_tvm(target))
    # TVM's helpers would clash between two kernels of a program, and only its device code gets these headers.
    source = re.sub(r"^(__host__ )?__device__ (?!.*inline)", r"inline \g<0>", sources[0], flags=re.MULTILINE)
    includes = "#include <cuda_runtime.h>\n#include <stdint.h>\n" + "#include <cuda_fp16.h>\n" * (
        "cuda_fp16.h" in source
    )
    return includes + _HELPERS + "".join(functions.values()) + source


def _mend(body: Stmt) -> Stmt:
    """Add a final `_` to each variable, so that none is a word of C++ or CUDA, and keep TIR's semantics."""
    named = [node.var for kind in (tirx.Let, tirx.Bind) for node in nodes.find(body, kind)]
    named += [loop.loop_var for loop in nodes.find(body, tirx.For)]
    renames = {old: tirx.Var(f"{make_identifiers([old.name])[0]}_", old.ty) for old in named}
    return tvm_ffi.structural_map(nodes.substitute(body, renames), (tvm.ir.Expr, _keep_semantics))


def _keep_semantics(node: Expr) -> Expr:
    """Rewrite a node that C++ would compute otherwise than TIR does."""
    match node:
        case tirx.Add() | tirx.Sub() | tirx.Mul() if re.fullmatch(r"u?int(8|16)", str(node.ty.dtype)):
            wide = type(node)(tirx.Cast("uint32", node.a), tirx.Cast("uint32", node.b))
            return tirx.Cast(str(node.ty.dtype), wide)  # C++ would promote both, and not wrap
        case tirx.LShift() if re.fullmatch(r"u?int\d+", str(node.ty.dtype)):
            bits = f"uint{max(node.ty.dtype.bits, 32)}"  # C++ would promote it, and not wrap
            return tirx.Cast(
                str(node.ty.dtype), tirx.LShift(tirx.Cast(bits, node.a), tirx.Cast(bits, node.b))
            )
        case tirx.Max() | tirx.Min() if str(node.ty.dtype).startswith("float"):
            function = "unicox_max" if isinstance(node, tirx.Max) else "unicox_min"  # CUDA's own drop a NaN
            return tirx.call_pure_extern(str(node.ty.dtype), function, node.a, node.b)
        case tirx.FloatImm() if str(node.ty.dtype) == "float64":
            [bits] = struct.unpack("<q", struct.pack("<d", node.value))  # TVM prints 15 decimal places
            return tirx.call_pure_extern("float64", "__longlong_as_double", tirx.IntImm("int64", bits))
        case tirx.IntImm() if str(node.ty.dtype) == "int32" and node.value == -(2**31):
            return tirx.Cast("int32", tirx.IntImm("int64", node.value))  # in C++ this literal is a long
        case tirx.Cast() if str(node.ty.dtype) == "int128":  # which only serves to let an i64 wrap
            return tirx.Cast("uint64", node.value)
        case tirx.Add() | tirx.Sub() | tirx.Mul() if str(node.ty.dtype) == "int128":
            return type(node)(node.a, node.b)
        case tvm.ir.Call() if node.op.name == "tirx.reinterpret" and _is_hiding(node):
            [value] = node.args  # TVM's bit cast takes an address, which a literal doesn't have
            return tirx.call_pure_extern(value.ty, "unicox_same", value)
        case tvm.ir.Call() if node.op.name == "tirx.reinterpret" and not nodes.find(node, tvm.ir.TensorLoad):
            [value] = node.args  # which TVM may fold to a literal
            return tirx.reinterpret(str(node.ty.dtype), tirx.call_pure_extern(value.ty, "unicox_same", value))
        case tvm.ir.Call() if is_saturating_cast(node):
            most = tirx.max_value(node.ty.dtype)
            return tirx.call_pure_extern(node.ty, "unicox_saturate", node.args[-1], most)
        case tvm.ir.Call() if nodes.calls_llvm(node, "llvm.ctpop"):
            unsigned = tirx.Cast(f"uint{node.ty.dtype.bits}", node.args[-1])
            return tirx.Cast(
                node.ty, tirx.call_pure_extern("int32", "__popcll", tirx.Cast("uint64", unsigned))
            )
        case tvm.ir.Call() if name := next(
            (c for llvm, c in _OF_LLVM.items() if nodes.calls_llvm(node, llvm)), None
        ):
            return tirx.call_pure_extern(node.ty, name + "f" * (node.ty.dtype.bits == 32), *node.args[1:])
        case tvm.ir.Call() if nodes.calls_llvm(node, "llvm.arithmetic.fence"):
            rounded = node.args[-1]  # a product that must not be fused into a sum
            function = "__dmul_rn" if str(node.ty.dtype) == "float64" else "__fmul_rn"
            return tirx.call_pure_extern(str(node.ty.dtype), function, rounded.a, rounded.b)
    return node


def _is_hiding(bit_cast: Expr) -> bool:
    """Whether a bit cast comes from `nodes.hide`. An int128 inside it has become a uint64 by now."""
    return str(bit_cast.ty.dtype) in (str(bit_cast.args[0].ty.dtype), "int128")


def format_architecture(target: Target) -> str:
    """The option for nvcc. With `-arch` it would also compile for `sm_90`, which lacks what `sm_90a` has."""
    real = _architecture(target)
    virtual = real.replace("sm_", "compute_")
    return f"--generate-code=arch={virtual},code=[{real},{virtual}]"


def _architecture(target: Target) -> str:
    return str(targets.to_tvm(target).attrs["arch"])


@lru_cache(maxsize=16)
def _nvcc(source: str, target: Target, suffix: str) -> bytes:
    if tool := missing():
        hint = "put it on the PATH, or export the `.cu` source and compile that elsewhere"
        raise hwdesc.Error(Diagnostic(f"compiling CUDA needs {tool}", hint=hint))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.cu").write_text(source)
        output = [] if suffix == ".ptx" else ["-o", f"kernel{suffix}"]
        command = ["nvcc", format_architecture(target), "-w", *_FLAGS[suffix], *output, "kernel.cu"]
        done = subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
        if done.returncode:
            raise hwdesc.Error("\n    ".join(["nvcc fails:", *done.stderr.splitlines()[:_LINES_QUOTED]]))
        return Path(folder, f"kernel{suffix}").read_bytes()
