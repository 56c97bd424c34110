"""Where no instruction applies, the nearest one's reason is given with what would make it apply."""

import pytest
from kernels import chip_of, matmul, workload_of

import hwdesc
import unicox

SAD = "instr sad(c: i32[4], a: u8[4, 8], b: u8[4, 8])\n    does c[n] += abs(a[n, k] - b[n, k])\n"
DOT = "instr dot(c: i32[4], a: u8[4, 8], b: i8[4, 8])\n    does c[n] += a[n, k] * b[n, k]\n"
PLACED = "memory acc(size = 64 B)\n" + DOT.replace("dot", "far").replace("i32[4]", "i32[4] @ acc")
LACKED = DOT.replace("dot", "wide").replace("u8", "i16") + '    needs "wide"\n'
LARGEST = workload_of({"does": "y[m] max= x[m, k]", "tensors": {"x": "u8[3, 9]", "y": "u8[3]"}})


@pytest.mark.parametrize(
    ("text", "workload", "words"),
    [
        (SAD, matmul(3, 5, 9), ["nearest is `sad`", "an instruction that does `i32 += u8 * i8` would apply"]),
        (SAD + DOT, matmul(3, 5, 9, "i16"), ["nearest is `dot`", "if a `range` kept `x` within"]),
        (SAD + PLACED, matmul(3, 5, 9), ["nearest is `far`", "lives in `acc`", "copied or filled"]),
        (DOT + LACKED, matmul(3, 5, 9, "i16"), ["nearest is `wide`", "needs `wide`", "on a chip that has"]),
        (DOT + LACKED, matmul(3, 5, 9, "i32"), ["nearest is `dot`"]),
        (DOT, LARGEST, ["no instruction takes a maximum; one that does `u8 max= u8` would apply"]),
    ],
)
def test_the_nearest_instruction_is_explained(text, workload, words, tmp_path):
    reason = hwdesc.explain(workload, chip_of(text, tmp_path))
    assert all(word in reason for word in words), reason


def test_tune_warns_only_of_a_kernel_without_an_instruction(tmp_path, caplog):
    chip = chip_of(DOT, tmp_path)
    assert hwdesc.explain(matmul(3, 5, 9), chip) is None
    unicox.tune(LARGEST, chip, trials=0)
    assert f"`test` runs on no instruction: {hwdesc.explain(LARGEST, chip)}" in caplog.messages
