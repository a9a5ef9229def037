"""The `command` rule: each command in a shell line is allowed, put to a person, or denied."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Annotated, Any, Literal, Self

from .._base import settings as v
from .._base.changes import NARROWS, WIDENS, Change, Changes, allowlist, entries, under
from .._base.rule import NEVER, Context, Rephrase, Rule, Violation, as_text, listing, shown
from .._base.shape import Mistake, Shape, key
from .names import Allowlist, literals, unbound, unbound_hint
from .shell import Command, Line, likely_commands, load_grammar, read_line
from .shell_prefixes import may_be, normalised_prefix, starts_with
from .shell_programs import check_variable, run_by, runs_others
from .shell_words import Unreadable, Word

MAX_LENGTH = 16_384
# A here-document holds a whole file.
MAX_LENGTH_WITH_DOCUMENTS = 100_000
# How many wrappers, such as `env` or `sh -c`, may stand around a command.
MAX_WRAPPERS = 4

_STRICTEST_FIRST = ("deny", "ask", "allow")
_SYNTAX = {
    "redirects": "redirections to or from files, here-documents",
    "assignments": "assignments, export",
    "control": "if, loops, [ ] tests",
}
Verdict = Annotated[Literal["deny", "ask", "allow"], v.one_of(*_STRICTEST_FIRST)]
Syntax = Annotated[Literal["redirects", "assignments", "control"], v.one_of(*_SYNTAX)]
# Commands that count as syntax: its key admits them, with no entry under `allow`.
_SYNTAX_COMMANDS = {
    **dict.fromkeys(("export", "unset"), "assignments"),
    **dict.fromkeys(("[", "[[", "test", "break", "continue"), "control"),
}
# An entry under `allow` does not admit these.
_DECLARATIONS = {"export", "unset", "declare", "typeset", "local", "readonly"}


class CommandKeys(Shape):
    allow: list[v.NonEmpty] = key("The first words of the commands that may run.", [])
    ask: list[v.NonEmpty] = key("The first words of the commands that need approval.", [])
    deny: list[v.NonEmpty] = key("The first words of the commands that never run.", [])
    otherwise: Verdict = key("What happens to a command that is not listed.", "deny")
    syntax: list[Syntax] = key("Further shell syntax to admit. It needs isolation: sandbox.", [])

    def mistakes(self) -> Iterator[Mistake]:
        if not self.model_fields_set & {"allow", "ask", "otherwise"}:
            hint = "Add the allowed commands, such as allow: [git status]."
            yield Mistake("`allow` is missing", hint)


class CommandRule(Rule):
    kind = "command"
    shape = CommandKeys
    summary = "A shell line."
    example = "{allow: [git status]}"
    extra = "shell"
    needs_sandbox = "a command prefix admits any flag (`git log --output=FILE` writes a file)"

    def __init__(
        self,
        *,
        allow: Iterable[str] = (),
        ask: Iterable[str] = (),
        deny: Iterable[str] = (),
        otherwise: Verdict = "deny",
        syntax: Iterable[Syntax] = (),
    ) -> None:
        self.grammar = load_grammar()
        self.allow, self.ask, self.deny = tuple(allow), tuple(ask), tuple(deny)
        self.otherwise = otherwise
        self.syntax = frozenset(syntax)
        self._lists = {
            name: Allowlist(getattr(self, name), normalised_prefix, normalised_prefix)
            for name in _STRICTEST_FIRST
        }
        # With `allow` alone, an entry such as `xargs` admits whatever that program runs.
        self.follows_wrappers = bool(self.ask or self.deny or self.syntax or otherwise != "deny")

    @property
    def names(self) -> frozenset[str]:
        return frozenset(name for each in self._lists.values() for name in each.names)

    def keys_needing_sandbox(self) -> Iterator[tuple[str, str]]:
        if self.syntax:
            yield "syntax", "with it, a line can write any file and set any variable"
        if self.otherwise == "allow":
            yield "otherwise", "with `allow`, a line can run any program"

    def advice_to_ask_less(self, where: str) -> str | None:
        if not self.ask and self.otherwise == "deny":
            return None
        return f"List the usual commands under `allow` in {where}, and not under `ask`."

    def describe(self, bind: Mapping[str, Any]) -> str:
        deny, ask, allow = (self._lists[name].entries(bind) for name in _STRICTEST_FIRST)
        opening = {
            "deny": f"A shell line in which every command starts with one of: {listing(allow)}.",
            "ask": f"A shell line. A command needs approval unless it starts with one of: "
            f"{listing(allow)}.",
            "allow": "A shell line.",
        }
        parts = [opening[self.otherwise]]
        if ask:
            parts.append(f"These need approval: {listing(ask)}.")
        if deny:
            parts.append(f"These are refused: {listing(deny)}.")
        works = [words for name, words in _SYNTAX.items() if name in self.syntax]
        others = [words for name, words in _SYNTAX.items() if name not in self.syntax]
        others += ["eval"] * self.follows_wrappers
        parts.append(
            f"{', '.join(['Pipes, chains, $(...), 2>&1', *works])} and >/dev/null work; "
            f"{', '.join([*others, 'functions'])} and arithmetic "
            f"{'are refused' if self.otherwise == 'deny' else 'need approval'}."
        )
        return " ".join(parts)

    def changes_to(self, new: Self) -> Changes:
        yield from under("allow", allowlist("the command", _covered)(self.allow, new.allow))
        denied = entries("now denies the command {}", "no longer denies {}", _covered, more=NARROWS)
        yield from under("deny", denied(self.deny, new.deny))
        yield from under("ask", self._changes_of_ask(new))
        if self.otherwise != new.otherwise:
            before, after = (_STRICTEST_FIRST.index(each.otherwise) for each in (self, new))
            words = f"for an unlisted command, {self.otherwise} becomes {new.otherwise}"
            yield Change(WIDENS if after > before else NARROWS, words, ("otherwise",))
        yield from under("syntax", allowlist("the syntax")(self.syntax, new.syntax))
        if self.follows_wrappers and not new.follows_wrappers:
            for entry in filter(runs_others, new.allow):
                yield Change(WIDENS, f"no longer checks what {entry} runs", ("allow",))

    def _changes_of_ask(self, new: Self) -> Changes:
        """A question is wider than a refusal, and narrower than a pass."""
        for entry in sorted(set(new.ask)):
            if not _covered(self.ask, entry):
                was_refused = self.otherwise == "deny" and not _covered(self.allow, entry)
                yield Change(WIDENS if was_refused else NARROWS, f"now asks about {entry}")
        for entry in sorted(set(self.ask)):
            if not _covered(new.ask, entry):
                # An entry for the same program, or a `$name`, may now let some of it pass.
                related = {shlex.split(entry)[0], "$"}
                passes = new.otherwise == "allow" or any(
                    "$" in entry or each[0] in related or shlex.split(each)[0] in related
                    for each in new.allow
                )
                widens = passes and not _covered(new.deny, entry)
                yield Change(WIDENS if widens else NARROWS, f"no longer asks about {entry}")

    def check(self, value: Any, context: Context) -> Any:
        limit = MAX_LENGTH_WITH_DOCUMENTS if "redirects" in self.syntax else MAX_LENGTH
        try:
            text = as_text(value, "a shell line", limit)
        except Violation as error:
            raise Rephrase(error.message, error.remedy) from None
        judge = _Judge(self, {name: self._entries(name, context.bind) for name in self._lists})
        try:
            judge.line(text, 0)
        except Violation as error:
            if not isinstance(error, Rephrase):
                error.remedy += unbound_hint(self.names, context.bind)
            raise
        if judge.doubts and self.otherwise == "deny":
            why, remedy = judge.doubts[0]
            advice = "Rephrase the line with plain words, quotes, pipes, $NAME and $(...)"
            raise Rephrase(f"{why}. {advice}", remedy)
        # One question holds every reason, so that an approval covers what the person saw.
        reasons = list(dict.fromkeys([*judge.questions, *(why for why, _ in judge.doubts)]))
        if reasons:
            more = [f"and {len(reasons) - 5} more"] if len(reasons) > 5 else []
            context.questions.append("; ".join(reasons[:5] + more))
        return value

    def _entries(self, name: str, bind: Mapping[str, Any]) -> list[str]:
        # Leaving out an entry of `deny` or `ask` would let its commands pass.
        for bound in self._lists[name].names if name != "allow" else ():
            values = literals(bind, bound)
            usable = Allowlist([f"${bound}"], bound=normalised_prefix).entries(bind)
            if len(usable) < len(values) or not (values or bind.get(bound) in ([], ())):
                raise unbound(bound, name, "the first words of commands")
        return self._lists[name].entries(bind)


class _Judge:
    """Judges one line. It raises what is denied, and collects the rest."""

    def __init__(self, rule: CommandRule, listed: Mapping[str, list[str]]) -> None:
        self._rule = rule
        self._allowed = listed["allow"]
        self._prefixes = {name: list(map(_words_of, each)) for name, each in listed.items()}
        self.questions: list[str] = []
        # What could not be read for certain, or is syntax that is not admitted: (why, remedy).
        self.doubts: list[tuple[str, str]] = []

    def line(self, text: str, wrappers: int) -> None:
        line = read_line(text, self._rule.grammar)
        self._syntax(line)
        for command in line.commands:
            self._command(command, wrappers)
        if line.unreadable:
            self.doubts.append((line.unreadable, NEVER))
            if self._prefixes["deny"] and not wrappers:
                for command in likely_commands(text, self._rule.grammar):
                    self._refuse_if_denied(command)

    def _syntax(self, line: Line) -> None:
        for name, what in line.syntax.items():
            self._needs(name, what)
        for name, value in line.variables:
            try:
                check_variable(name, value)
            except Unreadable as error:
                self.doubts.append((str(error), NEVER))

    def _needs(self, syntax: str, what: str) -> None:
        admitted = self._rule.syntax
        if syntax not in admitted and not (syntax == "expansions" and admitted):
            name = "assignments" if syntax == "expansions" else syntax
            remedy = f"add `{name}` to `syntax`, with isolation: sandbox"
            self.doubts.append((f"{what}, which is not allowed", remedy))

    def _command(self, command: Command, wrappers: int) -> None:
        if not wrappers:
            self._refuse_if_denied(command)
        if entry := self._match("deny", command, may_be):
            why = f"{shown(command.text)} may run {shown(entry)}, which is denied"
            self.doubts.append((why, f"remove {shown(entry)} from `deny`"))
        elif self._match("ask", command, starts_with):
            self.questions.append(f"{shown(command.text)} needs approval")
        else:
            self._check_listed(command)
            if entry := self._match("ask", command, may_be):
                self.questions.append(f"{shown(command.text)} may run {shown(entry)}")
        if self._rule.follows_wrappers:
            self._follow(command, wrappers + 1)

    def _check_listed(self, command: Command) -> None:
        program = command.words[0].source
        syntax = _SYNTAX_COMMANDS.get(program)
        if syntax in self._rule.syntax:
            return
        if program in _DECLARATIONS:
            self._needs("assignments", f"{shown(command.text)} is an assignment")
        elif program in ("[", "[["):
            self._needs("control", f"{shown(command.text)} is a test")
        elif self._rule.otherwise == "allow" or self._match("allow", command, starts_with):
            return
        elif program in ("break", "continue"):
            self._needs("control", f"{shown(command.text)} is part of a loop")
        elif self._rule.otherwise == "ask":
            self.questions.append(f"{shown(command.text)} is not a listed command")
        else:
            raise Violation(
                f"{shown(command.text)} is not an allowed command; "
                f"these are: {listing(self._allowed)}",
                _remedy(command, self._prefixes["allow"]),
            )

    def _follow(self, command: Command, wrappers: int) -> None:
        try:
            for inner in run_by(command):
                if wrappers > MAX_WRAPPERS:
                    raise Unreadable(f"{shown(command.text)} is inside too many other commands")
                if isinstance(inner, str):
                    self.line(inner, wrappers)
                else:
                    self._command(inner, wrappers)
        except Unreadable as error:
            self.doubts.append((str(error), NEVER))

    def _refuse_if_denied(self, command: Command) -> None:
        if entry := self._match("deny", command, starts_with):
            message = f"{shown(command.text)} is a denied command"
            raise Violation(message, f"remove {shown(entry)} from `deny`")

    def _match(
        self, name: str, command: Command, matches: Callable[[list[Word], list[str]], bool]
    ) -> str | None:
        found = (prefix for prefix in self._prefixes[name] if matches(command.words, prefix))
        return next(map(shlex.join, found), None)


@lru_cache(maxsize=1024)
def _words_of(entry: str) -> list[str]:
    return shlex.split(entry)


def _covered(listed: Collection[str], prefix: str) -> bool:
    words = shlex.split(prefix)
    return any(words[: len(each)] == each for each in map(shlex.split, listed))


def _remedy(command: Command, prefixes: list[list[str]]) -> str:
    """Suggests a prefix as long as those that the policy has for the same program."""
    program = command.words[0].text
    length = max((len(prefix) for prefix in prefixes if prefix[0] == program), default=1)
    words = [word.text for word in command.words[:length]]
    if None in words:
        return "a prefix matches only words that are spelt out, with no expansion in them"
    return f"add {shown(shlex.join(map(str, words)))} to `allow`"
