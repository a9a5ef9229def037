"""Coverage-guided fuzzing of Bitjang's own parsers, against what each one promises.

    python fuzz/parsers.py --seconds 60 [TARGET ...]

Needs atheris, bubblewrap and the `test` extra. The time is shared among the targets, each in its
own process. Nothing is kept between runs: a failure prints its input, which belongs in a test.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

TARGETS = {}


def target(samples):
    """Registers a function that sets up in a folder, and returns the check for one text."""

    def register(prepare):
        TARGETS[prepare.__name__] = prepare, samples
        return prepare

    return register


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


@target("EMAIL_SAMPLES")
def email(folder):
    from support.rules import smtp_recipients

    from bitjang._rules.email import EmailRule, recipients

    rule = EmailRule(domains=["corp.example"])

    def check(text):
        if admitted(rule, text):
            assert all(sent == recipients(text) for sent in smtp_recipients(text))

    return check


@target("URL_SAMPLES")
def url(folder):
    from support.rules import URL_HOSTS, client_targets, in_url_policy

    from bitjang._rules.url import UrlRule, normalise

    rule = UrlRule(hosts=URL_HOSTS, schemes=["http", "https"])

    def check(text):
        if received := admitted(rule, text):
            assert normalise(received) == received
            assert all(in_url_policy(*place) for place in client_targets(received))

    return check


@target("SHELL_SAMPLES")
def command(folder):
    from support.rules import Shell, in_shell_policy

    from bitjang._rules.command import CommandRule

    rule, shell = CommandRule(allow=["git status", "see"]), Shell(folder)

    def check(text):
        # With no slash, even a line admitted by mistake finds only the stubs.
        if admitted(rule, text) and "/" not in text:
            assert all(map(in_shell_policy, shell.run(text)))

    return check


@target("SYNTAX_SAMPLES")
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


@target("SQL_SAMPLES")
def sql(folder):
    from support.rules import SQL_FORBIDDEN, sqlite_uses

    from bitjang._rules.sql import SqlRule

    sqlite, *servers = (
        SqlRule(dialect=dialect, tables=["orders", "items"])
        for dialect in ("sqlite", "postgres", "mysql")
    )

    def check(text):
        admitted(servers[len(text) % 2], text)
        if admitted(sqlite, text):
            assert not (sqlite_uses(text) or set()) & SQL_FORBIDDEN

    return check


POLICY = """\
version: 1
known: {email: ["*@corp.example"]}
tools:
  read: &read
    effect: read
    timeout: 3s
    max_output: 50KB
    args:
      path: {path: {under: [./docs/$tenant], except: ["*.env", "a/[bc]/**"]}}
      kind: {text: {one_of: [a], pattern: "a+"}}
  send:
    <<: *read
    rate: 20/hour
    args:
      to: {email: {domains: [corp.example]}, vouched: email}
      link: {url: {hosts: ["*.docs.example:8443"]}}
      item: {fields: {n: {number: {max: 5}}, who: {value: $tenant}}}
agents:
  helper: {tools: [read, send], limits: {cost: none, iterations: 3}}
"""


@target([POLICY, '{"version": 1, "tools": {}, "agents": {}}'])
def policy(folder):
    from bitjang._base.errors import PolicyError
    from bitjang._policyfile import load

    def outcome(text):
        (folder / "policy.yaml").write_bytes(text.encode())
        try:
            return load(folder / "policy.yaml").hash
        except PolicyError as error:
            assert str(error)
            return None

    assert outcome(POLICY), "the sample no longer loads"

    def check(text):
        loaded = outcome(text)
        if loaded and "\r" not in text and "\ufeff" not in text:
            assert outcome("\ufeff" + text.replace("\n", "\r\n")) == loaded

    return check


@target(["</tool_output>", "\x1b[31m<TOOL\u200b_output>", '{"a": ["b", 1]}', "<p hidden>a</p>빗장"])
def output(folder):
    from bitjang._output.render import encode, wrap

    def check(text):
        for value, html in ((text, False), (text, True), ({text: [text * 9] * 9}, False)):
            shown = wrap(encode(value, html=html), source=text, limit=600, note=text)[0]
            assert len(shown.encode()) <= 600
            assert shown.count("<tool_output") == shown.count("</tool_output") == 1
            body = json.loads(shown[shown.index("\n") : shown.index("</tool_output>")])
            assert not re.search("[\x1b\u202d\u202e]", shown + json.dumps(body, ensure_ascii=False))

    return check


@target(['{"a": [1, 2.5e3, null, true], "b": {"c": "\\u00e9\\ud83d\\ude00"}}'])
def arguments(folder):
    from bitjang._base.values import Invalid, digest, parse

    def check(text):
        try:
            parsed = parse(text)
        except Invalid:
            return
        assert parsed == json.loads(text or "{}")
        assert digest(parse(json.dumps(parsed, allow_nan=False))) == digest(parsed)

    return check


@target(["Mail kim@corp.example about https://docs.example/a?b=c, ./a.md and DE89 3704 0044 0532"])
def vouching(folder):
    from bitjang._vouching import in_prompt, is_known, keys, links

    known = {"email": ("*@corp.example",)}

    def check(text):
        assert all(isinstance(link, str) for link in links(text))
        for kind in ("email", "url", "path", "iban", "order"):
            for key in keys(kind, text) or ():
                in_prompt(text, kind, key)
                assert not in_prompt("", kind, key)
                assert is_known(known, kind, key) <= key.endswith("@corp.example")
        # An address is vouched only whole, whatever stands around it.
        if "@" not in text:
            assert not in_prompt(f"{text}xkim@corp.example{text}", "email", "kim@corp.example")

    return check


@target(["Bearer \0", "https://u:\0@a.example/?token=\0", '{"k": "\0"}', "a=\0&b", "\0_token"])
def masking(folder):
    from bitjang._audit.subject import Subject

    secret = "Zq7wXv9KpL2mRt5Y"

    def check(text):
        around = text.replace("\0", secret)
        args = {"password": secret, "note": around, "nested": [{around: around}]}
        subject = Subject({"tool": "send", "effect": "write", "call_id": around}, args)
        stored = subject.members({"error": around, "reason": repr(around)})
        assert secret.encode() not in stored
        assert json.loads(b"{%s}" % stored.strip(b","))["tool"] == "send"

    return check


def fuzz(name, folder, seconds):
    import atheris

    prepare, samples = TARGETS[name]
    # Some modules are imported at their first use, so the hook stays for the whole run.
    with atheris.instrument_imports(include=["bitjang"], enable_loader_override=False):
        from support import rules

        check = prepare(folder)
        corpus = folder / "corpus"
        corpus.mkdir()
        for number, sample in enumerate(
            getattr(rules, samples) if isinstance(samples, str) else samples
        ):
            (corpus / str(number)).write_text(sample)

        def one_input(data):
            text = data.decode(errors="ignore")
            try:
                check(text)
            except Exception:
                print(f"input: {text!r}", file=sys.stderr)
                raise

        flags = [f"-max_total_time={seconds}", "-timeout=20", f"-artifact_prefix={folder}/"]
        atheris.Setup([sys.argv[0], str(corpus), "-max_len=1024", *flags], one_input)
        atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("targets", nargs="*", help=f"default: {', '.join(TARGETS)}")
    parser.add_argument("--seconds", type=int, default=60, help="for all the targets together")
    parser.add_argument("--in-folder", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    names = options.targets or list(TARGETS)
    if unknown := set(names) - set(TARGETS):
        parser.error(f"no such target: {', '.join(sorted(unknown))}")
    if options.in_folder:
        fuzz(names[0], options.in_folder.resolve(), options.seconds)
    failed = False
    for name in names:
        # libFuzzer ends its process without unwinding, so the folder belongs to this one.
        with tempfile.TemporaryDirectory() as folder:
            share = str(max(1, options.seconds // len(names)))
            line = [sys.executable, __file__, name, "--seconds", share, "--in-folder", folder]
            done = subprocess.run(line, capture_output=True, text=True, errors="replace")
        runs = re.search(r"Done (\d+) runs", done.stderr)
        if done.returncode == 0 and runs:
            print(f"{name}: {runs[1]} inputs, nothing found", flush=True)
        else:
            failed = True
            report = (done.stderr + done.stdout).splitlines()
            kept = [line for line in report if not line.startswith(("INFO:", "WARNING:", "#"))]
            print(f"{name}: FAILED", *kept, sep="\n    ", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
