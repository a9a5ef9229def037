"""Whether a command starts with a prefix, or may be the same command in another spelling."""

from __future__ import annotations

import re
import shlex

from .._base.rule import shown
from .shell import KEYWORDS
from .shell_programs import program_of
from .shell_words import Word

# Operators, expansions, wildcards and comments, none of which a prefix may hold.
_SHELL_SYNTAX = re.compile(r"[\n;&|<>()`$*?\[\]{}]|(?:^|\s)[~#]")
_SHORT_OPTIONS = re.compile(r"-[A-Za-z]+")
# Their arguments are only text.
_RUN_NOTHING = {"echo", "printf", "grep", "rg", "man", "which", "type", "ls", "cat"}
_LAUNCHERS = {"npx", "bunx", "pnpx", "uvx", "xvfb-run", "ssh"}


def normalised_prefix(entry: str) -> str:
    """An entry with standard quoting. Raises ValueError if it is not plain words."""
    try:
        words = shlex.split(entry)
    except ValueError:
        words = []
    if not words or "=" in words[0] or _SHELL_SYNTAX.search(entry):
        raise ValueError(
            f"{shown(entry)} must be a command's first words, such as `git status`, "
            "with no wildcard or operator; it matches whatever follows them"
        )
    if words[0] in KEYWORDS:
        raise ValueError(f"{shown(words[0])} is a keyword of the shell, not a command")
    return shlex.join(words)


def starts_with(words: list[Word], prefix: list[str]) -> bool:
    return [word.text for word in words[: len(prefix)]] == prefix


def may_be(words: list[Word], prefix: list[str]) -> bool:
    """Whether `words` could do what `prefix` names, here or through a program that runs others."""
    program, wanted = program_of(words[0]), program_of(Word(prefix[0], prefix[0]))
    if len(prefix) > 1 and program == f"{wanted}-{prefix[1]}":
        return True
    launches = program in _LAUNCHERS or any(word.text in ("run", "exec") for word in words[1:3])
    # One word among another program's arguments is too often only a name.
    looks_inside = program not in _RUN_NOTHING and (launches or len(prefix) > 1)
    starts = [at for at in range(len(words) if looks_inside else 1) if _is(words[at], wanted)]
    # A line that names the program very often is not worth the time.
    return len(starts) > 20 or any(_may_follow(words[at + 1 :], prefix[1:]) for at in starts)


def _is(word: Word, program: str) -> bool:
    return program_of(word) == program


def _may_follow(words: list[Word], wanted: list[str]) -> bool:
    """The wanted options may stand anywhere, and other options before each wanted operand."""
    if not all(_has_option(words, each) for each in wanted if each.startswith("-")):
        return False
    operands = [each for each in wanted if not each.startswith("-")]
    # How many operands may have been seen by now.
    counts, follows_option = {0}, False
    for word in words:
        if len(operands) in counts:
            break
        matched = {count + 1 for count in counts if word.could_be(operands[count])}
        if matched and word.splits:
            return True
        is_option = word.could_be_option or (word.text or "").startswith("+")
        counts = matched | (counts if is_option or follows_option or word.splits else set())
        follows_option = is_option and "=" not in (word.text or "")
    return len(operands) in counts


def _has_option(words: list[Word], option: str) -> bool:
    if any(word.text is None and word.could_be_option for word in words):
        return True
    texts = [word.text or "" for word in words]
    if _SHORT_OPTIONS.fullmatch(option):
        # Most long options start with the letter of their short form.
        letters = "".join(
            text[2:3] if text[:2] == "--" else text for text in texts if text[:1] == "-"
        )
        return set(option.lower()) <= {"-", *letters.lower()}
    names = [text.partition("=")[0] for text in texts]
    return option in texts or any(
        (len(name) > 2 and option.startswith(name))
        or (_SHORT_OPTIONS.fullmatch(name) and option[2:3] in name)
        for name in names
    )
