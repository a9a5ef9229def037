from __future__ import annotations

import click


@click.command("mcp")
@click.argument("policy")
@click.argument("agent")
@click.argument("server")
@click.option("--run", metavar="ID", help="Join the run with this id, which other proxies share.")
def command(policy: str, agent: str, server: str, run: str | None) -> None:
    """Be an MCP server, on standard input and output, that guards SERVER for AGENT.

    Put this command in place of the server's own in an MCP client's configuration.
    """
    from .._mcp.stdio import serve

    serve(policy, agent, server, run)
