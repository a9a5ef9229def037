"""`bitjang approvals`: list and decide the calls that wait for a person."""

from __future__ import annotations

import json
from dataclasses import asdict

import click

from .._core.ledger import Approval
from .._core.printable import printable
from ._control import by_option, control_of


@click.group("approvals")
def command() -> None:
    """List and decide the calls that wait for a person."""


@command.command("list")
@click.argument("policy")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array.")
def list_command(policy: str, as_json: bool) -> None:
    """Show the pending calls, oldest first."""
    with control_of(policy) as control:
        pending = control.approvals.list()
    if as_json:
        plain = [asdict(approval) for approval in pending]
        click.echo(json.dumps(plain, indent=2, default=lambda moment: moment.isoformat()))
    else:
        click.echo("\n\n".join(map(_describe, pending)) or "No call is waiting for approval.")


@command.command("approve")
@click.argument("policy")
@click.argument("id")
@by_option
def approve_command(policy: str, id: str, by: str) -> None:
    """Let the call run once, when the application repeats it."""
    with control_of(policy) as control:
        approval = control.approvals.approve(id, by=by)
    click.echo(f"{_describe(approval)}\nApproved. It runs once, when the call is repeated.")


@command.command("reject")
@click.argument("policy")
@click.argument("id")
@by_option
def reject_command(policy: str, id: str, by: str) -> None:
    """Refuse the call."""
    with control_of(policy) as control:
        approval = control.approvals.reject(id, by=by)
    click.echo(f"{_describe(approval)}\nRejected.")


def _describe(approval: Approval) -> str:
    """Each value is whole, and on one line, so that none can pass for another line."""
    lines = [
        f"{approval.id}  {approval.agent} calls {approval.tool}"
        f"  expires {approval.expires:%Y-%m-%d %H:%M:%S} UTC",
        f"  run: {approval.run}",
        f"  why: {approval.reason}",
        *(
            f"  {name} = {json.dumps(value, ensure_ascii=False)}"
            for name, value in approval.args.items()
        ),
    ]
    return "\n".join(map(printable, lines))
