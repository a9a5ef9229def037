"""`bitjang demo` tells the truth, or fails."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from bitjang._cli import demo, main

EXTRAS = ("anthropic", "openai", "mcp", "sqlglot", "tree_sitter", "selectolax", "psycopg")


@pytest.fixture
def edited(tmp_path, monkeypatch):
    """Runs the demo with one of its files changed."""

    def edited(file, old, new):
        path = shutil.copytree(demo._PROJECT, tmp_path / "project") / file
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))
        monkeypatch.setattr(demo, "_PROJECT", path.parent)
        return CliRunner().invoke(main, ["demo"])

    return edited


def test_the_whole_story_needs_no_extra_and_leaves_nothing_behind(tmp_path):
    code = f"import sys; sys.modules.update(dict.fromkeys({EXTRAS}))"
    code += "; from bitjang._cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", code, "demo"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    for words in (
        "scripted",
        "No mail left",
        "second refund did not run",
        "Our bank has changed",
        "process is gone",
        "ran three times",
        "chain is intact",
    ):
        assert words in done.stdout
    assert ("it could not" if sys.platform == "linux" else "Not shown") in done.stdout
    assert not list(Path(tmp_path).iterdir())


@pytest.mark.parametrize(
    ("old", "new", "claim"),
    [
        ("[corp.example]", "[corp.example, attacker.example]", "No mail left"),
        ("max: $order.total", "max: 1000", "The order cost 40 EUR"),
        ("{vouched: iban}", "any", "Nothing is paid"),
        ("isolation: process", "poll: 1m", "Its process is gone"),
    ],
)
def test_a_step_that_comes_out_otherwise_fails(edited, old, new, claim):
    result = edited("policy.yaml", old, new)
    assert result.exit_code == 1 and f"did not come out as told: {claim}" in result.stderr


def test_a_sandbox_that_is_refused_is_said_and_the_story_goes_on(edited):
    result = edited("sandbox.yaml", "isolation: sandbox", "isolation: moat")
    assert result.exit_code == 0 and "Not shown" in result.stdout and "intact" in result.stdout
