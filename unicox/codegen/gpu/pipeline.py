"""The main loop of a block, which walks the depth in steps with one barrier in each.

While the calls read one stage of shared memory, later steps' factors are on their way to the others. A factor
goes there by the chip's asynchronous copies, several steps ahead, or else through registers, one step ahead.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

from hwdesc.model import Instr
from hwdesc.tir import Buffer, Index, Stmt, nodes
from unicox.codegen.cpu import addressing
from unicox.codegen.gpu import emitting, launches
from unicox.codegen.gpu.copies import Copies
from unicox.codegen.gpu.feeds import Feed, Origin
from unicox.codegen.gpu.groups import Group
from unicox.codegen.gpu.launches import barrier, loop
from unicox.codegen.gpu.schedule import Schedule


@dataclass(frozen=True)
class Pipeline:
    """`held` has the registers of each side that has no `copies`."""

    schedule: Schedule
    group: Group
    feeds: Sequence[Feed]
    origin: Origin
    held: Mapping[int, Buffer]
    copies: Sequence[Copies]

    def run(self) -> list[Stmt]:
        """The last steps have nothing left to copy. They have their own loop, so that none branches."""
        schedule, group = self.schedule, self.group
        ahead, full = schedule.ahead, schedule.steps - schedule.ahead
        body = [
            loop("step", ahead, lambda step: nodes.sequence(self._batch(self._copy(step))), unrolled=True)
        ]
        body += [*self._fetch(0), loop("tile", prod(schedule.tiles), group.tiles.clear, unrolled=True)]
        body += [*self._turn_over(0), *[group.load(0, 0)] * schedule.is_doubled]
        return [
            *body,
            loop("step", full, lambda step: self._step(step, step + ahead)),
            loop("step", ahead - 1, lambda step: self._step(full + step, None)),
            self._step(schedule.steps - 1, None, is_last=True),
        ]

    def _step(self, step: Index, copied: Index | None, is_last: bool = False) -> Stmt:
        """With doubled tiles, each layer's are loaded during the calls of the one before.

        The barrier then comes before the last layer's calls, which hide it and the next step's first loads.
        """
        schedule, group, stage = self.schedule, self.group, self._find_stage(step)
        turn_over = [] if is_last else self._turn_over(step + 1)
        if not schedule.is_doubled:
            instr, copies, calls = schedule.instr, self._batch(self._copy(copied)), group.multiply(stage)
            work = [calls, *copies] if instr.wait else [*copies, calls]  # what only starts comes first
            work += emitting.run(instr, instr.wait, 0 if is_last else schedule.lag)
            return nodes.sequence([*work, *turn_over])
        last = schedule.layers - 1

        def layer(at: Index) -> Stmt:
            return nodes.sequence(
                [group.load(stage, at + 1), *self._copy(copied, at, last), group.call(stage, at)]
            )

        body = self._batch([loop("layer", last, layer, unrolled=True)])
        if not is_last:
            body += [*turn_over, group.load(self._find_stage(step + 1), 0)]
        return nodes.sequence([*body, group.call(stage, last)])

    def _turn_over(self, step: Index) -> list[Stmt]:
        """Make a step's stage whole, and visible to all threads.

        A fetch stands before the barrier, or the assembler would put it off until its commit.
        """
        thread, stage = self.group.thread, self._find_stage(step)
        body = [self.feeds[side].commit(thread, held, stage) for side, held in self.held.items()]
        if self.held:
            has_next = nodes.at_most(step + 1, self.schedule.steps - 1)
            body.append(launches.when(has_next, nodes.sequence(self._fetch(step + 1))))
        if self._queue:
            body += emitting.run(self._queue, self._queue.wait, self.schedule.ahead - 1)
        return [*body, barrier()]

    def _fetch(self, step: Index) -> list[Stmt]:
        thread = self.group.thread
        return [self.feeds[side].fetch(thread, held, self.origin, step) for side, held in self.held.items()]

    def _copy(self, step: Index | None, part: Index = 0, parts: int = 1) -> list[Stmt]:
        """Start one of so many parts of a step's copies."""
        if step is None:
            return []
        return [copies.start(step, self._find_stage(step), part, parts) for copies in self.copies]

    def _batch(self, work: list[Stmt]) -> list[Stmt]:
        """A batch without copies still counts for `wait`, whose `pending` can then stay the same."""
        if not (queue := self._queue):
            return work
        return [*emitting.run(queue, queue.enter), *work, *emitting.run(queue, queue.leave)]

    def _find_stage(self, step: Index) -> Index:
        stages = self.schedule.stages
        return addressing.split(step, [self.schedule.steps + 1, stages])[1] if stages > 2 else step & 1

    @cached_property
    def _queue(self) -> Instr | None:
        """One of the copies in use. All have the same clauses around them."""
        return next(filter(None, self.schedule.copies), None)
