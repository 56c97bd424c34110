"""Holds `estimate --hw gemmini` against cycles of Gemmini's RTL, beside Timeloop and the array's peak.

    python benchmarks/gemmini_rtl.py LAYERS.csv

The file has a convolution in each row, with the best cycles of DOSA's mappings (github.com/ucb-bar/dosa).
The chip's MEMORY_CYCLES and OVERLAP are fitted to them. For the held-out errors, each layer takes the values
that suit all the others: the best, or the highest OVERLAP within a standard error of the best.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
import yaml

import hwdesc
import unicox
from hwdesc.language import parse_workloads

FITS = [{"OVERLAP": overlap, "MEMORY_CYCLES": cycles} for overlap in (100, 90, 80, 70) for cycles in (38, 32)]


def make_workload(layer):
    stride, window, inputs, outputs = (layer[name] for name in ("stride", "window", "inputs", "outputs"))
    height, width = (stride * (layer[side] - 1) + window for side in ("height", "width"))
    tensors = {
        "x": f"i8[{height}, {width}, {inputs}]",
        "f": f"const i8[{outputs}, {window}, {window}, {inputs}]",
        "y": f"i32[{layer['height']}, {layer['width']}, {outputs}]",
    }
    does = f"y[h, w, o] += x[{stride} * h + r, {stride} * w + s, c] * f[o, r, s, c]"
    return parse_workloads(yaml.safe_dump([{"name": "layer", "does": does, "tensors": tensors}]))["layer"]


def choose_fits(errors):
    """The places in FITS of the best, and of the first that these errors can't tell from that."""
    best = errors.mean(axis=1).argmin()
    worse = errors - errors[best]
    return best, (worse.mean(axis=1) <= worse.std(axis=1, ddof=1) / errors.shape[1] ** 0.5).argmax()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("layers", type=Path)
    rows = csv.DictReader(parser.parse_args().layers.read_text().splitlines())
    layers = [{name: int(value) for name, value in row.items()} for row in rows]
    workloads, searched = [*map(make_workload, layers)], np.array([one["searched_cycles"] for one in layers])

    def find_errors(predicted):
        return np.abs(np.array([*predicted]) / searched - 1)

    chips = (hwdesc.load("gemmini", params) for params in FITS)
    errors = np.array(
        [find_errors(row.unit_cycles for row in unicox.estimate(workloads, one)) for one in chips]
    )
    places = range(len(layers))
    best, cautious = np.transpose([choose_fits(np.delete(errors, at, axis=1)) for at in places])
    table = {str([*params.values()]): own for params, own in zip(FITS, errors, strict=True)}
    table |= {"held out, the best": errors[best, places], "held out, cautious": errors[cautious, places]}
    table["Timeloop"] = find_errors(layer["timeloop_cycles"] for layer in layers)
    table["the array's peak"] = find_errors(one.operation.points / 16**2 for one in workloads)
    print("Fitted to all, the best and the cautious:", *(FITS[at] for at in choose_fits(errors)))
    print(f"{f'Relative error of {len(layers)} layers':30} mean  median")
    for name, own in table.items():
        print(f"{name:30}{own.mean():5.3f}{np.median(own):8.3f}")


if __name__ == "__main__":
    main()
