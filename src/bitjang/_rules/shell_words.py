"""Reads one word of a shell line, in only those forms that bash and sh are known to read alike."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from fnmatch import fnmatchcase
from typing import NamedTuple

from .._base.rule import shown

_PLAIN = re.compile(r"""[^ \t\n\\'"`$;&|<>()]+""")
_SINGLE_QUOTED = re.compile(r"'([^']*)'")
# With only these escapes, bash ends it where a shell without $'' does.
_ESCAPED_STRING = re.compile(r"\$'(?:[^'\\]|\\[nrt])*+'")
_IN_DOUBLE_QUOTES = re.compile(r'[^\\"`$]+|\\.', re.DOTALL)
_IN_DOCUMENT = re.compile(r"[^\\`$]+|\\.", re.DOTALL)
# Between backticks, bash looks for the end and unescapes before it reads any quote.
_BACKTICKS = re.compile(r"`([^`\\]*)`")
_VARIABLE = re.compile(r"\$(?:[A-Za-z_]\w*|[\d?]|\{[A-Za-z_]\w*(?::?-[\w./-]*)?\})", re.ASCII)
# These neither assign nor evaluate a variable's text, as ${a:=b}, ${a:b} and ${a@P} do.
_OTHER_EXPANSION = re.compile(
    r"""\$(?:
        [!\#@*] | \$(?![({\['\\])
        | \{ \#? (?:[A-Za-z_]\w*(?:\[(?:\d+|[@*])\])? | \d+ | [?@*])
            (?: :\d+(?::-?\d+)? | (?::?[-+]|[\#%/^,]) (?:[\w./*?:,+=@%\#^ -]|\$\w)*+ )? \}
        | \(\( (?: [\d +*/%<>=!-] | \([\d +*/%<>=!-]*\) )*+ \)\)
    )""",
    re.VERBOSE | re.ASCII,
)
# zsh runs code from a subscript, from the count of the modifier F, and from a value after $~.
_ZSH_EVALUATES = re.compile(
    r"""\$ (?: (?:\\\n)*+ [~=^+] (?:[~=^+]|\\\n)*+ [\w?\#@*$!\x80-\U0010ffff-]
        | (?:[\w?\x80-\U0010ffff]|\\\n)++
            (?: \[ (?!\d+\](?![\[:\\])) | (?P<modifier> :(?!\d) (?:[fgw]*+[FWsS] | [\w&]*+[:\\]) ) )
    )""",
    re.VERBOSE | re.ASCII,
)
_LONE_DOLLAR = re.compile(r"\$(?![\w{(\[@*#?$!-]|\\\n)", re.ASCII)
# A range such as {Z..a} holds a backslash and a backtick, which bash then reads as syntax.
_MIXED_RANGE = re.compile(r"\{(?:[a-z]\.\.[A-Z]|[A-Z]\.\.[a-z])")
_HOME = re.compile(r"(?:^|(?<=[=:]))~")
# Stands for what is not known of a word. A line never holds it.
_GAP = "\0"


class Unreadable(Exception):
    """What the line runs cannot be told for certain. The message says why."""


class Word(NamedTuple):
    source: str
    # With its quotes removed. None if the shell would expand it.
    text: str | None
    # A pattern for every word that it can become, with `*` for what is not known.
    shape: str = "*"
    # Whether it can become several words, or none.
    splits: bool = False

    def could_be(self, *texts: str) -> bool:
        if self.text is not None:
            return self.text in texts
        return any(fnmatchcase(text, self.shape) for text in texts)

    @property
    def could_be_option(self) -> bool:
        return self.shape.startswith(("-", "*")) if self.text is None else self.text[:1] == "-"


class WordReader(ABC):
    """A position in a text. The subclass reads the commands that a word has inside it."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.at = 0

    @abstractmethod
    def substitution(self) -> None:
        """Reads from just after an opening bracket to just after its closing one."""

    @abstractmethod
    def backticks(self, inside: str) -> None: ...

    @abstractmethod
    def uses(self, syntax: str, what: str) -> None:
        """Notes syntax that the policy has to admit."""

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.at):
            self.at = found.end()
        return found

    def sees(self, *starts: str) -> bool:
        return self.text.startswith(starts, self.at)

    def unclear(self) -> Unreadable:
        if self.at >= len(self.text):
            return Unreadable("the line cannot be read, because it ends too early")
        return Unreadable(
            f"{shown(self.text[self.at :], 60)} starts with an expansion, quoting or spacing "
            "that cannot be checked"
        )

    def word(self) -> Word:
        start = self.at
        # `unquoted` has only the characters that can be wildcards or braces.
        known = unquoted = ""
        has_fields = has_dollar = False
        while not self.sees("#") or self.at > start:
            if plain := self.take(_PLAIN):
                known += _HOME.sub(f"{_GAP}/{_GAP}", plain[0]) if "~" in plain[0] else plain[0]
                unquoted += plain[0]
            elif quoted := self.take(_SINGLE_QUOTED):
                known += quoted[1]
            elif self.sees('"'):
                opening = self.at
                self.at += 1
                known += self.expanded_text(_IN_DOUBLE_QUOTES)
                if not self.sees('"'):
                    raise self.unclear()
                self.at += 1
                has_fields |= bool(re.search(r"\$\{?@|\[@\]", self.text[opening : self.at]))
            elif self.sees("\\") and self.text[self.at + 1 : self.at + 2] not in ("", "\n"):
                known += self.text[self.at + 1]
                self.at += 2
            elif self.take(_ESCAPED_STRING):
                known += _GAP
            elif self.sees("<(", ">("):
                self.at += 2
                self.substitution()
                known += f"/dev/fd/{_GAP}"
            elif self.sees("$", "`") and not self.sees("$'", '$"'):
                part = self._expansion()
                known += part
                has_fields |= part == _GAP
                has_dollar |= part == "$"
            elif self.sees("'"):
                raise Unreadable("the line cannot be read, because a quote is not closed")
            else:
                break
        if self.at == start or self.sees("$"):
            raise self.unclear()
        # Braces are expanded first, so {$,}[x] becomes the arithmetic $[x].
        if (has_dollar and "{" in unquoted) or _MIXED_RANGE.search(unquoted):
            self.at = start
            raise self.unclear()
        return _word(self.text[start : self.at], known, unquoted, has_fields)

    def document(self) -> None:
        """Reads all the text as the body of a here-document whose delimiter has no quotes."""
        self.expanded_text(_IN_DOCUMENT)
        if self.at < len(self.text):
            raise self.unclear()

    def expanded_text(self, literal: re.Pattern[str]) -> str:
        parts = []
        while True:
            if found := self.take(literal):
                part = found[0]
                is_escape = part[0] == "\\" and part[1] in '\\"`$\n'
                parts.append(part[1].strip("\n") if is_escape else part)
            elif self.sees("$", "`"):
                parts.append(self._expansion())
            else:
                return "".join(parts)

    def _expansion(self) -> str:
        # A coding client may give the line to zsh, unless it runs in a sandbox, as `syntax` needs.
        found = _ZSH_EVALUATES.match(self.text, self.at)
        if found and (not found["modifier"] or self.text.find("F", found.end() - 1) >= 0):
            self.uses("expansions", f"{shown(found[0])} starts an expansion in zsh")
        if self.take(_LONE_DOLLAR):
            return "$"
        if found := self.take(_BACKTICKS):
            self.backticks(found[1])
        elif self.sees("`"):
            raise Unreadable("backticks with an escape in them, or no end, cannot be checked")
        elif self.take(_VARIABLE):
            pass
        elif found := self.take(_OTHER_EXPANSION):
            self.uses("expansions", f"{shown(found[0])} is an expansion")
        elif self.sees("$(") and not self.sees("$(("):
            self.at += 2
            self.substitution()
        else:
            raise self.unclear()
        return _GAP


def _word(source: str, known: str, unquoted: str, has_fields: bool) -> Word:
    if has_fields:
        return Word(source, None, splits=True)
    has_braces = "{" in unquoted and ("," in unquoted or ".." in unquoted)
    splits = has_braces or (source != "[" and any(each in unquoted for each in "*?["))
    if not splits and _GAP not in known:
        return Word(source, known)
    shape = re.sub(r"[\0*?]+", "*", re.sub(r"(?s)[\[{].*", _GAP, known))
    return Word(source, None, shape, splits)
