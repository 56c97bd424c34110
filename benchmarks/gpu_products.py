"""Holds `estimate` against f32 products that were timed on real GPUs, beside the roofline.

    python benchmarks/gpu_products.py FOLDER [--shapes 100]

The folder has NeuSight's `devices.csv` and `timings.csv.gz` (github.com/sitar-lab/NeuSight). A chip file is
written from each GPU's figures. For the held-out column, the constants of `unicox.cost.gpu.Fit` are fitted
anew to the other GPUs, of which twins are left out together. Then a few of its own times correct that,
under a `Prior` that is fitted to the others too.
"""

import argparse
import csv
import gzip
import tempfile
from collections import defaultdict
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path
from random import Random
from statistics import fmean

import numpy as np
import yaml
from scipy.linalg import solve_triangular
from scipy.optimize import minimize

import hwdesc
from hwdesc.language import parse_workloads
from unicox.cost import gpu
from unicox.estimator import calibrating, forking, kernels
from unicox.tuner import gpu as target

ARCHITECTURES = {"A100": "sm_80", "H100": "sm_90", "L4": "sm_89", "P100": "sm_60", "P4": "sm_61"}
ARCHITECTURES |= {"T4": "sm_75", "V100": "sm_70"}
FITS = [gpu.Fit(*one) for one in product((0.7, 0.8, 0.9, 1), (0, 0.2, 0.3, 0.4, 0.6), (0, 1e4, 2e4, 4e4))]
MEASURED, SEEDS = 20, 20


def find_kind(device):
    return next(kind for kind in ARCHITECTURES if kind in device.replace("-", " ").split())


def load_chip(figures):
    """The P4's figures count half multiprocessors, so the cores follow from the lanes."""
    arch = ARCHITECTURES[find_kind(figures["Device"])]
    lanes = 128 if arch in ("sm_61", "sm_89", "sm_90") else 64
    cores, clock = int(figures["Num_Sm"]) * int(figures["Core_Per_SM"]) // lanes, float(figures["Freq"])
    text = f"""
chip gpu(cores = {cores}, clock = {clock} MHz)
    target cuda(arch = "{arch}")
    memory dram(bandwidth = {float(figures["Mem_Bw"]) * 1e3 / clock / cores} B / cycle)
    memory l2(size = {figures["L2Cache"]} MiB, from = dram)
    memory shared(size = 48 KiB, per = core, from = l2, scope = "shared")
"""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "gpu.hw").write_text(text)
        return hwdesc.load(Path(folder, "gpu.hw"))


def make_workload(timing):
    b, m, n, k = (timing[name] for name in ("batch", "m", "n", "k"))
    if timing["operator"] == "linear":
        does = "y[m, n] += x[m, k] * w[n, k]"
        tensors = {"x": f"f32[{m}, {k}]", "w": f"const f32[{n}, {k}]", "y": f"f32[{m}, {n}]"}
    else:
        does = "y[b, m, n] += x[b, m, k] * w[b, k, n]"
        tensors = {"x": f"f32[{b}, {m}, {k}]", "w": f"f32[{b}, {k}, {n}]", "y": f"f32[{b}, {m}, {n}]"}
    return parse_workloads(yaml.safe_dump([{"name": "product", "does": does, "tensors": tensors}]))["product"]


def estimate(timing, chip, figures):
    """Its row, its seconds under each fit and its roofline, or `None` past a kernel's limits."""
    try:
        workload = make_workload(timing)
        choice = kernels.Choice.from_space(target.space(workload, chip, 1, None), None)
    except hwdesc.Error:
        return None
    summary, model = target.summarize(choice.first.candidate), choice.analytical
    ranked = model.estimate(summary).cycles
    fits = {fit: gpu.apply_fit(ranked, summary, model.figures, fit) / chip.clock for fit in FITS}
    size = sum(tensor.bytes for tensor in (*workload.inputs, workload.output))
    roofline = max(
        2 * workload.operation.points / float(figures["SingleFLOPs"]), size / float(figures["Mem_Bw"])
    )
    return kernels.describe_workload(choice), fits, roofline / 1e9, float(timing["milliseconds"]) / 1e3


def find_error(pairs):
    return fmean(abs(predicted / measured - 1) for predicted, measured in pairs)


def list_rows(cases, fit):
    """Each row under this fit, with its measured seconds."""
    return [
        (replace(row.scale(fits[fit] / row.seconds), workload=str(at)), time)
        for at, (row, fits, _, time) in enumerate(cases)
    ]


def fit_prior(devices):
    """The one under which these devices' errors are likeliest, in pieces of a user's size."""
    pieces = []
    for own in devices:
        traits = calibrating.list_traits([row for row, _ in own])
        errors = np.log([time / row.seconds for row, time in own])
        pieces += [(traits[at], errors[at]) for at in np.array_split(range(len(own)), len(own) // 45 or 1)]

    def unpack(logs):
        *weights, local, noise = np.exp(logs)
        return calibrating.Prior(*np.split(np.array(weights), 2), local, noise)

    def find_surprise(logs):
        prior, total = unpack(logs), 0
        for traits, errors in pieces:
            lower = np.linalg.cholesky(prior.relate(traits, traits) + prior.noise**2 * np.eye(len(errors)))
            total += (
                np.log(lower.diagonal()).sum() + (solve_triangular(lower, errors, lower=True) ** 2).sum() / 2
            )
        return total

    start = np.full(2 * len(calibrating.FITTED.apart) + 2, -1.5)
    return unpack(minimize(find_surprise, start, bounds=[(-5, 2)] * len(start), options={"maxiter": 20}).x)


def score_calibrated(own, prior, seed):
    """The errors after random times, and after proposed ones. A user has three quarters of the rows.

    The first two are of the fourth quarter, and the last is of the user's rows that weren't measured.
    """
    own = Random(seed).sample(own, len(own))
    rows, new = [row for row, _ in own], len(own) // 4

    def score(names, tested):
        measured = {row.workload: time for row, time in own if row.workload in names}
        pairs = [*zip(calibrating.calibrate(rows, measured, prior), own, strict=True)][tested]
        return find_error((row.seconds, time) for row, (_, time) in pairs if row.workload not in names)

    drawn = [row.workload for row in rows[-MEASURED:]]
    proposed = calibrating.propose(rows[new:], MEASURED, (), prior)
    return score(drawn, slice(new)), score(proposed, slice(new)), score(proposed, slice(new, None))


def print_scores(cases):
    errors = {
        device: {fit: find_error((fits[fit], time) for _, fits, _, time in own) for fit in FITS}
        for device, own in cases.items()
    }

    @cache
    def learn(without):
        others = [device for device in cases if find_kind(device) != without]
        fit = min(FITS, key=lambda fit: sum(errors[other][fit] for other in others))
        return fit, fit_prior([list_rows(cases[other], fit) for other in others])

    print(f"{'':24}products  roofline   shipped  held out {MEASURED} random  proposed  own rows")
    table, calibrated = [], []
    for device, own in cases.items():
        fit, prior = learn(find_kind(device))
        calibrated.append([score_calibrated(list_rows(own, fit), prior, seed) for seed in range(SEEDS)])
        roofline = find_error((roof, time) for *_, roof, time in own)
        shipped = find_error((row.seconds, time) for row, *_, time in own)
        table.append([roofline, shipped, errors[device][fit], *np.mean(calibrated[-1], axis=0)])
        print(f"{device:24}{len(own):8}", *(f"{error:9.3f}" for error in table[-1]))
    print(f"{'mean':32}", *(f"{error:9.3f}" for error in np.mean(table, axis=0)))
    spreads = np.mean(calibrated, axis=0).std(axis=0, ddof=1)
    print(f"{f'its standard deviation over {SEEDS} seeds':62}", *(f"{one:9.3f}" for one in spreads))
    fit, prior = learn(None)
    print("Fitted to all:", fit, *(np.round(part, 2).tolist() for part in prior))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--shapes", type=int, default=100, help="drawn for each GPU")
    arguments = parser.parse_args()
    timings, cases = defaultdict(list), {}
    with gzip.open(arguments.folder / "timings.csv.gz", "rt") as file:
        for timing in csv.DictReader(file):
            timings[timing["device"]].append(timing)
    for figures in csv.DictReader((arguments.folder / "devices.csv").read_text().splitlines()):
        own, chip = timings[device := figures["Device"]], load_chip(figures)
        drawn = Random(device).sample(own, min(arguments.shapes, len(own)))
        found = forking.map_on_cores(lambda one, chip=chip, given=figures: estimate(one, chip, given), drawn)
        cases[device] = [*filter(None, found)]
    print_scores(cases)


if __name__ == "__main__":
    main()
