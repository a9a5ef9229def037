"""Splits SQL into tokens, refusing text that a database might split in another way."""

from __future__ import annotations

import re

from sqlglot import Dialect
from sqlglot.tokenizer_core import Token, TokenType

from .._base.rule import NEVER, Violation, shown

MAX_DEPTH = 24

# Databases disagree on nested comments, on a carriage return in one, and on `--x`; MySQL runs
# what is in `/*! */`; and sqlglot skips a template's `{# #}`.
_GAP = r"(?:[ \t\r\n]|--{}[^\r\n]*+(?:\r?\n|\Z)|/\*(?![!+]|M!)(?:(?!/\*|\*/).)*+\*/)*+"
_GAPS = {
    "sqlite": re.compile(_GAP.format(""), re.DOTALL),
    "postgres": re.compile(_GAP.format(""), re.DOTALL),
    "mysql": re.compile(_GAP.format(r"(?=[ \t\r\n]|\Z)"), re.DOTALL),
}
_PLAIN = r"""(?:[^'"`\\#{}\s]|[ \t\r\n])+"""
_QUOTED = r"""[nNxXbB]?'(?:[^']|'')*+'|"(?:[^"]|"")*+\""""
_BACKTICKED = r"`(?:[^`]|``)*+`"
# A server's settings decide whether a backslash escapes a quote, so that pair is refused.
_ESCAPING = r"""[nNxXbBeE]?'(?:[^'\\]|\\[^']|'')*+'|"(?:[^"\\]|\\[^"]|"")*+\""""
_TOKENS = {
    "sqlite": re.compile(rf"{_QUOTED}|{_BACKTICKED}|\[[^\]]*\]|(?!\[){_PLAIN}"),
    "postgres": re.compile(
        rf"{_QUOTED}|{_ESCAPING}|\$\$(?:(?!\$\$).)*+\$\$|#[>-]*|\$|(?!.*\$){_PLAIN}", re.DOTALL
    ),
    "mysql": re.compile(rf"{_ESCAPING}|{_BACKTICKED}|{_PLAIN}"),
}
# What must not stand at the start of a token.
_TRAPS = {
    # `:name(...)` is one parameter, whatever quotes stand in the brackets.
    "sqlite": re.compile(r"(?!::\w)[:@$][\w$:\x80-\U0010ffff]{0,128}+[(\w$:\x80-\U0010ffff]"),
    # A dollar quote with a tag, and an escaping string that is joined to the word before it.
    "postgres": re.compile(r"\$[^0-9$]|(?<=\w)\$|(?<=[eE])'"),
    "mysql": re.compile(r"\$(?![0-9]++(?![\w$\x80-\U0010ffff]))"),
}
# To a database `#--` is `#` and a comment, where sqlglot finds the operators `#-` and `-`.
_COMMENT_IN_OPERATOR = re.compile(r"""[^'"`$\[]*?(?:--|/\*)""")
_OPENINGS = {
    *(TokenType.SELECT, TokenType.WITH, TokenType.VALUES, TokenType.L_PAREN),
    *(TokenType.INSERT, TokenType.UPDATE, TokenType.DELETE),
}
_NESTING = {
    **dict.fromkeys((TokenType.L_PAREN, TokenType.L_BRACKET), 1),
    **dict.fromkeys((TokenType.R_PAREN, TokenType.R_BRACKET), -1),
}


def tokenize(text: str, dialect: str) -> list[Token]:
    """The tokens of one statement, without its semicolon."""
    tokens = Dialect.get_or_raise(dialect).tokenize(text)
    kinds = [token.token_type for token in tokens]
    while kinds and kinds[-1] == TokenType.SEMICOLON:
        kinds.pop()
    if not kinds or kinds[0] not in _OPENINGS:
        raise Violation(f"{shown(text)} is not a SELECT, INSERT, UPDATE or DELETE", NEVER)
    if TokenType.SEMICOLON in kinds:
        raise Violation(f"{shown(text)} is more than one statement", NEVER)
    end = depth = 0
    previous = ""
    for token in tokens:
        spelt = text[token.start : token.end + 1]
        if token.start < end or not _GAPS[dialect].fullmatch(text, end, token.start):
            raise _ambiguous(text[end : token.start].strip(" "))
        if (
            not _TOKENS[dialect].fullmatch(spelt)
            or _TRAPS[dialect].match(text, token.start)
            or _COMMENT_IN_OPERATOR.match(text, token.start, token.end + 2)
            # PostgreSQL joins two strings, and reads the second by the first one's rules.
            or (dialect == "postgres" and previous.endswith("'") and spelt.startswith("'"))
        ):
            raise _ambiguous(text[token.start : token.end + 20])
        depth += _NESTING.get(token.token_type, 0)
        if depth > MAX_DEPTH:
            raise Violation(f"the statement is nested over {MAX_DEPTH} deep", NEVER)
        end, previous = token.end + 1, spelt
        # sqlglot reads directives in comments. This one makes it keep each call as it was written.
        token.comments = ["sqlglot.anonymous"] if token.token_type == TokenType.R_PAREN else []
    if not _GAPS[dialect].fullmatch(text, end):
        raise _ambiguous(text[end:].strip(" "))
    return tokens[: len(kinds)]


def _ambiguous(part: str) -> Violation:
    return Violation(
        f"a database may read the comment, quoting or spacing in {shown(part)} in another way; "
        "use plain comments, and write a quote in a string as ''",
        NEVER,
    )
