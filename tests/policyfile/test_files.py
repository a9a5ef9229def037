import json

import pytest
import yaml
from support.policies import FULL, problems, tool, write

from bitjang._policyfile import load
from bitjang._policyfile.document import MAX_DEPTH, MAX_FILE_BYTES

TEXT = FULL.replace("읽습니다", "읽습니다 🔒")
DATA = yaml.safe_load(TEXT)
SAVED = {
    "BOM": TEXT.encode("utf-8-sig"),
    "UTF-16": TEXT.encode("utf-16"),
    "CRLF": TEXT.replace("\n", "\r\n"),
    "CR": TEXT.replace("\n", "\r"),
    "document markers": f"---\n{TEXT}---\n",
    "JSON on one line": json.dumps(DATA, separators=(",", ":")),
    "JSON with tabs": json.dumps(DATA, indent="\t", ensure_ascii=False),
    "dumped": yaml.safe_dump(DATA),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_loads_the_same_however_it_was_saved(tmp_path, form):
    policy = load(write(tmp_path, SAVED[form]))
    assert policy.tools["read_file"].description == "문서를 읽습니다 🔒"
    assert policy.hash == load(DATA).hash


def test_another_encoding_is_named_as_the_cause(tmp_path):
    (problem,) = problems(write(tmp_path, FULL.encode("cp949")))
    assert (problem.line, problem.suggestion) == (23, "Save it as UTF-8.")


@pytest.mark.parametrize(
    ("key", "typed", "value"),
    [
        ("poll", ["3s", "3 s", "3S", "3 seconds", "3000ms", "0.05m", "3\u00a0s"], 3),
        ("max_output", ["50KB", "50kb", "50 kB", "0.05MB", "50000B"], 50_000),
        ("max_output", ["2KiB", "2 kib"], 2_048),
        ("max_calls", ["5", "'5'", "5.0"], 5),
        ("max_calls", ["none", "None", "null"], None),
        ("idempotent", ["true", "True", "yes", "ON"], True),
        ("idempotent", ["false", "no", "off", "'false'"], False),
        ("isolation", ["process", "Process"], "process"),
    ],
)
def test_a_value_means_the_same_however_it_was_typed(tmp_path, key, typed, value):
    for each in typed:
        assert getattr(load(write(tmp_path, tool(f"{key}: {each}"))).tools["t"], key) == value


@pytest.mark.parametrize("typed", ["20/hour", "20 / h", "20 per Hour", "20/60m"])
def test_a_rate_means_the_same_however_it_was_typed(tmp_path, typed):
    rate = load(write(tmp_path, tool(f"rate: {typed}"))).tools["t"].rate
    assert (rate.name, rate.count, rate.window) == ("tool:t", 20, 3_600)


def test_only_what_json_calls_a_number_or_a_boolean_is_one(tmp_path):
    words = ["no", "on", "NO", "007", "1:30", "2026-01-02", "0x1F", "1_000", ".inf", "1e999", "+82"]
    text = tool(f"args: {{on: {{value: [{', '.join(words)}, 7, -1.5, 1e3, true, null, $$a]}}}}")
    constant = load(write(tmp_path, text)).tools["t"].args["on"].fixed.constant
    assert constant == [*words, 7, -1.5, 1000.0, True, None, "$a"]


def test_a_written_key_wins_over_a_merged_one_and_an_earlier_merge_over_a_later(tmp_path):
    text = """
        x-quick: &quick {timeout: 1s}
        x-read: &read {effect: read, timeout: 3s, retries: 1}
        tools:
          t: {retries: 0, <<: [*quick, *read]}
    """
    entry = load(write(tmp_path, text)).tools["t"]
    assert (entry.effect, entry.timeout, entry.retries) == ("read", 1, 0)


def test_a_section_whose_entries_are_commented_out_is_empty(tmp_path):
    policy = load(write(tmp_path, tool("args:") + "agents:\n  a:\n    tools:\nexamples:\n"))
    assert (policy.tools["t"].args, policy.agents["a"].tools, policy.examples) == ({}, (), ())


def aliases(first, count, template):
    lines = (f"x-{n}: &a{n} " + template.replace("*", f"*a{n - 1}") for n in range(1, count))
    return "\n".join([f"x-0: &a0 {first}", *lines])


PAST_A_LIMIT = {
    "bytes": ("#" * (MAX_FILE_BYTES + 1), "5,000,000 bytes"),
    "brackets": ("a: " + "[" * 1_000_000, "64 levels"),
    "indents": ("- " * 100_000, "64 levels"),
    "nested aliases": (aliases("a", MAX_DEPTH + 2, "[*]"), "64 levels"),
    "multiplied aliases": (aliases("a", 30, "[*, *, *, *]"), "500,000 values"),
    "multiplied merges": (aliases("{a: b}", 30, "{<<: [*, *, *, *]}"), "500,000 values"),
    "repeated text": (aliases("a" * 100_000, 10, "[*, *]"), "10,000,000 characters"),
    "a cycle": ("x-a: &a [*a]", "no anchor &a ends before it"),
}


@pytest.mark.parametrize("kind", PAST_A_LIMIT)
def test_a_file_past_a_limit_is_refused_with_the_limit(tmp_path, kind):
    text, words = PAST_A_LIMIT[kind]
    (problem,) = problems(write(tmp_path, text.encode()))
    assert words in problem.message


def test_a_mapping_is_held_to_the_same_limits():
    cycle = {}
    cycle["tools"] = cycle
    assert "64 levels" in problems(cycle)[0].message
    assert "too large" in problems({"known": ["a" * 100_000] * 101})[0].message


def test_a_thousand_tools_are_well_within_the_limits(tmp_path):
    entry = "{effect: read, timeout: 3s, args: {p: {path: {under: [./docs]}}, q: any}}"
    text = "tools:\n" + "".join(f"  t{n}: {entry}\n" for n in range(1_000))
    assert load(write(tmp_path, text)).tools["t999"].where.endswith(":1001")
