"""Finds instructions that set an instruction's placed operands, and bring its result to main memory.

Nothing else can see a placed tile. Any instruction may help, so a test reaches further than a workload's
routes do: sums that leave only as bytes are still seen, through a shift or a scale.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from math import lcm

from hwdesc.errors import Refusal
from hwdesc.model import Chip, Instr, Operand, Statement, placement, routes, sizes

_MOST_STEPS, _MOST_WAYS = 6, 24  # from the instruction to main memory

_Home = tuple[str | None, str, object]  # a memory, a type, and what an encoded tile must agree in


@dataclass(frozen=True, kw_only=True)
class Carrier(Instr):
    """A plain `copy` that is called on the bytes of an encoded tile, seen as one load of that tile."""

    copy: Instr


@dataclass(frozen=True)
class Use:
    """An instruction, with a recipe for each placed input. The one under test `is_subject`."""

    instr: Instr
    feeds: "tuple[tuple[str, Recipe], ...]" = ()
    is_subject: bool = False


Recipe = tuple[Use, ...]  # the instructions that write one tile, in turn


def list_uses(recipe: Recipe) -> list[Use]:
    return [one for use in recipe for one in (*(u for _, feed in use.feeds for u in list_uses(feed)), use)]


def is_lossless(recipe: Recipe) -> bool:
    """Whether only copies lie between the subject's result and main memory."""
    *_, last = recipe
    after = (feed for _, feed in last.feeds if any(use.is_subject for use in list_uses(feed)))
    return last.is_subject or (routes.is_copy(last.instr) and any(map(is_lossless, after)))


def measure_freedom(recipe: Recipe) -> float:
    """How freely the subject's least free placed operand is set: 1 if each element is the test's choice."""
    freedoms = [1.0]
    for number, use in enumerate(recipe):
        if not use.is_subject:
            freedoms += [measure_freedom(feed) for _, feed in use.feeds]
            continue
        tiles = [feed for _, feed in use.feeds] + [recipe[:number]] * (use.instr.reads_written and number > 0)
        freedoms += [max(map(_count_free, tile)) for tile in tiles]
    return min(freedoms)


def list_recipes(instr: Instr, chip: Chip) -> list[Recipe] | Refusal:
    """Recipes for a tile in main memory that depends on the instruction, the shortest first."""
    helpers = placement.select_usable(instr, [one for one in chip.instrs.values() if one.placed])
    carriers = list(_list_carriers([instr, *helpers]))
    search = _Search([one for one in (*helpers, *carriers) if not one.threads])
    found = _list_recipes(instr, search)
    if isinstance(found, Refusal) and (
        carrier := next((one for one in carriers if one.name == instr.name), None)
    ):
        return _list_recipes(carrier, search)
    return found


def _list_recipes(instr: Instr, search: "_Search") -> list[Recipe] | Refusal:
    written = instr.written
    for operand in (*instr.inputs, *[written] * instr.reads_written):
        if operand.memory and not search.start(operand):
            return _refuse(operand, "no instruction loads or fills such a tile")
    subject = _feed(instr, search.vary)
    assert subject
    before = search.vary(written) if written.memory else ()  # what it overwrites must not show either
    found = list(search.bring_out((*before, replace(subject, is_subject=True))))
    return found or _refuse(written, "no instruction stores such a tile to main memory")


def _refuse(operand: Operand, what: str) -> Refusal:
    return Refusal(
        "route", f"operand `{operand.name}` lives in `{operand.memory}` as {operand.dtype}, and {what}"
    )


def _home(operand: Operand) -> _Home:
    return operand.memory, operand.dtype.name, operand.encoding and (operand.encoding, operand.shape)


def _list_carriers(instrs: Sequence[Instr]) -> Iterator[Carrier]:
    transfers = [one for one in instrs if routes.is_transfer(one)]
    for user, tile in ((one, tile) for one in instrs for tile in one.inputs if tile.memory and tile.encoding):
        route = routes.find_inward(tile, transfers)
        if route and route.opaque and len(route.hops) == 1:
            [copy], access = route.hops, user.accesses[tile.name]
            target = replace(tile, name=copy.written.name, assumed=None)
            source = replace(target, name=copy.inputs[0].name, memory=None)
            ends = (replace(access, tensor=one.name) for one in (target, source))
            does = Statement(
                next(ends), "=", next(ends), tile.dtype, dict(zip(access.indices, tile.shape, strict=True))
            )
            own = {field.name: getattr(copy, field.name) for field in fields(copy)}
            yield replace(Carrier(**own, copy=copy), operands=(target, source), does=does, sizes=())


@dataclass(frozen=True)
class _Search:
    helpers: Sequence[Instr]

    def start(self, tile: Operand, barred: frozenset[_Home] = frozenset()) -> Recipe:
        """The instruction that sets a tile most freely, or else most briefly, by way of no `barred` home."""
        if _home(tile) in barred:
            return ()
        writers = (one for one in self._list_writers(tile) if not one.reads_written)
        uses = filter(
            None, (_feed(one, partial(self.start, barred=barred | {_home(tile)})) for one in writers)
        )
        return tuple(sorted(uses, key=lambda use: _rank(use, tile))[:1])

    def vary(self, tile: Operand) -> Recipe:
        """As `start`. Where that can't tell the elements apart, something is added to them."""
        start = self.start(tile)
        if not start or _count_free(start[0]) >= 1:
            return start
        adders = (one for one in self._list_writers(tile) if one.reads_written)
        uses = filter(None, (_feed(one, self.start) for one in adders))
        better = (use for use in uses if _count_free(use) > _count_free(start[0]))
        return (*start, *sorted(better, key=lambda use: _rank(use, tile))[:1])

    def bring_out(self, recipe: Recipe) -> Iterator[Recipe]:
        """Breadth first. A way passes each home once, and changes a tile in place at most once."""
        ways, count = [(recipe, frozenset({_home(recipe[-1].instr.written)}), True)], 0
        for _ in range(_MOST_STEPS):
            grown = []
            for way, passed, may_change in ways:
                tile = way[-1].instr.written
                if not tile.memory:
                    yield way
                    if (count := count + 1) == _MOST_WAYS:
                        return
                    continue
                for longer in self._list_moves(way):
                    if (home := _home(longer[-1].instr.written)) not in passed:
                        grown.append((longer, passed | {home}, may_change))
                for helper in self._list_writers(tile) if may_change else ():
                    if (
                        helper.reads_written
                        and not helper.does.reduction
                        and (use := _feed(helper, self.vary))
                    ):
                        grown.append(((*way, use), passed, False))
                    elif not helper.reads_written:
                        grown += [(one, passed, False) for one in self._list_moves(way, [helper])]
            ways = grown

    def _list_moves(self, way: Recipe, helpers: Sequence[Instr] = ()) -> Iterator[Recipe]:
        """The recipes for another tile, of which this one is an input."""
        tile = way[-1].instr.written
        for helper in sorted(helpers or self.helpers, key=lambda one: not routes.is_copy(one)):
            for source in (one for one in helper.inputs if _home(one) == _home(tile)):
                fitted = sizes.fit_to_tile(helper, source, tile.shape)
                needs_start = fitted.reads_written and fitted.written.memory
                start = self.start(fitted.written) if needs_start else ()
                if (start or not needs_start) and (use := _feed(fitted, self.vary, {source.name: way})):
                    yield *start, use

    def _list_writers(self, tile: Operand) -> list[Instr]:
        writers = (one for one in self.helpers if _home(one.written) == _home(tile))
        return [sizes.fit_to_tile(one, one.written, tile.shape) for one in writers]


def _feed(
    instr: Instr, find: Callable[[Operand], Recipe], given: Mapping[str, Recipe] | None = None
) -> Use | None:
    feeds = {one.name: (given or {}).get(one.name) or find(one) for one in instr.inputs if one.memory}
    return Use(instr, tuple(feeds.items())) if all(feeds.values()) else None


def _count_free(use: Use) -> float:
    """How many numbers the test chooses for each element that is written, if that is at most 1."""
    feeds = {name: max(map(_count_free, feed)) for name, feed in use.feeds}
    return min(sum(one.size * feeds.get(one.name, 1) for one in use.instr.inputs) / use.instr.written.size, 1)


def _rank(use: Use, tile: Operand) -> tuple[float, ...]:
    uses, size = list_uses((use,)), use.instr.written.size
    computing = sum(not routes.is_transfer(one.instr) for one in uses)
    return -_count_free(use), computing, len(uses), lcm(size, tile.size), -size
