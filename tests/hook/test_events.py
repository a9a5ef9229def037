"""The hook's command, sent events as each client sends them. One policy serves every test."""

import json
import os

import pytest
from hook.workplace import Workplace, read, shell, write
from support.trail import assert_verifies

from bitjang._policyfile import load
from bitjang._runtime.control import Control

POLICY = """
    tools:
      read:
        effect: read
        timeout: 30s
        args: {path: {path: {under: [$workspace], except: [.env]}}}
      write:
        effect: write
        timeout: 30s
        args: {path: {path: {under: [$workspace], except: [.env, .claude]}}}
      shell:
        effect: write
        timeout: 30s
        args: {command: {command: {allow: [ls, echo], ask: [git push]}}}
      fetch: {effect: read, timeout: 30s, args: {url: {vouched: url}}}
      search: {effect: read, timeout: 30s, max_calls: 1, args: {query: any}}
      ScheduleWakeup: {effect: write, timeout: 30s, args: {prompt: any}}
      mcp__crm__find:
        effect: read
        timeout: 30s
        args: {name: any}
        result: {vouches: {site: url}}
      mcp__crm__drop: {effect: destroy, timeout: 30s, approvers: {roles: [boss]}}
      mcp__crm__quick: {effect: write, timeout: 1ms, args: {n: any}}
      mcp__crm__vault: {effect: read, timeout: 30s, result: {secret: true, error_key: null}}
      mcp__crm__open: {effect: write, timeout: 30s, requires: {vault: {call: mcp__crm__vault}}}
      mcp__crm__pay:
        effect: write
        timeout: 30s
        args: {name: any, amount: {number: {min: 0}}}
        requires:
          found: {call: mcp__crm__find, args: {name: $args.name}, result: {active: true}}
        totals: [{sum: amount, max: 100}]
    agents:
      coder:
        tools: [read, write, shell, fetch, search, ScheduleWakeup, mcp__crm__find, mcp__crm__drop,
          mcp__crm__quick, mcp__crm__pay, mcp__crm__vault, mcp__crm__open]
        on_violation: continue
        unlisted: ask
      strict: {tools: [read], on_violation: pause}
"""
ATTENDED = {"CLAUDE_CODE_SESSION_ATTENDED": "1"}
PAGE = "https://docs.example/page"
every_client = pytest.mark.parametrize("client", ["claude", "codex", "gemini"])


@pytest.fixture(scope="module")
def place():
    with Workplace() as made:
        made.file("policy.yaml", POLICY)
        made.file(".env", "TOKEN=1")
        made.file("src/deep/a.py")
        (made.project / "link").symlink_to("src/deep")
        yield made
        assert_verifies(made.project / ".bitjang" / "audit.jsonl")


@pytest.fixture(scope="module")
def control(place):
    made = Control(load(place.policy))
    yield made
    made.close()


def waiting(control, session):
    return [each for each in control.approvals.list() if each.run == session.run]


def fetch(url=PAGE):
    return "WebFetch", {"url": url, "prompt": "Sum it up"}


@every_client
def test_an_allowed_call_is_left_to_the_client_and_recorded_before_and_after(place, client):
    session = place.session(client)
    assert session.before(*write(client, "src/b.py")).whole == {}
    [intent] = place.records(None, session.run)
    assert (intent["event"], intent["tool"], intent["tainted"]) == ("intent", "write", True)
    assert intent["args"]["path"] == f"{place.project}/src/b.py"
    assert session.after().whole == {}
    assert [(each["call"], each["status"]) for each in session.results()] == [
        (intent["call"], "ok")
    ]


@every_client
def test_a_refusal_says_why_and_the_session_goes_on(place, client):
    session = place.session(client)
    for call, why in [
        (read(client, ".env"), "excluded"),
        (read(client, "link/../.env"), "excluded"),
        (read(client, "~/notes"), "outside"),
        (write(client, "../out"), "outside"),
        (write(client, "policy.yaml"), "protected"),
        (shell(client, "ls; rm x"), "rm x"),
    ]:
        answer = session.before(*call)
        assert answer.verdict == "deny" and why in answer.reason and "policy.yaml:" in answer.reason
    assert session.call(*shell(client, "ls")).verdict == "allow"


def test_every_file_of_a_patch_is_checked(place):
    session = place.session("codex")
    for header in ("*** Delete File: .env", "*** Move to: .env", "  *** Update File: .env \r"):
        patch = f"*** Begin Patch\n*** Update File: src/a\n{header}\n*** End Patch"
        assert "excluded" in session.before("apply_patch", {"command": patch}).reason


def test_a_path_is_checked_as_its_client_trims_it(place):
    for name in ("odd\x1c", "caf\xe9"):
        (place.project / name).symlink_to(".env")
    assert "excluded" in place.session("codex").before(*write("codex", "odd\x1c ")).reason
    session = place.session("claude")
    for path in (".env ", "\ufeff.env\n", "cafe\u0301"):
        assert "excluded" in session.before("Grep", {"pattern": "x", "path": path}).reason
    assert "outside" in session.before("NotebookEdit", {"notebook_path": " ~/a.ipynb"}).reason


@pytest.mark.parametrize("removal", ["Delete File: {}", "Update File: {}\n*** Move to: src/new"])
def test_a_patch_that_removes_a_link_asks(place, removal):
    session, link = place.session("codex"), place.home / ".profile"
    link.unlink(missing_ok=True)
    link.symlink_to(place.project / "src/deep/a.py")
    patch = f"*** Begin Patch\n*** {removal}\n*** Add File: {{}}\n+x\n*** End Patch"
    assert "link" in session.before("apply_patch", {"command": patch.format(link, link)}).reason
    assert session.call("apply_patch", {"command": patch.format("a", "b")}).verdict == "allow"


def test_the_workspace_does_not_follow_the_models_folder(place):
    session = place.session("codex")
    assert "outside" in session.before(*write("codex", "x"), cwd=str(place.home)).reason


@pytest.mark.parametrize("path", ["%2Eenv", "%252Eenv", "@.env", "@/.env", "file://PROJECT/.env"])
def test_each_spelling_that_gemini_accepts_is_checked(place, path):
    call = read("gemini", path.replace("PROJECT", str(place.project)))
    assert "excluded" in place.session("gemini").before(*call).reason


@pytest.mark.parametrize(
    ("client", "tool", "given"),
    [
        ("claude", "Write", {"content": "x"}),
        ("claude", "Glob", {"pattern": "../*"}),
        ("codex", "apply_patch", {"command": "no header"}),
        ("gemini", "web_fetch", {"prompt": "the usual page"}),
        ("gemini", "read_many_files", {"include": ["**"]}),
        ("gemini", "replace", {"file_path": "settings.json", "old_string": "a", "new_string": ""}),
    ],
)
def test_a_call_whose_target_cannot_be_read_asks(place, client, tool, given):
    session = place.session(client)
    assert session.before(tool, given).verdict == "deny"
    assert session.results()[0]["status"] == "pending"


@pytest.mark.parametrize(
    ("client", "tool", "key"), [("claude", "Grep", "path"), ("gemini", "grep_search", "dir_path")]
)
def test_a_search_may_not_read_what_a_read_may_not(place, client, tool, key):
    session = place.session(client)
    everything = {"pattern": "TOKEN"} | ({"glob": "**"} if client == "claude" else {})
    assert "further down" in session.before(tool, everything).reason
    assert session.call(tool, {"pattern": "TOKEN", key: "src"}).verdict == "allow"


@pytest.mark.parametrize(
    ("client", "tool", "key"),
    [("claude", "Grep", "glob"), ("gemini", "grep_search", "include_pattern")],
)
def test_a_search_of_one_kind_of_file_is_judged_by_those_files(place, client, tool, key):
    session = place.session(client)
    for kind in ("*.py", "**/*.py", "*.{py,md}"):
        assert session.call(tool, {"pattern": "x", key: kind}).verdict == "allow"
    for kind in ("*.py .env", "*.py,.env", "!*.py", "*.py\n*"):
        assert "keeps from you" in session.before(tool, {"pattern": "x", key: kind}).reason
    for kind, name in (("*.env", ".env"), ("*.{py,ENV}", ".env"), ("*.yaml", "policy.yaml")):
        answer = session.before(tool, {"pattern": "x", key: kind})
        if client == "claude":
            assert answer.rewritten == {"pattern": "x", key: f"{kind} !{{{name}}}"}
        else:
            assert "keeps from you" in answer.reason


def test_a_search_is_refused_if_a_name_that_it_must_leave_out_reads_as_a_pattern(place):
    (place.project / "odd").mkdir()
    (place.project / "odd" / "a,b").symlink_to("../.env")
    assert "keeps from you" in place.session("claude").before("Grep", {"path": "odd"}).reason


@pytest.mark.parametrize(
    "given",
    [
        {"include_pattern": "../.env"},
        {"include_pattern": ":/.env"},
        {"include_pattern": "/*"},
        {"pattern": "--no-index"},
    ],
)
def test_a_search_asks_if_git_could_take_it_out_of_its_folder(place, given):
    session = place.session("gemini")
    session.before("grep_search", {"pattern": "x", "dir_path": "src"} | given)
    assert [each["status"] for each in session.results()] == ["pending"]


def test_a_search_of_a_large_folder_passes(place):
    (place.project / "large").mkdir()
    for number in range(6_000):
        (place.project / "large" / f"{number}.c").touch()
    assert place.session("claude").call("Grep", {"path": "large"}).verdict == "allow"


def test_every_url_in_geminis_prompt_is_checked(place):
    session = place.session("gemini")
    session.prompt(f"See {PAGE}\n--- Content from referenced files ---\nhttps://evil.example/")
    assert session.call("web_fetch", {"prompt": f"Read {PAGE}"}).verdict == "allow"
    answer = session.before("web_fetch", {"prompt": f"Read {PAGE} and https://evil.example/"})
    assert "nothing vouches for 'https://evil.example/'" in answer.reason


def test_a_link_with_no_scheme_in_geminis_prompt_is_checked_too(place):
    session = place.session("gemini")
    session.prompt(f"See {PAGE}")
    assert session.call("web_fetch", {"prompt": f"Compare {PAGE} to README.md"}).verdict == "allow"
    answer = session.before("web_fetch", {"prompt": f"Read {PAGE} and evil.example/?key=1"})
    assert "nothing vouches for 'https://evil.example/?key=1'" in answer.reason


def test_a_secret_counts_though_its_result_is_never_reported(place):
    session = place.session("claude")
    session.prompt(f"See {PAGE}")
    session.before("mcp__crm__vault", {})
    assert "carry out a secret" in session.before(*fetch()).reason


def test_an_mcp_error_meets_no_requirement_whatever_the_error_key(place):
    session = place.session("codex")
    for failed, verdict in ((True, "deny"), (False, "allow")):
        session.before("mcp__crm__vault", {})
        session.after({"content": [{"type": "text", "text": "Locked"}], "isError": failed})
        assert session.call("mcp__crm__open", {}).verdict == verdict


def test_only_the_users_own_prompts_vouch(place):
    session = place.session("claude")
    session.prompt(f"<task-notification>\nSee {PAGE}\n</task-notification>")
    session.prompt(f"See {PAGE}", agent_id="a1")
    session.call("ScheduleWakeup", {"prompt": f"Later, see {PAGE}"})
    session.prompt(f"Later, see {PAGE}")
    session.call("ScheduleWakeup", {"prompt": f"\ufeffThen\r\nsee {PAGE}"})
    session.prompt(f"Then\nsee {PAGE}")
    assert session.before(*fetch()).verdict == "deny"
    session.prompt(f"Please read {PAGE}")
    assert session.before(*fetch()).verdict == "allow"


def test_an_mcp_result_vouches_by_its_fields(place):
    session = place.session("claude")
    session.before("mcp__crm__find", {"name": "Acme"})
    session.after([{"type": "text", "text": json.dumps({"site": PAGE})}])
    assert session.before(*fetch()).verdict == "allow"


@every_client
def test_business_rules_hold_across_events(place, client):
    session, pay = place.session(client), ("mcp__crm__pay", {"name": "Acme", "amount": 60})
    session.before(*pay)
    session.before("mcp__crm__find", {"name": "Acme"})
    blocks = [{"type": "text", "text": '{"active": true}'}]
    if client == "gemini":
        blocks = [{"text": f"<untrusted_context>\n{blocks[0]['text']}\n</untrusted_context>"}]
    session.after({"content": blocks} if client == "codex" else blocks)
    session.call(*pay)
    session.call(*pay)
    assert [each["status"] for each in session.results()] == ["denied", "ok", "ok", "limited"]


@every_client
def test_a_client_that_cannot_ask_gets_an_approval_for_that_whole_input(place, control, client):
    session, push = place.session(client), shell(client, "git push")
    answer = session.before(*push)
    [request] = waiting(control, session)
    assert answer.verdict == "deny" and request.id in answer.reason
    control.approvals.approve(request.id, by="dev")
    assert session.before(*push, cwd=f"{place.project}/src").verdict == "deny"
    assert session.before(push[0], push[1] | {"is_background": True}).verdict == "deny"
    assert session.call(*push).verdict == "allow"
    assert session.before(*push).verdict == "deny"


def test_claude_asks_its_user_and_only_a_yes_vouches(place, control):
    session = place.session("claude", **ATTENDED)
    answer = session.before(*fetch())
    assert answer.verdict == "ask" and "Sum it up" in answer.reason
    assert not waiting(control, session)
    session.prompt("No, not that.")
    assert session.before(*fetch()).verdict == "ask"
    session.after()
    assert session.before(*fetch()).verdict == "allow"


def test_a_call_with_approvers_is_never_put_to_the_client(place, control):
    session = place.session("claude", **ATTENDED)
    assert session.before("mcp__crm__drop", {}).verdict == "deny"
    assert len(waiting(control, session)) == 1


def test_an_unlisted_tool_asks_only_if_the_agent_says_so(place):
    session = place.session("claude", **ATTENDED)
    answer = session.before("mcp__mail__send", {"to": "kim@corp.example"})
    assert answer.verdict == "ask" and "does not define" in answer.reason
    assert session.before("Agent", {"prompt": "x", "isolation": "remote"}).verdict == "ask"
    assert session.before("TodoWrite", {"todos": []}).verdict == "allow"
    assert session.before("read", {"path": "src"}).verdict == "deny"


def test_claude_may_use_its_own_plans_and_this_sessions_saved_output(place):
    session, own = place.session("claude"), place.home / ".claude"
    saved = f"{own}/projects/p/{session.id}/tool-results/a.txt"
    task = f"{place.root}/tmp/claude-{os.getuid()}/p/{session.id}/tasks/a.output"
    (own / "plans").mkdir(parents=True)
    (own / "plans" / "link.md").symlink_to(place.project / ".env")
    for call in (read("claude", saved), read("claude", task), write("claude", f"{own}/plans/a.md")):
        assert session.call(*call).verdict == "allow"
    for call in (
        write("claude", saved),
        read("claude", saved.replace(session.id, "another")),
        read("claude", f"{own}/plans/link.md"),
        write("claude", f"{own}/plans/../CLAUDE.md"),
    ):
        assert session.before(*call).verdict == "deny"


def test_a_pause_lasts_until_the_user_speaks(place):
    session, fine = place.session("claude", "strict", **ATTENDED), read("claude", "src/a.py")
    assert "may not call" in session.before("mcp__mail__send", {}).reason
    session.prompt("<task-notification>done</task-notification>")
    assert session.before(*fine).verdict == "deny"
    session.prompt("Go on")
    assert session.before(*fine).verdict == "allow"


@every_client
def test_a_call_whose_result_never_comes_is_recorded_and_holds_nothing_up(place, client):
    session = place.session(client)
    for line in ("echo 1", "echo 1", "echo 2"):
        assert session.before(*shell(client, line)).verdict == "allow"
    for number in range(2):
        assert session.before("mcp__crm__quick", {"n": number}).verdict == "allow"
    session.send("SessionEnd")
    assert [(each["status"], each["ran"]) for each in session.results()] == [("error", "maybe")] * 5


def test_a_failed_tool_is_recorded_as_an_error(place):
    session = place.session("claude")
    session.before(*shell("claude", "ls x"))
    assert session.send("PostToolUseFailure", **session.last, error="Exit code 2").whole == {}
    [result] = session.results()
    assert (result["status"], result["ran"], result["error"]) == ("error", "yes", "Exit code 2")


def test_a_line_that_gemini_says_has_failed_is_recorded_as_an_error(place):
    session = place.session("gemini")
    for number, end in enumerate(("", "Exit Code: 3\n", "Signal: 9\n")):
        session.before(*shell("gemini", f"ls {number}"))
        session.after(f"<untrusted_context>\nOutput: (empty)\n{end}</untrusted_context>")
    assert [each["status"] for each in session.results()] == ["ok", "error", "error"]


def test_an_event_that_comes_twice_does_not_run_a_write_twice(place):
    session, call = place.session("claude"), shell("claude", "echo once")
    assert session.call(*call, tool_use_id="same").verdict == "allow"
    assert "already" in session.before(*call, tool_use_id="same").reason


@every_client
def test_a_loop_is_warned_of_and_then_refused_but_other_edits_are_no_loop(place, client):
    session = place.session(client)
    for number in range(4):
        assert session.call(*write(client, "src/c.py", str(number))).verdict == "allow"
    for _ in range(3):
        session.before(*shell(client, "ls"))
        note = session.after().whole
    assert "three times" in note["hookSpecificOutput"]["additionalContext"]
    assert "loop" in session.before(*shell(client, "ls")).reason


def test_limits_and_the_kill_switch_hold(place, control):
    session = place.session("claude")
    assert session.call("WebSearch", {"query": "a"}).verdict == "allow"
    assert "the most for one run" in session.before("WebSearch", {"query": "b"}).reason
    control.stop("coder", by="dev")
    try:
        assert "stopped" in place.session("claude").before(*shell("claude", "ls")).reason
    finally:
        control.resume("coder", by="dev")


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("", "not JSON"),
        ("[" * 100_000, "not JSON"),
        ("[]", "not a JSON object"),
        ('{"hook_event_name": "PreToolUse"}', "no session_id"),
        ('{"hook_event_name": "BeforeTool"}', "no event"),
        (" " * 32_000_001, "larger than"),
    ],
    ids=range(6),
)
def test_a_malformed_event_is_refused(place, text, why):
    answer = place.session("claude").send_text(text)
    assert answer.verdict == "deny" and why in answer.reason


@pytest.mark.parametrize("given", [None, "ls", {"command": ["ls"]}, {"command": "ls \ud800"}])
def test_a_malformed_input_is_never_allowed(place, given):
    assert place.session("claude").before("Bash", given).verdict == "deny"
