"""The highlighters know the language's own words. `--update-golden` rewrites the TextMate grammar."""

import json
import re
import tomllib
from importlib.metadata import EntryPoint
from pathlib import Path

from pygments import token

from hwdesc.editing import VOCABULARY, Role
from hwdesc.language import LIBRARY, keywords
from unicox.tools.editor.lexer import HwLexer

ROOT = Path(__file__).parents[4]
EXTENSION = ROOT / "editors/vscode"


def make_grammar():
    words = {role: f"(?:{'|'.join(own)})\\b" for role, own in VOCABULARY.items()}
    keyword, bodies, steps = "keyword.control", "|".join(keywords.BODIES), "|".join(keywords.BODIES["emit"])
    after_value = r'(?<=[\w)\]"])\s+'
    rules = [  # each a pattern, and the scopes of its groups; of two that match at one place, the first wins
        (r"(#.*)", "comment.line.number-sign"),
        (r'("[^"]*"?)', "string.quoted.double"),
        (r"^\s*(instr|cost|counter)\s+(\w+)", keyword, "entity.name.function"),
        (r"^\s*(chip|memory|target)\s+(\w+)", keyword, "entity.name.type"),
        (r"^\s*(param)\s+(\w+)", keyword, "variable.other.constant"),
        (rf"^\s*({bodies})\s+({steps})(?=\s+\w)", keyword, keyword),
        (rf"^\s*({words[Role.KEYWORD]})(?!\s*([:,\[)]|(\+|max|min)?=))", keyword),
        (rf"(?<=\")\s*(for)\s+({words[Role.CHOICE]})", keyword, "constant.language"),
        (rf"{after_value}({words[Role.MARK]})(?!\s*[\[:=])", keyword),
        (
            rf"(?:(?<=\d)|(?<=[A-Z)])\s)\s*({words[Role.UNIT]})(?=\s*([,)/@#]|$|{words[Role.MARK]}))",
            "keyword.other.unit",
        ),
        (r"(?<=/)\s*(cycle)\b", "keyword.other.unit"),
        (r"(@)\s*(\w+)", "keyword.operator", "entity.name.type"),
        (r"(\b(?:max|min)=|[-+*/<>=!&|^]+|\.\.)", "keyword.operator"),
        (
            rf"\b({words[Role.ATTRIBUTE]})\s*(=)\s*({words[Role.CHOICE]})?",
            "entity.other.attribute-name",
            "keyword.operator",
            "constant.language",
        ),
        (r"\b([A-Za-z_]\w*)(?=\s*:)", "variable.parameter"),
        (rf"\b({words[Role.TYPE]})", "storage.type"),
        (rf"\b({words[Role.FUNCTION]})(?=\s*\()", "support.function"),
        (r"\b([A-Za-z_]\w*(?:\.\w+)*)(?=\s*\()", "entity.name.function"),
        (r"\b(0x[0-9A-Fa-f]+|\d+(?:\.\d+)?(?:[eE][-+]?\d+)?)", "constant.numeric"),
    ]
    patterns = [
        {"match": match, "captures": {str(n): {"name": f"{scope}.hw"} for n, scope in enumerate(scopes, 1)}}
        for match, *scopes in rules
    ]
    origin = f"Written by {Path(__file__).relative_to(ROOT)}, with --update-golden."
    return {
        "comment": origin,
        "name": "hw",
        "scopeName": "source.hw",
        "fileTypes": ["hw"],
        "patterns": patterns,
    }


def test_the_textmate_grammar_is_current(golden):
    [declared] = json.loads((EXTENSION / "package.json").read_text())["contributes"]["grammars"]
    golden(EXTENSION / declared["path"], json.dumps(make_grammar(), indent=2) + "\n")


def test_the_keywords_are_those_of_the_grammar():
    grammar = re.sub(r"^//.*", "", (ROOT / "hwdesc/language/grammar.lark").read_text(), flags=re.MULTILINE)
    starts, marks = (set(re.findall(pattern, grammar)) for pattern in (r'"([a-z]+)"', r"/([a-z]+)\\b/"))
    assert starts | keywords.BODIES.keys() == {*VOCABULARY[Role.KEYWORD]}
    assert marks - {"const"} == {*VOCABULARY[Role.MARK]}  # `const` is a workload's


def test_the_entry_point_names_the_lexer():
    points = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    assert EntryPoint("hw", points["pygments.lexers"]["hw"], "").load() is HwLexer


def test_the_lexer_loses_no_character():
    for text in (LIBRARY / "chips/gemmini.hw").read_text(), 'instr é(("\n\t\0 #😀\n':
        assert "".join(piece for _, piece in HwLexer().get_tokens(text)) == text


def test_the_lexer_tells_a_keyword_from_an_operand_of_its_name():
    text = 'instr f(wait: i8[0x10] aligned 4 B)  # x\n    does wait[n] max= abs(B)\n    wait g("#")'
    kinds = [(piece, kind) for kind, piece in HwLexer().get_tokens(text) if kind is not token.Whitespace]
    assert [kind for piece, kind in kinds if piece == "wait"] == [token.Name, token.Name, token.Keyword]
    assert [kind for piece, kind in kinds if piece == "B"] == [token.Keyword.Pseudo, token.Name]
    expected = {
        "f": token.Name.Function,
        "i8": token.Keyword.Type,
        "0x10": token.Number,
        "aligned": token.Keyword,
        "# x": token.Comment.Single,
        "max=": token.Operator,
        "abs": token.Name.Builtin,
        '"#"': token.String.Double,
    }
    assert expected.items() <= dict(kinds).items()
