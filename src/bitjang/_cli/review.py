"""`bitjang review`: read the audit trail against the policy."""

from __future__ import annotations

import json
import os
import sys
from datetime import UTC, datetime, timedelta
from functools import partial

import click

from .._audit.segments import first_seal
from .._base.labels import Labels
from .._base.printable import printable
from .._policyfile import load
from .._review.usage import terminal
from .._review.usage.report import review
from ._progress import progress_bar
from ._since import parse_since
from ._where import need_declared, where_option


@click.command("review")
@click.argument("policy")
@click.option(
    "--audit", "trails", metavar="FILE", multiple=True, help="Read these, not the policy's trail."
)
@click.option(
    "--since", metavar="WHEN", callback=parse_since, help="7d, 12h or a date. [default: 30d]"
)
@click.option(
    "--month", metavar="YYYY-MM", type=click.DateTime(["%Y-%m"]), help="One month, in UTC."
)
@where_option
@click.option("--json", "as_json", is_flag=True, help="Print the review as JSON.")
@click.option("--html", metavar="FILE", help="Also write it as one self-contained page.")
def command(
    policy: str,
    trails: tuple[str, ...],
    since: datetime | None,
    month: datetime | None,
    where: Labels,
    as_json: bool,
    html: str | None,
) -> None:
    """Show how POLICY was used, and what to change in it. Exit 1 when there are findings.

    Failure and timeout rates are shares of the calls that ran. Latencies include retries, and count
    a timed-out call at its limit. The suggested timeout is twice the present one, which is a guess:
    the call may have hung, which no limit cures.

    Width is not judged for an entry with a $name or relative_to, a masked value, or a wildcard that
    served more than five hosts. All runs share the policy, so --where judges neither width, unused
    grants nor always_approved.

    The page of --html quotes arguments, so it is created with mode 0600.
    """
    until = None
    if month and since:
        raise click.UsageError("give --since or --month, not both")
    if month:
        since = month.replace(tzinfo=UTC)
        until = (since + timedelta(31)).replace(day=1) if since.year < 9999 else None
    since = since or datetime.now(UTC) - timedelta(30)
    loaded = load(policy)
    need_declared(where, loaded.labels)
    trails = trails or (loaded.audit,)
    if html and os.path.isfile(html) and (first_seal(html) or os.path.samefile(html, policy)):
        raise click.BadParameter("that would overwrite a policy or a trail", param_hint="--html")

    with progress_bar("Reading the trail") as progress:
        report = review(loaded, trails, since, until, progress, where)
    if as_json:
        click.echo(json.dumps(report, indent=2))
    else:
        click.echo("\n".join(terminal.lines(report)))
    if html:
        from .._review.usage.page import page

        with progress_bar("Reading the halted runs") as progress:
            _write(html, page(report, loaded, trails, progress))
        click.echo(f"Wrote {printable(html)}", err=True)
    if report["findings"]:
        sys.exit(1)


def _write(path: str, text: str) -> None:
    # The page quotes the trail, so only its owner may read it.
    try:
        with open(path, "w", encoding="utf-8", opener=partial(os.open, mode=0o600)) as file:
            file.write(text)
    except OSError as error:
        raise click.ClickException(f"{printable(path)}: {error.strerror}") from None
