"""Carries out a program with the reference, on a batch of cases."""

from dataclasses import dataclass, field

import numpy as np

from hwdesc import reference
from hwdesc.model import Instr, Operand, routes
from unicox.measure.verification import samples
from unicox.measure.verification.programs import Held, Place, Program
from unicox.measure.verification.samples import Batch


@dataclass
class Outcome:
    """For each case, the `output`, the `margin` that rounding leaves it, and whether the case `is_fair`.

    An unfair one breaks an `assume`, or computes on with a float whose last bits are open. `given` holds the
    operands of each call of the subject, and `results` what that call wrote.
    """

    output: np.ndarray
    margin: np.ndarray
    is_fair: np.ndarray
    given: list[Batch] = field(default_factory=list)
    results: list[np.ndarray] = field(default_factory=list)


def simulate(program: Program, batch: Batch, flips: np.ndarray | None = None) -> Outcome:
    """`flips` gives, for each case, bits that are inverted in whatever the subject writes."""
    output = program.output.name
    cases = len(batch[output])
    outcome = Outcome(batch[output].copy(), np.zeros(cases), np.ones(cases, bool))
    values = _Tiles(program, cases, {**batch, output: outcome.output})
    margins = _Tiles(program, cases, {port.name: np.zeros((cases, port.calls)) for port in program.ports})
    for instr, places, is_subject in program.calls:
        written = instr.written
        given = {operand.name: values.read(operand, places[operand.name]) for operand in instr.operands}
        result = reference.apply(instr, given)
        if is_subject:
            if flips is not None:
                result = (result.view(f"u{result.itemsize}").T ^ flips.astype(f"u{result.itemsize}")).T.view(
                    result.dtype
                )
            outcome.given.append(given)
            outcome.results.append(result)
        target = values.view(written, places[written.name], written.dtype.numpy)
        target[...] = result.reshape(target.shape)

        held = {one.name: margins.view(one, places[one.name], np.dtype(np.float64)) for one in instr.operands}
        margin, is_known = _find_margin(
            instr, given, result, {n: m.reshape(cases, -1).max(1) for n, m in held.items()}
        )
        held[written.name].T[...] = margin
        outcome.is_fair &= is_known & samples.is_defined(instr, given)
    outcome.margin = margins.arrays[output].max(1)
    return outcome


def fit_sums(program: Program, batch: Batch) -> Batch:
    """Shrink each case's weights just so far that it meets an `assume` on partial sums."""
    ports = [p for p in program.ports if p.role.instr.sums and p.role.operand in p.role.instr.inputs[-1:]]
    if not ports:
        return batch

    def shrink(shares: np.ndarray) -> Batch:
        scaled = dict(batch)
        for port in ports:
            drawn, plain = batch[port.name], float(samples.plainest(port.role.operand))
            shrunk = plain + np.trunc((drawn - plain).T * shares).T
            scaled[port.name] = np.where(shares == 1, drawn.T, shrunk.astype(drawn.dtype).T).T
        return scaled

    shares = simulate(program, batch).is_fair.astype(np.float64)
    for bit in range(max(port.role.operand.dtype.bits for port in ports)):
        more = np.minimum(shares + 0.5 ** (bit + 1), 1)
        shares = np.where(simulate(program, shrink(more)).is_fair, more, shares)
    return shrink(shares)


class _Tiles:
    """What the ports and the held tiles contain, for each case."""

    def __init__(self, program: Program, cases: int, ports: Batch) -> None:
        self.program, self.cases = program, cases
        self.arrays: dict[str | Held, np.ndarray] = dict(ports.items())

    def view(self, operand: Operand, place: Place, dtype: np.dtype) -> np.ndarray:
        where, at = place
        if isinstance(where, str):
            return self.arrays[where][:, at]
        if where not in self.arrays:
            self.arrays[where] = np.zeros((self.cases, where.size), dtype)
        return self.arrays[where][:, at : at + operand.size]

    def read(self, operand: Operand, place: Place) -> np.ndarray:
        """A copy in the operand's own shape, also where a form broadcasts it."""
        shape = operand.shape
        if isinstance(place.where, str):
            kept = self.program.port(place.where).form.axes(operand.name)
            shape = tuple(extent if axis in kept else 1 for axis, extent in enumerate(shape))
        tiles = self.view(operand, place, operand.dtype.numpy).reshape(self.cases, *shape)
        return np.broadcast_to(tiles, (self.cases, *operand.shape)).copy()


def _find_margin(
    instr: Instr, given: Batch, result: np.ndarray, inherited: Batch
) -> tuple[np.ndarray, np.ndarray]:
    """How far a call's result may be off, and whether that is known. Only copies and sums pass it on."""
    written = instr.written
    if routes.is_copy(instr):
        return inherited[instr.inputs[0].name], np.array(True)
    is_combined = instr.statements[-1].combiner != "="
    computed_with = *instr.inputs, *[written] * (instr.reads_written and not is_combined)
    margin = inherited[written.name] * is_combined
    if written.dtype.is_float and instr.inputs:
        margin = margin + samples.tolerance(instr, given, result)
    return margin, np.all([inherited[operand.name] == 0 for operand in computed_with], 0)
