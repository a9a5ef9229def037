"""`bitjang stop`: the kill switch."""

from __future__ import annotations

import click

from .._base.errors import Unavailable
from .._base.printable import printable
from .._runtime.control import Control
from ._control import by_option, control_of, need_agent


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
            if _is_stopped(control, agent):
                raise Unavailable(
                    f"{agent} is stopped, but that is not recorded: {error}"
                ) from None
            raise Unavailable(f"{agent} was NOT stopped: {error}") from None
    click.echo(printable(f"{agent} is stopped, until `bitjang resume`."))


def _is_stopped(control: Control, agent: str) -> bool:
    try:
        stop = control.store.kill_switches().get(agent)
    except Unavailable:
        return False
    return stop is not None and stop.active
