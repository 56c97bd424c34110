"""Tuned kernels against oneDNN: python benchmarks/onednn.py bert resnet50 --threads 1 2

Both sides get the same data in plain, 64-byte aligned arrays, pack const weights beforehand, are held to
the chip's instruction set, and are called from Python. They take turns in short rounds on the same
cores. A ratio above 1 means that our kernel is the faster.

Without VNNI, oneDNN multiplies bytes with a sequence that saturates, and is wrong on full-range data.
`--activations 7bit` promises values for which that sequence is exact, so that both sides may use it.
Const integer weights are drawn from a normal distribution with the deviation `--sigma`, clamped to their
type, as trained ones are once scaled to fill it. Tuning knows nothing of that. `--sigma 0` draws them evenly.

To get oneDNN: micromamba create -p DIR -c conda-forge 'onednn=*=omp*', then set ONEDNN_ROOT to DIR.
"""

import argparse
import json
import os
import sys
import tempfile
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
import peer
import problems
import timing

import hwdesc
import unicox
from hwdesc import reference
from hwdesc.model.dtypes import Interval
from unicox import suites

_FORMAT_VERSION = 1
_LINE = "{:26} {:24} {:>10} {:>10} {:>6} {:>7} {:>5}  {}"


@dataclass(frozen=True)
class Row:
    """`wrong` and `peer_wrong` say how an output differs from the reference.

    The peak is measured on one core, and multiplied by `threads`.
    """

    suite: str
    workload: str
    count: int
    threads: int
    instr: str | None
    seconds: float
    gops: float
    share_of_peak: float | None
    wrong: str | None
    peer: str | None = None
    peer_seconds: float | None = None
    peer_wrong: str | None = None
    ratio: float | None = None
    skipped: str | None = None


def with_7bit_activations(workload: hwdesc.Workload) -> hwdesc.Workload:
    operands = problems.operands(workload)
    if not operands or (x := workload.tensors[operands[0].tensor]).dtype.name != "u8":
        return workload
    return replace(workload, tensors={**workload.tensors, x.name: replace(x, range=Interval(0, 127))})


def with_bell_weights(workload: hwdesc.Workload, sigma: float) -> hwdesc.Workload:
    weights = (tensor for tensor in workload.inputs if tensor.const and not tensor.dtype.is_float)
    bells = {tensor.name: replace(tensor, spread=sigma or None) for tensor in weights}
    return replace(workload, tensors={**workload.tensors, **bells})


def compare(
    suite: str,
    workload: hwdesc.Workload,
    chip: hwdesc.Chip,
    threads: int,
    other: peer.Peer,
    options: argparse.Namespace,
) -> Row:
    import peak  # brings TVM, which the peer's process, importing this file, must not load

    kernel = unicox.tune(workload, chip, trials=options.trials, threads=threads, store=options.store)
    inputs = reference.draw_inputs(with_bell_weights(workload, options.sigma), seed=1)
    expected = reference.expected(workload, inputs)
    const = {tensor.name: inputs[tensor.name] for tensor in workload.inputs if tensor.const}
    arrays = {name: timing.aligned(array) for name, array in inputs.items() if name not in const}
    output = arrays[workload.output.name] = timing.aligned(
        np.ones(workload.output.shape, workload.output.dtype.numpy)
    )
    run = partial(kernel.bind(**const), **arrays)
    timing.one_round(run)  # starts the thread pool before this thread is pinned
    choice = other.prepare(workload, inputs)

    loop = peak.fastest(chip, kernel.instr) if kernel.instr else None
    ours, theirs, peaks = [], [], []
    with timing.pinned():
        for _ in range(options.rounds):
            ours.append(timing.one_round(run))
            if isinstance(choice, peer.Choice):
                theirs.append(other.one_round())
            if loop:  # in the same rounds, since a shared machine's peak drifts
                peaks.append(timing.one_round(loop.run))

    seconds = timing.typical(ours)
    rate = 2 * workload.operation.points / seconds
    share = rate / (threads * loop.operations / timing.typical(peaks)) if loop else None
    wrong = reference.mismatch(workload, output, *expected)
    row = Row(suite, workload.name, workload.count, threads, kernel.instr, seconds, rate / 1e9, share, wrong)
    if isinstance(choice, str):
        return replace(row, skipped=choice)
    return replace(
        row,
        peer=f"{choice.kind} {choice.implementation}",
        peer_seconds=timing.typical(theirs),
        peer_wrong=reference.mismatch(workload, choice.output, *expected),
        ratio=timing.typical(theirs) / seconds,
    )


def print_row(row: Row) -> None:
    theirs = [f"{row.peer_seconds * 1e6:.1f}", f"{row.ratio:.2f}"] if row.peer_seconds else ["-", "-"]
    share = f"{row.share_of_peak:.0%}" if row.share_of_peak else "-"
    note = f"skipped: {row.skipped}" if row.skipped else f"{row.peer}{' (inexact)' * bool(row.peer_wrong)}"
    cells = (
        row.workload,
        row.instr or "(none)",
        f"{row.seconds * 1e6:.1f}",
        *theirs,
        f"{row.gops:.1f}",
        share,
        note,
    )
    print(_LINE.format(*cells), flush=True)
    if row.wrong:
        print(f"    OUR KERNEL IS WRONG: {row.wrong}", flush=True)


def print_summary(rows: list[Row]) -> None:
    if ratios := {row.workload: row.ratio for row in rows if row.ratio}:
        worst = min(ratios, key=ratios.__getitem__)
        mean, inexact = geometric_mean(ratios.values()), sum(bool(row.peer_wrong) for row in rows)
        print(f"geometric mean {mean:.3f}, median {median(ratios.values()):.3f}", end=", ")
        print(f"minimum {ratios[worst]:.3f} ({worst})", end="; ")
        print(f"oneDNN is inexact on {inexact} of {len(ratios)}")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suites", nargs="+", metavar="SUITE", help="a shipped suite or a workload file")
    parser.add_argument("--threads", type=int, nargs="+", default=[1], metavar="N")
    parser.add_argument("--hw", default="host", metavar="CHIP")
    parser.add_argument("--trials", type=int, default=64, metavar="N")
    parser.add_argument("--rounds", type=int, default=21, metavar="N", help="turns that each side takes")
    parser.add_argument("--only", action="append", metavar="NAME", help="only this layer; may be repeated")
    parser.add_argument("--activations", choices=["full", "7bit"], default="full")
    parser.add_argument("--sigma", type=float, default=32, help="of const integer weights; 32 by default")
    parser.add_argument("--store", type=Path, metavar="PATH")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the rows here")
    parser.add_argument("--onednn", type=Path, default=os.environ.get("ONEDNN_ROOT"), metavar="DIR")
    options = parser.parse_args()
    if not options.onednn or not (options.onednn / "include/oneapi/dnnl/dnnl.hpp").exists():
        parser.error("set ONEDNN_ROOT, or --onednn, to where oneDNN 3 is installed; see --help")
    if min(options.rounds, *options.threads) < 1:
        parser.error("--rounds and --threads must be at least 1")
    if not options.sigma >= 0:
        parser.error("--sigma must be at least 0")
    return options


def select(options: argparse.Namespace) -> dict[str, list[hwdesc.Workload]]:
    loaded = {suite: hwdesc.load_workloads(suites.find(suite)) for suite in options.suites}
    if unknown := set(options.only or ()).difference(*loaded.values()):
        raise hwdesc.Error(f"no layer is named {', '.join(sorted(unknown))}")
    adjust = with_7bit_activations if options.activations == "7bit" else lambda workload: workload
    chosen = {
        suite: [adjust(workload) for name, workload in each.items() if name in (options.only or each)]
        for suite, each in loaded.items()
    }
    return {suite: workloads for suite, workloads in chosen.items() if workloads}


def main() -> int:
    options = parse_options()
    chosen, chip, prefix = select(options), hwdesc.load(options.hw), options.onednn.resolve()
    limit, rows = peer.instruction_set(chip.features), []
    with tempfile.TemporaryDirectory() as folder:
        shim = peer.build(prefix, Path(folder))
        for threads in options.threads:
            with peer.start(shim, prefix, chip.features, threads) as other:
                for suite, workloads in chosen.items():
                    print(f"\n{suite} on {chip.name}, threads: {threads}; oneDNN {other.version} at {limit}")
                    print(
                        _LINE.format(
                            "layer",
                            "instr",
                            "ours, us",
                            "oneDNN, us",
                            "ratio",
                            "GOP/s",
                            "peak",
                            "oneDNN's primitive",
                        )
                    )
                    for workload in workloads:
                        rows.append(compare(suite, workload, chip, threads, other, options))
                        print_row(rows[-1])
                    print_summary(rows[-len(workloads) :])
            if len(chosen) > 1:
                print("\nall suites: ", end="")
                print_summary([row for row in rows if row.threads == threads])
    if options.json:
        setting = {"chip": chip.name, "target": dict(chip.target.options), "trials": options.trials}
        setting |= {"activations": options.activations, "onednn": other.version, "instruction_set": limit}
        setting |= {"sigma": options.sigma}
        report = {"version": _FORMAT_VERSION, **setting, "rows": [asdict(row) for row in rows]}
        options.json.write_text(json.dumps(report, indent=1))
    return int(any(row.wrong for row in rows))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except hwdesc.Error as error:
        sys.exit(str(error))
