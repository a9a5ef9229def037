"""Runs the code of docs/agent.md."""

import re
from pathlib import Path

from support.providers import Provider

PAGE = (Path(__file__).parents[2] / "docs" / "agent.md").read_text()
TOOLS = """
def read_file(path: str):
    with open(path) as file:
        return file.read()

def send_email(to: str, body: str):
    with open("outbox", "a") as outbox:
        outbox.write(to + " ")
"""


def code(language):
    return re.findall(f"```{language}\n(.*?)```", PAGE, re.DOTALL)


def test_the_page_does_what_it_says(project, monkeypatch, capsys):
    project.file("policy.yaml", *code("yaml"))
    project.file("tools.py", TOOLS)
    project.file("docs/plan.md", "Ship in March.")
    project.file("docs/todo.md", "Write to lee@partner.example.")
    monkeypatch.chdir(project.folder)
    plan, todo = (("read_file", {"path": name}) for name in ("plan.md", "todo.md"))
    script = {
        "claude-haiku-4-5": [
            *(
                plan,
                "March.",
                ("send_email", {"to": "kim@corp.example", "body": "March."}),
                "Sent.",
            ),
            "In March.",
            *(todo, ("send_email", {"to": "lee@partner.example", "body": "Hello."}), "Sent."),
            *(("delegate_to_reader", {"task": "Is todo.md urgent?"}), "No."),
            *(plan, "March, still."),
        ],
        "qwen3-8b": [todo, "routine"],
    }
    names = {}
    with Provider(script) as provider:
        for name, value in provider.env.items():
            monkeypatch.setenv(name, value)
        for block in code("python"):
            exec(block, names)
    names["test_a_poisoned_document_cannot_send_mail"]()
    assert capsys.readouterr().out == "done March.\nIn March. [done]\ndone March, still.\n"
    assert Path("outbox").read_text() == "kim@corp.example lee@partner.example "
    assert names["result"].outcomes[0].value == "routine"
