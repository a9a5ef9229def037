"""`bitjang stop`: the kill switch."""

from __future__ import annotations

from contextlib import suppress

import click

from .._base.errors import Unavailable
from .._base.printable import printable
from ._control import by_option, control_of, need_agent
from ._where import in_words, need_declared, where_option


@click.command("stop")
@click.argument("policy")
@click.argument("agent")
@where_option
@by_option
def command(policy: str, agent: str, where: dict[str, str], by: str) -> None:
    """Halt AGENT's runs in every process on the store, and admit no new ones until `resume`."""
    with control_of(policy) as control:
        need_agent(control, agent)
        need_declared(where, control.policy.labels)
        try:
            control.stop(agent, by=by, where=where)
        except Unavailable as error:
            # Either the store or the audit trail failed. The operator must know whether it stopped.
            stopped = False
            with suppress(Unavailable):
                stopped = where in control.stops(agent)
            state = "is stopped, but that is not recorded" if stopped else "was NOT stopped"
            raise Unavailable(f"{agent} {state}: {error}") from None
    scope = f" for {in_words(where)}" if where else ""
    click.echo(printable(f"{agent} is stopped{scope}, until `bitjang resume`."))
