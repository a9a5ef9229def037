"""Builds an MCP server's entry. No message shows a value, since any of them may be a secret."""

from __future__ import annotations

import re
from typing import Annotated, Any

from .._base import policy
from .._base import settings as v
from .._base.shape import Shape, key, nested
from .._base.variables import VARIABLE
from .agents import NAME, NAME_HINT
from .problems import Problems
from .reading import read
from .sandbox import VARIABLE_NAME, build_sandbox

_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_HTTP_URL = re.compile(r"https?://[^\s/]\S*", re.IGNORECASE)


class Server(Shape):
    command: list[v.Text] = key("The program and its arguments, which may use `env`.", [])
    url: v.NonEmpty = key("A Streamable HTTP endpoint; it may hold ${VARIABLES}.")
    env: v.Environment = key("Variables for the command, or the names of those to pass on.", {})
    headers: dict[str, v.Text] = key("HTTP headers; a value may hold ${VARIABLES}.", {})
    sandbox: Annotated[Any, nested("Sandbox")] = key("Confine the command to these grants.")
    start_timeout: v.Duration = key("How long it may take to start. Default: 60s.", 60.0)


def build_server(name: str, data: Any, folder: str, problems: Problems) -> policy.Server:
    keys = ("servers", name)
    shape = read(Server, data, keys, problems)
    if not NAME.fullmatch(name):
        problems.add(keys, "this cannot be a server's name", NAME_HINT)
    if bool(shape.command) == bool(shape.url) and not problems.within(*keys):
        problems.add(
            keys,
            "a server needs either a command or a url",
            "Write command: [program, argument], or url: https://host/mcp.",
        )
    if shape.url and not (_HTTP_URL.fullmatch(shape.url) or VARIABLE.match(shape.url)):
        problems.add((*keys, "url"), "expected an HTTP URL", "Write one such as https://host/mcp.")
    if bool(shape.command) != bool(shape.url):
        other, its_keys = ("command", ("env", "sandbox")) if shape.url else ("url", ("headers",))
        for each in shape.model_fields_set.intersection(its_keys):
            problems.add((*keys, each), f"this is for a server with a {other}", "Remove it.")
    for variable in shape.env:
        if not VARIABLE_NAME.fullmatch(variable):
            hint = "Write env: [NAME], or env: {NAME: value}."
            problems.add((*keys, "env"), "expected the names of variables", hint)
    for header, value in shape.headers.items():
        if not _HEADER_NAME.fullmatch(header) or not (value.isascii() and value.isprintable()):
            hint = 'Use one line of plain ASCII, as in Authorization: "Bearer ${TOKEN}".'
            problems.add((*keys, "headers"), "expected HTTP headers", hint)
    sandbox = None
    if "sandbox" in shape.model_fields_set:
        sandbox = build_sandbox(shape.sandbox, (*keys, "sandbox"), folder, problems)
    return policy.Server(
        name,
        tuple(shape.command),
        shape.url,
        shape.env,
        shape.headers,
        sandbox,
        shape.start_timeout,
    )
