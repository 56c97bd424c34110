"""The functions of an exported program that its user calls, and the header that declares them.

Beside an object file, the header defines them inline, with the hook that its threads need. A C file has them.
"""

import os
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from typing import NamedTuple

from hwdesc.model import Chip, Source, hierarchy
from unicox.codegen.header import Header, format_type, link_as_c
from unicox.runtime.program import LINE, Program, Step

_WIDTH = 106


class _Entry(NamedTuple):
    role: str
    parameters: list[str]
    steps: Sequence[Step]
    after: list[str]


@dataclass(frozen=True)
class Host:
    """A program that prepares nothing is a network, whose weights lie beside its code."""

    name: str
    program: Program
    chip: Chip
    is_source: bool

    @property
    def weight_section(self) -> str | None:
        memory = hierarchy.weight_memory(self.chip)
        return memory.section if memory else None

    @property
    def weights(self) -> str:
        """The symbol of all weights in an object file."""
        return f"{self.name}_weights"

    @cached_property
    def weight_arrays(self) -> dict[str, str]:
        """The name of each weight in a C file, where it is an array of its own type."""
        names = self.program.packed.offsets if self.is_source and not self.program.prepare else ()
        return {name: f"ux_weights_{number}" for number, name in enumerate(names)}

    def name_function(self, step: str) -> str:
        """It takes a pointer to each tensor. In an object file it returns 0."""
        return f"ux_{step}" if self.is_source else f"{self.name}_{step}_code"

    def format_header(self, requirements: Sequence[str], sources: Sequence[Source]) -> str:
        program = self.program
        is_modelled = any(source.body == "model" for source in sources)
        needs = [
            *[f"Needs of the processor: {' '.join(requirements)}"] * bool(requirements),
            f"Threads: {program.threads}{', if compiled with -fopenmp' * (program.threads > 1)}",
            *["Its device serves one thread at a time, so calls must not overlap."] * program.exclusive,
            *["No C file is for the device, so the model stands in for it."] * is_modelled,
            f"Link with: {' '.join([*(_defuse(os.path.abspath(source.path)) for source in sources), '-lm'])}",
        ]
        sizes = {"packed": program.packed.size} if program.prepare else {}
        hooks = ["threads.h"] * (program.threads > 1 and not self.is_source) + ["heap.h"] * self._allocates
        body = [*(self._declare_entries() if self.is_source else self._declare_steps()), ""]
        body += [] if self.is_source else self.define_entries()
        body += [line for entry in self._entries for line in self._wrap(entry)] if program.prepare else []
        texts = [(files(__package__) / hook).read_text() for hook in hooks]
        if (memory := hierarchy.arena_memory(self.chip)) and memory.section:
            texts.insert(0, f'#define {self.name}_ARENA_SECTION "{memory.section}"\n')
        return self._header.format(
            self._explain(), needs, sizes | {"arena": program.arena.size}, [*texts, *link_as_c(body)]
        )

    def define_entries(self) -> list[str]:
        lines = [*self._declare_entries(), ""] if self.is_source else []
        for entry in self._entries:
            calls = [
                f"{self.name_function(s.name)}({', '.join(self._list_arguments(s))})" for s in entry.steps
            ]
            body = [f"{call};" if self.is_source else f"if ({call}) return -1;" for call in calls]
            if self.program.threads > 1 and not self.is_source:
                body.insert(0, f"unicox_connect({self.program.threads});")
            body += [*entry.after, "return 0;"]
            used = set(re.findall(r"\w+", " ".join(body)))
            unused = [f"(void){name};" for name in _list_names(entry.parameters) if name not in used]
            opening = f"{'static inline ' * (not self.is_source)}{self._format_signature(entry)} {{"
            lines += [opening, *(f"  {line}" for line in (*unused, *body)), "}", ""]
        return lines

    @cached_property
    def _header(self) -> Header:
        return Header(self.name, self.program, "packed" if self.program.prepare else self.weights, "arena")

    @property
    def _allocates(self) -> bool:
        return bool(self.program.prepare and self.program.arena.offsets)

    @cached_property
    def _entries(self) -> list[_Entry]:
        """What a kernel's run needs of the const tensors lies in one block, whatever its schedule."""
        header, program = self._header, self.program
        const, others = header.declare_arrays(const=True), header.declare_arrays(const=False)
        if not program.prepare:
            flags = ((format_type(program.tensors[one].dtype), header.locate(one)) for one in program.checks)
            checks = [f"if (*(const {t} *)({at})) return {code};" for code, (t, at) in enumerate(flags, 1)]
            return [_Entry("run", ["void *arena", *others], program.run, checks)]
        copy = "memcpy" if self.is_source else "__builtin_memcpy"
        copies = [
            f"{copy}((char *)packed + {offset}, {header.variables[name]}, {program.tensors[name].bytes});"
            for name, offset in program.packed.offsets.items()
            if name in program.inputs
        ]
        return [
            _Entry("prepare_in", ["void *arena", *const, "void *packed"], program.prepare, copies),
            _Entry("run_in", ["void *arena", "const void *packed", *others], program.run, []),
        ]

    def _explain(self) -> list[str]:
        name, program, variables = self.name, self.program, self._header.variables
        length = "" if self.is_source else " or the vector length is not the one needed"
        arena = f"an arena of {name}_ARENA_BYTES bytes that start at a multiple of {LINE}"
        if program.prepare:
            usage = (
                f"{name}_prepare packs the const tensors, once, into {name}_PACKED_BYTES bytes that start at "
                f"a multiple of {LINE}. {name}_run computes the output. Both take scratch memory from the "
                f"heap. {name}_prepare_in and {name}_run_in need no heap: they work in {arena}. Calls that "
                f"overlap in time each need their own. The result is 0, or -1 if the heap runs out{length}."
            )
        else:
            usage = (
                f"{name}_run computes the outputs. It works in {arena}. Runs that overlap in time each need "
                f"their own. The result is 0{length.replace(' or', ', or -1 if')}."
            )
        return [
            *textwrap.wrap(usage, _WIDTH, break_long_words=False),
            *(f"It is {code} if {_defuse(text)}." for code, text in enumerate(program.checks.values(), 1)),
            "Arrays are row-major, and an output overlaps no other array.",
            *["Only these may be the same array, which is then updated in place:"] * bool(program.updates),
            *(f"  {variables[new]} and {variables[old]}" for new, old in program.updates.items()),
        ]

    def _format_signature(self, entry: _Entry) -> str:
        return f"int {self.name}_{entry.role}({', '.join(entry.parameters)})"

    def _declare_entries(self) -> list[str]:
        return [f"{self._format_signature(entry)};" for entry in self._entries]

    def _declare_steps(self) -> list[str]:
        arities = {self.name_function(step.name): len(step.parameters) for step in self.program.steps}
        steps = [
            f"int {symbol}({', '.join(['const void *'] * n) or 'void'});" for symbol, n in arities.items()
        ]
        return steps + [f"extern const uint8_t {self.weights}[];"] * (not self.program.prepare)

    def _list_arguments(self, step: Step) -> list[str]:
        """A step in C takes pointers of its own types, which a `void *` converts to."""
        if not self.is_source:
            return self._header.list_arguments(step)
        arguments = []
        for name, address in zip(step.parameters, self._header.list_arguments(step), strict=True):
            if name in self.program.arena.offsets:
                address = f"UX_AT(arena, {self.program.arena.offsets[name]})"
            elif name in self.weight_arrays:
                address = self.weight_arrays[name]
            elif address not in self._header.variables.values():
                address = f"UX_AT(packed, {self.program.packed.offsets[name]})"
            arguments.append(address)
        return arguments

    def _wrap(self, entry: _Entry) -> list[str]:
        """A kernel's function that finds an arena by itself."""
        parameters = entry.parameters[1:]
        role, arguments = entry.role.removesuffix("_in"), ", ".join(_list_names(parameters))
        opening = f"static inline int {self.name}_{role}({', '.join(parameters)}) {{"
        if not any(name in self.program.arena.offsets for step in entry.steps for name in step.writes):
            return [opening, f"  return {self.name}_{entry.role}(0, {arguments});", "}", ""]
        return [
            "#ifdef UNICOX_ALLOCATE",
            opening,
            f"  char *room = (char *)UNICOX_ALLOCATE({self.name}_ARENA_BYTES + {LINE});",
            "  if (!room) return -1;",
            f"  int status = {self.name}_{entry.role}(room + -(uintptr_t)room % {LINE}, {arguments});",
            "  UNICOX_RELEASE(room);",
            "  return status;",
            "}",
            "#endif",
            "",
        ]


def _list_names(parameters: Sequence[str]) -> list[str]:
    return [parameter.rpartition("*")[2] for parameter in parameters]


def _defuse(text: str) -> str:
    """The user's text, without the characters that could end a comment."""
    return re.sub(r"[^\w ./+`-]", "_", text)
