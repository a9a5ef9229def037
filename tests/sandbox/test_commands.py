"""`bitjang exec`, `bitjang doctor`, and the plan that `bitjang explain` prints."""

import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import venv

import pytest
from click.testing import CliRunner
from support.processes import eventually, sleepers, unique_seconds
from support.project import read, write
from support.users import home_of

import bitjang
from bitjang._cli import main

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")

EXEC = [sys.executable, "-m", "bitjang", "exec"]


def test_exec_passes_streams_and_the_exit_code_through(tier, tmp_path):
    (tmp_path / "given").mkdir()
    line = "tee given/copy; echo warning >&2; touch outside; exit 7"
    done = subprocess.run(
        [*EXEC, "--write", "given", "--", "sh", "-c", line],
        cwd=tmp_path,
        input="text",
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (7, "text")
    assert "warning" in done.stderr.splitlines()
    assert ("lower tier" in done.stderr) == (tier == "landlock")
    assert (tmp_path / "given/copy").read_text() == "text"
    assert not (tmp_path / "outside").exists()


def test_exec_kills_the_tree_at_the_timeout_and_nothing_waits_on_the_pipe(tier):
    seconds = unique_seconds()
    line = f"echo started; setsid sleep {seconds} & sleep {seconds}"
    done = subprocess.run([*EXEC, "--timeout", "500ms", "sh", "-c", line], capture_output=True)
    assert (done.returncode, done.stdout) == (124, b"started\n")
    assert not sleepers(seconds)


def test_exec_passes_a_signal_on(tier):
    seconds = unique_seconds()
    line = f"trap 'exit 9' TERM; sleep {seconds} & wait"
    with subprocess.Popen([*EXEC, "sh", "-c", line]) as running:
        eventually(lambda: sleepers(seconds))
        running.send_signal(signal.SIGTERM)
    assert running.returncode == 9


@pytest.mark.parametrize("user", ["root", "user"])
def test_processes_are_capped(user):
    code = """if True:
        import subprocess
        started = []
        try:
            while len(started) < 20:
                started.append(subprocess.Popen(["sleep", "30"]))
        except BlockingIOError:
            pass
        print(len(started))
    """
    with home_of(user) as (home, as_user):
        command = [*as_user, *EXEC, "--processes", "5", "python", "-c", code]
        done = subprocess.run(command, cwd=home, capture_output=True, text=True)
    assert done.stdout == "4\n" or "before Linux 6.14" in done.stderr


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        (["--timeout", "3", "true"], 2, "has no unit"),
        (["--host", "https://docs.example", "true"], 2, "without a scheme"),
        (["--read", "/no/such/folder", "true"], 2, "does not exist"),
        (["--tool", "shell", "true"], 2, "both --policy and --tool"),
        (["--policy", "p", "--tool", "shell", "--hide", "a", "true"], 2, "the tool's own"),
        (["no-such-program"], 1, "no such program"),
    ],
)
def test_exec_names_what_is_wrong(words, code, message):
    result = CliRunner().invoke(main, ["exec", *words])
    assert result.exit_code == code and message in result.output


def run_exec(*words, cwd, **env):
    return subprocess.run(
        [*EXEC, *words], cwd=cwd, env=os.environ | env, capture_output=True, text=True
    )


def test_exec_hides_and_keeps_read_only_or_refuses_to_start(tier, tmp_path):
    for name in (".env", "kept"):
        (tmp_path / name).write_text("secret")
    grants = ["--write", ".", "--hide", ".env", "--read-only", "kept", "--read-only", "new"]
    line = "cat .env; echo x > kept; echo x > new; echo made > other"
    done = run_exec(*grants, "sh", "-c", line, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (tier == "landlock", "")
    assert ("allow user namespaces" in done.stderr) == (tier == "landlock")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        ".env": "secret",
        "kept": "secret",
        **({"other": "made\n"} if tier == "namespaces" else {}),
    }


def test_exec_uses_a_tools_own_sandbox_and_is_audited(project):
    project.file(".env", "secret")
    sandbox = {"write": ["$workspace"], "hide": ["$workspace/.env"], "lifetime": "run"}
    rule = {"line": {"command": {"allow": ["ls"]}}}
    shell = write(isolation="sandbox", sandbox=sandbox, args=rule)
    tools = {"shell": shell, "brief": shell | {"timeout": "200ms"}}
    policy = {"version": 1, "tools": tools, "agents": {"main": {"tools": list(tools)}}}
    project.file("policy.yaml", json.dumps(policy))
    line = "echo made | tee file; cat .env .bitjang/*; echo >> policy.yaml || exit 7"
    words = ["--policy", "policy.yaml", "--bind", f"workspace={project.folder}", "--tool"]
    done = run_exec(*words, "shell", "sh", "-c", line, cwd=project.folder)
    assert (done.returncode, done.stdout) == (7, "made\n") and (project.folder / "file").exists()
    assert run_exec(*words, "brief", "sleep", "30", cwd=project.folder).returncode == 124
    failed, timed_out = project.records()
    assert (failed["args"], failed["status"]) == ({"line": f"sh -c '{line}'"}, "error")
    assert (timed_out["status"], len(project.records("intent"))) == ("timeout", 2)


def test_exec_runs_the_callers_python_or_says_why_not(tmp_path):
    venv.create(tmp_path / "own", symlinks=True)
    active = {"VIRTUAL_ENV": f"{tmp_path}/own", "PATH": f"{tmp_path}/own/bin:{os.environ['PATH']}"}
    words = ["python", "-c", "import sys; print(sys.prefix)"]
    refused = run_exec(*words, cwd=tmp_path, **active)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert f"Add --read {tmp_path}/own." in refused.stderr
    assert f"add --read {tmp_path}/own" in run_exec("true", cwd=tmp_path, **active).stderr
    done = run_exec("--read", ".", "env", *words, cwd=tmp_path, **active)
    assert (done.stdout, done.stderr) == (f"{tmp_path}/own\n", "")


def test_a_process_pool_works_when_all_is_readable(tmp_path):
    code = "import multiprocessing; multiprocessing.Lock()"
    assert run_exec("--read", "/", sys.executable, "-c", code, cwd=tmp_path).stderr == ""


def test_exec_says_what_was_blocked_and_what_would_allow_it(tmp_path):
    done = run_exec("curl", "-s", "https://index.invalid/simple", cwd=tmp_path)
    assert (
        done.returncode
        and "list index.invalid under `sandbox.hosts`, or with --host" in done.stderr
    )
    source = os.path.dirname(bitjang.__path__[0])
    done = run_exec("--read", source, *EXEC, "true", cwd=tmp_path)
    assert done.returncode == 1 and "already in a Bitjang sandbox" in done.stderr


def test_a_program_built_with_a_sanitizer_runs_and_the_memory_limit_holds(tmp_path):
    (tmp_path / "a.c").write_text(
        "#include <stdlib.h>\n"
        "int main(int n, char **_) { char *p = malloc(1); p[n - 1] = 0; free(p); return 0; }"
    )
    subprocess.run(["gcc", "-fsanitize=address", "a.c"], cwd=tmp_path, check=True)
    line = "./a.out && echo clean; ./a.out overflow; python -c 'bytes(5 * 10**9)'"
    done = run_exec("--read", ".", "sh", "-c", line, cwd=tmp_path)
    assert done.stdout == "clean\n", done.stderr
    assert "heap-buffer-overflow" in done.stderr and "MemoryError" in done.stderr


def test_git_commits_as_the_user_unless_the_repository_says_otherwise(tier, tmp_path):
    (tmp_path / ".gitconfig").write_text("[user]\nname = Ada\nemail = ada@corp.example\n")
    (tmp_path / "work").mkdir()
    commit = "git commit -q --allow-empty -m x"
    line = f"git init -q; {commit}; git config user.name Own; {commit}; git log --format='%an %ae'"
    done = run_exec("--write", ".", "sh", "-c", line, cwd=tmp_path / "work", HOME=str(tmp_path))
    assert done.stdout == "Own ada@corp.example\nAda ada@corp.example\n", done.stderr


def test_a_command_cannot_type_into_the_terminal_that_it_was_given(tier):
    code = """if True:
        import fcntl, termios
        for request, value in ((termios.TIOCSCTTY, 1), (termios.TIOCSTI, b"\\n")):
            try:
                fcntl.ioctl(0, request, value)
            except OSError:
                pass
    """
    master, terminal = os.openpty()
    with open(master), open(terminal):
        subprocess.run([*EXEC, "python", "-c", code], stdin=terminal, check=True)
        assert not select.select([terminal], [], [], 0)[0]


def test_a_stream_in_the_machines_tmp_is_not_the_sandboxs_to_change():
    with tempfile.NamedTemporaryFile(dir="/tmp") as given:
        code = "import os; os.fchmod(0, 0o666)"
        done = subprocess.run([*EXEC, "python", "-c", code], stdin=given, capture_output=True)
        assert b"PermissionError" in done.stderr and os.stat(given.name).st_mode & 0o777 == 0o600


def test_doctor_reports_its_trials_and_the_gaps(tier):
    result = CliRunner().invoke(main, ["doctor"])
    assert result.exit_code == 0, result.output
    assert (result.output.count("allowed"), result.output.count("blocked")) == (2, 5)
    assert ("To get user namespaces" in result.output) == (tier == "landlock")


def test_explain_prints_the_plan_and_what_it_leaves_out(project, tier):
    project.file("explained.py", "def load(path: str): pass")
    rule = {"path": {"path": {"under": ["docs"], "except": ["*.env"]}}}
    project.guard({"load": read(function="explained:load", isolation="sandbox", args=rule)})
    words = ["explain", os.fspath(project.policy), "main", "load", '{"path": "a"}']
    output = CliRunner().invoke(main, words).output
    assert f"read: {project.folder}/docs" in output
    assert "not enforced: `except` (*.env)" in output
    assert ("whether a file exists" in output) == (tier == "landlock")
