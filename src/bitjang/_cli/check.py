from __future__ import annotations

import sys
from contextlib import redirect_stdout

import click

from .._base.errors import Denied
from .._base.printable import printable
from .._base.words import counted
from .._review.bindings import bindings
from .._review.lint import once_each, warnings
from .._review.lint_strictest import strictest_warnings
from .._runtime.inspection import Inspector


@click.command("check")
@click.argument("policy")
@click.option("--strict", is_flag=True, help="Exit 1 on a warning too.")
@click.option("--strictest", is_flag=True, help="Exit 1 on the newer warnings as well.")
@click.option("--bindings", "markdown", is_flag=True, help="Print who may call what, as Markdown.")
@click.option("--no-import", is_flag=True, help="Do not import or check the tools' functions.")
@click.option("--pins", is_flag=True, help="Start the MCP servers, and show each changed tool.")
def command(
    policy: str, strict: bool, strictest: bool, markdown: bool, no_import: bool, pins: bool
) -> None:
    """Load POLICY, warn of its weak spots, and run its examples."""

    def say(text: str) -> None:
        # With --bindings, standard output holds only the Markdown.
        click.echo(printable(text, lines=True), err=markdown)

    with redirect_stdout(sys.stderr):
        inspector = Inspector(policy, import_functions=not no_import)
    loaded = inspector.policy
    older = warnings(loaded)
    weak_spots = once_each([*older, *strictest_warnings(loaded, inspector.bindings)])
    for warning in weak_spots:
        say(str(warning._replace(message=f"warning: {warning.message}")))
    failed = skipped = 0
    for example in loaded.examples:
        call = f"{example.agent} calling {printable(example.call)}"
        try:
            decision, _, unjudged = inspector.judge(
                example.agent,
                example.call,
                example.args,
                bind=example.bind,
                prompt=example.prompt,
                tainted=example.tainted,
                after=example.after,
            )
        except Denied as denied:
            failed += 1
            say(f"{example.where}: failed: {printable(str(denied))}")
            continue
        if unjudged:
            skipped += 1
            say(f"{example.where}: cannot judge {call}: {printable(unjudged)}")
            continue
        if decision.verdict == example.expect:
            say(f"{example.where}: ok: {call} gets {example.expect}")
        else:
            failed += 1
            say(f"{example.where}: failed: {call} gets {decision.verdict}, not {example.expect}")
        # An example may be denied for another reason than the one that it was written to show.
        if decision.verdict != "allow" or example.expect != "allow":
            say(f"  {printable(decision.reason)}")
    if markdown:
        click.echo(bindings(loaded))
    counts = {"tool": loaded.tools, "agent": loaded.agents, "warning": weak_spots}
    summary = [counted(len(found), noun) for noun, found in counts.items()]
    if loaded.examples:
        summary.append(
            f"{len(loaded.examples) - failed - skipped} of {len(loaded.examples)} examples pass"
        )
    if skipped:
        summary.append(f"{skipped} cannot be judged")
    if pins:
        from ._pins import check_pins

        holding, total = check_pins(loaded, inspector.protected, say)
        failed += total - holding
        summary.append(f"{holding} of {total} pins hold")
    say(f"{policy}: {', '.join(summary)}")
    if failed or (strict and older) or (strictest and weak_spots):
        sys.exit(1)
