"""An instruction's spare taps repeat the last one, also where they would lie in the border."""

import numpy as np
import pytest
from kernels import chip_of, run, workload_of

from hwdesc import reference
from unicox.codegen.cpu.build import build
from unicox.runtime.kernel import Kernel
from unicox.schedule.space import Space

WINDOWED = """
instr pool(y: i32[2, 2, 4], w: u8[2, 3, 4], x: u8[4, 4, 4])
    does y[h, v, n] max= x[2 * h + r, v + s, n] ^ w[r, s, n]
"""
PLAIN = """
instr pool(y: i32[4], w: u8[2, 4], x: u8[2, 4])
    does y[n] max= x[r, n] ^ w[r, n]
"""
LAYER = {
    "does": "y[h, v, n] max= x[h + r - 1, v + s, n] ^ w[r, s, n]",
    "tensors": {"w": "u8[3, 1, 2]", "x": "u8[3, 3, 2]", "y": "i32[2, 3, 2]"},
    "pad": {"x": 0},
}


@pytest.mark.parametrize("unit", [WINDOWED, PLAIN], ids=["windowed", "plain"])
def test_every_match_of_a_maximum_is_exact(unit, tmp_path):
    chip, workload = chip_of(unit, tmp_path), workload_of(LAYER)
    space, draw = Space(workload, chip, 1), np.random.default_rng(0)
    assert {match.instr.name for match in space.matches} == {"pool"}
    for match in space.matches:
        candidate = space.usual(next(space.tilings(match, space.blocks(match)[-1])))
        kernel = Kernel(build(candidate, chip), "pool")
        for _ in range(8):
            inputs = {one.name: draw.integers(0, 256, one.shape, np.uint8) for one in workload.inputs}
            np.testing.assert_array_equal(run(kernel, workload, inputs), reference.evaluate(workload, inputs))
