"""Checks the files that a command will write, before it starts on its work."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from hwdesc.errors import Diagnostic
from unicox.cli.output import BadCall, blame_call
from unicox.codegen import export
from unicox.runtime import files

if TYPE_CHECKING:
    from hwdesc.model import Chip
    from unicox.measure.sites import Site

_FORMATS = {
    "source code": ".c .cc .cpp .cu .cxx .h .hpp .py .rs",
    "assembly or IR": ".asm .bc .ll .ptx .s",
    "an object file or a program": ".a .cubin .dll .dylib .elf .exe .hex .lib .o .obj .wasm",
    "a shared library": ".so",
    "a description or a workload": ".hw .yaml .yml",
    "another tool's model": ".onnx .ort .tflite",
    "a cost model's weights": ".safetensors",
    "a store": ".db .sqlite",
    "an archive": ".gz .tar .tgz .zip",
    "text": ".csv .htm .html .md .txt",
}


def check_suffix(path: Path, own: str, contents: str) -> None:
    """Refuse a suffix that belongs to another format. An unknown suffix is fine."""
    suffix = path.suffix.lower()
    promised = [meaning for meaning, suffixes in _FORMATS.items() if suffix in suffixes.split()]
    if promised and suffix != own:
        message = f"`{path}` is a name for {promised[0]}, but this command writes {contents}"
        raise BadCall(Diagnostic(message, hint=f"name it `{path.with_suffix(own)}`"))


def check_file(path: Path) -> None:
    with blame_call():
        files.check_writable(path)


def check_export(path: Path) -> None:
    """Check the code's path, and that of the header beside it."""
    with blame_call():
        files.check_writable(path.with_suffix(".h"))
        export.check_ours(path)


def prepare_folder(folder: Path, names: Iterable[str]) -> None:
    """Make the folder, in which files of these names must be writable."""
    with blame_call():
        files.make_folder(folder)
    for name in names:
        check_file(folder / name)


def open_candidates(chip: "Chip", folder: Path) -> "Site":
    from unicox.tuner import gpu

    with blame_call():
        return gpu.open_folder(chip, folder)


def prepare_weights(path: Path) -> None:
    check_suffix(path, ".safetensors", "a cost model's weights")
    prepare_folder(path.parent, [path.name])


def check_distinct(path: Path, other: Path, role: str) -> None:
    """Refuse to write over a file that the command uses, or is about to make."""
    is_same = os.path.exists(path) and os.path.exists(other) and path.samefile(other)
    if is_same or os.path.realpath(path) == os.path.realpath(other):
        raise BadCall(f"the output `{path}` is the {role} itself; choose another name")


def write_text(path: Path, text: str) -> None:
    with blame_call(), files.explain_refusal("write", path):
        path.write_text(text, encoding="utf-8")
