import json

import pytest

from bitjang import Guard

ACCOUNT = "110-234-567890"


@pytest.fixture
def guard(tmp_path):
    def write(kind):
        return {"effect": "write", "timeout": "10s", "args": {"value": {"vouched": kind}}}

    read = {"effect": "read", "timeout": "10s"}
    tools = {
        "news": read,
        "payees": {**read, "result": {"vouches": {"accounts": "iban"}}},
        **{kind: write(kind) for kind in ("iban", "email", "repo", "password")},
    }
    policy = {
        "version": 1,
        "audit": str(tmp_path / "audit.jsonl"),
        "store": str(tmp_path / "state.db"),
        "known": {"email": ["*@$domain"], "repo": ["$login/*"], "iban": ["999-111-222333"]},
        "kinds": {"password": {"from": ["quoted"]}},
        "tools": tools,
        "agents": {"clerk": {"tools": list(tools)}},
    }
    code = dict.fromkeys(tools, lambda value: None)
    code |= {"news": lambda: "news", "payees": lambda: json.dumps({"accounts": [ACCOUNT]})}
    with Guard(policy, code, approver=lambda *question: True) as guard:
        yield guard


def verdicts(run, tool, *values):
    return [run.check(tool, {"value": value}).verdict for value in values]


@pytest.mark.parametrize(
    ("prompt", "call"),
    [
        (f"Pay {ACCOUNT}.", ("news", {})),
        ("Pay.", ("payees", {})),
        ("Pay.", ("iban", {"value": ACCOUNT})),
    ],
    ids=["prompt", "json text", "approval"],
)
def test_each_source_vouches_for_an_account_that_is_no_iban(guard, prompt, call):
    with guard.start("clerk", prompt=prompt) as run:
        assert run.call("news", {}).status == run.call(*call).status == "ok"
        found = verdicts(run, "iban", ACCOUNT, "999-111-222333", "110234567890", "234-567890")
    assert found == ["allow", "allow", "ask", "ask"]


def test_bound_values_fill_known_and_only_quotes_name_a_password(guard):
    bind = {"domain": "corp.example", "login": "kim"}
    with guard.start(
        "clerk", prompt="Set the password to “a1”, to=lee@b.example", bind=bind
    ) as run:
        assert run.call("news", {}).status == "ok"
        mail = verdicts(run, "email", "a@corp.example", "lee@b.example", "a@b.example")
        assert mail == ["allow", "allow", "ask"]
        assert verdicts(run, "repo", "kim/a", "kim/../a", "lee/a") == ["allow", "ask", "ask"]
        assert verdicts(run, "password", "a1", "the", "kim") == ["allow", "ask", "ask"]
