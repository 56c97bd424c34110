"""The instances of an instruction with `any` sizes: which size sets which extent, and which suit a tile."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Mapping, Sequence
from math import prod
from typing import NamedTuple, TypeVar

from hwdesc.model import emit
from hwdesc.model.chip import Instr, Operand, Size

_Key = TypeVar("_Key")


class Stretch(NamedTuple):
    """The `extents` that one size gives, from its least value to its most."""

    size: Size
    extents: range

    def find_value(self, extent: int) -> int:
        return self.size.least + self.extents.index(extent)

    def find_cover(self, extent: int) -> int:
        """The least extent that isn't below this one, or else the largest."""
        return self.extents[
            min(len(range(self.extents.start, extent, self.extents.step)), len(self.extents) - 1)
        ]

    def find_divisor(self, extent: int) -> int | None:
        """The largest extent that divides this one."""
        below = range(self.extents.start, min(self.extents.stop, extent + 1), self.extents.step)
        return next((one for one in reversed(below) if extent % one == 0), None)


def find_stretches(instr: Instr, measure: Callable[[Instr], Mapping[_Key, int]]) -> dict[_Key, Stretch]:
    """The measured extents that can be chosen freely: each has a size that sets no other."""
    largest = instr.with_sizes({size.name: size.most for size in instr.sizes}) or instr
    extents, moved = measure(largest), list[tuple[_Key, Stretch | None]]()
    for size in largest.sizes:
        change = -1 if size.value > size.least else 1
        near = measure(largest.with_sizes({size.name: size.value + change}) or largest)
        steps = {key: (near[key] - extent) * change for key, extent in extents.items() if extent != near[key]}
        for key, step in steps.items():
            least, most = (extents[key] + step * (end - size.value) for end in (size.least, size.most))
            is_free = len(steps) == 1 and step > 0 < least
            moved.append((key, Stretch(size, range(least, most + 1, step)) if is_free else None))
    keys = [key for key, _ in moved]
    return {key: stretch for key, stretch in moved if stretch and keys.count(key) == 1}


def cap_sizes(
    sizes: Sequence[Size], names: Collection[str], allows: Callable[[tuple[Size, ...]], object]
) -> tuple[Size, ...] | None:
    """Lower the named sizes to the highest common bound that is allowed, if any is."""

    def cap(bound: int) -> tuple[Size, ...]:
        return tuple(
            one._replace(value=max(min(one.value, bound), one.least)) if one.name in names else one
            for one in sizes
        )

    if allows(tuple(sizes)):
        return tuple(sizes)
    bounds = range(1, max((one.value for one in sizes), default=0) + 1)
    found = cap(bisect_left(bounds, True, key=lambda bound: not allows(cap(bound))))
    return found if allows(found) else None


def find_largest(instr: Instr, wanted: Mapping[str, int], names: Collection[str]) -> Instr | None:
    """The instance with the `wanted` sizes, of which the named ones give way where an `assume` demands it."""

    def make(sizes: tuple[Size, ...]) -> Instr | None:
        return instr.with_sizes({size.name: size.value for size in sizes})

    sizes = [size._replace(value=wanted.get(size.name, size.value)) for size in instr.sizes]
    found = cap_sizes(sizes, names, make)
    return None if found is None else make(found)


def fit_to_tile(instr: Instr, operand: Operand, shape: Sequence[int]) -> Instr:
    """The instance whose `operand` covers a compact tile in the fewest runs of whole rows, if one does."""
    if not instr.sizes:
        return instr
    stretches = find_stretches(instr, lambda one: dict(enumerate(one.operand(operand.name).shape)))
    wanted, left, values = [*[1] * len(operand.shape), *shape][-len(operand.shape) :], prod(shape), {}
    for axis in reversed(range(len(operand.shape))):
        extent = operand.shape[axis]
        if stretch := stretches.get(axis):
            is_rest = (axis == 0 and len(operand.shape) > 1) or left % wanted[axis]
            extent = stretch.find_divisor(left if is_rest else wanted[axis]) or stretch.extents[-1]
            values[stretch.size.name] = stretch.find_value(extent)
        left = max(left // extent, 1)
    fitted = instr.with_sizes(values)
    return fitted if fitted and (left == 1 or _has_whole_slots(fitted)) else instr


def list_samples(instr: Instr) -> list[Instr]:
    """The largest instance, the smallest, and one between them with odd and unlike sizes.

    Where the sizes can't all be largest at once, each is so in one more instance.
    """
    most = {size.name: size.most for size in instr.sizes}
    least = {size.name: size.least for size in instr.sizes}
    largest = find_largest(instr, most, most) or instr
    between = {
        size.name: min(max(((size.least + size.value) // 2 | 1) - 2 * number, size.least + 1), size.value)
        for number, size in enumerate(largest.sizes)
    }
    found = [largest, instr.with_sizes(least), instr.with_sizes(between)]
    if not instr.with_sizes(most):
        found += [find_largest(instr, least | {name: most[name]}, [name]) for name in most]
    return list(dict.fromkeys(filter(None, found)))


def name_instance(instr: Instr) -> str:
    """Its name with its sizes, as in `conv(2, 64)`."""
    return instr.name + f"({', '.join(str(size.value) for size in instr.sizes)})" * bool(instr.sizes)


def find_instance(instrs: Mapping[str, Instr], label: str) -> Instr | None:
    """The one that `name_instance` gave this label."""
    name, _, values = label.removesuffix(")").partition("(")
    if (instr := instrs.get(name)) is None or not values:
        return instr
    return instr.with_sizes(
        {size.name: int(n) for size, n in zip(instr.sizes, values.split(","), strict=False)}
    )


def computes_alike(instance: Instr, other: Instr) -> bool:
    """Whether two instances differ in no number of their `does` and `assume` but the extents."""

    def describe(instr: Instr) -> list[object]:
        return [*(one.value for one in instr.statements), *(one.assumed for one in instr.operands)]

    return describe(instance) == describe(other)


def _has_whole_slots(instr: Instr) -> bool:
    """Whether the tile after each of its tiles starts at a slot that its `emit` can count."""
    slots = (node for node in instr.nodes if isinstance(node, emit.Slot))
    return all(instr.operand(slot.operand).stored.bytes % slot.unit == 0 for slot in slots)
