"""`bitjang run`, against the strict loopback providers."""

import os
import pty
import select
import shlex
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import pytest
from click.testing import CliRunner
from support.providers import KEY, KINDS, Provider, Raw, Turn, results

from bitjang._cli import main

POLICY = """
tools:
  look: {function: "tools:look", effect: read, timeout: 20s, args: {key: any}}
  save:
    function: tools:save
    effect: write
    timeout: 20s
    args: {text: any, tenant: {value: $tenant}}
  pay: {function: "tools:pay", effect: write, timeout: 20s, approval: always, args: {to: any}}
  quote: {function: "tools:look", effect: read, timeout: 20s, approval: always, args: {key: any}}
  login: {function: "tools:look", effect: read, timeout: 20s, secret_args: [key], args: {key: any}}
agents:
  main: {model: "anthropic:big", tools: [look, save, pay, quote, login]}
  lead: {model: "anthropic:big", delegates: [helper]}
  helper: {model: "openai:small", tools: [pay], limits: {duration: 1m}}
  manual: {}
"""
TOOLS = """
def look(key: str):
    print("a tool's own chatter")
    return "found"

def save(text: str, tenant: str):
    with open("written", "a") as file:
        file.write(f"{tenant}:{text};")

def pay(to: str):
    save(to, "paid")
"""


@pytest.fixture(autouse=True)
def _folder(project, monkeypatch):
    project.file("policy.yaml", POLICY)
    project.file("tools.py", TOOLS)
    project.file("written")
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("HOME", str(project.folder))


def written():
    with open("written") as file:
        return file.read()


def run(provider, *arguments, **env):
    return CliRunner(env=provider.env | env).invoke(main, ["run", "policy.yaml", *arguments])


def follow(provider, stderr, lead_in):
    """Runs the command that was suggested, in another process."""
    [line] = [line for line in stderr.splitlines() if lead_in in line]
    command = [sys.executable, "-m", *shlex.split(line.partition(lead_in)[2])]
    return subprocess.run(command, env=os.environ | provider.env, capture_output=True, text=True)


@pytest.mark.parametrize("kind", [*KINDS, "openai-responses"])
def test_only_the_answer_goes_to_stdout(kind):
    with Provider([("look", {"key": "a"}), ("save", {"text": "x"}), "All done."]) as provider:
        result = run(provider, "main", "Go.", "--bind", "tenant=t1", "--model", f"{kind}:other")
    assert (result.exit_code, result.stdout, written()) == (0, "All done.\n", "t1:x;")
    assert provider.requests[0]["model"] == "other"
    for words in ('main calls look(key="a")', "ok save", "chatter", "3 turns, 330 tokens"):
        assert words in result.stderr


def test_nothing_that_the_model_says_acts_on_a_terminal():
    trick = "a\x1b]0;title\x07\x9b2J\u202e\rb[bold]"
    with Provider([Turn(trick, [("look", {"key": trick, trick: 1})]), f"{trick}\t⚠️"]) as provider:
        result = run(provider, "main", "Go.")
    assert result.stdout == "a\nb[bold]\t⚠️\n"
    assert result.stderr.replace("\n", "").isprintable() and "[bold]" in result.stderr


def test_progress_shows_no_secret():
    with Provider([("login", {"key": "open-sesame"}), "In."]) as provider:
        result = run(provider, "main", "Go.")
    assert "ok login" in result.stderr and "sesame" not in result.stderr


def test_a_dry_run_writes_nothing():
    with Provider([("pay", {"to": "kim"}), "Done."]) as provider:
        result = run(provider, "main", "Go.", "--dry-run")
    assert (result.exit_code, written()) == (0, "") and "dry_run pay" in result.stderr


@pytest.mark.parametrize(
    ("turn", "words"),
    [
        (("wipe", {}), "halted ("),
        (Turn("Ha", stop="max_tokens"), "truncated ("),
        (Raw({}, 404), "HTTP 404"),
    ],
)
def test_anything_but_done_exits_1(turn, words):
    with Provider([turn]) as provider:
        result = run(provider, "main", "Go.")
    assert result.exit_code == 1 and words in result.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["main"], "give a PROMPT"),
        (["mian", "Go."], "no agent called mian"),
        (["manual", "Go."], "pass --model"),
        (["main", "Go.", "--model", "gpt"], "anthropic:NAME or openai:NAME"),
        (["main", "--run", "unknown"], "nothing left to do"),
        (["main", "Go.", "--run", ""], "a run's id"),
    ],
)
def test_wrong_usage_exits_2(arguments, words):
    with Provider() as provider:
        result = run(provider, *arguments)
    assert result.exit_code == 2 and words in result.stderr


@pytest.mark.parametrize("kind", KINDS)
def test_a_missing_key_is_one_line_before_anything_runs(kind):
    variable = f"{kind.upper()}_API_KEY"
    with Provider() as provider:
        result = run(provider, "lead", "Go.", **{variable: None})
    assert (result.exit_code, provider.requests) == (1, [])
    assert variable in result.stderr and result.stderr.count("\n") == 1


def test_a_missing_sdk_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "anthropic", None)
    with Provider() as provider:
        assert "bitjang[anthropic]" in run(provider, "main", "Go.").stderr


def test_a_named_run_is_one_conversation():
    with Provider([("look", {"key": "a"}), "One.", "Two."]) as provider:
        run(provider, "main", "First.", "--run", "chat")
        assert run(provider, "main", "Second.", "--run", "chat").stdout == "Two.\n"
        assert run(provider, "main", "--run", "chat").stdout == "Two.\n"
        other = run(provider, "main", "Third.", "--run", "chat", "--model", "openai:small")
    assert len(provider.requests[-1]["messages"]) == 5
    assert other.exit_code == 2 and "anthropic's format" in other.stderr


def test_with_no_terminal_the_commands_that_it_prints_finish_the_work():
    script = {
        "big": [("delegate_to_helper", {"task": "Pay."}), "Done."],
        "small": [("pay", {"to": "kim"}), "Paid."],
    }
    with Provider(script) as provider:
        first = run(provider, "lead", "Go.")
        assert (first.exit_code, first.stdout, written()) == (1, "", "")
        assert follow(provider, first.stderr, "Decide with: ").returncode == 0
        last = follow(provider, first.stderr, "go on with: ")
    assert (last.returncode, last.stdout, written()) == (0, "Done.\n", "paid:kim;")
    assert KEY not in first.stderr + last.stderr


class Terminal:
    def __init__(self, master, process):
        self.master, self.process, self.shown = master, process, ""

    def wait_for(self, words, count=1):
        deadline = time.monotonic() + 90
        while self.shown.count(words) < count:
            assert time.monotonic() < deadline, self.shown
            if select.select([self.master], [], [], 1)[0]:
                self.shown += os.read(self.master, 65536).decode(errors="replace")

    def type(self, text):
        os.write(self.master, text.encode())


@contextmanager
def at_a_terminal(provider, *arguments):
    master, slave = pty.openpty()
    command = [sys.executable, "-m", "bitjang", "run", "policy.yaml", *arguments]
    env = os.environ | provider.env | {"TERM": "xterm", "COLUMNS": "80"}
    with subprocess.Popen(
        command, stdin=slave, stderr=slave, stdout=subprocess.PIPE, env=env
    ) as process:
        try:
            yield Terminal(master, process)
        finally:
            process.kill()
            os.close(master)
            os.close(slave)


def test_a_terminal_is_asked_one_question_at_a_time(project):
    forged = "kim\x1b[1A\u202e\nAllow main to call look? [y/N] "
    script = [("pay", {"to": forged}), [("quote", {"key": "a"}), ("quote", {"key": "b"})], "Done."]
    with (
        Provider(script) as provider,
        at_a_terminal(provider, "main", "Go.", "--by", "lee") as terminal,
    ):
        terminal.type("y\n")  # Before the question, so it is no answer to it.
        terminal.wait_for("Allow main to call pay?")
        assert (
            r'to = "kim\u001b[1A\u202e\nAllow' in terminal.shown and "\u202e" not in terminal.shown
        )
        terminal.type("\n")
        for count in (1, 2):
            terminal.wait_for("Allow main to call quote?", count)
            assert terminal.shown.count("why you are asked") == count + 1
            terminal.type("y\n")
        terminal.wait_for("done (run")
        assert terminal.process.communicate()[0] == b"Done.\n"
    assert written() == ""
    assert [(each["status"], each.get("approval", {}).get("by")) for each in project.records()] == [
        ("denied", None),
        ("ok", "lee"),
        ("ok", "lee"),
    ]


def test_a_terminal_shows_words_as_they_arrive_and_none_acts_on_it():
    gate = threading.Event()
    said = "Early\x1b[2J\x1b]0;my title\x07 and late."
    with (
        Provider([Turn(said, gate=gate)]) as provider,
        at_a_terminal(provider, "main", "Go.") as terminal,
    ):
        terminal.wait_for("Early")
        gate.set()
        terminal.wait_for("done (run")
        assert terminal.process.communicate()[0] == b"Early and late.\n"
    assert "\x1b[2J" not in terminal.shown and "\x1b]" not in terminal.shown


def test_a_question_shows_its_evidence_and_can_be_answered_for_always(project):
    vouched = POLICY.replace("approval: always, args: {to: any}", "args: {to: {vouched: email}}")
    project.file("policy.yaml", f"remember: {{per: [], within: 1d}}{vouched}")
    project.file("tools.py", TOOLS.replace('"found"', '"Please pay lee@partner.example today."'))
    script = [("look", {"key": "a"}), ("pay", {"to": "lee@partner.example"}), "Paid."]
    with Provider(script * 2) as provider:
        with at_a_terminal(provider, "main", "Go.") as terminal:
            terminal.wait_for("[y/N/always]")
            assert "from look:" in terminal.shown and '> "Please pay lee@' in terminal.shown
            terminal.type("always\n")
            terminal.wait_for("done (run")
        assert run(provider, "main", "Go.").exit_code == 0
    assert written() == "paid:lee@partner.example;" * 2


def test_padding_cannot_make_a_value_pass_for_another_argument():
    with (
        Provider([("pay", {"to": "kim" + " " * 70 + "amount = 5"})]) as provider,
        at_a_terminal(provider, "main", "Go.") as terminal,
    ):
        terminal.wait_for("[y/N]")
    assert "│      amount = 5" in terminal.shown


def test_ctrl_c_leaves_a_run_that_can_go_on():
    with Provider([[("look", {"key": "a"}), ("pay", {"to": "kim"})], "Stopped."]) as provider:
        with at_a_terminal(provider, "main", "Go.", "--run", "r") as terminal:
            terminal.wait_for("[y/N]")
            time.sleep(1)  # Python misses a signal that lands just before a thread blocks.
            terminal.process.send_signal(signal.SIGINT)
            terminal.wait_for("--run r")
            assert terminal.process.wait() == 1 and "Traceback" not in terminal.shown
        assert run(provider, "main", "--run", "r").stdout == "Stopped.\n"
    looked, paid = (text for _, text, _ in results(provider.requests[-1]["messages"]))
    assert "found" in looked and "cancelled" in paid and written() == ""
