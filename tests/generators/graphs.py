"""Compiles random ONNX graphs, and compares their results with ONNX Runtime's.

    python tests/generators/graphs.py --cases 10000
    python tests/generators/graphs.py --op Resize --first 7 --cases 1

A seed names an operator and an opset, in turn. Its graph is that operator alone, or in a short chain.
"""

import random
import sys
import warnings
from functools import cache, lru_cache, partial
from pathlib import Path

import numpy as np
import onnx

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[1])

from generators import driver
from generators.onnx_graphs.draft import RECIPES, Draft, exists, measure_distance

import hwdesc
import unicox

NEWEST = onnx.defs.onnx_opset_version()
TURNS = [kind for turn in range(20) for kind in sorted(RECIPES) if turn < RECIPES[kind].turns]

_BEFORE = (
    *("MatMul", "Conv", "Gemm", "MatMulInteger", "ConvInteger", "Add", "Mul", "Transpose", "Reshape"),
    *("Slice", "Concat", "Cast", "Pad", "DequantizeLinear"),
)
_AFTER = "Add", "Mul", "Sub", "Div", "Relu", "Clip", "Cast", "Transpose", "Reshape", "QuantizeLinear", "Max"
_ATTEMPTS = 2000
_DOCUMENTED_REFUSALS = "broadcasting along an `axis`", "the reduction `mean`"


@cache
def list_opsets(kind):
    """For each version of an operator, the opsets in which it holds. The newest comes first."""
    versions = {}
    for opset in range(NEWEST, 0, -1):
        if exists(kind, opset):
            version = onnx.defs.get_schema(kind, opset).since_version if onnx.defs.has(kind) else 1
            versions.setdefault(version, []).append(opset)
    return list(versions.values())


def choose_form(seed, kind=None):
    """The operator and the opset of a seed. Every other round takes the opsets that models have today."""
    round_, rng = seed if kind else seed // len(TURNS), random.Random(seed)
    kind = kind or TURNS[seed % len(TURNS)]
    versions = list_opsets(kind)
    if round_ % 2:
        return kind, rng.choice(versions[(round_ // 2 + 1) % len(versions)])
    opsets = [opset for version in versions for opset in version]
    return kind, rng.choice([opset for opset in opsets if opset >= 11] or opsets)


@lru_cache(1)
def draw(seed, kind=None):
    """A draft, and the tensors that are its outputs."""
    kind, opset = choose_form(seed, kind)
    kinds = [other for other in TURNS if exists(other, opset)]
    for attempt in range(_ATTEMPTS):
        draft = Draft(seed * _ATTEMPTS + attempt, opset)
        with warnings.catch_warnings(action="ignore"):
            is_chain = seed // len(TURNS) % 3 != seed % 3
            for _ in range(draft.pick(0, 0, 1, 2) * is_chain):
                _extend(draft, [other for other in _BEFORE if other in kinds], kinds)
            if not (outputs := draft.attempt(kind)):
                continue
            for _ in range(draft.pick(0, 1, 1, 2, 3) * is_chain):
                if results := _extend(draft, [other for other in _AFTER if other in kinds], kinds):
                    outputs = results + outputs[0 if draft.chance(0.15) else 1 :]
        return draft, outputs
    raise RuntimeError(f"nothing that was drawn fits {kind} in opset {opset}")


def _extend(draft, usual, kinds):
    attempts = (draft.attempt(draft.pick(*draft.pick(usual, kinds))) for _ in range(8))
    return next(filter(None, attempts), [])


def describe(seed, kind=None):
    draft, outputs = draw(seed, kind)
    lines = [
        f"{choose_form(seed, kind)[0]} in opset {draft.opset}, giving {', '.join(t.name for t in outputs)}"
    ]
    for role, arrays in (("input", draft.inputs), ("weight", draft.weights)):
        for name, array in arrays.items():
            values = f" = {array.tolist()}" if 0 < array.size <= 8 else ""
            lines.append(f"{role} {name}: {array.dtype}{list(array.shape)}{values}")
    lines += [" ".join(onnx.printer.to_text(node).split()) for node in draft.nodes]
    return "\n  ".join(lines)


def check(seed, kind=None):
    draft, outputs = draw(seed, kind)
    try:
        network = unicox.compile(draft.make_model(outputs), trials=0, threads=2 if seed % 7 == 0 else 1)
    except hwdesc.Error as error:
        if any(words in str(error) for words in _DOCUMENTED_REFUSALS):
            return
        raise
    results = network(**draft.inputs)
    for result, tensor in zip(results if len(outputs) > 1 else [results], outputs, strict=True):
        compare(result, tensor)


def compare(result, tensor):
    found, right = f"{result.dtype}{list(result.shape)}", f"{tensor.dtype}{list(tensor.shape)}"
    assert found == right, f"{tensor.name} is {found}, not {right}"
    with np.errstate(all="ignore"):
        wrong = np.argwhere(measure_distance(result, tensor.value) > tensor.bound)
    samples = (
        f"{result[at]} at {list(at)}, not {tensor.value[at]} within {tensor.bound[at]:.2g}"
        for at in map(tuple, wrong[:3].tolist())
    )
    assert not len(wrong), f"{len(wrong)} of {result.size} in {tensor.name} differ: {'; '.join(samples)}"


if __name__ == "__main__":
    parser = driver.parser(__doc__.splitlines()[0])
    parser.add_argument("--op", choices=sorted(RECIPES), metavar="NAME", help="the operator of every case")
    options = parser.parse_args()
    driver.run(partial(check, kind=options.op), partial(describe, kind=options.op), options)
