"""The `unicox` program: one module for each command, listed here.

Every command's module is imported on every call, so they leave NumPy, Rich and TVM until they run.
"""

import gc
import io
import sys
from importlib import import_module
from typing import Annotated

import typer

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_COMMANDS = (
    *("new", "list", "check", "format", "lsp", "show", "features", "match", "verify", "probe"),
    *("estimate", "explore", "tune", "compile", "report", "export"),
    *("collect", "train", "evaluate", "transfer", "select"),
)
for command in _COMMANDS:
    name = "library" if command == "list" else command  # of its module, and of the function in that
    app.command(command)(getattr(import_module(f"{__name__}.{name}"), name))


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"unicox {version('unicox')}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Describe an accelerator once; get its TVM intrinsics, a detector, features and tuned kernels.

    The exit status is 0 on success, 1 for a mistake in a file or a failed check, and 2 for a mistake on
    the command line.
    """


def main() -> None:
    gc.freeze()  # the modules stay to the end, so no collection need walk them, nor the one at exit
    gc.set_threshold(20_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # users' names may not fit the locale's encoding
    app(prog_name="unicox")
