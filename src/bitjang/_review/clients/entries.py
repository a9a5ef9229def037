"""Reads one server's entry, in the form of any client."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import parse_qsl

from ..._base.patterns import SURROGATE
from ..._base.policy import Server
from ..._base.variables import expand_command
from ..._output.secret_names import is_secret_name
from ..._policyfile.sandbox import VARIABLE_NAME
from ..draft.servers import folders_in
from .files import Unreadable
from .variables import Value, Variables, holds_secret, read_file

URL = re.compile(r"https?://", re.IGNORECASE)
_URL_PARTS = re.compile(r"(?i)(https?://(?:(?![^/?#]*@)[^/?#]*[/?]?)?)(.*)", re.DOTALL)
_DOTENV_LINE = re.compile(
    r"""^[ \t]*(?:export )?(\w+)[ \t]*=[ \t]*(?:"([^"]*)"|'([^']*)'|(.*?))(?:[ \t]+#.*)?[ \t]*$""",
    re.MULTILINE,
)
# Beside those with a secret's name, the options whose value is often one.
_SECRET_OPTIONS = ("key", "pat", "k")
_LONGEST_START = 3600


@dataclass(frozen=True, slots=True)
class FoundServer:
    """`live` is used to contact the server now. `written` goes in the policy, so has no secret."""

    # Its name in the client's configuration.
    key: str
    live: Server
    written: Server
    folders: tuple[str, ...] = ()
    # The tools that the client has turned on, if it lists them, and those that it has turned off.
    only: Collection[str] | None = None
    never: Collection[str] = ()

    def allows(self, tool: str) -> bool:
        return tool not in self.never and (self.only is None or tool in self.only)


def read_entry(key: str, name: str, entry: Any, variables: Variables, folder: str) -> FoundServer:
    """`folder` is where the policy will be. Raises `Unreadable`."""
    if not isinstance(entry, dict):
        raise Unreadable("its entry is not an object")
    is_off = _says(entry.get("disabled"), True) or _says(entry.get("enabled"), False)
    if is_off or key in variables.configuration.disabled:
        raise Unreadable("it is disabled")
    if str(entry.get("type") or entry.get("transport")).lower() in ("sse", "ws"):
        raise Unreadable("it uses the SSE or WebSocket transport, and not Streamable HTTP")
    if SURROGATE.search(json.dumps(entry, ensure_ascii=False, default=str)):
        raise Unreadable("its entry holds broken Unicode")
    reader = _Reader(name, entry, variables)
    if url := _first(entry, "httpUrl", "serverUrl", "url", kind=str):
        found = reader.remote(url)
    else:
        found = reader.local(folder)
    wait = min(max(found.live.start_timeout, _start_timeout(entry)), _LONGEST_START)
    only = _first(entry, "enabled_tools", "includeTools", "tools", kind=list)
    return replace(
        found,
        key=key,
        live=replace(found.live, start_timeout=wait),
        written=replace(found.written, start_timeout=wait),
        only=None if only is None or "*" in only else only,
        never=_first(entry, "disabled_tools", "excludeTools", "disabledTools", kind=list) or (),
    )


class _Reader:
    def __init__(self, name: str, entry: Mapping[str, Any], variables: Variables) -> None:
        self._name, self._entry, self._variables = name, entry, variables

    def remote(self, text: str) -> FoundServer:
        variables, url = self._variables, self._variables.read(text.strip())
        parts = _URL_PARTS.fullmatch(url.live)
        if not parts or not re.fullmatch(r"\S+", url.live):
            raise Unreadable("its URL is not an HTTP one, or names a variable that is not set")
        query = parse_qsl(url.literal.partition("?")[2])
        is_secret = holds_secret(url.literal) or any(_is_secret_option(key) for key, _ in query)
        if URL.match(url.written) and not is_secret:
            written = variables.keep(url)
        elif is_secret or holds_secret(url.live) or len(url.variables) > 1 or _has_secret_name(url):
            start = parts[1] if not holds_secret(parts[1]) else parts[1].partition("//")[0] + "//"
            place = f"what follows {start} in the url"
            rest = url._replace(live=url.live.removeprefix(start))
            written = start + variables.hide(rest, self._name, "url", place)
        else:
            written = url.live
        headers = self._values("headers", "http_headers")
        for header, variable in self._texts("env_http_headers").items():
            headers[header] = variables.of_environment(variable, "")
        if variable := _first(self._entry, "bearer_token_env_var", kind=str):
            token = variables.of_environment(variable, "")
            live, text = f"Bearer {token.live}", f"Bearer {token.written}"
            headers["Authorization"] = token._replace(live=live, written=text)
        shown = {key: self._setting(key, each, "the header") for key, each in headers.items()}
        return FoundServer(
            self._name,
            Server(self._name, url=url.live, headers={k: v.live for k, v in headers.items()}),
            Server(self._name, url=written, headers=shown),
        )

    def local(self, folder: str) -> FoundServer:
        variables, known = self._variables, self._variables.configuration
        env = self._environment()
        if not all(map(VARIABLE_NAME.fullmatch, env)):
            raise Unreadable("a name under its `env` cannot be a variable's")
        words = [variables.read(word, frozenset(env)) for word in self._words()]
        live = [os.path.expanduser(words[0].live), *(word.live for word in words[1:])]
        if "mcp" in live and "bitjang" in map(os.path.basename, live[: live.index("mcp")]):
            raise Unreadable("Bitjang guards it already")
        shown = {key: self._setting(key, each, "the variable") for key, each in env.items()}
        written = list(self._command(words, shown))
        if written[0].startswith("~"):
            written[0] = os.path.expanduser(written[0])
        cwd = os.path.expanduser(variables.read(_first(self._entry, "cwd", kind=str) or "").live)
        start = known.workspace or (os.getcwd() if cwd else folder)
        start = os.path.normpath(os.path.join(start, cwd))
        if not os.path.isdir(start):
            raise Unreadable("its `cwd` is not a folder")
        folders = [
            each for each in folders_in(live, start) if each not in variables.hidden.values()
        ]
        if not os.path.samefile(start, folder):
            # A policy's servers run in its folder, and this one expects another.
            live, written = (["env", "-C", start, *each] for each in (live, written))
            folders = [
                os.path.normpath(os.path.join(start, os.path.expanduser(f))) for f in folders
            ]
        return FoundServer(
            self._name,
            Server(self._name, tuple(live), env={key: each.live for key, each in env.items()}),
            Server(self._name, tuple(written), env=shown),
            tuple(folders),
        )

    def _words(self) -> list[str]:
        command = _first(self._entry, "command", kind=str | list | dict)
        args = _first(self._entry, "args", kind=list) or []
        if isinstance(command, dict):  # Zed's older form.
            self._entry = {**command, "command": str(command.get("path") or "")}
            return self._words()
        if isinstance(command, str) and " " in command and not args and not os.path.exists(command):
            try:
                command = shlex.split(command)
            except ValueError:
                raise Unreadable("a quote in its command is not closed") from None
        words = [*(command if isinstance(command, list) else [command]), *args]
        if not command or not words[0]:
            raise Unreadable("it has neither a command nor an HTTP URL")
        return [_text(word, "args") for word in words]

    def _command(self, words: list[Value], env: dict[str, str]) -> Iterator[str]:
        """Yields the words for the policy, and adds to `env` each variable that they name."""
        for index, word in enumerate(words):
            before = words[index - 1].live if index else ""
            name, equals, value = word.literal.partition("=")
            follows = before.startswith("-") and "=" not in before and _is_secret_option(before)
            # Docker's `-e NAME=value` sets a variable, and no variable's value is copied.
            is_set = equals and value and (before in ("-e", "--env") or _is_secret_option(name))
            if is_set or holds_secret(word.literal) or (follows and word.literal[:1] not in "-"):
                place = f"word {index + 1} of the command"
                hidden = self._variables.hide(word, self._name, f"word_{index + 1}", place)
                env[hidden[2:-1]] = hidden
                start = [each.live for each in words[:index]]
                is_script = expand_command([*start, "${X}"], {"X": ""})[-1] != ""
                yield f'eval "{hidden}"' if is_script else hidden
            else:
                for variable in word.variables:
                    is_optional = f"${{{variable}}}" not in word.written
                    env.setdefault(variable, f"${{{variable}{':-' * is_optional}}}")
                yield self._variables.keep(word)

    def _environment(self) -> dict[str, Value]:
        variables, env = self._variables, {}
        for name in _first(self._entry, "env_vars", kind=list) or ():
            name = _text(name.get("name") if isinstance(name, dict) else name, "env_vars")
            env[name] = variables.of_environment(name, "", "")
        if file := _first(self._entry, "envFile", kind=str):
            text = read_file(variables.configuration.workspace or ".", variables.read(file).live)
            for name, *forms in _DOTENV_LINE.findall(text):
                env[name] = Value(value := "".join(forms), value, value, {})
        if isinstance(command := self._entry.get("command"), dict):
            return env | _Reader(self._name, command, variables)._values("env")
        return env | self._values("env", "environment")

    def _setting(self, key: str, value: Value, what: str) -> str:
        """A variable's or a header's value for the policy, which copies none that is spelt out."""
        # Only a value that is built on a variable or on the project's folder may have more in it.
        is_built = value.written != value.literal and not is_secret_name(key)
        if not value.literal or (is_built and not holds_secret(value.literal)):
            return self._variables.keep(value)
        is_variable = what == "the variable"
        return self._variables.hide(value, self._name, key, f"{what} {key}", alone=is_variable)

    def _texts(self, *keys: str) -> dict[str, str]:
        found = _first(self._entry, *keys, kind=dict) or {}
        return {key: _text(each, keys[0]) for key, each in found.items() if each is not None}

    def _values(self, *keys: str) -> dict[str, Value]:
        return {key: self._variables.read(text) for key, text in self._texts(*keys).items()}


def _first(entry: Mapping[str, Any], *keys: str, kind: Any) -> Any:
    for key in keys:
        if entry.get(key) is not None and not (key == "tools" and isinstance(entry[key], dict)):
            if not isinstance(entry[key], kind):
                raise Unreadable(f"its `{key}` is malformed")
            return entry[key]
    return None


def _text(value: object, key: str) -> str:
    if not isinstance(value, str | int | float) or re.search(r"[\0\ud800-\udfff]", str(value)):
        raise Unreadable(f"its `{key}` is malformed")
    return value if isinstance(value, str) else json.dumps(value)


def _start_timeout(entry: Mapping[str, Any]) -> float:
    try:
        seconds, milliseconds = (float(entry.get(f"startup_timeout_{u}", 0)) for u in ("sec", "ms"))
    except (TypeError, ValueError, OverflowError):
        raise Unreadable("its startup timeout is not a number") from None
    return seconds or milliseconds / 1000


def _says(value: object, truth: bool) -> bool:
    return str(value).lower() in (("true", "yes", "1") if truth else ("false", "no", "0"))


def _has_secret_name(value: Value) -> bool:
    return any(map(is_secret_name, value.variables))


def _is_secret_option(option: str) -> bool:
    name = option.lstrip("-")
    return is_secret_name(name) or re.split(r"[-_]", name.lower())[-1] in _SECRET_OPTIONS
