"""`bitjang exec`, `bitjang doctor`, and the plan that `bitjang explain` prints."""

import os
import signal
import subprocess
import sys

import pytest
from click.testing import CliRunner
from support.processes import eventually, sleepers, unique_seconds
from support.project import read
from support.users import home_of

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
        (["no-such-program"], 1, "no such program"),
    ],
)
def test_exec_names_what_is_wrong(words, code, message):
    result = CliRunner().invoke(main, ["exec", *words])
    assert result.exit_code == code and message in result.output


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
