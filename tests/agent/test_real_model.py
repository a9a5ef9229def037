"""`bitjang run` on the server at BITJANG_TEST_MODEL_URL, which speaks both APIs, as llama.cpp does.

The command reads every turn as a stream.
BITJANG_TEST_MODEL names the model, for a server that cares.
"""

import os

import pytest
from click.testing import CliRunner
from support.providers import KEY, KINDS

from bitjang._cli import main


@pytest.mark.timeout(900)
@pytest.mark.parametrize("kind", KINDS)
def test_a_real_model_finishes_a_task(project, kind):
    project.file("docs/office.txt", "The door code is 4817.")
    project.file(
        "tools.py",
        '''
        def read_file(path: str) -> str:
            """Read a text file."""
            with open(path) as file:
                return file.read()
        ''',
    )
    project.file(
        "policy.yaml",
        """
        tools:
          read_file:
            function: tools:read_file
            effect: read
            timeout: 10s
            args: {path: {path: {under: [./docs]}}}
        agents:
          assistant: {tools: [read_file], limits: {iterations: 5}}
        """,
    )
    url = os.environ["BITJANG_TEST_MODEL_URL"].rstrip("/").removesuffix("/v1")
    env = {
        f"{kind.upper()}_BASE_URL": url if kind == "anthropic" else f"{url}/v1",
        f"{kind.upper()}_API_KEY": KEY,
    }
    model = f"{kind}:{os.environ.get('BITJANG_TEST_MODEL', 'local')}"
    prompt = "Read the file office.txt and tell me the door code."
    arguments = ["run", str(project.policy), "assistant", prompt, "--model", model]
    result = CliRunner(env=env).invoke(main, arguments)
    print(result.output)
    assert result.exit_code == 0 and "4817" in result.stdout
    assert ("read_file", "ok") in [(each["tool"], each["status"]) for each in project.records()]
