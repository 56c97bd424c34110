"""The files that `unicox new` copies: a description and a C model for each kind of unit, and workloads."""

from importlib.resources import files
from typing import Literal

Kind = Literal["tile", "vector", "scratchpad", "convolution"]
SUFFIXES = ".hw", ".c", ".yaml"


def read_starter(kind: Kind, stem: str) -> list[str]:
    """Return the text for each of `SUFFIXES`. The description uses its C file under the name `stem`."""
    names = f"{kind}.hw", f"{kind}.c", "layers.yaml"
    description, *rest = ((files(__name__) / name).read_text(encoding="utf-8") for name in names)
    return [description.replace(f'"{kind}.c"', f'"{stem}.c"'), *rest]
