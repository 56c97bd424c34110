"""Reads a file and all that it uses, each once. The stages of one file are listed in `Reading.file`."""

import hashlib
import os
from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, get_args

from hwdesc.errors import Error, Location, suggest
from hwdesc.language import attributes, blocks, chips, instrs, limits, syntax
from hwdesc.language.namespace import Namespace
from hwdesc.language.report import Report, mistake
from hwdesc.language.text import read_bytes, read_text
from hwdesc.model.chip import Body, Source

LIBRARY = Path(__file__).resolve().parents[2] / "intrinsics"
SHELVES = (LIBRARY / "isa", LIBRARY / "chips")


class _File(NamedTuple):
    """`params` are the file's own, `changed` those that its first `use` overrode with another value."""

    names: Namespace
    params: set[str]
    changed: set[str]
    first_use: Location


class Reading:
    """The files of one description. `settings` override params in whichever file, and any `with`.

    `unsaved` holds an editor's contents of `.hw` files, by their real paths.
    """

    def __init__(
        self,
        report: Report,
        settings: Mapping[str, int] | None = None,
        unsaved: Mapping[str, bytes] | None = None,
    ) -> None:
        self.report = report
        self._settings = settings or {}
        self._unsaved = unsaved or {}
        self._files: dict[str, _File] = {}
        self._sources: dict[str, Source] = {}
        self._open: dict[str, str] = {}  # the files that are being read, outermost first, with their names

    def file(self, path: Path, overrides: Mapping[str, int], used_at: Location) -> Namespace:
        key, overrides = os.path.realpath(path), {**overrides, **self._settings}
        if key in self._files:
            return self._again(self._files[key], path, overrides, used_at)
        self._admit(key, path, used_at)
        declarations, syntax_errors = blocks.declarations(read_text(path, self._unsaved.get(key)))
        if syntax_errors:
            self.report.add(Error(*syntax_errors))
        file = _File(Namespace(self.report), set(), set(), used_at)
        self._open[key] = path.name
        self._uses_and_params(declarations, file, path, overrides)
        del self._open[key]
        self._instrs(declarations, file.names)
        self._machine(declarations, file.names)
        self._files[key] = file
        return file.names

    def _admit(self, key: str, path: Path, used_at: Location) -> None:
        if key in self._open:
            circle = [*self._open.values()][[*self._open].index(key) :]
            raise mistake(f"`use` goes in a circle: {' -> '.join([*circle, path.name])}", used_at)
        if len(self._open) > limits.USE_DEPTH:
            raise mistake(f"`use` nests more than {limits.USE_DEPTH} files deep", used_at)
        if len(self._files) + len(self._open) + len(self._sources) >= limits.FILES:
            raise mistake(f"the description has more than {limits.FILES} files", used_at)

    def _again(self, file: _File, path: Path, overrides: Mapping[str, int], used_at: Location) -> Namespace:
        values = file.names.params.values
        for name in sorted(file.changed | (file.params & overrides.keys())):
            if overrides.get(name) != values[name]:
                related = (f"here `{name}` is {values[name]}", file.first_use)
                raise mistake(f"`{path.name}` is used with two values of `{name}`", used_at, related=related)
        return file.names

    # `use` and `param`, in the order written

    def _uses_and_params(
        self,
        declarations: Sequence[syntax.Declaration],
        file: _File,
        path: Path,
        overrides: Mapping[str, int],
    ) -> None:
        names = file.names
        included: set[Namespace] = set()
        for declaration in declarations:
            match declaration:
                case syntax.Param():
                    self._param(declaration, file, overrides)
                case syntax.Use():
                    try:
                        self._use(declaration, names, path.parent, included)
                    except Error as error:
                        self.report.add(error)
                        names.complete = False
                case syntax.Broken(keyword) if keyword not in ("instr", "chip"):
                    names.complete = False

    def _param(self, node: syntax.Param, file: _File, overrides: Mapping[str, int]) -> None:
        name, location = node.name
        value = None
        with self.report.recovering():
            if file.names.scope.is_reserved(name):
                raise file.names.scope.refuse_name(node.name)
            default = file.names.scope.integer(node.value)
            value = overrides.get(name, default)
            if value != default:
                file.changed.add(name)
        file.params.add(name)
        file.names.params.define(name, value, location)

    def _use(self, node: syntax.Use, names: Namespace, folder: Path, included: set[Namespace]) -> None:
        path, location = _require_file(node.file, folder, self._unsaved), node.file.location
        key = os.path.realpath(path)
        if path.suffix == ".c":
            names.sources[key] = self._source(node, key, path)
            return
        if node.body:
            raise mistake("only a C file can be `for` the model or the device", node.body.location)
        overrides = attributes.read_attributes(node.overrides, attributes.integer, names.scope, self.report)
        used = self.file(path, overrides, location)
        if used not in included:
            included.add(used)
            names.include(used)
        params = self._files[key].params
        for name, _, _ in node.overrides:
            if name.text not in params:
                advice = f"`with` overrides only what `{path.name}` itself defines"
                self.report.add(used.scope.unknown("param", name, params, advice))

    def _source(self, node: syntax.Use, key: str, path: Path) -> Source:
        body, location = node.body and _body(node.body), node.file.location
        if node.overrides:
            raise mistake("a C file has no params to override", node.overrides[0].name.location)
        if key not in self._sources:
            self._admit(key, path, location)
            digest = hashlib.sha256(read_bytes(path, limits.C_FILE_BYTES, location)).hexdigest()
            self._sources[key] = Source(key, digest, location, body)
        if (first := self._sources[key]).body != body:
            hint = "a file without `for` serves both the model and the device"
            related = (f"here it is for {f'the {first.body}' if first.body else 'both'}", first.location)
            raise mistake(f"`{path.name}` is used for two purposes", location, hint, related=related)
        return first

    # The other declarations, in any order

    def _instrs(self, declarations: Sequence[syntax.Declaration], names: Namespace) -> None:
        sources = tuple(names.sources.values())
        for declaration in declarations:
            match declaration:
                case syntax.Instr(name):
                    names.placements |= {o.memory: None for o in declaration.operands if o.memory}
                    members = None
                    with self.report.recovering():
                        family = instrs.check_family(declaration, sources, names.scope, self.report)
                        members = {instr.name: chosen for instr, chosen in family}
                        for instr, _ in family:
                            names.instrs.define(instr.name, instr, name.location)
                    if not members and not any(isinstance(c, syntax.Each) for c in declaration.clauses):
                        names.instrs.define(name.text, None, name.location)
                    names.add_family(name.text, members)
                case syntax.Broken("instr", str(name)):
                    names.add_family(name, None)

    def _machine(self, declarations: Sequence[syntax.Declaration], names: Namespace) -> None:
        for declaration in declarations:
            if isinstance(declaration, syntax.Memory):
                chips.define_memory(declaration, names.memories, names.scope, self.report)
            elif isinstance(declaration, syntax.Counter):
                chips.define_counter(declaration, names, self.report)
        nodes = [declaration for declaration in declarations if isinstance(declaration, syntax.Chip)]
        for extra in nodes[1:]:
            related = ("the first is here", nodes[0].name.location)
            self.report.add(mistake("a file has only one `chip`", extra.name.location, related=related))
        if nodes:
            with self.report.recovering():
                names.chip = chips.check_chip(nodes[0], names, self.report)
            chips.hierarchy(names, self.report)


def _body(word: syntax.Name) -> Body:
    for body in get_args(Body):
        if word.text == body:
            return body
    raise mistake(f"a C file is for the `model` or the `device`, not `{word.text}`", word.location)


def find_file(name: str, folder: Path, unsaved: Container[str]) -> Path | None:
    """What `use` means by a name in a file of this folder."""
    paths = (place / name for place in (folder, *SHELVES))
    return next((path for path in paths if os.path.isfile(path) or os.path.realpath(path) in unsaved), None)


def _require_file(file: syntax.String, folder: Path, unsaved: Container[str]) -> Path:
    name, location = file
    if not name.isprintable() or Path(name).suffix not in (".hw", ".c"):
        hint = 'as in `use "x86.hw"`'
        raise mistake(f"`use` takes a `.hw` or a `.c` file, not {name!r}", location, hint)
    if found := find_file(name, folder, unsaved):
        return found
    nearby = [path.name for place in (folder, *SHELVES) for path in place.glob(f"*{Path(name).suffix}")]
    raise mistake(f"cannot find `{name}` beside this file or in the library", location, suggest(name, nearby))
