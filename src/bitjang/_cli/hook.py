"""`bitjang hook`: put a policy over a coding agent's own tools."""

from __future__ import annotations

import textwrap

import click

from .._base.printable import printable
from .._hook.clients import CLIENTS
from .._hook.gateway import need_usable
from .._hook.settings import Settings
from .._hook.unconfined import sandboxed_shell
from .._runtime.services import Services

_client = click.option(
    "--client", required=True, type=click.Choice(list(CLIENTS)), help="The coding agent."
)
_user = click.option(
    "--user", is_flag=True, help="For every project, and not just the one in this folder."
)


@click.group("hook")
def command() -> None:
    """Guard a coding agent's own tools, through its hooks."""


@command.command()
@click.argument("policy")
@click.argument("agent")
@_client
@_user
def install(policy: str, agent: str, client: str, user: bool) -> None:
    """Have the client hold each of its sessions to AGENT of POLICY.

    The client's other settings are kept. Run it again after you move the policy or Bitjang.

    It writes .claude/settings.local.json, .codex/hooks.json or .gemini/settings.json. With --user
    it writes the client's file in your home folder, or where CLAUDE_CONFIG_DIR, CODEX_HOME or
    GEMINI_CLI_HOME says. A hook cannot enforce the rules `value` and `provided`, or a limit on
    tokens or cost, so a policy with those is refused.
    """
    dialect, services = CLIENTS[client], Services(policy, hosted="hook")
    services.close()
    need_usable(services.policy, agent)
    settings = Settings(dialect, user)
    settings.install(policy, agent)
    click.echo(printable(f"Installed the hook in {settings.file}."))
    is_sandboxed = sandboxed_shell(services.policy) is not None
    advice = [
        dialect.advice,
        dialect.advice_if_sandboxed if is_sandboxed else dialect.advice_if_unconfined,
    ]
    if not user:
        advice.append(
            f"Add {dialect.project_settings} to .gitignore, since the hook holds this machine's "
            "paths, and .bitjang, which holds the audit trail. Or else the agent may commit them."
        )
    if setting := settings.switched_off():
        click.echo(printable(f"- The hook is off until you change {setting}."))
    for each in filter(None, [*advice, "`bitjang doctor` tries the hook."]):
        click.echo(textwrap.fill(each, 96, initial_indent="- ", subsequent_indent="  "))


@command.command()
@_client
@_user
def uninstall(client: str, user: bool) -> None:
    """Take the hook out of the client's settings, and nothing else."""
    settings = Settings(CLIENTS[client], user)
    what = "Removed the hook from" if settings.uninstall() else "There is no hook of Bitjang's in"
    click.echo(printable(f"{what} {settings.file}."))
