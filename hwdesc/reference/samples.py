"""Chooses the inputs on which a kernel is checked, and the positions of its output."""

import itertools
import math

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from hwdesc.errors import Error
from hwdesc.model.dtypes import DTYPES, Interval
from hwdesc.model.tensors import Tensor
from hwdesc.model.workload import Workload

_LARGEST_FLOAT_DRAWN = 8
_MOST_DRAWN_AT_ONCE = 1 << 16


def draw_inputs(workload: Workload, seed: int = 0) -> dict[str, np.ndarray]:
    """Random inputs over each tensor's whole range, both ends included, and in a bell if it has a `spread`.

    Floats are whole numbers, small enough that sums of their products stay exact in any order.
    """
    random = np.random.default_rng(seed)
    inputs = {}
    for tensor in workload.inputs:
        if tensor.dtype.is_float:
            choices = _small_floats(tensor, _float_limit(workload))
            array, ends = random.choice(choices, tensor.size), choices[[0, -1]]
        else:
            ends = np.array([math.ceil(tensor.values.low), math.floor(tensor.values.high)])
            array = (
                draw_bell(tensor.values, tensor.spread, tensor.size, random, tensor.dtype.carrier.numpy)
                if tensor.spread
                else random.integers(ends[0], ends[1], tensor.size, tensor.dtype.carrier.numpy, endpoint=True)
            )
        if tensor.size > 1:
            array[random.choice(tensor.size, 2, replace=False)] = ends
        inputs[tensor.name] = array.astype(tensor.dtype.numpy, copy=False).reshape(tensor.shape)
    return inputs


def draw_bell(
    values: Interval, spread: float, size: int, random: np.random.Generator, dtype: DTypeLike = np.int64
) -> np.ndarray:
    """Whole numbers with a normal distribution around an interval's middle, and clamped to it.

    They are drawn in parts, since a layer may have many millions.
    """
    low, high = math.ceil(values.low), math.floor(values.high)
    drawn = np.empty(size, dtype)
    for part in np.split(drawn, range(_MOST_DRAWN_AT_ONCE, size, _MOST_DRAWN_AT_ONCE)):
        real = random.normal(math.ceil((values.low + values.high) / 2), spread, part.size)
        part[...] = np.clip(np.rint(real), low, high)
    return drawn


def longest_sum(workload: Workload) -> int:
    sums = (statement for statement in workload.statements if statement.combiner == "+=")
    return max((math.prod(s.extents[index] for index in s.reduction) for s in sums), default=1)


def coarsest_epsilon(workload: Workload) -> float:
    """That of the coarsest float type written. A narrow one is rounded to only once, like an integer."""
    written = (workload.tensors[statement.target.tensor].dtype for statement in workload.statements)
    rounded = (dtype.computed if dtype.is_narrow else dtype for dtype in written)
    floats = [dtype for dtype in rounded if dtype.is_float] or [DTYPES["f32"]]
    return max(float(ml_dtypes.finfo(dtype.numpy).eps) for dtype in floats)


def _float_limit(workload: Workload) -> int:
    """The largest magnitude at which five deviations of a sum of products are still held exactly."""
    room = 1 / (5 * coarsest_epsilon(workload) * math.sqrt(longest_sum(workload)))
    limits = range(1, _LARGEST_FLOAT_DRAWN + 1)
    return max((limit for limit in limits if limit * (limit + 1) / 3 <= room), default=1)


def _small_floats(tensor: Tensor, limit: int) -> np.ndarray:
    """The whole numbers of the tensor's range that lie nearest zero, or fractions if it has none."""
    values = tensor.range or tensor.dtype.values
    whole = np.round(min(max(0.0, values.low), values.high)) + np.arange(-limit, limit + 1.0)
    with np.errstate(all="ignore"):
        for candidates in whole, np.linspace(values.low, values.high, 17):
            held = candidates.astype(tensor.dtype.numpy).astype(np.float64)
            if (inside := held[(values.low <= held) & (held <= values.high)]).size:
                return inside.astype(tensor.dtype.numpy)
    raise Error(f"no {tensor.dtype} lies in the range of `{tensor.name}`, {values}")


def sample_points(shape: tuple[int, ...], count: int, random: np.random.Generator) -> np.ndarray:
    """About `count` positions: the corners, some on each edge and face, and the rest spread evenly."""

    def spread(n: int) -> np.ndarray:
        """Each axis takes as many different values as it can."""
        return np.stack([np.resize(random.choice(e, min(e, n), replace=False), n) for e in shape], axis=1)

    ends = [sorted({0, extent - 1}) for extent in shape]
    corners = np.array([*itertools.islice(itertools.product(*ends), count // 4), [e[-1] for e in ends]])
    groups = [corners, random.permuted(spread(count), axis=0)]
    for axis, extent in enumerate(shape):
        edges, faces = corners[:32].copy(), spread(8)
        edges[:, axis] = spread(len(edges))[:, axis]
        faces[:, axis] = np.array([0, 1, -2, -1] * 2) % extent
        groups += [edges, faces]
    return np.unique(np.concatenate(groups), axis=0)
