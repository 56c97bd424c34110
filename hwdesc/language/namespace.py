"""The names that a file defines, together with those of the files that it uses."""

from typing import Generic, NamedTuple, TypeVar

from hwdesc.errors import Location
from hwdesc.language import syntax
from hwdesc.language.report import Report, defined_twice
from hwdesc.language.scope import Scope
from hwdesc.model.chip import ChipDeclaration, Counter, Instr, Memory, Source
from hwdesc.model.dtypes import DType

_T = TypeVar("_T")
Members = dict[str, dict[str, int | DType]]  # of a family, with the values that `each` gave them


class DeclaredMemory(NamedTuple):
    """A memory, with the names after its `from` and its `base`, which are looked up once all is read."""

    memory: Memory
    source: syntax.Name | None
    symbol: syntax.Name | None


class Table(Generic[_T]):
    """Names of one kind, each defined once. A value is `None` where its definition has a mistake."""

    def __init__(self, noun: str, report: Report) -> None:
        self.noun = noun
        self.report = report
        self.values: dict[str, _T | None] = {}
        self.locations: dict[str, Location] = {}

    def define(self, name: str, value: _T | None, location: Location) -> None:
        if name in self.values:
            self.report.add(defined_twice(f"{self.noun} `{name}`", location, self.locations[name]))
        else:
            self.values[name], self.locations[name] = value, location

    def include(self, other: "Table[_T]") -> None:
        """Adds another table's names. A definition that arrives by two routes counts once."""
        for name, location in other.locations.items():
            if self.locations.get(name) is not location:
                self.define(name, other.values[name], location)

    @property
    def sound(self) -> dict[str, _T]:
        return {name: value for name, value in self.values.items() if value is not None}


class Namespace:
    """`families` gives the instructions that each `instr` block made, and `sources` the C files by path.
    `placements` are the names after `@`, which a file that uses this one may be the first to define.

    It is not `complete` if a line that might have defined more could not be read. `chip` and
    `chip_memories` are the file's own: a file that uses it gets neither.
    """

    def __init__(self, report: Report) -> None:
        self.params: Table[int] = Table("param", report)
        self.instrs: Table[Instr] = Table("instruction", report)
        self.memories: Table[DeclaredMemory] = Table("memory", report)
        self.counters: Table[Counter] = Table("counter", report)
        self.families: dict[str, Members | None] = {}
        self.sources: dict[str, Source] = {}
        self.placements: dict[syntax.Name, None] = {}
        self.complete = True
        self.chip: ChipDeclaration | None = None
        self.chip_memories: Table[DeclaredMemory] = Table("memory", report)

    @property
    def scope(self) -> Scope:
        return Scope(self.params.values, self.complete)

    def add_family(self, name: str, members: Members | None) -> None:
        """Blocks may share a name, as long as their members don't. `None` stands for one with a mistake."""
        if members is None:
            self.families[name] = None
        elif (known := self.families.setdefault(name, {})) is not None:
            known.update(members)

    def include(self, other: "Namespace") -> None:
        self.params.include(other.params)
        self.instrs.include(other.instrs)
        self.memories.include(other.memories)
        self.counters.include(other.counters)
        for name, members in other.families.items():
            self.add_family(name, members)
        self.sources |= other.sources
        self.placements |= other.placements
        self.complete &= other.complete
