"""`tune`: rank the space, measure the best of it, and return a winner that has been checked."""

import logging
import os
from contextlib import AbstractContextManager
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import hwdesc
from hwdesc.detector import as_workload
from unicox.cost import forecasts, models
from unicox.cost.analytical import AnalyticalModel
from unicox.cost.models import Analytical, Learned
from unicox.cost.shortlisting import Model
from unicox.measure import nonfinite
from unicox.measure.outcomes import UNTIMED, Awaited
from unicox.measure.sites import Recorded, Site
from unicox.runtime import cores
from unicox.runtime.kernel import Kernel
from unicox.runtime.threads import MOST_THREADS
from unicox.schedule.candidates import AnyCandidate
from unicox.schedule.space import BaseSpace
from unicox.tuner import gpu
from unicox.tuner import store as stores
from unicox.tuner.checking import FiniteOnly, build_and_check
from unicox.tuner.facts import Choice, Facts
from unicox.tuner.fallbacks import add_fallback
from unicox.tuner.search import Progress, Search
from unicox.tuner.store import Records, TaskKey
from unicox.tuner.target import find_target

_FINITE_HINT = "if the inputs are finite, give each a `range` that says so"

_log = logging.getLogger("unicox")

Store = str | os.PathLike[str] | None


def tune(
    workload: hwdesc.Workload | Any,
    chip: hwdesc.Chip | str | os.PathLike[str],
    trials: int = 32,
    threads: int = 1,
    instr: str | None = None,
    model: Model | Learned | Analytical | str | os.PathLike[str] | None = None,
    store: Store = None,
    progress: Progress | None = None,
    tracker: str | None = None,
    key: str | None = None,
    candidates: str | os.PathLike[str] | None = None,
) -> Kernel:
    """The fastest exact kernel found for a workload or a TVM `PrimFunc`.

    `trials` counts those in the store too, and 0 takes the cost model's first choice. `progress` is called
    with the trials done, their total and the best time so far: a `float` of seconds, or an `int` of
    simulated cycles. With a `tracker`, HOST:PORT, kernels run on that RPC tracker's devices of this `key`.
    With `candidates`, a folder, a GPU's next trials are written there, and their results are read from there.
    """
    check_counts(trials, threads)
    if progress is not None and not callable(progress):
        raise hwdesc.Error(f"`progress` must be a function, not a {type(progress).__name__}")
    if (tracker is None) != (key is None):
        raise hwdesc.Error("`tracker` and `key` go together")
    if candidates is not None and (tracker is not None or not isinstance(candidates, str | os.PathLike)):
        raise hwdesc.Error("`candidates` is the path of a folder, and takes the place of a `tracker`")
    workload, chip = as_workload(workload), hwdesc.load(chip)
    target = find_target(chip)
    space = target.space(workload, chip, int(threads), instr)
    if candidates is not None and trials:
        site = gpu.open_folder(chip, Path(candidates))
    elif tracker is None:
        site = target.site(chip)
        if target is gpu and trials and not site.times:
            machine = stores.find_machine(store, TaskKey.from_space(space, site.machine))
            site = Recorded(chip, machine) if machine else site
    else:
        from unicox.measure.fleet import Fleet

        site = Fleet(chip, tracker, str(key))
    kernel = tune_space(space, site, int(trials), model, store, progress)[1]
    if kernel.instr is None and (reason := space.explain()):
        _log.warning(f"`{workload.name}` runs on no instruction: {reason}")
    return kernel


def tune_space(
    space: BaseSpace, site: Site, trials: int, model: Any, store: Store, progress: Progress | None
) -> tuple[Any, Kernel]:
    """The winner and its kernel.

    If an instruction loses NaN or infinity, the search restarts without it. While a site's first results are
    awaited, the cost model chooses.
    """
    name = space.workload.name
    while True:
        ranker = models.for_space(model, space)
        try:
            with _open_records(space, site, trials, store) as records:
                return _find_kernel(Search(space, site, ranker, records), trials, progress)
        except Awaited as awaited:
            space = replace(space, barred=space.barred | awaited.barred)
            site, trials = find_target(space.chip).site(space.chip), 0
            continue
        except FiniteOnly as found:
            instr = str(found.trial.instr)
            reason = f"with `{instr}`, {found.trial.error}\n    hint: {_FINITE_HINT}"
        if space.instr is not None:
            raise hwdesc.Error(f"a kernel for `{name}` failed: {reason}")
        _log.warning(f"a kernel for `{name}` failed, so its instruction is left out: {reason}")
        space = replace(space, barred=space.barred | {instr})


def choose_candidate(
    space: BaseSpace,
    site: Site,
    trials: int,
    model: Any,
    store: Store,
    progress: Progress | None,
    proven: set[str],
) -> tuple[Any, int]:
    """The winner and its number of new trials, for a caller that builds and checks code of its own.

    A worker has checked the cost model's choice. Only NaN and the assembly are left to a second build, so
    for integers that is made once for each instruction, which is then `proven`. Firmware, whose `scratch` is
    limited, is slow to try, and needs not even the worker from then on.
    """
    if trials or not site.times or nonfinite.list_cases(space.workload):
        candidate, kernel = tune_space(space, site, trials, model, store, progress)
        return candidate, kernel.measured
    with stores.open_scratch() as records:
        search = Search(space, site, models.for_space(model, space), records)
        candidate, trial, _ = search.take_first(() if space.scratch is None else proven)
    if trial.instr and trial.instr not in proven:
        build_and_check(space, site, candidate)
        proven.add(trial.instr)
    return candidate, 0


def check_counts(trials: Any, threads: Any) -> None:
    _check_count("trials", trials, 0, None)
    _check_count("threads", threads, 1, MOST_THREADS)


def _check_count(name: str, given: Any, least: int, most: int | None) -> None:
    if not isinstance(given, Integral) or int(given) < least or (most and int(given) > most):
        limits = f"from {least} to {most}" if most else f"of {least} or more"
        raise hwdesc.Error(f"`{name}` must be a whole number {limits}, not {given!r}")


def _open_records(space: BaseSpace, site: Site, trials: int, store: Store) -> AbstractContextManager[Records]:
    """Trials that are only builds go into a store only if one is named, and awaited ones into none."""
    if not trials or (site.machine == UNTIMED and (store is None or site.times)):
        return stores.open_scratch()
    return stores.open_task(store, TaskKey.from_space(space, site.machine), space.workload.name)


def _find_kernel(search: Search, trials: int, progress: Progress | None) -> tuple[AnyCandidate, Kernel]:
    space, site, records = search.space, search.site, search.records
    chip, workload = space.chip, space.workload
    facts = Facts.from_space(space, cores.available() if site.is_local else space.threads)
    records.describe(workload.name, workload.count, facts.text)
    if trials and site.times:
        if site.is_local and space.threads > cores.available():
            _log.warning(f"{space.threads} threads are measured on {cores.available()} cores")
        candidate, trial, measured = search.measure(trials, progress or (lambda *_: None))
    else:
        candidate, trial, measured = search.take_first()
    try:
        kernel = build_and_check(space, site, add_fallback(search, candidate, trial))
    except FiniteOnly as found:
        records.refute(replace(found.trial, schedule=trial.schedule))
        raise
    analytical, summary = AnalyticalModel(space.figures, space.instrs), find_target(chip).summarize(candidate)
    bound = analytical.estimate(summary).bound
    facts = replace(facts, choice=Choice(trial.schedule, bound, candidate.busy))
    records.describe(workload.name, workload.count, facts.text)
    seconds = trial.cycles / chip.clock if trial.cycles and chip.clock else trial.seconds
    if not (trials and site.times):
        correction = forecasts.find_correction(search.model, analytical, summary)
        expected = forecasts.forecast(summary, analytical, correction)
        kernel = replace(kernel, estimated_seconds=expected.seconds, estimated_cycles=expected.cycles)
    return candidate, replace(kernel, seconds=seconds, cycles=trial.cycles, measured=measured, bound=bound)
