"""Holds `estimate` against this machine or against simulators, beside the roofline.

    python benchmarks/estimates.py machine resnet50 bert odd floats MODEL.onnx [--keep FOLDER] [--dim N=SIZE]
    python benchmarks/estimates.py simulators [--designs 8]

`machine` times the kernels of `--trials 0`. With `--keep`, a second run only times what the first built.
`simulators` draws designs that no shipped dataset has, and two layers for each.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from random import Random
from statistics import fmean

import numpy as np
import timing

import hwdesc
import unicox
from hwdesc import reference
from unicox import suites
from unicox.cli.arguments import parse_dims
from unicox.estimator import confirming, subjects
from unicox.runtime.running import Runner
from unicox.schedule.figures import Figures

ROUNDS = 7
GRIDS = {
    "systolic16": {
        "DIM": (8, 12, 16, 24, 32),
        "SCRATCHPAD_KIB": (12, 48, 192),
        "ACCUMULATOR_KIB": (12, 48, 96),
        "BUS_BYTES": (3, 6, 12, 24, 48),
    },
    "gemmini": {
        "DIM": (8, 16, 32),
        "SCRATCHPAD_KIB": (24, 96, 384),
        "ACCUMULATOR_KIB": (24, 48, 96),
        "BUS_BYTES": (4, 8, 16, 32),
        "MEMORY_CYCLES": (10, 40, 100),
    },
    "vta": {
        "VTA_ROWS": (12, 24, 48),
        "VTA_INPUT_KIB": (6, 24),
        "VTA_ACC_KIB": (24, 96),
        "VTA_BUS": (3, 6, 12),
    },
    "ne16": {"CHANNELS": (48, 192, 384)},
}


def find_roofline(rows, chip):
    """The cycles at each row's peak, or for its bytes from the nearest memory that holds them."""
    figures, cycles = Figures.from_chip(chip), 0
    for row in rows:
        size, instr = row.peak_bytes + row.weight_bytes, chip.instrs.get(row.instr)
        home = next((level for level in figures.levels if size <= level.size), figures.levels[-1])
        computing = row.multiply_adds / instr.does.points / figures.issue(instr).rate if instr else 0
        cycles += max(computing, size / home.bandwidth)
    return cycles


def keep(path, build):
    if not path.exists():
        build().save(path)
    return unicox.load(path)


def bind_layer(workload, path):
    kernel, arrays = keep(path, partial(unicox.tune, workload, "host", 0)), reference.draw_inputs(workload)
    given = {
        tensor.name: timing.aligned(arrays[tensor.name]) for tensor in workload.inputs if not tensor.const
    }
    run = kernel.bind(**{name: array for name, array in arrays.items() if name not in given})
    return partial(run, **given, **{workload.output.name: timing.aligned(run(**given))})


def bind_model(model, dims, path):
    build = partial(unicox.compile, model, dims=dims, trials=0, store=path.with_suffix(".db"))
    runner = Runner(keep(path, build)._code)
    for tensor, array in runner.inputs.values():
        array[...] = np.random.default_rng(0).random(array.shape) if tensor.dtype.is_float else 1
    return lambda: [*runner.step_through()]


def list_cases(name, dims, folder):
    """Each has its name, its rows and a call that runs it."""
    if subjects.is_model(name):
        own = dims if name.endswith(".onnx") and has_open_dimensions(name) else {}
        yield (
            Path(name).stem,
            unicox.estimate(name, dims=own),
            bind_model(name, own, folder / f"{Path(name).stem}.so"),
        )
        return
    workloads = [*hwdesc.load_workloads(suites.find(name)).values()]
    for workload, row in zip(workloads, unicox.estimate(workloads), strict=True):
        yield workload.name, [row], bind_layer(workload, folder / f"{Path(name).stem}-{workload.name}.so")


def has_open_dimensions(path):
    import onnx

    inputs = onnx.load(path, load_external_data=False).graph.input
    return any(size.dim_param for one in inputs for size in one.type.tensor_type.shape.dim)


def check_machine(options):
    chip, errors = hwdesc.load("host"), {"layers": [], "models": []}
    clock = Figures.from_chip(chip).clock
    with tempfile.TemporaryDirectory() as temporary:
        (folder := options.keep or Path(temporary)).mkdir(exist_ok=True)
        for given in options.subjects:
            for name, rows, call in list_cases(given, parse_dims(options.dim), folder):
                measured = timing.typical([timing.one_round(call) for _ in range(ROUNDS)])
                ratios = (
                    sum(row.seconds for row in rows) / measured,
                    find_roofline(rows, chip) / clock / measured,
                )
                errors["models" if subjects.is_model(given) else "layers"].append(ratios)
                print(
                    f"{name:28}{measured * 1e6:10.1f} us  estimate {ratios[0]:.2f}  roofline {ratios[1]:.2f}"
                )
    summarize(errors)


def check_simulators(options):
    layers = [
        one for name in ("resnet50", "bert") for one in hwdesc.load_workloads(suites.find(name)).values()
    ]
    errors = {}
    for family, grid in GRIDS.items():
        random = Random(f"{family}{options.seed}")
        for _ in range(options.designs):
            params = {name: random.choice(values) for name, values in grid.items()}
            chip = hwdesc.load(family, params)
            for layer in random.sample(layers, 2):
                [row] = unicox.estimate(layer, chip, model=options.model)
                if measured := confirming.count_workload(layer, chip, 1, options.model):
                    ratios = row.unit_cycles / measured, find_roofline([row], chip) / measured
                    errors.setdefault(family, []).append(ratios)
                    print(
                        f"{family:11}{[*params.values()]!s:24}{layer.name:22}estimate {ratios[0]:.3f}",
                        flush=True,
                    )
    summarize(errors | {"all": [one for own in errors.values() for one in own]})


def summarize(errors):
    for name, ratios in (pair for pair in errors.items() if pair[1]):
        ours, roofline = (fmean(abs(ratio - 1) for ratio in column) for column in zip(*ratios, strict=True))
        print(f"{name}, {len(ratios)} cases: mean error {ours:.3f}, and of the roofline {roofline:.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(required=True)
    machine, simulators = commands.add_parser("machine"), commands.add_parser("simulators")
    machine.add_argument("subjects", nargs="+")
    machine.add_argument("--keep", type=Path)
    machine.add_argument("--dim", action="append", default=[])
    machine.set_defaults(check=check_machine)
    simulators.add_argument("--designs", type=int, default=8, help="of each family")
    simulators.add_argument("--seed", type=int, default=0)
    simulators.add_argument("--model")
    simulators.set_defaults(check=check_simulators)
    options = parser.parse_args()
    options.check(options)


if __name__ == "__main__":
    main()
