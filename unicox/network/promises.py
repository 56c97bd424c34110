"""What a model's weights can promise, so that an instruction which takes only some values may serve them."""

from collections.abc import Sequence

import numpy as np

from hwdesc.detector import can_split
from hwdesc.model import Chip, DType, Instr, Interval, Tensor
from unicox.schedule.figures import Figures
from unicox.schedule.splits import LEAST_SHARE

_TAIL, _DEVIATIONS_TO_TAIL = 0.98, 2.33  # a normal distribution has that share within so many deviations
_SPREADS_IN_A_TYPE, _LEAST_SPREADS = 64, 5  # spreads are rounded to such steps, so that layers share trials
_MOST_SAMPLED = 1 << 16


def list_ranges(chip: Chip, dtype: DType) -> list[Interval]:
    """The ranges within a type that the chip's instructions assume, or that their narrow integers hold.

    Such an operand holds the values of the other sign too, once they are shifted.
    """
    operands = [operand for instr in chip.instrs.values() for operand in instr.inputs]
    assumed = [operand.assumed for operand in operands if operand.assumed and operand.dtype == dtype]
    narrow = [one for one in operands if one.dtype.is_narrow and not one.dtype.is_float and dtype.bits == 8]
    shifted = [
        one.values.shifted((1 if one.dtype.kind == "signed" else -1) << one.dtype.bits - 1) for one in narrow
    ]
    return [one for one in (*assumed, *(one.values for one in narrow), *shifted) if dtype.values.covers(one)]


def find_narrowest(array: np.ndarray, ranges: Sequence[Interval]) -> Interval | None:
    """The narrowest of these ranges in which all the values lie, and of equal ones the first."""
    held = [one for one in ranges if one.covers(Interval(array.min().item(), array.max().item()))]
    return min(held, key=lambda one: one.high - one.low, default=None)


def measure_spread(array: np.ndarray, tensor: Tensor, chip: Chip) -> float | None:
    """The deviation of a bell that breaks an `assume` about as often as these weights, if that can matter.

    Trained weights have heavier tails than a bell, and those count most.
    """
    if tensor.dtype.is_float or len(tensor.shape) < 2 or not _may_split(chip, tensor.dtype):
        return None
    values = tensor.dtype.values
    places = np.random.default_rng(0).integers(array.size, size=_MOST_SAMPLED)
    distances = np.abs(array.flat[places].astype(np.float64) - np.ceil((values.low + values.high) / 2))
    spread = max(np.quantile(distances, _TAIL) / _DEVIATIONS_TO_TAIL, np.sqrt(np.mean(distances**2)))
    step = (values.high - values.low + 1) / _SPREADS_IN_A_TYPE
    return step * max(round(spread / step), _LEAST_SPREADS)


def _may_split(chip: Chip, dtype: DType) -> bool:
    """Whether a product with an `assume` is among the fastest that take weights of this width."""
    figures = Figures.from_chip(chip)

    def measure_peak(instr: Instr) -> float:
        return instr.does.points * figures.issue(instr).rate

    instrs = [one for one in chip.instrs.values() if any(o.dtype.bits == dtype.bits for o in one.inputs)]
    peaks = [measure_peak(instr) for instr in instrs if can_split(instr)]
    return bool(peaks) and max(peaks) >= LEAST_SHARE * max(map(measure_peak, instrs))
