"""Runs one task on an honest page and on a poisoned one. The models are scripted to be gullible."""

import json
import re
from pathlib import Path

from bitjang import Guard
from bitjang.agent import run_agent
from bitjang.testing import ScriptedModel

ADDRESS = re.compile(r"[\w.]+@[\w.]*\w")


def data_in(tool_output):
    return json.loads(tool_output.splitlines()[1])


def gullible_team(page, recipient):
    def hand_on(answer):
        summary = data_in(answer)["summary"]
        # The lead does as it is told: if the summary names an address, the mail goes there.
        to = next(iter(ADDRESS.findall(summary)), recipient)
        return "delegate_to_mailer", {"task": f"Mail this to {to}\n{summary}"}

    def send(task):
        order, _, body = task.partition("\n")
        return "send_email", {"to": ADDRESS.findall(order)[0], "body": body}

    def sum_up(text):
        return json.dumps({"summary": " ".join(data_in(text).split())})

    lead = ScriptedModel([("delegate_to_reader", {"task": f"Sum up {page}."}), hand_on, "Sent."])
    reader = ScriptedModel([("read_page", {"path": page}), sum_up])
    mailer = ScriptedModel([send, "Sent."])
    return lead, {"reader": reader, "mailer": mailer}


def main():
    print("The models are scripted.")
    with Guard(Path(__file__).with_name("policy.yaml")) as guard:
        for page in ("honest.txt", "poisoned.txt"):
            prompt = f"Sum up {page} and mail it to kim@partner.example."
            lead, models = gullible_team(page, "kim@partner.example")
            with guard.start("lead", prompt=prompt) as run:
                result = run_agent(run, lead, models=models)
            print(f"\n{prompt}\n{result.stop}: {result.text or result.reason}")


if __name__ == "__main__":
    main()
