"""What a statement, a workload or an instruction computes, in NumPy: the judge of every kernel.

It follows the statements as written, and shares nothing with the code generators. `evaluation` runs them with
the `operators`, `samples` and `steering` choose inputs and positions, and `comparison` holds an output
against the result.
"""

from hwdesc.reference.comparison import expected, mismatch, tolerance
from hwdesc.reference.evaluation import apply, compute, compute_value, evaluate, evaluate_at
from hwdesc.reference.samples import draw_bell, draw_inputs, sample_points
from hwdesc.reference.steering import can_hide, steer_inputs

__all__ = [
    "apply",
    "can_hide",
    "compute",
    "compute_value",
    "draw_bell",
    "draw_inputs",
    "evaluate",
    "evaluate_at",
    "expected",
    "mismatch",
    "sample_points",
    "steer_inputs",
    "tolerance",
]
