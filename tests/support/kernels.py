"""Small descriptions, workloads and kernels for tests, built in this process without a search."""

import numpy as np
import yaml

import hwdesc
from hwdesc.language.workload_file import parse_workloads
from unicox.codegen.cpu.build import build
from unicox.cost.analytical import AnalyticalModel
from unicox.runtime.kernel import Kernel
from unicox.schedule.space import Space
from unicox.tuner import gpu

GUARD = 256


def chip_of(text, folder, name="test"):
    path = folder / f"{name}.hw"
    path.write_text(text)
    return hwdesc.load(path)


def workload_of(entry):
    entry = {"name": "test"} | {key: value for key, value in entry.items() if value}
    [workload] = parse_workloads(yaml.safe_dump([entry], sort_keys=False)).values()
    return workload


def matmul(m, n, k, x="u8", w="const i8", y="i32", **more):
    tensors = {"x": f"{x}[{m}, {k}]", "w": f"{w}[{n}, {k}]", "y": f"{y}[{m}, {n}]"}
    return workload_of({"does": "y[m, n] += x[m, k] * w[n, k]", "tensors": tensors, **more})


def random_candidates(workload, chip, draw, count, instr=None):
    """Candidates from all over the space, poor ones included."""
    space = Space(workload, chip, draw.choice([1, 2, 3]), instr)
    yield from space.loops
    for _ in range(count if space.matches else 0):
        match = draw.choice(space.matches)
        tiling = draw.choice(list(space.tilings(match, draw.choice(space.blocks(match)))))
        yield draw.choice(list(space.schedules(tiling)))


def gpu_choice(workload, chip, instr=None):
    """The analytical model's schedule, or `None` for a thread for each result."""
    space = gpu.space(workload, hwdesc.load(chip), 1, instr)
    best = gpu.shortlist(space, AnalyticalModel(space.figures, space.instrs), quick=True)[0]
    return best.candidate if best.instr else None


def run(kernel, workload, inputs):
    """The kernel's output, written over junk and between guard bytes that must stay as they are."""
    output = workload.output
    raw = np.full(output.bytes + 2 * GUARD, 0x5A, np.uint8)
    result = raw[GUARD:-GUARD].view(output.dtype.numpy).reshape(output.array_shape)
    bound = kernel.bind(**{t.name: inputs[t.name] for t in workload.inputs if t.const})
    bound(**{t.name: inputs[t.name] for t in workload.inputs if not t.const}, **{output.name: result})
    assert (raw[:GUARD] == 0x5A).all() and (raw[-GUARD:] == 0x5A).all(), "wrote outside the output"
    return result


def outputs(candidate, chip, inputs):
    return run(Kernel(build(candidate, chip), None), candidate.workload, inputs)
