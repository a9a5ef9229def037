"""`bitjang resume`: undo the kill switch."""

from __future__ import annotations

import click

from .._base.printable import printable
from ._control import by_option, control_of, need_agent
from ._where import in_words, need_declared, where_option


@click.command("resume")
@click.argument("policy")
@click.argument("agent")
@where_option
@by_option
def command(policy: str, agent: str, where: dict[str, str], by: str) -> None:
    """Lift the stop of AGENT that had the same --where. Runs that were halted stay halted."""
    scope = f" for {in_words(where)}" if where else ""
    with control_of(policy) as control:
        need_declared(where, control.policy.labels)
        stops = control.stops(agent)
        if where in stops:
            control.resume(agent, by=by, where=where)
            said = f"{agent} may start new runs{scope}. Those that were halted stay halted."
        else:
            need_agent(control, agent)
            said = f"{agent} has no such stop." if stops else f"{agent} is not stopped."
    click.echo(printable(said))
    for other in (each for each in stops if each != where):
        click.echo(f"It is still stopped for {in_words(other) or 'all runs'}.")
