"""`bitjang approvals`: list and decide the calls that wait for a person."""

from __future__ import annotations

import json
from dataclasses import asdict

import click
from rich.console import Console
from rich.text import Text

from .._base.approval import Approval
from .._base.printable import printable
from ._control import by_option, control_of
from ._folding import show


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
    elif not pending:
        click.echo("No call is waiting for approval.")
    else:
        for index, approval in enumerate(pending):
            if index:
                click.echo()
            _show(approval)


@command.command("approve")
@click.argument("policy")
@click.argument("id")
@by_option
def approve_command(policy: str, id: str, by: str) -> None:
    """Let the call run once, when the application repeats it."""
    with control_of(policy) as control:
        approval = control.approvals.approve(id, by=by)
    _show(approval)
    click.echo("Approved. It runs once, when the call is repeated.")


@command.command("reject")
@click.argument("policy")
@click.argument("id")
@by_option
def reject_command(policy: str, id: str, by: str) -> None:
    """Refuse the call."""
    with control_of(policy) as control:
        approval = control.approvals.reject(id, by=by)
    _show(approval)
    click.echo("Rejected.")


def _show(approval: Approval) -> None:
    """Prints a request with no value shortened, since a person approves what they see."""
    console, expires = Console(), f"{approval.expires:%Y-%m-%d %H:%M:%S} UTC"
    lines = [
        (f"{approval.id}  ", f"{approval.agent} calls {approval.tool}  expires {expires}"),
        ("  run: ", approval.run),
        ("  why: ", approval.reason),
        *(
            (f"  {name} = ", json.dumps(value, ensure_ascii=False))
            for name, value in approval.args.items()
        ),
    ]
    for margin, text in lines:
        show(console, printable(margin), Text(printable(text)))
