"""Guesses a tool's whole entry: its effect, its arguments, and when a person is asked."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..._base.rule import Effect
from . import results
from . import vocabulary as v
from .arguments import ArgumentGuesser, Guess
from .candidate import Candidate


@dataclass(slots=True)
class Entry:
    tool: Candidate
    # Each key beside `args`, with its value and a comment.
    keys: dict[str, tuple[Any, str]] = field(default_factory=dict)
    args: dict[str, Guess] = field(default_factory=dict)
    # Keys that are written as comments, for the reader to turn on.
    offers: list[str] = field(default_factory=list)

    def guesses(self) -> Iterator[tuple[str, Guess]]:
        for name, guess in self.args.items():
            yield from guess.walk(name)

    def kinds(self) -> list[str]:
        return [guess.rule["vouched"] for _, guess in self.guesses() if "vouched" in guess.rule]

    @property
    def written(self) -> dict[str, Any]:
        args = {name: guess.written for name, guess in self.args.items()}
        return {"args": args} | {key: value for key, (value, _) in self.keys.items()}


def entries_for(tools: Sequence[Candidate]) -> list[Entry]:
    entries = [_entry(tool) for tool in tools]
    kinds = {kind for entry in entries for kind in entry.kinds()}
    for entry in entries:
        if entry.tool.entry is None and entry.keys["effect"][0] == "read":
            _add_result(entry, kinds)
    return entries


def _entry(tool: Candidate) -> Entry:
    entry = Entry(tool, {key: (value, "") for key, value in tool.keys.items()})
    if tool.entry is not None:
        entry.keys |= {key: (each, "") for key, each in tool.entry.items() if key not in tool.keys}
        return entry
    effect, basis = _effect(tool)
    guesser = ArgumentGuesser(tool, reads=effect == "read")
    entry.args = guesser.guesses()
    roles = {guess.role for _, guess in entry.guesses()}
    only_queries = roles - {""} == {"sql"} and (tool.does(v.RUNS) or len(entry.args) == 1)
    if only_queries and effect == "write" and tool.effect is None:
        effect, basis = "read", "its statement may only read"
    entry.keys["effect"] = effect, basis
    entry.keys["timeout"] = _timeout(entry, effect), ""
    if effect == "read" and v.PROGRESS.intersection(tool.words):
        entry.keys["poll"] = "5m", "for this long, asking again is no loop"
    if "command" in roles and "function" in tool.keys and sys.platform == "linux":
        entry.keys["isolation"] = "sandbox", ""
        entry.keys["sandbox"] = {"write": [tool.workspace]}, "TODO: the folders that it may use"
    if plain := [name for name, guess in entry.guesses() if guess.role == "plain"]:
        entry.keys["plain_args"] = list(dict.fromkeys(plain)), "TODO: check that none is a secret"
    if effect != "destroy":
        _add_approval(entry, guesser, effect)
    if guesser.sends or guesser.pays:
        entry.offers.append("rate: 20/hour")
    if effect == "read" and len(entry.args) == 1 and entry.kinds() == ["url"]:
        [(name, guess)] = entry.args.items()
        if not guess.fields:
            entry.args[name] = replace(guess, rule={**guess.rule, "follow": "same_site"})
    return entry


def _effect(tool: Candidate) -> tuple[Effect, str]:
    # Servers call any edit destructive, so only the name makes a tool a `destroy`.
    if tool.does(v.DESTROYS):
        return "destroy", "guessed from the name"
    if tool.effect is not None:
        return tool.effect, "as the tool suggests"
    if not tool.verbs:
        return "write", "TODO: read, write or destroy"
    # `log_event` writes, and `git_log` reads.
    logs = tool.words[:1] == ["log"] and len(tool.words) > 1 and tool.verbs == ["log"]
    names = [{*each.words} for each in tool.parameters]
    saves = any(words & v.OUTPUTS and words & v.FILES for words in names)
    reads = v.READS.issuperset(tool.verbs) and not (logs or saves)
    return "read" if reads else "write", "guessed from the name"


def _timeout(entry: Entry, effect: Effect) -> str:
    roles = {guess.role for _, guess in entry.guesses()}
    if roles & {"command", "open"} or "wait" in entry.tool.words:
        return "60s"
    is_far = "server" in entry.tool.keys or "url" in entry.kinds() or entry.tool.about & v.WEB
    return "30s" if is_far or "sql" in roles else "3s" if effect == "read" else "10s"


def _add_approval(entry: Entry, guesser: ArgumentGuesser, effect: Effect) -> None:
    """A misled model must not be free to pick what a write does."""
    tool, roles = entry.tool, {guess.role for _, guess in entry.guesses()}
    is_limited = any(guess.limits_every_call for guess in entry.args.values())
    if "open" in roles or ("command" in roles and "isolation" not in entry.keys):
        why = "no rule limits all that it can do"
    elif effect == "read" or roles & {"command", "sql"}:
        return
    elif guesser.empowers and not (
        is_limited and entry.kinds() == ["credential"] * len(entry.args)
    ):
        why = "it seems to change who may do what"
    elif tool.does(v.RUNS):
        why = "it seems to run something"
    elif is_limited:
        return
    elif tool.verbs and v.ADDS.issuperset(tool.verbs) and not (guesser.sends or guesser.pays):
        # A question for each note would teach people to approve without reading.
        entry.offers.append("approval: tainted  # TODO: if a misled model could do harm with it")
        return
    else:
        why = "nothing limits its target"
    entry.keys["approval"] = "tainted", f"TODO: {why}; remove this if it is harmless"


def _add_result(entry: Entry, kinds: set[str]) -> None:
    if results.is_secret(entry.tool):
        entry.keys["result"] = {"secret": True}, "TODO: it seems to return secrets"
    elif vouches := results.vouches(entry.tool, kinds):
        entry.keys["result"] = {"vouches": vouches}, "TODO: remove what an outsider can write"
