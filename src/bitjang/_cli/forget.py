"""`bitjang forget`: remove a tenant's or a customer's data from the store."""

from __future__ import annotations

import click

from .._base.words import counted
from ._control import by_option, control_of
from ._where import in_words, need_declared, where_option


@click.command("forget")
@click.argument("policy")
@where_option
@by_option
def command(policy: str, where: dict[str, str], by: str) -> None:
    """Remove the selected runs from the store, with their requests and remembered values."""
    if not where:
        raise click.UsageError("say which runs to forget, with --where LABEL=TEXT")
    with control_of(policy) as control:
        need_declared(where, control.policy.labels)
        gone = control.forget(where, by=by)
    click.echo(
        f"Forgot {counted(gone.runs, 'run')}, {counted(gone.approvals, 'request')} and "
        f"{counted(gone.remembered, 'remembered value')} with {in_words(where)}.\n"
        "Totals and rates stay, and hold only digests.\n"
        "The audit trail still holds those runs' records, with their labels and masked arguments."
    )
