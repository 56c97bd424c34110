"""The features of where an operand lives, and of the transfers that bring it there or take it away."""

from collections.abc import Iterable, Sequence
from math import inf, nan

from hwdesc.model import hierarchy, routes
from hwdesc.model.chip import Chip, Instr, Memory, Operand
from hwdesc.model.expr import identity
from hwdesc.model.placement import select_usable

_Hops = Sequence[tuple[Instr, float]]  # each with its calls for one tile


def or_nan(value: float | None) -> float:
    return nan if value is None else float(value)


def describe_place(instr: Instr, operand: Operand, chip: Chip) -> dict[str, float]:
    """The `memory_` and `route_` entries of an operand."""
    memories = {memory.name: memory for memory in chip.memories}
    main = hierarchy.levels(chip)[-1]
    home = memories[operand.memory] if operand.memory else main
    hops = _find_hops(instr, operand, chip) if operand.memory else []
    ends = {one.memory for hop, _ in hops or () for one in hop.operands}
    passed = [memories[name] if name else main for name in ends]
    stops = [memory for memory in passed if memory not in (home, main)]
    cycles = _count_cycles(hops, chip)
    return {
        "is_placed": bool(operand.memory),
        "memory_size": or_nan(home.size),
        "memory_bandwidth": or_nan(home.bandwidth),
        "memory_latency": or_nan(home.latency),
        "memory_width": or_nan(home.width),
        "memory_per_core": home.per_core,
        "memory_is_ordered": home.is_ordered,
        "memory_overlap": home.overlap,
        "memory_has_base": home.base is not None,
        "memory_operands": sum(one.memory == operand.memory for one in instr.operands),
        "memory_tiles": or_nan(home.size) // operand.pitch,
        "route_hops": nan if hops is None else len(hops),
        "route_calls": nan if hops is None else sum(calls for _, calls in hops),
        "route_cycles": cycles,
        "route_latency": _sum_latencies(hops, passed, chip),
        "route_bandwidth": _find_least(memory.bandwidth for memory in passed),
        "route_overlap": sum(hop.can_defer for hop, _ in hops) / len(hops) if hops else 0,
        "route_stop_size": _find_least(memory.size for memory in stops),
        "route_balance": cycles * or_nan(chip.cost(instr.name).rate),
    }


def count_start_cycles(instr: Instr, chip: Chip) -> float:
    """To set the written tile to the identity of its reduction, where transfers must do that."""
    written, combiner = instr.written, instr.statements[-1].combiner
    if not written.memory or combiner == "=":
        return 0
    route = routes.find_start(written, identity(combiner, written.dtype), _list_transfers(instr, chip))
    return _count_cycles(_list_hops(route), chip)


def _list_transfers(instr: Instr, chip: Chip) -> list[Instr]:
    return select_usable(instr, [one for one in chip.instrs.values() if routes.is_transfer(one)])


def _find_hops(instr: Instr, operand: Operand, chip: Chip) -> _Hops | None:
    """Where no copies take a result out, the fastest store that computes on the way does."""
    transfers = _list_transfers(instr, chip)
    if operand != instr.written:
        return _list_hops(routes.find_inward(operand, transfers))
    stores = [
        [(store, operand.size / tile.size)]
        for store in chip.instrs.values()
        for tile in store.placed
        if not store.written.memory and (tile.memory, tile.dtype) == (operand.memory, operand.dtype)
    ]

    def rank(hops: _Hops) -> tuple[float, float]:
        [(store, calls)] = hops
        rate = chip.cost(store.name).rate
        return calls / rate if rate else inf, calls

    return _list_hops(routes.find_outward(operand, transfers)) or min(stores, key=rank, default=None)


def _list_hops(route: routes.Route | None) -> _Hops | None:
    return [(hop, route.calls(hop)) for hop in route.hops] if route else None


def _count_cycles(hops: _Hops | None, chip: Chip) -> float:
    if hops is None:
        return nan
    return sum(calls / or_nan(chip.cost(hop.name).for_instance(hop).rate) for hop, calls in hops)


def _sum_latencies(hops: _Hops | None, passed: Iterable[Memory], chip: Chip) -> float:
    given = [chip.cost(hop.name).for_instance(hop).latency for hop, _ in hops or ()]
    known = [latency for latency in (*given, *(memory.latency for memory in passed)) if latency is not None]
    return sum(sorted(known)) if known or hops == [] else nan


def _find_least(figures: Iterable[float | None]) -> float:
    return or_nan(min(filter(None, figures), default=None))
