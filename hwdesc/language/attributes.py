"""Reads `name = value` lists: quantities with their units, counts, words and target options."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from hwdesc.errors import Location, suggest
from hwdesc.language import limits, syntax
from hwdesc.language.report import Report, listed, mistake
from hwdesc.language.scope import Scope

Reader = Callable[[syntax.Attribute, Scope], Any]

_BYTES = {"B": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "TiB": 1 << 40}


@dataclass(frozen=True)
class Quantity:
    """A reader of positive amounts. `units` holds the worth of each in the model's own unit."""

    units: Mapping[str, float]
    example: str
    whole: bool = False
    joint: str = " = "

    def __call__(self, attribute: syntax.Attribute, scope: Scope) -> float:
        name, amount, unit = attribute.name.text, attribute.value, attribute.unit
        hint = f"as in `{name}{self.joint}{self.example}`"
        if isinstance(amount, syntax.String | list):
            raise mistake(f"`{name}` takes a number with a unit", attribute.name.location, hint)
        match amount, unit:
            case syntax.Binary("/", left, syntax.Name(per)), None if per not in scope.values:
                amount, unit = left, syntax.Name(f"/ {per}", amount.location)
        if unit is None:
            raise mistake(f"`{name}` needs a unit: {listed(self.units)}", amount.location, hint)
        if unit.text not in self.units:
            message = f"`{name}` is measured in {listed(self.units)}, not `{unit.text}`"
            raise mistake(message, unit.location, hint)
        value = scope.number(amount) * self.units[unit.text]
        if not 0 < value <= limits.MAGNITUDE:
            advice = "leave out what is unknown" if value <= 0 else None
            raise mistake(f"`{name}` must be above 0 and at most 2^63", amount.location, advice)
        if self.whole and value != int(value):
            raise mistake(f"`{name}` must be a whole number of bytes, but is {value}", amount.location)
        return int(value) if self.whole else float(value)


@dataclass(frozen=True)
class Choice:
    """A reader of one of a few words. `meanings` holds the value of each."""

    meanings: Mapping[str, bool]

    def __call__(self, attribute: syntax.Attribute, scope: Scope) -> bool:
        text, location = word(attribute, scope)
        if text not in self.meanings:
            verb = "is" if len(self.meanings) > 1 else "takes"
            raise mistake(f"`{attribute.name.text}` {verb} {listed(self.meanings)}, not `{text}`", location)
        return self.meanings[text]


SIZE = Quantity(_BYTES, "32 KiB", whole=True)
WIDTH = Quantity(_BYTES, "64 B", whole=True)
ALIGNMENT = Quantity(_BYTES, "32 B", whole=True, joint=" ")
ENCODED = Quantity(_BYTES, "(to_planes, 72 B)", whole=True, joint="")
BANDWIDTH = Quantity({f"{unit} / cycle": _BYTES[unit] for unit in ("B", "KiB")}, "64 B / cycle")
LATENCY = Quantity({"cycle": 1}, "4 cycle")
RATE = Quantity({"/ cycle": 1}, "2 / cycle")
TIMEOUT = Quantity({"s": 1}, "600 s")
CLOCK = Quantity({"Hz": 1, "kHz": 1e3, "MHz": 1e6, "GHz": 1e9}, "3.5 GHz")
_JOULES = {"fJ": 1e-15, "pJ": 1e-12, "nJ": 1e-9, "uJ": 1e-6}
ENERGY = Quantity(_JOULES, "0.2 pJ")
ENERGY_OF_A_BYTE = Quantity(_JOULES | {"pJ / B": _JOULES["pJ"]}, "0.2 pJ")
AREA = Quantity({"mm2": 1, "um2": 1e-6}, "0.1 mm2")


def integer(attribute: syntax.Attribute, scope: Scope) -> int:
    name, value, unit = attribute
    if unit or isinstance(value, syntax.String | list):
        raise mistake(f"`{name.text}` takes a whole number, with no unit", (unit or name).location)
    return scope.integer(value)


def count(attribute: syntax.Attribute, scope: Scope) -> int:
    if (value := integer(attribute, scope)) < 1:
        raise mistake(f"`{attribute.name.text}` must be at least 1", attribute.name.location)
    return value


def share(attribute: syntax.Attribute, scope: Scope) -> float:
    name, value, unit = attribute
    if unit or isinstance(value, syntax.String | list) or not 0 <= (number := scope.number(value)) <= 1:
        raise mistake(f"`{name.text}` takes a number from 0 to 1, with no unit", name.location)
    return float(number)


def word(attribute: syntax.Attribute, scope: Scope) -> syntax.Name:
    name, value, unit = attribute
    if unit or not isinstance(value, syntax.Name):
        raise mistake(f"`{name.text}` takes a name, with no quotes", name.location)
    return value


def option(attribute: syntax.Attribute, scope: Scope) -> str | int | tuple[str, ...]:
    match attribute.value:
        case syntax.String(text):
            return text
        case list(strings):
            return tuple(string.text for string in strings)
        case syntax.Name(text) as name if text not in scope.values:
            raise scope.unknown("param", name, scope.values, f'a string needs quotes: `"{text}"`')
    return integer(attribute, scope)


def read_attributes(
    attributes: tuple[syntax.Attribute, ...],
    readers: Mapping[str, Reader] | Reader,
    scope: Scope,
    report: Report,
) -> dict[str, Any]:
    """The values of those that have no mistake. With one reader in place of a table, any name will do."""
    values = {}
    seen: dict[str, Location] = {}
    for attribute in attributes:
        name, location = attribute.name
        with report.recovering():
            if seen.setdefault(name, location) is not location:
                raise mistake(f"`{name}` is given twice", location, related=("first given here", seen[name]))
            values[name] = (readers if callable(readers) else _reader(attribute.name, readers))(
                attribute, scope
            )
    return values


def _reader(name: syntax.Name, readers: Mapping[str, Reader]) -> Reader:
    if name.text not in readers:
        hint = suggest(name.text, [*readers]) or f"expected {listed(readers)}"
        raise mistake(f"unknown attribute `{name.text}`", name.location, hint)
    return readers[name.text]
