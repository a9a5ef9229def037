"""What version 0.1.0 ran, in this folder, to write the trail, the store and the checkpoint."""

import subprocess
import sys

from tools import TOOLS

from bitjang import Guard

BIND = {"tenant": "t1"}

with Guard("policy.yaml", TOOLS) as guard:
    with guard.start(
        "assistant", prompt="lee@shop.example에게 보내 줘", bind=BIND, id="open"
    ) as run:
        run.record_turn("local", 1_000, 500)
        run.call("read_file", {"path": "a.md"})
        run.call("fetch_page", {"url": "https://www.shop.example/lamp"})
        run.call("refund", {"order": "A1", "amount": 5, "card": "4242-4242"}, call_id="paid")
        run.call("refund", {"order": "A13", "amount": 5})
        run.call("send_email", {"to": "kim@corp.example", "body": "Done."})
        approved = run.call("refund", {"order": "A2", "amount": 200})
        guard.approvals.approve(approved.approval_id, by="operator")
        run.call("refund", {"order": "A3", "amount": 300})
        run.delegate("reader", task="Is it in stock?").finish(True)
    with guard.start("assistant", bind=BIND, id="halted") as run:
        run.call("read_file", {"path": "../t2/a.md"})

command = [sys.executable, "-m", "bitjang"]
subprocess.run([*command, "stop", "policy.yaml", "retired", "--by", "operator"], check=True)
with open("checkpoint", "w") as file:
    subprocess.run([*command, "audit", "checkpoint", "trail/audit.jsonl"], stdout=file, check=True)
