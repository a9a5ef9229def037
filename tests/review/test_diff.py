import copy
import dataclasses
import json

import pytest
from click.testing import CliRunner

from bitjang._base import policy as core
from bitjang._cli import main
from bitjang._policyfile.schema import every_shape
from bitjang._review.diff import Direction, compare, load_both, parts
from bitjang._rules import REGISTRY

BASE = {
    "tools": {
        "t": {"effect": "read", "timeout": "3s", "args": {"a": "any", "b": "any"}},
        "boxed": {"effect": "read", "timeout": "3s", "isolation": "sandbox", "args": {"a": "any"}},
        "remote": {"effect": "read", "timeout": "3s", "server": "s"},
    },
    "agents": {"x": {"tools": ["t"]}, "y": {"tools": ["t"]}},
    "servers": {"s": {"command": ["serve"]}, "web": {"url": "https://mcp.example"}},
    "rates": {"mail": "10/hour", "other": "10/hour"},
    "prices": {"m": {"input": "2 USD", "output": "2 USD"}},
}
ABSENT = object()
ARG = "tools.t.args.a"
FIRST = "tools.boxed.requires.first"
STAFF = {"kind": "email", "when": {"role": "staff"}}

# Where, a strict value, and one that allows more.
WIDER = [
    ("environment", "staging", "production"),
    ("labels", ["tenant"], ABSENT),
    ("kinds.order", {"from": []}, ABSENT),
    ("kinds.order.from", ["$orders"], ["$orders", "prompt"]),
    ("remember", ABSENT, {"per": [], "within": "1d"}),
    ("remember.per", ["$tenant", "$user"], ["$tenant"]),
    ("remember.within", "1d", "2d"),
    ("remember.kinds", ["email"], ABSENT),
    ("prices.m.cache_read", "2 USD", "1 USD"),
    ("prices.m.cache_write", "2 USD", "1 USD"),
    ("agents.x.on_violation", ABSENT, "pause"),
    ("agents.x.on_violation", "pause", "continue"),
    ("agents.x.on_limit", ABSENT, "pause"),
    ("agents.x.unlisted", ABSENT, "ask"),
    ("agents.z.extends", ABSENT, "x"),
    ("tools.t.approval", "tainted", ABSENT),
    ("tools.t.approvers", {"roles": ["boss"]}, ABSENT),
    ("tools.t.approvers.roles", ["boss"], ["boss", "clerk"]),
    ("tools.t.approvers.except", "$user", ABSENT),
    ("tools.t.validator", "rules:check", ABSENT),
    ("tools.t.max_media", ABSENT, "6MB"),
    ("tools.t.plain_args", ABSENT, ["a"]),
    ("tools.t.result.media", ABSENT, ["image/*"]),
    ("tools.t.rate.limit", "1/hour", "2/hour"),
    ("tools.t.rate.per", ABSENT, ["$tenant"]),
    ("tools.remote.args.u.follow", ABSENT, "same_site"),
    ("tools.boxed.sandbox.hide", ["docs"], ABSENT),
    ("tools.boxed.sandbox.read_only", ["docs"], ABSENT),
    ("tools.boxed.sandbox.lifetime", ABSENT, "run"),
    ("tools.boxed.requires", {"first": {"call": "t"}}, ABSENT),
    (f"{FIRST}.result.state", "open", ABSENT),
    (f"{FIRST}.result.state", "open", ["open", "new"]),
    (f"{FIRST}.result.state", {"not": ["shut", "lost"]}, {"not": "shut"}),
    (f"{FIRST}.result.age", {"at_least": 18}, {"at_least": "17.5"}),
    (f"{FIRST}.result.age", {"at_most": 65}, {"at_most": 66}),
    (f"{FIRST}.within", "1h", ABSENT),
    (f"{FIRST}.once", True, ABSENT),
    (f"{FIRST}.otherwise", ABSENT, "ask"),
    ("tools.t.totals", [{"max": 5}], ABSENT),
    ("tools.t.totals", [{"sum": "a", "max": 5}], [{"sum": "a", "max": "5.01"}]),
    ("tools.t.totals", [{"max": 5}], [{"ask_above": 5}]),
    ("tools.t.totals", [{"max": 9, "ask_above": 5}], [{"max": 9}]),
    ("tools.t.totals", [{"max": 5, "within": "forever"}], [{"max": 5, "within": "1d"}]),
    ("mode", ABSENT, "observe"),
    ("retention", "30d", "1d"),
    ("approval_expires", ABSENT, "2h"),
    ("known", ABSENT, {"email": ["*@corp.example"]}),
    ("rates.mail", "10/hour", "11/hour"),
    ("prices.m.input", "2 USD", "1 USD"),
    ("prices.m.output", "2 USD", "1 USD"),
    ("agents.z", ABSENT, {"tools": ["t"]}),
    ("agents.x.tools", ["t"], ["t", "boxed"]),
    ("agents.x.delegates", ABSENT, ["y"]),
    ("agents.x.resources", ABSENT, ["s"]),
    ("agents.x.prompts", ABSENT, ["s"]),
    ("agents.x.returns", {"type": "boolean"}, ABSENT),
    ("agents.x.on_violation", ABSENT, "continue"),
    ("agents.x.prompt", "untrusted", ABSENT),
    ("agents.x.limits.iterations", ABSENT, "none"),
    ("agents.x.limits.calls", 5, 6),
    ("agents.x.limits.tokens", 5000, ABSENT),
    ("agents.x.limits.cost", "0.50 USD", "1 USD"),
    ("agents.x.limits.duration", "90s", "2m"),
    ("tools.t.timeout", "3s", "1m"),
    ("tools.t.isolation", "process", ABSENT),
    ("tools.t.isolation", "sandbox", "process"),
    ("tools.t.external", True, ABSENT),
    ("tools.t.idempotent", ABSENT, True),
    ("tools.t.retries", 0, ABSENT),
    ("tools.t.max_output", ABSENT, "1MB"),
    ("tools.remote.rate", "1/second", ABSENT),
    ("tools.t.rate", "1/minute", "60/hour"),
    ("tools.t.rate", "mail", "10/hour"),
    ("tools.t.max_calls", 3, ABSENT),
    ("tools.t.poll", ABSENT, "10m"),
    ("tools.t.identity", ABSENT, ["a"]),
    ("tools.t.approval", "always", ABSENT),
    ("tools.t.secret_args", ["a"], ABSENT),
    ("tools.t.result.trusted", ABSENT, True),
    ("tools.t.result.secret", True, ABSENT),
    ("tools.t.result.html", True, ABSENT),
    ("tools.t.result.vouches", ABSENT, {"address": "email"}),
    ("tools.t.result.vouches.address.when", {"role": "staff"}, {"role": ["staff", "guest"]}),
    ("tools.t.result.vouches.address", STAFF, "email"),
    ("tools.remote.pin", "0" * 64, ABSENT),
    ("tools.boxed.sandbox.read", ["docs/public"], ["docs"]),
    ("tools.boxed.sandbox.write", ABSENT, ["out"]),
    ("tools.boxed.sandbox.hosts", ["a.corp.example"], ["*.corp.example"]),
    ("tools.boxed.sandbox.env", ABSENT, ["HOME"]),
    ("tools.boxed.sandbox.memory", "1GB", "2GB"),
    ("tools.boxed.sandbox.processes", 4, 8),
    ("servers.new", ABSENT, {"command": ["serve"]}),
    ("servers.s.sandbox", {"read": ["docs"]}, ABSENT),
    ("tools.t.args.c", ABSENT, "any"),
    (ARG, {"number": {"max": 1}}, "any"),
    (ARG, {"value": "$tenant"}, "any"),
    (f"{ARG}.fields", {"f": "any"}, {"f": "any", "g": "any"}),
    (f"{ARG}.fields.f.number.max", 1, 2),
    (ARG, {"vouched": "email"}, "any"),
    (f"{ARG}.outgoing", True, False),
    (f"{ARG}.path.under", ["docs/public"], ["docs"]),
    (f"{ARG}.path.under", ["docs/$tenant"], ["docs"]),
    (f"{ARG}.path.under", ["."], [".", "$anywhere"]),
    (f"{ARG}.path.except", ["*.env"], ABSENT),
    (f"{ARG}.path.except", ["*.env"], ["*.env", "!a.env"]),
    (f"{ARG}.email.domains", ["a.corp.example"], ["*.corp.example"]),
    (f"{ARG}.email.addresses", ["a@b.example"], ["a@b.example", "$customer"]),
    (ARG, {"email": {"addresses": ["a@b.example"]}}, {"email": {"domains": ["b.example"]}}),
    (f"{ARG}.url.hosts", ["a.example"], ["a.example", "a.example:8080"]),
    (f"{ARG}.url.schemes", ABSENT, ["http", "https"]),
    (f"{ARG}.text.one_of", ["a"], ["a", "b"]),
    (f"{ARG}.text.one_of", ["a"], ABSENT),
    (f"{ARG}.text.pattern", "[a-z]{2}", ABSENT),
    (f"{ARG}.text.max_length", 5, 6),
    (f"{ARG}.number.min", 0, -0.5),
    (f"{ARG}.number.max", "$most", ABSENT),
    (f"{ARG}.number.ask_above", 10, 100),
    (f"{ARG}.command.allow", ["git status"], ["git"]),
    (f"{ARG}.command.deny", ["git push"], []),
    (f"{ARG}.command.ask", [], ["make"]),
    (f"{ARG}.command.otherwise", "deny", "ask"),
    ("tools.boxed.args.a.command.syntax", [], ["control"]),
    (f"{ARG}.sql.more_functions", ABSENT, ["similarity"]),
    (f"{ARG}.sql.read_only", ABSENT, False),
    (f"{ARG}.sql.tables", ["a"], ABSENT),
    (f"{ARG}.sql.tables", ["a"], ["a", "b"]),
    (f"{ARG}.sql.functions", ["sum"], ["sum", "load_extension"]),
]
# Each may allow something that the other does not.
UNSURE = [
    (f"{FIRST}.args", {"a": "$args.a"}, ABSENT),
    (f"{FIRST}.call", "t", ["t", "remote"]),
    (f"{FIRST}.result.owner", "$user", "$customer"),
    ("tools.t.validator", "rules:check", "rules:other"),
    ("tools.t.args.b.provided", "db", "other_db"),
    ("tools.t.totals", [{"max": "$cap"}], [{"max": 5}]),
    ("tools.t.totals", [{"max": 5, "name": "a"}], [{"max": 5, "name": "b"}]),
    ("tools.t.totals", [{"max": 5, "per": ["$user"]}], [{"max": 5}]),
    ("audit", "a.jsonl", "b.jsonl"),
    ("store", "${ONE_DATABASE}", "${ANOTHER}"),
    ("prices.n", ABSENT, {"input": "1 USD", "output": "1 USD"}),
    ("agents.x.returns", {"type": "boolean"}, {"type": "string"}),
    ("tools.t.effect", "read", "write"),
    ("tools.t.function", "tools:one", "tools:two"),
    ("tools.t.rate", "mail", "other"),
    ("tools.t.rate", "5/second", "100/hour"),
    ("tools.t.result.error_key", ABSENT, None),
    ("tools.t.result.vouches.address.kind", "email", "url"),
    ("tools.remote.server", "s", "web"),
    ("tools.remote.name", ABSENT, "other"),
    ("tools.boxed.sandbox.memory", ABSENT, "1GB"),
    ("tools.boxed.args.a", "any", {"path": {"under": ["/"]}}),
    ("servers.s.command", ["serve"], ["serve", "--all"]),
    ("servers.s.env", ABSENT, {"READ_ONLY": "1"}),
    ("servers.web.url", "https://a.example", "https://b.example"),
    ("servers.web.headers", {"Role": "a"}, {"Role": "b"}),
    ("tools.t.args.c", ABSENT, {"value": "$tenant"}),
    (f"{ARG}.value", 1, True),
    (f"{ARG}.value", "$tenant", "$$tenant"),
    (f"{ARG}.vouched", "email", "url"),
    (ARG, {"number": {"max": 1}}, {"value": 5}),
    (f"{ARG}.path.under", ["docs"], ["docs-private"]),
    (f"{ARG}.path.relative_to", ABSENT, "b"),
    (f"{ARG}.path.except", ["*.env", "!a.env"], ["!a.env", "*.env"]),
    (
        f"{ARG}.path",
        {"under": ["docs"], "except": ["keys/*"]},
        {"under": ["docs/keys"], "except": ["keys/*"]},
    ),
    (
        f"{ARG}.path",
        {"under": ["docs", "docs/hr"], "except": ["/pay"]},
        {"under": ["docs"], "except": ["/pay"]},
    ),
    # The tool's default, which may be `/`, is checked only while the argument is listed.
    (ARG, {"path": {"under": ["docs"]}}, ABSENT),
    (ARG, {"vouched": "email"}, {"value": "x@other.example"}),
    (f"{ARG}.url.hosts", ["*.corp.example"], ["corp.example"]),
    (f"{ARG}.text.pattern", "a+", "b+"),
    (f"{ARG}.number.max", 5, "$most"),
    (f"{ARG}.command.allow", ["git"], ["gitk"]),
    (f"{ARG}.sql.dialect", "sqlite", "postgres"),
    (f"{ARG}.sql.functions", ABSENT, ["sum"]),
]
HARMLESS = [
    ("notify.urls", ["json://127.0.0.1/a"], ["json://127.0.0.1/b"]),
    ("notify.page", ABSENT, "https://ops.example"),
    ("agents.x.model_options", ABSENT, {"max_tokens": 5}),
    ("servers.s.start_timeout", ABSENT, "5m"),
    ("tools.t.totals", [{"max": 5}, {"sum": "a", "max": 9}], [{"sum": "a", "max": 9}, {"max": 5}]),
    ("version", ABSENT, 1),
    ("audit", ABSENT, "./.bitjang/audit.jsonl"),
    ("audit_rotate", ABSENT, "1MB"),
    ("examples", ABSENT, [{"agent": "x", "call": "t", "expect": "allow"}]),
    ("agents.x.model", "anthropic:a", "anthropic:b"),
    ("agents.x.description", "a", "b"),
    ("agents.x.instructions", "a", "b"),
    ("agents.x.tools", ["t", "boxed"], ["boxed", "t"]),
    ("tools.t.description", "a", "b"),
    ("tools.t.dry_run_result", 1, 2),
    ("tools.t.timeout", "60s", "1m"),
    (f"{ARG}.path.under", ["docs"], ["./docs/", "docs/sub"]),
    (f"{ARG}.path.base", ABSENT, "docs/sub"),
    (f"{ARG}.url.hosts", ["a.example"], ["A.Example"]),
]
# What a key needs beside it before the policy loads.
COMPANIONS = {
    FIRST: (FIRST, {"call": "t"}),
    "remember.": ("remember", {"per": [], "within": "1d"}),
    "notify.": ("notify", {"urls": ["json://127.0.0.1/a"]}),
    "agents.z.extends": ("agents.z", {"description": "A third."}),
    "tools.t.approvers.": ("tools.t.approvers", {"roles": ["boss"]}),
    "tools.t.rate.": ("tools.t.rate", {"limit": "1/hour"}),
    "tools.remote.args.u": ("tools.remote.args.u", {"vouched": "url"}),
    "rates.mail": ("tools.t.rate", "mail"),
    "tools.t.external": ("tools.t.rate", "1/second"),
    "tools.t.result.vouches.address.": ("tools.t.result.vouches.address", STAFF),
    f"{ARG}.path.": (f"{ARG}.path.under", ["docs"]),
    f"{ARG}.url.": (f"{ARG}.url.hosts", ["a.example"]),
    f"{ARG}.text.": (f"{ARG}.text.max_length", 99),
    f"{ARG}.number.": (f"{ARG}.number.min", -99),
    f"{ARG}.sql.": (f"{ARG}.sql.dialect", "sqlite"),
    f"{ARG}.command.": (f"{ARG}.command.allow", ["ls"]),
    "tools.boxed.args.a.command.": ("tools.boxed.args.a.command.allow", ["ls"]),
}


def put(data, where, value):
    *steps, last = where.split(".")
    for step in steps:
        if not isinstance(data.get(step), dict):
            data[step] = {}
        data = data[step]
    if value is ABSENT:
        data.pop(last, None)
    else:
        data[last] = copy.deepcopy(value)


@pytest.fixture
def directions(tmp_path):
    def between(where, *values):
        for name, value in zip(("old", "new"), values, strict=True):
            data = copy.deepcopy(BASE)
            for prefix, companion in COMPANIONS.items():
                if where.startswith(prefix):
                    put(data, *copy.deepcopy(companion))
            put(data, where, value)
            (tmp_path / name).write_text(json.dumps(data))
        changes = compare(*load_both(str(tmp_path / "old"), str(tmp_path / "new")))
        return {change.direction for change in changes} - {Direction.NEITHER}

    return between


@pytest.mark.parametrize(("where", "strict", "loose"), WIDER)
def test_a_wider_setting_widens_and_undoing_it_narrows(directions, where, strict, loose):
    assert directions(where, strict, loose) == {Direction.WIDENS}
    assert directions(where, loose, strict) == {Direction.NARROWS}


@pytest.mark.parametrize(("where", "one", "other"), UNSURE)
def test_what_may_allow_more_widens_either_way(directions, where, one, other):
    assert Direction.WIDENS in directions(where, one, other)
    assert Direction.WIDENS in directions(where, other, one)


@pytest.mark.parametrize(("where", "one", "other"), HARMLESS)
def test_what_is_no_right_changes_none(directions, where, one, other):
    assert directions(where, one, other) == directions(where, other, one) == set()


def test_dropping_a_stated_call_limit_frees_the_proxy(directions):
    assert directions("agents.x.limits.calls", 100, ABSENT) == {Direction.WIDENS}


def test_moving_into_a_sandbox_only_narrows(directions):
    free = BASE["tools"]["t"]
    boxed = {**free, "isolation": "sandbox", "sandbox": {"read": ["docs"]}}
    assert directions("tools.t", free, boxed) == {Direction.NARROWS}


def test_every_key_that_a_policy_may_hold_has_a_case_here():
    steps = [where.split(".") for where, *_ in WIDER + UNSURE + HARMLESS]
    # A list's keys are in the values that were tried.
    lists = (each for where, *values in WIDER + UNSURE if "totals" in where for each in values)
    steps += [list(total) for each in lists if each is not ABSENT for total in each]
    for part, shape in every_shape().items():
        if part in ("Example", "Earlier"):
            continue
        # A rule's keys must be tried under that rule.
        rule = part.lower() if part.lower() in REGISTRY else None
        tried = {step for each in steps if rule is None or rule in each for step in each}
        keys = {field.alias or name for name, field in shape.model_fields.items()}
        assert keys - tried == set(), part


@pytest.mark.parametrize(
    "name", ["Policy", "Tool", "Agent", "Limits", "Result", "Sandbox", "Server", "Price"]
)
def test_every_field_of_a_loaded_policy_is_compared_or_set_aside(name):
    part = getattr(parts, name.upper())
    fields = {field.name for field in dataclasses.fields(getattr(core, name))}
    assert fields == {*part.comparisons, *part.others}


POLICY = """\
store: ${NOT_SET_ANYWHERE}
environment: staging
tools:
  read:
    function: no_such_module:read
    effect: read
    timeout: 3s
    args:
      path: {path: {under: [./docs]}}
  mail: {effect: write, timeout: 3s}
agents:
  helper:
    tools: [read]
"""


@pytest.fixture
def diff(tmp_path, monkeypatch):
    def run(new, old=POLICY):
        (tmp_path / "old.yaml").write_text(old)
        (tmp_path / "app").mkdir(exist_ok=True)
        (tmp_path / "app" / "policy.yaml").write_text(new)
        return CliRunner().invoke(main, ["diff", "old.yaml", "app/policy.yaml"])

    monkeypatch.chdir(tmp_path)
    return run


def test_a_copy_kept_elsewhere_is_no_change_and_needs_no_code_or_variables(diff):
    result = diff("# A comment\n" + POLICY)
    assert (result.exit_code, result.output) == (0, "No right changes.\n")


def test_the_command_cites_lines_and_fails_only_on_widening(diff):
    narrower = POLICY.replace("timeout: 3s\n", "timeout: 1s\n")
    assert diff(narrower).exit_code == 0
    result = diff(narrower.replace("[read]", "[read, mail]"))
    assert result.exit_code == 1
    assert result.output.splitlines() == [
        "Widens:",
        "  app/policy.yaml:13: agents.helper.tools: may now call mail",
        "Narrows:",
        "  app/policy.yaml:7: tools.read.timeout: the timeout goes from 3s to 1s",
    ]


def test_the_environment_cannot_hide_the_end_of_staging(diff, monkeypatch):
    monkeypatch.setenv("BITJANG_ENV", "staging")
    result = diff(POLICY.replace("environment: staging\n", ""))
    assert result.exit_code == 1
    assert "old.yaml:2: environment: writes now really run" in result.output


def test_no_secret_and_no_escape_is_printed(diff):
    new = POLICY.replace("${NOT_SET_ANYWHERE}", "postgresql://u:hunter2@db.example/x")
    result = diff(new.replace("./docs", '"./\\e[2Jdocs"'))
    assert "\\x1b[2Jdocs" in result.output
    assert "hunter2" not in result.output


@pytest.mark.parametrize("old", ["", "tools: [", POLICY.replace("3s\n", "3\n")])
def test_a_policy_that_does_not_load_is_named(diff, old):
    result = diff(POLICY, old)
    assert result.exit_code == 2
    assert result.output.startswith("old.yaml")
