"""`bitjang resume`: undo the kill switch."""

from __future__ import annotations

import click

from .._base.printable import printable
from ._control import by_option, control_of, is_stopped, need_agent


@click.command("resume")
@click.argument("policy")
@click.argument("agent")
@by_option
def command(policy: str, agent: str, by: str) -> None:
    """Admit new runs of AGENT again. Those that were halted stay halted."""
    with control_of(policy) as control:
        if not is_stopped(control, agent):
            need_agent(control, agent)
            click.echo(printable(f"{agent} is not stopped."))
            return
        control.resume(agent, by=by)
    click.echo(printable(f"{agent} may start new runs. Those that were halted stay halted."))
