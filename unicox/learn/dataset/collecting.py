"""Measures drawn programs into a shard, a task at a time, so that a run resumes where the last one ended."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from random import Random

import hwdesc
from hwdesc.machine import host, targets
from hwdesc.model import Chip, Workload
from unicox.cost.shortlisting import Ranked
from unicox.learn.dataset import chip_text, drawing, shards
from unicox.learn.dataset.shards import Source, Task, TimedProgram
from unicox.measure.gpu.site import Gpu
from unicox.measure.here import Here
from unicox.measure.outcomes import Awaited, Trial
from unicox.measure.sites import Site
from unicox.runtime import cores, files
from unicox.schedule.candidates import AnyCandidate, key
from unicox.tuner.target import find_target

_BATCH = 32
_CONTENDING = 5  # times the best, below which a program is timed again; a busy host has cost a factor of 4
_MOST_PASSES = 6
_SETTLED, _DISTURBED = 0.9, 1.5  # times a program's least time, between which its next one is no surprise

_log = logging.getLogger("unicox")


@dataclass(frozen=True)
class Quota:
    """For each workload and thread count: so many instructions, each with so many programs of both kinds.

    With `layers`, only so many of all the workloads are measured, which are drawn anew for each chip.
    """

    threads: Sequence[int] = (1,)
    instrs: int = 2
    uniform: int = 16
    promising: int = 16
    seed: int = 0
    layers: int | None = None


def describe_source(chip: Chip, site: Site | None = None) -> Source:
    if isinstance(site, Gpu):
        device = f"{site.device.name} ({site.device.capability})" if site.device else ""
        return Source(chip.name, site.machine, device, False, chip_text.format_standalone(chip))
    if lacking := host.missing_features(host.stand_in(chip)):
        raise hwdesc.Error(f"`{chip.name}` can't be measured here: this machine lacks {', '.join(lacking)}")
    processor = f"{' '.join(host.report().model.split())} ({host.target().options['mcpu']})"
    return Source(chip.name, host.machine(), processor, bool(chip.counter), chip_text.format_standalone(chip))


def check_threads(source: Source, threads: int) -> None:
    if threads > cores.available() and not source.simulated:
        raise hwdesc.Error(f"can't time {threads} threads on {cores.available()} cores")


def _choose_code(chip: Chip) -> Chip:
    """A unit's counter doesn't see the processor's code, so LLVM need not take time to improve that."""
    here = host.stand_in(chip)
    calls = [call for instr in chip.instrs.values() for call in instr.calls]
    if not chip.counter or not all(call.c_function for call in calls):
        return here
    return replace(here, target=replace(here.target, options={**here.target.options, "opt-level": 0}))


def measure(
    chip: Chip, candidates: Sequence[AnyCandidate], uniform: Collection[str] = (), site: Site | None = None
) -> list[TimedProgram]:
    """The candidates of one workload that ran and were exact. What became of any other is logged.

    `uniform` has the keys of those that were drawn evenly from the whole space. The `site` is this machine's
    processor by default. It raises `Awaited` until all the results of a deferred one are back.
    """
    if not candidates:
        return []
    entries = {key(candidate): Ranked(candidate, key(candidate), 0.0) for candidate in candidates}
    waiting, trials = list(entries.values()), list[Trial]()
    site, summarize = site or Here(_choose_code(chip)), find_target(chip).summarize
    size = len(waiting) if site.is_deferred else _BATCH
    with site.measurer(len(waiting), bool(chip.counter)) as measurer:
        for start in range(0, len(waiting), size):
            trials += measurer.trials(waiting[start : start + size])
        if len(trials) < len(waiting):
            raise Awaited
        if not (chip.counter or site.is_deferred):
            trials = settle(trials, lambda keys: measurer.trials([entries[one] for one in keys]))
    errors = {trial.schedule: trial.error for trial in trials if trial.error}
    good = {trial.schedule: trial for trial in trials if not trial.error}
    for error, count in Counter(errors.values()).items():
        _log.warning(f"left out {count} of the programs of `{candidates[0].workload.name}`: {error}")
    return [
        TimedProgram(
            t.instr, t.cycles or float(f"{t.time:.5g}"), k, summarize(entries[k].candidate), k in uniform
        )
        for k, t in good.items()
    ]


def settle(first: Iterable[Trial], retime: Callable[[list[str]], Iterable[Trial]]) -> list[Trial]:
    """Each program's fastest trial, or its failed one. `retime` tries the programs with these keys again.

    A disturbance only ever adds time, and may last for seconds. So the contenders are timed again, for as
    long as a pass finds one of them faster or slower than it was.
    """
    kept = {trial.schedule: trial for trial in first}
    for _ in range(_MOST_PASSES - 1):
        times = {name: trial.time for name, trial in kept.items() if not trial.error}
        limit, is_settled = _CONTENDING * min(times.values(), default=0), True
        for trial in retime([name for name, time in times.items() if time < limit]):
            if trial.error or trial.time < times[trial.schedule]:
                kept[trial.schedule] = trial
            if not trial.error:
                is_settled &= _SETTLED < trial.time / times[trial.schedule] < _DISTURBED
        if is_settled:
            break
    return list(kept.values())


@dataclass(frozen=True)
class Collector:
    """`elsewhere` is the site of a GPU in another machine."""

    chip: Chip
    folder: Path
    elsewhere: Site | None = None

    @cached_property
    def site(self) -> Site | None:
        """A GPU's. A processor is measured here."""
        return self.elsewhere or (Gpu.find(self.chip) if targets.is_gpu(self.chip.target) else None)

    @cached_property
    def source(self) -> Source:
        return describe_source(self.chip, self.site)

    def load_tasks(self) -> list[Task]:
        path = self.folder / self.source.file_name
        return shards.load_dataset(path, repeats=True) if path.exists() else []

    def collect(self, networks: Mapping[str, Sequence[Workload]], quota: Quota) -> Iterator[Task]:
        """Each task that the shard lacks, once it is stored."""
        check_threads(self.source, max(quota.threads))
        done = {(task.network, task.name, task.threads, task.seed) for task in self.load_tasks()}
        files.make_folder(self.folder)
        layers = [(network, workload) for network, workloads in networks.items() for workload in workloads]
        if quota.layers:
            Random(f"{self.chip.name} {quota.seed}").shuffle(layers)
        for network, workload in layers[: quota.layers]:
            for threads in [1] if self.site else dict.fromkeys(quota.threads):
                if (network, workload.name, threads, quota.seed) not in done:
                    with suppress(Awaited):
                        yield from self._store(self._measure_task(network, workload, threads, quota))

    def repeat(self, networks: Mapping[str, object], count: int, seed: int) -> Iterator[Task]:
        """Measures some tasks of these networks again, until the shard has `count` such."""
        stored = [task for task in self.load_tasks() if task.network in networks]
        done = {(task.computation, task.threads, task.seed) for task in stored if task.repeat}
        firsts = [task for task in stored if not task.repeat]
        Random(seed).shuffle(firsts)
        waiting = [task for task in firsts if (task.computation, task.threads, task.seed) not in done]
        for task in waiting[: max(0, count - len(done))]:
            programs: list[TimedProgram] = []
            for instr in dict.fromkeys(program.instr for program in task.programs):
                space = find_target(self.chip).space(task.workload, self.chip, task.threads, instr)
                found = [space.candidate(p.schedule) for p in task.programs if p.instr == instr]
                programs += measure(
                    self.chip, [candidate for candidate in found if candidate], site=self.site
                )
            yield from self._store(replace(task, programs=tuple(programs), repeat=True))

    def _store(self, task: Task) -> Iterator[Task]:
        if task.programs:
            shards.append(self.folder, task)
            yield task

    def _measure_task(self, network: str, workload: Workload, threads: int, quota: Quota) -> Task:
        random = Random(f"{network} {workload.name} {threads} {quota.seed}")
        variant, instrs = drawing.draw_instrs(workload, self.chip, quota.instrs, random)
        if not instrs:
            _log.warning(f"no instruction of `{self.chip.name}` applies to `{workload.name}`")
        variant = variant if quota.uniform or quota.promising else workload
        programs: list[TimedProgram] = []
        for drawn, even in self._draw(variant, threads, instrs, quota, random):
            programs += measure(self.chip, drawn, even, self.site)
        return Task(self.source, network, drawing.format_layer(variant), threads, quota.seed, tuple(programs))

    def _draw(
        self, workload: Workload, threads: int, instrs: Sequence[str], quota: Quota, random: Random
    ) -> list[tuple[list[AnyCandidate], set[str]]]:
        """The programs to time together, with the keys of the uniform ones.

        A deferred site gets all at once, and with them those that `tune` has left there.
        """
        target, batches = find_target(self.chip), []
        for instr in instrs if quota.uniform or quota.promising else ():
            space = target.space(workload, self.chip, threads, instr)
            even = drawing.draw_uniform(space, quota.uniform, random)
            batches.append(
                ([*drawing.draw_promising(space, quota.promising, random), *even], set(map(key, even)))
            )
        if not self.elsewhere:
            return batches
        drawn = {key(candidate): candidate for own, _ in batches for candidate in own}
        if others := set(self.elsewhere.recall(workload)) - drawn.keys():
            listed = drawing.list_schedules(target.space(workload, self.chip, threads, None))
            drawn |= {name: candidate for candidate in listed if (name := key(candidate)) in others}
        return [(list(drawn.values()), {name for _, even in batches for name in even})]
