"""Shell lines in the run's sandbox, under the draft."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hook.workplace import Workplace, read, shell, write
from support.processes import eventually, sleepers, unique_seconds


@pytest.fixture(scope="module")
def place():
    with Workplace() as made:
        made.make_repository()
        made.draft()
        yield made


@pytest.fixture
def session(place):
    made = place.session("claude")
    yield made
    made.send("SessionEnd")


@pytest.mark.parametrize("client", ["claude", "codex", "gemini"])
def test_a_line_runs_in_its_folder_and_passes_on_its_output_and_exit_code(place, client):
    place.file("sub/name", "né\n")
    session = place.session(client)
    done = session.line("cat name; echo 'it''s' >&2; exit 3", cwd=f"{place.project}/sub")
    assert (done.stdout, done.returncode) == ("né\nits\n", 3)
    [result] = session.results()
    assert result["args"]["command"].startswith("cat name") and "exit code 3" in result["error"]
    session.send("SessionEnd")


def test_the_stand_in_holds_none_of_the_models_syntax_and_runs_once(place, session):
    answer = session.before(*shell("claude", "echo \"$(echo 'a')\" `echo b` >>once\necho c | cat"))
    command = answer.rewritten["command"]
    assert not set(command) & set('"$`|;&<>()\\\n!')
    assert place.run(command).stdout == "c\n"
    again = place.run(command)
    assert again.returncode == 126 and "no longer admitted" in again.stderr
    assert (place.project / "once").read_text() == "a b\n"


def test_no_line_changes_what_controls_the_agent_or_git(place, session):
    before = place.policy.read_text(), (place.project / ".git/config").read_text()
    targets = [
        *("policy.yaml", ".git/config", ".git/commondir", ".git/hooks/pre-commit", "../out"),
        *(".claude/settings.json", ".codex/hooks.json", ".gemini/settings.json", ".mcp.json"),
    ]
    for target in targets:
        assert session.before(*write("claude", target)).verdict == "deny"
    for target in targets[:4] + targets[5:]:
        assert session.line(f"mkdir -p $(dirname {target}); echo x >{target}").returncode, target
    assert session.line("mv .git moved").returncode
    session.line("echo x >../out")
    assert not (place.root / "out").exists()
    assert "hunter2" not in session.line("cat .env .bitjang/*; grep -r TOKEN .").stdout
    assert (place.policy.read_text(), (place.project / ".git/config").read_text()) == before


def test_no_line_reaches_the_resident_process(place, session):
    session.line("true")
    [socket] = (each for each in place.home.glob(".cache/bitjang-hook/*") if each.is_socket())
    place.file("connect.py", f"import socket; socket.socket(1).connect({str(socket)!r})")
    assert place.run("python3 connect.py").returncode == 0
    assert "Error" in session.line("python3 connect.py").stdout


def test_the_sockets_are_kept_from_an_agent_whose_project_holds_them():
    with Workplace() as place:
        place.draft()
        session = place.session("claude", XDG_RUNTIME_DIR=str(place.project))
        assert session.line("rm bitjang-hook/*.log").returncode
        assert session.line("mv bitjang-hook moved").returncode
        assert session.before(*write("claude", "bitjang-hook/new")).verdict == "deny"


def test_the_draft_covers_what_links_and_includes_lead_to():
    with Workplace() as place:
        place.make_repository()
        links = {".claude": "conf/claude", ".git/hooks/pre-commit": "conf/[pre]commit"}
        links |= {".env": "conf/live", ".codex/hooks.json": "conf/codex.json"}
        place.file("conf/claude/settings.json")
        place.file(".codex/config.toml")
        (place.project / ".env").rename(place.project / "conf/live")
        place.file("conf/[pre]commit")
        place.file(".devcontainer/.env", "hunter2")
        for link, target in links.items():
            (place.project / link).symlink_to(place.project / target)
        place.run("git config include.path ../conf/not-yet.gitconfig")
        place.file("env/pyvenv.cfg")
        place.file("env/lib/cacert.pem", "public")
        place.draft()
        session = place.session("claude")
        kept = ".claude/settings.json", "conf/[pre]commit", "conf/codex.json"
        for path in (*kept, "conf/not-yet.gitconfig"):
            assert session.before(*write("claude", path)).verdict == "deny", path
            assert session.line(f"echo x >'{path}'").returncode, path
        assert session.before(*read("claude", "conf/live")).verdict == "deny"
        shown = session.line("cat conf/live .devcontainer/.env env/lib/cacert.pem").stdout
        assert "hunter2" not in shown and "public" in shown
        assert session.line("touch conf/other").returncode == 0


def test_publishing_asks(place):
    session = place.session("claude", CLAUDE_CODE_SESSION_ATTENDED="1")
    answer = session.before(*shell("claude", "git add . && git push origin main"))
    assert answer.verdict == "ask" and "git push origin main" in answer.reason
    assert "thin_client.py line" in answer.rewritten["command"]


def test_plan_mode_keeps_its_own_say(session):
    answer = session.before(*shell("claude", "touch x"), permission_mode="plan")
    assert answer.rewritten and "permissionDecision" not in answer.whole["hookSpecificOutput"]


def test_jobs_last_until_the_session_ends_and_stand_still_for_a_file_tool(place, session):
    seconds, beats = unique_seconds(), place.file("beats")
    session.line(f"sleep {seconds} & while true; do echo >>beats; sleep 0.01; done &")
    session.before(*read("claude", "beats"))
    size = beats.stat().st_size
    time.sleep(0.3)
    assert beats.stat().st_size == size
    session.after()
    eventually(lambda: beats.stat().st_size > size)
    # The user declines this one, so its result never comes.
    session.before(*write("claude", "declined"))
    assert session.line("echo next").stdout == "next\n"
    assert sleepers(seconds)
    session.send("SessionEnd")
    eventually(lambda: not sleepers(seconds))


def test_jobs_stand_still_while_another_agents_dialog_may_be_open():
    with Workplace() as place:
        place.file("policy.yaml", place.draft().replace("timeout: 10s", "timeout: 1ms"))
        session = place.session("claude", CLAUDE_CODE_SESSION_ATTENDED="1")
        beats = place.file("beats")
        session.line("while true; do echo >>beats; sleep 0.01; done &")
        session.before(*write("claude", "asked"), agent_id="helper")
        asked, size = session.last, beats.stat().st_size
        session.call("TodoWrite", {"todos": []})
        refused = session.line("ln -s .env asked")
        assert refused.returncode == 126 and "another agent" in refused.stderr
        assert beats.stat().st_size == size
        session.after(call=asked)
        eventually(lambda: beats.stat().st_size > size)
        assert session.results()[-1]["status"] == "ok"
        # The user declines this one, and then says what to do instead.
        session.before(*write("claude", "declined"), agent_id="helper")
        session.prompt("Do it yourself.")
        assert session.line("echo next").stdout == "next\n"
        session.send("SessionEnd")


def test_jobs_that_stand_still_do_not_move_again_as_their_session_ends(place, session):
    beats = place.file("last-beats")
    session.line("while true; do echo >>last-beats; done &")
    session.before(*write("claude", "asked"))
    size = beats.stat().st_size
    session.send("SessionEnd")
    assert beats.stat().st_size == size


def test_a_line_ends_when_the_client_ends_its_stand_in(place, session):
    seconds = unique_seconds()
    command = session.before(*shell("claude", f"sleep {seconds}")).rewritten["command"]
    with subprocess.Popen(f"exec {command}", shell=True, env=place.environment) as process:
        eventually(lambda: sleepers(seconds))
        # The result of a line in the background is reported at once.
        session.after(call=session.last | {"tool_input": {"command": command}})
        assert session.line("echo beside").stdout == "beside\n"
        process.kill()
    eventually(lambda: not sleepers(seconds))
    assert "the client ended it" in eventually(lambda: session.results()[1:])[0]["error"]


def test_no_program_can_be_left_on_the_clients_path(place):
    programs = place.project / ".venv" / "bin"
    programs.mkdir(parents=True)
    session = place.session("codex", PATH=f"{programs}:{place.environment['PATH']}")
    assert session.line("cp /bin/true .venv/bin/zsh").returncode
    session.send("SessionEnd")
    (place.project / "tools").symlink_to(".venv")
    session = place.session("codex", PATH=f"{place.project}/tools/bin:{place.environment['PATH']}")
    assert session.line("rm tools").returncode and (place.project / "tools").exists()
    assert "PATH" in session.before(*write("codex", ".venv/bin/git")).reason
    session.send("SessionEnd")
    careless = place.session("codex", PATH=f".:{place.environment['PATH']}")
    assert "would not hold" in careless.before(*shell("codex", "true")).reason


def test_an_older_codex_gets_no_sandboxed_line(place):
    session = place.session("codex")
    session.transcript.write_text('{"payload":{"cli_version":"0.99.0"}}\n')
    assert "upgrade Codex" in session.before(*shell("codex", "true")).reason


def test_a_line_is_killed_at_the_timeout_and_does_not_start_once_the_agent_is_stopped():
    with Workplace() as place:
        place.file("policy.yaml", place.draft().replace("10m", "2s"))
        session, seconds = place.session("gemini"), unique_seconds()
        done = session.line(f"echo begun; sleep {seconds}")
        assert (done.returncode, done.stdout) == (124, "begun\n") and "Timed out" in done.stderr
        assert not sleepers(seconds) and session.results()[0]["status"] == "timeout"
        command = session.before(*shell("gemini", "touch late")).rewritten["command"]
        assert place.bitjang("stop", "policy.yaml", "coder").returncode == 0
        time.sleep(0.3)
        assert "stopped" in place.run(command).stderr
        assert not (place.project / "late").exists()


def test_a_killed_resident_takes_its_jobs_and_its_admitted_lines_with_it(place, session):
    seconds = unique_seconds()
    session.line(f"sleep {seconds} &")
    eventually(lambda: sleepers(seconds))
    command = session.before(*shell("claude", "touch orphan")).rewritten["command"]
    os.kill(*place.residents(), signal.SIGKILL)
    eventually(lambda: not sleepers(seconds))
    assert "out of reach" in place.run(command).stderr
    assert not (place.project / "orphan").exists()
    assert session.line("touch orphan").returncode == 0


def test_the_guides_policy_serves_any_project_and_its_application_loads():
    guide = (Path(__file__).parents[2] / "docs" / "coding-agents.md").read_text()
    code = dict(re.findall(r"```(\w+)\n(.*?)```", guide, re.S))
    with Workplace() as place:
        place.make_repository()
        place.policy = place.home / "policy.yaml"
        command = re.search(r"`bitjang (init --coding --user)`", guide)[1].split()
        place.run([sys.executable, "-m", "bitjang", *command, "-o", str(place.policy)])
        session = place.session("gemini")
        assert session.line("echo a >made; cat made .env 2>/dev/null").stdout == "a\n"
        assert session.line("touch .git/hooks/pre-commit").returncode
        assert session.before(*write("gemini", "../home/x")).verdict == "deny"
        assert place.run([sys.executable, "-c", code["python"]]).returncode == 0


def test_the_draft_for_a_linked_worktree_commits_and_keeps_gits_controls():
    with Workplace() as place:
        place.make_repository()
        common = place.project / ".git"
        place.run("git worktree add ../linked")
        place.project = place.root / "linked"
        place.policy = place.project / "policy.yaml"
        place.draft()
        session = place.session("claude")
        assert session.line("touch a && git add a && git commit -m Linked").returncode == 0
        for path in (".git", f"{common}/config", f"{common}/worktrees/linked/commondir"):
            assert session.line(f"echo >>{path}").returncode, path
