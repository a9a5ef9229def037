"""`bitjang replay`: which recorded calls an edited policy would decide otherwise."""

from __future__ import annotations

import sys
from collections import Counter
from datetime import datetime

import click

from .._audit import read
from .._audit.reading import stamp
from .._base.labels import selects
from .._base.printable import printable
from .._base.words import counted
from .._review.replay import Judgement, replay
from .._runtime.inspection import Inspector
from ._since import parse_since
from ._where import need_declared, where_option


@click.command("replay")
@click.argument("policy")
@click.option(
    "--audit", "trails", metavar="FILE", multiple=True, help="Read this trail, not the policy's."
)
@click.option("--since", metavar="WHEN", callback=parse_since, help="7d, 12h or a date.")
@where_option
@click.option("--strict", is_flag=True, help="Exit 1 on a call that cannot be judged, too.")
def command(
    policy: str,
    trails: tuple[str, ...],
    since: datetime | None,
    where: dict[str, str],
    strict: bool,
) -> None:
    """List the recorded calls that POLICY would decide otherwise, and exit 1 if there are any.

    Nothing is run, stored or imported.

    It compares grants, delegations, argument rules, approvals and totals, and resolves paths on
    today's file system. A call cannot be judged if a value that a rule reads is not in the trail,
    if the edit changes vouching, taint or a requirement, or if the tool has a validator. The trail
    has defaults filled in, so removing an argument also lists the calls that only used its default.
    """
    inspector = Inspector(policy, import_functions=False)
    need_declared(where, inspector.policy.labels)
    counts: Counter[str] = Counter()

    def damaged(message: str) -> None:
        counts["damaged"] += 1
        click.echo(printable(message), err=True)

    # A total counts the calls before --since too.
    has_totals = any(tool.totals for tool in inspector.policy.tools.values())
    records = read(
        trails or [inspector.policy.audit], since=None if has_totals else since, damaged=damaged
    )
    first = stamp(since) if since else ""
    for judgement in replay(inspector, records):
        if judgement.record["time"] < first or not selects(
            where, judgement.record.get("labels", {})
        ):
            continue
        counts[judgement.kind] += 1
        if judgement.kind in ("changed", "unknown"):
            click.echo(f"{printable(_title(judgement))}\n  {printable(judgement.reason)}")
    total = counts["same"] + counts["changed"] + counts["unknown"]
    click.echo(
        f"{counted(total, 'call')}: {counts['changed']:,} would be decided otherwise, "
        f"{counts['unknown']:,} cannot be judged, {counts['same']:,} the same"
    )
    if counts["apart"]:
        click.echo(f"Left out: {counts['apart']:,} that no rule decided, such as a limited call.")
    if counts["changed"] or counts["damaged"] or (strict and counts["unknown"]):
        sys.exit(1)


def _title(judgement: Judgement) -> str:
    get = judgement.record.get
    change = f"{get('verdict')} -> {judgement.verdict}" if judgement.verdict else "cannot judge"
    act = (
        f"delegates to {get('delegate')}" if get("event") == "delegate" else f"calls {get('tool')}"
    )
    call = f"  call {get('call_id')}" if get("call_id") else ""
    time = get("time", "")[:19].replace("T", " ")
    return f"{time}  {change}  {get('agent')} {act}  run {get('run')}{call}"
