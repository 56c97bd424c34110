"""Compiles attention in random forms, and compares its results with those of the unfused graph.

    python tests/generators/attentions.py --cases 300

Each case must come out as one fused step. `graphs.py --op Attention` draws ONNX's own operator.
"""

import random
import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[:1] = [str(Path(__file__).parents[1] / folder) for folder in ("", "support")]

import attention_models
from generators import driver

import hwdesc
from hwdesc.machine import host

_LENGTHS = 2, 3, 7, 16, 17, 33, 50, 64, 101
_WIDTHS = 2, 5, 8, 16, 24, 64


def draw(seed):
    """A form, and the options to compile it with."""
    rng = random.Random(seed)
    dtype = rng.choice(["float32"] * 6 + ["float16", "float64", "int8", "uint8"])
    keys, width = rng.choice([*_LENGTHS, 1500, 701]), rng.choice(_WIDTHS)
    form = attention_models.Form(
        batch=rng.choice([1, 1, 2, 3]),
        heads=rng.choice([1, 2, 3]),
        share=rng.choice([1, 1, 2, 3]),
        queries=rng.choice([1, min(keys, 101), rng.choice(_LENGTHS)]),
        keys=keys,
        width=width,
        value_width=rng.choice([width, rng.choice(_WIDTHS)]),
        dtype=dtype,
        spoilt="float" in dtype and rng.random() < 0.3,
        **{name: rng.choice(options) for name, options in attention_models.CHOICES.items()},
    )
    chip = rng.choice(["host", "host", "haswell", "systolic16" if "int" in dtype else "host"])
    chip = chip if host.can_run(hwdesc.load(chip)) else "host"
    return form, {"chip": chip, "threads": rng.choice([1, 1, 2, 3]), "frugal": rng.random() < 0.3}


def describe(seed):
    return str(draw(seed))


def check(seed):
    form, options = draw(seed)
    fused = attention_models.list_fused(attention_models.check(form, seed=seed, **options))
    assert len(fused) == 1, "it wasn't fused"
    return {instr or "no instruction" for instr, _ in fused[0].products}


if __name__ == "__main__":
    driver.main(check, describe, __doc__.splitlines()[0])
