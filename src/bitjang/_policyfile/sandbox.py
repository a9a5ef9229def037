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
_LEADING_NAME = re.compile(r"\A\$[^\W\d]\w*(?=/|\Z)")
_EVERY_REPOSITORY = re.compile(r"(?<![^/])\*\*/\.git\Z")


class Sandbox(Shape):
    read: list[v.NonEmpty] = key("More paths to read.", [])
    write: list[v.NonEmpty] = key("More paths to write.", [])
    hosts: list[v.NonEmpty] = key("More hosts to reach.", [])
    env: list[v.NonEmpty] = key("The environment variables to pass on.", [])
    memory: v.Size = key("The memory limit.")
    processes: v.Positive = key("The most processes.")
    hide: list[v.NonEmpty] = key("Paths inside the grants that cannot be read.", [])
    read_only: list[v.NonEmpty] = key(
        "Paths inside the grants that cannot be changed. `**/.git` guards every repository.", []
    )
    lifetime: Annotated[Literal["call", "run"], v.one_of("call", "run")] = key(
        "With `run`, one sandbox serves all of a run's calls of the tool.", "call"
    )


def build_sandbox(data: Any, keys: Keys, folder: str, problems: Problems) -> policy.Sandbox:
    if data == {}:
        return policy.Sandbox()
    shape = read(Sandbox, data, keys, problems)
    is_servers = keys[0] == "servers"
    for name in ("read", "write", "hosts", "hide", "read_only"):
        for index, entry in enumerate(getattr(shape, name)):
            may_be_bound = name != "hosts" and not is_servers
            rest = _LEADING_NAME.sub("", entry) if may_be_bound else entry
            if name == "read_only":
                rest = _EVERY_REPOSITORY.sub("", rest)
            if "$" in rest or (name != "hosts" and "*" in rest):
                hint = "Write it in full. " + (
                    "Only a path's first part may be a $name, as in $workspace/.env."
                    if may_be_bound
                    else "A $name belongs in the argument's rule."
                )
                if name == "read_only" and "*" in rest:
                    hint = "Write it in full. The only pattern is **/.git, at a path's end."
                problems.add((*keys, name, index), f"{quoted(entry)} is not expanded here", hint)
            elif _LEADING_NAME.match(entry) and ".." in rest.split("/"):
                message = f"in {quoted(entry)}, .. cannot follow a $name"
                problems.add((*keys, name, index), message, "Bind the folder itself.")
    if is_servers and shape.lifetime == "run":
        message = "a server's sandbox lasts as long as the server, over all runs"
        problems.add((*keys, "lifetime"), message, "Remove `lifetime`.")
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

    def paths(entries: list[str]) -> tuple[str, ...]:
        """One that begins with a `$name` is filled in for each run."""
        return tuple(e if _LEADING_NAME.match(e) else absolute(e, folder) for e in entries)

    return policy.Sandbox(
        read=paths(shape.read),
        write=paths(shape.write),
        hosts=tuple(shape.hosts),
        env=tuple(shape.env),
        memory=shape.memory,
        processes=shape.processes,
        hide=paths(shape.hide),
        read_only=paths(shape.read_only),
        lifetime=shape.lifetime,
    )


def absolute(path: str, folder: str) -> str:
    return os.path.abspath(os.path.join(folder, os.path.expanduser(path)))
