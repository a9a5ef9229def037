"""Policies, and what their business rules compare."""

import json
from contextlib import suppress
from decimal import Decimal

import yaml

from . import FROZEN, has_shape, target

NEWER = [(FROZEN / name).read_text() for name in ("policy.yaml", "coding.yaml")]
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


@target([POLICY, *NEWER, '{"version": 1, "tools": {}, "agents": {}}'])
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


SHELL = yaml.safe_load((FROZEN / "checked.yaml").read_text())
HEIRS = {
    "a": {"extends": "b", "limits": {"calls": 5}},
    "b": {"extends": "c", "delegates": ["c"]},
    "c": {"tools": ["t"], "limits": {"iterations": 3}},
}
FAMILY = {"tools": {"t": {"effect": "read", "timeout": "1s"}}, "agents": HEIRS}


@target([*map(yaml.safe_load, NEWER), SHELL, FAMILY])
def policy_keys(folder):
    from bitjang._base.errors import PolicyError
    from bitjang._policyfile import load

    def check(given):
        with suppress(PolicyError):
            agents = load(given).agents if isinstance(given, dict) else {}
            for name, agent in agents.items():
                entry = given["agents"][name] or {}
                parent = agents[str(entry["extends"])] if "extends" in entry else None
                inherited = set(parent.tools if parent else ())
                assert set(agent.tools) == inherited | set(map(str, entry.get("tools") or ()))
                assert set(agent.delegates) >= set(parent.delegates if parent else ())

    return check


ITEMS = [{"sku": "a", "price": "2.50", "state": "sold"}, {"sku": 7, "price": 9, "state": "new"}]
CONDITIONS = [
    [{"owner": "$user", "state": ["new", "paid"]}, {"owner": "kim", "state": "paid"}, 1],
    [{"items.sku": "$args.a", "items.price": {"at_most": 5}}, {"items": ITEMS}, ["a"]],
    [{"*.state": {"not": "void"}, "*.price": {"at_least": "$args.a"}}, {"x": ITEMS[1]}, "8.0"],
]


@target(CONDITIONS)
def conditions(folder):
    from bitjang._base.errors import PolicyError
    from bitjang._base.outcome import Refusal
    from bitjang._business.conditions import all_unmet, only
    from bitjang._business.operands import Operands, sealed, values_at
    from bitjang._policyfile import load

    def backwards(value):
        if isinstance(value, dict):
            return {key: backwards(value[key]) for key in reversed(value)}
        return list(map(backwards, reversed(value))) if isinstance(value, list) else value

    def is_met(written, result, argument):
        entry = {"effect": "read", "timeout": "1s", "args": {"a": "any"}}
        tools = {
            "get": entry,
            "do": entry | {"requires": {"r": {"call": "get", "result": written}}},
        }
        policy = load({"tools": tools, "agents": {"main": {"tools": list(tools)}}})
        [requirement] = policy.tools["do"].requires
        wanted, result = requirement.result, sealed(result)
        operands = Operands({"a": argument}, {"user": "kim"})

        def meets(fields, some=wanted):
            return not any(all_unmet(fields, some, operands))

        met = meets(result)
        # A record keeps only the named fields, and a result's order means nothing.
        assert (
            met == meets(only(result, [each.path for each in wanted])) == meets(backwards(result))
        )
        for condition in wanted if met else ():
            assert meets(result, [condition]) and list(values_at(result, condition.path))
        return met

    assert all(is_met(*sample) for sample in CONDITIONS), "a sample is no longer met"

    def check(given):
        if has_shape(given, dict, object, object):
            with suppress(PolicyError, Refusal):
                is_met(*given)

    return check


@target(["7 7.0", "1e3 1000", "007 7", "-0.10 -.1", "9007199254740993 9007199254740992.0"])
def numbers(folder):
    from bitjang._base.numbers import amount_text, as_amount, as_decimal, canonical_number
    from bitjang._business.operands import equal

    def check(text):
        one, _, other = text.partition(" ")
        if as_decimal(one) is None or as_decimal(other) is None:
            return
        is_same = Decimal(one) == Decimal(other)
        spellings = {json.dumps(canonical_number(each)) for each in (one, other)}
        assert (len(spellings) == 1) == is_same
        if (amount := as_amount(one)) is not None:
            assert Decimal(amount_text(amount)) == Decimal(one)
            assert equal(amount, other) == equal(other, amount) <= is_same

    return check


@target(["run\n--key=${A}\n${B:-x}", "env\nbash\n-o\npipefail\n-c\necho ${A}\n${A}"])
def variables(folder):
    from bitjang._base.variables import expand, expand_command, unset

    def check(text):
        # A variable's value is never read as a variable in its turn.
        value, words = "\0${A}", text.replace("\0", "").split("\n")
        for word in expand_command(words, {"A": value}):
            assert word.count("\0") == word.count(value)
        assert expand_command(["sh", "-c", text], {"A": value}) == ["sh", "-c", text]
        assert all(expand(f"${{{name}}}", {}) == "" for name in unset(text, {}))

    return check
