"""Commands in a run's sandbox, as a coding agent's shell lines are started."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
from support.processes import eventually, sleepers, unique_seconds

from bitjang import PolicyError
from bitjang._base.identity import RunIdentity
from bitjang._base.rule import Protected
from bitjang._policyfile import load
from bitjang._workers import LaunchError, Workers
from bitjang._workers.sandbox.host import this_host

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")

POLICY = """
version: 1
tools:
  lasting:
    effect: write
    timeout: 10s
    isolation: sandbox
    sandbox:
      write: [$workspace]
      env: [LISTED]
      hide:
        - $workspace/.env
        - $workspace/.env.local
        - $workspace/keys
        - $workspace/linked.env
        - $workspace/later/key
      read_only:
        - $workspace/.git/hooks
        - $workspace/.git/config
        - $workspace/.git/commondir
        - $workspace/.claude/settings.json
        - $workspace/.mcp.json
        - $workspace/deep/down/kept
      lifetime: run
  fresh: {effect: write, timeout: 10s, isolation: sandbox, sandbox: SAME}
agents:
  main: {tools: [lasting, fresh]}
"""
FRESH = "{write: [$workspace], hide: [$workspace/.env, $workspace/.env.local]}"
MAKE_PROJECT = """
    git init -q; mkdir -p keys deep/down; echo SECRET | tee .env keys/a real.env > /dev/null
    ln -s real.env linked.env; echo kept > deep/down/kept
"""


def make_workers(folder):
    file = folder / "policy.yaml"
    file.write_text(POLICY.replace("SAME", FRESH))
    policy = load(file)
    return policy, Workers(policy, Protected(str(file)), {})


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lines")
    (folder / ".gitconfig").write_text('[user]\nname = Ada \\"A\\" L\nemail = ada@corp.example\n')
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(folder))
        policy, workers = make_workers(folder)
    with closing(workers):
        yield policy, workers


@pytest.fixture
def new_run(shared, tmp_path):
    policy, workers = shared
    subprocess.run(["sh", "-ec", MAKE_PROJECT], cwd=tmp_path, check=True)
    ids = []

    def new_run(parent=None, bind=None):
        ids.append(id := os.urandom(4).hex())
        bind = {"workspace": str(tmp_path)} if bind is None else bind
        identity = RunIdentity(id, policy.agents["main"], frozenset(), bind, parent)

        def start(line, output, tool="lasting", cwd=tmp_path, env=None):
            with open(os.devnull) as null:
                streams = (null.fileno(), output.fileno(), output.fileno())
                words, tool = ["bash", "-c", line], policy.tools[tool]
                return workers.start_command(
                    tool, identity, words, cwd=str(cwd), env=env or {}, streams=streams
                )

        def shell(line, **options):
            with tempfile.TemporaryFile("w+") as output:
                command = start(line, output, **options)
                code = command.wait(60)
                output.seek(0)
                return SimpleNamespace(code=code, output=output.read(), notes=command.notes)

        return SimpleNamespace(id=id, identity=identity, start=start, shell=shell, workers=workers)

    yield new_run
    for id in ids:
        workers.end_run(id)


@pytest.fixture
def run(new_run):
    return new_run()


def snapshot(folder):
    return {p: p.is_file() and p.read_bytes() for p in folder.rglob("*") if ".git/" not in str(p)}


@pytest.mark.parametrize("tool", ["lasting", "fresh"])
def test_a_line_has_its_streams_its_folder_and_only_the_listed_variables(run, tmp_path, tool):
    env = {"LISTED": "one", "UNLISTED": "two", "PATH": f"/unseen:{tmp_path}/deep", "TMPDIR": "/x"}
    line = "pwd; echo $LISTED$UNLISTED ${PATH%%:*} > /dev/stderr; exit 3"
    done = run.shell(line, tool=tool, cwd=tmp_path / "deep", env=env)
    listed = "one " * (tool == "lasting")
    assert (done.code, done.output) == (3, f"{tmp_path}/deep\n{listed}{tmp_path}/deep\n")
    with pytest.raises(LaunchError, match="cannot enter /unseen"):
        run.shell("true", tool=tool, cwd="/unseen")
    assert run.shell("echo $0", tool=tool).output == "bash\n"


def test_nothing_hidden_is_read_and_nothing_read_only_is_changed(run, tmp_path):
    before, config = snapshot(tmp_path), (tmp_path / ".git/config").read_text()
    lines = [
        *(f"cat {name}" for name in (".env", "keys/a", "linked.env", "real.env")),
        *(
            "ls keys",
            "chmod 644 .env",
            "ln .env twin",
            "rename .env moved",
            "rm .env",
            "rename keys k",
        ),
        *("echo x > .env", "rm linked.env", "echo x > .env.local", "rm -d .env.local"),
        *("echo x > .mcp.json", "rm -d .mcp.json", "mkdir -p later && touch later/key"),
        *("echo x > .git/hooks/pre-commit", "git config core.pager x", "rename .git/hooks h"),
        *("echo .. > .git/commondir", "rm .git/commondir", "rename .git g", "rename deep d"),
        *("rename deep/down d", "echo x > deep/down/kept", "touch deep/down/kept"),
        *("mkdir -p .claude && touch .claude/settings.json", "rmdir .claude"),
    ]
    rename = "rename() { perl -e 'rename(shift, shift) or die' $@; }"  # mv would copy instead.
    results = {line: run.shell(f"{rename}; {line}") for line in lines}
    assert [
        line for line, done in results.items() if not done.code or "SECRET" in done.output
    ] == []
    assert run.shell("cat deep/down/kept; touch deep/down/other").output == "kept\n"
    run.workers.end_run(run.id)
    (tmp_path / "deep/down/other").unlink()
    assert snapshot(tmp_path) == before and not (tmp_path / ".git/commondir").exists()
    assert (tmp_path / ".git/config").read_text() == config


def test_git_commits_as_the_user_and_commits_no_placeholder(run, tmp_path):
    done = run.shell("echo 1 > a; git add -A && git commit -qm first && git log --format='%an %ae'")
    assert done.output == 'Ada "A" L ada@corp.example\n'
    listing = ["git", "ls-files", "--cached", "--others"]
    outside = subprocess.run(listing, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert set(outside.stdout.split()) == {
        *("a", "deep/down/kept", "linked.env"),
        *(".env", "keys/a", "real.env"),
        *(".env.local", ".mcp.json"),  # Outside, git sees the placeholders that are files.
    }
    assert run.shell("git ls-files").output.split() == ["a", "deep/down/kept", "linked.env"]


def test_a_placeholder_stays_until_its_last_sandbox_has_ended(new_run, tmp_path):
    first, second = new_run(), new_run()
    assert first.shell("true").code == second.shell("touch /tmp/mine").code == 0
    assert first.shell("true", tool="fresh").code == 0
    first.workers.end_run(first.id)
    assert second.shell("test -e /tmp/mine && ! rm -d .env.local").code == 0
    (tmp_path / ".claude/settings.json").write_text("{}")
    second.workers.end_run(second.id)
    assert (tmp_path / ".claude/settings.json").exists() and not (tmp_path / ".env.local").exists()


def test_a_missing_file_reads_as_one_that_sets_nothing(run, tmp_path):
    done = run.shell(". ./.env.local && cat .mcp.json && ls later")
    assert (done.code, done.output) == (0, '{"mcpServers": {}}\n')
    assert (tmp_path / ".env.local").read_text() == ""
    assert (tmp_path / ".mcp.json").read_text() == done.output


def test_a_secret_that_is_made_later_is_kept_and_no_job_reads_it(run, tmp_path):
    wait = "until [ -e go ]; do sleep 0.02; done"
    run.shell(f"({wait}; cat .env.local later/key > seen; touch done) &")
    (tmp_path / "later/key").write_text("SECRET")
    subprocess.run(["cp", ".env", ".env.local"], cwd=tmp_path, check=True)
    (tmp_path / ".mcp.json").write_text(same_size := '{"mcpServers":{ }}\n')
    (tmp_path / "go").touch()
    eventually((tmp_path / "done").exists)
    assert (tmp_path / "seen").read_text() == ""
    assert "SECRET" not in run.shell("cat .env.local later/key").output
    run.workers.end_run(run.id)
    assert (tmp_path / ".env.local").read_text() == "SECRET\n"
    assert (tmp_path / ".mcp.json").read_text() == same_size


def test_git_ignores_what_is_hidden_in_a_repository_below_the_granted_folder(tmp_path):
    subprocess.run(["sh", "-ec", f"mkdir repo; cd repo; {MAKE_PROJECT}"], cwd=tmp_path, check=True)
    grants = ["--write", ".", "--hide", "repo/.env", "--read-only", "repo/.mcp.json"]
    line = "cd repo; git add -A && git ls-files '.*'"
    words = [sys.executable, "-m", "bitjang", "exec", *grants, "sh", "-c", line]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.parametrize("name", [".env", ".git/config"])
def test_a_file_that_is_replaced_from_outside_ends_the_sandbox(run, tmp_path, name):
    seconds = unique_seconds()
    run.shell(f"sleep {seconds} &")
    eventually(lambda: sleepers(seconds))
    (tmp_path / "saved").write_text("# SECRET")
    (tmp_path / "saved").replace(tmp_path / name)
    assert run.shell(f"touch /tmp/new; echo x >> {name}").code != 0
    assert not sleepers(seconds) and run.shell("test -e /tmp/new").code == 0


def test_a_name_that_hides_must_be_bound(new_run):
    with pytest.raises(LaunchError, match=r"\$workspace has no usable value"):
        new_run(bind={}).shell("true")


def test_a_server_and_tmp_last_for_their_own_run_only(new_run):
    mine, other, seconds = new_run(), new_run(), unique_seconds()
    serve = "python -m http.server 8000 -b 127.0.0.1 -d /tmp"
    assert mine.shell(f"echo hello > /tmp/page; {serve} & sleep {seconds} &").code == 0
    fetch = "curl -sS http://localhost:8000/page"
    eventually(lambda: mine.shell(fetch).output == "hello\n")
    assert mine.shell(fetch).output == "hello\n"  # It logged to a line that has ended, and lives.
    for line in (fetch, "cat /tmp/page", f"pgrep -fx 'sleep {seconds}'"):
        assert other.shell(line).code != 0 and mine.shell(line, tool="fresh").code != 0
    assert mine.shell(f"ls /proc/$(pgrep -fx 'sleep {seconds}')/fd && pkill -x sleep").code == 0
    eventually(lambda: not sleepers(seconds))


def test_a_socket_in_the_shared_folder_serves_its_own_run_only(new_run):
    if this_host().abi < 9:
        pytest.skip("named Unix sockets need Landlock 9")
    mine, other = new_run(), new_run()
    socket = "python -c 'import socket, time; s = socket.socket(socket.AF_UNIX); "
    mine.shell(socket + 's.bind("door"); s.listen(99); time.sleep(60)\' &')
    knock = socket + 's.connect("door")\''
    eventually(lambda: mine.shell(knock).code == 0)
    assert "PermissionError" in other.shell(knock).output


def test_no_job_can_end_or_look_into_the_keeper(run):
    run.shell("touch /tmp/mine; kill -STOP 1; kill -9 1; kill -9 -1")
    assert run.shell("test -e /tmp/mine").code == 0
    for line in ("cat /proc/1/environ", "readlink /proc/1/fd/0", "unshare --uts true"):
        assert run.shell(line).code != 0


def test_killing_a_line_spares_earlier_jobs_and_ending_the_parent_run_does_not(new_run):
    parent, earlier, later = new_run(), unique_seconds(), unique_seconds()
    run = new_run(parent.identity)
    run.shell(f"sleep {earlier} &")
    with tempfile.TemporaryFile() as output:
        command = run.start(f"(setsid sleep {later} &); sleep {later}", output)
        eventually(lambda: len(sleepers(later)) == 2)
        with pytest.raises(subprocess.TimeoutExpired):
            command.wait(0.01)
        command.kill()
    assert (command.returncode, sleepers(later)) == (-9, []) and sleepers(earlier)
    run.workers.end_run(parent.id)
    assert not sleepers(earlier)


def test_an_idle_sandbox_ends_with_its_jobs(run, tmp_path, monkeypatch):
    monkeypatch.setattr("bitjang._workers.lasting.IDLE", 1.0)
    seconds = unique_seconds()
    run.shell(f"while true; do (true &); sleep 0.1; done & sleep {seconds} &")
    eventually(lambda: not sleepers(seconds) and not (tmp_path / ".claude").exists())
    assert run.shell("true").code == 0


RESTLESS = """
import ctypes, os, signal, struct, subprocess, threading
libc, timer = ctypes.CDLL(None), ctypes.c_void_p()
assert libc.timer_create(1, struct.pack("Qii48x", 0, signal.SIGCONT, 0), ctypes.byref(timer)) == 0
assert libc.timer_settime(timer, 0, struct.pack("4q", 0, 10**7, 0, 10**7), None) == 0
def tick():
    while True:
        subprocess.run(["sh", "-c", "echo >> ticks"])
threading.Thread(target=tick).start()
tick()
"""


def test_frozen_jobs_do_nothing_until_the_last_thaw(run, tmp_path):
    (tmp_path / "restless").write_text(RESTLESS)
    (ticks := tmp_path / "ticks").touch()
    run.shell("python restless &")
    for _ in range(3):
        size = ticks.stat().st_size
        eventually(lambda size=size: ticks.stat().st_size > size + 2)
        first, second = (run.workers.freeze(run.id, 60) for _ in range(2))
        size = ticks.stat().st_size
        first.thaw()
        time.sleep(0.15)
        assert ticks.stat().st_size == size
        second.thaw()
    began = time.monotonic()
    run.workers.freeze(run.id, 0.3)
    assert run.shell("pgrep -f restless$").code == 0 and time.monotonic() - began >= 0.3


def test_what_was_blocked_is_told(run):
    done = run.shell("curl -s http://unlisted.invalid/")
    assert "unlisted.invalid:80 is not a listed host" in done.notes[0]
    assert run.shell("true").notes == ()


def test_the_lower_tier_refuses_these_keys_at_load(tmp_path, monkeypatch):
    monkeypatch.setenv("BITJANG_SANDBOX", "landlock")
    with pytest.raises(PolicyError) as refusal:
        make_workers(tmp_path)
    lasting, fresh = refusal.value.problems
    assert "`hide` and `read_only` and `lifetime: run` cannot" in lasting.message
    assert "Remove `hide` and grant" in fresh.suggestion
