"""`bitjang explain`: show how a policy would decide one call, without running it."""

from __future__ import annotations

import json
import sys
from contextlib import redirect_stdout
from typing import Any

import click

from .._base.policy import Earlier
from .._base.printable import printable
from .._policyfile.agents import earlier_call
from .._policyfile.problems import guess
from .._runtime.inspection import Inspector
from ._bind import bind_option


def _parse_earlier(_context: object, _option: object, given: tuple[str, ...]) -> list[Earlier]:
    try:
        return [earlier_call(json.loads(each)) for each in given]
    except (ValueError, RecursionError) as error:
        example = '{"call": "get_order", "args": {"order": "A1"}, "result": {"total": 40}}'
        raise click.BadParameter(printable(f"{error}. It takes JSON such as {example}")) from None


@click.command("explain")
@click.argument("policy")
@click.argument("agent")
@click.argument("tool")
@click.argument("arguments", metavar="JSON", default="{}")
@bind_option
@click.option("--prompt", default="", help="The user's own words, which may vouch for a value.")
@click.option("--tainted", is_flag=True, help="Decide as if the run had read untrusted text.")
@click.option(
    "--after",
    multiple=True,
    callback=_parse_earlier,
    metavar="JSON",
    help="An earlier call, as under an example's `after`. May be repeated.",
)
@click.option("--no-import", is_flag=True, help="Do not import or check the tools' functions.")
def command(
    policy: str,
    agent: str,
    tool: str,
    arguments: str,
    bind: dict[str, Any],
    prompt: str,
    tainted: bool,
    after: list[Earlier],
    no_import: bool,
) -> None:
    """Give the verdict on AGENT calling TOOL with the arguments JSON, and the line that decides.

    The tool does not run, and nothing is recorded. Exit 0 only on allow.
    """
    # A tool's module may print as it is imported, which must not mix with the verdict.
    with redirect_stdout(sys.stderr):
        inspector = Inspector(policy, import_functions=not no_import)
    loaded = inspector.policy
    if agent not in loaded.agents:
        raise click.UsageError(printable(f"unknown agent {agent!r}. {guess(agent, loaded.agents)}"))
    decision, _, unjudged = inspector.judge(
        agent, tool, arguments, bind=bind, prompt=prompt, tainted=tainted, after=after
    )
    lines = [f"{decision.verdict}: {decision.reason}"]
    if unjudged:
        lines = [f"cannot judge: {unjudged}", f"apart from that, {lines[0]}"]
    if decision.rule not in decision.reason:
        lines.append(f"rule: {decision.rule}")
    if decision.args is not None and decision.verdict != "deny":
        lines.append(f"the tool receives: {json.dumps(decision.args, ensure_ascii=False)}")
    entry = loaded.tools.get(tool)
    if entry and entry.effect != "read" and loaded.staging:
        lines.append("in staging, this is a dry run")
    if entry and entry.isolation == "sandbox":
        from .._workers.sandbox.describe_plan import explain_plan

        function = inspector.functions.get(tool)
        lines += explain_plan(loaded, inspector.protected, entry, function, bind)
    click.echo("\n".join(map(printable, lines)))
    sys.exit(0 if decision.verdict == "allow" and not unjudged else 1)
