"""The review, on trails that real guards wrote."""

import gzip
import json
import os
import re
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from selectolax.lexbor import LexborHTMLParser
from support.postgres import postgres_url  # noqa: F401
from support.trails import cli, forked

from bitjang import Guard
from bitjang._audit import chain
from bitjang._review.usage import tally

POLICY = """\
version: 1
audit: audit.jsonl
tools:
  look: {effect: read, timeout: 50ms, retries: 0, max_output: 1KB, args: {n: any}}
  open_file: {effect: read, timeout: 5s, args: {path: {path: {under: [./docs, ./old]}}}}
  fetch:
    effect: read
    timeout: 5s
    args:
      page: {fields: {url: {url: {hosts: ["*.docs.example", spare.example, $home]}}}}
  pay: {effect: write, timeout: 5s, args: {n: {number: {max: 500, ask_above: 100}}}}
agents:
  상담원:
    tools: [look, open_file, fetch, pay]
    delegates: [helper]
    on_violation: continue
    limits: {calls: none}
  helper: {tools: [look]}
prices: {small: {input: 1 USD, output: 2 USD}}
"""
HOSTILE = '<script>alert(1)</script><img src=x>"\x1b[2J\u202e[bold]'


def look(n):
    if n < 0:
        threading.Event().wait(0.3)
    if n == 13:
        raise ValueError("no such row")
    return "x" * 5_000 if n == 14 else n


def open_file(path: str):
    return path


def fetch(page: dict):
    return page


def pay(n: int):
    if n == 13:
        raise ConnectionResetError
    if n == 14:
        os._exit(0)


@pytest.fixture(autouse=True)
def policy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("docs/guides").mkdir(parents=True)
    Path("old").mkdir()
    Path("policy.yaml").write_text(POLICY)


def edit(old, new):
    text = Path("policy.yaml").read_text()
    assert old in text
    Path("policy.yaml").write_text(text.replace(old, new))


def guard(**options):
    return Guard("policy.yaml", tools=[look, open_file, fetch, pay], **options)


def work(tool, arguments, bind=None, **options):
    with guard(**options) as guarded, guarded.start("상담원", bind=bind) as run:
        return [run.call(tool, each).status for each in arguments]


def numbers(*ranges):
    return [{"n": n} for each in ranges for n in each]


def review(*options):
    result = cli("review", "policy.yaml", "--json", *options)
    report = json.loads(result.stdout)
    assert result.exit_code == bool(report["findings"])
    assert all(finding["edit"] and finding["rule"] for finding in report["findings"])
    return report


def found(kind):
    return [finding for finding in review()["findings"] if finding["kind"] == kind]


def row(report, table, name):
    return next(each for each in report[f"{table}s"] if each[table] == name)


def test_the_figures_are_those_of_the_calls():
    with guard() as guarded, guarded.start("상담원") as run:
        run.record_turn("small", 1_000_000, 500_000)
        run.record_turn("unheard-of", 10, 10)
        for args in [*numbers([1, 13, 14, -1]), {"other": 1}]:
            run.call("look", args)
    report = review()
    figures = row(report, "tool", "look")
    assert figures["outcomes"] == {"ok": 2, "error": 1, "timeout": 1, "invalid": 1}
    assert (figures["calls"], figures["ran"], figures["truncations"]) == (5, 4, 1)
    assert (figures["failure_rate"], figures["timeout_rate"]) == (0.25, 0.25)
    assert figures["latency_ms"]["p99"] >= 49
    agent = row(report, "agent", "상담원")
    assert (agent["input_tokens"], agent["cost"], agent["unpriced_turns"]) == (1_000_010, 2.0, 1)
    assert report["findings"] == []
    text = cli("review", "policy.yaml").stdout
    assert re.search(r"Too few calls to judge a tool's rates.*20.*look \(4\)", text)
    assert re.search(r"Too few calls to judge an agent's grants.*50.*상담원 \(5\)", text)


def test_percentiles_are_within_a_percent_and_retries_are_counted():
    work("look", numbers([1]))
    result = json.loads(Path("audit.jsonl").read_text().splitlines()[-1])
    records = [result | {"duration_ms": n, "attempts": 1 + n % 2} for n in range(1, 1001)]
    Path("audit.jsonl").write_text("".join(json.dumps(each) + "\n" for each in records))
    figures = row(review(), "tool", "look")
    assert figures["latency_ms"] == pytest.approx({"p50": 500, "p95": 950, "p99": 990}, rel=0.01)
    assert figures["retries"] == 500


@pytest.mark.parametrize(("slow", "quick", "count"), [(3, 17, 1), (2, 18, 0), (4, 15, 0)])
def test_a_timeout_rate_over_a_tenth_is_found_from_twenty_calls(slow, quick, count):
    edit("timeout: 50ms", "timeout: 120ms")
    work("look", numbers(range(-slow, 0), range(100, 100 + quick)))
    findings = found("timeout_rate")
    assert [(each["tool"], each["suggested"]) for each in findings] == [("look", "240ms")] * count
    assert all("hide their true length" in each["edit"] for each in findings)


def test_unused_grants_are_found_from_fifty_calls_and_the_edit_answers_them():
    work("open_file", [{"path": f"{n}.md"} for n in range(49)])
    assert found("unused_grant") == []
    work("pay", numbers([1]))
    assert [(each["agent"], each["tool"]) for each in found("unused_grant")] == [
        ("상담원", "look"),
        ("상담원", "fetch"),
    ]
    assert [each["delegate"] for each in found("unused_delegate")] == ["helper"]
    edit("[look, open_file, fetch, pay]", "[open_file, pay]")
    assert found("unused_grant") == []
    assert "Another version of the policy decided 50 calls." in review()["notes"]


def test_a_root_wider_than_its_use_is_found_and_the_edit_admits_the_same_calls():
    calls = [{"path": f"guides/{n % 2}/{n}.md"} for n in range(20)]
    work("open_file", calls)
    [finding] = found("wide_root")
    assert finding["suggested"] == ["./docs/guides"]
    edit("under: [./docs, ./old]", ", ".join(re.findall(r"`(.*?)`", finding["edit"])))
    assert set(work("open_file", calls)) == {"ok"}
    assert found("wide_root") == []


def test_a_root_that_is_used_in_full_is_not_found():
    paths = [*(f"guides/{n}.md" for n in range(20)), ".", "../old/a.md"]
    work("open_file", [{"path": path} for path in paths])
    assert found("wide_root") == []


def test_hosts_wider_than_their_use_are_found_unless_a_value_was_cut():
    hosts = ["a.docs.example", "b.docs.example", "mine.example"]
    pages = [{"page": {"url": f"https://{hosts[n % 3]}/{n}"}} for n in range(21)]
    work("fetch", pages, bind={"home": "mine.example"})
    assert found("wide_host")[0]["suggested"] == ["a.docs.example", "b.docs.example", "$home"]
    work("fetch", [{"page": {"url": "https://spare.example/" + "x" * 9_000}}])
    assert found("wide_host") == []
    assert "fetch.page.url is not judged" in review()["notes"][0]


def test_loops_are_found():
    assert work("look", numbers([1] * 4))[-1] == "limited"
    [finding] = found("loop")
    assert (finding["tool"], finding["count"]) == ("look", 2)


def test_writes_of_unknown_effect_include_those_of_a_process_that_died(monkeypatch):
    work("pay", numbers([1, 13]))
    os.waitpid(forked(work, "pay", numbers([14])), 0)
    assert found("unknown_effect")[0]["count"] == 1, "the other may still be running"
    monkeypatch.setattr("bitjang._review.usage.report._GRACE", -5)
    assert found("unknown_effect")[0]["count"] == 2


def test_approvals_that_are_always_given_are_found():
    work("pay", numbers(range(101, 121)), approver=lambda *_, **__: True)
    assert "ask_above" in found("always_approved")[0]["edit"]
    work("pay", numbers([400]), approver=lambda *_, **__: False)
    assert found("always_approved") == []
    assert row(review(), "tool", "pay")["approvals"] == {"given": 20, "refused": 1, "pending": 0}


@pytest.mark.filterwarnings("ignore:.*observe")
def test_calls_that_observe_mode_let_through_are_listed():
    edit("version: 1", "version: 1\nmode: observe")
    assert work("open_file", [{"path": "a.md"}, {"path": "../elsewhere.md"}]) == ["ok", "ok"]
    [call] = found("observed")[0]["calls"]
    assert "elsewhere.md" in call["reason"]
    assert "elsewhere.md" in cli("review", "policy.yaml").stdout


def test_invented_tools_are_found_and_bounded(monkeypatch):
    monkeypatch.setattr(tally, "_MAX_UNKNOWN_TOOLS", 2)
    for name in ("a", "b", "c", "d", "a"):
        work(name, [{}])
    counts = {each["tool"]: each["count"] for each in found("not_granted")}
    assert counts == {"a": 2, "b": 1, "(other tools)": 2}


def test_the_period_selects_records_from_every_file(monkeypatch):
    now = datetime.now(UTC)
    moments = [datetime(2025, 1, 31, 23, 59, 59, tzinfo=UTC), datetime(2025, 2, 1, tzinfo=UTC)]
    for number, moment in enumerate([*moments, now - timedelta(31), now - timedelta(10)]):
        with monkeypatch.context() as patch:
            patch.setattr(chain, "time_ns", lambda at=moment: int(at.timestamp()) * 10**9)
            work("look", numbers([1]))
        Path(f"audit.jsonl.{number}.gz").write_bytes(
            gzip.compress(Path("audit.jsonl").read_bytes())
        )
        os.remove("audit.jsonl")
    work("look", numbers([1]))
    for options, calls in {
        (): 2,
        ("--since", "7d"): 1,
        ("--since", "2025-02-01"): 4,
        ("--since", "2025-02-01T08:00+09:00"): 5,
        ("--month", "2025-01"): 1,
        ("--month", "2024-12"): 0,
        ("--audit", "audit.jsonl.3.gz"): 1,
    }.items():
        assert review(*options)["total"]["calls"] == calls, options


@pytest.mark.parametrize(
    "options",
    [
        ("--since", "soon"),
        ("--since", "1e99d"),
        ("--month", "2026-13"),
        ("--month", "2026-01", "--since", "7d"),
        ("--html", "audit.jsonl"),
        ("--html", "policy.yaml"),
    ],
)
def test_wrong_usage_exits_2(options):
    work("look", numbers([1]))
    assert cli("review", "policy.yaml", *options).exit_code == 2


def test_a_missing_or_damaged_trail_is_named():
    assert "there is no audit trail at" in cli("review", "policy.yaml").stderr
    work("look", numbers([1]))
    result = json.loads(Path("audit.jsonl").read_text().splitlines()[-1])
    with open("audit.jsonl", "a") as trail:
        trail.write("garbage\n")
        for name in result:
            for value in (None, [], {"a": 1}, -5, "\x1b") if name != "v" else ():
                trail.write(json.dumps(result | {name: value}) + "\n")
    assert "audit.jsonl:3: not an audit record" in review("--html", "page.html")["notes"][0]
    assert (
        "\x1b"
        not in cli("review", "policy.yaml").stdout + cli("audit", "show", "audit.jsonl").output
    )


def test_a_damaged_line_hides_no_finding():
    for half in ("a", "b"):
        with guard(approver=lambda *_, **__: True) as guarded, guarded.start("상담원") as run:
            run.record_turn("small", 1_000_000, 500_000)
            for n in range(12):
                run.call("open_file", {"path": f"guides/{half}/{n}.md"})
                run.call("fetch", {"page": {"url": f"https://{half}.docs.example/{n}"}})
                run.call("pay", {"n": 101 + n})
            run.delegate("helper").call("pay", {"n": 1})
        work("look", numbers([13, 14, -1]))
    lines = Path("audit.jsonl").read_text().splitlines(True)
    Path("audit.jsonl").write_text("".join([*lines[:9], "garbage\n", *lines[9:]]))
    findings = review("--since", "2020-01-01")["findings"]
    assert {"wide_root", "wide_host", "not_granted"} <= {each["kind"] for each in findings}


def test_the_page_stands_alone_and_foreign_text_stays_text():
    with guard() as guarded, guarded.start("상담원") as run:
        run.record_turn("small", 900, 100)
        run.call("open_file", {"path": "계획.md"})
        run.delegate("helper").call(HOSTILE, {HOSTILE: HOSTILE})
    result = cli("review", "policy.yaml", "--html", "page.html")
    html = Path("page.html").read_text()
    for text in (result.stdout, html, cli("review", "policy.yaml", "--json").stdout):
        assert "\x1b" not in text
        assert "\u202e" not in text
    assert "<script>alert(1)" in result.stdout
    page = LexborHTMLParser(html)
    assert page.css("script, img, link, iframe, [src], [style]") == []
    assert {node.attributes["href"] for node in page.css("[href]")} == {"#findings"}
    assert "default-src 'none'" in page.css_first("meta[http-equiv]").attributes["content"]
    assert len(page.css("svg")) == 4
    assert [node.text() for node in page.css(".matrix td.used")] == ["1"]
    timeline = page.css_first(".run .steps").text()
    assert all(part in timeline for part in ("계획.md", "│ denied", "<script>alert(1)"))
    assert "helper may not call" in page.css_first(".run summary").text()
    assert os.stat("page.html").st_mode & 0o777 == 0o600


def test_a_trail_in_postgresql_is_reviewed(request):
    edit("audit: audit.jsonl", f"audit: {request.getfixturevalue('postgres_url')}")
    with guard() as guarded, guarded.start("helper") as run:
        run.call("pay", {"n": 1})
    assert [each["kind"] for each in review("--html", "page.html")["findings"]] == ["not_granted"]
    assert "pay(n=1)" in Path("page.html").read_text()
    assert "postgresql://" not in Path("page.html").read_text()
