"""Reads YAML, and so JSON, keeping where each key stands.

The tree is built from the parser's events. PyYAML's own composer recurses without a bound, which
crashes the C version, and its resolver reads `no`, `007`, `1:30` and dates as something else.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from .._base.errors import PolicyError, Problem
from .._base.policy import Keys, Source
from .._base.shape import quoted
from .document import TOO_DEEP, limit_exceeded
from .problems import Problems

Position = tuple[int, int]

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WORDS = {
    spelling: value
    for word, value in {"true": True, "false": False, "null": None, "~": None}.items()
    for spelling in (word, word.title(), word.upper())
}
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_JSON_ESCAPE = re.compile(r"\\\\|\\u(d[89ab][0-9a-f]{2})\\u(d[c-f][0-9a-f]{2})", re.IGNORECASE)
_NOT_YAML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]")
# What a word processor or a web page leaves at the edge of a word.
_STRAY_SPACE = re.compile(r"^[\s\u200b\u2060\ufeff]|[\s\u200b\u2060\ufeff]$")
_CURLY = re.compile(r"[\u201c\u201e][^\u201d]*[\u201c\u201d]|\u2018[^\u2019]*\u2019")
_NEEDS_QUOTES = re.compile(r"[*@][^\s,\]}]*")
_MOST_REPAIRS = 20
# Each repair parses the whole text again, so the characters parsed again are limited too.
_MOST_REREAD = 500_000


class _Node(NamedTuple):
    # A scalar's text, a list of nodes, or a dict of (the key's position, node).
    content: Any
    position: Position
    plain: bool = False
    height: int = 0
    values: int = 1
    characters: int = 0


def parse(text: str, file: str) -> tuple[Any, Problems, dict[Keys, Position]]:
    """Returns the document's value, its problems, and the line and column of each key."""
    text = _as_yaml(text, file)
    repairs: list[Problem] = []
    while True:
        composer = _Composer(text, file)
        try:
            root = composer.document()
            break
        except yaml.MarkedYAMLError as error:
            # After a word that only lacks its quotes, the rest of the file can still be checked.
            lines = text.split("\n")
            repair = _add_quotes(error, lines, file)
            if repair is None or len(repairs) >= min(_MOST_REPAIRS, _MOST_REREAD // len(text)):
                last = repair or _syntax_problem(error, lines, file)
                raise PolicyError([*repairs, *composer.problems, last]) from None
            repairs.append(repair)
            text = "\n".join(lines)
    positions: dict[Keys, Position] = {(): root.position}
    problems = Problems(Source(file, positions))
    problems.found += repairs + composer.problems
    return _expand(root, (), positions, problems), problems, positions


def _as_yaml(text: str, file: str) -> str:
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if stray := _NOT_YAML.search(text):
        line = text.count("\n", 0, stray.start()) + 1
        column = stray.start() - text.rfind("\n", 0, stray.start())
        message = f"the control character U+{ord(stray[0]):04X} is not allowed"
        raise PolicyError([Problem(file, line, column, message, "Delete it.")])
    if not re.match(r'\s*\{\s*"', text):
        return text

    # YAML reads JSON except for tabs as indentation, and characters escaped as surrogate pairs.
    def join_pair(match: re.Match[str]) -> str:
        return bytes.fromhex(match[1] + match[2]).decode("utf-16-be") if match[1] else match[0]

    return _JSON_ESCAPE.sub(join_pair, text.replace("\t", " "))


def _add_quotes(error: yaml.MarkedYAMLError, lines: list[str], file: str) -> Problem | None:
    mark = error.context_mark or error.problem_mark
    if mark is None or mark.line >= len(lines) or not isinstance(error, yaml.scanner.ScannerError):
        return None
    line = lines[mark.line]
    if not (word := _NEEDS_QUOTES.match(line, mark.column)):
        return None
    escaped = word[0].replace("'", "''")
    lines[mark.line] = f"{line[: word.start()]}'{escaped}'{line[word.end() :]}"
    return Problem(
        file,
        mark.line + 1,
        mark.column + 1,
        f"{quoted(word[0])} needs quotes: "
        + ("YAML reads a leading * as an alias" if word[0][0] == "*" else "YAML reserves @"),
        f'Write "{word[0][:80]}".',
    )


def _syntax_problem(error: yaml.MarkedYAMLError, lines: list[str], file: str) -> Problem:
    mark = error.problem_mark
    line, column = (mark.line, mark.column) if mark else (0, 0)
    written = lines[line] if line < len(lines) else ""
    indent = written[: len(written) - len(written.lstrip())]
    context = error.context or ""
    message = f"invalid YAML: {error.problem}"
    if context and error.context_mark and error.context_mark.line != line:
        message += f", {context} that starts on line {error.context_mark.line + 1}"
    if "\t" in indent:
        message, hint = "a tab indents this line", "Indent with spaces."
    elif indent.strip(" "):
        message, hint = "a no-break or wide space indents this line", "Indent with plain spaces."
    elif spaced := _first_line(lines, line, r".*?:[\u00a0\u3000]"):
        line, column = spaced - 1, 0
        message, hint = "a no-break or wide space follows the colon", "Use a plain space."
    elif written.lstrip().startswith("```"):
        message, hint = "a Markdown fence is not YAML", "Remove the lines with ```."
    elif commented := _first_line(lines, line, r"\s*/[/*]"):
        line, column = commented - 1, 0
        message, hint = "a comment starts with #, not with /", "Remove it, or start it with #."
    elif written[column : column + 1] == "{" and written[column - 1 : column] == "$":
        hint = 'Inside brackets, write "${NAME}" in quotes.'
    elif "nesting" in message:  # The scanner reads ahead, so it may meet its own limit first.
        message, hint = TOO_DEEP
    elif "escape" in message or "hex" in message:
        hint = "Put text that has backslashes in 'single quotes'."
    elif "flow" in context or "quoted" in context:
        hint = "Close each bracket and quote, and quote text that holds any of , [ ] { }."
    else:
        hint = "Check the indentation, and quote text that holds ': ' or starts with a symbol."
    return Problem(file, line + 1, column + 1, message, hint)


def _first_line(lines: list[str], noticed: int, pattern: str) -> int | None:
    """Finds a matching line near `noticed`, since the parser often reports an error late."""
    nearby = range(max(noticed - 2, 0), min(noticed + 1, len(lines)))
    return next((index + 1 for index in nearby if re.match(pattern, lines[index])), None)


class _Composer:
    """Builds the tree of nodes. An alias shares its anchor's, so sizes are known unexpanded."""

    def __init__(self, text: str, file: str) -> None:
        self._events: Iterator[Any] = yaml.parse(text, _LOADER)
        self._file = file
        self._anchors: dict[str, _Node] = {}
        self.problems: list[Problem] = []

    def document(self) -> _Node:
        roots = [
            node
            for event in self._events
            if isinstance(event, yaml.NodeEvent) and not _blank(node := self._node(event, 0))
        ]
        if not roots:
            self._report((1, 1), "the policy is empty", "Draft one with `bitjang init`.")
            raise PolicyError(self.problems)
        if len(roots) > 1:
            self._report(roots[1].position, "a second document", "Remove the `---` above it.")
        return roots[0]

    def _report(self, position: Position, message: str, suggestion: str) -> None:
        self.problems.append(Problem(self._file, *position, message, suggestion))

    def _check_size(self, position: Position, depth: int, values: int, characters: int) -> None:
        if passed := limit_exceeded(depth, values, characters):
            self._report(position, *passed)
            raise PolicyError(self.problems)

    def _node(self, event: Any, depth: int) -> _Node:
        position = (event.start_mark.line + 1, event.start_mark.column + 1)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor in self._anchors:
                return self._anchors[event.anchor]
            self._report(
                position,
                f"*{event.anchor} is an alias, but no anchor &{event.anchor} ends before it",
                f'Define the anchor above, or write "*{event.anchor}" in quotes if it is text.',
            )
            return _Node(f"*{event.anchor}", position)
        if event.tag is not None:
            self._report(
                position,
                "YAML tags are not supported",
                "Remove the tag, or put text that starts with ! in quotes.",
            )
        if isinstance(event, yaml.ScalarEvent):
            node = _Node(event.value, position, not event.style, characters=len(event.value))
            if node.plain and not event.value.isascii():
                self._check_typography(node)
        else:
            node = self._collection(position, depth, isinstance(event, yaml.MappingStartEvent))
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _check_typography(self, node: _Node) -> None:
        """Refuses stray spaces and curly quotes, with which an `except` would exclude nothing."""
        if stray := _STRAY_SPACE.search(node.content):
            message = f"the invisible character U+{ord(stray[0]):04X} is part of this text"
            self._report(node.position, message, "Delete it, or use a plain space.")
        elif _CURLY.fullmatch(node.content):
            self._report(node.position, "YAML does not read curly quotes", 'Use "straight" ones.')

    def _collection(self, position: Position, depth: int, is_mapping: bool) -> _Node:
        self._check_size(position, depth, 0, 0)
        children = []
        height, values, characters = 0, 1, 0
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            child = self._node(event, depth + 1)
            children.append(child)
            if child.plain and not is_mapping and event.end_mark.line > event.start_mark.line:
                self._report(
                    child.position,
                    "this entry runs on into the next line, and YAML joins the two",
                    "Align the dashes, or add the missing comma. If it is one text, quote it.",
                )
            height = max(height, child.height + 1)
            values += child.values
            characters += child.characters
            self._check_size(position, depth + height, values, characters)
        content = self._pairs(children) if is_mapping else children
        return _Node(content, position, False, height, values, characters)

    def _pairs(self, children: list[_Node]) -> dict[str, tuple[Position, _Node]]:
        pairs: dict[str, tuple[Position, _Node]] = {}
        merges: list[_Node] = []
        merged = False
        for key, value in zip(children[::2], children[1::2], strict=True):
            if not isinstance(key.content, str):
                self._report(key.position, "a key must be text", "Put it in quotes.")
            elif key.content == "<<" and key.plain:
                if merged:
                    self._report(key.position, "duplicate key '<<'", "Write <<: [*first, *second].")
                merged = True
                merges += value.content if isinstance(value.content, list) else [value]
            elif key.content in pairs:
                (line, _), _ = pairs[key.content]
                self._report(
                    key.position,
                    f"duplicate key {quoted(key.content)}, first on line {line}",
                    "Keep one, or join the two.",
                )
            else:
                pairs[key.content] = (key.position, value)
        for each in merges:
            if isinstance(each.content, dict):
                pairs |= {key: pair for key, pair in each.content.items() if key not in pairs}
            else:
                self._report(each.position, "<< merges only mappings", "Write <<: *anchor.")
        return pairs


def _blank(node: _Node) -> bool:
    return node.plain and not node.content


def _expand(node: _Node, keys: Keys, positions: dict[Keys, Position], problems: Problems) -> Any:
    if isinstance(node.content, dict):
        mapping = {}
        for key, (position, child) in node.content.items():
            if keys or not key.startswith("x-"):
                positions[*keys, key] = position
                mapping[key] = _expand(child, (*keys, key), positions, problems)
        return mapping
    if isinstance(node.content, list):
        items = []
        for index, child in enumerate(node.content):
            positions[*keys, index] = child.position
            items.append(_expand(child, (*keys, index), positions, problems))
        return items
    if _blank(node):
        problems.blank.add(keys)
        return None
    return _scalar(node.content) if node.plain else node.content


def _scalar(text: str) -> Any:
    """Reads unquoted text. It is a number only if JSON would read it as one."""
    if text in _WORDS:
        return _WORDS[text]
    if not (number := _NUMBER.fullmatch(text)):
        return text
    if not (number[1] or number[2]):
        return int(text)
    return float(text) if math.isfinite(float(text)) else text
