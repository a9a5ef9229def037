import subprocess
import sys

import pytest
from support.policies import FULL, problems, tool, write

from bitjang._base.business import Rate
from bitjang._base.errors import Problem
from bitjang._base.policy import Fixed, Limits, Voucher
from bitjang._policyfile import load
from bitjang._policyfile.prices import cost_of

READ = {"effect": "read", "timeout": "3s"}


@pytest.fixture
def full(tmp_path):
    return load(write(tmp_path, FULL))


def test_tools_are_read_in_base_units_with_their_lines(full, tmp_path):
    send, refund, find = (full.tools[name] for name in ("send_email", "refund", "find_contact"))
    assert (find.timeout, find.poll, find.retries, send.retries) == (0.5, 600, 2, 0)
    assert send.rate == Rate("rate:mail", 20, 3600, "20/hour")
    assert (send.max_calls, send.identity, send.dry_run_result) == (5, ("to",), {"sent": True})
    assert send.args["tenant"].fixed == Fixed(name="tenant")
    assert (send.args["to"].vouched, send.args["body"].outgoing) == ("email", True)
    assert send.args["to"].where == f"{tmp_path}/policy.yaml:49"
    assert (refund.always_ask, refund.secret_args) == (True, {"card"})
    assert refund.args["order"].fields["amount"].rule.names == {"cap"}
    assert (find.result.trusted, find.result.error_key) == (True, None)
    assert find.result.vouches == (
        Voucher(("address",), "email"),
        Voucher(("owner", "site"), "url"),
        Voucher(
            ("owner", "site"),
            "site",
            ((("author", "role"), ("staff", "admin")), (("open",), (True,))),
        ),
    )


def test_agents_servers_and_top_level_keys_are_read(full, tmp_path):
    assert full.agents["researcher"].limits == Limits(calls=None, duration=120, calls_stated=True)
    assert full.agents["assistant"].limits == Limits(iterations=12)
    assert full.agents["assistant"].on_violation == "continue"
    git = full.servers["git"]
    assert (git.command[-1], git.env) == ("8080", {"HOME": "${HOME}"})
    assert (git.sandbox.write, git.sandbox.memory) == ((f"{tmp_path}/repo",), 2**30)
    assert full.servers["wiki"].headers == {"Authorization": "Bearer ${WIKI_TOKEN}"}
    assert (full.tools["git_add"].remote_name, full.tools["git_add"].pin) == (
        "git.add",
        "sha256:abc",
    )
    assert (full.audit_rotate, full.retention, full.approval_expires) == (10**8, 604_800, 1_800)
    assert full.known == {"email": ("*@corp.example",)}
    assert (full.examples[0].expect, full.examples[0].bind) == ("deny", {"tenant": "t1"})


def test_an_argument_is_checked_after_the_one_it_is_relative_to(full):
    assert list(full.tools["git_add"].args) == ["repo_path", "files"]


def test_paths_start_at_the_files_folder_or_for_a_mapping_the_working_directory(
    full, tmp_path, monkeypatch
):
    assert (full.audit, full.store) == (
        f"{tmp_path}/logs/audit.jsonl",
        f"{tmp_path}/.bitjang/state.db",
    )
    assert full.tools["read_file"].args["path"].rule.roots({}) == [f"{tmp_path}/docs"]
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    assert load({"store": "s.db"}).store == f"{tmp_path}/elsewhere/s.db"


def test_the_hash_follows_the_content_only(full, tmp_path):
    assert load(write(tmp_path, "# note\n" + FULL.replace("\n", "\r\n"))).hash == full.hash
    assert load(write(tmp_path, FULL.replace("./docs", "./doc"))).hash != full.hash


def test_changing_a_mapping_afterwards_changes_no_policy():
    constant = ["a"]
    policy = load({"tools": {"t": READ | {"args": {"x": {"value": constant}}}}})
    constant.append("b")
    assert policy.tools["t"].args["x"].fixed.constant == ["a"]


def test_a_mapping_may_hold_paths_and_tuples_but_no_other_objects(tmp_path):
    policy = load({"tools": {"t": READ | {"args": {"p": {"path": {"under": (tmp_path,)}}}}}})
    assert policy.tools["t"].args["p"].rule.roots({}) == [str(tmp_path)]
    (problem,) = problems({"tools": {"t": READ | {"dry_run_result": object()}}})
    assert problem[:4] == (
        "<policy>",
        0,
        0,
        "tools.t.dry_run_result: this object is not a JSON value",
    )


@pytest.mark.parametrize(
    ("key", "given", "variable", "staging"),
    [
        ("production", None, "", False),
        ("Development", "PRODUCTION", "development", False),
        ("STAGING", "production", "production", True),
        ("production", "Staging", "production", True),
        ("production", "production", "staging", True),
    ],
)
def test_staging_anywhere_wins(monkeypatch, key, given, variable, staging):
    monkeypatch.setenv("BITJANG_ENV", variable)
    assert load({"environment": key}, environment=given).staging is staging


def test_any_other_environment_is_an_error_wherever_it_is_given(monkeypatch):
    monkeypatch.setenv("BITJANG_ENV", "stage")
    found = "\n".join(map(str, problems({"environment": "prod"}, environment="test")))
    assert all(word in found for word in ("BITJANG_ENV is 'stage'", "'prod'", "'test'"))


def test_the_audit_and_the_store_may_come_from_variables(monkeypatch, tmp_path):
    monkeypatch.setenv("DB", "postgres://app:hunter2@db.example/app")
    monkeypatch.setenv("LOGS", str(tmp_path))
    policy = load({"store": "${DB}", "audit": "${LOGS}/a.jsonl"})
    assert policy.store == "postgresql://app:hunter2@db.example/app"
    assert policy.audit == f"{tmp_path}/a.jsonl"
    assert "hunter2" not in repr(policy)


@pytest.mark.parametrize("value", ["mysql://app:hunter2@db.example/a", "user=a password=hunter2"])
def test_no_problem_shows_a_password(monkeypatch, value):
    monkeypatch.setenv("DB", value)
    found = problems({"store": "${DB}", "audit": value, "servers": {"s": {"url": value}}})
    assert len(found) == 3
    assert "hunter2" not in str(found)


def test_a_decorated_functions_entry_is_used_unless_the_file_has_its_own(tmp_path):
    file = write(tmp_path, tool() + "agents: {a: {tools: [t, brought]}}")
    policy = load(file, entries={"t": {"effect": "write", "poll": "1m"}, "brought": READ})
    assert (policy.tools["t"].effect, policy.tools["t"].poll) == ("read", None)
    assert policy.agents["a"].tools == ("t", "brought")
    assert policy.tools["brought"].where == f"{file}:tools.brought"
    assert policy.hash != load(file, entries={"brought": READ | {"timeout": "4s"}}).hash


def test_the_runtimes_check_sees_what_loaded_and_adds_to_the_same_error():
    seen = []

    def check(policy):
        seen.append((list(policy.tools), policy.agents["a"].tools))
        yield Problem("<policy>", 0, 0, "cannot import")

    tools = {"good": READ, "slow": {"effect": "read"}, "broken": READ | {"args": {"x": "all"}}}
    found = problems({"tools": tools, "agents": {"a": {"tools": list(tools)}}}, check=check)
    assert seen == [(["good", "slow"], ("good", "slow"))]
    assert [each.message.split(":")[0] for each in found] == [
        "tools.slow.timeout",
        "tools.broken.args.x",
        "cannot import",
    ]


def test_loading_imports_no_tool_and_no_library_that_the_policy_does_not_need(tmp_path):
    write(tmp_path, "raise SystemExit(3)", "tools.py")
    write(tmp_path, tool("function: tools:t", "args: {p: {path: {under: [.]}}}"))
    script = (
        "from bitjang._policyfile import load; load('policy.yaml'); import sys; print(*sys.modules)"
    )
    modules = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, text=True
    ).split()
    assert not {"tools", "genai_prices", "jsonschema_rs", "sqlglot", "ada_url", "rich"} & {*modules}


def test_the_policys_own_price_wins_with_or_without_the_provider():
    price = {"input": "2 USD", "output": "10 USD"}
    policy = load({"prices": {"claude-haiku-4-5": price, "openai:qwen:7b": price}})
    for model in ("claude-haiku-4-5", "anthropic:claude-haiku-4-5", "openai:qwen:7b", "qwen:7b"):
        assert cost_of(policy, model, 1_000_000, 100_000) == 3


def test_bundled_prices_are_found_offline():
    policy = load({})
    assert cost_of(policy, "anthropic:claude-haiku-4-5", 1_000, 1_000) == pytest.approx(0.006)
    assert cost_of(policy, "claude-haiku-4-5", 1_000, 1_000) == pytest.approx(0.006)
    assert cost_of(policy, "openai:no-such-model", 1, 1) is None


def test_a_cost_limit_needs_a_price_for_the_delegates_models_too():
    agents = {
        "boss": {"delegates": ["worker"], "limits": {"cost": "1 USD"}},
        "worker": {"model": "openai:no-such-model", "limits": {"duration": "1m"}},
    }
    (problem,) = problems({"agents": agents})
    assert problem.message.startswith("agents.worker.model: 'openai:no-such-model' has no price")
    prices = {"no-such-model": {"input": "0 USD", "output": "0 USD"}}
    assert load({"agents": agents, "prices": prices}).agents["boss"].limits.cost == 1
