"""What an editor asks about `.hw` text. The protocol is left to `unicox.tools.editor`.

    formatting  the one style, with `layout` for blocks and clauses, and `spacing` within a line
    words       what each name of a line is there for, even if the line is half typed
    documents   a file's words, with their scopes, and its outline
    colouring   the kind of each piece of a text
    workspace   saved and unsaved files, and which uses which
    mistakes    those of a description, each placed in the file at hand
    navigation  from a name to its definitions, and back
    completion  what may stand at a place
    hovering    what was inferred about a name; the `vocabulary` explains the language's own words

Nothing here resolves a target, compiles C or starts a command.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
