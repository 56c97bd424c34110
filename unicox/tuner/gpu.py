"""The `Target` for GPUs."""

import logging
from heapq import nsmallest
from math import inf, prod
from pathlib import Path

import hwdesc
from hwdesc.model import Chip, Instr, Workload, ceil_div
from unicox.codegen.gpu import cuda, probes, program
from unicox.codegen.gpu.backends import BACKENDS
from unicox.codegen.gpu.build import Built
from unicox.codegen.gpu.products import Product
from unicox.codegen.gpu.schedule import Schedule
from unicox.codegen.gpu.space import Candidate, Space
from unicox.cost.analytical import AnalyticalModel
from unicox.cost.gpu import LAUNCH
from unicox.cost.shortlisting import Model, Ranked, rank
from unicox.measure.gpu.site import Gpu
from unicox.measure.sites import Nowhere, Site
from unicox.schedule import plain
from unicox.schedule.candidates import Loops
from unicox.summary.gpu import summarize

__all__ = ["emit", "shortlist", "site", "space", "summarize"]

_PROBES = 32
_CLEARLY = 0.9  # of the leader's time, which a later product must stay under
_NEGLIGIBLE = LAUNCH / 3  # cycles; a gain that is lost beside the launch

_log = logging.getLogger("unicox")


def space(workload: Workload, chip: Chip, threads: int, instr: str | None) -> Space:
    program.rewrite(workload, None)  # refuses a workload that is too large for any kernel
    return Space(workload, chip, 1, instr)


def emit(candidate: Candidate, chip: Chip) -> tuple[Built, Instr | None]:
    """The code is compiled again only when something asks for that."""
    if isinstance(candidate, Loops):
        return Built(candidate.workload, chip), None
    instr = None if candidate.instr.name == plain.NAME else candidate.instr
    return Built(candidate.workload, chip, candidate), instr


def site(chip: Chip) -> Site:
    if tool := BACKENDS[chip.target.kind].missing():
        _log.warning(f"nothing is compiled for `{chip.name}`, since {tool} is missing")
        return Nowhere(chip, None)
    return Gpu.find(chip, compile_and_search) or Nowhere(chip, compile_and_search)


def open_folder(chip: Chip, path: Path) -> Site:
    """The site for a GPU in another machine, to which the user takes this folder."""
    return Gpu.from_folder(chip, path, None if cuda.missing() else compile_and_search)


def compile_and_search(candidate: Candidate, chip: Chip) -> None:
    """A candidate's trial: its whole kernel compiles, and has the instruction."""
    code, instr = emit(candidate, chip)
    wanted = probes.signature(instr, chip) if instr and instr.emit else frozenset()
    if not wanted <= probes.mnemonics(code.assembly).keys():
        raise hwdesc.Error("it compiles, but its assembly lacks the instruction")


def shortlist(space: Space, model: Model, quick: bool = False) -> list[Ranked[Candidate]]:
    """Best first. Any model but the analytical one sees the most promising product of each instruction.

    An instruction with a `wait` leads only where there is no other. It has to win by a measurement.
    """
    products = sorted(space.products, key=lambda one: _order(one, space))
    if isinstance(model, AnalyticalModel):
        ranked = _challenge(products, space, model, quick)
    else:
        firsts = {product.instr.name: product for product in reversed(products)}
        schedules = [one for product in reversed(firsts.values()) for one in space.schedules(product)]
        ranked = rank([*_offer_loops(space, products[:1]), *schedules], summarize, model)
    at = next(
        (at for at, one in enumerate(ranked) if not (one.candidate.instr and one.candidate.instr.wait)), 0
    )
    return [ranked.pop(at), *ranked]


def _order(product: Product, space: Space) -> tuple[object, ...]:
    """The first keeps the lead in a near tie, so products whose loads we schedule ourselves come early."""
    kind = bool(product.instr.wait), not product.can_double
    return kind, _time_calls(product, space), product.match.binding.shifts, not product.writes_along_columns


def _challenge(
    products: list[Product], space: Space, model: AnalyticalModel, quick: bool
) -> list[Ranked[Candidate]]:
    """Each product in turn takes the lead if it wins clearly, unless its calls alone take too long."""
    ranked: list[Ranked[Candidate]] = []
    leaders, served, bar = list[Product](), set(), inf
    for product in products:
        if _time_calls(product, space) >= bar or (quick and leaders and product.instr.wait):
            continue
        if product.writes_along_columns or product.instr.name not in served:
            served.add(product.instr.name)
            own = _rank_hopeful(list(space.schedules(product)), model, bar if quick else inf)
            if own and (best := own[0].cost) < bar:
                leaders, ranked = [product], [*own, *ranked]
                bar = min(best * _CLEARLY, best - _NEGLIGIBLE / space.figures.clock)
            else:
                ranked += own
    loops = rank(_offer_loops(space, leaders), summarize, model)
    return [*ranked, *loops] if ranked and loops and ranked[0].cost < loops[0].cost else [*loops, *ranked]


def _rank_hopeful(
    schedules: list[Schedule], model: AnalyticalModel, seconds: float
) -> list[Ranked[Schedule]]:
    """Drops each schedule whose steps and launches alone take longer than that, or than the best of a few."""
    figures = model.figures
    rate, latency = figures.issue(schedules[0].instr).rate, figures.levels[-1].latency

    def floor(one: Schedule) -> float:
        own = ceil_div(one.blocks, figures.cores)
        step = max(own * prod(one.tiles) * one.calls / rate, latency / one.ahead)
        return one.steps * step + 2 * latency / own + LAUNCH * (one.splits > 1)

    floors = [(least, one) for one in schedules if (least := floor(one)) <= seconds * figures.clock]
    probes = nsmallest(_PROBES, floors, key=lambda pair: pair[0])
    bar = min((max(model.estimate(summarize(one)).cycles, least) for least, one in probes), default=inf)
    return rank([one for least, one in floors if least <= bar], summarize, model)


def _offer_loops(space: Space, leaders: list[Product]) -> list[Candidate]:
    """A thread for each result is worth ranking only where no block of threads would share what it loads."""
    is_beaten = space.instr or any(one.shares and one.instr.name in space.instrs for one in leaders)
    return [] if is_beaten else [Loops(space.workload, 1)]


def _time_calls(product: Product, space: Space) -> float:
    """The seconds that its calls alone take."""
    figures = space.figures
    tiles = prod(factor.rows.tiles for factor in product.factors) * product.depth.tiles
    return product.batch.extent * tiles / (figures.issue(product.instr).rate * figures.cores) / figures.clock
