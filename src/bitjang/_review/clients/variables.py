"""Turns a client's variables into the policy's, and moves each secret behind one.

A value has three forms. The live one starts the server now. The written one goes in the policy, and
holds no secret. The client's entry for the proxy sets each variable that the written one names.
"""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from ..._audit.shapes import secrets_in
from ..._output.secret_names import is_secret_name
from ..._upstream.messages import member
from .files import Configuration, Unreadable

_BRACED = r"\$\{(?P<braced>[^{}]+)\}"
_SYNTAX = {
    "claude": _BRACED,
    "vscode": _BRACED,
    "gemini": rf"{_BRACED}|\$(?P<bare>[A-Za-z_]\w*)",
    "opencode": r"\{(?P<braced>(?:env|file):[^{}]+)\}",
    "codex": r"(?!)",
}
_NAME_AND_DEFAULT = re.compile(r"(?:env:)?([A-Za-z_][A-Za-z0-9_]*)(?::-(.*))?", re.DOTALL)
# Set on the proxy, one of these would change the proxy itself, or reach its other servers.
_SHARED = re.compile(
    r"PATH|HOME|LANG|LOGNAME|SHELL|TERM|TMPDIR|USER|TZ|VIRTUAL_ENV|.*_(PROXY|CA_BUNDLE|CAINFO)"
    r"|(PYTHON|LD_|DYLD_|LC_|BITJANG_|NODE_|NPM_|SSL_|PIP_|UV_|DENO_|GRPC_|OTEL_).*",
    re.IGNORECASE,
)
_SCHEME = re.compile(r"\b(Bearer|Basic|Token) *\Z", re.IGNORECASE)
# A key of no known shape: a long run of letters and digits, or a UUID.
_RANDOM = re.compile(
    r"(?<![A-Za-z0-9])(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{20}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-"
)


class Value(NamedTuple):
    live: str
    written: str
    # What the file itself spells out, without what its variables stand for.
    literal: str
    # For each variable in `written`, what the client's entry sets it to.
    variables: dict[str, str]


@dataclass
class Variables:
    """The variables of one proxy, which serves all of a configuration's servers."""

    configuration: Configuration
    # What the proxy's entry sets each one to.
    for_entry: dict[str, str] = field(default_factory=dict)
    # The values that were kept out of the policy, by variable.
    hidden: dict[str, str] = field(default_factory=dict)
    # Those that have no value here, so that a server was started without it.
    unset: set[str] = field(default_factory=set)

    @cached_property
    def _named(self) -> set[str]:
        """The names that the file's variables may have, which no hidden value may take."""
        text = str(self.configuration.entries)
        names = re.findall(r"(?:\$\{?|\{(?=env:|file:))(?:env:|input:|file:)?([\w./~-]+)", text)
        for entry in self.configuration.entries.values():
            for key in ("env_vars", "bearer_token_env_var", "env_http_headers"):
                names += re.findall(r"\w+", str(member(entry, key) or ""))
        return {*names, *(variable_name(os.path.basename(name)) for name in names)}

    def read(self, text: str, own: frozenset[str] = frozenset()) -> Value:
        """`own` are the names under the server's `env`, which stand for the server's own values."""
        live, written, literal, position = "", "", "", 0
        variables: dict[str, str] = {}
        for found in re.finditer(_SYNTAX[self.configuration.client], text):
            before, position = text[position : found.start()], found.end()
            inner = found[found.lastgroup or 0]
            part = Value(found[0], found[0], "", {}) if inner in own else self._one(inner, found[0])
            live, written = live + before + part.live, written + before + part.written
            literal += _SCHEME.sub("", before) + part.literal
            variables |= part.variables
        rest = text[position:]
        return Value(live + rest, written + rest, literal + rest, variables)

    def of_environment(self, name: str, spelt: str, default: str | None = None) -> Value:
        live = os.environ.get(name) or default
        if live is None and name not in os.environ:
            self.unset.add(name)
            # Many servers list their tools with any key, but do not start with none.
            live = "unset" if is_secret_name(name) else ""
        written = f"${{{name}}}" if default is None else f"${{{name}:-{default}}}"
        if default is not None:
            spelt = f"${{{name}:-}}"  # Each place keeps its own default.
        return Value(live or "", written, default or "", {name: spelt})

    def keep(self, value: Value) -> str:
        self.for_entry |= value.variables
        return value.written

    def hide(self, value: Value, server: str, name: str, place: str, *, alone: bool = False) -> str:
        """The variable that stands for `value`. With `alone`, it is called `name` if it can be."""
        wanted = variable_name(f"{server}_{name}")
        names = [name] * (alone and not _SHARED.fullmatch(name)) + [wanted]
        names += [
            f"{wanted}_{count}" for count in range(2, len(self.for_entry) + len(self._named) + 3)
        ]
        free = next(
            each
            for each in names
            if self.hidden.get(each) == value.live
            or not (each in self.for_entry or each in self._named)
        )
        self.hidden[free] = value.live
        self.for_entry.setdefault(free, f"TODO: {place} of {server}")
        return f"${{{free}}}"

    def _one(self, inner: str, spelt: str) -> Value:
        known = self.configuration
        workspace = known.workspace or os.getcwd()
        folders = {
            **dict.fromkeys(("workspaceFolder", "workspaceRoot", "cwd"), workspace),
            "workspaceFolderBasename": os.path.basename(workspace),
            "userHome": os.path.expanduser("~"),
            **dict.fromkeys(("pathSeparator", "/"), os.sep),
        }
        kind, _, rest = inner.partition(":")
        if kind in folders:
            return Value(folders[kind], folders[kind], "", {})
        if kind == "input":
            name, default = variable_name(rest), known.inputs.get(rest, {}).get("default")
            if isinstance(default, str) and not os.environ.get(name):
                return Value(default, f"${{{name}}}", "", {name: spelt})
            return self.of_environment(name, spelt)
        if kind == "file":
            name = variable_name(os.path.basename(rest))
            return Value(read_file(known.folder, rest).strip(), f"${{{name}}}", "", {name: spelt})
        if named := _NAME_AND_DEFAULT.fullmatch(inner):
            return self.of_environment(named[1], spelt, named[2])
        if kind in ("command", "config"):
            raise Unreadable(f"only the client knows what its ${{{kind}:...}} stands for")
        return Value(spelt, spelt, spelt, {})


def variable_name(text: str) -> str:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", text).upper()
    return re.sub(r"^(?=\d|$)|[^A-Z0-9]", "_", words)


def holds_secret(text: str) -> bool:
    """Errs towards yes. A path that exists is none, however random its name."""
    is_path = text.startswith(("/", "./", "~/")) and os.path.exists(os.path.expanduser(text))
    return not is_path and bool(secrets_in(text) or _RANDOM.search(text))


def read_file(folder: str, name: str) -> str:
    try:
        with open(os.path.join(folder, os.path.expanduser(name)), encoding="utf-8-sig") as stream:
            return stream.read(1_000_000)
    except (OSError, ValueError):
        raise Unreadable(f"the file {name} that it names cannot be read") from None
