"""Finds every command in a shell line, and the syntax that the line uses.

tree-sitter splits words and ends here-documents a little differently from bash, and a difference
could hide a command. So the line is cut into words and operators here, in only those forms that
bash is known to read the same way. tree-sitter is given the outline, and says whether its
operators and keywords fit together.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from .._base.rule import NEVER, Rephrase, shown
from .shell_words import Unreadable, Word, WordReader

if TYPE_CHECKING:
    from tree_sitter import Language, Node

MAX_DEPTH = 16
# tree-sitter's recovery from errors is quadratic in the number of operators.
MAX_OPERATORS = 2000

# A command may follow each of these directly.
_CONTROL_WORDS = {"if", "then", "elif", "else", "fi", "while", "until", "do", "done", "{", "}"}
KEYWORDS = _CONTROL_WORDS | {
    *("!", "[[", "]]", "case", "coproc", "esac", "for", "function", "in", "select", "time"),
}
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)\+?=", re.ASCII)

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
# A continued line joins what stands on its two sides, so it must not be inside a word or operator.
_BLANKS = re.compile(r"(?:\\\n)*+[ \t](?:[ \t]|\\\n)*+|(?<=[\n;&|])(?:\\\n)++(?![;&|<>])")
_COMMENT = re.compile(r"#[^\n]*")
_OPERATOR = re.compile(r"&&|\|[|&]?|;(?![;&])|&(?!>)|\((?!\()|\)|\n")
_WORD_END = r"(?=[ \t\n;&|)]|[<>](?!\()|\Z)"
_KEYWORD = re.compile(rf"(?:[a-z]+|[!{{}}]|\[\[|\]\])(?:{_WORD_END}|(?=\\\n[ \t]))")
_REDIRECTION = re.compile(r"&>>?|[0-9]?(?:<<<|<<-?|<[&>]|>[>&|]|[<>](?!\())")
_DELIMITER = re.compile(rf"""(?:\\?(\w[\w.-]*)|'([\w .!-]+)'|"([\w .!-]+)"){_WORD_END}""", re.ASCII)
_NO_FILE = re.compile(
    r"(?:[0-2]?[<>]|[12]?>[>|&]|&>>?) /dev/null|[12&]?>>? /dev/std(?:out|err)|0?< /dev/stdin"
    r"|[12]?>& [12-]|0?<& [0-]"
)
_LOOP_HEAD = re.compile(
    r"[ \t]+([A-Za-z_]\w*)(?:[ \t]+in(?=[ \t;\n])|(?=[ \t]*;))",
    re.ASCII,
)
_TIME_OPTION = re.compile(r"[ \t]+-p(?=[ \t])")
_TEST_OPERATOR = re.compile(r"&&|\|\|(?=[ \t]+(?:![ \t]+)?-[a-z][ \t])|[()]")
_ARRAY_SPACE = re.compile(r"[ \t\n]*")
_NO_PARAMETERS = re.compile(r"\([ \t]*\)")
_ONLY_CLOSING = re.compile(r"[ \t\n]*\)")


class Command(NamedTuple):
    text: str
    words: list[Word]


@dataclass(slots=True)
class Line:
    commands: list[Command] = field(default_factory=list)
    # The variables that it sets, each with its value if that is spelt out.
    variables: list[tuple[str, str | None]] = field(default_factory=list)
    # For each kind of syntax that a policy has to admit, its first use, in words.
    syntax: dict[str, str] = field(default_factory=dict)
    # Why the reading stopped early, if it did. The lists then hold what came before.
    unreadable: str | None = None
    operators: int = 0


class _Document(NamedTuple):
    delimiter: str
    strips_tabs: bool
    expands: bool


def load_grammar() -> Language:
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


def read_line(text: str, grammar: Language) -> Line:
    """Raises `Rephrase` for a line that is past a limit."""
    line = Line()
    try:
        if control := _CONTROL_CHARACTER.search(text):
            raise Unreadable(f"{shown(text)} holds the control character {shown(control[0])}")
        _Reader(text, line, grammar, 0).commands()
    except Unreadable as error:
        line.unreadable = str(error)
    return line


def likely_commands(text: str, grammar: Language) -> Iterator[Command]:
    """tree-sitter's view of an unreadable line. It may serve to refuse, and never to allow."""
    if sum(map(text.count, "|&;()<>`")) > MAX_OPERATORS:
        return
    pending = [_parse(text, grammar)]
    while pending:
        node = pending.pop()
        pending += node.children
        if node.type == "command" and (name := node.child_by_field_name("name")):
            parts = (name, *node.children_by_field_name("argument"))
            words = [(part.text or b"").decode(errors="replace") for part in parts]
            yield Command(" ".join(words), [Word(word, word.strip("'\"")) for word in words])


def _parse(text: str, grammar: Language) -> Node:
    from tree_sitter import Parser

    # A parser has state, so threads cannot share one.
    return Parser(grammar).parse(text.encode()).root_node


class _Reader(WordReader):
    """Reads the whole line, or one substitution in it."""

    def __init__(self, text: str, line: Line, grammar: Language, depth: int) -> None:
        super().__init__(text)
        self._line, self._grammar, self._depth = line, grammar, depth
        self._is_nested = depth > 0
        # The here-documents whose bodies start after the next line break.
        self._documents: list[_Document] = []

    def uses(self, syntax: str, what: str) -> None:
        self._line.syntax.setdefault(syntax, what)

    def substitution(self) -> None:
        inner = self._inner(self.text)
        inner.at = self.at
        inner.commands(until_bracket=True)
        if self._documents and "\n" in self.text[self.at : inner.at]:
            raise self.unclear()
        self.at = inner.at

    def backticks(self, inside: str) -> None:
        self._inner(inside).commands()

    def _inner(self, text: str) -> _Reader:
        self._count(self._depth + 1)
        return _Reader(text, self._line, self._grammar, self._depth + 1)

    def _count(self, depth: int) -> None:
        self._line.operators += 1
        if self._line.operators > MAX_OPERATORS:
            raise Rephrase(f"the line has over {MAX_OPERATORS:,} operators and brackets", NEVER)
        if depth > MAX_DEPTH:
            raise Rephrase(f"the line is nested over {MAX_DEPTH} deep", NEVER)

    def commands(self, until_bracket: bool = False) -> None:
        outline: list[str] = []
        outermost = self._depth
        while True:
            self.take(_BLANKS)
            if self.at == len(self.text) and not until_bracket:
                break
            if not self._is_nested and self.take(_COMMENT):
                continue
            if operator := self.take(_OPERATOR):
                if operator[0] == ")" and until_bracket and self._depth == outermost:
                    break
                self._depth += (operator[0] == "(") - (operator[0] == ")")
                self._count(self._depth)
                outline.append(operator[0])
                if operator[0] == "\n":
                    self._read_documents()
            elif (keyword := _KEYWORD.match(self.text, self.at)) and keyword[0] in KEYWORDS:
                self.at = keyword.end()
                self._count(self._depth)
                outline.append(self._after_keyword(keyword[0]))
            else:
                has_words = self._simple_command()
                ends_a_group = outline[-1:] in (["done"], ["fi"], ["}"], [")"], ["[[ x ]]"])
                outline.append(">x" if ends_a_group and not has_words else "x")
        if self._documents:
            raise Unreadable("the line cannot be read, because a here-document has no body")
        if outline != ["x"] and _parse(" ".join(outline), self._grammar).has_error:
            raise Unreadable(f"{shown(self.text)} cannot be read as a shell line")

    def _after_keyword(self, keyword: str) -> str:
        """Reads what belongs to the keyword, and returns the outline of both."""
        if keyword == "!":
            return ""
        self.uses("control", f"{shown(keyword)} is shell syntax ({keyword} statement)")
        if keyword in _CONTROL_WORDS:
            return keyword
        if keyword == "time":
            # After a pipe, and in sh, this is a program, whose other options take values.
            self.take(_TIME_OPTION)
            self.take(_BLANKS)
            if self.sees("-", "'", '"', "\\"):
                raise self.unclear()
            return ""
        if keyword == "[[":
            self._test()
            return "[[ x ]]"
        if keyword == "for" and (head := self.take(_LOOP_HEAD)):
            self._line.variables.append((head[1], None))
            while self.take(_BLANKS) and not self.sees(";", "\n"):
                self.word()
            if self.sees(";", "\n"):
                return "for x in x"
        raise Unreadable(f"this {shown(keyword)} statement cannot be checked")

    def _test(self) -> None:
        """sh has no [[, and would run what follows a || in it. So only a flag may follow one."""
        start, words, brackets = self.at - 2, [Word("[[", "[[")], 0
        while words[-1].source != "]]":
            self.take(_BLANKS)
            if operator := self.take(_TEST_OPERATOR):
                brackets += (operator[0] == "(") - (operator[0] == ")")
                words.append(Word(operator[0], operator[0]))
            else:
                words.append(self.word())
        if brackets:
            raise self.unclear()
        self._line.commands.append(Command(self.text[start : self.at], words))

    def _simple_command(self) -> bool:
        """Returns whether it has more than redirections."""
        start = end = self.at
        words: list[Word] = []
        position, has_words, is_complete = len(self._line.commands), False, False
        while True:
            if redirection := self.take(_REDIRECTION):
                self._redirection(redirection)
                # To sh, &> ends the command, and a word after it starts another.
                is_complete |= redirection[0].startswith("&")
            elif is_complete:
                raise self.unclear()
            elif not words and (assignment := ASSIGNMENT.match(self.text, self.at)):
                self._assignment(assignment)
                has_words = True
            else:
                words.append(word := self.word())
                has_words = True
                # Before a redirection, {name} sets a variable, and shells differ on 10.
                is_descriptor = self.sees("<", ">") and re.fullmatch(
                    r"(?s)\{.+\}|[0-9]+", word.source
                )
                if is_descriptor or words[0].source in KEYWORDS - {"time"}:
                    raise self.unclear()
            end = self.at
            is_apart = self.take(_BLANKS)
            if len(words) == 1 and _NO_PARAMETERS.match(self.text, self.at):
                raise Unreadable(f"the line defines the function {shown(words[0].source)}")
            if self.sees("(") or (self.sees("\\\n") and not is_apart):
                raise self.unclear()
            if self.at == len(self.text) or self.sees("#") or _OPERATOR.match(self.text, self.at):
                break
        if words:
            self._line.commands.insert(position, Command(self.text[start:end], words))
        return has_words

    def _assignment(self, name: re.Match[str]) -> None:
        value = None
        if self.text.startswith("(", name.end()):
            self.at = name.end() + 1
            while self.take(_ARRAY_SPACE) and not self.sees(")"):
                # A subscript is arithmetic.
                if self.sees("[") or self._documents:
                    raise self.unclear()
                self.word()
            self.at += 1
            if self.text[self.at : self.at + 1] not in ("", *" \t\n;&|)"):
                raise self.unclear()
        elif text := self.word().text:
            value = text.partition("=")[2]
        self._line.variables.append((name[1], value))
        self.uses("assignments", f"{shown(self.text[name.start() : self.at])} is an assignment")

    def _redirection(self, found: re.Match[str]) -> None:
        operator = found[0].lstrip("0123456789")
        self._count(self._depth)
        self.take(_BLANKS)
        if operator in ("<<", "<<-"):
            self._start_document(strips_tabs=operator == "<<-")
        else:
            target = self.word()
            # Bash expands the target of >& twice.
            is_twice = operator.endswith("&") and not re.fullmatch(
                r"-|[\w./][\w./-]*", target.source
            )
            if is_twice or (self.sees("<", ">") and target.source.isdigit()):
                self.at = found.start()
                raise self.unclear()
            if _NO_FILE.fullmatch(f"{found[0]} {target.text}"):
                return
        self.uses("redirects", f"{shown(self.text[found.start() : self.at])} is a redirection")

    def _start_document(self, strips_tabs: bool) -> None:
        delimiter = self.take(_DELIMITER)
        if not delimiter or (self._is_nested and (self._documents or not self.sees("\n"))):
            raise self.unclear()
        name = delimiter[1] or delimiter[2] or delimiter[3]
        self._documents.append(_Document(name, strips_tabs, expands=name == delimiter[0]))

    def _read_documents(self) -> None:
        documents, self._documents = self._documents, []
        for delimiter, strips_tabs, expands in documents:
            opening = ("^\t*" if strips_tabs else "^") + re.escape(delimiter)
            end = re.compile(opening + "$", re.MULTILINE).search(self.text, self.at)
            if not end:
                raise Unreadable(f"the here-document has no line {shown(delimiter)} to end it")
            body = self.text[self.at : end.start()]
            # A continued line can make a delimiter, or hide one.
            if expands and "\\\n" in body:
                raise Unreadable("a continued line needs quotes around the here-document's name")
            # Inside $( ), bash also ends it at `EOF)`, and some versions misread what follows it.
            if self._is_nested and (
                re.search(opening, body, re.MULTILINE)
                or not _ONLY_CLOSING.match(self.text, end.end())
            ):
                raise Unreadable("a here-document inside $( ) must be the last thing in it")
            if expands:
                self._inner(body).document()
            self.at = min(end.end() + 1, len(self.text))
