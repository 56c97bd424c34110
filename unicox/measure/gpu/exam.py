"""The cases on which a GPU's candidates are checked, in a few kilobytes however large the tensors are.

An input is a small pool of values, which `driver.cpp` and this module spread over it alike. There, a plain
kernel gives the whole expected output. Here, a sample of the candidate's is held against the reference.
"""

import struct
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np

from hwdesc import reference
from hwdesc.model import DType, Tensor, Workload
from unicox.measure import nonfinite
from unicox.measure.bench import Bench
from unicox.measure.outcomes import FINITE_ONLY, Wrong

_POOL = 1 << 12  # elements, and a power of two
_POINTS = 128  # of the output, beside its corners and faces
_CYCLE = 6  # planted values, after which one, two or three kinds have all repeated
_FORMATS = {"f16": 2, "bf16": 3, "f32": 4, "f64": 5}  # as in the driver, where 0 is bits and 1 a table


@dataclass(frozen=True)
class _Case:
    """The values in `planted` replace as many elements of those inputs."""

    pools: Mapping[str, np.ndarray]
    planted: Mapping[str, np.ndarray] = field(default_factory=dict)
    may_round: bool = False


@dataclass(frozen=True, eq=False)
class Exam:
    """Its cases are random inputs, the ends of their ranges, and then NaN and infinity."""

    workload: Workload
    cases: tuple[_Case, ...]

    @staticmethod
    @lru_cache(maxsize=1)
    def draw(workload: Workload) -> "Exam":
        def pool(bench: Bench) -> dict[str, np.ndarray]:
            return {name: array.reshape(-1)[:_POOL].copy() for name, array in bench.inputs.items()}

        bench = Bench.draw(workload)
        bench = replace(bench, inputs=pool(bench))
        cases = [_Case(pool(one), may_round=one.is_steered) for one in (bench, *bench.list_extremes())]
        for tensor, values in nonfinite.list_cases(workload):
            cases.append(replace(cases[0], planted={tensor.name: values.astype(tensor.dtype.numpy)}))
        return Exam(workload, tuple(cases))

    @cached_property
    def contents(self) -> bytes:
        """The file that the driver reads. Its numbers have 64 bits, and each array follows its length."""
        inputs, output = self.workload.inputs, self.workload.output
        parts = [
            _pack(len(self.cases), len(inputs), output.size, output.dtype.bytes, *_describe(output.dtype))
        ]
        parts.append(_pack(len(self._offsets), *self._offsets.tolist()))
        for number, case in enumerate(self.cases):
            parts.append(struct.pack("<d", self._find_tolerance(number) if output.dtype.is_float else 0))
            for tensor in inputs:
                planted = case.planted.get(tensor.name, np.zeros(0))
                parts.append(
                    _pack(tensor.size, tensor.dtype.bytes, self._seed(tensor), case.pools[tensor.name])
                )
                parts.append(_pack(len(planted), planted[:_CYCLE]))
        return b"".join(parts)

    def judge(self, sample: bytes, fault: tuple[int, int, int] | None) -> Wrong | None:
        """`fault` is where the whole output differed from the plain kernel's: a case, a count and an offset.

        Raises `ValueError` if the sample or the fault is not of this exam.
        """
        output = self.workload.output
        found = np.frombuffer(sample, output.dtype.numpy).reshape(len(self.cases), len(self._offsets))
        if fault and (fault[0] >= len(self.cases) or fault[2] > output.size):
            raise ValueError("its fault lies outside the exam")
        whole = np.zeros(output.shape, output.dtype.numpy)
        for number, case in enumerate(self.cases):
            whole.put(self._offsets, found[number])
            given = self.workload, whole, self._points, self._expected[number], self._find_tolerance(number)
            reason = reference.mismatch(*given)
            if reason and case.may_round:
                reason = reference.mismatch(*given, self._make_inputs(case))
            if not reason and fault and fault[0] == number:
                reason = _describe_fault(output, *fault[1:])
            if reason:
                return Wrong(FINITE_ONLY * bool(case.planted) + reason)
        return None

    def _find_tolerance(self, number: int) -> float:
        """The few results that stay finite may be too small to say how far their terms round."""
        numbers = (0, number) if self.cases[number].planted else (number,)
        return max(reference.tolerance(self.workload, self._expected[one]) for one in numbers)

    @cached_property
    def _points(self) -> np.ndarray:
        return reference.sample_points(self.workload.output.shape, _POINTS, np.random.default_rng(0))

    @cached_property
    def _offsets(self) -> np.ndarray:
        return self._points @ np.array(self.workload.output.strides, np.int64)

    @cached_property
    def _expected(self) -> list[np.ndarray]:
        return [
            reference.evaluate_at(self.workload, self._make_inputs(one), self._points) for one in self.cases
        ]

    @cached_property
    def _picks(self) -> dict[str, np.ndarray]:
        """Which of its pool's values each element of a large input takes."""
        large = (tensor for tensor in self.workload.inputs if tensor.size > _POOL)
        return {t.name: _mix(t.size, self._seed(t)).astype(np.uint16) & (_POOL - 1) for t in large}

    def _make_inputs(self, case: _Case) -> dict[str, np.ndarray]:
        inputs = {}
        for tensor in self.workload.inputs:
            pool = case.pools[tensor.name]
            array = pool[self._picks[tensor.name]] if tensor.name in self._picks else pool.copy()
            if (planted := case.planted.get(tensor.name)) is not None:
                array.put(_mix(len(planted), ~self._seed(tensor)) % tensor.size, planted)
            inputs[tensor.name] = array.reshape(tensor.shape)
        return inputs

    def _seed(self, tensor: Tensor) -> int:
        return (self.workload.inputs.index(tensor) + 1) * 0x3C6EF372 % (1 << 32)


def _mix(count: int, seed: int) -> np.ndarray:
    """A hash of each number below `count`, as the driver's `mix`."""
    bits = np.arange(count, dtype=np.uint32)
    bits += np.uint32(seed % (1 << 32))
    for factor, shift in (2654435761, 15), (2246822519, 13):
        bits *= np.uint32(factor)
        bits ^= bits >> np.uint32(shift)
    return bits


def _pack(*parts: int | np.ndarray) -> bytes:
    return b"".join(
        struct.pack("<Q", part) if isinstance(part, int) else _pack(part.nbytes) + part.tobytes()
        for part in parts
    )


def _describe(dtype: DType) -> tuple[int, np.ndarray]:
    """How the driver reads a result, and for a narrow float the value of each byte."""
    if dtype.is_float and dtype.is_narrow:
        return 1, np.arange(256, dtype=np.uint8).view(dtype.numpy).astype(np.float64)
    return _FORMATS.get(dtype.name, 0), np.zeros(0)


def _describe_fault(output: Tensor, count: int, offset: int) -> str:
    if offset == output.size:
        return f"it wrote outside `{output.name}`"
    first = list(map(int, np.unravel_index(offset, output.shape)))
    return f"{output.name}{first} differs from a plain kernel's; {count} of {output.size} values do"
