"""Builds a `sandbox` entry, of a tool or of a server."""

from __future__ import annotations

import os
import re
from typing import Annotated, Any, Literal

from .._base import policy
from .._base import settings as v
from .._base.policy import Keys
from .._base.shape import Shape, key, quoted
from .._rules.hosts import check_pattern
from .problems import Problems
from .reading import read

VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


class Sandbox(Shape):
    read: list[v.NonEmpty] = key("More paths to read.", [])
    write: list[v.NonEmpty] = key("More paths to write.", [])
    hosts: list[v.NonEmpty] = key("More hosts to reach.", [])
    env: list[v.NonEmpty] = key("The environment variables to pass on.", [])
    memory: v.Size = key("The memory limit.")
    processes: v.Positive = key("The most processes.")
    hide: list[v.NonEmpty] = key("Paths inside the grants that cannot be read.", [])
    read_only: list[v.NonEmpty] = key("Paths inside the grants that cannot be changed.", [])
    lifetime: Annotated[Literal["call", "run"], v.one_of("call", "run")] = key(
        "run: one sandbox serves all of a run's calls of the tool.", "call"
    )


def build_sandbox(data: Any, keys: Keys, folder: str, problems: Problems) -> policy.Sandbox:
    if data == {}:
        return policy.Sandbox()
    shape = read(Sandbox, data, keys, problems)
    for name in ("read", "write", "hosts", "hide", "read_only"):
        for index, entry in enumerate(getattr(shape, name)):
            if "$" in entry or (name != "hosts" and "*" in entry):
                hint = "Write it in full. A $name belongs in the argument's rule."
                problems.add((*keys, name, index), f"{quoted(entry)} is not expanded here", hint)
    for host in shape.hosts:
        try:
            if "$" not in host:
                check_pattern(host)
        except ValueError as error:
            problems.add((*keys, "hosts"), str(error), 'Write host, host:port or "*.host".')
    for index, name in enumerate(shape.env):
        if not VARIABLE_NAME.fullmatch(name):
            problems.add(
                (*keys, "env", index), "expected a variable's name", "Write only the name."
            )
    return policy.Sandbox(
        read=tuple(absolute(path, folder) for path in shape.read),
        write=tuple(absolute(path, folder) for path in shape.write),
        hosts=tuple(shape.hosts),
        env=tuple(shape.env),
        memory=shape.memory,
        processes=shape.processes,
        hide=tuple(absolute(path, folder) for path in shape.hide),
        read_only=tuple(absolute(path, folder) for path in shape.read_only),
        lifetime=shape.lifetime,
    )


def absolute(path: str, folder: str) -> str:
    return os.path.abspath(os.path.join(folder, os.path.expanduser(path)))
