"""Guesses the rule for each argument of a tool."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.util import find_spec
from typing import Any, Literal

from ..._output.secret_names import is_secret_name
from . import vocabulary as v
from .candidate import Candidate, Field, words_in

# Secrets, and the files through which a write would run code or take the guard away.
EXCLUDED = [
    *(".git", ".env", ".env.*", "*.env", "!.env.example", ".envrc", "*.pem", "*.key", "*.p12"),
    *("id_rsa*", "id_ecdsa*", "id_ed25519*", ".ssh", ".aws", ".gnupg", ".kube", ".docker"),
    *(".netrc", ".npmrc", ".pypirc", ".pgpass", ".git-credentials", "credentials.json"),
    *(".mcp.json", "mcp.json", "opencode.json*", ".claude*", ".codex", ".gemini"),
]
_LOOKING = ["ls", "pwd", "cat", "head", "tail", "wc", "grep", "git status", "git diff", "git log"]
_CALLER = re.compile(r"(tenant|user|account|customer|org|organi[sz]ation)(_id)?")

# `target`: its rule limits what the call reaches. `open`: it can do anything, whatever its rule.
# `plain`: its name is a secret's, but its value is none.
Role = Literal["target", "open", "command", "sql", "amount", "plain", ""]


@dataclass(frozen=True, slots=True)
class Guess:
    """An empty `rule` is `any`. An object has `fields` in place of a rule."""

    rule: Mapping[str, Any] = field(default_factory=dict)
    comment: str = ""
    role: Role = ""
    fields: Mapping[str, Guess] = field(default_factory=dict)
    # Whether every call has to give it.
    required: bool = False

    def walk(self, name: str) -> Iterator[tuple[str, Guess]]:
        yield name, self
        for inner, guess in self.fields.items():
            yield from guess.walk(inner)

    @property
    def limits_every_call(self) -> bool:
        inner = (each.limits_every_call for each in self.fields.values())
        return self.required and (self.role == "target" or any(inner))

    @property
    def written(self) -> Any:
        if self.fields:
            return {"fields": {name: each.written for name, each in self.fields.items()}}
        return dict(self.rule) or "any"


def head_of(words: Sequence[str]) -> str:
    """The word that says what a name is of: `channel` in `target_channel_id`."""
    return next((word for word in reversed(words) if word not in v.FILLERS), "")


def folders_rule(tool: Candidate) -> dict[str, Any]:
    return {"under": list(tool.folders) or [tool.workspace], "except": EXCLUDED}


class ArgumentGuesser:
    def __init__(self, tool: Candidate, *, reads: bool) -> None:
        self._tool, self._reads = tool, reads
        nouns = set(tool.words)
        heads = {head_of(each.words) for each in tool.parameters}
        self.pays = not reads and (tool.does(v.PAYS) or "amount" in heads or bool(nouns & v.MONEY))
        self.sends = not reads and (tool.does(v.SENDS) or bool(nouns & v.MESSAGES))
        self.empowers = not reads and bool(nouns & v.POWERS or "grant" in nouns)
        self._files_are_elsewhere = not tool.folders and bool(
            tool.is_remote or tool.about & v.ELSEWHERE or heads & {"owner", "bucket"}
        )

    def guesses(self) -> dict[str, Guess]:
        return self._fields(self._tool.parameters, [])

    def _fields(self, fields: Sequence[Field], outer: list[str]) -> dict[str, Guess]:
        found = {each.name: self._guess(each, outer) for each in fields}
        paths = [each for each in fields if "path" in found[each.name].rule]
        roots = [each for each in paths if each.required and v.ROOTS.intersection(each.words)]
        for each in paths if len(roots) == 1 else ():
            if each is not roots[0]:
                guess, rule = found[each.name], {"relative_to": roots[0].name, "except": EXCLUDED}
                found[each.name] = replace(guess, rule={**guess.rule, "path": rule})
        return found

    def _guess(self, it: Field, outer: list[str]) -> Guess:
        # A field that is called `id` or `address` is named by the object that holds it.
        words = it.words if head_of(it.words) not in ("", "address") else [*outer, *it.words]
        if it.fields and it.types == {"object"}:
            fields = self._fields(it.fields, words)
            if any(each.role or each.fields for each in fields.values()):
                return Guess(fields=fields, required=it.required)
        guess = (
            self._credential(it)
            or self._program(it, head_of(words))
            or self._url(it, head_of(words))
            or self._path(it, words)
            or self._destination(it, words)
            or self._amount(it)
            or self._text(it)
        )
        if guess is None and _CALLER.fullmatch(bound := "_".join(it.words)):
            guess = Guess(comment=f"or {{value: ${bound}}}, so that the application sets it")
        return replace(guess or Guess(), required=it.required)

    def _credential(self, it: Field) -> Guess | None:
        if it.format != "password" and not is_secret_name(it.name):
            return None
        is_asset = it.words[-1:] == ["token"] and (
            it.about & v.NOT_CREDENTIALS or (self.pays and it.words[0] in v.ASSET_SIDES)
        )
        if it.format != "password" and (it.is_choice or it.types == {"boolean"} or is_asset):
            return Guess(role="plain")
        bound = "_".join(it.words) or "key"
        comment = f"the user must quote it; or {{value: ${bound}}}, which the model never sees"
        # A login is no limit on what a call reaches, unless the call is there to change it.
        changes_it = not self._reads and not set(self._tool.words).isdisjoint(it.words)
        return Guess({"vouched": "credential"}, comment, "target" if changes_it else "")

    def _program(self, it: Field, head: str) -> Guess | None:
        tool = self._tool
        if not it.is_text:
            return None
        if sql := self._sql(it, head):
            return sql
        if head in v.COMMANDS or it.words[-2:] == ["command", "line"]:
            if not (tool.about | it.about).isdisjoint(("redis", "kubectl", "editor")):
                return Guess(role="open")
            if find_spec("tree_sitter_bash") is None:
                return _refusing("shell", "{command: {allow: [git status]}}")
            rule = {"command": {"allow": _LOOKING, "otherwise": "ask"}}
            return Guess(rule, "TODO: the commands that need no approval", "command")
        is_run = tool.does(v.RUNS) or not tool.verbs or head == "script"
        if head in v.CODE and len(it.words) <= 2 and is_run and not self._reads:
            return Guess(comment="code, which no rule can check", role="open")
        return None

    def _sql(self, it: Field, head: str) -> Guess | None:
        tool = self._tool
        if head not in ("sql", "query", "statement", "stmt"):
            return None
        near = {*tool.about, *it.words, *it.about}
        text = f"{tool.name} {tool.summary} {it.description} {tool.setting}"
        # `words_in` would split PostgreSQL and DuckDB.
        names = {*words_in(text.lower()), *near}
        dialects = {v.DATABASES[word] for word in names if word in v.DATABASES}
        is_named = "sql" in near or re.search(r"\bSELECT\b|SQL", text)
        is_likely = dialects or names & v.OTHER_DATABASES or near & {"db", "database"}
        if not is_named and (not is_likely or near & v.OTHER_QUERIES or "search" in tool.words):
            return None
        if names & v.OTHER_DATABASES and not dialects:
            return Guess(comment="TODO: the sql rule cannot read this database", role="open")
        if tool.does(v.ADDS | v.DESTROYS) and {"table", "index", "view"} & {*tool.words}:
            return Guess(comment="the sql rule admits no change of a schema", role="open")
        if find_spec("sqlglot") is None:
            return _refusing("sql", "{sql: {tables: [orders]}}")
        rule: dict[str, Any] = {"dialect": dialects.pop()} if len(dialects) == 1 else {}
        todo = "TODO: add `tables`" if rule else "TODO: add `dialect` and `tables`"
        if self._reads or not tool.verbs or tool.does(v.RUNS | v.READS):
            return Guess({"sql": rule or {"read_only": True}}, f"it may only read. {todo}", "sql")
        return Guess({"sql": rule | {"read_only": False}}, todo, "open")

    def _url(self, it: Field, head: str) -> Guess | None:
        is_named = head in v.URLS and it.words[-1:] not in (["id"], ["name"], ["text"])
        is_described = re.match(r"(?i)(the |an? )?(\w+ )?url\b", it.description)
        is_url = is_named or it.format in ("uri", "url") or (is_described and head not in v.FILES)
        if it.is_text and is_url:
            return Guess({"vouched": "url"}, role="target")
        return None

    def _path(self, it: Field, words: list[str]) -> Guess | None:
        tool, head = self._tool, head_of(words)
        is_end = head in ("source", "src", "destination", "dest", "dst", "target", "to", "from")
        is_path = (
            (head in v.FILES and words[-1] != "id" and v.NOT_FILES.isdisjoint(words))
            or it.format in ("path", "file-path", "directory-path")
            or (is_end and not self.sends and not v.FILES.isdisjoint(tool.words))
            or re.match(r"(?i)(the |an? )?(absolute|local|file) (file )?path\b", it.description)
        )
        if self.sends and (head == "attachment" or words[-2:] == ["file", "id"]) and not is_path:
            return Guess({"vouched": "attachment"}, "TODO: if it is a file here, add a path rule")
        if not (it.is_text and is_path) or (
            head == "file" and it.about & {"base", "content"} and "path" not in it.about
        ):
            return None
        is_local = "local" in {*words, *it.about} and not tool.is_remote
        if not is_local and (self._files_are_elsewhere or v.ELSEWHERE & {*words, *it.about}):
            # The rule would hand the tool an absolute path on this machine.
            return Guess(comment="TODO: if it is a file on this machine, give it a path rule")
        if self.sends:
            return Guess({"path": folders_rule(tool), "vouched": "path"})
        return Guess({"path": folders_rule(tool)}, role="" if self.pays else "target")

    def _destination(self, it: Field, words: list[str]) -> Guess | None:
        head = head_of(words)
        if it.is_choice or it.types == {"boolean"} or it.format.startswith(("date", "time")):
            return None
        if head == "address" and head_of(words[:-1]) in {*v.DESTINATIONS, *v.PEOPLE}:
            head = head_of(words[:-1])
        kind = "email" if it.format in ("email", "idn-email") else v.DESTINATIONS.get(head)
        if kind == "email" and words[-1:] == ["id"]:
            return None  # It is a message's id.
        if self._reads and kind != "host":
            return None
        reaches = self.sends or self.pays or self.empowers
        if kind is None and head not in v.PEOPLE and not (reaches and head in v.PARTIES):
            is_described = re.match(r"(?i)(\w+ ){0,3}(e-?mail address|iban\b)", it.description)
            if not (it.is_text and is_described):
                return None
        if it.is_number and words[-1] != "id" and head != "to" and kind is None:
            return None  # It is a count, such as `guests`.
        # Whom a call comes from is no limit on where it goes.
        role: Role = "" if {"from", "sender", "source"} & {*words} else "target"
        if kind in (None, "account") and "iban" in it.about:
            kind = "iban"
        if kind is not None:
            return Guess({"vouched": kind}, role=role)
        kind, is_stated = self._kind_of_party(it, words)
        is_record = self._tool.does(v.ADDS | v.DESTROYS) and not reaches
        if is_record and head == "to" and kind == "user":
            return None  # It is the end of a range or of a link.
        return Guess({"vouched": kind}, "" if is_stated else "TODO: check the kind", role)

    def _kind_of_party(self, it: Field, words: list[str]) -> tuple[str, bool]:
        """The kind of address in an argument such as `to`, and whether its description says so."""
        if words[-1:] != ["id"]:
            # The description of a person may well mention a channel.
            is_place = head_of(words) in ("to", "destination", "target")
            for word, kind in v.DESTINATIONS.items():
                if word in it.about and kind in ("email", "phone", "channel" * is_place):
                    return kind, True
            about = self._tool.about
            if self.pays and head_of(words) not in ("customer", "user", "guest"):
                return "iban" if "iban" in about else "account", False
            if about & {"sms", "whatsapp", "phone"}:
                return "phone", False
            if about & v.MAIL or head_of(words) in ("cc", "bcc"):
                return "email", False
        return "address" if head_of(words) == "address" else "user", False

    def _amount(self, it: Field) -> Guess | None:
        is_numeric = it.is_number or (it.is_text and "amount" in it.words)
        if self.pays and is_numeric and head_of(it.words) in v.AMOUNTS:
            rule = {"number": {"min": 0, "ask_above": 100}}
            return Guess(rule, "TODO: the most that needs no approval", "amount")
        return None

    def _text(self, it: Field) -> Guess | None:
        """Text that leaves: all that a sender takes, and a query for an outside service."""
        tool, last = self._tool, "".join(it.words[-1:])
        holds_text = it.is_text or "object" in it.types
        if not holds_text or last in v.TIMES or last == "id" or it.format.startswith("date"):
            return None
        if self._reads:
            is_outside = tool.is_open_world or tool.is_remote or tool.about & v.WEB
            leaves = (is_outside and last in v.QUERIES) or self._has_destination
        else:
            leaves = self.sends or self.pays or self._has_destination or tool.is_remote
        return (
            Guess({"outgoing": True})
            if leaves or (tool.is_open_world and not self._reads)
            else None
        )

    @cached_property
    def _has_destination(self) -> bool:
        return any(
            self._url(each, head_of(each.words)) or self._destination(each, each.words)
            for each in self._tool.parameters
        )


def _refusing(extra: str, rule: str) -> Guess:
    comment = f"TODO: refuses all; install bitjang[{extra}], and write {rule}"
    return Guess({"text": {"one_of": []}}, comment, "target")
