"""The words that start a line, by where it stands, and those that the grammar knows inside one.

The reader, the formatter, completion and the Pygments lexer take them from here.
"""

LINES = {
    "file": ("use", "param", "instr", "memory", "counter", "chip"),
    "instr": (
        *("each", "any", "needs", "assume", "does"),
        *("emit", "config", "wait", "enter", "leave", "threads"),
    ),
    "chip": ("target", "has", "memory", "cost", "counter", "compiler", "runner"),
}
# These clauses hold one line after their keyword, or several under it. Such a line may start with a word too.
BODIES = {"does": ("let",), **dict.fromkeys(("emit", "config", "wait", "enter", "leave"), ("let", "for"))}
MARKS = {"use": ("for", "with"), "instr": ("aligned", "encoded"), "each": ("in",), "for": ("in",)}

STARTS = tuple(dict.fromkeys(word for words in (*LINES.values(), *BODIES.values()) for word in words))
