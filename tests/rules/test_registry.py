"""A kind of rule is one class and one line in the registry. This file adds one, and uses it."""

import json

import jsonschema_rs
import pytest
import yaml
from click.testing import CliRunner

from bitjang import Guard, PolicyError
from bitjang._base import settings
from bitjang._base.changes import allowlist, under
from bitjang._base.rule import Access, Rule, Violation
from bitjang._base.shape import Shape, key
from bitjang._cli import main
from bitjang._policyfile import load
from bitjang._rules import REGISTRY, rule_class
from bitjang._workers.sandbox.grants import with_rules
from bitjang._workers.sandbox.plan import Grants


class BucketKeys(Shape):
    named: list[settings.NonEmpty] = key("The allowed buckets.", [])


class BucketRule(Rule):
    kind = "bucket"
    shape = BucketKeys
    summary = "A storage bucket."
    example = "{named: [reports]}"
    sends_outward = True

    def __init__(self, named=()):
        self.named = tuple(named)

    def check(self, value, context):
        if value.lower() not in self.named:
            raise Violation("that bucket is not allowed", "add it to `named`")
        return value.lower()

    def describe(self, bind):
        return f"One of these buckets: {', '.join(self.named)}."

    def changes_to(self, new):
        return under("named", allowlist("the bucket")(self.named, new.named))

    def access(self, bind):
        return Access(hosts=tuple(f"{name}.store.example" for name in self.named))

    def warnings(self):
        if "public" in self.named:
            yield "named", "anyone can read that bucket", "Remove it."


@pytest.fixture(autouse=True)
def registered(monkeypatch, tmp_path):
    monkeypatch.setitem(REGISTRY, "bucket", f"{__name__}:BucketRule")
    monkeypatch.chdir(tmp_path)


def policy(**keys):
    tools = {
        "put": {"effect": "write", "timeout": "5s", "args": {"into": {"bucket": keys}}},
        "payroll": {"effect": "read", "timeout": "5s", "result": {"secret": True}},
    }
    return {"version": 1, "tools": tools, "agents": {"a": {"tools": list(tools)}}}


def saved(name, **keys):
    with open(name, "w") as file:
        yaml.safe_dump(policy(**keys), file)
    return name


def cli(*words):
    return CliRunner().invoke(main, words)


TOOLS = {"put": lambda into: f"put into {into}", "payroll": lambda: "salaries"}


def test_each_kind_is_registered_under_its_own_name():
    assert [rule_class(kind).kind for kind in REGISTRY] == list(REGISTRY)


def test_a_new_kind_is_enforced_and_described():
    with Guard(policy(named=["reports"]), TOOLS) as guard, guard.start("a") as run:
        described = next(tool for tool in run.schemas if tool["name"] == "put")
        assert "these buckets: reports." in json.dumps(described)
        assert run.call("put", {"into": "REPORTS"}).value == "put into reports"
        assert run.check("put", {"into": "other"}).verdict == "deny"


def test_a_new_kind_can_say_that_it_sends_outward():
    tool = load(policy(named=["reports"])).tools["put"]
    assert tool.sends_outward({"into": "reports"}) and not tool.sends_outward({"into": None})


def test_a_mistake_in_a_new_kind_is_reported():
    with pytest.raises(PolicyError, match=r"(?s)bucket\.namd: unknown key.*Did you mean 'named'"):
        load(policy(namd=["reports"]))


def test_a_new_kind_is_compared_and_linted():
    old, new = saved("old.yaml", named=["reports"]), saved("new.yaml", named=["reports", "public"])
    compared = cli("diff", old, new)
    assert compared.exit_code == 1
    assert "now allows the bucket public" in compared.output
    assert "anyone can read that bucket" in cli("check", new, "--no-import").output


def test_a_new_kind_grants_to_the_sandbox():
    tool = load(policy(named=["reports"])).tools["put"]
    assert with_rules(Grants(), tool, {}).hosts == ("reports.store.example",)


def test_a_new_kind_is_in_the_schema_for_editors():
    printed = cli("schema").stdout
    validator = jsonschema_rs.validator_for(json.loads(printed), offline=True)
    assert "A storage bucket." in printed
    assert validator.is_valid(policy(named=["reports"]))
    assert not validator.is_valid(policy(namd=["reports"]))
