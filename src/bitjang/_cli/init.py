from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

import click

from .._base.errors import BitjangError
from .._base.printable import printable
from .._review.clients.files import SUFFIXES
from .._review.draft import Candidate, draft_policy
from .._review.draft.servers import Listing, draft_servers
from ._init_module import ToolFinder, import_tools
from ._init_servers import Servers, leave_out


@click.command("init")
@click.argument("source", nargs=-1)
@click.option("--coding", is_flag=True, help="Draft a policy for a coding agent in this project.")
@click.option(
    "--user", is_flag=True, help="With --coding: for every project. Keep it outside them."
)
@click.option("--server", metavar="NAME", help="The MCP server's name in the policy or the file.")
@click.option("--env", multiple=True, metavar="NAME", help="A variable that the command needs.")
@click.option("--header", multiple=True, help="For a URL, as 'Authorization: Bearer ${TOKEN}'.")
@click.option(
    "-o",
    "--output",
    default="policy.yaml",
    show_default=True,
    metavar="FILE",
    help="The file to create, or - for standard output.",
)
def command(
    source: Sequence[str],
    coding: bool,
    user: bool,
    server: str | None,
    env: Sequence[str],
    header: Sequence[str],
    output: str,
) -> None:
    """Draft a policy from real tools. An existing file is never overwritten.

    \b
    bitjang init tools.py                  a Python module, which is imported
    bitjang init .vscode/mcp.json          the servers in an MCP client's configuration
    bitjang init --server git -- CMD ARGS  an MCP server, which is started
    bitjang init --server wiki URL         an MCP server over Streamable HTTP
    bitjang init --coding                  a coding agent's own tools, in this project

    It reads a module's public names, or its __all__. A tool that it cannot make out is taken for a
    write, which asks a person once the run is tainted. It takes a client's variables from its own
    environment, where the input api-token is API_TOKEN. A server that uses SSE or OAuth is left
    out.
    """
    if coding and (source or server or env or header):
        raise click.UsageError("--coding takes no SOURCE, and no option but --output and --user")
    if user and not coding:
        raise click.UsageError("--user goes only with --coding")
    if not (coding or source):
        raise click.UsageError("name a module, a client's configuration or a server, or --coding")
    folder = str(Path(output).absolute().parent)
    if output != "-" and Path(output).exists():
        raise _exists(output)
    if not Path(folder).is_dir():
        raise BitjangError(f"cannot write {output}: its folder does not exist")
    if coding:
        from .._hook.draft import advice, draft

        text = draft(None if user else folder)
        install = f"bitjang hook install {output} coder{' --user' * user} --client claude"
        then = [*advice(text), f"Read it, then run: {install} (or codex, gemini)"]
        _deliver(text, output, "the agent coder", *then)
        return
    first = source[0]
    candidates: list[Candidate] = []
    if not source[1:] and first.lower().endswith(SUFFIXES) and "://" not in first:
        servers = Servers.configured(first, server, folder)
        listed = servers.listings()
    elif server or env or header or source[1:] or "://" in first:
        servers = Servers.named(server or "server", source, env, header, folder)
        listed = servers.listings()
    else:
        servers, listed, candidates = _from_module(first, folder)
    if listed:
        workspace = servers.variables.configuration.workspace
        text = draft_servers(
            listed, folder, others=candidates, workspace=workspace, leave_out=leave_out
        )
    elif candidates:
        text = draft_policy(candidates, leave_out=leave_out)
    else:
        raise BitjangError("no server listed any tool, so no policy was drafted")
    what = [f"the tools of {each.server.name} ({len(each.tools)})" for each in listed]
    _deliver(servers.masked(text), output, ", ".join([*what, *(each.name for each in candidates)]))
    if listed and output != "-":
        click.echo(servers.advice(listed, output))


def _from_module(source: str, folder: str) -> tuple[Servers, list[Listing], list[Candidate]]:
    """An MCP server that the module defines is started, as any other is, to list its tools."""
    with redirect_stdout(sys.stderr):
        finder = ToolFinder(import_tools(source, Path(folder)))
        servers = Servers.of_commands(finder.server_commands(), folder)
        listed = servers.listings()
        candidates = finder.candidates(served=[each.server.name for each in listed])
    if not (listed or candidates):
        raise BitjangError(f"{source} defines no public function that can be a tool")
    return servers, listed, candidates


def _deliver(text: str, output: str, what: str, *then: str) -> None:
    if output == "-":
        click.echo(text, nl=False)
        return
    try:
        with open(output, "x", encoding="utf-8") as stream:
            stream.write(text)
    except FileExistsError:
        raise _exists(output) from None
    except OSError as error:
        raise BitjangError(f"cannot write {output}: {error.strerror}") from None
    click.echo(printable(f"Wrote {output} with {what}."))
    for line in then or [f"Settle each TODO in it, then run: bitjang check {output}"]:
        click.echo(printable(line))


def _exists(file: str) -> BitjangError:
    return BitjangError(f"{file} already exists; name another file with --output")
