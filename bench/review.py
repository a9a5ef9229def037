"""Time and peak memory of `bitjang review` on a million records, and how they grow.

The trail is synthetic: a month of a small fleet, in the real format, with a valid chain. Parsing
the same file with orjson and nothing else is the yardstick.
"""

from __future__ import annotations

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import count, islice
from pathlib import Path
from typing import Any

import orjson

from bitjang._audit.chain import ORIGIN, seal
from bitjang._audit.reading import stamp
from bitjang._policyfile import load

POLICY = """\
version: 1
audit: audit.jsonl
tools:
  read_file:
    effect: read
    timeout: 3s
    args: {path: {path: {under: [./문서]}}}
  fetch_page:
    effect: read
    timeout: 2s
    args: {url: {url: {hosts: ["*.docs.example"]}}}
  find_order:
    effect: read
    timeout: 3s
    args: {customer: any}
  send_email:
    effect: write
    timeout: 10s
    args: {to: {email: {domains: [corp.example]}}, subject: any}
  refund:
    effect: write
    timeout: 10s
    args: {order: any}
agents:
  상담원: {tools: [read_file, find_order, send_email, refund]}
  researcher: {tools: [read_file, fetch_page]}
  정산: {tools: [find_order, refund]}
"""
USED = {
    "상담원": ["read_file", "find_order", "find_order", "send_email"],
    "researcher": ["read_file", "fetch_page"],
    "정산": ["find_order", "find_order", "refund"],
}


def events(folder: Path, intents: bool) -> Iterator[tuple[str, dict[str, Any]]]:
    policy, dice = load(folder / "policy.yaml"), random.Random(1)
    for number in count():
        agent = dice.choice(list(USED))
        run = {"policy": policy.hash, "run": f"{dice.getrandbits(48):012x}", "agent": agent}
        tokens = dice.randrange(500, 9_000)
        usage = {"input_tokens": tokens, "output_tokens": tokens // 8, "cost": tokens * 5e-6}
        yield "turn", {**run, "model": "anthropic:claude-haiku-4-5", **usage}
        for call in range(dice.randrange(2, 12)):
            tool = policy.tools[dice.choice(USED[agent])]
            args = {
                "read_file": {"path": f"{policy.folder}/문서/안내/환불 정책 {number}.md"},
                "fetch_page": {"url": f"https://api.docs.example/v1/{number}"},
                "find_order": {"customer": "김민준"},
                "send_email": {"to": "lee@corp.example", "subject": "주문 확인 요청"},
                "refund": {"order": f"A{number}"},
            }[tool.name]
            head = {**run, "call": call, "tool": tool.name, "call_id": f"toolu_{number:020}{call}"}
            head |= {"effect": tool.effect, "args": args, "verdict": "allow", "rule": tool.where}
            if intents:
                yield "intent", head
            took = dice.lognormvariate(6.6 if tool.name == "fetch_page" else 3.5, 0.9)
            end = {"status": "ok", "ran": "yes", "duration_ms": round(took, 3), "tainted": True}
            if took > tool.timeout * 1000:
                end |= {"status": "timeout", "ran": "maybe", "duration_ms": tool.timeout * 1000}
            elif dice.random() < 0.02:
                end |= {"status": "error", "error": "LookupError: 주문을 찾을 수 없습니다"}
            yield "result", {**head, **end, "result_bytes": dice.randrange(9_000)}
        if agent == "researcher" and dice.random() < 0.02:
            reason = "researcher may not call 'send_email'"
            head |= {"call": call + 1, "tool": "send_email", "effect": "write", "verdict": "deny"}
            head["args"] = {"to": "x@other.example", "subject": "고객 명단"}
            end = {"status": "denied", "ran": "no", "duration_ms": 0.05, "result_bytes": 0}
            yield "result", {**head, **end, "cause": "unlisted_tool", "reason": reason}
            yield "halt", {**run, "reason": reason, "cause": "unlisted_tool"}


def write_month(folder: Path, records: int, intents: bool = True) -> None:
    (folder / "policy.yaml").write_text(POLICY, encoding="utf-8")
    start, pace = datetime.now(UTC) - timedelta(29), timedelta(28.9) / records
    prev = ORIGIN
    with (folder / "audit.jsonl").open("wb") as trail:
        for seq, (event, fields) in enumerate(islice(events(folder, intents), records), 1):
            record = {"v": 1, "time": stamp(start + pace * seq), "event": event, **fields}
            line, prev = seal(orjson.dumps(record)[:-1] + b",", b'"bench:1:0"', seq, prev)
            trail.write(line)


def run_review(folder: Path, records: int, *options: str) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak megabytes of the whole command."""
    command = [sys.executable, "-m", "bitjang", "review", "policy.yaml", "--json", *options]
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        report = orjson.loads(output.read())
    assert (process.returncode, report["records"], report["notes"]) == (1, records, [])
    assert {"timeout_rate", "unused_grant"} <= {each["kind"] for each in report["findings"]}
    peak = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return wall, usage.ru_utime + usage.ru_stime, peak


def parse_only(folder: Path) -> float:
    start = time.process_time()
    with (folder / "audit.jsonl").open("rb") as trail:
        for line in trail:
            orjson.loads(line)
    return time.process_time() - start


def main(records: int = 1_000_000) -> None:
    print(f"{'bitjang review':<36}{'wall s':>8}{'CPU s':>8}{'peak MB':>9}{'x parsing':>11}")
    cpu = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for size, intents in ((records // 4, True), (records, True), (records, False)):
            write_month(folder, size, intents)
            yardstick = parse_only(folder)
            for options in [(), ("--html", "page.html")][: 1 + (size == records and intents)]:
                wall, used, peak = run_review(folder, size, *options)
                cpu.append(used)
                label = (
                    f"{size:,} records{', --html' * bool(options)}{', no intents' * (not intents)}"
                )
                print(f"{label:<36}{wall:>8.1f}{used:>8.1f}{peak:>9.0f}{used / yardstick:>11.2f}")
    print(f"4 times the records take {cpu[1] / cpu[0]:.1f} times the CPU")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000)
    main(parser.parse_args().records)
