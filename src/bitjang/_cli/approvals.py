"""`bitjang approvals`: list and decide the calls that wait for a person."""

from __future__ import annotations

import json
import os
import socket
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import click
from rich.console import Console
from rich.text import Text

from .._base.approval import Approval, terms_of
from .._base.printable import printable
from .._runtime.asking import always_means, evidence_lines
from ._control import by_option, control_of
from ._folding import show
from ._where import in_words, need_declared, where_option

_json_option = click.option("--json", "as_json", is_flag=True, help="Print a JSON array.")
_role_option = click.option(
    "--role", "roles", multiple=True, metavar="NAME", help="A role of yours, for `approvers`."
)


@click.group("approvals")
def command() -> None:
    """List and decide the calls that wait for a person."""


@command.command("list")
@click.argument("policy")
@_json_option
@where_option
def list_command(policy: str, as_json: bool, where: dict[str, str]) -> None:
    """Show the pending calls, oldest first."""
    with control_of(policy) as control:
        need_declared(where, control.policy.labels)
        pending = control.approvals.list(where)
    if as_json:
        _print_json(pending)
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
@click.option("--always", is_flag=True, help="Also remember the values that lacked a voucher.")
@_role_option
@by_option
def approve_command(policy: str, id: str, always: bool, roles: tuple[str, ...], by: str) -> None:
    """Let the call run once, when the application repeats it."""
    with control_of(policy) as control:
        approval = control.approvals.approve(id, by=by, roles=roles, remember=always)
        remembers = control.policy.remember and always_means(approval)
    _show(approval)
    click.echo("Approved. It runs once, when the same run repeats the call.")
    if always:
        click.echo(remembers or "Nothing of it can be remembered.")


@command.command("reject")
@click.argument("policy")
@click.argument("id")
@click.option("--note", help="Why, for the model and the audit.")
@_role_option
@by_option
def reject_command(policy: str, id: str, note: str | None, roles: tuple[str, ...], by: str) -> None:
    """Refuse the call."""
    with control_of(policy) as control:
        try:
            approval = control.approvals.reject(id, by=by, roles=roles, note=note)
        except ValueError as error:
            raise click.BadParameter(str(error), param_hint="--note") from None
    _show(approval)
    click.echo("Rejected.")


@command.command("remembered")
@click.argument("policy")
@_json_option
@where_option
def remembered_command(policy: str, as_json: bool, where: dict[str, str]) -> None:
    """Show the values that were approved always."""
    with control_of(policy) as control:
        need_declared(where, control.policy.labels)
        entries = control.store.remembered(where)
    if as_json:
        _print_json(entries)
    elif not entries:
        click.echo("No value is remembered.")
    for each in () if as_json else entries:
        words = f"{each.id}  {each.kind} {each.value}  for {in_words(each.per) or 'everyone'}"
        click.echo(printable(f"{words}  by {each.by}  until {each.expires:%Y-%m-%d}"))


@command.command("revoke")
@click.argument("policy")
@click.argument("id")
@by_option
def revoke_command(policy: str, id: str, by: str) -> None:
    """End a remembered value, so that a person is asked about it again."""
    with control_of(policy) as control:
        entry = control.approvals.revoke(id, by=by)
    click.echo(printable(f"{entry.value} is no longer remembered."))


@command.command("serve")
@click.argument("policy")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="Default: any free one.")
@where_option
@_role_option
@by_option
def serve_command(
    policy: str, port: int, where: dict[str, str], roles: tuple[str, ...], by: str
) -> None:
    """Serve the approvals page on this computer, behind a secret link."""
    try:
        from ..web import Person
        from ..web._local import serve
    except ImportError:
        raise click.ClickException("this needs an extra: pip install 'bitjang[web]'") from None
    with control_of(policy) as control:
        need_declared(where, control.policy.labels)
        try:
            listener = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            message = f"cannot listen on port {port}: {os.strerror(error.errno or 0)}"
            raise click.ClickException(message) from None

        def ready(link: str) -> None:
            click.echo(link)
            words = f"Whoever has this link decides as {by}. It works until you press Ctrl-C."
            click.echo(printable(words), err=True)

        with listener, suppress(KeyboardInterrupt):
            serve(control, Person(by, where=where, roles=roles), listener, ready)


def _print_json(records: Iterable[Any]) -> None:
    plain = [{k: v for k, v in asdict(each).items() if k[0] != "_"} for each in records]
    click.echo(json.dumps(plain, indent=2, default=lambda moment: moment.isoformat()))


def _show(approval: Approval) -> None:
    """Prints a request with no value shortened, since a person approves what they see."""
    console, expires = Console(), f"{approval.expires:%Y-%m-%d %H:%M:%S} UTC"
    deciders, is_open = terms_of(approval).deciders, approval.state == "pending"
    lines = [
        (f"{approval.id}  ", f"{approval.agent} calls {approval.tool}  expires {expires}"),
        ("  run: ", approval.run),
        ("  for: ", in_words(approval.labels)),
        ("  why: ", approval.reason),
        *(
            (f"  {name} = ", json.dumps(value, ensure_ascii=False))
            for name, value in approval.args.items()
        ),
        *(("  ", line) for line in evidence_lines(approval)),
        ("  --role: ", " or ".join(deciders.roles) if deciders and is_open else ""),
        ("  --always: ", always_means(approval) if is_open else ""),
    ]
    for margin, text in lines:
        if text:
            show(console, printable(margin), Text(printable(text)))
