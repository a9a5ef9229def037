"""The MCP half of `bitjang init`: finds the servers, and asks each for its tools."""

from __future__ import annotations

import asyncio
import json
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import click

from .._base.errors import BitjangError
from .._base.policy import Server
from .._base.printable import printable
from .._policyfile.agents import NAME, NAME_HINT
from .._review.draft_servers import AGENT, Listing
from .._runtime.remote import NEEDS_SDK, connect
from .._upstream.connection import START_TIMEOUT
from .._upstream.messages import NoAnswer, member
from .._upstream.transport import unset_variables

URL = re.compile(r"https?://", re.IGNORECASE)


class FoundServer(NamedTuple):
    """`live` is used to contact the server now. `written` goes in the policy, so has no secret."""

    live: Server
    written: Server


def named(
    name: str, words: Sequence[str], env: Sequence[str], headers: Sequence[str]
) -> list[FoundServer]:
    """The one server that the command line describes."""
    if not NAME.fullmatch(name):
        raise click.UsageError(printable(f"{name!r} cannot be a server's name. {NAME_HINT}"))
    is_url = len(words) == 1 and URL.match(words[0])
    if env if is_url else headers:
        raise click.UsageError("--env is for a command, and --header for a URL")
    if any(":" not in header for header in headers):
        raise click.UsageError("write --header as 'Name: value', where value may hold ${VARIABLE}")
    if not all(each.isidentifier() for each in env):
        raise click.UsageError("--env takes only the name of a variable; set it before the command")
    pairs = (header.split(":", 1) for header in headers)
    server = Server(
        name,
        () if is_url else tuple(words),
        words[0] if is_url else None,
        {each: f"${{{each}}}" for each in env},
        {key.strip(): value.strip() for key, value in pairs},
    )
    return [FoundServer(server, _without_secrets(server))]


def configured(file: str, only: str | None) -> list[FoundServer]:
    """The servers in an MCP client's configuration file, or the one called `only`."""
    try:
        data = json.loads(Path(file).read_bytes())
    except OSError as error:
        raise click.UsageError(printable(f"cannot read {file}: {error.strerror}")) from None
    except (ValueError, RecursionError) as error:
        cause = f"{file} is not plain JSON, which has no comments or trailing commas: {error}"
        raise click.UsageError(printable(cause)) from None
    entries = member(data, "mcpServers") or member(data, "servers")
    if not isinstance(entries, dict) or (only is not None and only not in entries):
        which = "no server" if only is None else f"no server called {only}"
        raise click.UsageError(printable(f"{file} has {which} under `mcpServers` or `servers`"))
    found: dict[str, FoundServer] = {}
    for key in entries if only is None else [only]:
        name = re.sub(r"^\W|[^\w.-]", "_", key)[:64] or "server"
        try:
            if name in found:
                raise ValueError(f"another server is called {name}")
            server = _server(name, entries[key])
            found[name] = FoundServer(server, _without_secrets(server))
        except ValueError as why:
            _leave_out(key, str(why))
    return list(found.values())


def _server(name: str, entry: Any) -> Server:
    if not isinstance(entry, dict):
        raise ValueError("its entry is not an object")
    if entry.get("disabled") or entry.get("type") == "sse":
        raise ValueError("it is disabled" if entry.get("disabled") else "it uses the SSE transport")
    env, headers, args = entry.get("env") or {}, entry.get("headers") or {}, entry.get("args") or []
    if not (isinstance(env, dict) and isinstance(headers, dict) and isinstance(args, list)):
        raise ValueError("its `env`, `headers` or `args` is malformed")
    if isinstance(url := entry.get("url"), str) and URL.match(url):
        return Server(name, url=url, headers={key: str(value) for key, value in headers.items()})
    if not isinstance(entry.get("command"), str):
        raise ValueError("it has neither a command nor an HTTP URL")
    words = (entry["command"], *map(str, args))
    if "mcp" in words and "bitjang" in map(os.path.basename, words[: words.index("mcp")]):
        raise ValueError("Bitjang guards it already")
    if entry.get("cwd"):
        click.echo(f"{name}: its `cwd` is ignored; a server runs in the policy's folder.", err=True)
    return Server(name, words, env={key: str(value) for key, value in env.items()})


def _without_secrets(server: Server) -> Server:
    def variable(header: str) -> str:
        return re.sub(r"^\d|[^A-Z0-9]", "_", f"{server.name}_{header}".upper())

    headers = {
        key: value if re.search(r"\$\{\w+\}", value) else f"${{{variable(key)}}}"
        for key, value in server.headers.items()
    }
    return replace(server, env={key: f"${{{key}}}" for key in server.env}, headers=headers)


def listings(found: Sequence[FoundServer], folder: str) -> list[Listing]:
    """Starts or contacts each server, and asks for its list of tools. It calls no tool."""
    if find_spec("mcp") is None:
        raise BitjangError(". ".join(NEEDS_SDK))

    async def ask_all() -> list[Listing | None]:
        return await asyncio.gather(*(_listing(each, folder) for each in found))

    listed = [each for each in asyncio.run(ask_all()) if each is not None]
    if not listed:
        raise BitjangError("no server listed any tool, so no policy was drafted")
    return listed


async def _listing(found: FoundServer, folder: str) -> Listing | None:
    from .._upstream.sdk import SdkClient

    server = found.live
    connection, tool_list = connect(server, folder, None)
    client = SdkClient(connection)
    try:
        if unset := unset_variables({**server.env, **server.headers}):
            raise NoAnswer(f"the environment does not set {', '.join(unset)}")
        await client.start()
        await tool_list.read(START_TIMEOUT)
        if not tool_list.tools:
            raise NoAnswer("it has no tools")
        return Listing(found.written, list(tool_list.tools.values()))
    except NoAnswer as why:
        _leave_out(server.name, str(why))
        return None
    finally:
        await client.close()


def _leave_out(name: str, why: str) -> None:
    click.echo(printable(f"Left out {name}: {why}."), err=True)


def client_entries(listed: Sequence[Listing], policy: str) -> str:
    """The entries that put the proxy in each server's place in a client's configuration.

    They name this interpreter by its full path, because a client has its own PATH.
    """
    entries = {}
    for server, _ in listed:
        args = ["-m", "bitjang", "mcp", os.path.abspath(policy), AGENT, server.name]
        names = re.findall(
            r"\$\{(\w+)\}", " ".join([*server.env.values(), *server.headers.values()])
        )
        env = {"env": dict.fromkeys(names, "TODO: its value")} if names else {}
        entries[server.name] = {"command": sys.executable, "args": ["-P", *args], **env}
    lines = (f"  {json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items())
    return ",\n".join(lines)
