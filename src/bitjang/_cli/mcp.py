from __future__ import annotations

import click


@click.command("mcp")
@click.argument("policy")
@click.argument("agent")
@click.argument("server", required=False)
@click.option("--run", metavar="ID", help="Join the run with this id, which other proxies share.")
def command(policy: str, agent: str, server: str | None, run: str | None) -> None:
    """Be an MCP server, on standard input and output, that guards all of AGENT's servers.

    Put this command in place of their entries in an MCP client's configuration. With SERVER, it
    guards only that one.

    Each proxy is a run of its own, unless several share --run. SIGHUP reloads the policy, and
    restarts only the servers whose entries changed. A proxy cannot enforce a limit on tokens or
    cost, a pause or a `provided` argument, and refuses to start with one.
    """
    from .._mcp.stdio import serve

    serve(policy, agent, server, run)
