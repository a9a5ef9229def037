"""Runs the code in docs/integrations.md."""

import re
from functools import partial
from pathlib import Path

import pytest
from support import frameworks
from support.frameworks import Script

GUIDE = (Path(__file__).parents[2] / "docs/integrations.md").read_text()
POLICY = re.search(r"```yaml\n(.*?)```", GUIDE, re.S)[1]
EXAMPLES = {
    section.partition("\n")[0]: code
    for section in GUIDE.split("\n## ")
    for code in re.findall(r"```python\n(.*?)```", section, re.S)
}
TOOLS = '''
def read_file(path: str) -> str:
    """Reads a file."""
    with open(path) as file:
        return file.read()

def send_email(to: str, body: str) -> str:
    """Sends a message."""
    print("Sending to", to)
    return "sent"
'''
MODELS = {
    "LangChain": frameworks.langchain_model,
    "LangGraph": frameworks.langchain_model,
    "Pydantic AI": frameworks.pydantic_model,
    "OpenAI Agents SDK": frameworks.openai_model,
}


@pytest.fixture(autouse=True)
def folder(project, monkeypatch):
    project.file("policy.yaml", POLICY)
    project.file("docs/plan.md", "Ship it.")
    monkeypatch.chdir(project.folder)


@pytest.mark.parametrize("title", [title for title in EXAMPLES if title != "OpenTelemetry"])
def test_a_frameworks_example_mails_the_plan(project, capsys, title):
    mail = {"to": "kim@corp.example", "body": "Ship it."}
    script = Script(("read_file", {"path": "plan.md"}, "c1"), ("send_email", mail, "c2"))
    if title in MODELS:
        names = {"model": MODELS[title](script)}
    else:
        names = {
            "client": project.enter_context(frameworks.provider_for(script)).client("anthropic")
        }
        # The loopback server keeps no threads.
        messages = names["client"].beta.messages
        messages.tool_runner = partial(messages.tool_runner, thread=False)
    exec(TOOLS + EXAMPLES[title], {"__name__": __name__, **names})
    assert capsys.readouterr().out.endswith("Sending to kim@corp.example\nDone.\n")
    assert "Ship it." in script.text("c1")
    assert [record["status"] for record in project.records()] == ["ok", "ok"]


def test_the_telemetry_example_prints_a_span(project):
    assert '"name": "execute_tool read_file"' in project.python(TOOLS + EXAMPLES["OpenTelemetry"])
