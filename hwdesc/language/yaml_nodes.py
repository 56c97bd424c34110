"""YAML as a tree of text, in which every node knows its place.

No scalar is interpreted, so `y`, `n` and `on` stay words. `hwdesc.language.workload_file` gives them meaning.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import yaml

from hwdesc.errors import Error, Location
from hwdesc.language import limits
from hwdesc.language.report import Report, mistake
from hwdesc.language.text import Text

_NO_BREAK_SPACE = re.compile("^[ -]*\u00a0|:\u00a0", re.MULTILINE)


class Scalar(NamedTuple):
    """`verbatim` is where the text starts, if it stands on one line of the file just as it reads."""

    text: str
    location: Location
    verbatim: Location | None

    def locate(self, offset: int) -> Location:
        start = self.verbatim
        return Location(start.file, start.line, start.column + offset, start.text) if start else self.location


class Sequence(NamedTuple):
    items: list["Node"]
    location: Location


class Mapping(NamedTuple):
    pairs: list[tuple["Node", "Node"]]
    location: Location


Node = Scalar | Sequence | Mapping


def compose(text: Text, report: Report) -> Node | None:
    """The file's one document, if it has any."""
    # YAML forbids tabs in indentation. One tab stands for a level, which is as wide as "- ".
    text = Text(text.content.expandtabs(2), text.file)
    try:
        return _Composer(text, report).document()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        location = text.locate(mark.index if mark else 0)
        start = error.context_mark
        context = (error.context, text.locate(start.index)) if error.context and start else None
        raise mistake(
            f"this is not YAML: {error.problem}", location, _hint(text, location), context
        ) from None
    except yaml.reader.ReaderError as error:
        message = f"YAML does not allow the character U+{error.character:04X}"
        raise mistake(message, text.locate(error.position)) from None
    except (ValueError, OverflowError):  # PyYAML lets these through, as for the escape "\UFFFFFFFF"
        raise mistake(
            "this is not YAML: an escape or a directive is out of range", Location(text.file)
        ) from None


def _hint(text: Text, location: Location) -> str | None:
    if location.text[location.column - 1 :].startswith("[") and location.column > 1:
        return 'inside `{...}` or `[...]`, text with brackets needs quotes, as in `{x: "u8[4, 8]"}`'
    if stray := _NO_BREAK_SPACE.search(text.content):
        return (
            f"line {text.locate(stray.end()).line} has a no-break space, which YAML doesn't take for a space"
        )
    return None


class _Composer:
    """PyYAML's own composer limits neither depth nor what aliases repeat."""

    def __init__(self, text: Text, report: Report) -> None:
        self.text = text
        self.report = report
        self.events: Iterator[yaml.Event] = yaml.parse(text.content, yaml.BaseLoader)
        self.anchors: dict[str, tuple[Node, int]] = {}
        self.characters = 0  # so far, with every alias written out

    def document(self) -> Node | None:
        root = None
        for event in self.events:
            if isinstance(event, yaml.NodeEvent):
                node = self.node(event, 1)
                if isinstance(node, Scalar) and not node.text:
                    continue
                if root is not None:
                    raise mistake("the file has a second YAML document", node.location, "remove the `---`")
                root = node
        return root

    def node(self, event: yaml.NodeEvent, depth: int) -> Node:
        assert event.start_mark and event.end_mark
        location = self.text.locate(event.start_mark.index)
        if isinstance(event, yaml.AliasEvent):
            return self.alias(event.anchor or "", location)
        if depth > limits.NESTING:
            raise mistake(f"collections nest more than {limits.NESTING} deep", location)
        before = self.characters
        self.characters += 1
        node: Node
        if isinstance(event, yaml.ScalarEvent):
            self.characters += len(event.value)
            start = self.text.content.rfind(event.value, event.start_mark.index, event.end_mark.index)
            is_verbatim = start >= 0 and "\n" not in event.value.rstrip()
            node = Scalar(event.value.rstrip(), location, self.text.locate(start) if is_verbatim else None)
        else:
            items = []
            while isinstance(inner := next(self.events), yaml.NodeEvent):
                items.append(self.node(inner, depth + 1))
            if isinstance(event, yaml.SequenceStartEvent):
                node = Sequence(items, location)
            else:
                node = Mapping(list(zip(items[::2], items[1::2], strict=True)), location)
        if event.anchor:
            self.anchors[event.anchor] = node, self.characters - before
        return node

    def alias(self, anchor: str, location: Location) -> Node:
        if anchor not in self.anchors:
            raise mistake(f"this alias needs an anchor `&{anchor}` whose value ends before it", location)
        node, characters = self.anchors[anchor]
        self.characters += characters
        self.report.expand(characters, location, "aliases")
        return node


def entries(node: Node, what: str, report: Report) -> dict[str, tuple[Scalar, Node]]:
    """A mapping's keys and values, by the text of the key. `what` says what the mapping should be."""
    if not isinstance(node, Mapping):
        raise unexpected(node, what)
    found: dict[str, tuple[Scalar, Node]] = {}
    for key, value in node.pairs:
        if not isinstance(key, Scalar):
            report.add(unexpected(key, "a name"))
        elif key.text in found:
            related = ("first given here", found[key.text][0].location)
            report.add(mistake(f"`{key.text}` is given twice", key.location, related=related))
        else:
            found[key.text] = key, value
    return found


def scalar(node: Node, what: str) -> Scalar:
    if not isinstance(node, Scalar) or not node.text:
        raise unexpected(node, what)
    return node


def unexpected(node: Node, what: str) -> Error:
    if isinstance(node, Scalar):
        found = repr(node.text[:40]) if node.text else "nothing"
    else:
        found = "a list" if isinstance(node, Sequence) else "a mapping"
    return mistake(f"expected {what}, found {found}", node.location)
