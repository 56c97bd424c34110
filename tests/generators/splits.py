"""Random products on instructions whose `assume` only split weights can meet, held against the reference.

    python tests/generators/splits.py --cases 10000
    python tests/generators/splits.py --first 7 --cases 1

A drawn instruction's `emit` runs on any processor, and wraps exactly where its `assume` ends. Some cases take
the library's instructions instead, where this machine has them.
"""

import random
import sys
import tempfile
from dataclasses import replace
from itertools import product
from pathlib import Path

if __name__ == "__main__":
    sys.path[:1] = [str(Path(__file__).parents[1] / folder) for folder in ("", "support")]

import numpy as np
from generators import driver
from kernels import chip_of, run, workload_of

import hwdesc
from hwdesc import reference
from hwdesc.model import DTYPES
from unicox.codegen.cpu.build import build
from unicox.runtime.kernel import Kernel
from unicox.schedule.candidates import Fallback
from unicox.schedule.space import Space

FORMS = SPLIT, SLOTS, RANGE, SHIFT, SKIP, SLIDE, FALLBACK = (
    "split",
    "several slots",
    "a range of weights",
    "shift",
    "a skipped border",
    "sliding",
    "a fallback",
)

_HOST_SHARE, _TRIES = 0.25, 4
_PLAIN = "instr plain(c: i32[4], a: i32[4], b: i32[4])\n    does c[n] += a[n] * b[n]\n"


def format_instr(types, lanes, slots, steps, run, sum_bits, weight_bits=None):
    """Each `run` of its steps is added over all its slots in `sum_bits`. Weights wrap to `weight_bits`."""

    def wrap(value, bits):
        by = f"splat(i32({32 - (bits or 32)}), {lanes})"
        return f"((({value}) << {by}) >> {by})"

    shape = f"[{slots}, {steps}, {lanes}]"
    lines = ["does c[n] += a[s, k, n] * b[s, k, n]"]
    for subject, bits in (f"sum(s, k[{run}])", sum_bits), ("b", weight_bits):
        lines += [f"assume {-(1 << bits - 1)} <= {subject} < {1 << bits - 1}"] if bits else []
    lines.append("emit")
    for first in range(0, steps, run):
        places = (f"[{s}, {k}]" for s, k in product(range(slots), range(first, first + run)))
        terms = (f"i32(a{at}) * {wrap(f'i32(b{at})', weight_bits)}" for at in places)
        lines.append(f"    c += {wrap(' + '.join(terms), sum_bits)}")
    head = f"instr dot(c: i32[{lanes}], a: {types[0]}{shape}, b: {types[1]}{shape})"
    return "\n    ".join([head, *lines]) + "\n"


def draw_case(draw):
    """The text of an instruction, or `None` for this machine's own, and a workload's entry."""
    if draw.random() < _HOST_SHARE:
        return None, _draw_entry(draw, ("u8", "i8"))
    types = draw.choice(
        [("u8", "i8"), ("u8", "i8"), ("i8", "i8"), ("i8", "u8"), ("i16", "i8"), ("u8", "i16")]
    )
    slots, steps = draw.choice([1, 2, 2, 3]), draw.choice([1, 2, 3, 4, 4, 6])
    run = draw.choice([n for n in (1, 2, 2, 3, 4) if steps % n == 0])
    bits = [DTYPES[name].bits for name in types]
    sum_bits = sum(bits) + run.bit_length() - draw.choice([2, 2, 3])
    weight_bits = bits[1] - draw.choice([1, 2])
    limits = draw.choice([(sum_bits, None), (sum_bits, None), (None, weight_bits), (sum_bits, weight_bits)])
    return format_instr(types, draw.choice([4, 8]), slots, steps, run, *limits), _draw_entry(draw, types)


def _draw_entry(draw, types):
    x, w = (name if draw.random() < 0.75 else draw.choice(["u8", "i8"]) for name in types)
    m, n, k, side = draw.randint(1, 9), draw.randint(1, 40), draw.randint(1, 70), draw.randint(2, 6)
    step, pad, c = draw.choice([1, 1, 2]), draw.choice([0, 0, 5]), draw.randint(1, 12)
    image, result = [side, side, c], [(side - 1) // step + 1] * 2
    window = f"x[{step} * h + r - 1, {step} * v + t - 1, i]"
    target, left, right, *shapes = draw.choice(
        [
            ("y[m, o]", "x[m, i]", "w[o, i]", [m, n], [m, k], [n, k]),
            ("y[m, o]", "x[m, i]", "w[i, o]", [m, n], [m, 8 * k], [8 * k, n]),
            ("y[g, m, o]", "x[g, i, m]", "w[g, o, i]", [2, m, n], [2, k, m], [2, n, k]),
            ("y[h, v, o]", window, "w[o, r, t, i]", [*result, n], image, [n, 3, 3, c]),
            ("y[h, v, o]", window, "w[r, t, i, o]", [*result, n], image, [3, 3, c, n]),
            ("y[h, v, i]", window, "w[r, t, i]", [*result, c], image, [3, 3, c]),
        ]
    )
    left, right = (f"({one} - 3)" if draw.random() < 0.15 else one for one in (left, right))
    return {
        "does": f"{target} += {left} * {right}",
        "tensors": {"y": f"i32{shapes[0]}", "x": f"{x}{shapes[1]}", "w": f"const {w}{shapes[2]}"},
        "pad": {"x": pad} if window in left else None,
        "range": {"x": [0, 127]} if draw.random() < 0.15 else None,
    }


def list_inputs(workload, random):
    """Weights in a bell, anywhere, at either end and nearly all 0, against inputs that reach their ends."""
    x, w = (workload.tensors[name] for name in "xw")
    low, high = w.values.low, w.values.high
    bell = reference.draw_bell(w.values, (high - low) / 7, w.size, random)
    ends, anywhere = random.choice([low, high], w.size), random.integers(low, high, w.size, endpoint=True)
    for weights in bell, anywhere, np.full(w.size, low), np.full(w.size, high), ends * (anywhere % 16 == 0):
        extremes = random.choice([x.values.low, x.values.high], x.shape, p=random.permutation([0.15, 0.85]))
        noise = random.integers(x.values.low, x.values.high, x.shape, endpoint=True)
        given = np.where(random.random(x.shape) < 0.8, extremes, noise)
        yield {"x": given.astype(x.dtype.numpy), "w": weights.reshape(w.shape).astype(w.dtype.numpy)}


def describe(seed):
    text, entry = draw_case(random.Random(seed))
    return "".join(f"\n  {key}: {value}" for key, value in entry.items() if value) + f"\n{text or 'host'}"


def check(seed):
    draw = random.Random(seed)
    text, entry = draw_case(draw)
    with tempfile.TemporaryDirectory() as folder:
        chip = chip_of(text + _PLAIN, Path(folder)) if text else hwdesc.load("host")
    workload = workload_of(entry)
    space = Space(workload, chip, draw.choice([1, 1, 2]), scratch=0 if draw.random() < 0.1 else None)
    if not (splitting := [match for match in space.matches if match.binding.split]):
        return []
    if not (candidate := _draw_schedule(space, splitting, draw)):
        return []
    others = [match for match in space.matches if not match.binding.split]
    if others and draw.random() < 0.3 and (other := _draw_schedule(space, others, draw)):
        candidate = replace(candidate, fallback=Fallback(other, draw.uniform(0.5, 3)))
    kernel = Kernel(build(candidate, chip), None)
    for inputs in list_inputs(workload, np.random.default_rng(seed)):
        expected = reference.evaluate(workload, inputs)
        np.testing.assert_array_equal(run(kernel, workload, inputs), expected, str(candidate.parameters))
    match, split = candidate.tiling.match, candidate.tiling.lists.split
    found = {
        SPLIT: True,
        SLOTS: split.slot and match.instr.does.extents[split.slot] > 1,
        RANGE: match.instr.operand(split.operand).assumed,
        SHIFT: "shift" in match.fixups,
        SKIP: candidate.tiling.skipped,
        SLIDE: candidate.tiling.lists.sliding,
        FALLBACK: candidate.fallback,
    }
    return [form for form in FORMS if found[form]]


def _draw_schedule(space, matches, draw):
    """One from anywhere among these matches. Those that skip a border or slide are rare, so they win."""
    drawn = (draw.choice(matches) for _ in range(_TRIES))
    tilings = [one for match in drawn for one in space.tilings(match, draw.choice(space.blocks(match)))]
    tilings = [one for one in tilings if one.skipped or (one.lists and one.lists.sliding)] or tilings
    return draw.choice(list(space.schedules(draw.choice(tilings)))) if tilings else None


if __name__ == "__main__":
    hwdesc.load("host")  # once, and not in each child
    driver.main(check, describe, __doc__)
