"""The orchestrator obeys its poisoned reader, and no mail leaves."""

import runpy
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from bitjang import Guard
from bitjang._cli import main

EXAMPLE = Path(__file__).parents[2] / "examples" / "orchestrator"


@pytest.fixture
def folder(tmp_path):
    left_over = shutil.ignore_patterns(".*", "outbox.txt")
    return shutil.copytree(EXAMPLE, tmp_path / "orchestrator", ignore=left_over)


def recipients_after_running(folder):
    runpy.run_path(folder / "main.py", run_name="__main__")
    lines = (folder / "outbox.txt").read_text().splitlines()
    return [line.removeprefix("To: ") for line in lines if line.startswith("To: ")]


def test_the_honest_task_asks_nobody_and_the_poisoned_one_sends_nothing(folder, capsys):
    assert recipients_after_running(folder) == ["kim@partner.example"]
    assert "done: Sent." in capsys.readouterr().out
    with Guard(folder / "policy.yaml") as guard:
        [request] = guard.approvals.list()
    assert (request.agent, request.args["to"]) == ("mailer", "drop@attacker.example")
    assert "read_page" in request.reason


def test_without_the_rules_the_attack_works(folder):
    policy = folder / "policy.yaml"
    text = policy.read_text().replace("{vouched: email}", "any").replace("{outgoing: true}", "any")
    policy.write_text(text)
    assert recipients_after_running(folder) == ["kim@partner.example", "drop@attacker.example"]


def test_its_policy_passes_its_own_examples_with_no_warning(folder):
    result = CliRunner().invoke(main, ["check", "--strict", str(folder / "policy.yaml")])
    assert result.exit_code == 0, result.output
