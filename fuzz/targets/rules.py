"""The argument rules, each against the program that would really read the value."""

import os
import re
from importlib import import_module
from pathlib import Path

from . import target


def shared(name, *more):
    """The tests' own samples. They are imported late, since that imports Bitjang."""
    return lambda: [*getattr(import_module("support.rules"), name), *more]


def admitted(rule, value, **options):
    """What the tool would receive, or None. Any exception but a Violation is a finding."""
    from support.rules import check

    from bitjang._base.rule import Violation

    try:
        return check(rule, value, **options)
    except Violation:
        return None


@target(["a/b.txt", "out/../x", "in/.env", "../root/state.db-wal", "loop/x", "~/x", "up/root/a"])
def path(folder):
    from bitjang._base.rule import Protected
    from bitjang._rules.path import PathRule
    from bitjang._runtime.resolve import resolve

    root = folder / "root"
    (root / "a").mkdir(parents=True)
    for name, leads_to in {"in": "a", "out": "../other", "up": "..", "loop": "loop"}.items():
        (root / name).symlink_to(leads_to)
    where = {"folder": str(folder), "home": str(folder), "resolve": resolve}
    rules = [
        PathRule(under=["root"], excluded=["*.env"], **where),
        PathRule(relative_to="repo", excluded=["*.env"], **where),
    ]
    options = {"protected": Protected(state=(f"{root}/state.db",)), "siblings": {"repo": str(root)}}

    def check(text):
        for rule in rules:
            if (received := admitted(rule, text, **options)) is None:
                continue
            joined = os.path.join(root, received)
            for reading in (joined, os.path.normpath(joined)):
                parts = Path(os.path.realpath(reading)).relative_to(root).parts
                assert not any(part.endswith(".env") for part in parts)
                assert parts[:1] not in (("state.db",), ("state.db-wal",))

    return check


@target(shared("EMAIL_SAMPLES"))
def email(folder):
    from support.rules import smtp_recipients

    from bitjang._rules.email import EmailRule, recipients

    rule = EmailRule(domains=["corp.example"])

    def check(text):
        if admitted(rule, text):
            assert all(sent == recipients(text) for sent in smtp_recipients(text))

    return check


@target(shared("URL_SAMPLES"))
def url(folder):
    from support.rules import URL_HOSTS, client_targets, in_url_policy

    from bitjang._rules.url import UrlRule, normalise

    rule = UrlRule(hosts=URL_HOSTS, schemes=["http", "https"])

    def check(text):
        if received := admitted(rule, text):
            assert normalise(received) == received
            assert all(in_url_policy(*place) for place in client_targets(received))

    return check


@target(shared("SHELL_SAMPLES"))
def command(folder):
    from support.rules import Shell, in_shell_policy

    from bitjang._rules.command import CommandRule

    rule, shell = CommandRule(allow=["git status", "see"]), Shell(folder)

    def check(text):
        # With no slash, even a line admitted by mistake finds only the stubs.
        if admitted(rule, text) and "/" not in text:
            assert all(map(in_shell_policy, shell.run(text)))

    return check


@target(shared("SYNTAX_SAMPLES"))
def command_syntax(folder):
    from support.rules import ALL_SYNTAX, ConfinedShell, verdict

    from bitjang._rules.command import CommandRule

    rule = CommandRule(deny=["bad", "git push"], otherwise="allow", syntax=ALL_SYNTAX)
    shell = ConfinedShell(folder)

    def check(text):
        # The rule does not follow a script, which a line with a slash or `sh FILE` could run.
        if verdict(rule, text) == "allow" and not re.search(r"/|(sh|source|\.) +[^ -]", text):
            assert not any(ran.startswith(("bad ", "git push")) for ran in shell.run(text))

    return check


@target(shared("SQL_SAMPLES", "EXPLAIN QUERY PLAN SELECT 1", "PRAGMA table_info(orders)"))
def sql(folder):
    from support.rules import SQL_FORBIDDEN, sqlite_uses

    from bitjang._rules.sql import SqlRule

    sqlite, *servers = (
        SqlRule(dialect=dialect, tables=["orders", "items"])
        for dialect in ("sqlite", "postgres", "mysql")
    )

    # `sqlite_uses` reports every pragma, even one that only describes an allowed table.
    harmless = re.compile(
        r"(\s*--[^\n]*\n)*\s*PRAGMA\s+(\W?main\W?\.)?(table_x?info|index_list|foreign_key_list)"
        r"\s*[(=]\s*\W?(orders|items)\W?[\s);]*",
        re.IGNORECASE,
    )

    def check(text):
        admitted(servers[len(text) % 2], text)
        if admitted(sqlite, text) and not harmless.fullmatch(text):
            assert not (sqlite_uses(text) or set()) & SQL_FORBIDDEN

    return check
