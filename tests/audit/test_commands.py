import re

import pytest
from support.trails import HEAD, cli, fill

from bitjang._audit import Subject, chain, open_trail


@pytest.fixture
def path(tmp_path):
    fill(tmp_path / "audit.jsonl", range(1, 7))
    return tmp_path / "audit.jsonl"


def edit(path, change):
    path.write_bytes(b"".join(change(path.read_bytes().splitlines(True))))


def resealed(line):
    seq, prev, _ = chain.seal_of(line)
    return chain.seal(line[: line.index(b'"writer"')], b'"forger"', seq, prev)[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: [*x[:2], x[2].replace(b'"n":3', b'"n":9'), *x[3:]], ":3: record 3 was changed"),
        (lambda x: [*x[:5], x[5].replace(b"clerk", b"other")], ":6: record 6 was changed"),
        (lambda x: [*x[:2], resealed(x[2]), *x[3:]], ":3: record 3 was changed or replaced"),
        (lambda x: x[:2] + x[3:], ":3: record 3 was removed"),
        (lambda x: x[2:], ":1: records 1 to 2 were removed"),
        (lambda x: [x[0], x[2], x[1], *x[3:]], ":2: record 2 was reordered"),
        (lambda x: [x[1], x[0], *x[2:]], ":1: record 1 was reordered"),
        (lambda x: x[:3] + x[2:], ":4: record 3 was repeated"),
        (lambda x: [x[0], b'{"event":"result"}\n', *x[1:]], ":2: record 2 was changed"),
        (lambda x: [x[0], x[1][:50] + chain.TORN, *x[2:]], ":3: record 2 was removed"),
        (lambda x: [x[0], b"planted" + chain.TORN, *x[1:]], ":2: a torn line was added"),
        (lambda x: [line.replace(b"\n", b"\r\n") for line in x], "CRLF"),
    ],
)
def test_verify_names_the_first_wrong_record(path, change, message):
    assert "ok: 6 records intact" in cli("audit", "verify", path).output
    edit(path, change)
    for command in ("verify", "checkpoint"):
        result = cli("audit", command, path)
        assert (result.exit_code, result.stdout) == (1, "")
        assert message in result.stderr


def test_a_change_to_any_byte_shows(path):
    edit(path, lambda lines: lines[:2])
    whole = path.read_bytes()
    for at in range(0, len(whole) - 1, 2):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        assert cli("audit", "verify", path).exit_code == 1, at


def test_a_torn_line_cannot_be_edited_later(path):
    edit(path, lambda lines: [*lines[:5], lines[5][:-120]])
    fill(path, [7])
    assert ":6: a write was cut short" in cli("audit", "verify", path).stdout
    path.write_bytes(path.read_bytes().replace(b'"n":6', b'"n":0'))
    assert "torn line was added, changed or removed" in cli("audit", "verify", path).stderr


def test_a_checkpoint_shows_a_cut_tail_and_a_full_rewrite(path, tmp_path):
    value = cli("audit", "checkpoint", path).stdout
    (tmp_path / "kept").write_text(value)
    fill(path, range(20), rotate_at=3_000)
    assert cli("audit", "verify", path, "--checkpoint", f"@{tmp_path}/kept").exit_code == 0
    other = tmp_path / "other.jsonl"
    for count, message in ((4, "records 5 to 6 were removed from the end"), (4, "was rewritten")):
        fill(other, range(count))
        assert cli("audit", "verify", other).exit_code == 0
        result = cli("audit", "verify", other, "--checkpoint", value)
        assert result.exit_code == 1
        assert message in result.stderr
    assert cli("audit", "verify", path, "--checkpoint", "").exit_code == 2


def test_old_files_may_be_pruned_but_not_a_middle_one(path):
    value = cli("audit", "checkpoint", path).stdout
    fill(path, range(30), rotate_at=3_000)
    _, first, _, third, *_ = sorted(path.parent.iterdir())
    first.unlink()
    result = cli("audit", "verify", path)
    assert result.exit_code == 0
    assert (
        f"were not checked: these files continue a trail that was in {first.name}" in result.stdout
    )
    assert "name the earlier ones" in cli("audit", "verify", path, "--checkpoint", value).stderr
    third.unlink()
    assert re.search(r"records \d+ to \d+ were removed", cli("audit", "verify", path).stderr)


@pytest.mark.parametrize("command", ["verify", "show", "checkpoint"])
def test_a_missing_trail_is_one_clear_line(tmp_path, command):
    result = cli("audit", command, tmp_path / "no" / "audit.jsonl")
    assert result.exit_code == 1
    assert result.stderr == f"there is no audit trail at {tmp_path}/no/audit.jsonl\n"


def test_show_gives_the_tree_with_unfinished_calls_and_inert_text(tmp_path):
    path = tmp_path / "audit.jsonl"
    trail = open_trail(str(path))
    root = {"policy": "p1", "run": "r1", "agent": "lead"}
    child = {**HEAD, "run": "r1/clerk-1", "parent": "r1"}
    done = {"status": "ok", "ran": "yes", "duration_ms": 2, "result_bytes": 5}
    denied = {"status": "denied", "ran": "no", "reason": "a\nb\u202e", "rule": "p.yaml:4"}
    for head, args, event, fields in [
        (root, {}, "delegate", {"child": child["run"], "delegate": "clerk", "verdict": "allow"}),
        ({**HEAD, "run": "r10", "call": 1}, {}, "result", done),
        ({**child, "call": 1}, {"path": "계획.md"}, "intent", {}),
        ({**child, "call": 2}, {}, "intent", {}),
        ({**root, "call": 1, "tool": "\x1b[2J"}, {"a b": "\x9b"}, "result", denied),
        ({**child, "call": 1}, {"path": "계획.md"}, "result", done),
    ]:
        trail.write(Subject(head, args), event, fields)
    output = cli("audit", "show", path, "--run", "r1").stdout
    assert [line[16:] for line in output.splitlines()[1:-1]] == [
        "delegate  to clerk as r1/clerk-1",
        '│ ok        read(path="계획.md")  [2.0 ms, 5 B]',
        "│ no result read()",
        "│           it is still running, or its process ended; it may have run",
        r'denied    "\u001b[2J"("a b"="\x9b")  [not run]',
        r"          a\nb\u202e (p.yaml:4)",
    ]
    assert "run r10" in cli("audit", "show", path).stdout
    assert "계획" in cli("audit", "show", path, "--run", child["run"]).stdout
    assert cli("audit", "show", path, "--run", "r").exit_code == 1


@pytest.mark.parametrize("edited", ["audit.jsonl", "audit.jsonl.1"])
def test_a_clean_copy_does_not_hide_an_edit(path, edited):
    path.with_name("audit.jsonl.1").write_bytes(path.read_bytes())
    assert "ok: 6 records intact" in cli("audit", "verify", path).output
    edit(path.with_name(edited), lambda x: [*x[:2], x[2].replace(b'"n":3', b'"n":9'), *x[3:]])
    result = cli("audit", "verify", path)
    assert result.exit_code == 1
    assert f"{edited}:3: " in result.output


def test_an_old_backup_does_not_stand_in_for_the_trail(path):
    backup = path.with_name("a-backup")
    backup.write_bytes(path.read_bytes())
    fill(path, [7])
    assert "ok: 7 records intact" in cli("audit", "verify", backup, path).output
