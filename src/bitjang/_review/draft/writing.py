"""Writes a draft as commented YAML, in which whatever a tool says of itself stays text."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ..._base.errors import BitjangError, PolicyError
from ..._base.printable import printable
from ..._policyfile import load
from ..._policyfile.questions import BUILT_IN_KINDS
from .arguments import EXCLUDED, Guess
from .candidate import Candidate
from .entries import Entry, entries_for

AGENT = "assistant"
_HEADER = """\
# A draft: read every line, and settle each TODO, which marks a guess.
# Whatever is not listed is refused. After each edit, run `bitjang check` on this file.
version: 1"""
_KNOWN = """\
# Once a run has read untrusted text, a person is asked about each `vouched` value, and each link in
# `outgoing` text, that the user did not name. TODO: list those that need no question.
# known:"""
_SHARED = """\
x-rules:  # What several arguments use.
  # These are refused when a call names them, but a tool that searches a folder can still find them.
  # `check` always warns of that, and so `check --strict` fails. Keep the list all the same."""
_KNOWN_EXAMPLES = {"email": '"*@corp.example"', "url": '"https://docs.example/*"'}

LeaveOut = Callable[[str, str], None]


def draft_policy(
    candidates: Sequence[Candidate],
    *,
    sections: Sequence[str] = (),
    agent_keys: Mapping[str, str] | None = None,
    leave_out: LeaveOut = lambda name, why: None,
) -> str:
    """The text of a policy that grants every candidate whose entry loads.

    `sections` are YAML, placed before the tools. `leave_out` is told of each other one, and why.
    """
    entries = [each for each in entries_for(candidates) if _loads(each, leave_out)]
    if not entries:
        raise BitjangError("no tool can be used, so no policy was drafted")
    writer = _Writer(entries)
    grants = [
        "agents:",
        f"  {AGENT}:",
        *(f"    {key}: {scalar(value)}" for key, value in (agent_keys or {}).items()),
        "    tools:  # TODO: keep only those that it needs",
        *(f"      - {scalar(each.tool.name)}" for each in entries),
    ]
    tools = "tools:\n" + "\n\n".join("\n".join(writer.entry(each)) for each in entries)
    blocks = [_HEADER, *sections, *_vouching(entries), writer.shared, tools, "\n".join(grants)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def scalar(text: str) -> str:
    """`text` as YAML that reads back as the same text, and hides nothing from a reader."""
    plain = re.fullmatch(r"[^\W\d][\w.-]*(:[\w.]+)?|\d+[sm]", text) and printable(text) == text
    if plain and text.lower() not in ("true", "false", "null", "yes", "no", "on", "off"):
        return text
    return printable(json.dumps(text, ensure_ascii=False))


def _loads(entry: Entry, leave_out: LeaveOut) -> bool:
    server = entry.tool.keys.get("server")
    servers = {server: {"command": ["server"]}} if server else {}
    try:
        # `@safe_tool` has checked its own entry. YAML takes no key of over 1,024 characters.
        if any(len(scalar(name)) > 1_000 for name, _ in entry.guesses()):
            leave_out(entry.tool.name, "the name of a parameter is too long")
            return False
        if entry.tool.entry is None:
            load({"servers": servers, "tools": {entry.tool.name: entry.written}})
    except PolicyError as error:
        leave_out(entry.tool.name, error.problems[0].message)
        return False
    return True


def _vouching(entries: Sequence[Entry]) -> Iterator[str]:
    kinds = list(dict.fromkeys(kind for entry in entries for kind in entry.kinds()))
    if listable := [kind for kind in kinds if kind != "credential"]:
        lines = (f"#   {kind}: [{_KNOWN_EXAMPLES.get(kind, '')}]" for kind in listable)
        yield "\n".join([_KNOWN, *lines])
    if own := [kind for kind in kinds if kind not in BUILT_IN_KINDS]:
        lines = (
            f"  {kind}: {{from: [{'quoted' if kind == 'credential' else 'prompt'}]}}"
            for kind in own
        )
        yield "\n".join(["kinds:  # How the user names a value of each kind.", *lines])


class _Writer:
    """Writes each set of folders, and the exclusions, once under an anchor."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._anchors: list[tuple[Any, str]] = []
        rules = [each.rule.get("path") for entry in entries for _, each in entry.guesses()]
        lines = []
        if any(rules):
            lines += [_SHARED, "  excluded: &excluded ["]
            rows = (EXCLUDED[start : start + 7] for start in range(0, len(EXCLUDED), 7))
            lines += [*(f"    {', '.join(map(scalar, row))}," for row in rows), "  ]"]
            self._anchors.append((EXCLUDED, "excluded"))
        for rule in rules:
            if rule and "under" in rule and not self._flow(rule).startswith("*"):
                name = "folders" if len(self._anchors) == 1 else f"folders{len(self._anchors)}"
                todo = "TODO: the folders that the tools may use"
                lines.append(f"  {name}: &{name} {self._flow(rule)}  # {todo}")
                self._anchors.append((rule, name))
        self.shared = "\n".join(lines)

    def entry(self, entry: Entry) -> Iterator[str]:
        summary = entry.tool.summary
        for text in filter(None, [summary[:93] + "..." * (len(summary) > 93), entry.tool.note]):
            yield f"  # {printable(text)}"
        yield f"  {scalar(entry.tool.name)}:"
        for key, (value, comment) in entry.keys.items():
            yield _line(f"    {key}: {self._flow(value)}", comment)
        yield from (f"    # {offer}" for offer in entry.offers)
        if entry.tool.entry is None:
            yield "    args:" if entry.args else "    args: {}"
            yield from self._arguments(entry.args, "      ")

    def _arguments(self, guesses: Mapping[str, Guess], indent: str) -> Iterator[str]:
        for name, guess in guesses.items():
            if guess.fields:
                yield from (f"{indent}{scalar(name)}:", f"{indent}  fields:")
                yield from self._arguments(guess.fields, f"{indent}    ")
            else:
                yield _line(f"{indent}{scalar(name)}: {self._flow(guess.written)}", guess.comment)

    def _flow(self, value: Any) -> str:
        for shared, anchor in self._anchors:
            if value == shared:
                return f"*{anchor}"
        if isinstance(value, Mapping):
            pairs = (f"{scalar(key)}: {self._flow(item)}" for key, item in value.items())
            return f"{{{', '.join(pairs)}}}"
        if isinstance(value, list):
            return f"[{', '.join(map(self._flow, value))}]"
        return scalar(value) if isinstance(value, str) else json.dumps(value)


def _line(text: str, comment: str) -> str:
    return f"{text}  # {printable(comment)}" if comment else text
