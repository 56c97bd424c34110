"""The tables in `docs/command-line.md`, from the commands' own help. As a script, it rewrites them."""

import typer
from manual import DOCS, fill, format_table

from unicox.cli import app

PAGE = DOCS / "command-line.md"
ADVICE = "docs/command-line.md is out of date: run `python tests/support/command_table.py`"


def describe_command(name, command):
    arguments = (param.metavar for param in command.params if param.param_type_name == "argument")
    return f"`{' '.join([name, *arguments])}`", " ".join(command.help.split("\n\n")[0].split())


def describe_option(option):
    choices = "\\|".join(getattr(option.type, "choices", ()))
    usage = " ".join(filter(None, [option.opts[0], option.metavar or choices]))
    is_stated = option.default is not None and not option.is_flag
    return (
        f"`{usage}`",
        option.help + f" Default: {option.default}." * is_stated + " Required." * option.required,
    )


def page():
    commands, takers = typer.main.get_command(app).commands, {}
    for name, command in commands.items():
        for option in (param for param in command.params if param.param_type_name == "option"):
            takers.setdefault(describe_option(option), []).append(name)
    shared, own = [], []
    for (usage, meaning), names in takers.items():
        others = ", ".join(name for name in commands if name not in names)
        most = f"all but {others}" if others else "all"
        said = most if 2 * len(names) > len(commands) else ", ".join(names)
        (shared if len(names) > 1 else own).append((said, usage, meaning))
    return fill(
        PAGE.read_text(),
        commands=format_table(["Command", "Job"], (describe_command(*pair) for pair in commands.items())),
        shared=format_table(["Commands", "Option", "Meaning"], shared),
        own=format_table(["Command", "Option", "Meaning"], own),
    )


if __name__ == "__main__":
    PAGE.write_text(page())
