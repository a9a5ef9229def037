"""Finds every command in a shell line, and refuses all syntax that is not listed here.

tree-sitter gives the structure. It splits words and skips white space a little differently from
bash, and a difference could hide a command; so the text of each command, and of each gap between
them, must also be of a form that bash is known to read the same way.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from .._base.rule import NEVER, Violation, shown

if TYPE_CHECKING:
    from tree_sitter import Language, Node

MAX_DEPTH = 16
# Operators count even in quotes. tree-sitter's recovery from errors is quadratic in their number.
MAX_OPERATORS = 2000

_CHAINS = {"program", "list", "pipeline", "subshell", "negated_command", "redirected_statement"}
_OPERATORS = {";", "&", "&&", "||", "|", "|&", "!", "(", ")", "$(", "<(", ">(", "`"}
# A command's text is matched with each substitution replaced by one of these control characters.
_SUBSTITUTIONS = {"command_substitution": b"\0", "process_substitution": b"\1"}
_IN_WORDS = {
    *("command_name", "word", "number", "concatenation", "brace_expression", "raw_string"),
    *("ansi_c_string", "string", "string_content", "simple_expansion", "expansion"),
    *("variable_name", "special_variable_name"),
}

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
_VARIABLE = r"\$(?:[\w?]|\{[A-Za-z_]\w*(?::?-[\w./-]*)?\})"
_DOLLAR = r"""\$(?![\w{(\[@*#?$!\x00\x01-]|\\\n)"""
_WORD = re.compile(
    rf"""(?!\#)(?:
        [^ \t\n\\'"`$;&|<>()] | \\[^\n\x00\x01] | {_VARIABLE} | {_DOLLAR}(?!['"])
        | '[^'\x00\x01]*'
        | \$'(?: [^'\\\x00\x01] | \\[nrt] )*+'  # Bash ends it where a shell without $'' does.
        | "(?: [^\\"`$\x01] | \\[^\x00\x01] | {_VARIABLE} | {_DOLLAR} )*+"
    )++""",
    re.VERBOSE | re.ASCII,
)
_BLANKS = re.compile(r"(?:\\\n)*[ \t](?:[ \t]|\\\n)*|\Z")
# A word that stands for itself: no variable, substitution, glob, brace or home folder.
_LITERAL = re.compile(r"""(?:[^\\'"$*?\[{~\x00\x01]|\\.|'[^']*'|"[^\\"$\x00]*")*+""")


class Command(NamedTuple):
    text: str
    # Each with its quotes removed. None for a word that the shell would expand.
    words: list[str | None]


def load_grammar() -> Language:
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


def commands(line: str, grammar: Language) -> list[Command]:
    """Raises Violation unless every command that `line` can run is known."""
    from tree_sitter import Parser

    if control := _CONTROL.search(line):
        raise Violation(f"{shown(line)} holds the control character {shown(control[0])}", NEVER)
    if sum(map(line.count, "|&;()<>`")) > MAX_OPERATORS:
        raise Violation(f"the line has over {MAX_OPERATORS:,} operators and brackets", NEVER)
    source = line.encode()
    # A parser has state, so threads cannot share one.
    root = Parser(grammar).parse(source).root_node
    if root.has_error:
        raise Violation(f"{shown(line)} cannot be read as a shell line", NEVER)
    return list(_chain(source, root, 0, len(source), 0))


def _chain(source: bytes, top: Node, start: int, end: int, depth: int) -> Iterator[Command]:
    """The commands of the whole line or of one substitution, which spans `start` to `end`."""
    nested = depth > 0
    previous = ""
    for node in _in_order(top):
        kind = node.type
        gap = source[start : node.start_byte].replace(b"\\\n", b"")
        start = node.end_byte
        if kind not in _OPERATORS and kind not in ("command", "comment"):
            raise _unlisted(source, node)
        text = source[node.start_byte : start]
        if (
            gap.strip(b" \t\n")
            or (kind in _OPERATORS and text.strip(b" \t") != kind.encode())
            or (kind == "command" and previous in ("command", ")") and b"\n" not in gap)
            or (previous == "!" and not gap)
            # Two opening brackets begin arithmetic, which runs what it finds in a subscript.
            or (kind == "(" and previous.endswith("(") and not gap)
            or (kind == "comment" and (nested or (previous and not gap) or b"\n" in text))
            or (kind == "comment" and source[start : start + 1] not in (b"", b"\n"))
        ):
            raise _unclear(source)
        depth += (kind == "(") - (kind == ")")
        if depth > MAX_DEPTH:
            raise Violation(f"the line is nested over {MAX_DEPTH} deep", NEVER)
        if kind == "command":
            yield from _command(source, node, depth)
        previous = kind
    if source[start:end].strip(b" \t\n"):
        raise _unclear(source)


def _in_order(top: Node) -> Iterator[Node]:
    pending = top.children[::-1]
    while pending:
        node = pending.pop()
        if node.type in _CHAINS:
            pending += node.children[::-1]
        else:
            yield node


def _command(source: bytes, command: Node, depth: int) -> Iterator[Command]:
    inner: list[Command] = []
    outline = b""
    start = command.start_byte
    pending = command.children[::-1]
    while pending:
        node = pending.pop()
        if node.type in _SUBSTITUTIONS:
            text = source[node.start_byte : node.end_byte].lstrip(b" \t")
            # Between backticks, bash looks for the end and unescapes before it reads any quote.
            if text.startswith(b"`") and re.search(rb"[`\\]", text[1:-1]):
                raise Violation(f"write $(...) for {shown(text.decode())}", NEVER)
            opening = node.end_byte - len(text)
            inner += _chain(source, node, node.start_byte, node.end_byte, depth + 1)
            outline += source[start:opening] + _SUBSTITUTIONS[node.type]
            start = node.end_byte
        elif node.type in _IN_WORDS:
            pending += node.children[::-1]
        elif node.is_named:
            raise _unlisted(source, node)
    outline += source[start : command.end_byte]
    yield Command(_text(source, command), _words(outline.decode(), source))
    yield from inner


def _words(outline: str, source: bytes) -> list[str | None]:
    words = []
    start = 0
    while start < len(outline):
        word = _WORD.match(outline, start)
        blanks = word and _BLANKS.match(outline, word.end())
        if not word or not blanks:
            raise _unclear(source)
        words.append(shlex.split(word[0])[0] if _LITERAL.fullmatch(word[0]) else None)
        start = blanks.end()
    return words


def _text(source: bytes, node: Node) -> str:
    return source[node.start_byte : node.end_byte].decode()


def _unlisted(source: bytes, node: Node) -> Violation:
    if node.type.endswith("_redirect"):
        what = "a redirection"
    elif node.type.startswith("variable_assignment") or node.type == "declaration_command":
        what = "an assignment"
    else:
        what = f"shell syntax ({node.type.replace('_', ' ')})"
    return Violation(f"{shown(_text(source, node))} is {what}, which is not allowed", NEVER)


def _unclear(source: bytes) -> Violation:
    return Violation(
        f"{shown(source.decode())} has an expansion, quoting or spacing that cannot be checked; "
        "use plain words, quotes, $NAME and $(...)",
        NEVER,
    )
