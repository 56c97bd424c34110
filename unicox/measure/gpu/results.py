"""The lines of `results.txt`. Only those of a real GPU, and of the chip's kind, are ever read as results."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import hwdesc
from hwdesc.errors import Diagnostic, Location
from unicox.runtime import files

_DEVICE = re.compile(r"([A-Za-z0-9 ]{1,256});(\d{1,3}\.\d);(\d{1,6})")
_LINE = re.compile(
    r"([0-9a-f]{20})\t([^\t]*)\t(exact|wrong|failed|unbuilt)\t([^\t]*)\t([ -~]*)\t([0-9a-f]*)\tend"
)
_FAULT = re.compile(r"(\d{1,6}) (\d{1,12}) (\d{1,12})")
_LEAST_SECONDS, _MOST_SECONDS = 1e-9, 1e6


class Device(NamedTuple):
    name: str
    capability: str
    cores: int

    @property
    def machine(self) -> str:
        """What stores and datasets call it."""
        return f"cuda-{self.cores}-{self.name}"

    @staticmethod
    def parse(text: str, capability: str) -> "Device":
        """Raises `ValueError` for an emulation, and for a GPU of another capability."""
        if not (found := _DEVICE.fullmatch(text)):
            raise ValueError("this line names no GPU")
        if found[1] == "emulation":
            raise ValueError("this result comes from an emulation, whose times mean nothing")
        device = Device(" ".join(found[1].split()), found[2], int(found[3]))
        if device.capability != capability:
            raise ValueError(
                f"{device.name} has compute capability {found[2]}, and the chip has {capability}"
            )
        return device


@dataclass(frozen=True)
class Result:
    """One that ran to its end has `seconds`, a `sample` and perhaps a `fault`. Any other has an `error`."""

    seconds: float = 0
    sample: bytes = b""
    fault: tuple[int, int, int] | None = None
    error: str | None = None


@dataclass(frozen=True)
class Results:
    """They are known `by_digest` of the files that their programs were made of."""

    device: Device | None
    by_digest: dict[str, Result]

    @staticmethod
    def read(path: Path, capability: str) -> "Results":
        """A line that an interruption cut short is passed over. Of two for one program, the later holds."""
        device, found = None, {}
        lines = files.read(path).decode("ascii", "replace").splitlines() if path.exists() else []
        for number, line in enumerate(lines, 1):
            if not line.endswith("\tend"):
                continue
            try:
                if not (fields := _LINE.fullmatch(line)):
                    raise ValueError("this line is damaged")
                own = Device.parse(fields[2], capability)
                if own != (device := device or own):
                    raise ValueError(f"this result is of {own.name}, and those above are of {device.name}")
                found[fields[1]] = _parse_result(*fields.groups()[2:])
            except ValueError as error:
                hint = "delete the file, and run the candidates again on the chip's own GPU"
                raise hwdesc.Error(
                    Diagnostic(str(error), Location(str(path), number, 1), hint=hint)
                ) from None
        return Results(device, found)


def _parse_result(verdict: str, seconds: str, detail: str, sample: str) -> Result:
    if verdict in ("failed", "unbuilt"):
        return Result(error=("didn't compile: " if verdict == "unbuilt" else "") + detail.strip())
    fault = _FAULT.fullmatch(detail)
    if not _LEAST_SECONDS < float(seconds) < _MOST_SECONDS or bool(fault) != (verdict == "wrong"):
        raise ValueError("this line is damaged")
    return Result(
        float(seconds), bytes.fromhex(sample), fault and (int(fault[1]), int(fault[2]), int(fault[3]))
    )
