"""The example in examples/coding_agent."""

import shutil
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from bitjang import Guard
from bitjang._cli import main

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")

EXAMPLE = Path(__file__).parents[2] / "examples" / "coding_agent"
CARELESS_TEST = """
import unittest

class Test(unittest.TestCase):
    def test_inside(self):
        open("made.txt", "w").close()

    def test_outside(self):
        open("../escaped.txt", "w").close()
"""


@pytest.fixture
def policy(tmp_path):
    for name in ("policy.yaml", "tools.py"):
        shutil.copy(EXAMPLE / name, tmp_path)
    return tmp_path / "policy.yaml"


def test_the_agent_runs_its_own_code_and_the_kernel_holds_it(policy, tier):
    with Guard(policy) as guard, guard.start("coder") as run:
        assert run.call("write_file", {"path": "test_it.py", "text": CARELESS_TEST}).status == "ok"
        assert run.call("read_file", {"path": "test_it.py"}).unwrap() == CARELESS_TEST
        output = run.call("shell", {"line": "python -m unittest"}).unwrap()["output"]
        assert run.call("shell", {"line": "ls && touch x"}).status == "denied"
    assert "Ran 2 tests" in output and "errors=1" in output
    assert (policy.parent / "workspace" / "made.txt").exists()
    assert not (policy.parent / "escaped.txt").exists()


def test_its_policy_passes_its_own_examples(policy):
    result = CliRunner().invoke(main, ["check", str(policy)])
    assert result.exit_code == 0, result.output
