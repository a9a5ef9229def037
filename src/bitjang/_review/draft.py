"""Drafts a commented policy for tools, wherever they live. Each guess errs towards refusing."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .._base.printable import printable
from .._base.rule import Effect
from .lint import words_of

_READS = re.compile(
    r"(get|read|list|search|find|fetch|look ?up|show|view|describe|count|check|grep|browse)\b"
)
_WRITES = re.compile(r"\b(and|or|then|out|in)\b")
DESTROYS = re.compile(r"\b(delete|remove|drop|destroy|purge|erase|wipe|truncate|rm)\b")
_CALLER = re.compile(r"(tenant|user|account|customer|org|organi[sz]ation)( id)?")
_HEADER = """\
# A draft: read every line. Whatever is not listed is refused.
# After each edit, run `bitjang check` on this file.
version: 1"""


@dataclass(frozen=True, slots=True)
class Candidate:
    """A tool to draft an entry for. `keys` say where it lives, such as `function`."""

    name: str
    description: str
    schema: Mapping[str, Any]
    # The effect that the tool claims. Without one, it is guessed from the name.
    effect: Effect | None = None
    keys: Mapping[str, str] = field(default_factory=dict)
    # The entry that `@safe_tool` gave it, which no guess may replace.
    entry: Mapping[str, Any] | None = None
    # The folders on its server's command line, which are a good guess for its `path` rules.
    folders: Sequence[str] = ()


class _Guess(NamedTuple):
    # Matches the words in a parameter's name, or its schema's `format`.
    pattern: str
    # The YAML anchor for the rule, if several arguments share it.
    anchor: str
    rule: str
    comment: str


_GUESSES = (
    _Guess(
        r".*\b(url|uri|link)s?",
        "hosts",
        "{url: {hosts: [docs.example]}}",
        "TODO: the hosts that it may reach",
    ),
    _Guess(
        r".*\b(path|file|filename|filepath|dir|directory|directories|folder)s?",
        "folders",
        "{path: {under: [./workspace]}}",
        "TODO: the folders that it may use",
    ),
    _Guess(
        r"to|b?cc|.*\b(email|recipient)s?",
        "recipients",
        "{email: {domains: [corp.example]}}",
        "TODO: the allowed domains",
    ),
    _Guess(
        r"(shell )?(command|cmd)",
        "commands",
        "{text: {one_of: []}}",
        "TODO: refuses all; write {command: {allow: [git status]}}, with isolation: sandbox",
    ),
    _Guess(
        r"sql( query| statement)?",
        "statements",
        "{text: {one_of: []}}",
        "TODO: refuses all; write {sql: {dialect: sqlite, tables: [orders]}}",
    ),
)


def draft_policy(
    candidates: Sequence[Candidate],
    *,
    sections: Sequence[str] = (),
    agent: str = "assistant",
    agent_keys: Mapping[str, str] | None = None,
) -> str:
    """The text of a policy that grants every candidate. `sections` are YAML, placed before it."""
    uses = Counter(guess for each in candidates for guess in _guesses(each).values() if guess)
    shared = [guess for guess, count in uses.items() if count > 1]
    blocks = [_HEADER, *sections]
    if shared:
        lines = (f"  {one.anchor}: &{one.anchor} {one.rule}  # {one.comment}" for one in shared)
        blocks.append("\n".join(["x-rules:  # Rules that several arguments use.", *lines]))
    blocks.append("tools:\n" + "\n\n".join("\n".join(_entry(each, shared)) for each in candidates))
    grants = [
        "agents:",
        f"  {scalar(agent)}:",
        *(f"    {key}: {scalar(value)}" for key, value in (agent_keys or {}).items()),
        "    tools:  # TODO: keep only those that it needs",
        *(f"      - {scalar(each.name)}" for each in candidates),
    ]
    return "\n\n".join([*blocks, "\n".join(grants)]) + "\n"


def scalar(text: str) -> str:
    """`text` as YAML that reads back as the same text, and hides nothing from a reader."""
    plain = re.fullmatch(r"[^\W\d][\w.-]*(:[\w.]+)?", text) and printable(text) == text
    if plain and text.lower() not in ("true", "false", "null", "yes", "no", "on", "off"):
        return text
    return printable(json.dumps(text, ensure_ascii=False))


def _effect(candidate: Candidate) -> Effect:
    words = words_of(candidate.name).strip()
    if candidate.effect is not None:
        return candidate.effect
    if DESTROYS.search(words):
        return "destroy"
    return "read" if _READS.match(words) and not _WRITES.search(words) else "write"


def _entry(candidate: Candidate, shared: Sequence[_Guess]) -> Iterator[str]:
    effect = _effect(candidate)
    if summary := " ".join(candidate.description.strip().split("\n\n")[0].split()):
        yield f"  # {printable(summary if len(summary) <= 96 else summary[:93] + '...')}"
    yield f"  {scalar(candidate.name)}:"
    for key, value in candidate.keys.items():
        yield f"    {key}: {scalar(value)}"
    if candidate.entry is not None:
        for key, value in candidate.entry.items():
            if key not in candidate.keys:
                yield f"    {key}: {printable(json.dumps(value, ensure_ascii=False))}"
        return
    basis = "as the tool suggests" if candidate.effect else "guessed from the name"
    yield f"    effect: {effect}  # {basis}: read, write or destroy"
    yield f"    timeout: {'3s' if effect == 'read' else '10s'}"
    guesses = _guesses(candidate)
    if any(guess and guess.anchor in ("hosts", "recipients") for guess in guesses.values()):
        yield "    # external: true  # if it calls an outside service; it then needs a rate"
        yield "    # rate: 20/hour"
    yield "    args:" if guesses else "    args: {}"
    for name, guess in guesses.items():
        if guess and guess in shared:
            rule = f"*{guess.anchor}"
        elif guess:
            rule = f"{guess.rule}  # {guess.comment}"
        elif _CALLER.fullmatch(words_of(name)):
            bound = words_of(name).replace(" ", "_")
            rule = f"any  # or {{value: ${bound}}}, so that the application sets it"
        else:
            rule = "any"
        yield f"      {scalar(name)}: {rule}"


def _guesses(candidate: Candidate) -> dict[str, _Guess | None]:
    properties = candidate.schema.get("properties")
    listed = properties.items() if isinstance(properties, Mapping) and not candidate.entry else ()
    guesses = {name: _guess(name, schema) for name, schema in listed}
    for name, guess in guesses.items():
        if candidate.folders and name in ("source", "destination"):
            guess = _guess("path", candidate.schema["properties"][name])
        if guess and guess.anchor == "folders" and candidate.folders:
            server = candidate.keys["server"].encode("punycode").decode().rstrip("-")
            guesses[name] = guess._replace(
                anchor=f"{server.replace('.', '--')}-folders",
                rule=f"{{path: {{under: [{', '.join(map(scalar, candidate.folders))}]}}}}",
            )
    return guesses


def _guess(name: str, schema: Any) -> _Guess | None:
    """Guesses a rule, but only for a parameter that takes free text or a list of it."""
    forms = [schema]
    for form in forms:
        if not isinstance(form, Mapping) or form.keys() & {"enum", "const", "$ref"}:
            continue
        if isinstance(form.get("anyOf"), list):
            forms += form["anyOf"]
        elif "items" in form:
            forms.append(form["items"])
        elif "string" in str(form.get("type", "string")):
            for clue in (words_of(str(form.get("format", ""))), words_of(name).strip()):
                for guess in _GUESSES:
                    if re.fullmatch(guess.pattern, clue):
                        return guess
    return None
