"""Holds `estimate` against this machine or against simulators, beside the roofline.

    python benchmarks/estimates.py machine [SUITE | MODEL]... [--drawn 24] [--threads N] [--keep FOLDER]
    python benchmarks/estimates.py simulators [--designs 8]

`machine` times the kernels of `--trials 0`. With `--keep`, a second run only times what the first built.
`--drawn` adds layers of random shapes, which played no part in any constant or weight.
`simulators` draws designs that no shipped dataset has, and two layers for each.
"""

import argparse
import tempfile
from functools import partial
from math import prod
from pathlib import Path
from random import Random
from statistics import fmean

import numpy as np
import timing
import yaml

import hwdesc
import unicox
from hwdesc import reference
from hwdesc.language import parse_workloads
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
        "OVERLAP": (10, 50, 80, 100),
    },
    "vta": {
        "VTA_ROWS": (12, 24, 48),
        "VTA_INPUT_KIB": (6, 24),
        "VTA_ACC_KIB": (24, 96),
        "VTA_BUS": (3, 6, 12),
    },
    "ne16": {"CHANNELS": (48, 192, 384)},
}


def draw_layers(count, seed):
    """Products and convolutions in turn, of bytes and of floats, with 5 to 300 million multiply-adds."""
    random, layers = Random(seed), []

    def draw(least, most, step=1):
        return step * round(least * (most / least) ** random.random() / step)

    while len(layers) < count:
        x, w, y = random.choice([("u8", "i8", "i32"), ("u8", "i8", "i32"), ("f32", "f32", "f32")])
        n, k = draw(16, 2048, 8), draw(16, 2048, 8)
        if len(layers) % 2:
            side, window = draw(5, 100), random.choice([1, 3, 3, 5])
            does = f"y[h, v, n] += x[h + r - {window // 2}, v + s - {window // 2}, k] * w[n, r, s, k]"
            rows, taps = [side, side], [window, window]
        else:
            does, rows, taps = "y[m, n] += x[m, k] * w[n, k]", [draw(4, 1500)], []
        if 5e6 < prod([*rows, *taps, n, k]) < 3e8:
            tensors = {"x": f"{x}{[*rows, k]}", "w": f"const {w}{[n, *taps, k]}", "y": f"{y}{[*rows, n]}"}
            name = f"{x}_" + "x".join(map(str, [*rows, n, *taps, k]))
            layers.append({"name": name, "does": does, "tensors": tensors, "pad": {"x": 0} if taps else {}})
    return [*parse_workloads(yaml.safe_dump(layers)).values()]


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


def bind_layer(workload, threads, path):
    kernel = keep(path, partial(unicox.tune, workload, "host", 0, threads=threads))
    arrays = reference.draw_inputs(workload)
    given = {
        tensor.name: timing.aligned(arrays[tensor.name]) for tensor in workload.inputs if not tensor.const
    }
    run = kernel.bind(**{name: array for name, array in arrays.items() if name not in given})
    return partial(run, **given, **{workload.output.name: timing.aligned(run(**given))})


def bind_model(model, dims, threads, path):
    build = partial(
        unicox.compile, model, dims=dims, trials=0, threads=threads, store=path.with_suffix(".db")
    )
    runner = Runner(keep(path, build)._code)
    for tensor, array in runner.inputs.values():
        array[...] = np.random.default_rng(0).random(array.shape) if tensor.dtype.is_float else 1
    return lambda: [*runner.step_through()]


def list_cases(options, folder):
    """Each has its kind, its name, its rows and a call that runs it."""
    threads, layers = options.threads, draw_layers(options.drawn, options.seed)
    for given in options.subjects:
        if not subjects.is_model(given):
            layers += hwdesc.load_workloads(suites.find(given)).values()
            continue
        name = Path(given).stem
        dims = parse_dims(options.dim) if given.endswith(".onnx") and has_open_dimensions(given) else {}
        rows = unicox.estimate(given, threads=threads, dims=dims)
        yield "models", name, rows, bind_model(given, dims, threads, folder / f"{name}-{threads}.so")
    for at, layer in enumerate(layers):
        call = bind_layer(layer, threads, folder / f"{at}-{layer.name}-{threads}.so")
        yield "layers", layer.name, unicox.estimate(layer, threads=threads), call


def has_open_dimensions(path):
    import onnx

    inputs = onnx.load(path, load_external_data=False).graph.input
    return any(size.dim_param for one in inputs for size in one.type.tensor_type.shape.dim)


def check_machine(options):
    chip, errors = hwdesc.load("host"), {"layers": [], "models": []}
    clock = Figures.from_chip(chip).clock
    with tempfile.TemporaryDirectory() as temporary:
        (folder := options.keep or Path(temporary)).mkdir(exist_ok=True)
        cases = [*list_cases(options, folder)]
        # A case's rounds lie seconds apart, since a disturbance may last so long.
        rounds = [[timing.one_round(call) for *_, call in cases] for _ in range(ROUNDS)]
    for (kind, name, rows, _), times in zip(cases, zip(*rounds, strict=True), strict=True):
        measured, roofline = timing.typical(times), find_roofline(rows, chip) / clock / options.threads
        errors[kind].append(ratios := (sum(row.seconds for row in rows) / measured, roofline / measured))
        print(f"{name:28}{measured * 1e6:10.1f} us  estimate {ratios[0]:.2f}  roofline {ratios[1]:.2f}")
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
    machine.add_argument("subjects", nargs="*")
    machine.add_argument("--drawn", type=int, default=0)
    machine.add_argument("--seed", type=int, default=0)
    machine.add_argument("--threads", type=int, default=1)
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
