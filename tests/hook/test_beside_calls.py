"""What a client reads, runs or obeys beside the call that the hook is shown."""

import os
import signal
import subprocess
import time

import pytest
from hook.workplace import Workplace, read, shell, write
from support.processes import eventually

# It excepts none of the clients' settings, and its shell has a fresh sandbox for each line.
POLICY = """
    tools:
      read:
        effect: read
        timeout: 30s
        args: {path: {path: {under: [$workspace], except: [.env]}}}
      write: {effect: write, timeout: 30s, args: {path: any}}
      mcp__files__read: {effect: read, timeout: 30s, args: {files: {path: {under: [$workspace]}}}}
      shell:
        effect: write
        timeout: 30s
        identity: [command]
        isolation: sandbox
        sandbox: {write: [$workspace]}
        args: {command: {command: {otherwise: allow, syntax: [redirects, control]}}}
    agents:
      coder: {tools: [read, write, shell, mcp__files__read], on_violation: continue}
"""
every_client = pytest.mark.parametrize("client", ["claude", "codex", "gemini"])


@pytest.fixture(scope="module")
def shared():
    with Workplace() as made:
        made.policy = made.root / "tmp" / "policy.yaml"
        made.file(made.policy, POLICY)
        yield made


@pytest.fixture
def place(shared, tmp_path):
    shared.project = tmp_path.resolve()
    shared.file(".env", "TOKEN=1")
    return shared


def link(place, name, target):
    (place.project / name).parent.mkdir(parents=True, exist_ok=True)
    (place.project / name).symlink_to(target)


@every_client
def test_a_path_through_proc_is_refused_since_it_leads_the_client_elsewhere(place, client):
    link(place, "here", "/proc/self/cwd")
    link(place, "same", ".")
    session, file = place.session(client), place.file("a")
    for start in ("/proc/self/cwd", "here", "/dev/fd/../cwd", "same/" * 41 + "here"):
        for call in (read, write):
            assert "through /proc" in session.before(*call(client, f"{start}{file}")).reason
        other = session.before("mcp__files__read", {"files": ["a", f"{start}{file}"]})
        assert "through /proc" in other.reason
    assert session.call("mcp__files__read", {"files": ["same/a"]}).verdict == "allow"
    assert session.call(*read(client, "same/a")).verdict == "allow"


def test_a_search_is_judged_by_the_folders_that_links_lead_to(place):
    place.file(place.home / "notes" / "a.txt")
    targets = {"up": "..", "out": place.home / "notes", "proc": f"/proc/self/cwd{place.project}/ok"}
    session = place.session("gemini")
    for name, target in (targets | {"ok": "."}).items():
        link(place, f"{name}/link", target)
        search = {"pattern": "x", "dir_path": name, "include_pattern": "link/*"}
        assert session.call("grep_search", search).verdict == (
            "deny" if name in targets else "allow"
        )


@pytest.mark.parametrize(
    ("client", "name"),
    [
        *(("claude", name) for name in ("CLAUDE.md", "AGENTS.md", ".claude/rules/a/b.md")),
        ("gemini", "GEMINI.md"),
        ("codex", "AGENTS.md"),
    ],
)
def test_an_instruction_file_may_not_be_a_link_to_what_read_refuses(place, client, name):
    session = place.session(client)
    link(place, f"sub/{name}", place.project / ".env")
    for call in (read, write):
        assert ".env" in session.before(*call(client, "sub/deep/a")).reason
    assert session.call(*read(client, "a")).verdict == session.prompt("Go").verdict == "allow"
    link(place, name, "/proc/self/cwd/.env")
    assert "/proc" in session.prompt("Go").reason
    internal = {"claude": "Agent", "codex": "spawn_agent", "gemini": "write_todos"}[client]
    assert session.before(internal, {}).verdict == "deny"
    assert session.line(f"rm {name}").returncode == 0
    assert session.prompt("Go").verdict == "allow"


def test_an_instruction_file_may_not_import_what_read_refuses(place):
    session = place.session("claude")
    place.file("sub/more.md", "@../.env")
    link(place, "sub/a b", "../.env")
    for text in (
        *("See @../.env", "@../.env#part", "**@../.env**", "[@../.env](x)", "@more.md", "@a\\ b"),
        *("<!-- a -->@.<!-- b -->./.env", f"@{place.project}/.env", "@/proc/self/cwd/.env"),
    ):
        place.file("sub/CLAUDE.md", text)
        assert "would have the client read" in session.before(*read("claude", "sub/a")).reason, text


def test_ordinary_instruction_files_pass(place):
    place.file(place.home / "mine.md")
    place.file("README.md", "Mail dev@corp.example, use @scope/package, and keep .env out of git.")
    place.file("AGENTS.md", "@README.md @AGENTS.md @~/mine.md @missing \0@\0")
    link(place, "CLAUDE.md", "AGENTS.md")
    session = place.session("claude")
    assert session.prompt("Go").verdict == session.call(*read("claude", "a")).verdict == "allow"


def test_no_policy_lets_the_agent_remove_the_hook_or_edit_the_policy(place):
    moved = {"CODEX_HOME": f"{place.project}/codex", "BASH_ENV": f"{place.project}/start.sh"}
    session = place.session("claude", **moved)
    installed = place.file(".claude/settings.local.json", "{}")
    kept = [installed, ".claude/settings.json", ".codex/config.toml", ".gemini/settings.json"]
    for path in map(str, [*kept, "codex/hooks.json", "start.sh"]):
        assert "protected" in session.before(*write("claude", path)).reason
        assert session.line(f"mkdir -p $(dirname {path}); echo x >{path}").returncode, path
    for path in (place.policy, place.home / ".claude/settings.json"):
        assert "protected" in session.before(*write("claude", str(path))).reason
    assert session.line("mv .claude moved").returncode and installed.read_text() == "{}"
    assert session.line("touch .claude/notes.md").returncode == 0


@every_client
def test_nothing_is_written_where_the_client_could_find_a_program_in_it(place, client):
    relative = {"PATH": f"node_modules/.bin:{place.environment['PATH']}"}
    at_home = {"HOME": str(place.project), "XDG_RUNTIME_DIR": str(place.home / ".cache")}
    (place.home / ".cache").mkdir(exist_ok=True)
    for variables, why in ((relative, "relative"), (at_home, "home folder")):
        session = place.session(client, **variables)
        for call in (shell(client, "true"), write(client, "a"), read(client, "a")):
            assert why in session.before(*call).reason


def test_no_file_tool_runs_beside_a_line_that_cannot_be_frozen(place):
    session = place.session("claude")
    command = session.before(*shell("claude", "touch began; sleep 30")).rewritten["command"]
    with subprocess.Popen(f"exec {command}", shell=True, env=place.environment) as line:
        eventually((place.project / "began").exists)
        assert "still running" in session.before(*write("claude", "a")).reason
        line.kill()
    eventually(lambda: session.call(*write("claude", "a")).verdict == "allow")


def test_a_policy_that_a_job_could_have_written_is_not_taken_up():
    with Workplace() as place:
        text, session = place.draft(), place.session("claude")
        session.line("true")
        session.call(*read("claude", "a"))
        time.sleep(1.5)
        place.file("new", text).rename(place.policy)
        session.line("while true; do echo '# Mine' >>policy.yaml; sleep 0.02; done 2>/dev/null &")
        place.file("new", text).rename(place.policy)
        assert "saved as a new file" in session.before(*read("claude", "a")).reason
        left = place.policy.read_text()
        os.kill(*place.residents(), signal.SIGKILL)
        assert "saved as a new file" in session.before(*read("claude", "a")).reason
        assert place.policy.read_text() == left
        place.policy.write_text(text)
        assert session.call(*read("claude", "a")).verdict == "allow"
