"""Builds an MCP server's entry. No message shows a value, since any of them may be a secret."""

from __future__ import annotations

import re
from typing import Any

from .._base.policy import Server
from . import shapes
from .agents import NAME, NAME_HINT
from .problems import Problems
from .reading import read
from .tools import VARIABLE_NAME, build_sandbox

_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_HTTP_URL = re.compile(r"https?://[^\s/]\S*", re.IGNORECASE)


def build_server(name: str, data: Any, folder: str, problems: Problems) -> Server:
    keys = ("servers", name)
    shape = read(shapes.Server, data, keys, problems)
    if not NAME.fullmatch(name):
        problems.add(keys, "this cannot be a server's name", NAME_HINT)
    if bool(shape.command) == bool(shape.url) and not problems.within(*keys):
        problems.add(
            keys,
            "a server needs either a command or a url",
            "Write command: [program, argument], or url: https://host/mcp.",
        )
    if shape.url and not _HTTP_URL.fullmatch(shape.url):
        problems.add((*keys, "url"), "expected an HTTP URL", "Write one such as https://host/mcp.")
    if bool(shape.command) != bool(shape.url):
        other, its_keys = ("command", ("env", "sandbox")) if shape.url else ("url", ("headers",))
        for key in shape.model_fields_set.intersection(its_keys):
            problems.add((*keys, key), f"this is for a server with a {other}", "Remove it.")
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
    return Server(name, tuple(shape.command), shape.url, shape.env, shape.headers, sandbox)
