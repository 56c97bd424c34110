"""The arithmetic in one call of an instruction, on which its peak rests."""

from collections import Counter

from hwdesc.model import typed
from hwdesc.model.chip import Instr


def count_operations(instr: Instr) -> Counter[str]:
    """How often each operator is applied, combiners included. A multiply-add is two, and a cast none."""
    counts = Counter[str]()
    for statement in instr.statements:
        combining = [] if statement.combiner == "=" else [statement.combiner.removesuffix("=")]
        for operator in (*typed.operators_in(statement.value), *combining):
            counts[operator] += statement.points
    return counts
