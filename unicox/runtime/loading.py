"""Opens a saved kernel or model."""

import os

import msgspec

from unicox.runtime import saved
from unicox.runtime.kernel import Kernel, check_machine
from unicox.runtime.network import Network


def load(path: str | os.PathLike[str]) -> Kernel | Network:
    """A saved kernel or model. Its code runs with this process's rights, so load only files you trust."""
    (code, about, _), *_ = parts = saved.read(path)
    check_machine(code)
    if isinstance(about, saved.Outcome):
        return Kernel(code, **msgspec.structs.asdict(about))
    return Network(tuple(parts))
