"""`bitjang stop`: the kill switch."""

from __future__ import annotations

from contextlib import suppress

import click

from .._base.errors import Unavailable
from .._base.printable import printable
from ._control import by_option, control_of, is_stopped, need_agent


@click.command("stop")
@click.argument("policy")
@click.argument("agent")
@by_option
def command(policy: str, agent: str, by: str) -> None:
    """Halt AGENT's runs in every process on the store, and admit no new ones until `resume`."""
    with control_of(policy) as control:
        need_agent(control, agent)
        try:
            control.stop(agent, by=by)
        except Unavailable as error:
            # Either the store or the audit trail failed. The operator must know whether it stopped.
            stopped = False
            with suppress(Unavailable):
                stopped = is_stopped(control, agent)
            state = "is stopped, but that is not recorded" if stopped else "was NOT stopped"
            raise Unavailable(f"{agent} {state}: {error}") from None
    click.echo(printable(f"{agent} is stopped, until `bitjang resume`."))
