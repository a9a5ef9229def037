"""The MCP half of `bitjang init`: finds the servers, and asks each for its tools."""

from __future__ import annotations

import asyncio
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import redirect_stderr
from dataclasses import asdict, dataclass, field
from importlib.util import find_spec
from io import StringIO
from pathlib import Path

import click

from .._base.errors import BitjangError, PolicyError
from .._base.policy import Server
from .._base.printable import printable
from .._base.variables import VARIABLE
from .._output.secret_names import is_secret_name
from .._output.secrets import Secrets
from .._policyfile import load
from .._policyfile.agents import NAME, NAME_HINT
from .._review.clients.entries import URL, FoundServer, read_entry
from .._review.clients.files import Configuration, Unreadable, read_configuration
from .._review.clients.replacement import proxy_entry
from .._review.clients.variables import Variables
from .._review.draft.servers import Listing
from .._runtime.remote import NEEDS_SDK, connect
from .._upstream.messages import NoAnswer
from .._upstream.tool_list import why_not_relayed

_LOG_LINES = 8


def leave_out(name: str, why: str) -> None:
    click.echo(printable(f"Left out {name}: {why}."), err=True)


def _located(words: Sequence[str], folder: str) -> list[str]:
    """Names a virtual environment's program by its path, since an MCP client has another PATH."""
    if "/" in words[0] or (found := shutil.which(words[0])) is None:
        return list(words)
    program = Path(os.path.abspath(found))
    if not any((program.parent.parent / mark).exists() for mark in ("pyvenv.cfg", "conda-meta")):
        return list(words)
    is_inside = program.is_relative_to(folder)
    return [f"./{program.relative_to(folder)}" if is_inside else str(program), *words[1:]]


@dataclass
class Servers:
    """The servers to draft a policy for. `folder` is where it will be, and so where they run."""

    variables: Variables
    folder: str
    found: list[FoundServer] = field(default_factory=list)

    @classmethod
    def named(
        cls,
        name: str,
        words: Sequence[str],
        env: Sequence[str],
        headers: Sequence[str],
        folder: str,
    ) -> Servers:
        """The one server that the command line describes."""
        if not NAME.fullmatch(name):
            raise click.UsageError(printable(f"{name!r} cannot be a server's name. {NAME_HINT}"))
        is_url = len(words) == 1 and URL.match(words[0])
        if env if is_url else headers:
            raise click.UsageError("--env is for a command, and --header for a URL")
        if any(":" not in header for header in headers):
            raise click.UsageError("write --header as 'Name: value'; value may hold ${VARIABLE}")
        if not all(each.isidentifier() for each in env):
            raise click.UsageError("--env takes only the name of a variable; set it beforehand")
        pairs = (header.split(":", 1) for header in headers)
        entry = {
            "url" if is_url else "command": words[0] if is_url else _located(words, folder),
            "env": {each: f"${{{each}}}" for each in env},
            "headers": {key.strip(): value.strip() for key, value in pairs},
        }
        servers = cls(Variables(Configuration()), folder)
        servers._add(name, entry)
        # It is not known how this user's client would pass a variable on.
        servers.variables.for_entry |= {
            variable: "TODO: its value"
            for variable, text in servers.variables.for_entry.items()
            if text.startswith("$")
        }
        return servers

    @classmethod
    def of_commands(cls, commands: Mapping[str, list[str]], folder: str) -> Servers:
        servers = cls(Variables(Configuration()), folder)
        for name, words in commands.items():
            servers._add(name, {"command": words})
        return servers

    @classmethod
    def configured(cls, file: str, only: str | None, folder: str) -> Servers:
        """The servers in an MCP client's configuration file, or the one called `only`."""
        try:
            configuration = read_configuration(file)
        except Unreadable as why:
            raise click.UsageError(printable(str(why))) from None
        if only is not None and only not in configuration.entries:
            known = ", ".join(configuration.entries)
            raise click.UsageError(printable(f"{file} has no server called {only}, only {known}"))
        for note in configuration.notes:
            click.echo(printable(note), err=True)
        servers = cls(Variables(configuration), folder)
        for key in configuration.entries if only is None else [only]:
            servers._add(key, configuration.entries[key])
        return servers

    def _add(self, key: str, entry: object) -> None:
        name = stem = re.sub(r"^\W|[^\w.-]", "_", key)[:64] or "server"
        while any(each.written.name == name for each in self.found):
            name = stem = f"{stem[:56]}_{len(self.found) + len(stem)}"
        try:
            found = read_entry(key, name, entry, self.variables, self.folder)
            keys = {"command", "url", "env", "headers"}
            for server in (found.written, found.live):
                load(
                    {
                        "servers": {
                            name: {k: v for k, v in asdict(server).items() if v and k in keys}
                        }
                    }
                )
        except Unreadable as why:
            leave_out(key, str(why))
        except PolicyError as error:
            leave_out(key, error.problems[0].message)
        else:
            self.found.append(found)

    def listings(self) -> list[Listing]:
        """Starts or contacts each server, and asks for its list of tools. It calls no tool."""
        if find_spec("mcp") is None and any(each.live.url for each in self.found):
            raise BitjangError(". ".join(NEEDS_SDK))

        async def ask_all() -> list[tuple[Listing | None, list[str]]]:
            return await asyncio.gather(*map(self._ask, self.found))

        # What servers log would bury our own lines, so it is shown only for one that fails.
        with redirect_stderr(StringIO()) as logs:
            answers = asyncio.run(ask_all())
        mask = self._secrets().mask
        lines = logs.getvalue().splitlines()
        for found, (listing, notes) in zip(self.found, answers, strict=True):
            own = [line for line in lines if line.startswith(f"{found.live.name}: ")]
            for line in [*(own[-_LOG_LINES:] if listing is None else ()), *notes]:
                click.echo(printable(mask(line)), err=True)
        return [listing for listing, _ in answers if listing is not None]

    async def _ask(self, found: FoundServer) -> tuple[Listing | None, list[str]]:
        """Its listing, and what the user is to be told of it."""
        connection, tool_list = connect(found.live, self.folder, None)
        unset = ", ".join(self._unset_for(found.written))
        try:
            await tool_list.read(found.live.start_timeout)
            offered = tool_list.tools.items()
            faults = tool_list.faults | {n: why for n, e in offered if (why := why_not_relayed(e))}
            tools = [each for name, each in offered if found.allows(name) and name not in faults]
            if not tools:
                raise NoAnswer("it has no tools")
        except NoAnswer as error:
            why = f"{error}; the environment does not set {unset}" if unset else str(error)
            return None, [f"Left out {found.key}: {why}."]
        finally:
            await connection.close()
        notes = [f"Left out {name}: {why}." for name, why in faults.items()]
        if unset:
            notes.append(f"{found.key} was started without {unset}, so it may have more tools.")
        return Listing(found.written, tools, found.folders), notes

    def masked(self, draft: str) -> str:
        """A server may quote its key in a tool's description, which the draft has as a comment."""
        mask = self._secrets().mask
        return re.sub(r"(?m)(?<=^  # ).*", lambda comment: mask(comment[0]), draft)

    def _secrets(self) -> Secrets:
        passed = (os.getenv(name, "") for name in self.variables.for_entry if is_secret_name(name))
        return Secrets([*self.variables.hidden.values(), *passed])

    def _unset_for(self, server: Server) -> list[str]:
        text = " ".join([server.url or "", *server.env.values(), *server.headers.values()])
        return sorted(self.variables.unset.intersection(f[1] for f in VARIABLE.finditer(text)))

    def advice(self, listed: Sequence[Listing], policy: str) -> str:
        servers = [each.server for each in listed]
        keys = ", ".join(each.key for each in self.found if each.written in servers)
        return printable(
            f"Then, in the client's configuration, replace {keys} with this one entry:\n"
            + proxy_entry(servers, self.variables, policy),
            lines=True,
        )
