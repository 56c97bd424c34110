"""`unicox lsp`: the language server."""

from importlib.util import find_spec
from typing import Annotated

import typer

from hwdesc.errors import Diagnostic
from unicox.cli import output


def lsp(
    stdio: Annotated[
        bool, typer.Option("--stdio", hidden=True, help="It changes nothing; some editors pass it.")
    ] = True,
) -> None:
    """Run the language server for .hw files.

    An editor starts it, and talks to it on standard input and output. It never runs a description's C or
    its commands.
    """
    with output.report_errors(as_json=False):
        if not find_spec("pygls"):
            hint = "install it with `pip install 'unicox[lsp]'`"
            raise output.BadCall(Diagnostic("the language server needs the package pygls", hint=hint))
    from unicox.tools.editor.server import serve

    serve()
