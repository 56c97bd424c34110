"""A folder of candidates, which has all that a machine with nvcc and a GPU needs to try them.

Each workload has a folder in it, with its exam, its plain kernel and its numbered candidates. A result names
the digest of those files, so it never counts for any other code.
"""

import hashlib
import logging
import re
import shutil
import subprocess
from dataclasses import dataclass
from functools import cached_property, lru_cache
from importlib import resources
from pathlib import Path

import hwdesc
from hwdesc.errors import Diagnostic
from hwdesc.model import Chip, Workload
from unicox.codegen.export import make_identifiers
from unicox.codegen.gpu import cuda
from unicox.codegen.gpu.build import Built
from unicox.codegen.header import format_type
from unicox.measure.gpu.exam import Exam
from unicox.measure.gpu.results import Results
from unicox.runtime import files
from unicox.schedule import keys

_KEY = "// Schedule: "
_LONGEST_NAME = 60

_log = logging.getLogger("unicox")


@dataclass(frozen=True)
class Source:
    """A candidate's `code` defines `candidate_start` and the rest, as `driver.cpp` declares them.

    `label` and `key` are one line each, and `libraries` are options for the linker.
    """

    label: str
    key: str
    code: str
    libraries: str = ""

    @staticmethod
    def from_kernel(built: Built, key: str) -> "Source":
        return Source(str(built.schedule or "plain code"), key, _format_code(built, "candidate"))


@dataclass(frozen=True)
class Folder:
    path: Path
    chip: Chip

    @cached_property
    def capability(self) -> str:
        """The compute capability of the chip's `arch`, as in `9.0`."""
        is_cuda, arch = self.chip.target.kind == "cuda", str(self.chip.target.options.get("arch"))
        if not (found := is_cuda and re.fullmatch(r"sm_(\d+)(\d)[a-z]?", arch)):
            raise hwdesc.Error(
                f"a folder of candidates serves a `cuda` target, which `{self.chip.name}` lacks"
            )
        return f"{found[1]}.{found[2]}"

    def prepare(self) -> None:
        """Make the folder, with its script and its driver. Other files than ours are never replaced."""
        script = _read_own("run.sh").replace(b"@CAPABILITY@", self.capability.encode())
        script = script.replace(b"@TARGET@", cuda.format_architecture(self.chip.target).encode())
        files.make_folder(self.path)
        with files.explain_refusal("read", self.path):
            is_empty = all(one.name.startswith(".unicox-") for one in self.path.iterdir())
        old = script if is_empty else files.read(self.script) if self.script.exists() else b""
        if not old.startswith(script[: script.index(b"unicox.")]):
            hint = "name a new folder, or an empty one"
            raise hwdesc.Error(Diagnostic(f"`{self.path}` is not a folder of candidates", hint=hint))
        if cuda.format_architecture(self.chip.target).encode() not in old:
            raise hwdesc.Error(
                f"the candidates in `{self.path}` are for another `arch` than `{self.chip.name}`'s"
            )
        files.replace(self.script, script)
        files.replace(self.path / "driver.cpp", _read_own("driver.cpp"))

    @property
    def script(self) -> Path:
        return self.path / "run.sh"

    def read_results(self) -> Results:
        return Results.read(self.path / "results.txt", self.capability)

    def list_candidates(self, workload: Workload) -> dict[str, Path]:
        """A workload's files, by their keys."""
        found = {}
        for path in sorted(self._locate(workload).glob("[0-9]*.cu")):
            _, key, *_ = *files.read(path).decode(errors="replace").split("\n", 2), ""
            found[key.removeprefix(_KEY)] = path
        return found

    def add(self, workload: Workload, sources: list[Source]) -> list[str]:
        """Write these candidates, in place of any with the same keys, and return their digests."""
        home, paths = self._locate(workload), self.list_candidates(workload)
        measured = self.read_results().by_digest
        before = {key: _digest(*self._read_shared(workload), files.read(path)) for key, path in paths.items()}
        files.make_folder(home)
        for name, contents in _make_shared(workload, self.chip).items():
            files.replace(home / name, contents)
        for source in sources:
            free = (
                path for number in range(len(paths) + 1) if not (path := home / f"{number:04}.cu").exists()
            )
            paths[source.key] = paths.get(source.key) or next(free)
            files.replace(paths[source.key], self._format(source))
        digests = [self.identify(workload, source) for source in sources]
        pairs = zip(sources, digests, strict=True)
        if any(before.get(source.key) in measured and own not in measured for source, own in pairs):
            _log.warning(
                f"the code or the description has changed, so results of `{workload.name}` are stale"
            )
        return digests

    def identify(self, workload: Workload, source: Source) -> str:
        """The digest that `run.sh` takes of a candidate's files."""
        return _digest(
            _read_own("driver.cpp"), *_make_shared(workload, self.chip).values(), self._format(source)
        )

    def clear(self) -> None:
        """Remove the candidates and their results. What has been built stays."""
        (self.path / "results.txt").unlink(missing_ok=True)
        for exam in list(self.path.glob("*/exam.bin")):
            shutil.rmtree(exam.parent)

    def run(self, *arguments: str) -> str:
        """Run the script on this machine, and return what it prints."""
        command = ["sh", str(self.script.absolute()), *arguments]
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
        if done.returncode:
            raise hwdesc.Error(done.stderr.strip().removeprefix("error: ") or "the GPU's trials were stopped")
        return done.stdout

    def _locate(self, workload: Workload) -> Path:
        [name] = make_identifiers([workload.name[:_LONGEST_NAME]])
        return self.path / f"{name}-{_digest(keys.encode_workload(workload).encode())[:8]}"

    def _read_shared(self, workload: Workload) -> list[bytes]:
        paths = self.path / "driver.cpp", *(self._locate(workload) / one for one in ("exam.bin", "plain.cu"))
        return [files.read(path) for path in paths if path.exists()]

    def _format(self, source: Source) -> bytes:
        lines = [f"// {source.label}", _KEY + source.key, f"// Description: {self._description}"]
        return "\n".join(
            [*lines, *[f"// Libraries: {source.libraries}"] * bool(source.libraries), source.code]
        ).encode()

    @cached_property
    def _description(self) -> str:
        return keys.digest_description(self.chip)


@lru_cache(maxsize=1)
def _make_shared(workload: Workload, chip: Chip) -> dict[str, bytes]:
    """The files that serve all of a workload's candidates."""
    plain = _format_code(Built(workload, chip), "plain")
    return {"exam.bin": Exam.draw(workload).contents, "plain.cu": plain.encode()}


def _format_code(built: Built, name: str) -> str:
    """The source that an export has, and then the functions by which the driver calls it."""
    workload, program = built.workload, built.program
    tensors = *workload.inputs, workload.output
    arrays = {one.name: f"({format_type(one.dtype)} *)arrays[{at}]" for at, one in enumerate(tensors)}
    const, others = ([arrays[one.name] for one in tensors if one.const == kind] for kind in (True, False))
    packed, scratch = (f"arrays[{len(tensors) + at}]" for at in range(2))
    calls = {"start": ("prepare", *const, packed), "call": ("run", packed, *others, scratch)}
    lines = [
        built.make_files(name, ".cu")[".cu"].decode(),
        f'extern "C" const size_t {name}_bytes[2] = {{{program.packed.size}, {program.arena.size}}};',
    ]
    for role, (function, *arguments) in calls.items():
        call = f"{name}_{function}({', '.join(arguments)}, 0)"
        lines.append(f'extern "C" int {name}_{role}(void **arrays) {{ return {call}; }}')
    return "\n".join([*lines, ""])


def _read_own(name: str) -> bytes:
    return (resources.files(__package__) / name).read_bytes()


def _digest(*contents: bytes) -> str:
    return hashlib.sha256(b"".join(contents)).hexdigest()[:20]
