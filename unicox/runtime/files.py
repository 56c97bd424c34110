"""Stored files: whole ones in and out, with the system's refusals as users' errors.

Their records share a version, and bounds on their numbers. msgspec takes any other number for damage.
"""

import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

import hwdesc

Count = Annotated[int, msgspec.Meta(gt=0, le=2**63 - 1)]
Amount = Annotated[float, msgspec.Meta(gt=1e-30, lt=1e30)]
Record = TypeVar("Record")


class _Stamp(msgspec.Struct):
    version: Any


def decode_versioned(text: str | bytes, kind: type[Record], version: int, subject: str) -> Record:
    """Another version is an `Error` about `subject`, whatever its fields. Damage is a `ValueError`."""
    if (found := msgspec.json.decode(text, type=_Stamp).version) != version:
        raise hwdesc.Error(f"{subject} has format version {found!r}; this unicox reads {version}")
    return msgspec.json.decode(text, type=kind)


@contextmanager
def explain_refusal(action: str, path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn the system's refusal of an action, such as `read`, into a user's error."""
    try:
        yield
    except (OSError, ValueError) as error:
        raise hwdesc.Error(f"can't {action} `{path}`: {getattr(error, 'strerror', None) or error}") from None


def read(path: str | os.PathLike[str]) -> bytes:
    with explain_refusal("read", path):
        return Path(path).read_bytes()


def replace(path: str | os.PathLike[str], *parts: bytes | memoryview) -> None:
    """Replaces an older file in one step, so that a failure leaves that one whole."""
    draft = Path(path).parent / f".unicox-{uuid.uuid4().hex}"
    try:
        with explain_refusal("write", path):
            is_stream = _is_stream(path)
            with (Path(path) if is_stream else draft).open("wb") as file:
                file.writelines(parts)
            if not is_stream:
                draft.replace(path)
    finally:
        if os.path.exists(draft):
            draft.unlink()


def make_folder(path: Path) -> None:
    with explain_refusal("make", path):
        path.mkdir(parents=True, exist_ok=True)


def check_writable(path: Path) -> None:
    """Raise now what writing the file would raise after the work. The file itself is left alone."""
    with explain_refusal("write", path):
        if not _is_stream(path):
            with suppress(FileNotFoundError):
                os.close(os.open(path, os.O_WRONLY))
            tempfile.TemporaryFile(dir=path.parent).close()


def _is_stream(path: str | os.PathLike[str]) -> bool:
    """Whether it is a device or a pipe, such as `/dev/null`, which must be written to and never replaced."""
    return Path(path).is_char_device() or Path(path).is_fifo()
