"""What an editor asks about `.hw` text, with no protocol: `unicox.tools.editor` speaks that.

    formatting  the one style, with `layout` for blocks and clauses, and `spacing` within a line
    words       what each name is there for, even in a half-typed line
    workspace   open and saved files, their `use`s, and the way from a name to its definition and back
    mistakes    those of a description, placed in one of its files
    completion  what may stand at a place
    hovering    what was inferred about a name, with the `glossary` for the language's own

Nothing here resolves a target, compiles C or starts a command.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
