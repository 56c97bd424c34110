"""Rewrites a user's source file in place, so that its permissions, its owner and all links to it stay."""

import os
import tempfile
from pathlib import Path
from typing import BinaryIO

import hwdesc
from unicox.runtime.files import explain_refusal


def rewrite(path: Path, contents: bytes) -> None:
    """A copy lies beside the file until it is whole again, and a failed write is undone."""
    with explain_refusal("write", path), path.open("r+b", buffering=0) as file:
        old = file.read()
        copy = _keep_copy(path.resolve(), old)
        try:
            _overwrite(file, contents)
        except BaseException:
            _restore(file, old, copy)
            raise
        copy.unlink()


def _keep_copy(path: Path, contents: bytes) -> Path:
    descriptor, name = tempfile.mkstemp(".old", ".unicox-", path.parent)
    try:
        with open(descriptor, "wb", buffering=0) as file:
            _overwrite(file, contents)
    except BaseException:
        os.unlink(name)
        raise
    return Path(name)


def _restore(file: BinaryIO, old: bytes, copy: Path) -> None:
    try:
        _overwrite(file, old)
    except OSError as error:
        raise hwdesc.Error(
            f"can't write `{file.name}`: {error.strerror}; its old text is in `{copy}`"
        ) from None
    copy.unlink()


def _overwrite(file: BinaryIO, contents: bytes) -> None:
    """The file is cut short only afterwards, so the old text can always return to the room that it had."""
    file.seek(0)
    while file.tell() < len(contents):
        file.write(contents[file.tell() :])
    file.truncate()
    os.fsync(file.fileno())
