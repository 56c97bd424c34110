"""Serves editors: the language `server`, the Pygments `lexer`, and `rewriting` for `unicox format`.

What they say about a text comes from `hwdesc.editing`.
"""
