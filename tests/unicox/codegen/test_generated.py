"""The TIR of fixed schedules on fixed chips, so that a change to generated code shows in its commit."""

import json
from dataclasses import replace

import pytest
from kernels import gpu_choice, matmul
from released import cases

import hwdesc
from unicox.codegen.cpu import build
from unicox.codegen.gpu import lowering as gpu_lowering
from unicox.codegen.gpu import program
from unicox.network import budget, compiling, lowering
from unicox.schedule.space import Space

PRODUCT, WINDOW = "a=x[m, k], b=w[n, k]", "a=x[2 * h + r - 1, v + s - 1, c], b=w[o, r, s, c]"

# A workload, a chip, and the schedule's match, block, packed operands, span and threads.
KERNELS = {
    "x86_matmul": ("dense", "haswell", f"vpmaddwd_256({PRODUCT}; n=m, k=k)", "m:1 n:3", "a b", 3, "1x2"),
    "x86_conv": ("conv", "haswell", f"vpmaddwd_256({WINDOW}; n=h.v, k=c)", "h.v:1 o:3", "a b", 3, "2x1"),
    "arm_matmul": ("signed", "neoverse_n1", f"sdot({PRODUCT}; n=m, k=k)", "m:1 n:1", "a b", 8, "1x2"),
    "systolic_matmul": (
        "signed",
        cases.GIVEN / "array.hw",
        f"systolic_matmul({PRODUCT}; m=m, n=n, k=k)",
        "m:1 n:1",
        "b",
        1,
        "1x1",
    ),
}


def format_functions(functions):
    return "\n\n".join(f"# {name}\n{function.script()}" for name, function in functions.items()) + "\n"


@pytest.mark.parametrize("name", KERNELS)
def test_a_processors_kernel(name, golden):
    workload, chip, match, block, packed, span, threads = KERNELS[name]
    space = Space(cases.load_workload(workload), hwdesc.load(chip), 2)
    tiling = {"match": match, "block": block, "packed": packed, "narrow": ""}
    loops = {"stationary": "a", "span": span, "chunks": 1, "threads": threads, "prefetch": ""}
    lowered = build.lower(space.candidate(json.dumps(tiling | loops)))
    golden(f"{name}.tir", format_functions(lowered.functions))


def test_a_gpus_kernel(golden):
    chip = hwdesc.load("a100")
    workload = matmul(64, 64, 128, "i8")
    chosen = gpu_choice(workload, chip, "wmma_16x16x16_i8")
    fixed = replace(chosen, groups=(2, 1), tiles=(1, 2), step=64, packed=(False, True), splits=1, stages=2)
    made = program.rewrite(workload, fixed)
    module = gpu_lowering.lower(
        "kernel", made.steps, made.tensors, chip.target, "shared.dyn", lambda body: body
    )
    golden("gpu_matmul.tir", f"{module.script()}\n")


def test_a_networks_kernels(golden):
    """The analytical model chooses their schedules, so a change to that can show here too."""
    graph = compiling.read(cases.make_model(), {})
    found = lowering.lower(graph, hwdesc.load("haswell"), 1, budget.Search(0, "analytical"), strict=True)
    functions = {f"kernel {at}": function for at, function in enumerate(found.finish().functions.values())}
    golden("network.tir", format_functions(functions))
