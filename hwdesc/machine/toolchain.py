"""Compiles the C files that a description uses, and links them into libraries.

Nothing here runs what it builds. The compiler is `$CC` or `cc`, or Debian's cross compiler for another
architecture; no C++ compiler is needed.
"""

import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from hwdesc.errors import Diagnostic, Error, Location
from hwdesc.machine import targets
from hwdesc.model import emit
from hwdesc.model.chip import Body, Counter, Instr, Source, Target, Tools

Caller = Instr | Counter

COMPILE = ("-x", "c", "-O2", "-fPIC")
LINK = ("-shared", "-Wl,-Bsymbolic")  # calls stay in the library, whatever else the process has loaded

_INCLUDE = re.compile(rb'#[ \t]*include[ \t]*"([^"\n]+)"')
_LINES_QUOTED = 12
_DEBIAN_TRIPLES = {  # by LLVM's name, the architectures for which Debian has a cross compiler
    "aarch64": "aarch64-linux-gnu",
    "arm": "arm-linux-gnueabihf",
    "i386": "i686-linux-gnu",
    "mips": "mips-linux-gnu",
    "mips64": "mips64-linux-gnuabi64",
    "mips64el": "mips64el-linux-gnuabi64",
    "mipsel": "mipsel-linux-gnu",
    "powerpc": "powerpc-linux-gnu",
    "powerpc64": "powerpc64-linux-gnu",
    "powerpc64le": "powerpc64le-linux-gnu",
    "riscv64": "riscv64-linux-gnu",
    "s390x": "s390x-linux-gnu",
    "sparcv9": "sparc64-linux-gnu",
    "thumb": "arm-linux-gnueabihf",
    "x86_64": "x86_64-linux-gnu",
}


def objects(instrs: Iterable[Caller], target: Target, body: Body = "model") -> list[Path]:
    """An object file for each C file that the instructions use, compiled once in a process."""
    listed = list(instrs)
    if body == "model" and (driver := find_unmodelled(listed)):
        message = f"`{Path(driver.path).name}` is for the device, and no C model can run in its place here"
        raise Error(Diagnostic(message, driver.location, 'add one, as in `use "model.c" for model`'))
    made = [_compile(source, target) for source in sources(listed, body)]
    if made:
        _check_calls(tuple(listed), target, body, tuple(made))
    return made


def link(
    module: Any, instrs: Iterable[Caller], target: Target, path: Path | str, body: Body = "model"
) -> None:
    """Write a built TVM module as a shared library that has its own copies of the C functions."""
    addons = objects(instrs, target, body)

    def create(output: str, inputs: Sequence[str], **_: object) -> None:
        run(target, [*LINK, "-o", output, *inputs, *addons, "-lm"], f"can't write `{path}`")

    create.object_format = "o"  # type: ignore[attr-defined]
    module.export_library(os.path.abspath(path), fcompile=create)


def library(instrs: Iterable[Caller], target: Target, aliases: Mapping[str, str]) -> Path:
    """Link the C files alone as a shared library. It exports only `aliases`, under their new names."""
    addons = objects(instrs, target)
    folder = Path(tempfile.mkdtemp(dir=_scratch_folder().name))
    (folder / "symbols").write_text(version_script(aliases.values()))
    renamed = [f"-Wl,--defsym={alias}={name}" for name, alias in aliases.items()]
    hidden = ["-Xlinker", f"--version-script={folder / 'symbols'}"]
    run(target, [*LINK, "-o", folder / "c.so", *addons, *renamed, *hidden, "-lm"], "can't link the C files")
    return folder / "c.so"


def version_script(shown: Iterable[str]) -> str:
    return f"{{ global: {'; '.join(shown)}; local: *; }};"


def all_sources(instrs: Iterable[Caller]) -> list[Source]:
    """The distinct C files of these instructions, of both bodies."""
    return list(dict.fromkeys(source for instr in instrs for source in instr.sources))


def sources(instrs: Iterable[Caller], body: Body = "model") -> list[Source]:
    """The C files of one body. On the device, an `asm` needs nothing of its model."""
    calling = (one for one in instrs if c_calls(one, body) or one.symbols or not c_calls(one))
    return select_body(all_sources(calling), body)


def select_body(found: Sequence[Source], body: Body) -> list[Source]:
    """Where only the other body has files of its own, that stands for both."""
    if all(source.body != body for source in found):
        return list(found)
    return [source for source in found if source.body in (None, body)]


def has_model(caller: Caller) -> bool:
    return any(source.body == "model" for source in caller.sources)


def find_unmodelled(instrs: Iterable[Caller]) -> Source | None:
    """A driver for which there is no model. It must never run on this machine, which lacks the device."""
    return next((source for source in sources(instrs) if source.body == "device"), None)


def c_calls(instr: Caller, body: Body = "model") -> list[emit.Call]:
    """In the model, an `asm` that names a function is a call of that."""
    models = [replace(call, kind="c", name=call.model) for call in instr.calls if call.model]
    return [call for call in instr.calls if call.kind == "c"] + models * (body == "model")


def read(source: Source) -> bytes:
    """A C file's bytes, which must be those that the description was checked with."""
    try:
        content = Path(source.path).read_bytes()
    except OSError as error:
        raise Error(Diagnostic(f"can't read `{source.path}`: {error.strerror}", source.location)) from None
    if hashlib.sha256(content).hexdigest() != source.digest:
        message = f"`{source.path}` has changed since it was read"
        raise Error(Diagnostic(message, source.location, "load the description again"))
    return content


def with_headers(used: Iterable[Source]) -> tuple[list[str], dict[str, bytes]]:
    """The names of the C files, and the bytes of each file and of each local header that it includes.

    Names are relative to the folder that holds them all.
    """
    found = {os.path.abspath(source.path): read(source) for source in used}
    roots, waiting = list(found), list(found)
    while waiting:
        path = waiting.pop()
        for name in _INCLUDE.findall(found[path]):
            header = os.path.normpath(os.path.join(os.path.dirname(path), os.fsdecode(name)))
            if header not in found and os.path.isfile(header):
                found[header] = Path(header).read_bytes()
                waiting.append(header)
    folder = os.path.commonpath([os.path.dirname(path) for path in found])
    relative = {path: os.path.relpath(path, folder) for path in found}
    return [relative[path] for path in roots], {relative[path]: content for path, content in found.items()}


def digest_named_files(tools: Tools) -> dict[str, str]:
    """The SHA-256 of each file that an argument names by a relative path, alone or as in `-Tboard.ld`."""
    names = (re.sub(r"^-\w", "", argument) for tool in tools.listed for argument in tool.arguments)
    paths = {name: os.path.join(tools.folder, name) for name in names if not os.path.isabs(name)}
    readable = {
        name: path for name, path in paths.items() if os.path.isfile(path) and os.access(path, os.R_OK)
    }
    return {name: hashlib.sha256(Path(path).read_bytes()).hexdigest() for name, path in readable.items()}


def is_native(target: Target) -> bool:
    return targets.architecture(target) == platform.machine()


def compiler(target: Target) -> list[str]:
    """The command that compiles C for a target."""
    if is_native(target):
        return shlex.split(os.environ.get("CC") or "cc")
    return [f"{_gnu_triple(target)}-gcc"]


def missing(target: Target) -> str | None:
    """What to install, if the target's C compiler isn't there."""
    command = compiler(target)[0]
    if shutil.which(command):
        return None
    if is_native(target):
        return "Debian's `gcc`"
    if targets.architecture(target) in _DEBIAN_TRIPLES:
        return f"Debian's `gcc-{_gnu_triple(target).replace('_', '-')}`"
    return f"a C compiler under the name `{command}`"


def run(target: Target, arguments: Sequence[str | Path], failure: str, at: Location | None = None) -> None:
    """Run the target's compiler. If it fails, the error is `failure` with the first of its complaints."""
    if tool := missing(target):
        message = f"{failure}: there is no C compiler `{compiler(target)[0]}`"
        raise Error(Diagnostic(message, at, f"install {tool}"))
    command = [*compiler(target), *map(str, arguments)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode:
        complaints = done.stderr.splitlines()[:_LINES_QUOTED]
        raise Error(Diagnostic("\n    ".join([f"{failure}:", *complaints]), at))


def _gnu_triple(target: Target) -> str:
    architecture = targets.architecture(target)
    if architecture is None:
        raise Error(f"C can't be compiled for a `{target.kind}` target")
    triple = _DEBIAN_TRIPLES.get(architecture, f"{architecture}-linux-gnu")
    has_soft_floats = str(target.options["mtriple"]).endswith("gnueabi")
    return triple.removesuffix("hf") if has_soft_floats else triple


@cache
def _scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """The folder for object files, which is removed when the process ends."""
    return tempfile.TemporaryDirectory(prefix="hwdesc-")


_objects: dict[tuple[str, ...], Path] = {}


def _compile(source: Source, target: Target) -> Path:
    key = (source.path, source.digest, *compiler(target))  # the path decides which headers it finds
    if key not in _objects:
        read(source)
        path = Path(tempfile.mkdtemp(dir=_scratch_folder().name)) / f"{Path(source.path).stem}.o"
        arguments = [*COMPILE, "-c", os.path.abspath(source.path), "-o", str(path)]
        run(target, arguments, f"`{Path(source.path).name}` doesn't compile", source.location)
        _objects[key] = path
    return _objects[key]


@cache
def _check_calls(instrs: tuple[Caller, ...], target: Target, body: Body, made: tuple[Path, ...]) -> None:
    """Link the C files once as a test, since in a kernel an undefined function would only crash."""
    used = sources(instrs, body)
    calls = {call.name: call for instr in instrs for call in (*c_calls(instr, body), *instr.symbols)}
    trial = [*LINK, "-Wl,--no-undefined", "-o", f"{_scratch_folder().name}/trial.so", *map(str, made), "-lm"]

    def defines(names: Iterable[str]) -> bool:
        try:
            run(target, [*trial, *(f"-Wl,--defsym=called_{name}={name}" for name in names)], "")
        except Error:
            return False
        return True

    if defines(calls):
        return
    files = ", ".join(f"`{Path(source.path).name}`" for source in used)
    run(target, trial, f"can't link {files}", used[-1].location)
    hint = "a function that a description calls must not be `static`"
    undefined = (call for call in calls.values() if not defines([call.name]))
    raise Error(*(Diagnostic(f"`{c.name}` is not defined in {files}", c.location, hint) for c in undefined))
