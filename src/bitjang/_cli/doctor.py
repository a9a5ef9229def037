"""`bitjang doctor`: report what the sandbox enforces on this machine, and try the hooks."""

from __future__ import annotations

import os
import sys

import click

from .._base.errors import BitjangError
from .._base.printable import printable
from .._hook.clients import CLIENTS
from .._hook.settings import Settings
from .._hook.unconfined import has_relative_entry
from .._workers.sandbox.describe_plan import describe_tier, never_enforced
from .._workers.sandbox.host import this_host
from .._workers.sandbox.plan import Unenforceable
from .._workers.sandbox.self_test import self_test

_RELATIVE_PATH = """
Your PATH has a relative or empty entry. Start the client without it, or else a policy with a
sandboxed shell refuses every line and file tool."""
_WITHOUT_NAMESPACES = """
Refused at load in this tier: listed hosts, `processes`, `hide`, `read_only`, `lifetime: run`,
and a writable folder that holds the policy, the audit, the store or code in use.
To get user namespaces:
  Docker        run with a seccomp profile that allows them, and with
                --security-opt systempaths=unconfined
  Ubuntu 24.04  give Python an AppArmor profile with `userns,`, or set the sysctl
                kernel.apparmor_restrict_unprivileged_userns to 0
  elsewhere     set the sysctl user.max_user_namespaces above 0"""


@click.command()
def command() -> None:
    """Say what the sandbox enforces on this host, by trying it.

    It also tries each hook that is installed for this folder or this user. Exit 1 if there is no
    sandbox here, or if a trial goes wrong.
    """
    sys.exit(0 if all([_try_sandbox(), _try_hooks()]) else 1)


def _try_sandbox() -> bool:
    try:
        host = this_host()
    except Unenforceable as why:
        click.echo(f"No sandbox: {printable(why.message)}.\n{why.remedy}")
        return False
    click.echo(f"Sandbox: {printable(describe_tier(host))}\n")
    results = list(self_test())
    for what, is_right, detail in results:
        click.echo(f"  {'ok' if is_right else 'WRONG':5}  {what:32}  {printable(detail)}")
    click.echo("\nNot enforced:")
    for gap in never_enforced(host):
        click.echo(f"  {gap}")
    if host.tier == "landlock":
        click.echo(_WITHOUT_NAMESPACES)
    return all(result.is_right for result in results)


def _try_hooks() -> bool:
    every = [Settings(dialect, user) for dialect in CLIENTS.values() for user in (False, True)]
    results = {}
    for settings in every:
        try:
            if settings.has_hook():
                results[settings.file] = settings.trial()
        except BitjangError as error:
            results[settings.file] = False, str(error)
    click.echo(
        "\nHooks:" if results else "\nHooks: none is installed for this folder or this user."
    )
    for file, (works, detail) in results.items():
        click.echo(printable(f"  {'ok' if works else 'WRONG':5}  {file}: {detail}", lines=True))
    if results and has_relative_entry(os.get_exec_path()):
        click.echo(_RELATIVE_PATH)
    return all(works for works, _ in results.values())
