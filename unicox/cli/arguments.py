"""Arguments that several commands take, and loading what they name."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import hwdesc
from hwdesc.errors import Diagnostic, suggest
from unicox import suites
from unicox.cli.output import BadCall, blame_call

if TYPE_CHECKING:
    from unicox.cost.models import Analytical, Learned
    from unicox.learn.dataset import Task

_CHIP = "The chip: a name from `unicox list`, a .hw file, or `host` for this machine."
STORE_HELP = "The database of measurements. The default is in your cache folder."

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of a table.")]
Chip = Annotated[str, typer.Option("--hw", metavar="CHIP", help=_CHIP)]
OneChip = Annotated[str, typer.Argument(metavar="CHIP", help=_CHIP)]
Chips = Annotated[list[str], typer.Argument(metavar="CHIP...", help=_CHIP)]
Workloads = Annotated[
    str, typer.Argument(metavar="WORKLOADS", help=f"A YAML file, or a suite: {', '.join(suites.names())}.")
]
Subject = Annotated[
    str,
    typer.Argument(
        metavar="WORKLOADS",
        help=f"A YAML file, an `.onnx` or `.tflite` model, or a suite: {', '.join(suites.names())}.",
    ),
]
Threads = Annotated[int, typer.Option(min=1, metavar="N", help="How many threads the code may use.")]
Vary = Annotated[
    list[str] | None,
    typer.Option(
        "--vary",
        metavar="PARAM=A,B",
        help="The values to try for a `param` of the description. May be repeated.",
    ),
]
Only = Annotated[
    list[str] | None, typer.Option("--only", metavar="NAME", help="Take only this workload. May be repeated.")
]
Dims = Annotated[
    list[str] | None,
    typer.Option("--dim", metavar="NAME=SIZE", help="Fix a dynamic dimension of the model. May be repeated."),
]
Store = Annotated[
    Path | None,
    typer.Option(metavar="PATH", dir_okay=False, help=STORE_HELP),
]
Candidates = Annotated[
    Path | None,
    typer.Option(
        metavar="FOLDER",
        file_okay=False,
        help="For a GPU in another machine: write the next trials into this folder, and read their results.",
    ),
]
Model = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="The cost model: residual (the default), analytical, attention, mamba, trees or a weights file.",
    ),
]
Datasets = Annotated[
    list[Path],
    typer.Argument(metavar="DATASET...", help="A folder that `collect` wrote, or a file from one."),
]
Weights = Annotated[
    Path, typer.Option("-o", "--output", metavar="FILE", dir_okay=False, help="The weights file to write.")
]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, metavar="N", help="The seed of all random choices.")]


def load_chip(name_or_path: str) -> "hwdesc.Chip":
    with blame_call(unless=os.path.isfile(name_or_path)):
        return hwdesc.load(name_or_path)


def parse_dim_lists(dims: Sequence[str]) -> dict[str, list[int]]:
    sizes: dict[str, list[int]] = {}
    for given in dims:
        name, _, listed = given.rpartition("=")
        if not name or not re.fullmatch(r"\d{1,18}(, ?\d{1,18})*", listed, re.ASCII):
            raise BadCall(f"--dim takes NAME=SIZE, with a size of 0 or more, not `{given}`")
        own = [*dict.fromkeys(map(int, listed.split(",")))]
        if sizes.setdefault(name, own) != own:
            raise BadCall(f"--dim gives `{name}` two sizes; `compile` takes several as in {name}=1,16")
    return sizes


def parse_dims(dims: Sequence[str], taker: str = "this command") -> dict[str, int]:
    """One size for each dimension."""
    lists = parse_dim_lists(dims)
    if several := [name for name, own in lists.items() if len(own) > 1]:
        raise BadCall(f"{taker} takes one size for `{several[0]}`; only `compile -o FILE.so` takes several")
    return {name: size for name, [size] in lists.items()}


def parse_vary(given: Sequence[str]) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    for text in given:
        if not re.fullmatch(r"\w+=-?\d{1,18}(, ?-?\d{1,18})*", text, re.ASCII):
            raise BadCall(f"--vary takes a param and whole numbers, as in DIM=8,16,32, not `{text}`")
        name, _, values = text.partition("=")
        if name in found:
            raise BadCall(f"--vary has `{name}` twice")
        found[name] = [*dict.fromkeys(map(int, values.split(",")))]
    return found


def load_model(name_or_path: str) -> "Learned | Analytical":
    from unicox.cost import models

    with blame_call(unless=os.path.isfile(name_or_path)):
        return models.load_model(name_or_path)


def load_dataset(paths: Sequence[Path]) -> "list[Task]":
    from unicox.learn import dataset

    if absent := [path for path in paths if not os.path.exists(path)]:
        raise BadCall(f"there is no dataset `{absent[0]}`")
    return dataset.load_dataset(paths)


def split_tasks(tasks: "Sequence[Task]", networks: Collection[str]) -> "tuple[list[Task], list[Task]]":
    """The tasks to train on, and those of these networks."""
    from unicox.learn import scoring

    for name in networks:
        require(name, sorted({task.network for task in tasks}), "the dataset has no network")
    return scoring.split_tasks(tasks, networks)


def load_workloads(name_or_path: str, only: Sequence[str] | None) -> "list[hwdesc.Workload]":
    with blame_call():
        path = suites.find(name_or_path)
    workloads = hwdesc.load_workloads(path)
    for name in only or ():
        require(name, workloads, f"`{name_or_path}` has no workload")
    return [workload for name, workload in workloads.items() if not only or name in only]


def find_subject(
    name_or_path: str, only: Sequence[str] | None, dims: Sequence[str] | None
) -> "list[hwdesc.Workload] | str":
    """Workloads, or the path of a model."""
    from unicox.estimator import subjects

    if not subjects.is_model(name_or_path):
        if dims:
            raise BadCall("--dim is for a model, since YAML workloads have fixed shapes")
        return load_workloads(name_or_path, only)
    if only:
        raise BadCall("--only needs YAML workloads, since a model is estimated as a whole")
    if not os.path.isfile(name_or_path):
        raise BadCall(f"there is no file `{name_or_path}`")
    return name_or_path


def load_networks(names_or_paths: Sequence[str]) -> "dict[str, list[hwdesc.Workload]]":
    """Each file's workloads, under its stem."""
    given: dict[str, str] = {}
    for name in names_or_paths:
        if (other := given.setdefault(Path(name).stem, name)) != name:
            raise BadCall(f"`{other}` and `{name}` would both name the network `{Path(name).stem}`")
    return {network: load_workloads(name, None) for network, name in given.items()}


def require(name: str, choices: Collection[str], complaint: str) -> None:
    if name not in choices:
        hint = suggest(name, list(choices)) or f"it has {', '.join(choices) or 'none'}"
        raise BadCall(Diagnostic(f"{complaint} `{name}`", hint=hint))
