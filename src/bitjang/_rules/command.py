"""The `command` rule: every command in a shell line starts with one of the listed prefixes."""

from __future__ import annotations

import re
import shlex
from collections.abc import Collection, Iterable, Mapping
from typing import Any, ClassVar, Self

from .._base import settings as v
from .._base.changes import (
    Changes,
    allowlist,
    under,
)
from .._base.rule import Context, Rule, Violation, as_text, listing, shown
from .._base.shape import Shape, key
from .names import Allowlist, unbound_hint
from .shell import Command, commands, load_grammar

MAX_LENGTH = 16_384

# To bash these begin a construct with further commands in it, though they look like programs.
_KEYWORDS = {
    *("!", "case", "coproc", "do", "done", "elif", "else", "esac", "fi", "for", "function", "if"),
    *("in", "select", "then", "time", "until", "while"),
}
# Operators, expansions, wildcards and comments, none of which a prefix may hold.
_SHELL_SYNTAX = re.compile(r"[\n;&|<>()`$*?\[\]{}]|(?:^|\s)[~#]")


class CommandKeys(Shape):
    required: ClassVar = {"allow": ("Add the allowed commands, such as allow: [git status].", [])}
    allow: list[v.NonEmpty] = key("The words that each command must start with.", ...)


class CommandRule(Rule):
    kind = "command"
    shape = CommandKeys
    summary = "A shell line."
    example = "{allow: [git status]}"
    extra = "shell"
    needs_sandbox = "a command prefix admits any flag (`git log --output=FILE` writes a file)"

    def __init__(self, *, allow: Iterable[str] = ()) -> None:
        self._grammar = load_grammar()
        self.allow = tuple(allow)
        self._prefixes = Allowlist(self.allow, written=_normalised_prefix, bound=_normalised_prefix)

    @property
    def names(self) -> frozenset[str]:
        return frozenset(self._prefixes.names)

    def describe(self, bind: Mapping[str, Any]) -> str:
        return (
            "A shell line in which every command starts with one of: "
            f"{listing(self._prefixes.entries(bind))}. Pipes, chains and $(...) work; "
            "redirections (2>&1 and here-documents too), assignments, arithmetic, [ ], if and "
            "loops are refused."
        )

    def changes_to(self, new: Self) -> Changes:
        def covered(listed: Collection[str], prefix: str) -> bool:
            words = shlex.split(prefix)
            return any(words[: len(each)] == each for each in map(shlex.split, listed))

        return under("allow", allowlist("the command", covered)(self.allow, new.allow))

    def check(self, value: Any, context: Context) -> Any:
        line = as_text(value, "a shell line", MAX_LENGTH)
        entries = self._prefixes.entries(context.bind)
        prefixes = [shlex.split(entry) for entry in entries]
        for command in commands(line, self._grammar):
            if not any(command.words[: len(prefix)] == prefix for prefix in prefixes):
                raise Violation(
                    f"{shown(command.text)} is not an allowed command; "
                    f"these are: {listing(entries)}",
                    _remedy(command, prefixes) + unbound_hint(self.names, context.bind),
                )
        return value


def _remedy(command: Command, prefixes: list[list[str]]) -> str:
    """Suggests a prefix as long as those that the policy has for the same program."""
    length = max((len(prefix) for prefix in prefixes if prefix[:1] == command.words[:1]), default=1)
    # A word is None if the shell would expand it, so that its text is not known.
    words = [word for word in command.words[:length] if word is not None]
    if words != command.words[:length]:
        return "a prefix matches only words that are spelt out, with no expansion in them"
    return f"add {shown(shlex.join(words))} to `allow`"


def _normalised_prefix(entry: str) -> str:
    """An entry of `allow` with standard quoting. Raises ValueError if it is not plain words."""
    try:
        words = shlex.split(entry)
    except ValueError:
        words = []
    if not words or "=" in words[0] or _SHELL_SYNTAX.search(entry):
        raise ValueError(
            f"{shown(entry)} must be a command's first words, such as `git status`, "
            "with no wildcard or operator; whatever follows them is allowed"
        )
    if words[0] in _KEYWORDS:
        raise ValueError(f"{shown(words[0])} is a keyword of the shell, not a command")
    return shlex.join(words)
