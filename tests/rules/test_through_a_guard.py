"""What a rule or the masker decides, as a policy's user sees it."""

import json

import pytest

from bitjang import Guard, PolicyError


def guard(tmp_path, function, **keys):
    tool = {"effect": "read", "timeout": "5s", "retries": 0, **keys}
    files = {"audit": str(tmp_path / "audit.jsonl"), "store": str(tmp_path / "state.db")}
    policy = {"version": 1, **files, "tools": {"t": tool}, "agents": {"a": {"tools": ["t"]}}}
    return Guard(policy, {"t": function})


@pytest.mark.parametrize("keys", [{"syntax": ["control"]}, {"otherwise": "allow"}])
def test_the_wide_settings_load_only_with_a_sandbox(tmp_path, keys):
    with pytest.raises(PolicyError, match=f"command.{next(iter(keys))}: this needs a sandbox"):
        guard(tmp_path, lambda line: line, args={"line": {"command": {"allow": ["ls"], **keys}}})


def test_a_refusal_of_syntax_does_not_halt_the_run(tmp_path):
    args = {"line": {"command": {"allow": ["ls"], "ask": ["make"]}}}
    with guard(tmp_path, lambda line: line, args=args) as made, made.start("a") as run:
        outcome = run.call("t", {"line": "ls > out"})
        assert (outcome.status, run.halted) == ("denied", False)
        assert "Rephrase" in outcome.text
        assert run.call("t", {"line": "ls 2>/dev/null"}).status == "ok"
        assert run.check("t", {"line": "ls; make"}).verdict == "ask"
        assert (run.call("t", {"line": "rm a > out"}).status, run.halted) == ("denied", True)


def test_plain_args_stay_readable_in_the_trail_and_for_the_model(tmp_path):
    def swap(from_token, to_token, password):
        raise ValueError(f"no pool for from_token={from_token} and {to_token}")

    args = {"from_token": "any", "to_token": {"value": "$token"}, "password": "any"}
    made = guard(tmp_path, swap, args=args, plain_args=["from_token", "to_token"])
    with made, made.start("a", bind={"token": "WRAPPED-BTC"}) as run:
        outcome = run.call("t", {"from_token": "ETH", "password": "hunter22"})
    assert "from_token=ETH and WRAPPED-BTC" in outcome.reason
    trail = (tmp_path / "audit.jsonl").read_text()
    stored = [record["args"] for record in map(json.loads, trail.splitlines()) if "args" in record]
    assert stored[-1] == {"from_token": "ETH", "to_token": "WRAPPED-BTC", "password": "[masked]"}
    assert "from_token=ETH and WRAPPED-BTC" in trail
